"""Adds progress markers to loops that only a write from outside can end, for deadlock detection."""

from collections.abc import Sequence

from kern2hw.analysis.dataflow import compute_backward_slice
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.memory.atomic_lowering import emit_atomic_update
from kern2hw.passes.scalar.simplify import Pass


def _get_writes(loop: Loop) -> list[Op]:
    return [op for op in loop.body if op.opcode in (Opcode.STORE, Opcode.ATOMIC)]


def _is_stateless(loop: Loop) -> bool:
    """Return whether the exit test and the writes of `loop` depend only on memory and on invariants."""
    if loop.trip_count or loop.continue_condition.constant == 0:
        return False
    return not any(isinstance(op, Loop) for op in loop.body) and all(
        compute_backward_slice([loop], root, get_all_operands).isdisjoint(loop.phis)
        for root in (loop.continue_condition, *_get_writes(loop))
    )


class _MemoryPollMarking(Pass):
    def __init__(self, loops: set[Loop]) -> None:
        super().__init__()
        self.stateless_loops = loops

    def close_loop_copy(
        self, loop: Loop, new: Loop, next_values: Sequence[Op], extra_next_values: Sequence[Op] = ()
    ) -> list[Op]:
        if loop in self.stateless_loops:
            changed = self.builder.any_of(*map(self._emit_changes_memory, _get_writes(loop)))
            self.builder.emit_effect(Opcode.PROGRESS, [self.builder.true, changed], attribute=1)
        return super().close_loop_copy(loop, new, next_values, extra_next_values)

    def _emit_changes_memory(self, write: Op) -> Op:
        b, predicate = self.builder, self[write.predicate]
        if write.opcode is Opcode.STORE:
            return predicate
        updated = emit_atomic_update(b, write, [self[operand] for operand in write.operands], self[write])
        return b.all_of(predicate, b.invert(b.binary(Opcode.EQ, updated, self[write])))


def mark_memory_polls(kernel: Kernel) -> Kernel:
    """Insert a `progress` marker into each stateless loop of a kernel without channel calls.

    Once such a loop stops changing memory it repeats the same iteration until something else writes.

    Before:
        kernel k(@flag) checked
          loop
            %x:32 = load @flag[0]
            %is_zero:1 = eq %x, 0
          end while %is_zero
    After:
        kernel k(@flag) checked
          loop
            %x:32 = load @flag[0]
            %is_zero:1 = eq %x, 0
            progress 0:1 {1}
          end while %is_zero
    """
    ops = list(walk_ops(kernel.body))
    loops = {op for op in ops if isinstance(op, Loop) and _is_stateless(op)}
    if not loops or any(op.opcode in CHANNEL for op in ops):
        return kernel
    return _MemoryPollMarking(loops).run(kernel)
