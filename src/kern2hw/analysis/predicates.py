"""Structural queries on predicates."""

from typing import NamedTuple

from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op


class Comparison(NamedTuple):
    """`left opcode right` for `eq`, `slt` or `ult`, or its inverse if `is_negated`."""

    opcode: Opcode
    left: Op
    right: Op
    is_negated: bool


def match_comparison(condition: Op) -> Comparison | None:
    is_negated = condition.opcode is Opcode.NOT
    test = condition.operands[0] if is_negated else condition
    if test.opcode not in (Opcode.EQ, Opcode.SLT, Opcode.ULT):
        return None
    return Comparison(test.opcode, test.operands[0], test.operands[1], is_negated)


def list_conjuncts(predicate: Op) -> list[Op]:
    """Return the conditions that are all true when `predicate` is, in a reproducible order."""
    conditions, pending = dict[Op, None](), [predicate]
    while pending:
        op = pending.pop()
        if op not in conditions and op.constant != 1:
            conditions[op] = None
            pending += op.operands if op.opcode is Opcode.AND else ()
    return list(conditions)


def list_conditions(predicate: Op) -> list[Op]:
    """Split `predicate` into conditions that all hold, `!(a || b)` included. Some are new operations."""
    conditions, pending = dict[tuple[Op, bool], None](), [(predicate, True)]
    while pending:
        if (entry := pending.pop()) not in conditions:
            conditions[entry] = None
            op, holds = entry
            if op.opcode is Opcode.NOT or op.opcode is (Opcode.AND if holds else Opcode.OR):
                pending += [(operand, holds != (op.opcode is Opcode.NOT)) for operand in op.operands]
    return [
        op if holds else Op(Opcode.NOT, (op,), 1)
        for op, holds in conditions
        if op.opcode not in (Opcode.NOT, Opcode.CONST, Opcode.AND if holds else Opcode.OR)
    ]


def collect_conjuncts(predicate: Op) -> set[Op]:
    return set(list_conjuncts(predicate))


def implies_predicate(a: Op, b: Op) -> bool:
    return a is b or {c for c in list_conjuncts(b) if c.opcode is not Opcode.AND} <= collect_conjuncts(a)


def are_exclusive(a: Op, b: Op, depth: int = 6) -> bool:
    """Return whether the structure of the predicates `a` and `b` proves that they are never both true.

    The proof splits at most `depth` nested disjunctions.
    """
    if any(_contradicts(x, y) for x in list_conjuncts(a) for y in list_conjuncts(b)):
        return True
    a, b = (b, a) if b.opcode is Opcode.OR else (a, b)
    return depth > 0 and a.opcode is Opcode.OR and all(are_exclusive(x, b, depth - 1) for x in a.operands)


def _contradicts(x: Op, y: Op) -> bool:
    for first, second in ((x, y), (y, x)):
        if first.opcode is Opcode.NOT and first.operands[0] is second:
            return True
    if x.opcode is y.opcode is Opcode.EQ and x.operands[0] is y.operands[0]:
        constants = {x.operands[1].constant, y.operands[1].constant}
        return None not in constants and len(constants) == 2
    if not {x.opcode, y.opcode} <= {Opcode.EQ, Opcode.SLT, Opcode.ULT} or set(x.operands) != set(y.operands):
        return False
    if x.opcode is y.opcode:  # a < b and b < a
        return x.opcode is not Opcode.EQ and x.operands != y.operands
    return Opcode.EQ in (x.opcode, y.opcode)
