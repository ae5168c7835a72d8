"""Bank rotation: maps adjacent on-chip accesses of different lanes to distinct banks, at any alignment."""

from collections.abc import Mapping
from dataclasses import replace

from kern2hw.ir.attributes import Access, LoopKind, Unaligned
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import (
    ADDRESS_INDEX,
    MASK_INDEX,
    OBJECT_INDEX,
    OVERFLOW_INDEX,
    PREDICATE_INDEX,
    VALUE_INDEX,
    Loop,
    Op,
    walk_ops,
)
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import MAX_ACCESS_BYTES
from kern2hw.passes.memory.coalesce_accesses import AccessCoalescer, AccessGroup, AccessGroupFinder
from kern2hw.passes.memory.coalesce_unaligned import UnalignedGroupFinder
from kern2hw.passes.scalar.simplify import Pass


def _find_bank_word_size(group: AccessGroup, finder: AccessGroupFinder) -> int | None:
    """Return the access size of `group` if it uses over half of the banks and its first bank is dynamic."""
    size, word = group.span[1], get_access_bytes(group.members[0][0])
    starts = {start for _, start in group.members}
    is_homogeneous = all(get_access_bytes(op) == word for op, _ in group.members) and not any(
        byte_offset % word for byte_offset in starts
    )
    dense = len(starts) > 1 and 2 * len(starts) * word > ceil_power_of_two(size)
    if (
        is_homogeneous
        and dense
        and word.bit_count() == 1
        and word <= finder.compute_alignment(group.members[0][0]) < 2 * word
    ):
        return word
    return None


class _BankCoalescer(AccessCoalescer):
    def __init__(self, words: Mapping[AccessGroup, int]) -> None:
        super().__init__(words, {})
        self.words = words

    def compute_extent(self, group: AccessGroup) -> tuple[int, int]:
        return group.span

    def merge_attributes(self, group: AccessGroup) -> Access:
        return replace(
            super().merge_attributes(group),
            unaligned=Unaligned(ceil_power_of_two(group.span[1]), self.words[group], 0),
        )


class _BankRotation(Pass):
    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if (
            op.opcode not in (Opcode.LOAD, Opcode.STORE)
            or not op.access.unaligned
            or args[OBJECT_INDEX].memory_object.is_buffer
        ):
            return super().rewrite_op(op, args)
        b, (row, word, _), access = self.builder, op.access.unaligned, replace(op.access, unaligned=None)
        banks, words = row // word, get_access_bytes(op) // word
        first_bank = b.slice(args[ADDRESS_INDEX], word.bit_length() - 1, banks.bit_length() - 1)
        pointers = []
        for byte_offset in range(0, row, word):  # each bank's first word at or after the offset
            start = b.binary(
                Opcode.AND, b.binary(Opcode.ADD, args[ADDRESS_INDEX], row - word - byte_offset), -row
            )
            pointers.append(
                [args[OBJECT_INDEX], b.binary(Opcode.ADD, start, byte_offset), args[OVERFLOW_INDEX]]
            )
        if op.opcode is Opcode.LOAD:
            loaded_words = [
                b.emit_effect(Opcode.LOAD, [args[PREDICATE_INDEX], *pointer], 8 * word, access)
                for pointer in pointers
            ]
            return b.concat(*self._emit_rotation(loaded_words, first_bank, 1)[:words])
        mask = args[MASK_INDEX] if len(args) > MASK_INDEX else b.true
        parts = [
            b.concat(
                b.slice(mask, k * mask.width // words, 1), b.slice(args[VALUE_INDEX], 8 * word * k, 8 * word)
            )
            for k in range(words)
        ]
        parts += [b.const(0, parts[0].width)] * (banks - words)
        for pointer, part in zip(pointers, self._emit_rotation(parts, first_bank, -1), strict=True):
            write_enable = b.all_of(args[PREDICATE_INDEX], b.slice(part, 0, 1))
            b.emit_effect(
                Opcode.STORE, [write_enable, *pointer, b.slice(part, 1, 8 * word)], attribute=access
            )
        return op

    def _emit_rotation(self, items: list[Op], amount: Op, direction: int) -> list[Op]:
        b = self.builder
        for bit in range(amount.width):
            amount_bit, distance = b.slice(amount, bit, 1), direction << bit
            items = [
                b.select(amount_bit, items[(k + distance) % len(items)], item) for k, item in enumerate(items)
            ]
        return items


def _find_eligible_accesses(kernel: Kernel) -> set[Op]:
    """Return the accesses that need no dependence analysis, which cannot analyze rotated addresses."""
    candidates = set()
    for loop in (op for op in walk_ops(kernel.body) if isinstance(op, Loop) and op.info.lanes > 1):
        contents = [op for op in walk_ops(loop.body) if op.opcode in (Opcode.LOAD, Opcode.STORE)]
        written = {op.target for op in contents if op.opcode is Opcode.STORE}
        direct = set(loop.body if loop.info.kind is LoopKind.WORK_ITEMS else ())
        candidates |= {op for op in contents if op in direct or op.target not in written}
    return {op for op in candidates if not op.target.is_buffer and op.target.data is None}


def rotate_banks(kernel: Kernel) -> Kernel:
    """Rotate accesses across banks. Otherwise each could address any bank, and need a replica of them all.

    x = a[k]; y = a[k + 1];   ->   e = even[(k + 1) / 2]; o = odd[k / 2]; (x, y) = k % 2 ? (o, e) : (e, o);

    Before:
        kernel k(@a, %i:64) checked
          @t = local {size=16}
          loop count 4 {lanes=2}
            %j:64 = add %i, 1
            %x:8 = load @t[%i]
            %y:8 = load @t[%j]
            %s:8 = add %x, %y
            store @a[0], %s
          end
    After:
        kernel k(@a, %i:64) checked
          @t = local {size=16}
          loop count 4 {lanes=2}
            %j:64 = add %i, 1
            %0:1 = slice %i {0}
            %1:64 = and %j, -2
            %2:64 = and %i, -2
            %3:64 = add %2, 1
            %4:8 = load @t[%1]
            %5:8 = load @t[%3]
            %x:8 = select %0, %5, %4
            %y:8 = select %0, %4, %5
            %s:8 = add %x, %y
            store @a[0], %s
          end
    """
    if not (eligible := _find_eligible_accesses(kernel)):
        return kernel
    finder = UnalignedGroupFinder(kernel, MAX_ACCESS_BYTES, buffers=False)
    words = {
        group: word
        for group in finder.groups
        if group.members[0][0] in eligible and (word := _find_bank_word_size(group, finder))
    }
    return _BankRotation().run(_BankCoalescer(words).run(kernel)) if words else kernel
