"""Bit width reduction: computes each value at its minimum width, and by wiring where possible."""

from collections.abc import Sequence

from kern2hw.analysis.range_analysis import Range, count_trailing_zeros, infer_phi_ranges
from kern2hw.ir.opcodes import SHIFTS, Opcode
from kern2hw.ir.ops import Attribute, Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import make_mask
from kern2hw.passes.scalar import arithmetic_lowering
from kern2hw.passes.scalar.simplify import Pass, Simplifier

_BITWISE = (Opcode.AND, Opcode.OR, Opcode.XOR)
_MAX_MASK_RUNS = 4  # a constant mask with more runs stays one gate, which is no larger than its slices


def _count_constant_end_bits(op: Op) -> tuple[int, int]:
    """Return how many of the lowest bits and of the highest bits of `op` are constant."""
    if op.opcode is Opcode.CONST:
        return op.width, op.width
    if op.opcode is not Opcode.CONCAT:
        return 0, 0
    low, high = op.operands[0], op.operands[-1]
    return low.width * (low.opcode is Opcode.CONST), high.width * (high.opcode is Opcode.CONST)


def _count_low_zeros(op: Op) -> int:
    low = op.operands[0] if op.opcode is Opcode.CONCAT else op
    return count_trailing_zeros(low.value, low.width) if low.opcode is Opcode.CONST else 0


