"""Decodes a request into the arguments of a function in `api`, and encodes its result as a word.

A function takes a `Call`, then its C parameters, which their annotations decode: `int` is a size, a pointer
or flags, and a `Handle` class is looked up. The return annotation stands for the last C parameters:

- None: there are none, and the result is an error code.
- `Repeat`: the same, and the shim may defer later calls like one that succeeds.
- `Info`: `param_value_size`, `param_value` and `param_value_size_ret`.
- `Address`: there are none, and the result is a function's address or NULL.
- Anything else: `errcode_ret`. The result is a new object, or an address.
"""

import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, get_type_hints

from kern2hw.opencl.connection import ARGUMENTS, INPUTS, SLOTS, Connection, Repeat, Request
from kern2hw.opencl.constants import CALL_SLOTS, DISPATCH_ORDER, ApiError, Code, CommandType
from kern2hw.opencl.driver import Driver
from kern2hw.opencl.handles import Handle
from kern2hw.opencl.objects import Context, Event, Launch, Queue, Transfer

Uint = Annotated[int, "32 bits"]  # the upper half of the register is undefined
Info = Annotated[bytes, "a query result"]
Address = Annotated[int, "a result with no error code"]


class Array(NamedTuple):
    """Annotates a pointer to an array whose item count is the parameter `length`. It decodes to bytes."""

    length: str
    item_bytes: int = 8


class EventArguments(NamedTuple):
    """The last three parameters of an enqueue call: the wait list, and the pointer for the new event."""

    wait_list: list[Event]
    event_pointer: int


class Call(NamedTuple):
    driver: Driver
    host: Connection

    def enqueue_command(
        self,
        queue: Queue,
        event_arguments: EventArguments,
        kind: CommandType,
        work: Launch | Transfer | None = None,
        *,
        blocking: int = False,
    ) -> None:
        if event_arguments.wait_list:
            check_same_context(queue.context, *(event.context for event in event_arguments.wait_list))
        event = Event(queue.context, queue, kind, work)
        self.driver.scheduler.enqueue_event(
            event, event_arguments.wait_list, barrier=kind is CommandType.BARRIER
        )
        if blocking:
            self.driver.scheduler.wait(self.host, [event])
            if event.status < 0:
                raise ApiError(event.status)
        if event_arguments.event_pointer:
            self.host.write(
                event_arguments.event_pointer,
                pack_words(self.driver.handles.publish_handle(event, self.host)),
            )

    def write_info(self, value: bytes, capacity: int, output_pointer: int, size_pointer: int) -> None:
        """Write the result of a `clGet*Info` query, and its size, to the host."""
        if output_pointer and capacity < len(value):
            raise ApiError(Code.INVALID_VALUE)
        self.host.write(output_pointer, value)
        self.host.write(size_pointer, pack_words(len(value)))

    def write_handle_list(
        self, output_pointer: int, capacity: int, count_pointer: int, addresses: Sequence[int]
    ) -> None:
        """Write up to `capacity` handle `addresses`, and their total count, to the host."""
        if (output_pointer and not capacity) or not (output_pointer or count_pointer):
            raise ApiError(Code.INVALID_VALUE)
        self.host.write(output_pointer, pack_words(*addresses[:capacity]))
        self.host.write(count_pointer, pack_uint(len(addresses)))


def check_same_context(context: Context, *other_contexts: Context) -> None:
    if other_contexts.count(context) < len(other_contexts):
        raise ApiError(Code.INVALID_CONTEXT, "the objects belong to different contexts")


def pack_uint(value: int) -> bytes:
    return struct.pack("I", value % 2**32)


def pack_words(*values: int) -> bytes:
    """Pack sizes, pointers or 64-bit integers."""
    return struct.pack(f"{len(values)}Q", *values)


def unpack_words(data: bytes | None) -> list[int]:
    return memoryview(data or b"").cast("Q").tolist()


def lookup_info(name: int, values: Mapping[Any, bytes | str]) -> bytes:
    if name not in values:
        raise ApiError(Code.INVALID_VALUE)
    value = values[name]
    return value if isinstance(value, bytes) else value.encode(errors="replace") + b"\0"


type _Decoder = Callable[[Call, Request], Any]
_MAX_ARRAY_BYTES = 1 << 24


def _get_argument_bytes(hint: Any) -> tuple[int, ...]:
    return (4, 8, 8) if hint is EventArguments else (4,) if hint == Uint else (8,)


