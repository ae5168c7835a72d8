"""pycparser's C parser, adapted to our tokens and extended with OpenCL keywords, attributes and literals.

Every node's `coord` is a `Location`. Address spaces and `channel` arrive as qualifiers, `kernel` as a
function specifier, and attributes and pragmas as `Annotation`s.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from pycparser import c_ast, c_lexer, c_parser

from kern2hw.errors import UNKNOWN_LOCATION, CompileError, Location
from kern2hw.frontend import limits
from kern2hw.frontend.lexer import PRAGMA_END, PRAGMA_START, Token, is_name, is_string, join_tokens
from kern2hw.frontend.literals import parse_string
from kern2hw.frontend.types import UNSUPPORTED_TYPES, VectorType, find_builtin_type, parse_exact_width_type

LOOP_PRAGMAS = frozenset({"unroll", "nounroll", "ii", "ivdep", "loop_coalesce", "max_concurrency",
                          "max_interleaving", "speculated_iterations", "nofusion", "loop_fuse",
                          "disable_loop_pipelining"})  # fmt: skip

_PUNCTUATION = {entry.literal: entry.tok_type for entry in c_lexer._fixed_tokens}
_SPELLINGS = {kind: f"'{text}'" for text, kind in _PUNCTUATION.items()} | {"ID": "a name", "WHILE": "'while'"}
_C_KEYWORDS = """auto break case char const continue default do double else enum extern float for goto if
    inline int long register restrict return short signed sizeof static struct switch typedef union unsigned
    void volatile while _Bool _Static_assert _Alignas"""
_OPENCL_QUALIFIERS = "global local constant private generic read_only write_only read_write"

# Maps each keyword and punctuator to its token type and its canonical spelling in the AST.
_FIXED_TOKENS = {text: (kind, text) for text, kind in _PUNCTUATION.items()}
_FIXED_TOKENS |= {current: (current.upper(), current) for current in _C_KEYWORDS.split()}
_FIXED_TOKENS |= {
    prefix + current: ("CONST", current) for current in _OPENCL_QUALIFIERS.split() for prefix in ("", "__")
}
_FIXED_TOKENS |= {
    f"__{current}{suffix}": _FIXED_TOKENS[current]
    for current in ("const", "inline", "restrict", "signed", "volatile")
    for suffix in ("", "__")
}
_FIXED_TOKENS |= {
    "kernel": ("INLINE", "kernel"),
    "__kernel": ("INLINE", "kernel"),
    "generic": ("ID", "generic"),
    "vec_step": ("SIZEOF", "vec_step"),
    "_Alignof": ("SIZEOF", "_Alignof"),
    "__alignof": ("SIZEOF", "_Alignof"),
    "__alignof__": ("SIZEOF", "_Alignof"),
    "__typeof": ("TYPEOF", "typeof"),
    "__typeof__": ("TYPEOF", "typeof"),
    "__attribute": ("ATTRIBUTE_BEGIN", "__attribute__"),
    "__attribute__": ("ATTRIBUTE_BEGIN", "__attribute__"),
    PRAGMA_START: ("PPPRAGMA", "#pragma"),
    PRAGMA_END: ("PRAGMA_END", "the end of the line"),
}
_CONSTANTS = {"INT_CONST_DEC": "number", "CHAR_CONST": "char"}


@dataclass
class Annotation:
    """An attribute or a pragma. For a pragma not in `LOOP_PRAGMAS`, `args` holds its tokens' text."""

    name: str
    args: list[Any]
    coord: Location
    text: str = ""  # of an attribute, with its arguments


@dataclass
class VectorLiteral(c_ast.Node):
    type: c_ast.Typename
    items: list[c_ast.Node]
    coord: Location


@dataclass(slots=True)
class _ParserToken:
    """A token in the form that pycparser expects."""

    type: str
    value: str
    token: Token


def parse_tokens(tokens: Sequence[Token]) -> list[c_ast.Node]:
    """Parse `tokens` into the program's file-scope declarations."""
    parser = _Parser(tokens)
    with limits.extend_recursion_limit(parser.get_location):
        return parser._parse_translation_unit()


def collect_annotations(declaration: Any) -> list[Annotation]:
    """Return the attributes of `declaration`, excluding those in struct bodies and parameter lists."""
    items = [*declaration.attributes] if hasattr(declaration, "attributes") else []
    items += declaration.quals
    node = declaration.type
    while isinstance(node, c_ast.TypeDecl | c_ast.PtrDecl | c_ast.ArrayDecl | c_ast.FuncDecl):
        items += [*node.attributes, *(node.quals if isinstance(node, c_ast.PtrDecl) else ())]
        node = node.type
    return [item for item in items if isinstance(item, Annotation)]


