"""printf. Arguments are converted to match their conversion specifiers, so the host only formats them.

The format is parsed during lowering, when inlining has resolved the pointers to it and to `%s` strings.
"""

import re
from dataclasses import replace

from kern2hw.analysis.points_to import PointsToAnalysis
from kern2hw.errors import CompileError
from kern2hw.frontend import values
from kern2hw.frontend.calls.call_site import CallSite, Handler
from kern2hw.frontend.calls.constant_strings import enumerate_strings, find_string
from kern2hw.frontend.tree import Effect, Expr, LoweringContext
from kern2hw.frontend.types import (
    FLOAT,
    INT,
    LONG,
    ULONG,
    FloatType,
    IntType,
    PointerType,
    ScalarType,
    Type,
    get_element_type,
    get_lane_count,
)
from kern2hw.frontend.values import Value
from kern2hw.ir.attributes import MemoryObject, PrintFormat
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op

_CONVERSION = re.compile(
    r"%([-+ #0]*[0-9]{0,4}(?:\.[0-9]{0,4})?)(?:v(2|3|4|8|16))?(hh|hl|h|ll|l|z)?(.?)", re.DOTALL
)


_STRING_OFFSET_BITS = 32


def _escape_invalid_bytes(text: str) -> str:
    """Convert `text`, which has one character per byte, to the encoding of `PrintFormat.text`."""
    decoded = text.encode("latin-1").decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda match: f"%{{{ord(match[0]) & 0xFF:02x}}}", decoded)


def _coerce_argument(
    site: CallSite, b: Builder, argument: Expr, value: Value, conversion: re.Match[str]
) -> tuple[Type, Op]:
    """Return the type and the bytes in which the host receives `value`, the value of `argument`."""
    ctype = argument.type
    if isinstance(ctype, PointerType):
        ctype, value = ULONG, (values.pack_value(b, ctype, value),)
    element, lanes = get_element_type(ctype), int(conversion[2] or 1)
    expected_class = FloatType if conversion[4] in "fFeEgGaA" else IntType
    matches = isinstance(element, expected_class)
    if not isinstance(element, ScalarType) or get_lane_count(ctype) != lanes or (lanes > 1 and not matches):
        raise CompileError(f"'{conversion[0]}' cannot print '{ctype}'", argument.loc)
    target: ScalarType
    if not matches:
        site.scope.add_warning(
            f"'{conversion[0]}' does not match this '{ctype}', which is converted", argument.loc
        )
        target = FLOAT if expected_class is FloatType else INT
    elif isinstance(ctype, IntType) and (ctype.exact or ctype.bits < INT.bits):
        target = INT if ctype.bits <= INT.bits else LONG
    else:
        return ctype, values.pack_value(b, ctype, value)
    return target, values.convert_scalar(b, value[0], element, target)


def _emit_call(
    site: CallSite, context: LoweringContext, predicate: Op, text: str, arguments: list[tuple[Expr, Value]]
) -> None:
    """Emit a printf of `arguments` with the format `text`, which has one character per byte."""
    b, format_location = context.builder, site.operands[0].loc
    remaining = iter(arguments)
    operands: list[tuple[Type, Op]] = []
    string_objects: list[Op] = []

    def rewrite_conversion(conversion: re.Match[str]) -> str:
        if conversion[4] == "%":
            return "%%"
        if not conversion[4] or conversion[4] not in "diouxXfFeEgGaAcsp":
            raise CompileError(f"'{conversion[0].strip()}' is not a printf conversion", format_location)
        argument, value = next(remaining, (None, ()))
        if argument is None:
            raise CompileError(f"'{conversion[0]}' has no argument", format_location)
        if conversion[4] != "s":
            operands.append(_coerce_argument(site, b, argument, value, conversion))
            return f"%{conversion[1]}l{conversion[4]}" if conversion[3] in ("ll", "z") else conversion[0]
        _check_string_type(argument)
        if (string := find_string(context, value[0], value[1])) is not None:
            return (f"%{conversion[1]}s" % string).replace("%", "%%")
        string_objects.append(value[0])
        operands.append(
            (ULONG, b.resize(b.concat(b.resize(value[1], _STRING_OFFSET_BITS), value[0]), ULONG.bits))
        )
        return f"%{conversion[1]}s"

    text = _escape_invalid_bytes(_CONVERSION.sub(rewrite_conversion, text))
    if unused := next(remaining, None):
        site.scope.add_warning("printf's format does not use this argument", unused[0].loc)
    print_format = PrintFormat(text, tuple(ctype.data_type for ctype, _ in operands))
    call = b.emit_effect(Opcode.PRINTF, (predicate, *(bits for _, bits in operands)), 0, print_format)
    context.string_operands += [(call, target) for target in string_objects]


def attach_strings(context: LoweringContext, origins: PointsToAnalysis, objects: list[MemoryObject]) -> None:
    """Add to each printf's format the strings that its `%s` arguments may select at run time."""
    tables = [target for target in objects if target.data is not None and target.element_size == 1]
    for call, pointer_object in context.string_operands:
        strings = dict(call.print_format.strings)
        for target in origins.find_pointees(pointer_object, tables):
            if (data := context.get_constant_bytes(target.number)) is None:
                message = f"the argument of '%s' must point to a constant string, not to '{target.name}'"
                raise CompileError(message, call.location)
            strings[target.number] = data.decode("latin-1")
        call.attribute = replace(call.print_format, strings=tuple(strings.items()))


def _check_string_type(argument: Expr) -> None:
    if not isinstance(argument.type, PointerType) or argument.type.target.size != 1:
        raise CompileError(f"printf needs a string here, not '{argument.type}'", argument.loc)


def _check_printf(site: CallSite) -> Expr:
    if not site.operands:
        raise CompileError("printf needs a format", site.loc)
    format_argument, *arguments = site.operands
    _check_string_type(format_argument)

    def emit_ir(context: LoweringContext, pointer: Value, *argument_values: Value) -> Value:
        for predicate, text in enumerate_strings(context, pointer[0], pointer[1], context.predicate):
            if text is None:
                raise CompileError("printf's format must be known at compile time", format_argument.loc)
            _emit_call(site, context, predicate, text, list(zip(arguments, argument_values, strict=True)))
        return values.make_zero(context.builder, INT)

    return Effect(INT, site.loc, site.operands, emit_ir, repeatable=False)


HANDLERS: dict[str, Handler] = {"printf": _check_printf}
