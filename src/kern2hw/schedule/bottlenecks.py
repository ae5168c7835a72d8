"""The causes of an II above 1, as records. `messages.py` renders them as text.

`report.json` stores a record with its fields and a `kind`, which is the class name.
"""

from typing import Literal

from msgspec import Struct

type OperationKind = Literal["global access", "channel call", "library call", "inner loop"]


class _Record(Struct, frozen=True, tag=True, tag_field="kind"):
    pass


# Dependences between the effects of different iterations.


class MemoryDependence(_Record, frozen=True):
    """An access waits for one of an earlier iteration that may overlap it."""

    array: str
    source_writes: bool
    source_line: int
    target_writes: bool
    target_line: int


class CopyReuse(_Record, frozen=True):
    """An iteration waits until a copy of an array that it declares is free."""

    array: str
    copies: int


class ChannelOrder(_Record, frozen=True):
    channel: str
    first_line: int
    last_line: int


class FenceOrder(_Record, frozen=True):
    pass


class HandoffOrder(_Record, frozen=True):
    """A channel call may transfer a buffer between kernels, so it is ordered with global accesses."""


class LockOrder(_Record, frozen=True):
    """The spin loop at `line` may wait for a lock that an earlier iteration holds."""

    line: int


# Recurrences through a variable-latency operation at `line`. `variable` is empty for an unnamed value.


class ResponseRecurrence(_Record, frozen=True):
    variable: str
    operation: OperationKind
    line: int


class InnerLoopRecurrence(_Record, frozen=True):
    variable: str
    line: int


class ExitDependence(_Record, frozen=True):
    operation: OperationKind
    line: int


# Recurrences within one segment (RecMII), through the source `lines`.


class RegisterRecurrence(_Record, frozen=True):
    variable: str
    cycles: int
    lines: tuple[int, ...]
    is_conditional: bool = False  # only the iterations that update the variable wait for it


class ArrayRecurrence(_Record, frozen=True):
    array: str
    cycles: int
    lines: tuple[int, ...]


class ExitRecurrence(_Record, frozen=True):
    lines: tuple[int, ...]


# Resource limits (ResMII), and limits that the source requests.


class PortConflict(_Record, frozen=True):
    array: str
    writes: bool
    accesses: int


class ChannelConflict(_Record, frozen=True):
    channel: str
    calls: int


class RegisterSharing(_Record, frozen=True):
    ii: int


class OperatorSharing(_Record, frozen=True):
    function: str
    operations: int
    operators: int


class ConcurrencyLimit(_Record, frozen=True):
    max_in_flight: int


class RequestedII(_Record, frozen=True):
    ii: int


type Dependence = (
    MemoryDependence
    | CopyReuse
    | ChannelOrder
    | FenceOrder
    | HandoffOrder
    | LockOrder
    | ResponseRecurrence
    | InnerLoopRecurrence
    | ExitDependence
)
type Bottleneck = (
    Dependence
    | RegisterRecurrence
    | ArrayRecurrence
    | ExitRecurrence
    | PortConflict
    | ChannelConflict
    | OperatorSharing
    | RegisterSharing
    | ConcurrencyLimit
    | RequestedII
)
