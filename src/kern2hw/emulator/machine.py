"""An emulated device: a task for each kernel, and the channels between them."""

import ctypes
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from kern2hw.emulator import scheduler
from kern2hw.emulator.assembler import get_address
from kern2hw.emulator.channels import RingBuffer
from kern2hw.emulator.compiler import NativeKernel
from kern2hw.emulator.faults import FaultReport, explain_fault
from kern2hw.emulator.launch import Fields, KernelInvocation, Timeline
from kern2hw.emulator.layout import (
    ATOMIC_TABLE_SIZE,
    MAX_SITES,
    SLICE_FUEL,
    TIME_SHIFT,
    Fifo,
    Scheduler,
    Task,
    TaskState,
)
from kern2hw.emulator.plan import EmulationPlan, Site
from kern2hw.emulator.shadows import Buffer
from kern2hw.errors import Diagnostic, Error, make_warning
from kern2hw.ir.attributes import Channel, PrintFormat
from kern2hw.ir.program import Module
from kern2hw.options import Options
from kern2hw.passes.lowering.channel_lowering import ChannelEndpoints

STEP_FUEL = 32 * SLICE_FUEL  # fuel for one call into native code: about a millisecond
_MAX_KEPT_SHADOWS, _MAX_KEPT_BUFFER_BYTES = 16, 1 << 14
_MAX_TIME = 1 << (63 - TIME_SHIFT)

VectorClock = np.ndarray  # by rank, the time before which each kernel's accesses are known to have happened


class Finished(NamedTuple):
    kernel: str
    clock: VectorClock


class Printed(NamedTuple):
    format: PrintFormat
    operands: list[int]


type StepEvent = Finished | Printed | FaultReport | Diagnostic | None


class Stall(NamedTuple):
    """A channel call that a sleeping kernel waits on."""

    channel: Channel
    site: Site


def _get_single_item_field(name: str, _position: int) -> int:
    return int(name != "global_offset")


