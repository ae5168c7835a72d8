"""Kernels, their arguments, and launches."""

import weakref
from math import prod
from typing import Annotated

from kern2hw.compiler.signature import ParameterSignature
from kern2hw.host.backend import Local
from kern2hw.host.errors import ArgumentError
from kern2hw.host.index_space import MAX_ITEMS, build_index_space
from kern2hw.host.queue import get_launchable_kernel
from kern2hw.ir.attributes import Space
from kern2hw.ir.program import DEFAULT_MAX_GROUP_SIZE, PipeParameter
from kern2hw.opencl.api.pipes import set_pipe_argument
from kern2hw.opencl.api.programs import build_and_open
from kern2hw.opencl.calls import (
    Array,
    Call,
    EventArguments,
    Info,
    Uint,
    check_same_context,
    lookup_info,
    pack_uint,
    pack_words,
    register_entry_point,
    unpack_words,
)
from kern2hw.opencl.connection import Repeat
from kern2hw.opencl.constants import ApiError, Code, CommandType, GroupInfo, KernelInfo
from kern2hw.opencl.handles import Device
from kern2hw.opencl.objects import Argument, BufferArgument, Launch, Memory, Queue
from kern2hw.opencl.program import NOT_BUILT, Kernel, Program

Sizes = Annotated[bytes | None, Array("dimensions")]

_READ_ONLY, _WRITE_ONLY, _NO_ACCESS_QUALIFIER = 0x11A0, 0x11A1, 0x11A3
_CONST, _RESTRICT, _VOLATILE, _PIPE_QUALIFIER = (1 << bit for bit in range(4))


def _build_binary(call: Call, program: Program) -> None:
    """Build an unbuilt binary program, since Intel's runtime lets hosts omit `clBuildProgram`."""
    if program.input_binary and program.status == NOT_BUILT:
        build_and_open(call, program)


@register_entry_point("CreateKernel")
def create_kernel(call: Call, program: Program, name: int) -> Kernel:
    if not name:
        raise ApiError(Code.INVALID_VALUE)
    _build_binary(call, program)
    kernel_name = call.host.read_string(name).decode(errors="replace")
    if not program.launchable_kernels and not program.session:
        raise ApiError(Code.INVALID_KERNEL_NAME, "the program has no kernels")
    assert program.session
    signatures = program.session.program.signatures
    try:
        return Kernel(program, get_launchable_kernel(signatures, kernel_name))
    except (
        ArgumentError
    ) as error:  # PyOpenCL looks up its private attributes as kernels; print nothing for those
        raise ApiError(Code.INVALID_KERNEL_NAME, "" if kernel_name.startswith("_") else str(error)) from None


@register_entry_point("CreateKernelsInProgram")
def create_kernels(
    call: Call, program: Program, num_entries: Uint, kernels_pointer: int, count_pointer: int
) -> None:
    _build_binary(call, program)
    signatures = program.launchable_kernels
    if kernels_pointer:
        if num_entries < len(signatures):
            raise ApiError(Code.INVALID_VALUE)
        kernels = [call.driver.handles.publish_handle(Kernel(program, s), call.host) for s in signatures]
        call.host.write(kernels_pointer, pack_words(*kernels))
    call.host.write(count_pointer, pack_uint(len(signatures)))


def _get_parameter(kernel: Kernel, index: int) -> ParameterSignature | PipeParameter:
    """Return the parameter at `index` in the source, where pipes count too."""
    name, parameters = kernel.signature.name, kernel.signature.source_parameters
    if index >= len(parameters):
        raise ApiError(Code.INVALID_ARG_INDEX, f"kernel '{name}' has {len(parameters)} arguments")
    return parameters[index]


