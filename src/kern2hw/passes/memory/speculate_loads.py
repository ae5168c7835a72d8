"""Load speculation: a loop whose exit test depends on a load issues later loads before the test resolves."""

from collections.abc import Sequence
from dataclasses import replace

from kern2hw.ir.attributes import LoopKind
from kern2hw.ir.opcodes import EFFECTS, Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.simplify import Pass


def _compute_backward_slice(loop: Loop, values: Sequence[Op]) -> set[Op]:
    """Return the operations in `loop` that `values` depend on, in the same or an earlier iteration."""
    loop_values, next_value_of = {*loop.body, *loop.phis}, dict(zip(loop.phis, loop.next_values, strict=True))
    slice_ops, pending = set(), list(values)
    while pending:
        op = pending.pop()
        if op in loop_values and op not in slice_ops:
            slice_ops.add(op)
            pending += [next_value_of[op]] if op in next_value_of else op.operands
    return slice_ops


def _should_speculate(loop: Loop) -> bool:
    if loop.trip_count or loop.info.speculated_iterations == 0 or loop.info.kind is not LoopKind.SOURCE:
        return False
    if any(isinstance(op, Loop) or is_synchronizing(op) for op in loop.body):
        return False
    reads = [
        op
        for op in _compute_backward_slice(loop, [loop.continue_condition])
        if op.opcode is Opcode.LOAD and op.target.uses_lsus
    ]
    return bool(reads) and not any(read in _compute_backward_slice(loop, read.operands) for read in reads)


class _LoadSpeculation(Pass):
    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if not _should_speculate(loop):
            return super().rewrite_loop(loop)
        b, new = self.builder, self.open_loop_copy(loop)
        new.info = replace(new.info, speculative=True)
        outer_predicate, self.predicate = self.predicate, b.true
        next_values = self.copy_phis(loop, new)
        is_committed = b.phi(new, b.true)
        for op in loop.body:
            # A miss after the last iteration could fill a cache after its flush.
            is_harmless = op.opcode is Opcode.DECLARE or (
                op.opcode is Opcode.LOAD and not op.target.is_cached
            )
            self.predicate = is_committed if op.opcode in EFFECTS and not is_harmless else b.true
            self.copy_body([op])
        self.predicate = outer_predicate
        new_next_values = [
            *(self[value] for value in next_values),
            b.all_of(is_committed, self[loop.continue_condition]),
        ]
        continue_condition = b.any_of(b.invert(is_committed), self[loop.continue_condition])
        return b.close_loop(new, new_next_values, continue_condition, [self[value] for value in loop.outputs])


def speculate_loop_loads(kernel: Kernel) -> Kernel:
    """Allow speculative iterations after the last one. They only load, and their continue condition is 1.

    while (a[i]) b[i++] = 1;   ->   real = true; do { if (real) b[i] = 1; ...; real &= a[++i]; }

    Before:
        kernel k(@a, @b) checked
          loop (%i:64 = 0)
            %x:8 = load @a[%i]
            store @b[%i], %x
            %j:64 = add %i, 1
            %more:1 = ult 0:8, %x
          end next (%j) while %more
    After:
        kernel k(@a, @b) checked
          loop (%i:64 = 0, %0:1 = 1) {speculative=True}
            %x:8 = load @a[%i]
            store @b[%i], %x if %0
            %j:64 = add %i, 1
            %more:1 = ult 0:8, %x
            %1:1 = and %0, %more
            %2:1 = not %0
            %3:1 = or %2, %more
          end next (%j, %1) while %3
    """
    return _LoadSpeculation().run(kernel)
