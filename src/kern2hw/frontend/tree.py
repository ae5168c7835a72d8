"""The typed AST: the output of type checking and the input of lowering.

Every conversion is explicit. Operators and built-ins are `Apply` or `Effect` nodes that carry the function
which emits their IR, so each one's typing rule and semantics are defined together.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from kern2hw.errors import Location
from kern2hw.frontend.types import UNQUALIFIED, Field, IntType, Qualifiers, Type
from kern2hw.frontend.values import Value
from kern2hw.ir.attributes import Channel, LoopInfo, MemoryHints, Space
from kern2hw.ir.builder import Builder
from kern2hw.ir.ops import Op
from kern2hw.ir.program import KernelAttributes
from kern2hw.ir.rtl import RtlFunction
from kern2hw.ir.semantics import to_signed


@dataclass(eq=False)
class PipeEnd:
    """A pipe parameter or a program-scope pipe. A pipe value is an index into `Scope.pipe_ends`."""

    index: int
    depth: int = 0
    io: str | None = None
    blocking: bool = False
    host_accessible: bool = False
    channel: Channel | None = None  # set once the whole program is checked


@dataclass(eq=False)
class Variable:
    name: str
    type: Type
    qualifiers: Qualifiers
    loc: Location
    hints: MemoryHints = field(default_factory=MemoryHints)
    initializer: list[InitializerItem] | None = None
    constant_value: Expr | None = None  # the initializer, if the variable is immutable
    address_taken: bool = False
    written: bool = False
    align: int | None = None  # from an `aligned` attribute on the variable; only `__alignof__` observes it
    pipe: PipeEnd | None = None  # of a pipe parameter
    local_bytes: int | None = None  # the maximum size of a __local argument
    type_name: str = ""  # of a parameter, as its declaration spells it
    definition: Variable | None = None  # of an `extern` variable, in another translation unit

    @property
    def space(self) -> Space:
        return self.qualifiers.space or Space.PRIVATE

    @property
    def in_registers(self) -> bool:
        return self.space is Space.PRIVATE and self.type.in_registers and not self.address_taken

    @property
    def is_table(self) -> bool:
        """Whether this is a constant table. That includes a private array that is only indexed and read."""
        if self.space is not Space.PRIVATE:
            return self.space is Space.CONSTANT
        return (
            not (self.type.in_registers or self.written or self.address_taken)
            and self.has_literal_initializer
        )

    @property
    def has_literal_initializer(self) -> bool:
        items = self.initializer
        return items is not None and all(isinstance(item.value, Literal) for item in items)


@dataclass(eq=False)
class Function:
    name: str
    loc: Location
    result: Variable
    parameters: list[Variable]
    is_kernel: bool = False
    is_static: bool = False
    is_inline: bool = False
    rtl: RtlFunction | None = None  # it replaces `body`
    attribute_texts: list[str] = field(default_factory=list)
    attributes: KernelAttributes = field(default_factory=KernelAttributes)
    compute_unit_shape: tuple[int, ...] = ()  # the arguments of an autorun kernel's num_compute_units
    body: Block | None = None
    has_prototype: bool = True  # false while it is declared only with empty parentheses
    is_overloadable: bool = False
    overloads: list[Function] = field(default_factory=list)  # on the symbol: all functions with its name
    forward_calls: list[Call] = field(default_factory=list)  # calls that precede the definition
    end: Label = field(default_factory=lambda: Label())


class LoweringContext(Protocol):
    """The part of the lowering state that an `Effect` may use."""

    builder: Builder
    attributes: KernelAttributes
    compute_id: tuple[int, ...]
    string_operands: list[tuple[Op, Op]]  # a printf, and the `object` operand of one of its run-time strings

    @property
    def predicate(self) -> Op: ...

    def get_loop_id(self, origin: Hashable) -> int: ...

    def get_constant_bytes(self, object_number: int) -> bytes | None: ...

    def call_library(self, name: str, arguments: tuple[Op, ...]) -> Op: ...


@dataclass(eq=False)
class Node:
    def iter_children(self) -> Iterator[Node]:
        for value in vars(self).values():
            if isinstance(value, Node):
                yield value
            elif isinstance(value, list):
                yield from (item for item in value if isinstance(item, Node))


def walk_nodes(root: Node) -> Iterator[Node]:
    """Yield `root` and its descendants in unspecified order, without entering called functions."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += node.iter_children()


@dataclass(eq=False)
class Expr(Node):
    type: Type
    loc: Location


@dataclass(eq=False)
class Literal(Expr):
    bits: tuple[int, ...]  # of each part

    @property
    def integer(self) -> int:
        is_signed = isinstance(self.type, IntType) and self.type.signed
        return to_signed(self.bits[0], self.type.parts[0].width) if is_signed else self.bits[0]


@dataclass(eq=False)
class Apply(Expr):
    """A pure operation: `emit(builder, *operand values)` computes the value."""

    operands: list[Expr]
    emit: Callable[..., Value]
    is_product: bool = False  # a float multiplication, which may be contracted