def _classify_token(token: Token) -> _ParserToken:
    text = token.text
    if fixed := _FIXED_TOKENS.get(text):
        return _ParserToken(*fixed, token)
    if is_name(text):
        return _ParserToken("ID", text, token)
    if is_string(text):
        return _ParserToken("STRING_LITERAL", text, token)
    if len(text) > 1 and text[0] == "'":
        return _ParserToken("CHAR_CONST", text, token)
    return _ParserToken("INT_CONST_DEC" if re.match(r"\.?[0-9]", text) else "STRAY", text, token)


def _check_nesting(tokens: Sequence[Token]) -> None:
    depth = 0
    for token in tokens:
        if token.text in ("(", "[", "{"):
            depth += 1
            if depth > limits.MAX_BRACKET_DEPTH:
                raise CompileError(f"brackets nest more than {limits.MAX_BRACKET_DEPTH} deep", token.location)
        elif token.text in (")", "]", "}"):
            depth -= 1


def _convert_alignas(node: c_ast.Alignas) -> Annotation:
    """Return the `aligned` attribute that is equivalent to `_Alignas(...)`."""
    is_type = isinstance(node.alignment, c_ast.Typename)
    argument = c_ast.UnaryOp("_Alignof", node.alignment, node.coord) if is_type else node.alignment
    return Annotation("aligned", [argument], node.coord)


