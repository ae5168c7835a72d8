"""Performance counters for every kernel, loop, global access and channel call. They drive no design logic.

Each input is registered before use, so the design's paths gain fanout but no logic.
"""

from collections.abc import Mapping
from copy import replace

from amaranth.hdl import Const, Module, Mux, Signal, Value

from kern2hw import register_map as registers
from kern2hw.ecp5.storage import compute_fifo_capacity
from kern2hw.hardware.counters import Counter, CounterBank
from kern2hw.hardware.inline_reads import InlineRead
from kern2hw.hardware.kernel import KernelHardware
from kern2hw.hardware.lib.delay import add_delay
from kern2hw.hardware.lib.flow import create_fifo, reduce_and, reduce_or
from kern2hw.hardware.ports import ChannelSite, MemoryPort, Meter
from kern2hw.hardware.registers import RegisterFile
from kern2hw.hardware.segment import SegmentHardware
from kern2hw.hardware.segment_pipeline import IssuedOperation, SegmentPipeline
from kern2hw.ir.attributes import Channel
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop
from kern2hw.register_map import ProfiledSite, ProfileRegisters
from kern2hw.schedule.blocks import Mode
from kern2hw.schedule.messages import format_bottleneck
from kern2hw.schedule.values import count_bits

_FIFO_LATENCY = 3  # maximum cycles for a timestamp to pass through its FIFO
_MEMORY_STAMP_BITS, _STAMP_BITS = 24, 40  # a channel or a loop may take hours
_OUTSIDE_LOOPS = "it is outside any loop, so nothing overlaps it"

type Counters = dict[str, Counter]


def _compute_capacity(source: SegmentHardware) -> int:
    """Return the maximum number of iterations between `source` and the next segment."""
    segment = source.segment
    return (
        1 if source.block.holds_values else compute_fifo_capacity(count_bits(segment.live_out), segment.depth)
    )


