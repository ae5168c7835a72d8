"""Reverse if-conversion: finds the conditions under which each operation is demanded, to branch on them.

c = ult i, n                     c = ult i, n
q = udiv a, b           ->       if c:
store c, p, q                        q = udiv a, b
                                     store p, q
"""

from collections.abc import Iterable, Sequence
from math import inf

from kern2hw.analysis.dataflow import FreeValues, is_effect
from kern2hw.ir.opcodes import WIRING, Opcode
from kern2hw.ir.ops import Loop, Op

type Condition = tuple[Op, bool]  # a one-bit value, and the value that it must have
type Guard = frozenset[Condition]

_ALWAYS: Guard = frozenset()
_MAX_CONDITIONS = 6
_MIN_BRANCH_SAVING = 24
_COSTS = {
    Opcode.CALL: 24,
    Opcode.UDIV: 12,
    Opcode.SDIV: 12,
    Opcode.UREM: 12,
    Opcode.SREM: 12,
    Opcode.FDIV: 8,
    Opcode.FSQRT: 12,
}


class _DemandAnalysis:
    def __init__(self, ops: Sequence[Op], free_values: FreeValues) -> None:
        self.free_values = free_values
        self.indices = {op: index for index, op in enumerate(ops)}
        self.guards: dict[Op, Guard] = {}
        self._implied: dict[Condition, Guard] = {}
        for op in ops:
            if op.width == 1 and op.opcode in (Opcode.AND, Opcode.OR, Opcode.NOT):
                for truth in (False, True):
                    self._record_implied(op, truth)

    def _record_implied(self, op: Op, truth: bool) -> None:
        if op.opcode is Opcode.NOT:
            self._implied[op, truth] = self.get_conditions(op.operands[0], not truth)
        elif truth == (op.opcode is Opcode.AND):
            both = self.get_conditions(op.operands[0], truth) | self.get_conditions(op.operands[1], truth)
            if len(both) <= _MAX_CONDITIONS:
                self._implied[op, truth] = both

    def get_conditions(self, op: Op, truth: bool = True) -> Guard:
        """Return conditions whose conjunction is equivalent to `op == truth`."""
        if op.constant == truth:
            return _ALWAYS
        return self._implied.get((op, truth)) or frozenset({(op, truth)})

    def get_index(self, op: Op) -> int:
        return self.indices.get(op, -1)

    def mark_demanded(self, values: Iterable[Op], guard: Guard) -> None:
        for value in values:
            if (index := self.get_index(value)) >= 0:
                common = self.guards.get(value, guard) & guard
                earlier = [c for c in common if self.get_index(c[0]) < index]
                self.guards[value] = frozenset(sorted(earlier, key=self.get_sort_key)[: 2 * _MAX_CONDITIONS])

    def get_sort_key(self, condition: Condition) -> tuple[int, int, int, bool]:
        op, truth = condition
        return self.get_index(op), op.location.line, op.location.column, truth

    def propagate_demand(self, op: Op) -> None:
        if is_effect(op):
            guard = self.guards[op] = self.get_conditions(op.predicate)
            self.mark_demanded(op.operands[:1], _ALWAYS)
            self.mark_demanded(op.operands[1:], guard)
            if isinstance(op, Loop):
                self.mark_demanded(self.free_values[op], guard)
        elif op.opcode is Opcode.RESULT or op not in self.guards:
            return
        elif op.opcode is Opcode.SELECT:
            guard, (choice, first, second) = self.guards[op], op.operands
            self.mark_demanded([choice], guard)
            self.mark_demanded([first], guard | self.get_conditions(choice))
            self.mark_demanded([second], guard | self.get_conditions(choice, False))
        elif op.width == 1 and op.opcode in (Opcode.AND, Opcode.OR):
            first, second = sorted(op.operands, key=self.get_index)
            self.mark_demanded([first], self.guards[op])
            self.mark_demanded(
                [second], self.guards[op] | self.get_conditions(first, op.opcode is Opcode.AND)
            )
        else:
            self.mark_demanded(op.operands, self.guards[op])


def assign_branch_conditions(
    ops: Sequence[Op], roots: Iterable[Op], free_values: FreeValues
) -> list[tuple[Op, list[Condition]]]:
    """Return each demanded operation with the nested conditions that guard it, outermost first.

    The conjunction of an effect's conditions is its predicate. A skipped value reads as 0.
    """
    demand = _DemandAnalysis(ops, free_values)
    demand.mark_demanded(roots, _ALWAYS)
    for op in reversed(ops):
        demand.propagate_demand(op)
    needed = [op for op in ops if op in demand.guards and op.opcode is not Opcode.RESULT]
    savings: list[dict[Condition, float]] = [{}]  # the cost that a branch would skip, from each operation on
    for op in reversed(needed):
        cost = inf if is_effect(op) else _COSTS.get(op.opcode, op.opcode not in WIRING)
        savings.append({c: cost + savings[-1].get(c, 0) for c in demand.guards[op]})
    guarded_ops, nest = [], list[Condition]()
    for op, saving in zip(needed, reversed(savings), strict=False):
        common_depth = next(
            (depth for depth, condition in enumerate(nest) if condition not in saving), len(nest)
        )
        profitable = {c for c, saved in saving.items() if saved >= _MIN_BRANCH_SAVING}.difference(
            nest[:common_depth]
        )
        nest = nest[:common_depth] + sorted(profitable, key=demand.get_sort_key)
        guarded_ops.append((op, nest))
    return guarded_ops
