"""Stores a buffer's contents, and migrates them between devices.

An OpenCL buffer belongs to a context, but each program has its own device. So the contents start in the
server's memory, and move to a device when one of its kernels needs them. The emulator uses them in place.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from kern2hw.host.backend import OutOfMemory
from kern2hw.host.buffer import Buffer, Storage, SubStorage
from kern2hw.opencl.connection import Connection
from kern2hw.opencl.session import Session
from kern2hw.opencl.shared_memory import MIN_SHARED_BYTES, SharedMemory

_BYTE = np.dtype(np.uint8)


class Contents:
    """A buffer's bytes. After its first enqueue, only the thread that drives the scheduler may use it."""

    def __init__(self, size: int, shared_memory: SharedMemory) -> None:
        self.size, self._data = size, shared_memory.allocate_buffer(size)
        self._host_address = shared_memory.find_host_address(self._data)  # 0 unless the host has it mapped
        self.users: set[Any] = set()  # the events of the launches and transfers in flight
        self.session: Session | None = None
        self._storage: Storage | None = None
        self._shared = False
        self._pattern: bytes | None = b"\0"  # the pattern that fills `_data`, if known; faster than an upload
        self._subranges: dict[tuple[int, int], Storage] = {}

    @property
    def pinned(self) -> bool:
        """Whether commands in flight prevent eviction from their device."""
        return bool(self.users) and not self._shared

    @property
    def is_in_host_memory(self) -> bool:
        return not self._storage or self._shared

    def get_storage(self, offset: int, size: int) -> Storage:
        """Return the device's storage for `size` bytes at the aligned `offset`."""
        assert self._storage
        if size == self.size:
            return self._storage
        if (offset, size) not in self._subranges:
            self._subranges[offset, size] = SubStorage(self._storage, offset, size)
        return self._subranges[offset, size]

    def get_buffer(self) -> Buffer:
        """Return the device's buffer for all of the bytes."""
        return Buffer(self.get_storage(0, self.size), (self.size,), _BYTE)

    def move_to_device(self, session: Session, protected: Collection[Contents]) -> None:
        """Move the contents to `session`, evicting idle buffers not in `protected` if memory is full."""
        if self.session is session:
            return
        self.evict_from_device()
        while True:
            try:
                storage = Storage(session.device.pool, self.size)
                break
            except OutOfMemory:
                idle = [other for other in session.residents if not other.users and other not in protected]
                if not idle:
                    raise
                max(idle, key=lambda other: other.size).evict_from_device()
        shared, pattern = storage.allocation.share_host_memory(self._data), self._pattern
        if not shared:
            buffer = Buffer(storage, (self.size,), _BYTE)
            if pattern:
                session.dma_queue.fill(buffer, np.frombuffer(pattern, _BYTE)).wait()
            else:
                buffer.write(self._data)
        self.session, self._storage, self._shared, self._pattern = session, storage, shared, None
        session.residents.add(self)

    def evict_from_device(self) -> None:
        if self.session:
            if not self._shared:
                self._data[:] = self._read_bytes(0, self.size)
            self.session.residents.discard(self)
        self.session, self._storage, self._subranges = None, None, {}

    def _read_bytes(self, offset: int, size: int) -> np.ndarray:
        """Read without waiting for kernels, unlike `Buffer.read`: the host's events define the order."""
        if self.is_in_host_memory:
            return self._data[offset : offset + size]
        assert self._storage
        with self._storage.pool.dispatcher.lock_backend() as backend:
            return np.frombuffer(backend.read(self._storage.allocation, offset, size), _BYTE)

    def write_bytes(self, offset: int, data: np.ndarray) -> None:
        self._pattern = None
        if (
            self.is_in_host_memory and not self.users
        ):  # otherwise the backend must wake kernels that poll the buffer
            self._data[offset : offset + data.size] = data
            return
        assert self._storage
        with self._storage.pool.dispatcher.lock_backend() as backend:
            backend.write(self._storage.allocation, offset, data.tobytes())

    def send_to_host(self, host: Connection, offset: int, size: int, address: int) -> None:
        if self._is_mapped(size):
            host.copy_memory(address, self._host_address + offset, size)
        else:
            host.write(address, self._read_bytes(offset, size).data)

    def _is_mapped(self, size: int) -> bool:
        """Return whether the host should copy `size` bytes itself."""
        return bool(self._host_address) and self.is_in_host_memory and size >= MIN_SHARED_BYTES

    def receive_from_host(self, host: Connection, offset: int, size: int, address: int) -> None:
        if self.is_in_host_memory and not self.users:
            self._pattern = None
            if self._is_mapped(size):
                host.copy_memory(self._host_address + offset, address, size)
            else:
                host.read_into(address, self._data[offset : offset + size])
        else:
            self.write_bytes(offset, np.frombuffer(host.read(address, size), _BYTE))

    def fill_range(self, offset: int, size: int, pattern: bytes) -> None:
        if self.session and (self.users or not self._shared):
            values = np.frombuffer(pattern, _BYTE)
            self.session.dma_queue.fill(self.get_buffer(), values, offset=offset, count=size).wait()
            return
        item = np.dtype((np.void, len(pattern)))
        self._data[offset : offset + size].view(item)[:] = np.frombuffer(pattern, item)
        self._pattern = pattern if size == self.size and not self.session else None

    def copy_from(self, source: Contents, source_offset: int, offset: int, size: int) -> None:
        session = None if source.is_in_host_memory else source.session
        if session and not self.session:
            with suppress(OutOfMemory):
                self.move_to_device(session, [source])
        if session and self.session is session:
            views = source.get_buffer(), self.get_buffer()
            session.dma_queue.copy(
                *views, source_offset=source_offset, destination_offset=offset, count=size
            ).wait()
        else:
            self.write_bytes(offset, source._read_bytes(source_offset, size))


def move_buffers_to_device(required: Collection[Contents], session: Session) -> None:
    """Move the `required` buffers to `session`. If its memory is fragmented, reallocate the idle ones."""
    with suppress(OutOfMemory):
        for contents in required:
            contents.move_to_device(session, required)
        return
    for contents in required:
        if not contents.users:
            contents.evict_from_device()
    for contents in required:
        contents.move_to_device(session, required)
