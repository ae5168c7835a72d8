"""The logic of each pure operation."""

import operator
from collections.abc import Callable, Sequence

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.memory import Memory
from amaranth.utils import ceil_log2

from kern2hw.hardware.lib.flow import create_named_signal
from kern2hw.ir.opcodes import SHIFTS, Opcode
from kern2hw.ir.ops import Op

_OPERATORS: dict[Opcode, Callable[..., Value]] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.AND: operator.and_,
    Opcode.OR: operator.or_,
    Opcode.XOR: operator.xor,
    Opcode.NOT: operator.invert,
    Opcode.EQ: operator.eq,
    Opcode.ULT: operator.lt,
    # With the sign bits swapped, the carry is the result. A signed `<` adds a LUT after the carry chain.
    Opcode.SLT: lambda a, b: Cat(a[:-1], b[-1]) < Cat(b[:-1], a[-1]),
    Opcode.UMUL: operator.mul,
    Opcode.SMUL: lambda a, b: a.as_signed() * b.as_signed(),
    Opcode.SELECT: Mux,
}


def _build_shift(kind: Opcode, value: Value, amount: Value) -> Value:
    bits = ceil_log2(len(value))
    low_bits, high_bits = amount[:bits], amount[bits:]
    if kind is Opcode.ASHR:
        return value.as_signed() >> amount
    if kind is Opcode.LSHR:
        return value >> amount
    shifted = (value << low_bits)[: len(value)]
    return Mux(high_bits.any(), 0, shifted) if len(high_bits) else shifted


def _count_leading_zeros(m: Module, value: Value) -> Value:
    """Build a tree over 4-bit groups. `value` is padded with low ones, so that zero yields its width."""
    size = max(1 << len(value).bit_length(), 4)
    padded = Signal(size)
    m.d.comb += padded.eq(Cat(Const(-1, size - len(value)), value))

    def count_zeros(low: int, width: int) -> Value:
        if width == 4:
            b1, b2, b3 = padded[low + 1], padded[low + 2], padded[low + 3]
            return Cat(~b3 & (b2 | ~b1), ~(b3 | b2))
        half = width // 2
        if low + half <= size - len(value):  # the lower half is all padding
            lower: Value = Const(0, ceil_log2(half))
        else:
            lower = count_zeros(low, half)
        empty = Signal()
        m.d.comb += empty.eq(padded[low + half : low + width] == 0)
        return Cat(Mux(empty, lower, count_zeros(low + half, half)), empty)

    return count_zeros(0, size)


def _build_lookup(m: Module, op: Op, index: Value) -> Value:
    table = Memory(
        shape=op.width, depth=1 << len(index), init=op.table[: 1 << len(index)], attrs={"rom_style": "logic"}
    )
    m.submodules += table
    port = table.read_port(domain="comb")
    m.d.comb += port.addr.eq(index)
    return port.data


def build_operation(m: Module, op: Op, args: Sequence[Value]) -> Value:
    """Return the result of `op` on `args`. The caller truncates it to `op.width`."""
    if op.opcode in _OPERATORS:
        return _OPERATORS[op.opcode](*args)
    if op.opcode is Opcode.CLZ:
        return _count_leading_zeros(m, args[0])
    if op.opcode is Opcode.PARITY:
        source = create_named_signal(m, "parity_input", args[0])
        return Cat((source & row).xor() for row in op.parity_masks)
    if op.opcode is Opcode.LOOKUP:
        return _build_lookup(m, op, args[0])
    assert op.opcode in SHIFTS, f"{op} was not lowered"
    return _build_shift(op.opcode, *args)
