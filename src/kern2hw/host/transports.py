"""The registry of transports, one for each link to a board, and the syntax of targets.

To add a link, implement `link.Link` and add an entry to `TRANSPORTS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from kern2hw.boards import Board
from kern2hw.host.errors import ArgumentError
from kern2hw.link import Link

SOFTWARE_TARGETS = ("emu", "sim", "amaranth")


@dataclass(frozen=True)
class LinkSettings:
    """What a transport needs to know about the design on the board."""

    board: Board
    clock_mhz: float
    access_key: bytes | None = field(default=None, repr=False)  # None for a program that was not built


@dataclass(frozen=True)
class BatchSizes:
    """How much work one exchange covers. Counts, unlike times, keep simulated runs deterministic."""

    slice_cycles: int = 1 << 16  # between polls of a busy design
    transfer_bytes: int = 1 << 18  # of queued reads, and of queued writes, between polls
    calibration_bytes: int = 2048  # the size of the pattern that calibrates DRAM reads


@dataclass(frozen=True)
class Transport:
    """The host's side of a link. `connect` imports its module, so that unused transports cost nothing."""

    name: str  # the target's prefix, and the value of `--link`
    address_syntax: str
    connect: Callable[[str, LinkSettings], Link]
    batch_sizes: BatchSizes = BatchSizes()
    is_default: bool = False  # whether a design has this link whatever `--link` says
    address_is_path: bool = False
    address_is_optional: bool = False


def _connect_uart(port: str, settings: LinkSettings) -> Link:
    from kern2hw.host.uart_link import UartLink

    return UartLink(port, settings.board.get_uart().baud, settings.clock_mhz)


def _connect_pcie(address: str, settings: LinkSettings) -> Link:
    """With an empty `address`, the error lists the boards on the bus."""
    from kern2hw.host.pcie.link import PcieLink

    return PcieLink(address, settings.clock_mhz)


def _connect_ethernet(address: str, settings: LinkSettings) -> Link:
    from kern2hw.host.ethernet.keys import load_user_key
    from kern2hw.host.ethernet.link import EthernetLink

    assert settings.board.ethernet
    key = settings.access_key or load_user_key()
    return EthernetLink(address, key, settings.board.ethernet.interface, settings.clock_mhz)


UART = Transport(
    "uart", "PORT", _connect_uart, BatchSizes(transfer_bytes=1 << 16), is_default=True, address_is_path=True
)
PCIE = Transport(
    "pcie", "ADDRESS", _connect_pcie, BatchSizes(transfer_bytes=1 << 20), address_is_optional=True
)
ETHERNET = Transport("ethernet", "HOST[:PORT]", _connect_ethernet, BatchSizes(transfer_bytes=1 << 20))
TRANSPORTS = {transport.name: transport for transport in (UART, ETHERNET, PCIE)}


class Target(NamedTuple):
    """A parsed target. `transport` is None for the `SOFTWARE_TARGETS`."""

    transport: Transport | None
    address: str


def parse_target(target: str) -> Target:
    if target in SOFTWARE_TARGETS:
        return Target(None, "")
    name, _, address = str(target).partition(":")
    transport = TRANSPORTS.get(name)
    if not transport or not (address or transport.address_is_optional):
        raise ArgumentError(f"unknown target '{target}'; use {describe_targets()}")
    return Target(transport, address)


def describe_targets() -> str:
    *leading, last = *SOFTWARE_TARGETS, *(f"{t.name}:{t.address_syntax}" for t in TRANSPORTS.values())
    return f"{', '.join(leading)} or {last}"
