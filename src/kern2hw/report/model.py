"""The report as typed records. Serialized, they are `report.json`, which docs/formats.md describes."""

from typing import Literal, TypedDict

from msgspec import Struct, field

from kern2hw.ecp5.resources import Resources
from kern2hw.errors import Location
from kern2hw.estimate.nests import Tiling
from kern2hw.ir.attributes import LoopKind, LoopRole
from kern2hw.schedule.bottlenecks import Bottleneck
from kern2hw.schedule.summary import MemoryGeometry

type ActivityKind = Literal["logic", "multiply", "array", "global", "channel", "loop", "limit"]


class Record(Struct, frozen=True, kw_only=True):
    pass


class Located(Record, frozen=True, kw_only=True):
    """An entry of a source line. Both fields are None if it has none."""

    file: str | None
    line: int | None


class LocationFields(TypedDict):
    file: str | None
    line: int | None


def get_location_fields(location: Location) -> LocationFields:
    """Return the keyword arguments of a `Located` record."""
    return {"file": location.file if location.line else None, "line": location.line or None}


class Described(Located, frozen=True, kw_only=True):
    description: str = field(name="what")


class Consumer(Described, frozen=True, kw_only=True):
    resources: Resources


class KernelEntry(Located, frozen=True, kw_only=True):
    name: str
    autorun: bool
    cycles: str = ""  # the estimate, as `check` prints it


class ScheduleRow(Described, frozen=True, kw_only=True):
    kind: ActivityKind
    operations: int
    spans: list[list[int]]  # each is [first cycle, cycles]


class LoopEntry(Located, frozen=True, kw_only=True):
    kernel: str
    id: int
    kind: LoopKind = field(name="role")
    role: LoopRole | None = field(name="generated", default=None)
    ii: int
    latency: int
    bottleneck: Bottleneck | None
    bottleneck_text: str = field(name="limit")
    remedy: str
    remarks: list[str]
    interleaved: int
    lanes: int
    nesting: int
    innermost: bool
    schedule: list[ScheduleRow]


class NestEntry(Located, frozen=True, kw_only=True):
    kernel: str
    summary: str
    tiling: Tiling | None


class ReplicationEntry(Record, frozen=True, kw_only=True):
    count: int
    reason: str
    option: str = field(name="knob")


class ArrayAccessEntry(Located, frozen=True, kw_only=True):
    kind: str  # "load" or "store"
    count: int
    banks: int
    contended: bool


class MemoryEntry(Located, frozen=True, kw_only=True):
    kernel: str
    name: str
    requested_bytes: int
    implemented_bytes: int
    storage: str
    banks: int
    copies: list[ReplicationEntry]
    bram: int
    geometry: MemoryGeometry | None
    accesses: list[ArrayAccessEntry]


class FifoEntry(Record, frozen=True, kw_only=True):
    name: str
    writer: str | None
    reader: str | None
    capacity: int


class ChannelEntry(Located, frozen=True, kw_only=True):
    name: str
    type: str
    depth: int
    io: str | None


class AccessEntry(Located, frozen=True, kw_only=True):
    """The global accesses or channel calls of one kind on one line."""

    kernel: str
    kind: str  # "load", "store" or "atomic"; for a channel "read" or "write"
    subject: str
    size: int = field(name="bytes")
    pattern: str
    count: int


class PathPart(Described, frozen=True, kw_only=True):
    """Successive cells of the critical path that have the same origin."""

    logic_ns: float
    routing_ns: float
    cells: list[str]


class CriticalPath(Record, frozen=True, kw_only=True):
    parts: list[PathPart]
    operations: list[Described]  # empty unless the path runs from one value of a pipeline to another


class DiagnosticEntry(Located, frozen=True, kw_only=True):
    message: str


class SourceFile(Record, frozen=True, kw_only=True):
    file: str
    lines: list[tuple[int, str]]


class ProfileBottleneck(Located, frozen=True, kw_only=True):
    cause: str
    kernel: str
    explanation: str
    max_outstanding: int | None


class SiteEntry(Described, frozen=True, kw_only=True):
    """A `host.profile.SiteProfile`, merged over the unrolled instances of its operation."""

    kernel: str
    kind: str
    subject: str
    count: int
    active: int
    stalled: int
    mean_latency: float
    worst_latency: int
    high_water: int
    capacity: int
    useful_bytes: int
    moved_bytes: int


class KernelProfileEntry(Record, frozen=True, kw_only=True):
    name: str
    launches: int
    cycles: int
    sites: list[SiteEntry]
    bottleneck: ProfileBottleneck | None


class ProfileEntry(Record, frozen=True, kw_only=True):
    bottleneck: ProfileBottleneck | None
    kernels: list[KernelProfileEntry]


class Report(Record, frozen=True, kw_only=True):
    name: str
    version: str
    design_id: str | None = None
    board: str
    memory: str
    clock_mhz: float
    fmax_mhz: float | None = None
    memory_clock_mhz: float | None = None
    estimated: bool = True
    resources: Resources
    kernel_resources: Resources
    estimated_resources: Resources
    estimated_kernel_resources: Resources
    available: Resources
    critical_path: list[str] = []
    timing: CriticalPath | None = None
    kernels: list[KernelEntry]
    nests: list[NestEntry] = []
    loops: list[LoopEntry]
    memories: list[MemoryEntry]
    channels: list[FifoEntry] = []
    declared_channels: list[ChannelEntry]
    accesses: list[AccessEntry]
    consumers: list[Consumer]
    warnings: list[str]
    diagnostics: list[DiagnosticEntry]  # the location and the message of each of `warnings`
    profile: ProfileEntry | None = None
    sources: list[SourceFile]
