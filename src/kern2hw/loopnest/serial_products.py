"""Shift-and-add multiplication, for products that are needed once per launch."""

from collections.abc import Sequence

from kern2hw.ir.attributes import LoopInfo, LoopRole
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op


def emit_serial_products(b: Builder, pairs: Sequence[tuple[Op, Op]]) -> list[tuple[Op, Op]]:
    """Emit one loop, with an iteration for each bit, that multiplies all `pairs` of unsigned values.

    All values have one width. Return each product in that width, and whether it is exact.
    """
    bits = pairs[0][0].width
    loop = b.open_loop(b.true, LoopInfo(unroll=1, role=LoopRole.PRECONDITIONS))
    loop.trip_count = b.const(bits, bits.bit_length())
    multipliers = {factor: b.phi(loop, factor) for factor in dict.fromkeys(factor for _, factor in pairs)}
    next_values, outputs = [b.binary(Opcode.SHL, phi, 1) for phi in multipliers.values()], []
    for multiplicand, factor in pairs:
        total, has_overflowed = b.phi(loop, b.const(0, bits + 2)), b.phi(loop, b.false)
        addend = b.select(b.slice(multipliers[factor], bits - 1, 1), multiplicand, b.const(0, bits))
        doubled = b.concat(b.false, b.slice(total, 0, bits), b.false)
        has_overflowed = b.any_of(has_overflowed, b.slice(total, bits, 1), b.slice(total, bits + 1, 1))
        next_values += [b.binary(Opcode.ADD, doubled, b.resize(addend, bits + 2)), has_overflowed]
        outputs.append(b.concat(*next_values[-2:]))
    return [
        (b.slice(result, 0, bits), b.binary(Opcode.EQ, b.slice(result, bits, 3), 0))
        for result in b.close_loop(loop, next_values, b.false, outputs)
    ]
