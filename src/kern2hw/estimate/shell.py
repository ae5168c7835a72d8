"""Estimates the shell, the link and the profiler. The constants were fitted to routed designs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kern2hw.ecp5.resources import Resources
from kern2hw.ecp5.storage import choose_fifo_storage, choose_ram_storage, compute_fifo_capacity
from kern2hw.errors import UNKNOWN_LOCATION
from kern2hw.estimate.usage import ResourceUsage, UsageKind
from kern2hw.ir.opcodes import CHANNEL, MEMORY, Opcode
from kern2hw.ir.ops import get_all_operands, walk_ops
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.register_map import PROFILE_BITS
from kern2hw.schedule.blocks import KernelPlan, Mode
from kern2hw.schedule.plan import DesignPlan
from kern2hw.schedule.values import count_bits

SHELL_RESOURCES = Resources(lut4=1130, ff=1350, bram=1)  # the UART link, the copy engine and the log
_LINK_ENDPOINTS = {  # beside the UART, with the arbiter
    "pcie": Resources(lut4=5200, ff=2700, bram=10),
    "ethernet": Resources(lut4=1650, ff=1500, bram=8),
}
_PER_KERNEL = Resources(lut4=25, ff=25)
_PROFILED_SITE = Resources(lut4=500, ff=430)
_COUNTERS = {"kernel": 2, "access": 10, "call": 6, "loop": 8}


def estimate_shell_usage(plan: DesignPlan) -> Iterator[ResourceUsage]:
    kernels, link = plan.kernels, plan.options.link
    registers = Resources(ff=sum(map(_count_argument_bits, kernels))) + _PER_KERNEL * len(kernels)
    yield ResourceUsage(UsageKind.SHELL, UNKNOWN_LOCATION, SHELL_RESOURCES + registers)
    if plan.options.profile:
        yield ResourceUsage(UsageKind.PROFILER, UNKNOWN_LOCATION, _estimate_profiler(kernels))
    if link in _LINK_ENDPOINTS:
        yield ResourceUsage(UsageKind.LINK_ENDPOINT, UNKNOWN_LOCATION, _LINK_ENDPOINTS[link], link)


def _count_argument_bits(plan: KernelPlan) -> int:
    leaves = {
        arg
        for op in walk_ops(plan.kernel.body)
        for arg in get_all_operands(op)
        if arg.opcode is Opcode.LAUNCH
    }
    widths = {leaf.launch_field: leaf.width for leaf in sorted(leaves, key=lambda leaf: leaf.width)}
    return 0 if plan.kernel.attributes.autorun else sum(widths.values())


def _estimate_profiler(kernels: Sequence[KernelPlan]) -> Resources:
    sites, area, nested = Counter(kernel=len(kernels)), Resources(), 0
    for block in (block for kernel in kernels for block in kernel.top.walk_blocks()):
        once = block.mode is Mode.ONCE
        nested += len(block.inner) * (not once)  # each has one counter more
        for segment in block.segments:
            in_flight = (
                1
                if block.holds_values
                else compute_fifo_capacity(count_bits(segment.live_out), segment.depth)
            )
            for op in segment.variable_latency_ops:
                sites[
                    kind := "access" if op.opcode in MEMORY else "call" if op.opcode in CHANNEL else "loop"
                ] += 1
                timestamp_fifo = choose_fifo_storage(24 if kind == "access" else 40, in_flight + 3)
                area += _PROFILED_SITE + Resources(bram=timestamp_fifo.resources.bram)
    counters = nested + sum(_COUNTERS[kind] * count for kind, count in sites.items())
    return area + choose_ram_storage(PROFILE_BITS, ceil_power_of_two(counters)).resources * 2
