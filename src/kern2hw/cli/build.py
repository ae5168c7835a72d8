"""The `check` and `build` commands."""

import sys
import time
from argparse import Namespace
from pathlib import Path

from kern2hw.cli.launches import split_argument_words
from kern2hw.cli.options import build_program, list_input_files, print_warnings
from kern2hw.compiler.archive import Archive
from kern2hw.compiler.build_outputs import BuildOutputs
from kern2hw.config import is_config_file
from kern2hw.errors import UNKNOWN_LOCATION, CompileError, Error
from kern2hw.files import check_outputs
from kern2hw.program import Program
from kern2hw.serialization import encode_json
from kern2hw.toolchain.large_design import configure_for_large_design


@configure_for_large_design()
def handle_check(arguments: Namespace) -> None:
    """Show errors, warnings, each kernel's estimated cycles, each loop's speed and the estimated area."""
    from kern2hw.cli.launch_shapes import parse_launch_shapes
    from kern2hw.report.text import format_summary

    files, words = split_argument_words(arguments.files)
    program = build_program(files, arguments)
    shapes = parse_launch_shapes(program.signatures, words)
    print_warnings(program.design.warnings)
    for line in format_summary(program.design, shapes):
        print(line, flush=True)


@configure_for_large_design()
def handle_build(arguments: Namespace) -> None:
    """Write Verilog, a bitstream, a .k2h and reports."""
    outputs = BuildOutputs.from_option(Path(arguments.files[0]), arguments.output)
    inputs = list_input_files(arguments.files, arguments)
    with outputs.stage_files(inputs) as directory:
        program = build_program(arguments.files, arguments)
        inputs += program.design.source.files
        check_outputs(outputs.paths, inputs)
        try:
            summary = _write_outputs(program, outputs, directory, rtl_only=arguments.rtl_only)
        except Error:
            if any(directory.glob("*.log")):
                print(f"the tools' logs are in {directory}", file=sys.stderr)
            raise
    print(f"{outputs.archive_path}: {summary}")


def _write_outputs(program: Program, outputs: BuildOutputs, directory: Path, *, rtl_only: bool) -> str:
    """Build `program` into the staging `directory`, and return a summary of the result."""
    from kern2hw.compiler.fallback import build_with_fallback
    from kern2hw.report.data import make_report
    from kern2hw.report.page import render_page
    from kern2hw.report.text import format_resources
    from kern2hw.shell.ethernet.protocol import generate_key
    from kern2hw.toolchain.build import export_verilog

    start_time = time.monotonic()

    def print_progress(step: str) -> None:
        print(f"[{time.monotonic() - start_time:5.1f} s] {step}", file=sys.stderr, flush=True)

    design, name = program.design, outputs.name
    overflow = design.overflow
    refusal = overflow.warning if overflow and overflow.is_certain and not rtl_only else None
    print_warnings(warning for warning in design.warnings if warning != refusal)
    if refusal:
        raise CompileError(refusal.message, UNKNOWN_LOCATION, *refusal.notes)
    access_key = generate_key() if design.options.link_traits.is_networked else None
    if rtl_only:
        routed = None
        clock = export_verilog(
            design.build_core(), design.board, directory, name, design.options, print_progress, access_key
        )
    else:
        design, routed = build_with_fallback(design, directory, name, print_progress, access_key)
        clock = routed.clock_mhz

    report = make_report(design, name, clock, routed)
    (directory / "report.json").write_bytes(encode_json(report, indent=2))
    if (config_path := outputs.directory / "config.json").exists() and not is_config_file(config_path):
        print(f"warning: {config_path} is not a kern2hw config, so it is not replaced", file=sys.stderr)
    else:
        (directory / config_path.name).write_bytes(encode_json(design.config, indent=2))
    (directory / "report.html").write_text(render_page(report), "utf-8", "backslashreplace")
    bitstream = routed.bitstream.read_bytes() if routed else None
    contents = program.compiled_signatures, design.get_register_map(), design.source.to_json(), bitstream
    archive = Archive(design.options, design.board, clock, *contents, design.config, access_key)
    archive.save(directory / outputs.archive_path.name)
    size = format_resources(report.resources)
    speed = f"routes at {routed.fmax_mhz:.1f} MHz; " if routed else "not routed; about "
    return f"{clock:.1f} MHz, {speed}{size}"
