"""The integer functions."""

from collections.abc import Callable

from kern2hw.frontend import values
from kern2hw.frontend.calls import floats
from kern2hw.frontend.calls.call_site import CallSite, Handler
from kern2hw.frontend.conversions import convert_implicitly
from kern2hw.frontend.tree import Expr, apply_lanewise
from kern2hw.frontend.types import (
    IntType,
    get_element_type,
    get_integer_type,
    get_lane_count,
    make_exact_integer,
    make_lane_type,
    promote_integer,
)
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op


def _emit_min(b: Builder, ctype: IntType, x: Op, y: Op) -> Op:
    return b.select(values.emit_less_than(b, ctype, y, x), y, x)


def _emit_max(b: Builder, ctype: IntType, x: Op, y: Op) -> Op:
    return b.select(values.emit_less_than(b, ctype, x, y), y, x)


def _emit_abs(b: Builder, ctype: IntType, x: Op) -> Op:
    return (
        b.select(values.extract_sign(b, x), b.binary(Opcode.SUB, b.const(0, x.width), x), x)
        if ctype.signed
        else x
    )


def _emit_abs_diff(b: Builder, ctype: IntType, x: Op, y: Op) -> Op:
    return b.select(
        values.emit_less_than(b, ctype, x, y), b.binary(Opcode.SUB, y, x), b.binary(Opcode.SUB, x, y)
    )


def _emit_widened(b: Builder, ctype: IntType, operation: Opcode, width: int, x: Op, y: Op) -> Op:
    return b.binary(
        operation, b.resize(x, width, signed=ctype.signed), b.resize(y, width, signed=ctype.signed)
    )


def _emit_average(b: Builder, ctype: IntType, x: Op, y: Op, carry: int = 0) -> Op:
    return b.slice(
        b.binary(Opcode.ADD, _emit_widened(b, ctype, Opcode.ADD, ctype.bits + 1, x, y), carry), 1, ctype.bits
    )


def _emit_saturating(b: Builder, ctype: IntType, operation: Opcode, x: Op, y: Op) -> Op:
    exact = _emit_widened(b, ctype, operation, ctype.bits + 1, x, y)
    top_bit, result = values.extract_sign(b, exact), b.slice(exact, 0, ctype.bits)
    min_value, max_value = b.const(ctype.min_value, ctype.bits), b.const(ctype.max_value, ctype.bits)
    if not ctype.signed:
        return b.select(top_bit, max_value if operation is Opcode.ADD else min_value, result)
    return b.select(
        b.binary(Opcode.XOR, top_bit, values.extract_sign(b, result)),
        b.select(top_bit, min_value, max_value),
        result,
    )


def _emit_mul_hi(b: Builder, ctype: IntType, x: Op, y: Op) -> Op:
    return b.slice(_emit_widened(b, ctype, Opcode.MUL, 2 * ctype.bits, x, y), ctype.bits, ctype.bits)


def _emit_mad_sat(b: Builder, ctype: IntType, x: Op, y: Op, z: Op) -> Op:
    exact = _emit_widened(
        b, ctype, Opcode.ADD, 2 * ctype.bits, _emit_widened(b, ctype, Opcode.MUL, 2 * ctype.bits, x, y), z
    )
    return values.emit_saturate(b, exact, make_exact_integer(exact.width, ctype.signed), ctype)


def _emit_mul24(b: Builder, ctype: IntType, x: Op, y: Op) -> Op:
    """Emit a full-width product, as CPUs and current GPUs do: real kernels pass operands over 24 bits."""
    return b.binary(Opcode.MUL, x, y)


def _emit_rotate(b: Builder, ctype: IntType, x: Op, count: Op) -> Op:
    if ctype.bits & (ctype.bits - 1):
        count = b.binary(Opcode.UREM, count, ctype.bits)
    count = b.resize(count, (ctype.bits - 1).bit_length() or 1)
    for stage in range(count.width if count.constant is None else 1):
        distance = (1 << stage if count.constant is None else count.constant) % ctype.bits
        rotated = b.concat(b.slice(x, ctype.bits - distance, distance), b.slice(x, 0, ctype.bits - distance))
        x = b.select(b.slice(count, stage, 1), rotated, x) if count.constant is None else rotated
    return x


