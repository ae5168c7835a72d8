"""Encodes Python and NumPy values as kernel data, rejecting conversions that would change a value."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kern2hw.compiler.signature import to_numpy_dtype
from kern2hw.host.errors import ArgumentError
from kern2hw.ir.attributes import DataType


def encode_value(value: Any, data_type: DataType, description: str) -> bytes:
    """Encode `value` as the C type `data_type`. `description` names the value in errors."""
    if isinstance(value, bytes) and len(value) == data_type.size:
        return value
    if isinstance(value, np.ndarray) and value.size == 1 and data_type.count == 1 and not data_type.element:
        value = value.flat[0]
    if data_type.fields:
        return _encode_struct(value, data_type, description)
    if data_type.element is None and data_type.count == 1:
        return _encode_number(value, data_type, description).ljust(data_type.size, b"\0")
    padded_count = to_numpy_dtype(data_type).shape[0]
    items = list(value) if isinstance(value, Sequence | np.void) or np.ndim(value) else []
    if len(items) not in (data_type.count, padded_count):
        actual = _describe_value(value)
        raise ArgumentError(
            f"{description} is {data_type.name} and needs {data_type.count} values, not {actual}"
        )
    parts = [
        encode_value(item, data_type.element, f"{description}[{k}]")
        if data_type.element
        else _encode_number(item, data_type, description)
        for k, item in enumerate(items[: data_type.count])
    ]
    return b"".join(parts).ljust(data_type.size, b"\0")


def _describe_value(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return f"{type(value).__name__} {value!r:.60}"


def _encode_number(value: Any, data_type: DataType, description: str) -> bytes:
    dtype = np.dtype(data_type.scalar)
    if dtype.kind == "f":
        if not isinstance(value, Real):
            raise ArgumentError(
                f"{description} is {data_type.name} and needs a number, not {_describe_value(value)}"
            )
        try:
            with np.errstate(over="raise"):
                return np.array(value, dtype).tobytes()
        except FloatingPointError, OverflowError:
            raise ArgumentError(f"{description} is {data_type.name}, which cannot hold {value}") from None
    if not isinstance(value, Integral | np.bool_):
        raise ArgumentError(
            f"{description} is {data_type.name} and needs an integer, not {_describe_value(value)}"
        )
    bits, signed = data_type.bits or 8 * dtype.itemsize, dtype.kind == "i"
    low = -(1 << bits - 1) if signed else 0
    high = low + (1 << bits) - 1
    if not low <= int(value) <= high:
        raise ArgumentError(f"{description} is {data_type.name}, which holds {low} to {high}, not {value}")
    return int(value).to_bytes(dtype.itemsize, "little", signed=signed)


def _is_union(data_type: DataType) -> bool:
    return len(data_type.fields) > 1 and not any(offset for _, offset, _ in data_type.fields)


def _encode_struct(value: Any, data_type: DataType, description: str) -> bytes:
    """Encode members by name, so a NumPy dtype needs no matching padding. A union takes any one member."""
    names = [name for name, _, _ in data_type.fields]
    if isinstance(value, np.void) and value.dtype.names:
        if _has_same_layout(value.dtype, to_numpy_dtype(data_type)):
            return value.tobytes()
        value = {name: value[name] for name in value.dtype.names}
    elif isinstance(value, tuple | list) and len(value) == len(names):
        value = dict(zip(names, value, strict=True))
    if not isinstance(value, Mapping) or not (
        len(value) == 1 and set(value) <= set(names) if _is_union(data_type) else set(value) == set(names)
    ):
        actual_description = (
            f"members {', '.join(map(str, value))}" if isinstance(value, Mapping) else _describe_value(value)
        )
        raise ArgumentError(
            f"{description} is {data_type.name} with members {', '.join(names)}; got {actual_description}"
        )
    packed = bytearray(data_type.size)
    for name, offset, member in data_type.fields:
        if name in value:
            packed[offset : offset + member.size] = encode_value(value[name], member, f"{description}.{name}")
    return bytes(packed)


@cache
def _get_scalar_layout(dtype: np.dtype, start: int = 0) -> dict[int, tuple[bool, int]]:
    """Map the byte offset of each scalar in `dtype` to (is a float, size in bytes)."""
    if dtype.fields:
        parts = [(member, offset) for member, offset, *_ in dtype.fields.values()]
    elif dtype.subdtype:
        parts = [(dtype.base, k * dtype.base.itemsize) for k in range(math.prod(dtype.shape))]
    elif dtype.kind == "c":
        parts = [(np.dtype(f"f{dtype.itemsize // 2}"), k * dtype.itemsize // 2) for k in range(2)]
    else:  # halves are often held as 16-bit integers
        return {start: (dtype.kind == "f" and dtype.itemsize > 2, dtype.itemsize)}
    return {
        scalar_offset: lane
        for part, offset in parts
        for scalar_offset, lane in _get_scalar_layout(part, start + offset).items()
    }


def _has_same_layout(actual: np.dtype, expected: np.dtype) -> bool:
    """Return whether sizes and member offsets match. Either dtype may have explicit padding members."""
    if actual.itemsize != expected.itemsize:
        return False
    actual_layout, expected_layout = _get_scalar_layout(actual), _get_scalar_layout(expected)
    assert actual.fields and expected.fields
    offsets_match = all(
        actual.fields[name][1] == expected.fields[name][1]
        for name in actual.fields
        if name in expected.fields
    )
    return offsets_match and (
        actual_layout.items() <= expected_layout.items() or expected_layout.items() <= actual_layout.items()
    )


def check_elements(actual: np.dtype, data_type: DataType, description: str) -> None:
    """Raise `ArgumentError` if a pointer to `data_type` would misread `actual`. Byte types always match."""
    expected = to_numpy_dtype(data_type)
    if 1 in (actual.itemsize, expected.base.itemsize) or (actual.kind == "V" and not actual.names):
        return
    if actual.names and expected.names:
        is_compatible = _has_same_layout(actual, expected) or (
            _is_union(data_type) and actual.itemsize == data_type.size
        )
    else:
        is_compatible = set(_get_scalar_layout(actual).values()) <= set(_get_scalar_layout(expected).values())
    if not is_compatible:
        raise ArgumentError(
            f"{description} points at {data_type.name} ({expected.base}), but the buffer holds {actual}; "
            "convert the array, or reinterpret the buffer with view()"
        )


def convert_array(array: np.ndarray, data_type: DataType, description: str) -> np.ndarray:
    """Return `array` as elements for a pointer to `data_type`, or raise `ArgumentError`.

    Numbers are converted by value. Bytes are taken as they are only for `void` and for aggregates.
    """
    expected, actual = to_numpy_dtype(data_type), array.dtype
    element_dtype = expected.base
    if element_dtype.names or not (data_type.scalar or data_type.element):
        if actual.names and actual.names == element_dtype.names and not _is_union(data_type):
            has_same_layout = _has_same_layout(actual, element_dtype)
            return array if has_same_layout else convert_elements(array, element_dtype, description)
        if element_dtype.names and actual.itemsize == 1 and actual != np.uint8:
            raise ArgumentError(f"{description} points at {data_type.name}, but the array holds {actual}")
        return array  # a launch checks the layout
    if actual.names:
        if set(_get_scalar_layout(actual).values()) != set(_get_scalar_layout(element_dtype).values()):
            raise ArgumentError(f"{description} points at {data_type.name}, but the array holds {actual}")
        return array
    if actual.kind == "V" or {actual, element_dtype} == {np.dtype(np.float16), np.dtype(np.uint16)}:
        return array  # raw bytes, or the bits of halves
    if actual.kind == "c" and element_dtype.kind == "f" and element_dtype.itemsize > 2:  # pairs of floats
        return convert_elements(array, np.dtype(f"c{2 * element_dtype.itemsize}"), description)
    return pad_vectors(convert_elements(array, element_dtype, description), data_type)


def pad_vectors(array: np.ndarray, data_type: DataType) -> np.ndarray:
    """If `array` holds rows of 3 for a 3-lane vector type, return it padded to rows of 4."""
    if array.shape[-1:] == (3,) and data_type.count == 3 and to_numpy_dtype(data_type).shape == (4,):
        return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 1)])
    return array


def to_device_dtype(dtype: DTypeLike) -> np.dtype:
    """Return `dtype` in the device's byte order. Raise `ArgumentError` for object and string dtypes."""
    try:
        device_dtype = np.dtype(dtype)
    except TypeError as error:
        raise ArgumentError(str(error)) from None
    if device_dtype.hasobject or not device_dtype.itemsize or device_dtype.kind in "UT":
        raise ArgumentError(f"a buffer holds numbers or structs of them, not {device_dtype}")
    return device_dtype.newbyteorder("<") if not device_dtype.isnative else device_dtype


def convert_elements(values: ArrayLike, dtype: np.dtype, description: str) -> np.ndarray:
    """Convert `values` to an array of `dtype`. Floats may round; other changes raise `ArgumentError`."""
    try:
        array = np.asarray(values, dtype if dtype.names and not hasattr(values, "dtype") else None)
        if array.dtype.kind == "f" and not hasattr(values, "dtype") and dtype.kind == "u":
            array = np.asarray(values, object)  # NumPy makes floats of a list that mixes in huge integers
        if array.dtype == dtype:
            return array
        with np.errstate(over="raise", invalid="raise"):
            if array.dtype.names == dtype.names and (array.dtype.kind != "c" or dtype.kind == "c"):
                converted = array.astype(dtype)
                if dtype.kind in "fc" or (converted == array).all():
                    return converted
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ArgumentError(f"{description} holds {dtype}: {error}") from None
    raise ArgumentError(f"{description} holds {dtype}, which cannot represent these {array.dtype} values")
