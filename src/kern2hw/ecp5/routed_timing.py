"""The timing analysis of a routed design: nextpnr's delays, with two corrections.

nextpnr forgets which half of a slice a carry cell is in when it reads a packed netlist, and then counts each
slice's carry delay twice. The LUT delays are therefore those that it wrote after packing.

Project Trellis gives a 5G part's RAM one third of each delay of speed grade 8, although its other cells are
only 20% faster. That implies a RAM fmax of 800 MHz, so the RAM delays of grade 8 are used instead.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kern2hw.ecp5.sdf import CellTiming, Connection, Delays, Pin
from kern2hw.ecp5.timing_graph import TimingGraph

_RAM_DELAY_FACTORS = {"8_5G": 3.005}  # by speed grade


@dataclass(frozen=True)
class TimedPath:
    """Each step is a connection and the delay through its sink. The first one is a register's clock."""

    period_ns: float
    steps: list[tuple[Connection, float]]


def correct_ram_delays(cells: Mapping[str, CellTiming], grade: str) -> dict[str, CellTiming]:
    factor = _RAM_DELAY_FACTORS.get(grade, 1)
    return {name: cell.scale(factor) if cell.cell_type == "DP16KD" else cell for name, cell in cells.items()}


def correct_delays(routed: Delays, packed_cells: Mapping[str, CellTiming], grade: str) -> Delays:
    luts = {name: cell for name, cell in packed_cells.items() if cell.cell_type == "TRELLIS_COMB"}
    return Delays(routed.connections, correct_ram_delays(routed.cells | luts, grade))


def find_critical_paths(delays: Delays) -> dict[Pin, TimedPath]:
    """Return the slowest path of each clock that has one, by the clock's driver."""
    graph = TimingGraph(delays.connections, delays.cells)
    timing = graph.compute_timing(np.array([connection.delay_ns for connection in delays.connections]))
    paths = {}
    for domain, clock in enumerate(graph.clocks):
        periods = np.where(graph.endpoint_domains == domain, timing.endpoints, 0)
        if periods.max() > 0:
            steps = graph.trace_path(timing, int(periods.argmax()))
            paths[clock] = TimedPath(
                float(periods.max()), [(delays.connections[index], delay) for index, delay in steps]
            )
    return paths
