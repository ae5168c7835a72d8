"""Finds the preconditions that a launch fails. The hardware tests them itself; this only names them."""

from kern2hw.host.backend import Allocation, Launch
from kern2hw.ir.attributes import LaunchFieldName
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.semantics import evaluate_op, make_mask
from kern2hw.register_map import ExpressionNode, LaunchCondition


def _get_field_value(launch: Launch, node: ExpressionNode) -> int:
    if node.field != LaunchFieldName.BASE:
        return launch.get_field_value(node.field, node.number)
    buffer = launch.arguments[node.number]
    return int(buffer.handle) if isinstance(buffer, Allocation) else 0


def _is_met(condition: LaunchCondition, launch: Launch) -> bool:
    values: list[int] = []
    for node in condition.nodes:
        opcode = Opcode(node.opcode)
        if node.operands:
            widths = [condition.nodes[index].width for index in node.operands]
            value = evaluate_op(
                opcode, [values[index] for index in node.operands], widths, node.width, node.number
            )
        else:
            value = node.number if opcode is Opcode.CONST else _get_field_value(launch, node)
        values.append(value & make_mask(node.width))
    return bool(values[-1])


def list_failed_preconditions(launch: Launch) -> list[str]:
    return list(dict.fromkeys(c.text for c in launch.conditions if not _is_met(c, launch)))
