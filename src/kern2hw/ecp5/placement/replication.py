"""Gives each region of a widespread net its own copy of the net's driver.

The router searches from the driver to every sink, and reroutes all the sinks behind any wire that it rips up.
Local copies shorten those searches, and let the placer share a long wire between two clock cycles.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from kern2hw.ecp5.placement.nets import Net, list_nets
from kern2hw.ecp5.sdf import CellTiming
from kern2hw.ecp5.timing_graph import Floats, Indices

_MIN_SINKS = 12
_MAX_SINKS = 64
_MAX_SPREAD = 400  # the total distance in tiles from a region's sinks to their center
_ROUNDS = 2  # copying a driver adds sinks to its own inputs


def replicate_drivers(
    netlist_cells: dict[str, Any],
    timings: dict[str, CellTiming],
    positions: dict[str, Floats],
    free_net_ids: Iterator[int],
) -> None:
    """Add the copies to the three mappings. `positions` gives each cell's cluster's (column, row)."""
    for _ in range(_ROUNDS):
        for net in list_nets(netlist_cells):
            if len(net.sinks) >= _MIN_SINKS and _is_replicable(netlist_cells[net.driver[0]]):
                _replicate_driver(net, netlist_cells, timings, positions, free_net_ids)


def _is_replicable(cell: Any) -> bool:
    """Whether `cell` is a plain LUT, or a flip-flop with one data input."""
    if cell["type"] == "TRELLIS_FF":
        return not {"DI", "M"} <= cell["connections"].keys()
    return bool(cell["type"] == "TRELLIS_COMB" and cell["parameters"].get("MODE", "LOGIC") == "LOGIC")


def _replicate_driver(
    net: Net,
    cells: dict[str, Any],
    timings: dict[str, CellTiming],
    positions: dict[str, Floats],
    free_net_ids: Iterator[int],
) -> None:
    (name, output), sinks = net.driver, [pin for pin in net.sinks if pin[1] not in ("DI", "CLKI")]
    points = np.array([positions[sink] for sink, _ in sinks])
    regions = list(_split_region(points, np.arange(len(sinks))))
    regions.sort(key=lambda region: abs(points[region] - positions[name]).sum(axis=1).min())
    for region in regions[1:]:
        net_id, cell, timing = next(free_net_ids), copy.deepcopy(cells[name]), timings[name]
        cell["connections"][output] = [net_id]
        if (
            cell["type"] == "TRELLIS_FF" and "DI" in cell["connections"]
        ):  # only the original is beside its LUT
            cell["parameters"]["SD"] = "0 "
            for ports in (cell["connections"], cell["port_directions"]):
                ports["M"] = ports.pop("DI")
            setups = tuple((port.replace("DI", "M"), clock, ns) for port, clock, ns in timing.setups)
            timing = timing._replace(setups=setups)
        copy_name = f"{name}$copy{net_id}"
        cells[copy_name], timings[copy_name], positions[copy_name] = cell, timing, points[region].mean(axis=0)
        for index in region:
            sink, port = sinks[index]
            cells[sink]["connections"][port] = [net_id]


def _split_region(points: Floats, indices: Indices) -> Iterator[Indices]:
    """Bisect `points[indices]` until each part is compact. Equal points, as of one cluster, stay together."""
    deviations = points[indices] - points[indices].mean(axis=0)
    spreads = abs(deviations).sum(axis=0)
    max_spread = _MAX_SPREAD if len(indices) <= _MAX_SINKS else 1
    if len(indices) < _MIN_SINKS or spreads.sum() <= max_spread:
        yield indices
        return
    is_lower = deviations[:, spreads.argmax()] < 0
    yield from _split_region(points, indices[is_lower])
    yield from _split_region(points, indices[~is_lower])
