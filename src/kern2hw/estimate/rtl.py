"""The area of an instance of the user's RTL, from its netlist."""

from functools import cache

from kern2hw.ecp5.resources import Resources, estimate_op_resources
from kern2hw.ecp5.storage import choose_fifo_storage, choose_ram_storage
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.rtl import Cell, RtlFunction, get_rtl_function

_MULTIPLIER_BITS = 18
# For each cell, an operation of similar cost. The others are comparisons and reductions like `eq`.
_SIMILAR_OPCODES = {
    **dict.fromkeys(("$add", "$sub", "$neg", "$lt", "$le", "$gt", "$ge"), Opcode.ADD),
    **dict.fromkeys(("$and", "$or", "$xor"), Opcode.AND),
    **dict.fromkeys(("$shl", "$shr", "$sshr"), Opcode.SHL),
    "$mux": Opcode.SELECT,
    "$not": Opcode.NOT,
}


def estimate_rtl_call(call: Op, fifo_depth: int) -> Resources:
    function = get_rtl_function(call)
    argument_bits = sum(width for _, width in function.arguments)
    request = (
        Resources(lut4=8, ff=argument_bits + function.latency)
        if function.is_stall_free
        else choose_fifo_storage(argument_bits, 2).resources
    )
    return request + _estimate_module(function) + choose_fifo_storage(call.width, fifo_depth).resources


@cache
def _estimate_module(function: RtlFunction) -> Resources:
    assert function.netlist
    return sum(map(_estimate_cell, function.netlist.cells), Resources())


def _estimate_cell(cell: Cell) -> Resources:
    if cell.kind == "$dff":
        return Resources(ff=len(cell.output))
    if cell.kind == "$mem_v2":
        storage = choose_ram_storage(cell.get_integer("WIDTH"), cell.get_integer("SIZE"))
        return storage.resources * cell.get_integer("RD_PORTS")
    if cell.kind == "$mul":
        rows, columns = (-(-len(cell.inputs[port]) // _MULTIPLIER_BITS) for port in "AB")
        return Resources(dsp=rows * columns, lut4=len(cell.output) * (rows * columns - 1))
    operands = tuple(
        Op(Opcode.PARAMETER if max(nets) > 1 else Opcode.CONST, (), len(nets))
        for _, nets in sorted(cell.inputs.items())
    )
    return estimate_op_resources(Op(_SIMILAR_OPCODES.get(cell.kind, Opcode.EQ), operands, len(cell.output)))