class _Parser(c_parser.CParser):
    def __init__(self, tokens: Sequence[Token]) -> None:
        super().__init__()
        _check_nesting(tokens)
        self._parser_tokens: list[Any] = [*map(_classify_token, tokens), None, None, None]
        self._position = 0
        self._exact_width_names = False
        self._vector_typedefs: set[str] = set()
        self._seen_declarations: set[tuple[Any, ...]] = set()

    # Tokens

    def _peek(self, k: int = 1) -> Any:
        current = self._parser_tokens[self._position + k - 1]
        if current is not self._typedef_checked_token:
            self._classify_identifier(current)
        return current

    def _peek_type(self, k: int = 1) -> str | None:
        current = self._peek(k)
        return current and current.type

    def _advance(self) -> Any:
        current = self._peek()
        if current is None:
            self._parse_error("unexpected end of file", None)
        self._position += 1
        return current

    def _mark(self) -> int:
        return self._position

    def _reset(self, mark: int) -> None:
        self._position = mark

    def _tok_coord(self, tok: Any) -> Any:
        return tok.token.location

    def _is_type_in_scope(self, name: str) -> bool:
        for scope in reversed(self._scope_stack):
            if name in scope:
                return scope[name]
        if find_builtin_type(name) or name in UNSUPPORTED_TYPES:
            return True
        return self._exact_width_names and (
            name in ("ap_int", "ap_uint") or bool(parse_exact_width_type(name))
        )

    # Errors

    def get_location(self) -> Location:
        current = self._parser_tokens[self._position] or self._parser_tokens[self._position - 1]
        return current.token.location if current else UNKNOWN_LOCATION

    def _expect(self, token_type: str) -> Any:
        return self._accept(token_type) or self._raise_expected(_SPELLINGS.get(token_type, "a name"))

    def _raise_expected(self, expected: str) -> NoReturn:
        current, previous = self._peek(), self._parser_tokens[self._position - 1]
        if current and current.type == "STRAY":
            message = "missing closing quote" if current.value in "'\"" else f"stray {current.value!r}"
            raise CompileError(message, self.get_location())
        if (
            current
            and previous
            and previous.type == "ID"
            and current.type in ("ID", "TYPEID")
            and current.token.line is previous.token.line
        ):
            raise CompileError(f"unknown type name '{previous.value}'", previous.token.location)
        if current is None and expected != "';'":
            raise CompileError(f"expected {expected} before the end of the file", self.get_location())
        if current is None or (
            previous and expected == "';'" and current.token.line is not previous.token.line
        ):
            end = previous.token._replace(column=previous.token.column + len(previous.token.text))
            raise CompileError(f"expected {expected} after '{previous.token.text}'", end.location)
        actual = current.value if current.type == "PRAGMA_END" else f"'{current.token.text}'"
        raise CompileError(f"expected {expected} before {actual}", self.get_location())

    def _parse_error(self, msg: str, coord: Any) -> NoReturn:
        if msg == "Invalid expression":
            self._raise_expected("an expression")
        if msg in ("Invalid declarator", "Invalid declaration"):
            self._raise_expected("a name")
        if msg == "Invalid function definition":
            self._raise_expected("'{' or ';'")
        if msg in ("Invalid specifier list", "Missing type in declaration"):
            self._raise_expected("a type")
        raise CompileError(
            msg[0].lower() + msg[1:], coord if isinstance(coord, Location) else self.get_location()
        )

    # Declarations

    def _parse_external_declaration(self) -> list[c_ast.Node]:
        """Skips a repeated declaration, which comes from a header that several files include."""
        start = self._position
        self._mark_contextual_keyword()
        if self._peek_type() == "ID" and self._peek_type(2) != "LPAREN":
            raise CompileError(f"unknown type name '{self._peek().value}'", self.get_location())
        if self._peek_type() == "RBRACE":
            self._raise_expected("a declaration")
        nodes = self._parse_untyped_definition() or super()._parse_external_declaration()
        key = (
            self._parser_tokens[start].token.location,
            *(current.value for current in self._parser_tokens[start : self._position]),
        )
        repeated = key in self._seen_declarations and self._parser_tokens[start].type != "PPPRAGMA"
        self._seen_declarations.add(key)
        return [] if repeated else nodes

    def _parse_untyped_definition(self) -> list[c_ast.Node]:
        """Parse a K&R definition that omits its `int` return type, if one is next."""
        start = self._position
        if self._peek_type() == "ID":
            declarator = self._parse_id_declarator()
            if self._starts_declaration():
                int_type = c_ast.IdentifierType(["int"], declarator.coord)
                specifiers = self._add_declaration_specifier(None, int_type, "type")
                return [self._parse_function_definition(specifiers, declarator)]
        self._reset(start)
        return []

    def _mark_contextual_keyword(self) -> None:
        """`channel`, `pipe` and `generic` are keywords only before a type."""
        current = self._peek()
        if current and current.type == "ID" and current.value in ("channel", "pipe", "generic"):
            lookahead = self._peek(2)
            if lookahead and (lookahead.type == "ID" or self._starts_declaration(lookahead)):
                current.type = "CONST"

    def _starts_declaration(self, tok: Any = None) -> bool:
        if tok is None:
            self._mark_contextual_keyword()
        return super()._starts_declaration(tok)

    def _parse_specifiers(self, *, allow_storage_and_function: bool) -> Any:
        """Accepts attributes anywhere among the specifiers, and stores them with the qualifiers."""
        merged: Any = {key: [] for key in c_parser._DeclSpec.__annotations__}
        first = self.get_location()
        while True:
            start = self._position
            merged["qual"] += self._parse_attribute_specifier_sequence()
            if not merged["type"]:
                self._mark_contextual_keyword()
            elif self._peek_type() == "TYPEID":
                break
            part: Any = super()._parse_specifiers(allow_storage_and_function=allow_storage_and_function)[0]
            for key, items in (part or {}).items():
                if key == "alignment":
                    merged["qual"] += map(_convert_alignas, items)
                else:
                    merged["qual" if key == "type_attributes" else key] += items
            self._parse_integer_width(merged["type"])
            if self._position == start:
                break
        if not merged["type"] and self._peek_type() == "ID" and self._peek_type(2) in ("ID", "TIMES"):
            raise CompileError(f"unknown type name '{self._peek().value}'", self.get_location())
        return merged if any(merged.values()) else None, bool(merged["type"]), first

    def _parse_integer_width(self, types: list[Any]) -> None:
        """Turns `ap_int<N>` into the node of `_BitInt(N)`."""
        names = getattr(types[-1], "names", None) if types else None
        if names in (["ap_int"], ["ap_uint"]) and self._accept("LT"):
            width = self._parse_binary_expression(c_parser._BINARY_PRECEDENCE["LSHIFT"])
            self._expect("GT")
            sign = c_ast.IdentifierType(["signed" if names == ["ap_int"] else "unsigned"], width.coord)
            types[-1:] = [sign, c_ast.BitIntType(width, None, width.coord)]

    def _parse_struct_or_union_specifier(self) -> c_ast.Node:
        node: Any = super()._parse_struct_or_union_specifier()
        if node.decls is not None:
            node.attributes = [*node.attributes, *self._parse_attribute_specifier_sequence()]
        return node

    def _parse_enum_specifier(self) -> c_ast.Node:
        node: Any = super()._parse_enum_specifier()
        if node.values is not None:
            node.attributes = [*node.attributes, *self._parse_attribute_specifier_sequence()]
        return node

    def _parse_type_qualifier_list(self) -> list[Any]:
        qualifiers: list[Any] = super()._parse_type_qualifier_list()
        while self._peek_type() == "ATTRIBUTE_BEGIN":
            qualifiers += self._parse_attribute_specifier_sequence() + super()._parse_type_qualifier_list()
        return qualifiers

    def _build_declarations(self, spec: Any, decls: Any, typedef_namespace: bool = False) -> list[c_ast.Node]:
        nodes = super()._build_declarations(spec, decls, typedef_namespace)
        for node in nodes:
            if isinstance(node, c_ast.Typedef):
                (self._vector_typedefs.add if self._is_vector_type(node) else self._vector_typedefs.discard)(
                    node.name
                )
        return nodes

    def _is_vector_type(self, declaration: Any) -> bool:
        declarator = declaration.type
        if not isinstance(declarator, c_ast.TypeDecl) or not isinstance(
            declarator.type, c_ast.IdentifierType
        ):
            return False
        if any(item.name in ("ext_vector_type", "vector_size") for item in collect_annotations(declaration)):
            return True
        name = declarator.type.names[0]
        return name in self._vector_typedefs or isinstance(find_builtin_type(name), VectorType)

    # Attributes and pragmas

    def _parse_attribute_specifier_sequence(self) -> list[Any]:
        attributes = []
        while self._accept("ATTRIBUTE_BEGIN"):
            self._expect("LPAREN")
            self._expect("LPAREN")
            while not self._accept("RPAREN"):
                if not self._accept("COMMA"):
                    attributes.append(self._parse_attribute())
            self._expect("RPAREN")
        return attributes

    def _parse_attribute(self) -> Annotation:
        if not self._peek() or not is_name(self._peek().token.text):
            self._raise_expected("an attribute's name")
        start, name = self._position, self._advance().token
        args: list[Any] = []
        if self._accept("LPAREN"):
            while not self._accept("RPAREN"):
                if args:
                    self._expect("COMMA")
                args.append(
                    self._parse_type_name()
                    if self._starts_declaration()
                    else self._parse_assignment_expression()  # Xilinx's attributes take NAME=VALUE
                )
        text = join_tokens([current.token for current in self._parser_tokens[start : self._position]])
        return Annotation(name.text.strip("_"), args, name.location, text)

    def _attribute_declarations(self, nodes: list[Any], attributes: list[Any]) -> list[c_ast.Node]:
        return super()._attribute_declarations(nodes, attributes) if attributes else nodes

    def _attribute_statement(self, stmt: c_ast.Node, attributes: list[Any]) -> c_ast.Node:
        return c_ast.AttributedStatement(attributes, stmt, stmt.coord)

    def _parse_pppragma_directive(self) -> c_ast.Node:
        self._advance()
        name = self._advance().token
        pragma = Annotation(name.text.lower(), [], name.location)
        self._exact_width_names |= pragma.name == "exact_width_integers"
        self._typedef_checked_token = None
        while not self._accept("PRAGMA_END"):
            if pragma.name not in LOOP_PRAGMAS:
                pragma.args.append(self._advance().token.text)
            elif not (self._accept("COMMA") or self._accept("SEMI")):
                pragma.args.append(self._parse_constant_expression())
        return c_ast.Pragma(pragma, pragma.coord)

    # Expressions

    def _parse_assignment_expression(self) -> c_ast.Node:
        current, lookahead = self._parser_tokens[self._position : self._position + 2]
        if lookahead and current.type in _CONSTANTS and lookahead.type == "COMMA":  # fast path for tables
            return self._parse_constant()
        return super()._parse_assignment_expression()

    def _try_parse_paren_type_name(self) -> Any:
        """Returns None at the start of a vector literal, which is a primary expression and not a cast."""
        result = super()._try_parse_paren_type_name()
        if result and self._peek_type() == "LPAREN" and self._is_vector_type(result[0]):
            lookahead = self._peek(2)
            if lookahead and not self._starts_declaration(lookahead):
                self._reset(result[1])
                return None
        return result

    def _parse_primary_expression(self) -> Any:
        start = self._position
        if self._peek_type() == "LPAREN" and (result := super()._try_parse_paren_type_name()):
            self._expect("LPAREN")
            items: Any = self._parse_argument_expression_list()
            self._expect("RPAREN")
            return VectorLiteral(result[0], items.exprs, self._parser_tokens[start].token.location)
        return super()._parse_primary_expression()

    def _parse_constant(self) -> c_ast.Node:
        current = self._advance()
        return c_ast.Constant(_CONSTANTS[current.type], current.value, current.token.location)

    def _parse_unified_string_literal(self) -> c_ast.Constant:
        """The node's value is the string's bytes."""
        first = self._expect("STRING_LITERAL")
        data = parse_string(first.value)
        while current := self._accept("STRING_LITERAL"):
            data += parse_string(current.value)
        return c_ast.Constant("string", data, first.token.location)
