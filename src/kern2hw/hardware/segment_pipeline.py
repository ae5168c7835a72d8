"""Connects a block's segments through their variable-latency operations and live-out FIFOs."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream

from kern2hw.hardware.build_context import KernelBuildContext
from kern2hw.hardware.calls import FunctionalUnit, build_channel_unit, build_memory_unit
from kern2hw.hardware.dynamic_limits import build_dynamic_limit
from kern2hw.hardware.lib.flow import create_fifo, create_mailbox, limit_in_flight, reduce_or
from kern2hw.hardware.packet_reads import build_packet_read
from kern2hw.hardware.rtl_calls import build_rtl_unit
from kern2hw.hardware.segment import SegmentHardware
from kern2hw.hardware.wires import create_signal, pack_bits, unpack_bits
from kern2hw.ir.attributes import LaunchField, LaunchFieldName
from kern2hw.ir.opcodes import CHANNEL, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.program import BUFFER_ALIGNMENT
from kern2hw.schedule.blocks import Block, InFlightLimit, Segment
from kern2hw.schedule.dependence_graph import get_channel_endpoint
from kern2hw.schedule.values import count_bits

type LoopBuilder = Callable[
    [Module, KernelBuildContext, SegmentHardware, Block], tuple[FunctionalUnit, SegmentPipeline]
]


class IssuedOperation(NamedTuple):
    """A variable-latency operation, between the segment that issues it and the next segment."""

    op: Op
    source: SegmentHardware
    response: stream.Interface
    response_required: Value  # the oldest iteration between the segments needs the response


class SegmentPipeline:
    """The pipeline of `block`. It starts an iteration with `inputs` when `request_valid` is high."""

    def __init__(
        self,
        m: Module,
        context: KernelBuildContext,
        block: Block,
        inputs: Mapping[Op, Value],
        request_valid: Value,
        build_loop: LoopBuilder,
    ) -> None:
        self.m, self.context, self.block, self.build_loop = m, context, block, build_loop
        self.feedback = {
            phi: create_signal(phi, "_next") for segment in block.segments for phi in segment.feedback_inputs
        }
        self.segments: list[SegmentHardware] = []
        self.ready_conditions: list[list[Value]] = []  # per segment, for an iteration to leave it
        max_in_flight = sum(segment.length + 2 * segment.depth + 2 for segment in block.segments)
        full = {
            limit: Signal(name="guard_full")
            for limit in block.in_flight_limits
            if limit.distance < max_in_flight
        }
        self.full, self.issued_operations = full, list[IssuedOperation]()
        self.inner: dict[Op, SegmentPipeline] = {}  # of each inner loop
        progress = next(
            (op for segment in block.segments for op in segment.ops if op.opcode is Opcode.PROGRESS), None
        )
        context.idle_flags.append(Signal(name="idle") if progress else None)

        valid_conditions, input_streams = [request_valid], list[tuple[stream.Interface, Value]]()
        for k, segment in enumerate(block.segments):
            inner = m.submodules[f"segment{k}"] = Module()
            valid_conditions += [~flag for limit, flag in full.items() if limit.acquire == 2 * k]
            hardware = SegmentHardware(
                inner, context, block, segment, inputs, valid_conditions, self.feedback
            )
            self.segments.append(hardware)
            inner.d.comb += [source.ready.eq(hardware.enter & needed) for source, needed in input_streams]
            context.record_activity(hardware.enter)
            with inner.If(hardware.leave):
                inner.d.sync += [
                    self.feedback[phi].eq(hardware.get_output(hardware.carried[phi][1]))
                    for phi in segment.feedback_outputs
                ]
            if segment is not block.segments[-1]:
                inputs, input_streams = self._issue_operations(hardware, segment)
                valid_conditions = [
                    source.valid if isinstance(needed, Const) else source.valid | ~needed
                    for source, needed in input_streams
                ]
        points = [point for hardware in self.segments for point in (hardware.enter, hardware.leave)]
        for limit, flag in full.items():
            limit_enabled = self._build_limit_enable(limit)
            enter, leave = points[limit.acquire], points[limit.release]
            if limit.aliases and block.loop and block.loop.info.speculative:
                # Iterations past the exit may outlast their launch, and the next one may have other aliases.
                count = Signal(range(max_in_flight + 1), name="in_flight")
                is_full = Cat(count > limit.distance, count >= limit.distance, count >= limit.distance - 1)
                m.d.sync += [
                    count.eq(count + enter - leave),
                    flag.eq(
                        limit_enabled & Mux(enter == leave, is_full[1], Mux(enter, is_full[2], is_full[0]))
                    ),
                ]
            else:
                limit_in_flight(m, flag, enter & limit_enabled, leave & limit_enabled, limit.distance)
            if limit.acquire % 2:
                self.ready_conditions[limit.acquire // 2].append(~flag)
        for dynamic in block.dynamic_limits:
            has_room = build_dynamic_limit(
                m, dynamic, self.segments[dynamic.segment], points[dynamic.release]
            )
            self.ready_conditions[dynamic.segment].append(has_room)
        self.head, self.tail = self.segments[0], self.segments[-1]
        idle = context.idle_flags.pop()
        if idle is not None and progress and progress.state_count:
            self._build_idle_detector(idle, progress.state_count + max_in_flight)

    def _build_idle_detector(self, idle: Signal, iterations: int) -> None:
        """Raise `idle` after one invocation runs `iterations` iterations with no activity in the kernel."""
        m, count = self.m, Signal(range(iterations + 1), name="idle_iterations")
        iteration_done, ended = Signal(), Signal()
        m.d.sync += [
            iteration_done.eq(self.tail.leave),
            ended.eq(self.tail.leave & self.tail.get_output(self.block.last)),
        ]
        with m.If(self.context.changed | ended):
            m.d.sync += [count.eq(0), idle.eq(0)]
        with m.Elif(iteration_done & ~idle):
            m.d.sync += [count.eq(count + 1), idle.eq(count == iterations)]

    def finalize_segments(self, ready_conditions: list[Value]) -> None:
        """Build the handshakes, once `tail` has all its outputs. `ready_conditions` apply to `tail`."""
        for hardware, conditions in zip(
            self.segments, [*self.ready_conditions, ready_conditions], strict=True
        ):
            hardware.build_handshake(conditions)

    def _build_limit_enable(self, limit: InFlightLimit) -> Value:
        if limit.aliases is None:
            return Const(1)
        inputs, lines = (
            self.context.inputs,
            slice(BUFFER_ALIGNMENT.bit_length() - 1, self.context.address_bits),
        )
        bases = [
            [inputs[LaunchField(LaunchFieldName.BASE, position)][lines] for position in pair]
            for pair in sorted(limit.aliases)
        ]
        aliased = Signal(name="aliased")
        self.m.d.sync += aliased.eq(reduce_or(a == b for a, b in bases))
        return aliased

    def _issue_operations(
        self, source: SegmentHardware, segment: Segment
    ) -> tuple[dict[Op, Value], list[tuple[stream.Interface, Value]]]:
        """Return the next segment's inputs, and its input streams, each with its dequeue condition."""
        m, context, block = source.m, self.context, self.block
        calls = defaultdict(list)
        units = []
        for op in segment.variable_latency_ops:
            if op.opcode in MEMORY:
                units.append(build_memory_unit(m, context, source, op))
            elif op.opcode is Opcode.RTL_CALL:
                units.append(build_rtl_unit(m, source, op))
            elif op.opcode is Opcode.CHANNEL_READ and op.channel_call.lanes > 1:
                units.append(build_packet_read(m, context, source, op))
            elif op.opcode in CHANNEL:
                calls[get_channel_endpoint(op)].append(op)
            else:
                assert isinstance(op, Loop), op
                unit, self.inner[op] = self.build_loop(m, context, source, block.inner[op])
                units.append(unit)
        units += [build_channel_unit(m, context, source, group) for group in calls.values()]

        if block.holds_values:
            live_out_input, live_out_output = create_mailbox(m, "passed", 0)
        else:
            live_out_input, live_out_output = create_fifo(
                m, "passed", count_bits(segment.live_out), segment.depth, relaxed=True
            )
        packed = pack_bits(segment.live_out, source.get_output_root)
        m.d.comb += [live_out_input.valid.eq(source.leave), live_out_input.payload.eq(packed)]
        self.ready_conditions.append([live_out_input.ready, *(unit.ready for unit in units)])

        inputs = unpack_bits(segment.live_out, live_out_output.payload)
        input_streams: list[tuple[stream.Interface, Value]] = [(live_out_output, Const(1))]
        for op, response in (item for unit in units for item in unit.responses.items()):
            needed = context.resolve_value(op.predicate, inputs)
            input_streams.append((response, needed))
            self.issued_operations.append(
                IssuedOperation(op, source, response, live_out_output.valid & needed)
            )
            if op.opcode in MEMORY or op.opcode is Opcode.RTL_CALL:
                context.record_activity(live_out_output.valid & needed & ~response.valid)
            inputs |= self._unpack_response(op, response.payload)
        return inputs, input_streams

    def _unpack_response(self, op: Op, payload: Value) -> dict[Op, Value]:
        if not isinstance(op, Loop):
            return {op: payload} if op.width else {}
        if self.block.inner[op].held_outputs:
            return {}
        body = self.block.loop.body if self.block.loop else self.context.plan.kernel.body
        results = [value for value in body if value.opcode is Opcode.RESULT and value.source_loop is op]
        if self.block.inner[op].holds_values:  # its registers retain the last iteration's values
            values = {r: self.context.resolve_value(op.outputs[r.output_index], {}) for r in results}
            self.context.invariant_values |= values
            return values
        values = unpack_bits(
            {result: (1 << result.width) - 1 for result in sorted(results, key=lambda r: r.output_index)},
            payload,
        )
        if self.block.holds_values:  # the loop's mailbox retains the results
            self.context.invariant_values |= values
        return values
