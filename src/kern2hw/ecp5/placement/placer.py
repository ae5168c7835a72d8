"""Runs the phases of placement."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kern2hw.ecp5.placement.annealing import Annealer
from kern2hw.ecp5.placement.cells import Cells, Kind, format_bel, read_cells
from kern2hw.ecp5.placement.cost import PlacementCost
from kern2hw.ecp5.placement.device import SLOTS, Device
from kern2hw.ecp5.placement.global_placement import GlobalPlacer, Phase
from kern2hw.ecp5.placement.legalization import legalize_cells, legalize_rigid_clusters
from kern2hw.ecp5.placement.nets import list_nets
from kern2hw.ecp5.placement.replication import replicate_drivers
from kern2hw.ecp5.sdf import CellTiming, Connection, Pin

_MAX_REPLICATED_FILL = 0.85  # of the LUTs or flip-flops; a fuller device has no room for copies

# Until they are replicated, the widespread nets are critical, and would draw everything to their drivers.
_BEFORE_REPLICATION = Phase(400, 0.002, 0.3, is_timing_driven=False)
_AFTER_REPLICATION = Phase(400, 0.05, 0.7)
_AFTER_FIXING_BLOCKS = Phase(50, 0.7, 1)
_AFTER_FIXING_CHAINS = Phase(50, 1, 2)


def place_cells(
    netlist_cells: dict[str, Any],
    timings: dict[str, CellTiming],
    free_net_ids: Iterator[int],
    device: Device,
    get_target_period: Callable[[Pin], float],
    grade_factor: float,
    seed: int,
) -> dict[str, str]:
    """Return the site of each LUT, flip-flop, multiplier and RAM, by cell name.

    Copies of some cells are added to `netlist_cells` and `timings`.
    """
    rng = np.random.default_rng(seed)

    def read_netlist() -> tuple[Cells, PlacementCost, GlobalPlacer]:
        cells = read_cells(netlist_cells)
        connections = [
            Connection(net.driver, pin, 0) for net in list_nets(netlist_cells) for pin in net.sinks
        ]
        cost = PlacementCost(cells, connections, timings, get_target_period, grade_factor)
        return cells, cost, GlobalPlacer(device, cells, cost, rng)

    cells, cost, placer = read_netlist()
    placer.run_phase(_BEFORE_REPLICATION)
    positions = dict(zip(cells.names, placer.positions[cells.clusters], strict=True))
    if np.bincount(cells.kinds).max() < _MAX_REPLICATED_FILL * SLOTS * device.is_logic.sum():
        replicate_drivers(netlist_cells, timings, positions, free_net_ids)

    cells, cost, placer = read_netlist()
    placer.positions[cells.clusters] = [positions[name] for name in cells.names]
    placer.run_phase(_AFTER_REPLICATION)
    block_sites = placer.fix_blocks()
    placer.run_phase(_AFTER_FIXING_BLOCKS)
    placer.fix_clusters(*legalize_rigid_clusters(device, cells, placer.positions))
    placer.run_phase(_AFTER_FIXING_CHAINS)
    locations = legalize_cells(device, cells, placer.positions, placer.compute_cluster_weights())
    locations = Annealer(device, cells, cost, locations, rng).anneal()
    return {
        name: block_sites[cluster].bel if kind == Kind.BLOCK else format_bel(kind, *location)
        for name, kind, cluster, location in zip(
            cells.names, cells.kinds.tolist(), cells.clusters.tolist(), locations.tolist(), strict=True
        )
        if kind <= Kind.BLOCK
    }
