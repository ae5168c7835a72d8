"""The typing rules and semantics of C's operators, on scalars, vectors and pointers."""

from collections.abc import Callable

from kern2hw.errors import CompileError, Location
from kern2hw.frontend import tree, values
from kern2hw.frontend.conversions import (
    cast_explicitly,
    convert_implicitly,
    convert_operand,
    is_null,
    reinterpret_type,
    to_condition,
)
from kern2hw.frontend.tree import Expr, Literal, apply_lanewise, make_apply
from kern2hw.frontend.types import (
    BOOL,
    INT,
    LONG,
    VOID,
    FloatType,
    IntType,
    PointerType,
    ScalarType,
    Type,
    VectorType,
    get_common_type,
    get_element_type,
    get_integer_type,
    promote_integer,
)
from kern2hw.frontend.values import Value
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op

# The IR operation for signed, unsigned and float operands.
_ARITHMETIC = {
    "+": (Opcode.ADD, Opcode.ADD, Opcode.FADD),
    "-": (Opcode.SUB, Opcode.SUB, Opcode.FSUB),
    "*": (Opcode.MUL, Opcode.MUL, Opcode.FMUL),
    "/": (Opcode.SDIV, Opcode.UDIV, Opcode.FDIV),
    "%": (Opcode.SREM, Opcode.UREM, None),
    "&": (Opcode.AND, Opcode.AND, None),
    "|": (Opcode.OR, Opcode.OR, None),
    "^": (Opcode.XOR, Opcode.XOR, None),
}
_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=")


def _make_operand_error(operator: str, loc: Location, *operands: Expr) -> CompileError:
    types = " and ".join(f"'{operand.type}'" for operand in operands)
    return CompileError(f"'{operator}' cannot be applied to {types}", loc)


def convert_to_common_type(operator: str, left: Expr, right: Expr, loc: Location) -> tuple[Expr, Expr]:
    """Apply the usual arithmetic conversions. A scalar is broadcast if the other operand is a vector."""
    first, second = left.type, right.type
    if isinstance(first, ScalarType) and isinstance(second, ScalarType):
        common: Type = get_common_type(first, second)
    else:
        common, other = (first, second) if isinstance(first, VectorType) else (second, first)
        if not isinstance(common, VectorType):
            raise _make_operand_error(operator, loc, left, right)
        allowed = ScalarType if isinstance(common.element, FloatType) else IntType
        if other != common and not isinstance(other, allowed):
            raise _make_operand_error(operator, loc, left, right)
    return convert_operand(left, common), convert_operand(right, common)


def make_predicate(loc: Location, operands: list[Expr], test: Callable[..., Op]) -> Expr:
    """Apply `test` to each lane. The result is 1 or 0 for scalars, and all ones or 0 for vectors."""
    ctype = operands[0].type
    if not isinstance(ctype, VectorType):
        return apply_lanewise(INT, loc, operands, lambda b, *lane: b.resize(test(b, *lane), INT.bits))
    bits = ctype.element.bits
    result = VectorType(get_integer_type(bits, True), ctype.count)
    return apply_lanewise(result, loc, operands, lambda b, *lane: b.resize(test(b, *lane), bits, signed=True))


def emit_compare(b: Builder, operator: str, ctype: Type, x: Op, y: Op) -> Op:
    if operator in ("==", "!="):
        equal = b.binary(Opcode.FEQ if isinstance(ctype, FloatType) else Opcode.EQ, x, y)
        return equal if operator == "==" else b.invert(equal)
    if operator[0] == ">":
        x, y = y, x
    if isinstance(ctype, IntType):
        return (
            b.invert(values.emit_less_than(b, ctype, y, x))
            if "=" in operator
            else values.emit_less_than(b, ctype, x, y)
        )
    return b.binary(Opcode.FLE if "=" in operator else Opcode.FLT, x, y)


