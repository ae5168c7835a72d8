"""Combines a program's inputs: source files, object files, libraries and specifications of RTL."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kern2hw.compiler.objects import ObjectFile, is_object_name, read_object_file
from kern2hw.config import make_mismatch_error
from kern2hw.errors import CompileError
from kern2hw.frontend import Source, link_sources, preprocess_files
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op, walk_ops
from kern2hw.ir.program import Module
from kern2hw.ir.rtl import get_rtl_function
from kern2hw.options import Options

if TYPE_CHECKING:
    from kern2hw.schedule.plan import DesignPlan


def load_inputs(inputs: Sequence[Path | ObjectFile], options: Options) -> Source:
    """Link `inputs`, whose source files form one translation unit."""
    paths, units = [], []
    for item in inputs:
        if isinstance(item, ObjectFile):
            units.append(item.load_unit())
        elif is_object_name(item):
            units.append(read_object_file(item).load_unit())
        elif item.suffix.lower() == ".xml":
            from kern2hw.compiler.rtl.specification import read_specification

            units.append(read_specification(item, options))
        else:
            paths.append(item)
    source = preprocess_files(paths, options)
    return link_sources([source, *units]).drop_repeated_units() if units else source


def list_rtl_calls(module: Module) -> list[Op]:
    return [op for kernel in module.kernels for op in walk_ops(kernel.body) if op.opcode is Opcode.RTL_CALL]


def count_stateful_calls(ops: Iterable[Op]) -> int:
    return sum(op.opcode is Opcode.RTL_CALL and get_rtl_function(op).has_side_effects for op in ops)


def check_stateful_calls(plan: DesignPlan, smallest_plan: DesignPlan) -> None:
    """Raise `CompileError` if the config of `plan` copies a call whose module has state."""
    for kernel, smallest in zip(plan.kernels, smallest_plan.kernels, strict=True):
        call_count, expected_count = (
            count_stateful_calls(walk_ops(k.kernel.body)) for k in (kernel, smallest)
        )
        if call_count != expected_count:
            raise make_mismatch_error(
                f"it gives kernel '{kernel.kernel.name}' {call_count} instances of RTL functions with "
                f"HAS_SIDE_EFFECTS instead of {expected_count}, and each would have its own state"
            )


def check_netlists(calls: Sequence[Op]) -> None:
    for call in calls:
        if not (function := get_rtl_function(call)).netlist:
            message = f"RTL function '{function.name}' cannot be built or simulated: {function.netlist_error}"
            raise CompileError(message, call.location)


def substitute_models(source: Source, calls: Sequence[Op]) -> Source:
    """Return `source` with the C model in place of each RTL function."""
    for call in calls:
        if not (function := get_rtl_function(call)).has_model:
            message = (
                f"RTL function '{function.name}' has no C model, which emu needs; add one, or run on sim"
            )
            raise CompileError(message, call.location)
    return replace(source, rtl_functions=())
