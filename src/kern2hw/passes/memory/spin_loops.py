"""Finds the loops that may wait on memory for another work-item, another kernel or the host."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace

from kern2hw.analysis.dataflow import compute_backward_slice
from kern2hw.ir.attributes import AtomicOperation, MemoryObject
from kern2hw.ir.opcodes import LEAVES, Opcode
from kern2hw.ir.ops import MASK_INDEX, Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.simplify import collect_conjuncts


def _group_writes(body: list[Op]) -> dict[MemoryObject, list[Op]]:
    writes = defaultdict(list)
    for op in walk_ops(body):
        if op.opcode in (Opcode.STORE, Opcode.ATOMIC):
            writes[op.target].append(op)
    return writes


def _compute_exit_slice(loop: Loop) -> set[Op]:
    """Return the operations and phis of `loop` on which its exit depends, through memory too."""
    writes = _group_writes(loop.body)
    return compute_backward_slice(
        [op for op in walk_ops([loop]) if isinstance(op, Loop)],
        loop.continue_condition,
        lambda op: [*op.operands, *(writes[op.target] if op.opcode is Opcode.LOAD else ())],
    )


def _is_cmpxchg(op: Op) -> bool:
    return op.opcode is Opcode.ATOMIC and op.access.atomic is AtomicOperation.CMPXCHG


def _is_cmpxchg_retry(loop: Loop, cmpxchg: Op) -> bool:
    """Return whether `loop` repeats only while `cmpxchg` fails, and expects the value that it last read."""
    expected = cmpxchg.operands[MASK_INDEX]
    latest = dict(zip(loop.phis, loop.next_values, strict=True)).get(expected, expected)
    return (
        latest in loop.body
        and latest.opcode in (Opcode.LOAD, Opcode.ATOMIC)
        and latest.pointer == cmpxchg.pointer
        and compute_backward_slice([loop], cmpxchg.byte_offset, get_all_operands).isdisjoint(loop.phis)
        and any(
            test.opcode is Opcode.NOT
            and test.operands[0].opcode is Opcode.EQ
            and set(test.operands[0].operands) == {cmpxchg, expected}
            for test in collect_conjuncts(loop.continue_condition)
        )
    )


def _is_write_once(writes: list[Op]) -> bool:
    """Return whether `writes` can only replace one fixed value, as insertion into a hash table does."""
    if not writes or not all(map(_is_cmpxchg, writes)):
        return False
    expected, *other_values = {op.operands[MASK_INDEX] for op in writes}
    return not other_values and expected.opcode in LEAVES


def _follows_own_table(loop: Loop, exit_slice: set[Op], written: Container[MemoryObject]) -> bool:
    """Return whether the exit test reads at an index that `loop` takes from one of the `written` objects."""
    return any(
        source.opcode is Opcode.LOAD and source.target in written and source.target is not op.target
        for op in exit_slice
        if op.opcode is Opcode.LOAD
        for source in compute_backward_slice([loop], op.byte_offset)
    )


def _reload_invariant_reads(loop: Loop, exit_slice: set[Op], written: Container[MemoryObject]) -> None:
    """If only a write from outside can end `loop`, make the loads of its exit test volatile."""
    has_state = not exit_slice.isdisjoint(loop.phis) or any(op.opcode is Opcode.STORE for op in exit_slice)
    if has_state or any(map(is_synchronizing, walk_ops(loop.body))):
        return
    if loop.outputs and _follows_own_table(loop, exit_slice, written):  # a search, which takes one step
        return
    for op in exit_slice:
        if op.opcode is Opcode.LOAD and op.target.is_shared:
            op.attribute = replace(op.access, volatile=True)


def mark_spin_loops(kernel: Kernel) -> Kernel:
    """Set `LoopInfo.spins` on each loop that may wait for a lock. This modifies `kernel` in place.

    The scheduler then lets one work-item at a time use the lock. Lock-free loops stay unmarked.

    while (atomic_xchg(lock, 1)); ...; atomic_xchg(lock, 0);   ->   the loop spins
    while (flag[0] == 0);                                      ->   its load is volatile

    Before:
        kernel k(@lock) checked
          loop
            %old:32 = atomic @lock[0], 1 {atomic=AtomicOperation.XCHG}
            %held:1 = eq %old, 1
          end while %held
    After:
        kernel k(@lock) checked
          loop {spins=True}
            %old:32 = atomic @lock[0], 1 {atomic=AtomicOperation.XCHG}
            %held:1 = eq %old, 1
          end while %held
    """
    writes = _group_writes(kernel.body)
    written = set(writes)
    has_atomics = any(op.opcode is Opcode.ATOMIC for ops in writes.values() for op in ops)
    for loop in (op for op in walk_ops(kernel.body) if isinstance(op, Loop) and not op.trip_count):
        exit_slice = _compute_exit_slice(loop)
        _reload_invariant_reads(loop, exit_slice, written)
        reads = [
            op for op in exit_slice if op.opcode in (Opcode.LOAD, Opcode.ATOMIC) and is_synchronizing(op)
        ]
        may_be_released = any(
            (has_atomics or writes[op.target]) and not _is_write_once(writes[op.target]) for op in reads
        )
        if may_be_released and not any(_is_cmpxchg(op) and _is_cmpxchg_retry(loop, op) for op in reads):
            loop.info = replace(loop.info, spins=True)
    return kernel
