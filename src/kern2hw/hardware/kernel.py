"""One kernel's hardware."""

from amaranth.hdl import Cat, Elaboratable, Module, Mux, Signal, Value

from kern2hw.hardware.arrays import build_arrays
from kern2hw.hardware.build_context import KernelBuildContext
from kern2hw.hardware.calls import connect_channels
from kern2hw.hardware.lib.delay import build_registered_or
from kern2hw.hardware.lib.flow import reduce_or
from kern2hw.hardware.loops import build_loop_unit
from kern2hw.hardware.ports import KernelPorts
from kern2hw.hardware.segment_pipeline import SegmentPipeline
from kern2hw.ir.attributes import LaunchField, LaunchFieldName
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import ID_BITS
from kern2hw.schedule.blocks import KernelPlan

_FAULT_LATENCY = 3  # `done` is delayed by this many cycles, so that it never precedes a fault
_ARBITRATION_SLACK = 256  # cycles that a memory port may wait for a grant without visible progress


class KernelHardware(Elaboratable):
    """See `KernelPorts`. With `stall_seed`, every segment and channel call stalls at random, for tests."""

    def __init__(self, plan: KernelPlan, *, address_bits: int, stall_seed: int | None = None) -> None:
        m = self._module = Module()
        context = self.context = KernelBuildContext(plan, address_bits, stall_seed)
        start, done, start_pending = context.start, Signal(), Signal()
        pipeline = self.pipeline = SegmentPipeline(m, context, plan.top, {}, start_pending, build_loop_unit)
        pipeline.finalize_segments([])
        for enable, assignments in reversed(context.held_updates):  # a producer's write has priority
            with m.If(enable):
                m.d.sync += assignments
        build_arrays(m, context)
        connect_channels(m, context)

        ended = Signal(_FAULT_LATENCY)
        repeat = self._build_repeat_counter(m, context, start, ended[0]) if plan.repeats else 0
        m.d.sync += [
            ended.eq(Cat(pipeline.tail.leave, ended)),
            start_pending.eq(start | (start_pending & ~pipeline.head.enter) | (ended[-1] & repeat)),
        ]
        m.d.comb += done.eq(ended[-1] & ~Value.cast(repeat))

        all_activity = [*context.activity, *context.polling_activity]
        m.d.comb += [
            context.changed.eq(build_registered_or(m, context.activity, fan_in=8)),
            context.progress.eq(build_registered_or(m, all_activity, fan_in=8)),
        ]
        depth = sum(
            segment.length + segment.ii + 6 for block in plan.top.walk_blocks() for segment in block.segments
        )
        streams = {end: port for end, (port, _) in context.channel_streams.items()}
        self.ports = KernelPorts(
            name=plan.kernel.name,
            start=start,
            done=done,
            inputs=context.inputs,
            fault=self._build_fault_register(m, context, start),
            fault_sites=list(context.faults),
            progress=context.progress,
            quiescence_cycles=(2 * depth + _ARBITRATION_SLACK * bool(context.memory_ports))
            * (1 if stall_seed is None else 8),
            stop=context.stop,
            stopped_flags=context.stopped_flags,
            channel_sites=context.channel_sites,
            reads={channel: port for (channel, kind), port in streams.items() if kind is Opcode.CHANNEL_READ},
            writes={
                channel: port for (channel, kind), port in streams.items() if kind is Opcode.CHANNEL_WRITE
            },
            memory_ports=context.memory_ports,
        )

    @staticmethod
    def _build_repeat_counter(m: Module, context: KernelBuildContext, start: Value, ended: Value) -> Value:
        """Return whether the launch needs another invocation. It is valid two cycles after `ended`."""
        items = context.inputs[LaunchField(LaunchFieldName.ITEMS)] = Signal(ID_BITS)
        invocation_count, repeat = Signal(ID_BITS, reset_less=True), Signal()
        m.d.sync += [
            invocation_count.eq(Mux(start, 0, invocation_count + ended)),
            repeat.eq(invocation_count != items),
        ]
        return repeat

    @staticmethod
    def _build_fault_register(m: Module, context: KernelBuildContext, start: Value) -> Signal:
        fault = Signal(range(len(context.faults) + 1))
        fault_codes = [
            (reduce_or(hits), Value.cast(code)) for code, hits in enumerate(context.faults.values(), 1)
        ]
        while len(fault_codes) > 1:
            pairs = [
                (a | b, Mux(a, x, y))
                for (a, x), (b, y) in zip(fault_codes[::2], fault_codes[1::2], strict=False)
            ]
            fault_codes = pairs + fault_codes[2 * len(pairs) :]
        for hit, code in fault_codes:
            latest = Signal.like(fault)
            m.d.sync += [
                latest.eq(Mux(hit, code, 0)),
                fault.eq(Mux(start, 0, Mux(fault == 0, latest, fault))),
            ]
        return fault

    def elaborate(self, platform: object) -> Module:
        return self._module
