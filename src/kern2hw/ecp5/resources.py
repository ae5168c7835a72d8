"""The ECP5's four kinds of resource, and the amount that each operation uses."""

from dataclasses import dataclass

from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op

RESOURCE_NAMES = {"lut4": "LUT4", "ff": "flip-flops", "dsp": "multipliers", "bram": "block RAMs"}


@dataclass(frozen=True, slots=True)
class Resources:
    lut4: int = 0
    ff: int = 0
    dsp: int = 0  # 18 x 18 multipliers
    bram: int = 0  # 18 Kbit blocks

    def __add__(self, other: Resources) -> Resources:
        return Resources(
            self.lut4 + other.lut4, self.ff + other.ff, self.dsp + other.dsp, self.bram + other.bram
        )

    def __mul__(self, count: int) -> Resources:
        return Resources(self.lut4 * count, self.ff * count, self.dsp * count, self.bram * count)

    def __getitem__(self, kind: str) -> int:
        """Return the amount of `kind`, a key of `RESOURCE_NAMES`."""
        return int(getattr(self, kind))

    def __sub__(self, other: Resources) -> Resources:
        return self + other * -1


def estimate_op_resources(op: Op) -> Resources:
    width = max(op.width, *(arg.width for arg in op.operands), 1)
    constants = sum(arg.opcode is Opcode.CONST for arg in op.operands)
    match op.opcode:
        case Opcode.UMUL | Opcode.SMUL:
            return Resources(dsp=1)
        case Opcode.ADD | Opcode.SUB | Opcode.ULT | Opcode.SLT:
            lut4 = width + 2
        case Opcode.SELECT:
            lut4 = width * (2 - constants) * 2 // 5
        case Opcode.AND | Opcode.OR | Opcode.XOR:
            lut4 = 0 if constants else (width + 1) // 2
        case Opcode.EQ:
            lut4 = width * (2 - constants) // 3 + 1
        case Opcode.SHL | Opcode.LSHR | Opcode.ASHR:
            lut4 = width * op.operands[1].width * 4 // 5
        case Opcode.CHANNEL_READ:  # an inline read, with the register that holds its item
            return Resources(lut4=width + 4, ff=width + 2)
        case Opcode.CLZ:
            lut4 = width * 3 // 2
        case Opcode.PARITY:
            lut4 = sum(row.bit_count() for row in op.parity_masks) // 4
        case Opcode.LOOKUP:
            lut4 = op.width * -(-len(op.table) // 14)
        case _:
            lut4 = 0
    return Resources(lut4=lut4)
