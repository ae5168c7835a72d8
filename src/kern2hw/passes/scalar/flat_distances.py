"""Dependence distances of a nest in iterations of its flattened loop, whose counters are not affine."""

from collections.abc import Iterable
from typing import NamedTuple

from kern2hw.analysis.dependence_vectors import Dependence, find_dependences
from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.ir.attributes import Ivdep
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.ir.program import Kernel

MIN_ROW_ITERATIONS = 16  # to which padding extends a row of unknown length; a drain would take longer
_MAX_ACCESSES = 64  # with more, testing each pair takes too long
_MAX_DISTANCE = 1 << 16


class FlatDependences(NamedTuple):
    """What is proven of a flattened nest, if it pads `padded_loop` to `MIN_ROW_ITERATIONS`."""

    ivdeps: tuple[Ivdep, ...] = ()
    padded_loop: Loop | None = None


class _DistanceAnalysis:
    def __init__(self, outer: Loop, nest: LoopNestAnalysis) -> None:
        self.outer, self.nest, self.depth = outer, nest, len(nest.scopes[outer].levels)
        self.outer_values = {*outer.body, *outer.phis}
        self.padded_loop: Loop | None = None

    def _compute_distance(self, dependence: Dependence) -> int:
        """Return a lower bound on the distance, unless both accesses are in one flat iteration."""
        source_levels, sink_levels = (self.nest.scopes[op].levels[self.depth + 1 :] for op in dependence[:2])
        if source_levels != sink_levels or not source_levels:
            return 1
        row, column = dependence.distances[self.depth :]
        if not row.high:
            return column.low or _MAX_DISTANCE
        inner, origin = source_levels[0].source, source_levels[0].origin
        assert isinstance(inner, Loop)
        count = inner.trip_count
        if not count or origin.constant is None or not self.outer_values.isdisjoint([count, inner.predicate]):
            return 1
        if not count.constant and column.low > -MIN_ROW_ITERATIONS // 2:
            self.padded_loop = self.padded_loop or inner
        row_iterations = count.constant or (MIN_ROW_ITERATIONS if inner is self.padded_loop else 1)
        return max(max(row.low, 1) * row_iterations + column.low, 1)

    def compute_dependences(self) -> FlatDependences:
        contents = list(walk_ops(self.outer.body))
        accesses = [op for op in contents if op.opcode in MEMORY]
        if len(accesses) > _MAX_ACCESSES:
            return FlatDependences()
        declared = {op.memory_object for op in contents if op.opcode is Opcode.DECLARE}
        distances = {
            op.target: _MAX_DISTANCE
            for op in accesses
            if op.opcode is not Opcode.LOAD and op.target not in declared
        }
        for dependence in find_dependences(self.nest, self.outer).dependences:
            source, sink, _ = dependence
            if source is not sink and source.target is sink.target and source.target in distances:
                distances[source.target] = min(distances[source.target], self._compute_distance(dependence))
        ivdeps = tuple(
            Ivdep(self.outer.location, (target,), None if distance == _MAX_DISTANCE else distance)
            for target, distance in distances.items()
            if distance > 1
        )
        return FlatDependences(ivdeps, self.padded_loop if any(ivdep.safelen for ivdep in ivdeps) else None)


def compute_flat_dependences(kernel: Kernel, nests: Iterable[Loop]) -> dict[Loop, FlatDependences]:
    nest = LoopNestAnalysis(kernel)
    return {outer: _DistanceAnalysis(outer, nest).compute_dependences() for outer in nests}
