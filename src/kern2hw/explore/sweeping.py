"""`sweep`, and the sequence of jobs for each point."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from kern2hw.ecp5.resources import RESOURCE_NAMES, Resources
from kern2hw.errors import CompileError, Error
from kern2hw.explore.grid import expand_grid
from kern2hw.explore.jobs import EmulateJob, Outcome, RouteJob, SimulateJob
from kern2hw.explore.point import Point, Status
from kern2hw.explore.results import Results
from kern2hw.explore.runner import Cache, JobSequence, Runner
from kern2hw.explore.user_test import TestFunction, UserTest
from kern2hw.files import check_outputs
from kern2hw.host.errors import ArgumentError
from kern2hw.options import Options
from kern2hw.program import PathName, compile, normalize_paths


def sweep(
    path: PathName | Sequence[PathName],
    test: PathName | TestFunction,
    *,
    quick: bool = False,
    folder: PathName | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    files: Sequence[PathName] = (),
    timeout: float = 600,
    progress: Callable[[str], None] = lambda message: None,
    **options: Any,
) -> Results:
    """Tests, times and routes every combination of the options of `compile` that are given as lists.

    `test` is a function that takes an open device and raises on failure, or a "FILE.py[::NAME]" path to one.
    `quick` estimates the area and assumes that timing is met. `folder` is the output and cache directory.
    Jobs run on `jobs` local processes, or on `cluster`, a Dask scheduler's address or a client.
    `files` are files or directories that the test reads other than through Python's `open`.
    A point's test may take `timeout` seconds.
    """
    paths = normalize_paths(path)
    if not paths:
        raise ArgumentError("no source file was given")
    if jobs is not None and not (isinstance(jobs, Integral) and int(jobs) > 0):
        raise ArgumentError(f"jobs must be a positive integer, not {jobs!r}")
    if not (isinstance(timeout, Real) and timeout > 0):
        raise ArgumentError(f"the timeout must be a positive number of seconds, not {timeout!r}")
    if quick and options.pop("seed", None) is not None:
        progress("seed is ignored, because a quick sweep does not place and route")
    points = expand_grid(options)
    planner = _JobPlanner(paths, UserTest.from_argument(test), _list_files(normalize_paths(files)), quick)
    output_directory = Path(folder or Path("build", f"{paths[0].stem}-explore"))
    inputs = [*paths, *planner.files, *filter(None, [planner.test.file])]
    check_outputs([output_directory / f"explore.{suffix}" for suffix in ("json", "html", "svg")], inputs)

    with Runner(Cache(output_directory / "cache"), jobs, timeout) as runner:
        if cluster is not None:
            runner.connect_cluster(cluster, progress)
        for count, (index, point) in enumerate(runner.run_points([*map(planner.generate_jobs, points)]), 1):
            points[index] = point
            time = f", {point.microseconds:,.1f} us" if point.microseconds else ""
            progress(f"{count} of {len(points)}: {point.label}: {point.status}{time}")
    if len(planner.compile_errors) == len(points):
        raise planner.compile_errors[0]
    results = Results(paths[0].stem, tuple(points), quick, runner.ran, runner.reused, output_directory)
    results.save()
    return results


@dataclass
class _JobPlanner:
    paths: list[Path]
    test: UserTest
    files: tuple[str, ...]
    quick: bool

    def __post_init__(self) -> None:
        self.compile_errors: list[CompileError] = []  # from the front end

    def generate_jobs(self, point: Point) -> JobSequence:
        """Yield the jobs of `point`. Each gets only the options that affect it, so points can share it."""
        try:
            design = compile(self.paths, **point.options).design
        except CompileError as error:
            self.compile_errors.append(error)
            return replace(point, status=Status.NO_COMPILE, detail=str(error))
        source, options, board = design.source, design.options, design.board
        del design  # thousands of points may be waiting

        simulation_options = replace(options, seed=Options.seed)
        emulation_options = replace(
            simulation_options,
            lanes=None,
            clock=None,
            area=Options.area,
            max_tile_multipliers=None,
            max_tile_rams=None,
        )
        emulation = yield EmulateJob(source, emulation_options, board, self.test, self.files)
        if emulation.ends_sweep:
            raise Error(emulation.detail)
        if emulation.snapshot is None:
            return _apply_outcome(point, emulation)
        point = _apply_outcome(
            point, (yield SimulateJob(source, simulation_options, board, self.test, emulation.snapshot))
        )
        if point.status != Status.OK:
            return point
        if not self.quick:
            return _apply_outcome(point, (yield RouteJob(source, options, board)))
        for kind, required in asdict(point.resources or Resources()).items():
            if required > (available := getattr(board.part, kind)):
                detail = f"it needs about {required:,} {RESOURCE_NAMES[kind]} of {available:,}"
                return replace(point, status=Status.NO_FIT, detail=detail)
        return point


def _apply_outcome(point: Point, outcome: Outcome) -> Point:
    metrics = dict(outcome.metrics)
    if "resources" in metrics:
        metrics["resources"] = Resources(**metrics["resources"])
    return replace(point, status=outcome.status, detail=outcome.detail, **metrics)


def _list_files(paths: list[Path]) -> tuple[str, ...]:
    if missing := [path for path in paths if not path.exists()]:
        raise Error(f"cannot read {missing[0]}: no such file or directory")
    return tuple(os.path.abspath(file) for path in paths for file in (path, *path.rglob("*")))
