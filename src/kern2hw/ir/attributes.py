"""The attributes of operations that hold no operations: types, objects, channels, loops and accesses."""

from dataclasses import dataclass
from enum import Enum, Flag, StrEnum, auto
from typing import NamedTuple

from kern2hw.errors import UNKNOWN_LOCATION, Location

KERNEL_LOOP_ID = 0  # of the implicit loop around a kernel's body: see `LoopInfo`


class Extension:
    """Base class of data that a later package attaches to the IR, and reads through its own accessor."""

    __slots__ = ()


class Space(Enum):
    PRIVATE = "private"
    LOCAL = "local"
    GLOBAL = "global"
    CONSTANT = "constant"


class Fence(Flag):
    LOCAL = auto()
    GLOBAL = auto()
    CHANNEL = auto()


@dataclass(frozen=True)
class DataType:
    """A C type as the host sees it: a scalar or vector, an array, a struct or a union."""

    name: str
    size: int  # bytes, with padding
    scalar: str | None = None  # NumPy code of a scalar or of a vector's element, such as "i4" or "f8"
    bits: int | None = None  # of an integer narrower than its storage
    count: int = 1  # lanes of a vector, elements of an array
    element: DataType | None = None  # of an array
    fields: tuple[tuple[str, int, DataType], ...] = ()  # name, byte offset, type


class ArrayPartition(NamedTuple):
    """Xilinx's `xcl_array_partition` on one dimension, which has `length` indexes `stride` bytes apart."""

    kind: str  # "cyclic": the bank is index % factor; "block": it is index // ceil(length / factor)
    factor: int  # the number of banks; a complete partition is cyclic with a factor of `length`
    length: int
    stride: int


class TilePurpose(Enum):
    """Why loop tiling added an array."""

    OPERANDS = auto()
    RESULTS = auto()
    PARTIAL_RESULTS = auto()
    ACCUMULATORS = auto()
    TRANSPOSITION = auto()
    WINDOW = auto()


@dataclass(frozen=True)
class MemoryHints:
    """Intel's and Xilinx's memory attributes."""

    storage: str | None = None  # "register", "memory" (any RAM), "lut" or "block"
    numbanks: int | None = None
    bankwidth: int | None = None  # bytes
    bank_bits: tuple[int, ...] = ()  # of the word address
    max_replicates: int | None = None
    private_copies: int | None = None
    pump: int | None = None
    max_outstanding: int | None = None  # a kern2hw extension, on a buffer: requests in flight per access
    partitions: tuple[ArrayPartition, ...] = ()
    purpose: TilePurpose | None = None  # set by loop tiling


@dataclass(frozen=True, eq=False)
class MemoryObject:
    """An array, a variable whose address is taken, or the pointee of a pointer argument.

    An argument's extent is the launch field `size`; `size` here is then 0, or for `__local` its maximum.
    """

    name: str
    space: Space
    size: int  # bytes
    number: int  # from 1, unique among the objects of one kernel
    element_size: int = 1  # bytes per array element, for messages
    location: Location = UNKNOWN_LOCATION
    argument: int | None = None  # position in the kernel's parameters
    restrict: bool = False
    data: bytes | None = None  # contents of a __constant table
    hints: MemoryHints = MemoryHints()
    per_work_item: int = 1  # set by passes: `size` holds this many work-items' copies
    padding_bytes: int = 0  # set by passes: the part of `size` that partitioning added
    cache_bytes: int = 0  # set by passes: a buffer is accessed through a cache of this size
    in_fallback: bool = False  # set by passes: the instance that a versioned kernel's fallback uses

    @property
    def is_buffer(self) -> bool:
        """Whether the object is a buffer in global memory."""
        return self.argument is not None and self.space is not Space.LOCAL

    @property
    def is_cached(self) -> bool:
        return self.cache_bytes > 0

    @property
    def uses_lsus(self) -> bool:
        """Whether each access has its own load-store unit and a variable latency, rather than a RAM port."""
        return self.is_buffer and not self.cache_bytes

    @property
    def is_shared(self) -> bool:
        """Whether another work-item, another kernel or the host may write the object."""
        return self.is_buffer or self.space is Space.LOCAL


