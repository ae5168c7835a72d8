"""Address lowering: converts byte offsets to global byte addresses and on-chip word addresses."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

from kern2hw.analysis.dependence import get_footprint
from kern2hw.ir.attributes import AddressForm, LaunchField, LaunchFieldName, LoopKind, MemoryObject
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, OBJECT_INDEX, PREDICATE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import BUFFER_ALIGNMENT, Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import DEFAULT_COPIES, Context
from kern2hw.passes.memory.bounds_checks import emit_in_bounds
from kern2hw.passes.memory.unaligned_lowering import WriteSet, lower_unaligned_load, lower_unaligned_store
from kern2hw.passes.scalar.simplify import Pass

_BLOCK_RAM_BYTES, _MAX_PHASED_BYTES = 2048, 8192
_ITEMS_IN_FLIGHT = 128  # enough to fill the pipelines on both sides of a barrier
_MAX_AUTOMATIC_COPIES = 16
_LINE_BITS = BUFFER_ALIGNMENT.bit_length() - 1


def count_address_bits(target: MemoryObject, word: int) -> int:
    """Return the word address width of one copy of `target`, for words of `word` bytes."""
    return (max(-(-target.size // word), 1) - 1).bit_length()


def _choose_concurrent_groups(kernel: Kernel, loop: Loop, arrays: Sequence[MemoryObject]) -> int:
    """Return how many work-groups overlap. Short ones with small `arrays` get more than the default.

    Lanes shorten a group, and spread its arrays over as many banks.
    """
    lanes = max(
        (
            op.info.lanes
            for op in walk_ops(loop.body)
            if isinstance(op, Loop) and op.info.kind is LoopKind.WORK_ITEMS
        ),
        default=1,
    )
    items = prod(kernel.attributes.reqd_work_group_size or (_ITEMS_IN_FLIGHT * lanes,))
    max_copies = min(
        _ITEMS_IN_FLIGHT * lanes // items,
        _BLOCK_RAM_BYTES * lanes // max((array.size for array in arrays), default=1),
    )
    return min(max(max_copies, DEFAULT_COPIES), _MAX_AUTOMATIC_COPIES)


def _choose_copy_count(target: MemoryObject, scope: Loop, groups: int, context: Context) -> int:
    """Return how many copies of `target` to allocate, one per overlapping iteration of `scope`."""
    users = [
        op for op in scope.body if any(a.opcode in MEMORY and a.target is target for a in walk_ops([op]))
    ]
    configured_copies = context.get_array_config(target).copies
    if fixed_copies := target.hints.private_copies or configured_copies:
        copy_count = fixed_copies
    elif scope.info.kind is LoopKind.WORK_GROUPS:
        copy_count = min(scope.info.max_concurrency or groups, context.config.max_copies)
    else:
        max_copies = min(
            scope.info.max_concurrency or DEFAULT_COPIES, DEFAULT_COPIES, context.config.max_copies
        )
        has_phases = sum(isinstance(op, Loop) for op in users) > 1  # each copy can then keep one loop busy
        copy_count = min(max_copies, (_MAX_PHASED_BYTES if has_phases else _BLOCK_RAM_BYTES) // target.size)
    return max(copy_count, 1) if len(users) > 1 or any(isinstance(op, Loop) for op in users) else 1


def _collect_declaration_scopes(
    body: Sequence[Op], path: tuple[Loop, ...], scopes: dict[MemoryObject, tuple[Loop, ...]]
) -> None:
    """Record the loops that enclose all declarations of each object. Unrolling can duplicate a `declare`."""
    for op in body:
        if isinstance(op, Loop):
            _collect_declaration_scopes(op.body, (*path, op), scopes)
        elif op.opcode is Opcode.DECLARE:
            scopes[op.memory_object] = tuple(
                loop for loop in scopes.get(op.memory_object, path) if loop in path
            )


def _is_work_item_stream(load: Op) -> bool:
    """Return whether `load` is sequential across work-items.

    On chip, such a load can be unpredicated: it costs no extra bandwidth, and its handshake is faster.
    """
    pattern = get_footprint(load)
    innermost = pattern.loops[-1].kind if pattern.loops else None
    return (
        innermost is LoopKind.WORK_ITEMS
        and pattern.stride_estimate <= pattern.size
        and not load.access.volatile
    )


class _AddressLowering(Pass):
    def __init__(self, kernel: Kernel, context: Context) -> None:
        super().__init__()
        self.kernel, self.context = kernel, context
        self.declaration_scopes: dict[MemoryObject, tuple[Loop, ...]] = {}
        _collect_declaration_scopes(kernel.body, (), self.declaration_scopes)
        self.buffer_indices: dict[MemoryObject, Op] = {}
        self.write_set = WriteSet(kernel)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b, new = self.builder, self.open_loop_copy(loop)
        next_values = self.copy_phis(loop, new)
        buffer_index_by_count: dict[int, Op] = {}
        declared = [target for target, path in self.declaration_scopes.items() if path[-1:] == (loop,)]
        groups = _choose_concurrent_groups(self.kernel, loop, declared)
        for target in declared:
            count = self.context.copies[target] = _choose_copy_count(target, loop, groups, self.context)
            b.emit_effect(Opcode.DECLARE, [b.true], attribute=target)
            if count > 1:
                if count not in buffer_index_by_count:
                    buffer_index_by_count[count] = b.emit_effect(
                        Opcode.BUFFER_INDEX, [b.true], (count - 1).bit_length(), count
                    )
                self.buffer_indices[target] = buffer_index_by_count[count]
        self.copy_body(loop.body)
        return self.close_loop_copy(loop, new, next_values)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op.opcode is Opcode.DECLARE:
            return op
        if op.opcode not in MEMORY:
            return super().rewrite_op(op, args)
        b, target, offset, size = (
            self.builder,
            args[OBJECT_INDEX].memory_object,
            args[ADDRESS_INDEX],
            get_access_bytes(op),
        )
        if not target.uses_lsus:
            self.context.word_bytes[target] = size
            low = size.bit_length() - 1
            bits = self.context.address_bits - low if target.is_cached else count_address_bits(target, size)
            index = b.slice(offset, low, bits)
            args[ADDRESS_INDEX] = b.concat(index, self.buffer_indices.get(target, b.const(0, 0)))
            return b.emit_effect(
                op.opcode, args, op.width, replace(op.access, address_form=AddressForm.WORD_INDEX)
            )
        address = partial(self._emit_address, target)
        if op.access.unaligned and op.opcode is Opcode.STORE:
            return lower_unaligned_store(b, op, args, address)
        if op.opcode is Opcode.LOAD and not self.context.off_chip and _is_work_item_stream(op):
            args[PREDICATE_INDEX] = b.true
        if op.access.unaligned:  # it may start before its buffer, where a read is harmless
            return lower_unaligned_load(b, op, args, address, self._emit_is_read_only(target))
        is_checked = self.context.options.bounds_checks and not op.access.in_bounds
        if op.opcode is Opcode.LOAD and is_checked and self.context.off_chip:
            checked_bytes = min(
                op.access.align, size
            )  # the rest of an aligned read is in the buffer's padding
            args[PREDICATE_INDEX] = b.all_of(
                args[PREDICATE_INDEX],
                emit_in_bounds(b, self.context, target, offset, checked_bytes, checked_bytes),
            )
        args[ADDRESS_INDEX] = address(offset, size)
        return b.emit_effect(
            op.opcode, args, op.width, replace(op.access, address_form=AddressForm.BYTE_ADDRESS)
        )

    def _emit_base(self, target: MemoryObject) -> Op:
        b, bits = self.builder, self.context.address_bits - _LINE_BITS
        return b.slice(
            b.get_leaf(Opcode.LAUNCH, 32, LaunchField(LaunchFieldName.BASE, target.argument or 0)),
            _LINE_BITS,
            bits,
        )

    def _emit_address(self, target: MemoryObject, offset: Op, size: int) -> Op:
        b, base, shift = self.builder, self._emit_base(target), size.bit_length() - 1
        line = b.binary(Opcode.ADD, base, b.slice(offset, _LINE_BITS, base.width))
        return b.concat(b.const(0, shift), b.slice(offset, shift, _LINE_BITS - shift), line)

    def _emit_is_read_only(self, target: MemoryObject) -> Op:
        """Emit the condition that the buffer `target` is not written during this launch."""
        b, written_aliases = self.builder, self.write_set.get_written_aliases(target)
        if written_aliases is None:
            return b.false
        return b.invert(
            b.any_of(
                *(
                    b.binary(Opcode.EQ, self._emit_base(target), self._emit_base(other))
                    for other in written_aliases
                )
            )
        )


def lower_addresses(kernel: Kernel, context: Context) -> Kernel:
    """Give each global access a byte address, and each on-chip access a word index below its copy index.

    An object declared in a loop keeps one `declare` there, and `context.copies` records its copy count.

    Before (then annotate_access_patterns):
        kernel k(%i:64) checked
          @t = local {size=64}
          store @t[%i], 7
    After:
        kernel k(%i:64) lowered
          @t = local {size=64}
          %0:4 = slice %i {2}
          store @t[%0], 7 {pattern=<AccessPattern>}
    """
    return _AddressLowering(kernel, context).run(kernel)
