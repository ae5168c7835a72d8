"""Chooses each kernel's fusion and unrolling by their benefit to the kernel and to its channel network."""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import astuple
from functools import partial
from typing import NamedTuple

from kern2hw.analysis.trip_count import ASSUMED_OUTER_TRIPS
from kern2hw.compiler.planner import Planner
from kern2hw.compiler.search.flattening import flatten_nests
from kern2hw.compiler.search.fusion import propose_fusion
from kern2hw.compiler.search.networks import compute_cycle_allowances
from kern2hw.compiler.search.packets import widen_networks
from kern2hw.compiler.search.unrolling import UnrollingCandidate, UnrollingCandidates
from kern2hw.compiler.search.vectorization import fits_budget
from kern2hw.compiler.search.wavefronts import add_wavefronts
from kern2hw.compiler.search.wide_lanes import add_wide_lanes, estimate_launch_cycles
from kern2hw.config import KernelConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.cycles import estimate_kernel_cycles
from kern2hw.estimate.global_memory import estimate_global_memory_usage
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.estimate.usage import sum_resources
from kern2hw.estimate.utilization import MAX_DSP_FRACTION
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import is_ndrange
from kern2hw.passes.context import Context
from kern2hw.schedule.blocks import KernelPlan
from kern2hw.schedule.bottlenecks import MemoryDependence

type WidenFunction = Callable[[Kernel, KernelConfig], KernelPlan]  # makes the decisions that follow unrolling

_TOLERANCE = 1.1  # the smallest design within this factor of the required cycles is chosen
_FUSION_TOLERANCE = 1.02  # a smaller fused design may take this factor more cycles
_MIN_SUBSCRIPT_SPEEDUP = 2  # pays for a fallback
_MIN_EFFICIENCY = 0.5  # speedup divided by the growth in area
_MIN_EXTRA_EFFICIENCY = 2  # for a design that needs resources beyond the budget
_LUT4_PER_DSP, _LUT4_PER_BRAM = 100, 100  # to compare areas
_MAX_LANES = 8  # that vectorization may add to a candidate
_MAX_PLANS = 3  # candidates to plan for one kernel, in search of its fastest design


class _Design(NamedTuple):
    plan: KernelPlan
    cycles: float
    resources: Resources
    load_store_units: Resources

    @property
    def area(self) -> int:
        resources = self.resources + self.load_store_units
        return resources.lut4 + _LUT4_PER_DSP * resources.dsp + _LUT4_PER_BRAM * resources.bram


