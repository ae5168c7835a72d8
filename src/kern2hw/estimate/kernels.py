"""Estimates the area of kernels and channels by source line, without pipeline registers."""

from collections.abc import Iterator

from kern2hw.ecp5.resources import Resources
from kern2hw.ecp5.storage import (
    choose_block_depth,
    choose_fifo_storage,
    choose_ram_storage,
    choose_ring_storage,
)
from kern2hw.errors import Location
from kern2hw.estimate.rtl import estimate_rtl_call
from kern2hw.estimate.usage import ResourceUsage, UsageKind, sum_resources
from kern2hw.ir.opcodes import CHANNEL, MEMORY, Opcode
from kern2hw.ir.ops import VALUE_INDEX, Op
from kern2hw.ir.rtl import get_rtl_function
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.schedule.blocks import HOST_DEPTH, Block, KernelPlan, MemoryPlan, Mode, Segment
from kern2hw.schedule.caches import CachePlan
from kern2hw.schedule.datapath import estimate_datapath, estimate_operator_resources
from kern2hw.schedule.packets import get_packet_bits, get_packet_depth, list_calls
from kern2hw.schedule.plan import DesignPlan
from kern2hw.schedule.values import compute_known_bits, count_bits, count_recirculating_bits


def _estimate_cache_resources(memory: MemoryPlan, cache: CachePlan) -> Resources:
    word, address, line = memory.width, memory.address_bits, 8 * cache.line_bytes * cache.is_written
    load_count, store_count = len(memory.replica), len(memory.banks) - len(memory.replica) - 1
    controller = Resources(lut4=70 + 6 * address + line, ff=30 + 4 * address + word + line)
    replicas = Resources(lut4=2 * word + address, ff=cache.tag_bits + 2) * len(memory.rams)
    loads = Resources(lut4=2 * word + 2 * address, ff=2 * word + 2 * address) * load_count
    stores = Resources(lut4=word // 2 + 3 * address, ff=2 * address) * store_count
    return controller + replicas + loads + stores + Resources(bram=memory.block_rams)


def estimate_memory_resources(memory: MemoryPlan) -> Resources:
    if memory.cache:
        return _estimate_cache_resources(memory, memory.cache)
    ram_resources, count = memory.storage.resources, len(memory.rams)
    muxes = sum(
        (len(banks) - 1) * memory.width * 2 // 3
        for op, banks in memory.banks.items()
        if op.opcode is Opcode.LOAD
    )
    if memory.storage.kind == "block RAM":  # a RAM that is several blocks deep selects among them
        rows = -(-memory.storage.depth // choose_block_depth(memory.width, memory.storage.depth)[1])
        muxes += count * memory.width * ((2 * rows - 1) // 3)
        # A registered load that can stall selects among its last three words.
        muxes += (
            2 * memory.width * sum(not is_stall_free for is_stall_free in memory.registered_loads.values())
        )
    return Resources(
        lut4=ram_resources.lut4 * count + muxes + len(memory.banks) * memory.address_bits,
        bram=ram_resources.bram * count,
    )


def _estimate_adapter_resources(op: Op, depth: int) -> Resources:
    """Estimate the adapter that lets the global access `op` cross aligned chunks."""
    request = op.address.width + sum(arg.width for arg in op.operands[VALUE_INDEX:])
    fifo_resources = choose_fifo_storage(request, 2).resources + choose_fifo_storage(1, depth).resources
    assert op.access.unaligned
    chunk = 8 * op.access.unaligned.chunk
    if op.opcode is Opcode.STORE:
        return fifo_resources + Resources(lut4=chunk + 80, ff=chunk + 40)
    return fifo_resources + Resources(lut4=60, ff=op.width - chunk + 20)


def _estimate_phi_resources(block: Block, segment: Segment) -> Resources:
    """A constant initial value is a synchronous reset. Any other takes a multiplexer."""
    inits = dict(zip(block.loop.phis, block.loop.inits, strict=True)) if block.loop else {}
    phis, in_place_phis = [*segment.phis, *segment.feedback_inputs], block.in_place_phis
    if block.mode is Mode.SEQUENTIAL and segment is block.segments[0]:
        phis = list(inits)
    return Resources(
        lut4=sum(phi.width - compute_known_bits(inits[phi])[0].bit_count() for phi in phis),
        ff=sum(phi.width for phi in phis if phi not in in_place_phis),
    )


def _iter_segment_usage(block: Block, segment: Segment, location: Location) -> Iterator[ResourceUsage]:
    yield from (ResourceUsage(UsageKind.ARITHMETIC, *item) for item in estimate_datapath(segment).items())
    if skid := count_bits(segment.skid or {}):
        yield ResourceUsage(UsageKind.LIVE_VALUES, location, Resources(lut4=skid, ff=skid))
    control = Resources(lut4=8, ff=segment.length) + _estimate_phi_resources(block, segment)
    yield ResourceUsage(UsageKind.LOOP_CONTROL, location, control)
    if segment.variable_latency_ops or segment.live_out:
        yield ResourceUsage(
            UsageKind.LIVE_VALUES,
            location,
            choose_fifo_storage(count_bits(segment.live_out), segment.depth).resources,
        )
    for op in segment.variable_latency_ops:
        if op.opcode in MEMORY and segment.response_depth:
            resources = choose_fifo_storage(op.width, segment.response_depth).resources
            yield ResourceUsage(UsageKind.LIVE_VALUES, op.location, resources)
        if op.opcode in CHANNEL:
            request = choose_fifo_storage(sum(arg.width for arg in op.operands[2:]), 2)
            response = choose_fifo_storage(op.width, segment.call_depth)
            resources = request.resources + response.resources
            if op.width and op.channel_call.lanes > 1:  # a register and a multiplexer for each lane
                resources += Resources(lut4=3 * op.width // 2 + 8 * op.channel_call.lanes, ff=op.width)
            yield ResourceUsage(UsageKind.CHANNEL_CALL, op.location, resources)
        elif op.opcode is Opcode.RTL_CALL:
            resources = estimate_rtl_call(op, segment.depth)
            yield ResourceUsage(UsageKind.RTL_FUNCTION, op.location, resources, get_rtl_function(op).name)
        elif op.opcode in MEMORY and op.access.unaligned:
            yield ResourceUsage(
                UsageKind.UNALIGNED_ACCESS, op.location, _estimate_adapter_resources(op, segment.depth)
            )


def _iter_loop_usage(block: Block, outer: Block) -> Iterator[ResourceUsage]:
    loop = block.loop
    assert loop
    outputs = 0 if block.holds_values else sum(value.width for value in loop.outputs)
    count, buffers = loop.trip_count.width if loop.trip_count else 0, Resources()
    for bits, depth in ((count_bits(block.request), 2), (outputs, block.result_slots or 2)):
        is_register = outer.holds_values or depth == 1
        buffers += Resources(ff=bits) if is_register else choose_fifo_storage(bits, depth).resources
    yield ResourceUsage(
        UsageKind.LOOP_CONTROL, loop.location, buffers + Resources(lut4=count * 3 // 2, ff=count)
    )
    if block.mode is Mode.INTERLEAVED:
        recirculating_bits = count_recirculating_bits(block)
        recirculation = Resources(
            lut4=recirculating_bits + 2 * block.reorder_depth, ff=recirculating_bits + block.reorder_depth
        )
        if len(block.segments) > 1 or block.ii > 1 or block.in_flight_limits:
            recirculation += choose_fifo_storage(recirculating_bits, block.return_depth).resources
        yield ResourceUsage(
            UsageKind.INTERLEAVING,
            loop.location,
            recirculation + choose_ram_storage(outputs, block.reorder_depth, "LUT RAM").resources,
        )


def estimate_kernel_usage(plan: KernelPlan) -> Iterator[ResourceUsage]:
    for block in plan.top.walk_blocks():
        for segment in block.segments:
            yield from _iter_segment_usage(
                block, segment, block.loop.location if block.loop else plan.kernel.location
            )
        for inner in block.inner.values():
            yield from _iter_loop_usage(inner, block)
    segments = (segment for block in plan.top.walk_blocks() for segment in block.segments)
    for operator, _ in dict.fromkeys(slot for segment in segments for slot in segment.pool_slots):
        if operator.is_pooled:
            yield ResourceUsage(
                UsageKind.ARITHMETIC, plan.kernel.location, estimate_operator_resources(operator)
            )
    for memory in plan.memories.values():
        yield ResourceUsage(
            UsageKind.CACHE if memory.cache else UsageKind.ARRAY,
            memory.object.location,
            estimate_memory_resources(memory),
            memory.object.name,
        )


def estimate_kernel_resources(plan: KernelPlan) -> Resources:
    return sum_resources(estimate_kernel_usage(plan))


def estimate_channel_usage(plan: DesignPlan) -> Iterator[ResourceUsage]:
    """Estimate each channel's FIFO, or its ring buffer if it is output for the host."""
    reads = (op for kernel in plan.kernels for op in list_calls(kernel) if op.opcode is Opcode.CHANNEL_READ)
    read_channels = {op.channel_call.channels[0]: op.channel_call.lanes for op in reads}
    for channel in plan.channels:
        is_hosted = bool(channel.io) and plan.options.io.keys().isdisjoint((channel.io, channel.name))
        depth = max(channel.depth, HOST_DEPTH) if is_hosted else channel.depth
        if is_hosted and channel not in read_channels:
            storage = choose_ring_storage(channel.width, ceil_power_of_two(depth))
        else:
            lanes = read_channels.get(channel, 1)
            storage = choose_fifo_storage(get_packet_bits(channel, lanes), get_packet_depth(depth, lanes))
        yield ResourceUsage(UsageKind.CHANNEL, channel.location, storage.resources, channel.name)
