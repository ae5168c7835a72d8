"""Recurrence lookahead: reduces each recurrence of an unrolled loop body to one step, however long it is."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import batched
from operator import or_
from typing import NamedTuple

from kern2hw.analysis.induction import get_constant_step
from kern2hw.analysis.predicates import list_conjuncts
from kern2hw.analysis.recurrences import compute_phi_dependences, compute_phi_influences
from kern2hw.ir.attributes import LoopKind
from kern2hw.ir.opcodes import FLOAT, WIRING, Opcode
from kern2hw.ir.ops import Function, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.simplify import Pass

_ARITHMETIC = (Opcode.ADD, Opcode.SUB, Opcode.MUL)
_COMPARISONS = (Opcode.SLT, Opcode.ULT, Opcode.FLT, Opcode.FLE)
_BITWISE = (Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.NOT, Opcode.SELECT)
_ASSOCIATIVE_FUNCTIONS = ("fmin", "fmax", "min", "max")
# The operations on a recurrence from which it is rewritten, if its loop is not vectorized.
_MIN_STEPS, _MIN_BITWISE_STEPS = 4, 6
# Lookahead copies an operation once for each recurrence through it, so this bounds the growth of a loop body.
_MAX_RECURRENCES_PER_OP = 4


def keeps_low_bits(op: Op) -> bool:
    """Return whether the low bits of `op` are those of its first operand."""
    return op.opcode in (Opcode.SEXT, Opcode.CONCAT) or (op.opcode is Opcode.SLICE and not op.low_bit)


class _Comparison(NamedTuple):
    """The comparison of a candidate with the running minimum or maximum."""

    kind: Opcode
    extremum_first: bool
    negated: bool


class _MinMaxReduction(NamedTuple):
    """The minimum or maximum of some candidates, defined if `valid` is true."""

    comparison: _Comparison
    valid: Op
    extremum: Op


class _Recurrence:
    """Expresses values of the old loop in terms of `phi` and of new values that do not depend on it."""

    def __init__(self, rewriter: Pass, phi: Op, dependent: set[Op], step_count: int, lanes: int) -> None:
        self.rewriter, self.b, self.phi, self.dependent = rewriter, rewriter.builder, phi, dependent
        self.step_count, self.lanes = step_count, lanes
        self.affine_forms: dict[Op, tuple[Op, Op] | None] = {}
        self.bitwise_forms: dict[Op, tuple[Op, Op] | None] = {}

    def emit_lookahead(self, value: Op) -> Op | None:
        b, start = self.b, self.rewriter[self.phi]
        if value.width != self.phi.width or value not in self.dependent:
            return None
        if value.opcode is Opcode.CALL:
            order = 1 if value.operands[0] in self.dependent else -1
            operand = self._combine_call_operands(value, value.callee, order)
            return operand and b.emit_pure(Opcode.CALL, [start, operand][::order], value.width, value.callee)
        if self.lanes == 1 and self.step_count < _MIN_STEPS:
            return None
        if self.step_count >= _MIN_BITWISE_STEPS and (form := self._get_bitwise(value)):
            return b.binary(Opcode.XOR, b.binary(Opcode.AND, start, form[0]), form[1])
        form = self._get_affine(value) if value.width > 1 else None
        if form and any(op.opcode in _ARITHMETIC and op in self.dependent for op in self.affine_forms):
            scale, offset = form
            if b.get_unsigned_range(scale).high <= 1:
                retained = b.select(b.slice(scale, 0, 1), start, b.const(0, start.width))
                return b.binary(Opcode.ADD, retained, offset)
            if self.lanes > 1 or scale.opcode is Opcode.CONST:
                return b.binary(Opcode.ADD, b.binary(Opcode.MUL, start, scale), offset)
        if reduction := self._match_min_max_chain(value):
            return b.select(
                b.all_of(reduction.valid, self._emit_comparison(reduction, start)), reduction.extremum, start
            )
        return None

    def _combine_call_operands(self, op: Op, callee: Function, order: int) -> Op | None:
        """Return `x` such that a chain of calls `op` is `callee(phi, x)`, with operands in this `order`."""
        operands = []
        while op is not self.phi:
            if op.attribute is not callee or callee.name.split("_")[0] not in _ASSOCIATIVE_FUNCTIONS:
                return None
            op, operand = op.operands[::order]
            if operand in self.dependent:
                return None
            operands.append(self.rewriter[operand])
        operands = operands[::-order]
        while len(operands) > 1:
            operands = [
                self.b.emit_pure(Opcode.CALL, pair, op.width, callee) if len(pair) > 1 else pair[0]
                for pair in batched(operands, 2, strict=False)
            ]
        return operands[0]

    def _get_bitwise(self, op: Op) -> tuple[Op, Op] | None:
        """Return (mask, flips) if `op` is `(phi & mask) ^ flips`, else None."""
        if op not in self.bitwise_forms:
            self.bitwise_forms[op] = self._compute_bitwise(op) if op.width >= self.phi.width else None
        return self.bitwise_forms[op]

    def _compute_bitwise(self, op: Op) -> tuple[Op, Op] | None:
        b, width = self.b, self.phi.width
        if op is self.phi:
            return b.const(-1, width), b.const(0, width)
        if op not in self.dependent:
            return b.const(0, width), b.slice(self.rewriter[op], 0, width)
        if keeps_low_bits(op):
            return self._get_bitwise(op.operands[0])
        if op.opcode not in _BITWISE or (op.opcode is Opcode.SELECT and op.condition in self.dependent):
            return None
        operands = op.operands[-2:]
        x, y = self._get_bitwise(operands[0]), self._get_bitwise(operands[-1])
        if not x or not y:
            return None
        if op.opcode is Opcode.NOT:
            return x[0], b.invert(x[1])
        if op.opcode is Opcode.SELECT:
            condition = self.rewriter[op.condition]
            return b.select(condition, x[0], y[0]), b.select(condition, x[1], y[1])
        if op.opcode is Opcode.XOR:
            return b.binary(Opcode.XOR, x[0], y[0]), b.binary(Opcode.XOR, x[1], y[1])
        (mask, flips), (other_mask, other) = (x, y) if y[0].constant == 0 else (y, x)
        if other_mask.constant != 0:
            return None
        passed_bits = other if op.opcode is Opcode.AND else b.invert(other)
        return b.binary(Opcode.AND, mask, passed_bits), b.binary(op.opcode, flips, other)

    def _get_affine(self, op: Op) -> tuple[Op, Op] | None:
        """Return (scale, offset) if the low bits of `op` are `phi * scale + offset`, else None."""
        if op not in self.affine_forms:
            self.affine_forms[op] = self._compute_affine(op) if op.width >= self.phi.width else None
        return self.affine_forms[op]

    def _compute_affine(self, op: Op) -> tuple[Op, Op] | None:
        b, width = self.b, self.phi.width
        if op is self.phi or op not in self.dependent:
            is_phi = op is self.phi
            return b.const(is_phi, width), b.const(0, width) if is_phi else b.slice(
                self.rewriter[op], 0, width
            )
        if keeps_low_bits(op):
            return self._get_affine(op.operands[0])
        if (
            op.opcode is Opcode.SHL
            and op.operands[1].opcode is Opcode.CONST
            and (x := self._get_affine(op.operands[0]))
        ):
            return b.binary(Opcode.SHL, x[0], op.operands[1].value), b.binary(
                Opcode.SHL, x[1], op.operands[1].value
            )
        if op.opcode not in (*_ARITHMETIC, Opcode.SELECT):
            return None
        x, y = self._get_affine(op.operands[-2]), self._get_affine(op.operands[-1])
        if not x or not y:
            return None
        if op.opcode is Opcode.SELECT:
            if op.condition in self.dependent:
                return None
            condition = self.rewriter[op.condition]
            return b.select(condition, x[0], y[0]), self._emit_factored_select(condition, x[1], y[1])
        if op.opcode is not Opcode.MUL:
            return b.binary(op.opcode, x[0], y[0]), b.binary(op.opcode, x[1], y[1])
        x, y = (x, y) if op.operands[0] in self.dependent else (y, x)
        return (
            (b.binary(Opcode.MUL, x[0], y[1]), b.binary(Opcode.MUL, x[1], y[1]))
            if y[0].constant == 0
            else None
        )

    def _emit_factored_select(self, condition: Op, a: Op, b: Op) -> Op:
        """Emit a select, rewriting `c ? r + x : r` as `r + (c ? x : 0)` for tree height reduction."""
        builder, zero = self.b, self.b.const(0, a.width)
        for sum_arm, base_arm in ((a, b), (b, a)):
            if sum_arm.opcode is Opcode.ADD and base_arm in sum_arm.operands:
                term = sum_arm.operands[sum_arm.operands[0] is base_arm]
                arms = (term, zero) if sum_arm is a else (zero, term)
                return builder.binary(Opcode.ADD, base_arm, builder.select(condition, *arms))
        return builder.select(condition, a, b)

    def _emit_comparison(self, candidate: _MinMaxReduction, extremum: Op) -> Op:
        b, comparison = self.b, candidate.comparison
        test = b.binary(
            comparison.kind, *(extremum, candidate.extremum)[:: 1 if comparison.extremum_first else -1]
        )
        return b.invert(test) if comparison.negated else test

    def _match_min_max_chain(self, op: Op) -> _MinMaxReduction | None:
        """Match a chain of `if (condition && x > m) m = x`, in any equivalent form."""
        step = self._match_min_max_step(op)
        if not step:
            return None
        b, (previous, new) = self.b, step
        if previous is self.phi:
            return new
        old = self._match_min_max_chain(previous)
        if not old or old.comparison != new.comparison:
            return None
        takes_new = b.all_of(
            new.valid, b.any_of(b.invert(old.valid), self._emit_comparison(new, old.extremum))
        )
        return _MinMaxReduction(
            new.comparison, b.any_of(old.valid, new.valid), b.select(takes_new, new.extremum, old.extremum)
        )

    def _match_min_max_step(self, op: Op) -> tuple[Op, _MinMaxReduction] | None:
        """Match one min/max step, and return (the previous extremum, the step's candidate)."""
        if op.opcode is not Opcode.SELECT:
            return None
        b, (condition, candidate, previous) = self.b, op.operands
        if candidate in self.dependent and previous in self.dependent:  # a step under its own predicate
            inner = self._match_min_max_step(candidate)
            if condition in self.dependent or not inner or inner[0] is not previous:
                return None
            return previous, inner[1]._replace(valid=b.all_of(inner[1].valid, self.rewriter[condition]))
        negated = candidate in self.dependent
        parts = [condition] if negated else _split_conjunction(condition)
        candidate, previous = (previous, candidate) if negated else (candidate, previous)
        tests = [part for part in parts if part in self.dependent]
        if len(tests) != 1:
            return None
        test = tests[0].operands[0] if tests[0].opcode is Opcode.NOT else tests[0]
        negated ^= test is not tests[0]
        is_float = test.opcode in FLOAT
        if (
            test.opcode not in _COMPARISONS
            or set(test.operands) != {candidate, previous}
            or (is_float and negated)
        ):
            return None
        value = self.rewriter[candidate]
        valid = [self.rewriter[part] for part in parts if part is not tests[0]]
        valid += [b.binary(Opcode.FEQ, value, value)] if is_float else []  # a NaN is never selected
        return previous, _MinMaxReduction(
            _Comparison(test.opcode, test.operands[0] is previous, negated), b.all_of(*valid), value
        )


def _split_conjunction(condition: Op) -> list[Op]:
    return [op for op in list_conjuncts(condition) if op.opcode is not Opcode.AND]


class _RecurrenceLookahead(Pass):
    def close_loop_copy(
        self, loop: Loop, new: Loop, next_values: Sequence[Op], extra_next_values: Sequence[Op] = ()
    ) -> list[Op]:
        masks = compute_phi_dependences(loop) if _is_source_loop(loop) else {}
        influences = compute_phi_influences(loop)
        cycle_masks = [masks.get(op, 0) & influences[op] for op in loop.body if op.opcode not in WIRING]
        step_counts = Counter(k for mask in cycle_masks for k in range(mask.bit_length()) if mask >> k & 1)
        coupled_mask = reduce(or_, (m for m in cycle_masks if m.bit_count() > _MAX_RECURRENCES_PER_OP), 0)
        replacements: dict[Op, Op] = {}
        for k, (phi, next_value) in enumerate(zip(loop.phis, loop.next_values, strict=True)):
            is_one_addition = phi in next_value.operands and get_constant_step(phi, next_value) is not None
            if masks.get(next_value, 0) >> k & 1 and not is_one_addition:
                if coupled_mask >> k & 1 or (loop.info.lanes == 1 and step_counts[k] < 2):
                    continue
                dependent = {op for op, mask in masks.items() if mask >> k & 1}
                recurrence = _Recurrence(self, phi, dependent, step_counts[k], loop.info.lanes)
                if value := recurrence.emit_lookahead(next_value):
                    replacements[next_value] = value
                    replacements |= {
                        op: value for op in loop.outputs if (value := recurrence.emit_lookahead(op))
                    }
        self.values.update(replacements)
        return super().close_loop_copy(loop, new, next_values, extra_next_values)


def _is_source_loop(op: Op) -> bool:
    return isinstance(op, Loop) and op.info.kind is LoopKind.SOURCE


def apply_recurrence_lookahead(kernel: Kernel) -> Kernel:
    """Shorten affine and bitwise recurrences, conditional ones included, and min/max reductions.

    if (p) s += a; if (q) s += b;   ->   s += (p ? a : 0) + (q ? b : 0);
    m = max(max(m, a), b);          ->   m = max(m, max(a, b));

    Before:
        kernel k(@a, %x:32, %y:32) checked
          %l = loop (%s:32 = 0) count 4 {lanes=2}
            %t:32 = add %s, %x
            %u:32 = add %t, %y
          end next (%u) yield (%u)
          %r:32 = result %l {0}
          store @a[0], %r
    After:
        kernel k(@a, %x:32, %y:32) checked
          %0 = loop (%s:32 = 0) count 4 {lanes=2}
            %1:32 = add %x, %y
            %2:32 = add %s, %1
          end next (%2) yield (%2)
          %3:32 = result %0 {0}
          store @a[0], %3
    """
    return _RecurrenceLookahead().run(kernel) if any(map(_is_source_loop, walk_ops(kernel.body))) else kernel
