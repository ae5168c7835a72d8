"""The multiplexer in front of a shared operator."""

from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from operator import or_

from amaranth.hdl import Cat, Mux, Value

from kern2hw.hardware.lib.flow import reduce_or
from kern2hw.hardware.wires import Lookup
from kern2hw.ir.opcodes import LEAVES, Opcode
from kern2hw.ir.ops import Op


def build_operand_mux(selects: Sequence[Value], operands: Sequence[tuple[Op, Lookup]]) -> Value:
    """Return the operand that the one-hot `selects` selects. Each is paired with its value getter.

    Identical bits share an input, so `a + b` and `a - b` need one per operand, plus one bit for the sign.
    """
    leaves: dict[Op, Value] = {}
    columns = list(zip(*(_trace_bits(op, get_value, leaves) for op, get_value in operands), strict=True))

    def get_alignment(position: int) -> list[tuple[int, int]]:
        return [(id(source), bit - position) for source, bit in columns[position]]

    fields = []
    for _, run in groupby(range(len(columns)), get_alignment):
        low, *rest = run
        inputs: dict[tuple[int, int], tuple[Value, list[Value]]] = {}
        for select, (source, bit) in zip(selects, columns[low], strict=True):
            inputs.setdefault((id(source), bit), (source[bit : bit + 1 + len(rest)], []))[1].append(select)
        fields.append(
            reduce(or_, (Mux(reduce_or(conditions), part, 0) for part, conditions in inputs.values()))
        )
    return Cat(fields)


def _trace_bits(op: Op, get_value: Lookup, leaves: dict[Op, Value]) -> list[tuple[Value, int]]:
    """Return the (source, index) of each bit of `op`, looking through slices and concatenations."""
    if op.opcode is Opcode.CONCAT:
        return [bit for part in op.operands for bit in _trace_bits(part, get_value, leaves)]
    if op.opcode is Opcode.SLICE:
        return _trace_bits(op.operands[0], get_value, leaves)[op.low_bit : op.low_bit + op.width]
    source = leaves.setdefault(op, get_value(op)) if op.opcode in LEAVES else get_value(op)
    return [(source, bit) for bit in range(op.width)]
