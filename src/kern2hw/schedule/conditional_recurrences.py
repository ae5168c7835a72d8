"""Variable II: a recurrence that is updated under a condition delays only the iterations that update it.

The segment that holds the recurrence is scheduled at II 1, and an earlier segment computes the condition.
An iteration in which it holds is followed by enough idle cycles for its update to finish.
"""

from collections.abc import Iterator
from copy import replace

from kern2hw.analysis.dataflow import find_reachable
from kern2hw.ecp5 import delays
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.schedule.blocks import Block, ConditionalRecurrence
from kern2hw.schedule.bottlenecks import RegisterRecurrence
from kern2hw.schedule.datapath import estimate_segment_lut4

_MIN_II = 3  # a shorter recurrence gains too little for the FIFO
_MAX_SEGMENT_LUT4 = 6000  # at II 1 each stage needs its own registers, and the update may not be rare
_MAX_PHIS = 32


def _iter_branches(phi: Op, value: Op) -> Iterator[tuple[Op, bool]]:
    """Yield conditions, each with the value that it has whenever `value` is not `phi`."""
    while value.opcode is Opcode.SELECT and phi in value.operands[1:]:
        is_true = value.false_value is phi
        yield value.condition, is_true
        value = value.true_value if is_true else value.false_value


def _compute_cycle_delay(loop: Loop, phi: Op, next_value: Op) -> float:
    """Return the longest delay from `phi` to its `next_value`, in nanoseconds."""
    arrivals = {phi: 0.0}
    for op in loop.body:
        if inputs := [arrivals[arg] for arg in op.operands if arg in arrivals]:
            timing = delays.estimate_logic_timing(op)
            arrivals[op] = max(inputs) + timing.input_delay + timing.output_delay
    return arrivals.get(next_value, 0.0)


def find_conditional_recurrence(block: Block, clock_mhz: float) -> ConditionalRecurrence | None:
    """Return the phis that set the II of `block`, if each has an update condition independent of them."""
    loop, bottleneck = block.loop, block.ii_bottleneck
    assert loop
    if not (isinstance(bottleneck, RegisterRecurrence) and block.ii >= _MIN_II and loop.trip_count):
        return None
    segment = next(segment for segment in block.segments if segment.ii_bottleneck is bottleneck)
    if loop.info.ii or len(segment.phis) > _MAX_PHIS or estimate_segment_lut4(segment) > _MAX_SEGMENT_LUT4:
        return None
    next_values = dict(zip(loop.phis, loop.next_values, strict=True))
    budget = delays.compute_stage_budget(clock_mhz, tight=True)
    phis = [phi for phi in segment.phis if _compute_cycle_delay(loop, phi, next_values[phi]) > budget]
    inputs = {op: op.operands for op in loop.body} | {phi: (value,) for phi, value in next_values.items()}
    b = Builder()
    b.loc, conditions = loop.location, []
    for phi in phis:
        terms = [
            condition if is_true else b.invert(condition)
            for condition, is_true in _iter_branches(phi, next_values[phi])
            if find_reachable(inputs, [condition]).isdisjoint(phis)
        ]
        if not terms:
            return None
        conditions.append(b.all_of(*terms))
    if not phis or (condition := b.any_of(*conditions)).opcode is Opcode.CONST:
        return None
    return ConditionalRecurrence(phis, condition, b.body, block.ii, replace(bottleneck, is_conditional=True))


def has_variable_ii(block: Block) -> bool:
    """Return whether `block`, scheduled with its `conditional_recurrence`, is valid and worth its area."""
    recurrence = block.conditional_recurrence
    assert recurrence
    segment = next((segment for segment in block.segments if set(recurrence.phis) <= set(segment.phis)), None)
    return segment is not None and segment.ii == 1 and 2 * block.min_ii <= recurrence.ii
