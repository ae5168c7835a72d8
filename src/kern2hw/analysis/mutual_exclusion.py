"""Proves that two predicates are never true together, as in the branches of an `if` or a `switch`."""

from itertools import islice
from typing import NamedTuple

from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op

_MAX_CONSTRAINTS = 64  # for one predicate; the most recent ones are kept


class _ValueSet(NamedTuple):
    """The integers in `values`, or if `is_complement` all the others."""

    values: frozenset[int]
    is_complement: bool = False

    def invert(self) -> _ValueSet:
        return _ValueSet(self.values, not self.is_complement)

    def intersect(self, other: _ValueSet) -> _ValueSet:
        if self.is_complement and other.is_complement:
            return _ValueSet(self.values | other.values, True)
        if self.is_complement:
            return other.intersect(self)
        return _ValueSet(self.values - other.values if other.is_complement else self.values & other.values)

    def unite(self, other: _ValueSet) -> _ValueSet:
        return self.invert().intersect(other.invert()).invert()


_EMPTY_SET = _ValueSet(frozenset())

type _Constraints = dict[Op, _ValueSet]


class MutualExclusionAnalysis:
    """Derives from a predicate the values that its conditions and its compared operands can have."""

    def __init__(self) -> None:
        self._constraints: dict[tuple[Op, bool], _Constraints] = {}

    def are_exclusive(self, a: Op, b: Op) -> bool:
        """Return whether the one-bit values `a` and `b` are proven to be never both 1."""
        if a is b or a.opcode is Opcode.CONST or b.opcode is Opcode.CONST:
            return a.constant == 0 or b.constant == 0
        first, second = self._get_constraints(a, True), self._get_constraints(b, True)
        return any(first[op].intersect(second[op]) == _EMPTY_SET for op in first.keys() & second.keys())

    def _get_constraints(self, condition: Op, is_true: bool) -> _Constraints:
        if (condition, is_true) not in self._constraints:
            constraints = self._derive_constraints(condition, is_true)
            constraints[condition] = _ValueSet(frozenset({int(is_true)}))
            excess = max(len(constraints) - _MAX_CONSTRAINTS, 0)
            self._constraints[condition, is_true] = dict(islice(constraints.items(), excess, None))
        return self._constraints[condition, is_true]

    def _derive_constraints(self, condition: Op, is_true: bool) -> _Constraints:
        if condition.opcode is Opcode.NOT:
            return dict(self._get_constraints(condition.operands[0], not is_true))
        if condition.opcode is Opcode.EQ and (constant := condition.operands[1].constant) is not None:
            return {condition.operands[0]: _ValueSet(frozenset({constant}), not is_true)}
        if condition.opcode is not Opcode.AND and condition.opcode is not Opcode.OR:
            return {}
        first, second = (self._get_constraints(operand, is_true) for operand in condition.operands)
        if (condition.opcode is Opcode.AND) == is_true:  # the constraints of both operands hold
            return first | {op: first[op].intersect(s) if op in first else s for op, s in second.items()}
        return {op: s.unite(second[op]) for op, s in first.items() if op in second}
