"""The `explore` command, which sweeps compiler options against a test."""

import re
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kern2hw.cli.options import get_option_flags
from kern2hw.program import DICT_OPTIONS

_HELP = """\
The test is a Python function that takes an open device. It fails by raising, and its launches are timed:

  def test(device):          # or test(device, defines), to see this point's -D values
      ...

example:
  kern2hw explore matmul.cl --test matmul.py --lanes 1,2,4 -D TILE=4,8 --clock 100,120 --seed 1:4
"""


def register_command(add_command: Callable[..., ArgumentParser]) -> None:
    parser = add_command(handle_explore, "source files, read as one program")
    parser.epilog, add = _HELP, parser.add_argument
    add("--test", required=True, metavar="FILE.py[::NAME]", help="the function that checks each point")
    add("--quick", action="store_true", help="estimate the area instead of routing")
    add("-j", "--jobs", type=int, metavar="N", help="local processes (default: one for each core)")
    add("--cluster", metavar="ADDRESS", help="run the jobs on this Dask scheduler's workers")
    add("--file", dest="test_files", action="append", default=[], metavar="PATH",
        help="a file or directory that the test reads other than through Python's open")  # fmt: skip
    add(
        "--timeout",
        type=float,
        default=600,
        metavar="SECONDS",
        help="timeout of the test at each point (default %(default)s)",
    )
    add("-o", dest="output", type=Path, metavar="DIR", help="default: build/NAME-explore")

    sweep_group = parser.add_argument_group(
        "swept options", argument_default=SUPPRESS, conflict_handler="resolve"
    )
    add = sweep_group.add_argument
    add(
        "--lanes",
        action="extend",
        type=_make_list_parser(int),
        metavar="N,...",
        help="auto lets the compiler choose",
    )
    add(
        "--clock",
        action="extend",
        type=_make_list_parser(float),
        metavar="MHZ,...",
        help="auto follows routing",
    )
    add("--seed", action="extend", type=_make_list_parser(int), metavar="N,...", help="FIRST:LAST is a range")
    add("--area", action="extend", type=_make_list_parser(float), metavar="PERCENT,...")
    for flag in ("--max-tile-multipliers", "--max-tile-rams"):
        add(flag, action="extend", type=_make_list_parser(int), metavar="N,...")
    add("-D", dest="defines", action="extend", type=_parse_define_values, metavar="NAME=VALUE,...")


def handle_explore(arguments: Namespace) -> int:
    """Sweep lanes, tiles, clocks, seeds and macros against a test, for time against area."""
    import logging

    from kern2hw.explore import sweep

    logging.getLogger("distributed.client").disabled = True  # it logs tracebacks on a disconnect
    options = get_option_flags(arguments)
    for name in DICT_OPTIONS:
        pairs = options.get(name, [])
        options[name] = {key: [value for other, value in pairs if other == key] for key, _ in pairs}
    results = sweep(
        arguments.files,
        arguments.test,
        quick=arguments.quick,
        folder=arguments.output,
        jobs=arguments.jobs,
        cluster=arguments.cluster,
        files=arguments.test_files,
        timeout=arguments.timeout,
        progress=lambda message: print(message, file=sys.stderr, flush=True),
        **options,
    )
    print(results)
    print(
        f"{results.output_directory / 'explore.html'}: "
        f"jobs run {results.ran}, from the cache {results.reused}"
    )
    return 0 if results.fastest else 1


def _make_list_parser(number_type: type) -> Callable[[str], list[Any]]:
    def parse_list(text: str) -> list[Any]:
        from kern2hw.explore.grid import MAX_POINTS

        values: list[Any] = []
        try:
            for word in text.split(","):
                first, colon, last = word.partition(":")
                if not colon:
                    values.append(None if word == "auto" else number_type(word))
                elif 0 <= int(last) - int(first) < MAX_POINTS:
                    values += map(number_type, range(int(first), int(last) + 1))
                else:
                    raise ArgumentTypeError(f"the range {word} must have from 1 to {MAX_POINTS:,} values")
        except ValueError:
            raise ArgumentTypeError(f"expected values as in 1,2,4 or 1:8 or auto, not '{text}'") from None
        return values

    return parse_list


def _parse_define_values(text: str) -> list[tuple[str, int | str]]:
    """Parse NAME=VALUE,... Commas inside brackets or quotes do not split. Decimal values become integers."""
    name, equals, value_text = text.partition("=")
    values: list[str] = []
    for fragment in value_text.split(",") if equals else ["1"]:
        last = values[-1] if values else ""
        if sum(map(last.count, "([{")) > sum(map(last.count, ")]}")) or last.count('"') % 2:
            values[-1] += f",{fragment}"
        else:
            values.append(fragment)
    return [(name, int(v) if re.fullmatch("0|-?[1-9][0-9]*", v) else v) for v in values]
