"""Estimates the area of global memory, and of the load-store units (LSUs) and their queues.

Storage and multiplexers are counted from the hardware's structure. The small constants model control
logic, and were fitted to routed designs; `benchmarks/area_error.py` checks the result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kern2hw.boards import Ddr3
from kern2hw.ecp5.resources import Resources
from kern2hw.ecp5.storage import choose_fifo_storage, choose_ram_storage
from kern2hw.errors import UNKNOWN_LOCATION
from kern2hw.estimate.usage import ResourceUsage, UsageKind
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Op
from kern2hw.schedule.blocks import KernelPlan
from kern2hw.schedule.global_memory.dram import LSU_LINES, plan_lsu
from kern2hw.schedule.global_memory.layout import (
    READ_SIDE,
    WRITE_SIDE,
    Layout,
    LsuConfig,
    plan_layout,
    should_pipeline_atomics,
)
from kern2hw.schedule.global_memory.spec import LINE_BYTES, MAX_OUTSTANDING, MIN_PIPELINED_RATE, MemorySpec
from kern2hw.schedule.global_memory.traffic import Traffic, estimate_traffic, list_cache_traffic
from kern2hw.schedule.plan import DesignPlan
from kern2hw.schedule.values import compute_known_bits

_UNIT_KINDS = {"load": UsageKind.LOAD_UNIT, "store": UsageKind.STORE_UNIT, "atomic": UsageKind.ATOMIC_UNIT}
_SDRAM_LUT4, _DDR3_LUT4, _DRAM_FF = 3000, 6300, 1000  # the controller and its cache
_CONTROL = {"single": Resources(15, 10), "queued": Resources(55, 50), "sharing": Resources(120, 80)}
_DRAM_CONTROL = {"single": Resources(15, 10), "queued": Resources(50, 20), "sharing": Resources(150, 80)}


@dataclass(eq=False)
class _Port(Traffic):
    subject: str
    outstanding: int
    lanes: int
    live: float  # the fraction of a store's bits that are not constant zero, and so need storage

    @property
    def bits(self) -> int:
        return 8 * self.size


def estimate_global_memory_usage(plan: DesignPlan) -> Iterator[ResourceUsage]:
    spec, kernels = plan.memory, plan.kernels
    ports = [port for kernel in kernels for port in _list_ports(kernel)]
    if spec.chip:
        shared = Resources(
            _DDR3_LUT4 if isinstance(spec.chip, Ddr3) else _SDRAM_LUT4, _DRAM_FF, bram=spec.block_rams
        )
        units = {port: _estimate_dram_lsu(port, spec) for port in ports}
    else:
        layout = plan_layout(ports, spec)
        planned_units = layout.units
        shared = _estimate_onchip_ram(layout, spec)
        units = {
            p: _estimate_onchip_lsu(p, planned_units.get(p) or LsuConfig("single", p.size, 0), spec)
            for p in ports
        }
    for size in {port.size for port in ports if port.kind == "atomic"}:
        atomics = [port for port in ports if port.kind == "atomic" and port.size == size]
        shared += _estimate_atomic_unit(atomics, spec)
    for port, resources in units.items():
        yield ResourceUsage(_UNIT_KINDS[port.kind], port.location, resources, port.subject)
    yield ResourceUsage(UsageKind.GLOBAL_MEMORY, UNKNOWN_LOCATION, shared, plan.options.memory)


def estimate_memory_demand(plan: DesignPlan) -> float:
    """Return the accesses per cycle that on-chip memory's busier port would need for all loops, or 0."""
    ports = [port for kernel in plan.kernels for port in _list_ports(kernel)]
    return 0 if plan.memory.chip else plan_layout(ports, plan.memory).demand


