"""Lowers multiplication and division to adders and DSP blocks."""

from kern2hw.ir.opcodes import UNSIGNED_DIVISIONS, Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.semantics import to_signed
from kern2hw.passes.scalar.simplify import Simplifier

DSP_BITS = 18
_MAX_ADDERS_PER_DSP = 2  # a multiplication by a constant that needs more uses DSP blocks
_MIN_DSP_BITS = 4  # a narrower operand is cheaper as rows of adders


def _encode_signed_digits(value: int) -> list[tuple[int, int]]:
    """Return the canonical signed digits of `value`, as (bit position, +1 or -1)."""
    digits, position = [], 0
    while value:
        if value & 1:
            digit = 2 - (value & 3)
            digits.append((position, digit))
            value -= digit
        value, position = value >> 1, position + 1
    return digits


def _split_operand(b: Simplifier, value: Op, *, with_sign: bool) -> list[tuple[int, Op]]:
    """Split `value` into DSP-sized (bit position, limb) pairs. Lower signed limbs get a zero sign bit."""
    value_range = b.get_signed_range(value) if with_sign else b.get_unsigned_range(value)
    bits = min(value_range.bits + (with_sign and value_range.low >= 0), value.width)
    limbs, low, size = [], 0, DSP_BITS - with_sign
    while bits - low > DSP_BITS:
        limbs.append((low, b.resize(b.slice(value, low, size), DSP_BITS)))
        low += size
    return [*limbs, (low, b.slice(value, low, bits - low))]


def _tile_product(b: Simplifier, x: Op, y: Op, *, with_sign: bool) -> list[tuple[int, Op, Op]]:
    x_limbs, y_limbs = (_split_operand(b, value, with_sign=with_sign) for value in (x, y))
    return [(i + j, p, q) for i, p in x_limbs for j, q in y_limbs if i + j < x.width]


def _count_multipliers(tiles: list[tuple[int, Op, Op]]) -> int:
    return sum(min(p.width, q.width) >= _MIN_DSP_BITS for _, p, q in tiles)


def lower_multiplication(b: Simplifier, x: Op, y: Op) -> Op | None:
    """Emit `x * y` at `x.width`. Return None if a constant `y` needs DSPs and `b.multipliers` is off."""
    width = x.width
    tilings = {sign: _tile_product(b, x, y, with_sign=sign) for sign in (False, True)}
    with_sign = min(tilings, key=lambda sign: (len(tilings[sign]), _count_multipliers(tilings[sign])))
    tiles = tilings[with_sign]
    if y.opcode is Opcode.CONST:
        digits = [
            (shift, sign) for shift, sign in _encode_signed_digits(to_signed(y.value, width)) if shift < width
        ]
        if len(digits) - 1 <= _MAX_ADDERS_PER_DSP * len(tiles):
            sums = [
                [b.binary(Opcode.SHL, x, shift) for shift, sign in digits if sign == term_sign]
                for term_sign in (1, -1)
            ]
            return b.binary(
                Opcode.SUB, *(b.emit_tree(Opcode.ADD, terms or [b.const(0, width)]) for terms in sums)
            )
        if not getattr(b, "multipliers", True):
            return None
    products = []
    for shift, p, q in tiles:
        product_bits = min(width - shift, p.width + q.width)
        p, q = sorted((b.slice(v, 0, min(v.width, product_bits)) for v in (p, q)), key=lambda v: -v.width)
        if q.width < _MIN_DSP_BITS:
            product = _emit_shift_add(b, b.resize(p, product_bits, signed=with_sign), q, with_sign=with_sign)
        else:
            product = b.emit_pure(Opcode.SMUL if with_sign else Opcode.UMUL, [p, q], product_bits)
        products.append(b.binary(Opcode.SHL, b.resize(product, width, signed=with_sign), shift))
    return b.emit_tree(Opcode.ADD, products)


