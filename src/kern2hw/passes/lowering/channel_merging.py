"""Merges calls on one channel endpoint that are in mutually exclusive branches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kern2hw.analysis.dataflow import FreeValues
from kern2hw.analysis.predicates import are_exclusive, list_conjuncts
from kern2hw.ir.opcodes import CHANNEL, EFFECTS, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.simplify import Pass


def find_successors(calls: Sequence[Op], ops: Sequence[Op], free_values: FreeValues) -> list[Op]:
    """Return the `ops` that must stay after `calls`, for their operands or for the order of effects."""
    values, predicates = set(calls), {call.predicate for call in calls}
    for op in ops:
        is_ordered = op.opcode in EFFECTS and not all(are_exclusive(p, op.predicate) for p in predicates)
        if is_ordered or not values.isdisjoint(free_values.get_operands(op)):
            values.add(op)
            predicates.update([op.predicate] if op.opcode in EFFECTS else ())
    return [op for op in ops if op in values]


def _group_calls(body: Sequence[Op], calls: Sequence[Op], groups: dict[Op, list[Op]]) -> list[Op]:
    """Group exclusive `calls`, which are on one endpoint. Return `body` with each group made adjacent."""
    order, group, free_values = list(body), [calls[0]], FreeValues()
    for call in calls[1:]:
        successors = {call: None}
        if call.channel_call == group[0].channel_call and are_exclusive(group[-1].predicate, call.predicate):
            start, stop = order.index(group[0]), order.index(call) + 1
            between = order[start + len(group) : stop]
            successors = dict.fromkeys(find_successors(group, between, free_values))
        if call in successors:
            group = [call]
            continue
        group.append(call)
        groups.update(dict.fromkeys(group, group))
        order[start:stop] = [*(op for op in between[:-1] if op not in successors), *group, *successors]
    return order


def _group_one_endpoint(body: Sequence[Op], groups: dict[Op, list[Op]]) -> Sequence[Op]:
    """Group the calls of the first endpoint that allows it. Moving those of another could split a group."""
    endpoints: dict[object, list[Op]] = defaultdict(list)
    for call in (op for op in body if op.opcode in CHANNEL):
        endpoints[call.opcode, call.channel_call.channels].append(call)
    for calls in (calls for calls in endpoints.values() if len(calls) > 1):
        order = _group_calls(body, calls, groups)
        if any(call in groups for call in calls):
            return order
    return body


class _ChannelMerging(Pass):
    def __init__(self, groups: dict[Op, list[Op]], orders: dict[int, Sequence[Op]]) -> None:
        super().__init__()
        self.groups, self.orders = groups, orders

    def copy_body(self, body: Iterable[Op]) -> None:
        super().copy_body(self.orders.get(id(body), body))

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        group = self.groups.get(op)
        if not group:
            return super().rewrite_op(op, args)
        if op is not group[0]:
            return self[group[0]]
        b = self.builder
        *faster_calls, slowest = sorted(
            (self[call.predicate] for call in group), key=lambda p: len(list_conjuncts(p))
        )
        args[0] = b.all_of(self.predicate, b.any_of(b.any_of(*faster_calls), slowest))
        for call in group[1:] if op.opcode is Opcode.CHANNEL_WRITE else ():
            args[-1] = b.select(self[call.predicate], self[call.payload], args[-1])
        return super().rewrite_op(op, args)


def merge_channel_calls(kernel: Kernel) -> Kernel:
    """Merge exclusive calls. Separate ones could be in different segments, and then wait for each other.

    if (c) write(out, x); else write(out, y);   ->   write(out, c ? x : y);

    Before:
        kernel k(%x:32, %y:32) checked
          @out = channel
          %c:1 = ult %x, %y
          channel_write 0:1, %x if %c {ChannelCall(channels=[@out])}
          %d:1 = not %c
          channel_write 0:1, %y if %d {ChannelCall(channels=[@out])}
    After:
        kernel k(%x:32, %y:32)
          @out = channel
          %c:1 = ult %x, %y
          %0:32 = select %c, %x, %y
          channel_write 0:1, %0 {ChannelCall(channels=[@out])}
    """
    while True:
        groups: dict[Op, list[Op]] = {}
        bodies = [op.body for op in walk_ops(kernel.body) if isinstance(op, Loop)] + [kernel.body]
        orders = {id(body): _group_one_endpoint(body, groups) for body in bodies}
        if not groups:
            return kernel
        kernel = _ChannelMerging(groups, orders).run(kernel)
