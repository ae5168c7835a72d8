"""Schedules a kernel's loops, outermost first, and chooses pipelining or interleaving for each."""

from collections import Counter
from collections.abc import Hashable, Sequence
from copy import replace

from kern2hw.ecp5.storage import LUT_RAM_DEPTH
from kern2hw.errors import CompileError
from kern2hw.ir.attributes import LoopRole
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import CHANNEL, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rtl import get_rtl_function
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import Context
from kern2hw.schedule.blocks import Block, HeldResults, InFlightLimit, KernelPlan, Mode, Segment
from kern2hw.schedule.bottlenecks import Bottleneck, ChannelConflict, ConcurrencyLimit, RequestedII
from kern2hw.schedule.conditional_recurrences import find_conditional_recurrence, has_variable_ii
from kern2hw.schedule.dependence_graph import (
    BufferHandoff,
    DependenceEdge,
    DependenceGraph,
    InvocationEdge,
    get_channel_endpoint,
    is_acquire,
)
from kern2hw.schedule.dynamic_limits import plan_dynamic_limits
from kern2hw.schedule.global_memory.spec import MAX_OUTSTANDING
from kern2hw.schedule.loop_results import bind_held_results, count_result_slots, find_held_results
from kern2hw.schedule.memories import (
    map_accesses_to_segments,
    mark_contention,
    plan_memories,
    record_array_configs,
)
from kern2hw.schedule.messages import format_bottleneck
from kern2hw.schedule.segments import partition_into_segments
from kern2hw.schedule.stages import schedule_stages
from kern2hw.schedule.values import WiringTracer, is_ram_access, merge_bits

_HANDSHAKE_LATENCY = 2
_MIN_FILL_BYTES = 256  # in flight from DRAM to a tile, so that a burst of stores does not stall the fill
_INVOCATIONS = 16  # of a pipelined loop that may be in flight
_REORDER_PER_SLOT = 8  # keeps the slots full when trip counts are uneven
_MAX_REORDER_DEPTH, _MAX_IN_ORDER_INVOCATIONS = 64, 256


def _create_block(loop: Loop | None, mode: Mode, tag_bits: int = 0) -> Block:
    last = Op(Opcode.LAST, (), 1)
    if loop and not loop.trip_count:
        last = Op(Opcode.EXIT, (loop.continue_condition,), 1, None, loop.continue_condition.location)
    return Block(loop, mode, Op(Opcode.FIRST, (), 1), last, Op(Opcode.TAG, (), tag_bits))


def _insert_down_counter(loop: Loop, count: Op) -> None:
    """Replace the trip count of `loop` by a loop-carried down-counter, which each invocation carries."""
    b = Builder()
    b.body, b.loc = loop.body, loop.location
    remaining_count = b.phi(loop, count)
    loop.next_values.append(b.binary(Opcode.ADD, remaining_count, -1))
    loop.continue_condition, loop.trip_count = b.invert(b.binary(Opcode.EQ, remaining_count, 1)), None


