"""Affine forms: integer values as polynomials, so that a stride may be a product of loop invariants."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from kern2hw.analysis.facts import Facts
from kern2hw.analysis.polynomial import ONE, Monomial, Polynomial, Symbol, SymbolKind
from kern2hw.analysis.preconditions import Preconditions, merge_preconditions
from kern2hw.analysis.range_analysis import (
    RangeAnalysis,
    count_trailing_zeros,
    get_extension_source,
    get_type_bounds,
    make_full_range,
)
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.semantics import make_mask, to_signed

BITS = 32  # enough to distinguish any two addresses
_MAX_TERMS, _MAX_PRODUCT_TERMS, _MAX_DEGREE = 24, 12, 4


def wrap_constant(value: int) -> int:
    return to_signed(value & make_mask(BITS), BITS)


class AffineForm(NamedTuple):
    """If `preconditions` hold, a value is congruent to `polynomial` modulo 2**bits.

    `bits` is less than the value's width, but at least `BITS`, when an extended operand may have wrapped
    around. None has if no polynomial in `no_wrap` is negative.
    """

    polynomial: Polynomial
    bits: int
    no_wrap: tuple[Polynomial, ...] = ()
    preconditions: Preconditions = ()

    @property
    def constant(self) -> int:
        """The constant term, modulo 2**BITS."""
        return wrap_constant(self.polynomial.constant_term)

    @property
    def base(self) -> frozenset[tuple[Monomial, int]]:
        """The variable terms, which are equal for forms that differ by a constant."""
        return frozenset(term for term in self.polynomial.terms.items() if term[0])

    @property
    def base_zeros(self) -> int:
        """The number of low bits, at most `BITS`, that are 0 in the sum of the variable terms."""
        zeros = (count_trailing_zeros(c, 0) + sum(s.zeros for s in monomial) for monomial, c in self.base)
        return min([BITS, *zeros])


class ExactValue(NamedTuple):
    """If `preconditions` hold, a value equals `polynomial` in unbounded integers."""

    polynomial: Polynomial
    preconditions: Preconditions = ()


def make_symbol(op: Op, ranges: RangeAnalysis | None, kind: SymbolKind, depth: int) -> Symbol:
    """Return a symbol for `op`: unsigned if it is narrower than `BITS`, and otherwise signed."""
    value_range = make_full_range(op.width) if ranges is None else ranges[op]
    low, high, zeros = (value_range.as_unsigned if op.width < BITS else value_range.as_signed)(op.width)
    return Symbol(kind, depth, low, high, op, zeros, op.name)


class AffineAnalysis(dict[Op, AffineForm]):
    """Maps each value to its affine form, computed on demand. What is no sum or product is a symbol.

    Forms are valid where `facts` hold, and have preconditions only with `assume`. `LoopNestAnalysis` supplies
    `definitions`, the forms of induction variables, and its own `get_symbol`.
    """

    def __init__(
        self,
        ranges: RangeAnalysis | None = None,
        *,
        get_symbol: Callable[[Op], Polynomial] | None = None,
        definitions: Mapping[Op, AffineForm] | None = None,
        facts: Facts | None = None,
        assume: bool = False,
    ) -> None:
        self.get_symbol = get_symbol or cache(
            lambda op: Polynomial.from_value(make_symbol(op, ranges, SymbolKind.VALUE, 0))
        )
        self.definitions = {} if definitions is None else definitions
        self.facts, self.assume = facts or Facts(), assume

    def copy_with_facts(self, facts: Facts) -> AffineAnalysis:
        return AffineAnalysis(
            get_symbol=self.get_symbol, definitions=self.definitions, facts=facts, assume=self.assume
        )

    def __missing__(self, op: Op) -> AffineForm:
        stack = [op]
        while stack:  # iterative, because long chains would exceed the recursion limit
            top = stack[-1]
            operands = _get_affine_operands(top)
            if missing := [operand for operand in operands if operand not in self]:
                stack += missing
            elif stack.pop() not in self:
                form = self._compute_form(top, [self[operand] for operand in operands])
                self[top] = form or AffineForm(self.get_symbol(top), top.width)
        return self[op]

    def _compute_form(self, op: Op, forms: list[AffineForm]) -> AffineForm | None:
        if op.opcode is Opcode.CONST:
            return AffineForm(_wrap_coefficients(Polynomial.from_value(op.value), op.width), op.width)
        if not forms:
            return self.definitions.get(op)
        first, last = forms[0], forms[-1]
        a, b, bits = first.polynomial, last.polynomial, min(first.bits, last.bits)
        match op.opcode:
            case Opcode.SEXT | Opcode.CONCAT:
                return self._extend_form(op, first)
            case Opcode.ADD:
                polynomial = a + b
            case Opcode.SUB:
                polynomial = a - b
            case Opcode.NOT:
                polynomial = -a - 1
            case Opcode.SLICE:
                polynomial = a
            case _:
                if op.opcode is Opcode.SHL:
                    b = ONE * (1 << min(op.operands[1].value, op.width))
                if b.constant is not None and (op.opcode is Opcode.SHL or last.bits == op.width):
                    bits += count_trailing_zeros(b.constant, op.width)
                elif len(a.terms) * len(b.terms) > _MAX_PRODUCT_TERMS:
                    return None
                polynomial = a * b
        if len(polynomial.terms) > _MAX_TERMS or any(len(m) > _MAX_DEGREE for m in polynomial.terms):
            return None
        return AffineForm(
            _wrap_coefficients(polynomial, op.width),
            min(bits, op.width),
            tuple(dict.fromkeys(first.no_wrap + last.no_wrap)) if bits < op.width else (),
            merge_preconditions(first.preconditions, last.preconditions),
        )

    def _extend_form(self, op: Op, form: AffineForm) -> AffineForm | None:
        source, is_signed = op.operands[0], op.opcode is Opcode.SEXT
        if source.opcode is Opcode.WORK_ITEM and not is_signed:
            return form._replace(bits=op.width)
        if source.width < BITS:
            if exact := self.compute_exact_form(form, source.width, is_signed=is_signed):
                return AffineForm(exact.polynomial, op.width, (), exact.preconditions)
            return None if is_signed else AffineForm(self.get_symbol(source), op.width)
        low, high = get_type_bounds(source.width, is_signed=is_signed)
        checks = (form.polynomial - low, -form.polynomial + high)
        no_wrap = form.no_wrap + tuple(check for check in checks if check.compute_bounds()[0] < 0)
        return AffineForm(form.polynomial, form.bits if no_wrap else op.width, no_wrap, form.preconditions)

    def compute_exact_value(self, op: Op, *, is_signed: bool) -> ExactValue | None:
        """Return the polynomial that equals `op` as a signed or unsigned integer, or None."""
        return self.compute_exact_form(self[op], op.width, is_signed=is_signed)

    def compute_exact_form(self, form: AffineForm, width: int, *, is_signed: bool) -> ExactValue | None:
        """Like `compute_exact_value`, for the low `width` bits of a value of this `form`."""
        low, high = get_type_bounds(width, is_signed=is_signed)
        no_wrap = form.no_wrap if form.bits < width else ()
        wrapped = _wrap_coefficients(form.polynomial, width)
        for assume in (False, True)[: 1 + self.assume]:
            for shift in (0, 1 << width, -1 << width):  # the constant term is known only modulo 2**width
                polynomial = wrapped + shift
                proof = self.facts.prove_nonnegative(
                    polynomial - low, -polynomial + high, *no_wrap, assume=assume
                )
                if proof is not None:
                    return ExactValue(polynomial, merge_preconditions(form.preconditions, proof))
        return None


def _wrap_coefficients(polynomial: Polynomial, width: int) -> Polynomial:
    half = 1 << width >> 1
    if all(-half <= coefficient < half for coefficient in polynomial.terms.values()):
        return polynomial
    return Polynomial(
        {monomial: ((c + half) & make_mask(width)) - half for monomial, c in polynomial.terms.items()}
    )


def _get_affine_operands(op: Op) -> tuple[Op, ...]:
    """Return the operands from whose forms that of `op` follows."""
    match op.opcode:
        case Opcode.ADD | Opcode.SUB | Opcode.MUL | Opcode.NOT if op.width > 1:
            return op.operands
        case Opcode.SHL if op.operands[1].opcode is Opcode.CONST:
            return op.operands[:1]
        case Opcode.SLICE if op.low_bit == 0 and op.width > 1:
            return op.operands
    source = get_extension_source(op)
    return (source,) if source else ()
