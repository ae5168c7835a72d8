"""`aoc`, the compiler of Intel's SDK, as a layer over `kern2hw build`. docs/porting.md lists its flags."""

import re
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kern2hw.boards import list_boards
from kern2hw.cli import run_action
from kern2hw.cli.boards import handle_boards
from kern2hw.cli.build import handle_build
from kern2hw.cli.options import (
    add_library_flags,
    add_option_flags,
    find_libraries,
    get_compile_keywords,
    print_warnings,
)
from kern2hw.compiler.build_outputs import get_output_directory
from kern2hw.compiler.objects import ObjectFile, ObjectKind, is_object_name, merge_keywords, read_object_file
from kern2hw.errors import Diagnostic, Error
from kern2hw.files import check_outputs, write_files
from kern2hw.opencl.build_options import is_permissive_flag
from kern2hw.opencl.settings import Settings
from kern2hw.program import compile, validate_options

SDK_BANNER = "kern2hw, in place of the Intel(R) FPGA SDK for OpenCL(TM), Version 19.1"

_MAX_CLOCK_MHZ = 150  # a higher target was meant for a much faster part
_DEFAULT_FLAG = re.compile(
    r"--?(v+|q|g0?|report|shared|emulator-channel-depth-model=strict|(fast|legacy)-emulator)"
)
# Flags for Quartus, for board support packages, and for the memory systems of Intel's boards.
_INAPPLICABLE_FLAG = re.compile(
    r"""--?(no-interleaving | sw-dimm-partition | const-cache-bytes | global-ring | duplicate-ring | ecc
          | force-single-store-ring | num-reorder | board-package | bsp-flow | fast-compile
          | incremental[a-z-]* | high-effort | hyper-optimized-handshaking | dont-error-if-large-area-est
          | parallel | util | time | save-temps | library-debug | ghdl | emulator-channel-depth-model
          | rounding | opt-arg | llc-arg | auto-pipeline | timing-failure-mode | timing-threshold)(=.*)?""",
    re.VERBOSE,
)
_FLAGS_WITH_SEPARATE_VALUE = ("--no-interleaving", "--const-cache-bytes", "--util", "--opt-arg", "--llc-arg")


def _parse_clock(text: str) -> float:
    if not (match := re.fullmatch(r"([0-9]+\.?[0-9]*)(mhz|ghz|ns)?", text.lower())) or not float(match[1]):
        raise ArgumentTypeError(f"expected a frequency or a period, as in 120MHz or 8ns, not '{text}'")
    value = float(match[1])
    return {"ghz": 1000 * value, "ns": 1000 / value}.get(match[2], value)


def _parse_arguments(argv: Sequence[str]) -> Namespace:
    parser = ArgumentParser(prog="aoc", description=SDK_BANNER, allow_abbrev=False, add_help=False)
    add = parser.add_argument
    add("-h", "-help", "--help", action="help", help="show this message")
    add("-version", "--version", action="version", version=SDK_BANNER)
    add("files", nargs="*", metavar="FILE", help=".cl, .aoco or .aocr files")
    add("-o", dest="output", type=Path, metavar="FILE")
    add("-c", dest="suffix", action="store_const", const=".aoco", default=".aocx", help="only compile")
    add("-rtl", "--rtl", dest="suffix", action="store_const", const=".aocr", help="stop before synthesis")
    add("-march", choices=("emulator", "simulator"))
    add("-list-boards", "--list-boards", action="store_true")
    add("-board", dest="board", default=SUPPRESS, help="a vendor's board stands for the --board of exec")
    add("-clock", "-fmax", "--fmax", dest="target_mhz", type=_parse_clock, metavar="120MHz")
    add("-seed", type=int, default=SUPPRESS)
    add("-daz", dest="denorms_are_zero", action="store_true", default=SUPPRESS)
    add("-W", dest="inhibits_warnings", action="store_true", help="print no warnings")
    add("-Werror", dest="fails_on_warnings", action="store_true", help="make warnings errors")
    add_library_flags(parser)
    add_option_flags(parser)
    words, forwarded, ignored = iter(argv), [], []
    for word in words:
        if word in ("-D", "-I", "-L", "-l"):
            forwarded.append(f"{word}={next(words, '')}")
        elif _INAPPLICABLE_FLAG.fullmatch(word) and not _DEFAULT_FLAG.fullmatch(word):
            ignored.append(f"{word} {next(words, '')}" if word in _FLAGS_WITH_SEPARATE_VALUE else word)
        elif re.fullmatch(r"--?profile(=(all|autorun|enqueued))?", word):
            forwarded.append("--profile")
        elif not (_DEFAULT_FLAG.fullmatch(word) or is_permissive_flag(word)):
            forwarded.append(word)
    # argparse would read Intel's flags that start with -l as libraries.
    if unknown := [
        word for word in forwarded if re.match(r"-l[a-z]+-[a-z-]+(=|$)", word) and word != "-list-boards"
    ]:
        parser.error(f"unrecognized arguments: {unknown[0]}")
    arguments = parser.parse_intermixed_args(forwarded, Namespace(ignored_flags=ignored, action=handle_aoc))
    if not arguments.files and not arguments.list_boards:
        parser.error("no input file was given")
    return arguments