class _KernelSearch:
    """The designs of one kernel. The first is the one without unrolling."""

    def __init__(
        self,
        planner: Planner,
        source: Kernel,
        widen_kernel: WidenFunction,
        config: KernelConfig,
        share: Resources,
        extra: Resources,
    ) -> None:
        self.planner, self.config, self.share, self.extra = planner, config, share, extra
        self.widen_kernel = partial(widen_kernel, source)
        self.plan_kernel = partial(planner.plan_kernel, source)
        self.shared_infrastructure = self._estimate_infrastructure([])
        self.designs = [self._create_design(self.widen_kernel(config))]
        kernel = self._try_fusion(source) or planner.get_prepared_kernel(source)
        self.chosen = self.designs[0]
        run_count = ASSUMED_OUTER_TRIPS if is_ndrange(source) or source.attributes.autorun else 1
        candidates = UnrollingCandidates(kernel, planner.options, run_count)
        self.pending, self.min_cycles = candidates.list_candidates(), candidates.min_cycles

    def _try_fusion(self, source: Kernel) -> Kernel | None:
        """Start from a design with fused loops if that is better, and then return its prepared kernel."""
        context = Context(self.planner.options, config=self.config)
        if not (candidate := propose_fusion(self.planner.get_prepared_kernel(source), context)):
            return None
        try:
            fused, separate = self._create_design(self.widen_kernel(candidate.config)), self.designs[0]
        except CompileError:  # a `#pragma ii` is not met
            return None
        speedup, growth = separate.cycles / fused.cycles, fused.area / separate.area
        if speedup < _TOLERANCE:
            is_better = growth < 1 <= speedup * _FUSION_TOLERANCE
        else:
            is_efficient = speedup >= _MIN_EFFICIENCY * growth and fits_budget(fused.resources, self.share)
            is_better = growth <= 1 or is_efficient
        if not is_better:
            return None
        self.designs, self.config = [fused], candidate.config
        return candidate.kernel

    def _estimate_infrastructure(self, plans: Sequence[KernelPlan]) -> Resources:
        return sum_resources(estimate_global_memory_usage(self.planner.assemble_design(plans)))

    def _create_design(self, plan: KernelPlan) -> _Design:
        plan = flatten_nests(self.plan_kernel, add_wavefronts(self.plan_kernel, plan, self.share), self.share)
        units = self._estimate_infrastructure([plan]) - self.shared_infrastructure
        cycles = max(estimate_kernel_cycles(plan), 1)
        return _Design(plan, cycles, estimate_kernel_resources(plan), units)

    def _separate_unrolled_stores(self, plan: KernelPlan) -> KernelPlan:
        """Assume subscripts if that is much faster. Rolled, one store needed no test against another."""
        causes = (block.ii_bottleneck for block in plan.top.walk_blocks())
        if plan.config.assumes_subscripts or not any(
            isinstance(cause, MemoryDependence) and cause.source_writes and cause.target_writes
            for cause in causes
        ):
            return plan
        config = replace(plan.config, arrays={}, caches={}, hazard_depths={}, assumes_subscripts=True)
        assumed = self.plan_kernel(config)
        is_faster = _MIN_SUBSCRIPT_SPEEDUP * estimate_launch_cycles(assumed) < estimate_launch_cycles(plan)
        return assumed if is_faster else plan

    def _plan_candidate(self, candidate: UnrollingCandidate, budget: Resources) -> None:
        self.pending.remove(candidate)
        loop_ids = sorted({*self.config.unrolled_loops, *candidate.loop_ids})
        config = replace(self.config, unrolled_loops=tuple(loop_ids))
        try:
            plan = self._separate_unrolled_stores(self.widen_kernel(config))
        except CompileError:  # the kernel exceeds the size limit, or a `#pragma ii` is not met
            return
        design, rolled = self._create_design(plan), self.designs[0]
        efficiency = rolled.cycles / design.cycles * rolled.area / design.area
        if (
            design.area <= rolled.area
            or (efficiency >= _MIN_EFFICIENCY and fits_budget(design.resources, budget))
            or (
                efficiency >= _MIN_EXTRA_EFFICIENCY
                and fits_budget(design.resources + design.load_store_units, budget + self.extra)
            )
        ):
            self.designs.append(design)

    def _choose_design(self, allowance: float) -> None:
        max_cycles = _TOLERANCE * max(allowance, min(design.cycles for design in self.designs))
        rolled = self.designs[0]
        adequate = [d for d in self.designs if d.cycles <= min(max_cycles, max(rolled.cycles, allowance))]
        self.chosen = min(adequate, key=lambda design: design.area)

    def choose_fastest(self, budget: Resources) -> None:
        """Plan the narrowest candidate that keeps up with the channels, then others that may be faster."""
        self.pending = [c for c in self.pending if fits_budget(c.resources, budget)]
        for _ in range(_MAX_PLANS):
            best_cycles = min(design.cycles for design in self.designs)
            promising = [
                c
                for c in self.pending
                if _TOLERANCE * max(c.iteration_count / _MAX_LANES, self.min_cycles) < best_cycles
            ]
            if not promising:
                break
            sufficient = [c for c in promising if c.iteration_count <= self.min_cycles]
            candidate = sufficient[-1] if sufficient else promising[0]
            design_count = len(self.designs)
            self._plan_candidate(candidate, budget)
            if (
                len(self.designs) > design_count
                and self.designs[-1].cycles <= _TOLERANCE * candidate.iteration_count
            ):
                break
        self._choose_design(0)

    def choose_sufficient(self, allowance: float, budget: Resources) -> None:
        """Choose the smallest design that takes about `allowance` cycles or fewer."""
        sufficient = [c for c in self.pending if c.iteration_count <= allowance]
        if sufficient and _TOLERANCE * self.chosen.cycles < allowance < self.designs[0].cycles / _TOLERANCE:
            self._plan_candidate(sufficient[-1], budget)
        self._choose_design(allowance)


def restructure_loops(
    planner: Planner, widen_kernel: WidenFunction, config: KernelConfig, total: Resources, extra: Resources
) -> list[KernelPlan]:
    """Plan each kernel from `config`, with loops unrolled and flattened where that pays.

    Unrolling may use what the other kernels leave of `total`, and also `extra` for a large gain.
    """
    sources = planner.module.kernels
    share = Resources(*(amount // max(len(sources), 1) for amount in astuple(total)))
    searches = [_KernelSearch(planner, source, widen_kernel, config, share, extra) for source in sources]
    total = replace(total, dsp=int(MAX_DSP_FRACTION * planner.part.dsp)) if total.lut4 else total

    def compute_budget(search: _KernelSearch) -> Resources:
        free = total - sum((other.chosen.resources for other in searches if other is not search), Resources())
        return Resources(max(free.lut4, 0), 0, max(free.dsp, 0), max(free.bram, search.chosen.resources.bram))

    for search in sorted(searches, key=lambda search: -search.chosen.cycles):
        search.choose_fastest(compute_budget(search))
    allowances = compute_cycle_allowances(
        planner.scalar_kernels, [search.chosen.cycles for search in searches]
    )
    for search, allowance in zip(searches, allowances, strict=True):
        search.choose_sufficient(allowance, compute_budget(search))
    if planner.options.lanes:
        return [search.chosen.plan for search in searches]
    plans = [add_wide_lanes(planner, search.plan_kernel, search.chosen.plan, share) for search in searches]
    return widen_networks(planner, plans, total)
