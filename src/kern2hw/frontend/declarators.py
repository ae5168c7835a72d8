"""Turns parsed specifiers and declarators into types."""

from dataclasses import replace
from typing import Any, NamedTuple

from pycparser import c_ast

from kern2hw.errors import CompileError, Location
from kern2hw.frontend import limits
from kern2hw.frontend.attributes import Attributes
from kern2hw.frontend.enums import resolve_enum
from kern2hw.frontend.parser import LOOP_PRAGMAS, Annotation, collect_annotations
from kern2hw.frontend.pragmas import apply_pragma
from kern2hw.frontend.scope import Scope, Typedef
from kern2hw.frontend.type_attributes import apply_type_attributes
from kern2hw.frontend.types import (
    DOUBLE,
    UNQUALIFIED,
    UNSUPPORTED_TYPES,
    ArrayType,
    Field,
    PipeType,
    PointerType,
    Qualifiers,
    StructType,
    Type,
    find_builtin_type,
    get_integer_type,
    make_exact_integer,
    parse_exact_width_type,
)
from kern2hw.ir.attributes import Space
from kern2hw.options import Options

_SPACES = {space.value: space for space in Space}
_INTEGER_WIDTHS = {"char": 8, "short": 16, "int short": 16, "": 32, "int": 32,
                   "long": 64, "int long": 64, "long long": 64, "int long long": 64}  # fmt: skip


class QualifiedType(NamedTuple):
    type: Type
    qualifiers: Qualifiers = UNQUALIFIED


def _apply_qualifiers(base: QualifiedType, keywords: list[Any], loc: Location) -> QualifiedType:
    if not keywords:
        return base
    if "pipe" in keywords:
        if "read_write" in keywords:
            raise CompileError("a pipe is either read_only or write_only", loc)
        base = QualifiedType(PipeType(base.type, "write_only" if "write_only" in keywords else "read_only"))
    spaces = {_SPACES[word] for word in keywords if isinstance(word, str) and word in _SPACES}
    if len(spaces | {base.qualifiers.space} - {None}) > 1:
        raise CompileError("a type can have only one address space", loc)
    added = Qualifiers(
        next(iter(spaces), None), "const" in keywords, "volatile" in keywords, "restrict" in keywords
    )
    return QualifiedType(base.type, base.qualifiers | added)