class NarrowingBuilder(Simplifier):
    """A builder that narrows operations. With `multipliers`, it also splits products into DSP-sized tiles."""

    rule_level = 1

    def __init__(self, *, multipliers: bool = False) -> None:
        super().__init__()
        self.multipliers = multipliers

    def extend_by_range(self, value: Op, width: int, value_range: Range) -> Op:
        return self.resize(value, width, signed=value_range.low < 0)

    def _split_bitwise(self, kind: Opcode, args: tuple[Op, ...], split_bit: int) -> Op:
        """Emit a bitwise operation or a select as two operations, split at `split_bit`."""
        condition_operands, width = args[: kind is Opcode.SELECT], args[-1].width
        return self.concat(
            *(
                self.emit_pure(
                    kind,
                    [
                        *condition_operands,
                        *(self.slice(a, low, size) for a in args[len(condition_operands) :]),
                    ],
                    size,
                )
                for low, size in ((0, split_bit), (split_bit, width - split_bit))
            )
        )

    def narrow_op(
        self, kind: Opcode, args: tuple[Op, ...], width: int, attribute: Attribute, result: Range
    ) -> Op | None:
        a, b = args[0], args[-1]
        if kind in SHIFTS:
            return self._narrow_shift(kind, a, b, result)
        if kind in (Opcode.EQ, Opcode.ULT, Opcode.SLT):
            return self._narrow_comparison(kind, a, b)
        if kind in (Opcode.UDIV, Opcode.UREM, Opcode.SDIV, Opcode.SREM):
            return arithmetic_lowering.lower_division(self, kind, a, b)
        if kind is Opcode.SEXT and a.opcode is Opcode.CONCAT and a.operands[-1].opcode is Opcode.CONST:
            return self.concat(
                *a.operands[:-1],
                self.resize(a.operands[-1], width - a.width + a.operands[-1].width, signed=True),
            )
        if kind is Opcode.SEXT:
            return self.resize(a, width) if self.get_signed_range(a).low >= 0 else None
        if kind is Opcode.CLZ and (bits := self.get_unsigned_range(a).bits) < a.width:
            count = self.resize(self.emit_pure(Opcode.CLZ, [self.slice(a, 0, bits)], bits), width)
            return self.binary(Opcode.ADD, count, a.width - bits)
        if kind in (Opcode.CLZ, Opcode.LOOKUP, Opcode.UMUL, Opcode.SMUL) and result.bits < width:
            return self.extend_by_range(self.emit_pure(kind, args, result.bits, attribute), width, result)
        if kind not in (*_BITWISE, Opcode.NOT, Opcode.SELECT, Opcode.ADD, Opcode.SUB, Opcode.MUL):
            return None
        if result.bits < width:
            condition_operands = args[: kind is Opcode.SELECT]
            narrow_operands = [
                *condition_operands,
                *(self.slice(arg, 0, result.bits) for arg in args[len(condition_operands) :]),
            ]
            return self.extend_by_range(self.emit_pure(kind, narrow_operands, result.bits), width, result)
        if kind in (Opcode.ADD, Opcode.SUB, Opcode.MUL):
            return self._narrow_arithmetic(kind, a, b)
        return self._narrow_bitwise(kind, args) if width > 1 else None

    def _narrow_bitwise(self, kind: Opcode, args: tuple[Op, ...]) -> Op | None:
        width, constant = args[-1].width, args[-1].constant
        if kind in (Opcode.AND, Opcode.OR) and constant is not None:
            edges = (constant ^ constant >> 1) & make_mask(width - 1)
            return (
                self._split_bitwise(kind, args, count_trailing_zeros(edges, 0) + 1)
                if edges.bit_count() < _MAX_MASK_RUNS
                else None
            )
        if kind is Opcode.SELECT and args[1].opcode is Opcode.CONST and constant is not None:
            equal_bits = count_trailing_zeros(args[1].value ^ constant, 0)
            return self._split_bitwise(kind, args, equal_bits) if equal_bits else None
        constant_bit_counts = [
            _count_constant_end_bits(arg)
            for arg in args[kind is Opcode.SELECT :]
            if kind is Opcode.SELECT or arg.opcode is not Opcode.CONST
        ]
        low, high = map(min if kind is Opcode.SELECT else max, zip(*constant_bit_counts, strict=True))
        if 0 < low < width:
            return self._split_bitwise(kind, args, low)
        return self._split_bitwise(kind, args, width - high) if 0 < high < width else None

    def _narrow_arithmetic(self, kind: Opcode, a: Op, b: Op) -> Op | None:
        width = a.width
        if width == 1:
            return self.binary(Opcode.AND if kind is Opcode.MUL else Opcode.XOR, a, b)
        if kind is Opcode.ADD and a is b:
            return self.binary(Opcode.SHL, a, 1)
        if kind is Opcode.MUL:
            if not (zeros := _count_low_zeros(a) + _count_low_zeros(b)):
                if not self.multipliers and b.opcode is not Opcode.CONST:
                    return None
                product = arithmetic_lowering.lower_multiplication(self, a, b)
                return product and self._expose_constant_bits(kind, a, b, product)
            x, y = (self.slice(v, _count_low_zeros(v), width - zeros) for v in (a, b))
            return self.concat(self.const(0, zeros), self.binary(Opcode.MUL, x, y))
        for x, y in ((a, b), (b, a))[: 2 if kind is Opcode.ADD else 1]:
            if zeros := _count_low_zeros(y):  # the low bits of `x` pass through and generate no carry
                upper = self.binary(
                    kind, self.slice(x, zeros, width - zeros), self.slice(y, zeros, width - zeros)
                )
                return self.concat(self.slice(x, 0, zeros), upper)
        return self._expose_constant_bits(kind, a, b, None)

    def _expose_constant_bits(self, kind: Opcode, a: Op, b: Op, result: Op | None) -> Op | None:
        """Return `result`, or else `a kind b`, with the constant low bits that can select a bank as such."""
        bits = min(_count_constant_end_bits(a)[0], _count_constant_end_bits(b)[0])
        if not 0 < bits < a.width:
            return result
        result = result or self.emit_unsimplified(kind, (a, b), a.width, None)
        low = self.binary(kind, self.slice(a, 0, bits), self.slice(b, 0, bits))
        return self.concat(low, self.slice(result, bits, a.width - bits))

    def _narrow_shift(self, kind: Opcode, a: Op, amount: Op, result: Range) -> Op | None:
        width = a.width
        if amount.opcode is Opcode.CONST:
            shift = min(amount.value, width - (kind is Opcode.ASHR))
            if kind is Opcode.SHL:
                return self.concat(self.const(0, shift), self.slice(a, 0, width - shift))
            return (
                self.resize(self.slice(a, shift, width - shift), width, signed=kind is Opcode.ASHR)
                if shift < width
                else None
            )
        if (bits := self.get_unsigned_range(amount).bits) < amount.width:
            return self.binary(kind, a, self.slice(amount, 0, bits))
        if kind is Opcode.ASHR and self.get_signed_range(a).low >= 0:
            return self.binary(Opcode.LSHR, a, amount)
        value_range = (
            result
            if kind is Opcode.SHL
            else self.get_unsigned_range(a)
            if kind is Opcode.LSHR
            else self.get_signed_range(a)
        )
        if value_range.bits < width:
            return self.extend_by_range(
                self.binary(kind, self.slice(a, 0, value_range.bits), amount), width, value_range
            )
        return None

    def _narrow_comparison(self, kind: Opcode, a: Op, b: Op) -> Op | None:
        width = a.width
        ua, ub, sa, sb = (
            self.get_unsigned_range(a),
            self.get_unsigned_range(b),
            self.get_signed_range(a),
            self.get_signed_range(b),
        )

        def compare_slices(low: int, size: int, opcode: Opcode = kind) -> Op:
            return self.binary(opcode, self.slice(a, low, size), self.slice(b, low, size))

        if kind is Opcode.SLT and sa.low >= 0 and sb.low >= 0:
            return self.binary(Opcode.ULT, a, b)
        if kind is Opcode.SLT and b.constant == 0:
            return self.slice(a, width - 1, 1)
        if kind is Opcode.ULT and a.constant == 0:
            return self.invert(self.binary(Opcode.EQ, b, 0))
        if kind is Opcode.ULT and b.constant == 1:
            return self.binary(Opcode.EQ, a, 0)
        if kind is not Opcode.SLT and (bits := max(ua.bits, ub.bits)) < width:
            return compare_slices(0, bits)
        if (bits := max(value_range.bits + (value_range.low >= 0) for value_range in (sa, sb))) < width:
            return compare_slices(0, bits)  # sign extension keeps the unsigned order too
        zeros = min(_count_low_zeros(a), _count_low_zeros(b)) if kind is Opcode.EQ else _count_low_zeros(b)
        if 0 < zeros < width:
            return compare_slices(zeros, width - zeros)
        if (
            kind is Opcode.ULT and ub.bits + 2 < width
        ):  # a short carry chain, and a zero test of the high bits
            return self.all_of(
                self.binary(Opcode.EQ, self.slice(a, ub.bits, width - ub.bits), 0), compare_slices(0, ub.bits)
            )
        if kind is Opcode.ULT and ua.bits + 2 < width:
            return self.any_of(
                self.invert(self.binary(Opcode.EQ, self.slice(b, ua.bits, width - ua.bits), 0)),
                compare_slices(0, ua.bits),
            )
        if (
            kind is not Opcode.EQ
            and 0 < (low := _count_constant_end_bits(a)[0]) < width
            and a.operands[0].value
        ):
            # Lanes differ only in the low bits, and so share the comparison of the high bits.
            tie = self.all_of(compare_slices(low, width - low, Opcode.EQ), compare_slices(0, low, Opcode.ULT))
            return self.any_of(compare_slices(low, width - low), tie)
        if (
            kind is Opcode.EQ
            and b.opcode is Opcode.CONST
            and a.opcode is Opcode.CONCAT
            and a.operands[-1].opcode is Opcode.SEXT
        ):
            split_bit = width - a.operands[-1].width
            return self.all_of(compare_slices(0, split_bit), compare_slices(split_bit, width - split_bit))
        return None


