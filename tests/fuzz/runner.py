"""Runs cases on kern2hw's targets in a worker process, so that a crash or a hang is reported as a failure."""

import copy
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from itertools import count
from pathlib import Path
from typing import NamedTuple

from fuzz.buffer_configs import generate_buffer_config
from fuzz.tilings import generate_config, interpret_tiled_case

import kern2hw
from kern2hw.config import KernelConfig, LoopConfig
from kern2hw.ir.attributes import Space
from kern2hw.ir.opcodes import CHANNEL
from kern2hw.ir.ops import Loop, walk_ops

TARGETS = ("emu", "sim")
CPU_SECONDS = 60  # for one case
_DIRTY_SEED = 1
_INFINITE_CPU_SECONDS = 0.2  # for which a case with an infinite loop must keep running
_WALL_CLOCK_TIMEOUT_FACTOR = 6  # wall-clock seconds per CPU second, before an unresponsive worker is killed


class Failure(NamedTuple):
    stage: str  # "compile", a target, or "worker"
    kind: str  # "wrong", or an exception's name
    frame: str  # the innermost frame in kern2hw
    detail: str
    trace: str = ""

    @property
    def group(self):
        """Failures in one group probably share a cause."""
        return f"{self.stage} {self.kind} {self.frame}".strip()

    def __str__(self):
        return f"{self.group}: {self.detail}"


class Outcome(NamedTuple):
    failure: Failure | None = None
    expected_deadlock: bool = False  # a permitted deadlock on `emu`, so the hardware is not run
    cpu_seconds: float = 0.0


class Hang(BaseException):
    """Not an `Exception`, so that no handler in the product swallows it."""


def _execute_case(program, target, case):
    """Return the final contents of each buffer, or None if an infinite case is still running."""
    if target == "tiled":
        return interpret_tiled_case(program.design, case)
    with program.open(target, stall_seed=case.stall_seed, dirty_seed=_DIRTY_SEED) as device:
        buffers = {name: device.buffer(buffer.to_array()) for name, buffer in case.buffers.items()}
        queues = {
            kernel: device.queue() for kernel in dict.fromkeys(launch.kernel for launch in case.launches)
        }

        def convert_argument(value):
            if isinstance(value, dict):
                return kern2hw.Local(value["local"])
            return buffers[value] if isinstance(value, str) else value

        for kernel, arguments, sizes in case.launches:
            queues[kernel].launch(kernel, *map(convert_argument, arguments), **sizes)
        if case.is_infinite:
            deadline = time.process_time() + _INFINITE_CPU_SECONDS
            for attempt in count():
                try:
                    device.finish(timeout=0.01)
                    break
                except kern2hw.Timeout, kern2hw.Deadlock:
                    if attempt > 1 and time.process_time() > deadline:  # the first attempt compiles
                        return None
        device.finish()
        return {name: case.buffers[name].decode(buffer.read().tobytes()) for name, buffer in buffers.items()}


def _describe_mismatch(case, results):
    if case.is_infinite:
        return None if results is None else "it finished, although a loop never exits"
    for name, buffer in case.buffers.items():
        mismatches = [
            k for k, pair in enumerate(zip(results[name], buffer.expected, strict=True)) if pair[0] != pair[1]
        ]
        if mismatches:
            k = mismatches[0]
            return f"{name}[{k}] is {results[name][k]}, not {buffer.expected[k]} ({len(mismatches)} differ)"
    return None


def _create_failure(stage, error, directory):
    package = Path(kern2hw.__file__).parent
    frames = traceback.extract_tb(error.__traceback__)
    inner = [frame for frame in frames if Path(frame.filename).is_relative_to(package)] or frames
    frame_name = f"{inner[-1].filename.removeprefix(f'{package}/')}:{inner[-1].name}"
    detail = " ".join(str(error).replace(f"{directory}/", "").split())[:200]
    frame_name = "" if isinstance(error, Hang) else frame_name  # the timer interrupts an arbitrary frame
    return Failure(
        stage, type(error).__name__, frame_name, detail, "".join(traceback.format_exception(error))
    )