def check_binary(operator: str, left: Expr, right: Expr, loc: Location, *, contract: bool = False) -> Expr:
    if operator in ("&&", "||"):
        return _check_logical(operator, left, right, loc)
    if isinstance(left.type, PointerType) or isinstance(right.type, PointerType):
        return _check_pointer_operator(operator, left, right, loc)
    if operator in ("<<", ">>"):
        return _check_shift(operator, left, right, loc)
    x, y = convert_to_common_type(operator, left, right, loc)
    element = get_element_type(x.type)
    if operator in _COMPARISONS:
        return make_predicate(loc, [x, y], lambda b, p, q: emit_compare(b, operator, element, p, q))
    opcode = _ARITHMETIC[operator][not element.signed if isinstance(element, IntType) else 2]
    if opcode is None:
        raise _make_operand_error(operator, loc, left, right)
    if contract and opcode in (Opcode.FADD, Opcode.FSUB) and (fused := _try_contract(operator, x, y, loc)):
        return fused
    return apply_lanewise(
        x.type, loc, [x, y], lambda b, p, q: b.binary(opcode, p, q), is_product=opcode is Opcode.FMUL
    )


def make_multiply_add(opcode: Opcode, loc: Location, operands: list[Expr]) -> Expr:
    return apply_lanewise(
        operands[0].type, loc, operands, lambda b, *lane: b.emit_pure(opcode, lane, lane[0].width)
    )


def _try_contract(operator: str, left: Expr, right: Expr, loc: Location) -> Expr | None:
    def apply_sign(operand: Expr) -> Expr:
        return check_unary(operator, operand, loc)

    if isinstance(left, tree.Apply) and left.is_product:
        return make_multiply_add(Opcode.FMAD, loc, [*left.operands, apply_sign(right)])
    if isinstance(right, tree.Apply) and right.is_product:
        return make_multiply_add(Opcode.FMAD, loc, [apply_sign(right.operands[0]), right.operands[1], left])
    return None


def _check_shift(operator: str, left: Expr, right: Expr, loc: Location) -> Expr:
    ctype = promote_integer(left.type) if isinstance(left.type, ScalarType) else left.type
    element = get_element_type(ctype)
    shapes_match = isinstance(right.type, IntType) or len(right.type.parts) == len(ctype.parts)
    if not (
        shapes_match and isinstance(element, IntType) and isinstance(get_element_type(right.type), IntType)
    ):
        raise _make_operand_error(operator, loc, left, right)
    shift = Opcode.SHL if operator == "<<" else Opcode.ASHR if element.signed else Opcode.LSHR
    count_bits = element.bits.bit_length() - 1  # OpenCL uses the count modulo the width

    def emit_shift(b: Builder, value: Value, counts: Value) -> Value:
        if not element.exact:
            counts = tuple(b.resize(count, count_bits) for count in counts)
        return tuple(b.binary(shift, lane, counts[k % len(counts)]) for k, lane in enumerate(value))

    return make_apply(ctype, loc, [convert_implicitly(left, ctype), right], emit_shift)


def _check_logical(operator: str, left: Expr, right: Expr, loc: Location) -> Expr:
    if isinstance(left.type, VectorType) or isinstance(right.type, VectorType):
        x, y = convert_to_common_type(operator, left, right, loc)
        element, dual = get_element_type(x.type), Opcode.OR if operator == "&&" else Opcode.AND
        return make_predicate(
            loc,
            [x, y],
            lambda b, *lane: b.invert(b.emit_tree(dual, [values.emit_is_zero(b, element, v) for v in lane])),
        )
    short_circuit_value = tree.make_integer(BOOL, loc, operator == "||")
    if_true, if_false = (
        (to_condition(right), short_circuit_value)
        if operator == "&&"
        else (short_circuit_value, to_condition(right))
    )
    return convert_implicitly(_make_conditional(to_condition(left), if_true, if_false, loc), INT)


def _make_conditional(condition: Expr, if_true: Expr, if_false: Expr, loc: Location) -> Expr:
    if isinstance(condition, Literal):
        chosen = if_true if condition.integer else if_false
        return reinterpret_type(chosen, chosen.type)  # no longer an lvalue
    return tree.Conditional(if_true.type, loc, condition, if_true, if_false)


def check_conditional(condition: Expr, if_true: Expr, if_false: Expr, loc: Location) -> Expr:
    if isinstance(condition.type, VectorType):
        if_true, if_false = convert_to_common_type("?:", if_true, if_false, loc)
        if isinstance(if_true.type, ScalarType):
            ctype = VectorType(if_true.type, condition.type.count)
            if_true, if_false = convert_implicitly(if_true, ctype), convert_implicitly(if_false, ctype)
        if len(if_true.type.parts) != condition.type.count or isinstance(condition.type.element, FloatType):
            raise _make_operand_error("?:", loc, condition, if_true)
        return select_lanes(condition, if_true, if_false, loc)
    first, second = if_true.type, if_false.type
    if first is VOID or second is VOID:
        if_true, if_false = cast_explicitly(if_true, VOID, loc), cast_explicitly(if_false, VOID, loc)
    elif isinstance(first, PointerType) or isinstance(second, PointerType):
        if_true, if_false = _convert_to_common_pointer("?:", if_true, if_false, loc)
    elif first != second or isinstance(first, ScalarType):
        if_true, if_false = convert_to_common_type("?:", if_true, if_false, loc)
    return _make_conditional(to_condition(condition), if_true, if_false, loc)


