"""Implicit conversions and casts."""

from kern2hw.errors import CompileError, Location
from kern2hw.frontend import limits, tree, values
from kern2hw.frontend.tree import Expr, Literal, apply_lanewise, make_apply
from kern2hw.frontend.types import (
    BOOL,
    INT,
    ULONG,
    VOID,
    ArrayType,
    FloatType,
    IntType,
    PipeType,
    PointerType,
    ScalarType,
    Type,
    VectorType,
    get_element_type,
)
from kern2hw.ir.attributes import Space


def take_address(lvalue: tree.LValue, target: Type, loc: Location) -> Expr:
    if lvalue.root:
        lvalue.root.address_taken = True
    return tree.Address(PointerType(target, lvalue.qualifiers), loc, lvalue)


def to_rvalue(expr: Expr) -> Expr:
    """Convert `expr` to an rvalue: arrays decay to pointers, and constant variables become their values."""
    if not isinstance(expr, tree.LValue):
        return expr
    if isinstance(expr.type, ArrayType):
        return take_address(expr, expr.type.element, expr.loc)
    if isinstance(expr, tree.Name) and isinstance(constant := expr.variable.constant_value, Literal):
        return Literal(expr.type, expr.loc, constant.bits)
    if not expr.type.complete:
        raise CompileError(f"cannot use a value of the incomplete type '{expr.type}'", expr.loc)
    if expr.type.size > limits.MAX_STRUCT_COPY_BYTES:
        raise CompileError(f"cannot copy a struct of over {limits.MAX_STRUCT_COPY_BYTES:,} bytes", expr.loc)
    return expr


def to_condition(expr: Expr) -> Expr:
    """Convert the scalar or pointer `expr` to bool."""
    ctype = expr.type
    if isinstance(ctype, PointerType):
        return make_apply(
            BOOL,
            expr.loc,
            [expr],
            lambda b, p: (b.invert(values.emit_pointers_equal(b, p, values.make_zero(b, ctype))),),
        )
    if not isinstance(ctype, ScalarType):
        hint = "; use any() or all()" * isinstance(ctype, VectorType)
        raise CompileError(f"a condition cannot be of type '{ctype}'{hint}", expr.loc)
    return convert_implicitly(expr, BOOL)


def reinterpret_type(expr: Expr, ctype: Type) -> Expr:
    """Return an rvalue with the same parts as `expr` and the type `ctype`."""
    return make_apply(ctype, expr.loc, [expr], values.emit_identity)


def convert_implicitly(expr: Expr, target: Type) -> Expr:
    """Convert `expr` to `target`, as in an assignment, an argument or a `return`."""
    source = expr.type
    if source == target:
        return expr
    if isinstance(source, ScalarType) and isinstance(target, ScalarType):
        return convert_lanes(expr, target)
    if isinstance(source, ScalarType) and isinstance(target, VectorType):
        if source == BOOL:  # true becomes -1 in every lane
            expr = make_apply(
                INT, expr.loc, [expr], lambda b, bit: (b.resize(bit[0], INT.bits, signed=True),)
            )
        return convert_operand(expr, target)
    if isinstance(source, PointerType) and target == BOOL:
        return to_condition(expr)
    if isinstance(target, PointerType) and is_null(expr):
        return Literal(target, expr.loc, (0, 0, 0))
    if isinstance(source, PointerType) and isinstance(target, PointerType):
        _check_spaces(source, target, expr.loc)
        return reinterpret_type(expr, target)
    if isinstance(target, PipeType) and source == PipeType(target.element, None):
        return reinterpret_type(expr, target)
    hint = ""
    if isinstance(source, VectorType) and isinstance(target, VectorType) and source.count == target.count:
        hint = f"; use convert_{target}()"
    raise CompileError(f"cannot convert '{source}' to '{target}'{hint}", expr.loc)


def convert_operand(expr: Expr, target: Type) -> Expr:
    """Convert an operand of an operator or a built-in. It differs from an assignment in that true stays 1."""
    if not isinstance(expr.type, ScalarType) or not isinstance(target, VectorType):
        return convert_implicitly(expr, target)
    lane = convert_implicitly(expr, target.element)
    return make_apply(target, expr.loc, [lane], lambda b, scalar: scalar * target.count)


def reinterpret_bits(expr: Expr, target: Type, loc: Location) -> Expr:
    """Return the value of type `target` with the same bytes as `expr`."""
    return make_apply(
        target, loc, [expr], lambda b, v: values.unpack_value(b, target, values.pack_value(b, expr.type, v))
    )


def convert_lanes(expr: Expr, target: Type) -> Expr:
    """Convert a scalar, or each lane of a vector, to the element type of `target`."""
    from_type, to_type = get_element_type(expr.type), get_element_type(target)
    assert isinstance(to_type, ScalarType)
    if isinstance(from_type, IntType) and isinstance(to_type, FloatType) and from_type.bits > 64:
        raise CompileError(f"cannot convert '{from_type}' to '{to_type}': it is wider than 64 bits", expr.loc)
    if isinstance(from_type, FloatType) and to_type.bits > 64:
        raise CompileError(
            f"cannot convert '{from_type}' to '{to_type}', which is wider than 64 bits", expr.loc
        )
    return apply_lanewise(
        target, expr.loc, [expr], lambda b, x: values.convert_scalar(b, x, from_type, to_type)
    )


def cast_explicitly(expr: Expr, target: Type, loc: Location) -> Expr:
    source = expr.type
    if target is VOID:
        return tree.Apply(VOID, loc, [expr], lambda b, value: ())
    if isinstance(source, PointerType) and isinstance(target, PointerType):
        if source.qualifiers.space not in (None, Space.PRIVATE):
            _check_spaces(source, target, loc)
        return reinterpret_type(expr, target)
    if isinstance(source, PointerType) and isinstance(target, IntType) and target != BOOL:
        return convert_implicitly(
            make_apply(ULONG, loc, [expr], lambda b, p: (values.pack_value(b, source, p),)), target
        )
    if isinstance(source, IntType) and isinstance(target, PointerType):
        return make_apply(
            target,
            loc,
            [convert_implicitly(expr, ULONG)],
            lambda b, bits: values.unpack_value(b, target, bits[0]),
        )
    if any(isinstance(ctype, VectorType) and ctype.is_gnu for ctype in (source, target)):
        is_valid = isinstance(source, VectorType | IntType) and isinstance(target, VectorType | IntType)
        if not is_valid or source.size != target.size:
            message = "a 'vector_size' vector casts only to or from a vector or an integer of the same size"
            raise CompileError(f"cannot cast '{source}' to '{target}': {message}", loc)
        return reinterpret_bits(expr, target, loc)
    return reinterpret_type(expr, target) if source == target else convert_implicitly(expr, target)


def is_null(expr: Expr) -> bool:
    return isinstance(expr, Literal) and isinstance(expr.type, IntType | PointerType) and not any(expr.bits)


def _check_spaces(source: PointerType, target: PointerType, loc: Location) -> None:
    """Reject differing address spaces. An unqualified pointer matches any, as lowering infers its space."""
    source_space, target_space = source.qualifiers.space, target.qualifiers.space
    if source_space and target_space and source_space is not target_space:
        raise CompileError(f"cannot convert '{source}' to '{target}': the address spaces differ", loc)
