"""A program as an Amaranth component."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from amaranth.hdl import Module, Shape, ShapeLike, Signal, Value, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from kern2hw.address_map import MEMORY_BASE
from kern2hw.compiler.signature import build_signatures
from kern2hw.embed.driver import Driver
from kern2hw.embed.header import generate_c_header
from kern2hw.embed.slaves import Axi4Lite, Wishbone, build_axi4_lite_slave, build_wishbone_slave
from kern2hw.hardware.bus import HostBus
from kern2hw.hardware.global_memory.axi4.master import Axi4
from kern2hw.hardware.system import make_port_names
from kern2hw.host.device import Device
from kern2hw.host.errors import ArgumentError
from kern2hw.ir.attributes import DataType
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.schedule.global_memory.spec import Axi4Region
from kern2hw.toolchain.amaranth_internals import suppress_unused_warning

if TYPE_CHECKING:
    from kern2hw.compiler.design import Design

_SLAVES = {"wishbone": (Wishbone, build_wishbone_slave), "axi4-lite": (Axi4Lite, build_axi4_lite_slave)}
_SIMULATED_SLICE_CYCLES = 1 << 15


class KernelComponent(wiring.Component):
    """Created by `Program.component`. It uses only the `sync` domain, and has no vendor cells.

    bus         A `HostBus`, `Wishbone` or `Axi4Lite` slave, selected by `control`; absent if that is None.
    io_CHANNEL  A stream for each `io` channel, whose payload has the shape of the channel's type.
    memory      An `Axi4` master for global memory; present only with the memory option `axi4`.
    irq         High from the end of a launch until the host acknowledges it, and while there is a fault.

    `driver` describes the registers, and `streams` maps member names to streams.
    """

    bus: Any
    memory: Any
    irq: Signal

    def __init__(self, design: Design, control: str | None = "bus") -> None:
        signatures = build_signatures(design.module, design.ends)
        launched_kernels = [kernel.name for kernel in signatures.kernels if not kernel.autorun]
        has_master, error_message = isinstance(design.memory.chip, Axi4Region), None
        if control not in ("bus", *_SLAVES, None):
            error_message = f"unknown control port {control!r}; use 'bus', 'wishbone', 'axi4-lite' or None"
        elif control is None and launched_kernels:
            error_message = (
                f"kernel '{launched_kernels[0]}' is not autorun, so it needs a control port to launch it"
            )
        elif design.memory.chip and not has_master:
            error_message = (
                f"an embedded design requires on-chip global memory, not {design.options.memory}; "
                "for DRAM, select memory axi4 and connect the AXI4 master to your memory controller"
            )
        if error_message:
            suppress_unused_warning(self)
            raise ArgumentError(error_message)

        self.control, self._elaborated = control, False
        self._core = core = design.unbound.build_core(io_ports=True)
        half_window_bytes = ceil_power_of_two(max(core.register_bytes, core.register_map.memory_bytes))
        self.driver = Driver(
            signatures,
            core.register_map,
            half_window_bytes if control in _SLAVES else MEMORY_BASE,
            core.memory_error_field,
        )
        members = {}
        if control:
            port = _SLAVES[control][0](self.driver.address_bits) if control in _SLAVES else HostBus()
            members["bus"] = In(port)
        if has_master:
            members["memory"] = Out(Axi4())
        names = make_port_names([s.channel for s in signatures.streams])
        for s in signatures.streams:
            members[names[s.channel]] = (In if s.to_kernel else Out)(
                stream.Signature(get_payload_shape(s.type))
            )
        super().__init__({**members, "irq": Out(1)})
        self.streams = {name: getattr(self, name) for name in names.values()}

    def elaborate(self, platform: object) -> Module:
        self._elaborated = True
        m = Module()
        m.submodules.core = core = self._core
        m.d.comb += self.irq.eq(core.interrupt)
        if self.control in _SLAVES:
            _SLAVES[self.control][1](m, self.bus, core.bus)
        elif self.control:
            wiring.connect(m, wiring.flipped(self.bus), core.bus)
        if "memory" in self.signature.members:
            wiring.connect(m, wiring.flipped(self.memory), core.sdram)
        for signature, port in zip(self.driver.signatures.streams, self.streams.values(), strict=True):
            if (inner := core.outer_ends.get(signature.channel)) is None:
                continue  # every call on it was optimised away
            if signature.to_kernel:
                m.d.comb += [inner.payload.eq(port.payload), inner.valid.eq(port.valid)]
                m.d.comb += port.ready.eq(inner.ready)
            else:
                _build_output_register(m, inner, port, signature.type)
        return m

    def c_header(self, name: str) -> str:
        """Return a C driver for a processor on `bus`. Every declaration is prefixed with `name`."""
        return generate_c_header(name, self.driver)

    async def run[Result](self, context: Any, host: Callable[[Device], Result]) -> Result:
        """Return `host(device)` from an Amaranth testbench. Nothing else may drive `bus`."""
        bus = self._require_host_bus("run")
        self._require_in_design()

        async def write(address: int, word: int, writes: int = 1) -> None:
            context.set(bus.request.payload, {"address": address // 4, "write": writes, "data": word})
            context.set(bus.request.valid, 1)
            await context.tick().until(bus.request.ready)
            context.set(bus.request.valid, 0)

        async def read(address: int) -> int:
            await write(address, 0, 0)
            (word,) = await context.tick().sample(bus.response).until(bus.response_valid)
            return int(word)

        return await self.driver.run(host, read, write)

    def simulate(self, top: Any) -> Device:
        """Open `top` on the `sim` target. `top` must contain this component and leave `bus` undriven."""
        from kern2hw.sim.links import create_compiled_link

        self._require_host_bus("simulate")
        link = create_compiled_link(lambda: _CoreWrapper(top, self), None)
        self._require_in_design()
        return self.driver.open_link(link, _SIMULATED_SLICE_CYCLES)

    def _require_in_design(self) -> None:
        """Raise `ArgumentError` unless this component was elaborated, since `bus` would never respond."""
        if not self._elaborated:
            raise ArgumentError("this component is not in the simulated design; add it to m.submodules")

    def _require_host_bus(self, method: str) -> Any:
        if self.control != "bus":
            raise ArgumentError(f"{method} needs control='bus'; otherwise pass a bus master to driver.run")
        return self.bus


class _CoreWrapper(wiring.Component):
    """Presents the user's top-level design as a `shell.core.Core`."""

    def __init__(self, top: Any, component: KernelComponent) -> None:
        super().__init__({})
        self._top, self.bus, self.service_request = top, component.bus, component._core.service_request

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.top = self._top
        return m


