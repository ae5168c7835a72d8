"""`aocl`, the utility of Intel's SDK, as a layer over kern2hw's commands."""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from kern2hw.cli import run_action
from kern2hw.cli.aoc import SDK_BANNER
from kern2hw.cli.parser import parse_arguments
from kern2hw.compiler.objects import ObjectFile, ObjectKind, link_objects, read_object_file
from kern2hw.errors import Error
from kern2hw.files import check_outputs
from kern2hw.opencl.environment import ensure_installed, ensure_loader_linked
from kern2hw.opencl.settings import Settings
from kern2hw.options import Options
from kern2hw.program import load

_DEVICE_NAME = "acl0"


def _print_compile_flags(arguments: Namespace) -> None:
    """Print the flags that compile a host program."""
    # hlslib's CMake module ends the path only at a space, so a newline must not follow it.
    print(shlex.join([f"-I{ensure_installed() / 'host' / 'include'}", "-DKERN2HW_SDK"]))


def _print_link_flags(arguments: Namespace) -> None:
    """Print the flags that link a host program."""
    directory = ensure_loader_linked() if arguments.command != "ldlibs" else None
    print(shlex.join([f"-L{directory}"] * bool(directory) + ["-lOpenCL"] * (arguments.command != "ldflags")))


def _print_version(arguments: Namespace) -> None:
    """Print the version."""
    print(f"aocl {version('kern2hw')} ({SDK_BANNER})")


def _diagnose_device(arguments: Namespace) -> None:
    """List the device. If one is named and is a board, run kern2hw selftest, which overwrites its memory."""
    settings = Settings.from_environment()
    board = settings.options.get("board", Options.board)
    print(f"{_DEVICE_NAME}: {board} on {settings.target}", flush=True)
    if getattr(arguments, "device", None) and settings.on_board:
        _run_command("selftest", settings.target.removeprefix("uart:"), "--board", board)
        print("DIAGNOSTIC_PASSED")


def _program_device(arguments: Namespace) -> None:
    """Load an .aocx onto the board; flash also writes it to the SPI flash."""
    settings = Settings.from_environment()
    if settings.on_board or not Settings.is_in_environment():
        _run_command("flash", str(arguments.file.absolute()), *["--persist"] * (arguments.command == "flash"))
    else:
        load(arguments.file)
        print(f"aocl: note: the target {settings.target} needs no programming", file=sys.stderr)


def _run_command(*words: str) -> None:
    arguments = parse_arguments(words)
    arguments.action(arguments)


def _package_specification(arguments: Namespace) -> None:
    """Package the RTL functions of an XML specification as an .aoco."""
    from kern2hw.compiler.rtl.specification import read_specification
    from kern2hw.frontend import check_source

    source = read_specification(arguments.file, Options())
    output = arguments.output or Path(f"{arguments.file.stem}.aoco")
    check_outputs([output], [arguments.file, *source.files])
    check_source(source, Options())
    for function in (function for function in source.rtl_functions if not function.netlist):
        print(
            f"warning: RTL function '{function.name}' can only be emulated: {function.netlist_error}",
            file=sys.stderr,
        )
    ObjectFile(source.to_json(), {}, ObjectKind.OBJECT).save(output)


def _create_library(arguments: Namespace) -> None:
    """Combine .aoco files into an .aoclib."""
    if not (arguments.output or arguments.name):
        raise Error("give the library's -name, or its file with -o")
    output = arguments.output or Path(f"{arguments.name}.aoclib")
    check_outputs([output], arguments.files)
    replace(link_objects([*map(read_object_file, arguments.files)]), keywords={}).save(output)


def _list_library(arguments: Namespace) -> None:
    """List a library's RTL functions."""
    for function in read_object_file(arguments.file).load_source().rtl_functions:
        protocol = "stall-free" if function.is_stall_free else "with handshakes"
        print(f"{function.name}: {protocol}, latency {function.latency}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="aocl", description=SDK_BANNER)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    library_parser = commands.add_parser("library", help="Package RTL and OpenCL functions.")
    library_commands = library_parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(
        action: Callable[[Namespace], None], name: str, *aliases: str, in_library: bool = False
    ) -> ArgumentParser:
        subparser = (library_commands if in_library else commands).add_parser(
            name, aliases=aliases, help=action.__doc__
        )
        subparser.set_defaults(action=action)
        return subparser

    for subparser in (
        add_command(_print_compile_flags, "compile-config", "cflags"),
        add_command(_print_link_flags, "link-config", "linkflags", "ldflags", "ldlibs"),
    ):
        subparser.add_argument("--gnu", action="store_true", help="the default")
    add_command(_print_version, "version")
    add_command(_diagnose_device, "diagnose", "list-devices").add_argument(
        "device", nargs="?", choices=(_DEVICE_NAME, "all")
    )
    add = add_command(_program_device, "program", "flash").add_argument
    add("device", choices=(_DEVICE_NAME,))
    add("file", type=Path)
    add = add_command(_package_specification, "hdl-comp-pkg", in_library=True).add_argument
    add("file", type=Path)
    add("-o", dest="output", type=Path)
    add = add_command(_create_library, "create", in_library=True).add_argument
    add("files", type=Path, nargs="+")
    add("-o", dest="output", type=Path)
    add("-name")
    for flag in ("-vendor", "-version"):
        add(flag, help="has no effect")
    add_command(_list_library, "list", in_library=True).add_argument("file", type=Path)
    return run_action(parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
