"""The IR's pure operations as LLVM instructions, with the results that `ir.semantics` defines."""

from collections.abc import Sequence

from kern2hw.emulator.assembler import FunctionBuilder, Value
from kern2hw.ir.opcodes import FLOAT, Opcode
from kern2hw.ir.ops import Op

_FLOAT_TYPES = {32: "float", 64: "double"}
_LLVM_OPCODES = {
    Opcode.ADD: "add",
    Opcode.SUB: "sub",
    Opcode.MUL: "mul",
    Opcode.AND: "and",
    Opcode.OR: "or",
    Opcode.XOR: "xor",
    Opcode.EQ: "icmp eq",
    Opcode.ULT: "icmp ult",
    Opcode.SLT: "icmp slt",
}
_FLOAT_COMPARISONS = {Opcode.FEQ: "fcmp oeq", Opcode.FLT: "fcmp olt", Opcode.FLE: "fcmp ole"}
_LANE_WIDTHS = (8, 16, 32, 64)


def emit_pure(code: FunctionBuilder, op: Op, args: Sequence[Value]) -> Value:
    kind = op.opcode
    if kind in _LLVM_OPCODES:
        return args[0].binary(_LLVM_OPCODES[kind], args[1])
    if kind in FLOAT:
        return _emit_float_operation(code, op, args)
    match kind:
        case Opcode.SELECT:
            return args[0].select(args[1], args[2])
        case Opcode.SLICE:
            return _emit_slice(code, args[0], op.low_bit, op.width)
        case Opcode.CONCAT:
            return _emit_concat(code, args, op.width)
        case Opcode.SEXT:
            return args[0].cast("sext", f"i{op.width}")
        case Opcode.NOT:
            return ~args[0]
        case Opcode.CLZ:
            return args[0].call_intrinsic("ctlz", code.to_value(0, "i1")).resize(op.width)
        case Opcode.SHL | Opcode.LSHR | Opcode.ASHR:
            return _emit_shift(kind, *args)
    return _emit_division(kind, *args)


def _emit_shift(kind: Opcode, value: Value, amount: Value) -> Value:
    width = value.width
    in_range = amount.resize(max(amount.width, width.bit_length())) < width
    if kind is Opcode.ASHR:
        return value.binary(kind.value, in_range.select(amount.resize(width), width - 1))
    return in_range.select(value.binary(kind.value, amount.resize(width)), 0)


def _emit_division(kind: Opcode, a: Value, b: Value) -> Value:
    """Emit a division or remainder, masking the zero divisor and signed overflow on which the CPU traps."""
    by_zero, is_signed = b.eq(0), kind in (Opcode.SDIV, Opcode.SREM)
    if a.width == 1:
        return a | by_zero if kind in (Opcode.SDIV, Opcode.UDIV) else a & by_zero
    unsafe = by_zero | (b.eq(-1) & a.eq(1 << (a.width - 1))) if is_signed else by_zero
    result = a.binary(kind.value, unsafe.select(1, b))
    if kind in (Opcode.SREM, Opcode.UREM):
        return by_zero.select(a, result)
    return by_zero.select(~a.binary("ashr", a.width - 1) | 1 if is_signed else -1, result)


def _emit_slice(code: FunctionBuilder, value: Value, low: int, width: int) -> Value:
    if value.width > 64 and width in _LANE_WIDTHS and low % width == value.width % width == 0:
        lanes = value.cast("bitcast", f"<{value.width // width} x i{width}>")
        return code.emit(f"i{width}", f"extractelement {lanes}, i32 {low // width}")
    return (value >> low if low else value).resize(width)


def _emit_concat(code: FunctionBuilder, parts: Sequence[Value], width: int) -> Value:
    if width > 64 and parts[0].width in _LANE_WIDTHS and len({part.type for part in parts}) == 1:
        lanes = code.to_value(0, f"<{len(parts)} x {parts[0].type}>")
        for index, part in enumerate(parts):
            lanes = code.emit(lanes.type, f"insertelement {lanes}, {part}, i32 {index}")
        return lanes.cast("bitcast", f"i{width}")
    result, low = parts[0].resize(width), parts[0].width
    for part in parts[1:]:
        result |= part.resize(width) << low
        low += part.width
    return result


def _emit_float_operation(code: FunctionBuilder, op: Op, args: Sequence[Value]) -> Value:
    """No instruction carries a fast-math flag, so LLVM neither contracts nor reorders them."""
    kind, bits = op.opcode, f"i{op.width}"
    if kind in (Opcode.SITOFP, Opcode.UITOFP):
        return args[0].cast(kind.value, _FLOAT_TYPES[op.width]).cast("bitcast", bits)
    a, *remaining_operands = (arg.cast("bitcast", _FLOAT_TYPES[arg.width]) for arg in args)
    if kind in _FLOAT_COMPARISONS:
        return a.binary(_FLOAT_COMPARISONS[kind], remaining_operands[0])
    if kind in (Opcode.FPTOSI, Opcode.FPTOUI):
        return code.call(bits, f"llvm.{kind}.sat.{bits}.f{args[0].width}", a)
    if kind is Opcode.FCONVERT:
        result = a.cast("fpext" if op.width == 64 else "fptrunc", _FLOAT_TYPES[op.width])
    elif kind in (Opcode.FSQRT, Opcode.FMA):
        result = a.call_intrinsic("sqrt" if kind is Opcode.FSQRT else kind.value, *remaining_operands)
    else:
        result = a.binary(kind.value, remaining_operands[0])
    return result.cast("bitcast", bits)
