"""Value range analysis."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from kern2hw.analysis.induction import get_constant_step
from kern2hw.ir.attributes import Extension
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Attribute, Loop, Op, walk_ops
from kern2hw.ir.semantics import make_mask, to_signed


class Range(NamedTuple):
    """The value is congruent to some integer from `low` to `high`, and its lowest `zeros` bits are 0."""

    low: int
    high: int
    zeros: int = 0

    def as_unsigned(self, width: int) -> Range:
        return self if self.low >= 0 and not self.high >> width else self._wrap_into(0, width)

    def as_signed(self, width: int) -> Range:
        half = 1 << width >> 1
        return self if -half <= self.low and self.high < half else self._wrap_into(-half, width)

    def _wrap_into(self, type_min: int, width: int) -> Range:
        low, high, zeros = self
        shift = (low - type_min) >> width << width
        if (high - shift - type_min) >> width:
            return Range(type_min, type_min + (make_mask(width) >> zeros << zeros), zeros)
        return Range(low - shift, high - shift, zeros) if shift else self

    def as_tightest(self, width: int) -> Range:
        """Return the signed or the unsigned interpretation, whichever is the narrower range."""
        if self.low >= 0 and not self.high >> width:
            return self
        a, b = self.as_unsigned(width), self.as_signed(width)
        return b if (b.high - b.low, b.bits) < (a.high - a.low, a.bits) else a

    @property
    def bits(self) -> int:
        """The width that holds every value, including a sign bit if any is negative."""
        if self.low >= 0:
            return self.high.bit_length()
        return max((~self.low).bit_length(), max(self.high, 0).bit_length()) + 1


@dataclass(frozen=True, slots=True)
class PhiInfo(Extension):
    """A phi's attribute. `stride_estimate` is the usual step of a counter that wraps around."""

    range: Range
    stride_estimate: int | None = None
    is_predefined: bool = False  # set by the pass that created the loop; analysis cannot infer it


def get_phi_facts(phi: Op) -> PhiInfo | None:
    assert phi.opcode is Opcode.PHI, phi
    return phi.attribute if isinstance(phi.attribute, PhiInfo) else None


def count_trailing_zeros(value: int, width: int) -> int:
    return (value & -value).bit_length() - 1 if value else width


def make_full_range(width: int) -> Range:
    return Range(0, make_mask(width))


_MAX_UPDATES = 4  # of a phi's range, before it is widened
_ANY_BIT = make_full_range(1)
_LOGIC = frozenset({Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.NOT})


def get_type_bounds(width: int, *, is_signed: bool) -> tuple[int, int]:
    low = -(1 << width >> 1) if is_signed else 0
    return low, low + make_mask(width)


def get_extension_source(op: Op) -> Op | None:
    """Return the operand of a sign or zero extension, or None if `op` is neither."""
    is_zero_extension = op.opcode is Opcode.CONCAT and len(op.operands) == 2 and op.operands[1].constant == 0
    return op.operands[0] if is_zero_extension or op.opcode is Opcode.SEXT else None


def join_ranges(a: Range, b: Range, width: int) -> Range:
    interpretations = ((a.as_unsigned(width), b.as_unsigned(width)), (a.as_signed(width), b.as_signed(width)))
    candidates = [
        Range(min(x.low, y.low), max(x.high, y.high), min(a.zeros, b.zeros)) for x, y in interpretations
    ]
    return min(candidates, key=lambda candidate: (candidate.high - candidate.low, candidate.bits))


def _multiply_ranges(a: Range, b: Range) -> Range:
    corners = [a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high]
    return Range(min(corners), max(corners), a.zeros + b.zeros)


def _transfer_bitwise(kind: Opcode, a: Range, b: Range, width: int) -> Range:
    ua, ub = a.as_unsigned(width), b.as_unsigned(width)
    zeros = max(a.zeros, b.zeros) if kind is Opcode.AND else min(a.zeros, b.zeros)
    high = min(ua.high, ub.high) if kind is Opcode.AND else make_mask(max(ua.bits, ub.bits))
    bits = max(r.bits + (r.low >= 0) for r in (a.as_signed(width), b.as_signed(width)))
    if bits < high.bit_length():
        return Range(-(1 << bits - 1), make_mask(bits - 1), zeros)
    return Range(max(ua.low, ub.low) if kind is Opcode.OR else 0, high, zeros)


def _transfer_comparison(kind: Opcode, a: Range, b: Range, width: int) -> Range:
    if kind is Opcode.EQ:
        interpretations = (
            (a.as_unsigned(width), b.as_unsigned(width)),
            (a.as_signed(width), b.as_signed(width)),
        )
        return Range(0, int(not any(x.high < y.low or y.high < x.low for x, y in interpretations)))
    a, b = (
        (a.as_signed(width), b.as_signed(width))
        if kind is Opcode.SLT
        else (a.as_unsigned(width), b.as_unsigned(width))
    )
    return Range(int(a.high < b.low), int(a.low < b.high))


