"""Finds the accesses whose addresses are still computed at run time once short loops are unrolled."""

from collections.abc import Sequence

from kern2hw.analysis.dataflow import find_dependents, is_effect
from kern2hw.analysis.trip_count import compute_max_trip_count
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops

_MAX_UNROLLABLE_TRIP_COUNT = 256


def _is_unrollable(loop: Loop) -> bool:
    count = compute_max_trip_count(loop, _MAX_UNROLLABLE_TRIP_COUNT)
    return loop.info.unroll == 0 or (count is not None and count <= _MAX_UNROLLABLE_TRIP_COUNT)


def find_indexed_accesses(body: Sequence[Op], rolled_loop: Loop | None = None) -> list[Op]:
    """Return the accesses of `body` that no unrolling, but that of `rolled_loop`, gives a constant offset.

    A private array with none of them may be a shift register, to which an unqualified `ivdep` does not apply.
    """
    ops = list(walk_ops(body))
    seeds = [op for op in ops if is_effect(op)]
    for op in ops:
        seeds += [
            value for value in get_all_operands(op) if value.opcode in (Opcode.LAUNCH, Opcode.WORK_ITEM)
        ]
        if isinstance(op, Loop) and (op is rolled_loop or not _is_unrollable(op)):
            seeds += op.phis
    dynamic = find_dependents(body, seeds)
    return [op for op in ops if op.opcode in MEMORY and op.byte_offset in dynamic]
