"""Sizes the buffers with which `io` channels and `printf` cover the round trip of a fast link."""

from collections.abc import Iterator, Mapping

from kern2hw.boards import Board
from kern2hw.ecp5.resources import Resources
from kern2hw.ecp5.storage import choose_ram_storage, choose_ring_storage
from kern2hw.estimate.usage import ResourceUsage, UsageKind, sum_resources
from kern2hw.ir.attributes import Channel
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.schedule.blocks import HOST_DEPTH
from kern2hw.schedule.plan import DesignPlan

# What each interface carries in a round trip of about 250 µs, with the frames on the wire.
_MAX_BUFFER_BYTES = {"rgmii": 32 << 10, "rmii": 8 << 10, "pcie": 32 << 10}
_MAX_PRINTF_BYTES = 8 << 10  # the host formats calls more slowly than a link delivers them
_MIN_BUFFER_BYTES = 2 << 10
_SPARE_BLOCKS = 2  # for the error of the estimate


def choose_host_buffers(plan: DesignPlan, board: Board, used_blocks: int) -> dict[Channel, int]:
    """Return the bytes of each host channel's buffer. They take only the block RAM that is otherwise free."""
    link = plan.options.link
    max_bytes = _MAX_BUFFER_BYTES.get(
        board.ethernet.interface if board.ethernet and link == "ethernet" else link, 0
    )
    channels = [c for c in plan.channels if c.io and plan.options.io.keys().isdisjoint((c.io, c.name))]
    while max_bytes >= _MIN_BUFFER_BYTES:
        sizes = {
            channel: max(
                min(max_bytes, _MAX_PRINTF_BYTES) if channel in plan.printf_formats else max_bytes,
                ceil_power_of_two(max(channel.depth, HOST_DEPTH)) * ceil_power_of_two(channel.type.size),
            )
            for channel in channels
        }
        if used_blocks + sum_resources(estimate_host_buffers(sizes)).bram + _SPARE_BLOCKS <= board.part.bram:
            return sizes
        max_bytes //= 2
    return {}


def estimate_host_buffers(sizes: Mapping[Channel, int]) -> Iterator[ResourceUsage]:
    """Estimate what each buffer adds to the channel's own storage, which it replaces."""
    for channel, size in sizes.items():
        replaced = choose_ring_storage(channel.width, ceil_power_of_two(channel.depth)).resources.bram
        blocks = choose_ram_storage(32, size // 4, "block RAM").resources.bram
        resources = Resources(lut4=120, ff=130, bram=max(blocks - replaced, 0))
        yield ResourceUsage(UsageKind.HOST_BUFFER, channel.location, resources, channel.name)