def _collect_keywords(arguments: Namespace) -> dict[str, Any]:
    """Return the options of `exec`, overridden by those of the object files and then by `arguments`."""
    defaults, flags = Settings.from_environment().options, get_compile_keywords(arguments)
    objects = [read_object_file(Path(file)) for file in arguments.files if is_object_name(file)]
    stored = merge_keywords([item for item in objects if item.kind is not ObjectKind.LIBRARY])
    board = flags.get("board", "")
    if (
        board
        and ":" not in board
        and not board.endswith(".toml")
        and all(b.name != board for b in list_boards())
    ):
        del flags["board"]
        substitute = validate_options(defaults | stored).board
        arguments.ignored_flags.append(
            f"-board={board} (building for {substitute}; kern2hw exec --board selects another)"
        )
    if arguments.target_mhz and arguments.target_mhz > _MAX_CLOCK_MHZ:
        arguments.ignored_flags.append(f"-clock={arguments.target_mhz:g}MHz")
    elif arguments.target_mhz:
        flags["clock"] = arguments.target_mhz
    keywords = defaults | stored | flags
    keywords["defines"] = defaults.get("defines", {}) | flags.get("defines", {})
    keywords["include_dirs"] = [*flags.get("include_dirs", ()), *defaults.get("include_dirs", ())]
    return keywords


def handle_aoc(arguments: Namespace) -> None:
    if arguments.list_boards:
        handle_boards(arguments)
        return
    keywords = _collect_keywords(arguments)
    if arguments.ignored_flags:
        print(
            f"aoc: note: these flags do not apply to kern2hw: {', '.join(arguments.ignored_flags)}",
            file=sys.stderr,
        )
    output = arguments.output or Path(Path(arguments.files[0]).stem)
    is_named = output.suffix in (".aoco", ".aocr", ".aocx")
    output = output if is_named else output.with_name(output.name + arguments.suffix)
    files = [*arguments.files, *find_libraries(arguments)]
    check_outputs([output], files)
    if arguments.suffix == ".aoco":
        _compile_object(files, keywords, arguments).save(output)
        return
    program = compile(files, **keywords)
    check_outputs([output], program.design.source.files)
    executable = ObjectFile(program.design.source.to_json(), keywords)
    if arguments.march == "emulator":
        _report_warnings(program.design.model.lint_warnings, arguments)
        executable.save(output)
        return
    if arguments.fails_on_warnings and program.design.warnings:
        _report_warnings(program.design.warnings, arguments)
    directory = get_output_directory(output)
    is_partial = arguments.suffix == ".aocr"
    rtl_only = is_partial or arguments.march == "simulator"
    build_output = directory if is_partial else output.with_suffix(".aocx")
    handle_build(Namespace(files=files, output=build_output, rtl_only=rtl_only, **keywords))
    _write_sdk_reports(directory, output.stem, is_routed=not rtl_only)
    if is_partial:
        executable.save(output)


def _write_sdk_reports(directory: Path, name: str, *, is_routed: bool) -> None:
    """Copy a build's reports and logs to the paths of Intel's, which build scripts archive."""
    sources = {"reports/report.html": "report.html"}
    if is_routed:
        sources |= {
            "acl_quartus_report.txt": "report.json",
            "quartus_sh_compile.log": "nextpnr-ecp5.log",
            f"{name}.log": "yosys.log",
        }
    (directory / "reports").mkdir(exist_ok=True)
    write_files({directory / path: (directory / source).read_bytes() for path, source in sources.items()})


def _compile_object(files: Sequence[str], keywords: dict[str, Any], arguments: Namespace) -> ObjectFile:
    from kern2hw.compiler.linker import load_inputs
    from kern2hw.frontend import check_source

    options = validate_options(keywords)
    source = load_inputs([*map(Path, files)], options)
    _report_warnings(check_source(source, options), arguments)
    return ObjectFile(source.to_json(), keywords, ObjectKind.OBJECT)


def _report_warnings(warnings: Sequence[Diagnostic], arguments: Namespace) -> None:
    if not arguments.inhibits_warnings:
        print_warnings(warnings)
    if warnings and arguments.fails_on_warnings:
        raise Error("warnings are errors under -Werror")


def main(argv: Sequence[str] | None = None) -> int:
    return run_action(_parse_arguments(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
