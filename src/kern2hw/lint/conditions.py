"""Reasons about predicates as Boolean formulas over their comparisons, the *atoms*."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence

from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.semantics import make_mask

SAMPLE_COUNT = 4096
ALL_TRUE = make_mask(SAMPLE_COUNT)


def _get_boolean_operands(op: Op) -> tuple[Op, ...]:
    return (
        op.operands
        if op.width == 1 and op.opcode in (Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.NOT, Opcode.SELECT)
        else ()
    )


def collect_atoms(predicates: Iterable[Op]) -> list[Op]:
    seen, pending = dict[Op, None](), list(predicates)
    while pending:
        if (op := pending.pop()) not in seen:
            seen[op] = None
            pending += _get_boolean_operands(op)
    return [op for op in seen if not _get_boolean_operands(op) and op.opcode is not Opcode.CONST]


class SampledTruthTable(dict[Op, int]):
    """Bit i of `table[op]` is the value of `op` under the i-th random assignment to the atoms.

    0 means that no sample satisfies `op`. `get_override` may return an atom's bits instead of random ones.
    """

    def __init__(self, seed: int, get_override: Callable[[Op], int | None] = lambda _: None) -> None:
        self.random, self.get_override = random.Random(seed), get_override

    def __missing__(self, op: Op) -> int:
        stack = [op]
        while stack:
            if unevaluated := [part for part in _get_boolean_operands(stack[-1]) if part not in self]:
                stack += unevaluated
            elif (top := stack.pop()) not in self:
                self[top] = self._evaluate_op(top, *(self[part] for part in _get_boolean_operands(top)))
        return self[op]

    def _evaluate_op(self, op: Op, *parts: int) -> int:
        if op.opcode is Opcode.CONST:
            return ALL_TRUE * op.value
        if not parts:
            bits = self.get_override(op)
            return self.random.getrandbits(SAMPLE_COUNT) if bits is None else bits
        if op.opcode is Opcode.SELECT:
            return parts[0] & parts[1] | ~parts[0] & parts[2]
        a, b = parts[0], parts[-1]
        return {Opcode.AND: a & b, Opcode.OR: a | b, Opcode.XOR: a ^ b, Opcode.NOT: a ^ ALL_TRUE}[op.opcode]


def walk_with_loops(
    body: Sequence[Op], enclosing_loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Op, tuple[Loop, ...]]]:
    """Yield every operation in `body` with its enclosing loops."""
    for op in body:
        yield op, enclosing_loops
        if isinstance(op, Loop):
            yield from walk_with_loops(op.body, (*enclosing_loops, op))


def find_leaves(body: Sequence[Op], *names: str) -> list[Op]:
    """Return the work-item IDs and launch fields in `names` that `body` reads."""
    read = dict.fromkeys(value for op in walk_ops(body) for value in get_all_operands(op))
    return [op for op in read if op.opcode in (Opcode.WORK_ITEM, Opcode.LAUNCH) and op.query.name in names]
