"""How a large loop returns its results without backpressure, and wide results without copies."""

from kern2hw.ir.opcodes import WIRING, Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.schedule.blocks import Bits, Block, HeldResults, Mode, Segment
from kern2hw.schedule.values import WiringTracer, count_bits, merge_bits

WIDE_RESULT_BITS = 1024  # from this width, a second copy of the results costs more than it gains
_NARROW_RESULT_BITS = 256  # up to this width, there are enough slots for invocations of one iteration
_ASSUMED_TRIP_COUNT = 32
_CREDIT_LATENCY = 4  # cycles from a result's write until its slot can be reserved again


def can_reserve_results(block: Block) -> bool:
    """Return whether the backpressure of its results is all that could stall the loop `block`."""
    if block.loop is None or len(block.segments) > 1 or block.reorder_depth:
        return False
    if block.mode is Mode.INTERLEAVED:
        return block.segments[0].ii == 1 and not block.in_flight_limits
    return block.loop.trip_count is not None


def count_result_slots(block: Block, *, overlapped: bool) -> int:
    """Return how many results must be reserved at once for `block` to run at its II."""
    assert block.loop
    if block.mode is Mode.INTERLEAVED:
        return block.capacity + 1
    bits = sum(value.width for value in block.loop.outputs)
    if not overlapped or bits >= WIDE_RESULT_BITS:
        return 1
    assert block.loop.trip_count
    trip_count = block.loop.trip_count.constant or (1 if bits <= _NARROW_RESULT_BITS else _ASSUMED_TRIP_COUNT)
    slots = -(-(block.segments[0].length + _CREDIT_LATENCY) // (trip_count * block.ii))
    return min(max(slots, 2), block.capacity + 1)


def find_held_results(outer: Block, producer: Block) -> HeldResults | None:
    """Return the results of `producer` if they have one slot, and one later loop of `outer` reads them."""
    loop, tracer = producer.loop, WiringTracer()
    if not (loop and outer.loop and producer.result_slots == 1) or outer.holds_values:
        return None
    values = [op for op in outer.loop.body if op.opcode is Opcode.RESULT and op.source_loop is loop]
    readers = [
        op
        for op in outer.loop.body
        if op.opcode not in WIRING and not tracer.find_reads(op).keys().isdisjoint(values)
    ]
    if (
        sum(value.width for value in values) < WIDE_RESULT_BITS
        or len(readers) != 1
        or not tracer.find_roots(*outer.loop.end_values).keys().isdisjoint(values)
    ):
        return None
    (consumer,) = readers
    if not (isinstance(consumer, Loop) and consumer.trip_count):
        return None
    runs_with_producer = (
        consumer.predicate is loop.predicate or consumer.predicate.constant == loop.predicate.constant == 1
    )
    return HeldResults(consumer, values) if runs_with_producer else None


def bind_held_results(held: HeldResults, block: Block) -> None:
    """Complete `held` from `block`, the schedule of its consumer."""
    loop, tracer = held.consumer, WiringTracer()
    assert loop.trip_count
    inits = dict(zip(loop.phis, loop.inits, strict=True))
    next_values = dict(zip(loop.phis, loop.next_values, strict=True))

    def reads_results(*values: Op) -> bool:
        return not tracer.find_roots(*values).keys().isdisjoint(held.values)

    def find_last_reader(index: int, segment: Segment) -> int:
        """An inner loop and a predicate are read until the next segment starts."""
        for op in segment.variable_latency_ops:
            reads = tracer.find_reads(op) if isinstance(op, Loop) else tracer.find_roots(op.predicate)
            if not reads.keys().isdisjoint(held.values):
                return index + 1
        operands = [
            operand for op in (*segment.ops, *segment.variable_latency_ops) for operand in op.operands
        ]
        operands += [inits[phi] for phi in (*segment.phis, *segment.feedback_inputs)]
        operands += [next_values[phi] for phi in (*segment.phis, *segment.feedback_outputs)]
        operands += loop.outputs if segment is block.segments[-1] else []
        return index if reads_results(*operands) else 0

    held.release_segment = max(find_last_reader(*item) for item in enumerate(block.segments))

    read_bits = merge_bits(tracer.find_roots(loop.trip_count), tracer.find_live_in(loop))
    shared_bits: Bits = dict(read_bits)  # these must keep their value, or are the init of several phis
    for init in loop.inits:
        roots = tracer.find_roots(init)
        merge_bits(shared_bits, {root: bits & read_bits.get(root, 0) for root, bits in roots.items()})
        merge_bits(read_bits, roots)
    for phi in (phi for segment in block.segments for phi in segment.phis):
        roots = tracer.find_roots(inits[phi])
        if (
            _is_selection_of(inits[phi], held.values)
            and count_bits(roots) == phi.width
            and not any(bits & shared_bits[root] for root, bits in roots.items())
        ):
            held.phis.append(phi)


def _is_selection_of(op: Op, values: list[Op]) -> bool:
    """Return whether `op` consists of slices and concatenations of `values`."""
    if op.opcode in (Opcode.SLICE, Opcode.CONCAT):
        return all(_is_selection_of(operand, values) for operand in op.operands)
    return op in values
