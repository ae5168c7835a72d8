"""Warnings about attributes and pragmas that have no effect on a kernel's plan."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.dependence import compute_dependence_distance
from kern2hw.errors import Diagnostic, make_warning
from kern2hw.ir.attributes import MemoryObject
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.schedule.blocks import Block, KernelPlan, Mode

_RAM_ATTRIBUTES = ("numbanks", "bankwidth", "bank_bits", "max_replicates", "private_copies")


def _warn_of_attribute(name: str, target: MemoryObject, reason: str) -> Diagnostic:
    return make_warning(f"'{name}' has no effect on '{target.name}', because {reason}", target.location)


def _warn_of_pragma(name: str, loop: Loop, reason: str) -> Diagnostic:
    return make_warning(f"`#pragma {name}` has no effect, because {reason}", loop.location)


def _has_effective_ivdep(loop: Loop) -> bool:
    accesses = [op for op in walk_ops(loop.body) if op.opcode in MEMORY]
    return any(
        compute_dependence_distance(a, b, loop.info)
        != compute_dependence_distance(a, b, loop.info, ignores_ivdeps=True)
        for a, b in product(accesses, repeat=2)
        if may_alias(a.target, b.target) and not a.opcode is b.opcode is Opcode.LOAD
    )


def _list_loop_warnings(blocks: Sequence[Block]) -> Iterator[Diagnostic]:
    """`blocks` are the copies of one loop of the source."""
    loops = [block.loop for block in blocks if block.loop]
    block, loop, info = blocks[0], loops[0], loops[0].info
    if info.trip_estimate:  # flattening has replaced the pragmas
        return
    if info.coalesce not in (None, 1):
        reason = "flattening would not speed this nest up" if block.inner else "no inner loop remains"
        yield _warn_of_pragma("loop_coalesce", loop, reason)
    if info.max_interleaving and not any(copy.mode is Mode.INTERLEAVED for copy in blocks):
        if info.max_interleaving > 1:
            yield _warn_of_pragma("max_interleaving", loop, "this loop is not interleaved")
        elif block.ii == 1 and not info.speculative:
            yield _warn_of_pragma("max_interleaving", loop, "this loop has no recurrence to hide")
    is_written = any(ivdep.location != loop.location for ivdep in info.ivdeps)  # a pass gives the loop's
    if is_written and not any(map(_has_effective_ivdep, loops)):
        reason = "each dependence that it covers is either certain or already ruled out"
        yield _warn_of_pragma("ivdep", loop, reason)


def list_hint_warnings(plan: KernelPlan) -> Iterator[Diagnostic]:
    for target in (target for target in plan.memories if target.hints.pump == 2):
        yield _warn_of_attribute("doublepump", target, "every RAM runs at the kernel's clock")
    for target in plan.context.in_registers:
        for name in (name for name in _RAM_ATTRIBUTES if getattr(target.hints, name)):
            yield _warn_of_attribute(name, target, "it is in registers; add `memory` to keep it in RAM")
        if target.hints.pump:
            name = "singlepump" if target.hints.pump == 1 else "doublepump"
            yield _warn_of_attribute(name, target, "it is in registers")
    copies: dict[int, list[Block]] = defaultdict(list)
    for block in plan.top.walk_blocks():
        if block.loop and not block.loop.info.role:
            copies[block.loop.info.id].append(block)
        for first, second in pairwise(op for op in (block.loop or plan.kernel).body if isinstance(op, Loop)):
            if (
                first.info.fuses
                and second.info.fuses
                and first.info.id < second.info.id
                and not first.info.role
            ):
                reason = "this loop cannot legally be fused into the one before it"
                yield _warn_of_pragma("loop_fuse", second, reason)
    for blocks in copies.values():
        yield from _list_loop_warnings(blocks)
