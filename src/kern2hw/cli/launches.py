"""Parses launches from the command line: a kernel name followed by NAME=VALUE arguments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from kern2hw.compiler.signature import ParameterSignature, Signatures, to_numpy_dtype
from kern2hw.host.backend import Local
from kern2hw.host.errors import ArgumentError
from kern2hw.host.queue import get_launchable_kernel
from kern2hw.host.values import convert_array, convert_elements

_SIZE_KEYWORDS = {"global": "global_size", "local": "local_size", "global-offset": "global_offset"}


@dataclass(eq=False)
class Array:
    """The initial contents of one buffer. `output` is true if any kernel may write to it."""

    name: str
    values: np.ndarray
    output: bool = False


@dataclass
class Job:
    """The launches of one run. Each is (kernel name, arguments with an `Array` per buffer, size keywords)."""

    signatures: Signatures
    launches: list[tuple[str, list[Any], dict[str, Any]]] = field(default_factory=list)
    arrays: list[Array] = field(default_factory=list)
    input_files: list[str] = field(default_factory=list)
    _arrays_by_name: dict[str, Array] = field(default_factory=dict)

    def add_launch(self, kernel: str, words: Sequence[str]) -> None:
        parameters = get_launchable_kernel(self.signatures, kernel).parameters
        names = [parameter.name for parameter in parameters]
        value_texts = {name: text for name, _, text in (word.partition("=") for word in words)}
        usage = f"kernel '{kernel}' takes {' '.join(f'{name}=...' for name in names) or 'no arguments'}"
        if unknown := [name for name in value_texts if name not in names and name not in _SIZE_KEYWORDS]:
            raise ArgumentError(f"there is no argument '{unknown[0]}'; {usage}")
        if missing := [name for name in names if not value_texts.get(name)]:
            raise ArgumentError(f"'{missing[0]}' has no value; {usage}")
        arguments, sizes = [], {}
        try:
            for name in value_texts.keys() & _SIZE_KEYWORDS.keys():
                sizes[_SIZE_KEYWORDS[name]] = parse_sizes(value_texts[name])
            for name, parameter in zip(names, parameters, strict=True):
                arguments.append(self._parse_argument(kernel, parameter, value_texts[name]))
        except (ValueError, EOFError, MemoryError) as error:
            raise ArgumentError(f"cannot use {name}={value_texts[name]}: {error}") from None
        self.launches.append((kernel, arguments, sizes))

    def _parse_argument(self, kernel: str, parameter: ParameterSignature, text: str) -> Any:
        if parameter.kind == "local":
            return Local(int(text, 0))
        if is_file := text.lower().endswith(".npy"):
            self.input_files.append(text)
        if parameter.kind == "value":
            if is_file:
                return _load_array(text)
            numbers = tuple(map(_parse_number, text.split(",")))
            return numbers if len(numbers) > 1 or parameter.type.fields else numbers[0]
        if text.lower() == "null":
            return None
        if not text.startswith("@"):
            name = parameter.name
            used_names = {other.name for other in self.arrays} | {
                s.channel for s in self.signatures.streams if not s.to_kernel
            }
            while name in used_names:
                name = f"{kernel}.{name}"
            if is_file:
                values = convert_array(_load_array(text), parameter.type, f"argument '{parameter.name}'")
            else:
                values = _parse_buffer_contents(text, to_numpy_dtype(parameter.type), seed=len(self.arrays))
            array = Array(name, values)
            self.arrays.append(array)
        elif text[1:] in self._arrays_by_name:
            array = self._arrays_by_name[text[1:]]
        else:
            raise ValueError("no earlier buffer argument has that name")
        self._arrays_by_name[parameter.name] = self._arrays_by_name[f"{kernel}.{parameter.name}"] = array
        array.output |= not parameter.const
        return array


def split_argument_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the file names, and the NAME=VALUE or KERNEL.NAME=VALUE words."""
    arguments = [word for word in words if re.match(r"(\w+\.)?[\w-]+=", word) and not Path(word).is_file()]
    return [word for word in words if word not in arguments], arguments


def parse_sizes(text: str) -> list[int]:
    return [int(size) for size in text.replace("x", ",").split(",")]


def _parse_number(text: str) -> int | float:
    for parse in (int, lambda text: int(text, 0), float):
        try:
            return parse(text)
        except ValueError:
            continue
    raise ValueError(f"'{text}' is not a number")


def _load_array(path: str) -> np.ndarray:
    with open(path, "rb") as file:
        return np.lib.format.read_array(file)


def _parse_buffer_contents(text: str, item_dtype: np.dtype, seed: int) -> np.ndarray:
    initializer, colon, sizes = text.partition(":")
    if not colon:
        return convert_elements(
            [_parse_number(word) for word in text.split(",")], item_dtype.base, "the buffer"
        )
    shape, scalar_dtype = (*map(int, sizes.split("x")), *item_dtype.shape), item_dtype.base
    if initializer == "zeros":
        return np.zeros(shape, scalar_dtype)
    if initializer not in ("arange", "random") or scalar_dtype.kind == "V":
        raise ValueError("expected zeros:N, a .npy file, or for plain numbers arange:N, random:N or a list")
    if initializer == "arange":
        return np.arange(prod(shape)).astype(scalar_dtype).reshape(shape)
    generator = np.random.default_rng(seed)
    if scalar_dtype.kind == "f":
        return generator.random(shape).astype(scalar_dtype)
    return generator.integers(
        np.iinfo(scalar_dtype).min, np.iinfo(scalar_dtype).max, shape, scalar_dtype, endpoint=True
    )
