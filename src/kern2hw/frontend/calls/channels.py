"""Intel's channel calls."""

from typing import Any

from pycparser import c_ast

from kern2hw.errors import CompileError
from kern2hw.frontend import memory, values
from kern2hw.frontend.calls.call_site import CallSite, Handler
from kern2hw.frontend.conversions import convert_implicitly
from kern2hw.frontend.scope import ChannelArray
from kern2hw.frontend.tree import Effect, Expr, LoweringContext, make_apply
from kern2hw.frontend.types import BOOL, UINT, VOID, IntType
from kern2hw.frontend.values import Value
from kern2hw.ir.attributes import ChannelCall
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode


def _resolve_channel(site: CallSite) -> tuple[ChannelArray, Expr]:
    """Return the first argument's channel array and flat index, which is out of range if a subscript is."""
    node: Any = site.nodes[0]
    subscripts: list[Expr] = []
    while isinstance(node, c_ast.ArrayRef):
        subscripts.insert(0, site.scope.check_rvalue(node.subscript))
        node = node.name
    channels = site.scope.symbols.get(node.name) if isinstance(node, c_ast.ID) else None
    if not isinstance(channels, ChannelArray):
        raise CompileError(f"the first argument of '{site.name}' must be a channel", node.coord)
    if len(subscripts) != len(channels.shape):
        raise CompileError(f"channel '{channels.name}' takes {len(channels.shape)} index(es)", node.coord)
    for subscript in subscripts:
        if not isinstance(subscript.type, IntType):
            raise CompileError(f"an index must be an integer, not '{subscript.type}'", subscript.loc)
    subscripts = [x if x.type.size > UINT.size else convert_implicitly(x, UINT) for x in subscripts]

    def emit_flat_index(b: Builder, *indexes: Value) -> Value:
        flat, valid = b.const(0, UINT.bits), b.true
        for (index,), length in zip(indexes, channels.shape, strict=True):
            flat = b.binary(Opcode.ADD, b.binary(Opcode.MUL, flat, length), b.resize(index, UINT.bits))
            if len(indexes) > 1 or index.width > UINT.bits:
                valid = b.all_of(valid, b.binary(Opcode.ULT, index, length))
        return (b.select(valid, flat, b.const(len(channels.elements), UINT.bits)),)

    return channels, make_apply(UINT, site.loc, subscripts, emit_flat_index)


def _check_read(site: CallSite) -> Expr:
    nonblocking = "_nb_" in site.name
    site.check_argument_count(1 + nonblocking)
    channels, index = _resolve_channel(site)
    ctype, call = channels.type, ChannelCall(channels.elements, blocking=not nonblocking)
    site.nodes = site.nodes[1:]
    flag = nonblocking and site.check_pointer(site.operands[0], writes=True)
    if flag and not isinstance(flag.target, IntType):
        raise CompileError(f"the second argument of '{site.name}' must point to a bool", site.operands[0].loc)

    def emit_ir(context: LoweringContext, channel_index: Value, flag_address: Value = ()) -> Value:
        b = context.builder
        bits = b.emit_effect(
            Opcode.CHANNEL_READ, (context.predicate, *channel_index), 8 * ctype.size + nonblocking, call
        )
        if flag:
            valid = b.resize(values.extract_sign(b, bits), flag.target.parts[0].width)
            memory.emit_store(context, flag_address, flag.target, flag.qualifiers, (valid,))
        return values.unpack_value(b, ctype, bits)

    return Effect(ctype, site.loc, [index, *site.operands], emit_ir, repeatable=False)


def _check_write(site: CallSite) -> Expr:
    nonblocking = "_nb_" in site.name
    site.check_argument_count(2)
    channels, index = _resolve_channel(site)
    call = ChannelCall(channels.elements, blocking=not nonblocking)

    def emit_ir(context: LoweringContext, channel_index: Value, value: Value) -> Value:
        b = context.builder
        args = (context.predicate, *channel_index, values.pack_value(b, channels.type, value))
        written = b.emit_effect(Opcode.CHANNEL_WRITE, args, int(nonblocking), call)
        return (written,) if nonblocking else ()

    payload = convert_implicitly(site.scope.check_rvalue(site.nodes[1]), channels.type)
    return Effect(BOOL if nonblocking else VOID, site.loc, [index, payload], emit_ir, repeatable=False)


HANDLERS: dict[str, Handler] = {
    f"{verb}_channel{mode}_{vendor}": handler
    for verb, handler in (("read", _check_read), ("write", _check_write))
    for mode in ("", "_nb")
    for vendor in ("intel", "altera")
}
