"""The shape of channels that carry packets: see `passes/lowering/channel_packets.py`."""

from kern2hw.ecp5.storage import LUT_RAM_DEPTH
from kern2hw.ir.attributes import Channel
from kern2hw.ir.opcodes import CHANNEL
from kern2hw.ir.ops import Op, walk_ops
from kern2hw.schedule.blocks import Block, KernelPlan

_BACKLOG_MARGIN = 6  # the call's requests, and the age of the count and of the decision that it leads to


def get_packet_bits(channel: Channel, lanes: int) -> int:
    """Return the width of an entry of the FIFO. A packet has its items, and then one mask bit for each."""
    return (channel.width + 1) * lanes if lanes > 1 else channel.width


def get_packet_depth(depth: int, lanes: int) -> int:
    """Return the entries for `depth` items. Each may hold one item, and a reader may wait for `lanes`."""
    return max(depth + lanes, LUT_RAM_DEPTH) if lanes > 1 else depth


def list_calls(plan: KernelPlan) -> list[Op]:
    return [op for op in walk_ops(plan.kernel.body) if op.opcode in CHANNEL]


def compute_min_backlog(block: Block, channel: Channel) -> int:
    """Return the whole packets that suffice for the iterations of `block` in flight, and for the next."""
    count = _BACKLOG_MARGIN
    for segment in block.segments:
        count += segment.length + (segment.skid is not None)
        calls = (op for op in segment.variable_latency_ops if op.opcode in CHANNEL)
        if any(call.channel_call.channels[0] is channel for call in calls):
            break
        count += 2 * segment.depth  # a FIFO may hold more than its depth
    return count
