"""Adds progress markers to loops that poll channels, for deadlock detection."""

from collections.abc import Sequence

from kern2hw.ir.opcodes import CHANNEL, EFFECTS, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.simplify import Pass

_IGNORED_STATE_BITS, _IGNORED_BITS_PER_PHI = (
    8,
    6,
)  # state that may cycle without progress, as in a round-robin arbiter


def _contains_poll(op: Op) -> bool:
    return any(inner.opcode in CHANNEL and not inner.channel_call.blocking for inner in walk_ops([op]))


def _is_progress_event(op: Op) -> bool:
    """Return whether executing `op`, other than as a poll, changes state or may observe new state."""
    return (
        op.access.volatile
        if op.opcode is Opcode.LOAD
        else op.opcode not in (Opcode.DECLARE, Opcode.BUFFER_INDEX, Opcode.CHANNEL_BACKLOG, Opcode.FENCE)
    )


class _ProgressMarkerInsertion(Pass):
    def __init__(self) -> None:
        super().__init__()
        self.uncounted_loop_depth = 0  # open loops without a trip count

    def open_loop_copy(self, loop: Loop) -> Loop:
        self.uncounted_loop_depth += not loop.trip_count
        return super().open_loop_copy(loop)

    def close_loop_copy(
        self, loop: Loop, new: Loop, next_values: Sequence[Op], extra_next_values: Sequence[Op] = ()
    ) -> list[Op]:
        if self.uncounted_loop_depth and _contains_poll(loop):
            self._emit_progress(loop)
        self.uncounted_loop_depth -= not loop.trip_count
        return super().close_loop_copy(loop, new, next_values, extra_next_values)

    def _emit_progress(self, loop: Loop) -> None:
        b, events = self.builder, []
        idle = Pass(b)  # a second copy of the body, in which every poll fails
        idle.values = dict(self.values)
        for op in loop.body:
            if op.opcode in CHANNEL and _contains_poll(op):
                events.append(b.all_of(self[op.predicate], b.slice(self[op], op.width - 1, 1)))
                idle.values[op] = b.const(0, op.width)
            elif op.opcode in EFFECTS:
                events += [idle[op.predicate]] if _is_progress_event(op) and not _contains_poll(op) else []
            elif op.opcode is not Opcode.RESULT:
                idle.copy_body([op])
        pairs = [] if loop.trip_count else zip(loop.phis, loop.next_values, strict=True)
        changing = [(self[phi], idle[value]) for phi, value in pairs if idle[value] is not self[phi]]
        ignored_bits = min(_IGNORED_STATE_BITS // max(len(changing), 1), _IGNORED_BITS_PER_PHI)
        for pair in (pair for pair in changing if pair[0].width > ignored_bits):
            events.append(
                b.invert(
                    b.binary(Opcode.EQ, *(b.slice(v, ignored_bits, v.width - ignored_bits) for v in pair))
                )
            )
        state_count = (
            None if loop.trip_count else 1 << sum(min(ignored_bits, old.width) for old, _ in changing)
        )
        b.emit_effect(Opcode.PROGRESS, [b.true, b.any_of(*dict.fromkeys(events))], attribute=state_count)


def insert_progress_markers(kernel: Kernel) -> Kernel:
    """Insert `progress` markers. A loop that makes no progress for `state_count` iterations never will.

    Before:
        kernel k()
          @c = channel
          loop
            %x:33 = channel_read 0:1 {ChannelCall(channels=[@c], blocking=False)}
          end while 1
    After:
        kernel k()
          @c = channel
          loop
            %x:33 = channel_read 0:1 {ChannelCall(channels=[@c], blocking=False)}
            %0:1 = slice %x {32}
            progress %0 {1}
          end while 1
    """
    return _ProgressMarkerInsertion().run(kernel) if any(map(_contains_poll, kernel.body)) else kernel
