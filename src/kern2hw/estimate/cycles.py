"""The cycle model: estimates the cycles of a scheduled loop nest, as it is or with more lanes.

A search compares plans by their throughput at assumed trip counts. `run_time.py` gives the trip counts of a
launch, which may be formulas, so every result here is computed by sums, products and `max` alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from math import inf
from typing import NamedTuple

from kern2hw.analysis.dependence import get_footprint
from kern2hw.analysis.trip_count import estimate_entry_share, estimate_trip_count
from kern2hw.ir.attributes import LoopKind, MemoryObject
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.passes.context import MAX_ACCESS_BYTES, Context
from kern2hw.passes.memory.unaligned_lowering import get_transfer_bytes
from kern2hw.schedule.blocks import STREAM_BYTES, Block, KernelPlan, Mode
from kern2hw.schedule.bottlenecks import ChannelConflict
from kern2hw.schedule.loops import estimate_variable_latency

type Lanes = Mapping[int, int]

# Minimum memory accesses per sequential request. Interleaving keeps invocations only roughly in order.
MIN_STREAM_SHARE = {Mode.PIPELINED: 1 / 8, Mode.SEQUENTIAL: 1, Mode.INTERLEAVED: 1 / 2}
_ATOMIC_CYCLES = 2
_MISS_CYCLES_PER_BYTE, _REUSED_MISS_SHARE, _FLUSH_CYCLES = 0.2, 0.1, 100  # of a buffer's cache
_WRITE_PORT, _BOTH_PORTS = "write port", "both ports"  # global memory has two, of which one can write
_TIE_BREAK = 0.002  # of two equally fast candidates, the one with less traffic is smaller and stalls less
_CHUNKS_PER_UNALIGNED_GATHER = 1.25  # an average; most row lengths are a multiple of the lane count
# Cycles of a lone (load, store) that hits DRAM's cache. The scheduler allows for queueing and misses.
_ON_CHIP_LATENCIES, _OFF_CHIP_LATENCIES = (9, 5), (14, 9)
_UNALIGNED_LATENCY, _LOOP_HANDSHAKE_CYCLES, _LAUNCH_CYCLES = 2, 2, 5
_INTERLEAVED_DRAIN_SHARE = 0.25  # of an invocation's latency, in which the last few leave slots idle


class TripCounts(NamedTuple):
    """One invocation of a loop, as groups of similar iterations: (their count, their inner loops)."""

    samples: Sequence[tuple[float, Mapping[Block, TripCounts]]]
    tiled_cycles: float | None = None  # of a loop of a tiled nest, instead of samples: see `tiling.py`


class AccessLoad(NamedTuple):
    """What a global access takes in each iteration, given its addresses and its load-store unit."""

    requests: float  # it issues one in a cycle
    accesses: float  # of the RAM port `side`
    side: int


type Port = (
    int | str | tuple[MemoryObject, int | None]
)  # a side or a constraint of global memory, or an array's


class LoopCycles(NamedTuple):
    """The cost of one invocation of `block`."""

    block: Block
    trips: float
    pipelines: float  # the cycles before another invocation can start, if no port stalls it
    latency: float  # from its start to its end
    port_cycles: Mapping[Port, float]  # for which it occupies each port that it shares with other code
    inner: Sequence[LoopCycles]  # of the iterations that take most of the time

    @property
    def occupancy(self) -> float:
        return max([self.pipelines, *self.port_cycles.values()])


def is_shared_search(block: Block, levels: int) -> bool:
    """Return whether `block` has an exit test, and loads the same elements in all lanes `levels` out."""
    loads = (op for s in block.segments for op in s.variable_latency_ops if op.opcode is Opcode.LOAD)
    strides = (get_footprint(op).stride_estimates for op in loads)
    return not block.has_trip_count and any(stride[0] and not stride[levels] for stride in strides)


class _VectorizedLoop(NamedTuple):
    """The loop that is assumed to be vectorized, `levels` nesting levels outside the current one."""

    lanes: int = 1
    levels: int = 0
    fused: bool = True

    def enter_loop(self, block: Block) -> _VectorizedLoop:
        is_fused = self.fused and (
            block.has_uniform_trip_count or (self.lanes > 1 and is_shared_search(block, self.levels + 1))
        )
        return _VectorizedLoop(self.lanes, self.levels + 1, is_fused)


_NOT_VECTORIZED = _VectorizedLoop()


def _estimate_memory_accesses(block: Block, access: Op, vectorized: _VectorizedLoop) -> float:
    """Estimate the RAM accesses per iteration of `block` that `access` causes."""
    size: float = get_transfer_bytes(access)
    stride = block.estimate_stride(access)
    lane_stride = get_footprint(access).stride_estimates[vectorized.levels]
    if vectorized.levels == (block.mode is Mode.INTERLEAVED):
        stride *= vectorized.lanes
    copies = vectorized.lanes
    if access.opcode is Opcode.ATOMIC:
        return copies * _ATOMIC_CYCLES
    if copies > 1 and vectorized.fused and lane_stride * copies <= MAX_ACCESS_BYTES:
        copies, size = 1, max(size, lane_stride * copies)
    if stride <= max(size, STREAM_BYTES):
        share = max(size / MAX_ACCESS_BYTES, MIN_STREAM_SHARE[block.mode])
        return copies * min(share * max(stride / size, 1), 1)
    return copies * (_CHUNKS_PER_UNALIGNED_GATHER if access.access.unaligned else 1)


def _estimate_miss_cycles(block: Block) -> float:
    """Estimate the stalls per iteration of `block`. A cached access is assumed to miss only without reuse."""
    cycles: dict[MemoryObject, float] = {}
    for op in (op for segment in block.segments for op in segment.ops if op.opcode in MEMORY):
        function = get_footprint(op).function
        if op.access.flushes:
            cycles[op.target] = _FLUSH_CYCLES
        elif op.target.is_cached:
            is_streamed = all(
                level.index in function.offset.polynomial.symbols for level in function.scope.levels
            )
            share = 1 if is_streamed else _REUSED_MISS_SHARE
            cycles[op.target] = max(cycles.get(op.target, 0), share * function.size * _MISS_CYCLES_PER_BYTE)
    return sum(cycles.values())


def _list_steps(
    block: Block, inner: Sequence[LoopCycles], context: Context, *, is_busy: bool = False
) -> list[float]:
    """List the cycles from each point of an iteration to the next: see `InFlightLimit`."""
    loop_latencies = {cycles.block.loop: _LOOP_HANDSHAKE_CYCLES + cycles.latency for cycles in inner}

    def estimate_latency(op: Op) -> float:
        if isinstance(op, Loop):
            return loop_latencies.get(op, 1)
        if op.opcode not in MEMORY or is_busy:
            return estimate_variable_latency(block, op, context)
        latencies = _OFF_CHIP_LATENCIES if context.off_chip else _ON_CHIP_LATENCIES
        return latencies[op.opcode is Opcode.STORE] + _UNALIGNED_LATENCY * bool(op.access.unaligned)

    return [
        step
        for segment in block.segments
        for step in (segment.length, max(map(estimate_latency, segment.variable_latency_ops), default=0))
    ]


def _iter_period_bounds(
    block: Block, steps: Sequence[float], trips: float, queue_steps: Sequence[float]
) -> Iterator[float]:
    """Yield lower bounds on the cycles between two iterations of `block`.

    `queue_steps` replace `steps` in the limits that allow several iterations in flight.
    """
    if block.conditional_recurrence or isinstance(block.ii_bottleneck, ChannelConflict):
        yield block.ii
    for segment, latency in zip(block.segments, queue_steps[1::2], strict=True):
        yield max(segment.ii, latency / segment.depth)
    for limit in (limit for limit in block.in_flight_limits if not limit.aliases):
        span = (steps if limit.distance == 1 else queue_steps)[limit.acquire : limit.release]
        yield (sum(span) + 1) / limit.distance
    for segment_index, release, _, offset in block.dynamic_limits:
        if offset is not None:
            yield (sum(steps[2 * segment_index + 1 : release]) + 1) / max(trips + offset, 1)
    if block.mode is Mode.INTERLEAVED:
        yield (sum(queue_steps) + 2) / block.capacity


def _list_shortest_steps(block: Block, context: Context) -> list[float]:
    """List the steps of an iteration in which each inner loop has one iteration."""
    inner = [
        LoopCycles(b, 1, 1, sum(_list_shortest_steps(b, context)) + 1, {}, ()) for b in block.inner.values()
    ]
    return _list_steps(block, inner, context)


def estimate_ii(block: Block, context: Context) -> float:
    """Estimate the cycles between iterations if memory is idle and each inner loop has one iteration."""
    steps = _list_shortest_steps(block, context)
    return max(_iter_period_bounds(block, steps, inf, steps))


class CycleModel:
    """Estimates the loops of `plan`. With `lanes`, this is a best case: no II increases.

    Without `loads`, global memory is assumed to have the best layout, and most rows to be aligned.
    """

    def __init__(self, plan: KernelPlan, lanes: Lanes, loads: Mapping[Op, AccessLoad]) -> None:
        self.plan, self.lanes, self.loads = plan, lanes, loads

    def _count_port_cycles(self, block: Block, vectorized: _VectorizedLoop) -> dict[Port, float]:
        """Count the cycles of each shared port in one iteration of `block`, without its inner loops."""
        cycles = defaultdict[Port, float](float)
        for segment in block.segments:
            for op in (op for op in segment.variable_latency_ops if op.opcode in MEMORY):
                if load := self.loads.get(op):
                    cycles[load.side] += load.accesses
                    continue
                accesses = _estimate_memory_accesses(block, op, vectorized)
                cycles[_WRITE_PORT] += accesses * (op.opcode is not Opcode.LOAD)
                cycles[_BOTH_PORTS] += accesses * (1 if op.opcode is Opcode.ATOMIC else 0.5)
            for op in (op for op in segment.ops if op.opcode in MEMORY and not op.target.is_cached):
                if op in (memory := self.plan.memories[op.target]).contended:
                    cycles[op.target, memory.replica.get(op)] = 1
        return cycles

    def estimate_loop(
        self, block: Block, counts: TripCounts | None, vectorized: _VectorizedLoop = _NOT_VECTORIZED
    ) -> LoopCycles:
        """Without `counts`, assume trip counts, that every inner loop runs, and the scheduler's latencies."""
        loop = block.loop
        assert loop
        if counts and counts.tiled_cycles is not None:
            return LoopCycles(block, 1, counts.tiled_cycles, counts.tiled_cycles, {}, ())
        # The lanes of a kernel with work-groups apply to its loops over work-items, which have the same ID.
        lanes = 1 if loop.info.kind is LoopKind.WORK_GROUPS else self.lanes.get(loop.info.id, 1)
        vectorized = _VectorizedLoop(lanes) if lanes > 1 else vectorized
        is_outermost = loop in self.plan.top.inner
        assumed_trips: float = block.constant_trip_count or estimate_trip_count(
            loop, is_outermost=is_outermost
        )
        assumed_trips *= 1 if is_outermost or counts else estimate_entry_share(loop)
        samples: Sequence[tuple[float, Mapping[Block, TripCounts | None]]] = (
            counts.samples if counts else [(assumed_trips, dict.fromkeys(block.inner.values()))]
        )
        trips = sum(count for count, _ in samples) / lanes
        own_port_cycles, miss_cycles = (
            self._count_port_cycles(block, vectorized),
            lanes * _estimate_miss_cycles(block),
        )
        requests = [
            self.loads[op].requests
            for s in block.segments
            for op in s.variable_latency_ops
            if op in self.loads
        ]
        pipelines = latency = drain = slowest_cycles = 0.0
        port_cycles, slowest_inner = defaultdict[Port, float](float), list[LoopCycles]()
        for sample_count, inner_counts in samples:
            count = sample_count / lanes
            inner = [self.estimate_loop(b, c, vectorized.enter_loop(b)) for b, c in inner_counts.items()]
            steps = _list_steps(block, inner, self.plan.context, is_busy=not counts)
            # Whether a queue fills up depends on how short the inner loops are, which is not guessed.
            queue_steps = steps if counts else _list_shortest_steps(block, self.plan.context)
            bounds = [
                *_iter_period_bounds(block, steps, trips if counts else inf, queue_steps),
                *requests,
                *(c.pipelines for c in inner),
            ]
            period = max(bounds) + miss_cycles
            iteration_cycles = max(sum(steps) + 1, period)
            pipelines += count * period
            if block.mode is Mode.INTERLEAVED:
                latency += count * (iteration_cycles + 1)
            else:
                latency += count * period
                drain = iteration_cycles - period
                if any(c.block.mode is Mode.INTERLEAVED for c in inner):
                    drain = max(drain * _INTERLEAVED_DRAIN_SHARE, iteration_cycles - latency)
            for port, cycles in chain(own_port_cycles.items(), *(c.port_cycles.items() for c in inner)):
                port_cycles[port] += count * cycles
            if count * period > slowest_cycles:
                slowest_cycles, slowest_inner = count * period, inner
        latency = max([latency, *port_cycles.values()]) + drain
        return LoopCycles(block, trips, pipelines, latency, port_cycles, slowest_inner)


def estimate_nest_cycles(plan: KernelPlan, lanes: Lanes) -> dict[int, float]:
    """Estimate the cycles of each outermost loop by its ID, to compare plans. See `CycleModel`."""
    model, cycles_by_nest = CycleModel(plan, lanes, {}), defaultdict[int, float](float)
    for loop, block in plan.top.inner.items():
        if not block.is_fallback:
            cycles = model.estimate_loop(block, None)
            cycles_by_nest[loop.info.id] += cycles.occupancy + _TIE_BREAK * cycles.port_cycles.get(
                _BOTH_PORTS, 0
            )
    return dict(cycles_by_nest)


def estimate_kernel_cycles(plan: KernelPlan) -> float:
    return sum(estimate_nest_cycles(plan, {}).values())


def estimate_top_level_cycles(plan: KernelPlan, nests: Sequence[LoopCycles]) -> float:
    """Estimate the cycles of one run of the kernel's body, which enters `nests`."""
    return sum(_list_steps(plan.top, nests, plan.context)) + _LAUNCH_CYCLES
