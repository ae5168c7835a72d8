"""Proves that an access is in bounds in every launch that meets some preconditions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from kern2hw.analysis.affine import AffineForm
from kern2hw.analysis.facts import Facts
from kern2hw.analysis.loop_nest import AccessFunction, IterationBound, LoopNestAnalysis, Scope
from kern2hw.analysis.polynomial import Polynomial, Symbol, SymbolKind
from kern2hw.analysis.preconditions import (
    NonNegative,
    Precondition,
    Preconditions,
    emit_polynomial,
    merge_preconditions,
)
from kern2hw.analysis.predicates import list_conditions, match_comparison
from kern2hw.analysis.range_analysis import count_trailing_zeros, get_type_bounds
from kern2hw.ir.attributes import LaunchFieldName
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import EFFECTS, Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.semantics import make_mask
from kern2hw.loopnest.expressions import walk_expressions

_MAX_SELECT_DEPTH, _MAX_WINDOW_SIZE = 3, 16
_MAX_CACHED_LOOPS = 16


def _list_select_leaves(op: Op, depth: int = _MAX_SELECT_DEPTH) -> list[Op]:
    if op.opcode is not Opcode.SELECT or not depth:
        return [op]
    return [leaf for arm in op.operands[1:] for leaf in _list_select_leaves(arm, depth - 1)]


def _prove_bound(
    scope: Scope, op: Op, bound: Polynomial, sign: int, depth: int = _MAX_SELECT_DEPTH
) -> Preconditions | None:
    """Prove `sign * (op - bound) >= 0` for the signed `op`, separately for each arm of a `select`."""
    if exact := scope.affine.compute_exact_value(op, is_signed=True):
        assume = exact.polynomial.is_launch_invariant and scope.affine.assume
        proof = scope.affine.facts.prove_nonnegative((exact.polynomial - bound) * sign, assume=assume)
        if proof is not None:
            return merge_preconditions(scope.preconditions, exact.preconditions, proof)
    if op.opcode is not Opcode.SELECT or not depth:
        return None
    proofs = []
    for condition, arm in (
        (op.condition, op.true_value),
        (Op(Opcode.NOT, (op.condition,), 1), op.false_value),
    ):
        if (proof := _prove_bound(scope.add_predicate(condition), arm, bound, sign, depth - 1)) is None:
            return None
        proofs.append(proof)
    return merge_preconditions(*proofs)


def _add_clamp_bounds(scope: Scope, offset: AffineForm) -> Scope:
    """Add the launch-invariant limits of each `min`, `max` and `clamp` in `offset` to `scope`."""
    for symbol in offset.polynomial.symbols:
        op, value = symbol.op, Polynomial.from_value(symbol)
        if op is None or op.opcode is not Opcode.SELECT or value.is_launch_invariant:
            continue
        exact = scope.affine.compute_exact_value(op, is_signed=True)
        if exact is None or exact.polynomial != value:
            continue
        for leaf in _list_select_leaves(op):
            limit = scope.affine.compute_exact_value(leaf, is_signed=True)
            for sign in (1, -1) if limit and limit.polynomial.is_launch_invariant else ():
                assert limit
                if (proof := _prove_bound(scope, op, limit.polynomial, sign)) is not None:
                    scope = scope.add_inequalities([(value - limit.polynomial) * sign], proof)
    return scope


def _remove_unrelated_guards(scope: Scope, offset: AffineForm) -> Scope:
    """Keep only the facts about the symbols of `offset`, and of the bounds of their loops.

    The prover would bound `dy` by a guard `y + dy < height`, and ask for a larger buffer than `w[dy]` needs.
    """
    related = set(offset.polynomial.symbols)
    for level in reversed(scope.levels):
        if level.index in related:
            related.update(symbol for inequality in level.inequalities for symbol in inequality.symbols)
    facts = Facts(
        fact
        for fact in scope.affine.facts.inequalities
        if all(symbol in related or symbol.kind is SymbolKind.LAUNCH for symbol in fact.symbols)
    )
    return replace(scope, affine=scope.affine.copy_with_facts(facts))


def emit_last_iteration(b: Builder, bound: IterationBound) -> Op:
    """Emit `span // step`, for a launch-invariant span that is not negative and a constant step."""
    span = emit_polynomial(b, bound.span)
    return b.binary(Opcode.UDIV, b.slice(span, 0, span.width - 1), bound.step.constant_term)


@lru_cache(_MAX_CACHED_LOOPS)
def _make_last_iteration(bound: IterationBound) -> Polynomial:
    """Return a symbol for the launch value `span // step`, which is shared by the accesses of one loop."""
    quotient, step = emit_last_iteration(Builder(), bound), bound.step.constant_term
    return Polynomial.from_value(Symbol(SymbolKind.LAUNCH, 0, 0, make_mask(quotient.width) // step, quotient))


def _round_loop_bounds(scope: Scope) -> Scope:
    """Bound each loop with a step above 1 by its last iteration, rather than by its limit.

    With `t < n` and `t += 16`, the prover would ask for `n + 15` elements in `a[t + k]`.
    """
    facts = list(scope.affine.facts.inequalities)
    for level in scope.levels:
        iteration = Polynomial.from_value(level.index) - level.origin
        for bound in level.bounds:
            fact = (bound.span - bound.step * iteration).normalize_inequality()
            is_inexact = (bound.step.constant or 0) > 1 and abs(
                fact.get_coefficient(level.index).constant_term
            ) > 1
            if is_inexact and bound.span.is_launch_invariant and fact in facts:
                facts[facts.index(fact)] = _make_last_iteration(bound) - iteration
    return replace(scope, affine=scope.affine.copy_with_facts(Facts(facts)))


def _add_range_checks(scope: Scope, guards: Sequence[Op]) -> Scope:
    """Add the facts of each guard like `(uint)(x - 1) < width`."""
    for comparison in filter(None, map(match_comparison, guards)):
        if comparison.opcode is Opcode.ULT and not comparison.is_negated:
            value, limit = (scope.affine.compute_exact_value(op, is_signed=True) for op in comparison[1:3])
            if value and limit and limit.polynomial.is_launch_invariant:
                proof = scope.affine.facts.prove_nonnegative(limit.polynomial, assume=scope.affine.assume)
                if proof is not None:
                    facts = [value.polynomial, limit.polynomial - value.polynomial - 1]
                    scope = scope.add_inequalities(facts, value.preconditions + limit.preconditions + proof)
    return scope


def _may_need_guard(scope: Scope, guards: Sequence[Op], offset: Polynomial) -> bool:
    """Return whether a guard that is not an inequality may be what keeps `offset` in bounds.

    Examples are `x != width - 1` before `a[x + 1]`, and `bias != NULL`. A proof without it would ask for a
    larger buffer than correct launches have.
    """
    strides = [offset.get_coefficient(s) for s in offset.symbols if s.kind is not SymbolKind.LAUNCH]
    is_shifted = len(set(strides)) < len(strides) or any(
        Polynomial({monomial: 1}).is_launch_invariant for monomial in offset.terms
    )
    short_loops = [level.source for level in scope.levels if level.max_iteration < _MAX_WINDOW_SIZE]
    window_counters = {phi for loop in short_loops if isinstance(loop, Loop) for phi in loop.phis}
    for guard in guards:
        comparison, sources = match_comparison(guard), list(walk_expressions([guard]))
        if comparison is None or comparison.opcode is Opcode.EQ:
            counters = {op for op in sources if op.opcode in (Opcode.PHI, Opcode.WORK_ITEM)}
            is_data = any(op.opcode in EFFECTS for op in sources)
            if not is_data and (
                not counters or ((is_shifted or not comparison) and counters - window_counters)
            ):
                return True
    return False


def _fails_without_offset(condition: Precondition) -> bool:
    """Return whether `condition` can hold only in a launch that has a global offset."""
    if not isinstance(condition, NonNegative):
        return False
    offsets = [
        symbol
        for symbol in condition.polynomial.symbols
        if symbol.op and symbol.op.opcode is Opcode.LAUNCH
        if symbol.op.launch_field.name is LaunchFieldName.GLOBAL_OFFSET
    ]
    coefficients = [
        c for monomial, c in condition.polynomial.terms.items() if set(monomial).isdisjoint(offsets)
    ]
    return bool(offsets and coefficients) and max(coefficients) < 0


def _prove_no_overflow(scope: Scope, overflow: Op) -> Preconditions | None:
    """Prove that a pointer's `overflow` is 0. It tests that each 64-bit index equals its own low bits."""
    if overflow.constant is not None:
        return None if overflow.constant else ()
    proofs = []
    for condition in list_conditions(Op(Opcode.NOT, (overflow,), 1)):
        comparison = match_comparison(condition)
        if comparison is None or comparison.opcode is not Opcode.EQ or comparison.is_negated:
            return None
        extended, index = sorted(comparison[1:3], key=lambda op: op.opcode is not Opcode.SEXT)
        low_bits = extended.operands[0] if extended.opcode is Opcode.SEXT else extended
        if low_bits.opcode is not Opcode.SLICE or low_bits.low_bit or low_bits.operands[0] is not index:
            return None
        exact = scope.affine.compute_exact_value(index, is_signed=True)
        low, high = get_type_bounds(low_bits.width, is_signed=True)
        goals = (exact.polynomial - low, -exact.polynomial + high) if exact else ()
        proof = scope.affine.facts.prove_nonnegative(*goals, assume=scope.affine.assume)
        if exact is None or proof is None:
            return None
        proofs += [exact.preconditions, proof]
    return merge_preconditions(*proofs)


