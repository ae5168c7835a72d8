"""Puts global buffers behind write-back caches, which the scheduler treats like on-chip arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from kern2hw.analysis.dataflow import compute_backward_slice
from kern2hw.analysis.dependence import get_footprint
from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.analysis.preconditions import NonNegative
from kern2hw.config import make_mismatch_error
from kern2hw.ir.attributes import Fence, LaunchFieldName, LoopInfo, MemoryObject, Space
from kern2hw.ir.opcodes import CHANNEL, MEMORY, Opcode
from kern2hw.ir.ops import VALUE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import is_ndrange
from kern2hw.passes.context import Context
from kern2hw.passes.kernel_versioning import find_alias_pairs, replace_objects
from kern2hw.passes.memory.atomic_lowering import AtomicExpansion

_ACCESS_KINDS = (Opcode.LOAD, Opcode.STORE, Opcode.ATOMIC)


def is_global_synchronization(op: Op) -> bool:
    """Return whether `op` is an atomic or `volatile` access that may be to a buffer."""
    is_global = op.opcode in MEMORY and op.access.space not in (Space.LOCAL, Space.PRIVATE)
    return is_global and bool(op.access.volatile or op.access.atomic)


def _contains_synchronization(op: Op, context: Context) -> bool:
    """Return whether `op` may tell another kernel or the host to use a buffer, or be told by them."""
    return any(
        (inner.opcode in CHANNEL and inner.channel_call.channels[0] not in context.printf_formats)
        or (inner.opcode is Opcode.FENCE and Fence.GLOBAL in inner.fence)
        or (
            inner.opcode in MEMORY
            and inner.target.is_buffer
            and (inner.access.volatile or inner.access.atomic)
        )
        or (isinstance(inner, Loop) and inner.continue_condition.constant == 1 and not inner.trip_count)
        for inner in walk_ops([op])
    )


def _split_at_synchronization(body: Sequence[Op], context: Context) -> list[tuple[bool, list[Op]]]:
    """Return the runs of `body`, each with whether its operations contain synchronization."""
    return [(key, list(ops)) for key, ops in groupby(body, lambda op: _contains_synchronization(op, context))]


def _find_buffers(ops: Iterable[Op]) -> dict[MemoryObject, Op]:
    """Return an access to each buffer that `ops` or their inner loops use."""
    return {op.target: op for op in walk_ops(ops) if op.opcode in MEMORY and op.target.is_buffer}


def _find_synchronizing_buffers(body: Sequence[Op], context: Context) -> set[MemoryObject]:
    """Return the buffers that are `volatile` or atomic, or would need a flush with no loop before it."""
    buffers: set[MemoryObject] = set()
    for op in (op for op in body if _contains_synchronization(op, context)):
        if not isinstance(op, Loop):
            buffers.update(_find_buffers([op]))
            continue
        buffers |= _find_synchronizing_buffers(op.body, context)
        for synchronizes, ops in _split_at_synchronization(op.body, context):
            if not synchronizes:
                buffers |= _find_buffers(ops).keys() - _find_buffers(x for x in ops if isinstance(x, Loop))
    return buffers


def _find_cacheable_buffers(kernel: Kernel, context: Context) -> list[str]:
    if is_ndrange(kernel) and any(_contains_synchronization(op, context) for op in kernel.body):
        return []  # one work-item could fill a line between another's flush and its synchronization
    excluded = _find_synchronizing_buffers(kernel.body, context)
    excluded.update(target for pair in find_alias_pairs(kernel) for target in pair)
    return [target.name for target in _find_buffers(kernel.body) if target not in excluded]


def _list_counter_buffers(kernel: Kernel, context: Context) -> list[str]:
    """List the buffers with atomics, if those only update data and no one else can observe them meanwhile.

    They cannot order other accesses if no loop waits for one, and no stored buffer is also loaded.
    """
    ops = list(walk_ops(kernel.body))
    accesses = [op for op in ops if op.opcode in MEMORY and op.target.is_buffer]
    loaded, stored, updated = ([op.target for op in accesses if op.opcode is kind] for kind in _ACCESS_KINDS)
    loops = [op for op in ops if isinstance(op, Loop)]
    exit_inputs = (
        op
        for loop in loops
        if not loop.trip_count
        for op in compute_backward_slice([loop], loop.continue_condition)
    )
    if (
        context.has_synchronizing_peers
        or kernel.attributes.autorun
        or not set(loaded).isdisjoint(stored)
        or any(op.opcode in CHANNEL for op in ops)
        or any(loop.info.spins for loop in loops)
        or any(op.opcode in MEMORY for op in exit_inputs)
    ):
        return []
    return list(dict.fromkeys(target.name for target in updated))


def attach_buffer_caches(kernel: Kernel, context: Context) -> Kernel:
    """Give each buffer in `config.caches` its cache, and record in `context` which buffers may have one."""
    sizes, context.counter_buffers = context.config.caches, _list_counter_buffers(kernel, context)
    if cached_counters := sizes.keys() & context.counter_buffers:
        kernel = AtomicExpansion(cached_counters).run(kernel)
    context.cacheable_buffers = _find_cacheable_buffers(kernel, context)
    for name, size in sizes.items():
        if name not in context.cacheable_buffers:
            raise make_mismatch_error(
                f"'{name}' in kernel '{kernel.name}' cannot have a cache; {context.cacheable_buffers} can"
            )
        if size.bit_count() != 1:
            raise make_mismatch_error(f"the cache size of '{name}' must be a power of two, not {size}")
    if uncached := [name for name in context.config.resident_buffers if name not in sizes]:
        raise make_mismatch_error(
            f"the resident buffer '{uncached[0]}' of kernel '{kernel.name}' has no cache"
        )
    for target in _find_buffers(kernel.body):
        if target.name in context.config.resident_buffers:
            nest, bits = LoopNestAnalysis(kernel), context.address_bits + 1
            buffer_bytes = nest.get_launch_value(LaunchFieldName.SIZE, target.argument or 0, bits)
            context.preconditions.append(NonNegative(-buffer_bytes + sizes[target.name]))

    def attach_cache(target: MemoryObject) -> MemoryObject:
        has_cache = target.is_buffer and target.name in sizes
        return replace(target, cache_bytes=sizes[target.name]) if has_cache else target

    return replace_objects(kernel, attach_cache) if sizes else kernel


def _create_flush(access: Op, loops: tuple[LoopInfo, ...]) -> Op:
    """Return a flush, within `loops`, of the cache that `access` uses."""
    pattern = replace(get_footprint(access), loops=loops, forwarded=None, guarded=None)
    predicate, target, address, overflow = access.operands[:VALUE_INDEX]
    width = access.stored_value.width if access.opcode is Opcode.STORE else access.width
    operands = (
        Op(Opcode.CONST, (), predicate.width, 1),
        target,
        Op(Opcode.CONST, (), address.width, 0),
        overflow,
        Op(Opcode.CONST, (), width, 0),
    )
    attribute = replace(access.access, flushes=True, lanes=(), pattern=pattern)
    return Op(Opcode.STORE, operands, 0, attribute, access.target.location)


def _insert_flushes(body: list[Op], loops: tuple[LoopInfo, ...], context: Context) -> None:
    runs = _split_at_synchronization(body, context)
    body.clear()
    for synchronizes, ops in runs:
        body += ops
        if not synchronizes:
            body += [
                _create_flush(op, loops) for target, op in _find_buffers(ops).items() if target.is_cached
            ]
        for loop in (op for op in ops if synchronizes and isinstance(op, Loop)):
            _insert_flushes(loop.body, (*loops, loop.info), context)


def insert_cache_flushes(kernel: Kernel, context: Context) -> None:
    """Add flushes in place, so that every cache is empty at each synchronization and at the kernel's end."""
    if context.config.caches:
        _insert_flushes(kernel.body, (), context)