def _emit_shift_add(b: Simplifier, x: Op, y: Op, *, with_sign: bool) -> Op:
    total = zero = b.const(0, x.width)
    for bit in range(y.width):
        row = b.select(b.slice(y, bit, 1), b.binary(Opcode.SHL, x, bit), zero)
        total = b.binary(Opcode.SUB if with_sign and bit == y.width - 1 else Opcode.ADD, total, row)
    return total


def lower_division(b: Simplifier, kind: Opcode, x: Op, y: Op) -> Op:
    """Emit a udiv, urem, sdiv or srem. A quotient and a remainder of the same operands share one divider."""
    if kind in (Opcode.UDIV, Opcode.UREM):
        return _divide_unsigned(b, x, y)[kind is Opcode.UREM]
    signs = [b.binary(Opcode.SLT, value, 0) for value in (x, y)]
    magnitudes = []
    for value, sign in zip((x, y), signs, strict=True):
        bits = min(b.get_signed_range(value).bits, value.width)
        magnitudes.append(b.resize(_negate_if(b, sign, b.slice(value, 0, bits)), value.width))
    result = b.binary(UNSIGNED_DIVISIONS[kind], *magnitudes)
    return _negate_if(b, signs[0] if kind is Opcode.SREM else b.binary(Opcode.XOR, *signs), result)


def _negate_if(b: Simplifier, condition: Op, value: Op) -> Op:
    flipped = b.binary(Opcode.XOR, value, b.resize(condition, value.width, signed=True))
    return b.binary(Opcode.ADD, flipped, b.resize(condition, value.width))


def _divide_unsigned(b: Simplifier, x: Op, y: Op) -> tuple[Op, Op]:
    width, bits, divisor = x.width, max(b.get_unsigned_range(x).bits, 1), b.get_unsigned_range(y)
    if y.constant and b.get_unsigned_range(x).high < 2 * y.value:  # as in `(head + 1) % SIZE`
        low, is_below = y.value.bit_length(), b.binary(Opcode.ULT, x, y)
        remainder = b.select(is_below, b.slice(x, 0, low), b.binary(Opcode.SUB, b.slice(x, 0, low), y.value))
        return b.resize(b.invert(is_below), width), b.resize(remainder, width)
    if y.constant:
        # The smallest shift at which a rounded-up reciprocal is exact for every dividend.
        shift = next(s for s in range(bits, 2 * width + 2) if (-(1 << s) % y.value) << bits <= 1 << s)
        reciprocal = -(-(1 << shift) // y.value)
        product_width = max(bits + reciprocal.bit_length(), shift + 1)
        product = b.binary(Opcode.MUL, b.resize(x, product_width), reciprocal)
        quotient = b.resize(b.slice(product, shift, product_width - shift), width)
        low = min(y.value.bit_length(), width)
        low_remainder = b.binary(
            Opcode.SUB, b.slice(x, 0, low), b.binary(Opcode.MUL, b.slice(quotient, 0, low), y.value)
        )
        return quotient, b.resize(low_remainder, width)

    remainder, digits = b.const(0, 0), []
    for position in reversed(range(bits)):
        remainder = b.concat(b.slice(x, position, 1), remainder)
        size = remainder.width
        difference = b.binary(
            Opcode.SUB, b.resize(remainder, size + 1), b.resize(b.resize(y, size), size + 1)
        )
        divisor_fits = b.binary(Opcode.EQ, b.slice(y, size, width - size), 0) if size < width else b.true
        digits.append(b.all_of(divisor_fits, b.invert(b.slice(difference, size, 1))))
        remainder = b.select(digits[-1], b.slice(difference, 0, size), remainder)
        if divisor.low:  # the remainder is less than the divisor
            remainder = b.slice(remainder, 0, min(size, divisor.bits))
    by_zero = (
        b.resize(b.binary(Opcode.EQ, y, 0), width - bits, signed=True) if bits < width else b.const(0, 0)
    )
    return b.concat(*reversed(digits), by_zero), b.resize(remainder, width)
