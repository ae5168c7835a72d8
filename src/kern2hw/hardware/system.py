"""The core: kernels, channels and global memory, with the registers through which the host runs them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import replace

from amaranth.hdl import Cat, Const, Elaboratable, Module, ResetInserter, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from kern2hw.hardware.bus import HostBus
from kern2hw.hardware.channels import (
    ChannelFifo,
    OutputRing,
    PinAdapter,
    RingWriter,
    create_unconnected_stream,
)
from kern2hw.hardware.control import Control
from kern2hw.hardware.global_memory.added_latency import add_latency
from kern2hw.hardware.global_memory.backend import MemoryBackend
from kern2hw.hardware.global_memory.factory import create_memory
from kern2hw.hardware.input_buffer import InputBuffer
from kern2hw.hardware.kernel import KernelHardware
from kern2hw.hardware.lib.delay import add_delay, build_registered_or
from kern2hw.hardware.lib.flow import reduce_and
from kern2hw.hardware.ports import KernelPorts, MemoryPort, Meter
from kern2hw.hardware.profiler import Profiler
from kern2hw.hardware.registers import RegisterFile
from kern2hw.hardware.wires import sanitize_identifier
from kern2hw.ir.attributes import Channel
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.register_map import (
    DESIGN_ID_BYTES,
    DISCARD_OUTPUT,
    DMA_COMMIT,
    RESET,
    RESUME,
    ChannelRegisters,
    Field,
    Input,
    KernelRegisters,
    OutputRegisters,
    ProfileRegisters,
    RegisterMap,
    Ring,
    Site,
    compute_design_id,
)
from kern2hw.schedule.blocks import HOST_DEPTH
from kern2hw.schedule.global_memory.spec import Axi4Region, MemorySpec
from kern2hw.schedule.plan import DesignPlan

_MAX_POLL_LATENCY = 512  # cycles for one access of a polling loop to see the latest write
_MAX_CHANNEL_LATENCY = 16  # exceeds the cycles for an item to pass through any channel and show as progress
_SINGLE_ITEM = {"global_offset": 0, "global_last": 0}  # every other launch field of an autorun kernel is 1


def _find_polling_ports(hardware: KernelHardware) -> list[MemoryPort]:
    """Return the ports of the loops that poll memory. Their traffic is not progress."""
    ops = [] if hardware.ports.channel_sites else walk_ops(hardware.context.plan.kernel.body)
    loops = [op for op in ops if isinstance(op, Loop) and any(x.opcode is Opcode.PROGRESS for x in op.body)]
    sites = (hardware.context.sites_by_op.get(op) for loop in loops for op in loop.body)
    return [site for site in sites if isinstance(site, MemoryPort)]


class System(wiring.Component):
    """A `shell.core.Core`, and the `register_map` that describes it.

    `fingerprint` identifies the source, options and compiler. The design ID hashes it with the map.
    `added_latency` is the minimum and maximum number of cycles that a simulation adds to each global access.
    `profile` adds the profiler, which changes no other timing.
    With `full_rate`, the host bus accepts a word of global memory in every cycle, for DMA.
    With `io_ports`, each `io` channel is a stream member `io_CHANNEL`, and the host cannot access it.
    Nor can it access those in `edges`, which connect to pins. With either, the design runs without a host:
    output for the host is discarded until the host first resets the design.

    interrupt       High from when a unit finishes until RESUME or RESET, and while there is a fault.
    memory_error_field  With an AXI4 master, the register bit of `MemoryBackend.error`.
    register_bytes  The size of the register address range.
    """

    bus: wiring.PureInterface
    service_request: Signal

    def __init__(
        self,
        plan: DesignPlan,
        spec: MemorySpec,
        fingerprint: str,
        *,
        stall_seed: int | None = None,
        added_latency: tuple[int, int] | None = None,
        profile: bool = False,
        full_rate: bool = False,
        io_ports: bool = False,
        edges: Mapping[str, PinAdapter] | None = None,
    ) -> None:
        m = self._module = Module()
        register_file = self._register_file = RegisterFile(m)
        autorun = [kernel.kernel.attributes.autorun for kernel in plan.kernels]
        caches = (memory.cache for kernel in plan.kernels for memory in kernel.memories.values())
        has_written_caches = any(cache and cache.is_written for cache in caches)
        control = self._control = Control(
            m, register_file, 1 + autorun.count(False), has_written_caches=has_written_caches
        )
        self._names: set[str] = set()
        self._input_empty_flags: list[Value] = []
        self._meters: dict[MemoryPort, Meter] | None = {} if profile else None
        self._levels: dict[Channel, tuple[Value, int]] = {}  # each with its capacity
        self.edges = dict(edges or {})
        self._autorun_kernels = {
            k.kernel.name for k, is_autorun in zip(plan.kernels, autorun, strict=True) if is_autorun
        }
        for index, part in enumerate(self.edges.values()):
            m.submodules[f"pins{index}"] = part
            m.d.comb += part.soft_reset.eq(control.reset)
        self._host_connected, discard_output = (
            self._build_host_detector() if io_ports or edges else (Const(1), Const(0))
        )

        kernel_hardware = []
        for index, kernel in enumerate(plan.kernels):
            seed = None if stall_seed is None else stall_seed + index
            hardware = KernelHardware(kernel, address_bits=spec.address_bits, stall_seed=seed)
            self._add_submodule(f"kernel_{hardware.ports.name}", hardware)
            kernel_hardware.append(hardware)
        kernels = [hardware.ports for hardware in kernel_hardware]
        m.d.comb += [ports.stop.eq(control.stop) for ports in kernels]
        m.d.sync += control.is_stopped.eq(reduce_and(f for ports in kernels for f in ports.stopped_flags))
        # For each port, signals that are high while memory is processing its requests.
        self._memory_activity: defaultdict[MemoryPort, list[Value]] = defaultdict(list)
        self._polling_ports = {port for hardware in kernel_hardware for port in _find_polling_ports(hardware)}
        memory = self._add_memory(kernels, spec, added_latency)
        self.sdram = memory.pins if spec.chip else None
        writers = {channel: ports for ports in kernels for channel in ports.writes}
        readers = {channel: ports for ports in kernels for channel in ports.reads}
        edge = [c for c in plan.channels if c.io and io_ports and c not in plan.printf_formats]
        names = make_port_names([channel.name for channel in edge])
        members = {names[c.name]: (Out if c in writers else In)(stream.Signature(c.width)) for c in edge}
        super().__init__({"bus": In(HostBus()), "service_request": Out(1), **members})
        self.outer_ends = {name: getattr(self, member) for name, member in names.items()}
        self.outer_ends |= {name: part.items for name, part in self.edges.items()}
        hosted = [channel for channel in plan.channels if channel.io and channel.name not in self.outer_ends]
        rings = {
            c: OutputRing(writers[c].writes[c], c.depth, discard_output, plan.host_buffers.get(c))
            for c in hosted
            if c in writers
        }

        # Fields are read in this order: polled fields first, and the log count before the state it covers.
        design_id = Signal(8 * DESIGN_ID_BYTES)
        register_file.add_readable(design_id)
        logged = register_file.add_readable(control.log.written)
        fault = build_registered_or(m, [ports.fault for ports in kernels])
        faulted = register_file.add_readable(fault)
        written = {channel: register_file.add_readable(ring.written) for channel, ring in rings.items()}
        channels = [
            self._add_host_input(c, readers[c], plan.host_buffers.get(c)) for c in hosted if c in readers
        ]
        poll_bytes = register_file.align_to_word()
        channels += [
            self._add_fifo(c, writers.get(c), readers.get(c)) for c in plan.channels if c not in hosted
        ]
        busy = register_file.add_readable(control.busy)
        is_shared = isinstance(spec.chip, Axi4Region)
        self.memory_error_field = register_file.add_readable(memory.error) if is_shared else None
        units = iter(range(1, len(control.start)))
        entries = [
            self._connect_kernel(ports, None if is_autorun else next(units))
            for ports, is_autorun in zip(kernels, autorun, strict=True)
        ]
        entries = [
            replace(entry, progress=self._add_progress_flag(p))
            for entry, p in zip(entries, kernels, strict=True)
        ]
        status_bytes = register_file.align_to_word()
        log = self._add_ring_window(control.log, logged)
        outputs = [
            OutputRegisters(
                channel.name,
                writers[channel].name,
                channel.type.size,
                self._add_ring_window(ring, written[channel]),
                self._add_output(channel, ring),
                plan.printf_formats.get(channel, ()),
            )
            for channel, ring in rings.items()
        ]
        events = [*(ring.nonempty for ring in rings.values()), *(e.has_event for e in self.edges.values())]
        m.d.comb += [
            control.event_pending.eq(fault | build_registered_or(m, events)),
            control.input_empty.eq(Cat(self._input_empty_flags).any()),
            self.service_request.eq(control.service_request),
        ]
        self.interrupt = self._build_interrupt(fault) if io_ports else Const(0)
        counters = self._add_profiler(kernel_hardware)
        self.register_bytes = register_file.span
        bus = memory.build_ordered_bus(m, self.bus)
        register_file.connect_buses(
            bus, memory.bus, full_rate=full_rate, has_host_buffers=bool(plan.host_buffers)
        )

        quiescence_cycles = (
            max((ports.quiescence_cycles for ports in kernels), default=0)
            + _MAX_CHANNEL_LATENCY
            + _MAX_POLL_LATENCY * len(self._polling_ports)
        )
        layout = RegisterMap(
            "", spec.capacity, len(control.start), control.start_field, busy, faulted, log, poll_bytes,
            status_bytes, quiescence_cycles, tuple(entries), tuple(channels), tuple(outputs), counters,
        )  # fmt: skip
        self.register_map = replace(layout, design_id=compute_design_id(fingerprint, layout))
        m.d.comb += design_id.eq(int.from_bytes(bytes.fromhex(self.register_map.design_id), "little"))

    def _build_host_detector(self) -> tuple[Value, Value]:
        """Return whether a host has reset the design or started a unit, and whether to discard output."""
        m, connected, discard_output = self._module, Signal(), Signal(init=1)
        resetting = self._register_file.add_strobe(RESET, always=True)
        m.d.sync += connected.eq(connected | resetting | self._control.start.any())
        with m.If(resetting):
            m.d.sync += discard_output.eq((self._register_file.data & DISCARD_OUTPUT).any())
        return connected, discard_output

    def _build_interrupt(self, fault: Value) -> Value:
        """Return the interrupt. Unlike `service_request`, a start does not clear it, so none is missed."""
        m, control, finished = self._module, self._control, Signal()
        ended = (add_delay(m, control.busy) & ~control.busy).any()
        m.d.sync += finished.eq(
            ~control.reset & (ended | finished & ~self._register_file.add_strobe(RESUME, always=True))
        )
        return add_delay(m, finished | fault)

    def _replicate_reset(self) -> Signal:
        """Return a registered copy of the soft reset for one submodule, to avoid a chip-wide net."""
        copy = Signal(init=1, name="soft_reset", attrs={"keep": 1})
        self._module.d.sync += copy.eq(self._control.reset)
        return copy

    def _add_submodule(self, name: str, part: Elaboratable) -> None:
        name = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name)
        while name in self._names:
            name += "_"
        self._names.add(name)
        self._module.submodules[name] = ResetInserter(self._replicate_reset())(part)

    def _add_memory(
        self, kernels: Sequence[KernelPorts], spec: MemorySpec, latency: tuple[int, int] | None
    ) -> MemoryBackend:
        m, control = self._module, self._control
        served = {port: port for ports in kernels for port in ports.memory_ports}
        if latency:
            self._add_submodule("added_latency", delays := Module())
            for seed, port in enumerate(served):
                served[port], holding = add_latency(delays, port, *latency, seed)
                self._memory_activity[port].append(holding)
        memory = create_memory(list(served.values()), spec)
        for port, delayed_port in served.items():
            if not (spec.chip and port in self._polling_ports):
                self._memory_activity[port] += memory.get_activity(delayed_port)
        if self._meters is not None:
            self._meters |= {port: memory.get_meter(delayed_port) for port, delayed_port in served.items()}
        m.submodules.global_memory = memory
        m.d.comb += memory.launch.eq(control.start[1:].any())
        committed = Signal()
        m.d.comb += [memory.flush.eq(self._replicate_reset()), control.done[0].eq(committed & ~memory.busy)]
        m.d.sync += committed.eq(
            self._register_file.add_strobe(DMA_COMMIT) | (committed & memory.busy & ~control.reset)
        )
        return memory

    def _add_profiler(self, kernels: Sequence[KernelHardware]) -> ProfileRegisters | None:
        if self._meters is None:
            return None
        profiler = Profiler(self._meters, self._levels)
        for kernel in kernels:
            profiler.instrument_kernel(kernel)
        self._add_submodule("profiler", profiler.module)
        return profiler.build_counters(self._register_file)

    def _connect_kernel(self, ports: KernelPorts, unit: int | None) -> KernelRegisters:
        m, register_file, control = self._module, self._register_file, self._control
        if unit is None:
            resetting = self._replicate_reset()
            m.d.sync += ports.start.eq(add_delay(m, resetting) & ~resetting)
        else:
            m.d.comb += [ports.start.eq(control.start[unit]), control.done[unit].eq(ports.done)]
        inputs, bit = [], 0
        for (name, position), signal in ports.inputs.items():
            inputs.append(Input(name, position, Field(bit, len(signal))))
            bit += len(signal)
        values = Signal(bit, reset_less=True, name="arguments")
        m.d.comb += Cat(ports.inputs.values()).eq(values)
        if unit is None:
            m.d.comb += values.eq(sum(_SINGLE_ITEM.get(entry.name, 1) << entry.field.bit for entry in inputs))
        arguments = Field(0, 0) if unit is None else register_file.add_writable(values)[0]
        sites = tuple(
            Site(
                site.channel.name,
                site.writes,
                site.blocking,
                site.location,
                register_file.add_readable(waiting),
            )
            for site in ports.channel_sites
            for waiting in [add_delay(m, site.waiting)]
        )
        fault, fault_sites = register_file.add_readable(ports.fault), tuple(ports.fault_sites)
        return KernelRegisters(
            ports.name, unit, arguments, tuple(inputs), Field(0, 0), fault, fault_sites, sites
        )

    def _add_progress_flag(self, ports: KernelPorts) -> Field:
        """Add the `moved` bit. It is read last: if clear, the kernel's other fields are consistent."""
        progressed, progress = Signal(), ports.progress
        if awaiting := [signal for port in ports.memory_ports for signal in self._memory_activity[port]]:
            progress |= build_registered_or(self._module, awaiting)
        self._module.d.sync += progressed.eq(
            progress | ports.start | ports.done | (progressed & ~self._control.watch)
        )
        return self._register_file.add_readable(progressed)

    def _add_fifo(
        self, channel: Channel, writer: KernelPorts | None, reader: KernelPorts | None
    ) -> ChannelRegisters:
        register_file = self._register_file
        exposed = channel.name in self.outer_ends
        outer_end = self.outer_ends[channel.name] if exposed else create_unconnected_stream(channel.width)
        if exposed and reader:
            outer_end = self._gate_input(channel, reader)
        source, sink = (
            writer.writes[channel] if writer else outer_end,
            reader.reads[channel] if reader else outer_end,
        )
        fifo = ChannelFifo(source, sink, channel.depth)
        self._add_submodule(f"channel_{channel.name}", fifo)
        self._levels[channel] = fifo.level, fifo.capacity
        ends = writer.name if writer else None, reader.name if reader else None
        level, edge = register_file.add_readable(fifo.level), self.edges.get(channel.name)
        overruns = None if edge is None else register_file.add_readable(edge.overruns)
        return ChannelRegisters(channel.name, fifo.capacity, *ends, level, exposed=exposed, overruns=overruns)

    def _add_host_input(self, channel: Channel, reader: KernelPorts, size: int | None) -> ChannelRegisters:
        """Add a channel that the host writes: an item at a time, or in bulk to a buffer of `size` bytes."""
        m, register_file, sink = self._module, self._register_file, reader.reads[channel]
        fifo: InputBuffer | ChannelFifo
        item, window_address, item_bytes = None, 0, 0
        if size:
            (window_address, push), item_bytes = register_file.add_input_window(), channel.type.size
            fifo = InputBuffer(push, register_file.data, register_file.padding, sink, size)
            capacity = fifo.capacity
        else:
            source, capacity = create_unconnected_stream(channel.width), max(channel.depth, HOST_DEPTH)
            fifo = ChannelFifo(source, sink, capacity)
            item, item_written = register_file.add_writable(source.payload)
            m.d.sync += source.valid.eq(item_written)
        self._add_submodule(f"channel_{channel.name}", fifo)
        self._levels[channel] = fifo.level, fifo.capacity
        notify_when_empty = Signal()
        self._input_empty_flags.append(add_delay(m, notify_when_empty & (fifo.level == 0)))
        level, request_on_empty = (
            register_file.add_readable(fifo.level),
            register_file.add_writable(notify_when_empty)[0],
        )
        return ChannelRegisters(
            channel.name, capacity, None, reader.name, level, item, request_on_empty,
            window_address=window_address, item_bytes=item_bytes,
        )  # fmt: skip

    def _gate_input(self, channel: Channel, reader: KernelPorts) -> stream.Interface:
        """Block input during a reset and before the host's first reset, either of which would lose items."""
        m, outer, inner = (
            self._module,
            self.outer_ends[channel.name],
            create_unconnected_stream(channel.width),
        )
        accepting = Signal()
        m.d.sync += accepting.eq(
            ~self._control.reset & (self._host_connected | (reader.name in self._autorun_kernels))
        )
        m.d.comb += [
            inner.payload.eq(outer.payload),
            inner.valid.eq(outer.valid & accepting),
            outer.ready.eq(inner.ready & accepting),
        ]
        if channel.name in self.edges:
            m.d.comb += self.edges[channel.name].accepting.eq(accepting)
        return inner

    def _add_output(self, channel: Channel, ring: OutputRing) -> Field:
        self._add_submodule(f"channel_{channel.name}", ring)
        self._levels[channel] = (ring.written - ring.read_count)[: len(ring.read_count)], ring.depth
        field, _ = self._register_file.add_writable(ring.read_count)
        with self._module.If(self._control.reset):
            self._module.d.sync += ring.read_count.eq(0)
        return field

    def _add_ring_window(self, ring: RingWriter, written: Field) -> Ring:
        address, stride = self._register_file.add_window(ring.ram)
        return Ring(address, ring.depth, stride // ring.entries_per_row, written)

    def elaborate(self, platform: object) -> Module:
        return self._module


def make_port_names(channels: Sequence[str]) -> dict[str, str]:
    """Map each of `channels` to a unique identifier of the form `io_CHANNEL`."""
    names: dict[str, str] = {}
    for channel in channels:
        name = f"io_{sanitize_identifier(channel)}"
        while name in names.values():
            name += "_"
        names[channel] = name
    return names
