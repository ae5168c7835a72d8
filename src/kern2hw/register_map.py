"""Register addresses on the host bus. A `.k2h` serializes the map, and the host needs nothing else to
drive a board.

Reads and writes have separate address spaces below `MEMORY_BASE`. Reads have no side effects.
`field(name=KEY)` gives a field's key in `registers.json`. A new field needs a default, for older files.
"""

import hashlib
from copy import replace
from typing import Annotated

from msgspec import Meta, Struct, field

from kern2hw.errors import UNKNOWN_LOCATION, Location
from kern2hw.ir.attributes import FaultSite, PrintFormat
from kern2hw.serialization import encode_json

DESIGN_ID, DESIGN_ID_BYTES = 0x00, 8  # read

# Write-only. The first three stall the bus for the number of cycles written.
WAIT = 0x00  # ends early on `service_request`; if any unit is then busy, later writes are dropped
WATCH = 0x04  # first clears each kernel's `progress`
RESET = 0x08  # stops the kernels and empties the channels and the log
RESUME = 0x0C  # re-enables writes, and clears the unit-finished flag
DMA_COMMIT = 0x10  # the copy engine's job is complete, so it reports done when it is next idle
SNAPSHOT = 0x14  # with a profiler: captures the totals, and clears them if bit 0 is set
ENGINE = 0x20  # the registers of `global_memory.commands`
FIRST_WRITABLE = 0x40

# Each word that is written to an input window goes to that channel's buffer, whatever its offset. Items of
# one or two bytes share a word, and two address bits give the number of unused items at its end.
INPUT_WINDOWS, INPUT_WINDOW_BYTES = 1 << 30, 1 << 18
INPUT_PADDING_SHIFT, INPUT_INDEX_SHIFT = 18, 20

DISCARD_OUTPUT = 1 << 31  # in RESET's data: no host will read the output rings, so drop their items

TIMER_BITS = 24
COUNTER_BITS = 64
PROFILE_BITS = 48

NonNegative = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(gt=0)]


class Field(Struct, frozen=True):
    """A bit field. `bit` counts from the least significant bit of address 0."""

    bit: NonNegative
    width: NonNegative

    @property
    def address(self) -> int:
        return self.bit // 32 * 4

    def extract_value(self, bits: int) -> int:
        return bits >> self.bit & ((1 << self.width) - 1)


class Ring(Struct, frozen=True):
    """A ring buffer that the design writes. `written` counts entries modulo `2 * depth`."""

    address: NonNegative
    depth: Positive
    stride: Positive  # bytes from one entry to the next
    written: Field


class Input(Struct, frozen=True):
    """A `LaunchField` and its bit field in the kernel's argument registers."""

    name: str
    position: int
    field: Field


class Site(Struct, frozen=True):
    channel: str
    writes: bool
    blocking: bool
    location: Location
    waiting: Field


class KernelRegisters(Struct, frozen=True):
    name: str
    unit: int | None  # its bit in `start` and in the log; an autorun kernel has none
    arguments: Field
    inputs: tuple[Input, ...]  # counted from the start of `arguments`
    progress: Field = field(name="moved")  # set if the kernel has advanced since WATCH
    fault: Field
    fault_sites: tuple[FaultSite, ...]
    sites: tuple[Site, ...]


class ChannelRegisters(Struct, frozen=True):
    """A channel FIFO. A host input has a `window_address`, or an `item` whose last word pushes the item."""

    name: str
    capacity: int
    writer: str | None
    reader: str | None
    level: Field
    item: Field | None = None
    # Written: raise `service_request` whenever the FIFO is empty.
    request_on_empty: Field | None = field(default=None, name="hungry")
    exposed: bool = False  # connected to a stream port or to pins
    overruns: Field | None = None  # at its pins, since power-up
    window_address: NonNegative = 0
    item_bytes: NonNegative = 0  # with a window

    @property
    def is_host_input(self) -> bool:
        return bool(self.item or self.window_address)