@register_entry_point("SetKernelArg")
def set_argument(
    call: Call, kernel: Kernel, index: Uint, size: int, value: Annotated[bytes | None, Array("size", 1)]
) -> Repeat:
    parameter = _get_parameter(kernel, index)
    if isinstance(parameter, PipeParameter):
        set_pipe_argument(call, kernel, parameter, value)
        return Repeat.NEVER

    def make_argument_error(code: Code, reason: str) -> ApiError:
        return ApiError(code, f"argument '{parameter.name}' of kernel '{kernel.signature.name}' {reason}")

    argument: Argument
    if parameter.kind == "local":
        if value is not None:
            raise make_argument_error(
                Code.INVALID_ARG_VALUE, "is a __local pointer, and takes a size with NULL"
            )
        if not 0 < size <= parameter.max_bytes:
            advice = "__attribute__((local_mem_size(N))) on the parameter sets that limit"
            reason = f"accepts 1 to {parameter.max_bytes} bytes, not {size}; {advice}"
            raise make_argument_error(Code.INVALID_ARG_SIZE, reason)
        argument = Local(size)
    elif size != (expected_size := 8 if parameter.kind == "buffer" else parameter.type.size):
        raise make_argument_error(Code.INVALID_ARG_SIZE, f"takes {expected_size} bytes, not {size}")
    elif parameter.kind == "buffer":
        address = int.from_bytes(value or b"", "little")
        argument = None
        if address:
            memory = call.driver.handles.lookup_handle(address, Memory)
            check_same_context(kernel.program.context, memory.context)
            argument = BufferArgument(weakref.ref(memory), memory.contents, memory.offset, memory.size)
    elif value is None:
        raise make_argument_error(Code.INVALID_ARG_VALUE, "needs a value, not NULL")
    else:
        argument = value
    kernel.arguments[index - sum(pipe.position < index for pipe in kernel.signature.pipes)] = argument
    return Repeat.ANY_DATA if parameter.kind == "value" else Repeat.EQUAL


@register_entry_point("EnqueueNDRangeKernel")
def enqueue_ndrange(
    call: Call,
    queue: Queue,
    kernel: Kernel,
    dimensions: Uint,
    offset: Sizes,
    global_size: Sizes,
    local_size: Sizes,
    event_arguments: EventArguments,
) -> Repeat:
    if not 1 <= dimensions <= 3:
        raise ApiError(Code.INVALID_WORK_DIMENSION)
    if global_size is None:
        raise ApiError(Code.INVALID_GLOBAL_WORK_SIZE)
    launch = _build_launch(queue, kernel, (global_size, local_size, offset))
    return _enqueue_launch(call, queue, event_arguments, CommandType.NDRANGE_KERNEL, launch)


@register_entry_point("EnqueueTask")
def enqueue_task(call: Call, queue: Queue, kernel: Kernel, event_arguments: EventArguments) -> Repeat:
    launch = _build_launch(queue, kernel, (pack_words(1), pack_words(1), None))
    return _enqueue_launch(call, queue, event_arguments, CommandType.TASK, launch)


def _enqueue_launch(
    call: Call, queue: Queue, event_arguments: EventArguments, kind: CommandType, launch: Launch | None
) -> Repeat:
    call.enqueue_command(queue, event_arguments, kind, launch)
    return Repeat.NEVER if event_arguments.wait_list or event_arguments.event_pointer else Repeat.COMMAND


def _build_launch(queue: Queue, kernel: Kernel, sizes: tuple[bytes | None, ...]) -> Launch | None:
    """Validate and return the launch, or None for an empty range, which is a no-op as in OpenCL 2.1.

    `sizes` are the global size, the local size and the offset.
    """
    check_same_context(queue.context, kernel.program.context)
    signature, set_arguments = kernel.signature, kernel.arguments
    if len(set_arguments) < len(signature.parameters):
        unset = next(parameter for k, parameter in enumerate(signature.parameters) if k not in set_arguments)
        raise ApiError(
            Code.INVALID_KERNEL_ARGS, f"argument '{unset.name}' of kernel '{signature.name}' is not set"
        )
    if not kernel.last_space or kernel.last_space[0] != sizes:
        global_size, local_size, offset = map(unpack_words, sizes)
        try:
            kernel.last_space = (
                sizes,
                build_index_space(signature, global_size, local_size or None, offset or None),
            )
        except ArgumentError as error:
            raise ApiError(_select_range_error_code(global_size, offset), str(error)) from None
    arguments, space = [set_arguments[k] for k in range(len(set_arguments))], kernel.last_space[1]
    return Launch(kernel.session, signature.name, arguments, space) if all(space.global_size) else None


