"""Array reduction privatization: each lane accumulates a histogram in its own instance of the array."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

from kern2hw.analysis.dataflow import find_dependents
from kern2hw.ir.attributes import MemoryHints, MemoryObject
from kern2hw.ir.opcodes import CHANNEL, MEMORY, Opcode
from kern2hw.ir.ops import OBJECT_INDEX, VALUE_INDEX, Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.scalar.recurrence_lookahead import keeps_low_bits
from kern2hw.passes.scalar.simplify import Pass

_MAX_TOTAL_BYTES = 32 << 10  # of the instances of one array
_COMBINERS = {Opcode.SUB: Opcode.ADD} | {
    kind: kind for kind in (Opcode.ADD, Opcode.XOR, Opcode.OR, Opcode.AND)
}


class _ArrayReduction(NamedTuple):
    """An element's value is `combiner` applied to that element of every instance."""

    combiner: Opcode
    instance_count: int
    instance_indexes: dict[Op, int]  # of the accesses that update a single instance


def _match_update(load: Op, store: Op, use_counts: Counter[Op]) -> Opcode | None:
    """Return the combiner if `store` writes back `load` combined with a value, and nothing else uses them."""

    def find_source(value: Op) -> Op | None:
        while keeps_low_bits(value) and use_counts[value] == 1 and value.operands[0].width >= load.width:
            value = value.operands[0]
        return value if use_counts[value] == 1 else None

    if (load.opcode, store.opcode) != (
        Opcode.LOAD,
        Opcode.STORE,
    ) or load.byte_offset is not store.byte_offset:
        return None
    if not (update := find_source(store.stored_value)) or update.opcode not in _COMBINERS:
        return None
    operands = update.operands[:1] if update.opcode is Opcode.SUB else update.operands
    return _COMBINERS[update.opcode] if load in map(find_source, operands) else None


def _match_reduction(loop: Loop, accesses: Sequence[Op], use_counts: Counter[Op]) -> _ArrayReduction | None:
    """Match the `accesses` of `loop` to one array, if they are updates at data-dependent indexes."""
    if len(accesses) % 2 or len(accesses) < 4:
        return None
    updates = list(batched(accesses, 2, strict=True))
    combiner, *other_combiners = {_match_update(load, store, use_counts) for load, store in updates}
    data = find_dependents(loop.body, (op for op in loop.body if op.opcode in MEMORY or op.opcode in CHANNEL))
    count = min(len(updates), _MAX_TOTAL_BYTES // accesses[0].target.size)
    if not combiner or other_combiners or count < 2 or not all(op.byte_offset in data for op in accesses):
        return None
    return _ArrayReduction(combiner, count, {op: k % count for k, pair in enumerate(updates) for op in pair})


def _has_uniform_elements(accesses: Sequence[Op]) -> bool:
    size = get_access_bytes(accesses[0])
    return all(
        get_access_bytes(op) == size <= op.access.align and not (op.opcode is Opcode.STORE and op.write_mask)
        for op in accesses
    )


def _find_reductions(kernel: Kernel) -> dict[MemoryObject, _ArrayReduction]:
    ops = list(walk_ops(kernel.body))
    loops = [op for op in ops if isinstance(op, Loop) and op.info.lanes > 1]
    accesses: dict[MemoryObject, list[Op]] = defaultdict(list)
    for op in (op for op in ops if loops and op.opcode in MEMORY):
        if op.target.argument is None and op.target.data is None and op.target.hints == MemoryHints():
            accesses[op.target].append(op)
    if not accesses:
        return {}
    use_counts = Counter(value for op in ops for value in get_all_operands(op))
    reductions: dict[MemoryObject, _ArrayReduction] = {}
    for loop in loops:
        body = set(loop.body)
        for target, sites in accesses.items():
            reduction = _match_reduction(loop, [op for op in sites if op in body], use_counts)
            if (
                reduction
                and _has_uniform_elements(sites)
                and not any(op.access.volatile for op in sites if op not in reduction.instance_indexes)
            ):
                reductions.setdefault(target, reduction)
    return reductions


class _Privatization(Pass):
    def __init__(self, reductions: dict[MemoryObject, _ArrayReduction]) -> None:
        super().__init__()
        self.reductions = reductions
        self.instances = {
            target: [target, *(replace(target) for _ in range(1, reduction.instance_count))]
            for target, reduction in reductions.items()
        }

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if op.opcode is Opcode.DECLARE:
            for instance in self.instances.get(op.memory_object, ())[1:]:
                b.emit_effect(op.opcode, args, attribute=instance)
        if op.opcode not in MEMORY or op.target not in self.reductions:
            return super().rewrite_op(op, args)
        (combiner, _, indexes), instances = self.reductions[op.target], self.instances[op.target]
        # No access can wait for an atomic update, so it need not order other accesses.
        results, access = [], replace(op.access, volatile=False)
        for instance in [instances[indexes[op]]] if op in indexes else instances:
            args[OBJECT_INDEX] = b.get_pointer(instance).object
            results.append(b.emit_effect(op.opcode, args, op.width, access))
            if op.opcode is Opcode.STORE:  # the other instances get the identity
                args[VALUE_INDEX] = b.const(-(combiner is Opcode.AND), op.stored_value.width)
        return b.emit_tree(combiner, results) if op.width else op


def privatize_array_reductions(kernel: Kernel) -> Kernel:
    """Give each update in a loop with lanes its own instance of the array, so that no two share a port.

    Any other load combines all instances, and any other store resets all but the first.

    h[x]++; h[y]++; ...; z = h[i];   ->   h0[x]++; h1[y]++; ...; z = h0[i] + h1[i];

    Before:
        kernel k(@a) checked
          @h = private {size=256}
          loop count 4 {lanes=2}
            %data:16 = load @a[0]
            %low:8 = slice %data {0}
            %x:64 = concat %low, 0:56
            %p:8 = load @h[%x]
            %q:8 = add %p, 1
            store @h[%x], %q
            %y:64 = xor %x, 1
            %r:8 = load @h[%y]
            %s:8 = add %r, 1
            store @h[%y], %s
          end
    After:
        kernel k(@a) checked
          @h = private {size=256}
          @h.1 = private {size=256}
          loop count 4 {lanes=2}
            %data:16 = load @a[0]
            %low:8 = slice %data {0}
            %x:64 = concat %low, 0:56
            %p:8 = load @h[%x]
            %q:8 = add %p, 1
            store @h[%x], %q
            %y:64 = xor %x, 1
            %r:8 = load @h.1[%y]
            %s:8 = add %r, 1
            store @h.1[%y], %s
          end
    """
    reductions = _find_reductions(kernel)
    return _Privatization(reductions).run(kernel) if reductions else kernel
