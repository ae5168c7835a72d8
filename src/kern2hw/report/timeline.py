"""Computes the rows of the schedule chart: the cycles in which each source line is active in an iteration."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kern2hw.errors import Location
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.rtl import get_rtl_function
from kern2hw.report.model import ActivityKind, ScheduleRow, get_location_fields
from kern2hw.schedule.blocks import Block, KernelPlan, Segment, get_routine
from kern2hw.schedule.bottlenecks import RegisterRecurrence
from kern2hw.schedule.loops import estimate_variable_latency
from kern2hw.schedule.messages import format_loop_name
from kern2hw.schedule.values import is_ram_access


class _Activity(NamedTuple):
    location: Location
    kind: ActivityKind
    description: str
    start: int
    cycles: int


def get_subject_name(op: Op) -> str:
    """The array, buffer or channel that an access or a call uses."""
    return str(op.channel_call.channels[0].name if op.opcode in CHANNEL else op.target.name)


def build_timeline(plan: KernelPlan, block: Block) -> list[ScheduleRow]:
    """Return the rows for `block`, with the scheduler's expected latency for variable-latency operations."""
    assert block.loop
    busy: dict[tuple[Location, ActivityKind, str], set[tuple[int, int]]] = defaultdict(set)
    counts: Counter[tuple[Location, ActivityKind, str]] = Counter()
    for location, kind, description, start, cycles in _list_activities(plan, block):
        source_location = location if location.line else block.loop.location
        busy[key := (Location(source_location.file, source_location.line), kind, description)].add(
            (start, cycles)
        )
        counts[key] += 1
    rows = [
        ScheduleRow(
            **get_location_fields(location),
            kind=kind,
            description=description,
            operations=counts[location, kind, description],
            spans=_merge_spans(spans),
        )
        for (location, kind, description), spans in busy.items()
    ]
    return sorted(rows, key=lambda row: (row.kind == "limit", row.spans[0][0], row.line or 0))


def _merge_spans(spans: set[tuple[int, int]]) -> list[list[int]]:
    merged: list[list[int]] = []
    for start, cycles in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], start + cycles)
        else:
            merged.append([start, start + cycles])
    return [[start, end - start] for start, end in merged]


def _list_activities(plan: KernelPlan, block: Block) -> Iterator[_Activity]:
    assert block.loop
    points, cycle = [], 0  # each segment's first and last cycle, as in-flight limits index them
    for segment in block.segments:
        yield from _list_stage_activities(plan, block, segment, cycle)
        points += [cycle, cycle + segment.length]
        cycle += segment.length
        latencies = {
            op: estimate_variable_latency(block, op, plan.context) for op in segment.variable_latency_ops
        }
        for op, cycles in latencies.items():
            if isinstance(op, Loop):
                yield _Activity(op.location, "loop", f"inner {format_loop_name(op.info.kind)}", cycle, cycles)
            elif op.opcode is Opcode.RTL_CALL:
                yield _Activity(
                    op.location, "logic", f"RTL function {get_rtl_function(op).name}", cycle, cycles
                )
            else:
                kind: ActivityKind = "channel" if op.opcode in CHANNEL else "global"
                description = f"{op.opcode.value.removeprefix('channel_')} {get_subject_name(op)}"
                yield _Activity(op.location, kind, description, cycle, cycles)
        cycle += max(latencies.values(), default=0)
    for limit in block.in_flight_limits:
        if limit.cause == block.ii_bottleneck and not limit.aliases:
            start, end = points[limit.acquire], points[limit.release]
            yield _Activity(block.loop.location, "limit", "later iterations wait", start, end - start + 1)


def _list_stage_activities(
    plan: KernelPlan, block: Block, segment: Segment, start: int
) -> Iterator[_Activity]:
    for op in segment.ops:
        kind: ActivityKind = "logic"
        description, cycles = "logic", 1
        if is_ram_access(op):
            kind, description = "array", f"{op.opcode} {get_subject_name(op)}"
            cycles += (op.opcode is Opcode.LOAD) + plan.memories[op.target].is_buffered(op)
        elif op.is_inline_read:
            kind, description = "channel", f"read {get_subject_name(op)}"
        elif op.opcode in (Opcode.UMUL, Opcode.SMUL):
            kind, description = "multiply", "multiply"
        elif op.opcode is Opcode.SHARED:
            description, cycles = f"shared {get_routine(op).name}", get_routine(op).latency
        yield _Activity(op.location, kind, description, start + segment.stage[op], cycles)
    bottleneck = block.ii_bottleneck
    if not (isinstance(bottleneck, RegisterRecurrence) and segment.ii_bottleneck is bottleneck):
        return
    for phi in segment.phis:
        first, cycles = segment.stage[phi], segment.write_stage[phi] - segment.stage[phi] + 1
        if cycles == block.ii and phi.name == bottleneck.variable:
            assert block.loop
            yield _Activity(
                block.loop.location, "limit", f"next {phi.name or 'value'}", start + first, cycles
            )
