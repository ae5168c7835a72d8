"""Automatic vectorization: chooses which loops run work-items or iterations in parallel, and the lanes."""

from collections.abc import Callable, Iterable, Iterator
from copy import replace
from functools import partial

from kern2hw.config import KernelConfig, LoopConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.cycles import estimate_nest_cycles
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.ir.attributes import LoopKind, Space
from kern2hw.ir.opcodes import CHANNEL, MEMORY
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.passes.context import DEFAULT_COPIES
from kern2hw.schedule.blocks import Block, KernelPlan
from kern2hw.schedule.datapath import estimate_datapath

type VectorizationCandidate = tuple[int, ...]  # the loops of one nest that are vectorized together

MAX_INITIAL_LANES = 8  # see `add_wide_lanes` for more
_LANE_COUNTS = (MAX_INITIAL_LANES, 4, 2)
_MAX_OFF_CHIP_LANES = 4  # DRAM bandwidth cannot serve more
_MIN_AREA_PER_LANE = 0.65  # as a fraction of the scalar plan's area
_MINOR_LOOP_TOLERANCE = 1.001
_LANE_BRAM_DIVISOR = 4
_MIN_CYCLE_FRACTION = 0.2  # of the kernel's cycles, for a nest to be considered
MIN_EFFICIENCY = 0.75  # speedup divided by the lane count


def may_vectorize(block: Block) -> bool:
    loop = block.loop
    assert loop
    info = loop.info
    concurrency_limit = info.max_concurrency
    limits_area = concurrency_limit and not (
        info.kind is LoopKind.WORK_GROUPS and concurrency_limit >= DEFAULT_COPIES
    )  # the user capped area
    if any(op.opcode in CHANNEL for op in walk_ops(loop.body)) or limits_area or info.ii:
        return False
    if info.kind is LoopKind.SOURCE:
        contains_parallel_loop = any(
            isinstance(op, Loop) and op.info.kind is not LoopKind.SOURCE for op in walk_ops(loop.body)
        )
        has_no_exit_stall = block.has_trip_count or info.speculative
        return (
            info.unroll is None
            and has_no_exit_stall
            and info.pipelined
            and block.ii == 1
            and not contains_parallel_loop
        )
    loops = [op for op in walk_ops([loop]) if isinstance(op, Loop)]
    return all(op.info.lanes == 1 or op.info.kind is not LoopKind.WORK_ITEMS for op in loops)


def _compute_nest_height(block: Block) -> int:
    """Return the nesting depth of the inner loops of `block`, ignoring loops without memory accesses."""
    memory_loops = [
        c for loop, c in block.inner.items() if any(op.opcode in MEMORY for op in walk_ops([loop]))
    ]
    return 1 + max(map(_compute_nest_height, memory_loops), default=-1)


def _find_loops_at_height(block: Block, height: int) -> Iterator[int]:
    assert block.loop
    if _compute_nest_height(block) > height:
        for child in block.inner.values():
            yield from _find_loops_at_height(child, height)
    elif block.loop.info.kind is LoopKind.SOURCE and may_vectorize(block):
        yield block.loop.info.id


def _find_innermost_loops(block: Block) -> Iterator[int]:
    for inner in (inner for inner in block.walk_blocks() if not inner.inner):
        if inner.loop and inner.loop.info.kind is LoopKind.SOURCE and may_vectorize(inner):
            yield inner.loop.info.id


def _list_candidates(block: Block) -> list[VectorizationCandidate]:
    """List a nest's work-item loop, its innermost loops, and their parents. Earlier entries win ties."""
    assert block.loop
    items = (
        (block.loop.info.id,) if block.loop.info.kind is not LoopKind.SOURCE and may_vectorize(block) else ()
    )
    candidates = [items, tuple(_find_loops_at_height(block, 0)), tuple(_find_loops_at_height(block, 1))]
    candidates.append(tuple(_find_innermost_loops(block)))
    return [candidate for candidate in dict.fromkeys(candidates) if candidate]


def fits_budget(usage: Resources, resource_budget: Resources) -> bool:
    return (
        usage.lut4 <= resource_budget.lut4
        and usage.dsp <= resource_budget.dsp
        and usage.bram <= resource_budget.bram
    )


def list_lane_counts(scalar_plan: KernelPlan, usage: Resources, budget: Resources) -> list[int]:
    """List the lane counts, highest first, at which a kernel of this `usage` may fit `budget`."""
    return [
        lanes
        for lanes in _LANE_COUNTS
        if (lanes <= _MAX_OFF_CHIP_LANES or not scalar_plan.context.off_chip)
        and int(usage.lut4 * _MIN_AREA_PER_LANE * lanes) <= budget.lut4
        and int(usage.dsp * _MIN_AREA_PER_LANE * lanes) <= budget.dsp
    ]


def _remove_minor_loops(
    plan: KernelPlan, nest: int, candidate: VectorizationCandidate, lanes: int
) -> VectorizationCandidate:
    """Return `candidate` without the loops that keep up with the rest of `nest` with no lanes."""
    if len(candidate) == 1:
        return candidate
    max_cycles = _MINOR_LOOP_TOLERANCE * estimate_nest_cycles(plan, dict.fromkeys(candidate, lanes))[nest]
    for loop_id in tuple(candidate):
        remaining_ids = tuple(other for other in candidate if other != loop_id)
        if estimate_nest_cycles(plan, dict.fromkeys(remaining_ids, lanes))[nest] <= max_cycles:
            candidate = remaining_ids
    return candidate


def estimate_arithmetic(blocks: Iterable[Block]) -> Resources:
    segments = (segment for block in blocks for segment in block.segments)
    return sum((area for segment in segments for area in estimate_datapath(segment).values()), Resources())


