"""Def-use queries: the values that code reads, and those that are computed from a set of values."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from kern2hw.ir.opcodes import CHANNEL, EFFECTS, LEAVES, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops

ORIGIN = frozenset({Opcode.ORIGIN_LOAD, Opcode.ORIGIN_STORE})


def is_effect(op: Op) -> bool:
    """Return whether `op` is an IR effect, or one that the emulator's `track_undefined` inserts."""
    return op.opcode in EFFECTS or op.opcode in ORIGIN or op.opcode is Opcode.UNDEFINED


def is_poll(op: Op) -> bool:
    return op.opcode in CHANNEL and not op.channel_call.blocking


class FreeValues(dict[Loop, list[Op]]):
    """Maps a loop to the free values of its body. Each is computed once, so the loops must not change."""

    def __missing__(self, loop: Loop) -> list[Op]:
        phis = set(loop.phis)
        self[loop] = [value for value in self.find(loop.body, loop.end_values) if value not in phis]
        return self[loop]

    def find(self, body: Sequence[Op], roots: Iterable[Op] = ()) -> list[Op]:
        """Return the non-leaf values that `body` and `roots` use but `body` does not define."""
        read, defined = [value for op in body for value in self.get_operands(op)], set(body)
        return [v for v in dict.fromkeys([*read, *roots]) if v not in defined and v.opcode not in LEAVES]

    def get_operands(self, op: Op) -> Sequence[Op]:
        """Return what `op` reads from outside itself. For a loop, that includes what its body reads."""
        if not isinstance(op, Loop):
            return op.operands
        return [*op.operands, *([op.trip_count] if op.trip_count else []), *self[op]]


def find_free_values(body: Sequence[Op], roots: Iterable[Op] = ()) -> list[Op]:
    return FreeValues().find(body, roots)


def find_enclosing_loops(body: Sequence[Op], is_match: Callable[[Op], bool]) -> set[Loop]:
    """Return the loops in `body` that contain, at any depth, an operation for which `is_match` holds."""
    enclosing: set[Loop] = set()
    for loop in reversed([op for op in walk_ops(body) if isinstance(op, Loop)]):
        if any(op in enclosing or is_match(op) for op in loop.body):
            enclosing.add(loop)
    return enclosing


def find_reachable(successors: Mapping[Op, Iterable[Op]], seeds: Iterable[Op]) -> set[Op]:
    """Return `seeds` and all that `successors` leads to from them."""
    reached, pending = set(), list(seeds)
    while pending:
        op = pending.pop()
        if op not in reached:
            reached.add(op)
            pending += successors.get(op, ())
    return reached


def find_dependents(body: Sequence[Op], seeds: Iterable[Op], *, indirect: bool = False) -> set[Op]:
    """Return `seeds` and their transitive users. `indirect` also follows addresses and trip counts."""
    users = defaultdict(list)
    for op in walk_ops(body):
        if isinstance(op, Loop):
            for phi, *sources in zip(op.phis, op.inits, op.next_values, strict=True):
                for source in sources:
                    users[source].append(phi)
        elif op.opcode is Opcode.RESULT and (loop := op.source_loop):
            for source in [loop.outputs[op.output_index], *[loop.continue_condition] * indirect]:
                users[source].append(op)
        elif indirect or not is_effect(op):
            for arg in op.operands[is_effect(op) :]:
                users[arg].append(op)
    return find_reachable(users, seeds)


def compute_backward_slice(
    loops: Sequence[Loop], root: Op, get_effect_inputs: Callable[[Op], Iterable[Op]] = lambda _: ()
) -> set[Op]:
    """Return the phis and operations on which `root` depends, in `loops` and in loops whose results it uses.

    The slice continues from an effect to what `get_effect_inputs` returns for it.
    """
    inputs: dict[Op, Iterable[Op] | None] = {}

    def enter_loop(loop: Loop) -> None:
        inputs.update(dict.fromkeys(loop.body))
        inputs.update(zip(loop.phis, zip(loop.inits, loop.next_values, strict=True), strict=True))

    for loop in loops:
        enter_loop(loop)
    reached, pending = set(), [root]
    while pending:
        op = pending.pop()
        if op in reached or op not in inputs:
            continue
        reached.add(op)
        if op.opcode is Opcode.RESULT:
            enter_loop(inner := op.source_loop)
            pending += [inner.outputs[op.output_index], inner.continue_condition]
        else:
            pending += inputs[op] or (get_effect_inputs(op) if is_effect(op) else op.operands)
    return reached
