"""The interfaces between a kernel's pipelines and the system around them."""

from dataclasses import dataclass, field

from amaranth.hdl import Signal, Value
from amaranth.lib import data, stream

from kern2hw.errors import Location
from kern2hw.ir.attributes import Channel, FaultSite, LaunchField

ATOMIC_OPERATIONS = ("add", "sub", "xchg", "cmpxchg", "smin", "smax", "umin", "umax", "and", "or", "xor")


@dataclass(eq=False)
class MemoryPort:
    """One global access in a kernel. Every request gets one response, in order.

    Addresses are byte offsets into global memory, and multiples of `size`. A store's response is empty, and
    means that the store is visible to every later load on any port. The kernel's `request.valid` depends on
    `request.ready`, and its `response.ready` on `response.valid`, so the memory system must drive
    `request.ready` and the response directly from registers. A stalled response must never block another
    port.
    """

    kind: str  # "load", "store" or "atomic"
    size: int  # bytes: a power of two up to 64, and 4 or 8 for an atomic
    pattern: str  # "stream" if mostly sequential, "poll" for an atomic spin loop, else "gather"
    rate: float  # expected requests per cycle at full throughput; near 0 outside inner loops
    location: Location
    address_bits: int
    operation: str | None = None  # one of ATOMIC_OPERATIONS
    outstanding: int = 16  # requests that the kernel can keep in flight
    lanes: int = 1  # above 1, a store's `mask` says which equal parts of `data` to write
    in_fallback: bool = False  # it is never active together with the ports of the kernel's fast version
    request: stream.Interface = field(init=False)  # address; data unless a load; expected for cmpxchg
    response: stream.Interface = field(init=False)

    def __post_init__(self) -> None:
        bits = 8 * self.size
        layout = {
            "address": self.address_bits,
            "data": 0 if self.kind == "load" else bits,
            "expected": bits if self.operation == "cmpxchg" else 0,
            "mask": self.lanes if self.lanes > 1 else 0,
        }
        name = f"{self.kind}_line{self.location.line}"
        self.request = stream.Signature(data.StructLayout(layout)).create(path=(name, "request"))
        self.response = stream.Signature(0 if self.kind == "store" else bits).create(path=(name, "response"))


@dataclass(eq=False)
class Meter:
    """The signals through which the profiler observes one port of global memory."""

    transfer_bytes: int
    transfer: Signal = field(default_factory=Signal)  # `transfer_bytes` move to or from the RAM or chip
    busy: Signal = field(default_factory=Signal)  # the shared resource is serving any port


@dataclass(eq=False)
class ChannelSite:
    """One channel call. `waiting` is high while it is blocked, or while its latest poll has failed."""

    channel: Channel
    writes: bool
    blocking: bool
    location: Location
    waiting: Signal


@dataclass(eq=False)
class KernelPorts:
    """A kernel's interface to the system. The domain's reset aborts a launch and clears a fault.

    start, done     One-cycle pulses. After `done` all stores are visible, and `start` may pulse again.
    inputs          Launch values, stable from `start` to `done`. Only those the kernel needs are present;
                    a signal narrower than its value takes the low bits.
    fault           0, or 1 + the index in `fault_sites` of the launch's first fault; cleared by `start`.
    progress        High in a cycle that makes progress or awaits global memory. Once it has been low for
                    `quiescence_cycles`, only a channel with a `waiting` site can unblock the kernel.
    stop            Precedes a reset. Each cache that may hold stores writes them back, accepts no more, and
                    raises one of `stopped_flags`.
    reads, writes   One stream per channel used. The channel must drive its side from registers.
    """

    name: str
    start: Signal
    done: Signal
    inputs: dict[LaunchField, Signal]
    fault: Signal
    fault_sites: list[FaultSite]
    progress: Signal
    quiescence_cycles: int
    stop: Signal
    stopped_flags: list[Value]
    channel_sites: list[ChannelSite]
    reads: dict[Channel, stream.Interface]
    writes: dict[Channel, stream.Interface]
    memory_ports: list[MemoryPort]
