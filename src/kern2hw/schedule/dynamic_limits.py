"""Plans the limits on iterations in flight that depend on run-time values."""

from collections.abc import Iterator, Sequence

from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.schedule.blocks import Block, DynamicLimit
from kern2hw.schedule.dependence_graph import InvocationEdge, is_guarded


def plan_dynamic_limits(block: Block, edges: Sequence[InvocationEdge]) -> Iterator[DynamicLimit]:
    """Yield the limits for the `wait` of `block`, and for the `edges` between its invocations."""
    assert block.loop
    segment_index: dict[Op, int] = {
        op: k
        for k, segment in enumerate(block.segments)
        for op in (*segment.ops, *segment.variable_latency_ops)
    }
    for wait in (op for op in segment_index if op.opcode is Opcode.WAIT):
        last = max((k for op, k in segment_index.items() if is_guarded(op)), default=segment_index[wait] + 1)
        yield DynamicLimit(segment_index[wait], 2 * last + 1, wait.operands[-1])
    # An access in a later segment than its source starts after it anyway.
    if backward := [edge for edge in edges if segment_index[edge.target] <= segment_index[edge.source]]:
        assert block.loop.trip_count
        yield DynamicLimit(
            min(segment_index[edge.target] for edge in backward),
            2 * max(segment_index[edge.source] for edge in backward) + 2,
            block.loop.trip_count,
            min(edge.offset for edge in backward),
        )