def select_lanes(condition: Expr, if_true: Expr, if_false: Expr, loc: Location) -> Expr:
    """Select each lane by the most significant bit of the same lane of `condition`."""
    operands = [condition, if_true, if_false]
    return apply_lanewise(
        if_true.type, loc, operands, lambda b, c, x, y: b.select(values.extract_sign(b, c), x, y)
    )


def _convert_to_common_pointer(operator: str, left: Expr, right: Expr, loc: Location) -> tuple[Expr, Expr]:
    pointers = [
        side.type for side in sorted((left, right), key=is_null) if isinstance(side.type, PointerType)
    ]
    if len(pointers) == 1 and not (is_null(left) or is_null(right)):
        raise _make_operand_error(operator, loc, left, right)
    common = PointerType(pointers[0].target, pointers[0].qualifiers | pointers[-1].qualifiers)
    return convert_implicitly(left, common), convert_implicitly(right, common)


def _check_pointer_operator(operator: str, left: Expr, right: Expr, loc: Location) -> Expr:
    if operator in _COMPARISONS:

        def emit_test(b: Builder, p: Value, q: Value) -> Value:
            if operator not in ("==", "!="):
                return (emit_compare(b, operator, LONG, p[1], q[1]),)
            same = values.emit_pointers_equal(b, p, q)
            return (same if operator == "==" else b.invert(same),)

        return convert_implicitly(
            make_apply(BOOL, loc, [*_convert_to_common_pointer(operator, left, right, loc)], emit_test), INT
        )
    pointer, other = (right, left) if operator == "+" and isinstance(left.type, IntType) else (left, right)
    if operator not in ("+", "-") or not isinstance(ctype := pointer.type, PointerType):
        raise _make_operand_error(operator, loc, left, right)
    if not ctype.target.complete and ctype.target is not VOID:
        raise CompileError(f"cannot index a pointer to the incomplete type '{ctype.target}'", loc)
    size = ctype.target.size
    if isinstance(other.type, IntType):
        signed, step = other.type.signed, Opcode.ADD if operator == "+" else Opcode.SUB
        return make_apply(
            ctype,
            loc,
            [pointer, other],
            lambda b, p, i: values.index_pointer(b, p, i[0], size, signed=signed, opcode=step),
        )
    if (
        operator != "-"
        or not isinstance(other.type, PointerType)
        or other.type.target != ctype.target
        or not size
    ):
        raise _make_operand_error(operator, loc, left, right)
    divide = (Opcode.SDIV, size) if size & (size - 1) else (Opcode.ASHR, size.bit_length() - 1)
    return make_apply(
        LONG,
        loc,
        [left, right],
        lambda b, p, q: (b.binary(divide[0], b.binary(Opcode.SUB, p[1], q[1]), divide[1]),),
    )


def check_unary(operator: str, operand: Expr, loc: Location) -> Expr:
    element = get_element_type(operand.type)
    if operator == "!":
        if isinstance(operand.type, VectorType):
            return make_predicate(loc, [operand], lambda b, x: values.emit_is_zero(b, element, x))
        return make_predicate(loc, [to_condition(operand)], Builder.invert)
    if not isinstance(element, IntType if operator == "~" else ScalarType):
        raise _make_operand_error(operator, loc, operand)
    if isinstance(operand.type, ScalarType):
        operand = convert_implicitly(operand, promote_integer(operand.type))
    if operator == "+":
        return reinterpret_type(operand, operand.type)
    if operator == "~":
        return apply_lanewise(operand.type, loc, [operand], Builder.invert)
    if isinstance(element, FloatType):
        return apply_lanewise(operand.type, loc, [operand], values.negate_float)
    return apply_lanewise(
        operand.type, loc, [operand], lambda b, x: b.binary(Opcode.SUB, b.const(0, x.width), x)
    )
