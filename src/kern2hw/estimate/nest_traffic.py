"""Assumed sizes of a loop nest, and the DRAM time of its accesses."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from math import ceil, prod
from typing import NamedTuple

from kern2hw.boards import Sdram
from kern2hw.estimate.nest_launch import NestLaunch
from kern2hw.ir.attributes import MemoryObject
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.traits import get_access_bytes
from kern2hw.loopnest.expressions import list_loads
from kern2hw.loopnest.footprints import Footprints
from kern2hw.loopnest.model import Dimension, Nest
from kern2hw.loopnest.strides import estimate_strides
from kern2hw.schedule.global_memory.spec import LINE_BYTES, MemorySpec

type Sizes = Mapping[Dimension, float]

# Assumed trip counts, by the highest rank of an array that the loop indexes.
_DRAM_COUNTS, _ON_CHIP_COUNTS = (16384, 256, 64, 32), (4096, 96, 24, 12)
_WINDOW_COUNT, _SINGLE_WINDOW_COUNT = 5, 256
# Scales of the (parallel, reduced) loops. A design is judged on all, so that it suits many launches.
_DRAM_SCALES, _ON_CHIP_SCALES = ((1, 1), (0.5, 0.2), (4, 2)), ((1, 1), (0.4, 0.2), (1.5, 1))
_SDRAM_LINE_CYCLES, _DDR3_LINE_CYCLES = 8.3, 1.6
_RUN_OVERHEAD_LINES = 1.2  # a run of bytes starts within a line, and often opens a row
_USABLE_CACHE_FRACTION, _EXCLUSIVE_CACHE_FRACTION = 0.4, 0.65  # of a direct-mapped cache


class Stream(NamedTuple):
    """Accesses of `size` bytes whose address changes by `strides`, smallest first."""

    target: MemoryObject
    size: int
    is_store: bool
    strides: tuple[tuple[Dimension, float], ...]
    share: float = 1  # of the nest's iterations, in which its predicate is true


def list_streams(nest: Nest, accesses: Iterable[Op], launch: NestLaunch | None = None) -> list[Stream]:
    """List the streams of the global `accesses`. Those that differ by a constant offset form one."""
    shares: dict[tuple[MemoryObject, int, bool, tuple[tuple[Dimension, float], ...]], float] = {}
    for access in (op for op in accesses if op.target.is_buffer):
        strides = estimate_strides(nest.graph, access.byte_offset)
        if launch:
            strides |= launch.measure_strides(access.byte_offset)
        pairs = sorted(
            ((d, strides[d.index]) for d in nest.dimensions if strides.get(d.index)), key=lambda p: p[1]
        )
        key = access.target, get_access_bytes(access), access.opcode is Opcode.STORE, tuple(pairs)
        shares[key] = max(shares.get(key, 0), launch.measure_share(access.predicate) if launch else 1)
    return [Stream(*key, share) for key, share in shares.items()]


def list_nest_streams(nest: Nest) -> list[Stream]:
    roots = [
        *nest.reduction_roots,
        *(accumulator.init for accumulator in nest.accumulators),
        *nest.output_roots,
    ]
    return list_streams(nest, [*list_loads(roots), *nest.stores])


def list_assumed_sizes(footprints: Footprints, memory: MemorySpec) -> list[Sizes]:
    """Return trip counts for several launches. The first is the typical one."""
    nest = footprints.nest
    coordinates = [c for footprint in footprints.operands for c in footprint.coordinates]
    windows = {d for c in coordinates if c.window for d in (c.dimension, c.window) if d in nest.reduction}
    ranks = dict.fromkeys(nest.dimensions, 1)
    streams = list_nest_streams(nest)
    strips = {  # the inner loop of each loop that the source has strip-mined
        outer: inner
        for stream in streams
        for (inner, stride), (outer, outer_stride) in pairwise(stream.strides)
        if {inner, outer} <= set(nest.reduction) - windows
        and stride * (inner.count.constant or 0) == outer_stride
    }
    for stream in streams:
        rank = sum(d not in windows and d not in strips.values() for d, _ in stream.strides)
        for dimension, _ in stream.strides:
            ranks[dimension] = max(ranks[dimension], rank)
    counts, scales = (_DRAM_COUNTS, _DRAM_SCALES) if memory.chip else (_ON_CHIP_COUNTS, _ON_CHIP_SCALES)
    window_count = _SINGLE_WINDOW_COUNT if len(nest.dimensions) == 2 else _WINDOW_COUNT

    def assume_count(dimension: Dimension, scale: float) -> float:
        count = window_count if dimension in windows else counts[min(ranks[dimension], len(counts)) - 1]
        scale = scale if count > _WINDOW_COUNT else 1
        strip = (strips[dimension].count.constant or 1) if dimension in strips else 1
        return dimension.count.constant or ceil(
            round(count * scale ** (2 / max(ranks[dimension], 2))) / strip
        )

    sizes = [{d: assume_count(d, scale[d in nest.reduction]) for d in nest.dimensions} for scale in scales]
    return [launch for k, launch in enumerate(sizes) if launch not in sizes[:k]]


def get_line_cycles(memory: MemorySpec) -> float:
    """Return the cycles for which the transfer of one line occupies the memory."""
    return (
        0
        if memory.chip is None
        else _SDRAM_LINE_CYCLES
        if isinstance(memory.chip, Sdram)
        else _DDR3_LINE_CYCLES
    )


def count_lines(stream: Stream, extents: Sizes) -> float:
    """Estimate the lines that `stream` transfers over a box. A missing dimension has one index."""
    run_bytes, run_count, previous = float(stream.size), 1.0, None
    for dimension, stride in stream.strides:
        extent = extents.get(dimension, 1)
        if run_count == 1 and stride <= max(run_bytes, LINE_BYTES):
            run_bytes += stride * (extent - 1)
        elif previous and stride == previous[1]:  # a window over the same axis
            run_count *= 1 + (extent - 1) / extents.get(previous[0], 1)
        else:
            run_count *= extent
        previous = dimension, stride
    run_lines = run_bytes / LINE_BYTES + _RUN_OVERHEAD_LINES - min(stream.size / LINE_BYTES, 1)
    return stream.share * run_count * run_lines


def fits_cache(lines: float, memory: MemorySpec) -> bool:
    return lines * LINE_BYTES <= _USABLE_CACHE_FRACTION * memory.cache_bytes


def are_all_cached(streams: Iterable[Stream], sizes: Sizes, memory: MemorySpec) -> bool:
    """Return whether the cache holds all that `streams` load, so that no other array displaces a line."""
    lines = {stream.target: count_lines(stream, sizes) for stream in streams if not stream.is_store}
    return sum(lines.values()) * LINE_BYTES <= _EXCLUSIVE_CACHE_FRACTION * memory.cache_bytes


def estimate_untiled_lines(
    footprints: Footprints, order: Sequence[Dimension], sizes: Sizes, memory: MemorySpec
) -> float:
    """Estimate the DRAM lines of a nest that runs in `order`, with reuse through the cache alone."""
    nest, streams = footprints.nest, list_nest_streams(footprints.nest)

    def count_load_lines(depth: int) -> float:
        """Count the lines that the loops from `depth` inwards read."""
        extents, lines = {d: sizes[d] for d in order[depth:]}, 0.0
        outer = [k for k, d in enumerate(nest.band) if d not in extents]
        for stream in (stream for stream in streams if not stream.is_store):
            delays = (
                d for w in footprints.windows if w.leader.target is stream.target for d in w.delays.values()
            )
            lines += count_lines(stream, extents) * max(len({tuple(d[k] for k in outer) for d in delays}), 1)
        return lines

    depth = next((k for k in range(len(order)) if fits_cache(count_load_lines(k + 1), memory)), len(order))
    lines = count_load_lines(depth) * prod(sizes[d] for d in order[:depth])
    for stream in (stream for stream in streams if stream.is_store):  # the cache writes through
        *outer, innermost = [d for d in order if d in dict(stream.strides)] or order
        lines += count_lines(stream, {innermost: sizes[innermost]}) * prod(sizes[d] for d in outer)
    return lines
