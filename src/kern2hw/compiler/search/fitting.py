"""The top of the search: plans for throughput, then trades it for area until the design fits the part."""

from collections.abc import Callable
from dataclasses import astuple, replace
from functools import partial

from kern2hw.compiler.planner import Planner
from kern2hw.compiler.search.buffers import drop_unused_caches, memoize_plans, optimize_buffers
from kern2hw.compiler.search.gathers import cache_gathered_tables
from kern2hw.compiler.search.in_place import allow_in_place_launches
from kern2hw.compiler.search.restructuring import restructure_loops
from kern2hw.compiler.search.sequential import serialize_outer_loops
from kern2hw.compiler.search.sharing import choose_sharing
from kern2hw.compiler.search.shrinking import Tradeoff, compute_utilization, get_kernel_config, shrink_design
from kern2hw.compiler.search.state_enumeration import add_state_enumeration
from kern2hw.compiler.search.state_machines import add_state_machines
from kern2hw.compiler.search.vectorization import vectorize_kernel
from kern2hw.config import MAX_COPIES, KernelConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.estimate.design import DesignEstimate
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.estimate.usage import sum_resources
from kern2hw.estimate.utilization import (
    compute_base_budget,
    compute_kernel_budget,
    compute_lane_budget,
    compute_routable_lut4,
)
from kern2hw.ir.program import Kernel
from kern2hw.passes.context import DEFAULT_COPIES
from kern2hw.schedule.blocks import KernelPlan

# Tried in order until block RAM fits: (max copies, fraction of the budget for one array's replicas).
_ARRAY_LIMITS = ((MAX_COPIES, 0.25), (DEFAULT_COPIES, 0.25), (2, 0.25), (1, 0.25), (1, 0.0))
_REDUCED_AREA_SCALES = (0.5, 0.0)  # of `Options.area`, tried before any operator is shared
_BUFFER_AREA_SCALE = 2  # a kernel with a fallback or caches may exceed `Options.area`
_MAX_BRAM_FRACTION = 0.9
_MAX_WIDENED_FRACTION = 0.5  # of the LUTs; a larger kernel has no room for more, and each plan takes long


