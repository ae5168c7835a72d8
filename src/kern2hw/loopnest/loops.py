"""Builds flat loops, whose counters enumerate several dimensions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod

from kern2hw.analysis.range_analysis import PhiInfo, Range, make_full_range
from kern2hw.ir.attributes import Ivdep, LoopInfo, LoopRole
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.semantics import make_mask


def make_constant(b: Builder, value: int) -> Op:
    return b.const(value, max(value.bit_length(), 1))


def emit_sum(b: Builder, *terms: Op | int) -> Op:
    """Return the sum of unsigned `terms`, in a width that holds it."""
    values = [make_constant(b, term) if isinstance(term, int) else term for term in terms]
    width = max(sum(make_mask(v.width) if v.constant is None else v.value for v in values).bit_length(), 1)
    return b.emit_tree(Opcode.ADD, [b.resize(value, width) for value in values])


def emit_product(b: Builder, *factors: Op | int) -> Op:
    """Return the product of unsigned `factors`, in a width that holds it."""
    values = [make_constant(b, factor) if isinstance(factor, int) else factor for factor in factors]
    variables = [value for value in values if value.constant is None]
    constant = prod(value.value for value in values if value.constant is not None)
    width = max(prod((make_mask(value.width) for value in variables), start=constant).bit_length(), 1)
    return b.emit_tree(
        Opcode.MUL, [*(b.resize(value, width) for value in variables), b.const(constant, width)]
    )


def emit_maximum(b: Builder, value: Op, minimum: int) -> Op:
    value = b.resize(value, max(value.width, minimum.bit_length()))
    return b.select(b.binary(Opcode.ULT, value, minimum), b.const(minimum, value.width), value)


def emit_shift_right(b: Builder, value: Op, bits: int) -> Op:
    return b.slice(value, bits, value.width - bits) if bits < value.width else b.false


def emit_division(b: Builder, value: Op, divisor: int) -> tuple[Op, Op]:
    """Return the unsigned quotient and remainder, each in a width that holds it."""
    bits, remainder_bits = (make_mask(value.width) // divisor).bit_length(), (divisor - 1).bit_length()
    if divisor.bit_count() == 1 or not bits:
        quotient = emit_shift_right(b, value, remainder_bits) if bits else b.false
        return quotient, b.resize(value, remainder_bits)
    quotient, remainder = (b.binary(opcode, value, divisor) for opcode in (Opcode.UDIV, Opcode.UREM))
    return b.slice(quotient, 0, bits), b.slice(remainder, 0, remainder_bits)


class FlatLoop:
    """An open loop, with registers that may be added in any order."""

    def __init__(self, b: Builder, predicate: Op, info: LoopInfo, trip_count: Op | None) -> None:
        self.b, self.loop = b, b.open_loop(predicate, info)
        self.loop.trip_count = trip_count
        self.next_values: dict[Op, Op] = {}

    def add_register(self, init: Op, name: str = "") -> Op:
        """Add a phi. One with no `name` is control state, which passes then treat as arriving early."""
        phi = self.b.phi(self.loop, init)
        phi.name, self.next_values[phi] = name, phi
        phi.attribute = None if name else PhiInfo(make_full_range(phi.width), is_predefined=True)
        return phi

    def update(self, register: Op, value: Op, enable: Op | None = None) -> None:
        self.next_values[register] = self.b.select(enable or self.b.true, value, register)

    def close(self, continue_condition: Op) -> None:
        self.b.close_loop(self.loop, list(self.next_values.values()), continue_condition)


class Counter:
    """`values[k]` runs from 0 to `lasts[k]` and wraps around. The last value changes fastest."""

    def __init__(self, loop: FlatLoop, lasts: Sequence[Op], enable: Op) -> None:
        b = loop.b
        self.values: list[Op] = []
        self.last_flags: list[Op] = []
        self.is_last = b.true
        for last in reversed(lasts):
            value, is_last = b.false, b.true
            if last.constant != 0:
                high = last.constant or make_mask(last.width)
                zero = b.const(0, high.bit_length())
                value = loop.add_register(zero)
                value.attribute = PhiInfo(Range(0, high), int(self.is_last is b.true), is_predefined=True)
                is_last = b.binary(Opcode.EQ, value, b.slice(last, 0, value.width))
                next_value = b.select(is_last, zero, b.binary(Opcode.ADD, value, 1))
                loop.update(value, next_value, b.all_of(enable, self.is_last))
            self.values.insert(0, value)
            self.last_flags.insert(0, is_last)
            self.is_last = b.all_of(self.is_last, is_last)


def make_loop_info(loop_id: int, role: LoopRole, ivdeps: Sequence[Ivdep] = ()) -> LoopInfo:
    """Invocations stay in order, because they share tiles."""
    return LoopInfo(loop_id, unroll=1, ivdeps=tuple(ivdeps), max_interleaving=1, role=role)


@contextmanager
def emit_flat_loop(
    b: Builder, predicate: Op, info: LoopInfo, lasts: Sequence[Op]
) -> Iterator[tuple[FlatLoop, Counter]]:
    """Emit a loop over a box. It has a trip count unless that would need a multiplier."""
    has_trip_count = sum(last.constant is None for last in lasts) <= 1
    trip_count = emit_product(b, *(emit_sum(b, last, 1) for last in lasts)) if has_trip_count else None
    loop = FlatLoop(b, predicate, info, trip_count)
    counter = Counter(loop, lasts, b.true)
    yield loop, counter
    loop.close(b.false if has_trip_count else b.invert(counter.is_last))
