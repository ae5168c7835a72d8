"""The server's end of the socket to one thread of the host program. shim.c is the other end."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

import numpy as np

SLOTS, ARGUMENTS, INPUTS = 160, 14, 4
RETURNED, TRANSFERS, CALLBACKS, WAKE = range(SLOTS, SLOTS + 4)
_RETURN, _READ, _WRITE, _CALL = range(4)
_MAX_PIPELINED_READS = 64  # so few that their commands always fit in the socket's buffer
_ALIGNMENT = 128  # of the widest type
_REQUEST, _COMMAND = struct.Struct(f"{1 + ARGUMENTS + INPUTS}Q"), struct.Struct("6Q")


class Handshake(NamedTuple):
    """The shim's first message. All fields but `process` and the two sizes are addresses in the host."""

    process: int
    dispatch: int
    platform: int  # the device follows it
    handles: int
    handle_count: int
    strlen: int
    getcwd: int
    aligned_alloc: int
    free: int
    memcpy: int
    shared_memory: int
    shared_bytes: int


class Repeat(IntEnum):
    """Which later calls will succeed like this one with no other result, so the shim may defer them."""

    NEVER = 0
    EQUAL = 1
    ANY_DATA = 2  # those that differ only in the contents of their arrays
    COMMAND = 3  # equal ones, which must start with no further call


class Request(NamedTuple):
    slot: int
    arguments: Sequence[int]
    inputs: Sequence[bytes]  # the inline arrays; empty where an array was not sent


def decode_request(message: bytes) -> Request:
    """Decode the start of `message`: a request and its arrays."""
    words = _REQUEST.unpack_from(message)
    return Request(words[0], words[1:-INPUTS], _get_inputs_layout(words[-INPUTS:]).unpack_from(message))


@lru_cache(256)
def _get_inputs_layout(sizes: tuple[int, ...]) -> struct.Struct:
    return struct.Struct(f"{_REQUEST.size}x" + "".join(f"{size}s" for size in sizes))


class HostDisconnected(BaseException):
    """The host thread or process has ended."""


class Connection:
    """Accesses the host's memory while its thread is inside a call. `handle_request` executes each call."""

    def __init__(
        self, descriptor: int, handshake: Handshake, handle_request: Callable[[Request], tuple[int, Repeat]]
    ) -> None:
        self._input = open(descriptor, "rb")  # noqa: SIM115
        self._output = open(descriptor, "wb", closefd=False)  # noqa: SIM115
        self.handshake, self._handle_request = handshake, handle_request

    def serve_requests(self) -> int:
        """Handle requests until the function started by `call_function` returns, and return its result."""
        while True:
            words = _REQUEST.unpack(self._receive_bytes(_REQUEST.size))
            if words[0] == RETURNED:
                return words[1]
            inputs = [self._input.read(size) if size else b"" for size in words[-INPUTS:]]
            result, repeat = self._handle_request(Request(words[0], words[1:-INPUTS], inputs))
            self._send_command(_RETURN, result % 2**64, repeat)

    def _send_command(self, kind: int, a: int, b: int = 0, c: int = 0, d: int = 0, e: int = 0) -> None:
        self._send_bytes(_COMMAND.pack(kind, a, b, c, d, e), flush=kind != _WRITE)

    def _send_bytes(self, data: bytes | memoryview, *, flush: bool) -> None:
        try:
            self._output.write(data)
            if flush:
                self._output.flush()
        except ConnectionError:
            raise HostDisconnected from None

    def _receive_bytes(self, size: int) -> bytes:
        try:
            data = self._input.read(size)
        except ConnectionError:
            raise HostDisconnected from None
        if len(data) < size:
            raise HostDisconnected
        return data

    def read(self, address: int, size: int) -> bytes:
        self._send_command(_READ, address, size)
        return self._receive_bytes(size)

    def read_rows(self, addresses: Sequence[int], size: int) -> Iterator[bytes]:
        """Yield `size` bytes from each of `addresses`, with one round trip for many."""
        for batch in batched(addresses, _MAX_PIPELINED_READS, strict=False):
            self._send_bytes(b"".join(_COMMAND.pack(_READ, row, size, 0, 0, 0) for row in batch), flush=True)
            yield from [self._receive_bytes(size) for _ in batch]

    def read_into(self, address: int, array: np.ndarray) -> None:
        self._send_command(_READ, address, array.nbytes)
        with suppress(ConnectionError):
            if self._input.readinto(array.data) == array.nbytes:
                return
        raise HostDisconnected

    def read_words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"{count}Q", self.read(address, 8 * count))

    def read_string(self, address: int, size: int = 0) -> bytes:
        """Read `size` bytes at `address`, or up to the NUL terminator if `size` is 0."""
        return (
            self.read(address, size or self.call_function(self.handshake.strlen, address)) if address else b""
        )

    def get_working_directory(self) -> bytes:
        """Return the host's working directory."""
        address = self.call_function(self.handshake.getcwd)
        name = self.read_string(address)
        self.call_function(self.handshake.free, address)
        return name

    def allocate_memory(self, size: int) -> int:
        """Allocate `size` bytes in the host, to be released with its `free`. Return 0 on failure."""
        return self.call_function(
            self.handshake.aligned_alloc, _ALIGNMENT, -(-size // _ALIGNMENT) * _ALIGNMENT
        )

    def write(self, address: int, data: bytes | memoryview) -> None:
        """Write `data` at `address` unless it is NULL. The write is ordered before the next command."""
        if address:
            self._send_command(_WRITE, address, len(data))
            self._send_bytes(data, flush=False)

    def flush_writes(self) -> None:
        """Wait until all earlier writes are visible to the host's other threads."""
        self.read(self.handshake.dispatch, 1)

    def call_function(self, function: int, *arguments: int) -> int:
        """Call a host `function` with up to four integers or pointers. It may make nested OpenCL calls."""
        self._send_command(_CALL, function, *(argument % 2**64 for argument in arguments))
        return self.serve_requests()

    def copy_memory(self, destination: int, source: int, size: int) -> None:
        """Copy between two addresses of the host."""
        self.call_function(self.handshake.memcpy, destination, source, size)

    def close(self) -> None:
        with suppress(ConnectionError):
            self._output.close()
        self._input.close()
