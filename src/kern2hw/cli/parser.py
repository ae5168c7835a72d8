"""The command-line parser. docs/cli.md documents the commands."""

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from pathlib import Path

from kern2hw.cli import boards, build, explore, export, opencl, pcie, run
from kern2hw.cli.options import add_library_flags, add_option_flags, find_libraries
from kern2hw.errors import Error
from kern2hw.host.transports import describe_targets
from kern2hw.options import Options

_RUN_HELP = """\
arguments, as NAME=VALUE:
  a number or vector   n=64  scale=0.5  origin=1,2,3,4
  a buffer             a=data.npy  a=1,2,3  a=zeros:64  a=arange:64  a=random:64  a=null
  an earlier buffer    in=@out  in=@first.out
  __local bytes        tile=1024
  sizes                global=64,4  local=8,4  global-offset=0,1

examples:
  kern2hw run vadd.cl a=arange:64 b=b.npy c=zeros:64 global=64
  kern2hw run pipe.cl --on emu,sim -k produce n=99 -k consume out=zeros:1 n=99
"""


class _VersionAction(Action):
    def __call__(self, parser: ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"kern2hw {version('kern2hw')}")
        parser.exit()


def _parse_cycle_range(text: str) -> tuple[int, int]:
    min_cycles, _, max_cycles = text.partition(":")
    if not (min_cycles.isdecimal() and (max_cycles or min_cycles).isdecimal()):
        raise ArgumentTypeError(f"expected cycles, as in 100 or 20:200, not '{text}'")
    return int(min_cycles), int(max_cycles or min_cycles)


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected a non-negative integer, not '{text}'")
    return int(text)


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(prog="kern2hw", description="OpenCL kernels to pipelined ECP5 hardware.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(action: Callable[[Namespace], int | None], files: str | None = None) -> ArgumentParser:
        summary = (action.__doc__ or "").splitlines()[:1]
        subparser = commands.add_parser(
            action.__name__.removeprefix("handle_"),
            help="".join(summary),
            description="".join(summary),
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.set_defaults(action=action)
        if files:
            subparser.add_argument("files", nargs="+", metavar="FILE", help=files)
            add_library_flags(subparser)
            add_option_flags(subparser)
        return subparser

    add = add_command(build.handle_build, "source files, read as one program").add_argument
    add("-o", dest="output", type=Path, metavar="DIR|FILE", help="build/NAME, or a .k2h or .aocx to write")
    add("--rtl-only", action="store_true", help="stop before synthesis")
    add_command(build.handle_check, "source files, then NAME=VALUE arguments and sizes to estimate a launch")

    run_parser = add_command(run.handle_run, "source files or one .k2h, then NAME=VALUE arguments")
    run_parser.epilog, add = _RUN_HELP, run_parser.add_argument
    add(
        "--on",
        metavar="TARGET[,TARGET]",
        help=f"{describe_targets()}; the default is emu",
    )
    add("-k", "--kernel", dest="launches", action="append", nargs="+", default=[], metavar=("NAME", "ARG"),
        help="launch this kernel with these arguments; repeat it for concurrent kernels")  # fmt: skip
    add("--global-size", default="1", metavar="X[,Y[,Z]]", help="for launches with no global=")
    add("--local-size", metavar="X[,Y[,Z]]", help="for launches with no local=")
    add("--in-order", action="store_true", help="run the launches one after another")
    add("--no-checks", dest="checks", action="store_false", help="on emu, disable race and fault detection")
    add("--timeout", type=float, metavar="SECONDS", help="fail if the launches take longer")
    add("--report", type=Path, metavar="FILE", help="write the HTML report, with the profile under --profile")
    add("--vcd", type=Path, metavar="FILE", help="write a waveform on the amaranth target")
    add(
        "--added-latency",
        type=_parse_cycle_range,
        metavar="N[:M]",
        help="in simulation, delay each global access by N cycles, or by N to M at random",
    )
    add(
        "-o", dest="output", type=Path, metavar="DIR", help="save the buffers that kernels write, as NAME.npy"
    )

    add = add_command(boards.handle_flash).add_argument
    add("file", type=Path, metavar="FILE", help="a .k2h with a bitstream")
    add("--cable", metavar="NAME", help="openFPGALoader's name for the JTAG cable, if not the board's own")
    add("--force", action="store_true", help="flash it although a later build of it has failed")
    add("--persist", action="store_true", help="write the board's SPI flash, so that it survives power-off")

    add = add_command(boards.handle_serve, "one .k2h, or source files").add_argument
    add("--corrupt", type=_parse_count, metavar="N", help="corrupt one byte in N, in each direction")
    add("--latency", type=_parse_count, default=0, metavar="MS", help="delay replies, as a USB bridge does")

    add = add_command(boards.handle_selftest).add_argument
    add("port", metavar="PORT", help="the board's serial port, or ethernet:HOST[:PORT]")
    add(
        "program",
        nargs="?",
        type=Path,
        metavar="FILE.k2h",
        help="gives the board, and the access key for Ethernet",
    )
    add("--board", default=Options.board, help="a name, a .toml file or MODULE:CLASS (default %(default)s)")
    add_command(boards.handle_boards)
    for module in (explore, export, opencl, pcie):
        module.register_command(add_command)

    arguments, unparsed = parser.parse_known_args(argv)
    if unknown := [word for word in unparsed if word.startswith("-") or not hasattr(arguments, "files")]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if unparsed:
        arguments.files += unparsed  # positional arguments may precede or follow a flag
    try:
        if getattr(arguments, "libraries", None):
            arguments.files += find_libraries(arguments)
    except Error as error:
        parser.error(str(error))
    return arguments