class _Scheduler:
    def __init__(self, kernel: Kernel, context: Context, handoff: BufferHandoff) -> None:
        self.kernel, self.context, self.handoff = kernel, context, handoff
        self.memories = plan_memories(kernel.body, context)
        self.tracer = WiringTracer(kernel.body)
        loops = [op for op in walk_ops(kernel.body) if isinstance(op, Loop)]
        speculative_ops = (op for loop in loops if loop.info.speculative for op in loop.body)
        self.speculative_arrays = {op.target for op in speculative_ops if is_ram_access(op)}
        self.uniform_loops = {
            op for op in loops if op.trip_count and not self.tracer.find_roots(op.trip_count)
        }
        self.invocation_edges: dict[Op, list[InvocationEdge]] = {}
        self.access_scopes: dict[Op, tuple[Hashable, Hashable]] = {}

    def schedule_top_level(self) -> Block:
        body, top, tracer = self.kernel.body, _create_block(None, Mode.ONCE), WiringTracer()
        edges = DependenceGraph(body, None, self.context.copies, self.handoff).edges
        partition_into_segments(top, body, edges, tracer)
        self._assign_phases(top)
        self._schedule_block_stages(top, edges, tracer)
        self._schedule_inner(top, set())
        mark_contention(self.memories.values(), self.access_scopes)
        return top

    def _assign_phases(self, block: Block) -> None:
        """The segments of `block`, and the loops between them, run one after another, so they never contend.

        An array keeps its phase if a loop that runs at the same time as `block` accesses it. One that a
        speculative loop accesses has a single phase, since iterations past the exit outlast that loop.
        """
        scopes: dict[Op, tuple[Hashable, Hashable]] = {}
        for segment in block.segments:
            scopes |= {op: (segment, segment) for op in segment.ops if is_ram_access(op)}
            for loop in (op for op in walk_ops(segment.variable_latency_ops) if isinstance(op, Loop)):
                scopes |= {op: ((segment, "slow"), loop) for op in loop.body if is_ram_access(op)}
        scopes |= {
            op: (None, unit) for op, (_, unit) in scopes.items() if op.target in self.speculative_arrays
        }
        phases = {op: (op.target, phase) for op, (phase, _) in self.access_scopes.items()}
        outside = {phase for op, phase in phases.items() if op not in scopes}
        self.access_scopes |= {op: scope for op, scope in scopes.items() if phases.get(op) not in outside}

    def _schedule_block_stages(
        self, block: Block, edges: Sequence[DependenceEdge], tracer: WiringTracer
    ) -> None:
        if segment_of := map_accesses_to_segments(block):
            self.access_scopes.update(
                {op: (self.access_scopes[op][0], segment) for op, segment in segment_of.items()}
            )
            mark_contention({self.memories[op.target] for op in segment_of}, self.access_scopes)
        schedule_stages(block, edges, tracer, self.memories, self.context.options.clock_mhz)
        _update_latency_and_ii(block, self.context)

    def _schedule_inner(self, block: Block, in_order_ops: set[Op]) -> None:
        held_results: list[HeldResults] = []
        for k, segment in enumerate(block.segments):
            is_serialized = any(
                limit.acquire <= 2 * k + 1 < limit.release and limit.distance == 1 and not limit.aliases
                for limit in block.in_flight_limits
            )
            for loop in (op for op in segment.variable_latency_ops if isinstance(op, Loop)):
                held_inputs = [held for held in held_results if held.consumer is loop]
                if block.holds_values and _should_run_sequentially(loop, self.context):
                    block.inner[loop] = self._schedule_sequential_loop(loop)
                    continue
                overlapped = not (block.holds_values or is_serialized or held_inputs)
                inner = block.inner[loop] = self._schedule_loop(loop, in_order_ops, overlapped)
                inner.held_inputs = held_inputs
                for held in held_inputs:
                    bind_held_results(held, inner)
                if inner.reserves_results:
                    inner.result_slots = count_result_slots(inner, overlapped=overlapped)
                if held_outputs := find_held_results(block, inner):
                    inner.held_outputs = held_outputs
                    held_results.append(held_outputs)
                    self._hold_values(block, held_outputs.values)
            segment.depth = _compute_fifo_depth(block, segment, self.context)
            segment.response_depth = _compute_response_depth(block, segment, self.context)
        _update_latency_and_ii(block, self.context)

    def _hold_values(self, block: Block, values: Sequence[Op]) -> None:
        """Remove `values` from the FIFOs of `block`, and of the loops that are scheduled from now on."""
        self.tracer.add_invariants(values)
        for segment in block.segments:
            for value in values:
                segment.live_out.pop(value, None)
                (segment.skid or {}).pop(value, None)

    def _schedule_sequential_loop(self, loop: Loop) -> Block:
        block = _create_block(loop, Mode.SEQUENTIAL)
        block.has_trip_count = block.has_uniform_trip_count = loop.trip_count is not None
        graph = DependenceGraph(loop.body, loop, self.context.copies, self.handoff)
        edges = [edge for edge in graph.edges if not edge.distance]
        partition_into_segments(block, loop.body, edges, self.tracer)
        block.in_flight_limits = [InFlightLimit(0, 2 * len(block.segments) - 1, 1, None, ConcurrencyLimit(1))]
        self._assign_phases(block)
        self._schedule_block_stages(block, edges, self.tracer)
        self.tracer.add_invariants([*loop.phis, *loop.body])
        self._schedule_inner(block, set())
        return block

    def _schedule_loop(self, loop: Loop, in_order_ops: set[Op], overlapped: bool) -> Block:
        has_trip_count, has_uniform_trip_count = (
            bool(loop.trip_count),
            loop.trip_count is not None and not self.tracer.find_roots(loop.trip_count),
        )
        constant_trip_count = loop.trip_count.constant if loop.trip_count else None
        graph = DependenceGraph(loop.body, loop, self.context.copies, self.handoff, self.uniform_loops)
        block = self._build_block(
            _create_block(loop, Mode.PIPELINED), loop, [*graph.edges, *graph.reuse_edges]
        )
        stalls = loop.info.speculative or any(segment.is_recurrence_bound for segment in block.segments)
        stalls |= any(
            not limit.aliases and limit.distance == 1 and limit.is_dependence
            for limit in block.in_flight_limits
        )
        stalls &= not (block.is_compact or loop.info.id in self.context.config.shared_loops)
        if stalls and overlapped and _may_interleave(loop, in_order_ops):
            block = self._build_interleaved_block(loop, graph, block.latency, has_uniform_trip_count)
        else:
            block = self._build_variable_ii_block(block, loop, [*graph.edges, *graph.reuse_edges])
            in_order_ops = in_order_ops | graph.in_order_ops
            self.invocation_edges |= graph.invocation_edges
        block.dynamic_limits = list(plan_dynamic_limits(block, self.invocation_edges.get(loop, ())))
        block.has_trip_count, block.has_uniform_trip_count = has_trip_count, has_uniform_trip_count
        block.constant_trip_count = constant_trip_count
        self._schedule_inner(block, in_order_ops)
        if block.mode is Mode.INTERLEAVED and not block.reorder_depth:  # keep its inner loops full
            block.capacity = max([block.capacity, *(inner.capacity for inner in block.inner.values())])
        elif block.mode is Mode.PIPELINED and overlapped and constant_trip_count and not block.inner:
            invocation_count = -(-block.latency // (constant_trip_count * block.ii))  # that fill the pipeline
            block.capacity = min(max(block.capacity, ceil_power_of_two(invocation_count)), 2 * _INVOCATIONS)
        if loop.info.ii and block.ii > loop.info.ii:
            message = f"`#pragma ii {loop.info.ii}` cannot be met: the loop needs {block.ii} cycles; "
            raise CompileError(message + format_bottleneck(block.ii_bottleneck), loop.location)
        return block

    def _build_variable_ii_block(self, block: Block, loop: Loop, edges: Sequence[DependenceEdge]) -> Block:
        """Return a block that skips the recurrence of `block` where it can, or else one like `block`."""
        recurrence = find_conditional_recurrence(block, self.context.options.clock_mhz)
        if recurrence is None or block.is_fallback:
            return block
        block, op_count = _create_block(loop, Mode.PIPELINED), len(loop.body)
        block.conditional_recurrence = recurrence
        loop.body += recurrence.ops
        if has_variable_ii(self._build_block(block, loop, edges)):
            return block
        del loop.body[op_count:]
        return self._build_block(_create_block(loop, Mode.PIPELINED), loop, edges)

    def _build_interleaved_block(
        self, loop: Loop, graph: DependenceGraph, latency: int, has_uniform_trip_count: bool
    ) -> Block:
        if loop.trip_count:
            _insert_down_counter(loop, loop.trip_count)
        nested = any(isinstance(op, Loop) for op in loop.body)
        desired_capacity = (
            _INVOCATIONS
            if nested
            else ceil_power_of_two(latency + 2 if has_uniform_trip_count else _REORDER_PER_SLOT * latency)
        )
        if (
            has_uniform_trip_count and desired_capacity > 2 * LUT_RAM_DEPTH
        ):  # the FIFOs are in block RAM, where more depth is free
            desired_capacity = _MAX_IN_ORDER_INVOCATIONS
        max_capacity = loop.info.max_interleaving or (
            _MAX_IN_ORDER_INVOCATIONS if has_uniform_trip_count else _MAX_REORDER_DEPTH
        )
        capacity = min(max(desired_capacity, _INVOCATIONS), max_capacity)
        reorder_depth = (
            0
            if has_uniform_trip_count and not loop.info.max_interleaving
            else ceil_power_of_two(capacity + 1) // 2
        )
        block = _create_block(loop, Mode.INTERLEAVED, max(reorder_depth - 1, 0).bit_length())
        block.reorder_depth, block.capacity, block.invariant = (
            reorder_depth,
            reorder_depth or capacity,
            self.tracer.find_live_in(loop),
        )
        return self._build_block(
            block, loop, [*(edge for edge in graph.edges if not edge.distance), *graph.reuse_edges]
        )

    def _build_block(self, block: Block, loop: Loop, edges: Sequence[DependenceEdge]) -> Block:
        block.request = merge_bits(
            self.tracer.find_roots(*loop.inits, *([loop.trip_count] if loop.trip_count else [])),
            self.tracer.find_live_in(loop),
        )
        block.is_compact = self.context.is_compact(loop.info)
        block.sharing_factor = self.context.get_sharing_factor(loop.info)
        block.min_deep_ii = 1 if loop.info.ii else self.context.config.min_deep_ii
        if block.mode is Mode.PIPELINED:
            block.capacity = _INVOCATIONS
        partition_into_segments(block, loop.body, edges, self.tracer)
        if max_in_flight := (loop.info.max_concurrency if loop.info.pipelined else 1):
            block.in_flight_limits.append(
                InFlightLimit(
                    0, 2 * len(block.segments) - 1, max_in_flight, None, ConcurrencyLimit(max_in_flight)
                )
            )
        self._schedule_block_stages(block, edges, self.tracer)
        return block


def _should_run_sequentially(loop: Loop, context: Context) -> bool:
    """A loop that communicates keeps its overlap, since its peer may rely on its rate or its progress."""
    contents = list(walk_ops(loop.body))
    is_limited = loop.info.max_concurrency == 1 or not loop.info.pipelined or context.is_compact(loop.info)
    return (
        (is_limited or not context.config.overlaps_outer_loops)
        and not loop.info.ii
        and any(isinstance(op, Loop) for op in contents)
        and not any(op.opcode in CHANNEL or is_acquire(op) for op in contents)
    )


def _may_interleave(loop: Loop, in_order_ops: set[Op]) -> bool:
    """Return whether invocations of `loop` may run out of order. They still retire in order."""
    contents = list(walk_ops(loop.body))
    if loop.info.max_interleaving == 1 or not loop.info.pipelined or not in_order_ops.isdisjoint(contents):
        return False
    if any(op.opcode is Opcode.RTL_CALL and get_rtl_function(op).has_side_effects for op in contents):
        return False
    return not any(op.opcode in CHANNEL or (is_acquire(op) and not loop.trip_count) for op in contents)


def estimate_variable_latency(block: Block, op: Op, context: Context) -> int:
    if isinstance(op, Loop):
        return _HANDSHAKE_LATENCY + (block.inner[op].latency if op in block.inner else 0)
    if op.opcode is Opcode.RTL_CALL:
        return _HANDSHAKE_LATENCY + get_rtl_function(op).latency
    return _HANDSHAKE_LATENCY if op.opcode in CHANNEL else context.memory_latency


def _compute_fifo_depth(block: Block, segment: Segment, context: Context) -> int:
    def count_in_flight(op: Op) -> int:
        if isinstance(op, Loop):
            return block.inner[op].capacity
        max_outstanding = op.opcode in MEMORY and (
            op.target.hints.max_outstanding or context.options.max_outstanding
        )
        is_fill = context.off_chip and block.loop is not None and block.loop.info.role is LoopRole.FILL
        min_count = _MIN_FILL_BYTES // get_access_bytes(op) if is_fill else 0
        return max_outstanding or max(estimate_variable_latency(block, op, context) + 2, min_count)

    return (
        2
        if block.holds_values or block.is_compact
        else max([2, *map(count_in_flight, segment.variable_latency_ops)])
    )


def _compute_response_depth(block: Block, segment: Segment, context: Context) -> int:
    """On-chip memory's units hold too few responses to keep a deep loop of the same segment full."""
    inner = (block.inner[op] for op in segment.variable_latency_ops if isinstance(op, Loop))
    in_flight = max((min(b.capacity, b.latency, segment.depth) for b in inner), default=0)
    excess = 0 if context.off_chip else in_flight - MAX_OUTSTANDING
    return max(ceil_power_of_two(excess + _HANDSHAKE_LATENCY), LUT_RAM_DEPTH) if excess > 1 else 0


def _update_latency_and_ii(block: Block, context: Context) -> None:
    """Set the latency, the II and the II bottleneck of `block`."""
    op_latencies = [
        max((estimate_variable_latency(block, op, context) for op in segment.variable_latency_ops), default=0)
        for segment in block.segments
    ]
    steps = [
        step
        for segment, op_latency in zip(block.segments, op_latencies, strict=True)
        for step in (segment.length, op_latency)
    ]
    block.latency = sum(steps) + 1
    ii_bounds: list[tuple[int, Bottleneck]] = [
        (segment.ii, segment.ii_bottleneck or RequestedII(segment.ii)) for segment in block.segments
    ]
    for segment in block.segments:
        calls = Counter(
            get_channel_endpoint(op)
            for op in segment.variable_latency_ops
            if op.opcode in CHANNEL and op.predicate.opcode is Opcode.CONST
        )
        ii_bounds += [(count, ChannelConflict(end[0].name, count)) for end, count in calls.items()]
    for limit in (limit for limit in block.in_flight_limits if not limit.aliases):
        span = sum(steps[limit.acquire : limit.release]) + 1
        ii_bounds.append((-(-span // limit.distance), limit.cause))
    block.min_ii = max(ii for ii, _ in ii_bounds)
    if recurrence := block.conditional_recurrence:
        ii_bounds.append((recurrence.ii, recurrence.bottleneck))
    block.ii, bound = max(ii_bounds, key=lambda bound: bound[0])
    block.ii_bottleneck = bound if block.ii > 1 else None


def schedule_kernel(kernel: Kernel, context: Context, handoff: BufferHandoff, repeats: bool) -> KernelPlan:
    scheduler = _Scheduler(kernel, context, handoff)
    config = replace(context.config, arrays=record_array_configs(scheduler.memories, context))
    top = scheduler.schedule_top_level()
    held_values = frozenset(scheduler.tracer.invariants)
    return KernelPlan(kernel, context, top, scheduler.memories, config, repeats, held_values)
