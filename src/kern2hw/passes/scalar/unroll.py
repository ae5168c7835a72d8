"""Full loop unrolling: for `#pragma unroll`, and automatically for small loops."""

from collections.abc import Sequence

from kern2hw.analysis.trip_count import compute_max_trip_count
from kern2hw.errors import CompileError, make_warning
from kern2hw.ir.attributes import Space
from kern2hw.ir.opcodes import EFFECTS, FLOAT, LEAVES, WIRING, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.simplify import Pass

MAX_OPERATIONS = 500_000  # in one kernel, after unrolling
_SMALL_LOOP_COST = 160
_COSTS = {
    Opcode.MUL: 16,
    **dict.fromkeys((Opcode.UDIV, Opcode.SDIV, Opcode.UREM, Opcode.SREM, Opcode.CALL, *FLOAT), 80),
}


class UnrollingPass(Pass):
    """Copies iterations in sequence, up to `MAX_OPERATIONS` per kernel."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.copied_op_count = 0

    def reserve_operations(self, loop: Loop, copies: int) -> None:
        if self.copied_op_count + copies * self._estimate_unrolled_size(loop) > MAX_OPERATIONS:
            message = f"unrolling this loop makes more than {MAX_OPERATIONS:,} operations in one kernel"
            raise CompileError(message + "; give `#pragma unroll` a smaller factor", loop.location)
        self.copied_op_count += copies * len(loop.body)

    def _estimate_unrolled_size(self, loop: Loop) -> int:
        """Estimate the operation count of one iteration of `loop`, after its inner loops are unrolled."""
        size = len(loop.body) + 1
        for inner in loop.body:
            if isinstance(inner, Loop):
                factor = 1 if inner.info.unroll is None else inner.info.unroll
                factor = factor or compute_max_trip_count(inner, MAX_OPERATIONS // size) or 1
                size += factor * self._estimate_unrolled_size(inner)
        return size

    def copy_iterations(
        self, loop: Loop, copies: int, carried: list[Op], entry: Op, remaining_count: Op | None = None
    ) -> tuple[list[Op], Op, list[Op]]:
        """Return (next values, continue condition, outputs). Counted loops pass `remaining_count`."""
        b = self.builder
        is_active, outputs = b.true, list[Op]()
        for copy_number in range(1, copies + 1):
            self.copy_iteration(loop, carried, b.all_of(entry, is_active))
            iteration_outputs = [self[value] for value in loop.outputs]
            outputs = [
                b.select(is_active, x, y)
                for x, y in zip(iteration_outputs, outputs or iteration_outputs, strict=True)
            ]
            carried = [self[value] for value in loop.next_values]
            is_active = (
                b.binary(Opcode.ULT, b.const(copy_number, remaining_count.width), remaining_count)
                if remaining_count
                else b.all_of(is_active, self[loop.continue_condition])
            )
        return carried, is_active, outputs

    def unroll_fully(self, loop: Loop, trips: int) -> Sequence[Op]:
        """Replace `loop`, which runs at most `trips` iterations, and return its outputs."""
        self.reserve_operations(loop, trips)
        inits, count = [self[init] for init in loop.inits], loop.trip_count and self[loop.trip_count]
        return self.copy_iterations(loop, trips, inits, self.get_entry_predicate(loop), count)[2]

    def get_constant(self, op: Op) -> int | None:
        return self[op].constant if op.opcode in LEAVES or op in self.values else None


class _FullUnrolling(UnrollingPass):
    def __init__(self, context: Context, *, final: bool) -> None:
        super().__init__(context)
        self.final = final

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        factor = loop.info.unroll
        if factor == 1 or loop.trip_count or self.get_entry_predicate(loop) is self.builder.false:
            return super().rewrite_loop(loop)
        max_copies = max(MAX_OPERATIONS - self.copied_op_count, 0) // (
            sum(1 for _ in walk_ops(loop.body)) + 1
        )
        limit = (
            _compute_auto_unroll_limit(loop)
            if factor is None
            else min(factor, max_copies)
            if factor
            else max_copies
        )
        trips = compute_max_trip_count(loop, limit, self.get_constant) if limit or factor == 0 else None
        if trips is None and factor == 0 and self.final:
            message = "cannot unroll this loop fully, because its trip count is not a constant"
            self.context.add_warning(make_warning(message, loop.location))
        if trips is None or (trips > limit and factor != 0):
            return super().rewrite_loop(loop)
        return self.unroll_fully(loop, trips)


def _compute_auto_unroll_limit(loop: Loop) -> int:
    """Return the largest trip count at which `loop` is unrolled automatically."""
    cost = 0
    for op in loop.body:
        private = op.opcode in (Opcode.LOAD, Opcode.STORE) and op.access.space in (
            Space.PRIVATE,
            Space.CONSTANT,
        )
        if op.opcode in EFFECTS and op.opcode is not Opcode.DECLARE:
            if not private or op.object_operand.opcode is not Opcode.OBJECT or op.target.is_buffer:
                return 0
        elif op.opcode not in WIRING and not (
            op.opcode is Opcode.MUL and op.operands[1].opcode is Opcode.CONST
        ):
            cost += _COSTS.get(op.opcode, 1)
    return 0 if loop.info.ii or not loop.info.pipelined else min(_SMALL_LOOP_COST // max(cost - 2, 1), 32)


def unroll_loops(kernel: Kernel, context: Context, *, final: bool = False) -> Kernel:
    """Replace loops by copies of their bodies. With `final`, warn if a `#pragma unroll` cannot be applied.

    #pragma unroll
    for (i = 0; i < 2; i++) s += a[i];   ->   s += a[0]; s += a[1];

    Before:
        kernel k(@a)
          loop (%i:64 = 0) {unroll=0}
            store @a[%i], 7
            %j:64 = add %i, 4
            %more:1 = ult %j, 8
          end next (%j) while %more
    After:
        kernel k(@a)
          store @a[0], 7
          store @a[4], 7
    """
    return _FullUnrolling(context, final=final).run(kernel)
