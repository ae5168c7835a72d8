"""Chooses values for the arguments and sizes of a launch that are not given."""

from collections.abc import Iterator, Sequence
from copy import replace

from kern2hw.analysis.dataflow import find_reachable
from kern2hw.estimate.launch_values import LaunchShape
from kern2hw.estimate.workload import Invocation, Workload
from kern2hw.ir.attributes import DataType, LaunchFieldName, LoopKind
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.schedule.blocks import KernelPlan

_TYPICAL_SIZE = 256
_OTHER_VALUES = (8, 4096, 1)  # for a window's length, a total size, and a start or a step
_LOCAL_SIZES = ((64,), (16, 16), (4, 4, 4))  # by the number of dimensions


def is_integer(data_type: DataType) -> bool:
    return data_type.count == 1 and (data_type.scalar or "").startswith(("i", "u"))


def _walk_invocations(invocations: Sequence[Invocation]) -> Iterator[Invocation]:
    for invocation in invocations:
        yield invocation
        for _, inner in invocation.samples:
            yield from _walk_invocations(inner)


def _count_repeating_loops(plan: KernelPlan, shape: LaunchShape) -> int:
    invocations = _walk_invocations(Workload(plan, shape).invocations)
    return len({invocation.loop for invocation in invocations if invocation.trips > 1})


def _list_control_arguments(kernel: Kernel) -> list[str]:
    """List the integer arguments that decide whether a loop runs, or how often."""
    loops = [op for op in walk_ops(kernel.body) if isinstance(op, Loop)]
    inputs: dict[Op, Sequence[Op]] = {
        op: op.operands
        for op in walk_ops(kernel.body)
        if op.opcode is not Opcode.LOAD and not isinstance(op, Loop)
    }
    for loop in loops:
        inputs.update(zip(loop.phis, zip(loop.inits, loop.next_values, strict=True), strict=True))
    roots = [op for loop in loops for op in (loop.predicate, loop.trip_count or loop.continue_condition)]
    fields = {op.launch_field for op in find_reachable(inputs, roots) if op.opcode is Opcode.LAUNCH}
    return [p.name for k, p in enumerate(kernel.parameters) if (LaunchFieldName.ARGUMENT, k) in fields]


def _count_dimensions(source: Kernel) -> int:
    operands = (arg for op in walk_ops(source.body) for arg in get_all_operands(op))
    return max((op.work_item_id.dimension + 1 for op in operands if op.opcode is Opcode.WORK_ITEM), default=0)


def complete_launch_shape(source: Kernel, plan: KernelPlan, partial_shape: LaunchShape) -> LaunchShape:
    """Return `partial_shape` with values for the rest, such that most loops of `plan` repeat."""
    kernel = plan.context.unflattened_kernel
    assert kernel
    defaults = {
        p.name: min(_TYPICAL_SIZE, (1 << 8 * p.type.size - 1) - 1)
        for p in kernel.parameters
        if is_integer(p.type) and not p.object
    }
    missing = [name for name in _list_control_arguments(kernel) if name not in partial_shape.arguments]
    shape = replace(partial_shape, arguments=defaults | dict(partial_shape.arguments))
    loops = [op for op in walk_ops(kernel.body) if isinstance(op, Loop) and op.info.role is None]
    has_groups = any(loop.info.kind is LoopKind.WORK_GROUPS for loop in loops)
    dimension_count = max(_count_dimensions(source), has_groups)
    if dimension_count and not partial_shape.global_size:
        local_size = kernel.attributes.reqd_work_group_size or _LOCAL_SIZES[dimension_count - 1]
        global_size = [
            size * -(-_TYPICAL_SIZE // size) * (1 + 15 * (dimension_count == 1))
            for size in local_size[:dimension_count]
        ]
        shape = replace(shape, global_size=global_size, local_size=local_size)
    repeating_count = _count_repeating_loops(plan, shape) if missing else len(loops)
    for name in (name for name in missing if name in defaults):
        for value in _OTHER_VALUES if repeating_count < len(loops) else ():
            candidate = replace(shape, arguments={**shape.arguments, name: value})
            if (count := _count_repeating_loops(plan, candidate)) > repeating_count:
                shape, repeating_count = candidate, count
    return replace(shape, is_typical=bool(missing) or shape.global_size != partial_shape.global_size)
