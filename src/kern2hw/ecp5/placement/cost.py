"""The cost of a placement: a weighted sum of the estimated delays of its connections.

Each weight has a constant term for wire length, and a term that follows the connection's criticality.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from kern2hw.ecp5.placement.cells import Cells, Kind
from kern2hw.ecp5.placement.device import SLOTS
from kern2hw.ecp5.sdf import CellTiming, Connection, Pin
from kern2hw.ecp5.timing_graph import Floats, Indices, TimingGraph

_DEDICATED_PORTS = {"FCI", "DI", "WD", "WAD0", "WAD1", "WAD2", "WAD3"}  # not reached by general routing
_FANOUT_DELAY = 0.05  # ns for each doubling of a net's sinks
_FANOUT_EXPONENT = -0.5  # a tree to n sinks is about sqrt(n) times as long as the wire to one

# An endpoint's weight grows exponentially with its delay. It is `_CRITICAL_WEIGHT` at the target period, or
# at `_CRITICAL_QUANTILE` of its clock's endpoints while that is later.
_CRITICAL_WEIGHT, _CRITICAL_QUANTILE = 3, 0.99
_WEIGHT_SCALE = 0.05  # the fraction of the period over which the weight grows by a factor of e
_MAX_WEIGHT = 30
_PATH_SOFTNESS = 0.3  # ns; an input that arrives this much earlier gets 1/e of the weight


def estimate_delay(columns: Floats | Indices, rows: Floats | Indices) -> Floats:
    """Return the routed delay in ns, at speed grade 6, of a connection that spans `columns` and `rows`."""
    width, height = abs(columns), abs(rows)
    short = np.minimum(width, 3) + np.minimum(height, 3)  # short wires are slower for their length
    return 0.5 + 0.2 * np.minimum(width + height, 1) + 0.06 * short + 0.065 * (width + height)


class PlacementCost:
    """An edge is a connection between two clusters."""

    def __init__(
        self,
        cells: Cells,
        connections: Sequence[Connection],
        timings: Mapping[str, CellTiming],
        get_target_period: Callable[[Pin], float],
        grade_factor: float,
    ) -> None:
        """`get_target_period` returns a clock's period in ns, given its driver."""
        self.graph, self._grade_factor = TimingGraph(connections, timings), grade_factor
        indices = {name: index for index, name in enumerate(cells.names)}
        drivers, sinks = np.array([(indices[c.driver[0]], indices[c.sink[0]]) for c in connections]).T
        nets: dict[Pin, int] = {}
        net_indices = np.array([nets.setdefault(c.driver, len(nets)) for c in connections])
        fanouts = np.bincount(net_indices)[net_indices]
        is_routed = np.array([c.sink[1] not in _DEDICATED_PORTS for c in connections])
        is_routed &= ~np.isin(net_indices, [nets[clock] for clock in self.graph.clocks])
        is_routed &= (cells.kinds[drivers] != Kind.OTHER) & (cells.kinds[sinks] != Kind.OTHER)
        is_internal = cells.clusters[drivers] == cells.clusters[sinks]
        self._edges = np.flatnonzero(is_routed & ~is_internal)
        self.drivers, self.sinks = drivers[self._edges], sinks[self._edges]
        spans = cells.offsets[drivers] // SLOTS - cells.offsets[sinks] // SLOTS
        self._base_delays = is_routed * (
            is_internal * estimate_delay(spans, 0 * spans) + _FANOUT_DELAY * np.log2(fanouts)
        )
        self.wire_weights = fanouts[self._edges] ** _FANOUT_EXPONENT
        self._timing_weights = np.zeros(len(self._edges))
        self._targets = np.array([get_target_period(clock) for clock in self.graph.clocks])
        self._domains = [np.flatnonzero(self.graph.endpoint_domains == k) for k in range(len(self._targets))]

    @property
    def weights(self) -> Floats:
        return self.wire_weights + self._timing_weights

    def update_weights(self, edge_delays: Floats, rate: float) -> Floats:
        """Move the weights towards those for `edge_delays` by the fraction `rate`.

        Return each clock's minimum period divided by its target.
        """
        delays = self._base_delays.copy()
        delays[self._edges] += edge_delays
        timing = self.graph.compute_timing(delays * self._grade_factor)
        endpoint_weights = np.zeros(len(timing.endpoints))
        for endpoints, target in zip(self._domains, self._targets, strict=True):
            times = timing.endpoints[endpoints]
            excess = times / max(target, np.quantile(times, _CRITICAL_QUANTILE)) - 1
            endpoint_weights[endpoints] = np.minimum(
                _CRITICAL_WEIGHT * np.exp(np.minimum(excess, 1) / _WEIGHT_SCALE), _MAX_WEIGHT
            )
        weights = self.graph.distribute_weights(timing, endpoint_weights, _PATH_SOFTNESS)[self._edges]
        self._timing_weights += rate * (weights - self._timing_weights)
        return self.graph.compute_periods(timing) / self._targets
