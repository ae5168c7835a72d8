"""Contexts, queues, buffers and events."""

import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import kern2hw
from kern2hw.host import backend
from kern2hw.host.backend import Local
from kern2hw.host.buffer import Storage
from kern2hw.host.index_space import IndexSpace
from kern2hw.opencl.callbacks import Callbacks
from kern2hw.opencl.connection import Connection
from kern2hw.opencl.constants import COMPLETE, OUT_OF_ORDER, QUEUED, Code, CommandType
from kern2hw.opencl.contents import Contents
from kern2hw.opencl.handles import Handle
from kern2hw.opencl.session import DeviceCommand, Session
from kern2hw.opencl.shared_memory import MIN_SHARED_BYTES


class Callback(NamedTuple):
    function: int
    user_data: int
    status: int = COMPLETE  # the event status that triggers it


class Context(Handle):
    """A context. After a fault or deadlock, `failure` is the error code of every later command."""

    invalid_code = Code.INVALID_CONTEXT

    def __init__(self, properties: list[int], on_error: Callback) -> None:
        self.properties, self.on_error = properties, on_error
        self.failure = 0


class Queue(Handle):
    invalid_code = Code.INVALID_COMMAND_QUEUE

    def __init__(self, context: Context, properties: int) -> None:
        self.context, self.properties = context, properties
        self.in_order = not properties & OUT_OF_ORDER
        self.unfinished: dict[Event, None] = {}  # oldest first
        self.barrier: Event | None = None  # the latest unfinished command that all later ones depend on


class MemoryHandle(Handle):
    """A `cl_mem`: a buffer or a pipe."""

    invalid_code = Code.INVALID_MEM_OBJECT

    def __init__(self, context: Context, flags: int, size: int, callbacks: Callbacks) -> None:
        self.context, self.flags, self.size = context, flags, size
        self.destructor_callbacks: list[tuple[int, ...]] = []  # (host function, *arguments)
        self.parent: Memory | None = None
        self.offset = 0
        self.host_address = 0  # the host address that it is mapped at
        self.mappings: list[tuple[int, int, bool]] = []  # address, size, whether to write it back
        self._callbacks = callbacks

    def __del__(self) -> None:
        for call in reversed(self.destructor_callbacks):
            self._callbacks.post_callback(*call)
        super().__del__()


class Memory(MemoryHandle):
    """A buffer, or with `parent` a sub-buffer, which starts at `offset` of the same contents."""

    def __init__(
        self, context: Context, flags: int, size: int, callbacks: Callbacks, contents: Contents
    ) -> None:
        super().__init__(context, flags, size, callbacks)
        self.contents = contents


class BufferArgument(NamedTuple):
    """A buffer that is set as a kernel argument.

    A kernel must not retain the `cl_mem`, whose destructor callbacks run when the host releases it. It does
    keep the contents, since hosts that release a buffer before its launch work on GPUs.
    """

    memory: weakref.ref[Memory]
    contents: Contents
    offset: int
    size: int

    def get_storage(self) -> Storage:
        return self.contents.get_storage(self.offset, self.size)


type Argument = bytes | BufferArgument | Local | None


class Launch:
    def __init__(
        self, session: Session, kernel: str, arguments: Sequence[Argument], space: IndexSpace
    ) -> None:
        self.session, self.kernel, self.arguments, self.space = session, kernel, arguments, space
        self.buffers = [argument for argument in arguments if isinstance(argument, BufferArgument)]
        self.contents = {buffer.contents for buffer in self.buffers}
        self._retained = [buffer.memory() for buffer in self.buffers]

    def build_command(self) -> backend.Launch:
        """Return the device's command. The buffers must be on that device."""
        arguments = [
            a.get_storage().allocation if isinstance(a, BufferArgument) else a for a in self.arguments
        ]
        return backend.Launch(self.kernel, tuple(arguments), *self.space)


@dataclass(frozen=True)
class HostTransfer:
    """A read or write of rows of `row_bytes` bytes, each an offset in `contents` with its host address."""

    memory: Memory  # retained, since its destructor may free the host's memory
    rows: Sequence[tuple[int, int]]
    row_bytes: int
    reads: bool

    @property
    def contents(self) -> Contents:
        return self.memory.contents

    def __call__(self, host: Connection) -> None:
        """Transfer at once. That is for contents in the server's memory."""
        if not self.reads and len(self.rows) > 1 and self.row_bytes < MIN_SHARED_BYTES:
            rows = host.read_rows([address for _, address in self.rows], self.row_bytes)
            for (offset, _), data in zip(self.rows, rows, strict=True):
                self.contents.write_bytes(offset, np.frombuffer(data, np.uint8))
            return
        move = self.contents.send_to_host if self.reads else self.contents.receive_from_host
        for offset, address in self.rows:
            move(host, offset, self.row_bytes, address)
        if self.reads:
            host.flush_writes()

    def submit_rows(self, host: Connection, session: Session) -> list[kern2hw.Event]:
        """Queue the rows on the device that holds the contents, to run while kernels do."""
        queue, buffer = session.device.queue(), self.contents.get_buffer()
        if self.reads:
            return [queue.read(buffer, offset, self.row_bytes) for offset, _ in self.rows]
        return [
            queue.write(buffer, np.frombuffer(host.read(address, self.row_bytes), np.uint8), offset)
            for offset, address in self.rows
        ]

    def deliver_rows(self, host: Connection, events: Sequence[kern2hw.Event]) -> None:
        """Copy what the finished `events` of `submit_rows` have read to the host."""
        if self.reads:
            for (_, address), event in zip(self.rows, events, strict=True):
                assert isinstance(event, kern2hw.ReadEvent)
                host.write(address, event.result().data)
            host.flush_writes()


type Transfer = Callable[[Connection], None]  # any command but a launch; none can block


class Event(Handle):
    """A queued command or, with no queue, a user event."""

    invalid_code = Code.INVALID_EVENT

    def __init__(
        self, context: Context, queue: Queue | None, kind: CommandType, work: Launch | Transfer | None = None
    ) -> None:
        self.context, self.queue, self.kind, self.work = context, queue, kind, work
        self.status = QUEUED
        self.predecessors: set[Event] = set()  # unfinished ones only
        self.blockers: set[Event] = set()  # the predecessors whose order the device cannot enforce
        self.successors: list[Event] = []
        self.device_command: DeviceCommand | None = None
        self.allocation_error = ""  # set while a launch waits for memory
        self.callbacks: list[Callback] = []
        self.queued = self.submitted = self.start = self.end = time.monotonic_ns()
        self.last_poll_time = float("-inf")  # when the host last queried its status

    @property
    def finished(self) -> bool:
        return self.status <= COMPLETE
