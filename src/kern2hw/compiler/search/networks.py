"""Rate matching: how slow each kernel of a channel network may be without slowing the network."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kern2hw.analysis.trip_count import estimate_trip_count
from kern2hw.ir.attributes import Channel
from kern2hw.ir.opcodes import CHANNEL
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.program import Kernel


class _Traffic(NamedTuple):
    """Bounds on the items that one launch of a kernel moves through a channel."""

    low: float = 0
    high: float = 0


def _count_items(
    body: Sequence[Op], runs: _Traffic, traffic: dict[Channel, _Traffic], depth: int = 0
) -> None:
    for op in body:
        if isinstance(op, Loop):  # its predicate is taken to be the entry test
            trips = estimate_trip_count(op, is_outermost=not depth)
            is_known = not depth or bool(op.trip_count and op.trip_count.constant)
            _count_items(
                op.body, _Traffic(runs.low * trips * is_known, runs.high * trips), traffic, depth + 1
            )
        elif op.opcode in CHANNEL:
            is_certain = op.predicate.constant == 1 and op.channel_call.blocking
            low, high = traffic.get(op.channel_call.channels[0], _Traffic())
            traffic[op.channel_call.channels[0]] = _Traffic(low + runs.low * is_certain, high + runs.high)


def compute_cycle_allowances(kernels: Sequence[Kernel], cycles: Sequence[float]) -> list[float]:
    """Return the cycles that each kernel may take, if none can take fewer than its entry of `cycles`.

    A kernel that needs N cycles per item of a channel leaves N cycles per item to the other end.
    """
    traffic = [dict[Channel, _Traffic]() for _ in kernels]
    ends: dict[Channel, list[int]] = defaultdict(list)
    for k, kernel in enumerate(kernels):
        _count_items(kernel.body, _Traffic(1, 1), traffic[k])
        for channel in traffic[k]:
            ends[channel].append(k)
    allowances = list(cycles)
    for origin in range(len(kernels)):  # along paths without cycles, which would amplify estimation errors
        reached = {origin: cycles[origin]}
        for k in (pending := [origin]):
            for channel, items in traffic[k].items():
                for peer in (peer for peer in ends[channel] if peer not in reached):
                    reached[peer] = reached[k] / items.high * traffic[peer][channel].low
                    allowances[peer] = max(allowances[peer], reached[peer])
                    pending.append(peer)
    return allowances