def _emit_popcount(b: Builder, ctype: IntType, x: Op) -> Op:
    def count_bits(low: int, width: int) -> Op:
        if width == 1:
            return b.slice(x, low, 1)
        halves = count_bits(low, width // 2), count_bits(low + width // 2, width - width // 2)
        return b.binary(Opcode.ADD, *(b.resize(half, width.bit_length()) for half in halves))

    return b.resize(count_bits(0, ctype.bits), ctype.bits)


def _emit_clz(b: Builder, ctype: IntType, x: Op) -> Op:
    return b.emit_pure(Opcode.CLZ, (x,), ctype.bits)


def _make_handler(
    arity: int, emit: Callable[..., Op], get_result_type: Callable[[IntType], IntType] = lambda ctype: ctype
) -> Handler:
    def check_call(site: CallSite) -> Expr:
        operands, ctype = site.get_integer_arguments(arity)
        result_type = make_lane_type(get_result_type(ctype), get_lane_count(operands[0].type))
        return apply_lanewise(result_type, site.loc, operands, lambda b, *lane: emit(b, ctype, *lane))

    return check_call


def _to_unsigned(ctype: IntType) -> IntType:
    return (make_exact_integer if ctype.exact else get_integer_type)(ctype.bits, False)


def _add_float_overload(handler: Handler) -> Handler:
    return lambda site: (floats.check_library_call if floats.is_float_call(site) else handler)(site)


def _add_integer_promotion(handler: Handler) -> Handler:
    """Wrap `handler` to apply integer promotion first, for built-ins that have only 32-bit overloads."""

    def check_call(site: CallSite) -> Expr:
        site.operands = [
            convert_implicitly(x, promote_integer(x.type)) if isinstance(x.type, IntType) else x
            for x in site.operands
        ]
        return handler(site)

    return check_call


def _check_upsample(site: CallSite) -> Expr:
    high, low = site.get_arguments(2)
    ctype, lanes = get_element_type(high.type), get_lane_count(high.type)
    if not isinstance(ctype, IntType) or not 8 <= ctype.bits <= 32:
        raise site.make_overload_error()
    operands = [convert_implicitly(low, make_lane_type(_to_unsigned(ctype), lanes)), high]
    return apply_lanewise(
        make_lane_type(get_integer_type(2 * ctype.bits, ctype.signed), lanes),
        site.loc,
        operands,
        Builder.concat,
    )


HANDLERS: dict[str, Handler] = {
    "min": _add_float_overload(_make_handler(2, _emit_min)),
    "max": _add_float_overload(_make_handler(2, _emit_max)),
    "clamp": _add_float_overload(
        _make_handler(
            3, lambda b, ctype, x, low, high: _emit_min(b, ctype, _emit_max(b, ctype, x, low), high)
        )
    ),
    "abs": _make_handler(1, _emit_abs, _to_unsigned),
    "abs_diff": _make_handler(2, _emit_abs_diff, _to_unsigned),
    "add_sat": _make_handler(2, lambda b, ctype, x, y: _emit_saturating(b, ctype, Opcode.ADD, x, y)),
    "sub_sat": _make_handler(2, lambda b, ctype, x, y: _emit_saturating(b, ctype, Opcode.SUB, x, y)),
    "hadd": _make_handler(2, _emit_average),
    "rhadd": _make_handler(2, lambda b, ctype, x, y: _emit_average(b, ctype, x, y, 1)),
    "mul_hi": _make_handler(2, _emit_mul_hi),
    "mad_hi": _make_handler(
        3, lambda b, ctype, x, y, z: b.binary(Opcode.ADD, _emit_mul_hi(b, ctype, x, y), z)
    ),
    "mad_sat": _make_handler(3, _emit_mad_sat),
    "mul24": _add_integer_promotion(_make_handler(2, _emit_mul24)),
    "mad24": _add_integer_promotion(
        _make_handler(3, lambda b, ctype, x, y, z: b.binary(Opcode.ADD, _emit_mul24(b, ctype, x, y), z))
    ),
    "rotate": _make_handler(2, _emit_rotate),
    "popcount": _make_handler(1, _emit_popcount),
    "clz": _make_handler(1, _emit_clz),
    "__builtin_clz": _make_handler(1, _emit_clz),
    "upsample": _check_upsample,
}
