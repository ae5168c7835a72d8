"""Folds the flip-flops after a block RAM or multiplier into the block's own registers.

Yosys never uses those registers. At speed grade 6, folding reduces a RAM's clock-to-output delay from 5.8 ns
to 1 ns. See docs/toolchain.md.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

# nextpnr does not time the path from the RAM array to its output register. At these frequencies the period
# exceeds the whole unregistered access time of each speed grade; see `routed_timing` for the 5G parts.
MAX_MHZ = {"6": 150.0, "7": 173.0, "8": 205.0, "8_5G": 205.0}

type _Cell = dict[str, Any]
type _Bit = int | str  # a net's number, or a constant such as "1"
_DEFAULT_FF_PARAMETERS = {"CLKMUX": "CLK", "LSRMUX": "LSR", "REGSET": "RESET"}


class FoldedCounts(NamedTuple):
    """The number of flip-flops folded into each type of block."""

    ram: int
    dsp: int


class _Enable(NamedTuple):
    net: _Bit
    inverted: bool = False


def fold_registers(netlist: Path, clock: str, *, rams: bool = True) -> FoldedCounts:
    """Fold the flip-flops on the net named `clock`, rewriting the Yosys JSON file `netlist`."""
    design = json.loads(netlist.read_bytes())
    top = design["modules"]["top"]
    (clock_net,) = top["netnames"][clock]["bits"]
    folded = FoldedCounts(_fold_rams(top, clock_net) if rams else 0, _fold_multipliers(top, clock_net))
    netlist.write_text(json.dumps(design), "utf-8")
    return folded


def _fold_rams(top: dict[str, Any], clock_net: _Bit) -> int:
    """DP16KD(NOREG).DOB0 -> TRELLIS_FF -> x    becomes    DP16KD(OUTREG).DOB0 -> x"""
    cells, readers = top["cells"], _map_net_readers(top)
    initial_cell_count = len(cells)
    for ram in [cell for cell in cells.values() if cell["type"] == "DP16KD"]:
        pins = ram["connections"]
        for sides in _get_register_groups(ram):
            outputs = {
                pin: readers[bits[0]]
                for pin, bits in pins.items()
                if pin[:2] == "DO" and pin[2] in sides and bits and readers[bits[0]]
            }
            enable = pins[f"CE{sides[-1]}"]  # side B reads in the 36-bit mode
            if (
                outputs
                and all(_is_foldable_port(ram, side, clock_net, enable) for side in sides)
                and _find_common_enable(cells, ram, outputs, clock_net) == _Enable(*enable)
            ):
                for pin, (name,) in outputs.items():
                    pins[pin] = cells.pop(name)["connections"]["Q"]
                for side in sides:
                    ram["parameters"][f"REGMODE_{side}"], pins[f"OCE{side}"] = "OUTREG", enable
    return initial_cell_count - len(cells)


def _fold_multipliers(top: dict[str, Any], clock_net: _Bit) -> int:
    """MULT18X18D.P0 -> TRELLIS_FF -> x    becomes    MULT18X18D(with A and B registered).P0 -> x

    The block's output register is unusable: neither Trellis nor nextpnr can select its clock enable.
    """
    cells, readers, removed = top["cells"], _map_net_readers(top), 0
    free_net_ids = generate_free_net_ids(top)
    inverses: defaultdict[_Bit, int] = defaultdict(lambda: next(free_net_ids))
    for block in [cell for cell in cells.values() if cell["type"] == "MULT18X18D"]:
        pins = block["connections"]
        outputs = {
            pin: readers[bits[0]] for pin, bits in pins.items() if pin[0] == "P" and bits and readers[bits[0]]
        }
        if "CLK0" in pins or not (enable := _find_common_enable(cells, block, outputs, clock_net)):
            continue
        for pin, (name,) in outputs.items():
            pins[pin] = cells.pop(name)["connections"]["Q"]
        removed += len(outputs)
        controls = {
            "CLK": clock_net,
            "CE": inverses[enable.net] if enable.inverted else enable.net,
            "RST": "0",
        }
        for kind, net in controls.items():
            pins[f"{kind}0"], block["port_directions"][f"{kind}0"] = [net], "input"
            block["parameters"] |= {f"REG_INPUT{side}_{kind}": f"{kind}0" for side in "AB"}
    for net, inverse in inverses.items():
        cells[f"$multiplier_enable${net}"] = _create_inverter(net, inverse)
    return removed


def _create_inverter(source: _Bit, result: _Bit) -> _Cell:
    return {
        "type": "LUT4",
        "parameters": {"INIT": "0" * 8 + "1" * 8},
        "attributes": {},
        "port_directions": dict.fromkeys("ABCD", "input") | {"Z": "output"},
        "connections": {"A": ["0"], "B": ["0"], "C": ["0"], "D": [source], "Z": [result]},
    }


def generate_free_net_ids(top: dict[str, Any]) -> Iterator[int]:
    """Return the numbers that no cell, port or name of the module `top` uses for a net."""
    named = [net["bits"] for net in top["netnames"].values()]
    connected = [bits for cell in top["cells"].values() for bits in cell["connections"].values()]
    return count(1 + max((bit for bits in named + connected for bit in bits if type(bit) is int), default=1))


def _map_net_readers(top: dict[str, Any]) -> defaultdict[_Bit, list[str]]:
    """Map each net to the cell name of every pin that reads it, with "" for a port of the module."""
    readers: defaultdict[_Bit, list[str]] = defaultdict(list)
    for name, cell in top["cells"].items():
        for pin, bits in cell["connections"].items():
            if cell.get("port_directions", {}).get(pin) != "output":
                for bit in bits:
                    readers[bit].append(name)
    for port in top["ports"].values():
        for bit in port["bits"]:
            readers[bit].append("")
    return readers


def _get_register_groups(ram: _Cell) -> list[str]:
    """Return the groups of ports that must be registered together. In 36-bit mode a word spans A and B."""
    widths = [int(ram["parameters"][f"DATA_WIDTH_{side}"], 2) for side in "AB"]
    return ["AB"] if 36 in widths else ["A", "B"]


def _is_foldable_port(ram: _Cell, side: str, clock_net: _Bit, enable: list[_Bit]) -> bool:
    pins, parameters = ram["connections"], ram["parameters"]
    return bool(
        parameters[f"REGMODE_{side}"] == "NOREG"
        and parameters[f"CLK{side}MUX"] == f"CLK{side}"
        and (pins[f"CLK{side}"], pins[f"RST{side}"]) == ([clock_net], ["0"])
        and pins[f"CE{side}"] in (enable, ["1"])
    )


def _find_common_enable(
    cells: dict[str, _Cell], block: _Cell, outputs: dict[str, list[str]], clock_net: _Bit
) -> _Enable | None:
    """Return the common enable if each of `outputs` drives only one foldable flip-flop, or else None."""
    enables = {
        _get_foldable_enable(cells.get(names[0]), block["connections"][pin], clock_net)
        if len(names) == 1
        else None
        for pin, names in outputs.items()
    }
    return enables.pop() if len(enables) == 1 else None


def _get_foldable_enable(cell: _Cell | None, data: list[_Bit], clock_net: _Bit) -> _Enable | None:
    """Return the enable of `cell` if it is a flip-flop on `data` with initial value 0 and no reset."""
    if cell is None or cell["type"] != "TRELLIS_FF":
        return None
    pins, parameters = cell["connections"], cell["parameters"]
    if any(parameters.get(name, default) != default for name, default in _DEFAULT_FF_PARAMETERS.items()):
        return None
    if (pins["DI"], pins["CLK"], pins["LSR"]) != (data, [clock_net], ["0"]):
        return None
    mux = parameters["CEMUX"].strip()
    return _Enable(pins["CE"][0], mux == "INV") if mux in ("CE", "INV") else _Enable(mux)
