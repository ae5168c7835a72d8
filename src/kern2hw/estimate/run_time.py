"""The run time of a launch: the cycle model at its trip counts, with DRAM and tiled nests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import chain
from math import prod

from kern2hw.analysis.trip_count import estimate_trip_count
from kern2hw.estimate.cycles import CycleModel, LoopCycles, TripCounts, estimate_ii, estimate_top_level_cycles
from kern2hw.estimate.launch_traffic import (
    AccessPath,
    count_dram_lines,
    estimate_access_loads,
    iter_access_paths,
)
from kern2hw.estimate.launch_values import Iteration, LaunchShape
from kern2hw.estimate.nest_launch import NestLaunch
from kern2hw.estimate.nest_traffic import get_line_cycles, list_assumed_sizes
from kern2hw.estimate.tiling import NestModel
from kern2hw.estimate.workload import Invocation, Workload, is_tile_loop
from kern2hw.ir.attributes import LaunchField, LaunchFieldName
from kern2hw.ir.opcodes import MEMORY
from kern2hw.ir.ops import Loop, Op
from kern2hw.loopnest.footprints import Footprints
from kern2hw.loopnest.layout import Layout
from kern2hw.schedule.blocks import Block, KernelPlan, Mode
from kern2hw.schedule.plan import DesignPlan

_DRAM_DRAIN_CYCLES, _OVERLAP_NORM = 30, 3
_MIN_SLOWDOWN = 1.2  # of a loop against its II, for another limit to be named


class Limit(Enum):
    """What sets the speed of the dominant loop. The value completes "limited by"."""

    II = "its II"
    PORTS = "the ports of memory"
    DRAM = "DRAM bandwidth"
    INVOCATIONS = "too few invocations to interleave"
    LATENCY = "the cycles in which its pipeline fills and drains"
    MISSES = "cache misses and pipeline drains"
    ALIGNMENT = "unaligned accesses, which take several requests"
    TILES = "its tiling"


@dataclass(frozen=True)
class RunTime:
    """Each number may be a `Formula` in `parameters`."""

    cycles: float  # if no channel call waits
    parameters: Mapping[str, float]
    data_dependent_loops: Sequence[Loop]
    has_gathers: bool  # from DRAM, each of which is taken to miss the cache
    has_cached_gathers: bool  # their misses are a guess
    shape: LaunchShape
    path: Sequence[LoopCycles] = ()  # from the outermost loop that takes longest to the dominant one
    ii: float = 1  # of the dominant loop
    cycles_per_iteration: float = 1  # likewise, with all that delays it
    limit: Limit = Limit.II

    @property
    def has_conditional_recurrence(self) -> bool:
        """If so, every iteration is taken to update it."""
        return any(loop.block.conditional_recurrence for loop in self.path)

    @property
    def depends_on_data(self) -> bool:
        return (
            bool(self.data_dependent_loops)
            or self.has_gathers
            or self.has_cached_gathers
            or self.has_conditional_recurrence
        )


def _count_flat_iterations(invocation: Invocation) -> float:
    return sum(
        count * max(sum(_count_flat_iterations(loop) + 1 - loop.share for loop in inner), 1)
        for count, inner in invocation.samples
    )


def _get_key(loop: Loop) -> object:
    return loop.info.id, loop.info.kind, loop.info.role, loop.location


class _Launch:
    def __init__(self, design: DesignPlan, plan: KernelPlan, shape: LaunchShape) -> None:
        self.design, self.plan, self.memory = design, plan, design.memory
        self.workload = Workload(plan, shape)
        self.values = self.workload.launch
        self.paths = {
            nest: list(iter_access_paths(nest, Iteration(self.values, {}), {}))
            for nest in self.workload.invocations
        }

    def count_inner_trips(
        self, outer: Block, body: Sequence[Op] = (), invocations: Sequence[Invocation] = ()
    ) -> dict[Block, TripCounts]:
        """Return the inner loops of `outer` that run. `body` is its code before flattening."""
        sources = [op for op in body if isinstance(op, Loop)]
        by_source = {invocation.loop: invocation for invocation in invocations}
        counts, tiled_ids = dict[Block, TripCounts](), set[int]()
        for loop, block in outer.inner.items():
            if source := next((source for source in sources if _get_key(source) == _get_key(loop)), None):
                sources.remove(source)
            if (
                block.is_fallback
                or (source and source not in by_source)
                or (loop.info.id in tiled_ids and is_tile_loop(loop))
            ):
                continue
            if is_tile_loop(loop):
                tiled_ids.add(loop.info.id)
                counts[block] = TripCounts([], self._estimate_tiled_cycles(loop.info.id))
            elif source:
                counts[block] = self._count_trips(block, loop, by_source[source])
            else:  # a later pass added it
                trips = block.constant_trip_count or estimate_trip_count(loop, is_outermost=False)
                counts[block] = TripCounts([(trips, self.count_inner_trips(block))])
        return counts

    def _count_trips(self, block: Block, loop: Loop, invocation: Invocation) -> TripCounts:
        source = invocation.loop
        if not loop.info.trip_estimate:
            return TripCounts(
                [(n, self.count_inner_trips(block, source.body, inner)) for n, inner in invocation.samples]
            )
        trips = _count_flat_iterations(invocation)
        if not any(isinstance(op, Loop) for op in source.body):  # it has a phase for each call on a channel
            is_outermost = source in self.values.kernel.body
            trips *= loop.info.trip_estimate / estimate_trip_count(source, is_outermost=is_outermost)
        return TripCounts([(block.constant_trip_count or trips, self.count_inner_trips(block))])

    def _estimate_tiled_cycles(self, loop_id: int) -> float:
        """The formula is proportional to each trip count. Without a launch, it is exact at typical ones."""
        nests, total, is_exact = self.plan.context.nests, 0.0, not self.values.shape.is_typical
        assert nests
        for part in nests.parts:
            form, config = part.form, self.plan.config.nests.get(part.key)
            if not (
                config and isinstance(form, Footprints) and form.nest.dimensions[0].loop.info.id == loop_id
            ):
                continue
            self.values.inputs |= form.nest.graph.inputs
            iteration, sizes, counts = (
                Iteration(self.values, {}),
                dict(list_assumed_sizes(form, self.memory)[0]),
                [],
            )
            for dimension in form.nest.dimensions:
                value = iteration.evaluate(dimension.count)
                if value and value.bits and is_exact:
                    sizes[dimension] = value.bits
                name = f"trips(line {dimension.loop.location.line})"
                counts.append((value and value.number) or self.values.get_parameter(name, sizes[dimension]))
            launch = NestLaunch(self.values, sizes) if is_exact else None
            model = NestModel(form, self.memory, self.plan.context.options, launch)
            cycles = model.estimate_cycles(Layout(form, config), sizes, is_exact=is_exact).total
            total += cycles / prod(sizes.values()) * prod(counts)
        return total

    def _add_dram_time(self, cycles: float, paths: Sequence[AccessPath]) -> float:
        """Misses of a buffer's cache stall the loop. Other transfers overlap it, less well if mixed."""
        line_cycles, cache_bytes = get_line_cycles(self.memory), self.memory.cache_bytes
        streamed = [path for path in paths if not path.op.target.is_cached]
        cached = [path for path in paths if path.op.target.is_cached and path.offset is not None]
        dram_cycles = line_cycles * count_dram_lines(streamed, cache_bytes) + _DRAM_DRAIN_CYCLES
        total = max(cycles, dram_cycles)
        if len({path.op.opcode for path in streamed}) > 1:
            total *= (1 + (float(min(cycles, dram_cycles)) / float(total)) ** _OVERLAP_NORM) ** (
                1 / _OVERLAP_NORM
            )
        return total + line_cycles * count_dram_lines(cached, cache_bytes)

    def estimate_nests(self) -> Iterator[tuple[LoopCycles, float]]:
        """Yield each outermost loop that runs, and its cycles with the time that it waits for DRAM."""
        loads = estimate_access_loads(self.design, self.plan, list(chain(*self.paths.values())))
        model, invocations = CycleModel(self.plan, {}, loads), list(self.paths)
        for block, counts in self.count_inner_trips(
            self.plan.top, self.values.kernel.body, invocations
        ).items():
            assert block.loop
            nest = model.estimate_loop(block, counts)
            invocation = next((i for i in invocations if _get_key(i.loop) == _get_key(block.loop)), None)
            if self.memory.chip and invocation:
                invocations.remove(invocation)
                yield nest, self._add_dram_time(nest.latency, self.paths[invocation])
            else:
                yield nest, nest.latency


