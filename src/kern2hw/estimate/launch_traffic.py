"""The global memory traffic of an untiled loop nest at one launch, from the addresses of its accesses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import gcd, prod
from statistics import fmean
from typing import NamedTuple

from kern2hw.estimate.cycles import MIN_STREAM_SHARE, AccessLoad
from kern2hw.estimate.launch_values import Axis, Iteration
from kern2hw.estimate.workload import Invocation
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.semantics import to_signed
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.memory.unaligned_lowering import get_transfer_bytes
from kern2hw.schedule.blocks import Block, KernelPlan, Mode
from kern2hw.schedule.global_memory.layout import READ_SIDE, LsuConfig, plan_layout
from kern2hw.schedule.global_memory.spec import LINE_BYTES, MAX_OUTSTANDING
from kern2hw.schedule.global_memory.traffic import Traffic, estimate_traffic, list_cache_traffic
from kern2hw.schedule.plan import DesignPlan

_USABLE_CACHE_FRACTION = 0.75  # of a direct-mapped cache
_MAX_ROW_GAP_BYTES = 2 * LINE_BYTES  # rows that are closer count as one run of bytes


class _Level(NamedTuple):
    axis: Axis
    extent: float
    stride: float  # bytes per iteration


@dataclass(eq=False)
class _Port(Traffic):
    outstanding: int = MAX_OUTSTANDING  # it does not affect the kind of a load-store unit


class AccessPath(NamedTuple):
    """A global access at `offset` in an iteration near the middle of its `levels`, innermost first."""

    op: Op
    offset: float | None  # None if it depends on data
    levels: tuple[_Level, ...]


def _evaluate_offset(iteration: Iteration, access: Op) -> float | None:
    if (value := iteration.evaluate(access.byte_offset)) is None:
        return None
    return to_signed(value.bits, access.byte_offset.width) if value.number is None else value.number


def _iter_mean_invocations(outer: Invocation) -> Iterator[Invocation]:
    """Yield each inner loop once, with its mean trip count over the iterations of `outer`."""
    if outer.is_stepped:  # its iterations differ too much for a mean
        yield from outer.samples[(len(outer.samples) - 1) // 2][1]
        return
    entries: dict[Op, list[tuple[float, Invocation]]] = defaultdict(list)
    for count, invocations in outer.samples:
        for invocation in invocations:
            entries[invocation.loop].append((float(count) / float(outer.trips), invocation))
    for weighted in entries.values():
        last = weighted[-1][1]
        if last.loop in last.extents:
            trips = sum(weight * i.trips for weight, i in weighted)
            samples = [(weight * count, inner) for weight, i in weighted for count, inner in i.samples]
            last = last if last.is_stepped else Invocation(last.loop, trips, samples, {last.loop: trips})
        yield last


def iter_access_paths(
    invocation: Invocation, outer: Iteration, outer_extents: dict[Axis, float], stepped: tuple[Axis, ...] = ()
) -> Iterator[AccessPath]:
    extents = invocation.extents | outer_extents
    stepped += (invocation.loop,) * invocation.is_stepped  # taken to revisit the same bytes
    # An even index, so that the step to the next one crosses no power of two.
    middle = outer.copy_with_indexes({axis: round(n) // 3 & ~1 for axis, n in invocation.extents.items()})
    neighbours = {axis: middle.copy_with_indexes({axis: middle.indexes[axis] + 1}) for axis in extents}
    for access in (op for op in invocation.loop.body if op.opcode in MEMORY and op.target.is_buffer):
        offset, levels = _evaluate_offset(middle, access), []
        for axis, extent in extents.items():
            next_offset = (
                _evaluate_offset(neighbours[axis], access) if extent > 1 and axis not in stepped else offset
            )
            offset = None if next_offset is None else offset
            levels.append(
                _Level(axis, extent, 0 if offset is None or next_offset is None else next_offset - offset)
            )
        yield AccessPath(access, offset, tuple(levels))
    for inner in _iter_mean_invocations(invocation):
        yield from iter_access_paths(inner, middle, extents, stepped)


def _count_requests(path: AccessPath, *, is_buffer_written: bool) -> float:
    """Return the mean requests of an access in one iteration: see `hardware/unaligned.py`."""
    if not (unaligned := path.op.access.unaligned) or path.offset is None:
        return 1
    chunk, size, (innermost, *outer) = (
        unaligned.chunk,
        get_access_bytes(path.op),
        [level for level in path.levels if level.extent > 1] or path.levels,
    )
    period = gcd(chunk, *(round(level.stride) for level in path.levels))
    chunks = fmean(-(-(start + size) // chunk) for start in range(round(path.offset) % period, chunk, period))
    if not 0 < innermost.stride <= chunk or (path.op.opcode is Opcode.LOAD and is_buffer_written):
        return chunks
    is_contiguous = bool(outer) and outer[0].stride == innermost.stride * innermost.extent
    return 1 if is_contiguous else 1 + (chunks - 1) / max(float(innermost.extent), 1)


def _plan_units(design: DesignPlan) -> dict[Op, LsuConfig]:
    """Return the load-store unit of each access. The cache of DRAM has only one port."""
    blocks = [block for plan in design.kernels for block in plan.top.walk_blocks()]
    ports = {op: _Port(**vars(estimate_traffic(b, op))) for b in blocks for op in _iter_accesses(b)}
    if design.memory.chip:
        return {
            op: LsuConfig("sharing" if port.pattern == "stream" else "queued", LINE_BYTES, READ_SIDE)
            for op, port in ports.items()
        }
    caches = (memory.cache for plan in design.kernels for memory in plan.memories.values() if memory.cache)
    cache_ports = [_Port(**vars(port)) for cache in caches for port, _ in list_cache_traffic(cache)]
    units = plan_layout([*cache_ports, *ports.values()], design.memory).units
    return {op: units[port] for op, port in ports.items() if port in units}


def _iter_accesses(block: Block) -> Iterator[Op]:
    return (op for segment in block.segments for op in segment.variable_latency_ops if op.opcode in MEMORY)


def _get_key(access: Op) -> object:
    """Return what identifies `access` and its unrolled copies through all passes."""
    return access.location, access.opcode, access.target.name, bool(access.access.unaligned)


def estimate_access_loads(
    design: DesignPlan, plan: KernelPlan, paths: Sequence[AccessPath]
) -> dict[Op, AccessLoad]:
    """Return the load of each scheduled load and store that has one of `paths`."""
    units, loads, paths_by_key = (
        _plan_units(design),
        dict[Op, AccessLoad](),
        {_get_key(p.op): p for p in paths},
    )
    written = {path.op.target for path in paths if path.op.opcode is not Opcode.LOAD}
    for block in plan.top.walk_blocks():
        for op in (op for op in _iter_accesses(block) if op in units and _get_key(op) in paths_by_key):
            path, unit, size = paths_by_key[_get_key(op)], units[op], get_transfer_bytes(op)
            requests = _count_requests(path, is_buffer_written=path.op.target in written)
            share = max(size / unit.chunk, 1)
            if unit.kind == "sharing":
                share = max(block.estimate_stride(op), size * (requests > 1)) / unit.chunk
                share = min(max(share, MIN_STREAM_SHARE[block.mode] * (block.mode is Mode.INTERLEAVED)), 1)
            loads[op] = AccessLoad(requests, requests * share, unit.side)
    return loads


def _count_lines(paths: Sequence[AccessPath], depth: int) -> float:
    """Count the distinct lines that `paths`, which have the same levels, cover in the `depth` innermost."""
    run_bytes: float = max(get_access_bytes(path.op) for path in paths)
    rows: list[tuple[float, float]] = []  # (stride, count) of the levels that leave gaps
    moves = ((max(stride, -stride), extent) for _, extent, stride in paths[0].levels[:depth] if stride)
    for stride, extent in sorted(moves):
        if not rows and stride <= max(run_bytes + _MAX_ROW_GAP_BYTES * (run_bytes > LINE_BYTES), LINE_BYTES):
            run_bytes += stride * (extent - 1)
        elif rows and stride < rows[-1][0] * rows[-1][1]:  # a window over the same rows
            rows[-1] = rows[-1][0], rows[-1][1] + (extent - 1) * float(stride) / float(rows[-1][0])
        else:
            rows.append((stride, extent))
    copies = 1.0
    for first, second in pairwise(sorted(float(path.offset or 0) for path in paths)):
        spans = [
            run_bytes,
            *(stride * count for stride, count in rows if stride <= second - first + LINE_BYTES),
        ]
        copies += min((second - first) / max(float(spans[-1]), LINE_BYTES), 1)
    alignment = gcd(LINE_BYTES, *(round(stride) for stride, _ in rows))
    return (
        prod(count for _, count in rows)
        * max(run_bytes + LINE_BYTES - alignment, LINE_BYTES)
        / LINE_BYTES
        * copies
    )


def count_dram_lines(paths: Sequence[AccessPath], cache_bytes: int) -> float:
    """Count the lines that the accesses of one nest transfer. One whose address is data always misses."""
    groups: dict[object, list[AccessPath]] = defaultdict(list)
    total = 0.0
    for path in paths:
        if path.offset is None:
            total += prod(level.extent for level in path.levels) * -(-get_access_bytes(path.op) // LINE_BYTES)
        else:
            groups[path.op.target, path.op.opcode, path.levels].append(path)

    def is_reused_along(axis: Axis) -> bool:
        """Return whether the cache holds what one iteration of `axis` loads until the next one."""
        lines = sum(
            _count_lines(group, depth)
            for group in groups.values()
            for depth, level in enumerate(group[0].levels)
            if level.axis == axis and group[0].op.opcode is Opcode.LOAD
        )
        return lines * LINE_BYTES <= _USABLE_CACHE_FRACTION * cache_bytes

    for group in groups.values():
        op, _, levels = group[0]
        depth = next((k for k, level in enumerate(levels) if not is_reused_along(level.axis)), len(levels))
        if op.opcode is not Opcode.LOAD and not op.target.is_cached:  # only consecutive stores are merged
            depth = 1
        total += _count_lines(group, depth) * prod(level.extent for level in levels[depth:])
    return total
