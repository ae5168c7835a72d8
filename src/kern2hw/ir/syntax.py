"""The values that the IR's text format leaves out, on which its printer and its parser must agree."""

from dataclasses import dataclass

from kern2hw.errors import UNKNOWN_LOCATION
from kern2hw.ir.attributes import Access, Channel, DataType, Extension, MemoryObject, Space
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, OFFSET_BITS, Op
from kern2hw.ir.signatures import SIGNATURES
from kern2hw.ir.traits import get_access_bytes
from kern2hw.ir.verifier import AddressStage

DEFAULT_WIDTH = 32


@dataclass(frozen=True)
class OpaqueExtension(Extension):
    """A parsed `Extension`. The text holds only the name of its class."""

    name: str


def get_default_width(opcode: Opcode, index: int, result_width: int, operands: list[Op]) -> int:
    """Return the width of a constant that is written without one as operand `index`."""
    if opcode in MEMORY and index == ADDRESS_INDEX:
        return OFFSET_BITS
    return SIGNATURES[opcode].get_operand_width(index, result_width, operands) or DEFAULT_WIDTH


def make_default_access(op: Op, stage: AddressStage) -> Access:
    """Return the attribute of a naturally aligned, ordinary access."""
    target, size = op.known_target, get_access_bytes(op)
    space = target.space if target else Space.GLOBAL
    return Access(space, size & -size or 1, address_form=stage.get_address_form(target))


def make_default_object(name: str, space: Space, argument: int | None) -> MemoryObject:
    return MemoryObject(name, space, 0, 0 if argument is None else argument + 1, argument=argument)


def make_default_channel(name: str) -> Channel:
    return Channel(name, DataType("int", 4, "i4"), 1, UNKNOWN_LOCATION)
