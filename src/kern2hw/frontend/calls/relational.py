"""Relational built-ins: float comparison and classification, `any`, `all`, `select` and `bitselect`."""

from collections.abc import Callable

from kern2hw.frontend import operators, values
from kern2hw.frontend.calls.call_site import CallSite, Handler
from kern2hw.frontend.conversions import convert_operand, to_condition
from kern2hw.frontend.operators import emit_compare
from kern2hw.frontend.tree import Expr, apply_lanewise, make_apply
from kern2hw.frontend.types import BOOL, INT, FloatType, IntType, VectorType, get_element_type, get_lane_count
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op

_EXPONENT_BITS = {16: 5, 32: 8, 64: 11}
_COMPARISONS = {"isequal": "==", "isnotequal": "!=", "isgreater": ">", "isgreaterequal": ">=",
                "isless": "<", "islessequal": "<="}  # fmt: skip


def _extract_fraction(b: Builder, x: Op) -> Op:
    return b.slice(x, 0, x.width - 1 - _EXPONENT_BITS[x.width])


def _emit_exponent_equals(b: Builder, x: Op, value: int) -> Op:
    bits = _EXPONENT_BITS[x.width]
    return b.binary(Opcode.EQ, b.slice(x, x.width - 1 - bits, bits), value)


def _emit_is_nan(b: Builder, x: Op) -> Op:
    return b.all_of(
        _emit_exponent_equals(b, x, -1), b.invert(b.binary(Opcode.EQ, _extract_fraction(b, x), 0))
    )


def _make_predicate_handler(count: int, test: Callable[..., Op]) -> Handler:
    return lambda site: operators.make_predicate(site.loc, site.get_float_arguments(count)[0], test)


def _check_comparison(site: CallSite) -> Expr:
    operands, ctype = site.get_float_arguments(2)
    return operators.make_predicate(
        site.loc, operands, lambda b, x, y: emit_compare(b, _COMPARISONS[site.name], ctype, x, y)
    )


def _check_any_all(site: CallSite) -> Expr:
    operands, _ = site.get_integer_arguments(1)
    combine = Opcode.OR if site.name == "any" else Opcode.AND
    reduced = make_apply(
        BOOL, site.loc, operands, lambda b, v: (b.emit_tree(combine, [values.extract_sign(b, x) for x in v]),)
    )
    return convert_operand(reduced, INT)


def _check_select(site: CallSite) -> Expr:
    *choices, condition = site.get_arguments(3)
    ctype = site.resolve_generic_type(choices)
    if_false, if_true = (convert_operand(choice, ctype) for choice in choices)
    if isinstance(get_element_type(condition.type), FloatType) or get_lane_count(
        condition.type
    ) != get_lane_count(ctype):
        raise site.make_overload_error()
    if isinstance(ctype, VectorType):
        return operators.select_lanes(condition, if_true, if_false, site.loc)
    if not isinstance(condition.type, IntType):
        raise site.make_overload_error()
    return apply_lanewise(ctype, site.loc, [to_condition(condition), if_true, if_false], Builder.select)


def _check_bitselect(site: CallSite) -> Expr:
    def emit_lane(b: Builder, x: Op, y: Op, mask: Op) -> Op:
        return b.binary(Opcode.OR, b.binary(Opcode.AND, x, b.invert(mask)), b.binary(Opcode.AND, y, mask))

    ctype = site.resolve_generic_type(site.get_arguments(3))
    return apply_lanewise(
        ctype, site.loc, [convert_operand(operand, ctype) for operand in site.operands], emit_lane
    )


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_COMPARISONS, _check_comparison),
    "islessgreater": _make_predicate_handler(
        2, lambda b, x, y: b.any_of(b.binary(Opcode.FLT, x, y), b.binary(Opcode.FLT, y, x))
    ),
    "isordered": _make_predicate_handler(
        2, lambda b, x, y: b.invert(b.any_of(_emit_is_nan(b, x), _emit_is_nan(b, y)))
    ),
    "isunordered": _make_predicate_handler(
        2, lambda b, x, y: b.any_of(_emit_is_nan(b, x), _emit_is_nan(b, y))
    ),
    "isnan": _make_predicate_handler(1, _emit_is_nan),
    "isinf": _make_predicate_handler(
        1,
        lambda b, x: b.all_of(
            _emit_exponent_equals(b, x, -1), b.binary(Opcode.EQ, _extract_fraction(b, x), 0)
        ),
    ),
    "isfinite": _make_predicate_handler(1, lambda b, x: b.invert(_emit_exponent_equals(b, x, -1))),
    "isnormal": _make_predicate_handler(
        1, lambda b, x: b.invert(b.any_of(_emit_exponent_equals(b, x, -1), _emit_exponent_equals(b, x, 0)))
    ),
    "signbit": _make_predicate_handler(1, values.extract_sign),
    "any": _check_any_all,
    "all": _check_any_all,
    "select": _check_select,
    "bitselect": _check_bitselect,
}
