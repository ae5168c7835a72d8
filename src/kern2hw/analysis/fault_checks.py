"""Separates the bounds check in the predicate of a store from the conditions of the source."""

from collections.abc import Iterable

from kern2hw.analysis.predicates import collect_conjuncts
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op


def _collect_conditions(predicate: Op) -> set[Op]:
    return {op for op in collect_conjuncts(predicate) if op.opcode is not Opcode.AND}


def find_source_conditions(store: Op, body: Iterable[Op]) -> set[Op]:
    """Return conditions under which `store`, which is in `body`, either runs or the launch has a fault.

    Results after a fault are unspecified, so a pass may assume that the store runs under them.
    """
    conjuncts, conditions = collect_conjuncts(store.predicate), _collect_conditions(store.predicate)
    inverses = {op.operands[0]: op for op in conjuncts if op.opcode is Opcode.NOT}
    result = conditions
    for op in body:
        if op is store:
            break
        if (
            op.opcode is Opcode.FAULT
            and len(failed := (required := _collect_conditions(op.predicate)) - conjuncts) == 1
        ):
            (failure,) = failed
            check = failure.operands[0] if failure.opcode is Opcode.NOT else inverses.get(failure)
            if check and check in conjuncts:
                result = conditions - (_collect_conditions(check) - required)
    return result


def is_stored_before(load: Op, store: Op, body: Iterable[Op]) -> bool:
    """Return whether `store` runs, or faults, in every iteration of `body` in which `load` runs."""
    return find_source_conditions(store, body) <= collect_conjuncts(load.predicate)
