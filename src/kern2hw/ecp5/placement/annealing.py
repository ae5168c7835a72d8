"""Simulated annealing of a legal placement, with one move for every cell evaluated at a time.

A sweep pairs every tile with the one at a random offset, and proposes to swap their contents slot by slot,
slice by slice or whole. Since the tiles are paired, any subset of the legal swaps is legal.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from kern2hw.ecp5.placement.cells import Cells, Kind
from kern2hw.ecp5.placement.cost import PlacementCost, estimate_delay
from kern2hw.ecp5.placement.device import SLOTS, Device
from kern2hw.ecp5.timing_graph import Floats, Indices

type Mask = NDArray[np.bool_]

_MARGIN = 8  # empty tiles around the device, which exceeds any move
_SLOT, _SLICE, _TILE = 0, 1, 3  # log2 of the number of slots that are swapped together
_GRANULARITIES = (_SLOT, _SLOT, _SLICE, _SLOT, _SLOT, _TILE)
_UPDATE_INTERVAL = 8  # sweeps between timing analyses
_SWEEP_COUNT = 2000
_TEMPERATURES = 0.15, 0.02  # first and last, in weighted ns
_WEIGHT_RATE = 0.05
_FREE_PINS, _PIN_COST = 20, 0.02  # a pin costs this much for each pin that the tiles around it have in excess


class Annealer:
    """A tile's index is `row * stride + column`, so the difference of two indices identifies their offset."""

    def __init__(
        self, device: Device, cells: Cells, cost: PlacementCost, locations: Indices, rng: np.random.Generator
    ) -> None:
        self._cells, self._cost, self._rng = cells, cost, rng
        height, width = device.is_logic.shape
        self._stride = 2 * (width + _MARGIN)
        self._is_logic = np.pad(device.is_logic, ((_MARGIN, _MARGIN), (_MARGIN, width + _MARGIN)))
        self._tiles = (locations[:, 1] + _MARGIN) * self._stride + locations[:, 0] + _MARGIN
        self._slots = locations[:, 2].copy()
        self._center = (height + _MARGIN) * self._stride + self._stride // 2
        rows, columns = np.divmod(np.arange(2 * self._center + 1), self._stride)
        self._delays = estimate_delay(columns - self._stride // 2, rows - height - _MARGIN).astype(np.float32)
        self._is_movable = cells.kinds <= Kind.RAM_WRITER
        self._flip_flops = np.flatnonzero(cells.kinds == Kind.FLIP_FLOP)
        self._is_flip_flop = (cells.kinds == Kind.FLIP_FLOP).astype(np.intp)
        self._paired = np.flatnonzero(np.bincount(cells.clusters)[cells.clusters] > 1)
        self._continuations = np.flatnonzero(cells.offsets >= SLOTS)
        self._is_wide = np.isin(cells.clusters, cells.clusters[self._continuations])
        self._representatives = np.zeros(2 * SLOTS * self._is_logic.size, np.intp)
        pin_shares = np.minimum(4 * cost.wire_weights, 1)  # the sinks of a large net share their wires
        self._pin_counts = np.bincount(cost.sinks, pin_shares, len(self._tiles)) * self._is_movable

    def anneal(self) -> Indices:
        """Return each cell's (column, row, slot) in the placement with the best timing."""
        best = np.inf, self._tiles.copy(), self._slots.copy()
        for sweep, temperature in enumerate(np.geomspace(*_TEMPERATURES, _SWEEP_COUNT)):
            if sweep % _UPDATE_INTERVAL == 0:
                spans = self._tiles[self._cost.drivers] - self._tiles[self._cost.sinks]
                ratios = self._cost.update_weights(self._delays[spans + self._center], _WEIGHT_RATE)
                weights, pressures = self._cost.weights.astype(np.float32), self._compute_pressures()
                score = float(np.maximum(ratios, 1).sum())
                if sweep > 0.9 * _SWEEP_COUNT and score <= best[0]:
                    best = score, self._tiles.copy(), self._slots.copy()
            self._run_sweep(_GRANULARITIES[sweep % len(_GRANULARITIES)], temperature, weights, pressures)
        _, tiles, slots = best
        rows, columns = np.divmod(tiles, self._stride)
        return np.stack([columns - _MARGIN, rows - _MARGIN, slots], axis=1)

    def _compute_pressures(self) -> Floats:
        """Return the cost of one more input pin in each tile. It rises where pins are dense."""
        pins = np.bincount(self._tiles, self._pin_counts, self._is_logic.size).reshape(self._is_logic.shape)
        return _PIN_COST * np.maximum(gaussian_filter(pins, 1.0).ravel() - _FREE_PINS, 0)

    def _run_sweep(self, granularity: int, temperature: float, weights: Floats, pressures: Floats) -> None:
        tiles, rng, count = self._tiles, self._rng, len(self._tiles)
        new_tiles, is_horizontal = self._pair_tiles()
        new_slots = self._slots ^ (0 if granularity == _TILE else rng.integers(SLOTS))
        sources, targets = tiles * SLOTS + self._slots, new_tiles * SLOTS + new_slots
        swaps = self._group_swaps(np.minimum(sources, targets) >> granularity, granularity)
        is_blocked = ~(self._is_movable & self._is_logic.ravel()[new_tiles])
        if granularity != _TILE:
            is_blocked |= self._cells.is_rigid
            is_blocked[self._flip_flops] |= self._find_control_conflicts(sources, targets, swaps)
        elif is_horizontal:
            is_blocked |= self._is_wide

        drivers, sinks = self._cost.drivers, self._cost.sinks
        steps = new_tiles - tiles
        spans = (tiles + self._center)[drivers] - tiles[sinks]
        driver_steps, sink_steps = steps[drivers], steps[sinks]
        driver_swaps, sink_swaps = swaps[drivers], swaps[sinks]
        shared = np.flatnonzero(driver_swaps == sink_swaps)
        driver_steps[shared] -= sink_steps[shared]
        sink_steps[shared] = 0
        delays = self._delays[spans]
        changes = np.bincount(driver_swaps, weights * (self._delays[spans + driver_steps] - delays), count)
        changes += np.bincount(sink_swaps, weights * (self._delays[spans - sink_steps] - delays), count)
        changes += np.bincount(swaps, self._pin_counts * (pressures[new_tiles] - pressures[tiles]), count)
        gains = temperature * rng.standard_exponential(count, np.float32) - changes
        gains[swaps[is_blocked]] = -1
        is_accepted = gains > 0

        # Each swap was evaluated with its neighbors in place, so of two connected swaps only one is made.
        is_conflict = is_accepted[driver_swaps] & is_accepted[sink_swaps]
        is_conflict[shared] = False
        first, second = driver_swaps[is_conflict], sink_swaps[is_conflict]
        is_accepted[np.where(gains[first] < gains[second], first, second)] = False
        moved = np.flatnonzero(is_accepted[swaps])
        tiles[moved], self._slots[moved] = new_tiles[moved], new_slots[moved]

    def _pair_tiles(self) -> tuple[Indices, bool]:
        """Return the partner of each cell's tile, and whether it is in the same row."""
        reach = self._rng.choice([1, 1, 1, 2, 2, 3, _MARGIN - 2])
        right = down = 0
        while not (right or down):
            right, down = (int(self._rng.integers(-reach, reach + 1)) for _ in range(2))
        height, width = self._is_logic.shape
        rows, columns = np.arange(height)[:, None], np.arange(width)
        coordinates, period = (rows, abs(down)) if down else (columns, abs(right))
        signs = 1 - 2 * ((coordinates + self._rng.integers(2 * period)) // period % 2)
        steps = np.broadcast_to(signs * (down * self._stride + right), self._is_logic.shape)
        return self._tiles + steps.ravel()[self._tiles], not down

    def _group_swaps(self, keys: Indices, granularity: int) -> Indices:
        """Return for each cell a cell that represents its swap. `keys` identifies the pairs of slots."""
        if granularity == _SLOT:  # a LUT and a flip-flop that are not connected move separately
            is_paired = np.zeros(SLOTS * self._is_logic.size, bool)
            is_paired[keys[self._paired]] = True
            keys = 2 * keys + self._is_flip_flop * ~is_paired[keys]
        elif granularity == _TILE:  # a carry chain joins each of its tiles to the previous one
            is_start = np.ones(self._is_logic.size, bool)
            is_start[keys[self._continuations]] = False
            keys = np.cumsum(is_start)[keys]
        self._representatives[keys] = np.arange(len(keys))
        return self._representatives[keys]

    def _find_control_conflicts(self, sources: Indices, targets: Indices, swaps: Indices) -> Mask:
        """Return which flip-flops would join one that has other control signals."""
        cells, flip_flops = self._cells, self._flip_flops
        swap_sizes = np.bincount(swaps[flip_flops])[swaps[flip_flops]]
        ram_tiles = self._tiles[cells.is_lut_ram]
        is_conflict = cells.avoids_lut_ram[flip_flops]
        is_conflict[is_conflict] = np.isin(targets[flip_flops[is_conflict]] >> _TILE, ram_tiles)
        for level, controls in ((_SLICE, cells.slice_controls), (_TILE, cells.tile_controls)):
            source, target = sources[flip_flops] >> level, targets[flip_flops] >> level
            occupants = np.full(SLOTS * self._is_logic.size >> level, -1, np.int32)
            occupants[source] = np.arange(len(flip_flops))
            own, other = occupants[source], occupants[target]
            counts, flip_flop_controls = np.bincount(own, minlength=len(own)), controls[flip_flops]
            is_exchange = swap_sizes == counts[own] + counts[other]
            is_conflict |= (other >= 0) & (flip_flop_controls[other] != flip_flop_controls) & ~is_exchange
        return is_conflict