class OutputRegisters(Struct, frozen=True):
    """A channel that the host drains: an `io` channel, or with `formats` a kernel's printf calls."""

    name: str
    writer: str
    item_bytes: int
    ring: Ring
    read_index: Field = field(name="taken")  # written by the host, and counted like `ring.written`
    formats: tuple[PrintFormat, ...] = ()


class ProfiledSite(Struct, frozen=True):
    """A whole kernel, or one of its loops, global accesses or channel calls."""

    kernel: str
    kind: str  # "kernel", or as in `SiteProfile`
    subject: str
    location: Location
    capacity: int = 0
    ii: int = 1  # of the loop that it is, or else is in
    limit: str = ""  # the bottleneck that raises a loop's `ii` above 1
    dependency: str = ""  # the dependence that can stall later iterations
    part_bytes: int = 0  # bytes per count of "parts"; the next field, of "transfers"
    transfer_bytes: int = 0
    rows: tuple[tuple[str, int], ...] = ()  # of its counters, by name


class ProfileRegisters(Struct, frozen=True):
    address: int
    stride: int  # bytes from one row to the next
    rows: int
    snapshot_cycles: int = field(name="settle")  # from SNAPSHOT until all rows are valid
    sites: tuple[ProfiledSite, ...]


class ExpressionNode(Struct, frozen=True, array_like=True):
    """An IR operation on earlier nodes. `number` is its attribute, or the position of the launch `field`."""

    opcode: str
    width: NonNegative
    operands: tuple[NonNegative, ...]
    hex_number: Annotated[str, Meta(pattern="^-?[0-9a-f]+$")]  # MessagePack's integers end at 64 bits
    field: str

    @property
    def number(self) -> int:
        return int(self.hex_number, 16)


class LaunchCondition(Struct, frozen=True):
    """A launch of `kernel` runs its fallback unless the last of `nodes` is 1."""

    kernel: str
    text: str
    nodes: tuple[ExpressionNode, ...]


class RegisterMap(Struct, frozen=True):
    """A unit is something that the host starts: the copy engine is unit 0, and kernels follow.

    Each cycle in which units start or finish adds an entry to `log`: the cycle counter, a bit for each unit
    that started, and a bit for each that finished.
    """

    design_id: str  # hexadecimal
    memory_bytes: int
    units: int
    start: Field  # written
    busy: Field
    faulted: Field
    log: Ring
    poll_bytes: int  # from address 0; covers `faulted`, each `written` and the host inputs' levels
    status_bytes: int  # from address 0; covers all readable fields
    quiescence_cycles: int = field(name="settle")  # of WATCH, after which no `progress` means blocked
    kernels: tuple[KernelRegisters, ...]
    channels: tuple[ChannelRegisters, ...]
    outputs: tuple[OutputRegisters, ...]
    profile: ProfileRegisters | None = None
    preconditions: tuple[LaunchCondition, ...] = ()


def compute_input_stride(item_bytes: int) -> int:
    """Return the bytes that an item takes in an input window."""
    return item_bytes if item_bytes <= 2 else -(-item_bytes // 4) * 4


def compute_design_id(fingerprint: str, register_map: RegisterMap) -> str:
    """Hash `fingerprint` and the stored form of `register_map`, without the parts that name source files."""
    kernels = tuple(
        replace(
            kernel,
            fault_sites=tuple(replace(site, location=UNKNOWN_LOCATION) for site in kernel.fault_sites),
            sites=tuple(replace(site, location=UNKNOWN_LOCATION) for site in kernel.sites),
        )
        for kernel in register_map.kernels
    )
    stored = encode_json(
        [fingerprint, replace(register_map, kernels=kernels, profile=None, preconditions=())]
    )
    return hashlib.sha256(stored).digest()[:DESIGN_ID_BYTES].hex()
