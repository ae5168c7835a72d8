"""Makes loops that start at a position of the work-group count from zero."""

from collections.abc import Sequence

from kern2hw.analysis.induction import find_induction_variables
from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.analysis.preconditions import NonNegative, Preconditions, merge_preconditions
from kern2hw.analysis.predicates import match_comparison
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter, remove_dead_code
from kern2hw.loopnest.bounds import emit_last_iteration
from kern2hw.loopnest.expressions import walk_expressions
from kern2hw.loopnest.loops import emit_sum


def _reads_id(value: Op) -> bool:
    return any(op.opcode is Opcode.WORK_ITEM for op in walk_expressions([value]))


class _LoopNormalization(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(Builder(fold_floats=False))
        self.nest = LoopNestAnalysis(kernel, assume=True)
        self.preconditions: Preconditions = ()

    def _assume_entry(self, loop: Loop) -> Preconditions | None:
        """Return preconditions under which every work-item enters `loop`, or None."""
        scope, comparison = self.nest.scopes[loop], match_comparison(loop.predicate)
        if comparison is None or comparison.opcode is not Opcode.SLT:
            return () if loop.predicate.constant == 1 else None
        left, right = (scope.affine.compute_exact_value(op, is_signed=True) for op in comparison[1:3])
        if not (left and right and (gap := right.polynomial - left.polynomial).is_launch_invariant):
            return None
        is_entered = NonNegative(-gap if comparison.is_negated else gap - 1)
        return merge_preconditions(scope.preconditions, left.preconditions, right.preconditions, [is_entered])

    def _replace_exit_test(self, loop: Loop) -> tuple[Op, Op | None]:
        """Return the predicate and the trip count of the copy of `loop`."""
        bounds = self.nest.get_level(loop).bounds
        bound = next(
            (x for x in bounds if x.is_exact and x.step.constant and x.span.is_launch_invariant), None
        )
        if loop.trip_count or bound is None or (entry := self._assume_entry(loop)) is None:
            return self[loop.predicate], loop.trip_count and self[loop.trip_count]
        self.preconditions = merge_preconditions(
            self.preconditions, entry, self.nest.body_scopes[loop].preconditions
        )
        if (
            loop in self.nest.kernel.body
        ):  # in an inner loop, the proof covers only the launches that enter it
            self.values[loop.predicate] = self.builder.true
        return self.builder.true, emit_sum(self.builder, emit_last_iteration(self.builder, bound), 1)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b = self.builder
        counters = [v for v in find_induction_variables(loop).values() if _reads_id(v.init)]
        if not counters:
            return super().rewrite_loop(loop)
        predicate, trip_count = self._replace_exit_test(loop)
        new = b.open_loop(predicate, loop.info)
        new.trip_count = trip_count
        next_values = self.copy_phis(loop, new)
        distances = [b.phi(new, b.const(0, counter.phi.width)) for counter in counters]
        for counter, distance in zip(counters, distances, strict=True):
            self.values[counter.phi], distance.name = (
                b.binary(Opcode.ADD, self[counter.init], distance),
                counter.phi.name,
            )
        self.copy_body(loop.body)
        next_distances = []
        for counter, distance in zip(counters, distances, strict=True):
            total = b.binary(Opcode.ADD, distance, counter.step.constant)
            for value, sign in counter.step.terms:
                total = b.binary(
                    Opcode.ADD if sign > 0 else Opcode.SUB, total, b.slice(self[value], 0, total.width)
                )
            next_distances.append(total)
        return self.close_loop_copy(loop, new, next_values, next_distances)


def normalize_loops(kernel: Kernel) -> tuple[Kernel, Preconditions]:
    """Return `kernel` with no work-item ID in the start of a counter, and the preconditions for that.

    for (i = start; i < start + n; i += 8) a[i]   ->   for (i = 0; i < n; i += 8) a[start + i]
    """
    rewriter = _LoopNormalization(kernel)
    result = rewriter.run(kernel)
    remove_dead_code(result.body, keep_loads=True)
    return result, rewriter.preconditions
