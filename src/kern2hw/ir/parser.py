"""Parses the text format of the IR, which docs/testing.md describes. It neither folds nor verifies."""

import ast
import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from functools import reduce
from operator import or_
from typing import cast

from kern2hw.errors import CompileError, Location
from kern2hw.ir import attributes
from kern2hw.ir.attributes import (
    DataType,
    IdKind,
    LaunchField,
    LaunchFieldName,
    LoopInfo,
    MemoryObject,
    Space,
    WorkItemId,
)
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, ID_BITS, OBJECT_BITS, Attribute, Function, Loop, Op
from kern2hw.ir.program import Kernel, KernelAttributes, Parameter
from kern2hw.ir.signatures import SIGNATURES
from kern2hw.ir.syntax import (
    DEFAULT_WIDTH,
    OpaqueExtension,
    get_default_width,
    make_default_access,
    make_default_channel,
    make_default_object,
)
from kern2hw.ir.verifier import AddressStage

_TOKEN = re.compile(r"""b?'(?:\\.|[^'\\])*'|b?"(?:\\.|[^"\\])*"|#.*|[%@][\w.]+|-?\w+|\S""")
_OPCODES = {opcode.value: opcode for opcode in SIGNATURES}


def parse_kernel(text: str, get_function: Callable[[str], Function] | None = None) -> Kernel:
    """Return the kernel in `text`, or raise `CompileError`. `get_function` resolves the names of callees."""
    parser = _Parser(text, get_function)
    try:
        return parser.parse_kernel()
    except (ValueError, TypeError, SyntaxError) as error:  # also from literals and attribute constructors
        raise CompileError(str(error), parser.location) from error