class LoopNarrowingPass(Pass):
    """Copies a kernel with each phi and loop output narrowed to its required range."""

    builder: NarrowingBuilder

    def get_required_range(self, value: Op) -> Range:
        """Return a range as wide as the required bits of the old `value`, signed if it is sign-extended."""
        return self.builder.ranges[value]

    def _get_required_slice(self, old: Op) -> tuple[int, int]:
        """Return the (lowest bit, width) of the required bits of `old`."""
        required_range = self.get_required_range(old)
        high = min(max(required_range.bits, 1), old.width)
        low = min(required_range.zeros, high - 1)
        return low, high - low

    def _slice_required_bits(self, old: Op, new: Op) -> Op:
        return self.builder.slice(new, *self._get_required_slice(old))

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b = self.builder
        inits = [
            self._slice_required_bits(phi, self[init])
            for phi, init in zip(loop.phis, loop.inits, strict=True)
        ]
        count = loop.trip_count and b.slice(
            self[loop.trip_count], 0, max(b.get_unsigned_range(self[loop.trip_count]).bits, 1)
        )
        new = self.open_loop_copy(loop)
        new.trip_count = count
        for phi, init in zip(loop.phis, inits, strict=True):
            narrow_phi = b.phi(new, init)
            narrow_phi.name = phi.name
            self.values[phi] = b.extend_by_range(
                b.concat(b.const(0, self._get_required_slice(phi)[0]), narrow_phi),
                phi.width,
                self.get_required_range(phi),
            )
        self.copy_body(loop.body)
        next_values = [
            self._slice_required_bits(phi, self[value])
            for phi, value in zip(loop.phis, loop.next_values, strict=True)
        ]
        output_ranges = [self.get_required_output_range(loop, k) for k in range(len(loop.outputs))]
        outputs = [
            b.slice(self[v], 0, min(max(s.bits, 1), v.width))
            for v, s in zip(loop.outputs, output_ranges, strict=True)
        ]
        results = b.close_loop(new, next_values, self[loop.continue_condition], outputs)
        return [
            b.extend_by_range(r, v.width, s)
            for r, v, s in zip(results, loop.outputs, output_ranges, strict=True)
        ]

    def get_required_output_range(self, loop: Loop, index: int) -> Range:
        return self.builder.ranges[self[loop.outputs[index]]]


def reduce_bitwidths(kernel: Kernel) -> Kernel:
    """Compute each value at the width of its range, so that `size_t` does not cost 64 bits.

    (long) a + (long) b, of two bytes   ->   a 9-bit addition, extended
    """
    infer_phi_ranges(kernel.body)
    return LoopNarrowingPass(NarrowingBuilder()).run(kernel)
