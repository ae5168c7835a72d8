"""FIFOs between kernels, and the ring buffers from which the host reads the design's output."""

from amaranth.hdl import Cat, Elaboratable, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from kern2hw.ecp5.storage import RAM_STYLES, choose_ring_storage, compute_fifo_capacity
from kern2hw.hardware.build_context import KernelBuildContext
from kern2hw.hardware.lib.fifo import connect_fifo
from kern2hw.hardware.wires import sanitize_identifier
from kern2hw.ir.attributes import Channel
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.schedule.blocks import HOST_DEPTH, Block
from kern2hw.schedule.packets import compute_min_backlog, get_packet_bits, get_packet_depth


def create_unconnected_stream(width: int) -> stream.Interface:
    return stream.Signature(width).create()


class PinAdapter(wiring.Component):
    """Connects an `io` channel to pins. The soft reset does not affect it.

    items       The channel's external stream.
    accepting   In. Low while an input's channel is in reset, or its reader cannot run yet.
    overruns    Out. Counts dropped input items and missed output periods.
    soft_reset  In. The kernels' reset.
    has_event   Out. The host has something to handle.
    """

    items: stream.Interface
    accepting: Signal
    overruns: Signal
    soft_reset: Signal
    has_event: Signal

    def __init__(self, width: int, *, to_kernel: bool) -> None:
        items = (Out if to_kernel else In)(stream.Signature(width))
        members = {"accepting": In(1), "overruns": Out(32), "soft_reset": In(1), "has_event": Out(1)}
        super().__init__({"items": items, **members})


class PacketStream(wiring.PureInterface):
    """An end of a channel that carries packets of `lanes` items. A reader may take a packet in parts.

    mask         The items of `payload` that are present, and not yet taken.
    taken        Driven by a reader: the items that it takes in this cycle. `ready` says that none is left.
    whole_count  For a reader: the packets in the FIFO that have all their items, a cycle late.
    """

    def __init__(self, channel: Channel, lanes: int, name: str) -> None:
        super().__init__(stream.Signature(get_packet_bits(channel, lanes)), path=(name,))
        self.mask, self.taken = self.payload[-lanes:], Signal(lanes, name=f"{name}_taken")
        capacity = compute_fifo_capacity(len(self.payload), get_packet_depth(channel.depth, lanes))
        self.whole_count = Signal(range(capacity + 2), name=f"{name}_whole_count")


def get_packet_stream(
    context: KernelBuildContext, channel: Channel, kind: Opcode, lanes: int
) -> PacketStream:
    """Return the kernel's end of `channel`. The first call creates it."""
    if (channel, kind) not in context.channel_streams:
        name = f"{kind.value.removeprefix('channel_')}_{sanitize_identifier(channel.name)}"
        context.channel_streams[channel, kind] = PacketStream(channel, lanes, name), []
    port = context.channel_streams[channel, kind][0]
    assert isinstance(port, PacketStream)
    return port


def build_backlog_flag(m: Module, context: KernelBuildContext, block: Block, op: Op) -> Signal:
    """Return the register that holds the result of the `channel_backlog` operation `op`."""
    channel, has_backlog = op.channel_call.channels[0], Signal(name="backlog")
    port = get_packet_stream(context, channel, Opcode.CHANNEL_READ, op.channel_call.lanes)
    m.d.sync += has_backlog.eq(port.whole_count >= compute_min_backlog(block, channel))
    return has_backlog