def _select_range_error_code(global_size: list[int], offset: list[int]) -> Code:
    if prod(global_size) > MAX_ITEMS:
        return Code.INVALID_GLOBAL_WORK_SIZE
    overflows = any(first + count > MAX_ITEMS for first, count in zip(offset, global_size, strict=False))
    return Code.INVALID_GLOBAL_OFFSET if overflows else Code.INVALID_WORK_GROUP_SIZE


@register_entry_point("GetKernelInfo")
def get_kernel_info(call: Call, kernel: Kernel, name: Uint) -> Info:
    if name == KernelInfo.ATTRIBUTES:
        return lookup_info(name, {name: " ".join(kernel.declaration.attributes)})
    return lookup_info(
        name,
        {
            KernelInfo.FUNCTION_NAME: kernel.signature.name,
            KernelInfo.NUM_ARGS: pack_uint(len(kernel.signature.source_parameters)),
            KernelInfo.REFERENCE_COUNT: pack_uint(kernel.references),
            KernelInfo.CONTEXT: pack_words(kernel.program.context.address),
            KernelInfo.PROGRAM: pack_words(kernel.program.address),
        },
    )


@register_entry_point("GetKernelArgInfo")
def get_argument_info(call: Call, kernel: Kernel, index: Uint, name: Uint) -> Info:
    parameter = _get_parameter(kernel, index)
    if isinstance(parameter, PipeParameter):
        return lookup_info(
            name,
            {
                KernelInfo.ARG_ADDRESS_QUALIFIER: pack_uint(KernelInfo.ARG_ADDRESS_GLOBAL),
                KernelInfo.ARG_ACCESS_QUALIFIER: pack_uint(_READ_ONLY if parameter.is_input else _WRITE_ONLY),
                KernelInfo.ARG_TYPE_NAME: parameter.type.name,
                KernelInfo.ARG_TYPE_QUALIFIER: pack_words(_PIPE_QUALIFIER),
                KernelInfo.ARG_NAME: parameter.name,
            },
        )
    declared = kernel.declaration.parameters[index]
    qualifiers = _CONST * declared.const | _RESTRICT * declared.restrict | _VOLATILE * declared.volatile
    return lookup_info(
        name,
        {
            KernelInfo.ARG_ADDRESS_QUALIFIER: pack_uint(KernelInfo[f"ARG_ADDRESS_{declared.space.name}"]),
            KernelInfo.ARG_ACCESS_QUALIFIER: pack_uint(_NO_ACCESS_QUALIFIER),
            KernelInfo.ARG_TYPE_NAME: declared.type_name,
            KernelInfo.ARG_TYPE_QUALIFIER: pack_words(qualifiers),
            KernelInfo.ARG_NAME: parameter.name,
        },
    )


@register_entry_point("GetKernelWorkGroupInfo")
def get_work_group_info(call: Call, kernel: Kernel, device: int, name: Uint) -> Info:
    if device:
        call.driver.handles.lookup_handle(device, Device)
    signature = kernel.signature
    if name in (GroupInfo.LOCAL_MEM_SIZE, GroupInfo.PRIVATE_MEM_SIZE):
        return pack_words(
            _count_array_bytes(kernel, Space.LOCAL if name == GroupInfo.LOCAL_MEM_SIZE else Space.PRIVATE)
        )
    return lookup_info(
        name,
        {
            GroupInfo.WORK_GROUP_SIZE: pack_words(signature.max_group_items or DEFAULT_MAX_GROUP_SIZE),
            GroupInfo.COMPILE_WORK_GROUP_SIZE: pack_words(*signature.required_group or (0, 0, 0)),
            GroupInfo.PREFERRED_WORK_GROUP_SIZE_MULTIPLE: pack_words(1),
        },
    )


def _count_array_bytes(kernel: Kernel, space: Space) -> int:
    module = kernel.session.program.design.module
    objects = next(k.objects for k in module.kernels if k.name == kernel.signature.name)
    argument_sizes = [
        a.nbytes for a in kernel.arguments.values() if isinstance(a, Local) and space is Space.LOCAL
    ]
    return sum(argument_sizes) + sum(o.size for o in objects if o.space is space and o.argument is None)
