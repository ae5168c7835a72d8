"""Summarizes a kernel's schedule for `check` and the reports."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kern2hw.ecp5.storage import choose_fifo_storage
from kern2hw.ir.attributes import MemoryObject, Space
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.passes.context import Context
from kern2hw.schedule.blocks import Block, KernelPlan, MemoryPlan, Mode
from kern2hw.schedule.summary import (
    ArrayAccess,
    LoopSummary,
    MemoryGeometry,
    MemorySummary,
    Replication,
    ReplicationCause,
)
from kern2hw.schedule.values import count_bits, count_recirculating_bits


class _Fifo(NamedTuple):
    """A compiler-generated FIFO, which is reported if it uses block RAM."""

    name: str
    op: Op
    width: int
    depth: int
    cause: ReplicationCause  # of `depth`


def _count_lanes(plan: KernelPlan, loop: Loop) -> int:
    """A flattened nest has the lanes of its inner loops too."""
    kernel = plan.context.unflattened_kernel
    if not (kernel and loop.info.trip_estimate):
        return loop.info.lanes
    nests = (op for op in walk_ops(kernel.body) if isinstance(op, Loop) and op.info.id == loop.info.id)
    inner = (op.info.lanes for nest in nests for op in walk_ops(nest.body) if isinstance(op, Loop))
    return loop.info.lanes * max(inner, default=1)


def describe_loop(plan: KernelPlan, block: Block) -> LoopSummary:
    loop = block.loop
    assert loop
    interleaved = block.capacity if block.mode is Mode.INTERLEAVED else 1
    field_values = (
        block.ii,
        block.latency,
        block.ii_bottleneck,
        interleaved,
        _count_lanes(plan, loop),
        loop.info.role,
    )
    return LoopSummary(plan.kernel.name, loop.location, loop.info.id, loop.info.kind, *field_values)


def describe_loops(plan: KernelPlan) -> Iterator[LoopSummary]:
    return (describe_loop(plan, block) for block in plan.top.walk_blocks() if block.loop)


def _count_replicas(memory: MemoryPlan) -> int:
    return len(set(memory.replica.values()))


def _describe_accesses(memory: MemoryPlan) -> Iterator[ArrayAccess]:
    lines: dict[tuple[str, int, str], list[Op]] = defaultdict(list)
    for op in memory.banks:
        lines[op.location.file, op.location.line, op.opcode.value].append(op)
    for _, ops in sorted(lines.items()):
        banks = max(len(memory.banks[op]) for op in ops)
        yield ArrayAccess(
            ops[0].location, ops[0].opcode, len(ops), banks, not memory.contended.isdisjoint(ops)
        )


def _describe_replication(memory: MemoryPlan, units: int, context: Context) -> Iterator[Replication]:
    target = memory.object
    if memory.cache or target.in_fallback:
        yield Replication(1, ReplicationCause.CACHE if memory.cache else ReplicationCause.FALLBACK)
    if target.per_work_item > 1:
        yield Replication(target.per_work_item, ReplicationCause.WORK_ITEMS)
    if purpose := target.hints.purpose:
        yield Replication(
            context.copies.get(target, 1) * _count_replicas(memory), ReplicationCause[purpose.name]
        )
        return
    if (count := context.copies.get(target, 1)) > 1:
        is_per_group = target.space is Space.LOCAL or target.per_work_item > 1
        yield Replication(
            count, ReplicationCause.WORK_GROUPS if is_per_group else ReplicationCause.ITERATIONS
        )
    if (count := _count_replicas(memory)) > 1:
        yield Replication(count, ReplicationCause.READ_PORTS)
    if units > 1:
        yield Replication(units, ReplicationCause.LANES)


def _iter_fifos(block: Block) -> Iterator[_Fifo]:
    if block.loop and block.mode is Mode.INTERLEAVED:
        yield _Fifo(
            "values that recirculate in a loop",
            block.loop,
            count_recirculating_bits(block),
            block.return_depth,
            ReplicationCause.INTERLEAVING,
        )
    for segment in (segment for segment in block.segments if segment.variable_latency_ops):
        loop = next((op for op in segment.variable_latency_ops if op.opcode is Opcode.LOOP), None)
        operation_name, cause = (
            ("a loop", ReplicationCause.INTERLEAVING)
            if loop
            else ("a global access", ReplicationCause.REQUESTS)
        )
        located_op = loop or segment.variable_latency_ops[0]
        yield _Fifo(
            f"values live across {operation_name}",
            located_op,
            count_bits(segment.live_out),
            segment.depth,
            cause,
        )
        for call in (op for op in segment.variable_latency_ops if op.opcode in CHANNEL):
            yield _Fifo(f"items read across {operation_name}", call, call.width, segment.call_depth, cause)


def describe_memories(plan: KernelPlan) -> Iterator[MemorySummary]:
    name, context = plan.kernel.name, plan.context
    instances: dict[object, list[MemoryPlan]] = defaultdict(list)
    for target, memory in plan.memories.items():
        instances[target.name, target.number or target, target.location, target.in_fallback].append(memory)
    for memories in instances.values():
        memory = memories[0]
        target, word = memory.object, context.word_bytes[memory.object]
        declared_bytes = target.size - target.padding_bytes
        yield MemorySummary(
            kernel=name,
            name=target.name,
            location=target.location,
            requested_bytes=memory.cache.capacity if memory.cache else declared_bytes // target.per_work_item,
            implemented_bytes=sum(len(m.rams) * m.storage.depth * word for m in memories),
            storage=memory.storage.kind,
            banks=1 << len(memory.bank_bits),
            copies=tuple(_describe_replication(memory, len(memories), context)),
            bram=sum(m.block_rams for m in memories),
            geometry=MemoryGeometry(
                memory.storage.depth, memory.width, _count_replicas(memory), memory.bank_bits
            ),
            accesses=tuple(_describe_accesses(memory)),
        )
    for fifo in (fifo for block in plan.top.walk_blocks() for fifo in _iter_fifos(block)):
        storage, size = choose_fifo_storage(fifo.width, fifo.depth), -(-fifo.width // 8)
        if blocks := storage.resources.bram:
            field_values = (
                size,
                size * storage.depth,
                storage.kind,
                1,
                (Replication(storage.depth, fifo.cause),),
                blocks,
            )
            yield MemorySummary(name, fifo.name, fifo.op.location, *field_values)
    register_arrays: list[tuple[MemoryObject, str]] = [
        (target, "registers") for target in context.in_registers
    ]
    for target, kind in [*register_arrays, *((target, "logic") for target in context.in_logic)]:
        yield MemorySummary(name, target.name, target.location, target.size, target.size, kind, 1, (), 0)