class ChannelFifo(Elaboratable):
    """A FIFO between two kernels' streams. `level` counts its items, a cycle late."""

    def __init__(self, source: stream.Interface, sink: stream.Interface, depth: int) -> None:
        lanes = len(sink.mask) if isinstance(sink, PacketStream) else 1
        self.source, self.sink, self.depth = source, sink, get_packet_depth(depth, lanes)
        self.capacity = lanes * compute_fifo_capacity(len(source.payload), self.depth)
        self.level = Signal(range(self.capacity + 1))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if isinstance(self.source, PacketStream) and isinstance(self.sink, PacketStream):
            self._connect_packets(m, self.source, self.sink)
            return m
        connect_fifo(m, self.source, self.sink, self.depth)
        pushed, popped = Signal(), Signal()
        m.d.sync += [
            pushed.eq(self.source.valid & self.source.ready),
            popped.eq(self.sink.valid & self.sink.ready),
        ]
        with m.If(pushed != popped):
            m.d.sync += self.level.eq(self.level + Mux(pushed, 1, -1))
        return m

    def _connect_packets(self, m: Module, source: PacketStream, sink: PacketStream) -> None:
        lanes, head = len(sink.mask), create_unconnected_stream(len(sink.payload))
        connect_fifo(m, source, head, self.depth)
        consumed, pushed, popped, is_opened = Signal(lanes), Signal(lanes), Signal(lanes), Signal()
        m.d.comb += [
            sink.valid.eq(head.valid),
            sink.payload.eq(Cat(head.payload[:-lanes], head.payload[-lanes:] & ~consumed)),
            head.ready.eq(sink.ready),
        ]
        m.d.sync += [
            consumed.eq(Mux(sink.ready, 0, consumed | sink.taken)),
            pushed.eq(Mux(source.valid & source.ready, source.mask, 0)),
            popped.eq(sink.taken),
            is_opened.eq(sink.mask.all() & sink.taken[0]),
            self.level.eq(self.level + (sum(pushed) - sum(popped))),
        ]
        with m.If(pushed.all() != is_opened):
            m.d.sync += sink.whole_count.eq(sink.whole_count + Mux(is_opened, -1, 1))


class RingWriter(Elaboratable):
    """Stores `entry` in `ram` when `push` is high. The top bit of `written` toggles on wraparound.

    With `packed`, entries of 8 or 16 bits share the RAM's 32-bit words.
    """

    def __init__(self, entry: Value, push: Value, depth: int, *, packed: bool = False) -> None:
        self.entry, self.push, self.depth = entry, push, ceil_power_of_two(depth)
        self.entries_per_row = 32 // len(entry) if packed and len(entry) in (8, 16) else 1
        width, row_count = len(entry) * self.entries_per_row, self.depth // self.entries_per_row
        attrs = {"ram_style": RAM_STYLES[choose_ring_storage(width, row_count).kind], "no_rw_check": 1}
        self.ram = Memory(shape=width, depth=row_count, init=[], attrs=attrs)
        self.port = self.ram.write_port(granularity=len(entry))
        self.written = Signal(ceil_log2(self.depth) + 1)

    def elaborate(self, platform: object) -> Module:
        m, lane_bits = Module(), ceil_log2(self.entries_per_row)
        m.submodules.ram = self.ram
        m.d.comb += [
            self.port.addr.eq(self.written[lane_bits:]),
            self.port.data.eq(self.entry.replicate(self.entries_per_row)),
            self.port.en.eq(self.push << self.written[:lane_bits]),
        ]
        with m.If(self.push):
            m.d.sync += self.written.eq(self.written + 1)
        return m


class OutputRing(RingWriter):
    """A channel that the host reads. The host writes its read pointer to `read_count`.

    Items are dropped while `discard_output` is high, which may change only during a reset. A buffer of
    `size` bytes replaces `depth`.
    """

    def __init__(self, source: stream.Interface, depth: int, discard_output: Value, size: int | None) -> None:
        depth = size // ceil_power_of_two(len(source.payload) // 8) if size else max(depth, HOST_DEPTH)
        super().__init__(
            source.payload, source.valid & source.ready & ~discard_output, depth, packed=bool(size)
        )
        self.source = source
        self.read_count = Signal.like(self.written)
        self.nonempty = Signal()

    def elaborate(self, platform: object) -> Module:
        m = super().elaborate(platform)
        limit, bits = self.read_count ^ self.depth, len(self.written)
        m.d.sync += [
            self.source.ready.eq(Mux(self.push, (self.written + 1)[:bits] != limit, self.written != limit)),
            self.nonempty.eq(self.written != self.read_count),
        ]
        return m
