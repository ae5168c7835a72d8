"""OpenCL 2.0's `read_pipe` and `write_pipe`, and Xilinx's blocking variants."""

from kern2hw.errors import CompileError
from kern2hw.frontend import memory, values
from kern2hw.frontend.calls.call_site import CallSite, Handler
from kern2hw.frontend.tree import Effect, Expr, LoweringContext
from kern2hw.frontend.types import INT, UINT, PipeType
from kern2hw.frontend.values import Value
from kern2hw.ir.attributes import ChannelCall
from kern2hw.ir.opcodes import Opcode


def _check_transfer(site: CallSite) -> Expr:
    """The result is 0, or -1 if a non-blocking call found the pipe empty or full."""
    is_read = site.name.startswith("read")
    if len(site.nodes) == 4:
        raise CompileError("pipe reservations are not supported; transfer one packet per call", site.loc)
    pipe, address = site.get_arguments(2)
    if not isinstance(ctype := pipe.type, PipeType):
        raise CompileError(f"the first argument of '{site.name}' must be a pipe", pipe.loc)
    if ctype.access == ("write_only" if is_read else "read_only"):
        raise CompileError(f"'{site.name}' cannot be applied to a {ctype.access} pipe", pipe.loc)
    element = ctype.element
    qualifiers = site.check_pointer(address, element, writes=is_read).qualifiers

    def emit_ir(context: LoweringContext, pipe_index: Value, pointer: Value) -> Value:
        b = context.builder
        if (index := pipe_index[0].constant) is None:
            raise CompileError(f"the pipe of '{site.name}' must be known at compile time", pipe.loc)
        end = site.scope.pipe_ends[index]
        assert end.channel
        blocking = end.blocking or ctype.blocking or site.name.endswith("_block")
        call, operands = ChannelCall((end.channel,), blocking), (context.predicate, b.const(0, UINT.bits))
        if is_read:
            bits = b.emit_effect(Opcode.CHANNEL_READ, operands, 8 * element.size + (not blocking), call)
        else:
            packet = values.pack_value(b, element, memory.emit_load(context, pointer, element, qualifiers))
            bits = b.emit_effect(Opcode.CHANNEL_WRITE, (*operands, packet), int(not blocking), call)
        succeeded = b.true if blocking else values.extract_sign(b, bits)
        if is_read:
            point = memory.PredicatedPoint(b, b.all_of(context.predicate, succeeded))
            memory.emit_store(point, pointer, element, qualifiers, values.unpack_value(b, element, bits))
        return (b.resize(b.invert(succeeded), INT.bits, signed=True),)

    return Effect(INT, site.loc, [pipe, address], emit_ir, repeatable=False)


HANDLERS: dict[str, Handler] = dict.fromkeys(
    ("read_pipe", "write_pipe", "read_pipe_block", "write_pipe_block"), _check_transfer
)
