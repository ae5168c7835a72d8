"""Trip count inference: finds loops whose number of iterations is known on entry."""

from collections.abc import Container, Sequence

from kern2hw.analysis.dataflow import find_reachable
from kern2hw.analysis.trip_count import ExitTest, emit_remainder, emit_trip_count, find_exit_test
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import contains_barrier
from kern2hw.passes.scalar.simplify import Pass


class TripCountInference(Pass):
    def __init__(self, bounded_loops: Container[Loop] = ()) -> None:
        """The counters of `bounded_loops` are known not to wrap around."""
        super().__init__()
        self.bounded_loops = bounded_loops
        self._counted_tests: dict[Loop, ExitTest] = {}

    def open_loop_copy(self, loop: Loop) -> Loop:
        count = None if loop.trip_count or contains_barrier(loop) else self._emit_trip_count(loop)
        new = super().open_loop_copy(loop)
        new.trip_count = new.trip_count or count
        return new

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b, results = self.builder, list(super().rewrite_loop(loop))
        test = self._counted_tests.get(loop)
        if test and abs(test.variable.step.constant) > 1:
            operands = self[test.variable.init], self[test.limit], self.get_entry_predicate(loop)
            next_value = loop.next_values[loop.phis.index(test.variable.phi)]
            if next_value in loop.outputs and (remainder := emit_remainder(b, test, *operands)):
                results[loop.outputs.index(next_value)] = remainder
        return results

    def _emit_trip_count(self, loop: Loop) -> Op | None:
        test = find_exit_test(loop, loop.continue_condition)
        if test is None:
            return None
        limit_slice = find_reachable({op: op.operands for op in loop.body}, [test.limit])
        b, location = self.builder, self.builder.loc
        self.copy_body(op for op in loop.body if op in limit_slice)  # an invariant that is not yet hoisted
        b.loc = location
        count = emit_trip_count(
            b,
            b.ranges,
            test,
            self[test.variable.init],
            self[test.limit],
            self.get_entry_predicate(loop),
            may_wrap=loop not in self.bounded_loops,
        )
        if count and test.limit.constant is not None:
            self._counted_tests[loop] = test
        return count


def infer_trip_counts(kernel: Kernel) -> Kernel:
    """Set trip counts. A counted loop needs no exit test, and its induction variable gets a range.

    do { ... } while (++i < n);   ->   repeat (n - i) times { ...; ++i; }

    Before:
        kernel k(@a)
          loop (%i:32 = 0)
            store @a[0], %i
            %j:32 = add %i, 1
            %more:1 = ult %j, 10
          end next (%j) while %more
    After:
        kernel k(@a)
          loop (%i:32 = 0) count 10:4
            store @a[0], %i
            %j:32 = add %i, 1
          end next (%j)
    """
    return TripCountInference().run(kernel)
