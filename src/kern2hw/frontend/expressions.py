"""Type-checks expressions."""

import re
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from math import gcd
from typing import Any

from pycparser import c_ast

from kern2hw.errors import CompileError, Location
from kern2hw.frontend import calls, literals, operators, tree, values
from kern2hw.frontend.conversions import cast_explicitly, convert_implicitly, take_address, to_rvalue
from kern2hw.frontend.declarators import TypeChecker
from kern2hw.frontend.initializers import build_vector, flatten_initializer
from kern2hw.frontend.overloading import has_exact_overload, make_call, select_overload
from kern2hw.frontend.parser import VectorLiteral
from kern2hw.frontend.scope import ChannelArray
from kern2hw.frontend.tree import Expr, Literal, LValue, make_apply
from kern2hw.frontend.types import (
    CHAR,
    DOUBLE,
    FLOAT,
    HALF,
    INT,
    LONG,
    UINT,
    ULONG,
    VECTOR_WIDTHS,
    VOID,
    ArrayType,
    IntType,
    PointerType,
    Qualifiers,
    ScalarType,
    StructType,
    Type,
    VectorType,
    get_element_type,
    make_lane_type,
)
from kern2hw.ir.attributes import Space
from kern2hw.ir.semantics import encode_float


class ExpressionChecker(TypeChecker):
    @abstractmethod
    def check_statement_expression(self, node: c_ast.Compound) -> Expr:
        """Type-check a GNU statement expression, `({ ... })`."""

    def check_expression(self, node: Any) -> Expr:
        loc = self.loc = node.coord
        match node:
            case c_ast.ID():
                return self._check_identifier(node.name, loc)
            case c_ast.Constant():
                return self._check_constant(node)
            case c_ast.BinaryOp():
                left, right = self.check_rvalue(node.left), self.check_rvalue(node.right)
                return operators.check_binary(node.op, left, right, loc, contract=self.fp_contract)
            case c_ast.ArrayRef():
                return self._check_subscript(
                    self.check_expression(node.name), self.check_rvalue(node.subscript), loc
                )
            case c_ast.Assignment():
                return self._check_assignment(
                    self.check_expression(node.lvalue), node.op[:-1], self.check_rvalue(node.rvalue), loc
                )
            case c_ast.UnaryOp():
                return self._check_unary(node)
            case c_ast.StructRef():
                base = self.check_expression(node.name)
                base = _check_dereference(to_rvalue(base), loc) if node.type == "->" else base
                return self._check_member(base, node.field.name, node.field.coord)
            case c_ast.FuncCall():
                return self._check_call(node)
            case c_ast.Cast():
                return cast_explicitly(
                    self.check_rvalue(node.expr), self.resolve_type(node.to_type, loc).type, loc
                )
            case c_ast.TernaryOp():
                branches = [self.check_rvalue(part) for part in (node.cond, node.iftrue, node.iffalse)]
                return operators.check_conditional(branches[0], branches[1], branches[2], loc)
            case c_ast.ExprList():
                first: list[tree.Node] = [self.check_expression(part) for part in node.exprs[:-1]]
                last = self.check_rvalue(node.exprs[-1])
                return tree.Sequence(last.type, loc, tree.Block(first), last)
            case VectorLiteral():
                return self._check_vector_literal(node)
            case c_ast.CompoundLiteral():
                ctype = self.resolve_type(node.type, loc).type
                self.require_complete(
                    ctype.element if isinstance(ctype, ArrayType) else ctype, "a literal", loc
                )
                ctype, items = flatten_initializer(self, ctype, node.init)
                return (
                    items[0].value
                    if isinstance(ctype, VectorType) and items
                    else _make_temporary(ctype, items, loc)
                )
            case c_ast.Compound():
                return self.check_statement_expression(node)
        raise CompileError("expected an expression", loc)

    def _check_identifier(self, name: str, loc: Location) -> Expr:
        symbol = self.symbols.get(name)
        if isinstance(symbol, tree.Variable):
            return make_variable_reference(symbol, loc)
        if isinstance(symbol, Literal):
            return replace(symbol, loc=loc)
        if isinstance(symbol, ChannelArray):
            raise CompileError(f"channel '{name}' can only be the first argument of a channel call", loc)
        if symbol:
            raise CompileError(f"'{name}' is a function, and OpenCL has no function pointers", loc)
        if name in ("__func__", "__FUNCTION__") and self.function_name:
            return self._check_constant(c_ast.Constant("string", self.function_name.encode(), loc))
        raise CompileError(f"'{name}' is not declared{calls.format_suggestion(name, self.symbols)}", loc)

    def _check_constant(self, node: c_ast.Constant) -> Expr:
        loc = node.coord
        if node.type == "string":
            ctype, items = flatten_initializer(self, ArrayType(CHAR, None), node)
            text = tree.Variable(
                "string", ctype, Qualifiers(Space.CONSTANT, const=True), loc, initializer=items
            )
            return make_variable_reference(text, loc)
        if node.type == "char":
            return tree.make_integer(INT, loc, literals.parse_character(node.value, loc))
        if integer := literals.parse_integer(node.value, loc):
            value, suffix = integer
            for candidate in (LONG, ULONG) if "l" in suffix else (INT, UINT, LONG, ULONG):
                may_be_unsigned = "u" in suffix or node.value[0] == "0"
                if value <= candidate.max_value and (
                    "u" not in suffix if candidate.signed else may_be_unsigned
                ):
                    return tree.make_integer(candidate, loc, value)
            return tree.make_integer(ULONG, loc, value)
        exact, suffix = literals.parse_float(node.value, loc)
        default_type = FLOAT if self.options.single_precision_constant else DOUBLE
        float_type = {"": default_type, "f": FLOAT, "l": DOUBLE, "h": HALF}[suffix]
        return Literal(float_type, loc, (encode_float(exact, float_type.bits),))

    def _check_vector_literal(self, node: VectorLiteral) -> Expr:
        ctype = self.resolve_type(node.type, node.coord).type
        components = [self.check_rvalue(item) for item in node.items]
        if (
            isinstance(ctype, VectorType)
            and len(components) == 1
            and isinstance(components[0].type, ScalarType)
        ):
            components[0] = convert_implicitly(components[0], ctype.element)  # so `(int2)(true)` is 1
        if not isinstance(ctype, VectorType) or (
            len(components) == 1 and not isinstance(components[0].type, StructType)
        ):
            return cast_explicitly(components[-1], ctype, node.coord)
        return build_vector(ctype, components, node.coord)

    def _check_type_query(self, node: c_ast.UnaryOp) -> Expr:
        operator, loc = node.op, node.coord
        if isinstance(node.expr, c_ast.Typename):
            ctype, qualifiers = self.resolve_type(node.expr, loc)
            align = qualifiers.align
        else:
            operand = self.check_expression(node.expr)
            ctype, align = operand.type, _get_declared_alignment(operand)
        if ctype is not VOID:
            self.require_complete(ctype, f"the operand of {operator}", loc)
        if operator == "vec_step":
            return tree.make_integer(INT, loc, ctype.size // get_element_type(ctype).size)
        return tree.make_integer(ULONG, loc, ctype.size if operator == "sizeof" else align or ctype.align)

    def _check_unary(self, node: c_ast.UnaryOp) -> Expr:
        operator, loc = node.op, node.coord
        if operator in ("sizeof", "_Alignof", "vec_step"):
            return self._check_type_query(node)
        operand = self.check_expression(node.expr)
        if operator == "&":
            if not isinstance(operand, LValue) or isinstance(operand, tree.Lanes):
                description = "a vector's components" if isinstance(operand, LValue) else "an rvalue"
                raise CompileError(f"cannot take the address of {description}", loc)
            return _check_address_of(operand, loc)
        if operator == "*":
            return _check_dereference(to_rvalue(operand), loc)
        if operator[-2:] in ("++", "--"):
            return self._check_assignment(
                operand, operator[-1], tree.make_integer(INT, loc, 1), loc, postfix=operator[0] == "p"
            )
        return operators.check_unary(operator, to_rvalue(operand), loc)

    def _check_assignment(
        self, target: Expr, operator: str, value: Expr, loc: Location, *, postfix: bool = False
    ) -> Expr:
        if not isinstance(target, LValue) or isinstance(target.type, ArrayType):
            subject = "an array" if isinstance(target, LValue) else "an rvalue"
            raise CompileError(f"cannot assign to {subject}", loc)
        if target.qualifiers.const or target.qualifiers.space is Space.CONSTANT:
            subject = f"'{target.root.name}', which" if target.root else "the pointer's target, which"
            raise CompileError(f"cannot assign to {subject} is constant", loc)
        if isinstance(target, tree.Lanes) and len(set(target.lanes)) < len(target.lanes):
            raise CompileError("cannot assign to the same component twice", loc)
        to_rvalue(target)  # rejects incomplete and oversized types
        if target.root:
            target.root.written = True
        if operator:
            value = operators.check_binary(
                operator, tree.OldValue(target.type, loc), value, loc, contract=self.fp_contract
            )
            if (
                isinstance(value, tree.Apply) and len(value.operands) == 2
            ):  # a call on the right runs before the read
                emit = value.emit
                value = tree.Apply(
                    value.type, loc, value.operands[::-1], lambda b, right, left: emit(b, left, right)
                )
        return tree.Assign(target.type, loc, target, convert_implicitly(value, target.type), postfix)

    def _check_subscript(self, base: Expr, index: Expr, loc: Location) -> Expr:
        if isinstance(base.type, IntType) and isinstance(index.type, PointerType):
            base, index = index, to_rvalue(base)
        if not isinstance(base.type, ArrayType | PointerType | VectorType):
            raise CompileError(f"cannot index a value of type '{base.type}'", loc)
        if not isinstance(index.type, IntType):
            raise CompileError(f"an index must be an integer, not '{index.type}'", index.loc)
        if isinstance(base.type, ArrayType) and isinstance(base, LValue):
            return tree.Element(base.type.element, loc, base, index, qualifiers=base.qualifiers)
        if isinstance(ctype := base.type, VectorType):
            if isinstance(index, Literal) and 0 <= index.integer < ctype.count:
                return _make_swizzle(base, (index.integer,), loc)
            if not isinstance(base, LValue) or isinstance(base, tree.Lanes):
                base = _make_temporary(ctype, [tree.InitializerItem(0, to_rvalue(base))], loc)
            base = take_address(base, ctype.element, loc)
        return _check_dereference(operators.check_binary("+", to_rvalue(base), index, loc), loc)

    def _check_member(self, base: Expr, name: str, loc: Location) -> Expr:
        ctype = base.type
        if isinstance(ctype, VectorType):
            return _make_swizzle(base, _parse_swizzle(ctype, name, loc), loc)
        if not isinstance(ctype, StructType):
            hint = "; use '->'" * isinstance(ctype, PointerType)
            raise CompileError(f"a value of type '{ctype}' has no members{hint}", loc)
        path = ctype.find_member_path(name)
        if not path:
            raise CompileError(f"'{ctype}' has no member '{name}'", loc)
        lvalue = (
            base
            if isinstance(base, LValue)
            else _make_temporary(ctype, [tree.InitializerItem(0, base)], loc, const=True)
        )
        for member in path:
            align = gcd(lvalue.qualifiers.get_access_alignment(lvalue.type), member.offset)
            qualifiers = replace(
                lvalue.qualifiers | member.qualifiers, align=align if align < member.type.align else None
            )
            lvalue = tree.Member(member.type, base.loc, lvalue, member, qualifiers=qualifiers)
        return lvalue

    def _check_call(self, node: c_ast.FuncCall) -> Expr:
        loc, arguments = node.coord, node.args.exprs if node.args else []
        if not isinstance(node.name, c_ast.ID):
            raise CompileError("only a function's name can be called", loc)
        name, function = node.name.name, self.symbols.get(node.name.name)
        builtin = calls.find_handler(name)
        site = calls.CallSite(self, name, arguments, loc)
        overloads = function.overloads if isinstance(function, tree.Function) else []
        if not overloads or (builtin and overloads[0].is_kernel):
            if builtin:
                return builtin(site)
            if function:
                raise CompileError(f"'{name}' is not a function", loc)
            raise calls.make_undeclared_error(name, self.symbols, loc)
        if len(overloads) == 1 and not overloads[0].is_overloadable:
            return make_call(overloads[0], site.operands, loc)
        if builtin and not has_exact_overload(overloads, site.operands):
            with suppress(CompileError):  # the program's overloads extend the built-in ones
                return builtin(site)
        return make_call(select_overload(overloads, site.operands, loc), site.operands, loc)


def make_variable_reference(variable: tree.Variable, loc: Location) -> tree.Name:
    return tree.Name(
        variable.type, loc, variable, qualifiers=replace(variable.qualifiers, space=variable.space)
    )


def _get_declared_alignment(expr: Expr) -> int | None:
    """Return the alignment that attributes or packing give `expr`, if any."""
    if isinstance(expr, tree.Member):
        return expr.field.align
    if isinstance(expr, tree.Name) and expr.variable.align:
        return expr.variable.align
    return expr.qualifiers.align if isinstance(expr, LValue) else None


def _make_temporary(
    ctype: Type, items: list[tree.InitializerItem], loc: Location, *, const: bool = False
) -> LValue:
    lvalue = make_variable_reference(
        tree.Variable("temporary", ctype, Qualifiers(const=const), loc, initializer=items), loc
    )
    lvalue.setup = tree.Declare(lvalue.variable, items)
    return lvalue


def _check_dereference(pointer: Expr, loc: Location) -> LValue:
    if not isinstance(pointer.type, PointerType):
        raise CompileError(f"expected a pointer, not '{pointer.type}'", loc)
    return tree.Dereference(pointer.type.target, loc, pointer, qualifiers=pointer.type.qualifiers)


def _check_address_of(lvalue: LValue, loc: Location) -> Expr:
    """Return `&lvalue`, which folds to a constant in the usual definition of `offsetof`."""
    base, offset = lvalue, 0
    while isinstance(base, tree.Member):
        offset += base.field.offset
        base = base.base
    if isinstance(base, tree.Dereference):
        ctype = PointerType(lvalue.type, lvalue.qualifiers)
        return make_apply(
            ctype, loc, [base.pointer], lambda b, pointer: values.offset_pointer(b, pointer, offset)
        )
    return take_address(lvalue, lvalue.type, loc)


def _make_swizzle(base: Expr, lanes: tuple[int, ...], loc: Location) -> Expr:
    element = get_element_type(base.type)
    assert isinstance(element, ScalarType)
    ctype = make_lane_type(element, len(lanes))
    if isinstance(base, LValue) and not isinstance(to_rvalue(base), Literal):
        return tree.Lanes(ctype, base.loc, base, lanes, qualifiers=base.qualifiers)
    return make_apply(
        ctype, loc, [to_rvalue(base)], lambda b, v: tuple((*v, b.const(0, element.bits))[k] for k in lanes)
    )


def _parse_swizzle(ctype: VectorType, name: str, loc: Location) -> tuple[int, ...]:
    storage_lanes = ctype.size // ctype.element.size
    halves = {"lo": range(storage_lanes // 2), "hi": range(storage_lanes // 2, storage_lanes),
              "even": range(0, storage_lanes, 2), "odd": range(1, storage_lanes, 2)}  # fmt: skip
    if name in halves and (ctype.count == 3 or ctype.count == storage_lanes > 1):
        return tuple(halves[name])
    if re.fullmatch(r"[sS][0-9a-fA-F]+", name):
        lanes = tuple(int(digit, 16) for digit in name[1:])
    else:
        lanes = tuple(("rgba" if name[0] in "rgba" else "xyzw").find(letter) for letter in name)
    if len(lanes) not in (1, *VECTOR_WIDTHS) or not all(0 <= lane < ctype.count for lane in lanes):
        raise CompileError(f"'{ctype}' has no component '{name}'", loc)
    return lanes
