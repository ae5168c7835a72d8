"""Reads the examples in the docstrings of passes, and runs passes on IR text."""

import inspect
import re
from functools import partial
from typing import NamedTuple

from kern2hw.config import KernelConfig, LoopConfig
from kern2hw.ir.attributes import LoopInfo
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Function, Op
from kern2hw.ir.parser import parse_kernel
from kern2hw.ir.verifier import verify_ir
from kern2hw.options import Options
from kern2hw.passes.context import Context
from kern2hw.passes.pipeline import PASSES, PIPELINE
from kern2hw.passes.runner import PassInputs
from kern2hw.schedule.shared_operators import build_shared_operator

_EXAMPLE = re.compile(r"^Before(?: \(then ([\w, ]+)\))?:\n(.*?)^After:\n(.*)", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    prerequisites: list[str]  # passes that run first, for analysis results that the text cannot hold
    before: str
    after: str


def get_example(name):
    match = _EXAMPLE.search(inspect.getdoc(PASSES[name].function) or "")
    return match and Example(re.findall(r"\w+", match[1] or ""), match[2], match[3])


def _get_function(name):
    """Return the only callee of the examples, which is shorter than any library function with a loop."""
    assert name == "odd_part"
    b, parameter = Builder(), Op(Opcode.PARAMETER, (), 32)
    loop = b.open_loop(b.true, LoopInfo(id=1))
    value = b.phi(loop, parameter)
    is_even = b.invert(b.slice(value, 0, 1))
    (result,) = b.close_loop(loop, [b.binary(Opcode.LSHR, value, 1)], is_even, [value])
    return Function(name, [parameter], b.body, result)


def parse_and_verify(text):
    kernel = parse_kernel(text, _get_function)
    verify_ir(kernel.body)
    return kernel


def run_passes(text, names):
    """Return the kernel in `text` after the passes `names`, verified after each."""
    kernel = parse_and_verify(text)
    context = Context(
        Options(),
        config=KernelConfig(
            loops={8: LoopConfig(2, moves_packets=True)},
            shares_multipliers=True,
            hazard_depths={1: 1},
            flattened_loops=(7,),
            wavefront_rows={7: 2},
            fused_loops=(7,),
            state_machines=(8,),
            enumerated_loops=(9,),
            contracted_arrays=("w",),
        ),
    )
    inputs = PassInputs(kernel, context, partial(build_shared_operator, clock_mhz=50))
    for name in (name for name in names if PASSES[name].is_enabled(inputs)):
        stage = next(stage for stage in PIPELINE.values() if PASSES[name] in stage.steps)
        kernel = PASSES[name].run(kernel, inputs, keep_loads=stage.keep_loads)
        verify_ir(kernel.body)
    return kernel
