"""Parses the arguments and sizes of the launches that `check` estimates."""

from collections.abc import Mapping, Sequence

from kern2hw.cli.launches import parse_sizes
from kern2hw.compiler.signature import KernelSignature, Signatures
from kern2hw.estimate.launch_values import LaunchShape
from kern2hw.estimate.typical_launch import is_integer
from kern2hw.host.errors import ArgumentError
from kern2hw.host.index_space import build_index_space
from kern2hw.host.values import encode_value

_SIZE_NAMES = ("global", "local")


def _parse_shape(kernel: KernelSignature, texts: Mapping[str, str]) -> LaunchShape:
    arguments, sizes = {}, {}
    integers = {p.name: p for p in kernel.parameters if p.kind == "value" and is_integer(p.type)}
    for name, text in texts.items():
        try:
            if name in integers:
                data = encode_value(int(text, 0), integers[name].type, f"argument '{name}'")
                arguments[name] = int.from_bytes(data, "little")
            elif name in _SIZE_NAMES:
                sizes[name] = parse_sizes(text)
        except ValueError as error:
            raise ArgumentError(f"cannot use {name}={text}: {error}") from None
    if "global" not in sizes:
        if sizes:
            raise ArgumentError(f"local={texts['local']} needs global= too")
        return LaunchShape(arguments)
    if not all(sizes["global"]):
        raise ArgumentError(f"global={texts['global']} launches no work-item")
    space = build_index_space(kernel, sizes["global"], sizes.get("local"), None)
    return LaunchShape(arguments, space.global_size, space.local_size)


def parse_launch_shapes(signatures: Signatures, words: Sequence[str]) -> dict[str, LaunchShape]:
    """Return each kernel's shape. NAME=VALUE applies to all that have NAME, KERNEL.NAME=VALUE to one."""
    kernels = [kernel for kernel in signatures.kernels if not kernel.autorun]
    texts: dict[str, dict[str, str]] = {kernel.name: {} for kernel in kernels}
    for word in sorted(words, key=lambda word: "." in word.partition("=")[0]):
        key, _, text = word.partition("=")
        kernel_name, _, name = key.rpartition(".")
        matches = [
            kernel
            for kernel in kernels
            if kernel_name in ("", kernel.name)
            and name in (*_SIZE_NAMES, *(p.name for p in kernel.parameters))
        ]
        if not matches:
            raise ArgumentError(f"no kernel has the argument '{key}'")
        for kernel in matches:
            texts[kernel.name][name] = text
    return {kernel.name: _parse_shape(kernel, texts[kernel.name]) for kernel in kernels}
