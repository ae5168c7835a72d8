"""Decides which loop nests are tiled, and verifies that their plans fit the budget."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from math import prod
from statistics import geometric_mean

from kern2hw.compiler.planner import Planner
from kern2hw.compiler.search.fitting import search_design
from kern2hw.compiler.search.tiling import Evaluation, TileSearch, compute_overflow
from kern2hw.config import KernelConfig
from kern2hw.ecp5.resources import RESOURCE_NAMES, Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.design import DesignEstimate
from kern2hw.estimate.nest_traffic import Sizes, estimate_untiled_lines
from kern2hw.estimate.tiling import NestModel
from kern2hw.estimate.usage import sum_resources
from kern2hw.estimate.utilization import MAX_WIDENED_LUT_FRACTION, compute_base_budget, compute_routable_lut4
from kern2hw.ir.program import Kernel
from kern2hw.loopnest.discovery import Part, Region
from kern2hw.loopnest.footprints import Footprints
from kern2hw.schedule.blocks import Block, KernelPlan, Mode

_MIN_SPEEDUP = 1.25  # pays for the tiles and the fallback
_MAX_UNTILED_LANES = 8
_MAX_ATTEMPTS = 4
_MAX_ROUTABLE_BRAM = 160  # of a whole design, unless `Options.area` is given
_MAX_BRAM_FRACTION = 0.9  # of the part
_REPLICA_BLOCKS = 16  # for the arrays of a tiled kernel that are not tiles


def _walk_paths(block: Block, outer: tuple[Block, ...] = ()) -> Iterator[tuple[Block, ...]]:
    for inner in block.inner.values():
        yield (*outer, inner)
        yield from _walk_paths(inner, (*outer, inner))


def _estimate_untiled_cycles(model: NestModel, sizes: Sizes, plan: KernelPlan | None) -> float:
    """Estimate the cycles of a nest as `plan` runs it. Without a plan, return a lower bound for any."""
    order, iterations = list(model.nest.dimensions), prod(sizes.values())
    loop_id, paths = order[-1].loop.info.id, _walk_paths(plan.top) if plan else ()
    path = next((p for p in paths if p[-1].loop and p[-1].loop.info.id == loop_id), None)
    if path is None:
        keeps_order = not (plan or model.nest.reduction or order[-1].count.constant)  # nothing interleaves it
        lines = estimate_untiled_lines(model.footprints, order, sizes, model.memory) if keeps_order else 0
        return max(iterations / _MAX_UNTILED_LANES, lines * model.line_cycles)
    cycles = iterations * path[-1].ii
    if len(path) > 1 and any(
        limit.distance == 1 and not limit.aliases for limit in path[-2].in_flight_limits
    ):  # each invocation waits for the previous one
        cycles += iterations / sizes[order[-1]] * path[-2].latency
    lanes = prod(block.loop.info.lanes for block in path if block.loop)
    if path[-1].mode is Mode.INTERLEAVED:  # a strip of the enclosing loop becomes the innermost loop
        order[-2:] = order[:-3:-1]
        sizes = {**sizes, order[-1]: min(sizes[order[-1]], path[-1].capacity * lanes)}
    lines = estimate_untiled_lines(model.footprints, order, sizes, model.memory)
    return max(cycles / lanes, lines * model.line_cycles * iterations / prod(sizes.values()))


def _is_restructured(part: Part) -> bool:
    """Return whether tiling `part` would do more than add lanes, which needs no tiles."""
    form = part.form
    return isinstance(form, Footprints) and bool(
        form.windows or form.transposed or form.nest.band != form.nest.dimensions
    )


class _NestSearch:
    def __init__(self, planner: Planner, plan_untiled: Callable[[Kernel], KernelPlan]) -> None:
        self.planner, self.plan_untiled = planner, plan_untiled
        self.regions = {
            region: source
            for source in planner.module.kernels
            for region in planner.get_nests(source).regions
            if any(map(_is_restructured, region.parts))
        }
        self.models = {
            part: NestModel(part.form, planner.memory, planner.options)
            for region in self.regions
            for part in region.parts
            if isinstance(part.form, Footprints)
        }
        self.search = TileSearch(self.models)

    def _is_faster(self, region: Region, choices: Mapping[Part, Evaluation]) -> bool:
        models = [self.models[part] for part in region.parts if part in choices]
        tiled_cycles = sum(choices[part].cycles for part in region.parts if part in choices)

        def is_faster_than(plan: KernelPlan | None) -> bool:
            return _MIN_SPEEDUP * tiled_cycles < sum(
                geometric_mean(_estimate_untiled_cycles(model, sizes, plan) for sizes in model.assumed_sizes)
                for model in models
            )

        return is_faster_than(None) or is_faster_than(self.plan_untiled(self.regions[region]))

    def _choose_regions(self, regions: Sequence[Region], budget: Resources) -> dict[Part, Evaluation]:
        """Return the choices for those of `regions` that gain, which then share all of `budget`."""
        while regions:
            parts = [part for region in regions for part in region.parts if part in self.models]
            if (choices := self.search.choose_configs(parts, budget)) is None:
                regions = sorted(regions, key=self._count_iterations)[1:]
            elif len(faster := [region for region in regions if self._is_faster(region, choices)]) < len(
                regions
            ):
                regions = faster
            else:
                return choices
        return {}

    def _count_iterations(self, region: Region) -> float:
        return sum(prod(self.models[p].assumed_sizes[0].values()) for p in region.parts if p in self.models)

    def _plan_kernels(self, choices: Mapping[Part, Evaluation]) -> dict[Kernel, KernelPlan]:
        plans = {}
        for source in self.planner.module.kernels:
            parts = self.planner.get_nests(source).parts
            if nests := {part.key: choices[part].config for part in parts if part in choices}:
                regions = (
                    r
                    for r in self.planner.get_nests(source).regions
                    if not choices.keys().isdisjoint(r.parts)
                )
                config = KernelConfig(
                    nests=nests,
                    pipelines_fallback=any(region.needs_fast_fallback for region in regions),
                    max_replica_blocks=_REPLICA_BLOCKS,
                )
                plans[source] = self.planner.plan_kernel(source, config)
        return plans

    def find_design(self, limit: Resources, max_logic: Resources) -> DesignEstimate | None:
        """Return a design within `limit`, whose kernels are within `max_logic`, if any nest gains."""
        planner = self.planner
        shell = sum_resources(DesignEstimate(planner.assemble_design([])).infrastructure)
        reserve = sum((model.fallback_resources for model in self.models.values()), Resources())
        budget = (
            Resources(*(min((limit - shell)[kind], max_logic[kind]) for kind in RESOURCE_NAMES)) - reserve
        )
        options = planner.options
        budget = replace(
            budget,
            dsp=min(budget.dsp, options.max_tile_multipliers or budget.dsp),
            bram=min(budget.bram, options.max_tile_rams or budget.bram),
        )
        for _ in range(_MAX_ATTEMPTS):
            choices = self._choose_regions(list(self.regions), budget)
            try:
                plans = self._plan_kernels(choices)
            except CompileError:  # a size limit, or a `#pragma ii` elsewhere in the kernel
                break
            if not plans:
                break
            kernels = [plans.get(source) or self.plan_untiled(source) for source in planner.module.kernels]
            design = DesignEstimate(planner.assemble_design(kernels))
            logic = sum_resources(design.logic)
            total = logic + sum_resources(design.infrastructure)
            if max(compute_overflow(total, limit), compute_overflow(logic, max_logic)) <= 1:
                return design
            modeled = sum((choice.resources for choice in choices.values()), Resources())
            excess = {kind: max((total - limit)[kind], (logic - max_logic)[kind]) for kind in RESOURCE_NAMES}
            budget = Resources(
                *(modeled[k] - excess[k] if excess[k] > 0 else budget[k] for k in RESOURCE_NAMES)
            )
        return None


def search_tiled_design(planner: Planner) -> DesignEstimate:
    """Return the chosen design. `search_design` plans the kernels whose nests do not gain from tiles."""
    options, part = planner.options, planner.part
    search_untiled = cache(partial(search_design, planner))
    if options.lanes or options.area == 0:
        return search_untiled()
    sources = planner.module.kernels
    search = _NestSearch(planner, lambda source: search_untiled().plan.kernels[sources.index(source)])
    lut4 = compute_routable_lut4(part) if options.area is None else int(MAX_WIDENED_LUT_FRACTION * part.lut4)
    bram = min(_MAX_ROUTABLE_BRAM if options.area is None else part.bram, int(_MAX_BRAM_FRACTION * part.bram))
    limit = max_logic = Resources(lut4, part.ff, part.dsp, bram)
    if options.area is not None:
        budget = compute_base_budget(options, planner.memory, part)
        max_logic = Resources(*(int(budget[kind] * options.area / 100) for kind in RESOURCE_NAMES))
    if not search.models:
        return search_untiled()
    design = search.find_design(limit, max_logic)
    if not design and options.area is None and (untiled_lut4 := search_untiled().resources.lut4) > lut4:
        limit = replace(limit, lut4=untiled_lut4)  # tiles may use what the design would take without them
        design = search.find_design(limit, limit)
    return design or search_untiled()
