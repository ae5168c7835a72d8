"""Integer minimums and maximums, which the IR expresses as a comparison and a select."""

from typing import NamedTuple

from kern2hw.analysis.range_analysis import get_extension_source
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.simplify import Pass

_ORDERINGS = (Opcode.SLT, Opcode.ULT)
_PROMOTED_BITS = 32  # C compares narrower integers as `int`


class MinMax(NamedTuple):
    """One of the four associative and commutative operators: signed or unsigned, minimum or maximum."""

    ordering: Opcode
    is_maximum: bool

    def emit_operation(self, b: Builder, x: Op, y: Op) -> Op:
        is_less = b.binary(self.ordering, x, y)
        return b.select(is_less, y, x) if self.is_maximum else b.select(is_less, x, y)


def match_min_max(op: Op) -> MinMax | None:
    """Return the operator that `op` applies to its true and false values, if it is such a select."""
    if op.opcode is not Opcode.SELECT or op.condition.opcode not in _ORDERINGS:
        return None
    if set(op.condition.operands) != set(op.operands[1:]):
        return None
    return MinMax(op.condition.opcode, op.true_value is op.condition.operands[1])


def _find_promoted_operand(op: Op) -> Op | None:
    """Return an operand of the comparison `op` that is extended from a narrow integer."""
    promoted = (
        arg for arg in op.operands if (source := get_extension_source(arg)) and source.width < _PROMOTED_BITS
    )
    return max(promoted, key=lambda arg: arg.operands[0].width, default=None)


class _PromotionRemoval(Pass):
    def _fits_width(self, value: Op, width: int, *, is_signed: bool) -> bool:
        value_range = self.builder.ranges.get_bounds(value, is_signed=is_signed)
        return value_range.bits + (is_signed and value_range.low >= 0) <= width

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if op.opcode in _ORDERINGS and (promoted := _find_promoted_operand(Op(op.opcode, tuple(args), 1))):
            width, is_signed = promoted.operands[0].width, promoted.opcode is Opcode.SEXT
            is_variable = all(arg.opcode is not Opcode.CONST for arg in args)
            if is_variable and all(self._fits_width(arg, width, is_signed=is_signed) for arg in args):
                ordering = op.opcode if is_signed else Opcode.ULT
                return b.emit_pure(ordering, [b.slice(arg, 0, width) for arg in args], 1)
        if op.opcode is Opcode.SELECT and args[0].opcode in _ORDERINGS:
            width, is_signed = args[0].operands[0].width, args[0].opcode is Opcode.SLT
            if width < op.width and all(self._fits_width(v, width, is_signed=is_signed) for v in args[1:]):
                narrow_values = [b.slice(value, 0, width) for value in args[1:]]
                if set(narrow_values) == set(args[0].operands):
                    return b.resize(b.select(args[0], *narrow_values), op.width, signed=is_signed)
        return super().rewrite_op(op, args)


def remove_comparison_promotions(kernel: Kernel) -> Kernel:
    """Compare narrow integers at their own width, so that their minimums and maximums are recognized.

    (char)((int)a < (int)b ? (int)b : (int)a)   ->   a < b ? b : a

    Before:
        kernel k(@a, %x:8, %y:8) checked
          %u:32 = sext %x
          %v:32 = sext %y
          %less:1 = slt %u, %v
          %m:32 = select %less, %v, %u
          store @a[0], %m
    After:
        kernel k(@a, %x:8, %y:8) checked
          %less:1 = slt %x, %y
          %0:8 = select %less, %y, %x
          %m:32 = sext %0
          store @a[0], %m
    """
    comparisons = (op for op in walk_ops(kernel.body) if op.opcode in _ORDERINGS)
    return _PromotionRemoval().run(kernel) if any(map(_find_promoted_operand, comparisons)) else kernel