def is_limited_by_data(function: AccessFunction) -> bool:
    """Return whether a guard such as `i < count[0]` limits an index of the access. No precondition can."""
    indices = {symbol for symbol in function.offset.polynomial.symbols if symbol.kind is SymbolKind.INDEX}
    return any(
        not indices.isdisjoint(fact.symbols)
        and any(symbol.kind is SymbolKind.VALUE for symbol in fact.symbols)
        for fact in function.guarded_scope.affine.facts.inequalities
    )


def prove_in_bounds(nest: LoopNestAnalysis, access: Op, address_bits: int) -> Preconditions | None:
    """Return preconditions under which `access` never faults, or None. It must not be bounds-checked yet.

    An offset that depends on loaded data is proven only if the range of that data is small.
    """
    function, target = nest.get_access_function(access), access.target
    offset = function.offset
    zeros = min(offset.base_zeros, count_trailing_zeros(offset.constant, offset.bits))
    if 1 << zeros < access.access.align:
        return None
    loops = [level.source for level in function.scope.levels if isinstance(level.source, Loop)]
    guards = [guard for op in (*loops, access) for guard in list_conditions(op.predicate)]
    if target.argument is not None and _may_need_guard(function.scope, guards, offset.polynomial):
        return None
    scope = _add_clamp_bounds(_add_range_checks(function.guarded_scope, guards), offset)
    scope = _round_loop_bounds(_remove_unrelated_guards(scope, offset))
    exact = scope.affine.compute_exact_form(offset, access.byte_offset.width, is_signed=True)
    if exact is None or (no_overflow := _prove_no_overflow(scope, access.offset_overflow)) is None:
        return None
    size = Polynomial.from_value(target.size)
    if target.argument is not None:
        bits = address_bits + 1 if target.is_buffer else target.size.bit_length()
        size = nest.get_launch_value(LaunchFieldName.SIZE, target.argument, bits)
    proof = scope.affine.facts.prove_nonnegative(
        exact.polynomial, size - exact.polynomial - function.size, assume=nest.assume
    )
    if proof is None or any(map(_fails_without_offset, proof)):
        return None
    return merge_preconditions(scope.preconditions, exact.preconditions, no_overflow, proof)
