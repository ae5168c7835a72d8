"""Kernel properties that the host, the emulator and the hardware must agree on."""

from collections.abc import Iterable
from math import prod

from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import DEFAULT_MAX_GROUP_SIZE, Kernel


def is_ndrange(kernel: Kernel) -> bool:
    """Return whether `kernel` uses work-item IDs or barriers. Other kernels run serially per work-item."""
    return any(
        op.opcode is Opcode.BARRIER or any(arg.opcode is Opcode.WORK_ITEM for arg in get_all_operands(op))
        for op in walk_ops(kernel.body)
    )


def contains_barrier(op: Op) -> bool:
    return any(inner.opcode is Opcode.BARRIER for inner in walk_ops([op]))


def is_lockstep_loop(loop: Loop) -> bool:
    """Return whether, in an NDRange kernel, a group's work-items execute `loop` in lockstep.

    That is Intel's order for channel calls. A loop marked for full unrolling counts as straight-line code.
    """
    repeats = loop.info.unroll != 0 and loop.continue_condition.constant != 0
    return repeats and any(op.opcode in CHANNEL for op in walk_ops(loop.body))


def has_lockstep_loop(body: Iterable[Op]) -> bool:
    return any(isinstance(op, Loop) and is_lockstep_loop(op) for op in walk_ops(body))


def get_max_group_size(kernel: Kernel) -> int | None:
    """Return the maximum work-group size, or None if it is unlimited."""
    attributes = kernel.attributes
    if attributes.reqd_work_group_size:
        return prod(attributes.reqd_work_group_size)
    if attributes.max_work_group_size:
        return attributes.max_work_group_size
    is_lockstep = is_ndrange(kernel) and has_lockstep_loop(kernel.body)
    has_barrier = any(op.opcode is Opcode.BARRIER for op in walk_ops(kernel.body))
    return DEFAULT_MAX_GROUP_SIZE if is_lockstep or has_barrier else None


def get_access_bytes(access: Op) -> int:
    return (access.stored_value.width if access.opcode is Opcode.STORE else access.width) // 8
