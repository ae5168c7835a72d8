"""The interface that each target implements for `Device`.

The device validates arguments, owns the queues, applies timeouts and detects deadlocks from `get_status`.
A backend stores buffers and executes commands. Calls are never concurrent.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from kern2hw.errors import Error
from kern2hw.host.status import Status
from kern2hw.register_map import LaunchCondition

type Triple = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Allocation:
    """A buffer's storage. `size` is in bytes and may be 0; `handle` is backend-specific.

    The default methods are for a backend whose handles are addresses in device memory.
    """

    size: int
    handle: Any

    def get_subrange(self, offset: int, size: int) -> Allocation:
        """Return `size` bytes at `offset`, a multiple of `BUFFER_ALIGNMENT`. A subrange is never freed."""
        return Allocation(size, self.handle + offset)

    def share_host_memory(self, array: np.ndarray) -> bool:
        """Use the aligned `array` as a new allocation's storage. Return False if kernels cannot access it."""
        return False


class Local(NamedTuple):
    """A `__local` pointer argument of `nbytes` bytes."""

    nbytes: int


@dataclass(eq=False, kw_only=True)
class Command:
    """A queued command. The backend sets `started`, and later `finished`, each with its cycle timestamp."""

    queue: int = 0
    predecessors: tuple[Command, ...] = ()  # the previous command on the queue, and the `wait_for` events
    started: bool = False
    finished: bool = False
    start_cycle: int = 0  # a target with no clock may use any count that never decreases
    end_cycle: int = 0
    aborted: bool = False  # finished by a fault, a reset or closing the device
    finish_callbacks: list[Callable[[Command], None]] = field(default_factory=list, repr=False)

    @property
    def unit(self) -> str | None:
        """The name of the kernel that executes the command, or None if it is not a launch."""
        return None


@dataclass(eq=False)
class Launch(Command):
    """Sizes are padded to three dimensions; none is 0, and each local size divides its global size.

    An argument is a value's bytes (exactly its type's size), a buffer, a `Local`, or None for NULL.
    """

    kernel: str
    arguments: tuple[bytes | Allocation | Local | None, ...]
    work_dim: int = 1
    global_size: Triple = (1, 1, 1)
    local_size: Triple = (1, 1, 1)
    global_offset: Triple = (0, 0, 0)
    conditions: Sequence[LaunchCondition] = field(default=(), repr=False)  # set by a backend for hardware

    def __post_init__(self) -> None:
        self._geometry = _compute_geometry(
            self.work_dim, self.global_size, self.local_size, self.global_offset
        )

    @property
    def unit(self) -> str:
        return self.kernel

    def get_field_value(self, name: str, position: int = 0) -> int:
        """Return the value of the `LaunchField` `name`. `base` is excluded: it depends on the backend."""
        if name == "argument":
            argument = self.arguments[position]
            assert isinstance(argument, bytes)
            return int.from_bytes(argument, "little")
        if name == "size":
            pointer = self.arguments[position]
            if isinstance(pointer, Local):
                return pointer.nbytes
            return pointer.size if isinstance(pointer, Allocation) else 0
        return self._geometry[name][position]


@lru_cache(256)
def _compute_geometry(
    work_dim: int, global_size: Triple, local_size: Triple, global_offset: Triple
) -> dict[str, Sequence[int]]:
    groups = [total // local for total, local in zip(global_size, local_size, strict=True)]
    return {
        "global_size": global_size,
        "local_size": local_size,
        "num_groups": groups,
        "global_offset": global_offset,
        "global_last": [a + n - 1 for a, n in zip(global_offset, global_size, strict=True)],
        "rows": [prod(global_size[1:])],
        "work_dim": [work_dim],
        "items": [prod(global_size)],
        "groups": [prod(groups)],
        "group_items": [prod(local_size)],
    }


@dataclass(eq=False)
class Copy(Command):
    """Like `memmove`: offsets and `size` (never 0) are bytes, and the ranges may overlap."""

    source: Allocation
    source_offset: int
    destination: Allocation
    destination_offset: int
    size: int


@dataclass(eq=False)
class Fill(Command):
    """Repeats `pattern` from byte `offset`; `size` is a multiple of its length, and never 0."""

    destination: Allocation
    offset: int
    size: int
    pattern: bytes = field(repr=False)


@dataclass(eq=False)
class Transfer(Command):
    """Moves `size` bytes (never 0) between the host and byte `offset` of `allocation`."""

    allocation: Allocation
    offset: int
    size: int
    transferred_bytes: int = field(default=0, kw_only=True)


@dataclass(eq=False)
class Upload(Transfer):
    data: bytes = field(repr=False)


@dataclass(eq=False)
class Download(Transfer):
    data: bytearray = field(repr=False)  # the backend fills it


def find_startable_commands(pending: Sequence[Command]) -> Iterator[Command]:
    """Yield the commands in `pending` whose predecessors have finished and whose unit is idle."""
    busy_units = {command.unit for command in pending if command.started and not command.finished}
    for command in pending:
        if (
            not command.started
            and command.unit not in busy_units
            and all(c.finished for c in command.predecessors)
        ):
            busy_units.add(command.unit)
            yield command


class Backend(Protocol):
    """A target. Autorun kernels start automatically when the backend is created and after each `reset`.

    `io` has an entry for each `io` channel that a kernel uses, keyed by `Channel.name`. The device appends
    whole items to the inputs and removes them from the outputs; `advance` transfers items between these
    buffers and the channels, and passes each `printf` call to `host.printf.print_call`.
    """

    io: dict[str, bytearray]
    exposed: Collection[str]  # the `io` channels that are wired to pins or ports, not to the host
    output_kernels: Collection[str]  # the kernels that call `printf`, or write an `io` channel to the host

    def allocate(self, size: int) -> Allocation:
        """Allocate `size` uninitialized bytes, or raise `OutOfMemory`."""

    def free(self, allocation: Allocation) -> None: ...

    def write(self, allocation: Allocation, offset: int, data: bytes) -> None:
        """Write `data` at any valid byte `offset`. Running kernels access these bytes only to poll them."""

    def read(self, allocation: Allocation, offset: int, size: int) -> bytes: ...

    def advance(self, pending: Sequence[Command], wait: bool) -> None:
        """Start the startable commands in `pending` (unfinished, oldest first), and run the device.

        With `wait`, run until a command finishes, `io` output arrives, no kernel can progress, or a time
        slice of about 50 ms expires. Otherwise return as soon as possible. Any number of commands may finish.
        A `Transfer` that has started advances in every call.
        A fault raises `KernelFault`, after which the device calls `reset`.
        """

    def get_status(self) -> Status:
        """Return a snapshot of kernels and channels. Called after each `advance` that finishes nothing."""

    def get_deadlock_advice(self, pending: Sequence[Command]) -> str:
        """Return extra lines for a deadlock report, or "". Must not change the program's state."""

    def reset(self) -> None:
        """Abort all commands and empty the channels and `io`. Buffer contents are preserved."""

    def close(self) -> None: ...


class OutOfMemory(Error):
    """Global memory has no free block large enough for a buffer."""