def _may_fit_innermost(
    plan: KernelPlan, candidate: VectorizationCandidate, lanes: int, free: Resources
) -> bool:
    """Return whether `candidate` holds only innermost loops, and `free` has room for their added lanes.

    The lanes of such a loop share its control and its loop-carried values.
    """
    blocks = [b for b in plan.top.walk_blocks() if b.loop and b.loop.info.id in candidate]
    arithmetic = estimate_arithmetic(blocks) * (lanes - 1)
    return not any(block.inner for block in blocks) and fits_budget(arithmetic, free)


def _has_unfused_copies(plan: KernelPlan, nest: int) -> bool:
    """Return whether lanes in `nest` have their own copies of a regular loop, which compete for memory."""
    blocks = (b for loop, top in plan.top.inner.items() if loop.info.id == nest for b in top.walk_blocks())
    return any(
        sum(loop.info is other.info for other in block.inner) >= block.loop.info.lanes > 1
        for block in blocks
        for loop, inner in block.inner.items()
        if block.loop and inner.constant_trip_count
    )


def _count_replicated_local_arrays(plan: KernelPlan) -> int:
    """Count the `__local` block RAM arrays with read replicas, which multiply their work-group copies."""
    return sum(
        target.space is Space.LOCAL and memory.storage.resources.bram > 0 and any(memory.replica.values())
        for target, memory in plan.memories.items()
    )


def vectorize_kernel(
    plan_kernel: Callable[[KernelConfig], KernelPlan],
    config: KernelConfig,
    resource_budget: Resources,
    forced_lanes: int | None,
) -> KernelPlan:
    """Plan `config` with the most lanes that fit `resource_budget` and reach `MIN_EFFICIENCY`."""

    def plan_with_lanes(loop_ids: Iterable[int], lanes: int) -> KernelPlan:
        return plan_kernel(replace(config, loops=dict.fromkeys(loop_ids, LoopConfig(lanes))))

    scalar_plan = plan_kernel(config)
    scalar_cycles, scalar_usage = (
        estimate_nest_cycles(scalar_plan, {}),
        estimate_kernel_resources(scalar_plan),
    )
    # Lanes need few block RAMs, so arrays that exceed the budget by themselves do not rule them out.
    min_bram = scalar_usage.bram + resource_budget.bram // _LANE_BRAM_DIVISOR
    resource_budget = replace(resource_budget, bram=max(resource_budget.bram, min_bram))
    nests = {
        loop.info.id: _list_candidates(block)
        for loop, block in scalar_plan.top.inner.items()
        if not block.is_fallback
        and scalar_cycles[loop.info.id] >= _MIN_CYCLE_FRACTION * sum(scalar_cycles.values())
    }

    def rank_candidates(nest: int, lanes: int, min_speedup: float) -> list[VectorizationCandidate]:
        estimated_cycles = {
            candidate: estimate_nest_cycles(scalar_plan, dict.fromkeys(candidate, lanes))[nest]
            for candidate in nests[nest]
        }
        return sorted(
            (
                candidate
                for candidate in estimated_cycles
                if scalar_cycles[nest] >= min_speedup * estimated_cycles[candidate]
            ),
            key=estimated_cycles.__getitem__,
        )

    if forced_lanes:
        chosen = [
            loop
            for nest in nests
            for candidate in rank_candidates(nest, forced_lanes, 0)[:1]
            for loop in candidate
        ]
        return plan_with_lanes(chosen, forced_lanes) if chosen and forced_lanes > 1 else scalar_plan
    replicated_array_count = _count_replicated_local_arrays(scalar_plan)
    whole_kernel_counts = list_lane_counts(scalar_plan, scalar_usage, resource_budget)

    def list_affordable_candidates(nest: int, lanes: int) -> list[VectorizationCandidate]:
        return [
            candidate
            for candidate in dict.fromkeys(
                _remove_minor_loops(scalar_plan, nest, candidate, lanes)
                for candidate in rank_candidates(nest, lanes, MIN_EFFICIENCY * lanes)
            )
            if lanes in whole_kernel_counts
            or _may_fit_innermost(scalar_plan, candidate, lanes, resource_budget - scalar_usage)
        ]

    for lanes in list_lane_counts(scalar_plan, Resources(), resource_budget):
        pending = {
            nest: candidates for nest in nests if (candidates := list_affordable_candidates(nest, lanes))
        }
        may_fit = partial(_may_fit_innermost, scalar_plan, lanes=lanes, free=resource_budget - scalar_usage)
        unfused_plan: KernelPlan | None = None
        while pending:
            try:
                vector_plan = plan_with_lanes(
                    (loop for candidates in pending.values() for loop in candidates[0]), lanes
                )
            except CompileError:  # the kernel exceeds the size limit
                break
            vector_cycles = estimate_nest_cycles(vector_plan, {})
            failed = [
                nest
                for nest in pending
                if scalar_cycles[nest] < MIN_EFFICIENCY * lanes * vector_cycles.get(nest, 0)
            ]
            adds_replicas = _count_replicated_local_arrays(vector_plan) > replicated_array_count
            if not (failed or adds_replicas) and fits_budget(
                estimate_kernel_resources(vector_plan), resource_budget
            ):
                unfused_plan = unfused_plan or vector_plan
                if not (failed := [nest for nest in pending if _has_unfused_copies(vector_plan, nest)]):
                    return vector_plan
            elif not (failed or adds_replicas):  # the lanes of innermost loops take less area
                failed = [
                    nest for nest, (_, *remaining_ids) in pending.items() if any(map(may_fit, remaining_ids))
                ]
            pending = {
                nest: remaining
                for nest, candidates in pending.items()
                if failed and (remaining := candidates[nest in failed :])
            }
        if unfused_plan:
            return unfused_plan
    return scalar_plan
