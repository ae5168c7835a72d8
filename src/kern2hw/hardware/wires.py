"""IR values as Amaranth values."""

import re
from collections.abc import Callable, Iterator

from amaranth.hdl import Cat, Const, Signal, Value

from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.schedule.blocks import Bits

type Lookup = Callable[[Op], Value]


def sanitize_identifier(text: str) -> str:
    """Convert the source name `text` to an identifier that is valid in Verilog and waveforms."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_")


def create_signal(op: Op, suffix: str = "") -> Signal:
    name = sanitize_identifier(op.name) or f"{op.opcode}_line{op.location.line}"
    return Signal(op.width, name=name + suffix, reset_less=True)


def build_wiring(op: Op, root: Lookup) -> Value:
    """Build `op` if it is a constant or wiring, and otherwise return `root(op)`."""
    match op.opcode:
        case Opcode.CONST:
            return Const(op.value, op.width)
        case Opcode.SLICE:
            return build_wiring(op.operands[0], root)[op.low_bit : op.low_bit + op.width]
        case Opcode.CONCAT:
            return Cat(build_wiring(part, root) for part in op.operands)
        case Opcode.SEXT:
            inner = build_wiring(op.operands[0], root)
            return (inner.as_signed() | Const(0, op.width).as_signed()).as_unsigned()
    return root(op)


def _find_bit_runs(bits: int) -> Iterator[tuple[int, int]]:
    """Return the (start, stop) of each run of ones in `bits`."""
    return ((match.start(), match.end()) for match in re.finditer("1+", f"{bits:b}"[::-1]))


def pack_bits(bits: Bits, root: Lookup) -> Value:
    """Concatenate the bits of each value that its mask in `bits` selects."""
    return Cat(
        root(op)[start:stop] for op, bit_mask in bits.items() for start, stop in _find_bit_runs(bit_mask)
    )


def unpack_bits(bits: Bits, packed: Value) -> dict[Op, Value]:
    """Invert `pack_bits`, with zeros for the omitted bits."""
    values, position = {}, 0
    for op, bit_mask in bits.items():
        parts: list[Value] = []
        filled = 0
        for start, stop in _find_bit_runs(bit_mask):
            parts += [Const(0, start - filled)] * (start > filled) + [
                packed[position : position + stop - start]
            ]
            position, filled = position + stop - start, stop
        parts += [Const(0, op.width - filled)] * (op.width > filled)
        values[op] = parts[0] if len(parts) == 1 else Cat(parts)
    return values
