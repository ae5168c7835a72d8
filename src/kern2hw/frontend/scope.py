"""Symbol tables, and the other state that all parts of the type checker share."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kern2hw.errors import UNKNOWN_LOCATION, CompileError, Diagnostic, Location, make_note, make_warning
from kern2hw.frontend import tree
from kern2hw.frontend.conversions import to_rvalue
from kern2hw.frontend.types import BOOL, IntType, Qualifiers, Type
from kern2hw.ir.attributes import Channel
from kern2hw.options import Options


@dataclass
class Typedef:
    type: Type
    qualifiers: Qualifiers
    loc: Location


@dataclass
class ChannelArray:
    """A channel, or an array of them in row-major order."""

    name: str
    type: Type
    shape: tuple[int, ...]
    elements: tuple[Channel, ...]
    loc: Location


Symbol = tree.Variable | tree.Function | tree.Literal | Typedef | ChannelArray


class Scope(ABC):
    """The base of the checker, whose subclasses add types, expressions, statements and declarations."""

    def __init__(self, options: Options) -> None:
        self.function_name = ""  # of the function being checked
        self.pipe_ends: list[tree.PipeEnd] = []
        self.channels_by_name: dict[str, Channel] = {}  # those at file scope, of all translation units
        self.warnings: list[Diagnostic] = []
        self.loc = UNKNOWN_LOCATION  # of the latest construct checked
        self.start_unit(options)

    def start_unit(self, options: Options) -> None:
        """Start a translation unit, which has its own file scope and pragmas."""
        self.options = options
        self.fp_contract = options.fp_contract or options.fast_relaxed_math
        self.max_member_alignment: int | None = None  # from `#pragma pack`
        self.pack_stack: list[tuple[str | None, int | None]] = []  # each push's label and saved alignment
        bool_constants: dict[str, Symbol] = {
            name: tree.make_integer(BOOL, UNKNOWN_LOCATION, name == "true") for name in ("true", "false")
        }
        self.symbols: ChainMap[str, Symbol] = ChainMap({}, bool_constants)
        self.tags: ChainMap[str, Type] = ChainMap()

    @abstractmethod
    def check_expression(self, node: Any) -> tree.Expr:
        """Type-check the parsed expression `node`. The result may be an `LValue`."""

    def check_rvalue(self, node: Any) -> tree.Expr:
        return to_rvalue(self.check_expression(node))

    def check_integer_constant(self, node: Any, description: str) -> tree.Literal:
        expr = self.check_rvalue(node) if not hasattr(node, "quals") else None
        if not isinstance(expr, tree.Literal) or not isinstance(expr.type, IntType):
            raise CompileError(f"{description} must be an integer constant", node.coord)
        return expr

    def evaluate_integer(
        self, node: Any, description: str, min_value: int | None = None, max_value: int | None = None
    ) -> int:
        expr = self.check_integer_constant(node, description)
        if min_value is not None and expr.integer < min_value:
            raise CompileError(f"{description} must be at least {min_value}, not {expr.integer}", node.coord)
        if max_value is not None and expr.integer > max_value:
            raise CompileError(
                f"{description} must be at most {max_value:,}, not {expr.integer:,}", node.coord
            )
        return expr.integer

    def add_warning(self, message: str, loc: Location) -> None:
        self.warnings.append(make_warning(message, loc))

    @property
    def is_file_scope(self) -> bool:
        return len(self.tags.maps) == 1

    @contextmanager
    def enter_scope(self) -> Iterator[None]:
        outer = self.symbols, self.tags
        self.symbols, self.tags = self.symbols.new_child(), self.tags.new_child()
        yield
        self.symbols, self.tags = outer

    def define_symbol(self, name: str, symbol: Symbol) -> None:
        if previous := self.symbols.maps[0].get(name):
            raise make_redefinition_error(name, symbol.loc, previous.loc)
        self.symbols[name] = symbol


def make_redefinition_error(name: str, loc: Location, previous: Location) -> CompileError:
    return CompileError(f"'{name}' is already defined", loc, make_note("it was first defined here", previous))
