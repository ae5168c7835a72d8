"""Warns about channels whose writer and reader provably transfer different numbers of items."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from kern2hw.analysis.trip_count import compute_constant_trip_count
from kern2hw.errors import Diagnostic, make_note, make_warning
from kern2hw.ir.attributes import Channel
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Op, walk_ops
from kern2hw.ir.program import Kernel, Module
from kern2hw.ir.traits import is_ndrange
from kern2hw.lint.conditions import walk_with_loops


class _TransferCount(NamedTuple):
    """`items` transfers per execution of `context`: the non-constant conditions and loops around `call`."""

    kernel: str
    call: Op
    items: int
    context: frozenset[object]


def _count_transfers(kernel: Kernel) -> Iterator[tuple[Channel, Op, _TransferCount | None]]:
    kernel_context: list[object] = [kernel] if kernel.attributes.autorun or is_ndrange(kernel) else []
    for op, loops in walk_with_loops(kernel.body):
        if op.opcode not in CHANNEL:
            continue
        index, channels = op.channel_index.constant, op.channel_call.channels
        if index is None or index >= len(channels) or not op.channel_call.blocking:
            yield from ((channel, op, None) for channel in channels)
            continue
        trip_counts = {loop: compute_constant_trip_count(loop) for loop in loops}
        unknown: list[Op] = [loop for loop in loops if not trip_counts[loop]]
        unknown += [inner.predicate for inner in (*loops, op) if inner.predicate.opcode is not Opcode.CONST]
        context = frozenset([*kernel_context, *unknown])
        yield (
            channels[index],
            op,
            _TransferCount(kernel.name, op, prod(filter(None, trip_counts.values())), context),
        )


def _sum_transfers(calls: list[_TransferCount | None]) -> _TransferCount | None:
    known = [call for call in calls if call]
    if len(known) < len(calls) or len({call.context for call in known}) != 1:
        return None
    return known[0]._replace(items=sum(call.items for call in known))


def check_channel_counts(module: Module) -> Iterator[Diagnostic]:
    """Compare constant totals, or else the transfer ratios of two channels between the same kernels."""
    calls = defaultdict(list)
    for kernel in module.kernels:
        if any(op.opcode in CHANNEL for op in walk_ops(kernel.body)):
            for channel, op, transfers in _count_transfers(kernel):
                calls[channel, op.opcode].append(transfers)
    by_endpoints = defaultdict(list)
    for channel in module.channels:
        writes, reads = (
            _sum_transfers(calls[channel, kind]) for kind in (Opcode.CHANNEL_WRITE, Opcode.CHANNEL_READ)
        )
        if not writes or not reads:
            continue
        if writes.context or reads.context:
            by_endpoints[writes.kernel, writes.context, reads.kernel, reads.context].append(
                (channel, writes, reads)
            )
        elif writes.items != reads.items:
            yield make_warning(
                f"the counts on channel '{channel.name}' differ: each launch of '{reads.kernel}' reads "
                f"{reads.items}, but each launch of '{writes.kernel}' writes {writes.items}",
                reads.call.location,
                make_note("it is written here", writes.call.location),
            )
    for channels in by_endpoints.values():
        for (first, writes, reads), (other, other_writes, other_reads) in itertools.pairwise(channels):
            if writes.items * other_reads.items != other_writes.items * reads.items:
                yield make_warning(
                    f"the counts on channels '{first.name}' and '{other.name}' cannot both match: "
                    f"'{reads.kernel}' reads them in the ratio {reads.items}:{other_reads.items}, "
                    f"but '{writes.kernel}' writes them in the ratio {writes.items}:{other_writes.items}",
                    other_reads.call.location,
                    make_note(f"'{other.name}' is written here", other_writes.call.location),
                )
