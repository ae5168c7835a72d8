"""The cells of a packed netlist as arrays, with the constraints on their placement."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kern2hw.ecp5.placement.device import SLOTS
from kern2hw.ecp5.timing_graph import Indices

_RAM_WRITER_SLOT = 4


class Kind(IntEnum):
    LUT = 0
    FLIP_FLOP = 1
    RAM_WRITER = 2  # the write port of a LUT RAM
    BLOCK = 3  # a multiplier or a block RAM
    FIXED = 4  # placed by nextpnr's packer
    OTHER = 5  # left to nextpnr's placer


_KINDS = {
    "TRELLIS_COMB": Kind.LUT,
    "TRELLIS_FF": Kind.FLIP_FLOP,
    "TRELLIS_RAMW": Kind.RAM_WRITER,
    "MULT18X18D": Kind.BLOCK,
    "DP16KD": Kind.BLOCK,
}


@dataclass(frozen=True)
class Cells:
    """A cluster is a set of cells that move together: a LUT and its flip-flop, a carry chain or a LUT RAM.

    The last two are rigid: they start at slot 0 of a tile, and continue to the right.
    """

    names: list[str]
    types: NDArray[np.str_]
    kinds: Indices
    clusters: Indices
    offsets: Indices  # in slots, from the cluster's start
    is_rigid: NDArray[np.bool_]
    fixed_positions: Indices  # (column, row) of a `FIXED` cell
    slice_controls: Indices  # the flip-flops of a slice must agree on this
    tile_controls: Indices  # those of a tile must agree on this
    is_lut_ram: NDArray[np.bool_]
    avoids_lut_ram: NDArray[np.bool_]  # a LUT RAM sets the clock and reset polarities of its tile


def read_cells(cells: Mapping[str, Any]) -> Cells:
    """Read the `cells` of the JSON netlist that nextpnr wrote after packing."""
    values = list(cells.values())
    bels = [cell["attributes"].get("BEL") or cell["attributes"].get("NEXTPNR_BEL") for cell in values]
    kinds = [
        _KINDS.get(cell["type"], Kind.FIXED if bel else Kind.OTHER)
        for cell, bel in zip(values, bels, strict=True)
    ]
    roots, offsets = _find_clusters(cells)
    modes = np.array([_get_parameter(cell, "MODE") for cell in values])
    is_lut_ram = (modes == "DPRAM") & (np.array(kinds) == Kind.LUT)
    polarities = _encode_values(map(_get_polarities, values))
    ram_polarities = np.unique(polarities[is_lut_ram])
    return Cells(
        names=list(cells),
        types=np.array([cell["type"] for cell in values]),
        kinds=np.array(kinds, np.intp),
        clusters=np.unique(roots, return_inverse=True)[1],
        offsets=offsets,
        is_rigid=np.isin(modes, ["CCU2", "DPRAM"])[roots],
        fixed_positions=np.array([re.findall(r"\d+", bel or "0 0")[:2] for bel in bels], np.intp),
        slice_controls=_encode_values(_get_controls(cell, ["CE"], ["CEMUX", "GSR"]) for cell in values),
        tile_controls=_encode_values(
            (_get_controls(cell, ["CLK", "LSR"], []), _get_parameter(cell, "SRMODE") == "ASYNC", polarity)
            for cell, polarity in zip(values, polarities, strict=True)
        ),
        is_lut_ram=is_lut_ram,
        avoids_lut_ram=(polarities[:, None] != ram_polarities).any(axis=1),
    )


def format_bel(kind: int, column: int, row: int, slot: int) -> str:
    """Return nextpnr's name for the site of a LUT, flip-flop or RAM writer."""
    site = "RAMW" if kind == Kind.RAM_WRITER else f"{'K' if kind == Kind.LUT else 'FF'}{slot % 2}"
    return f"X{column}/Y{row}/SLICE{'ABCD'[slot % SLOTS // 2]}.{site}"


def _find_clusters(cells: Mapping[str, Any]) -> tuple[Indices, Indices]:
    """Return the first cell of each cell's cluster, and its offset. The JSON file records neither."""
    indices = {name: index for index, name in enumerate(cells)}
    roots, offsets = np.arange(len(cells)), np.zeros(len(cells), np.intp)
    pins = [cell["connections"] for cell in cells.values()]

    def map_nets(port: str) -> dict[int, int]:
        return {ports[port][0]: index for index, ports in enumerate(pins) if ports.get(port)}

    carry_inputs, carry_outputs, lut_outputs = map_nets("FCI"), map_nets("FCO"), map_nets("F")
    successors = {index: carry_inputs[net] for net, index in carry_outputs.items() if net in carry_inputs}
    for root in successors.keys() - successors.values():
        cell = root
        while (successor := successors.get(cell)) is not None:
            roots[successor], offsets[successor] = root, offsets[cell] + 1
            cell = successor
    for name, index in indices.items():
        if match := re.fullmatch(r"(.*)\$(DPRAM_COMB|RAMW_BLOCK|RAMW_SLICE)(\d?)", name):
            roots[index] = indices[f"{match[1]}$DPRAM_COMB0"]
            offsets[index] = int(match[3] or 0) + _RAM_WRITER_SLOT * (match[2] != "DPRAM_COMB")
    for index, cell in enumerate(cells.values()):
        if cell["type"] == "TRELLIS_FF" and _get_parameter(cell, "SD") == "1":
            lut = lut_outputs[pins[index]["DI"][0]]
            roots[index], offsets[index] = roots[lut], offsets[lut]
    return roots, offsets


def _get_parameter(cell: Mapping[str, Any], name: str) -> str:
    return str(cell["parameters"].get(name, "")).strip()


def _get_controls(cell: Mapping[str, Any], ports: list[str], parameters: list[str]) -> Hashable:
    nets = (tuple(cell["connections"].get(port, ())) for port in ports)
    return (*nets, *(_get_parameter(cell, name) for name in parameters))


def _get_polarities(cell: Mapping[str, Any]) -> tuple[bool, bool]:
    """Return whether the clock is inverted, and whether the reset or write enable is."""
    clock, reset, write_clock, write = (
        _get_parameter(cell, f"{name}MUX") for name in ("CLK", "LSR", "WCK", "WRE")
    )
    return clock in ("INV", "0") or write_clock == "INV", reset == "INV" or write in ("INV", "0")


def _encode_values(values: Iterable[Hashable]) -> Indices:
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.intp)
