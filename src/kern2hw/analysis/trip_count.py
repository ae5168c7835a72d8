"""Trip counts, from the comparison of an induction variable with a loop invariant."""

from collections.abc import Callable, Container
from typing import NamedTuple

from kern2hw.analysis.induction import (
    Increment,
    InductionVariable,
    find_increment,
    find_induction_variables,
    find_variant_values,
)
from kern2hw.analysis.predicates import collect_conjuncts, list_conjuncts, match_comparison
from kern2hw.analysis.range_analysis import RangeAnalysis, get_extension_source, get_type_bounds
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import FLOAT, Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.semantics import EVALUABLE, evaluate_op, make_mask

ASSUMED_OUTER_TRIPS, ASSUMED_INNER_TRIPS = 4096, 32  # for trip counts that are known only at run time
_MAX_UNDECIDED_ITERATIONS = _MAX_PERIOD = 4096
_REMAINDERS = (Opcode.UREM, Opcode.SREM, Opcode.AND)


class ExitTest(NamedTuple):
    """A loop repeats only while a counter has not reached `limit`, or not passed it if `is_inclusive`.

    The counter is the low `width` bits of `variable.phi + offset`. It may be narrower than `limit`.
    `direction` is 1 if it must be below `limit`, -1 if above, and 0 if merely different.
    """

    variable: InductionVariable
    offset: Increment
    width: int
    is_signed: bool  # how the counter is extended and ordered
    limit: Op
    is_limit_signed: bool
    direction: int
    is_inclusive: bool
    limit_bounds: tuple[int, int]  # within these, the comparison of `width` bits has the same result


def find_exit_test(loop: Loop, condition: Op, variant: Container[Op] | None = None) -> ExitTest | None:
    """Return `condition`, which must hold for `loop` to repeat, as an `ExitTest` if it is one.

    Values outside `variant` are invariant. It defaults to `find_variant_values(loop)`.
    """
    comparison = match_comparison(condition)
    if comparison is None or (comparison.opcode is Opcode.EQ and not comparison.is_negated):
        return None
    opcode, left, right, is_negated = comparison
    variant = find_variant_values(loop) if variant is None else variant
    if (left in variant) == (right in variant):
        return None
    tested, limit, direction = (left, right, 1) if left in variant else (right, left, -1)
    direction *= 0 if opcode is Opcode.EQ else -1 if is_negated else 1
    for variable in find_induction_variables(loop, variant).values():
        counter = tested if variable.phi.width >= tested.width else get_extension_source(tested)
        if counter is None or counter.width > variable.phi.width:
            continue
        if (offset := find_increment(variable.phi, counter, variant)) is None:
            continue
        is_signed = opcode is not Opcode.ULT and (counter is tested or tested.opcode is Opcode.SEXT)
        low, high = get_type_bounds(counter.width, is_signed=is_signed)
        if counter is not tested and tested.opcode is Opcode.SEXT and not is_signed:
            high >>= 1  # sign extension keeps the unsigned order of values below the sign bit
        is_inclusive = is_negated and direction != 0
        return ExitTest(
            variable,
            offset,
            counter.width,
            is_signed,
            limit,
            opcode is not Opcode.ULT,
            direction,
            is_inclusive,
            (low, high),
        )
    return None


def _is_guarded(b: Builder, test: ExitTest, start: Op, limit: Op, entry_predicate: Op) -> bool:
    """Return whether `entry_predicate` implies that `start` passes the ordering `test`."""
    less_than, (lower, upper) = (
        Opcode.SLT if test.is_signed else Opcode.ULT,
        (start, limit)[:: test.direction],
    )
    guard = (
        b.invert(b.binary(less_than, upper, lower))
        if test.is_inclusive
        else b.binary(less_than, lower, upper)
    )
    return guard is b.true or guard in collect_conjuncts(entry_predicate)


def emit_remainder(b: Builder, test: ExitTest, init: Op, limit: Op, entry_predicate: Op) -> Op | None:
    """Emit the last next value of the counter of a loop that has a trip count, if it is a remainder.

    That needs a constant `limit` and a step that is a power of two, as in `while (n >= 8) n -= 8`.
    """
    step = test.variable.step.constant
    if (
        limit.constant is None
        or not test.direction
        or (test.offset.constant, test.width, limit.width) != (step, init.width, init.width)
        or abs(step).bit_count() > 1
        or not _is_guarded(b, test, init, limit, entry_predicate)
    ):
        return None
    lowest = limit.value + test.direction * test.is_inclusive + min(step + 1, 0)  # that fails the test last
    remainder = b.slice(b.binary(Opcode.ADD, init, -lowest), 0, abs(step).bit_length() - 1)
    return b.binary(Opcode.ADD, b.resize(remainder, init.width), lowest)