def _build_output_register(
    m: Module, inner: stream.Interface, port: stream.Interface, data_type: DataType
) -> None:
    """Register `inner` outside the soft reset, so that `port.valid` stays high until the handshake."""
    item = Signal(
        data_type.bits if data_type.bits and data_type.count == 1 else len(inner.payload), reset_less=True
    )
    m.d.comb += [
        inner.ready.eq(~port.valid | port.ready),
        Value.cast(port.payload).eq(item.as_signed() if _is_signed(data_type) else item),
    ]
    with m.If(inner.ready):
        m.d.sync += [port.valid.eq(inner.valid), item.eq(inner.payload)]


def _is_signed(data_type: DataType) -> bool:
    return (data_type.scalar or "").startswith("i")


def get_payload_shape(data_type: DataType) -> ShapeLike:
    """Return the shape of `data_type` in memory. Floats are unsigned, and 3-vectors have four lanes."""
    if data_type.fields:
        fields = {
            name: data.Field(get_payload_shape(member), 8 * offset)
            for name, offset, member in data_type.fields
        }
        return data.FlexibleLayout(8 * data_type.size, fields)
    if data_type.element:
        return data.ArrayLayout(get_payload_shape(data_type.element), data_type.count)
    if data_type.scalar is None:
        return unsigned(8 * data_type.size)
    lane = Shape(8 * int(data_type.scalar[1:]), _is_signed(data_type))
    return lane if data_type.count == 1 else data.ArrayLayout(lane, 8 * data_type.size // lane.width)