def _find_dominant_path(nest: LoopCycles) -> list[LoopCycles]:
    """Descend into the slowest inner loop, while the inner loops take most of the time."""
    path = [nest]
    while (loop := path[-1]).inner:
        slowest = max(loop.inner, key=lambda inner: inner.occupancy)
        if 2 * sum(
            inner.latency for inner in loop.inner
        ) * loop.trips < loop.pipelines or slowest.occupancy < min(loop.block.ii, 2):
            break
        path.append(slowest)
    return path


def _find_limit(path: Sequence[LoopCycles], nest_cycles: float, slowdown: float) -> Limit:
    nest, block = path[0], path[-1].block
    assert block.loop
    if is_tile_loop(block.loop):
        return Limit.TILES
    if slowdown < _MIN_SLOWDOWN:
        return Limit.II
    if nest_cycles > _MIN_SLOWDOWN * nest.latency:
        return Limit.DRAM
    if nest.occupancy > _MIN_SLOWDOWN * nest.pipelines:
        return Limit.PORTS
    if block.mode is Mode.INTERLEAVED:
        return Limit.INVOCATIONS
    accesses = [op for op in block.loop.body if op.opcode in MEMORY]
    if (
        any(op.access.unaligned for op in accesses)
        and path[-1].pipelines > _MIN_SLOWDOWN * path[-1].trips * block.ii
    ):
        return Limit.ALIGNMENT
    return Limit.MISSES if any(op.target.is_cached for op in accesses) else Limit.LATENCY


