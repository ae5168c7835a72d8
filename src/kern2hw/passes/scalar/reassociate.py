"""With `-ffp-reassociate`, splits a float sum or product in a loop into several partial results."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kern2hw.ir.attributes import AddressForm, LoopInfo
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter
from kern2hw.ir.semantics import encode_float
from kern2hw.ir.traits import is_ndrange
from kern2hw.passes.circular_buffer import CircularBuffer

_PARTIAL_RESULT_COUNTS = {32: 8, 64: 12}  # per operation in the chain; covers its latency at 100 MHz
_ACCUMULATOR_OPERANDS = {  # the operand indices through which an accumulator may pass
    Opcode.FADD: ([0], [1]),
    Opcode.FMUL: ([0], [1]),
    Opcode.FSUB: ([0],),
    Opcode.FMA: ([2],),
    Opcode.FMAD: ([2],),
    Opcode.SELECT: ([1, 2],),
}


def _match_reduction(
    loop: Loop, phi: Op, next_value: Op, users: dict[Op, list[Op]]
) -> tuple[Opcode, int] | None:
    """If `phi` is a reduction, return (its opcode, operations per iteration), else None."""
    chain, kinds, pending = {phi}, [], [phi]
    while pending:
        value = pending.pop()
        for user in users[value]:
            if user not in chain:
                chain.add(user)
                pending.append(user)
    for op in chain - {phi}:
        operand_indices = [k for k, arg in enumerate(op.operands) if arg in chain]
        if operand_indices not in _ACCUMULATOR_OPERANDS.get(op.opcode, ()):
            return None
        kinds += (
            [] if op.opcode is Opcode.SELECT else [Opcode.FMUL if op.opcode is Opcode.FMUL else Opcode.FADD]
        )
    escaping_values = [value for value in loop.end_values if value in chain and value is not next_value]
    is_isolated = loop.next_values.count(next_value) == 1 and not escaping_values
    return (kinds[0], len(kinds)) if next_value in chain and is_isolated and len(set(kinds)) == 1 else None


class _Reassociator(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(Builder(fold_floats=False))
        self.objects = list(kernel.objects)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b = self.builder
        if loop.info.unroll == 0 or any(isinstance(op, Loop) and op.info.unroll != 0 for op in loop.body):
            return super().rewrite_loop(loop)
        users: dict[Op, list[Op]] = defaultdict(list)
        for op in walk_ops(loop.body):
            for value in get_all_operands(op):
                users[value].append(op)
        reductions = []
        for phi, init, next_value in zip(loop.phis, loop.inits, loop.next_values, strict=True):
            if phi.width in _PARTIAL_RESULT_COUNTS and (
                reduction := _match_reduction(loop, phi, next_value, users)
            ):
                length = _PARTIAL_RESULT_COUNTS[phi.width] * reduction[1] * (loop.info.unroll or 1)
                number = max((target.number for target in self.objects), default=0) + 1
                buffer = CircularBuffer(
                    b,
                    f"{phi.name} (partial results)",
                    phi.width,
                    length,
                    loop.location,
                    AddressForm.POINTER_OFFSET,
                    number,
                )
                self.objects.append(buffer.object)
                reductions.append((phi, init, next_value, reduction[0], buffer))
        if not reductions:
            return super().rewrite_loop(loop)

        new = self.open_loop_copy(loop)
        next_values = self.copy_phis(loop, new)
        for phi, _, _, kind, buffer in reductions:
            new.info = buffer.add_ivdep(new.info)
            identity = encode_float(1.0 if kind is Opcode.FMUL else -0.0, phi.width)
            self.values[phi] = buffer.read(new, b.const(identity, phi.width))
        self.copy_body(loop.body)
        extra_next_values = [
            value
            for _, _, next_value, _, buffer in reductions
            for value in buffer.write(b.true, self[next_value])
        ]
        new_next_values, outputs = (
            [self[value] for value in next_values],
            [self[value] for value in loop.outputs],
        )
        results = b.close_loop(
            new,
            new_next_values + extra_next_values,
            self[loop.continue_condition],
            outputs + extra_next_values,
        )
        for k, (_, init, next_value, kind, buffer) in enumerate(reductions):
            position, full = results[len(outputs) + 2 * k :][:2]
            total = self._emit_final_reduction(
                buffer,
                kind,
                self[init],
                new.predicate,
                b.select(full, b.const(buffer.length, 16), b.resize(position, 16)),
                loop.info.id,
            )
            results = [
                total if old is next_value else r for old, r in zip(loop.outputs, results, strict=False)
            ] + results[len(outputs) :]
        return results

    def _emit_final_reduction(
        self, buffer: CircularBuffer, kind: Opcode, start: Op, entry_predicate: Op, count: Op, loop_id: int
    ) -> Op:
        b = self.builder
        loop = b.open_loop(entry_predicate, LoopInfo(id=loop_id, unroll=1))
        index, total = b.phi(loop, b.const(0, count.width)), b.phi(loop, start)
        new_next_values = [
            b.binary(Opcode.ADD, index, 1),
            b.binary(kind, total, buffer.emit_access(Opcode.LOAD, b.true, index)),
        ]
        return b.close_loop(
            loop, new_next_values, b.binary(Opcode.ULT, new_next_values[0], count), new_next_values[1:]
        )[0]


def reassociate_reductions(kernel: Kernel) -> Kernel:
    """Split reductions. Every target runs this, since it changes results. NDRange kernels interleave instead.

    for (i) s += x[i];   ->   for (i) part[i % 8] += x[i];  for (k < 8) s += part[k];

    Before:
        kernel k(@a, %x:32)
          %l = loop (%i:32 = 0, %s:32 = 0)
            %t:32 = fadd %s, %x
            %j:32 = add %i, 1
            %more:1 = ult %j, 20
          end next (%j, %t) while %more yield (%t)
          %r:32 = result %l {0}
          store @a[0], %r
    After:
        kernel k(@a, %x:32)
          @s_partial_results = private {name='s (partial results)', size=32, number=2, element_size=4,
              hints=MemoryHints(storage='memory', private_copies=1)}
          declare {@s_partial_results}
          %0 = loop (%i:32 = 0, %1:3 = 0, %2:1 = 0) {ivdeps=[Ivdep(objects=[@s_partial_results], safelen=8)]}
            %3:64 = concat %1, 0:61
            %4:64 = mul %3, 4
            %5:32 = load @s_partial_results[%4] if %2
            %6:32 = select %2, %5, 0x80000000
            %t:32 = fadd %6, %x
            %j:32 = add %i, 1
            %more:1 = ult %j, 20
            store @s_partial_results[%4], %t
            %7:1 = eq %1, 7
            %8:3 = add %1, 1
            %9:3 = select %7, 0, %8
            %10:1 = or %2, %7
          end next (%j, %9, %10) while %more yield (%9, %10)
          %11:3 = result %0 {0}
          %12:1 = result %0 {1}
          %13:16 = concat %11, 0:13
          %14:16 = select %12, 8, %13
          %15 = loop (%16:16 = 0, %17:32 = 0) {unroll=1}
            %18:16 = add %16, 1
            %19:64 = concat %16, 0:48
            %20:64 = mul %19, 4
            %21:32 = load @s_partial_results[%20]
            %22:32 = fadd %17, %21
            %23:1 = ult %18, %14
          end next (%18, %22) while %23 yield (%22)
          %24:32 = result %15 {0}
          store @a[0], %24
    """
    if is_ndrange(kernel):
        return kernel
    rewriter = _Reassociator(kernel)
    return replace(rewriter.run(kernel), objects=tuple(rewriter.objects))
