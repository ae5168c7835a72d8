"""Type-checks declarations and definitions of functions, with prototypes or in the K&R style."""

from dataclasses import replace
from typing import Any

from pycparser import c_ast

from kern2hw.errors import CompileError, make_note
from kern2hw.frontend import limits, tree
from kern2hw.frontend.attributes import Attributes
from kern2hw.frontend.channel_declarations import pop_pipe_attributes
from kern2hw.frontend.overloading import convert_arguments
from kern2hw.frontend.parser import collect_annotations
from kern2hw.frontend.scope import make_redefinition_error
from kern2hw.frontend.statements import StatementChecker
from kern2hw.frontend.types import (
    DOUBLE,
    FLOAT,
    INT,
    UNQUALIFIED,
    VOID,
    ArrayType,
    PipeType,
    PointerType,
    Qualifiers,
    ScalarType,
    Type,
    promote_integer,
)
from kern2hw.ir.attributes import Space
from kern2hw.options import Options


class FunctionChecker(StatementChecker):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.functions: list[tree.Function] = []  # the definitions
        self.declared_functions: list[tree.Function] = []  # with or without a definition

    def check_function_definition(self, node: c_ast.FuncDef) -> None:
        self.loc = node.coord
        declarator = node.decl.type
        if not isinstance(declarator, c_ast.FuncDecl) or (node.param_decls and not _is_old_style(declarator)):
            raise CompileError(f"expected ';' after the declaration of '{node.decl.name}'", node.coord)
        function = self.check_function(node.decl, node)
        for variable in [function.result, *function.parameters]:
            if variable.type is not VOID and not variable.pipe:
                self.require_complete(variable.type, f"'{variable.name}'", variable.loc)
        for call in function.forward_calls:
            call.arguments = convert_arguments(function, call.arguments, call.loc)
        function.body = self.check_function_body(function, node.body)
        self.functions.append(function)

    def check_function(self, node: c_ast.Decl, definition: c_ast.FuncDef | None = None) -> tree.Function:
        annotations = collect_annotations(node)
        attributes = Attributes(self, annotations)
        ctype = self.resolve_type(node.type.type, node.coord, attributes).type
        if isinstance(ctype, ArrayType):
            raise CompileError("a function cannot return an array", node.coord)
        parameter_nodes = node.type.args.params if node.type.args else []
        is_old_style = _is_old_style(node.type)
        if definition and is_old_style:
            parameters = self._check_old_style_parameters(parameter_nodes, definition.param_decls or [])
        else:
            parameters = [*map(self._check_parameter, parameter_nodes)]
        if [parameter.type for parameter in parameters] == [VOID]:
            parameters = []
        result = tree.Variable(node.name, ctype, UNQUALIFIED, node.coord)
        function = tree.Function(
            node.name, node.coord, result, parameters, is_static="static" in node.storage
        )
        function.is_overloadable = bool(attributes.pop_annotation("overloadable"))
        function.has_prototype = bool(node.type.args or definition or function.is_overloadable)
        function = self._declare_function(function, bool(definition), is_old_style)
        function.is_kernel |= "kernel" in node.funcspec
        function.is_inline |= "inline" in node.funcspec
        function.attribute_texts += (annotation.text for annotation in annotations)
        if function.is_kernel:
            _check_kernel_signature(function)
            attributes.apply_to_kernel(function)
        attributes.check_unused()
        return function

    def _declare_function(
        self, function: tree.Function, is_definition: bool, is_old_style: bool
    ) -> tree.Function:
        """Return the single `Function` that all declarations with the signature of `function` share."""
        file_scope = self.symbols.maps[-2]
        first = file_scope.setdefault(function.name, function)
        if not isinstance(first, tree.Function):
            raise make_redefinition_error(function.name, function.loc, first.loc)
        previous = _find_previous_declaration(first.overloads, function)
        if previous and is_definition and previous.body:
            if not previous.is_static or previous.loc.file == function.loc.file:
                raise make_redefinition_error(function.name, function.loc, previous.loc)
            first.overloads.remove(previous)  # another file's static function
            previous = None
        if previous is None:
            first.overloads.append(function)
            self.declared_functions.append(function)
            return function
        if not _are_compatible(previous, function, is_old_style):
            note = make_note("this is the earlier declaration", previous.loc)
            raise CompileError(f"conflicting types for '{function.name}'", function.loc, note)
        if is_definition or not previous.has_prototype:
            previous.parameters, previous.loc = function.parameters, function.loc
            previous.has_prototype = function.has_prototype
        return previous

    def _check_old_style_parameters(self, names: list[Any], declarations: list[Any]) -> list[tree.Variable]:
        """Return the parameters of a K&R definition. One that `declarations` omits is an `int`."""
        declared: dict[str, tree.Variable] = {}
        for node in declarations:
            if not isinstance(node, c_ast.Decl) or all(node.name != name.name for name in names):
                raise CompileError("expected the declaration of a parameter", node.coord)
            if node.name in declared:
                raise make_redefinition_error(node.name, node.coord, declared[node.name].loc)
            if node.init:
                raise CompileError(f"parameter '{node.name}' cannot have an initializer", node.coord)
            declared[node.name] = self._check_parameter(node)
        return [
            declared.get(name.name) or tree.Variable(name.name, INT, UNQUALIFIED, name.coord)
            for name in names
        ]

    def _check_parameter(self, node: Any) -> tree.Variable:
        if isinstance(node, c_ast.EllipsisParam):
            raise CompileError("OpenCL has no functions with a variable number of arguments", node.coord)
        if isinstance(node, c_ast.ID):
            raise CompileError(f"unknown type name '{node.name}'", node.coord)
        if "channel" in node.quals:
            raise CompileError("a channel cannot be a parameter; name it in the function's body", node.coord)
        ctype, qualifiers, attributes = self.resolve_declaration(node)
        if isinstance(ctype, ArrayType):
            restrict = "restrict" in getattr(node.type, "dim_quals", ())
            ctype, qualifiers = PointerType(ctype.element, qualifiers), Qualifiers(restrict=restrict)
        variable = tree.Variable(node.name or "", ctype, replace(qualifiers, space=None), node.coord)
        variable.type_name = self._get_type_name(node.type, ctype)
        variable.hints = attributes.pop_memory_hints()
        variable.local_bytes = attributes.pop_integer("local_mem_size")
        variable.align = attributes.pop_alignment()
        if isinstance(ctype, PipeType):
            variable.pipe = pop_pipe_attributes(attributes, ctype, node.coord)
            variable.type = replace(ctype, blocking=variable.pipe.blocking)
        attributes.check_unused()
        return variable

    def _get_type_name(self, declarator: Any, ctype: Type) -> str:
        """Return the name of `ctype`, or of the typedef through which `declarator` declares it."""
        match declarator:
            case c_ast.PtrDecl() | c_ast.ArrayDecl() if isinstance(ctype, PointerType):
                return f"{self._get_type_name(declarator.type, ctype.target)}*"
            case c_ast.TypeDecl(type=c_ast.IdentifierType(names=[name])) if name not in (
                "signed",
                "unsigned",
            ):
                return str(name)
            case c_ast.TypeDecl(type=c_ast.Enum(name=str(name))):
                return f"enum {name}"
        return str(ctype)


