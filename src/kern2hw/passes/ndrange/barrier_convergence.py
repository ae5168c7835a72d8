"""Makes control flow around barriers uniform across a work-group, and checks for barrier divergence."""

from collections.abc import Sequence

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.uniformity import find_varying_values
from kern2hw.ir.attributes import FaultKind, FaultSite
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import contains_barrier, has_lockstep_loop, is_lockstep_loop, is_ndrange
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.simplify import Pass


def find_per_work_item_values(body: Sequence[Op]) -> set[Op]:
    """Return the values in `body` that must be computed separately for each work-item."""
    all_ops = list(walk_ops(body))
    written = {op.target for op in all_ops if op.opcode in MEMORY and op.opcode is not Opcode.LOAD}
    varying_seeds: list[Op] = [op for op in all_ops if isinstance(op, Loop) and not contains_barrier(op)]
    has_synchronization = any(
        op.opcode is not Opcode.FENCE and is_synchronizing(op) for op in all_ops
    )  # other kernels may write
    for load in (op for op in all_ops if op.opcode is Opcode.LOAD):
        target = load.target
        if (has_synchronization and target.is_buffer) or any(may_alias(target, other) for other in written):
            varying_seeds.append(load)
    return find_varying_values(body, varying_seeds)


class _LockstepBarrierInsertion(Pass):
    def _emit_barrier(self) -> None:
        self.builder.emit_effect(Opcode.BARRIER, [self.builder.true])

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if not is_lockstep_loop(loop):
            return super().rewrite_loop(loop)
        new = self.open_loop_copy(loop)
        outer_predicate, self.predicate = self.predicate, self.builder.true
        next_values = self.copy_phis(loop, new)
        self._emit_barrier()
        self.copy_body(loop.body)
        self.predicate = outer_predicate
        results = self.close_loop_copy(loop, new, next_values)
        self._emit_barrier()
        return results


def insert_lockstep_barriers(kernel: Kernel) -> Kernel:
    """Insert the implicit barriers of lockstep loops. This must run before unrolling removes those loops.

    Before:
        kernel k()
          @c = channel
          loop
            %x:32 = channel_read 0 {ChannelCall(channels=[@c])}
            %id:32 = concat local_id(0), 0:1
            %more:1 = ult %id, %x
          end while %more
    After:
        kernel k()
          @c = channel
          loop
            barrier
            %x:32 = channel_read 0 {ChannelCall(channels=[@c])}
            %id:32 = concat local_id(0), 0:1
            %more:1 = ult %id, %x
          end while %more
          barrier
    """
    return (
        _LockstepBarrierInsertion().run(kernel)
        if has_lockstep_loop(kernel.body) and is_ndrange(kernel)
        else kernel
    )


class _BarrierConvergence(Pass):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.varying = find_per_work_item_values(kernel.body)

    def _emit_group_any(self, condition: Op) -> Op:
        return (
            condition
            if condition.opcode is Opcode.CONST
            else self.builder.emit_pure(Opcode.GROUP_ANY, [condition], 1)
        )

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if op.opcode is not Opcode.BARRIER:
            return super().rewrite_op(op, args)
        if op.attribute is not None and (op.predicate in self.varying or self.predicate is not b.true):
            is_divergent = b.all_of(self._emit_group_any(args[0]), self._emit_group_any(b.invert(args[0])))
            b.emit_effect(Opcode.FAULT, [is_divergent], attribute=FaultSite(FaultKind.BARRIER, b.loc))
        return b.emit_effect(Opcode.BARRIER, [b.true])

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b = self.builder
        if not contains_barrier(loop) or (loop not in self.varying and self.predicate is b.true):
            return super().rewrite_loop(loop)
        entry = self.get_entry_predicate(loop)
        new = b.open_loop(self._emit_group_any(entry), loop.info)
        next_values = self.copy_phis(loop, new)
        active = b.phi(new, entry)
        output_phis = [b.phi(new, b.const(0, value.width)) for value in loop.outputs]
        outer_predicate, self.predicate = self.predicate, active
        self.copy_body(loop.body)
        self.predicate = outer_predicate
        next_active = b.all_of(active, self[loop.continue_condition])
        outputs = [
            b.select(active, self[value], old) for value, old in zip(loop.outputs, output_phis, strict=True)
        ]
        return b.close_loop(
            new,
            [*(self[value] for value in next_values), next_active, *outputs],
            self._emit_group_any(next_active),
            outputs,
        )


def make_barriers_uniform(kernel: Kernel) -> Kernel:
    """Make barriers unconditional. A loop that contains one iterates while any work-item is active.

    while (c) { f(); barrier(); }   ->   while (any(c)) { if (c) f(); if (any(!c)) fault; barrier(); }

    Before:
        kernel k()
          %low:1 = ult local_id(0), 4
          barrier if %low {Fence.LOCAL}
    After:
        kernel k()
          %low:1 = ult local_id(0), 4
          %0:1 = group_any %low
          %1:1 = not %low
          %2:1 = group_any %1
          %3:1 = and %0, %2
          fault if %3 {FaultSite(kind=FaultKind.BARRIER)}
          barrier
    """
    return _BarrierConvergence(kernel).run(kernel) if any(map(contains_barrier, kernel.body)) else kernel
