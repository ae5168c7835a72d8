"""C values in the IR. A value is a tuple with one operation for each of its type's `parts`."""

from kern2hw.frontend.types import (
    BOOL,
    FloatType,
    IntType,
    PointerType,
    ScalarType,
    StructType,
    Type,
    VectorType,
)
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import OBJECT_BITS, OFFSET_BITS, Op

type Value = tuple[Op, ...]

_STORED_OFFSET_BITS = 64 - OBJECT_BITS - 1
_EXACT_INDEX_BITS = 40


def make_zero(b: Builder, ctype: Type) -> Value:
    return tuple(b.const(0, part.width) for part in ctype.parts)


def pack_value(b: Builder, ctype: Type, value: Value) -> Op:
    """Return the in-memory representation of `value`, with zero padding."""
    pieces = list(value)
    if isinstance(ctype, IntType):
        return b.resize(value[0], 8 * ctype.size, signed=ctype.signed)
    if isinstance(ctype, PointerType):
        pieces = [b.slice(value[1], 0, _STORED_OFFSET_BITS), value[2], value[0]]
    elif isinstance(ctype, StructType) and ctype.in_registers:
        pieces, end, first = [], 0, 0
        for member in ctype.fields:
            last = first + len(member.type.parts)
            pieces += b.const(0, 8 * (member.offset - end)), pack_value(b, member.type, value[first:last])
            end, first = member.offset + member.type.size, last
    return b.resize(b.concat(*pieces), 8 * ctype.size)


def unpack_value(b: Builder, ctype: Type, bits: Op, low: int = 0) -> Value:
    """Return the value whose in-memory representation starts at bit `low` of `bits`."""
    if isinstance(ctype, PointerType):
        offset = b.resize(b.slice(bits, low, _STORED_OFFSET_BITS), OFFSET_BITS, signed=True)
        top = low + _STORED_OFFSET_BITS
        return b.slice(bits, top + 1, OBJECT_BITS), offset, b.slice(bits, top, 1)
    if isinstance(ctype, StructType) and ctype.in_registers:
        return tuple(
            op
            for member in ctype.fields
            for op in unpack_value(b, member.type, bits, low + 8 * member.offset)
        )
    return tuple(b.slice(bits, low + 8 * part.offset, part.width) for part in ctype.parts)


def get_access_width(ctype: Type) -> int:
    """Return the width in bits of a memory access, excluding the padding lane of a 3-element vector."""
    return ctype.count * ctype.element.bits if isinstance(ctype, VectorType) else 8 * ctype.size


def emit_is_zero(b: Builder, ctype: Type, value: Op) -> Op:
    return b.binary(Opcode.EQ, extract_magnitude(b, value) if isinstance(ctype, FloatType) else value, 0)


def extract_magnitude(b: Builder, value: Op) -> Op:
    return b.slice(value, 0, value.width - 1)


def extract_sign(b: Builder, value: Op) -> Op:
    return b.slice(value, value.width - 1, 1)


def negate_float(b: Builder, value: Op) -> Op:
    return b.binary(Opcode.XOR, value, 1 << (value.width - 1))


def convert_scalar(b: Builder, value: Op, source: Type, target: ScalarType) -> Op:
    """Convert `value` as C does. An out-of-range float saturates to a 32-bit or 64-bit integer's range."""
    if source == target:
        return value
    if target == BOOL:
        return b.invert(b.binary(Opcode.FEQ if isinstance(source, FloatType) else Opcode.EQ, value, 0))
    if isinstance(source, IntType):
        if isinstance(target, IntType):
            return b.resize(value, target.bits, signed=source.signed)
        wide = b.resize(value, 32 if source.bits <= 32 else 64, signed=source.signed)
        return b.emit_pure(Opcode.SITOFP if source.signed else Opcode.UITOFP, (wide,), target.bits)
    if isinstance(target, IntType):
        width = 32 if target.bits <= 32 else 64
        signed = target.signed or target.bits < 32  # as on CPUs, (uchar)-1.0f is 255
        return b.resize(
            b.emit_pure(Opcode.FPTOSI if signed else Opcode.FPTOUI, (value,), width),
            target.bits,
            signed=signed,
        )
    return b.emit_pure(Opcode.FCONVERT, (value,), target.bits)


