"""Calls of functions that the user's RTL implements."""

from collections.abc import Sequence

from kern2hw.errors import CompileError
from kern2hw.frontend import tree, values
from kern2hw.frontend.types import VOID, PointerType
from kern2hw.frontend.values import Value
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.rtl import RtlFunction


def bind_rtl_functions(functions: Sequence[tree.Function], rtl_functions: Sequence[RtlFunction]) -> None:
    """Make the external `functions` that are named in `rtl_functions` call the RTL instead of a C model."""
    by_name = {rtl.name: rtl for rtl in rtl_functions}
    for function in functions:
        if not function.is_static and (rtl := by_name.get(function.name)):
            _check_signature(function, rtl)
            function.rtl = rtl


def _check_signature(function: tree.Function, rtl: RtlFunction) -> None:
    if len(function.parameters) != len(rtl.arguments):
        message = (
            f"'{rtl.name}' has {len(function.parameters)} parameter(s), and its RTL has {len(rtl.arguments)}"
        )
        raise CompileError(message, function.loc)
    ports = (*rtl.arguments, rtl.result)
    for variable, (port, width) in zip((*function.parameters, function.result), ports, strict=True):
        ctype = variable.type
        if isinstance(ctype, PointerType) or ctype is VOID or not ctype.complete:
            raise CompileError(f"RTL function '{rtl.name}' cannot take or return '{ctype}'", variable.loc)
        last = ctype.parts[-1]  # the port may omit the padding after it
        if not 8 * last.offset + last.width <= width <= 8 * ctype.size:
            message = (
                f"port '{port}' of RTL function '{rtl.name}' has {width} bits, which does not fit '{ctype}'"
            )
            raise CompileError(message, variable.loc)


def emit_rtl_call(context: tree.LoweringContext, function: tree.Function, arguments: list[Value]) -> Value:
    b, rtl, result_type = context.builder, function.rtl, function.result.type
    assert rtl
    operands = [
        b.slice(values.pack_value(b, parameter.type, argument), 0, width)
        for parameter, argument, (_, width) in zip(function.parameters, arguments, rtl.arguments, strict=True)
    ]
    result = b.emit_effect(Opcode.RTL_CALL, [context.predicate, *operands], rtl.result[1], rtl)
    return values.unpack_value(b, result_type, b.resize(result, 8 * result_type.size))
