"""Lowers small constant tables to logic."""

from collections import Counter
from functools import cache

from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, OBJECT_INDEX, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.simplify import Pass

_MAX_TABLE_BITS = 4096  # about 300 LUT4; a larger table is cheaper in block RAM
_MAX_TABLE_WORDS = 256
_MIN_ROM_BITS, _MAX_COMPACT_BITS = 512, 16_384  # with `compacts_memories`: for one load, and for all of them


@cache
def unpack_words(data: bytes, size: int) -> tuple[int, ...]:
    return tuple(
        int.from_bytes(data[offset : offset + size], "little") for offset in range(0, len(data), size)
    )


class _TableLowering(Pass):
    def __init__(self, kernel: Kernel, context: Context) -> None:
        super().__init__()
        self.context = context
        loads = walk_ops(kernel.body if context.config.compacts_memories else ())
        self.load_counts = Counter(op.known_target for op in loads if op.opcode is Opcode.LOAD)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op.opcode is not Opcode.LOAD or (target := args[OBJECT_INDEX].memory_object).data is None:
            return super().rewrite_op(op, args)
        b, size = self.builder, op.width // 8
        offset_range = b.get_unsigned_range(args[ADDRESS_INDEX])
        shift = max(size.bit_length() - 1, min(offset_range.zeros, 16))
        first, last = offset_range.low >> shift, min(offset_range.high, max(target.size - 1, 0)) >> shift
        words = unpack_words(target.data, size)[:: (1 << shift) // size][first : last + 1] or (0,)
        bit_count = len(words) * max(words).bit_length()
        is_replicated = bit_count > _MIN_ROM_BITS and self.load_counts[target] * bit_count > _MAX_COMPACT_BITS
        if len(words) > _MAX_TABLE_WORDS or bit_count > _MAX_TABLE_BITS or is_replicated:
            return super().rewrite_op(op, args)
        if target.location.line and target not in self.context.in_logic:
            self.context.in_logic.append(target)
        index = b.binary(Opcode.SUB, b.slice(args[ADDRESS_INDEX], shift, max(last.bit_length(), 1)), first)
        return b.emit_pure(
            Opcode.LOOKUP, [b.slice(index, 0, max(len(words) - 1, 1).bit_length())], op.width, words
        )


def lower_tables_to_logic(kernel: Kernel, context: Context) -> Kernel:
    """Replace loads from small tables by `lookup` operations. Accesses must be split into words first.

    sbox[i]   ->   lookup(i), a pure operation

    Before:
        kernel k(@a, %i:64) checked
          @t = constant {size=4, data=b'1248'}
          %j:64 = and %i, 3
          %x:8 = load @t[%j]
          store @a[0], %x
    After:
        kernel k(@a, %i:64) checked
          %j:64 = and %i, 3
          %0:2 = slice %j {0}
          %x:8 = lookup %0 {[49, 50, 52, 56]}
          store @a[0], %x
    """
    return _TableLowering(kernel, context).run(kernel)
