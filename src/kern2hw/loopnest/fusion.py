"""Merges the sibling reduction loops of a nest into one, so that one array runs them all."""

from collections.abc import Sequence
from dataclasses import replace

from kern2hw.ir.opcodes import COMMUTATIVE, Opcode
from kern2hw.ir.ops import Op
from kern2hw.loopnest.expressions import ExpressionBuilder, Substitution, list_loads, make_variable
from kern2hw.loopnest.model import Dimension, Obstacle, Recurrence, UnsupportedNestError


def _merge_values(b: ExpressionBuilder, condition: Op, first: Op, second: Op) -> Op:
    """Return `condition ? first : second`. The operations that both have in common are not duplicated."""
    merged: dict[tuple[Op, Op], Op] = {}

    def merge_pair(x: Op, y: Op) -> Op:
        if (x, y) not in merged:
            shapes = {(op.opcode, op.attribute, *(arg.width for arg in op.operands)) for op in (x, y)}
            if x is y or len(shapes) > 1 or not x.operands or x.opcode is Opcode.LOAD:
                merged[x, y] = b.select(condition, x, y)
            else:
                other_operands = y.operands
                if x.opcode in COMMUTATIVE and b.find_variables(x.operands[0]) != b.find_variables(
                    other_operands[0]
                ):
                    other_operands = other_operands[
                        :: -1 if b.find_variables(x.operands[0]) == b.find_variables(other_operands[1]) else 1
                    ]
                args = list(map(merge_pair, x.operands, other_operands, strict=True))
                b.loc = x.location
                merged[x, y] = b.emit_pure(x.opcode, args, x.width, x.attribute)
        return merged[x, y]

    return merge_pair(first, second)


def _move_step(b: ExpressionBuilder, recurrence: Recurrence, values: dict[Op, Op], condition: Op) -> Op:
    """Return the next value with `values` substituted. Its loads are skipped unless `condition` holds."""
    index = recurrence.dimension.index
    loads = [load for load in list_loads([recurrence.next_value]) if index in b.find_variables(load)]
    guarded = Substitution(b, values, condition)
    return Substitution(b, values | {load: guarded[load] for load in loads})[recurrence.next_value]


def fuse_dimensions(
    b: ExpressionBuilder, first: Dimension, second: Dimension, recurrences: Sequence[Recurrence]
) -> tuple[Dimension, list[Recurrence]]:
    """Return one dimension for two consecutive loops, and the `recurrences` of the nest with it.

    The loops run side by side, unless the second continues a value of the first. Then their iterations are
    concatenated, which keeps the order of a float sum.
    """
    earlier, later = ([r for r in recurrences if r.dimension is d] for d in (first, second))
    if any(source.result in b.find_variables(r.next_value) for r in later for source in earlier):
        raise UnsupportedNestError(Obstacle.SIBLING_LOOPS)
    sources = {r: source for r in later for source in earlier if r.init is source.result}
    index = make_variable(first.index.width, first.name)
    if sources:
        count, second_index = (
            b.binary(Opcode.ADD, first.count, second.count),
            b.binary(Opcode.SUB, index, first.count),
        )
        in_first = b.binary(Opcode.ULT, index, first.count)
        in_second = b.invert(in_first)
    else:
        count, second_index = (
            b.select(b.binary(Opcode.ULT, first.count, second.count), second.count, first.count),
            index,
        )
        in_first, in_second = (
            b.true if d.count is count else b.binary(Opcode.ULT, index, d.count) for d in (first, second)
        )
    dimension = Dimension(first.name, first.loop, index, count)
    second_values = {second.index: second_index}
    fused = []
    for r in earlier:
        step = _move_step(b, r, {first.index: index}, in_first)
        fused.append(replace(r, dimension=dimension, next_value=b.select(in_first, step, r.phi)))
    first_values = {first.index: index} | {source.phi: r.phi for r, source in sources.items()}
    for r in later:
        step = _move_step(b, r, second_values, in_second)
        if source := sources.get(r):
            next_value = _merge_values(b, in_first, _move_step(b, source, first_values, in_first), step)
            fused.append(replace(r, dimension=dimension, init=source.init, next_value=next_value))
        else:
            fused.append(replace(r, dimension=dimension, next_value=b.select(in_second, step, r.phi)))
    return dimension, [*(r for r in recurrences if r.dimension not in (first, second)), *fused]
