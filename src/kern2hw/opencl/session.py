"""A built program on its open device."""

import sys
import time
import weakref
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import kern2hw
from kern2hw.files import is_same_file
from kern2hw.host.backend import Command, Launch
from kern2hw.host.buffer import Storage
from kern2hw.host.deadlock import WaitGraph
from kern2hw.host.drain import DEFAULT_DRAIN_SECONDS, close_exhausted_inputs, drain_output
from kern2hw.host.emu_backend import EmuBackend
from kern2hw.opencl.settings import Settings


class DeviceCommand:
    """A launch or transfer on a device. Times are on the host's monotonic clock, in nanoseconds."""

    def __init__(
        self, session: Session, owner: Any, queue: Hashable, events: Sequence[kern2hw.Event]
    ) -> None:
        """`events` run in order. A rectangular transfer has one for each row."""
        self.session, self.owner, self.queue, self.events = session, owner, queue, events
        self.command = events[-1].commands[0]
        self.submitted = time.monotonic_ns()
        self.start = self.end = 0


class Session:
    """An open device, closed on garbage collection. Only the thread that drives the scheduler may use it."""

    def __init__(self, program: kern2hw.Program, settings: Settings, clock_mhz: float) -> None:
        self.program = program
        self.device = program.open(settings.target, checks=settings.checks)
        self.close = weakref.finalize(self, self.device.close)
        self.dispatcher = self.device.pool.dispatcher
        self.dma_queue = self.device.queue()  # for copies and fills
        self.residents: weakref.WeakSet[Any] = weakref.WeakSet()  # the `Contents` in its memory
        self.untimed = settings.target == "emu"
        self.link_failed = False
        self._cycle_ns = 1000 / clock_mhz
        self._cycle_zero_ns: float | None = None  # the time of cycle 0, as of the launches now in flight
        self._active: dict[Command, DeviceCommand] = {}
        self._finished: deque[Command] = deque()  # the dispatcher appends, on any thread
        self._queues: dict[Hashable, tuple[kern2hw.Queue, DeviceCommand]] = {}  # each with its last launch
        self._can_drain = any(kernel.autorun for kernel in program.signatures.kernels)
        self._needs_drain = False
        pipes = [pipe for kernel in program.signatures.kernels for pipe in kernel.pipes]
        self._host_pipes = [pipe for pipe in pipes if pipe.host_accessible]
        # By channel, the packets that wait for the device or for the host. Any thread may use these.
        self.pipe_packets: dict[str, deque[bytes]] = {pipe.channel: deque() for pipe in self._host_pipes}
        self._can_drain |= any(not pipe.is_input for pipe in self._host_pipes)
        with self.dispatcher.lock_backend() as backend:
            self._inline_backend = (
                backend if isinstance(backend, EmuBackend) and backend.can_run_inline else None
            )
        self._open_streams()

    def _open_streams(self) -> None:
        """Bind each `io` channel to the file of its name in the working directory, like Intel's emulator."""
        self._inputs: dict[str, Path] = {}
        self._outputs: dict[str, Path] = {}
        with self.dispatcher.lock_backend() as backend:
            on_pins = backend.exposed
        for stream in self.program.signatures.streams:
            path = Path.cwd() / Path(stream.name).name
            if stream.channel in on_pins or stream.channel in self.pipe_packets:
                continue
            if stream.to_kernel:
                self._inputs[stream.channel] = path
                if path.exists():
                    self.device.io(stream.channel).write_file(path)
            else:
                self._outputs[stream.channel] = path
        self._unwritten = set(self._outputs.values())
        for path in self._unwritten:
            if any(is_same_file(path, input_path) for input_path in self._inputs.values()):
                raise kern2hw.Error(f"an io output would overwrite {path}, which an io input reads")

    @property
    def active_commands(self) -> list[DeviceCommand]:
        return list(self._active.values())

    @property
    def busy(self) -> bool:
        return bool(self._active)

    @property
    def inline_backend(self) -> EmuBackend | None:
        """The backend, if a launch may bypass the dispatcher: an idle emulator without channels."""
        return None if self._active else self._inline_backend

    def submit_launch(
        self,
        owner: Any,
        queue: Hashable,
        launch: Launch,
        storages: Sequence[Storage],
        wait_list: Iterable[DeviceCommand],
    ) -> DeviceCommand:
        """Queue `launch`, whose buffers are in `storages`. Launches with the same `queue` run in order."""
        if not self.busy:
            self._cycle_zero_ns = None
        device_queue = self._queues[queue][0] if queue in self._queues else self.device.queue()
        event = device_queue.submit_launch(launch, storages, [other.events[-1] for other in wait_list])
        device_command = self.track_events(owner, [event], queue)
        self._queues[queue] = device_queue, device_command
        self._needs_drain = self._can_drain
        return device_command

    def track_events(
        self, owner: Any, events: Sequence[kern2hw.Event], queue: Hashable = None
    ) -> DeviceCommand:
        """Have `advance_device` report the progress of `events`."""
        device_command = DeviceCommand(self, owner, queue, events)
        command = device_command.command
        self._active[command] = device_command
        with self.dispatcher.lock_aborts():  # a board's background thread may have finished it already
            if command.finished:
                self._finished.append(command)
            else:
                command.finish_callbacks.append(self._finished.append)
        return device_command

    def advance_device(self) -> tuple[list[DeviceCommand], list[DeviceCommand], bool]:
        """Run the device for one time slice.

        Return the commands that finished, those that started, and whether any finished or moved data.
        """
        start_ns = time.monotonic_ns()
        self._exchange_pipe_packets()
        has_progressed = self.dispatcher.advance_backend(wait=not self._finished)
        end_ns = time.monotonic_ns()
        finished = [self._finished.popleft() for _ in range(len(self._finished))]
        with self.dispatcher.lock_aborts() as aborts:
            aborts.check_event(finished)
        if self._needs_drain and len(finished) == len(self._active):
            self._drain_output()
        self._save_output()
        self._exchange_pipe_packets()
        finished.sort(key=lambda command: command.end_cycle)
        started = []
        for command in (*finished, *self.dispatcher.get_running_commands()):
            if (device_command := self._active.get(command)) and not device_command.start:
                device_command.start = self._convert_cycle_to_ns(
                    device_command, command.start_cycle, start_ns
                )
                started.append(device_command)
        ended = [self._active.pop(command) for command in finished]
        for device_command in ended:
            cycle = device_command.command.end_cycle
            device_command.end = self._convert_cycle_to_ns(device_command, cycle, end_ns)
            if self._queues.get(device_command.queue, (None, None))[1] is device_command:
                del self._queues[device_command.queue]
        return ended, started, has_progressed or bool(ended)

    def _drain_output(self) -> None:
        """Wait for the autorun kernels' output, so that it is complete when the last command is."""
        self._needs_drain = False
        if active_kernels := drain_output(self.dispatcher):
            self._can_drain = False
            print(
                f"kern2hw: warning: autorun kernel '{active_kernels[0]}' is still running "
                f"{DEFAULT_DRAIN_SECONDS:g} s after the last launch; its output is collected only while "
                "commands run",
                file=sys.stderr,
            )

    def _convert_cycle_to_ns(self, device_command: DeviceCommand, cycle: int, untimed_ns: int) -> int:
        if self.untimed or not device_command.command.unit:  # the hardware times only launches
            return untimed_ns
        if self._cycle_zero_ns is None:
            self._cycle_zero_ns = device_command.submitted - cycle * self._cycle_ns
        return round(self._cycle_zero_ns + cycle * self._cycle_ns)

    def _save_output(self) -> None:
        for channel, path in self._outputs.items():
            with self.dispatcher.lock_backend() as backend:
                if items := backend.io[channel]:
                    with path.open("wb" if path in self._unwritten else "ab") as file:
                        file.write(items)
                    items.clear()
                    self._unwritten.discard(path)

    def _exchange_pipe_packets(self) -> None:
        """Move packets between `pipe_packets` and the backend, which gets more only once it has sent all."""
        for pipe in self._host_pipes:
            packets, size = self.pipe_packets[pipe.channel], pipe.type.size
            with self.dispatcher.lock_backend() as backend:
                data = backend.io[pipe.channel]
                if not pipe.is_input:
                    packets.extend(bytes(data[start : start + size]) for start in range(0, len(data), size))
                    data.clear()
                elif not data:
                    data += b"".join(packets.popleft() for _ in range(len(packets)))

    def inspect_kernels(self) -> tuple[WaitGraph | None, bool]:
        """Return the wait graph (None if no kernel is blocked), and whether any kernel is running."""
        self._exchange_pipe_packets()
        with self.dispatcher.lock_backend() as backend:
            status = close_exhausted_inputs(backend, backend.get_status())
        states = {kernel.state for kernel in status.kernels.values()}
        if "blocked" not in states:
            return None, True
        return self.dispatcher.build_wait_graph(status), "running" in states

    def describe_deadlock(self, graph: WaitGraph) -> list[str]:
        """Return the lines of the deadlock report for `graph`, or an empty list if there is no deadlock."""
        if not (
            report := graph.format_report(device_command.command for device_command in self.active_commands)
        ):
            return []
        awaited = {wait.channel for kernel in graph.status.kernels.values() for wait in kernel.waits}
        file_notes = [
            f"io channel '{name}' comes from {path}, which is {'exhausted' if path.exists() else 'missing'}"
            for name, path in self._inputs.items()
            if name in awaited
        ]
        pipe_notes = [
            f"host pipe '{pipe.channel}' is empty; the host writes it with clWritePipeIntelFPGA"
            for pipe in self._host_pipes
            if pipe.is_input and pipe.channel in awaited
        ]
        return [str(self.dispatcher.make_deadlock_error(report)), *file_notes, *pipe_notes]

    def abort_commands(self) -> list[DeviceCommand]:
        """Reset the device if it is still reachable, and return the aborted commands."""
        device_commands = self.active_commands
        try:
            self.device.reset()
        except kern2hw.Error:
            self.link_failed = True
        with self.dispatcher.lock_aborts() as aborts:  # the scheduler reports it to every host thread
            aborts.acknowledge_all(every_thread=True)
        self._active.clear()
        self._finished.clear()
        for packets in self.pipe_packets.values():
            packets.clear()
        self._queues.clear()
        return device_commands