class Profiler:
    """Adds its logic to `module`, which must be reset with the kernels.

    `meters` describes each global access's traffic, and `levels` gives each channel's level and capacity.
    """

    def __init__(
        self, meters: Mapping[MemoryPort, Meter], levels: Mapping[Channel, tuple[Value, int]]
    ) -> None:
        self.module = Module()
        self._meters, self._levels = meters, levels
        self._sites: list[tuple[ProfiledSite, Counters]] = []

    def instrument_kernel(self, kernel: KernelHardware) -> None:
        m, ports, context = self.module, kernel.ports, kernel.context
        started, running = self._sample_value(ports.start), Signal()
        m.d.sync += running.eq(ports.start | (running & ~ports.done))
        site = ProfiledSite(ports.name, "kernel", ports.name, context.plan.kernel.location)
        self._sites.append((site, {"count": Counter(started), "active": Counter(running)}))
        self._instrument_block(kernel, kernel.pipeline, running)

    def build_counters(self, register_file: RegisterFile) -> ProfileRegisters:
        """Add the counters to `register_file`. Call it last, so that other windows keep their addresses."""
        counters = [counter for _, site_counters in self._sites for counter in site_counters.values()]
        snapshot = self._sample_value(register_file.add_strobe(registers.SNAPSHOT, always=True))
        bank = CounterBank(self.module, counters, snapshot, self._sample_value(register_file.data[0]))
        rows = (bank.rows[k] for k in range(len(counters)))
        sites = [
            replace(site, rows=tuple((n, next(rows)) for n in site_counters))
            for site, site_counters in self._sites
        ]
        address, stride = register_file.add_window(bank.snapshot_ram, keep_latency=True)
        return ProfileRegisters(address, stride, len(counters), 3 * bank.period, tuple(sites))

    def _sample_value(self, value: Value, cycles: int = 1) -> Value:
        return add_delay(self.module, value, cycles)

    def _instrument_block(
        self, kernel: KernelHardware, pipeline: SegmentPipeline, running: Value
    ) -> Counters:
        """Return the block's stall counters, for variable-latency operations and RAM port contention."""
        stalls = []
        for operation in pipeline.issued_operations:
            op, name = operation.op, kernel.ports.name
            stalled, ordered, reason = self._detect_stalls(pipeline, operation)
            if op.opcode is Opcode.RTL_CALL:  # it counts only toward its loop's stalls
                stalls.append(stalled)
                continue
            endpoint = kernel.context.sites_by_op.get(op)
            counters = self._create_latency_counters(
                operation, _MEMORY_STAMP_BITS if isinstance(endpoint, MemoryPort) else _STAMP_BITS
            )
            site = ProfiledSite(
                name, op.opcode.value, "", op.location, _compute_capacity(operation.source), pipeline.block.ii
            )
            if isinstance(endpoint, MemoryPort):
                meter = self._meters[endpoint]
                site = replace(site, subject=op.target.name, dependency=reason)
                site = replace(
                    site, part_bytes=endpoint.size // endpoint.lanes, transfer_bytes=meter.transfer_bytes
                )
                counters |= self._create_traffic_counters(endpoint, meter, counters["active"].value)
                counters |= {"stalled": Counter(stalled), "ordered": Counter(ordered)}
            elif isinstance(endpoint, ChannelSite):
                level, capacity = self._levels[endpoint.channel]
                kind = "write" if endpoint.writes else "read"
                site = replace(site, kind=kind, subject=endpoint.channel.name, capacity=capacity)
                stalled = self._sample_value(endpoint.waiting & running)
                counters |= {
                    "stalled": Counter(stalled),
                    "high_water": Counter(self._sample_value(level), True),
                }
            else:
                assert isinstance(op, Loop)
                body = pipeline.inner[op]
                site = replace(
                    site,
                    subject="fallback" if body.block.is_fallback else op.info.kind.value,
                    ii=body.block.ii,
                    limit=format_bottleneck(body.block.ii_bottleneck),
                )
                if pipeline.block.mode is not Mode.ONCE:
                    site, counters["ordered"] = replace(site, dependency=reason), Counter(ordered)
                counters["runs"], counters["count"] = (
                    counters["count"],
                    Counter(self._sample_value(body.tail.leave)),
                )
                counters |= self._instrument_block(kernel, body, running)
            self._sites.append((site, counters))
            stalls.append(stalled)
        for read in (read for segment in pipeline.segments for read in segment.inline_reads):
            stalls.append(self._instrument_inline_read(kernel, read, pipeline.block.ii))
        contended = reduce_or(
            self._sample_value(each.stall_control.ready & ~each.stall_control.granted)
            for each in pipeline.segments
        )
        stalled = reduce_or([*stalls, contended])
        return {
            "stalled": Counter(self._sample_value(stalled)),
            "contended": Counter(self._sample_value(contended)),
        }

    def _instrument_inline_read(self, kernel: KernelHardware, read: InlineRead, ii: int) -> Value:
        """Return whether `read` waits. Its latency is the time that it waits."""
        channel, stalled = read.op.channel_call.channels[0], self._sample_value(read.is_waiting)
        level, capacity = self._levels[channel]
        wait_cycles = Signal(_STAMP_BITS)
        self.module.d.sync += wait_cycles.eq(Mux(stalled, wait_cycles + 1, 0))
        counters = {name: Counter(stalled) for name in ("active", "latency", "stalled")} | {
            "count": Counter(self._sample_value(read.is_transferring)),
            "worst": Counter(wait_cycles, peak=True),
            "high_water": Counter(self._sample_value(level), peak=True),
        }
        site = ProfiledSite(kernel.ports.name, "read", channel.name, read.op.location, capacity, ii)
        self._sites.append((site, counters))
        return stalled

    def _detect_stalls(
        self, pipeline: SegmentPipeline, operation: IssuedOperation
    ) -> tuple[Value, Value, str]:
        """Return (stalled, stalled by a dependence, description of the tightest dependence).

        The block is stalled when its oldest iteration awaits `operation` and no other iteration can issue.
        """
        source = operation.source
        index = pipeline.segments.index(source)
        awaited = self._sample_value(operation.response_required & ~operation.response.valid)
        if pipeline.block.mode is Mode.ONCE:
            return awaited, awaited, _OUTSIDE_LOOPS
        limits = [limit for limit in pipeline.full if limit.acquire <= 2 * index + 1 < limit.release]
        ordered = self._sample_value(reduce_or(pipeline.full[limit] for limit in limits))
        backpressured = self._sample_value(
            (source.valid[-1] | source.skid_valid) & ~reduce_and(pipeline.ready_conditions[index])
        )
        limits.sort(key=lambda limit: (bool(limit.aliases), limit.distance))
        reasons = [format_bottleneck(limit.cause) for limit in limits]
        return awaited & (ordered | backpressured), awaited & ordered, "".join(reasons[:1])

    def _create_latency_counters(self, operation: IssuedOperation, stamp_bits: int) -> Counters:
        """Count requests and latency. The latency clock stops while the kernel stalls a response."""
        m, source, response = self.module, operation.source, operation.response
        issued = self._sample_value(source.leave & source.get_output(operation.op.predicate))
        response_valid, accepted = (
            self._sample_value(response.valid),
            self._sample_value(response.valid & response.ready),
        )
        responded = response_valid & ~self._sample_value(response_valid & ~accepted)
        clock_enable = ~response_valid | accepted

        max_in_flight = _compute_capacity(source)
        held, pending, now = (
            Signal(range(max_in_flight + 1)),
            Signal(range(max_in_flight + 1)),
            Signal(stamp_bits),
        )
        m.d.sync += [
            held.eq(held + issued - accepted),
            pending.eq(pending + issued - responded),
            now.eq(now + clock_enable),
        ]
        stamps, oldest = create_fifo(m, "stamps", stamp_bits, max_in_flight + _FIFO_LATENCY)
        # `delayed_time` is `now`, delayed by `_FIFO_LATENCY` like the timestamps.
        delayed_time, latency = Signal(stamp_bits), Signal(stamp_bits)
        m.d.comb += [
            stamps.valid.eq(issued),
            stamps.payload.eq(now),
            oldest.ready.eq(self._sample_value(responded, _FIFO_LATENCY)),
        ]
        m.d.sync += [
            delayed_time.eq(delayed_time + self._sample_value(clock_enable, _FIFO_LATENCY)),
            latency.eq(Mux(oldest.ready, delayed_time - oldest.payload, 0)),
        ]
        return {
            "count": Counter(issued),
            "active": Counter(self._sample_value(pending != 0)),
            "latency": Counter(self._sample_value(Mux(self._sample_value(clock_enable), pending, 0))),
            "worst": Counter(latency, peak=True),
            "high_water": Counter(held, peak=True),
        }

    def _create_traffic_counters(self, port: MemoryPort, meter: Meter, active: Value) -> Counters:
        request = port.request
        lanes = request.payload.mask if port.lanes > 1 else Const(1)
        used = self._sample_value(Mux(request.valid & request.ready, lanes, 0))
        parts = Signal(range(port.lanes + 1))
        self.module.d.sync += parts.eq(
            sum(self._sample_value(sum(used[k : k + 4])) for k in range(0, port.lanes, 4))
        )
        return {
            "parts": Counter(parts),
            "transfers": Counter(self._sample_value(meter.transfer)),
            "memory_busy": Counter(self._sample_value(meter.busy, 3) & active),
        }