def _transfer_concat(args: Sequence[Op], ranges: Sequence[Range]) -> Range:
    low = high = position = zeros = 0
    for index, (arg, part) in enumerate(zip(args, ranges, strict=True), 1):
        part = part if index == len(args) else part.as_unsigned(arg.width)
        low, high = low + (part.low << position), high + (part.high << position)
        zeros += part.zeros if zeros == position else 0
        position += arg.width
    return Range(low, high, zeros)


def _transfer_division(kind: Opcode, a: Range, b: Range, width: int) -> Range:
    if kind in (Opcode.SDIV, Opcode.SREM):
        a, b = a.as_signed(width), b.as_signed(width)
        if a.low < 0 or b.low < 0:
            limit = max(-a.low, a.high, 1)
            if kind is Opcode.SREM and not b.low <= 0 <= b.high:
                limit = min(limit, max(-b.low, b.high) - 1)
            return Range(-limit, limit)
    else:
        a, b = a.as_unsigned(width), b.as_unsigned(width)
    if kind in (Opcode.UREM, Opcode.SREM):
        return Range(0, min(a.high, b.high - 1) if b.low else a.high)
    return Range(a.low // b.high, a.high // b.low) if b.low else Range(-1, a.high)


def _transfer_shift(kind: Opcode, a: Range, amount: Range, width: int) -> Range:
    min_shift, max_shift = min(amount.low, width), min(amount.high, width)
    if kind is Opcode.SHL:
        return _multiply_ranges(a, Range(1 << min_shift, 1 << max_shift, min_shift))
    a = a.as_unsigned(width) if kind is Opcode.LSHR else a.as_signed(width)
    low, high = min(a.low >> min_shift, a.low >> max_shift), max(a.high >> min_shift, a.high >> max_shift)
    return Range(low, high, max(a.zeros - max_shift, 0))


def is_clamp(args: Sequence[Op]) -> bool:
    """Return whether a `select` of `args` orders one of its values against a constant."""
    condition, *values = args
    if condition.opcode is not Opcode.SLT and condition.opcode is not Opcode.ULT:
        return False
    left, right = condition.operands
    return (left in values and right.opcode is Opcode.CONST) or (
        right in values and left.opcode is Opcode.CONST
    )


def _transfer_clamp(args: Sequence[Op], ranges: Sequence[Range], width: int) -> Range:
    """Limit the compared value to the part of its range in which it is selected."""
    (left, right), is_signed = args[0].operands, args[0].opcode is Opcode.SLT
    is_left_constant = left.opcode is Opcode.CONST
    tested, bound = (right, left.value) if is_left_constant else (left, right.value)
    split = (
        to_signed(bound, width) if is_signed else bound
    ) + is_left_constant  # the least of the upper part
    parts = []
    for value, part, is_lower in zip(
        args[1:], ranges[1:], (not is_left_constant, is_left_constant), strict=True
    ):
        if value is tested:
            low, high, zeros = part.as_signed(width) if is_signed else part.as_unsigned(width)
            part = (
                Range(low, min(high, split - 1), zeros) if is_lower else Range(max(low, split), high, zeros)
            )
        if part.low <= part.high:
            parts.append(part)
    return join_ranges(parts[0], parts[-1], width)


def compute_op_range(
    kind: Opcode, args: Sequence[Op], width: int, attribute: Attribute, get_range: Callable[[Op], Range]
) -> Range:
    """Return the range of a pure operation, from the ranges of its operands."""
    ranges = [get_range(arg) for arg in args]
    a, b = ranges[0], ranges[-1]
    if width == 1 and kind in _LOGIC and a.low < a.high and b.low < b.high and not a.zeros | b.zeros:
        return _ANY_BIT  # a shortcut for predicates, which are most of a kernel
    match kind:
        case Opcode.SLICE:
            assert isinstance(attribute, int)
            result = Range(a.low >> attribute, a.high >> attribute, max(a.zeros - attribute, 0))
        case Opcode.CONCAT:
            result = _transfer_concat(args, ranges)
        case Opcode.SEXT:
            result = a.as_signed(args[0].width)
        case Opcode.SELECT:
            result = (
                _transfer_clamp(args, ranges, width) if is_clamp(args) else join_ranges(ranges[1], b, width)
            )
        case Opcode.ADD:
            result = Range(a.low + b.low, a.high + b.high, min(a.zeros, b.zeros))
        case Opcode.SUB:
            result = Range(a.low - b.high, a.high - b.low, min(a.zeros, b.zeros))
        case Opcode.MUL:
            result = _multiply_ranges(a, b)
        case Opcode.UMUL:
            result = _multiply_ranges(a.as_unsigned(args[0].width), b.as_unsigned(args[1].width))
        case Opcode.SMUL:
            result = _multiply_ranges(a.as_signed(args[0].width), b.as_signed(args[1].width))
        case Opcode.NOT:
            result = Range(~a.high, ~a.low)
        case Opcode.AND | Opcode.OR | Opcode.XOR:
            result = _transfer_bitwise(kind, a, b, width)
        case Opcode.EQ | Opcode.ULT | Opcode.SLT:
            result = _transfer_comparison(kind, a, b, args[0].width)
        case Opcode.SHL | Opcode.LSHR | Opcode.ASHR:
            result = _transfer_shift(kind, a, b.as_unsigned(args[1].width), width)
        case Opcode.UDIV | Opcode.UREM | Opcode.SDIV | Opcode.SREM:
            result = _transfer_division(kind, a, b, width)
        case Opcode.CLZ:
            a = a.as_unsigned(args[0].width)
            result = Range(args[0].width - a.high.bit_length(), args[0].width - a.low.bit_length())
        case Opcode.LOOKUP:
            result = Range(0, max(cast("tuple[int, ...]", attribute)))
        case _:
            return make_full_range(width)
    if result.zeros >= width:
        return Range(0, 0, width)
    return result.as_tightest(width)


class RangeAnalysis(dict[Op, Range]):
    """Computes ranges on demand. Query in program order, or pass `body`, to keep the recursion shallow."""

    def __init__(self, body: Sequence[Op] = ()) -> None:
        for op in walk_ops(body):
            if op.width:
                self[op]

    def __missing__(self, op: Op) -> Range:
        self[op] = result = self.compute_range(op)
        return result

    def get_bounds(self, op: Op, *, is_signed: bool) -> Range:
        return self[op].as_signed(op.width) if is_signed else self[op].as_unsigned(op.width)

    def compute_range(self, op: Op) -> Range:
        if op.opcode is Opcode.CONST:
            value = to_signed(op.value, op.width) if op.width > 1 else op.value
            value = value if (~value).bit_length() + 1 < op.width else op.value
            return Range(value, value, count_trailing_zeros(op.value, op.width))
        if op.opcode is Opcode.PHI:
            return facts.range if (facts := get_phi_facts(op)) else make_full_range(op.width)
        if op.opcode is Opcode.RESULT and (loop := op.source_loop):
            return self[loop.outputs[op.output_index]]
        if not op.operands or op.opcode is Opcode.CALL:
            return make_full_range(op.width)
        return compute_op_range(op.opcode, op.operands, op.width, op.attribute, self.__getitem__)


def infer_phi_ranges(body: Sequence[Op]) -> None:
    """Attach a `PhiInfo` to each phi in `body`, by fixed-point iteration from its initial value."""
    ranges = RangeAnalysis()
    carried: dict[Op, tuple[Loop, Op, Op]] = {}
    users: dict[Op, list[Op]] = defaultdict(list)
    order: list[Op] = []
    for op in walk_ops(body):
        if isinstance(op, Loop):
            for phi, init, next_value in zip(op.phis, op.inits, op.next_values, strict=True):
                if not ((facts := get_phi_facts(phi)) and facts.is_predefined):
                    carried[phi] = (op, init, next_value)
                    order.append(phi)
                    for source in (init, next_value, op.trip_count or init):
                        users[source].append(phi)
        elif op.width:
            order.append(op)
            source = op.operands[0]
            for arg in [source.outputs[op.output_index]] if isinstance(source, Loop) else op.operands:
                users[arg].append(op)
    if not carried:
        return

    def compute_phi_range(phi: Op) -> Range:
        loop, init, next_value = carried[phi]
        start, step = ranges[init], get_constant_step(phi, next_value)
        if loop.trip_count and step is not None:
            total_step = step * max(ranges[loop.trip_count].as_unsigned(loop.trip_count.width).high - 1, 0)
            zeros = min(start.zeros, count_trailing_zeros(step, phi.width))
            return Range(start.low + min(total_step, 0), start.high + max(total_step, 0), zeros).as_tightest(
                phi.width
            )
        if phi not in ranges:
            return start
        result = join_ranges(join_ranges(ranges[phi], start, phi.width), ranges[next_value], phi.width)
        update_counts[phi] += result != ranges[phi]
        if update_counts[phi] < _MAX_UPDATES or result == ranges[phi]:
            return result
        # Widen first to a range in which additions do not overflow, since a remainder may bound it then.
        is_small = update_counts[phi] == _MAX_UPDATES and result.low >= 0 and result.bits < phi.width - 2
        bits = phi.width - 2 * (is_small and step is None)
        return Range(0, make_mask(bits), result.zeros)

    update_counts: dict[Op, int] = defaultdict(int)
    for op in order:
        ranges[op] = compute_phi_range(op) if op in carried else ranges.compute_range(op)
    pending, queued = deque(carried), set(carried)
    while pending:
        op = pending.popleft()
        queued.remove(op)
        result = compute_phi_range(op) if op in carried else ranges.compute_range(op)
        if result != ranges[op]:
            ranges[op] = result
            unqueued_users = [user for user in dict.fromkeys(users[op]) if user not in queued]
            queued.update(unqueued_users)
            pending += unqueued_users
    for phi, (_, init, next_value) in carried.items():
        if update_counts[phi] >= _MAX_UPDATES:  # at a fixed point, one more step can only undo widening
            ranges[phi] = join_ranges(ranges[init], ranges[next_value], phi.width)
        phi.attribute = PhiInfo(ranges[phi], facts.stride_estimate if (facts := get_phi_facts(phi)) else None)
