"""Schedules a library function as a standalone pipeline, on which operations are time-multiplexed."""

from functools import cache

from kern2hw.ecp5.resources import Resources, estimate_op_resources
from kern2hw.ir.attributes import LoopInfo
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Function, Op
from kern2hw.ir.rewrite import Rewriter
from kern2hw.passes.lowering.inline import lower_function_body
from kern2hw.schedule.blocks import Block, Mode, SharedOperator
from kern2hw.schedule.registers import minimize_registers
from kern2hw.schedule.segments import partition_into_segments
from kern2hw.schedule.stages import schedule_stages
from kern2hw.schedule.values import WiringTracer


@cache
def estimate_function_resources(function: Function) -> Resources:
    return sum(map(estimate_op_resources, lower_function_body(function)[:-1]), Resources())


@cache
def build_shared_operator(function: Function, clock_mhz: float, *, is_pooled: bool = False) -> SharedOperator:
    """Schedule `function` as a standalone pipeline."""
    *body, end = lower_function_body(function)
    rewriter = Rewriter(b := Builder())
    parameters = [Op(Opcode.PARAMETER, (), parameter.width) for parameter in function.parameters]
    leaves = (arg for op in (*body, end) for arg in op.operands if arg.opcode is Opcode.LAUNCH)
    rewriter.values.update({leaf: parameters[leaf.launch_field.position] for leaf in leaves})
    loop = b.open_loop(b.true, LoopInfo())
    loop.trip_count = b.true
    rewriter.copy_body(body)
    b.close_loop(loop, [], b.false, [rewriter[end.returned_value]])
    block, tracer = (
        Block(loop, Mode.PIPELINED, Op(Opcode.FIRST, (), 1), b.true, Op(Opcode.TAG, (), 0)),
        WiringTracer(),
    )
    partition_into_segments(block, loop.body, [], tracer)
    schedule_stages(block, [], tracer, {}, clock_mhz)
    minimize_registers(block)
    return SharedOperator(function.name, block, parameters, estimate_function_resources(function), is_pooled)
