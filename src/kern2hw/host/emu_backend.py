"""The `emu` target: commands run on `emulator.machine.Machine`, while the host waits for them."""

import itertools
import logging
import shlex
import time
from collections.abc import Collection, Sequence
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np

from kern2hw.emulator.depths import Progress, find_minimal_depths
from kern2hw.emulator.faults import FaultReport, explain_spin
from kern2hw.emulator.machine import Finished, Machine, Printed, StepEvent, VectorClock
from kern2hw.emulator.memory import HostMemoryError
from kern2hw.emulator.shadows import Buffer
from kern2hw.errors import Diagnostic
from kern2hw.host import printf
from kern2hw.host.backend import (
    Allocation,
    Command,
    Copy,
    Download,
    Fill,
    Launch,
    OutOfMemory,
    Upload,
    find_startable_commands,
)
from kern2hw.host.deadlock import WaitGraph
from kern2hw.host.status import ChannelStatus, KernelStatus, Status, Wait, describe_fault, make_kernel_fault
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import walk_ops

_SLICE_SECONDS = 0.05
_STEPS_WITHOUT_WAIT = 16  # a count rather than a time, so that `get_status` is deterministic


class _HostAllocation(Allocation):
    def get_subrange(self, offset: int, size: int) -> Allocation:
        """Return a view of the allocation. The race detector treats it as a separate buffer."""
        subrange = _HostAllocation(size, Buffer(0))
        subrange.share_host_memory(_get_byte_view(self, offset, size))
        return subrange

    def share_host_memory(self, array: np.ndarray) -> bool:
        self.handle.data = array
        return True


