"""Finds, at compile time, the strings that a lowered pointer may point to."""

from collections.abc import Iterator

from kern2hw.frontend import values
from kern2hw.frontend.tree import LoweringContext
from kern2hw.frontend.types import CHAR, PointerType
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op

_POINTER = PointerType(CHAR)


def find_string(context: LoweringContext, target: Op, offset: Op) -> str | None:
    """Return the constant string at `offset` in the object `target`, with one character per byte."""
    number = target.memory_object.number if target.opcode is Opcode.OBJECT else target.constant
    data = context.get_constant_bytes(number) if number else None
    if data is None or offset.constant is None or offset.constant >= len(data):
        return None
    return data[offset.constant :].partition(b"\0")[0].decode("latin-1")


def enumerate_strings(
    context: LoweringContext, target: Op, offset: Op, predicate: Op
) -> Iterator[tuple[Op, str | None]]:
    """Yield each string that the pointer may select, with the predicate under which it does.

    The pointer may come from `?:` or from a `__constant` table of pointers. An unknown string is None.
    """
    b = context.builder
    if predicate is b.false:
        return
    if select := next((op for op in (target, offset) if op.opcode is Opcode.SELECT), None):
        for index, condition in ((1, select.condition), (2, b.invert(select.condition))):
            arm_target, arm_offset = (
                op.operands[index] if op.opcode is Opcode.SELECT and op.condition is select.condition else op
                for op in (target, offset)
            )
            yield from enumerate_strings(context, arm_target, arm_offset, b.all_of(predicate, condition))
    elif (load := _find_table_load(target)) and load is _find_table_load(offset):
        table = load.target.data or b""
        for position in range(0, len(table), _POINTER.size):
            entry = b.const(int.from_bytes(table[position : position + _POINTER.size], "little"), load.width)
            text = find_string(context, *values.unpack_value(b, _POINTER, entry)[:2])
            is_selected = b.all_of(predicate, b.binary(Opcode.EQ, load.byte_offset, position))
            if text is not None and is_selected is not b.false:
                yield is_selected, text
    else:
        yield predicate, find_string(context, target, offset)


def _find_table_load(part: Op) -> Op | None:
    """Return the load from a constant table of which `part`, a field of a pointer, is the unpacked result."""
    while part.opcode in (Opcode.SLICE, Opcode.SEXT):
        part = part.operands[0]
    if part.opcode is not Opcode.LOAD or part.width != 8 * _POINTER.size:
        return None
    return part if part.known_target and part.target.data and part.access.align == _POINTER.size else None
