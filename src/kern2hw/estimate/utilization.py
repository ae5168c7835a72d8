"""Compares a design's estimate with its part, and lists the largest consumers if it does not fit."""

from dataclasses import astuple, replace
from typing import NamedTuple

from kern2hw.boards import Board, Part
from kern2hw.ecp5.resources import RESOURCE_NAMES, Resources
from kern2hw.errors import Diagnostic, make_note
from kern2hw.estimate.design import DesignEstimate
from kern2hw.estimate.usage import sum_resources
from kern2hw.options import Options
from kern2hw.schedule.global_memory.spec import MemorySpec
from kern2hw.schedule.plan import DesignPlan

# The ratio of estimate to capacity above which a design certainly does not fit.
_ESTIMATE_MARGIN = {"lut4": 1.5, "ff": 1.5, "dsp": 1.0, "bram": 1.0}
_MAX_NOTES_PER_RESOURCE = 5
_MAX_ROUTABLE_LUT4 = 30_000
MAX_WIDENED_LUT_FRACTION, MAX_DSP_FRACTION = 0.75, 0.9  # of the part, for decisions that only add speed


class Overflow(NamedTuple):
    is_certain: bool  # the excess is beyond the estimator's error, so synthesis is pointless
    warning: Diagnostic


def get_part_resources(part: Part) -> Resources:
    return Resources(part.lut4, part.ff, part.dsp, part.bram)


def check_utilization(estimate: DesignEstimate, board: Board) -> Overflow | None:
    """Return the overflow if `estimate` exceeds a resource of the part on `board`."""
    required, available = estimate.resources, get_part_resources(board.part)
    overused = [kind for kind in RESOURCE_NAMES if required[kind] > available[kind]]
    if not overused:
        return None
    is_certain = any(required[kind] > _ESTIMATE_MARGIN[kind] * available[kind] for kind in overused)
    demand = " and ".join(
        f"{required[kind]:,} {RESOURCE_NAMES[kind]} of {available[kind]:,}" for kind in overused
    )
    notes = []
    for kind in overused:
        largest = sorted(estimate.consumers, key=lambda usage: -usage.resources[kind])
        notes += [
            make_note(f"{amount:,} {RESOURCE_NAMES[kind]} for {usage.description}", usage.location)
            for usage in largest[:_MAX_NOTES_PER_RESOURCE]
            if (amount := usage.resources[kind])
        ]
    message = f"the design {'does' if is_certain else 'may'} not fit {board.name}: it needs about {demand}"
    return Overflow(is_certain, Diagnostic("warning", message, notes=tuple(notes)))


def compute_routable_lut4(part: Part) -> int:
    """Return the size of the largest whole design that a search chooses unless `Options.area` is given."""
    return min(_MAX_ROUTABLE_LUT4, int(MAX_WIDENED_LUT_FRACTION * part.lut4))


def compute_lane_budget(
    options: Options, budget: Resources, area_percent: float, kernel_count: int
) -> Resources:
    """Return one kernel's share of `budget` for lanes."""
    fraction = area_percent / 100 / max(kernel_count, 1)
    share = Resources(*(int(amount * fraction) for amount in astuple(budget)))
    if options.area is None and area_percent == options.area_percent:
        return replace(share, dsp=int(MAX_DSP_FRACTION * budget.dsp) // max(kernel_count, 1))
    return share


def compute_kernel_budget(estimate: DesignEstimate, part: Part) -> Resources:
    """Return what the infrastructure of `estimate` leaves of `part` for kernels and channels."""
    free = get_part_resources(part) - sum_resources(estimate.infrastructure)
    return Resources(*(max(amount, 0) for amount in astuple(free)))


def compute_base_budget(options: Options, memory: MemorySpec, part: Part) -> Resources:
    """Return the budget before any kernel is planned, so without load-store units or the profiler."""
    empty_plan = DesignPlan(replace(options, profile=False), memory, [], [], {}, [])
    return compute_kernel_budget(DesignEstimate(empty_plan), part)
