"""Coalesces adjacent accesses to global memory whose alignment is known only at run time."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from kern2hw.analysis.dependence import annotate_access_patterns, get_footprint
from kern2hw.ir.attributes import Access, LoopKind, Unaligned
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import Context
from kern2hw.passes.memory.coalesce_accesses import AccessCoalescer, AccessGroup, AccessGroupFinder
from kern2hw.passes.memory.unaligned_lowering import WriteSet

_MIN_REPLACED_ACCESSES = 3  # aligned accesses per coalesced one, outside vectorized loops
_MAX_CHUNKS = 8  # in one load
_GATHERS_PER_CYCLE = 2


class UnalignedGroupFinder(AccessGroupFinder):
    """Finds groups of any alignment: in global buffers if `buffers` is set, else in on-chip objects."""

    def __init__(self, kernel: Kernel, max_access_bytes: int, *, buffers: bool) -> None:
        self.buffers = buffers
        super().__init__(kernel, max_access_bytes, forward_stores=False)

    def get_window_key(self, op: Op, open_groups: Mapping[Any, AccessGroup]) -> Hashable:
        expression, size = self.affine[op.byte_offset], get_access_bytes(op)
        for (kind, base, window_key), group in (
            open_groups.items() if op.target.is_buffer == self.buffers else ()
        ):
            if (kind, base) == (op.opcode, expression.base):
                low, length = group.span
                if (
                    max(low + length, expression.constant + size) - min(low, expression.constant)
                    <= self.max_access_bytes
                ):
                    return window_key
        return op


def _count_aligned_accesses(group: AccessGroup, finder: AccessGroupFinder) -> int:
    """Return how many aligned accesses `group` needs without coalescing."""
    period = finder.compute_alignment(group.members[0][0])
    spans = [(start // period, (start + get_access_bytes(op) - 1) // period) for op, start in group.members]
    return len({window for first, last in spans for window in range(first, last + 1)})


def _choose_unaligned_shape(
    group: AccessGroup, finder: AccessGroupFinder, write_set: WriteSet, is_vectorized: bool
) -> Unaligned | None:
    """Return the shape of one access that covers `group`, or None if aligned accesses are as fast."""
    (low, size), (first, _) = group.span, group.members[0]
    period, pattern = finder.compute_alignment(first), get_footprint(first)
    aligned_count = _count_aligned_accesses(group, finder)
    if (
        aligned_count < (2 if is_vectorized else _MIN_REPLACED_ACCESSES)
        or size > finder.max_access_bytes
        or not pattern.loops
    ):
        return None
    chunk, stride = ceil_power_of_two(size), pattern.stride_estimate
    if group.kind is Opcode.STORE:
        is_sequential = size <= stride <= chunk
        if period >= stride > 0:  # each aligned access is already sequential
            return None
    else:
        # A source loop may be interleaved, and then fetches every chunk each time.
        max_strides = 2 if pattern.loops[-1].kind is LoopKind.SOURCE else _MAX_CHUNKS - 1
        is_sequential = (
            0 < stride <= chunk
            and size <= max_strides * stride
            and write_set.get_written_aliases(group.target) is not None
        )
        chunk = ceil_power_of_two(int(stride)) if is_sequential else chunk
    period = min(period, chunk)
    if is_sequential or 1 + (size - period) / chunk <= aligned_count / _GATHERS_PER_CYCLE:
        return Unaligned(chunk, period, low % period)
    return None


class _UnalignedCoalescer(AccessCoalescer):
    def __init__(self, shapes: Mapping[AccessGroup, Unaligned]) -> None:
        super().__init__(shapes, {})
        self.shapes = shapes

    def compute_extent(self, group: AccessGroup) -> tuple[int, int]:
        return group.span

    def merge_attributes(self, group: AccessGroup) -> Access:
        return replace(super().merge_attributes(group), unaligned=self.shapes[group])


def coalesce_unaligned_accesses(kernel: Kernel, context: Context) -> Kernel:
    """Coalesce unaligned groups. The result takes one cycle per aligned chunk, or one in all if sequential.

    x = a[row * n + i]; y = a[row * n + i + 1];   ->   (x, y) = one load of both

    Before (then annotate_access_patterns):
        kernel k(@a, %start:64, %x:8, %y:8) checked
          loop (%i:64 = %start) count 4 {lanes=2}
            %odd:64 = add %i, 1
            store @a[%i], %x
            store @a[%odd], %y
            %j:64 = add %i, 2
          end next (%j)
    After:
        kernel k(@a, %start:64, %x:8, %y:8) checked
          loop (%i:64 = %start) count 4 {lanes=2}
            %0:16 = concat %x, %y
            store @a[%i], %0 {align=1, pattern=<AccessPattern>, unaligned=Unaligned(chunk=2, period=1,
                phase=0)}
            %j:64 = add %i, 2
          end next (%j)
    """
    finder = UnalignedGroupFinder(kernel, context.max_access_bytes, buffers=True)
    groups = [
        group
        for group in finder.groups
        if group.target.uses_lsus and _count_aligned_accesses(group, finder) > 1
    ]
    if not groups:
        return kernel
    write_set = WriteSet(annotate_access_patterns(kernel))
    vectorized_ops = {
        op
        for loop in walk_ops(kernel.body)
        if isinstance(loop, Loop) and loop.info.lanes > 1 and loop.info.kind is not LoopKind.WORK_GROUPS
        for op in walk_ops(loop.body)
    }
    shapes = {
        group: shape
        for group in groups
        if (shape := _choose_unaligned_shape(group, finder, write_set, group.members[0][0] in vectorized_ops))
    }
    return _UnalignedCoalescer(shapes).run(kernel) if shapes else kernel
