"""Tree height reduction: reassociates chains of one integer operation by operand arrival time."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from kern2hw.analysis.induction import get_constant_step
from kern2hw.analysis.range_analysis import get_phi_facts
from kern2hw.analysis.recurrences import compute_phi_dependences, compute_phi_influences
from kern2hw.ir.opcodes import EFFECTS, LEAVES, WIRING, Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.min_max import MinMax, match_min_max
from kern2hw.passes.scalar.simplify import Pass

_CHAIN_OPCODES = {
    Opcode.ADD: Opcode.ADD,
    Opcode.SUB: Opcode.ADD,
    Opcode.MUL: Opcode.MUL,
    Opcode.AND: Opcode.AND,
    Opcode.OR: Opcode.OR,
    Opcode.XOR: Opcode.XOR,
}
_ARRIVAL_PER_LOOP_DEPTH = 10_000  # a value defined outside a loop arrives before any defined inside it
_RECURRENCE_ARRIVAL = 1_000  # a loop-carried value arrives late
_FEEDBACK_ARRIVAL = 1_000_000  # and one that depends on an earlier result of the same chain arrives last


def _get_chain_operator(op: Op) -> Opcode | MinMax | None:
    """Return the associative and commutative operator that `op` applies to its last two operands."""
    return (_CHAIN_OPCODES.get(op.opcode) or match_min_max(op)) if op.width > 1 else None


class _TreeHeightReduction(Pass):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.chain_nodes: set[Op] = set()
        self.interior_nodes: set[Op] = set()  # of chains, with the comparisons that read them
        self.arrival_times: dict[Op, int] = {}
        self.depth = 0
        self.dependences: dict[Op, int] = {}
        self.influences: dict[Op, int] = {}
        uses = Counter(value for op in walk_ops(kernel.body) for value in get_all_operands(op))
        for body in [kernel.body, *(op.body for op in walk_ops(kernel.body) if isinstance(op, Loop))]:
            body_ops = set(body)
            for op in body:
                operator, is_min_max = _get_chain_operator(op), op.opcode is Opcode.SELECT
                if operator and not (is_min_max and uses[op.condition] > 1):
                    self.chain_nodes.add(op)
                    operands = [
                        a
                        for a in op.operands[-2:]
                        if a in self.chain_nodes and a in body_ops and _get_chain_operator(a) == operator
                    ]
                    self.interior_nodes.update(a for a in operands if uses[a] == 1 + is_min_max)
                    if is_min_max and not self.interior_nodes.isdisjoint(operands):
                        self.interior_nodes.add(op.condition)

    def copy_phis(self, loop: Loop, new: Loop) -> list[Op]:
        next_values = super().copy_phis(loop, new)
        for phi, next_value in zip(loop.phis, loop.next_values, strict=True):
            is_recurrence = (
                get_constant_step(phi, next_value) is None
                and next_value.opcode is not Opcode.PHI
                and not ((facts := get_phi_facts(phi)) and facts.is_predefined)
            )
            self.arrival_times.setdefault(
                self[phi], self.depth * _ARRIVAL_PER_LOOP_DEPTH + is_recurrence * _RECURRENCE_ARRIVAL
            )
        return next_values

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        outer_masks = self.dependences, self.influences
        self.dependences, self.influences = compute_phi_dependences(loop), compute_phi_influences(loop)
        self.depth += 1
        results = super().rewrite_loop(loop)
        self.depth -= 1
        self.dependences, self.influences = outer_masks
        self.arrival_times.update(
            {r: self.depth * _ARRIVAL_PER_LOOP_DEPTH + 100 for r in results if r.opcode is Opcode.RESULT}
        )
        return results

    def _record_arrival(self, op: Op) -> Op:
        if op not in self.arrival_times and op.opcode not in LEAVES:
            latest = max((self.arrival_times.get(arg, 0) for arg in op.operands), default=0)
            if op.opcode in EFFECTS:
                latest = max(latest, self.depth * _ARRIVAL_PER_LOOP_DEPTH) + 8
            self.arrival_times[op] = latest + (
                0 if op.opcode in WIRING else 3 if op.opcode is Opcode.MUL else 1
            )
        return op

    def _iter_terms(self, root: Op) -> Iterator[tuple[Op, bool]]:
        """Yield (operand, whether it is subtracted) for the chain that ends at `root`."""
        pending = [(root, False)]
        while pending:
            op, negative = pending.pop()
            if op is root or op in self.interior_nodes:
                pending += [
                    (op.operands[-1], negative != (op.opcode is Opcode.SUB)),
                    (op.operands[-2], negative),
                ]
            else:
                yield op, negative

    def _get_priority(self, term: Op, root: Op) -> int:
        """Return the arrival time of the old `term`, raised if it is on a recurrence with `root`."""
        arrival = self.arrival_times.get(self[term], -(self[term].opcode is Opcode.CONST))
        is_feedback = self.dependences.get(term, 0) & self.influences.get(root, 0)
        return arrival + _FEEDBACK_ARRIVAL * bool(is_feedback)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op in self.interior_nodes:
            return op
        if self.interior_nodes.isdisjoint(op.operands):
            return self._record_arrival(super().rewrite_op(op, args))
        b, order, operator = self.builder, count(), _get_chain_operator(op)
        assert operator
        heap = [
            (self._get_priority(term, op), next(order), self[term], negative)
            for term, negative in self._iter_terms(op)
        ]
        heapq.heapify(heap)
        while len(heap) > 1:
            (_, _, x, x_negative), (priority, _, y, y_negative) = heapq.heappop(heap), heapq.heappop(heap)
            if isinstance(operator, MinMax):
                value = operator.emit_operation(b, x, y)
                self._record_arrival(b.binary(operator.ordering, x, y))
            elif x_negative == y_negative:
                value = b.binary(operator, x, y)
            else:
                value = b.binary(Opcode.SUB, y, x) if x_negative else b.binary(Opcode.SUB, x, y)
            arrival = self.arrival_times.get(self._record_arrival(value), -1)
            arrival += _FEEDBACK_ARRIVAL * (priority >= _FEEDBACK_ARRIVAL)
            heapq.heappush(heap, (arrival, next(order), value, x_negative and y_negative))
        return heap[0][2]


def reduce_tree_height(kernel: Kernel) -> Kernel:
    """Combine loop-invariant operands first, and a loop-carried operand last.

    s = (((s + a) + b) + c) + d;   ->   s = s + ((a + b) + (c + d));

    Before:
        kernel k(@a, %w:32, %x:32, %y:32, %z:32) checked
          %s:32 = add %w, %x
          %t:32 = add %s, %y
          %u:32 = add %t, %z
          store @a[0], %u
    After:
        kernel k(@a, %w:32, %x:32, %y:32, %z:32) checked
          %0:32 = add %w, %x
          %1:32 = add %y, %z
          %u:32 = add %0, %1
          store @a[0], %u
    """
    return _TreeHeightReduction(kernel).run(kernel)
