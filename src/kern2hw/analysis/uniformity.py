"""Uniformity analysis: which values may differ among the work-items of one group."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kern2hw.analysis.dataflow import find_reachable
from kern2hw.ir.attributes import IdKind, Space
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops


def find_varying_values(body: Sequence[Op], seeds: Iterable[Op] = ()) -> set[Op]:
    """Return the values that may differ, assuming that `seeds` do. A loop is included if its trip count may.

    A phi is compared among work-items that are in the same iteration. A load from shared memory at a
    uniform address is uniform, as it is in any program without races.
    """
    users: dict[Op, list[Op]] = defaultdict(list)
    pending = list(seeds)
    for op in walk_ops(body):
        pending += [
            a
            for a in get_all_operands(op)
            if a.opcode is Opcode.WORK_ITEM and a.work_item_id.kind is not IdKind.GROUP
        ]
        sources: Sequence[Op] = op.operands
        if isinstance(op, Loop):
            sources = [op.predicate, op.trip_count or op.continue_condition]
            for phi, init, next_value in zip(op.phis, op.inits, op.next_values, strict=True):
                users[init].append(phi)
                users[next_value].append(phi)
        elif op.opcode is Opcode.RESULT and (loop := op.source_loop):
            sources = [loop, loop.outputs[op.output_index]]
        elif op.opcode is Opcode.GROUP_ANY:
            sources = []
        elif (
            op.opcode in CHANNEL
            or op.opcode in (Opcode.ATOMIC, Opcode.RTL_CALL)
            or (op.opcode is Opcode.LOAD and _is_varying_load(op))
        ):
            pending.append(op)
        for source in sources:
            users[source].append(op)
    return find_reachable(users, pending)


def _is_varying_load(load: Op) -> bool:
    return load.access.space is Space.PRIVATE or load.access.volatile