class _EntryPoint:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        self.inputs: list[tuple[int, int, int]] = []  # as shim.c's `struct input`
        _, *hints, (_, result) = get_type_hints(function, include_extras=True).items()
        self._positions = {name: position for position, (name, _) in enumerate(hints)}
        self.decoders = [self._make_decoder(position, hint) for position, (_, hint) in enumerate(hints)]
        self._decoded_count = sum(3 if hint is EventArguments else 1 for _, hint in hints)
        self._returns_info, self._returns_object = (
            result == Info,
            result not in (type(None), Repeat, Info, Address),
        )
        self.argument_bytes = [size for _, hint in hints for size in _get_argument_bytes(hint)]
        self.argument_bytes += [8] * (3 if self._returns_info else self._returns_object)
        self._returns_address = result == Address

    def _make_decoder(self, position: int, hint: Any) -> _Decoder:
        if hint is int or hint == Uint:
            return lambda call, request: request.arguments[position]
        if hint is EventArguments:
            return self._make_event_decoder(position)
        if isinstance(hint, type) and issubclass(hint, Handle):
            return lambda call, request: call.driver.handles.lookup_handle(request.arguments[position], hint)
        (array,) = hint.__metadata__
        return self._make_array_decoder(position, self._positions[array.length], array.item_bytes)

    def _make_array_decoder(self, pointer: int, count: int, item_bytes: int) -> _Decoder:
        """Return a decoder for an array argument, which decodes NULL as None."""
        input_index = len(self.inputs)
        self.inputs.append((pointer, count, item_bytes))

        def decode_array(call: Call, request: Request) -> bytes | None:
            address, size = request.arguments[pointer], (request.arguments[count] & 0xFFFFFFFF) * item_bytes
            if not address:
                return None
            if size > _MAX_ARRAY_BYTES:
                raise ApiError(Code.INVALID_VALUE, f"an array of {size:,} bytes is too large")
            return request.inputs[input_index] or call.host.read(address, size)

        return decode_array

    def _make_event_decoder(self, position: int) -> _Decoder:
        array, invalid = self._make_array_decoder(position + 1, position, 8), Code.INVALID_EVENT_WAIT_LIST

        def decode_events(call: Call, request: Request) -> EventArguments:
            if bool(request.arguments[position]) != bool(request.arguments[position + 1]):
                raise ApiError(invalid)
            if not request.arguments[position]:
                return EventArguments([], request.arguments[position + 2])
            wait_list = [
                call.driver.handles.lookup_handle(e, Event, invalid)
                for e in unpack_words(array(call, request))
            ]
            return EventArguments(wait_list, request.arguments[position + 2])

        return decode_events

    def run(self, call: Call, request: Request) -> tuple[int, Repeat]:
        trailing_arguments, returns_object = request.arguments[self._decoded_count :], self._returns_object
        try:
            result = self.function(call, *[decode(call, request) for decode in self.decoders])
            if self._returns_info:
                call.write_info(result, *trailing_arguments[:3])
            elif isinstance(result, Handle):
                result = result.address or call.driver.handles.publish_handle(result, call.host)
            code = 0
        except ApiError as failure:
            if str(failure):
                print(f"kern2hw: cl{self.name}: CL_{Code(failure.code).name}: {failure}", file=sys.stderr)
            result, code = failure.result, failure.code
        if returns_object:
            call.host.write(trailing_arguments[0], pack_uint(code))
        if returns_object or self._returns_address:
            return result, Repeat.NEVER
        return code, result if isinstance(result, Repeat) else Repeat.NEVER


_ENTRY_POINTS: dict[int, _EntryPoint] = {}


def register_entry_point[F: Callable[..., Any]](*names: str) -> Callable[[F], F]:
    """Return a decorator that registers the handler of the calls `names`, given without the `cl` prefix."""

    def register_function(function: F) -> F:
        _ENTRY_POINTS.update({CALL_SLOTS[name]: _EntryPoint(name, function) for name in names})
        return function

    return register_function


def build_signature_table() -> bytes:
    """Return shim.c's `signatures`."""

    def encode_signature(entry_point: _EntryPoint | None) -> bytes:
        inputs, sizes = (
            (entry_point.inputs, entry_point.argument_bytes) if entry_point else ([], [8] * ARGUMENTS)
        )
        return b"".join(map(bytes, inputs)).ljust(3 * INPUTS, b"\0") + bytes(sizes).ljust(ARGUMENTS, b"\0")

    return b"".join(encode_signature(_ENTRY_POINTS.get(slot)) for slot in range(SLOTS))


# Unsupported calls that return a pointer, with the position of their `errcode_ret` parameter.
_ERROR_POINTER_POSITIONS = {
    "CreateImage2D": 7, "CreateImage3D": 9, "CreateSampler": 4, "EnqueueMapImage": 11, "CreateImage": 5,
    "CreateFromGLBuffer": 3, "CreateFromGLTexture2D": 5, "CreateFromGLTexture3D": 5, "CreateFromGLTexture": 5,
    "CreateFromGLRenderbuffer": 3, "CreateEventFromGLsyncKHR": 2, "CreateFromEGLImageKHR": 5,
    "CreateEventFromEGLSyncKHR": 3,
    "CreateSamplerWithProperties": 2, "CloneKernel": 1, "CreateProgramWithIL": 3,
    "CreateBufferWithProperties": 5, "CreateImageWithProperties": 6,
}  # fmt: skip
# No image or sampler can exist, and no way to partition the device is supported.
_UNSUPPORTED_CALL_CODES = {
    "CreateSubDevices": Code.INVALID_VALUE,
    "GetImageInfo": Code.INVALID_MEM_OBJECT,
    **dict.fromkeys(("RetainSampler", "ReleaseSampler", "GetSamplerInfo"), Code.INVALID_SAMPLER),
}


def dispatch_call(call: Call, request: Request) -> tuple[int, Repeat]:
    if entry_point := _ENTRY_POINTS.get(request.slot):
        return entry_point.run(call, request)
    name = DISPATCH_ORDER[request.slot]
    print(f"kern2hw: cl{name} is not supported", file=sys.stderr)
    code = _UNSUPPORTED_CALL_CODES.get(name, Code.INVALID_OPERATION)
    if name in _ERROR_POINTER_POSITIONS:
        call.host.write(request.arguments[_ERROR_POINTER_POSITIONS[name]], pack_uint(code))
    return 0 if name in _ERROR_POINTER_POSITIONS or name == "SVMAlloc" else code, Repeat.NEVER