class TypeChecker(Scope):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._definitions: dict[c_ast.Node, Type] = {}  # cached, as several declarators share one
        self._forward_attributes: dict[Type, list[Annotation]] = {}  # of structs that are not defined yet

    def resolve_type(self, node: Any, loc: Location, attributes: Attributes | None = None) -> QualifiedType:
        """Return the type that the declarator `node` declares. An array has its elements' qualifiers.

        Those of the declaration's `attributes` that modify the base type are consumed.
        """
        match node:
            case c_ast.Typename():
                ctype, qualifiers, attributes = self.resolve_declaration(node)
                attributes.check_unused()
                return QualifiedType(ctype, qualifiers)
            case c_ast.TypeDecl():
                base = self.resolve_type(node.type, loc)
                if attributes and attributes.remaining:
                    base = base._replace(type=apply_type_attributes(base.type, attributes))
                return _apply_qualifiers(base, node.quals, loc)
            case c_ast.PtrDecl():
                target, qualifiers = self.resolve_type(node.type, loc, attributes)
                if isinstance(target, PipeType):
                    raise CompileError("OpenCL has no pointers to pipes", loc)
                pointer = PointerType(target, replace(qualifiers, restrict=False))
                return _apply_qualifiers(QualifiedType(pointer), node.quals, loc)
            case c_ast.ArrayDecl():
                element, qualifiers = self.resolve_type(node.type, loc, attributes)
                self.require_complete(element, "an array's element", loc)
                count = node.dim and self.evaluate_integer(node.dim, "an array's length", 0)
                if element.size * (count or 0) > limits.MAX_OBJECT_BYTES:
                    raise CompileError(
                        f"an array can hold at most {limits.MAX_OBJECT_BYTES:,} bytes", node.dim.coord
                    )
                return QualifiedType(ArrayType(element, count, qualifiers.align or 1), qualifiers)
            case c_ast.IdentifierType():
                return self._resolve_specifiers(node.names, node.coord)
            case c_ast.BitIntType():
                bits = self.evaluate_integer(node.width, "an integer's width", 1, limits.MAX_INTEGER_BITS)
                return QualifiedType(make_exact_integer(bits, node.signedness == "signed"))
            case c_ast.TypeOf():
                if isinstance(node.expr, c_ast.Typename):
                    return self.resolve_type(node.expr, loc)
                return QualifiedType(self.check_expression(node.expr).type)
            case c_ast.Struct() | c_ast.Union() | c_ast.Enum():
                if node not in self._definitions:
                    self._definitions[node] = (
                        resolve_enum(self, node)
                        if isinstance(node, c_ast.Enum)
                        else self._resolve_struct(node)
                    )
                return QualifiedType(self._definitions[node])
        raise CompileError("OpenCL has no function pointers", loc)

    def resolve_declaration(self, declaration: Any) -> tuple[Type, Qualifiers, Attributes]:
        """Return the type and qualifiers of `declaration`, and its attributes that do not affect the type."""
        attributes = Attributes(self, collect_annotations(declaration))
        ctype, qualifiers = self.resolve_type(declaration.type, declaration.coord or self.loc, attributes)
        return ctype, qualifiers, attributes

    def check_typedef(self, node: c_ast.Typedef) -> None:
        ctype, qualifiers, attributes = self.resolve_declaration(node)
        qualifiers = replace(qualifiers, align=attributes.pop_alignment() or qualifiers.align)
        attributes.check_unused()
        if isinstance(ctype, StructType) and ctype.name in ("struct", "union"):
            ctype.name = node.name
        previous = self.symbols.maps[0].get(node.name)
        if not isinstance(previous, Typedef) or previous.type != ctype:
            self.define_symbol(node.name, Typedef(ctype, qualifiers, node.coord))

    def require_complete(self, ctype: Type, description: str, loc: Location) -> None:
        if isinstance(ctype, PipeType):
            raise CompileError(
                f"{description} cannot be a pipe; only a parameter or a program-scope name can", loc
            )
        if not ctype.complete:
            raise CompileError(f"{description} cannot have the incomplete type '{ctype}'", loc)

    def _resolve_specifiers(self, keywords: list[str], loc: Location) -> QualifiedType:
        if len(keywords) == 1:
            if isinstance(symbol := self.symbols.get(keywords[0]), Typedef):
                return QualifiedType(symbol.type, symbol.qualifiers)
            if ctype := find_builtin_type(keywords[0]) or parse_exact_width_type(keywords[0]):
                return QualifiedType(ctype)
            if keywords[0] in UNSUPPORTED_TYPES:
                raise CompileError(f"images are not supported ('{keywords[0]}'); pass a __global buffer", loc)
        size_keywords = sorted(word for word in keywords if word not in ("signed", "unsigned"))
        if " ".join(size_keywords) in _INTEGER_WIDTHS and len(keywords) - len(size_keywords) < 2:
            return QualifiedType(
                get_integer_type(_INTEGER_WIDTHS[" ".join(size_keywords)], "unsigned" not in keywords)
            )
        if sorted(keywords) == ["double", "long"]:
            return QualifiedType(DOUBLE)
        raise CompileError(f"'{' '.join(keywords)}' is not a type", loc)

    def _resolve_struct(self, node: Any) -> Type:
        is_union = isinstance(node, c_ast.Union)
        ctype = (self.tags if node.decls is None else self.tags.maps[0]).get(node.name)
        if ctype is None:
            ctype = StructType(f"{'union' if is_union else 'struct'} {node.name or ''}".strip(), is_union)
            if node.name:
                self.tags[node.name] = ctype
        if not isinstance(ctype, StructType) or ctype.is_union != is_union:
            raise CompileError(f"'{node.name}' is already the tag of another kind of type", node.coord)
        annotations = [*self._forward_attributes.pop(ctype, ()), *node.attributes]
        if node.decls is None:
            self._forward_attributes[ctype] = annotations
        else:
            attributes = Attributes(self, annotations)
            fields = self._resolve_fields(node.decls, packed=bool(attributes.pop_annotation("packed")))
            if ctype.defined:
                raise CompileError(f"'{ctype}' is already defined", node.coord)
            ctype.define_layout(fields, attributes.pop_alignment() or 1)
            attributes.check_unused()
            if ctype.size > limits.MAX_OBJECT_BYTES:
                raise CompileError(f"a struct can hold at most {limits.MAX_OBJECT_BYTES:,} bytes", node.coord)
        return ctype

    def _resolve_fields(self, declarations: list[Any], *, packed: bool) -> list[Field]:
        fields: dict[object, Field] = {}
        max_align = self.max_member_alignment  # a pragma between the braces applies to later structs
        for member in declarations:
            if isinstance(member, c_ast.Pragma) and member.string.name not in LOOP_PRAGMAS:
                apply_pragma(self, member.string)
            if not isinstance(member, c_ast.Decl):
                continue
            if member.bitsize:
                raise CompileError("OpenCL has no bit-fields", member.bitsize.coord)
            ctype, qualifiers, attributes = self.resolve_declaration(member)
            is_packed = attributes.pop_annotation("packed") or packed
            requested_align = attributes.pop_alignment() or 1
            attributes.pop_memory_hints()
            attributes.check_unused()
            if member.name in fields:
                raise CompileError(f"duplicate member '{member.name}'", member.coord)
            if member.name or (isinstance(ctype, StructType) and ctype.name in ("struct", "union")):
                self.require_complete(ctype, f"member '{member.name}'", member.coord)
                align = max(requested_align, 1 if is_packed else qualifiers.align or ctype.align)
                fields[member.name or member] = Field(
                    member.name or "", ctype, replace(qualifiers, space=None), min(align, max_align or align)
                )
        return list(fields.values())