class AtomicOperation(StrEnum):
    ADD = auto()
    SUB = auto()
    XCHG = auto()
    CMPXCHG = auto()
    SMIN = auto()
    SMAX = auto()
    UMIN = auto()
    UMAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()


class AddressForm(Enum):
    """What the address operand of an access means at this stage of the pipeline."""

    POINTER_OFFSET = auto()  # a signed byte offset, exact unless `offset_overflow` is set
    CHECKED_OFFSET = auto()  # a byte offset after bounds checks were added; `offset_overflow` is 0
    BYTE_ADDRESS = auto()  # in global memory
    WORD_INDEX = (
        auto()
    )  # in a cached buffer, or in an on-chip memory with the index of the copy in the high bits

    @property
    def is_lowered(self) -> bool:
        return self is AddressForm.BYTE_ADDRESS or self is AddressForm.WORD_INDEX


class Unaligned(NamedTuple):
    """A global access that is split into aligned `chunk`s. Its offset is `phase` modulo `period`."""

    chunk: int
    period: int
    phase: int


@dataclass(frozen=True, eq=False)
class Channel:
    """One FIFO. An element of an array of channels is named like `links[1][2]`."""

    name: str
    type: DataType
    depth: int  # exact in the emulator, a minimum in hardware; 1 or more
    location: Location = UNKNOWN_LOCATION
    io: str | None = None  # the name in `io("...")`: the other end is outside the design

    @property
    def width(self) -> int:
        return 8 * self.type.size


@dataclass(frozen=True)
class ChannelCall:
    """The `index` operand selects one of `channels`; an index out of range is a fault."""

    channels: tuple[Channel, ...]
    blocking: bool = True
    is_inline: bool = False  # set by passes: a read in a pipeline stage, which stalls until it has an item
    lanes: int = 1  # set by passes: the call moves a packet of up to this many items


@dataclass(frozen=True)
class PrintFormat:
    """A printf format with its constant `%s` strings filled in. Each operand is one packed scalar or vector.

    In `text`, `%{hh}` stands for a byte that is not UTF-8. The operand of a remaining `%s` holds a byte
    offset in its low 32 bits, and above them the number of a memory object in `strings`.
    """

    text: str
    types: tuple[DataType, ...]
    strings: tuple[tuple[int, str], ...] = ()  # by object number, the contents with one character per byte


class FaultKind(StrEnum):
    """The values are stored in .k2h files."""

    BOUNDS = "bounds"
    CHANNEL_INDEX = "channel index"
    BARRIER = "barrier"


@dataclass(frozen=True)
class FaultSite:
    """A run-time check in the hardware."""

    kind: FaultKind
    location: Location
    action: str = ""  # "read", "write" or "atomic update"
    subject: str = ""  # the array's name


class IdKind(StrEnum):
    """The values share a namespace with the names of launch fields: see `Op.query`."""

    GLOBAL = "global_id"
    LOCAL = "local_id"
    GROUP = "group_id"


class WorkItemId(NamedTuple):
    kind: IdKind
    dimension: int


class LaunchFieldName(StrEnum):
    """See `LaunchField`. The values are stored in .k2h files."""

    ARGUMENT = auto()
    BASE = auto()
    SIZE = auto()
    GLOBAL_SIZE = auto()
    LOCAL_SIZE = auto()
    NUM_GROUPS = auto()
    GLOBAL_OFFSET = auto()
    GLOBAL_LAST = auto()
    WORK_DIM = auto()
    ITEMS = auto()
    GROUPS = auto()
    GROUP_ITEMS = auto()
    ROWS = auto()
    PARAMETER = auto()  # of a library function, while passes work on it


class LaunchField(NamedTuple):
    """A value that the host supplies with each launch.

    By argument position: `argument` (a value's bytes), `base` (a buffer's address; 0 only for NULL) and
    `size` (bytes of a buffer or `__local` argument). By dimension, ID_BITS wide: `global_size`,
    `local_size`, `num_groups`, `global_offset`, `global_last` (the highest global ID). With index 0:
    `work_dim` (2 bits), the products over all dimensions `items`, `groups` and `group_items`, and `rows`,
    the product of the global sizes but the first.
    """

    name: str  # a `LaunchFieldName`
    position: int = 0