class _Parser:
    def __init__(self, text: str, get_function: Callable[[str], Function] | None) -> None:
        self.lines, self.get_function = enumerate(text.split("\n"), 1), get_function
        self.location = Location("<ir>", 1)
        self.tokens: list[str] = []  # the rest of the line, reversed
        self.leaves = Builder()
        self.values: dict[str, Op] = {}
        self.symbols: dict[str, object] = {}
        self.stage = AddressStage.UNCHECKED

    # Tokens

    def _read_line(self) -> bool:
        """Advance to the next line that has tokens, and return whether there is one."""
        if self.tokens:
            raise ValueError(f"unexpected {self._peek_token()!r}")
        for number, line in self.lines:
            self.tokens[:0] = [token for token in reversed(_TOKEN.findall(line)) if token[0] != "#"]
            if self.tokens and self.tokens[0] != ",":  # a line that ends in a comma continues
                self.location = Location("<ir>", number, text=line)
                return True
        return bool(self.tokens)

    def _peek_token(self, distance: int = 0) -> str:
        return self.tokens[-1 - distance] if distance < len(self.tokens) else ""

    def _read_token(self) -> str:
        if not self.tokens:
            raise ValueError("unexpected end of line")
        return self.tokens.pop()

    def _accept_token(self, token: str) -> bool:
        return self._peek_token() == token and bool(self.tokens.pop())

    def _expect_token(self, token: str) -> None:
        if not self._accept_token(token):
            raise ValueError(f"expected {token!r}, found {self._peek_token()!r}")

    def _parse_list[T](self, brackets: str, parse_item: Callable[[], T]) -> list[T]:
        self._expect_token(brackets[0])
        items: list[T] = []
        while not self._accept_token(brackets[1]):
            if items:
                self._expect_token(",")
            items.append(parse_item())
        return items

    def _parse_width(self, default: int) -> int:
        return int(self._read_token()) if self._accept_token(":") else default

    # Attributes

    def _parse_field(self) -> tuple[str, object]:
        name = self._read_token()
        self._expect_token("=")
        return name, self._parse_attribute()

    def _parse_overrides[T](self, default: T) -> T:
        if self._peek_token() != "{":
            return default
        copy_with_fields: Callable[..., T] = replace
        return copy_with_fields(default, **dict(self._parse_list("{}", self._parse_field)))

    def _parse_enclosed_attribute(self) -> Attribute:
        self._expect_token("{")
        attribute = self._parse_attribute()
        self._expect_token("}")
        return cast("Attribute", attribute)

    def _parse_attribute(self) -> object:
        if self._peek_token() == "[":
            return tuple(self._parse_list("[]", self._parse_attribute))
        token = self._read_token()
        if token[0] == "@":
            return _look_up(self.symbols, token)
        if token == "<":
            extension = OpaqueExtension(self._read_token())
            self._expect_token(">")
            return extension
        if token == "Function":
            if self.get_function is None:
                raise ValueError("a call requires the `get_function` argument")
            return self.get_function(*map(str, self._parse_list("()", self._parse_attribute)))
        if not isinstance(record_type := getattr(attributes, token, None), type):
            return ast.literal_eval(token)
        if issubclass(record_type, Enum):
            return self._parse_enum(record_type)
        values = dict(self._parse_list("()", self._parse_field))
        names = [f.name for f in fields(record_type)] if is_dataclass(record_type) else []
        if "location" in getattr(record_type, "_fields", names):
            values["location"] = self.location
        return record_type(**values)

    def _parse_enum(self, enum_type: type[Enum]) -> object:
        if not self._accept_token("."):
            return enum_type(*self._parse_list("()", self._parse_attribute))
        names = [self._read_token()]
        while self._accept_token("|"):
            names.append(self._read_token())
        return reduce(or_, (_look_up(dict(enum_type.__members__), name) for name in names))

    # Declarations

    def parse_kernel(self) -> Kernel:
        self._read_line()
        self._expect_token("kernel")
        name, location = self._read_token(), self.location
        while self._peek_token() not in ("(", ""):  # a copy of an autorun kernel, such as k[0,1]
            name += self._read_token()
        positions = iter(range(len(self.tokens)))
        parameters = self._parse_list("()", lambda: self._parse_parameter(next(positions)))
        if self._peek_token() in AddressStage:
            self.stage = AddressStage(self._read_token())
        kernel_attributes = self._parse_overrides(KernelAttributes())
        body = []
        while self._read_line():
            if self._peek_token()[0] == "@":
                self._parse_declaration()
            else:
                body.append(self._parse_op())
        objects = tuple(value for value in self.symbols.values() if isinstance(value, MemoryObject))
        return Kernel(name, location, tuple(parameters), objects, body, kernel_attributes)

    def _parse_parameter(self, position: int) -> Parameter:
        name = self._read_token()
        if name[0] == "@":
            target = self._parse_overrides(make_default_object(_get_stem(name), Space.GLOBAL, position))
            _define(self.symbols, name, target)
            return Parameter(target.name, DataType("uchar", 1, "u1"), target)
        width = self._parse_width(DEFAULT_WIDTH)
        field = LaunchField(LaunchFieldName.ARGUMENT, position)
        _define(self.values, name, self.leaves.get_leaf(Opcode.LAUNCH, width, field))
        scalar = f"u{width // 8}" if width in (8, 16, 32, 64) else None
        return Parameter(_get_stem(name), DataType(f"uint{width}_t", width // 8, scalar))

    def _parse_declaration(self) -> None:
        name = self._read_token()
        self._expect_token("=")
        default: object
        match self._read_token():
            case "channel":
                default = make_default_channel(_get_stem(name))
            case "loop_info":
                default = LoopInfo()
            case space:
                default = make_default_object(_get_stem(name), Space(space), None)
        _define(self.symbols, name, self._parse_overrides(default))

    # Operations

    def _parse_value(self, default_width: int = DEFAULT_WIDTH) -> Op:
        token = self._read_token()
        if token[0] == "%":
            return _look_up(self.values, token)
        if token[0] == "@":
            target = cast("Attribute", _look_up(self.symbols, token))
            return self.leaves.get_leaf(Opcode.OBJECT, OBJECT_BITS, target)
        if not token[0].isalpha():
            return self.leaves.const(int(token, 0), self._parse_width(default_width))
        (position,) = map(int, self._parse_list("()", self._read_token))
        width = self._parse_width(ID_BITS)
        if token in IdKind:
            return self.leaves.get_leaf(Opcode.WORK_ITEM, width, WorkItemId(IdKind(token), position))
        return self.leaves.get_leaf(Opcode.LAUNCH, width, LaunchField(LaunchFieldName(token), position))

    def _parse_predicate(self) -> Op:
        return self._parse_value(1) if self._accept_token("if") else self.leaves.true

    def _name_value(self, name: str, op: Op) -> Op:
        op.name = "" if name[1:].isdigit() else _get_stem(name)
        _define(self.values, name, op)
        return op

    def _parse_op(self) -> Op:
        name, width = "", 0
        if self._peek_token()[0] == "%":
            name, width = self._read_token(), self._parse_width(0)
            self._expect_token("=")
        if (opcode := _OPCODES.get(mnemonic := self._read_token())) is None:
            raise ValueError(f"unknown opcode {mnemonic!r}")
        op = self._parse_loop() if opcode is Opcode.LOOP else self._parse_operands(opcode, width)
        return self._name_value(name, op) if name else op

    def _parse_operands(self, opcode: Opcode, width: int) -> Op:
        operands = [self.leaves.true] if opcode in EFFECTS else []

        def parse_operand() -> None:
            operands.append(self._parse_value(get_default_width(opcode, len(operands), width, operands)))

        has_operand = self._peek_token() not in ("", "if", "{")
        while has_operand:
            parse_operand()
            has_offset = opcode in MEMORY and len(operands) == ADDRESS_INDEX
            if has_offset and len(self._parse_list("[]", parse_operand)) == 1:
                operands.append(self.leaves.false)
            has_operand = self._accept_token(",")
        if opcode in EFFECTS:
            operands[0] = self._parse_predicate()
        op = Op(opcode, tuple(operands), width, None, self.location)
        if opcode in MEMORY:
            if len(operands) < len(SIGNATURES[opcode].operands):
                raise ValueError(f"too few operands for {opcode}")
            op.attribute = self._parse_overrides(make_default_access(op, self.stage))
        elif self._peek_token() == "{":
            op.attribute = self._parse_enclosed_attribute()
        return op

    def _parse_phi(self) -> tuple[Op, Op]:
        """Return a phi and its initial value."""
        name, width = self._read_token(), self._parse_width(DEFAULT_WIDTH)
        self._expect_token("=")
        init = self._parse_value(width)
        return self._name_value(name, Op(Opcode.PHI, (), width, None, self.location)), init

    def _parse_loop(self) -> Loop:
        carried = self._parse_list("()", self._parse_phi) if self._peek_token() == "(" else []
        trip_count = self._parse_value() if self._accept_token("count") else None
        loop = Loop(self._parse_predicate(), LoopInfo(), self.location)
        is_shared = self._peek_token(1).startswith("@")
        loop.attribute = self._parse_enclosed_attribute() if is_shared else self._parse_overrides(loop.info)
        loop.phis, loop.trip_count = [phi for phi, _ in carried], trip_count
        loop.operands += tuple(init for _, init in carried)
        while self._read_line() and self._peek_token() != "end":
            loop.body.append(self._parse_op())
        self._expect_token("end")
        if self._accept_token("next"):
            widths = (phi.width for phi in loop.phis)
            loop.next_values = self._parse_list("()", lambda: self._parse_value(next(widths, DEFAULT_WIDTH)))
        loop.continue_condition = self._parse_value(1) if self._accept_token("while") else self.leaves.false
        if self._accept_token("yield"):
            loop.outputs = self._parse_list("()", self._parse_value)
        return loop


def _get_stem(name: str) -> str:
    """Return `name` without its sigil and without the suffix that makes it unique."""
    return name[1:].split(".")[0]


def _look_up[T](table: dict[str, T], name: str) -> T:
    if name not in table:
        raise ValueError(f"{name} is not defined")
    return table[name]


def _define[T](table: dict[str, T], name: str, value: T) -> None:
    if name in table:
        raise ValueError(f"{name} is defined twice")
    table[name] = value
