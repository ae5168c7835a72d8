"""Computes the final value of an inner loop's counter from its trip count, so that nothing waits for it."""

from collections.abc import Sequence

from kern2hw.analysis.induction import get_constant_step
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.simplify import Pass


def _find_counter_outputs(loop: Loop) -> dict[int, tuple[Op, int]]:
    """Map the index of each output that is a counter's next value to its initial value and its step."""
    if (
        not loop.trip_count
        or loop.trip_count.constant
        or any(op.opcode in CHANNEL for op in walk_ops(loop.body))
    ):
        return {}  # flattening serves such a nest, and shares the counter's register
    counters = {
        next_value: (init, step)
        for phi, init, next_value in zip(loop.phis, loop.inits, loop.next_values, strict=True)
        if (step := get_constant_step(phi, next_value))
    }
    return {index: counters[value] for index, value in enumerate(loop.outputs) if value in counters}


class _ExitValueReplacement(Pass):
    def __init__(self, counters: dict[Loop, dict[int, tuple[Op, int]]]) -> None:
        super().__init__()
        self.counters = counters

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b, results = self.builder, list(super().rewrite_loop(loop))
        for index, (init, step) in self.counters.get(loop, {}).items():
            assert loop.trip_count
            distance = b.binary(Opcode.MUL, b.resize(self[loop.trip_count], init.width), step)
            results[index] = b.binary(Opcode.ADD, self[init], distance)
        return results


def replace_exit_values(kernel: Kernel) -> Kernel:
    """Replace those results of inner loops that are counters. The outer loop then need not drain.

    for (j < n) out[k++] = x;   ->   for (j < n) out[k + j] = x; k += n;

    Before:
        kernel k(@a) checked
          %byte:8 = load @a[0]
          %n:3 = slice %byte {0}
          %count:4 = concat 1:1, %n
          loop (%k:64 = 0) count 2
            %inner = loop (%j:64 = %k) count %count
              store @a[%j], 7:8
              %m:64 = add %j, 1
            end next (%m) yield (%m)
            %r:64 = result %inner {0}
          end next (%r)
    After:
        kernel k(@a) checked
          %byte:8 = load @a[0]
          %n:3 = slice %byte {0}
          %count:4 = concat 1:1, %n
          loop (%k:64 = 0) count 2
            loop (%j:64 = %k) count %count
              store @a[%j], 7:8
              %m:64 = add %j, 1
            end next (%m)
            %0:64 = concat 1:1, %n, 0:60
            %1:64 = add %k, %0
          end next (%1)
    """
    loops = (op for top in kernel.body if isinstance(top, Loop) for op in walk_ops(top.body))
    counters = {op: found for op in loops if isinstance(op, Loop) and (found := _find_counter_outputs(op))}
    return _ExitValueReplacement(counters).run(kernel) if counters else kernel
