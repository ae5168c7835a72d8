"""A call of a built-in function, with what its handler needs to resolve the overload."""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any

from kern2hw.errors import CompileError, Location
from kern2hw.frontend import tree
from kern2hw.frontend.conversions import convert_operand
from kern2hw.frontend.scope import Scope
from kern2hw.frontend.tree import Expr
from kern2hw.frontend.types import (
    BOOL,
    FLOAT,
    HALF,
    INT,
    FloatType,
    IntType,
    PointerType,
    ScalarType,
    Type,
    VectorType,
    get_common_type,
    get_element_type,
)
from kern2hw.ir.attributes import Space


class CallSite:
    def __init__(self, scope: Scope, name: str, nodes: list[Any], loc: Location) -> None:
        self.scope = scope
        self.name = name
        self.nodes = nodes
        self.loc = loc

    @cached_property
    def operands(self) -> list[Expr]:
        return [self.scope.check_rvalue(node) for node in self.nodes]

    def check_argument_count(self, count: int) -> None:
        if len(self.nodes) != count:
            raise CompileError(f"'{self.name}' expects {count} argument(s), got {len(self.nodes)}", self.loc)

    def get_arguments(self, count: int) -> list[Expr]:
        self.check_argument_count(count)
        return self.operands

    def make_overload_error(self) -> CompileError:
        types = ", ".join(str(operand.type) for operand in self.operands)
        return CompileError(f"no overload of '{self.name}' takes ({types})", self.loc)

    def resolve_generic_type(self, operands: list[Expr]) -> ScalarType | VectorType:
        """Return the `gentype` of `operands`: their vector type if any, or else their common scalar type.

        If a non-literal operand is a float or a half, literals such as `1.0` do not affect the result.
        """
        vectors = {operand.type for operand in operands if isinstance(operand.type, VectorType)}
        if len(vectors) > 1 or not all(
            isinstance(get_element_type(operand.type), ScalarType) for operand in operands
        ):
            raise self.make_overload_error()
        if vectors:
            return vectors.pop()
        non_literal_types = [operand.type for operand in operands if not isinstance(operand, tree.Literal)]
        ctypes = (
            non_literal_types
            if {FLOAT, HALF} & {*non_literal_types}
            else [operand.type for operand in operands]
        )
        scalars = [INT if ctype == BOOL else ctype for ctype in ctypes if isinstance(ctype, ScalarType)]
        return scalars[0] if len(set(scalars)) == 1 else reduce(get_common_type, scalars)

    def resolve_float_type(self, operands: list[Expr]) -> tuple[ScalarType | VectorType, FloatType]:
        """Return the generic type and its element type. Integer scalars become floats."""
        ctype = self.resolve_generic_type(operands)
        ctype = FLOAT if isinstance(ctype, IntType) else ctype
        if not isinstance(element := get_element_type(ctype), FloatType):
            raise self.make_overload_error()
        return ctype, element

    def get_float_arguments(self, count: int) -> tuple[list[Expr], FloatType]:
        ctype, element = self.resolve_float_type(self.get_arguments(count))
        return [convert_operand(operand, ctype) for operand in self.operands], element

    def get_integer_arguments(self, count: int) -> tuple[list[Expr], IntType]:
        ctype = self.resolve_generic_type(self.get_arguments(count))
        if not isinstance(element := get_element_type(ctype), IntType):
            raise self.make_overload_error()
        return [convert_operand(operand, ctype) for operand in self.operands], element

    def check_pointer(
        self, operand: Expr, target: Type | None = None, *, writes: bool = False
    ) -> PointerType:
        """Return the type of `operand`, which must be a pointer, to `target` unless that is None."""
        ctype = operand.type
        if not isinstance(ctype, PointerType) or target not in (None, ctype.target):
            raise self.make_overload_error()
        if writes and (ctype.qualifiers.const or ctype.qualifiers.space is Space.CONSTANT):
            raise CompileError(f"'{self.name}' cannot write through '{ctype}'", operand.loc)
        return ctype


type Handler = Callable[[CallSite], Expr]
