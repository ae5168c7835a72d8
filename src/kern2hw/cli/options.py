"""Command-line flags for every field of `Options`, and compilation of the files on a command line."""

import os
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from kern2hw.errors import Diagnostic, Error
from kern2hw.options import DEFAULT_AREA_PERCENT, DEFAULT_CLOCK_MHZ, DEFAULT_IP, Options
from kern2hw.program import DICT_OPTIONS, Program, compile_or_load

_FLOAT_FLAGS = {
    "single_precision_constant": (["-cl-single-precision-constant"], "treat 1.0 as a float literal"),
    "denorms_are_zero": (["-cl-denorms-are-zero"], "flush subnormal numbers to zero"),
    "fast_relaxed_math": (["-cl-fast-relaxed-math"], "enable all relaxed floating-point optimizations"),
    "fp_reassociate": (
        ["-ffp-reassociate", "-fp-relaxed", "--fp-relaxed"],
        "reorder float sums and products",
    ),
    "fp_contract": (["-ffp-contract=fast", "-fpc", "--fpc", "-cl-mad-enable"], "fuse multiplies and adds"),
}


def add_option_flags(parser: ArgumentParser) -> None:
    """Add the compiler flags to `parser`. An omitted flag sets no attribute, so `Options` has the default."""
    add = parser.add_argument_group("compiler options", argument_default=SUPPRESS).add_argument
    add(
        "--board",
        help=f"a name from `kern2hw boards`, a .toml file or MODULE:CLASS (default {Options.board})",
    )
    add("--memory", help="global memory: onchip, sdram, ddr3, axi4, or a size as in onchip:256K")
    add("--link", help="uart (default), or ethernet or pcie for an endpoint beside the UART")
    add(
        "--ip", metavar="ADDRESS", help=f"the board's IPv4 address for --link ethernet (default {DEFAULT_IP})"
    )
    add(
        "--io",
        action="append",
        type=_parse_io_binding,
        metavar="NAME=PINS",
        help="bind an io channel to board pins",
    )
    add("--seed", type=int, metavar="N", help=f"placement seed (default {Options.seed})")
    add("--clock", type=float, metavar="MHZ", help=f"default: {DEFAULT_CLOCK_MHZ:g}, or what routing reaches")
    add(
        "--area",
        type=float,
        metavar="PERCENT",
        help=f"area limit (default: {DEFAULT_AREA_PERCENT:g} for lanes, all that routes for tiles)",
    )
    add("--lanes", type=int, metavar="N", help="vectorize every eligible loop by N, ignoring --area")
    add("--config", metavar="FILE", help="rebuild the design of this config.json, without a search")
    add(
        "-D",
        dest="defines",
        action="append",
        type=_parse_define,
        metavar="NAME[=VALUE]",
        help="define a macro",
    )
    add("-I", dest="include_dirs", action="append", metavar="DIR", help="add an #include directory")
    add(
        "--channel-depth", dest="channel_depths", action="append", type=_parse_channel_depth, metavar="NAME=N"
    )
    add("--max-concurrent-work-groups", type=int, metavar="N", help="cap the work-groups in flight")
    add("--max-concurrent-work-items", type=int, metavar="N", help="cap the work-items in flight")
    add("--max-outstanding", type=int, metavar="N", help="requests in flight for each global access")
    add(
        "--no-bounds-checks",
        dest="bounds_checks",
        action="store_false",
        help="omit bounds checks from the hardware",
    )
    add("--max-cache-bytes", type=int, metavar="N", help="the largest cache for one buffer; 0 allows none")
    add("--max-tile-multipliers", type=int, metavar="N", help="multipliers for all tiled loop nests")
    add("--max-tile-rams", type=int, metavar="N", help="block RAMs for all tiles")
    add("--profile", action="store_true", help="build in counters of stalls, latencies and bytes moved")
    for name, (spellings, help_text) in _FLOAT_FLAGS.items():
        add(*spellings, f"--{name.replace('_', '-')}", dest=name, action="store_true", help=help_text)
    add("-ffp-contract=off", dest="fp_contract", action="store_false", help="the default")


def add_library_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("libraries").add_argument
    add(
        "-l",
        dest="libraries",
        action="append",
        metavar="FILE",
        help="link an .aoclib, or the .xml of RTL functions",
    )
    add("-L", dest="library_dirs", action="append", metavar="DIR", help="add a directory to search for -l")


def find_libraries(arguments: Namespace) -> list[str]:
    """Return the paths of the `-l` libraries."""
    directories, paths = [*(arguments.library_dirs or ()), os.curdir], []
    for name in arguments.libraries or ():
        file_name = name if name.lower().endswith((".aoclib", ".aoco", ".xml")) else f"{name}.aoclib"
        candidates = [Path(directory, file_name) for directory in directories]
        if not (path := next(filter(os.path.isfile, candidates), None)):
            raise Error(f"cannot find the library {file_name}; add its directory with -L")
        paths.append(str(path))
    return paths


def _parse_define(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    return name, value if equals else "1"


def _parse_io_binding(text: str) -> tuple[str, str]:
    name, equals, pins = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"expected NAME=PINS, not '{text}'")
    return name, pins


def _parse_channel_depth(text: str) -> tuple[str, int]:
    name, _, depth = text.partition("=")
    if not depth.isdecimal():
        raise ArgumentTypeError(f"expected NAME=N, not '{text}'")
    return name, int(depth)


def get_option_flags(arguments: Namespace) -> dict[str, Any]:
    """Return the compiler options in `arguments`. The value of a dict option is still a list of pairs."""
    return {f.name: getattr(arguments, f.name) for f in fields(Options) if hasattr(arguments, f.name)}


def get_compile_keywords(arguments: Namespace) -> dict[str, Any]:
    """Return the compiler options in `arguments` as keywords for `compile`."""
    return {name: dict(v) if name in DICT_OPTIONS else v for name, v in get_option_flags(arguments).items()}


def build_program(files: Sequence[str], arguments: Namespace) -> Program:
    """Compile the source `files`, or load one `.k2h`."""
    if not files:
        raise Error("no source file was given")
    return compile_or_load(files, get_compile_keywords(arguments))


def list_input_files(files: Sequence[str], arguments: Namespace) -> list[str]:
    """Return `files`, and the values of the compiler options that may name a file, such as `--board`."""
    return [*files, *(value for value in get_compile_keywords(arguments).values() if isinstance(value, str))]


def print_warnings(warnings: Iterable[Diagnostic]) -> None:
    for warning in warnings:
        print(warning, file=sys.stderr)
