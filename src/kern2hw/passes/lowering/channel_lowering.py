"""Resolves channel array indices, finds each channel's endpoints, and lowers printf to a channel."""

from collections.abc import Iterable
from dataclasses import dataclass

from kern2hw.errors import CompileError, make_note
from kern2hw.ir.attributes import Channel, ChannelCall, DataType, FaultKind, FaultSite
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.simplify import Pass

_PRINTF_CHANNEL_DEPTH = 16


@dataclass(frozen=True)
class ChannelEndpoints:
    """The names of the kernels that write and read a channel."""

    writer: str | None = None
    reader: str | None = None


class _ChannelResolution(Pass):
    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op.opcode not in CHANNEL:
            return super().rewrite_op(op, args)
        b = self.builder
        predicate, index, *payload = args
        channels, index_range = op.channel_call.channels, b.get_unsigned_range(index)
        index = b.resize(index, max(index.width, len(channels).bit_length()))
        out_of_range = b.all_of(predicate, b.invert(b.binary(Opcode.ULT, index, len(channels))))
        site = FaultSite(
            FaultKind.CHANNEL_INDEX,
            b.loc,
            op.opcode.value.removeprefix("channel_"),
            channels[0].name.split("[")[0],
        )
        b.emit_effect(Opcode.FAULT, [out_of_range], attribute=site)
        result = b.const(0, op.width)
        for position in range(index_range.low, min(index_range.high + 1, len(channels))):
            hit = b.binary(Opcode.EQ, index, position)
            call = ChannelCall((channels[position],), op.channel_call.blocking)
            value = b.emit_effect(
                op.opcode, [b.all_of(predicate, hit), b.const(0, 1), *payload], op.width, call
            )
            result = b.select(hit, value, result) if op.width else value
        return result


def resolve_channels(kernel: Kernel) -> Kernel:
    """Replace each call on a channel array by predicated calls on single channels.

    write(c[i], x);   ->   if (i == 0) write(c[0], x); if (i == 1) write(c[1], x);

    Before:
        kernel k(%i:32)
          @c = channel
          @d = channel
          %odd:1 = slice %i {0}
          channel_write %odd, 7 {ChannelCall(channels=[@c, @d])}
    After:
        kernel k(%i:32)
          @c = channel
          @d = channel
          %odd:1 = slice %i {0}
          %0:1 = not %odd
          channel_write 0:1, 7 if %0 {ChannelCall(channels=[@c])}
          channel_write 0:1, 7 if %odd {ChannelCall(channels=[@d])}
    """
    return (
        _ChannelResolution().run(kernel)
        if any(op.opcode in CHANNEL for op in walk_ops(kernel.body))
        else kernel
    )


def find_endpoints(kernels: Iterable[Kernel], channels: Iterable[Channel]) -> dict[Channel, ChannelEndpoints]:
    """Return the endpoints of `channels`, each limited to one writer and one reader. Needs resolved calls."""
    users: dict[tuple[Channel, str], tuple[Kernel, Op]] = {}
    for kernel in kernels:
        for op in walk_ops(kernel.body):
            if op.opcode not in CHANNEL:
                continue
            channel, verb = (
                op.channel_call.channels[0],
                "written" if op.opcode is Opcode.CHANNEL_WRITE else "read",
            )
            if (units := kernel.attributes.num_compute_units) > 1 and not kernel.attributes.autorun:
                message = (
                    f"channel '{channel.name}' is {verb} by {units} compute units of kernel '{kernel.name}'"
                )
                raise CompileError(message + "; a channel endpoint cannot be shared", op.location)
            first, call = users.setdefault((channel, verb), (kernel, op))
            if first is not kernel:
                raise CompileError(
                    f"channel '{channel.name}' is {verb} by two kernels, '{first.name}' and '{kernel.name}'",
                    op.location,
                    make_note(f"'{first.name}' uses it here", call.location),
                )
            other = users.get((channel, "read" if verb == "written" else "written"))
            if channel.io and other:
                message = (
                    f"io channel '{channel.name}' is both read and written; one end is outside the design"
                )
                raise CompileError(
                    message, op.location, make_note("the other use is here", other[1].location)
                )
    names = {key: kernel.name for key, (kernel, _) in users.items()}
    return {
        channel: ChannelEndpoints(names.get((channel, "written")), names.get((channel, "read")))
        for channel in channels
    }


def lower_printf(kernel: Kernel, context: Context) -> Kernel:
    """Replace each printf by a write of its format index and operands to a hidden channel.

    Before:
        kernel k(%x:32)
          printf %x {PrintFormat(text='%d', types=[DataType(name='int', size=4)])}
    After:
        kernel k(%x:32)
          @printf_k = channel {name='printf:k', type=DataType(name='printf', size=8), depth=16, io='printf:k'}
          %0:64 = concat 0, %x
          channel_write 0:1, %0 {ChannelCall(channels=[@printf_k])}
    """
    calls = [op for op in walk_ops(kernel.body) if op.opcode is Opcode.PRINTF]
    if not calls:
        return kernel
    formats = tuple(dict.fromkeys(op.print_format for op in calls))
    words = 1 + max(-(-sum(arg.width for arg in op.operands[1:]) // 32) for op in calls)
    name = f"printf:{kernel.name}"
    channel = Channel(name, DataType("printf", 4 * words), _PRINTF_CHANNEL_DEPTH, calls[0].location, io=name)
    context.printf_formats[channel] = formats

    class PrintfLowering(Pass):
        def rewrite_op(self, op: Op, args: list[Op]) -> Op:
            if op.opcode is not Opcode.PRINTF:
                return super().rewrite_op(op, args)
            b = self.builder
            payload = b.resize(
                b.concat(b.const(formats.index(op.print_format), 32), *args[1:]), channel.width
            )
            b.emit_effect(
                Opcode.CHANNEL_WRITE, [args[0], b.const(0, 1), payload], attribute=ChannelCall((channel,))
            )
            return b.const(0, op.width)

    return PrintfLowering().run(kernel)
