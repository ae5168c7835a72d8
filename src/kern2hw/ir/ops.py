"""Operations, loops and library functions. `opcodes.py` defines what each operation does."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

from kern2hw.errors import UNKNOWN_LOCATION, Location
from kern2hw.ir.attributes import (
    KERNEL_LOOP_ID,
    Access,
    ChannelCall,
    Extension,
    FaultSite,
    Fence,
    LaunchField,
    LoopInfo,
    LoopKind,
    LoopRole,
    MemoryObject,
    PrintFormat,
    Query,
    WorkItemId,
)
from kern2hw.ir.opcodes import CHANNEL, EFFECTS, LEAVES, MEMORY, Opcode

OBJECT_BITS = 16
OFFSET_BITS = 64
ID_BITS = 31  # the host refuses larger index spaces

# Operand indexes of a memory access, for passes that edit a list of new operands.
PREDICATE_INDEX, OBJECT_INDEX, ADDRESS_INDEX, OVERFLOW_INDEX, VALUE_INDEX, MASK_INDEX = range(6)


_ADDRESSED = MEMORY | {Opcode.ORIGIN_LOAD, Opcode.ORIGIN_STORE}
_PREDICATED = EFFECTS | _ADDRESSED | {Opcode.UNDEFINED}

type Attribute = (
    int
    | tuple[int, ...]
    | LaunchField
    | WorkItemId
    | MemoryObject
    | Function
    | Access
    | ChannelCall
    | Fence
    | PrintFormat
    | FaultSite
    | LoopInfo
    | Op
    | Extension
    | None
)


class Op:
    """An operation and its value. `name` is the source variable it was assigned to, if any.

    `operands` and `attribute` are for code that treats all opcodes alike. Other code uses the named
    properties, each of which asserts that the operation has it.
    """

    __slots__ = ("attribute", "location", "name", "opcode", "operands", "simplification", "width")

    def __init__(
        self,
        opcode: Opcode,
        operands: tuple[Op, ...],
        width: int,
        attribute: Attribute = None,
        location: Location = UNKNOWN_LOCATION,
    ) -> None:
        self.opcode = opcode
        self.operands = operands
        self.width = width
        self.attribute = attribute
        self.location = location
        self.name = ""
        self.simplification: Extension | None = None  # cached by a simplifier that found no rule to apply

    def __repr__(self) -> str:
        detail = self.attribute if self.opcode in LEAVES else self.name or self.location
        return f"<{self.opcode}:{self.width} {detail}>"

    # Attributes

    @property
    def constant(self) -> int | None:
        """The `value` of a `const`, or None for any other operation."""
        attribute = self.attribute
        return attribute if self.opcode is Opcode.CONST and isinstance(attribute, int) else None

    @property
    def value(self) -> int:
        assert self.opcode is Opcode.CONST and isinstance(self.attribute, int), self
        return self.attribute

    @property
    def launch_field(self) -> LaunchField:
        assert isinstance(self.attribute, LaunchField), self
        return self.attribute

    @property
    def work_item_id(self) -> WorkItemId:
        assert isinstance(self.attribute, WorkItemId), self
        return self.attribute

    @property
    def memory_object(self) -> MemoryObject:
        """Of an `object` or a `declare`."""
        assert isinstance(self.attribute, MemoryObject), self
        return self.attribute

    @property
    def low_bit(self) -> int:
        assert self.opcode is Opcode.SLICE and isinstance(self.attribute, int), self
        return self.attribute

    @property
    def callee(self) -> Function:
        assert isinstance(self.attribute, Function), self
        return self.attribute

    @property
    def output_index(self) -> int:
        assert self.opcode is Opcode.RESULT and isinstance(self.attribute, int), self
        return self.attribute

    @property
    def access(self) -> Access:
        assert isinstance(self.attribute, Access), self
        return self.attribute

    @property
    def channel_call(self) -> ChannelCall:
        assert isinstance(self.attribute, ChannelCall), self
        return self.attribute

    @property
    def fence(self) -> Fence:
        assert isinstance(self.attribute, Fence), self
        return self.attribute

    @property
    def print_format(self) -> PrintFormat:
        assert isinstance(self.attribute, PrintFormat), self
        return self.attribute

    @property
    def fault_site(self) -> FaultSite:
        assert isinstance(self.attribute, FaultSite), self
        return self.attribute

    @property
    def buffer_count(self) -> int:
        assert self.opcode is Opcode.BUFFER_INDEX and isinstance(self.attribute, int), self
        return self.attribute

    @property
    def parity_masks(self) -> tuple[int, ...]:
        assert self.opcode is Opcode.PARITY, self
        return cast("tuple[int, ...]", self.attribute)

    @property
    def table(self) -> tuple[int, ...]:
        assert self.opcode is Opcode.LOOKUP, self
        return cast("tuple[int, ...]", self.attribute)

    @property
    def state_count(self) -> int | None:
        assert self.opcode is Opcode.PROGRESS, self
        return cast("int | None", self.attribute)

    @property
    def query(self) -> Query:
        """The name and the position or dimension that a `launch` or a `work_item` reads."""
        assert isinstance(self.attribute, LaunchField | WorkItemId), self
        return Query(*self.attribute)

    @property
    def tracked_access(self) -> Op:
        """The access whose origins an `origin_load` or an `origin_store` moves."""
        assert isinstance(self.attribute, Op), self
        return self.attribute

    # Operands

    @property
    def predicate(self) -> Op:
        assert self.opcode in _PREDICATED, self
        return self.operands[PREDICATE_INDEX]

    @property
    def condition(self) -> Op:
        assert self.opcode is Opcode.SELECT, self
        return self.operands[0]

    @property
    def true_value(self) -> Op:
        assert self.opcode is Opcode.SELECT, self
        return self.operands[1]

    @property
    def false_value(self) -> Op:
        assert self.opcode is Opcode.SELECT, self
        return self.operands[2]

    @property
    def object_operand(self) -> Op:
        assert self.opcode in _ADDRESSED, self
        return self.operands[OBJECT_INDEX]

    @property
    def byte_offset(self) -> Op:
        """The offset of an access within its object, before addresses are lowered."""
        assert not self.access.address_form.is_lowered, self
        return self.operands[ADDRESS_INDEX]

    @property
    def address(self) -> Op:
        """The byte address or word index of an access, after addresses are lowered."""
        assert self.access.address_form.is_lowered, self
        return self.operands[ADDRESS_INDEX]

    @property
    def offset_overflow(self) -> Op:
        assert self.opcode in MEMORY, self
        return self.operands[OVERFLOW_INDEX]

    @property
    def stored_value(self) -> Op:
        assert self.opcode is Opcode.STORE or self.opcode is Opcode.ATOMIC, self
        return self.operands[VALUE_INDEX]

    @property
    def channel_index(self) -> Op:
        assert self.opcode in CHANNEL, self
        return self.operands[1]

    @property
    def is_inline_read(self) -> bool:
        return self.opcode is Opcode.CHANNEL_READ and self.channel_call.is_inline

    @property
    def payload(self) -> Op:
        assert self.opcode is Opcode.CHANNEL_WRITE, self
        return self.operands[2]

    @property
    def lane_mask(self) -> Op:
        assert self.opcode is Opcode.CHANNEL_READ, self
        return self.operands[2]

    @property
    def returned_value(self) -> Op:
        assert self.opcode is Opcode.RETURN, self
        return self.operands[1]

    @property
    def source_loop(self) -> Loop:
        """The loop whose output a `result` reads."""
        loop = self.operands[0]
        assert isinstance(loop, Loop), self
        return loop

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.object_operand, self.byte_offset, self.offset_overflow)

    @property
    def target(self) -> MemoryObject:
        """The object that an access reaches, once pointers are resolved."""
        return self.object_operand.memory_object

    @property
    def known_target(self) -> MemoryObject | None:
        """The `target`, or None if the object is computed at run time."""
        return self.target if self.object_operand.opcode is Opcode.OBJECT else None

    @property
    def write_mask(self) -> Op | None:
        """Of a store: one enable bit for each equal part of the value, or None if it writes all of it."""
        assert self.opcode is Opcode.STORE, self
        return self.operands[MASK_INDEX] if len(self.operands) > MASK_INDEX else None


class Pointer(NamedTuple):
    object: Op
    offset: Op
    offset_overflow: Op


@dataclass(eq=False)
class Function:
    """A pure library function. Its only effects are loops and loads from fixed `__constant` tables."""

    name: str
    parameters: list[Op]  # of kind "parameter"
    body: list[Op]
    result: Op  # several results are concatenated


class Loop(Op):
    """A do-while loop, entered when its predicate is 1.

    `phis[k]` is `inits[k]` in the first iteration and the previous `next_values[k]` after that. The body
    repeats while `continue_condition` is 1. `outputs` are read from the last iteration by `result`
    operations, which are unspecified if the loop was not entered. Passes may set `trip_count` (at least 1,
    computed outside the loop), which then replaces `continue_condition`.
    """

    __slots__ = ("body", "continue_condition", "next_values", "outputs", "phis", "trip_count")

    def __init__(self, predicate: Op, info: LoopInfo, location: Location) -> None:
        super().__init__(Opcode.LOOP, (predicate,), 0, info, location)
        self.phis: list[Op] = []
        self.body: list[Op] = []
        self.next_values: list[Op] = []
        self.outputs: list[Op] = []
        self.continue_condition: Op = Op(Opcode.CONST, (), 1, 0)
        self.trip_count: Op | None = None

    @property
    def info(self) -> LoopInfo:
        assert isinstance(self.attribute, LoopInfo), self
        return self.attribute

    @info.setter
    def info(self, info: LoopInfo) -> None:
        self.attribute = info

    @property
    def inits(self) -> tuple[Op, ...]:
        return self.operands[1:]

    @property
    def end_values(self) -> list[Op]:
        """Everything read at the end of an iteration."""
        return [*self.next_values, *self.outputs, self.continue_condition]

    @property
    def may_be_infinite(self) -> bool:
        """Whether this is a loop of the kernel's source that is not known to exit."""
        is_bounded = self.trip_count is not None or self.continue_condition.constant == 0
        is_bounded |= self.info.role not in (None, LoopRole.FALLBACK)
        return not is_bounded and self.info.kind is LoopKind.SOURCE and self.info.id >= KERNEL_LOOP_ID


def walk_ops(body: Iterable[Op]) -> Iterator[Op]:
    """Every operation in program order, each loop before its contents."""
    stack = [iter(body)]  # recursion would cost each operation time in proportion to its depth
    while stack:
        for op in stack[-1]:
            yield op
            if isinstance(op, Loop):
                stack.append(iter(op.body))
                break
        else:
            stack.pop()


def get_all_operands(op: Op) -> tuple[Op, ...]:
    """What `op` reads directly. For a loop that leaves out what its body's operations read."""
    if isinstance(op, Loop):
        return (*op.operands, *op.end_values, *([op.trip_count] if op.trip_count else []))
    return op.operands