class EmuBackend:
    """Implements `backend.Backend`. Its cycle timestamps only count command starts and ends.

    Each command has a vector clock, which defines happens-before for the race detector: it follows the
    commands that had finished when it was queued, and its predecessors.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        module, ends = machine.module, machine.ends
        self._streams = [c for c in module.channels if c.io and (ends[c].reader or ends[c].writer)]
        self.io = {channel.name: bytearray() for channel in self._streams}
        self.exposed: Collection[str] = ()
        self.output_kernels: Collection[str] = {
            *(writer for channel in self._streams if (writer := ends[channel].writer)),
            *(k.name for k in module.kernels if any(op.opcode is Opcode.PRINTF for op in walk_ops(k.body))),
        }
        self.can_run_inline = not module.channels and not any(k.attributes.autorun for k in module.kernels)
        self._timestamp = 0
        self._clear_commands()

    def _clear_commands(self) -> None:
        self._launches: dict[str, Command] = {}
        self._clocks: WeakKeyDictionary[Command, VectorClock] = WeakKeyDictionary()
        self._finished_clock = self._machine.create_zero_clock()
        self._pending: Sequence[Command] = []
        self._unreported_event: StepEvent = None  # from `run_inline`

    def allocate(self, size: int) -> Allocation:
        try:
            return _HostAllocation(size, Buffer(size))
        except HostMemoryError as error:
            raise OutOfMemory(str(error)) from None

    def free(self, allocation: Allocation) -> None:
        allocation.handle.release()
        self._machine.discard_finished_invocations()

    def write(self, allocation: Allocation, offset: int, data: bytes) -> None:
        _get_byte_view(allocation, offset, len(data))[:] = np.frombuffer(data, np.uint8)
        self._machine.notify_memory_changed()

    def read(self, allocation: Allocation, offset: int, size: int) -> bytes:
        return _get_byte_view(allocation, offset, size).tobytes()

    def advance(self, pending: Sequence[Command], wait: bool) -> None:
        if self._start_commands(pending) and wait:
            return
        deadline = time.monotonic() + _SLICE_SECONDS
        for steps in itertools.count(1):
            event, output = self._step_machine()
            if isinstance(event, Printed):
                printf.print_call(*event)
            elif isinstance(event, Diagnostic):
                logging.getLogger("kern2hw").warning("%s", event)
            elif isinstance(event, FaultReport):
                site_description = describe_fault(event.site, event.element) if event.site else ""
                raise make_kernel_fault(
                    event.kernel,
                    site_description + event.text,
                    event.location,
                    *event.notes,
                    error_type=event.error_type,
                )
            elif event:
                self._start_commands(pending)
            has_event = output or isinstance(event, Finished)
            should_return = has_event or time.monotonic() > deadline if wait else steps >= _STEPS_WITHOUT_WAIT
            if should_return or self._machine.is_quiescent:
                return

    def run_inline(self, launch: Launch) -> bool:
        """Start `launch`, which no command is concurrent with, and return whether it finished in one step.

        If not, the caller must queue it next, and `advance` continues it. Requires `can_run_inline`.
        """
        machine, clock = self._machine, self._finished_clock
        self._start_launch(launch, clock)
        machine.retire_accesses([clock])
        event = machine.run_step()
        if isinstance(event, Finished):
            del self._launches[launch.kernel]
            self._finished_clock = event.clock
            machine.retire_accesses([])
            return True
        self._unreported_event, launch.started, launch.start_cycle = event, True, self._timestamp
        return False

    def _step_machine(self) -> tuple[StepEvent, bool]:
        """Step the machine once. Return its event, and whether any `io` output arrived."""
        self._transfer_io()
        event, self._unreported_event = self._unreported_event or self._machine.run_step(), None
        if isinstance(event, Finished):
            self._finish_command(self._launches.pop(event.kernel), event.clock)
        return event, self._transfer_io()

    def _transfer_io(self) -> bool:
        arrived = False
        for channel in self._streams:
            ring, stream = self._machine.rings[channel], self.io[channel.name]
            level = ring.fifo.level
            if self._machine.ends[channel].reader:
                ring.fill_from(stream)
            else:
                stream += ring.drain_items()
                arrived |= level > 0
            self._machine.is_quiescent &= level == ring.fifo.level
        return arrived

    def _start_commands(self, pending: Sequence[Command]) -> bool:
        """Start all startable commands. Return whether any but a launch finished."""
        for command in set(pending).difference(self._pending):
            self._clocks.setdefault(command, self._finished_clock)
        self._pending, copied = pending, False
        while ready := list(find_startable_commands(heads := _get_queue_heads(pending))):
            for command in ready:
                self._execute_command(command)
                copied |= command.finished
        self._machine.retire_accesses(
            self._compute_vector_clock(c) for c in heads if all(other.finished for other in c.predecessors)
        )
        return copied

    def _compute_vector_clock(self, command: Command) -> VectorClock:
        earlier = [self._clocks[other] for other in command.predecessors if other in self._clocks]
        return reduce(np.maximum, earlier, self._clocks[command])

    def _start_launch(self, launch: Launch, after: VectorClock) -> None:
        buffers = {k: a.handle for k, a in enumerate(launch.arguments) if isinstance(a, Allocation)}
        self._machine.start_kernel(launch.kernel, launch.get_field_value, buffers, after)
        self._launches[launch.kernel] = launch

    def _execute_command(self, command: Command) -> None:
        if isinstance(command, Launch):
            self._start_launch(command, self._compute_vector_clock(command))
        elif isinstance(command, Copy):
            source = _get_byte_view(command.source, command.source_offset, command.size)
            _get_byte_view(command.destination, command.destination_offset, command.size)[:] = source
        elif isinstance(command, Fill):
            filled = _get_byte_view(command.destination, command.offset, command.size)
            item = np.dtype((np.void, len(command.pattern)))
            filled.view(item)[:] = np.frombuffer(command.pattern, item)
        elif isinstance(command, Upload):
            self.write(command.allocation, command.offset, command.data)
        elif isinstance(command, Download):
            memoryview(command.data)[:] = _get_byte_view(
                command.allocation, command.offset, command.size
            ).data
        self._timestamp += 1
        command.started, command.start_cycle = True, self._timestamp
        if not command.unit:
            self._machine.notify_memory_changed()
            self._finish_command(command, self._compute_vector_clock(command))

    def _finish_command(self, command: Command, clock: VectorClock) -> None:
        self._timestamp += 1
        command.finished, command.end_cycle = True, self._timestamp
        self._clocks[command], self._finished_clock = clock, np.maximum(self._finished_clock, clock)

    def get_status(self) -> Status:
        machine = self._machine
        kernels = {kernel.name: KernelStatus("idle") for kernel in machine.module.kernels}
        for name, run in machine.invocations.items():
            waits = tuple(
                Wait(
                    channel.name, site.kind is Opcode.CHANNEL_WRITE, site.location, site.channel_call.blocking
                )
                for channel, site in machine.get_stalls(name)
            )
            kernels[name] = KernelStatus("blocked", waits) if run.is_asleep else KernelStatus("running")
        channels = {}
        for channel, ring in machine.rings.items():
            ends, level = machine.ends[channel], min(ring.fifo.level, ring.depth)
            channels[channel.name] = ChannelStatus(
                level, ring.depth, ends.writer, ends.reader, bool(channel.io)
            )
        while woken := self._find_wakeable_kernels(Status(kernels, channels)):
            kernels.update(dict.fromkeys(woken, KernelStatus("running")))
        return Status(kernels, channels)

    def _find_wakeable_kernels(self, status: Status) -> list[str]:
        """Return the blocked kernels that poll a buffer that a live command or kernel may still write."""
        runs = self._machine.invocations
        polling_kernels = [
            name for name in runs if runs[name].polled_buffers and status.kernels[name].state == "blocked"
        ]
        if not polling_kernels:
            return []
        waiting = [command for command in self._pending if not command.finished]
        live = WaitGraph(status, waiting, ()).live
        queued = any(command in live for command in waiting if not command.started)
        return [
            name
            for name in polling_kernels
            if queued
            or any(w.plan.kernel.name in live for w in self._machine.find_polled_buffer_writers(runs[name]))
        ]

    def get_deadlock_advice(self, pending: Sequence[Command]) -> str:
        status = self.get_status()
        lines = [
            str(explain_spin(self._machine.invocations[name]))
            for name, kernel in status.kernels.items()
            if kernel.state == "blocked" and not kernel.waits
        ]
        if _find_full_channels(status, pending):
            lines.append(self._format_depth_advice(pending))
        return "\n".join(filter(None, lines))

    def _format_depth_advice(self, pending: Sequence[Command]) -> str:
        solution = find_minimal_depths(
            self._machine, lambda: self._run_trial_step(pending), [c.unit for c in pending if c.unit]
        )
        if not solution:
            return ""
        flags = " ".join(
            f"--channel-depth {shlex.quote(f'{name}={depth}')}" for name, depth in solution.depths.items()
        )
        depths = (
            "the smallest depths that let"
            if solution.is_minimal
            else "depths, maybe not the smallest, that let"
        )
        return f"{depths} this run finish: {flags} (in Python, channel_depths={solution.depths})"

    def _run_trial_step(self, pending: Sequence[Command]) -> Progress:
        event, _ = self._step_machine()
        if isinstance(event, FaultReport):
            return Progress(full_channels=[])
        if isinstance(event, Finished):
            self._start_commands(pending)
        waiting, status = [command for command in pending if not command.finished], self.get_status()
        is_deadlocked = WaitGraph(status, waiting, ()).live.isdisjoint(waiting)
        return Progress(not waiting, _find_full_channels(status, waiting) if is_deadlocked else None)

    def reset(self) -> None:
        self._machine.reset()
        self._clear_commands()
        for stream in self.io.values():
            stream.clear()

    def close(self) -> None:
        self._machine.release_launches()


def _get_queue_heads(pending: Sequence[Command]) -> list[Command]:
    """Return the first unfinished command of each queue. Only these can be running or startable."""
    heads: dict[int, Command] = {}
    for command in pending:
        if command.queue not in heads and not command.finished:
            heads[command.queue] = command
    return list(heads.values())


def _find_full_channels(status: Status, pending: Sequence[Command]) -> list[str]:
    """Return the full channels that block the running launches, directly or through other kernels."""
    kernels, full = [command.unit for command in pending if command.unit and command.started], []
    for kernel in kernels:  # a worklist, extended in the loop
        for wait in status.kernels[kernel].waits:
            channel = status.channels[wait.channel]
            full += [wait.channel] * wait.writes
            kernels += [name for name in (channel.reader, channel.writer) if name and name not in kernels]
    return full


def _get_byte_view(allocation: Allocation, offset: int, size: int) -> np.ndarray:
    return allocation.handle.data[offset : offset + size]
