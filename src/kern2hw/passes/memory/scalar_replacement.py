"""Scalar replacement of aggregates (SROA): private arrays and variables become SSA values."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import gcd

from kern2hw.analysis.points_to import PointsToAnalysis
from kern2hw.analysis.range_analysis import RangeAnalysis
from kern2hw.errors import CompileError
from kern2hw.ir.attributes import MemoryObject, Space
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, OBJECT_INDEX, PREDICATE_INDEX, VALUE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes, is_ndrange
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.simplify import Pass
from kern2hw.passes.scalar.unroll import MAX_OPERATIONS

_SMALL_ARRAY_CELLS = 8  # an array this small is cheaper in registers however it is indexed
_MAX_INDEXED_CELLS = 65536  # for arrays with any run-time index
_MAX_MUX_BITS = 8192  # inputs of the multiplexers that constant indices in outer, colder code may cause

type Cell = tuple[MemoryObject, int]  # (object, cell index)


def _choose_split_offsets(
    target: MemoryObject, accesses: Mapping[Op, int], ranges: RangeAnalysis, *, bounds_checked: bool
) -> list[int] | None:
    """Return the byte offsets at which to split `target` into registers, or None to leave it in RAM.

    `accesses` gives the loop depth of each access.
    """
    constant_accesses = [
        a for a in accesses if a.byte_offset.opcode is Opcode.CONST and a.offset_overflow.constant == 0
    ]
    in_bounds_accesses = [
        a for a in constant_accesses if a.byte_offset.value + get_access_bytes(a) <= target.size
    ]
    if any(a.opcode is Opcode.ATOMIC for a in accesses) or target.hints.storage in ("memory", "lut", "block"):
        return None
    if len(in_bounds_accesses) == len(accesses):
        return sorted({a.byte_offset.value + end for a in accesses for end in (0, get_access_bytes(a))})
    if not bounds_checked:
        return None
    cell_bytes = gcd(
        *(gcd(get_access_bytes(a), max(a.access.align, 1 << ranges[a.byte_offset].zeros)) for a in accesses)
    )
    cells = -(-target.size // cell_bytes)
    constant_cell_accesses = sum(map(get_access_bytes, constant_accesses)) // cell_bytes
    indexed_cell_accesses = sum(map(get_access_bytes, accesses)) // cell_bytes - constant_cell_accesses
    if target.hints.storage == "register" and cells * max(indexed_cell_accesses, 1) > MAX_OPERATIONS:
        message = f"'{target.name}' needs more than {MAX_OPERATIONS:,} operations as registers"
        raise CompileError(message + "; remove its `register` attribute", target.location)
    if 8 * target.size * indexed_cell_accesses > _MAX_MUX_BITS:
        indexed_depth = max(accesses[a] for a in accesses.keys() - constant_accesses)
        hot_accesses = (a for a in constant_accesses if accesses[a] >= indexed_depth)
        constant_cell_accesses = sum(map(get_access_bytes, hot_accesses)) // cell_bytes
    # RAM would serialize the constant-index accesses; registers need a multiplexer for each other access.
    is_profitable = cells <= _SMALL_ARRAY_CELLS or (
        cells <= _MAX_INDEXED_CELLS and constant_cell_accesses >= max(cells // 2, 2 * indexed_cell_accesses)
    )
    return (
        list(range(0, (cells + 1) * cell_bytes, cell_bytes))
        if is_profitable or target.hints.storage == "register"
        else None
    )


class _ScalarReplacement(Pass):
    def __init__(self, split_offsets: dict[MemoryObject, list[int]]) -> None:
        super().__init__()
        self.split_offsets = split_offsets
        self.cells: dict[Cell, Op] = {}

    def _get_value(self, cell: Cell) -> Op:
        split_offsets, index = self.split_offsets[cell[0]], cell[1]
        return self.cells.get(cell) or self.builder.const(
            0, 8 * (split_offsets[index + 1] - split_offsets[index])
        )

    def _get_cells(self, target: MemoryObject, start: int, size: int) -> list[Cell]:
        split_offsets = self.split_offsets[target]
        return [
            (target, k)
            for k in range(bisect_left(split_offsets, start), bisect_left(split_offsets, start + size))
        ]

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if op.opcode is Opcode.DECLARE and op.memory_object in self.split_offsets:
            for cell_index in range(len(self.split_offsets[op.memory_object])):
                self.cells.pop((op.memory_object, cell_index), None)
            return op
        target = (
            args[OBJECT_INDEX].memory_object
            if op.opcode in MEMORY and op.object_operand.opcode is Opcode.OBJECT
            else None
        )
        if target not in self.split_offsets:
            return super().rewrite_op(op, args)

        size, offset, split_offsets = get_access_bytes(op), args[ADDRESS_INDEX], self.split_offsets[target]
        if offset.opcode is Opcode.CONST:
            index, starts = b.const(0, 1), [offset.value] if offset.value + size <= split_offsets[-1] else []
        else:
            stride = max(op.access.align, 1 << b.ranges[offset].zeros, split_offsets[1] & -split_offsets[1])
            starts = list(range(0, split_offsets[-1] - size + 1, stride))
            index = b.slice(offset, stride.bit_length() - 1, max(len(starts) - 1, 1).bit_length())
        spans = [self._get_cells(target, start, size) for start in starts]
        if op.opcode is Opcode.LOAD:
            choices = [b.concat(*map(self._get_value, span)) for span in spans] or [b.const(0, op.width)]
            for bit in range((len(choices) - 1).bit_length()):
                odd, even = choices[1::2], choices[::2]
                selected = [b.select(b.slice(index, bit, 1), x, y) for x, y in zip(odd, even, strict=False)]
                choices = selected + even[len(odd) :]
            return choices[0]
        for position, span in enumerate(spans):
            write_enable, low = b.all_of(args[PREDICATE_INDEX], b.binary(Opcode.EQ, index, position)), 0
            for cell in span:
                old = self._get_value(cell)
                self.cells[cell] = b.select(write_enable, b.slice(args[VALUE_INDEX], low, old.width), old)
                low += old.width
        return op

    def _find_written_cells(self, loop: Loop) -> list[Cell]:
        """Return the cells that `loop` writes, of objects that outlive its iterations."""
        inner = {op.memory_object for op in walk_ops(loop.body) if op.opcode is Opcode.DECLARE}
        cells: dict[Cell, None] = {}
        for op in walk_ops(loop.body):
            if (
                op.opcode is Opcode.STORE
                and (target := op.known_target) in self.split_offsets
                and target not in inner
            ):
                start, end = op.byte_offset.constant, self.split_offsets[target][-1]
                span = (0, end) if start is None else (start, min(get_access_bytes(op), end - start))
                cells.update(dict.fromkeys(self._get_cells(target, *span)))
        return list(cells)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b = self.builder
        written = self._find_written_cells(loop)
        before, outer = [self._get_value(cell) for cell in written], dict(self.cells)
        new = self.open_loop_copy(loop)
        next_values = self.copy_phis(loop, new)
        for cell, value in zip(written, before, strict=True):
            self.cells[cell] = b.phi(new, value)
            self.cells[
                cell
            ].name = f"{cell[0].name}_{self.split_offsets[cell[0]][cell[1]] // cell[0].element_size}"
        self.copy_body(loop.body)
        after = [self._get_value(cell) for cell in written]
        new_next_values, outputs = (
            [self[value] for value in next_values],
            [self[value] for value in loop.outputs],
        )
        results = b.close_loop(new, new_next_values + after, self[loop.continue_condition], outputs + after)
        self.cells = outer
        for cell, result, value in zip(written, results[len(outputs) :], before, strict=True):
            self.cells[cell] = b.select(new.predicate, result, value)
        return results


def _iter_accesses(body: Sequence[Op], depth: int = 0) -> Iterator[tuple[Op, int]]:
    for op in body:
        if isinstance(op, Loop):
            yield from _iter_accesses(op.body, depth + 1)
        elif op.opcode in MEMORY:
            yield op, depth


def replace_aggregates(kernel: Kernel, context: Context, *, bounds_checked: bool) -> Kernel:
    """Keep private objects in registers. Those with run-time indices qualify only if `bounds_checked`.

    int a[2]; a[0] = x; a[1] = y; z = a[i];   ->   z = i ? y : x;

    Before:
        kernel k(@a, %x:32)
          @t = private {size=8}
          store @t[4], %x
          %y:32 = load @t[4]
          store @a[0], %y
    After:
        kernel k(@a, %x:32)
          store @a[0], %x
    """
    accesses: dict[MemoryObject, dict[Op, int]] = defaultdict(dict)
    points_to = PointsToAnalysis(kernel.body)
    aliased: set[MemoryObject] = set()
    eligible_spaces = (Space.PRIVATE,) if is_ndrange(kernel) else (Space.PRIVATE, Space.LOCAL)
    for op, depth in _iter_accesses(kernel.body):
        if op.object_operand.opcode is not Opcode.OBJECT:
            aliased.update(points_to[op.object_operand])
        elif op.target.space in eligible_spaces and op.target.argument is None:
            accesses[op.target][op] = depth
    if not accesses:
        return kernel
    ranges = RangeAnalysis(kernel.body)
    split_offsets = {
        target: offsets
        for target, sites in accesses.items()
        if target not in aliased
        and (offsets := _choose_split_offsets(target, sites, ranges, bounds_checked=bounds_checked))
    }
    if not split_offsets:
        return kernel
    context.in_registers += [target for target in split_offsets if target.size > target.element_size]
    return _ScalarReplacement(split_offsets).run(kernel)
