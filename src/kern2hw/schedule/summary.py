"""The records that summarize a plan for `check` and the reports."""

from dataclasses import dataclass
from enum import Enum, auto

from kern2hw.errors import Location
from kern2hw.ir.attributes import LoopKind, LoopRole
from kern2hw.ir.opcodes import Opcode
from kern2hw.schedule.bottlenecks import Bottleneck


@dataclass(frozen=True)
class LoopSummary:
    kernel: str
    location: Location
    id: int  # its key in `KernelConfig.loops`
    kind: LoopKind
    ii: int  # cycles between iterations when nothing stalls
    latency: int  # cycles through one iteration, inner loops counted once
    bottleneck: Bottleneck | None  # None at II 1
    interleaved: int = 1  # invocations in flight at once
    lanes: int = 1
    role: LoopRole | None = None


class ReplicationCause(Enum):
    """What each copy of a memory is for."""

    WORK_ITEMS = auto()
    WORK_GROUPS = auto()
    ITERATIONS = auto()
    READ_PORTS = auto()
    LANES = auto()
    INTERLEAVING = auto()
    REQUESTS = auto()
    # One for each `TilePurpose`:
    OPERANDS = auto()
    RESULTS = auto()
    PARTIAL_RESULTS = auto()
    ACCUMULATORS = auto()
    TRANSPOSITION = auto()
    WINDOW = auto()
    CACHE = auto()
    FALLBACK = auto()


@dataclass(frozen=True)
class Replication:
    count: int
    cause: ReplicationCause


@dataclass(frozen=True)
class ArrayAccess:
    """The loads, or the stores, of an on-chip array on one source line."""

    location: Location
    opcode: Opcode
    count: int
    banks: int  # the maximum number of banks that one access can address
    contended: bool  # it shares a port with another part of the kernel, and so may stall


@dataclass(frozen=True)
class MemoryGeometry:
    """The RAMs of one instance of an array: `replicas` of each bank, of `depth` words."""

    depth: int
    word_bits: int
    replicas: int
    bank_bits: tuple[int, ...]  # of the word address


@dataclass(frozen=True)
class MemorySummary:
    kernel: str
    name: str
    location: Location
    requested_bytes: int
    implemented_bytes: int
    storage: str  # "registers", "LUT RAM", "block RAM" or "logic"
    banks: int
    copies: tuple[Replication, ...]
    bram: int
    geometry: MemoryGeometry | None = None  # None unless it is an array in RAM
    accesses: tuple[ArrayAccess, ...] = ()
