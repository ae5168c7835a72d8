"""Chooses the loops that load a table's entries for all values of their state."""

from copy import replace

from kern2hw.compiler.search.buffers import PlanFunction
from kern2hw.compiler.search.vectorization import fits_budget
from kern2hw.ecp5.resources import Resources
from kern2hw.estimate.cycles import estimate_kernel_cycles
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.ir.program import Kernel
from kern2hw.passes.memory.state_enumeration import list_enumerable_loops
from kern2hw.schedule.blocks import KernelPlan
from kern2hw.schedule.bottlenecks import RegisterRecurrence

_MIN_SPEEDUP = 1.15  # pays for the banks and the multiplexer


def add_state_enumeration(
    plan_kernel: PlanFunction, plan: KernelPlan, prepared: Kernel, limit: Resources
) -> KernelPlan:
    """Return `plan`, or a faster one within `limit` that has `enumerated_loops`."""
    bound_ids = {
        block.loop.info.id
        for block in plan.top.walk_blocks()
        if block.loop and isinstance(block.ii_bottleneck, RegisterRecurrence) and not block.loop.info.ii
    }
    if not (bound_ids and limit.lut4 and (loop_ids := bound_ids & set(list_enumerable_loops(prepared)))):
        return plan
    candidate = plan_kernel(replace(plan.config, arrays={}, enumerated_loops=tuple(sorted(loop_ids))))
    is_faster = estimate_kernel_cycles(plan) >= _MIN_SPEEDUP * estimate_kernel_cycles(candidate)
    return candidate if is_faster and fits_budget(estimate_kernel_resources(candidate), limit) else plan
