"""Fourier-Motzkin elimination, which bounds one symbol in a system of inequalities."""

from collections import Counter
from collections.abc import Iterable

from kern2hw.analysis.polynomial import Monomial, Polynomial, Symbol, bound_monomial

_MAX_COMBINATIONS = 100  # for one variable; beyond it, its inequalities are dropped


def project_inequalities(inequalities: Iterable[Polynomial], symbol: Symbol | None) -> tuple[int, int] | None:
    """Return bounds on `symbol` where no inequality is negative, or None if no integer point is such.

    Each product of symbols counts as an independent variable. Without `symbol`, the bounds are (0, 0).
    """
    system = list(inequalities)
    variables = dict.fromkeys(monomial for inequality in system for monomial in inequality.terms if monomial)
    for monomial in variables:
        low, high = bound_monomial(monomial)
        system += [Polynomial({monomial: 1, (): -low}), Polynomial({monomial: -1, (): high})]
    remaining = [monomial for monomial in variables if monomial != (symbol,)]
    while True:
        system = _keep_strongest(system)
        if any(inequality.constant is not None and inequality.constant < 0 for inequality in system):
            return None
        if not remaining:
            break
        signs = Counter(
            (monomial, c > 0) for inequality in system for monomial, c in inequality.terms.items()
        )
        variable = min(remaining, key=lambda monomial: signs[monomial, True] * signs[monomial, False])
        remaining.remove(variable)
        system = _eliminate_variable(system, variable)
    if symbol is None:
        return 0, 0
    low = max([symbol.low, *(-p.constant_term for p in system if p.terms.get((symbol,), 0) > 0)])
    high = min([symbol.high, *(p.constant_term for p in system if p.terms.get((symbol,), 0) < 0)])
    return (low, high) if low <= high else None


def _keep_strongest(system: list[Polynomial]) -> list[Polynomial]:
    strongest: dict[frozenset[tuple[Monomial, int]], Polynomial] = {}
    for inequality in map(Polynomial.normalize_inequality, system):
        key = frozenset(term for term in inequality.terms.items() if term[0])
        if key not in strongest or inequality.constant_term < strongest[key].constant_term:
            strongest[key] = inequality
    return list(strongest.values())


def _eliminate_variable(system: list[Polynomial], variable: Monomial) -> list[Polynomial]:
    lower, upper = ([p for p in system if p.terms.get(variable, 0) * sign > 0] for sign in (1, -1))
    independent = [inequality for inequality in system if variable not in inequality.terms]
    if len(lower) * len(upper) > _MAX_COMBINATIONS:
        return independent
    return independent + [
        (a * -b.terms[variable]).add_scaled(b, a.terms[variable]) for a in lower for b in upper
    ]
