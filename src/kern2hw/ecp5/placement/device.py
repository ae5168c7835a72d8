"""The sites of an ECP5 part, from Project Trellis's tile grid."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SLOTS = 8  # in a logic tile. A slot has a LUT and a flip-flop, and two slots form a slice.

_BLOCK_SITES = {"MULT18X18D": r"MULT18_\d", "DP16KD": r"EBR\d"}  # by cell type
_TILE_POSITION = re.compile(r"R(\d+)C(\d+)")


class Site(NamedTuple):
    column: int
    row: int
    name: str

    @property
    def bel(self) -> str:
        return f"X{self.column}/Y{self.row}/{self.name}"


@dataclass(frozen=True)
class Device:
    is_logic: NDArray[np.bool_]  # by row and column
    block_sites: dict[str, list[Site]]  # by cell type


def read_device(tile_grid: Mapping[str, Any]) -> Device:
    """Read Trellis's `tile_grid`. A site's row is that of its tile, which is named like `MIB_R10C4:...`."""
    positions = {name: tuple(map(int, _TILE_POSITION.findall(name)[0])) for name in tile_grid}
    is_logic = np.zeros(np.max(list(positions.values()), axis=0) + 1, bool)
    for name, tile in tile_grid.items():
        is_logic[positions[name]] |= tile["type"] == "PLC2"
    sites = {
        Site(int(site["pos_col"]), positions[name][0], site["name"])
        for name, tile in tile_grid.items()
        if tile["type"] != "PLC2"
        for site in tile["sites"]
    }
    block_sites = {
        cell_type: sorted(site for site in sites if re.fullmatch(pattern, site.name))
        for cell_type, pattern in _BLOCK_SITES.items()
    }
    return Device(is_logic, block_sites)
