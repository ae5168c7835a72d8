"""The reading end of a channel that carries packets."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value

from kern2hw.hardware.build_context import KernelBuildContext
from kern2hw.hardware.calls import FunctionalUnit
from kern2hw.hardware.channels import get_packet_stream
from kern2hw.hardware.lib.flow import create_fifo, create_named_signal
from kern2hw.hardware.ports import ChannelSite
from kern2hw.hardware.segment import SegmentHardware
from kern2hw.hardware.wires import sanitize_identifier
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op


def _isolate_lowest_bit(mask: Value) -> Value:
    return Cat(mask[k] & ~mask[:k].any() for k in range(len(mask)))


def build_packet_read(
    m: Module, context: KernelBuildContext, source: SegmentHardware, call: Op
) -> FunctionalUnit:
    """Fill the lanes in the mask of `call`: at once from a packet with that mask, or else one per cycle."""
    channel, lanes = call.channel_call.channels[0], call.channel_call.lanes
    name = f"read_{sanitize_identifier(channel.name)}"
    port = get_packet_stream(context, channel, Opcode.CHANNEL_READ, lanes)
    issue, request = create_fifo(m, f"{name}_request", lanes, 2)
    response_in, response = create_fifo(
        m, f"{name}_line{call.location.line}", call.width, source.segment.call_depth
    )
    m.d.comb += [
        issue.valid.eq(source.leave & source.get_output(call.predicate)),
        issue.payload.eq(source.get_output(call.lane_mask)),
    ]

    served, blocked = Signal(lanes, name=f"{name}_served"), Signal(name=f"{name}_blocked")
    waiting = create_named_signal(m, f"{name}_left", request.payload & ~served)
    is_match = create_named_signal(m, f"{name}_match", waiting == port.mask)
    has_space = ~response_in.valid | response_in.ready
    steps = create_named_signal(
        m, f"{name}_step", request.valid & port.valid & has_space & ~context.build_random_stall(m)
    )
    filled = create_named_signal(m, f"{name}_filled", Mux(is_match, waiting, _isolate_lowest_bit(waiting)))
    m.d.comb += [
        port.taken.eq(Mux(steps, Mux(is_match, port.mask, _isolate_lowest_bit(port.mask)), 0)),
        port.ready.eq(steps & (is_match | (port.mask == _isolate_lowest_bit(port.mask)))),
        request.ready.eq(steps & (filled == waiting)),
    ]
    m.d.sync += [
        served.eq(Mux(request.ready, 0, Mux(steps, served | filled, served))),
        response_in.valid.eq(request.ready | ~has_space),
        blocked.eq(request.valid & ~port.valid),
    ]

    items = [port.payload.word_select(k, channel.width) for k in range(lanes)]
    oldest = items[-1]
    for k in reversed(range(lanes - 1)):
        oldest = Mux(port.mask[k], items[k], oldest)
    oldest = create_named_signal(m, f"{name}_oldest", oldest)
    registers = [Signal(channel.width, name=f"{name}_lane{k}", reset_less=True) for k in range(lanes)]
    for k, register in enumerate(registers):
        with m.If(has_space & ~served[k]):
            m.d.sync += register.eq(Mux(is_match, items[k], oldest) if k else oldest)
    m.d.comb += response_in.payload.eq(Cat(registers))

    context.channel_sites.append(ChannelSite(channel, False, True, call.location, blocked))
    context.sites_by_op[call] = context.channel_sites[-1]
    return FunctionalUnit(issue.ready, {call: response})
