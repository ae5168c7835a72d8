"""Translates a design's launch preconditions to expressions that the host can evaluate and name."""

from collections.abc import Iterator
from itertools import chain

from kern2hw.analysis.polynomial import Polynomial, Symbol
from kern2hw.analysis.preconditions import NonNegative, Precondition, emit_polynomial, merge_preconditions
from kern2hw.ir.attributes import LaunchField, LaunchFieldName
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import EVALUABLE
from kern2hw.loopnest.footprints import Footprints
from kern2hw.register_map import ExpressionNode, LaunchCondition
from kern2hw.schedule.blocks import KernelPlan
from kern2hw.schedule.plan import DesignPlan


def _name_symbol(kernel: Kernel, symbol: Symbol) -> str:
    op = symbol.op
    assert op
    if op.opcode is Opcode.LAUNCH and op.launch_field.name == LaunchFieldName.SIZE:
        return f"bytes({kernel.parameters[op.launch_field.position].name})"
    return symbol.name or op.name or f"value(line {op.location.line})"


def _format_inequality(kernel: Kernel, polynomial: Polynomial) -> str:
    """Return `polynomial >= 0` with its negative terms on the right."""
    named = {s: Symbol(s.kind, 0, s.low, s.high, name=_name_symbol(kernel, s)) for s in polynomial.symbols}
    terms = polynomial.substitute(lambda symbol: Polynomial.from_value(named[symbol])).terms
    left, right = (Polynomial({m: sign * c for m, c in terms.items() if sign * c > 0}) for sign in (1, -1))
    return f"{left} >= {right}"


def _serialize_expression(root: Op, inputs: dict[Op, Op]) -> tuple[ExpressionNode, ...] | None:
    """Return the nodes of `root`, or None if it reads more than the launch. `inputs` resolves variables."""
    nodes, indexes, pending = list[ExpressionNode](), dict[Op, int](), [root]
    while pending:
        op = pending[-1]
        operands = (inputs[op],) if op in inputs else op.operands
        if op not in inputs and op.opcode not in EVALUABLE | {Opcode.CONST, Opcode.LAUNCH}:
            return None
        if missing := [arg for arg in operands if arg not in indexes]:
            pending += missing
        elif pending.pop() in inputs:
            indexes[op] = indexes[operands[0]]
        elif op not in indexes:
            name, number = op.attribute if isinstance(op.attribute, LaunchField) else ("", op.attribute or 0)
            if not isinstance(number, int):
                return None
            indexes[op] = len(nodes)
            nodes.append(
                ExpressionNode(
                    op.opcode.value,
                    op.width,
                    tuple(map(indexes.__getitem__, operands)),
                    f"{number:x}",
                    str(name),
                )
            )
    return tuple(nodes)


def _emit_precondition(kernel: Kernel, precondition: Precondition) -> tuple[str, Op]:
    b = Builder()
    if isinstance(precondition, NonNegative):
        value = emit_polynomial(b, precondition.polynomial)
        return _format_inequality(kernel, precondition.polynomial), b.invert(b.binary(Opcode.SLT, value, 0))
    bases = (
        b.get_leaf(Opcode.LAUNCH, 32, LaunchField(LaunchFieldName.BASE, buffer.argument or 0))
        for buffer in (precondition.first, precondition.second)
    )
    return str(precondition), b.invert(b.binary(Opcode.EQ, *bases))


def _iter_kernel_conditions(plan: KernelPlan) -> Iterator[LaunchCondition]:
    groups, guards, inputs = [tuple(plan.context.preconditions)], list[tuple[str, Op]](), dict[Op, Op]()
    for region in plan.context.nests.regions if plan.context.nests else ():
        for part in region.parts:
            if isinstance(part.form, Footprints) and part.key in plan.config.nests:
                nest = part.form.nest
                groups += [region.preconditions, nest.preconditions]
                guards += [
                    (f"the trip counts at line {nest.location.line} are in range", op)
                    for op in nest.conditions
                ]
                inputs |= nest.graph.inputs
    preconditions = (_emit_precondition(plan.kernel, p) for p in merge_preconditions(*groups))
    for text, condition in chain(preconditions, guards):
        if nodes := _serialize_expression(condition, inputs):
            yield LaunchCondition(plan.kernel.name, text, nodes)


def list_launch_conditions(design: DesignPlan) -> tuple[LaunchCondition, ...]:
    return tuple(condition for plan in design.kernels for condition in _iter_kernel_conditions(plan))
