"""Caches the tables that a loop gathers from, with a replica for each lane, or that it updates atomically."""

from copy import replace

from kern2hw.analysis.dependence import get_footprint
from kern2hw.compiler.search.buffers import (
    PlanFunction,
    choose_cache_sizes,
    estimate_extent,
    has_computed_index,
    list_buffer_accesses,
)
from kern2hw.compiler.search.vectorization import fits_budget
from kern2hw.config import KernelConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.cycles import estimate_kernel_cycles
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.ir.opcodes import Opcode
from kern2hw.passes.context import MAX_ACCESS_BYTES
from kern2hw.schedule.blocks import KernelPlan

_MIN_SPEEDUP = 1.3  # pays for the block RAM
_MIN_UNBOUNDED_SPEEDUP = 1.8  # also pays for a pipelined fallback, and for launches that can only use that


def _list_tables(plan: KernelPlan) -> list[str]:
    """List the read-only buffers that an innermost loop with II 1 reads at an index that it loads."""
    accesses = list_buffer_accesses(plan.kernel.body)
    excluded = {op.target for op in accesses if op.opcode is not Opcode.LOAD or op.access.volatile}
    loops = (
        block.loop for block in plan.top.walk_blocks() if block.loop and not block.inner and block.ii == 1
    )
    names = (
        op.target.name
        for op in list_buffer_accesses(loops)
        if op.target not in excluded
        and has_computed_index(op)
        and get_footprint(op).stride_estimate > MAX_ACCESS_BYTES
    )
    return list(dict.fromkeys(names))


def cache_gathered_tables(
    plan_kernel: PlanFunction, vectorize: PlanFunction, plan: KernelPlan, base: KernelConfig, limit: Resources
) -> KernelPlan:
    """Return `plan`, or a faster one within `limit` with caches for its tables. `base` is where it began.

    A larger table would miss all the time, so it runs the fallback. That must be as fast as `plan`.
    """
    scalar_plan = plan_kernel(base)
    has_lanes = any(loop.lanes > 1 for loop in plan.config.loops.values())
    caches = choose_cache_sizes(scalar_plan, scalar_plan.context.counter_buffers or _list_tables(scalar_plan))
    unbounded = tuple(name for name, size in caches.items() if estimate_extent(scalar_plan, name) > size)
    if has_lanes or plan.context.preconditions:
        caches, unbounded = {name: size for name, size in caches.items() if name not in unbounded}, ()
    if not caches or plan.config.caches or not limit.lut4:
        return plan
    config = replace(
        base,
        distinct_buffers=tuple(dict.fromkeys([*plan.config.distinct_buffers, *caches])),
        assumes_subscripts=plan.config.assumes_subscripts,
        caches=caches,
        resident_buffers=unbounded,
    )
    try:
        cached = vectorize(config)
    except CompileError:  # a buffer cannot have a cache, or a `#pragma ii` is not met
        return plan
    usage = estimate_kernel_resources(cached) + estimate_kernel_resources(scalar_plan)
    is_faster = estimate_kernel_cycles(plan) >= (
        _MIN_UNBOUNDED_SPEEDUP if unbounded else _MIN_SPEEDUP
    ) * estimate_kernel_cycles(cached)
    return cached if is_faster and fits_budget(usage, limit) else plan
