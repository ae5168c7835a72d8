"""In-order queues of launches, reads, writes, copies and fills."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kern2hw.compiler.signature import KernelSignature, ParameterSignature, Signatures
from kern2hw.host.backend import Allocation, Command, Copy, Download, Fill, Launch, Local, Upload
from kern2hw.host.buffer import Buffer, Pool, Storage, get_storage
from kern2hw.host.errors import ArgumentError
from kern2hw.host.event import Event, ReadEvent
from kern2hw.host.index_space import Sizes, build_index_space
from kern2hw.host.values import check_elements, convert_elements, encode_value


class Queue:
    """Runs its commands in order, concurrently with other queues. Enqueueing never blocks."""

    def __init__(self, pool: Pool, signatures: Signatures, queue_id: int) -> None:
        self._pool, self._dispatcher = pool, pool.dispatcher
        self._signatures, self._queue_id = signatures, queue_id
        self._last: tuple[Command, ...] = ()

    def launch(
        self,
        kernel: str,
        *arguments: Any,
        global_size: Sizes = (1,),
        local_size: Sizes | None = None,
        global_offset: Sizes | None = None,
        wait_for: Iterable[Event] = (),
    ) -> Event:
        """Arguments are buffers or None for pointers, `Local` for `__local` ones, and values otherwise."""
        signature = get_launchable_kernel(self._signatures, kernel)
        parameters = signature.parameters
        if len(arguments) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            raise ArgumentError(
                f"kernel '{kernel}' takes {len(parameters)} arguments ({names}), not {len(arguments)}"
            )
        inputs: list[Storage] = []
        outputs: list[Storage] = []
        encoded = tuple(
            self._encode_argument(value, parameter, kernel, inputs if parameter.const else outputs)
            for value, parameter in zip(arguments, parameters, strict=True)
        )
        space = build_index_space(signature, global_size, local_size, global_offset)
        launch = Launch(kernel, encoded, *space) if all(space.global_size) else None
        return self._submit_command(launch, inputs, outputs, wait_for)

    def submit_launch(self, launch: Launch, storages: Sequence[Storage], wait_for: Sequence[Event]) -> Event:
        """Queue a `launch` that the caller has validated, which may write all of `storages`."""
        return self._submit_command(launch, [], storages, wait_for)

    def _encode_argument(
        self, value: Any, parameter: ParameterSignature, kernel: str, storages: list[Storage]
    ) -> bytes | Allocation | Local | None:
        description = f"argument '{parameter.name}' of kernel '{kernel}'"
        if parameter.kind == "value":
            return encode_value(value, parameter.type, description)
        if parameter.kind == "local":
            if not isinstance(value, Local):
                raise ArgumentError(f"{description} is a __local pointer and needs kern2hw.Local(nbytes)")
            if value.nbytes not in range(1, parameter.max_bytes + 1):
                raise ArgumentError(
                    f"{description} accepts 1 to {parameter.max_bytes} bytes, not {value.nbytes!r}; "
                    "__attribute__((local_mem_size(N))) on the parameter sets that limit"
                )
            return Local(int(value.nbytes))
        if value is None:
            return None
        storages.append(get_storage(value, self._pool, description))
        check_elements(value.dtype, parameter.type, description)
        return storages[-1].allocation

    def write(
        self, buffer: Buffer, values: ArrayLike, offset: int = 0, *, wait_for: Iterable[Event] = ()
    ) -> Event:
        """Upload `values`, starting at element `offset`. They are copied, so the caller may reuse them."""
        storage = get_storage(buffer, self._pool, "the buffer")
        array = convert_elements(values, buffer.dtype, "the buffer")
        start, size = buffer.get_byte_range(offset, array.size)
        upload = Upload(storage.allocation, start, size, array.tobytes()) if size else None
        if upload:
            upload.finish_callbacks.append(_release_data)
        return self._submit_command(upload, [], [storage], wait_for)

    def read(
        self, buffer: Buffer, offset: int = 0, count: int | None = None, *, wait_for: Iterable[Event] = ()
    ) -> ReadEvent:
        """Download `count` elements; None means up to the end. The event's `result()` returns them."""
        storage = get_storage(buffer, self._pool, "the buffer")
        start, size = buffer.get_byte_range(offset, count)
        data = bytearray(size)
        download = Download(storage.allocation, start, size, data) if size else None
        with self._dispatcher.lock_aborts() as aborts:
            aborts.check_results(storage.usage.aborted_writers)
            event = self._submit_command(download, [storage], [], wait_for)
        return ReadEvent(
            event, np.frombuffer(data, buffer.dtype).reshape(buffer.get_read_shape(offset, count))
        )

    def copy(
        self,
        source: Buffer,
        destination: Buffer,
        *,
        source_offset: int = 0,
        destination_offset: int = 0,
        count: int | None = None,
        wait_for: Iterable[Event] = (),
    ) -> Event:
        """Copy `count` source elements bytewise; None means up to the end. The ranges may overlap."""
        source_storage = get_storage(source, self._pool, "the source")
        destination_storage = get_storage(destination, self._pool, "the destination")
        start, size = source.get_byte_range(source_offset, count)
        destination_start, available_bytes = destination.get_byte_range(destination_offset, None)
        if size > available_bytes:
            raise ArgumentError(f"cannot copy {size} bytes to a destination range of {available_bytes} bytes")
        copy = (
            Copy(source_storage.allocation, start, destination_storage.allocation, destination_start, size)
            if size
            else None
        )
        return self._submit_command(copy, [source_storage], [destination_storage], wait_for)

    def fill(
        self,
        buffer: Buffer,
        value: ArrayLike,
        *,
        offset: int = 0,
        count: int | None = None,
        wait_for: Iterable[Event] = (),
    ) -> Event:
        """Set `count` elements to `value`; None means up to the end. A sequence is a repeating pattern."""
        storage = get_storage(buffer, self._pool, "the buffer")
        pattern = convert_elements(value, buffer.dtype, "the buffer").tobytes()
        start, size = buffer.get_byte_range(offset, count)
        if not pattern or size % len(pattern):
            raise ArgumentError(f"a pattern of {len(pattern)} bytes does not divide the {size} to be filled")
        return self._submit_command(
            Fill(storage.allocation, start, size, pattern) if size else None, [], [storage], wait_for
        )

    def flush(self) -> None:
        """Send queued commands to the device now. Any call that needs the device also does this."""
        self._dispatcher.flush()

    def finish(self, timeout: float | None = None) -> None:
        """Wait for all commands on this queue."""
        last = self._last
        self._dispatcher.wait(last, timeout)
        with self._dispatcher.lock_aborts() as aborts:
            aborts.check_results(last)

    def _submit_command(
        self,
        command: Command | None,
        inputs: Sequence[Storage],
        outputs: Sequence[Storage],
        wait_for: Iterable[Event],
    ) -> Event:
        """Queue `command`, which only reads `inputs` and may write `outputs`. None is a zero-size command."""
        events = list(wait_for) if isinstance(wait_for, Iterable) else [wait_for] if wait_for else []
        if not all(isinstance(e, Event) and e.dispatcher is self._dispatcher for e in events):
            raise ArgumentError("wait_for takes events of this device")
        awaited = [other for event in events for other in event.commands]
        with self._dispatcher.lock_backend(), self._dispatcher.lock_aborts() as aborts:
            if aborts.latest:
                aborts.check_event(awaited)
                aborts.check_predecessors(self._last)
                for storage in (*inputs, *outputs):
                    aborts.check_predecessors(storage.usage.aborted_writers)
                aborts.check_device()
            predecessors = tuple(
                other for other in dict.fromkeys([*self._last, *awaited]) if not other.finished
            )
            self._last = (command,) if command else predecessors
            if command:
                command.queue, command.predecessors = self._queue_id, predecessors
                for storage in (*inputs, *outputs):
                    storage.usage.add_command(command, writes=storage in outputs)
                self._dispatcher.submit(command)
            return Event(self._dispatcher, self._last, empty=command is None)


def _release_data(upload: Command) -> None:
    """Free the copy of the values, which the event would otherwise keep alive."""
    assert isinstance(upload, Upload)
    upload.data = b""


def get_launchable_kernel(signatures: Signatures, name: str) -> KernelSignature:
    """Return the signature of the kernel `name`. Raise `ArgumentError` if it is missing or autorun."""
    for kernel in signatures.kernels:
        if kernel.autorun and name in (kernel.name, kernel.name.partition("[")[0]):
            raise ArgumentError(f"kernel '{name}' is autorun: it starts by itself and cannot be launched")
        if kernel.name == name:
            return kernel
    names = ", ".join(kernel.name for kernel in signatures.kernels if not kernel.autorun)
    raise ArgumentError(f"there is no kernel {name!r}; the program has {names or 'none to launch'}")
