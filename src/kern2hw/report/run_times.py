"""Each kernel's estimated run time, and its text."""

from collections.abc import Mapping

from kern2hw.compiler.design import Design
from kern2hw.estimate.cycles import estimate_ii
from kern2hw.estimate.formula import format_terms, list_parameters, simplify_terms
from kern2hw.estimate.launch_values import LaunchShape
from kern2hw.estimate.run_time import Limit, RunTime, estimate_run_time
from kern2hw.estimate.typical_launch import complete_launch_shape
from kern2hw.ir.ops import Loop
from kern2hw.schedule.blocks import Block, KernelPlan
from kern2hw.schedule.messages import format_loop_name

type Shapes = Mapping[str, LaunchShape]  # by kernel name; what one omits has typical values


def estimate_kernel_times(design: Design, shapes: Shapes) -> dict[KernelPlan, RunTime]:
    run_times = {}
    for source, plan in zip(design.module.kernels, design.plan.kernels, strict=True):
        shape = complete_launch_shape(source, plan, shapes.get(source.name, LaunchShape()))
        run_times[plan] = estimate_run_time(design.plan, plan, shape)
    return run_times


def get_measurable_ii(plan: KernelPlan, block: Block) -> int:
    """The scheduler's `ii` allows for queueing at global memory, which a loop that waits does not cause."""
    return 1 if block.ii == 1 else max(round(estimate_ii(block, plan.context)), 1)


def _is_endless(loop: Loop) -> bool:
    return loop.continue_condition.constant == 1 and not loop.trip_count


def _format_count(cycles: float) -> str:
    number = f"{cycles:,.0f}" if cycles >= 10 else f"{cycles:.2g}"
    return f"{number} cycle{'s' * (number != '1')}"


def format_cycles(run_time: RunTime) -> str:
    """Return a number if the launch determines it, and otherwise a formula."""
    if any(map(_is_endless, run_time.data_dependent_loops)):
        return "runs forever"
    parameters = list_parameters(run_time.cycles)
    if not parameters or not (run_time.shape.is_typical or run_time.data_dependent_loops):
        return f"about {_format_count(round(run_time.cycles))}"
    return f"about {format_terms(simplify_terms(run_time.cycles, run_time.parameters))} cycles"


def format_run_time(run_time: RunTime, *, calls_channels: bool) -> str:
    text = format_cycles(run_time)
    assumptions = ["no channel call waits"] * calls_channels + [
        "each gather reads DRAM"
    ] * run_time.has_gathers
    if run_time.has_cached_gathers:
        assumptions.append("its caches seldom miss")
    if run_time.has_conditional_recurrence:
        assumptions.append("each iteration updates its recurrence")
    clauses = [text + f" if {' and '.join(assumptions)}" * (bool(assumptions) and text.startswith("about"))]
    if lines := sorted(
        {loop.location.line for loop in run_time.data_dependent_loops if not _is_endless(loop)}
    ):
        clauses.append(f"the data decide {', '.join(f'trips(line {line})' for line in lines)}")
    if run_time.path and (loop := run_time.path[-1].block.loop):
        name = "tiled nest" if run_time.limit is Limit.TILES else format_loop_name(loop.info.kind)
        clause = f"the {name} at line {loop.location.line} dominates"
        if run_time.limit is Limit.II:
            clause += f", at II {run_time.ii:.0f}"
        elif run_time.limit is not Limit.TILES:
            period = _format_count(run_time.cycles_per_iteration)
            clause += f", at {period} an iteration, limited by {run_time.limit.value}"
        clauses.append(clause)
    return "; ".join(clauses)
