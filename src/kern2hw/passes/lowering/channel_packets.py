"""Vectorizes loops that call channels: the lanes' items travel as one packet, with a mask of those present.

A loop that only writes moves whole packets. One that reads must not wait for a whole packet before it stores
an item or passes it on, or it could deadlock or lose the item. So it runs its lanes together only while its
inputs have a backlog, and otherwise one lane in each iteration.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kern2hw.analysis.induction import get_constant_step
from kern2hw.analysis.range_analysis import PhiInfo, make_full_range
from kern2hw.config import make_mismatch_error
from kern2hw.ir.attributes import ChannelCall, LoopKind
from kern2hw.ir.opcodes import CHANNEL, EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.unroll import UnrollingPass

_PLAIN_EFFECTS = (Opcode.LOAD, Opcode.STORE, Opcode.FAULT, Opcode.DECLARE, *CHANNEL)


def list_channel_calls(loop: Loop, opcode: Opcode) -> list[Op]:
    return [op for op in loop.body if op.opcode is opcode]


def may_move_packets(kernel: Kernel, loop: Loop) -> bool:
    """Return whether each iteration of `loop` reads its inputs and then writes its outputs, once each."""
    info, calls = loop.info, [op for op in loop.body if op.opcode in CHANNEL]
    site_counts = Counter(op.channel_call.channels for op in walk_ops(kernel.body) if op.opcode in CHANNEL)
    reads = list_channel_calls(loop, Opcode.CHANNEL_READ)
    return (
        bool(calls and (loop.trip_count or loop.continue_condition.constant == 1))
        and info.kind is LoopKind.SOURCE
        and not (info.unroll is not None or info.ii or info.max_concurrency or not info.pipelined)
        and calls[: len(reads)] == reads
        and all(
            call.predicate.constant == 1
            and call.channel_call.blocking
            and not call.channel_call.channels[0].io
            and site_counts[call.channel_call.channels] == 1
            for call in calls
        )
        and all(
            op.opcode in _PLAIN_EFFECTS and not (op.opcode in MEMORY and op.access.volatile)
            for op in loop.body
            if op.opcode in EFFECTS
        )
    )


class _ChannelWidening(UnrollingPass):
    def __init__(self, context: Context, loops: Sequence[Loop]) -> None:
        super().__init__(context)
        self.loops = loops
        self.items: dict[Op, list[Op]] = {}  # by old call: those that are left to read, or were written

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op not in self.items:
            return super().rewrite_op(op, args)
        if op.opcode is Opcode.CHANNEL_READ:
            return self.items[op].pop(0)
        self.items[op].append(args[-1])
        return op

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop not in self.loops:
            return super().rewrite_loop(loop)
        b, lanes = self.builder, self.context.config.get_loop(loop.info.id).lanes
        self.reserve_operations(loop, lanes)
        reads = list_channel_calls(loop, Opcode.CHANNEL_READ)
        count = loop.trip_count and self[loop.trip_count]
        count = count and b.resize(count, max(count.width, lanes.bit_length()) + 1)
        group_count = count and b.binary(Opcode.UDIV, b.binary(Opcode.ADD, count, lanes - 1), lanes)
        estimate = group_count.constant if reads and group_count else None
        info = replace(loop.info, unroll=1, ivdeps=(), lanes=lanes, trip_estimate=estimate)
        is_one_group = b.binary(Opcode.EQ, group_count, 1) if group_count else b.false
        final_lane = count and b.binary(Opcode.UREM, b.binary(Opcode.SUB, count, 1), lanes)
        in_final_group = [
            b.invert(b.binary(Opcode.ULT, final_lane, k)) if final_lane else b.true for k in range(lanes)
        ]
        new = b.open_loop(self.get_entry_predicate(loop), info)
        new.trip_count = None if reads else group_count
        next_values: dict[Op, Op] = {}  # by new phi
        lane_enables = self._emit_lane_enables(new, reads, next_values) if reads else [b.true] * lanes
        is_final_group = b.false
        if group_count:  # the comparison is made one group ahead, which keeps it out of the exit test
            remaining, is_final_group = b.phi(new, group_count), b.phi(new, is_one_group)
            next_values[remaining] = b.select(lane_enables[-1], b.binary(Opcode.SUB, remaining, 1), remaining)
            next_values[is_final_group] = b.select(
                lane_enables[-1], b.binary(Opcode.EQ, remaining, 2), is_final_group
            )
        in_range = [b.any_of(b.invert(is_final_group), bit) for bit in (*in_final_group, b.false)]
        masks = [b.all_of(turn, in_range[k]) for k, turn in enumerate(lane_enables)]
        outputs = self._emit_lanes(loop, new, masks, lane_enables[-1], next_values)
        is_last = b.any_of(
            *(b.all_of(turn, b.invert(in_range[k + 1])) for k, turn in enumerate(lane_enables))
        )
        return b.close_loop(new, [next_values[phi] for phi in new.phis], b.invert(is_last), outputs)

    def _emit_lane_enables(self, new: Loop, reads: Sequence[Op], next_values: dict[Op, Op]) -> list[Op]:
        """Emit whether each lane runs in this iteration: all of them, or each in turn."""
        b, lanes = self.builder, new.info.lanes
        lane_enables = [b.phi(new, b.const(k == 0, 1)) for k in range(lanes)]
        calls = [replace(read.channel_call, lanes=lanes) for read in reads]
        has_backlog = b.all_of(*(b.emit_effect(Opcode.CHANNEL_BACKLOG, [b.true], 1, call) for call in calls))
        is_group_done = lane_enables[-1]
        next_values[lane_enables[0]] = is_group_done
        for k in range(1, lanes):
            next_values[lane_enables[k]] = b.select(is_group_done, has_backlog, lane_enables[k - 1])
        return lane_enables

    def _emit_lanes(
        self, loop: Loop, new: Loop, masks: Sequence[Op], is_group_done: Op, next_values: dict[Op, Op]
    ) -> list[Op]:
        """Emit the calls and a copy of the body for each of `masks`, and return the outputs."""
        b, lanes = self.builder, len(masks)
        phis = [b.phi(new, self[init]) for init in loop.inits]
        steps = list(map(get_constant_step, loop.phis, loop.next_values, strict=True))
        is_lockstep = is_group_done is b.true
        calls = [op for op in loop.body if op.opcode in CHANNEL]
        self.items = {call: self._emit_read(call, masks) if call.width else [] for call in calls}
        carried, outputs = phis, list[Op]()
        for mask in masks:
            self.copy_iteration(loop, carried, mask)
            values = [self[value] for value in loop.outputs]
            outputs = [b.select(mask, x, y) for x, y in zip(values, outputs or values, strict=True)]
            carried = [
                self[value] if is_lockstep or step is not None else b.select(mask, self[value], old)
                for value, old, step in zip(loop.next_values, carried, steps, strict=True)
            ]
        for call in (call for call in calls if not call.width):
            b.loc = call.location
            operands = [b.any_of(*masks), b.false, b.concat(*self.items[call], *masks)]
            b.emit_effect(
                call.opcode, operands, attribute=ChannelCall(call.channel_call.channels, lanes=lanes)
            )
        for phi, old, value, step in zip(phis, loop.phis, carried, steps, strict=True):
            phi.name, next_values[phi] = old.name, value
            if step is not None and not is_lockstep:  # a counter keeps its value for the first lane
                next_values[phi] = b.select(is_group_done, value, phi)
                phi.attribute = PhiInfo(make_full_range(phi.width), step * lanes)
        return outputs

    def _emit_read(self, read: Op, masks: Sequence[Op]) -> list[Op]:
        b, call = self.builder, ChannelCall(read.channel_call.channels, lanes=len(masks))
        b.loc = read.location
        operands = [b.any_of(*masks), b.false, b.concat(*masks)]
        packet = b.emit_effect(read.opcode, operands, read.width * len(masks), call)
        return [b.slice(packet, k * read.width, read.width) for k in range(len(masks))]


def widen_channel_calls(kernel: Kernel, context: Context) -> Kernel:
    """Vectorize each loop whose `LoopConfig` has `moves_packets`, with one call for all lanes.

    for (i < n) write(c, i);   ->   for (i < n; i += 2) write(c, {i, i + 1, 1, i + 1 < n});

    Before:
        kernel k() checked
          @c = channel
          loop (%i:32 = 0) count 7 {id=8}
            channel_write 0:1, %i {ChannelCall(channels=[@c])}
            %j:32 = add %i, 1
          end next (%j)
    After:
        kernel k()
          @c = channel
          loop (%0:33 = 4, %1:1 = 0, %i:32 = 0) count 4:33 {id=8, unroll=1, lanes=2}
            %2:33 = add %0, -1
            %3:1 = eq %0, 2
            %4:1 = not %1
            %j:32 = add %i, 1
            %j.1:32 = add %i, 2
            %5:66 = concat %i, %j, 1:1, %4
            channel_write 0:1, %5 {ChannelCall(channels=[@c], lanes=2)}
          end next (%2, %3, %j.1)
    """
    configs = {
        op: context.config.get_loop(op.info.id) for op in walk_ops(kernel.body) if isinstance(op, Loop)
    }
    loops = [loop for loop, config in configs.items() if config.moves_packets and config.lanes > 1]
    for loop in loops:
        if not may_move_packets(kernel, loop):
            raise make_mismatch_error(
                f"loop {loop.info.id} of kernel '{kernel.name}' cannot have moves_packets"
            )
    return _ChannelWidening(context, loops).run(kernel) if loops else kernel
