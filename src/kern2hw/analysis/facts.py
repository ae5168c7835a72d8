"""Proves polynomial inequalities from known ones, by eliminating symbols from the innermost outwards."""

from collections.abc import Iterable, Iterator

from kern2hw.analysis.polynomial import Polynomial, Symbol
from kern2hw.analysis.preconditions import NonNegative, Preconditions, merge_preconditions
from kern2hw.ir.attributes import LaunchField, LaunchFieldName

_MAX_STEPS, _MAX_ASSUMING_STEPS = 48, 400  # of one proof; each stride that is assumed positive takes more
_TYPICAL_SIZE = 8  # a precondition that keeps the launch's values below this would rarely hold


class Facts:
    """Polynomials that are not negative at some point of a kernel, besides the interval of each symbol."""

    def __init__(self, inequalities: Iterable[Polynomial] = ()) -> None:
        informative = (fact.normalize_inequality() for fact in inequalities if fact.compute_bounds()[0] < 0)
        self.inequalities = tuple(dict.fromkeys(informative))
        self._by_symbol: dict[Symbol | None, list[Polynomial]] = {}
        for fact in reversed(self.inequalities):  # the latest is from the innermost condition
            self._by_symbol.setdefault(fact.innermost_symbol, []).append(fact)
        self._steps_left = 0

    def add_inequalities(self, inequalities: Iterable[Polynomial]) -> Facts:
        added = tuple(inequalities)
        return Facts(self.inequalities + added) if added else self

    def prove_nonnegative(self, *goals: Polynomial, assume: bool = False) -> Preconditions | None:
        """Return the preconditions under which no goal is negative, or None if no proof is found.

        Without `assume`, there are no preconditions.
        """
        proofs = []
        for goal in goals:
            for may_assume in (False, True)[: 1 + assume]:
                self._steps_left = _MAX_ASSUMING_STEPS if may_assume else _MAX_STEPS
                if (proof := self._prove(goal, may_assume)) is not None:
                    break
            if proof is None:
                return None
            proofs.append(proof)
        return merge_preconditions(*proofs)

    def _prove(self, goal: Polynomial, assume: bool) -> Preconditions | None:
        low, high = goal.compute_bounds()
        if low >= 0:
            return ()
        self._steps_left -= 1
        if high < 0 or self._steps_left < 0:
            return None
        goal = goal.normalize_inequality()
        if assume and goal.is_launch_invariant:
            if self._prove(goal, False) is not None:
                return ()
            return (NonNegative(goal),) if _is_plausible(goal) else None
        for multiplier, weaker_goal in self._eliminate_symbol(goal):
            sign_proof = self._prove(multiplier, assume)
            if sign_proof is not None and (proof := self._prove(weaker_goal, assume)) is not None:
                return sign_proof + proof
        return None

    def _eliminate_symbol(self, goal: Polynomial) -> Iterator[tuple[Polynomial, Polynomial]]:
        """Yield pairs that prove `goal` if neither is negative, of lower degree in its innermost symbol."""
        symbol = goal.innermost_symbol
        assert symbol
        coefficient, value = goal.get_coefficient(symbol), Polynomial.from_value(symbol)
        for fact in (*self._by_symbol.get(symbol, ()), value - symbol.low, -value + symbol.high):
            fact_coefficient = fact.get_coefficient(symbol)
            if (divisor := fact_coefficient.constant) is not None:
                multiplier = coefficient * (1 if divisor > 0 else -1)
                if multiplier.constant is None or multiplier.constant > 0:
                    yield multiplier, goal * abs(divisor) - multiplier * fact
            else:
                multiplier, remainder = divmod(coefficient, fact_coefficient)
                if not remainder.terms:
                    yield multiplier, goal - multiplier * fact


def _is_global_offset(symbol: Symbol) -> bool:
    launch_field = symbol.op and symbol.op.attribute
    return isinstance(launch_field, LaunchField) and launch_field.name == LaunchFieldName.GLOBAL_OFFSET


def _is_plausible(condition: Polynomial) -> bool:
    """Return whether `condition` may hold in an ordinary launch, whose global offset is 0."""
    condition = condition.substitute(lambda s: Polynomial.from_value(0 if _is_global_offset(s) else s))
    can_grow = any(coefficient > 0 for monomial, coefficient in condition.terms.items() if monomial)
    return can_grow or condition.evaluate(lambda _: _TYPICAL_SIZE) >= 0
