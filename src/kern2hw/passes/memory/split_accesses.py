"""Splits accesses into the sizes that their memories support."""

from collections import defaultdict
from math import gcd

from kern2hw.analysis.affine import AffineAnalysis
from kern2hw.analysis.range_analysis import count_trailing_zeros
from kern2hw.ir.attributes import MemoryObject
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, MASK_INDEX, OBJECT_INDEX, OVERFLOW_INDEX, VALUE_INDEX, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import MAX_ACCESS_BYTES, MAX_CACHE_LINE_BYTES, Context
from kern2hw.passes.scalar.simplify import Pass


class _AccessSplitting(Pass):
    def __init__(self, kernel: Kernel, context: Context) -> None:
        super().__init__()
        self.max_access_bytes = context.max_access_bytes
        self.max_cached_bytes = min(context.max_access_bytes, MAX_CACHE_LINE_BYTES)
        self.affine = AffineAnalysis(self.builder.ranges)
        self.word_bytes: dict[MemoryObject, int] = defaultdict(int)
        for op in walk_ops(kernel.body):
            if op.width:
                self.builder.ranges[op]
            if op.opcode in (Opcode.LOAD, Opcode.STORE):
                target = op.target
                self.word_bytes[target] = gcd(
                    self.word_bytes[target], get_access_bytes(op), self._compute_alignment(op)
                )

    def _compute_alignment(self, op: Op) -> int:
        form = self.affine[op.byte_offset]
        form_zeros = min(form.base_zeros, count_trailing_zeros(form.constant, 8))
        zeros = max(form_zeros, self.builder.ranges[op.byte_offset].zeros)
        return min(max(1 << zeros, op.access.align), MAX_ACCESS_BYTES)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op.opcode not in (Opcode.LOAD, Opcode.STORE):
            return super().rewrite_op(op, args)
        b, target, size = self.builder, args[OBJECT_INDEX].memory_object, get_access_bytes(op)
        word = (
            min(self._compute_alignment(op), self.max_access_bytes)
            if target.uses_lsus
            else min(self.word_bytes[target], self.max_cached_bytes if target.is_cached else MAX_ACCESS_BYTES)
        )
        if len(args) > MASK_INDEX or op.access.unaligned or (size <= word and size.bit_count() == 1):
            return super().rewrite_op(op, args)
        parts, start = [], 0
        while start < size:
            remaining_bytes = size - start
            # A load may extend to the end of an aligned word; a store may not.
            length = min(
                word,
                1
                << (
                    (remaining_bytes - 1).bit_length()
                    if op.opcode is Opcode.LOAD
                    else remaining_bytes.bit_length() - 1
                ),
            )
            pointer = [
                *args[:ADDRESS_INDEX],
                b.binary(Opcode.ADD, args[ADDRESS_INDEX], start),
                args[OVERFLOW_INDEX],
            ]
            if op.opcode is Opcode.LOAD:
                parts.append(b.emit_effect(Opcode.LOAD, pointer, 8 * length, op.access))
            else:
                b.emit_effect(
                    Opcode.STORE,
                    [*pointer, b.slice(args[VALUE_INDEX], 8 * start, 8 * length)],
                    attribute=op.access,
                )
            start += length
        return b.slice(b.concat(*parts), 0, op.width) if parts else op


def split_accesses(kernel: Kernel, context: Context) -> Kernel:
    """Split global accesses into aligned powers of two, and each on-chip object's into one word size.

    vload3(i, p)   ->   p[3 * i], p[3 * i + 1], p[3 * i + 2]

    Before:
        kernel k(@a, %x:64) checked
          store @a[4], %x {align=4}
    After:
        kernel k(@a, %x:64) checked
          %0:32 = slice %x {0}
          store @a[4], %0
          %1:32 = slice %x {32}
          store @a[8], %1
    """
    return _AccessSplitting(kernel, context).run(kernel)
