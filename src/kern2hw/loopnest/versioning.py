"""Loop versioning: a fast version that runs if launch preconditions hold, and the original as a fallback."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from kern2hw.analysis.facts import Facts
from kern2hw.analysis.polynomial import Monomial, Polynomial, Symbol, SymbolKind
from kern2hw.analysis.preconditions import (
    NonNegative,
    Precondition,
    emit_launch_symbol,
    emit_polynomial,
    emit_preconditions,
    merge_preconditions,
)
from kern2hw.ir.attributes import LoopRole
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.rewrite import Rewriter
from kern2hw.ir.semantics import make_mask
from kern2hw.loopnest.serial_products import emit_serial_products

_MIN_TERM_BITS = 24


def _count_variable_terms(polynomial: Polynomial) -> int:
    return sum(map(bool, polynomial.terms))


class _LaunchCheck:
    """Evaluates inequalities in narrow arithmetic. A launch fails if a term needs more than `bits` bits."""

    def __init__(self, b: Builder, inequalities: Sequence[Polynomial], bits: int) -> None:
        self.b, self.bits = b, bits
        self.conditions: list[Op] = []
        self.factors = {s for p in inequalities for term in p.terms if len(term) > 1 for s in term}
        self.terms: dict[Monomial, Symbol] = {}  # a narrow symbol for each product and each factor
        self.values: dict[Symbol, Op] = {}
        required = [p for p in inequalities if self._narrow_inequality(p).compute_bounds()[0] < 0]
        signs = [Polynomial.from_value(s) for s in sorted(self.factors, key=lambda s: s.rank)]
        for inequality in sorted(required, key=_count_variable_terms, reverse=True):
            other_inequalities = [other for other in required if other is not inequality]
            if Facts([*signs, *other_inequalities]).prove_nonnegative(inequality) is not None:
                required = other_inequalities
        self.inequalities = [self._narrow_inequality(p) for p in required]

    def _get_term(self, monomial: Monomial) -> Symbol:
        if monomial not in self.terms:
            low, high = 0, make_mask(self.bits)
            if len(monomial) > 1:
                self._get_term(monomial[:-1])
                self._get_term(monomial[-1:])
            else:
                symbol = monomial[0]
                low, high = 0 if symbol in self.factors else max(symbol.low, ~high), min(symbol.high, high)
                low = min(low, 0)
            self.terms[monomial] = Symbol(SymbolKind.LAUNCH, 0, low, max(high, 1))
        return self.terms[monomial]

    def _narrow_inequality(self, polynomial: Polynomial) -> Polynomial:
        if _count_variable_terms(polynomial) == 1 and len(polynomial.leading_monomial) == 1:
            return polynomial  # one comparison with a constant
        return Polynomial({(self._get_term(m),) if m else (): c for m, c in polynomial.terms.items()})

    def _emit_factor(self, symbol: Symbol, term: Symbol) -> None:
        b = self.b
        value = emit_launch_symbol(b, symbol)
        wide = b.resize(value, max(value.width, self.bits) + 2, signed=symbol.low < 0)
        narrow = self.values[term] = b.slice(wide, 0, self.bits + (term.low < 0))
        self.conditions.append(b.binary(Opcode.EQ, b.resize(narrow, wide.width, signed=term.low < 0), wide))

    def _emit_products(self, monomials: Sequence[Monomial]) -> None:
        pairs = [(self.values[self.terms[m[:-1]]], self.values[self.terms[m[-1:]]]) for m in monomials]
        for monomial, (product, is_exact) in zip(monomials, emit_serial_products(self.b, pairs), strict=True):
            self.values[self.terms[monomial]] = product
            self.conditions.append(is_exact)

    def emit_condition(self) -> Op:
        b = self.b
        for monomial, term in self.terms.items():
            if len(monomial) == 1:
                self._emit_factor(monomial[0], term)
        for degree in range(2, max(map(len, self.terms), default=0) + 1):
            self._emit_products([monomial for monomial in self.terms if len(monomial) == degree])
        for inequality in self.inequalities:
            value = emit_polynomial(
                b, inequality, lambda _, s: self.values.get(s) or emit_launch_symbol(b, s)
            )
            self.conditions.append(b.invert(b.binary(Opcode.SLT, value, 0)))
        return b.all_of(*self.conditions)


def make_precondition(condition: Op) -> Precondition:
    """Return the precondition that the bit `condition`, which depends only on launch fields, is 1."""
    return NonNegative(Polynomial.from_value(Symbol(SymbolKind.LAUNCH, 0, 0, 1, condition)) - 1)


def emit_launch_check(b: Builder, preconditions: Iterable[Precondition], address_bits: int) -> Op:
    """Emit one bit that is 1 only if all `preconditions` hold. `b` must be at the top level of a kernel.

    Products take about 30 cycles for each degree above 1, and no multiplier. The bit is also 0 if a factor
    is negative, or if a term is so large that it cannot be an index into the memory.
    """
    merged = merge_preconditions(preconditions)
    inequalities = [p.polynomial for p in merged if isinstance(p, NonNegative)]
    are_distinct = emit_preconditions(b, (p for p in merged if not isinstance(p, NonNegative)), address_bits)
    check = _LaunchCheck(b, inequalities, max(address_bits + 1, _MIN_TERM_BITS))
    return b.all_of(are_distinct, check.emit_condition())


def version_loop(
    rewriter: Rewriter, loop: Loop, condition: Op, emit_fast_version: Callable[[Op], Sequence[Op]]
) -> list[Op]:
    """Emit both versions of `loop`, and return the values of its outputs. Call it from `rewrite_loop`.

    `emit_fast_version` takes its entry predicate and returns its outputs. It may mark accesses `in_bounds`.
    The fallback is a copy of `loop` that runs if `condition` is 0, with no lanes and no interleaving.
    """
    b, outer_predicate = rewriter.builder, rewriter.predicate
    fast_outputs = emit_fast_version(b.all_of(rewriter.get_entry_predicate(loop), condition))
    b.loc, start = loop.location, len(b.body)
    rewriter.predicate = b.all_of(outer_predicate, b.invert(condition))
    fallback_outputs = Rewriter.rewrite_loop(rewriter, loop)
    rewriter.predicate = outer_predicate
    for copy in walk_ops(b.body[start:]):
        if isinstance(copy, Loop):
            copy.info = replace(copy.info, unroll=1, max_interleaving=1, role=LoopRole.FALLBACK)
    return [b.select(condition, *pair) for pair in zip(fast_outputs, fallback_outputs, strict=True)]
