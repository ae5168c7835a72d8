"""Global accesses and channel calls, as a segment issues them."""

from collections.abc import Sequence
from typing import NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream

from kern2hw.hardware.build_context import ChannelDriver, KernelBuildContext
from kern2hw.hardware.channels import get_packet_stream
from kern2hw.hardware.lib.fifo import connect_fifo
from kern2hw.hardware.lib.flow import create_fifo, create_named_signal, create_stream, reduce_and, reduce_or
from kern2hw.hardware.ports import ChannelSite, MemoryPort
from kern2hw.hardware.segment import SegmentHardware
from kern2hw.hardware.unaligned import build_unaligned_load, build_unaligned_store
from kern2hw.hardware.wires import sanitize_identifier
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import VALUE_INDEX, Op
from kern2hw.schedule.dependence_graph import get_channel_endpoint
from kern2hw.schedule.global_memory.traffic import estimate_traffic


class FunctionalUnit(NamedTuple):
    """Executes variable-latency operations. Each one issued with a true predicate gets a response."""

    ready: Value
    responses: dict[Op, stream.Interface]


def build_memory_unit(
    m: Module, context: KernelBuildContext, source: SegmentHardware, op: Op
) -> FunctionalUnit:
    ready, response = _connect_memory_port(m, context, source, op)
    if depth := source.segment.response_depth:
        buffered = create_stream(f"{op.opcode}_line{op.location.line}_response", op.width)
        connect_fifo(m, response, buffered, depth)
        response = buffered
    return FunctionalUnit(ready, {op: response})


def _connect_memory_port(
    m: Module, context: KernelBuildContext, source: SegmentHardware, op: Op
) -> tuple[Value, stream.Interface]:
    """Add a port for `op`. Return whether it accepts a request, and its responses."""
    valid, address = source.leave & source.get_output(op.predicate), source.get_output(op.address)
    extra_operands = [source.get_output(arg) for arg in op.operands[VALUE_INDEX:]]
    lanes = len(extra_operands[1]) if op.opcode is Opcode.STORE and len(extra_operands) > 1 else 1
    port = MemoryPort(
        **vars(estimate_traffic(source.block, op)),
        address_bits=context.address_bits,
        operation=op.access.atomic,
        outstanding=source.segment.depth,
        lanes=lanes // 2 if op.access.unaligned and op.opcode is Opcode.STORE else lanes,
    )
    context.memory_ports.append(port)
    context.sites_by_op[op] = port
    context.record_activity(~port.request.ready & ~port.response.valid)
    if not op.access.unaligned:
        m.d.comb += [
            port.request.valid.eq(valid),
            Value.cast(port.request.payload).eq(Cat(address, *extra_operands)),
        ]
        return port.request.ready, port.response
    inner = m.submodules[
        f"{op.opcode}_line{op.location.line}_{source.segment.variable_latency_ops.index(op)}"
    ] = Module()
    if op.opcode is Opcode.STORE:
        return build_unaligned_store(inner, port, valid, address, *extra_operands)
    preceding_chunks, reuse = extra_operands
    return build_unaligned_load(inner, port, valid, address, preceding_chunks, reuse, context.start, op.width)


def build_channel_unit(
    m: Module, context: KernelBuildContext, source: SegmentHardware, calls: Sequence[Op]
) -> FunctionalUnit:
    """Build the unit for `calls` on one channel end. They complete one per cycle, in program order."""
    channel, kind = get_channel_endpoint(calls[0])
    name, writes = (
        f"{kind.value.removeprefix('channel_')}_{sanitize_identifier(channel.name)}",
        kind is Opcode.CHANNEL_WRITE,
    )
    if (lanes := calls[0].channel_call.lanes) > 1:
        get_packet_stream(context, channel, kind, lanes)
    port, drivers = context.get_channel_stream(channel, kind)
    can_transfer = port.ready if writes else port.valid

    predicates = Cat(source.get_output(call.predicate) for call in calls)
    payloads = Cat(source.get_output(call.payload) for call in calls if writes)
    has_multiple_calls = len(calls) > 1
    issue, request = create_fifo(m, f"{name}_request", len(payloads) + has_multiple_calls * len(calls), 2)
    m.d.comb += [issue.valid.eq(source.leave & predicates.any()), issue.payload.eq(Cat(payloads, predicates))]
    served = Signal(len(calls), name=f"{name}_served")
    waiting = (
        create_named_signal(m, f"{name}_left", request.payload[len(payloads) :] & ~served)
        if has_multiple_calls
        else Const(1)
    )

    running, responses = request.valid & ~context.build_random_stall(m), {}
    attempts, steps, payload = [], [], Const(0, channel.width * writes)
    for k, call in enumerate(calls):
        response_in, responses[call] = create_fifo(
            m, f"{name}_line{call.location.line}", call.width, source.segment.call_depth
        )
        is_current_call = reduce_and([waiting[k], waiting[:k] == 0]) if has_multiple_calls else Const(1)
        attempts.append(
            create_named_signal(m, f"{name}_attempt", running & is_current_call & response_in.ready)
        )
        steps.append(attempts[-1] & can_transfer if call.channel_call.blocking else attempts[-1])
        m.d.comb += response_in.valid.eq(steps[-1])
        blocked = Signal(name=f"{name}_blocked")
        context.channel_sites.append(
            ChannelSite(channel, writes, call.channel_call.blocking, call.location, blocked)
        )
        context.sites_by_op[call] = context.channel_sites[-1]
        if call.channel_call.blocking:
            m.d.sync += blocked.eq(request.valid & is_current_call & ~can_transfer)
            m.d.comb += response_in.payload.eq(port.payload)
        else:
            m.d.sync += blocked.eq(Mux(attempts[-1], ~can_transfer, blocked & ~context.changed))
            m.d.comb += response_in.payload.eq(
                can_transfer if writes else Mux(can_transfer, Cat(port.payload, 1), 0)
            )
        if writes:
            call_payload = request.payload.word_select(k, len(port.payload))
            payload = Mux(is_current_call, call_payload, payload) if k else call_payload
    drivers.append(ChannelDriver(reduce_or(attempts), payload))

    done = create_named_signal(m, f"{name}_step", Cat(steps))
    m.d.comb += request.ready.eq(done == waiting)
    if has_multiple_calls:
        m.d.sync += served.eq(Mux(request.ready, 0, served | done))
    return FunctionalUnit(issue.ready, responses)


def connect_channels(m: Module, context: KernelBuildContext) -> None:
    for (_, kind), (port, drivers) in context.channel_streams.items():
        active = reduce_or(driver.active for driver in drivers)
        if kind is Opcode.CHANNEL_READ:
            m.d.comb += [port.ready.eq(active)] * bool(drivers)  # a packet read drives its own port
            continue
        payload = drivers[0].payload
        for driver in drivers[1:]:
            payload = Mux(driver.active, driver.payload, payload)
        m.d.comb += [port.valid.eq(active), port.payload.eq(payload)]
