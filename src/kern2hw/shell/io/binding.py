"""Parses the `io` option, and validates it against the program and the board. See docs/pins.md."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from kern2hw.boards import MIN_CLOCKS_PER_BIT, Board, NamedPins
from kern2hw.errors import CompileError
from kern2hw.ir.attributes import Channel
from kern2hw.options import Options
from kern2hw.passes.lowering.channel_lowering import ChannelEndpoints
from kern2hw.shell.io.pin_names import resolve_pin_name

_EXAMPLES = {
    "parallel": "parallel:data=B11,C11,...:req=A10:ack=A11",
    "sampled": "sampled:data=B11,C11,...:rate=48k",
    "serial": "serial:pin=B11:baud=115200",
}
_REQUIRED = {"parallel": ("data", "req", "ack"), "sampled": ("data",), "serial": ("pin", "baud")}
_OPTIONAL = {
    "parallel": ("standard",),
    "sampled": ("rate", "clock", "strobe", "standard"),
    "serial": ("standard",),
}
_PIN_KEYS = ("data", "req", "ack", "clock", "strobe", "pin")
# A field continues past the colon of a connector's pin, as in "data=gpio_0:3", but never into the next KEY=.
_FIELD_PATTERN = re.compile(r":((?:_[^\W_]+:(?![^:]*=)|[^:])*)")
_STANDARDS = ("LVCMOS33", "LVCMOS25", "LVCMOS18", "LVCMOS15", "LVCMOS12", "LVTTL33")


@dataclass(frozen=True)
class Binding:
    channel: Channel
    to_kernel: bool
    mode: str  # "parallel", "sampled" or "serial"
    pins: Mapping[str, tuple[str, ...]]  # sites by key, lowest bit first
    rate: Fraction | None  # samples or bits a second
    attributes: Mapping[str, NamedPins]  # by site

    def is_output(self, key: str) -> bool:
        """Return whether the pins for `key` are outputs of the FPGA."""
        return {"clock": True, "strobe": False, "ack": self.to_kernel}.get(key, not self.to_kernel)


def parse_bindings(options: Options, ends: Mapping[Channel, ChannelEndpoints], board: Board) -> list[Binding]:
    """Parse `options.io` into bindings in source order. Raises `CompileError`."""
    bindings: dict[Channel, Binding] = {}
    wired = replace(board, resources={}, connectors={})
    if board.ethernet and board.ethernet.interface == "rmii" and options.link != "ethernet":
        wired = replace(wired, ethernet=None)  # a module on a header, which may be unplugged
    users = {site: f"the board's {use}" for site, use in _iterate_board_pins(wired.to_dict(), "")}
    sites = board.part.load_pin_locations()
    for name, text in options.io.items():
        channel = _find_channel(name, ends)
        try:
            if channel in bindings:
                raise ValueError("it is bound twice, under both its names")
            bindings[channel] = _parse_binding(text, channel, ends[channel].reader is not None, board)
            for key, pins in bindings[channel].pins.items():
                for site in pins:
                    if site not in sites:
                        raise ValueError(f"{board.part.name} in {board.part.package} has no I/O pin '{site}'")
                    if site in users:
                        raise ValueError(f"pin {site} is already {users[site]}")
                    users[site] = f"in {key}= of channel '{channel.name}'"
        except ValueError as error:
            message = f"cannot bind channel '{channel.name}' to pins: {error}"
            raise CompileError(message, channel.location) from None
    return [bindings[channel] for channel in ends if channel in bindings]


def _find_channel(name: str, ends: Mapping[Channel, ChannelEndpoints]) -> Channel:
    """Return the channel whose identifier is `name`, or else the one declared with `io("name")`."""
    matches = [c for c in ends if c.name == name] or [c for c in ends if c.io == name]
    if len(matches) != 1:
        io_channels = ", ".join(f"{c.name} (io '{c.io}')" for c in ends if c.io) or "none"
        raise CompileError(
            f"cannot bind '{name}' to pins: it does not name one io channel; the program has {io_channels}"
        )
    channel = matches[0]
    if not channel.io:
        problem = 'it is not an io channel; declare it with __attribute__((io("NAME")))'
    elif ends[channel] == ChannelEndpoints():
        problem = "no kernel reads or writes it"
    else:
        return channel
    raise CompileError(f"cannot bind channel '{channel.name}' to pins: {problem}", channel.location)


def _parse_binding(text: str, channel: Channel, to_kernel: bool, board: Board) -> Binding:
    mode, settings = _parse_settings(text)
    named_pins = {
        key: [
            pin for name in re.split(r"\s*,\s*|\s+", settings[key]) for pin in resolve_pin_name(name, board)
        ]
        for key in _PIN_KEYS
        if key in settings
    }
    pins = {key: tuple(pin.pins for pin in group) for key, group in named_pins.items()}
    element_type = channel.type
    bits = element_type.bits if element_type.bits and element_type.count == 1 else channel.width
    for key, sites in pins.items():
        if key == "data" and len(sites) != bits:
            raise ValueError(
                f"its type {element_type.name} has {bits} bits, and data= has {len(sites)} pins; "
                f'#include "ihc_apint.h" gives types of any width, such as uint{len(sites)}_t'
            )
        if key != "data" and len(sites) != 1:
            raise ValueError(f"{key}= takes one pin, not {len(sites)}")
    if "rate" in settings and "strobe" in settings:
        raise ValueError("give rate= or strobe=, not both")
    if "clock" in settings and "rate" not in settings:
        raise ValueError("clock= is an output, and needs rate=; a clock from outside is strobe=")
    if mode == "sampled" and to_kernel and not settings.keys() & {"rate", "strobe"}:
        raise ValueError("a sampled input needs rate= or strobe=")
    standard = settings.get("standard", "").upper()
    if standard and standard not in _STANDARDS:
        raise ValueError(f"standard= must be one of {', '.join(_STANDARDS)}, not '{standard}'")
    attributes = {
        pin.pins: replace(pin, io_type=standard or pin.io_type)
        for group in named_pins.values()
        for pin in group
    }
    return Binding(channel, to_kernel, mode, pins, _parse_rate(settings, board), attributes)


def _parse_settings(text: str) -> tuple[str, dict[str, str]]:
    mode, *fields = (field.strip() for field in _FIELD_PATTERN.findall(f":{text}"))
    if mode not in _EXAMPLES:
        raise ValueError(f"unknown mode '{mode}'; write {' or '.join(_EXAMPLES.values())}")
    keys, settings = _REQUIRED[mode] + _OPTIONAL[mode], {}
    for field in fields:
        key, _, value = (part.strip() for part in field.partition("="))
        if key not in keys or not value:
            raise ValueError(f"expected KEY=VALUE, not '{field}'; the keys of {mode} are {', '.join(keys)}")
        if key in settings:
            raise ValueError(f"{key}= is given twice")
        settings[key] = value
    if missing := [key for key in _REQUIRED[mode] if key not in settings]:
        raise ValueError(f"{missing[0]}= is missing; write {_EXAMPLES[mode]}")
    return mode, settings


def _parse_rate(settings: Mapping[str, str], board: Board) -> Fraction | None:
    key = "baud" if "baud" in settings else "rate"
    if key not in settings:
        return None
    min_cycles = MIN_CLOCKS_PER_BIT if key == "baud" else 2 if "clock" in settings else 1
    max_rate = board.oscillator.mhz * 1e6 / min_cycles
    match = re.fullmatch(r"([0-9]{1,10}(?:\.[0-9]{1,6})?)([kKM]?)", settings[key])
    rate = (
        Fraction(match[1]) * {"": 1, "k": 10**3, "K": 10**3, "M": 10**6}[match[2]] if match else Fraction(0)
    )
    if not 1 <= rate <= max_rate:
        limits = f"{key}= must be from 1 to {max_rate / 1e6:g}M on {board.name}, not '{settings[key]}'"
        raise ValueError(limits if match else f"{limits}; write a number, as in 9600, 48k or 1.5M")
    return rate


def _iterate_board_pins(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """Yield (site, key) for each pin in the board file's tables. Such pins are wired even when unused."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _iterate_board_pins(value, f"{prefix}{key}.")
        elif prefix and isinstance(value, str):
            yield from ((word, prefix + key) for word in value.split())
