"""Numbers that carry the polynomial in a launch's parameters from which they were computed."""

from collections.abc import Mapping
from math import floor, log10, prod

type Monomial = tuple[tuple[str, int], ...]  # (parameter, exponent), sorted by parameter
type Terms = Mapping[Monomial, float]

_MIN_TERM_FRACTION = 0.04  # of the total, for a term to be printed
_SMALL_SIZE = 32  # terms of a lower degree are printed if they matter when each parameter has this value
_MAX_TERMS = 5
_ROUNDING_ERROR = 0.02  # of a printed coefficient


def _multiply_monomials(left: Monomial, right: Monomial) -> Monomial:
    exponents = dict(left)
    for name, exponent in right:
        exponents[name] = exponents.get(name, 0) + exponent
    return tuple(sorted(item for item in exponents.items() if item[1]))


def get_terms(number: float) -> Terms:
    return number.terms if isinstance(number, Formula) else {(): number} if number else {}


class Formula(float):
    """A value at one launch, and `terms` that approximate it at similar launches.

    Comparisons use the value, so `max` selects the formula that applies to that launch.
    """

    terms: Terms

    def __new__(cls, value: float, terms: Terms) -> Formula:
        formula = super().__new__(cls, value)
        formula.terms = {monomial: factor for monomial, factor in terms.items() if abs(factor) > 1e-12}
        return formula

    def __add__(self, other: float) -> Formula:
        terms = dict(self.terms)
        for monomial, factor in get_terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Formula(float(self) + float(other), terms)

    def __mul__(self, other: float) -> Formula:
        terms: dict[Monomial, float] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in get_terms(other).items():
                monomial = _multiply_monomials(left, right)
                terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
        return Formula(float(self) * float(other), terms)

    def __neg__(self) -> Formula:
        return self * -1

    def __sub__(self, other: float) -> Formula:
        return self + -other

    def __rsub__(self, other: float) -> Formula:
        return -self + other

    def __truediv__(self, other: float) -> Formula:
        return self * _compute_reciprocal(other)

    def __rtruediv__(self, other: float) -> Formula:
        return _compute_reciprocal(self) * other

    __radd__, __rmul__ = __add__, __mul__


def _compute_reciprocal(number: float) -> Formula:
    """A sum of several terms has no polynomial reciprocal, so it is taken to be a constant."""
    if len(terms := get_terms(number)) != 1:
        return Formula(1 / float(number), {(): 1 / float(number)})
    ((monomial, factor),) = terms.items()
    return Formula(1 / float(number), {tuple((name, -exponent) for name, exponent in monomial): 1 / factor})


def create_parameter(name: str, value: float) -> Formula:
    return Formula(value, {((name, 1),): 1})


def replace_value(number: float, value: float) -> float:
    """Return `number` with the constant term that makes it equal `value`, as after rounding."""
    return number + (value - float(number))


def list_parameters(number: float) -> list[str]:
    return sorted({name for monomial in get_terms(number) for name, _ in monomial})


def _get_degree(monomial: Monomial) -> int:
    return sum(exponent for _, exponent in monomial)


def _round_significant(value: float, digits: int) -> float:
    return round(value, digits - 1 - floor(log10(abs(value))))


def simplify_terms(number: float, values: Mapping[str, float]) -> Terms:
    """Return the significant terms of `number` with rounded coefficients, highest degree first.

    `values` has the value of each parameter at the launch of `number`.
    """
    terms, fractions = get_terms(number), dict[Monomial, float]()
    for limit in (float("inf"), _SMALL_SIZE):
        sizes = {
            monomial: abs(factor) * prod(max(min(abs(values[name]), limit), 1) ** e for name, e in monomial)
            for monomial, factor in terms.items()
        }
        for monomial, size in sizes.items():
            fractions[monomial] = max(fractions.get(monomial, 0), size / sum(sizes.values()))
    ranked = sorted(terms, key=lambda monomial: -fractions[monomial])[:_MAX_TERMS]
    significant = sorted(
        (m for m in ranked if fractions[m] >= _MIN_TERM_FRACTION), key=lambda m: (not m, -_get_degree(m))
    )
    return {monomial: _round_coefficient(terms[monomial]) for monomial in significant}


def _round_coefficient(factor: float) -> float:
    """Round to an integer or its reciprocal if one is near, and otherwise to two digits."""
    magnitude = abs(factor)
    nearest = round(magnitude) if magnitude >= 1 else 1 / round(1 / magnitude)
    if abs(nearest - magnitude) <= _ROUNDING_ERROR * magnitude:
        return nearest if factor > 0 else -nearest
    return _round_significant(factor, 2)


def _format_term(monomial: Monomial, magnitude: float) -> str:
    factors = [name for name, exponent in monomial for _ in range(exponent)]
    divisors = [name for name, exponent in monomial for _ in range(-exponent)]
    if factors and magnitude < 1 and abs(1 / magnitude - round(1 / magnitude)) < 1e-6:
        divisors.insert(0, f"{1 / magnitude:,.0f}")
    elif magnitude != 1 or not factors:
        factors.insert(0, f"{magnitude:,.0f}" if magnitude >= 10 else f"{magnitude:.2g}")
    return " / ".join([" * ".join(factors), *divisors])


def format_terms(terms: Terms) -> str:
    """Return text such as `n * m / 8 + 24`."""
    text = " ".join(
        f"{'-' if factor < 0 else '+'} {_format_term(monomial, abs(factor))}"
        for monomial, factor in terms.items()
    )
    return text.removeprefix("+ ") or "0"
