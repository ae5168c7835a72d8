"""Array partitioning: moves the subscript of one dimension into the lowest bits of the word address.

The memory planner banks by address bits. After this pass it can bank by any dimension, of any extent.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from math import gcd
from typing import NamedTuple

from kern2hw.analysis.polynomial import Polynomial
from kern2hw.analysis.range_analysis import RangeAnalysis
from kern2hw.analysis.trip_count import estimate_trip_count
from kern2hw.errors import make_warning
from kern2hw.ir.attributes import ArrayPartition, MemoryObject
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, OBJECT_INDEX, VALUE_INDEX, Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import Context
from kern2hw.passes.memory.word_indexes import WordIndex, WordIndexes
from kern2hw.passes.scalar.simplify import Pass

_MAX_BANK_BITS = 8
_MAX_AUTOMATIC_PARTITIONS = 3
_MAX_STRIDES, _MAX_CONSTANTS = 8, 64  # that are tried, and from whose differences they are taken
_MIN_TABLE_BYTES = 513  # a smaller table becomes logic
_STORE_WEIGHT = 4  # replicas add read ports, but only banks add write ports
_OPAQUE_UPDATE_COST = 8  # a divider hides the dependences of a loop that reads and writes the array
_MAX_COST_RATIO = 0.8  # of a partitioned array to the original


class _Partition(NamedTuple):
    """The bank of a word is `index // stride % factor`."""

    stride: int
    factor: int

    @property
    def bank_bits(self) -> int:
        return (self.factor - 1).bit_length()

    def count_words(self, word_count: int) -> int:
        """Return the size of the partitioned array, whose bank count is padded to a power of two."""
        return -(-word_count // (self.stride * self.factor)) * self.stride << self.bank_bits


class _Block(NamedTuple):
    """The accesses to one array in one loop body."""

    body: Sequence[Op]
    accesses: list[Op]
    iteration_count: int  # 0 at the top level, where ports cost no time


class _Layout(NamedTuple):
    """An array, and the index of each word that its accesses cover: by (access, word number)."""

    word_count: int
    indexes: dict[tuple[Op, int], WordIndex]
    partitions: tuple[_Partition, ...] = ()


def _compute_pressure(indexes: Sequence[WordIndex]) -> int:
    """Return the maximum number of distinct `indexes` that no constant bit tells apart."""
    counts = Counter(index.known_bits for index in {index.polynomial: index for index in indexes}.values())
    return max(
        (
            sum(count for (m, v), count in counts.items() if not mask & m & (value ^ v))
            for mask, value in counts
        ),
        default=0,
    )


class _LayoutSearch:
    def __init__(self, target: MemoryObject, blocks: Sequence[_Block], indexes: WordIndexes) -> None:
        self.target, self.blocks, self.word_indexes = target, blocks, indexes
        accesses = [op for block in blocks for op in block.accesses]
        self.word = gcd(*(gcd(get_access_bytes(op), op.access.align) for op in accesses))
        self.original = _Layout(-(-target.size // self.word), {})
        for block in blocks:
            for op, first in indexes.compute_indexes(block.accesses, block.body, self.word).items():
                for k in range(get_access_bytes(op) // self.word):
                    bounds = (first.bounds[0] + k, min(first.bounds[1] + k, self.original.word_count - 1))
                    self.original.indexes[op, k] = WordIndex(first.polynomial + k, bounds, first.is_exact)

    def _apply_partition(self, layout: _Layout, partition: _Partition) -> _Layout:
        word_count, indexes, scale = partition.count_words(layout.word_count), {}, 1 << partition.bank_bits
        for key, index in layout.indexes.items():
            row, column = self.word_indexes.divide_index(index, partition.stride)
            if partition.stride * partition.factor < layout.word_count:
                plane, row = self.word_indexes.divide_index(row, partition.factor)
            else:
                plane = WordIndex(Polynomial({}), (0, 0))
            polynomial = (plane.polynomial * partition.stride + column.polynomial) * scale + row.polynomial
            low, high = (
                (plane.bounds[k] * partition.stride + column.bounds[k]) * scale + row.bounds[k]
                for k in (0, 1)
            )
            indexes[key] = WordIndex(
                polynomial, (low, high), plane.is_exact and row.is_exact and column.is_exact
            )
        return _Layout(word_count, indexes, (*layout.partitions, partition))

    def _list_indexes(self, layout: _Layout, block: _Block, opcode: Opcode) -> list[WordIndex]:
        accesses = (op for op in block.accesses if op.opcode is opcode)
        return [layout.indexes[op, k] for op in accesses for k in range(get_access_bytes(op) // self.word)]

    def _compute_cost(self, layout: _Layout) -> int:
        cost = 0
        for block in self.blocks:
            loads, stores = (self._list_indexes(layout, block, kind) for kind in (Opcode.LOAD, Opcode.STORE))
            is_opaque = bool(loads and stores) and any(map(self.word_indexes.has_division, loads + stores))
            conflicts = max(_compute_pressure(loads) - 1, 0) + _STORE_WEIGHT * max(
                _compute_pressure(stores) - 1, 0
            )
            cost += block.iteration_count * (conflicts + _OPAQUE_UPDATE_COST * is_opaque)
        return cost

    def _iter_partitions(self, layout: _Layout) -> Iterator[_Partition]:
        """Yield the dimensions that the strides and the constant offsets of the accesses suggest."""
        for block in (block for block in self.blocks if block.iteration_count):
            for opcode in (Opcode.LOAD, Opcode.STORE):
                polynomials = [index.polynomial for index in self._list_indexes(layout, block, opcode)]
                coefficients = {abs(c) for p in polynomials for monomial, c in p.terms.items() if monomial}
                constants = sorted({p.constant_term for p in polynomials})[:_MAX_CONSTANTS]
                distances = {b - a for a, b in combinations(constants, 2)}
                strides = sorted({1} | {d for d in distances if not layout.word_count % d})
                for period in sorted({layout.word_count, gcd(*coefficients), *coefficients} - {0}):
                    factors = [(s, period // s) for s in strides if not period % s]
                    fitting = [(s, f) for s, f in factors if 1 < f <= 1 << _MAX_BANK_BITS]
                    yield from map(_Partition._make, fitting[:_MAX_STRIDES])

    def choose_layout(self) -> _Layout:
        """Add the partition that removes the most port conflicts, while there is one."""
        layout, cost = self.original, self._compute_cost(self.original)
        for _ in range(_MAX_AUTOMATIC_PARTITIONS):
            free_bits = _MAX_BANK_BITS - sum(partition.bank_bits for partition in layout.partitions)
            partitions = [
                p for p in dict.fromkeys(self._iter_partitions(layout)) if cost and p.bank_bits <= free_bits
            ]
            layouts = [self._apply_partition(layout, p) for p in sorted(partitions, key=lambda p: p.factor)]
            best = min(layouts, key=self._compute_cost, default=None)
            if not best or (best_cost := self._compute_cost(best)) > _MAX_COST_RATIO * cost:
                break
            layout, cost = best, best_cost
        return layout

    def apply_hints(self, context: Context) -> _Layout:
        layout = self.original
        for hint in self.target.hints.partitions:
            partition = self._convert_hint(hint)
            for earlier in layout.partitions:
                is_outer = partition.stride >= earlier.stride * earlier.factor
                stride = partition.stride // earlier.factor if is_outer else partition.stride
                partition = partition._replace(stride=stride << earlier.bank_bits)
            if sum(p.bank_bits for p in (*layout.partitions, partition)) > _MAX_BANK_BITS:
                reason = f"it would need more than {1 << _MAX_BANK_BITS} banks"
            elif hint.length % hint.factor and hint.length * hint.stride < self.target.size:
                reason = f"{hint.factor} does not divide {hint.length}, the length of an inner dimension"
            else:
                layout = self._apply_partition(layout, partition) if hint.factor > 1 else layout
                continue
            message = f"a partition of '{self.target.name}' has no effect, because {reason}"
            context.add_warning(make_warning(message, self.target.location))
        return layout

    def _convert_hint(self, hint: ArrayPartition) -> _Partition:
        block_length = -(-hint.length // hint.factor) if hint.kind == "block" else 1
        return _Partition(max(block_length * hint.stride // self.word, 1), hint.factor)

    def create_object(self, layout: _Layout) -> MemoryObject:
        target, word = self.target, self.word
        data, hints = target.data, target.hints
        for partition in layout.partitions if data is not None else ():
            data = _permute_table(data or b"", word, partition)
        if hints.partitions:
            bank_count = 1 << sum(partition.bank_bits for partition in layout.partitions)
            hints = replace(hints, partitions=(), numbanks=bank_count, bankwidth=word, bank_bits=())
        size = layout.word_count * word
        return replace(target, size=size, padding_bytes=size - target.size, data=data, hints=hints)


def _permute_table(data: bytes, word: int, partition: _Partition) -> bytes:
    result = bytearray(partition.count_words(-(-len(data) // word)) * word)
    for offset in range(0, len(data), word):
        row, column = divmod(offset // word, partition.stride)
        plane, row = divmod(row, partition.factor)
        start = (((plane * partition.stride + column) << partition.bank_bits) + row) * word
        result[start : start + word] = data[offset : offset + word].ljust(word, b"\0")
    return bytes(result)


class _NewArray(NamedTuple):
    object: MemoryObject
    word: int
    layout: _Layout


class _ArrayPartitioning(Pass):
    def __init__(self, arrays: Mapping[MemoryObject, _NewArray], indexes: WordIndexes) -> None:
        super().__init__()
        self.arrays, self.indexes = arrays, indexes

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if op.opcode is Opcode.DECLARE and op.memory_object in self.arrays:
            return b.emit_effect(Opcode.DECLARE, args, attribute=self.arrays[op.memory_object].object)
        if op.opcode not in MEMORY or op.target not in self.arrays:
            return super().rewrite_op(op, args)
        target, word, layout = self.arrays[op.target]
        args[OBJECT_INDEX], access, parts = b.get_pointer(target).object, replace(op.access, align=word), []
        for k in range(get_access_bytes(op) // word):
            args[ADDRESS_INDEX] = self.indexes.emit_polynomial(self, layout.indexes[op, k].polynomial * word)
            if op.opcode is Opcode.STORE:
                args[VALUE_INDEX] = b.slice(self[op.stored_value], 8 * word * k, 8 * word)
            parts.append(b.emit_effect(op.opcode, args, op.width and 8 * word, access))
        return b.concat(*parts) if op.width else op


def _collect_blocks(
    body: Sequence[Op], iteration_count: int, blocks: dict[MemoryObject, list[_Block]]
) -> None:
    accesses: dict[MemoryObject, list[Op]] = defaultdict(list)
    for op in body:
        if isinstance(op, Loop):
            trips = estimate_trip_count(op, is_outermost=not iteration_count)
            _collect_blocks(op.body, max(iteration_count, 1) * trips, blocks)
        elif op.opcode in MEMORY and op.target.argument is None and op.target.number:
            accesses[op.target].append(op)
    for target, sites in accesses.items():
        blocks[target].append(_Block(body, sites, iteration_count))


def _may_partition(target: MemoryObject, blocks: Sequence[_Block]) -> bool:
    hints, accesses = target.hints, [op for block in blocks for op in block.accesses]
    if any(op.opcode is Opcode.ATOMIC or (op.opcode is Opcode.STORE and op.write_mask) for op in accesses):
        return False
    is_banked = hints.numbanks or hints.bank_bits or hints.bankwidth
    is_logic = target.data is not None and target.size < _MIN_TABLE_BYTES
    is_shared = any(
        block.iteration_count and sum(map(get_access_bytes, block.accesses)) > block.accesses[0].access.align
        for block in blocks
    )
    return not is_logic and (bool(hints.partitions) or (is_shared and not is_banked))


def partition_arrays(kernel: Kernel, context: Context) -> Kernel:
    """Partition arrays as their attributes request, or else where that removes port conflicts.

    Accesses that run together bound each other, so a load with a weakened predicate must be `is_speculative`.

    char a[2][6]; a[0][x] + a[1][x]   ->   char a[6][2]; a[x][0] + a[x][1]

    Before:
        kernel k(@a, %n:32) checked
          @t = private {size=12, number=2}
          loop (%x:64 = 0) count 6
            %y:64 = add %x, 6
            store @t[%x], 1:8
            store @t[%y], 2:8
            %z:64 = add %x, 1
          end next (%z)
          %v:8 = load @t[7]
          store @a[0], %v
    After:
        kernel k(@a, %n:32) checked
          @t = private {size=12, number=2}
          loop (%x:64 = 0) count 6
            %0:64 = mul %x, 2
            store @t[%0], 1:8
            %1:64 = add %0, 1
            store @t[%1], 2:8
            %z:64 = add %x, 1
          end next (%z)
          %v:8 = load @t[3]
          store @a[0], %v
    """
    blocks: dict[MemoryObject, list[_Block]] = defaultdict(list)
    _collect_blocks(kernel.body, 0, blocks)
    if not (targets := [target for target in blocks if _may_partition(target, blocks[target])]):
        return kernel
    indexes, arrays = WordIndexes(RangeAnalysis(kernel.body)), {}
    for target in targets:
        search = _LayoutSearch(target, blocks[target], indexes)
        layout = search.apply_hints(context) if target.hints.partitions else search.choose_layout()
        if layout.partitions:
            arrays[target] = _NewArray(search.create_object(layout), search.word, layout)
    if not arrays:
        return kernel
    objects = tuple(arrays[target].object if target in arrays else target for target in kernel.objects)
    return replace(_ArrayPartitioning(arrays, indexes).run(kernel), objects=objects)
