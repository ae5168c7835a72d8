"""Warns about barriers and channel calls that only some work-items of a group may reach."""

from collections.abc import Iterator

from kern2hw.analysis.dataflow import find_dependents, is_poll
from kern2hw.errors import Diagnostic, make_note, make_warning
from kern2hw.ir.attributes import IdKind
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.lint.conditions import SampledTruthTable, collect_atoms, find_leaves, walk_with_loops

_BARRIER_MESSAGE = "this barrier may be reached by only some work-items of a group, which is a fault"
_CHANNEL_MESSAGE = (
    "whether this channel call runs depends on the work-item, so Intel's compiler does not guarantee the "
    "order of the channel's items; kern2hw keeps them in work-item order"
)
_RETRY_MESSAGE = (
    "retries of this call are interleaved across work-items, so a later one may succeed first and the order "
    "of the channel's items depends on timing; a blocking call keeps them in work-item order"
)


def _is_retried(poll: Op, loops: tuple[Loop, ...]) -> bool:
    return any(loop.continue_condition in find_dependents([loop], [poll]) for loop in loops)


def check_divergent_calls(kernel: Kernel) -> Iterator[Diagnostic]:
    """Report calls under a condition that can vary while all work-group-uniform values are fixed."""
    body, sizes = kernel.body, kernel.attributes.reqd_work_group_size or (0, 0, 0)
    seeds = [id for id in find_leaves(body, IdKind.LOCAL, IdKind.GLOBAL) if sizes[id.query.position] != 1]
    seeds += [op for op in walk_ops(body) if op.opcode in (Opcode.ATOMIC, Opcode.CHANNEL_READ)]
    varying = find_dependents(body, seeds, indirect=True)
    first = SampledTruthTable(1)
    second = SampledTruthTable(2, lambda atom: None if atom in varying else first[atom])
    for op, loops in walk_with_loops(body):
        if op.opcode is not Opcode.BARRIER and op.opcode not in CHANNEL:
            continue
        if is_poll(op) and _is_retried(op, loops) and sizes != (1, 1, 1):
            yield make_warning(_RETRY_MESSAGE, op.location)
            continue
        conditions: list[Op] = [
            op.predicate,
            *(c for loop in loops for c in (loop.predicate, loop.continue_condition)),
        ]
        if divergent := [c for c in conditions if c in varying and first[c] != second[c]]:
            cause = next(atom for atom in collect_atoms(divergent[:1]) if atom in varying)
            cause_note = make_note("this condition differs between work-items", cause.location)
            yield make_warning(
                _BARRIER_MESSAGE if op.opcode is Opcode.BARRIER else _CHANNEL_MESSAGE, op.location, cause_note
            )
