"""What tiling did to each loop nest of a plan, and the cycles that the cost model predicts."""

from collections.abc import Iterator
from dataclasses import dataclass

from kern2hw.config import NestConfig
from kern2hw.errors import Location
from kern2hw.estimate.tiling import Limit, NestModel
from kern2hw.loopnest.footprints import Footprints
from kern2hw.loopnest.layout import Layout
from kern2hw.loopnest.model import Obstacle
from kern2hw.schedule.blocks import KernelPlan
from kern2hw.schedule.plan import DesignPlan


@dataclass(frozen=True)
class Tiling:
    key: int  # in `KernelConfig.nests`
    names: tuple[str, ...]  # of the loops, outermost first
    config: NestConfig
    assumed_counts: tuple[int, ...]  # the trip counts, or typical values for those known only at run time
    cycles: int  # at those counts, like the next two
    products: int  # 18 x 18 multiplications in the source
    memory_cycles: int  # if each array moved through DRAM once
    limit: Limit


@dataclass(frozen=True)
class NestSummary:
    kernel: str
    location: Location
    outcome: Tiling | Obstacle


def _describe_kernel(design: DesignPlan, plan: KernelPlan) -> Iterator[NestSummary]:
    if (nests := plan.context.nests) is None:
        return
    for part in nests.parts:
        outcome: Tiling | Obstacle = part.form if isinstance(part.form, Obstacle) else Obstacle.NOT_CHOSEN
        if isinstance(part.form, Footprints) and (config := plan.config.nests.get(part.key)):
            model, dimensions = NestModel(part.form, design.memory, design.options), part.form.nest.dimensions
            sizes = model.assumed_sizes[0]
            names, counts = tuple(d.name for d in dimensions), tuple(int(sizes[d]) for d in dimensions)
            cycles, limit = model.estimate_cycles(Layout(part.form, config), sizes, is_exact=True)
            products, memory_cycles = model.count_products(sizes), model.estimate_compulsory_cycles(sizes)
            outcome = Tiling(part.key, names, config, counts, round(cycles), products, memory_cycles, limit)
        yield NestSummary(plan.kernel.name, part.location, outcome)
    yield from (NestSummary(plan.kernel.name, *entry) for entry in nests.obstacles)


def describe_nests(design: DesignPlan) -> list[NestSummary]:
    return [summary for plan in design.kernels for summary in _describe_kernel(design, plan)]


def format_nest(nest: NestSummary) -> str:
    tiling = nest.outcome
    if isinstance(tiling, Obstacle):
        return f"not tiled, because {tiling.value}"
    dimensions = tiling.config.dimensions
    tiles, counts = (
        " x ".join(f"{size:,}" for size in sizes)
        for sizes in ([d.tile for d in dimensions], tiling.assumed_counts)
    )
    text = f"({', '.join(tiling.names)}) in tiles of {tiles}"
    for noun, factors in (
        ("lanes", [d.lanes for d in dimensions]),
        ("interleaved", [d.interleave for d in dimensions]),
        ("tiles in a group", [d.group for d in dimensions]),
    ):
        text += f", {' x '.join(map(str, factors))} {noun}" * (max(factors) > 1)
    return f"{text}; about {tiling.cycles:,} cycles for {counts} iterations, limited by {tiling.limit.value}"
