"""Lowers global accesses that may cross the boundaries of the aligned chunks that memory transfers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import gcd

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.ir.attributes import AddressForm, MemoryObject, Unaligned
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, MASK_INDEX, OVERFLOW_INDEX, VALUE_INDEX, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.simplify import Simplifier

type Address = Callable[[Op, int], Op]  # (byte offset, chunk size) -> address of the aligned chunk


def get_transfer_bytes(access: Op) -> int:
    """Return the size of each memory request that `access` makes."""
    return access.access.unaligned.chunk if access.access.unaligned else get_access_bytes(access)


class WriteSet:
    """The objects that may be written while a kernel runs."""

    def __init__(self, kernel: Kernel) -> None:
        contents = list(walk_ops(kernel.body))
        # A channel write only releases: it makes no other kernel's stores visible to this one.
        acquires = (op for op in contents if op.opcode is not Opcode.CHANNEL_WRITE)
        self._has_synchronization = any(map(is_synchronizing, acquires))
        self._written = dict.fromkeys(op.target for op in contents if op.opcode is Opcode.STORE)

    def get_written_aliases(self, target: MemoryObject) -> list[MemoryObject] | None:
        """Return the written objects that may alias `target`, or None if `target` itself may be written."""
        if self._has_synchronization or target in self._written:
            return None
        return [other for other in self._written if may_alias(other, target)]


def _emit_chunk_offset_bits(b: Simplifier, offset: Op, shape: Unaligned, extra: int) -> list[Op]:
    """Emit the bits of `offset + extra` within a chunk, lowest first, constant where `shape` fixes them."""
    position = b.binary(Opcode.ADD, b.slice(offset, 0, 8), extra)
    return [
        b.const((shape.phase + extra) >> bit, 1) if 1 << bit < shape.period else b.slice(position, bit, 1)
        for bit in range(shape.chunk.bit_length() - 1)
    ]


def lower_unaligned_load(b: Simplifier, op: Op, args: Sequence[Op], address: Address, is_read_only: Op) -> Op:
    """Load the chunks up to the one that holds the last byte, and extract the data with a shifter."""
    shape, offset, size = op.access.unaligned, args[ADDRESS_INDEX], get_access_bytes(op)
    assert shape
    chunk, end = shape.chunk, b.binary(Opcode.ADD, offset, size - 1)
    max_extra_chunks = max((chunk - shape.period + shape.phase + size - 1) // chunk, 1)
    first, last = (
        b.slice(byte_offset, chunk.bit_length() - 1, max_extra_chunks.bit_length())
        for byte_offset in (offset, end)
    )
    operands = [
        *args[:ADDRESS_INDEX],
        address(end, chunk),
        args[OVERFLOW_INDEX],
        b.binary(Opcode.SUB, last, first),
        is_read_only,
    ]
    window = b.emit_effect(
        Opcode.LOAD,
        operands,
        8 * chunk * (max_extra_chunks + 1),
        replace(op.access, address_form=AddressForm.BYTE_ADDRESS),
    )
    padded = b.concat(b.const(0, 8 * chunk), window)  # for shifts that the shape rules out
    data = b.slice(padded, 8 * ((max_extra_chunks + 1) * chunk + 1 - size), 8 * (size + chunk - 1))
    for bit, offset_bit in reversed(list(enumerate(_emit_chunk_offset_bits(b, offset, shape, size - 1)))):
        width = data.width - (8 << bit)
        data = b.select(offset_bit, b.slice(data, 8 << bit, width), b.slice(data, 0, width))
    return data


def lower_unaligned_store(b: Simplifier, op: Op, args: Sequence[Op], address: Address) -> Op:
    """Rotate the data to its offset, with a write mask that covers the first byte's chunk and the next."""
    shape, offset, size = op.access.unaligned, args[ADDRESS_INDEX], get_access_bytes(op)
    assert shape
    parts = args[MASK_INDEX] if len(args) > MASK_INDEX else b.true
    granularity = gcd(shape.period, shape.phase, size // parts.width)
    enables = [
        b.slice(parts, byte_offset * parts.width // size, 1) for byte_offset in range(0, size, granularity)
    ]
    data, mask = (
        b.resize(args[VALUE_INDEX], 8 * shape.chunk),
        b.resize(b.concat(*enables), 2 * shape.chunk // granularity),
    )
    for bit, offset_bit in enumerate(_emit_chunk_offset_bits(b, offset, shape, 0)):
        if 1 << bit >= granularity:
            low_width = data.width - (8 << bit)
            data = b.select(
                offset_bit, b.concat(b.slice(data, low_width, 8 << bit), b.slice(data, 0, low_width)), data
            )
            mask = b.select(offset_bit, b.binary(Opcode.SHL, mask, (1 << bit) // granularity), mask)
    return b.emit_effect(
        Opcode.STORE,
        [*args[:ADDRESS_INDEX], address(offset, shape.chunk), args[OVERFLOW_INDEX], data, mask],
        attribute=replace(op.access, address_form=AddressForm.BYTE_ADDRESS),
    )
