"""Doubles the lanes of a vectorized kernel for as long as the whole design's time x area improves."""

from collections.abc import Sequence
from copy import replace

from kern2hw.compiler.planner import Planner
from kern2hw.compiler.search.buffers import PlanFunction
from kern2hw.compiler.search.vectorization import MAX_INITIAL_LANES, MIN_EFFICIENCY, fits_budget
from kern2hw.config import LoopConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.cycles import estimate_kernel_cycles, estimate_nest_cycles, is_shared_search
from kern2hw.estimate.design import DesignEstimate
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.estimate.usage import sum_resources
from kern2hw.schedule.blocks import KernelPlan

_MAX_LANES = 32
_MIN_GROWTH = 1.7  # of a kernel's area, when its lanes double


def estimate_launch_cycles(plan: KernelPlan) -> float:
    """Estimate the cycles of a launch, with the latency that lanes do not shorten."""
    return estimate_kernel_cycles(plan) + plan.top.latency


def estimate_design_lut4(planner: Planner, plans: Sequence[KernelPlan]) -> int:
    """Estimate the LUT4 of a design of `plans`, with its load-store units, global memory and shell."""
    estimate = DesignEstimate(planner.assemble_design(plans))
    return sum_resources([*estimate.logic, *estimate.infrastructure]).lut4


def _count_lanes(plan: KernelPlan) -> int:
    return max((loop.lanes for loop in plan.config.loops.values()), default=1)


def _has_regular_loops(plan: KernelPlan) -> bool:
    """Lanes wait for the slowest of their inner loops, which the estimate does not model."""
    blocks = (block for block in plan.top.walk_blocks() if block.loop and block.loop.info.lanes > 1)
    return all(
        inner.has_uniform_trip_count or is_shared_search(inner, 1)
        for block in blocks
        for inner in block.inner.values()
    )


def add_wide_lanes(
    planner: Planner, plan_kernel: PlanFunction, plan: KernelPlan, budget: Resources
) -> KernelPlan:
    """Return `plan`, or if a loop has `MAX_INITIAL_LANES`, one within `budget` with more in every loop."""
    while MAX_INITIAL_LANES <= _count_lanes(plan) < _MAX_LANES and _has_regular_loops(plan):
        doubled = {k: LoopConfig(2 * loop.lanes) for k, loop in plan.config.loops.items() if loop.lanes > 1}
        cycles, usage = estimate_launch_cycles(plan), estimate_kernel_resources(plan)
        best_cycles = sum(estimate_nest_cycles(plan, dict.fromkeys(doubled, 2)).values()) + plan.top.latency
        min_usage = Resources(int(_MIN_GROWTH * usage.lut4), dsp=int(_MIN_GROWTH * usage.dsp))
        if cycles < 2 * MIN_EFFICIENCY * best_cycles or not fits_budget(min_usage, budget):
            break
        try:
            wider = plan_kernel(replace(plan.config, arrays={}, loops=plan.config.loops | doubled))
            growth = estimate_design_lut4(planner, [wider]) / estimate_design_lut4(planner, [plan])
        except CompileError:  # the kernel exceeds the size limit, or an access the memory's width
            break
        speedup = cycles / estimate_launch_cycles(wider)
        if speedup < max(growth, 2 * MIN_EFFICIENCY) or not fits_budget(
            estimate_kernel_resources(wider), budget
        ):
            break
        plan = wider
    return plan
