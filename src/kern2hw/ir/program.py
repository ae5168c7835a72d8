"""Kernels and modules."""

from dataclasses import dataclass, field

from kern2hw.errors import Diagnostic, Location
from kern2hw.ir.attributes import Channel, DataType, MemoryObject
from kern2hw.ir.declarations import KernelDeclaration
from kern2hw.ir.ops import Op

BUFFER_ALIGNMENT = 128  # bytes; every object is aligned like the widest type, long16
DEFAULT_MAX_GROUP_SIZE = 256  # for kernels whose work-items synchronize
DEFAULT_LOCAL_ARGUMENT_BYTES = 16384


@dataclass(frozen=True)
class Parameter:
    name: str
    type: DataType  # of the value, or of the pointee
    object: MemoryObject | None = None  # for a pointer
    const: bool = False  # a pointer through which the kernel may not write


@dataclass(frozen=True)
class PipeParameter:
    """A kernel's pipe parameter. It is bound to a channel at compile time, so it is not a `Parameter`."""

    name: str
    position: int  # among all parameters in the source
    channel: str
    type: DataType
    is_input: bool  # the kernel reads it
    host_accessible: bool


@dataclass(frozen=True)
class KernelAttributes:
    reqd_work_group_size: tuple[int, int, int] | None = None
    max_work_group_size: int | None = None  # total work-items
    single_work_item: bool = False  # declared with `task` or `max_global_work_dim(0)`
    autorun: bool = False
    num_simd_work_items: int = 1
    num_compute_units: int = 1  # copies of an autorun kernel are separate kernels, named like `k[0,1]`
    max_concurrent_work_groups: int | None = None
    max_concurrent_work_items: int | None = None


@dataclass(eq=False)
class Kernel:
    """The code of one work-item."""

    name: str
    location: Location
    parameters: tuple[Parameter, ...]
    objects: tuple[MemoryObject, ...]  # every possible pointee
    body: list[Op]
    attributes: KernelAttributes = KernelAttributes()


@dataclass(eq=False)
class Module:
    kernels: list[Kernel]
    channels: list[Channel]
    warnings: list[Diagnostic] = field(default_factory=list)
    pipe_parameters: dict[str, tuple[PipeParameter, ...]] = field(default_factory=dict)  # by kernel name
    declarations: dict[str, KernelDeclaration] = field(default_factory=dict)  # by kernel name