def _force_decisions(design, *, flattens_all, fuses_all, enumerates_all, packet_lanes, wavefront_rows):
    """Return the config of `design` with transformations wherever they are legal, even at a loss."""
    kernels = {}
    for source, plan in zip(design.module.kernels, design.plan.kernels, strict=True):
        loop_ids = tuple(sorted({op.info.id for op in walk_ops(source.body) if isinstance(op, Loop)}))
        config = copy.replace(plan.config, arrays={})
        if flattens_all:
            config = copy.replace(config, flattened_loops=loop_ids)
        if enumerates_all:
            config = copy.replace(config, enumerated_loops=loop_ids)
        if fuses_all:
            names = tuple(target.name for target in source.objects if target.space is Space.PRIVATE)
            config = copy.replace(config, fused_loops=loop_ids, contracted_arrays=names)
        if wavefront_rows:
            config = KernelConfig(
                distinct_buffers=config.distinct_buffers,
                assumes_subscripts=True,
                wavefront_rows=dict.fromkeys(loop_ids, wavefront_rows),
            )
        if packet_lanes:
            loops = (op for op in walk_ops(source.body) if isinstance(op, Loop))
            calling_ids = [loop.info.id for loop in loops if any(op.opcode in CHANNEL for op in loop.body)]
            config = KernelConfig(
                loops=dict.fromkeys(calling_ids, LoopConfig(packet_lanes, moves_packets=True)),
                flattened_loops=config.flattened_loops,
            )
        kernels[source.name] = config
    return copy.replace(design.config, kernels=kernels)


def _check_case(case, targets):
    stage = "compile"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "case.cl")
        path.write_text(case.source)
        try:
            options = dict(case.options)
            forced = {
                name: options.pop(name, False)
                for name in ("flattens_all", "fuses_all", "enumerates_all", "packet_lanes", "wavefront_rows")
            }
            config_seed = options.pop("buffer_config_seed", None)
            program = kern2hw.compile(path, **options)
            if config_seed is not None and "sim" in targets:
                config = generate_buffer_config(program.design, config_seed)
                program = kern2hw.compile(path, **options, config=config)
            if any(forced.values()) and "sim" in targets:
                program = kern2hw.compile(path, config=_force_decisions(program.design, **forced))
            if case.tiling_seed is not None and "sim" in targets:
                config = generate_config(program.design, case.tiling_seed)
                program = kern2hw.compile(path, **case.options, config=config)
            for stage in targets:
                if difference := _describe_mismatch(case, _execute_case(program, stage, case)):
                    return Outcome(Failure(stage, "wrong", "", difference))
        except (Exception, Hang) as error:
            if isinstance(error, kern2hw.Deadlock) and stage == "emu" and case.may_deadlock:
                return Outcome(expected_deadlock=True)
            return Outcome(_create_failure(stage, error, directory))
    return Outcome()


def _run_worker(connection, cpu_seconds):
    def raise_hang(*_):
        raise Hang(f"still running after {cpu_seconds} CPU seconds")

    os.environ.setdefault("KERN2HW_DEBUG", "verify")
    signal.signal(signal.SIGPROF, raise_hang)
    while True:
        case, targets = connection.recv()
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        outcome = _check_case(case, targets)
        signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send(outcome._replace(cpu_seconds=time.process_time() - start))


class Runner:
    """A context manager. Its worker process is reused across cases, and is replaced when it dies."""

    def __init__(self, cpu_seconds=CPU_SECONDS):
        self._cpu_seconds, self._worker = cpu_seconds, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop_worker()

    def run(self, case, targets=TARGETS):
        if not self._worker:
            context = multiprocessing.get_context("spawn")
            self._connection, worker_connection = context.Pipe()
            self._worker = context.Process(
                target=_run_worker, args=(worker_connection, self._cpu_seconds), daemon=True
            )
            self._worker.start()
            worker_connection.close()
        self._connection.send((case, targets))
        if not self._connection.poll(self._cpu_seconds * _WALL_CLOCK_TIMEOUT_FACTOR):
            self._stop_worker()
            return Outcome(Failure("worker", "Hang", "", "no response before the timeout"))
        try:
            return self._connection.recv()
        except EOFError, ConnectionError:
            return Outcome(Failure("worker", "Crash", "", f"it ended with status {self._stop_worker()}"))

    def _stop_worker(self):
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            worker.join()
            self._connection.close()
            return worker.exitcode
