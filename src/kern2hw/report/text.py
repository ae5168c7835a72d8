"""The report as the lines that `kern2hw check` and `kern2hw build` print."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from kern2hw.compiler.design import Design
from kern2hw.ecp5.resources import RESOURCE_NAMES, Resources
from kern2hw.estimate.nests import describe_nests, format_nest
from kern2hw.estimate.run_time import RunTime
from kern2hw.ir.attributes import LoopRole
from kern2hw.ir.opcodes import CHANNEL
from kern2hw.ir.ops import walk_ops
from kern2hw.report.remedies import RemedySearch
from kern2hw.report.run_times import Shapes, estimate_kernel_times, format_run_time, get_measurable_ii
from kern2hw.report.widening import explain_width
from kern2hw.schedule.blocks import Block, KernelPlan
from kern2hw.schedule.describe import describe_loop
from kern2hw.schedule.messages import REPLICATION_TEXTS, format_bottleneck, format_loop_name

_MAX_EXPLAINED_KERNELS = 3  # the slowest; an explanation may take a plan
_HIDDEN_ROLES = (LoopRole.PRECONDITIONS, LoopRole.FALLBACK, LoopRole.TILES, LoopRole.CHUNKS)


def format_resources(resources: Resources) -> str:
    return ", ".join(f"{resources[kind]:,} {name}" for kind, name in RESOURCE_NAMES.items())


def _format_speed(plan: KernelPlan, block: Block) -> str:
    """The II of an outer loop is not measurable, so give the cycles that it adds to its inner loops."""
    if not block.inner:
        return f"II {get_measurable_ii(plan, block)}, latency {block.latency}"
    if block.ii == 1:
        return "iterations overlap"
    return f"{get_measurable_ii(plan, block)} cycles an iteration plus its inner loops"


def _format_loop(plan: KernelPlan, block: Block) -> str:
    loop = describe_loop(plan, block)
    details = [_format_speed(plan, block)] + [f"{loop.lanes} lanes"] * (loop.lanes > 1)
    details += [f"{loop.interleaved} interleaved"] * (loop.interleaved > 1)
    bottleneck = f"; {format_bottleneck(loop.bottleneck)}" if loop.bottleneck else ""
    name = f"{format_loop_name(loop.kind, loop.role)} in '{loop.kernel}'"
    return f"{loop.location}: {name}: {', '.join(details)}{bottleneck}"


def _count_instances(lines: Iterable[str]) -> Iterator[str]:
    return (line + f" ({count} instances)" * (count > 1) for line, count in Counter(lines).items())


def _format_loops(plan: KernelPlan) -> Iterator[str]:
    """Yield each distinct loop once, and one line for the fallback."""
    loops = {block: block.loop for block in plan.top.walk_blocks() if block.loop}
    yield from _count_instances(
        _format_loop(plan, b) for b, loop in loops.items() if loop.info.role not in _HIDDEN_ROLES
    )
    if fallback := next((loop for block, loop in loops.items() if block.is_fallback), None):
        yield (
            f"{fallback.location}: fallback loop in '{plan.kernel.name}': a slower copy runs in launches "
            "that fail a precondition, such as distinct buffers"
        )


def _format_advice(design: Design, run_times: Mapping[KernelPlan, RunTime]) -> Iterator[str]:
    search = RemedySearch(design, run_times)
    remedies = search.find_remedies()
    explained = sorted(run_times, key=lambda plan: -run_times[plan].cycles)[:_MAX_EXPLAINED_KERNELS]
    for plan, run_time in run_times.items():
        remedy = next((r for r in remedies if any(r.block is loop.block for loop in run_time.path)), None)
        if plan in explained and (explanation := explain_width(design, plan, run_time)):
            block = run_time.path[-1].block
            width = "not widened" + f" beyond {explanation.lanes} lanes" * (explanation.lanes > 1)
            location = describe_loop(plan, block).location
            yield f"{location}: in '{plan.kernel.name}': {width}, because {explanation.reason}"
            if explanation.change and not remedy:
                remedy = search.evaluate_change(plan, block, explanation.change)
        if remedy:
            yield f"{describe_loop(plan, remedy.block).location}: remedy for '{plan.kernel.name}': {remedy}"


def format_summary(design: Design, shapes: Shapes | None = None) -> Iterator[str]:
    """Yield lines for each kernel's cycles, each nest and loop, advice, each memory, and the area."""
    run_times = estimate_kernel_times(design, shapes or {})
    for plan, run_time in run_times.items():
        calls_channels = any(op.opcode in CHANNEL for op in walk_ops(plan.kernel.body))
        text = format_run_time(run_time, calls_channels=calls_channels)
        yield f"{plan.kernel.location}: kernel '{plan.kernel.name}': {text}"
    for nest in describe_nests(design.plan):
        yield f"{nest.location}: loop nest in '{nest.kernel}': {format_nest(nest)}"
    for plan in design.plan.kernels:
        yield from _format_loops(plan)
    yield from _format_advice(design, run_times)
    yield from _count_instances(_format_memories(design))
    yield f"estimated area: {format_resources(design.estimate.resources)}"


def _format_memories(design: Design) -> Iterator[str]:
    for memory in design.plan.memories:
        text = f"{memory.requested_bytes:,} bytes take {memory.implemented_bytes:,} of {memory.storage}"
        for replication in memory.copies:
            reason, option = REPLICATION_TEXTS[replication.cause]
            text += f"; {f'{replication.count} copies: ' * (replication.count > 1)}{reason} ({option})"
        yield f"{memory.location}: '{memory.name}' in '{memory.kernel}': {text}"
