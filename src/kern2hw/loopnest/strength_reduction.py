"""Strength reduction of the addresses of tiled nests and their fallbacks, so that they need no multiplier."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from kern2hw.analysis.affine import BITS, AffineAnalysis, make_symbol
from kern2hw.analysis.induction import find_induction_variables
from kern2hw.analysis.polynomial import Monomial, Polynomial, Symbol, SymbolKind
from kern2hw.analysis.preconditions import emit_launch_symbol
from kern2hw.analysis.range_analysis import PhiInfo, get_phi_facts, make_full_range
from kern2hw.ir.attributes import LoopRole
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter
from kern2hw.loopnest.expressions import walk_expressions
from kern2hw.loopnest.serial_products import emit_serial_products

_MIN_COUNTER_BITS = 4  # a product with a narrower counter is a few adders
_LAUNCH_DEPTH = -1


def _split_monomial(monomial: Monomial) -> tuple[Monomial, Monomial]:
    """Return the launch-invariant symbols of `monomial`, and the others."""
    count = sum(symbol.kind is SymbolKind.LAUNCH for symbol in monomial)
    return monomial[:count], monomial[count:]


class _AddressAnalysis:
    """Finds the `roots` to rewrite, and the `products` and `running_sums` that they need."""

    def __init__(self, kernel: Kernel) -> None:
        self.depths: dict[Op, int] = {}
        self.counters: dict[Op, tuple[Op, Op]] = {}  # the init and the next value, by phi
        self.selects: set[Op] = set()  # those that a product is distributed over
        self._compute_depths(kernel.body, 0)
        self.affine = AffineAnalysis(get_symbol=cache(self._make_symbol))
        self.products: dict[Monomial, None] = {}
        self.running_sums: dict[Op, dict[Monomial, None]] = defaultdict(dict)  # the factors, by phi
        offsets = [
            op.byte_offset
            for loop in walk_ops(kernel.body)
            if isinstance(loop, Loop) and loop.info.role
            for op in loop.body
            if op.opcode in MEMORY and op.target.is_buffer
        ]
        effects = {op for op in self.depths if op.opcode in EFFECTS}
        self.roots = {
            op: self.affine[op].polynomial
            for op in walk_expressions(offsets, effects)
            if op.width == BITS <= self.affine[op].bits
            and any(len(monomial) > 1 for monomial in self.affine[op].polynomial.terms)
        }
        self._visited: set[Monomial] = set()
        for polynomial in self.roots.values():
            self._require_terms(polynomial)

    def _compute_depths(self, body: Sequence[Op], depth: int) -> None:
        for op in body:
            operand_depths = (self.depths.get(operand, _LAUNCH_DEPTH) for operand in op.operands)
            self.depths[op] = depth if op.opcode in EFFECTS else max(operand_depths, default=depth)
            if isinstance(op, Loop):
                self.depths.update(dict.fromkeys(op.phis, depth + 1))
                self._add_counters(op)
                self._compute_depths(op.body, depth + 1)

    def _add_counters(self, loop: Loop) -> None:
        variables = find_induction_variables(loop) if loop.info.role is LoopRole.FALLBACK else {}
        for phi, init, next_value in zip(loop.phis, loop.inits, loop.next_values, strict=True):
            is_generated = loop.info.role not in (None, LoopRole.FALLBACK) and _is_counter_update(
                phi, next_value
            )
            if phi.width >= (_MIN_COUNTER_BITS if is_generated else BITS) and (
                is_generated or phi in variables
            ):
                self.counters[phi] = init, next_value

    def _make_symbol(self, op: Op) -> Polynomial:
        depth = self.depths.get(op, _LAUNCH_DEPTH)
        kind = SymbolKind.LAUNCH if depth == _LAUNCH_DEPTH else SymbolKind.VALUE
        return Polynomial.from_value(make_symbol(op, None, kind, max(depth, 0)))

    def get_polynomial(self, op: Op) -> Polynomial:
        """Return `op` modulo 2**BITS. A narrower one is the value of a counter, and does not wrap."""
        return Polynomial.from_value(op.value) if op.constant is not None else self.affine[op].polynomial

    def list_sources(self, op: Op) -> Iterator[Op]:
        """Yield the values that define a counter or a distributed `select`."""
        yield from self.counters[op] if op in self.counters else op.operands[1:]

    def _require_terms(self, polynomial: Polynomial, *, in_counter: bool = False) -> None:
        for monomial in polynomial.terms:
            if monomial in self._visited:
                continue
            self._visited.add(monomial)
            factors, variants = _split_monomial(monomial)
            self.products.update(dict.fromkeys(factors[:count] for count in range(2, len(factors) + 1)))
            if not factors or len(variants) != 1 or (op := variants[0].op) is None:
                continue
            if op in self.counters:
                self.running_sums[op][factors] = None
            elif op.opcode is Opcode.SELECT and (op.width >= BITS or in_counter):
                self.selects.add(op)
            else:
                continue
            for source in self.list_sources(op):
                terms = self.get_polynomial(source) * Polynomial({factors: 1})
                self._require_terms(terms, in_counter=op.width < BITS)


def _is_counter_update(phi: Op, value: Op) -> bool:
    """Return whether `value` selects among `phi`, `phi + 1` and 0, as the next value of a `Counter` does."""
    if value.opcode is Opcode.SELECT:
        return all(_is_counter_update(phi, arm) for arm in value.operands[1:])
    is_increment = value.opcode is Opcode.ADD and value.operands[0] is phi and value.operands[1].constant == 1
    return is_increment or value is phi or value.constant == 0


class _StrengthReduction(Rewriter):
    def __init__(self, analysis: _AddressAnalysis) -> None:
        super().__init__(Builder(fold_floats=False))
        self.analysis = analysis
        self.products: dict[Monomial, Op] = {}
        self.running_sums: dict[tuple[Op, Monomial], Op] = {}

    def emit_launch_products(self) -> None:
        for degree in range(2, max(map(len, self.analysis.products), default=0) + 1):
            monomials = [monomial for monomial in self.analysis.products if len(monomial) == degree]
            pairs = [(self._emit_factors(m[:-1]), self._emit_factors(m[-1:])) for m in monomials]
            results = emit_serial_products(self.builder, pairs)
            self.products.update(zip(monomials, (product for product, _ in results), strict=True))

    def _emit_symbol(self, symbol: Symbol) -> Op:
        assert symbol.op
        b = self.builder
        value = emit_launch_symbol(b, symbol) if symbol.kind is SymbolKind.LAUNCH else self[symbol.op]
        return b.resize(value, BITS)

    def _emit_factors(self, factors: Monomial) -> Op:
        return self.products[factors] if len(factors) > 1 else self._emit_symbol(factors[0])

    def _emit_scaled(self, op: Op, factors: Monomial) -> Op:
        return self._emit_sum(self.analysis.get_polynomial(op) * Polynomial({factors: 1}))

    def _emit_monomial(self, monomial: Monomial) -> Op:
        b, (factors, variants) = self.builder, _split_monomial(monomial)
        if factors and len(variants) == 1 and (op := variants[0].op):
            if (op, factors) in self.running_sums:
                return self.running_sums[op, factors]
            if op in self.analysis.selects:
                return b.select(self[op.condition], *(self._emit_scaled(a, factors) for a in op.operands[1:]))
        values = [*([self._emit_factors(factors)] if factors else []), *map(self._emit_symbol, variants)]
        return b.emit_tree(Opcode.MUL, values)

    def _emit_sum(self, polynomial: Polynomial) -> Op:
        """Add the terms of outer loops first, so that their sum is hoisted as one value."""
        b = self.builder
        total = b.const(0, BITS)
        for monomial in sorted(filter(None, polynomial.terms), key=lambda monomial: monomial[-1].rank):
            coefficient = polynomial.terms[monomial]
            term = b.binary(Opcode.MUL, self._emit_monomial(monomial), abs(coefficient))
            total = b.binary(Opcode.ADD if coefficient > 0 else Opcode.SUB, total, term)
        return b.binary(Opcode.ADD, total, polynomial.constant_term)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        polynomial = self.analysis.roots.get(op)
        return super().rewrite_op(op, args) if polynomial is None else self._emit_sum(polynomial)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b, counters = self.builder, self.analysis.counters
        keys = [(phi, factors) for phi in loop.phis for factors in self.analysis.running_sums[phi]]
        inits = [self._emit_scaled(counters[phi][0], factors) for phi, factors in keys]
        new = self.open_loop_copy(loop)
        next_values = self.copy_phis(loop, new)
        for (phi, factors), init in zip(keys, inits, strict=True):
            running_sum = self.running_sums[phi, factors] = b.phi(new, init)
            if (facts := get_phi_facts(phi)) and facts.stride_estimate == 0:
                running_sum.attribute = PhiInfo(make_full_range(BITS), 0, is_predefined=True)
        self.copy_body(loop.body)
        sums = [self._emit_scaled(counters[phi][1], factors) for phi, factors in keys]
        return self.close_loop_copy(loop, new, next_values, sums)


def reduce_address_strength(kernel: Kernel) -> Kernel:
    """Replace the products in the addresses of generated loops and fallback loops.

    A counter times a launch value becomes a running sum, and so does a clamped counter, in each arm of its
    `select`. A product of launch values is computed once, serially, at the start of the kernel.

    for (i = first; ...; i++) a[i * n]   ->   for (i = first, row = first * n; ...; i++, row += n) a[row]
    """
    rewriter = _StrengthReduction(_AddressAnalysis(kernel))
    rewriter.builder.loc = kernel.location
    rewriter.emit_launch_products()
    return rewriter.run(kernel)
