"""Moves each logic cluster from its analytical position to the nearest legal slots."""

from collections import defaultdict
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kern2hw.ecp5.placement.cells import Cells, Kind
from kern2hw.ecp5.placement.device import SLOTS, Device
from kern2hw.ecp5.timing_graph import Floats, Indices
from kern2hw.errors import Error


class PlacementError(Error):
    """No legal slots are left for a cluster."""


def legalize_rigid_clusters(device: Device, cells: Cells, positions: Floats) -> tuple[Indices, Indices]:
    """Give the rigid clusters disjoint runs of tiles, longest first. Return them and their positions."""
    widths = np.zeros(len(positions), np.intp)
    np.maximum.at(widths, cells.clusters[cells.is_rigid], cells.offsets[cells.is_rigid] // SLOTS + 1)
    clusters = np.argsort(-widths, kind="stable")[: np.count_nonzero(widths)]
    is_free, legal_positions = device.is_logic.copy(), np.zeros((len(clusters), 2), np.intp)
    for index, cluster in enumerate(clusters):
        width = int(widths[cluster])
        rows, columns = sliding_window_view(is_free, width, axis=1).all(axis=2).nonzero()
        if not len(rows):
            raise PlacementError(f"no row has {width} free tiles for a carry chain or LUT RAM")
        nearest = ((columns - positions[cluster, 0]) ** 2 + (rows - positions[cluster, 1]) ** 2).argmin()
        legal_positions[index] = column, row = columns[nearest], rows[nearest]
        is_free[row, column : column + width] = False
    return clusters, legal_positions


class _Tile:
    def __init__(self) -> None:
        self.free_luts, self.free_flip_flops = set(range(SLOTS)), set(range(SLOTS))
        self.control: int | None = None
        self.slice_controls: list[int | None] = [None] * (SLOTS // 2)
        self.has_lut_ram = False

    def find_slot(self, cells: Cells, has_lut: bool, flip_flop: int | None) -> int | None:
        """Prefer a slot whose other half is taken, and a slice that has the same clock enable."""
        if flip_flop is None:
            return min(self.free_luts, key=self.free_flip_flops.__contains__, default=None)
        if self.control not in (None, cells.tile_controls[flip_flop]) or (
            self.has_lut_ram and cells.avoids_lut_ram[flip_flop]
        ):
            return None
        control = cells.slice_controls[flip_flop]
        candidates = (
            (self.slice_controls[slot // 2] is None, slot in self.free_luts, slot)
            for slot in (self.free_flip_flops & self.free_luts if has_lut else self.free_flip_flops)
            if self.slice_controls[slot // 2] in (None, control)
        )
        return min(candidates, default=(None,))[-1]

    def add_cell(self, cells: Cells, cell: int, slot: int) -> None:
        if cells.kinds[cell] == Kind.LUT.value:
            self.free_luts.remove(slot)
            self.has_lut_ram |= bool(cells.is_lut_ram[cell])
        elif cells.kinds[cell] == Kind.FLIP_FLOP.value:
            self.free_flip_flops.remove(slot)
            self.control = int(cells.tile_controls[cell])
            self.slice_controls[slot // 2] = int(cells.slice_controls[cell])


def legalize_cells(device: Device, cells: Cells, positions: Floats, priorities: Floats) -> Indices:
    """Return each cell's (column, row, slot). The rigid clusters' `positions` must be legal already.

    Clusters with higher `priorities` go first, so they move least.
    """
    locations = np.zeros((len(cells.names), 3), np.intp)
    locations[:, :2] = positions.round()[cells.clusters]
    locations[:, 0] += cells.offsets // SLOTS
    locations[:, 2] = cells.offsets % SLOTS
    tiles = {(column, row): _Tile() for row, column in np.argwhere(device.is_logic).tolist()}
    for cell in np.flatnonzero(cells.is_rigid).tolist():
        column, row, offset = locations[cell].tolist()
        tiles[column, row].add_cell(cells, cell, offset)
    members: defaultdict[int, dict[int, int]] = defaultdict(dict)  # cluster -> kind -> cell
    for cell in np.flatnonzero(~cells.is_rigid & (cells.kinds <= Kind.FLIP_FLOP)).tolist():
        members[cells.clusters[cell]][cells.kinds[cell]] = cell
    height, width = device.is_logic.shape
    steps = sorted(product(range(-width, width), range(-height, height)), key=lambda s: s[0] ** 2 + s[1] ** 2)
    for cluster in sorted(members, key=lambda cluster: -priorities[cluster]):
        by_kind = members[cluster]
        has_lut, flip_flop = Kind.LUT in by_kind, by_kind.get(Kind.FLIP_FLOP)
        column, row = positions[cluster].round().astype(int).tolist()
        for right, down in steps:
            tile = tiles.get((column + right, row + down))
            if tile and (slot := tile.find_slot(cells, has_lut, flip_flop)) is not None:
                for cell in by_kind.values():
                    tile.add_cell(cells, cell, slot)
                    locations[cell] = column + right, row + down, slot
                break
        else:
            raise PlacementError("no tile has a free slot with a compatible clock, reset and clock enable")
    return locations
