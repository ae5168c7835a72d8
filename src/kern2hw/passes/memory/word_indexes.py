"""The word indexes of on-chip accesses as polynomials, which a constant can divide without a divider."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from kern2hw.analysis.affine import BITS, AffineAnalysis, make_symbol
from kern2hw.analysis.polynomial import Polynomial, Symbol, SymbolKind
from kern2hw.analysis.predicates import list_conjuncts
from kern2hw.analysis.range_analysis import RangeAnalysis, count_trailing_zeros
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import OFFSET_BITS, Op
from kern2hw.ir.semantics import to_signed
from kern2hw.passes.scalar.simplify import Pass

type Interval = tuple[int, int]


class _Division(NamedTuple):
    """The definition of a symbol that needs a divider."""

    opcode: Opcode
    dividend: Polynomial
    dividend_bits: int
    divisor: int


@dataclass(frozen=True)
class WordIndex:
    """An index within `bounds`, congruent to `polynomial` modulo a power of two. Equal if `is_exact`."""

    polynomial: Polynomial
    bounds: Interval
    is_exact: bool = True

    @cached_property
    def known_bits(self) -> tuple[int, int]:
        """The (mask, values) of the bits that bit width reduction finds to be constant."""
        constant, variable = self.polynomial.constant_term, self.polynomial - self.polynomial.constant_term
        if not variable.terms:
            return -1, constant
        zeros = min(count_trailing_zeros(c, 0) + sum(s.zeros for s in m) for m, c in variable.terms.items())
        mask, (low, high) = (1 << zeros) - 1, variable.compute_bounds()
        if low >= 0 and not constant & ((1 << high.bit_length()) - 1) & ~mask:
            mask |= -1 << high.bit_length()
        return mask, constant & mask


def _list_conditions(predicate: Op) -> set[Op]:
    return {op for op in list_conjuncts(predicate) if op.opcode is not Opcode.AND}


class WordIndexes:
    """Computes, divides and emits word indexes. They are valid in launches without a bounds fault."""

    def __init__(self, ranges: RangeAnalysis) -> None:
        self.ranges, self.divisions = ranges, dict[Symbol, _Division]()
        self.affine = AffineAnalysis(get_symbol=cache(self._create_symbol))

    def _create_symbol(self, op: Op) -> Polynomial:
        is_choice = (
            op.opcode is Opcode.SELECT and op.true_value.opcode is op.false_value.opcode is Opcode.CONST
        )
        if is_choice and op.width >= BITS:  # a row that a branch or a pointer chooses
            x, y = (to_signed(value.value, op.width) for value in op.operands[1:])
            return self.affine.get_symbol(op.condition) * (x - y) + y
        return Polynomial.from_value(make_symbol(op, self.ranges, SymbolKind.VALUE, 0))

    def _add_division(self, opcode: Opcode, dividend: Polynomial, high: int, divisor: int) -> WordIndex:
        """Return the quotient or the remainder of a `dividend` from 0 to `high`."""
        result_high = high // divisor if opcode is Opcode.UDIV else min(high, divisor - 1)
        symbol = Symbol(SymbolKind.VALUE, 0, 0, result_high)
        self.divisions[symbol] = _Division(opcode, dividend, max(high, divisor).bit_length(), divisor)
        return WordIndex(Polynomial.from_value(symbol), (0, result_high))

    def has_division(self, index: WordIndex) -> bool:
        return any(symbol in self.divisions for symbol in index.polynomial.symbols)

    def compute_indexes(self, accesses: Sequence[Op], body: Sequence[Op], word: int) -> dict[Op, WordIndex]:
        """Return the index of the first word of each of `accesses`, which are to one array in `body`."""
        size, forms = accesses[0].target.size, {op: self.affine[op.byte_offset] for op in accesses}
        indexes = {}
        for op, (low, high) in self._bound_offsets(accesses, body):
            form = forms[op]
            if any(coefficient % word for coefficient in form.polynomial.terms.values()):
                indexes[op] = self._add_division(Opcode.UDIV, form.polynomial, size - 1, word)
                continue
            is_exact = (
                not form.no_wrap and max(map(abs, form.polynomial.compute_bounds())) < 1 << form.bits - 1
            )
            polynomial = Polynomial({monomial: c // word for monomial, c in form.polynomial.terms.items()})
            indexes[op] = WordIndex(polynomial, (low // word, high // word), is_exact)
        return indexes

    def _bound_offsets(self, accesses: Sequence[Op], body: Sequence[Op]) -> Iterator[tuple[Op, Interval]]:
        """Bound each offset by the accesses at a constant distance from it, which are in bounds too.

        If `a[0][x]` and `a[3][x]` both run and `a` has 4 rows, then `x` is within a row.
        """
        size, checks = accesses[0].target.size, dict(_iter_checks(body))
        groups: dict[object, dict[frozenset[Op], list[int]]] = defaultdict(lambda: defaultdict(list))
        for op in (op for op in accesses if not op.access.is_speculative):
            conditions, form = _list_conditions(op.predicate), self.affine[op.byte_offset]
            unchecked = conditions - checks.keys()
            needed = unchecked | {c for c in conditions - unchecked if not checks[c] <= unchecked}
            groups[form.base][frozenset(needed)].append(form.constant)
        for op in accesses:
            conditions, form = _list_conditions(op.predicate), self.affine[op.byte_offset]
            distances = [
                constant - form.constant
                for needed, constants in groups[form.base].items()
                if needed <= conditions
                for constant in constants
                if abs(constant - form.constant) < size
            ]
            low, high = -min([0, *distances]), size - 1 - max([0, *distances])
            yield op, (low, high) if low <= high else (0, size - 1)

    def divide_index(self, index: WordIndex, divisor: int) -> tuple[WordIndex, WordIndex]:
        """Return the quotient and the remainder."""
        polynomial, (low, high) = index.polynomial, index.bounds
        bounds = (low // divisor, high // divisor)
        if bounds[0] == bounds[1]:
            start = bounds[0] * divisor
            remainder = WordIndex(polynomial - start, (low - start, high - start), index.is_exact)
            return WordIndex(Polynomial.from_value(bounds[0]), bounds), remainder
        quotient = Polynomial({m: c // divisor for m, c in polynomial.terms.items() if m and not c % divisor})
        first, last = (polynomial - quotient * divisor).compute_bounds()
        if first // divisor == last // divisor and (index.is_exact or divisor.bit_count() == 1):
            quotient += first // divisor
            remainder = WordIndex(polynomial - quotient * divisor, (first % divisor, last % divisor))
            return WordIndex(quotient, bounds, index.is_exact), remainder
        return (
            self._add_division(Opcode.UDIV, polynomial, high, divisor),
            self._add_division(Opcode.UREM, polynomial, high, divisor),
        )

    def emit_polynomial(self, rewriter: Pass, polynomial: Polynomial) -> Op:
        b = rewriter.builder
        total = b.const(0, OFFSET_BITS)
        for monomial, coefficient in (term for term in polynomial.terms.items() if term[0]):
            term = b.const(1, OFFSET_BITS)
            for symbol in monomial:
                term = b.binary(Opcode.MUL, term, self._emit_symbol(rewriter, symbol))
            opcode = Opcode.ADD if coefficient > 0 else Opcode.SUB
            total = b.binary(opcode, total, b.binary(Opcode.MUL, term, abs(coefficient)))
        return b.binary(Opcode.ADD, total, polynomial.constant_term)

    def _emit_symbol(self, rewriter: Pass, symbol: Symbol) -> Op:
        b = rewriter.builder
        if symbol.op:
            return b.resize(rewriter[symbol.op], OFFSET_BITS, signed=symbol.op.width >= BITS)
        opcode, dividend, dividend_bits, divisor = self.divisions[symbol]
        value = b.slice(self.emit_polynomial(rewriter, dividend), 0, dividend_bits)
        return b.resize(b.binary(opcode, value, divisor), OFFSET_BITS)


def _iter_checks(body: Sequence[Op]) -> Iterator[tuple[Op, set[Op]]]:
    """Yield (condition, premises): unless a fault occurs, the condition holds if all the premises do."""
    for fault in (op for op in body if op.opcode is Opcode.FAULT):
        conditions = _list_conditions(fault.predicate)
        # A check's predicate is `premise & ~valid`.
        failure = fault.predicate.operands[-1] if fault.predicate.opcode is Opcode.AND else fault.predicate
        if failure.opcode is Opcode.NOT:
            for condition in _list_conditions(failure.operands[0]):
                yield condition, conditions - {failure}