def _is_old_style(declarator: c_ast.FuncDecl) -> bool:
    return bool(declarator.args) and isinstance(declarator.args.params[0], c_ast.ID)


def _find_previous_declaration(
    overloads: list[tree.Function], function: tree.Function
) -> tree.Function | None:
    """Return the member of `overloads` that `function` redeclares. At most one is not `overloadable`."""
    for other in overloads:
        if _get_parameter_keys(other, with_const=True) == _get_parameter_keys(function, with_const=True):
            return other
    unmarked = (other for other in overloads if not other.is_overloadable)
    return None if function.is_overloadable else next(unmarked, None)


def _get_type_key(ctype: Type, with_const: bool = False) -> object:
    if not isinstance(ctype, PointerType):
        return ctype
    return ctype.target, ctype.qualifiers.space, with_const and ctype.qualifiers.const


def _get_parameter_keys(function: tree.Function, *, with_const: bool = False) -> list[object]:
    return [_get_type_key(parameter.type, with_const) for parameter in function.parameters]


def _are_compatible(previous: tree.Function, function: tree.Function, is_old_style: bool) -> bool:
    if _get_type_key(previous.result.type) != _get_type_key(function.result.type):
        return False
    if not previous.has_prototype or not function.has_prototype:
        return True
    expected, actual = _get_parameter_keys(previous), _get_parameter_keys(function)
    return expected == actual or (is_old_style and expected == [*map(_promote_argument, actual)])


def _promote_argument(key: object) -> object:
    """Apply C's default argument promotions, which the prototype of a K&R definition spells out."""
    return DOUBLE if key == FLOAT else promote_integer(key) if isinstance(key, ScalarType) else key


def _check_kernel_signature(kernel: tree.Function) -> None:
    if kernel.result.type is not VOID:
        raise CompileError(f"kernel '{kernel.name}' must return void", kernel.loc)
    if kernel.is_overloadable:
        raise CompileError(f"kernel '{kernel.name}' cannot be overloadable", kernel.loc)
    for parameter in kernel.parameters:
        ctype = parameter.type
        if isinstance(ctype, PointerType) and ctype.qualifiers.space in (None, Space.PRIVATE):
            message = (
                f"kernel parameter '{parameter.name}' must point to __global, __constant or __local memory"
            )
            raise CompileError(message, parameter.loc)
        if isinstance(ctype, PointerType) and isinstance(ctype.target, PointerType):
            raise CompileError(
                f"kernel parameter '{parameter.name}' cannot point to a pointer", parameter.loc
            )
        if ctype is VOID or (ctype.complete and not 0 < ctype.size <= limits.MAX_STRUCT_COPY_BYTES):
            raise CompileError(f"a kernel cannot take '{ctype}' by value", parameter.loc)