def estimate_run_time(design: DesignPlan, plan: KernelPlan, shape: LaunchShape) -> RunTime:
    """Estimate a launch of `plan` that meets its preconditions."""
    launch = _Launch(design, plan, shape)
    nests = list(launch.estimate_nests())
    delayed = [nest._replace(latency=cycles) for nest, cycles in nests]
    repeats = launch.values.get_field(LaunchField(LaunchFieldName.ITEMS)) if plan.repeats else 1
    cycles = estimate_top_level_cycles(plan, delayed) * (repeats or 1)
    gathered = [path.op.target for path in chain(*launch.paths.values()) if path.offset is None]
    run_time = RunTime(
        cycles,
        launch.values.parameters,
        list(launch.workload.data_dependent_loops),
        has_gathers=bool(design.memory.chip) and not all(target.is_cached for target in gathered),
        has_cached_gathers=any(target.is_cached for target in gathered),
        shape=shape,
    )
    if not nests:
        return run_time
    nest, nest_cycles = max(nests, key=lambda entry: entry[1])
    path = _find_dominant_path(nest)
    ii = estimate_ii(path[-1].block, plan.context)
    drain = nest.latency - nest.occupancy if shape.is_typical else 0  # a real launch may be far longer
    period = float(nest_cycles - drain) / prod(float(loop.trips) for loop in path)
    return replace(
        run_time,
        path=path,
        ii=ii,
        cycles_per_iteration=period,
        limit=_find_limit(path, nest_cycles, period / ii),
    )