def emit_trip_count(
    b: Builder,
    ranges: RangeAnalysis,
    test: ExitTest,
    init: Op,
    limit: Op,
    entry_predicate: Op,
    *,
    may_wrap: bool = True,
) -> Op | None:
    """Emit the trip count of a loop whose only exit is `test`, or return None if that needs a precondition.

    `init`, `limit` and `entry_predicate` are values of `b`. A count that needs a divider is not emitted.
    Clear `may_wrap` if a precondition keeps the counter from wrapping around.
    """
    step = test.variable.step.constant
    if test.variable.step.terms or test.offset.terms or not step or step * test.direction < 0:
        return None
    magnitude, width = abs(step), test.width
    low, high, _ = ranges.get_bounds(limit, is_signed=test.is_limit_signed)
    overshoot = (magnitude - 1 + test.is_inclusive) * test.direction
    if may_wrap and (
        low + min(overshoot, 0) < test.limit_bounds[0] or high + max(overshoot, 0) > test.limit_bounds[1]
    ):
        return None  # the counter may wrap around instead of ending the loop

    def order_operands(counter: Op, bound: Op) -> tuple[Op, Op]:
        """Return the operands as (lower, upper) while the loop repeats."""
        return (counter, bound) if step > 0 else (bound, counter)

    first = b.binary(Opcode.ADD, b.slice(init, 0, width), test.offset.constant)  # in the first test
    limit = b.slice(limit, 0, width)
    start = b.binary(Opcode.SUB, first, step)  # what the guard of a `for` or `while` loop tests
    if not test.direction:
        if magnitude == 1 and b.invert(b.binary(Opcode.EQ, start, limit)) in list_conjuncts(entry_predicate):
            return b.binary(Opcode.SUB, *order_operands(start, limit)[::-1])
        distance = b.binary(Opcode.SUB, *order_operands(first, limit)[::-1])
        if magnitude > 1 and (magnitude.bit_count() > 1 or 1 << ranges[distance].zeros < magnitude):
            return None
        return b.binary(Opcode.ADD, b.resize(b.binary(Opcode.UDIV, distance, magnitude), width + 1), 1)
    if magnitude.bit_count() > 1 and not first.opcode is Opcode.CONST is limit.opcode:
        return None

    less_than = Opcode.SLT if test.is_signed else Opcode.ULT
    is_guarded = _is_guarded(b, test, start, limit, entry_predicate)
    limit = b.binary(Opcode.ADD, limit, test.direction * test.is_inclusive)
    if is_guarded:
        lower, upper = order_operands(start, limit)
        lower_range, upper_range = (ranges.get_bounds(v, is_signed=test.is_signed) for v in (lower, upper))
        bits = min(max(upper_range.high - lower_range.low, 1).bit_length(), width)
        distance = b.slice(b.binary(Opcode.SUB, upper, lower), 0, bits)
        if magnitude == 1:
            return distance
        if lower.constant == magnitude - 1:  # the rounding cancels, and the count keeps the range of `upper`
            return b.binary(Opcode.UDIV, upper, magnitude)
        distance = b.resize(distance, max(bits, magnitude.bit_length()) + 1)
        return b.binary(Opcode.UDIV, b.binary(Opcode.ADD, distance, magnitude - 1), magnitude)
    lower, upper = order_operands(first, limit)
    distance = b.resize(b.binary(Opcode.SUB, upper, lower), width + 1)
    count = b.binary(Opcode.UDIV, b.binary(Opcode.ADD, distance, 2 * magnitude - 1), magnitude)
    return b.select(b.binary(less_than, lower, upper), count, b.const(1, width + 1))


