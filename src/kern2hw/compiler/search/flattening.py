"""Chooses the nests to flatten: those whose outer iterations cannot overlap."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import replace

from kern2hw.compiler.search.buffers import PlanFunction
from kern2hw.compiler.search.vectorization import (
    MIN_EFFICIENCY,
    estimate_arithmetic,
    fits_budget,
    list_lane_counts,
    may_vectorize,
)
from kern2hw.config import KernelConfig, LoopConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.cycles import estimate_kernel_cycles, estimate_nest_cycles
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.passes.scalar.flatten import may_flatten
from kern2hw.schedule.blocks import Block, KernelPlan, Mode

_MAX_CYCLE_RATIO = 0.995  # of the flat design to the nested one, unless it is also smaller
_MAX_CACHED_STORES = 8  # each takes a cycle of every flat iteration, and scheduling many is slow
_MAX_AREA_RATIO, _FREE_LUT4 = 1.25, 300


def _is_serialized(block: Block) -> bool:
    """Return whether each iteration of `block` waits for all the inner loops of the previous one."""
    points = [
        2 * k + 1 for k, s in enumerate(block.segments) for op in s.variable_latency_ops if op in block.inner
    ]
    return len(points) == len(set(points)) and any(
        limit.distance == 1 and not limit.aliases and all(limit.acquire <= p < limit.release for p in points)
        for limit in block.in_flight_limits
    )


def _iter_candidates(plan: KernelPlan) -> Iterator[tuple[Loop, Block]]:
    for outer in plan.top.walk_blocks():
        for loop, block in outer.inner.items():
            is_two_deep = not any(inner.inner for inner in block.inner.values())
            is_nested = block.mode is Mode.PIPELINED and not loop.info.trip_estimate
            store_count = sum(op.opcode is Opcode.STORE and op.target.is_cached for op in walk_ops(loop.body))
            if store_count > _MAX_CACHED_STORES:
                continue
            if (
                is_two_deep
                and is_nested
                and not block.is_fallback
                and _is_serialized(block)
                and may_flatten(loop)
            ):
                yield loop, block


def _compute_max_ii(block: Block) -> float:
    """Return the II that flattening `block` may reach. An inner loop of unknown length must not slow down."""
    unbounded = [
        b.ii for loop, b in block.inner.items() if not (loop.trip_count and loop.trip_count.constant)
    ]
    return min(unbounded, default=block.ii)


def _plan_configs(plan_kernel: PlanFunction, configs: Iterable[KernelConfig]) -> Iterator[KernelPlan]:
    for config in configs:
        with suppress(CompileError):  # the kernel exceeds the size limit
            yield plan_kernel(config)


def _is_improvement(flat: KernelPlan, nested: KernelPlan, block: Block) -> bool:
    assert block.loop
    info = block.loop.info
    flat_iis = [
        b.ii for b in flat.top.walk_blocks() if b.loop and b.loop.info.id == info.id and not b.is_fallback
    ]
    area, flat_area = (estimate_kernel_resources(plan) for plan in (nested, flat))
    is_preferred = flat_area.lut4 + flat_area.ff < area.lut4 + area.ff or info.coalesce is not None
    return (
        max(flat_iis, default=0) <= _compute_max_ii(block)
        and estimate_kernel_cycles(flat)
        <= estimate_kernel_cycles(nested) * (1 if is_preferred else _MAX_CYCLE_RATIO)
        and flat_area.lut4 <= _MAX_AREA_RATIO * area.lut4 + _FREE_LUT4
    )


def _vectorize_flat_nest(
    plan_kernel: PlanFunction, plan: KernelPlan, block: Block, budget: Resources
) -> KernelPlan:
    """Add lanes to the inner loop of `block`. They gained too little while it drained after each row."""
    loops = [loop for loop, inner in block.inner.items() if may_vectorize(inner)]
    if len(block.inner) != 1 or not loops or plan.context.options.lanes:
        return plan
    usage, loop_id = estimate_arithmetic([block.inner[loops[0]]]), loops[0].info.id
    lane_counts = [
        lanes
        for lanes in list_lane_counts(plan, usage, budget)
        if lanes <= (block.inner[loops[0]].constant_trip_count or lanes)
    ]
    configs = (
        replace(plan.config, arrays={}, loops=plan.config.loops | {loop_id: LoopConfig(lanes)})
        for lanes in lane_counts
    )
    for vector_plan in _plan_configs(plan_kernel, configs):
        before, after = (estimate_nest_cycles(p, {}) for p in (plan, vector_plan))
        speedup = max(before[nest] / after[nest] for nest in before.keys() & after.keys())
        is_efficient = speedup >= MIN_EFFICIENCY * vector_plan.config.loops[loop_id].lanes
        if is_efficient and fits_budget(estimate_kernel_resources(vector_plan), budget):
            return vector_plan
    return plan


def flatten_nests(plan_kernel: PlanFunction, plan: KernelPlan, budget: Resources) -> KernelPlan:
    """Return `plan`, or a faster or smaller one with more `flattened_loops`."""
    tried = set(plan.config.flattened_loops)
    while candidate := next((c for c in _iter_candidates(plan) if c[0].info.id not in tried), None):
        loop, block = candidate
        tried.add(loop.info.id)
        config = replace(plan.config, arrays={}, flattened_loops=(*plan.config.flattened_loops, loop.info.id))
        configs = [replace(config, caches={})] * bool(config.caches) + [
            config
        ]  # a cache may only shorten drains
        if flat := next(
            (p for p in _plan_configs(plan_kernel, configs) if _is_improvement(p, plan, block)), None
        ):
            plan = _vectorize_flat_nest(plan_kernel, flat, block, budget)
    return plan
