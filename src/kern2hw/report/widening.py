"""Explains why a kernel's dominant loop has no more lanes."""

from collections.abc import Sequence
from copy import replace
from math import prod
from typing import NamedTuple

from kern2hw.compiler.design import Design
from kern2hw.compiler.planner import Planner
from kern2hw.compiler.search.vectorization import MIN_EFFICIENCY, list_lane_counts, may_vectorize
from kern2hw.config import LoopConfig
from kern2hw.ecp5.resources import RESOURCE_NAMES, Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.cycles import estimate_nest_cycles
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.estimate.run_time import Limit, RunTime
from kern2hw.estimate.utilization import compute_base_budget, compute_lane_budget
from kern2hw.ir.attributes import LoopKind
from kern2hw.ir.opcodes import CHANNEL
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.passes.lowering.channel_packets import may_move_packets
from kern2hw.report.remedies import MAX_TRIAL_LUT4, Change
from kern2hw.schedule.blocks import Block, KernelPlan
from kern2hw.schedule.describe import describe_loop
from kern2hw.schedule.messages import format_bottleneck


class Explanation(NamedTuple):
    lanes: int  # that the dominant loop and those around it have
    reason: str  # completes "because"
    change: Change | None = None  # that may add lanes


def _explain_ineligible_loop(block: Block) -> str:
    """Return why `may_vectorize` rejects `block`."""
    assert block.loop
    info = block.loop.info
    if info.unroll is not None or info.lanes > 1 or info.ii or info.max_concurrency or not info.pipelined:
        return "a pragma, an attribute or a reassociated reduction sets its parallelism"
    if info.trip_estimate:
        return "it runs a whole nest, in which more lanes gained too little or did not fit"
    if block.ii > 1:
        return "its II is above 1, and more lanes would raise it"
    if any(op.opcode in CHANNEL for op in walk_ops(block.loop.body)):
        return "an inner loop calls a channel"
    return (
        "its trip count is not known on entry"
        if info.kind is LoopKind.SOURCE
        else "it holds other parallel loops"
    )


def _explain_channel_loop(plan: KernelPlan, loop_id: int) -> str:
    assert plan.context.nests
    kernel = plan.context.nests.kernel
    loops = (op for op in walk_ops(kernel.body) if isinstance(op, Loop) and op.info.id == loop_id)
    if any(may_move_packets(kernel, loop) for loop in loops):
        return "it calls a channel, whose kernels are widened only together, if that is faster and fits"
    return "it calls a channel, and its form allows only one item in each call"


def _count_cycles(plan: KernelPlan, lanes: dict[int, int]) -> float:
    return sum(estimate_nest_cycles(plan, lanes).values())


def _explain_area(design: Design, usage: Resources) -> Explanation | None:
    """Return an explanation if `usage` exceeds one kernel's share of `--area`."""
    percent, kernel_count = design.options.area_percent, len(design.plan.kernels)
    budget = compute_base_budget(design.options, design.memory, design.board.part)
    shares = compute_lane_budget(design.options, budget, percent, kernel_count)
    for kind in ("lut4", "dsp", "bram"):
        if usage[kind] > (share := shares[kind]):
            reason = f"twice the lanes need about {usage[kind]:,} {RESOURCE_NAMES[kind]}, "
            if kind == "dsp" and design.options.area is None:
                return Explanation(0, f"{reason}and its share of the part is {share:,}")
            reason += f"and its share of `--area {percent:g}` is {share:,}"
            area = min(max(2 * percent, 25), 100)
            change = Change(f"Use `--area {area:g}`", "the build takes longer", None, {"area": area})
            return Explanation(0, reason, change if area > percent and usage.lut4 <= MAX_TRIAL_LUT4 else None)
    return None


