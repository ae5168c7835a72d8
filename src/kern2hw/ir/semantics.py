"""The semantics of every pure operation, on unsigned Python integers.

Division by zero gives all ones as the quotient of the magnitudes and the dividend as the remainder; signed
division wraps. Shifts by the width or more shift everything out. Floats round to nearest even, and
conversion to an integer truncates, saturates and turns NaN into 0.
"""

import math
import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import cast

from kern2hw.ir.opcodes import FLOAT, Opcode
from kern2hw.ir.ops import Attribute

# By width: the struct code, the precision and the minimum exponent.
_FLOAT_FORMATS = {16: ("<e", 11, -14), 32: ("<f", 24, -126), 64: ("<d", 53, -1022)}


def make_mask(width: int) -> int:
    return (1 << width) - 1


def ceil_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def to_signed(value: int, width: int) -> int:
    return value - (value >> (width - 1) << width)


def decode_float(bits: int, width: int) -> float:
    return struct.unpack(_FLOAT_FORMATS[width][0], bits.to_bytes(width // 8, "little"))[0]


def encode_float(value: float | Fraction | int, width: int) -> int:
    """Return the bits of the `width`-bit float nearest to `value`, with a single rounding."""
    code, precision, min_exponent = _FLOAT_FORMATS[width]
    sign = -1.0 if value < 0 else 1.0
    try:
        if not isinstance(value, float):
            exact = abs(Fraction(value))
            exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
            exponent -= exact < Fraction(2) ** exponent
            ulp_exponent = max(exponent, min_exponent) - precision + 1
            value = sign * math.ldexp(round(exact / Fraction(2) ** ulp_exponent), ulp_exponent)
        packed = struct.pack(code, value)
    except OverflowError:
        packed = struct.pack(code, sign * math.inf)
    return int.from_bytes(packed, "little")


def _divide_floats(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _compute_fma(a: float, b: float, c: float) -> float | Fraction:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    return Fraction(a) * Fraction(b) + Fraction(c) if math.isfinite(c) else c


# Double rounding is exact for these operations: a double has more than twice the precision of a float.
_FLOAT_ARITHMETIC: dict[Opcode, Callable[..., float | Fraction]] = {
    Opcode.FADD: lambda a, b: a + b,
    Opcode.FSUB: lambda a, b: a - b,
    Opcode.FMUL: lambda a, b: a * b,
    Opcode.FDIV: _divide_floats,
    Opcode.FSQRT: lambda a: math.nan if a < 0 else math.sqrt(a),
    Opcode.FMA: _compute_fma,
    Opcode.FMAD: _compute_fma,
    Opcode.FCONVERT: lambda a: a,
}


def _evaluate_float(kind: Opcode, values: Sequence[int], source: int, width: int) -> int:
    if kind in (Opcode.SITOFP, Opcode.UITOFP):
        return encode_float(to_signed(values[0], source) if kind is Opcode.SITOFP else values[0], width)
    floats = [decode_float(v, source) for v in values]
    if kind in _FLOAT_ARITHMETIC:
        return encode_float(_FLOAT_ARITHMETIC[kind](*floats), width)
    if kind in (Opcode.FPTOSI, Opcode.FPTOUI):
        low = -(1 << (width - 1)) if kind is Opcode.FPTOSI else 0
        return 0 if math.isnan(floats[0]) else int(min(max(floats[0], low), low + make_mask(width)))
    a, b = floats
    return int({Opcode.FEQ: a == b, Opcode.FLT: a < b, Opcode.FLE: a <= b}[kind])


def _divide_signed(a: int, b: int, width: int) -> int:
    a, b = to_signed(a, width), to_signed(b, width)
    magnitude = abs(a) // abs(b) if b else -1
    return -magnitude if (a < 0) != (b < 0) else magnitude


_BINARY: dict[Opcode, Callable[[int, int, int], int]] = {
    Opcode.ADD: lambda a, b, w: a + b,
    Opcode.SUB: lambda a, b, w: a - b,
    Opcode.MUL: lambda a, b, w: a * b,
    Opcode.UMUL: lambda a, b, w: a * b,
    Opcode.UDIV: lambda a, b, w: a // b if b else -1,
    Opcode.UREM: lambda a, b, w: a % b if b else a,
    Opcode.SDIV: _divide_signed,
    Opcode.SREM: lambda a, b, w: a - _divide_signed(a, b, w) * b,
    Opcode.AND: lambda a, b, w: a & b,
    Opcode.OR: lambda a, b, w: a | b,
    Opcode.XOR: lambda a, b, w: a ^ b,
    Opcode.SHL: lambda a, b, w: a << min(b, w),
    Opcode.LSHR: lambda a, b, w: a >> min(b, w),
    Opcode.ASHR: lambda a, b, w: to_signed(a, w) >> min(b, w),
    Opcode.EQ: lambda a, b, w: int(a == b),
    Opcode.ULT: lambda a, b, w: int(a < b),
    Opcode.SLT: lambda a, b, w: int(to_signed(a, w) < to_signed(b, w)),
}

EVALUABLE = frozenset(
    {
        *_BINARY,
        *FLOAT,
        Opcode.NOT,
        Opcode.CLZ,
        Opcode.SELECT,
        Opcode.SLICE,
        Opcode.CONCAT,
        Opcode.SEXT,
        Opcode.SMUL,
        Opcode.LOOKUP,
        Opcode.PARITY,
    }
)


def evaluate_op(
    kind: Opcode, values: Sequence[int], widths: Sequence[int], width: int, attribute: Attribute = None
) -> int:
    """Return the result of an `EVALUABLE` operation whose operands have `values` and `widths`."""
    if kind in _BINARY:
        result = _BINARY[kind](values[0], values[1], widths[0])
    elif kind is Opcode.SLICE:
        result = values[0] >> cast("int", attribute)
    elif kind is Opcode.CONCAT:
        result = 0
        for value, part in zip(reversed(values), reversed(widths), strict=True):
            result = result << part | value
    elif kind is Opcode.SELECT:
        result = values[1] if values[0] else values[2]
    elif kind is Opcode.SEXT:
        result = to_signed(values[0], widths[0])
    elif kind is Opcode.NOT:
        result = ~values[0]
    elif kind is Opcode.SMUL:
        result = to_signed(values[0], widths[0]) * to_signed(values[1], widths[1])
    elif kind is Opcode.PARITY:
        result = sum(
            (values[0] & row).bit_count() % 2 << k for k, row in enumerate(cast("tuple[int, ...]", attribute))
        )
    elif kind is Opcode.LOOKUP:
        table = cast("tuple[int, ...]", attribute)
        result = table[values[0]] if values[0] < len(table) else 0
    elif kind is Opcode.CLZ:
        result = widths[0] - values[0].bit_length()
    else:
        result = _evaluate_float(kind, values, widths[0], width)
    return result & make_mask(width)
