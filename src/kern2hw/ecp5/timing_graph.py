"""Static timing analysis of the paths within each clock domain, vectorized by logic level."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from kern2hw.ecp5.sdf import CellTiming, Connection, Pin

type Floats = NDArray[np.floating]
type Indices = NDArray[np.intp]


class Timing(NamedTuple):
    """Times in ns after the clock edge at its driver."""

    arcs: Floats  # at the end of each arc
    nodes: Floats
    endpoints: Floats  # the minimum clock period of each endpoint


class TimingGraph:
    """A node is an output pin or a setup check. An arc is a connection and then a path through its sink.

    A node that several clocks reach is repeated for each. As in nextpnr, paths between domains are ignored.
    """

    def __init__(self, connections: Sequence[Connection], cells: Mapping[str, CellTiming]) -> None:
        arcs, cell_delays, checks, pins = _list_arcs(connections, cells)
        self.clocks: list[Pin] = [pins[node] for node in np.unique(checks[:, 1])]  # the driver of each
        retained, sources, targets, endpoints, self.endpoint_domains = _split_domains(arcs, checks, len(pins))
        levels = _compute_levels(sources, targets, 1 + int(np.r_[sources, targets, endpoints].max()))
        ranks = np.argsort(np.argsort(levels, kind="stable"))
        order = np.argsort(ranks[targets], kind="stable")
        self._sources, self._targets = ranks[sources[order]], ranks[targets[order]]
        self._connections, self._cell_delays = arcs[retained[order], 2], cell_delays[retained[order]]
        self._endpoints, self._clock_connections = ranks[endpoints], checks[:, 2]
        self._connection_count, self._node_count = len(connections), len(levels)
        self._first_arcs = np.searchsorted(self._targets, np.arange(self._node_count + 1))
        self._levels = [
            (
                slice(start, stop),
                slice(first := self._first_arcs[start], self._first_arcs[stop]),
                self._first_arcs[start:stop] - first,
            )
            for start, stop in pairwise(np.cumsum(np.bincount(levels)))
        ]

    def compute_timing(self, connection_delays: Floats) -> Timing:
        arcs = connection_delays[self._connections] + self._cell_delays
        nodes = np.zeros(self._node_count)
        for level_nodes, level_arcs, starts in self._levels:
            arcs[level_arcs] += nodes[self._sources[level_arcs]]
            nodes[level_nodes] = np.maximum.reduceat(arcs[level_arcs], starts)
        return Timing(arcs, nodes, nodes[self._endpoints] - connection_delays[self._clock_connections])

    def compute_periods(self, timing: Timing) -> Floats:
        """Return the minimum period of each of `clocks`, or 0 for one without a path."""
        periods = np.zeros(len(self.clocks))
        np.maximum.at(periods, self.endpoint_domains, timing.endpoints)
        return periods

    def distribute_weights(self, timing: Timing, endpoint_weights: Floats, softness_ns: float) -> Floats:
        """Pass `endpoint_weights` backwards, mostly along the latest arcs, and total them by connection."""
        flows = np.exp((timing.arcs - timing.nodes[self._targets]) / softness_ns)
        flows /= np.bincount(self._targets, flows)[self._targets]
        node_flows = np.zeros(self._node_count)
        node_flows[self._endpoints] = endpoint_weights
        for _, level_arcs, _ in reversed(self._levels):
            flows[level_arcs] *= node_flows[self._targets[level_arcs]]
            np.add.at(node_flows, self._sources[level_arcs], flows[level_arcs])
        return np.bincount(self._connections, flows, self._connection_count)

    def trace_path(self, timing: Timing, endpoint: int) -> list[tuple[int, float]]:
        """Return the latest path to `endpoint` from its clock: each connection, and its sink's delay."""
        path, node = [], self._endpoints[endpoint]
        while (first := self._first_arcs[node]) < (stop := self._first_arcs[node + 1]):
            arc = first + timing.arcs[first:stop].argmax()
            path.append((int(self._connections[arc]), float(self._cell_delays[arc])))
            node = self._sources[arc]
        return path[::-1]


def _list_arcs(
    connections: Sequence[Connection], cells: Mapping[str, CellTiming]
) -> tuple[Indices, Floats, Indices, list[Pin]]:
    """Return the arcs as (source, target, connection), their cell delays, the checks and each node's pin.

    A check is (its node, its clock's node, its clock's connection).
    """
    nodes: dict[Pin, int] = {}
    drivers = [nodes.setdefault(connection.driver, len(nodes)) for connection in connections]
    inputs = {connection.sink: index for index, connection in enumerate(connections)}
    arcs, cell_delays, checks = [], [], []
    for cell, timing in cells.items():
        for port, output, delay in timing.paths:
            if (index := inputs.get((cell, port))) is not None and (cell, output) in nodes:
                arcs.append((drivers[index], nodes[cell, output], index))
                cell_delays.append(delay)
        for port, clock_port, setup in timing.setups:
            index, clock = inputs.get((cell, port)), inputs.get((cell, clock_port))
            if index is not None and clock is not None:
                node = nodes.setdefault((cell, port), len(nodes))
                arcs.append((drivers[index], node, index))
                cell_delays.append(setup)
                checks.append((node, drivers[clock], clock))
    return np.array(arcs), np.array(cell_delays), np.array(checks), list(nodes)


def _split_domains(
    arcs: Indices, checks: Indices, node_count: int
) -> tuple[Indices, Indices, Indices, Indices, Indices]:
    """Copy the arcs that each clock reaches, and number the nodes of all copies consecutively.

    Return each copy's arc, source and target, and each check's node and domain.
    """
    adjacency = csr_array((np.ones(len(arcs)), (arcs[:, 0], arcs[:, 1])), shape=(node_count, node_count))
    clocks, domains = np.unique(checks[:, 1], return_inverse=True)
    copies = [
        np.flatnonzero(np.isin(arcs[:, 0], breadth_first_order(adjacency, clock, return_predecessors=False)))
        for clock in clocks
    ]
    retained = np.concatenate(copies)
    offsets = np.repeat(np.arange(len(clocks)) * node_count, [len(copy) for copy in copies])
    keys = [arcs[retained, 0] + offsets, arcs[retained, 1] + offsets, checks[:, 0] + domains * node_count]
    _, nodes = np.unique(np.concatenate(keys), return_inverse=True)
    sources, targets, endpoints = np.split(nodes, [len(retained), 2 * len(retained)])
    return retained, sources, targets, endpoints, domains


def _compute_levels(sources: Indices, targets: Indices, node_count: int) -> Indices:
    """Return the number of arcs on the longest path to each node."""
    levels = np.zeros(node_count, np.intp)
    for level in range(1, node_count + 1):
        if not len(targets):
            return levels
        levels[targets] = level
        is_deeper = levels[sources] == level
        if is_deeper.all():
            break
        sources, targets = sources[is_deeper], targets[is_deeper]
    raise ValueError("the design has a combinational loop")