def _explain_trial(design: Design, plan: KernelPlan, block: Block, dominant: Block) -> Explanation:
    """Plan `block` with twice its lanes, and return what is wrong with the result."""
    assert block.loop and dominant.loop
    loop_id, source = block.loop.info.id, design.module.kernels[design.plan.kernels.index(plan)]
    lanes = 2 * plan.config.get_loop(loop_id).lanes
    planner = Planner(
        design.module, design.options, design.board.part, design.memory
    ).copy_without_fallbacks()
    try:
        wider = planner.plan_kernel(
            source, replace(plan.config, arrays={}, loops=plan.config.loops | {loop_id: LoopConfig(lanes)})
        )
    except CompileError:
        return Explanation(0, "the kernel would exceed the compiler's size limit")
    speedup = _count_cycles(plan, {}) / _count_cycles(wider, {})
    if speedup >= 2 * MIN_EFFICIENCY:
        usage = estimate_kernel_resources(wider)
        return _explain_area(design, usage) or Explanation(
            0, "more lanes would need more copies of its arrays"
        )
    copies = [
        b for b in wider.top.walk_blocks() if b.loop and b.loop.info.id in (loop_id, dominant.loop.info.id)
    ]
    slowest = max(copies, key=lambda copy: (not copy.inner, copy.ii), default=dominant)
    if slowest.ii > dominant.ii:
        return Explanation(
            0, f"with {lanes} lanes its II would be {slowest.ii}: {format_bottleneck(slowest.ii_bottleneck)}"
        )
    return Explanation(0, f"{lanes} lanes would be only {max(speedup - 1, 0):.0%} faster")


def _explain_blocks(design: Design, plan: KernelPlan, blocks: Sequence[Block]) -> Explanation:
    """`blocks` are the dominant loop and those around it, outermost first."""
    loops = [(block, block.loop.info.id) for block in blocks if block.loop]
    if any(op.opcode in CHANNEL for op in walk_ops(blocks[-1].loop.body if blocks[-1].loop else ())):
        return Explanation(0, _explain_channel_loop(plan, loops[-1][1]))
    candidates = [(b, k) for b, k in loops if plan.config.get_loop(k).lanes > 1] or [
        (b, k) for b, k in loops if may_vectorize(b)
    ]
    if not candidates:
        return Explanation(0, _explain_ineligible_loop(blocks[-1]))
    block, loop_id = min(candidates[::-1], key=lambda candidate: _count_cycles(plan, {candidate[1]: 2}))
    if _count_cycles(plan, {}) < 2 * MIN_EFFICIENCY * _count_cycles(plan, {loop_id: 2}):
        has_other_loops = any(b.loop and not (b in blocks or b.is_fallback) for b in plan.top.walk_blocks())
        causes = "memory ports or the kernel's other loops" if has_other_loops else "memory ports"
        return Explanation(0, f"{causes} would limit the gain")
    usage = estimate_kernel_resources(plan)
    if explanation := _explain_area(design, replace(usage * 2, bram=0)):  # lanes share most arrays
        return explanation
    if usage.lut4 > MAX_TRIAL_LUT4:
        return Explanation(0, "the search found no wider design that is faster and fits")
    return _explain_trial(design, plan, block, blocks[-1])


def explain_width(design: Design, plan: KernelPlan, run_time: RunTime) -> Explanation | None:
    """Return None if the search does not choose the loop's lanes, or has chosen the most that it tries."""
    options, blocks = design.options, [loop.block for loop in run_time.path]
    lanes = prod(describe_loop(plan, block).lanes for block in blocks)
    max_lanes = max(list_lane_counts(plan, Resources(), Resources()))
    if not blocks or run_time.limit is Limit.TILES or options.lanes or options.config or lanes >= max_lanes:
        return None
    if plan.context.options.area != options.area:
        return Explanation(lanes, "each copy of an RTL function would have its own state")
    if options.area == 0:
        return Explanation(lanes, "`--area 0` asks for the smallest design")
    if run_time.limit in (Limit.DRAM, Limit.PORTS):
        return Explanation(lanes, f"it is limited by {run_time.limit.value}")
    return _explain_blocks(design, plan, blocks)._replace(lanes=lanes)
