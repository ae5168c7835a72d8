"""Range-based simplification, and the base class of passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kern2hw.analysis.predicates import collect_conjuncts
from kern2hw.analysis.range_analysis import (
    Range,
    RangeAnalysis,
    compute_op_range,
    get_phi_facts,
    infer_phi_ranges,
    is_clamp,
)
from kern2hw.ir.attributes import Extension, LoopKind
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import UNSIGNED_DIVISIONS, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, OBJECT_INDEX, OVERFLOW_INDEX, Attribute, Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter
from kern2hw.ir.semantics import make_mask


@dataclass(slots=True)
class _Simplification(Extension):
    """Records that a simplifier of this `strength` found no rule for an operation with such operands."""

    strength: int
    operand_summaries: list[tuple[Opcode, Range]]
    range: Range


class Simplifier(Builder):
    """A builder that folds by value range. It keeps address arithmetic affine, for dependence analysis."""

    rule_level = 0  # higher in subclasses that add rules

    def __init__(self) -> None:
        super().__init__(fold_floats=False)  # the inlined soft float folds, with the program's flags
        self.ranges = RangeAnalysis()
        self._last_unsimplified: tuple[
            Any, ...
        ] = ()  # the last operation seen by `simplify_op`, and its range

    def emit_pure(self, kind: Opcode, args: Sequence[Op], width: int, attribute: Attribute = None) -> Op:
        op = super().emit_pure(kind, args, width, attribute)
        if op not in self.ranges:
            is_last_unsimplified = self._last_unsimplified[:4] == (
                op.opcode,
                op.operands,
                op.width,
                op.attribute,
            )
            self.ranges[op] = (
                self._last_unsimplified[4] if is_last_unsimplified else self.ranges.compute_range(op)
            )
            # The rules for these read more than the opcodes and the ranges of the operands.
            reads_deeper = op.opcode is Opcode.MUL or (op.opcode is Opcode.SELECT and is_clamp(op.operands))
            if is_last_unsimplified and not reads_deeper:
                op.simplification = _Simplification(
                    self.rule_level, self._get_operand_signature(op.operands), self.ranges[op]
                )
        return op

    def _get_operand_signature(self, args: Sequence[Op]) -> list[tuple[Opcode, Range]]:
        return [(arg.opcode, self.ranges[arg]) for arg in args]

    def copy_if_unchanged(self, old: Op, args: Sequence[Op]) -> Op | None:
        """Copy the simplified `old` without simplifying again, if its operands' opcodes and ranges match."""
        cached = old.simplification
        assert isinstance(cached, _Simplification)
        if cached.strength < self.rule_level or len(set(args)) != len(set(old.operands)):
            return None
        for arg, (opcode, value_range) in zip(args, cached.operand_summaries):  # noqa: B905, strict is slow
            if arg.opcode is not opcode or self.ranges[arg] != value_range:
                return None
        op = self.emit_unsimplified(old.opcode, tuple(args), old.width, old.attribute)
        op.simplification, self.ranges[op] = cached, cached.range
        return op

    def emit_effect(
        self, kind: Opcode, args: Sequence[Op], width: int = 0, attribute: Attribute = None
    ) -> Op:
        if (
            kind is Opcode.LOAD
            and args[OBJECT_INDEX].opcode is Opcode.OBJECT
            and (table := args[OBJECT_INDEX].memory_object.data) is not None
        ):
            start = args[ADDRESS_INDEX].constant
            if start is not None and start + width // 8 <= len(table) and args[OVERFLOW_INDEX] is self.false:
                return self.const(int.from_bytes(table[start : start + width // 8], "little"), width)
        return super().emit_effect(kind, args, width, attribute)

    def get_unsigned_range(self, op: Op) -> Range:
        return self.ranges[op].as_unsigned(op.width)

    def get_signed_range(self, op: Op) -> Range:
        return self.ranges[op].as_signed(op.width)

    def simplify_op(self, kind: Opcode, args: tuple[Op, ...], width: int, attribute: Attribute) -> Op | None:
        simpler = super().simplify_op(kind, args, width, attribute)
        if simpler or kind in (Opcode.RESULT, Opcode.CALL, Opcode.GROUP_ANY) or not width:
            return simpler
        result = compute_op_range(kind, args, width, attribute, self.ranges.__getitem__)
        if result.low == result.high:
            return self.const(result.low, width)
        simpler = self.fold_op(kind, args, width) or self.narrow_op(kind, args, width, attribute, result)
        self._last_unsimplified = (kind, args, width, attribute, result)
        return simpler

    def fold_op(self, kind: Opcode, args: tuple[Op, ...], width: int) -> Op | None:
        a, b = args[0], args[-1]
        constant = b.constant
        if kind is Opcode.IDENTITY and a.opcode is Opcode.CONST:
            return self.const(0, width)
        if (
            kind in (Opcode.SDIV, Opcode.SREM)
            and self.get_signed_range(a).low >= 0
            and self.get_signed_range(b).low >= 0
        ):
            return self.binary(UNSIGNED_DIVISIONS[kind], a, b)
        if kind is Opcode.UREM and self.get_unsigned_range(a).high < self.get_unsigned_range(b).low:
            return a
        if kind is Opcode.SELECT:
            return self._fold_select(*args)
        if constant is None:
            return None
        if kind is Opcode.SUB:
            return self.binary(Opcode.ADD, a, -constant)
        if (
            kind in (Opcode.ADD, Opcode.MUL, Opcode.AND, Opcode.OR, Opcode.XOR)
            and a.opcode == kind
            and a.operands[1].opcode is Opcode.CONST
        ):
            return self.binary(kind, a.operands[0], self.binary(kind, a.operands[1], b))
        if kind is Opcode.XOR and constant == make_mask(width):
            return self.invert(a)
        if kind is Opcode.AND and not ~constant & make_mask(self.get_unsigned_range(a).bits):
            return a
        if kind in (Opcode.UDIV, Opcode.UREM) and constant.bit_count() == 1:
            if kind is Opcode.UREM:
                return self.binary(Opcode.AND, a, constant - 1)
            return self.binary(Opcode.LSHR, a, constant.bit_length() - 1)
        if kind is Opcode.EQ and a.opcode is Opcode.SEXT and constant == 0:
            return self.binary(Opcode.EQ, a.operands[0], 0)
        if (
            kind is Opcode.EQ
            and a.opcode is Opcode.SELECT
            and a.true_value.opcode is Opcode.CONST is a.false_value.opcode
        ):
            return self.select(
                a.condition, self.binary(Opcode.EQ, a.true_value, b), self.binary(Opcode.EQ, a.false_value, b)
            )
        return None

    def _fold_select(self, condition: Op, a: Op, b: Op) -> Op | None:
        for changed, base, flip in ((a, b, False), (b, a, True)):
            # c ? x ^ K : x is x ^ (c ? K : 0), one gate instead of two: the step of every CRC
            if (
                changed.opcode is Opcode.XOR
                and changed.operands[0] is base
                and changed.operands[1].opcode is Opcode.CONST
            ):
                arms = (changed.operands[1], self.const(0, a.width))
                return self.binary(Opcode.XOR, base, self.select(condition, *(arms[::-1] if flip else arms)))
        return None

    def narrow_op(
        self, kind: Opcode, args: tuple[Op, ...], width: int, attribute: Attribute, result: Range
    ) -> Op | None:
        """Remove a truncation followed by an extension, if the range shows that no bits are lost."""
        a = args[0]
        if a.opcode is Opcode.SLICE and a.low_bit == 0:
            source = a.operands[0]
            if kind is Opcode.SEXT and (s := self.get_signed_range(source)).bits + (s.low >= 0) <= a.width:
                return self.resize(source, width, signed=True)
            if (
                kind is Opcode.EQ
                and args[1].opcode is Opcode.CONST
                and self.get_unsigned_range(source).bits <= a.width
            ):
                return self.binary(Opcode.EQ, source, args[1].value)
            is_zero_extension = kind is Opcode.CONCAT and len(args) == 2 and args[1].constant == 0
            if (
                is_zero_extension
                and self.get_unsigned_range(source).bits <= a.width
                and source.opcode is not Opcode.CONCAT
            ):
                return self.resize(source, width)
        return None


class Pass(Rewriter):
    """A rewriter that uses a `Simplifier`. It replaces a single-iteration loop by its body."""

    builder: Simplifier

    def __init__(self, builder: Simplifier | None = None) -> None:
        super().__init__(builder or Simplifier())

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        return (op.simplification and self.builder.copy_if_unchanged(op, args)) or super().rewrite_op(
            op, args
        )

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if self.get_entry_predicate(loop) is self.builder.false:
            return [self.builder.const(0, value.width) for value in loop.outputs]
        runs_once = (
            self[loop.trip_count].constant == 1 if loop.trip_count else loop.continue_condition.constant == 0
        )
        if not runs_once or loop.info.kind is not LoopKind.SOURCE:
            return super().rewrite_loop(loop)
        self.copy_iteration(loop, [self[init] for init in loop.inits], self.get_entry_predicate(loop))
        return [self[value] for value in loop.outputs]

    def copy_early(self, value: Op) -> Op:
        """Return the copy of `value`. Copy it now if it is later in the body; it must then be pure."""
        if value.operands and value not in self.values:
            self.values[value] = Pass.rewrite_op(self, value, [self.copy_early(x) for x in value.operands])
        return self[value]

    def copy_iteration(self, loop: Loop, carried: Sequence[Op], predicate: Op) -> None:
        """Copy the body of `loop` once, inline, with `carried` as the values of its phis."""
        self.values.update(zip(loop.phis, carried, strict=True))
        outer_predicate, self.predicate = self.predicate, predicate
        self.copy_body(loop.body)
        self.predicate = outer_predicate

    def copy_phis(self, loop: Loop, new: Loop) -> list[Op]:
        next_values = super().copy_phis(loop, new)
        for phi in loop.phis:
            if (facts := get_phi_facts(phi)) and facts.range.low == facts.range.high:
                self.values[phi] = self.builder.const(facts.range.low, phi.width)
        return next_values


class _BackEdgeSimplification(Pass):
    """Folds selects in next values, using the fact that the continue condition is true on the back edge."""

    def close_loop_copy(
        self, loop: Loop, new: Loop, next_values: Sequence[Op], extra_next_values: Sequence[Op] = ()
    ) -> list[Op]:
        true_conditions = collect_conjuncts(loop.continue_condition)
        false_conditions = {
            condition.operands[0] for condition in true_conditions if condition.opcode is Opcode.NOT
        }
        simplified_values = []
        for value in next_values:
            while value.opcode is Opcode.SELECT and (
                value.condition in true_conditions or value.condition in false_conditions
            ):
                value = value.true_value if value.condition in true_conditions else value.false_value
            simplified_values.append(value)
        return super().close_loop_copy(loop, new, simplified_values, extra_next_values)


def simplify_kernel(kernel: Kernel) -> Kernel:
    """Fold the operations that the ranges of loop-carried values determine.

    for (i = 0; i < 8; i++) if (i < 100) f();   ->   for (i = 0; i < 8; i++) f();

    Before:
        kernel k(@a)
          loop (%i:32 = 0) count 8
            %small:1 = ult %i, 100
            store @a[0], %i if %small
            %j:32 = add %i, 1
          end next (%j)
    After:
        kernel k(@a)
          loop (%i:32 = 0) count 8
            store @a[0], %i
            %j:32 = add %i, 1
          end next (%j)
    """
    infer_phi_ranges(kernel.body)
    return _BackEdgeSimplification().run(kernel)
