"""Warns about an unsuffixed literal that causes double-precision arithmetic in a float kernel."""

from collections import Counter
from collections.abc import Iterator

from kern2hw.errors import Diagnostic, make_note, make_warning
from kern2hw.ir.attributes import DataType
from kern2hw.ir.opcodes import FLOAT, Opcode
from kern2hw.ir.ops import Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import decode_float

_OPERATOR_NAMES = {
    Opcode.FADD: "adder",
    Opcode.FSUB: "adder",
    Opcode.FMUL: "multiplier",
    Opcode.FDIV: "divider",
    Opcode.FSQRT: "square root",
    Opcode.FMA: "multiply-adder",
    Opcode.FEQ: "comparator",
    Opcode.FLT: "comparator",
    Opcode.FLE: "comparator",
    Opcode.FMAD: "multiply-adder",
    Opcode.CALL: "math function",
}
_MAX_NOTES = 5


def _contains_double(type: DataType) -> bool:
    parts = [type.element] if type.element else [field for _, _, field in type.fields]
    return type.scalar == "f8" or any(map(_contains_double, parts))


def _is_double(op: Op) -> bool:
    if op.opcode is Opcode.CALL:
        return "_f64" in op.callee.name
    if op.opcode in (Opcode.SITOFP, Opcode.UITOFP):
        return op.width == 64
    widens = op.opcode is Opcode.FCONVERT and op.width == 64
    return widens or (op.opcode in FLOAT and op.operands[0].width == 64)


def _find_literal_operand(op: Op) -> float | None:
    """Return a double constant that is an operand of `op`, directly or through one arm of `?:`."""
    if op.name and op.width == 64:  # the result goes into a variable that was declared double
        return None
    choices = [
        c
        for arg in op.operands
        for c in (arg.operands[1:] if arg.opcode is Opcode.SELECT and not arg.name else [arg])
    ]
    constants = [
        c
        for c in choices
        if c.opcode is Opcode.CONST and c.width == 64 and op.opcode not in (Opcode.SITOFP, Opcode.UITOFP)
    ]
    return decode_float(constants[0].value, 64) if constants else None


def check_double_literals(kernel: Kernel) -> Iterator[Diagnostic]:
    doubles = [op for op in walk_ops(kernel.body) if _is_double(op)]
    is_float = any(op.opcode is Opcode.FCONVERT for op in doubles)
    if not is_float or any(_contains_double(parameter.type) for parameter in kernel.parameters):
        return
    literal_users = {
        op.location.line: op for op in reversed(doubles) if _find_literal_operand(op) is not None
    }
    if not literal_users:
        return
    first, *remaining = (literal_users[line] for line in sorted(literal_users))
    operator_counts = Counter(_OPERATOR_NAMES.get(op.opcode, "converter") for op in doubles)
    cost = ", ".join(f"{count} {name}{'s' * (count > 1)}" for name, count in operator_counts.items())
    yield make_warning(
        f"the constant {_find_literal_operand(first)!r} is a double, "
        "so this float kernel computes in double precision. "
        f"That costs {cost}: each double operator is about 2 to 4 times the size of the float one, and float "
        "needs no converters. Add the suffix f, or pass -cl-single-precision-constant",
        first.location,
        *(
            make_note(f"the constant {_find_literal_operand(op)!r} is also a double", op.location)
            for op in remaining[:_MAX_NOTES]
        ),
    )
