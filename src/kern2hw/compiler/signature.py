"""Kernel and `io` channel signatures, which the host uses to validate launches. A `.k2h` stores them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kern2hw.ir.attributes import Channel, DataType, IdKind, LaunchFieldName
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import get_all_operands, walk_ops
from kern2hw.ir.program import Kernel, Module, Parameter, PipeParameter
from kern2hw.ir.traits import get_max_group_size

_GROUP_QUERIES = {IdKind.LOCAL, IdKind.GROUP, LaunchFieldName.LOCAL_SIZE, LaunchFieldName.NUM_GROUPS}


@dataclass(frozen=True)
class ParameterSignature:
    name: str
    type: DataType  # of the value, or of what the pointer points at
    kind: str  # "value", "buffer" or "local"
    const: bool = False
    max_bytes: int = 0  # of a `__local` argument


@dataclass(frozen=True)
class KernelSignature:
    name: str
    parameters: tuple[ParameterSignature, ...]
    autorun: bool
    required_group: tuple[int, ...] | None
    max_group_items: int | None
    sees_groups: bool  # whether it queries local IDs, group IDs, the local size or the group count
    pipes: tuple[PipeParameter, ...] = ()  # not among `parameters`

    @property
    def source_parameters(self) -> list[ParameterSignature | PipeParameter]:
        """The parameters and the pipes, in their order in the source."""
        merged: list[ParameterSignature | PipeParameter] = [*self.parameters]
        for pipe in self.pipes:
            merged.insert(pipe.position, pipe)
        return merged


@dataclass(frozen=True)
class StreamSignature:
    """An `io` channel."""

    name: str  # as in `io("name")`
    channel: str
    type: DataType
    to_kernel: bool


@dataclass(frozen=True)
class Signatures:
    kernels: tuple[KernelSignature, ...]
    streams: tuple[StreamSignature, ...]


def build_signatures(module: Module, ends: Mapping[Channel, Any]) -> Signatures:
    streams = [
        StreamSignature(channel.io, channel.name, channel.type, to_kernel=end.reader is not None)
        for channel, end in ends.items()
        if channel.io is not None and (end.reader or end.writer)
    ]
    kernels = (_build_kernel_signature(k, module.pipe_parameters.get(k.name, ())) for k in module.kernels)
    return Signatures(tuple(kernels), tuple(streams))


def _build_kernel_signature(kernel: Kernel, pipes: tuple[PipeParameter, ...]) -> KernelSignature:
    sees_groups = any(
        value.opcode in (Opcode.WORK_ITEM, Opcode.LAUNCH) and value.query.name in _GROUP_QUERIES
        for op in walk_ops(kernel.body)
        for value in get_all_operands(op)
    )
    return KernelSignature(
        kernel.name,
        tuple(map(_build_parameter_signature, kernel.parameters)),
        kernel.attributes.autorun,
        kernel.attributes.reqd_work_group_size,
        get_max_group_size(kernel),
        sees_groups,
        pipes,
    )


def _build_parameter_signature(parameter: Parameter) -> ParameterSignature:
    if parameter.object is None:
        return ParameterSignature(parameter.name, parameter.type, "value")
    if parameter.object.is_buffer:
        return ParameterSignature(parameter.name, parameter.type, "buffer", parameter.const)
    return ParameterSignature(parameter.name, parameter.type, "local", max_bytes=parameter.object.size)


def to_numpy_dtype(data_type: DataType) -> np.dtype:
    """Return the dtype with the layout of `data_type`. A vector is a subarray; 3 lanes are padded to 4."""
    if data_type.fields:
        names, offsets, types = zip(*data_type.fields, strict=True)
        formats = [to_numpy_dtype(member) for member in types]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": data_type.size})
    if data_type.element:
        return np.dtype((to_numpy_dtype(data_type.element), (data_type.count,)))
    if data_type.scalar is None:
        return np.dtype(np.uint8 if data_type.size <= 1 else f"V{data_type.size}")
    lane = np.dtype(data_type.scalar)
    return lane if data_type.size == lane.itemsize else np.dtype((lane, (data_type.size // lane.itemsize,)))
