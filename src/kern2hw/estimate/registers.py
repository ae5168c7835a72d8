"""Estimates the flip-flops between the stages of pipelines."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kern2hw.ecp5.resources import Resources
from kern2hw.errors import UNKNOWN_LOCATION, Location
from kern2hw.estimate.usage import ResourceUsage, UsageKind, merge_usage_by_line
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.schedule.blocks import Block, KernelPlan, Segment, get_routine
from kern2hw.schedule.segments import collect_end_reads
from kern2hw.schedule.values import WiringTracer

_REGISTERED = (Opcode.LOAD, Opcode.UMUL, Opcode.SMUL)  # the RAM or the DSP block registers their results


def estimate_pipeline_registers(plan: KernelPlan) -> list[ResourceUsage]:
    """Estimate the flip-flops between stages, attributed to the source lines that define their values."""
    bits: Counter[Location] = Counter()
    for block in plan.top.walk_blocks():
        tracer = WiringTracer(plan.held_values if block.loop else ())
        for segment in block.segments:
            for value, count in _count_register_bits(plan, block, segment, tracer):
                bits[
                    value.location
                    if value.location.line
                    else (block.loop and block.loop.location) or UNKNOWN_LOCATION
                ] += count
    return merge_usage_by_line(
        ResourceUsage(UsageKind.PIPELINE_REGISTERS, location, Resources(ff=count))
        for location, count in bits.items()
        if count
    )


def _count_register_bits(
    plan: KernelPlan, block: Block, segment: Segment, tracer: WiringTracer
) -> Iterator[tuple[Op, int]]:
    if not block.loop or block.holds_values:  # each value has at most one register, and about half need none
        yield from ((op, op.width // 2) for op in segment.ops)
        return
    next_value_of = dict(zip(block.loop.phis, block.loop.next_values, strict=True))
    reads = [(segment.stage[op], tracer.find_roots(*op.operands)) for op in segment.ops]
    reads += [(stage, tracer.find_roots(next_value_of[phi])) for phi, stage in segment.write_stage.items()]
    last = [
        segment.live_out,
        *map(tracer.find_reads, segment.variable_latency_ops),
        *(tracer.find_roots(next_value_of[p]) for p in segment.feedback_outputs),
    ]
    last += [collect_end_reads(block, tracer)] * (segment is block.segments[-1])
    uses: dict[Op, list[tuple[int, int]]] = defaultdict(list)
    for stage, read_bits in (*reads, *((segment.length, read_bits) for read_bits in last)):
        for value, mask in read_bits.items():
            uses[value].append((stage, mask))
    for value, readers in uses.items():
        ready_stage = segment.stage.get(value, 0)
        if value in segment.stage:
            ready_stage += (
                get_routine(value).latency if value.opcode is Opcode.SHARED else value.opcode in _REGISTERED
            )
            ready_stage += value.opcode is Opcode.LOAD and plan.memories[value.target].is_buffered(value)
        count = counted_mask = 0
        for stage, mask in sorted(readers, reverse=True):  # each bit is held until its last use
            count += (mask & ~counted_mask).bit_count() * -(-max(stage - ready_stage, 0) // segment.ii)
            counted_mask |= mask
        yield value, count
