"""Analytical placement: gradient descent on the cost, against an electrostatic density penalty.

LUTs and flip-flops each have a field, in which filler charges take the unused area. Multipliers and block
RAMs are drawn to sites that a minimum-cost assignment chooses.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn, idctn
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from kern2hw.ecp5.placement.cells import Cells, Kind
from kern2hw.ecp5.placement.cost import PlacementCost, estimate_delay
from kern2hw.ecp5.placement.device import SLOTS, Device, Site
from kern2hw.ecp5.timing_graph import Floats, Indices

_TARGET_DENSITY = 0.7  # the fraction of the slots that is used, if the design leaves a choice
_STEP, _MOMENTUM = 0.8, 0.9
_FILLER_STEP, _FILLER_MOMENTUM = 0.8, 0.8
_SMOOTHING = 0.3  # in tiles, at a penalty of 1
_BLOCK_ATTRACTION = 30  # to its site, relative to the penalty
_WEIGHT_RATE = 0.1
_UPDATE_INTERVAL = 5  # iterations between timing analyses and block assignments


class Phase(NamedTuple):
    """The weight of the density penalty grows geometrically over the iterations."""

    iteration_count: int
    first_penalty: float
    last_penalty: float
    is_timing_driven: bool = True


class _DensityField:
    def __init__(self, device: Device, cell_count: int, rng: np.random.Generator) -> None:
        is_logic, self._rng = device.is_logic, rng
        tile_count = int(is_logic.sum())
        capacity = max(_TARGET_DENSITY * SLOTS, 1.03 * cell_count / tile_count)  # cells per tile
        self._cell_charge, self._background = 1 / capacity, is_logic.astype(np.float32)
        filler_count = int(tile_count - cell_count / capacity)
        self._fillers = np.argwhere(is_logic)[rng.choice(tile_count, filler_count, replace=False), ::-1] + 0.0
        self._velocities = np.zeros_like(self._fillers)
        self._limits = np.array(is_logic.shape[::-1]) - 1
        rows, columns = (2 - 2 * np.cos(np.pi * np.arange(size) / size) for size in is_logic.shape)
        laplacian = rows[:, None] + columns
        laplacian[0, 0] = np.inf
        self._kernel = (1 / laplacian).astype(np.float32)

    def compute_forces(self, positions: Floats) -> tuple[Floats, Floats]:
        """Return the field and the density at each of `positions`, and move the fillers by one step."""
        cell_bins, filler_bins = self._sample_bins(positions), self._sample_bins(self._fillers)
        size = self._background.size
        density = self._cell_charge * np.bincount(cell_bins, minlength=size)
        density += np.bincount(filler_bins, minlength=size)
        charge = density.astype(np.float32).reshape(self._background.shape) - self._background
        potential = idctn(dctn(charge) * self._kernel)
        field = -np.stack(np.gradient(potential)[::-1], axis=-1).reshape(size, 2)
        self._velocities = _FILLER_MOMENTUM * self._velocities + _FILLER_STEP * field.take(
            filler_bins, axis=0
        )
        self._fillers = np.clip(self._fillers + self._velocities, 0, self._limits)
        return field.take(cell_bins, axis=0), density[cell_bins]

    def _sample_bins(self, positions: Floats) -> Indices:
        """Round `positions` up or down at random, which on average interpolates between tiles."""
        bins = (positions + self._rng.random(positions.shape, np.float32) * 0.999).astype(np.intp)
        return bins[:, 1] * self._background.shape[1] + bins[:, 0]


class GlobalPlacer:
    """`positions` holds the (column, row) of each cluster's first cell."""

    def __init__(self, device: Device, cells: Cells, cost: PlacementCost, rng: np.random.Generator) -> None:
        self._device, self._cells, self._cost = device, cells, cost
        clusters, count = cells.clusters, int(cells.clusters.max()) + 1
        self._cell_offsets = np.stack([cells.offsets // SLOTS, 0 * cells.offsets], axis=1)
        self._limits = np.tile(np.array(device.is_logic.shape[::-1]) - 1, (count, 1))
        np.minimum.at(self._limits, clusters, self._limits[clusters] - self._cell_offsets)
        self.positions = self._limits / 2 + rng.normal(size=(count, 2))
        self._velocities = np.zeros_like(self.positions)
        self._is_movable: NDArray[np.bool_] = np.ones((count, 1), bool)
        is_fixed = cells.kinds >= Kind.FIXED
        self.fix_clusters(clusters[is_fixed], cells.fixed_positions[is_fixed])

        def select_clusters(members: Indices) -> csr_array:
            rows = np.arange(len(members))
            return csr_array((np.ones(len(rows)), (rows, clusters[members])), shape=(len(rows), count))

        self._incidence = select_clusters(cost.drivers) - select_clusters(cost.sinks)
        self._transpose = self._incidence.T.tocsr()
        self._adjacency = abs(self._transpose)
        self._edge_offsets = self._cell_offsets[cost.drivers] - self._cell_offsets[cost.sinks]
        self._fields = [
            (members, select_clusters(members).T.tocsr(), _DensityField(device, len(members), rng))
            for members in (np.flatnonzero(cells.kinds == kind) for kind in (Kind.LUT, Kind.FLIP_FLOP))
        ]
        self._blocks = {
            cell_type: np.flatnonzero(cells.types == cell_type) for cell_type in device.block_sites
        }
        self._block_clusters = clusters[np.concatenate(list(self._blocks.values()))]

    def fix_clusters(self, clusters: Indices, positions: Indices) -> None:
        self.positions[clusters], self._is_movable[clusters] = positions, False

    def fix_blocks(self) -> dict[int, Site]:
        """Fix the multipliers and block RAMs, and return their sites by cluster."""
        sites, positions = self._assign_blocks()
        self.fix_clusters(self._block_clusters, positions)
        return dict(zip(self._block_clusters.tolist(), sites, strict=True))

    def compute_cluster_weights(self) -> Floats:
        """Return the total weight of each cluster's edges."""
        return np.asarray(self._adjacency @ self._cost.weights)

    def run_phase(self, phase: Phase) -> None:
        penalties = np.geomspace(phase.first_penalty, phase.last_penalty, phase.iteration_count)
        for iteration, penalty in enumerate(penalties):
            spans = self._incidence @ self.positions + self._edge_offsets
            if iteration % _UPDATE_INTERVAL == 0:
                _, targets = self._assign_blocks()
                if phase.is_timing_driven:
                    self._cost.update_weights(estimate_delay(spans[:, 0], spans[:, 1]), _WEIGHT_RATE)
                weights = self._cost.weights[:, None]
            # A smooth absolute value. Its secant stiffness bounds the curvature, so each step is stable.
            smoothing = np.clip(_SMOOTHING / penalty**0.5, 0.7, 6)
            stiffness = weights / np.sqrt(spans * spans + smoothing**2)
            forces, curvatures = -(self._transpose @ (stiffness * spans)), self._adjacency @ stiffness + 1e-6
            for members, totals, field in self._fields:
                cell_positions = self.positions.take(self._cells.clusters[members], axis=0)
                cell_forces, densities = field.compute_forces(cell_positions + self._cell_offsets[members])
                forces += penalty * (totals @ cell_forces)
                curvatures += penalty * (totals @ (densities + 1))[:, None]
            blocks, anchor = self._block_clusters, penalty * _BLOCK_ATTRACTION
            forces[blocks] += anchor * (targets - self.positions[blocks])
            curvatures[blocks] += anchor
            self._velocities = self._is_movable * (_MOMENTUM * self._velocities + _STEP * forces / curvatures)
            self.positions = np.clip(self.positions + self._velocities, 0, self._limits)

    def _assign_blocks(self) -> tuple[list[Site], Indices]:
        """Return the sites that minimize the blocks' squared displacement, and the positions of those."""
        chosen = []
        for cell_type, members in self._blocks.items():
            sites = self._device.block_sites[cell_type]
            offsets = self.positions[self._cells.clusters[members], None] - [site[:2] for site in sites]
            chosen += [sites[index] for index in linear_sum_assignment((offsets**2).sum(axis=2))[1]]
        return chosen, np.array([site[:2] for site in chosen], np.intp).reshape(-1, 2)
