"""The `run` command, which launches kernels on one or more targets and compares their results."""

import io
import re
import sys
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kern2hw.cli.launches import Array, Job, split_argument_words
from kern2hw.cli.options import build_program, list_input_files, print_warnings
from kern2hw.compiler.archive import Archive, is_archive_name
from kern2hw.compiler.build_outputs import get_output_directory
from kern2hw.files import check_outputs, write_files
from kern2hw.host.drain import DEFAULT_DRAIN_SECONDS, drain_output
from kern2hw.host.errors import ArgumentError, Timeout
from kern2hw.host.profile import Profile, format_failure
from kern2hw.program import Program

type Results = dict[str, np.ndarray]


@dataclass
class _Outcome:
    """What one target produced. `error` says why `results` may be incomplete."""

    results: Results
    profile: Profile | None
    error: str | None


def handle_run(arguments: Namespace) -> int:
    """Launch kernels, with arguments from the command line or .npy files."""
    files, words = split_argument_words(arguments.files)
    profiling = hasattr(arguments, "profile")
    default = "sim" if profiling else "emu"
    program, targets = build_program(files, arguments), (arguments.on or default).split(",")
    if profiling and set(targets) == {"emu"}:
        raise ArgumentError("the emu target has no cycles to profile; use --on sim or a board")
    if arguments.vcd and "amaranth" not in targets:
        raise ArgumentError("only the amaranth target writes a VCD file; add --on amaranth")
    inputs = list_input_files(files, arguments)
    if not is_archive_name(files[0]):
        print_warnings(program.warnings)
        inputs += program.design.source.files
    job = _build_job(program, words, arguments)
    inputs += [*job.input_files, *(stream.name for stream in program.signatures.streams if stream.to_kernel)]
    result_paths = _get_result_paths(job, arguments.output) if arguments.output else {}
    check_outputs(result_paths.values(), inputs)
    for option, path in (("--report", arguments.report), ("--vcd", arguments.vcd)):
        check_outputs([path] if path else [], inputs, option)
    outcomes = [_execute_job(program, target, job, arguments) for target in targets]
    results = outcomes[0].results
    for name, values in results.items():
        print(f"{name} = {np.array2string(values, threshold=64, prefix=f'{name} = ')}")
    if arguments.output:
        arguments.output.mkdir(parents=True, exist_ok=True)
        write_files({result_paths[name]: _encode_array(values) for name, values in results.items()})
    if arguments.report:
        profile = next((outcome.profile for outcome in outcomes if outcome.profile), None)
        _write_report(program, Path(files[0]), profile, arguments.report)
    if error := next((outcome.error for outcome in outcomes if outcome.error), None):
        raise Timeout(error)
    for target, outcome in zip(targets[1:], outcomes[1:], strict=True):
        if difference := describe_first_difference(targets[0], results, target, outcome.results):
            print(f"error: {difference}", file=sys.stderr)
            return 1
        print(f"{targets[0]} and {target} agree")
    return 0


def _get_result_paths(job: Job, directory: Path) -> dict[str, Path]:
    """Return the file of each result. Names that would share one get underscores."""
    names = [array.name for array in job.arrays if array.output]
    names += [stream.channel for stream in job.signatures.streams if not stream.to_kernel]
    paths, used_stems = {}, set()
    for name in names:
        stem = re.sub(r"[^\w.-]", "_", name)
        while (directory / stem) in used_stems:
            stem += "_"
        used_stems.add(directory / stem)
        paths[name] = directory / f"{stem}.npy"
    return paths


def _encode_array(values: np.ndarray) -> bytes:
    np.save(contents := io.BytesIO(), values)
    return contents.getvalue()


def _write_report(program: Program, input_path: Path, profile: Profile | None, path: Path) -> None:
    """Write the report. For a `.k2h`, routing results and full source come from the build's `report.json`."""
    from kern2hw.report.view import create_report_view, read_report

    build_report = None
    if is_archive_name(input_path):
        design_id = Archive.load(input_path).register_map.design_id
        report_paths = (
            directory / "report.json" for directory in (input_path.parent, get_output_directory(input_path))
        )
        build_report = next(
            filter(None, (read_report(report_path, design_id) for report_path in report_paths)), None
        )
    create_report_view(program.design, profile, build_report).save(path)
    print(f"wrote {path}")


