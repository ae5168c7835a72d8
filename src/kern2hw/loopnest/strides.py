"""Numeric estimates of strides, which order loops and steer the cost model. They prove nothing."""

from kern2hw.ir.opcodes import WIRING, Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.semantics import to_signed
from kern2hw.loopnest.expressions import ExpressionBuilder, walk_expressions

ASSUMED_PITCH = 251.0  # of each invariant that is known only at run time
_UNKNOWN_STRIDE = 1e9

type Strides = dict[Op, float]


def estimate_strides(graph: ExpressionBuilder, root: Op) -> Strides:
    """Return the magnitude of the change of `root` per step of each variable. Clamps are transparent."""
    magnitudes: dict[Op, float] = {}
    strides: dict[Op, Strides] = {}
    for op in walk_expressions([root]):
        variables, values = graph.find_variables(op), [magnitudes[arg] for arg in op.operands]
        weights: list[float] | None = None  # of each operand's strides
        magnitudes[op] = 0 if variables else ASSUMED_PITCH
        if op.opcode is Opcode.CONST:
            magnitudes[op] = to_signed(op.value, op.width)
        elif op.opcode in (Opcode.ADD, Opcode.SUB):
            weights = [1, 1 if op.opcode is Opcode.ADD else -1]
            magnitudes[op] = values[0] + weights[1] * values[1]
        elif op.opcode is Opcode.MUL:
            weights, magnitudes[op] = values[::-1], values[0] * values[1]
        elif (
            op.opcode in (Opcode.SHL, Opcode.LSHR, Opcode.ASHR, Opcode.SDIV, Opcode.UDIV)
            and op.operands[1].constant
        ):
            is_division = op.opcode in (Opcode.SDIV, Opcode.UDIV)
            scale = (
                1 / values[1]
                if is_division
                else 2.0 ** (min(op.operands[1].value, 32) * (-1) ** (op.opcode is not Opcode.SHL))
            )
            weights, magnitudes[op] = [scale, 0], values[0] * scale
        elif op.opcode in WIRING or op.opcode in (Opcode.SREM, Opcode.UREM, Opcode.AND):
            weights, magnitudes[op] = [1.0] + [0.0] * (len(values) - 1), values[0]
        elif op.opcode is Opcode.SELECT:
            weights = [0, 1, 0] if strides[op.true_value] else [0, 0, 1]
        if weights is None:
            strides[op] = dict.fromkeys(variables, 1 if op.opcode is Opcode.PARAMETER else _UNKNOWN_STRIDE)
        else:
            strides[op] = {
                variable: sum(
                    w * strides[arg].get(variable, 0) for w, arg in zip(weights, op.operands, strict=True)
                )
                for variable in variables
            }
    return {variable: abs(stride) for variable, stride in strides[root].items()}
