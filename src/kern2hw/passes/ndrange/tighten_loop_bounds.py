"""Turns a guard on the local ID into the bound of the loop over work-items."""

from kern2hw.analysis.affine import BITS, AffineAnalysis
from kern2hw.analysis.induction import get_constant_step
from kern2hw.analysis.predicates import collect_conjuncts
from kern2hw.ir.attributes import LoopKind
from kern2hw.ir.opcodes import EFFECTS, Opcode
from kern2hw.ir.ops import ID_BITS, Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.simplify import Pass


class _BoundTightening(Pass):
    def open_loop_copy(self, loop: Loop) -> Loop:
        count = (
            self._emit_tightened_count(loop)
            if loop.info.kind is LoopKind.WORK_ITEMS and not loop.outputs
            else None
        )
        new = super().open_loop_copy(loop)
        new.trip_count = count or new.trip_count
        return new

    def _emit_tightened_count(self, loop: Loop) -> Op | None:
        b, loop_values = self.builder, {*loop.body, *loop.phis}
        effects = [
            op for op in loop.body if op.opcode in EFFECTS and op.opcode not in (Opcode.DECLARE, Opcode.LOAD)
        ]
        if not effects or not loop.trip_count or not loop.phis or loop.inits[0].constant != 0:
            return None
        count, local_id, next_value, lanes = (
            self[loop.trip_count],
            loop.phis[0],
            loop.next_values[0],
            loop.info.lanes,
        )
        if get_constant_step(local_id, next_value) == lanes:
            one_row = b.true
        elif (last := _find_wrap_value(local_id, next_value, lanes)) and last not in loop_values:
            one_row = b.binary(
                Opcode.EQ, b.binary(Opcode.ADD, self[last], lanes), b.binary(Opcode.MUL, count, lanes)
            )
        else:
            return None
        affine = AffineAnalysis()

        def find_bounds(effect: Op) -> list[tuple[Opcode, Op]]:
            """Return the conditions of `effect` that compare its lane's local ID with a loop invariant."""
            conditions = collect_conjuncts(effect.predicate)
            tests = [(op.opcode, op.operands[0], op.operands[1]) for op in comparisons if op in conditions]
            return [
                (kind, limit)
                for kind, value, limit in tests
                if value.width >= BITS and affine[value].base == affine[local_id].base
                if 0 <= affine[value].constant < lanes
                if b.get_unsigned_range(value).bits <= ID_BITS and limit not in loop_values
            ]

        comparisons = [op for op in loop.body if op.opcode in (Opcode.SLT, Opcode.ULT, Opcode.EQ)]
        common_bounds = set.intersection(*(set(find_bounds(op)) for op in effects))
        for kind, limit in (bound for bound in find_bounds(effects[0]) if bound in common_bounds):
            less_than = Opcode.SLT if kind is Opcode.SLT else Opcode.ULT
            max_id = self[limit]  # the largest ID that satisfies the guard, or 0
            if kind is not Opcode.EQ:
                is_empty = b.binary(less_than, max_id, 1)
                max_id = b.select(is_empty, b.const(0, max_id.width), b.binary(Opcode.ADD, max_id, -1))
            last_iteration = b.binary(Opcode.UDIV, max_id, lanes)
            is_tighter = b.all_of(
                one_row, b.binary(Opcode.ULT, last_iteration, b.resize(count, last_iteration.width))
            )
            tightened_count = b.binary(
                Opcode.ADD,
                b.resize(b.slice(last_iteration, 0, b.get_unsigned_range(count).bits), count.width),
                1,
            )
            return b.select(is_tighter, tightened_count, count)
        return None


def _find_wrap_value(counter: Op, next_value: Op, step: int) -> Op | None:
    """Return the value after which `counter`, incremented by `step`, wraps to 0, or None."""
    if next_value.opcode is not Opcode.SELECT:
        return None
    test, start, incremented = next_value.operands
    resets_to_zero = test.opcode is Opcode.EQ and test.operands[0] is counter and start.constant == 0
    return test.operands[1] if resets_to_zero and get_constant_step(counter, incremented) == step else None


def tighten_work_item_bounds(kernel: Kernel) -> Kernel:
    """Tighten trip counts. The guard remains, for groups of several rows and for a bound of 0.

    for (id < 256) if (id < stride) f(id);   ->   for (id < stride) if (id < stride) f(id);

    Before (then simplify_kernel):
        kernel k(@a) checked
          loop (%id:32 = 0) count 256 {kind=LoopKind.WORK_ITEMS}
            %low:1 = ult %id, 16
            store @a[0], %id if %low
            %next:32 = add %id, 1
          end next (%next)
    After:
        kernel k(@a) checked
          loop (%id:32 = 0) count 16 {kind=LoopKind.WORK_ITEMS}
            %low:1 = ult %id, 16
            store @a[0], %id if %low
            %next:32 = add %id, 1
          end next (%next)
    """
    return _BoundTightening().run(kernel)