class _Search:
    def __init__(self, planner: Planner) -> None:
        self.planner, self.part = planner, planner.part
        self.budget = compute_base_budget(planner.options, planner.memory, planner.part)
        self.quick_planner = planner.copy_without_fallbacks()
        self.plan_functions = {
            source: memoize_plans(partial(self.quick_planner.plan_kernel, source))
            for source in planner.module.kernels
        }

    def _vectorize_kernels(self, tradeoff: Tradeoff, area_percent: float) -> DesignEstimate:
        """Add lanes in each kernel, within an equal share of `area_percent`."""
        planner, sources, options = self.quick_planner, self.planner.module.kernels, self.planner.options
        fraction = area_percent / 100 / max(len(sources), 1)
        share = compute_lane_budget(options, self.budget, area_percent, len(sources))
        fraction = min(fraction * _BUFFER_AREA_SCALE, 1 / max(len(sources), 1))
        limit = Resources(*(int(amount * fraction) for amount in astuple(self.budget)))
        limit = replace(limit, dsp=max(limit.dsp, share.dsp))
        limit = replace(limit, bram=int(self.budget.bram * _MAX_BRAM_FRACTION) // max(len(sources), 1))
        extra = Resources()  # of each kernel
        if options.area is None and area_percent == options.area_percent:
            infrastructure = self.part.lut4 - self.budget.lut4
            lut4 = (compute_routable_lut4(self.part) - infrastructure) // max(len(sources), 1)
            extra = Resources(lut4=max(lut4 - share.lut4, 0), bram=limit.bram - share.bram)
        first_configs: dict[Kernel, KernelConfig] = {}

        def widen_kernel(source: Kernel, config: KernelConfig) -> KernelPlan:
            plan_kernel = self.plan_functions[source]
            vectorize = partial(
                vectorize_kernel, plan_kernel, resource_budget=share, forced_lanes=options.lanes
            )
            plan = optimize_buffers(plan_kernel, vectorize, config, limit, first_configs.get(source))
            first_configs.setdefault(source, plan.config)
            return cache_gathered_tables(plan_kernel, vectorize, plan, config, limit)

        kernels = restructure_loops(planner, widen_kernel, tradeoff.config, share * len(sources), extra)
        kernels = [self._complete_plan(*pair, tradeoff, limit) for pair in zip(sources, kernels, strict=True)]
        return DesignEstimate(planner.assemble_design(kernels))

    def _complete_plan(
        self, source: Kernel, plan: KernelPlan, tradeoff: Tradeoff, limit: Resources
    ) -> KernelPlan:
        """Add state machines, state enumeration and the fallback to a `plan` from `quick_planner`."""
        prepared = self.planner.get_prepared_kernel(source)
        plan = drop_unused_caches(self.plan_functions[source], plan)
        plan = add_state_machines(self.plan_functions[source], plan, prepared, limit)
        plan = add_state_enumeration(self.plan_functions[source], plan, prepared, limit)
        if not plan.context.preconditions:
            return plan
        config = allow_in_place_launches(self.plan_functions[source], plan, tradeoff.config)
        return self.planner.plan_kernel(source, config)

    def _plan_narrow_design(self, tradeoff: Tradeoff) -> DesignEstimate:
        """Plan each kernel with no lanes but those that `Options.lanes` forces."""
        planner, lanes = self.planner, self.planner.options.lanes
        kernels = []
        for source, plan_kernel in self.plan_functions.items():
            config = get_kernel_config(planner, source, tradeoff)
            kernels.append(
                vectorize_kernel(plan_kernel, config, Resources(), lanes) if lanes else plan_kernel(config)
            )
        return DesignEstimate(planner.assemble_design(kernels))

    def _fit_arrays(
        self, plan_design: Callable[[Tradeoff], DesignEstimate], tradeoff: Tradeoff
    ) -> DesignEstimate:
        """Reduce the copies and replicas of arrays until the block RAM fits."""
        for max_copies, replica_share in _ARRAY_LIMITS:
            limits = {
                "max_copies": min(max_copies, tradeoff.config.max_copies),
                "max_replica_blocks": int(self.budget.bram * replica_share),
            }
            design = plan_design(tradeoff.replace_config(**limits))
            if sum_resources(design.logic).bram <= compute_kernel_budget(design, self.part).bram or not any(
                memory.copies and memory.bram for memory in design.plan.memories
            ):
                break
        return design

    def _widen_design(self, tradeoff: Tradeoff) -> DesignEstimate | None:
        """Return the fastest design that fits without `tradeoff` giving anything up, if there is one."""
        options = self.planner.options
        narrow = self._fit_arrays(self._plan_narrow_design, tradeoff)
        lut4 = [estimate_kernel_resources(plan).lut4 for plan in narrow.plan.kernels]
        max_fraction = max(_MAX_WIDENED_FRACTION, options.area_percent / 100)
        if min(lut4) > max_fraction * self.budget.lut4 or max(lut4) > self.budget.lut4:
            return None
        for scale in (1, *(() if options.lanes else _REDUCED_AREA_SCALES)):
            design = self._fit_arrays(
                partial(self._vectorize_kernels, area_percent=scale * options.area_percent), tradeoff
            )
            if not compute_utilization(self.planner, design).excess:
                return design
            if all(a is b for a, b in zip(design.plan.kernels, narrow.plan.kernels, strict=True)):
                break
        return None

    def fit_design(self) -> DesignEstimate:
        """Add lanes and other speed-ups while the design fits. If it does not fit without them, shrink it."""
        planner = self.planner
        tradeoff = Tradeoff(choose_sharing(planner.scalar_kernels, planner.options, self.budget))
        if not tradeoff.config.shares_operators and (design := self._widen_design(tradeoff)):
            return design
        return shrink_design(
            planner, self.budget, partial(self._fit_arrays, self._plan_narrow_design), tradeoff
        )


def search_design(planner: Planner) -> DesignEstimate:
    """Return the estimate of the chosen design. Each kernel of its `plan` holds the chosen `config`."""
    design = _Search(planner).fit_design()
    return serialize_outer_loops(planner, design) if planner.options.area == 0 else design