def emit_less_than(b: Builder, ctype: IntType, first: Op, second: Op) -> Op:
    return b.binary(Opcode.SLT if ctype.signed else Opcode.ULT, first, second)


def emit_saturate(b: Builder, value: Op, source: IntType, target: IntType) -> Op:
    result = b.resize(value, target.bits, signed=source.signed)
    if source.max_value > target.max_value:
        above = emit_less_than(b, source, b.const(target.max_value, source.bits), value)
        result = b.select(above, b.const(target.max_value, target.bits), result)
    if source.min_value < target.min_value:
        below = emit_less_than(b, source, value, b.const(target.min_value, source.bits))
        result = b.select(below, b.const(target.min_value, target.bits), result)
    return result


def emit_mux(b: Builder, index: Op, choices: Value) -> Op:
    """Emit a tree of selects that picks one of `choices` by the low bits of `index`."""
    if len(choices) == 1:
        return choices[0]
    bit = (len(choices) - 1).bit_length() - 1
    return b.select(
        b.slice(index, bit, 1),
        emit_mux(b, index, choices[1 << bit :]),
        emit_mux(b, index, choices[: 1 << bit]),
    )


def offset_pointer(b: Builder, pointer: Value, byte_offset: int) -> Value:
    return pointer[0], b.binary(Opcode.ADD, pointer[1], byte_offset), pointer[2]


def index_pointer(
    b: Builder, pointer: Value, index: Op, size: int, *, signed: bool, opcode: Opcode = Opcode.ADD
) -> Value:
    """Return `pointer` advanced by `index` elements of `size` bytes."""
    target, offset, offset_overflow = pointer
    if _estimate_index_width(index) + (not signed and index.width < OFFSET_BITS) > _EXACT_INDEX_BITS:
        extended = b.resize(index, max(index.width, OFFSET_BITS), signed=signed)
        fits = b.binary(
            Opcode.EQ,
            b.resize(b.slice(extended, 0, _EXACT_INDEX_BITS), extended.width, signed=True),
            extended,
        )
        offset_overflow = b.any_of(offset_overflow, b.invert(fits))
    byte_offset = b.binary(Opcode.MUL, b.resize(index, OFFSET_BITS, signed=signed), size)
    return target, b.binary(opcode, offset, byte_offset), offset_overflow


def _estimate_index_width(index: Op) -> int:
    """Return an upper bound on the signed width of `index`, from its defining operation only."""
    if index.opcode is Opcode.SEXT:
        return index.operands[0].width
    if index.opcode is Opcode.CONCAT and index.operands[-1].constant == 0:
        return index.width - index.operands[-1].width + 1
    return index.width


def emit_pointers_equal(b: Builder, first: Value, second: Value) -> Op:
    same_offset = b.binary(Opcode.EQ, first[1], second[1])
    if first[0] is second[0]:
        return same_offset
    objects = [op.memory_object for op in (first[0], second[0]) if op.opcode is Opcode.OBJECT]
    if first[0].opcode in (Opcode.OBJECT, Opcode.CONST) and second[0].opcode in (Opcode.OBJECT, Opcode.CONST):
        only_null_or_objects = not first[0].constant and not second[0].constant
        if only_null_or_objects and not all(target.is_buffer for target in objects):
            return b.false  # only buffer arguments can be NULL or share storage
    identities = [
        b.const(0, 32) if op.constant == 0 else b.emit_pure(Opcode.IDENTITY, (op,), 32)
        for op in (first[0], second[0])
    ]
    return b.all_of(b.binary(Opcode.EQ, *identities), same_offset)


def emit_identity(b: Builder, value: Value) -> Value:
    return value
