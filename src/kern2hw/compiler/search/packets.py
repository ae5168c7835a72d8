"""Widens all the kernels of a channel network together, so that each channel moves several items a cycle."""

from collections.abc import Iterator, Sequence
from copy import replace
from typing import NamedTuple

from kern2hw.compiler.planner import Planner
from kern2hw.compiler.search.vectorization import MIN_EFFICIENCY, fits_budget, list_lane_counts
from kern2hw.compiler.search.wide_lanes import estimate_design_lut4, estimate_launch_cycles
from kern2hw.config import LoopConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.design import DesignEstimate
from kern2hw.estimate.global_memory import estimate_memory_demand
from kern2hw.estimate.usage import sum_resources
from kern2hw.ir.opcodes import CHANNEL
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.passes.lowering.channel_packets import may_move_packets
from kern2hw.schedule.blocks import KernelPlan
from kern2hw.schedule.packets import list_calls

_MAX_PACKET_BYTES = 32  # on-chip memory serves four streams of this width, and DRAM a quarter of one
_MAX_OFF_CHIP_PACKET_BYTES = 2


class _Network(NamedTuple):
    kernel_indexes: list[int]
    item_bytes: int  # of its widest channel


def _iter_networks(plans: Sequence[KernelPlan]) -> Iterator[_Network]:
    """Yield the connected sets of kernels in which each channel has both its ends."""
    calls = [list_calls(plan) for plan in plans]
    channels = {
        k: {call.channel_call.channels[0] for call in calls[k]} for k in range(len(plans)) if calls[k]
    }
    while channels:
        members = [next(iter(channels))]
        reached = channels.pop(members[0])
        while peers := [k for k in channels if not reached.isdisjoint(channels[k])]:
            members += peers
            reached = reached.union(*map(channels.pop, peers))
        if sum(len(calls[k]) for k in members) == 2 * len(reached):
            yield _Network(members, max(channel.type.size for channel in reached))


def _find_calling_loops(plan: KernelPlan) -> list[int] | None:
    """Return the IDs of the loops of `plan` that call channels, or None if a call cannot be widened."""
    loops = [
        op
        for op in walk_ops(plan.kernel.body)
        if isinstance(op, Loop) and not op.info.trip_estimate and may_move_packets(plan.kernel, op)
    ]
    call_count = sum(op.opcode in CHANNEL for loop in loops for op in loop.body)
    is_complete = call_count == len(list_calls(plan)) and not plan.context.preconditions
    return [loop.info.id for loop in loops] if is_complete else None


def _widen_network(
    planner: Planner, plans: Sequence[KernelPlan], network: _Network, budget: Resources
) -> list[KernelPlan] | None:
    members, sources = network.kernel_indexes, planner.module.kernels
    loop_ids = {k: _find_calling_loops(plans[k]) or [] for k in members}
    if not all(loop_ids.values()):
        return None
    cycles = max(estimate_launch_cycles(plans[k]) for k in members)
    max_bytes = _MAX_OFF_CHIP_PACKET_BYTES if plans[0].context.off_chip else _MAX_PACKET_BYTES
    usage = sum_resources(DesignEstimate(planner.assemble_design([plans[k] for k in members])).logic)
    for lanes in list_lane_counts(plans[0], usage, budget):
        if lanes * network.item_bytes > max_bytes:
            continue
        wide = list(plans)
        try:
            for k in members:
                loops = plans[k].config.loops | dict.fromkeys(loop_ids[k], LoopConfig(lanes, True))
                wide[k] = planner.plan_kernel(sources[k], replace(plans[k].config, arrays={}, loops=loops))
                if cycles < MIN_EFFICIENCY * lanes * estimate_launch_cycles(wide[k]):
                    break
            else:
                design = planner.assemble_design(wide)
                speedup = cycles / max(estimate_launch_cycles(wide[k]) for k in members)
                speedup /= max(estimate_memory_demand(design), 1)
                growth = estimate_design_lut4(planner, wide) / estimate_design_lut4(planner, plans)
                fits = fits_budget(sum_resources(DesignEstimate(design).logic), budget)
                if fits and speedup >= max(growth, MIN_EFFICIENCY * lanes):
                    return wide
        except CompileError:  # an access exceeds the memory's width
            continue
    return None


def widen_networks(planner: Planner, plans: list[KernelPlan], budget: Resources) -> list[KernelPlan]:
    """Return `plans`, with lanes in each network that they speed up by more than they grow the design."""
    for network in list(_iter_networks(plans)):
        plans = _widen_network(planner, plans, network, budget) or plans
    return plans