class Query(NamedTuple):
    """A `LaunchField` or a `WorkItemId`, for code that treats them alike."""

    name: str  # a `LaunchFieldName` or an `IdKind`
    position: int


class Ivdep(NamedTuple):
    """One `#pragma ivdep`: no dependence (through `objects`, if given) is shorter than `safelen`."""

    location: Location
    objects: tuple[MemoryObject, ...] | None = None
    safelen: int | None = None


class LoopKind(Enum):
    """What a loop iterates over. The values are stored in reports and in .k2h files."""

    SOURCE = "source"
    WORK_ITEMS = "work-items"  # its iterations are independent
    WORK_GROUPS = "work-groups"  # likewise


class LoopRole(Enum):
    """Why a pass generated or copied a loop. Each value names such a loop in reports."""

    PRECONDITIONS = "precondition check"
    FALLBACK = "fallback loop"  # runs only in a launch that fails its preconditions
    TILES = "loop over tiles"
    CHUNKS = "loop over reduction chunks"
    FILL = "tile fill"
    ARRAY = "compute array"
    EPILOGUE = "tile output"


@dataclass(frozen=True, eq=False)
class LoopInfo:
    """What is known of a loop apart from its code. It keeps its identity when a pass copies the loop.

    `id` identifies a loop of a kernel's source, and is the same in every compile of that source. Copies made
    by inlining or by passes share it. Source loops count from 1 and the loops of inlined library functions
    from -1 down. The loops over work-items, work-groups and autorun restarts have `KERNEL_LOOP_ID`.
    """

    id: int = KERNEL_LOOP_ID
    unroll: int | None = None  # 0 asks for all iterations; 1 forbids unrolling
    ii: int | None = None
    ivdeps: tuple[Ivdep, ...] = ()
    coalesce: int | None = None
    fuses: bool | None = None  # True within a `loop_fuse` block, and False for `nofusion`
    max_concurrency: int | None = None
    max_interleaving: int | None = None
    speculated_iterations: int | None = None
    pipelined: bool = True
    trip_estimate: int | None = None  # of a loop whose pass removed its count: see `estimate_trip_count`
    kind: LoopKind = LoopKind.SOURCE
    speculative: bool = False  # iterations past the last have no effect, and their `continue_condition` is 1
    lanes: int = 1  # iterations of the source, work-items or work-groups in one iteration
    spins: bool = False  # it may wait for a lock: see `mark_spin_loops`
    role: LoopRole | None = None


@dataclass(frozen=True)
class Access:
    """The attributes of a load, store or atomic. An offset that is not a multiple of `align` is a fault."""

    space: Space
    align: int  # bytes, a power of two
    volatile: bool = False
    atomic: AtomicOperation | None = None
    # Set by passes:
    lanes: tuple[tuple[LoopInfo, int], ...] = ()  # (parallel loop, lane index)
    shared: bool = False  # the load or store of an expanded atomic: ordered across work-items too
    in_bounds: bool = False  # a launch precondition replaces its bounds check
    is_speculative: bool = False  # a load that may run where the source's does not, and so be out of bounds
    flushes: bool = False  # a store that writes no value, but writes back and empties its buffer's cache
    origins: Extension | None = None  # see `analysis/dependence_table.py`; merging accesses must merge these
    pattern: Extension | None = None
    unaligned: Unaligned | None = None
    address_form: AddressForm = AddressForm.POINTER_OFFSET

    def get_lanes(self, loop: LoopInfo | None) -> frozenset[int]:
        """Return the lanes of the parallel `loop` that this access serves; several after coalescing."""
        return frozenset(lane for owner, lane in self.lanes if owner is loop)

    def is_independent_of(self, other: Access, loop: LoopInfo | None) -> bool:
        """Return whether this access and `other` are unordered, being in disjoint lanes of `loop`."""
        self_lanes, other_lanes = self.get_lanes(loop), other.get_lanes(loop)
        return (
            bool(self_lanes and other_lanes)
            and self_lanes.isdisjoint(other_lanes)
            and not (self.shared and other.shared)
        )
