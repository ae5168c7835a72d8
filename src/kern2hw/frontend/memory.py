"""Loads and stores of C values."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

from kern2hw.frontend import values
from kern2hw.frontend.types import Qualifiers, Type, VectorType
from kern2hw.frontend.values import Value
from kern2hw.ir.attributes import Access, Space
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.program import BUFFER_ALIGNMENT

_MAX_ACCESS_BYTES = 64  # larger structs are copied with several accesses


class InsertionPoint(Protocol):
    """The builder that receives operations, and the predicate under which they run."""

    builder: Builder

    @property
    def predicate(self) -> Op: ...


@dataclass
class PredicatedPoint:
    """An `InsertionPoint` with an explicit predicate."""

    builder: Builder
    predicate: Op


def _make_access(ctype: Type, qualifiers: Qualifiers, align: int | None, offset: int) -> Access:
    align = min(align or ctype.align, qualifiers.get_access_alignment(ctype), BUFFER_ALIGNMENT)
    return Access(
        qualifiers.space or Space.PRIVATE, (align | offset) & -(align | offset), qualifiers.volatile
    )


def _split_accesses(ctype: Type) -> Iterator[tuple[int, int]]:
    """Return the offset and the size, in bytes, of each access to a value of `ctype`."""
    size = values.get_access_width(ctype) // 8
    step = BUFFER_ALIGNMENT if isinstance(ctype, VectorType) else _MAX_ACCESS_BYTES
    return ((offset, min(step, size - offset)) for offset in range(0, size, step))


def _load_bytes(context: InsertionPoint, pointer: Value, offset: int, size: int, access: Access) -> Op:
    return context.builder.emit_effect(
        Opcode.LOAD,
        (context.predicate, *values.offset_pointer(context.builder, pointer, offset)),
        8 * size,
        access,
    )


def _store_bytes(context: InsertionPoint, pointer: Value, offset: int, bits: Op, access: Access) -> None:
    context.builder.emit_effect(
        Opcode.STORE,
        (context.predicate, *values.offset_pointer(context.builder, pointer, offset), bits),
        0,
        access,
    )


def emit_load(
    context: InsertionPoint, pointer: Value, ctype: Type, qualifiers: Qualifiers, align: int | None = None
) -> Value:
    chunks = [
        _load_bytes(context, pointer, offset, size, _make_access(ctype, qualifiers, align, offset))
        for offset, size in _split_accesses(ctype)
    ]
    return values.unpack_value(context.builder, ctype, context.builder.concat(*chunks))


def emit_store(
    context: InsertionPoint,
    pointer: Value,
    ctype: Type,
    qualifiers: Qualifiers,
    value: Value,
    align: int | None = None,
) -> None:
    bits = values.pack_value(context.builder, ctype, value)
    for offset, size in _split_accesses(ctype):
        chunk = context.builder.slice(bits, 8 * offset, 8 * size)
        _store_bytes(context, pointer, offset, chunk, _make_access(ctype, qualifiers, align, offset))


def _group_consecutive_lanes(ctype: VectorType, lanes: tuple[int, ...]) -> Iterator[list[int]]:
    """Group `lanes` into runs of consecutive indexes, omitting the padding lane."""
    present = sorted({lane for lane in lanes if lane < ctype.count})
    return (
        [lane for _, lane in group]
        for _, group in groupby(enumerate(present), lambda pair: pair[1] - pair[0])
    )


def load_lanes(
    context: InsertionPoint, pointer: Value, ctype: VectorType, qualifiers: Qualifiers, lanes: tuple[int, ...]
) -> Value:
    b, element = context.builder, ctype.element
    lane_values: dict[int, Op] = {}
    for group in _group_consecutive_lanes(ctype, lanes):
        offset = group[0] * element.size
        bits = _load_bytes(
            context, pointer, offset, len(group) * element.size, _make_access(ctype, qualifiers, None, offset)
        )
        lane_values |= {lane: b.slice(bits, k * element.bits, element.bits) for k, lane in enumerate(group)}
    return tuple(lane_values.get(lane, b.const(0, element.bits)) for lane in lanes)


def store_lanes(
    context: InsertionPoint, pointer: Value, ctype: VectorType, qualifiers: Qualifiers, lanes: dict[int, Op]
) -> None:
    for group in _group_consecutive_lanes(ctype, tuple(lanes)):
        offset, bits = group[0] * ctype.element.size, context.builder.concat(*(lanes[lane] for lane in group))
        _store_bytes(context, pointer, offset, bits, _make_access(ctype, qualifiers, None, offset))