def estimate_trip_count(loop: Loop, *, is_outermost: bool) -> int:
    """Return the trip count if it is a constant, or else a guess that serves only to compare designs."""
    assumed_trips = ASSUMED_OUTER_TRIPS if is_outermost else ASSUMED_INNER_TRIPS
    known_trips = (loop.trip_count and loop.trip_count.constant) or loop.info.trip_estimate
    return known_trips or max(assumed_trips // loop.info.lanes, 1)


def estimate_entry_share(loop: Loop) -> float:
    """Guess how often `loop` is entered. A guard such as `++n == 64` or `i % 64 == 0` holds once in 64."""
    periods = [1]
    for test in (op for op in list_conjuncts(loop.predicate) if op.opcode is Opcode.EQ):
        tested, constant = test.operands[0], test.operands[1].constant
        modulus = tested.operands[1].constant if tested.opcode in _REMAINDERS else None
        is_low_slice = (
            tested.opcode is Opcode.SLICE and tested.width < _MAX_PERIOD.bit_length() and not tested.low_bit
        )
        if constant is not None:
            periods.append(
                modulus + (tested.opcode is Opcode.AND)
                if modulus
                else 1 << tested.width
                if is_low_slice
                else constant
            )
    return 1 / max(period for period in periods if period <= _MAX_PERIOD)


def _get_constant(op: Op) -> int | None:
    return op.constant


def compute_constant_trip_count(
    loop: Loop, get_constant: Callable[[Op], int | None] = _get_constant
) -> int | None:
    """Return the exact trip count if it is a constant. `get_constant` evaluates values outside `loop`."""
    if loop.trip_count:
        return get_constant(loop.trip_count)
    if loop.continue_condition.constant == 0:
        return 1
    test = find_exit_test(loop, loop.continue_condition, {*loop.body, *loop.phis})
    if test is None:
        return None
    init, limit = get_constant(test.variable.init), get_constant(test.limit)
    if init is None or limit is None:
        return None
    b = Builder()
    constants = b.const(init, test.variable.init.width), b.const(limit, test.limit.width)
    count = emit_trip_count(b, RangeAnalysis(), test, *constants, b.true)
    return count.constant if count else None


def compute_max_trip_count(
    loop: Loop, limit: int, get_constant: Callable[[Op], int | None] = _get_constant
) -> int | None:
    """Return a constant bound on the trip count, at most `limit + 1`, or None if none is known.

    A loop with several exits, or with no induction variable, is evaluated on the values that are constant.
    """
    if (count := compute_constant_trip_count(loop, get_constant)) is not None:
        return min(count, limit + 1)
    if loop.trip_count:
        return None
    next_value_of = dict(zip(loop.phis, loop.next_values, strict=True))
    loop_values = {*loop.body, *loop.phis}
    exit_slice, pending = set(), [loop.continue_condition]
    while pending:
        op = pending.pop()
        if op not in exit_slice:
            exit_slice.add(op)
            if op in next_value_of:
                pending.append(next_value_of[op])
            elif op in loop_values and op.opcode in EVALUABLE:
                pending += op.operands
    code = [op for op in loop.body if op in exit_slice and op.opcode in EVALUABLE and op.opcode not in FLOAT]
    known = {op: get_constant(op) for op in exit_slice if op not in loop_values}
    state = {
        phi: get_constant(init) for phi, init in zip(loop.phis, loop.inits, strict=True) if phi in exit_slice
    }
    unknown_exit_count = 0
    for trips in range(1, limit + 1):
        known.update(state)
        for op in code:
            known[op] = _evaluate_partially(op, [known.get(arg) for arg in op.operands])
        if known.get(loop.continue_condition) == 0:
            return trips
        previous, state = state, {phi: known.get(next_value_of[phi]) for phi in state}
        unknown_exit_count += known.get(loop.continue_condition) is None
        if state == previous or unknown_exit_count > _MAX_UNDECIDED_ITERATIONS:
            return None
    return None if unknown_exit_count else limit + 1


def _evaluate_partially(op: Op, values: list[int | None]) -> int | None:
    if known := [v for v in values if v is not None]:
        if len(known) == len(values):
            return evaluate_op(op.opcode, known, [arg.width for arg in op.operands], op.width, op.attribute)
        if (op.opcode, known[0]) in ((Opcode.AND, 0), (Opcode.OR, make_mask(op.width))):
            return known[0]
        if op.opcode is Opcode.SELECT and values[0] is not None:
            return values[1] if values[0] else values[2]
    return None