class Machine:
    """Runs only inside `run_step`. A kernel is compiled when first started; autorun kernels start at once."""

    def __init__(
        self, module: Module, ends: Mapping[Channel, ChannelEndpoints], options: Options, *, checks: bool
    ) -> None:
        self.module, self.ends, self.options, self.checks = module, ends, options, checks
        self._schedule = scheduler.load_scheduler()
        self._kernel_indices = {kernel.name: number for number, kernel in enumerate(module.kernels)}
        buffer_kernels = [k.name for k in module.kernels if any(target.is_buffer for target in k.objects)]
        self._ranks = {
            name: rank for rank, name in enumerate(buffer_kernels)
        }  # the other kernels share a last rank
        self._native_kernels: dict[str, NativeKernel] = {}
        self._first_sites: dict[str, int] = {}
        self._sites: list[tuple[str, Site]] = []
        self._owners = np.zeros(MAX_SITES, np.uint64)
        self._tracked: set[Buffer] = set()
        self.reset()

    def release_launches(self) -> None:
        """Release the memory of all launches. Only `reset` may be called afterwards."""
        self.invocations: dict[str, KernelInvocation] = {}
        self._finished_invocations: dict[str, KernelInvocation] = {}  # the last of each kernel, if reusable
        self._timelines: dict[str, list[Timeline]] = {}
        self._drop_shadows(self._tracked)

    def reset(self) -> None:
        self.release_launches()
        kernels, channels, ranks = self.module.kernels, self.module.channels, len(self._ranks)
        self.is_quiescent = True  # no task could run in the last step
        self._last_writer_activity: dict[str, int | None] = {}
        self._tasks = (Task * (len(kernels) + 1))()  # the last is a dummy for unconnected channel ends
        self._fifos = (Fifo * len(channels))()
        self._known = np.zeros((len(kernels), ranks + 1), np.uint64)
        self._settled, self._released = self.create_zero_clock(), self.create_zero_clock()
        self._latest = np.zeros(ATOMIC_TABLE_SIZE, np.uint64)
        self._record = Scheduler(task_count=len(self._tasks), ranks=ranks)
        self._record_address = get_address(self._record)
        for name in ("tasks", "fifos", "owners", "settled", "released", "latest"):
            setattr(self._record, name, get_address(getattr(self, f"_{name}")))
        for kernel, task, known in zip(kernels, self._tasks, self._known, strict=False):
            task.scheduler, task.known = self._record_address, get_address(known)
            task.rank = self._ranks.get(kernel.name, ranks)
        self.rings: dict[Channel, RingBuffer] = {}
        for channel, fifo in zip(channels, self._fifos, strict=True):
            ends = self.ends[channel]
            fifo.writer.task, fifo.reader.task = (
                get_address(self._get_task(n)) for n in (ends.writer, ends.reader)
            )
            self.rings[channel] = RingBuffer(channel, fifo, ranks if self.checks else 0)
        for kernel in kernels:
            if kernel.attributes.autorun:
                self.start_kernel(kernel.name, _get_single_item_field, {}, self.create_zero_clock())

    def _get_task(self, kernel: str | None) -> Task:
        return self._tasks[self._kernel_indices[kernel] if kernel else -1]

    def create_zero_clock(self) -> VectorClock:
        return np.zeros(len(self._ranks) + 1, np.uint64)

    def compile_kernel(self, name: str) -> NativeKernel:
        if name not in self._native_kernels:
            shares_memory = name in self._ranks and len(self._ranks) > 1
            plan = EmulationPlan(
                self.module.kernels[self._kernel_indices[name]],
                checks=self.checks,
                shares_memory=shares_memory,
            )
            channel_indices = {channel: number for number, channel in enumerate(self.module.channels)}
            native = NativeKernel(plan, self.options, channel_indices)
            if self.checks and (name in self._ranks or plan.ndrange):
                self._register_sites(name, native.sites)
            self._native_kernels[name] = native
        return self._native_kernels[name]

    def _register_sites(self, name: str, sites: list[Site]) -> None:
        first = self._first_sites[name] = len(self._sites)
        if first + len(sites) > MAX_SITES:
            raise Error(
                f"the emulator can check at most {MAX_SITES:,} accesses in a source; use checks=False"
            )
        rank = self._get_task(name).rank
        self._owners[first : first + len(sites)] = [2 * rank + site.before_atomic for site in sites]
        self._sites += [(name, site) for site in sites]

    def start_kernel(
        self, name: str, fields: Fields, buffers: Mapping[int, Buffer], after: VectorClock
    ) -> None:
        """The launch is ordered after `after`, and after the kernel's own earlier launches."""
        native, task, known = (
            self.compile_kernel(name),
            self._get_task(name),
            self._known[self._kernel_indices[name]],
        )
        timeline = Timeline(native, fields, (task.now | task.item_mask) + 1)
        run = self._finished_invocations.pop(name, None)
        if not run or run.arguments != buffers:
            run = KernelInvocation(task, timeline, buffers)
        run.start_task(timeline)
        self.invocations[name] = run
        if self.checks:
            self._timelines.setdefault(name, []).append(timeline)
            self._tracked.update(buffers.values())
        task.first_site = self._first_sites.get(name, 0)
        np.maximum(known, after, out=known)
        known[task.rank] = timeline.start
        self._last_writer_activity.clear()
        self.is_quiescent = False

    def retire_accesses(self, clocks: Iterable[VectorClock]) -> None:
        """Retire the accesses that precede all `clocks`. Every running or queued launch follows one."""
        if clocks := list(clocks):
            self._settled[:] = reduce(np.minimum, clocks)
            return
        # A few small shadows stay, as that is faster. The next launch finds all of their stamps settled.
        is_small = len(self._tracked) <= _MAX_KEPT_SHADOWS
        if large := {b for b in self._tracked if not is_small or b.data.size > _MAX_KEPT_BUFFER_BYTES}:
            self._drop_shadows(large)
        self._timelines = {name: [run.timeline] for name, run in self.invocations.items()}

    def _drop_shadows(self, buffers: set[Buffer]) -> None:
        for buffer in buffers:
            buffer.races = None
        self._tracked -= buffers
        self.discard_finished_invocations()

    def discard_finished_invocations(self) -> None:
        """Release the memory that is kept for repeated launches."""
        self._finished_invocations.clear()

    def run_step(self) -> StepEvent:
        """Run the kernels until one has an event to report, none is runnable, or `STEP_FUEL` is used."""
        task_index = self._run_tasks()
        woke_pollers = self._wake_memory_pollers()
        self.is_quiescent = task_index == scheduler.QUIESCENT and not woke_pollers
        if task_index < 0:
            if self.checks and any(run.task.now > _MAX_TIME for run in self.invocations.values()):
                raise Error("the run is too long for the emulator's race checks; use checks=False")
            return None
        name, task = self.module.kernels[task_index].name, self._tasks[task_index]
        if task.state == TaskState.FAULTED:
            return explain_fault(self.invocations[name], self._resolve_stamp)
        if task.state == TaskState.WARNING:
            task.state, self._record.cursor = TaskState.READY, task_index
            report = explain_fault(self.invocations[name], self._resolve_stamp)
            return make_warning(f"in kernel '{name}': {report.text}", report.location, *report.notes)
        if task.state == TaskState.PRINTING:
            task.state = TaskState.READY
            return self._read_printf_call(self.invocations[name])
        task.state = TaskState.IDLE
        if (run := self.invocations.pop(name)).is_reusable:
            self._finished_invocations[name] = run
        self.notify_memory_changed()
        clock = self._known[task_index].copy()
        clock[task.rank] = (task.now | task.item_mask) + 1
        return Finished(name, clock)

    def _run_tasks(self) -> int:
        """Run the scheduler. Unpack any shadow chunk that a task requests, and resume that task first."""
        budget = STEP_FUEL
        while True:
            task_index = self._schedule(self._record_address, budget)
            if task_index < 0 or (task := self._tasks[task_index]).state != TaskState.UNPACKING:
                return task_index
            self.invocations[self.module.kernels[task_index].name].shadows[task.detail[0]].unpack_chunk(
                task.detail[1]
            )
            task.state, self._record.cursor = TaskState.READY, task_index
            budget //= 2

    def _resolve_stamp(self, site_index: int, time: int) -> tuple[Timeline, Site]:
        name, site = self._sites[site_index]
        return next(timeline for timeline in reversed(self._timelines[name]) if timeline.start <= time), site

    def _read_printf_call(self, run: KernelInvocation) -> Printed:
        print_format, address, operands = (
            run.timeline.native.sites[run.task.site].print_format,
            run.task.detail[0],
            [],
        )
        for type in print_format.types:
            operands.append(int.from_bytes(ctypes.string_at(address, type.size), "little"))
            address += type.size
        return Printed(print_format, operands)

    def notify_memory_changed(self) -> None:
        """Wakes the polling loops that also read a buffer."""
        for run in self.invocations.values():
            if run.polled_buffers:
                run.task.events += 1

    def find_polled_buffer_writers(self, run: KernelInvocation) -> list[KernelInvocation]:
        return [
            other
            for other in self.invocations.values()
            if other is not run and any(map(other.may_write, run.polled_buffers))
        ]

    def _wake_memory_pollers(self) -> bool:
        """Wake each loop that polls a buffer if a possible writer has run, since stores raise no events."""
        woken = []
        for name, run in self.invocations.items():
            if run.polled_buffers and (writers := self.find_polled_buffer_writers(run)):
                asleep = all(writer.is_asleep for writer in writers)
                activity = (
                    sum(writer.task.events - writer.wakeup_count for writer in writers) if asleep else None
                )
                if not asleep or activity != self._last_writer_activity.get(name):
                    woken.append(run)
                self._last_writer_activity[name] = activity
        for run in woken:
            run.task.events += 1
            run.wakeup_count += 1
        return bool(woken)

    def get_stalls(self, name: str) -> list[Stall]:
        """Return the channel calls that kernel `name` sleeps on: none if it is runnable or only spins."""
        run = self.invocations[name]
        task, sites = run.task, run.timeline.native.sites
        if not run.is_asleep:
            return []
        return [
            Stall(channel, sites[end.site])
            for channel, ring in self.rings.items()
            for end in (ring.fifo.writer, ring.fifo.reader)
            if end.task == get_address(task) and end.miss > task.waits_since
        ]