def _build_job(program: Program, words: list[str], arguments: Namespace) -> Job:
    names = [kernel.name for kernel in program.signatures.kernels if not kernel.autorun]
    launches = arguments.launches
    if (not launches and len(names) != 1) or (words and len(launches) > 1):
        raise ArgumentError(
            f"give each launch as -k NAME ARG...; the kernels are {', '.join(names) or 'autorun'}"
        )
    sizes = [f"global={arguments.global_size}"] + [f"local={arguments.local_size}"] * bool(
        arguments.local_size
    )
    job = Job(program.signatures)
    for kernel, *launch_words in launches or [names]:
        job.add_launch(kernel, [*sizes, *words, *launch_words])
    return job


def _execute_job(program: Program, target: str, job: Job, arguments: Namespace) -> _Outcome:
    """Run `job` on `target`. As in Intel's emulator, an `io` input is read from the file of the same name."""
    vcd = arguments.vcd if target == "amaranth" else None
    streams = program.signatures.streams
    latency = arguments.added_latency if target != "emu" else None
    with program.open(target, checks=arguments.checks, vcd=vcd, added_latency=latency) as device:
        if program.options.io:  # on a board, the host cannot reach a channel that is bound to pins
            pin_channels = {name for name, c in device.status().channels.items() if c.overruns is not None}
            streams = tuple(stream for stream in streams if stream.channel not in pin_channels)
        buffers = {array: device.buffer(array.values) for array in job.arrays}
        for stream in streams:
            if stream.to_kernel:
                device.io(stream.channel).write_file(stream.name)
        shared_queue, events = device.queue(), []
        for kernel, values, sizes in job.launches:
            queue = shared_queue if arguments.in_order else device.queue()
            events.append(
                queue.launch(kernel, *(buffers[v] if isinstance(v, Array) else v for v in values), **sizes)
            )
        device.finish(arguments.timeout)
        if target != "emu":
            for (kernel, _, _), event in zip(job.launches, events, strict=True):
                print(f"{kernel} on {target}: {event.end_cycle - event.start_cycle:,} cycles")
                if failed := event.failed_preconditions:
                    print(
                        f"warning: '{kernel}' ran its slow fallback, because {format_failure(failed)}",
                        file=sys.stderr,
                    )
        profile = device.profile() if hasattr(arguments, "profile") and target != "emu" else None
        if profile:
            print(profile)
        drain_seconds, error = arguments.timeout or DEFAULT_DRAIN_SECONDS, None
        if active_kernels := drain_output(device.pool.dispatcher, drain_seconds):
            error = (
                f"on {target}, autorun kernel '{active_kernels[0]}' is still running {drain_seconds:g} s "
                "after the last launch, so its output may be incomplete; if it ends later, raise --timeout"
            )
        results = {array.name: buffers[array].read() for array in job.arrays if array.output}
        results |= {s.channel: device.io(s.channel).read() for s in streams if not s.to_kernel}
        return _Outcome(results, profile, error)


def describe_first_difference(
    target: str, results: Results, other_target: str, other_results: Results
) -> str | None:
    for name, expected in results.items():
        actual = other_results[name]
        if expected.shape != actual.shape:
            return f"{name} has {len(expected)} items on {target} and {len(actual)} on {other_target}"
        mismatches = _compute_mismatch_mask(expected, actual)
        if mismatches.any():
            index = np.unravel_index(mismatches.argmax(), mismatches.shape)
            return (
                f"{name}[{', '.join(map(str, index))}] is {expected[index]} on {target} "
                f"and {actual[index]} on {other_target}; "
                f"{np.count_nonzero(mismatches):,} of {mismatches.size:,} elements differ"
            )
    return None


def _compute_mismatch_mask(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return which elements differ bitwise, ignoring struct padding and NaN payloads."""
    if expected.dtype.names:
        members = [_compute_mismatch_mask(expected[name], actual[name]) for name in expected.dtype.names]
        return np.any(
            [member.any(axis=tuple(range(expected.ndim, member.ndim))) for member in members], axis=0
        )
    if expected.dtype.kind == "f":
        return ((expected != actual) | (np.signbit(expected) != np.signbit(actual))) & ~(
            np.isnan(expected) & np.isnan(actual)
        )
    return np.asarray(expected != actual)
