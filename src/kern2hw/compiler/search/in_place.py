"""Keeps in-place launches of a versioned kernel, such as `f(a, a)`, as fast as without versioning."""

from collections import defaultdict
from contextlib import suppress
from copy import replace

from kern2hw.analysis.dependence import get_footprint
from kern2hw.analysis.preconditions import DistinctBuffers
from kern2hw.compiler.search.buffers import PlanFunction
from kern2hw.config import KernelConfig
from kern2hw.errors import CompileError
from kern2hw.estimate.cycles import estimate_kernel_cycles
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.ir.opcodes import MEMORY
from kern2hw.ir.ops import walk_ops
from kern2hw.passes.context import MAX_ACCESS_BYTES
from kern2hw.schedule.blocks import KernelPlan

_MAX_CYCLE_RATIO, _MAX_AREA_RATIO = 1.05, 1.25  # that a kernel may lose so that two buffers can alias
_SERIALIZED_II = 12  # a loop that waits for global memory in each iteration is as fast in a compact fallback


def _list_in_place_pairs(plan: KernelPlan, unversioned: KernelPlan) -> list[tuple[str, str]]:
    """List the buffers that `plan` assumes distinct, though `unversioned` is no slower if they alias."""
    limits = [limit for block in unversioned.top.walk_blocks() for limit in block.in_flight_limits]
    slow_pairs = {pair for limit in limits for pair in limit.aliases or ()}
    strides: dict[str, set[float]] = defaultdict(set)
    for op in walk_ops(unversioned.kernel.body):
        if (
            op.opcode in MEMORY
            and op.target.is_buffer
            and 0 < (stride := get_footprint(op).stride_estimate) <= MAX_ACCESS_BYTES
        ):
            strides[op.target.name].add(stride)
    pairs = [(p.first, p.second) for p in plan.context.preconditions if isinstance(p, DistinctBuffers)]
    return [
        (a.name, b.name)
        for a, b in pairs
        if a.element_size == b.element_size
        and strides[a.name] & strides[b.name]
        and slow_pairs.isdisjoint([(a.argument, b.argument), (b.argument, a.argument)])
    ]


def _is_equivalent(relaxed: KernelPlan, plan: KernelPlan) -> bool:
    cycles, relaxed_cycles = (estimate_kernel_cycles(each) for each in (plan, relaxed))
    lut4, relaxed_lut4 = (estimate_kernel_resources(each).lut4 for each in (plan, relaxed))
    return relaxed_cycles <= _MAX_CYCLE_RATIO * cycles and relaxed_lut4 <= _MAX_AREA_RATIO * lut4


def allow_in_place_launches(plan_kernel: PlanFunction, plan: KernelPlan, base: KernelConfig) -> KernelConfig:
    """Return the config of `plan`, without preconditions that gain nothing or else with a fast fallback.

    `base` is the config from which the search for `plan` started.
    """
    config = plan.config
    if config.resident_buffers or not config.distinct_buffers:
        return replace(config, pipelines_fallback=bool(config.resident_buffers))
    unversioned = plan_kernel(base)
    pairs = _list_in_place_pairs(plan, unversioned)
    uncached_pairs = [pair for pair in pairs if config.caches.keys().isdisjoint(pair)]
    if uncached_pairs:
        names = tuple(n for n in config.distinct_buffers if not any(n in pair for pair in uncached_pairs))
        with suppress(CompileError):  # a `#pragma ii` is not met
            if _is_equivalent(
                relaxed := plan_kernel(replace(config, distinct_buffers=names, arrays={})), plan
            ):
                config, pairs = relaxed.config, _list_in_place_pairs(relaxed, unversioned)
    is_serialized = all(block.inner or block.ii >= _SERIALIZED_II for block in unversioned.top.walk_blocks())
    return replace(config, pipelines_fallback=bool(pairs) and not is_serialized)