def _list_ports(plan: KernelPlan) -> Iterator[_Port]:
    for target, memory in plan.memories.items():
        for traffic, lanes in list_cache_traffic(memory.cache) if memory.cache else ():
            yield _Port(
                **vars(traffic), subject=target.name, outstanding=MAX_OUTSTANDING, lanes=lanes, live=1.0
            )
    for block in plan.top.walk_blocks():
        for segment in block.segments:
            for op in (op for op in segment.variable_latency_ops if op.opcode in MEMORY):
                lanes = op.write_mask.width if op.opcode is Opcode.STORE and op.write_mask else 1

                lanes = max(lanes // 2, 1) if op.access.unaligned else lanes
                yield _Port(
                    **vars(estimate_traffic(block, op)),
                    subject=op.target.name,
                    outstanding=segment.depth,
                    lanes=lanes,
                    live=_compute_live_fraction(op),
                )


def _compute_live_fraction(access: Op) -> float:
    if access.opcode is not Opcode.STORE:
        return 1.0
    known, value = compute_known_bits(data := access.stored_value)
    return 1 - (known & ~value).bit_count() / data.width


def _estimate_ring_buffer(width: int) -> Resources:
    return choose_ram_storage(width, MAX_OUTSTANDING, "LUT RAM").resources


def _estimate_byte_multiplexer(source: int, size: int) -> Resources:
    """Return the area of a registered multiplexer that selects `size` of `source` bytes."""
    return Resources(lut4=8 * (source - size) * 2 // 3, ff=8 * size)


def _estimate_onchip_lsu(port: _Port, unit: LsuConfig, spec: MemorySpec) -> Resources:
    address, data, stores = spec.address_bits, round(8 * unit.chunk * port.live), port.kind != "load"
    request_bits = address + data * stores  # each bit is registered, then multiplexed with other units
    area = _CONTROL.get(unit.kind, _CONTROL["sharing"]) + Resources(
        lut4=request_bits * 2 // 5, ff=request_bits
    )
    if unit.kind == "single":
        return area + Resources(ff=address + port.bits)
    words = unit.chunk // port.size
    if unit.is_narrow:
        rings = sum(map(_estimate_ring_buffer, (address, words, port.bits)), Resources())
        return area + rings + Resources(lut4=port.bits, ff=2 * address + 3 * port.bits // 2)
    area += _estimate_ring_buffer(
        address - unit.chunk.bit_length() + 1 + words * port.lanes * stores
    ) + _estimate_ring_buffer(data)
    if words > 1:
        area += _estimate_ring_buffer(words.bit_length()) + Resources(ff=2 * address)
        area += Resources(3 * words * port.lanes, 2 * port.bits) * stores
    return area if stores else area + _estimate_byte_multiplexer(unit.chunk, port.size)


def _estimate_atomic_unit(ports: Sequence[_Port], spec: MemorySpec) -> Resources:
    """Return the area of the unit shared by atomics of one size, with its queues if it is pipelined."""
    address, word = spec.address_bits, ports[0].bits
    area = Resources(lut4=60 + 4 * word, ff=3 * address + 6 * word)
    if not should_pipeline_atomics(ports):
        return area + Resources(ff=2 * address + 4 * word)
    address_comparators = Resources(lut4=address * 2 // 3 + 6, ff=address + 2) * MAX_OUTSTANDING
    queues = (_estimate_ring_buffer(address) + _estimate_ring_buffer(word) * 2) * sum(
        port.rate >= MIN_PIPELINED_RATE for port in ports
    )
    return (
        area
        + _estimate_ring_buffer(address) * 3
        + _estimate_ring_buffer(word) * 5
        + address_comparators
        + queues
        + _CONTROL["sharing"]
    )


def _estimate_onchip_ram(layout: Layout[_Port], spec: MemorySpec) -> Resources:
    line, segments = layout.line, len(spec.segments)
    stored = [unit.chunk for port, unit in layout.units.items() if port.kind == "store"]
    area = Resources(lut4=2 * line, ff=8 * max([4, *stored]) + line, bram=spec.block_rams)
    for side in (READ_SIDE, WRITE_SIDE):
        sizes = {
            unit.chunk for port, unit in layout.units.items() if port.kind == "load" and unit.side == side
        }
        sizes |= {4} if side == READ_SIDE else set()  # the host's read port
        if sizes:
            area += Resources(lut4=8 * line * (segments - 1), ff=8 * line)
        stages = set()
        for size in sizes:
            source = line
            while source > size:
                stages.add((source, source := max(source // 4, size)))
        area = sum((_estimate_byte_multiplexer(*stage) for stage in stages), area)
    return area


def _estimate_dram_lsu(port: _Port, spec: MemorySpec) -> Resources:
    def estimate_fifo(width: int, depth: int) -> Resources:
        return choose_fifo_storage(width, depth).resources

    area, stores, line = Resources(), port.kind != "load", round(8 * LINE_BYTES * port.live)
    if port.size > LINE_BYTES:
        area = Resources(lut4=port.bits - line) if stores else estimate_fifo(spec.address_bits, 2)
        area += Resources(ff=spec.address_bits + port.bits)
        port = replace(port, size=LINE_BYTES, lanes=max(port.lanes * LINE_BYTES // port.size, 1))
    unit = plan_lsu(port)
    kind = "single" if port.kind == "atomic" else unit.kind
    address, words = spec.address_bits - port.size.bit_length() + 1, LINE_BYTES // port.size
    area += _DRAM_CONTROL[kind] + Resources(lut4=(address + line * stores) // 2)
    if kind == "single":
        return area + Resources(ff=address + port.bits)
    if kind == "queued" and stores:
        return area + estimate_fifo(
            address + round(port.bits * port.live) + port.lanes * (port.lanes > 1), unit.depth
        )
    if kind == "queued":
        return area + estimate_fifo(address, unit.depth) + estimate_fifo(port.bits, unit.depth)
    area += _estimate_ring_buffer(line) + Resources(ff=2 * address)
    if stores:
        return (
            area
            + _estimate_ring_buffer(address + words * port.lanes)
            + Resources(3 * words * port.lanes, 2 * port.bits)
        )
    request_queues = estimate_fifo(address, LSU_LINES) + estimate_fifo(words.bit_length(), unit.depth)
    return area + request_queues + _estimate_byte_multiplexer(LINE_BYTES, port.size) + Resources(ff=line)