@dataclass(eq=False)
class Effect(Expr):
    """`emit(context, *operand values)` returns the value. Only a `repeatable` one may be lowered twice."""

    operands: list[Expr]
    emit: Callable[..., Value]
    repeatable: bool = True


@dataclass(eq=False)
class Call(Expr):
    function: Function
    arguments: list[Expr]


@dataclass(eq=False)
class Conditional(Expr):
    """Evaluates one of two expressions: `?:`, `&&` and `||`."""

    condition: Expr
    if_true: Expr
    if_false: Expr


@dataclass(eq=False)
class Sequence(Expr):
    first: Node
    value: Expr


@dataclass(eq=False)
class LValue(Expr):
    """An lvalue. Used as an operand, it is read."""

    qualifiers: Qualifiers = field(default=UNQUALIFIED, kw_only=True)

    @property
    def root(self) -> Variable | None:
        """The variable that contains this lvalue, or None if it is reached through a pointer."""
        return None


@dataclass(eq=False)
class Name(LValue):
    variable: Variable
    setup: Declare | None = None  # for a compound literal or a temporary, which is declared at its use

    @property
    def root(self) -> Variable | None:
        return self.variable


@dataclass(eq=False)
class Dereference(LValue):
    pointer: Expr


@dataclass(eq=False)
class Subobject(LValue):
    base: LValue

    @property
    def root(self) -> Variable | None:
        return self.base.root


@dataclass(eq=False)
class Element(Subobject):
    """An element of a directly indexed array, whose address does not escape."""

    index: Expr


@dataclass(eq=False)
class Member(Subobject):
    field: Field


@dataclass(eq=False)
class Lanes(Subobject):
    lanes: tuple[int, ...]  # the padding lane of a 3-element vector reads as 0 and ignores writes


@dataclass(eq=False)
class Address(Expr):
    lvalue: LValue


@dataclass(eq=False)
class OldValue(Expr):
    """Inside an `Assign`'s value, the value of its target before the assignment."""


@dataclass(eq=False)
class Assign(Expr):
    target: LValue
    value: Expr
    postfix: bool = False  # yields the previous value


# Statements. An expression is also a statement.


@dataclass(eq=False)
class InitializerItem(Node):
    """One value of a flattened initializer."""

    offset: int  # bytes
    value: Expr


@dataclass(eq=False)
class Declare(Node):
    variable: Variable
    items: list[InitializerItem] | None


@dataclass(eq=False)
class Block(Node):
    statements: list[Node]
    variables: tuple[Variable, ...] = ()  # the variables whose scope ends with the block


@dataclass(eq=False)
class If(Node):
    condition: Expr
    then: Block
    otherwise: Block


@dataclass(eq=False)
class Label:
    """A jump target: a label, a case, or the destination of `break`, `continue` or `return`."""

    name: str = ""


@dataclass(eq=False)
class LabelStatement(Node):
    label: Label


@dataclass(eq=False)
class Jump(Node):
    label: Label
    loc: Location


@dataclass(eq=False)
class Switch(Node):
    value: Expr
    body: Block
    cases: dict[int, Label]
    default: Label
    end: Label


@dataclass(eq=False)
class Ivdep(Node):
    loc: Location
    arrays: list[Expr]  # pointers; empty means all arrays
    safelen: int | None


@dataclass(eq=False)
class Loop(Node):
    loc: Location
    body: Block
    continue_label: Label  # precedes the step and the test
    end: Label
    test: Expr | None = None
    step: Expr | None = None
    test_first: bool = True
    restart_label: Label | None = None  # a label in the body, where a backward jump starts the next iteration
    info: LoopInfo = field(default_factory=LoopInfo)
    ivdeps: list[Ivdep] = field(default_factory=list)


def make_apply(
    ctype: Type, loc: Location, operands: list[Expr], emit: Callable[..., Value], **flags: Any
) -> Expr:
    """Return an `Apply`, or a folded `Literal` if all `operands` are literals."""
    literals = [operand for operand in operands if isinstance(operand, Literal)]
    if len(literals) == len(operands):
        builder = Builder()
        return make_literal(
            ctype, loc, emit(builder, *(lower_literal(builder, operand) for operand in literals))
        )
    return Apply(ctype, loc, operands, emit, **flags)


def make_literal(ctype: Type, loc: Location, value: Value) -> Literal:
    return Literal(ctype, loc, tuple(op.value for op in value))


def lower_literal(builder: Builder, node: Literal) -> Value:
    return tuple(
        builder.const(bits, part.width) for bits, part in zip(node.bits, node.type.parts, strict=True)
    )


def make_integer(ctype: IntType, loc: Location, value: int) -> Literal:
    return Literal(ctype, loc, (value % (1 << ctype.bits),))


def apply_lanewise(
    ctype: Type, loc: Location, operands: list[Expr], emit: Callable[..., Op], **flags: Any
) -> Expr:
    """Apply `emit(builder, *scalars)` to each lane of `operands`, which have equal lane counts."""
    return make_apply(
        ctype,
        loc,
        operands,
        lambda b, *values: tuple(emit(b, *lane) for lane in zip(*values, strict=True)),
        **flags,
    )
