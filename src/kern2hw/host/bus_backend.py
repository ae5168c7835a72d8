"""The backend for every kind of hardware, real or simulated, over a `Link` and a register map."""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from kern2hw import register_map as registers
from kern2hw.address_map import MEMORY_BASE
from kern2hw.errors import Error, LinkError, make_note
from kern2hw.hardware.global_memory import commands as engine
from kern2hw.host.allocator import Allocator
from kern2hw.host.backend import Allocation, Command, Copy, Fill, Launch, Transfer
from kern2hw.host.bottleneck import build_profile
from kern2hw.host.bus_streams import InputWriter, OutputReader, RingReader, write_field, write_word
from kern2hw.host.bus_transfers import TransferBatch, build_memory_read
from kern2hw.host.launch_conditions import list_failed_preconditions
from kern2hw.host.profile import Profile
from kern2hw.host.status import ChannelStatus, KernelStatus, Status, Wait, describe_fault, make_kernel_fault
from kern2hw.host.stream_pump import pump_streams
from kern2hw.host.transports import BatchSizes
from kern2hw.ir.attributes import FaultKind
from kern2hw.link import Link, Read, Write
from kern2hw.register_map import KernelRegisters, RegisterMap
from kern2hw.sim.streams import StreamTransfers

_RESET_CYCLES = 32
_RESUME = write_word(registers.RESUME)
_RESET_BYTE_MASK = write_word(registers.ENGINE + engine.BYTE_MASK, 0xF)  # a killed host may have left it set
RESET_SEQUENCE = (write_word(registers.RESET, _RESET_CYCLES), _RESUME, _RESET_BYTE_MASK)

_SLICE_SECONDS = 0.04  # shorter than the link's reply timeout
_MIN_STREAMING_BYTES = 2048  # of output in one poll, after which more is likely to follow
_MAX_SLICE_GROWTH = 4  # the factor between consecutive waits


class WrongBitstreamError(LinkError):
    """The board reports `design_id`, which is not the program's."""

    def __init__(self, design_id: str, expected_id: str) -> None:
        super().__init__(design_id, expected_id)
        self.design_id, self._expected_id = design_id, expected_id

    def __str__(self) -> str:
        return (
            f"the board holds the wrong bitstream: its design ID is {self.design_id}, and this "
            f"program's is {self._expected_id}; flash this program's .k2h"
        )


def read_design_id(link: Link) -> str:
    return link.transact([Read(registers.DESIGN_ID, registers.DESIGN_ID_BYTES)])[0].hex()


class BusBackend:
    """Implements `backend.Backend`. A wait lets the design run for at most `slice_cycles` at a time.

    With `real_time`, the slice adapts to the clock rate, so that long launches also take one round trip.
    One exchange moves at most `transfer_bytes` of queued transfers in each direction.
    `streams` are the `io` channels that a simulator moves directly, instead of over the bus.
    """

    def __init__(
        self,
        link: Link,
        layout: RegisterMap,
        slice_cycles: int,
        *,
        real_time: bool = False,
        transfer_bytes: int = BatchSizes.transfer_bytes,
        streams: StreamTransfers | None = None,
    ) -> None:
        self.streams = streams
        self._direct_items = {stream.name: stream.items for stream in streams.streams} if streams else {}
        self._transfer_bytes, self._latest_cycle, self._was_streaming = transfer_bytes, 0, False
        self._min_slice_cycles, self._real_time = slice_cycles, real_time
        self._link, self._map, self._slice_cycles = link, layout, slice_cycles
        self._conditions = {
            k.name: [c for c in layout.preconditions if c.kernel == k.name] for k in layout.kernels
        }
        self._kernels = {kernel.name: kernel for kernel in layout.kernels}
        self._allocator = Allocator(layout.memory_bytes)
        self.io: dict[str, bytearray] = defaultdict(bytearray)  # a channel may have been optimised away
        self.exposed: Collection[str] = {c.name for c in layout.channels if c.exposed} - set(
            self._direct_items
        )
        direct_writers = {c.writer for c in layout.channels if c.writer and c.name in self._direct_items}
        self.output_kernels: Collection[str] = {output.writer for output in layout.outputs} | direct_writers
        if (design_id := read_design_id(link)) != layout.design_id:
            raise WrongBitstreamError(design_id, layout.design_id)
        self.reset()

    def reset(self) -> None:
        self._log = RingReader(self._map.log)
        self._failed_preconditions = defaultdict[str, set[str]](set)  # by kernel, for the profile
        self._sent: defaultdict[int, deque[Command]] = defaultdict(deque)  # by unit; not yet seen to start
        self._running: dict[int, Command] = {}
        self._input_writers = [
            InputWriter(channel) for channel in self._map.channels if channel.is_host_input
        ]
        self._output_readers = [OutputReader(output) for output in self._map.outputs]
        for items in self._direct_items.values():
            items.clear()
        self.io.clear()
        self.io.update(self._direct_items)
        self.io.update(
            {input_writer.registers.name: input_writer.items for input_writer in self._input_writers}
        )
        self.io.update({d.registers.name: d.items for d in self._output_readers if not d.registers.formats})
        request_clears = [
            write_field(channel.request_on_empty, 0)
            for channel in self._map.channels
            if channel.request_on_empty
        ]
        self._link.transact([*RESET_SEQUENCE, *request_clears])
        self._interrupted = False

    def close(self) -> None:
        """Close the link. A standalone design is restarted with output discarded, so it cannot block."""
        autorun = any(kernel.unit is None for kernel in self._map.kernels)
        try:
            if self.exposed and self._output_readers and autorun and not self._interrupted:
                with suppress(LinkError):
                    self._link.transact(
                        [write_word(registers.RESET, registers.DISCARD_OUTPUT | _RESET_CYCLES)]
                    )
        finally:
            self._link.close()

    def allocate(self, size: int) -> Allocation:
        return Allocation(size, self._allocator.allocate(size))

    def free(self, allocation: Allocation) -> None:
        self._allocator.free(allocation.handle, allocation.size)

    def write(self, allocation: Allocation, offset: int, data: bytes) -> None:
        self._check_not_interrupted()
        self._link.transact(engine.write_bytes(registers.ENGINE, allocation.handle + offset, data))

    def read(self, allocation: Allocation, offset: int, size: int) -> bytes:
        (words,) = self._link.transact([build_memory_read(allocation.handle + offset, size)])
        return words[offset % 4 : offset % 4 + size]

    def advance(self, pending: Sequence[Command], wait: bool) -> None:
        """Take one round trip, plus one if there is output. With `wait`, also send dependent launches.

        Transfers follow the writes that start kernels, and replace the wait, so that both run at once.
        """
        self._check_not_interrupted()
        transfers = TransferBatch(pending, self._transfer_bytes)
        wait = wait and not transfers
        writes = [write for input_writer in self._input_writers for write in input_writer.build_writes()]
        writes += [write for output_reader in self._output_readers for write in output_reader.build_writes()]
        wait_writes = [write_word(registers.WAIT, self._slice_cycles)] if wait else []
        for group_index, group in enumerate(self._group_commands(pending, chain=wait)):
            writes += (wait_writes if group_index else []) + self._build_start_writes(group)
        if writes:
            writes += wait_writes
            self._interrupted = True  # until the poll says how much of them took effect
        elif wait and not self._was_streaming:  # a kernel often finishes right after its last item
            self._link.pause(self._slice_cycles)
        start_time, timed = time.monotonic(), self._real_time and wait and bool(self._sent)
        if not self._poll_status(writes, transfers, may_stream=self._real_time and wait) and timed:
            self._adapt_slice_cycles(time.monotonic() - start_time)

    def _adapt_slice_cycles(self, seconds: float) -> None:
        """Rescale the time slice, given that a full slice took `seconds` including the round trip."""
        target_cycles = int(
            self._slice_cycles * _SLICE_SECONDS / max(seconds, _SLICE_SECONDS / _MAX_SLICE_GROWTH)
        )
        self._slice_cycles = min(max(target_cycles, self._min_slice_cycles), (1 << registers.TIMER_BITS) - 1)

    def _check_not_interrupted(self) -> None:
        if self._interrupted:
            raise Error("a transaction with the device was interrupted; call device.reset() to continue")

    def _get_unit_index(self, command: Command) -> int:
        return self._kernels[command.unit].unit or 0 if command.unit else 0

    def _group_commands(self, pending: Sequence[Command], *, chain: bool) -> Iterator[list[Command]]:
        """Yield groups of commands that start together, while the event log has free entries.

        The first group can start now. With `chain`, each later group can start once every unit is idle.
        The chain ends where a transfer could start, which would otherwise have to wait for all of it.
        """
        busy_units, completed = set(self._running), set[Command]()
        in_flight = list(self._running.values())
        free_log_entries = self._map.log.depth - len(in_flight)
        transfers = [command for command in pending if isinstance(command, Transfer)]
        waiting = [command for command in pending if not (command.started or isinstance(command, Transfer))]

        def is_ready(command: Command) -> bool:
            return all(other.finished or other in completed for other in command.predecessors)

        while waiting:
            group = []
            for command in waiting:
                unit = self._get_unit_index(command)
                if unit not in busy_units and is_ready(command):
                    busy_units.add(unit)
                    group.append(command)
            free_log_entries -= 2 * len(group)
            if free_log_entries < 0 or not group:
                return
            yield group
            completed.update(in_flight, group)
            if not chain or any(map(is_ready, transfers)):
                return
            busy_units, waiting = set(), [command for command in waiting if command not in completed]

    def _build_start_writes(self, group: Sequence[Command]) -> list[Write]:
        """Return the register writes that start all commands of `group` in the same cycle."""
        arguments, dma_writes, mask = [], [], 0
        for command in group:
            self._sent[self._get_unit_index(command)].append(command)
            mask |= 1 << self._get_unit_index(command)
            if isinstance(command, Launch):
                kernel, command.conditions = self._kernels[command.kernel], self._conditions[command.kernel]
                if self._map.profile:
                    self._failed_preconditions[command.kernel].update(list_failed_preconditions(command))
                arguments += [write_field(kernel.arguments, _pack_arguments(command, kernel))] * bool(
                    kernel.inputs
                )
            else:
                dma_writes = [*_build_dma_writes(command), write_word(registers.DMA_COMMIT)]
        return [*arguments, write_field(self._map.start, mask), *dma_writes]

    def _poll_status(self, writes: Sequence[Write], transfers: TransferBatch, *, may_stream: bool) -> bool:
        """Send `writes` and `transfers`, and read the status. Return whether an event ended a WAIT early."""
        has_events = any(input_writer.has_pending_input for input_writer in self._input_writers)
        expected = len(self._running) + 2 * sum(map(len, self._sent.values()))
        reads = [Read(0, self._map.poll_bytes), *self._log.build_reads(expected)]
        replies = self._link.transact([*writes, _RESUME, *transfers.writes, *transfers.reads, *reads])
        polled, *log = replies[len(transfers.reads) :]
        transfers.record_completion(replies[: len(transfers.reads)], self._latest_cycle)
        status = int.from_bytes(polled, "little")
        for input_writer in self._input_writers:
            input_writer.record_level(status, input_writer.sent_count)
        is_streaming = any(writer.items and writer.registers.window_address for writer in self._input_writers)
        for output_reader in self._output_readers:
            if count := output_reader.count_unread(status):
                output_reader.deliver_entries(
                    b"".join(self._link.transact(output_reader.build_reads(count))), count
                )
                has_events = True
                is_streaming |= count * output_reader.ring.stride >= _MIN_STREAMING_BYTES
        latest = dict(self._running)
        for entry in self._log.consume_entries(b"".join(log), self._log.count_unread(status)):
            self._apply_log_entry(int.from_bytes(entry, "little"))
            latest |= self._running
        self._sent.clear()
        has_finished = any(command.finished for command in latest.values())
        has_faulted = self._map.faulted.extract_value(status)
        self._was_streaming = may_stream and is_streaming and not (has_finished or has_faulted)
        if self._was_streaming:
            self._interrupted = True
            pump_streams(self._link, self._map, self._input_writers, self._output_readers, status)
        self._interrupted = False
        if has_faulted:
            self._raise_fault(latest)
        return has_events or has_finished

    def _apply_log_entry(self, entry: int) -> None:
        events, cycle = divmod(entry, 1 << registers.COUNTER_BITS)
        self._latest_cycle = cycle
        done, started = divmod(events, 1 << self._map.units)
        for unit in range(self._map.units):
            if done >> unit & 1:
                command = self._running.pop(unit)
                command.finished, command.end_cycle = True, cycle
            if started >> unit & 1:
                command = self._running[unit] = self._sent[unit].popleft()
                command.started, command.start_cycle = True, cycle

    def _read_status(self, *writes: Write) -> int:
        return int.from_bytes(self._link.transact([*writes, Read(0, self._map.status_bytes)])[0], "little")

    def _raise_fault(self, latest: dict[int, Command]) -> None:
        """Raise `KernelFault`. The faulting launch is marked unfinished, so that its event fails."""
        status = self._read_status()
        faulty = [kernel for kernel in self._map.kernels if kernel.fault.extract_value(status)]
        for kernel in faulty:
            if kernel.unit in latest:
                latest[kernel.unit].finished = False
        site = faulty[0].fault_sites[faulty[0].fault.extract_value(status) - 1]
        hint = make_note(
            "the emu target names the work-item" + " and the index" * (site.kind is FaultKind.BOUNDS)
        )
        raise make_kernel_fault(faulty[0].name, describe_fault(site), site.location, hint)

    def get_status(self) -> Status:
        """Return the status. A kernel is blocked if it made no progress from WATCH until the last read."""
        status = self._read_status(write_word(registers.WATCH, self._map.quiescence_cycles))
        channels = {
            c.name: ChannelStatus(
                c.level.extract_value(status),
                c.capacity,
                c.writer,
                c.reader,
                io=c.is_host_input or c.exposed,
                overruns=c.overruns.extract_value(status) if c.overruns and c.name in self.exposed else None,
            )
            for c in self._map.channels
        }
        for output_reader in self._output_readers:
            output = output_reader.registers
            channels[output.name] = ChannelStatus(
                output_reader.count_unread(status), output.ring.depth, output.writer, None, io=True
            )
        return Status(
            {name: self._decode_kernel_status(k, status) for name, k in self._kernels.items()}, channels
        )

    def _decode_kernel_status(self, kernel: KernelRegisters, status: int) -> KernelStatus:
        if kernel.unit is not None and not self._map.busy.extract_value(status) >> kernel.unit & 1:
            return KernelStatus("idle")
        if kernel.progress.extract_value(status) or kernel.fault.extract_value(
            status
        ):  # a fault is for the next `advance` to raise
            return KernelStatus("running")
        waits = (
            Wait(s.channel, s.writes, s.location, s.blocking)
            for s in kernel.sites
            if s.waiting.extract_value(status)
        )
        return KernelStatus("blocked", tuple(dict.fromkeys(waits)), polls_memory=not kernel.sites)

    def read_profile(self, clear: bool) -> Profile:
        counters = self._map.profile
        if not counters:
            raise Error(
                "this design has no profiler; compile it with profile=True, or build it with --profile"
            )
        snapshot = [
            write_word(registers.SNAPSHOT, clear),
            write_word(registers.WATCH, counters.snapshot_cycles),
        ]
        (data,) = self._link.transact([*snapshot, Read(counters.address, counters.rows * counters.stride)])
        rows = (data[offset : offset + counters.stride] for offset in range(0, len(data), counters.stride))
        totals = [int.from_bytes(row, "little") for row in rows]
        profile = build_profile(self._map, totals, self._failed_preconditions)
        if clear:
            self._failed_preconditions.clear()
        return profile

    def get_deadlock_advice(self, pending: Sequence[Command]) -> str:
        full = any(wait.writes for kernel in self.get_status().kernels.values() for wait in kernel.waits)
        return "if deeper channels would let this run finish, the emu target names the depths" * full


def _pack_arguments(launch: Launch, kernel: KernelRegisters) -> int:
    """Pack the kernel's inputs. A buffer's `base` has bit 31 set, to distinguish address 0 from NULL."""
    packed = 0
    for entry in kernel.inputs:
        name, position, field = entry.name, entry.position, entry.field
        if name != "base":
            value = launch.get_field_value(name, position)
        else:
            buffer = launch.arguments[position]
            value = MEMORY_BASE + buffer.handle if isinstance(buffer, Allocation) else 0
        packed |= value % (1 << field.width) << field.bit
    return packed


def _build_dma_writes(command: Command) -> list[Write]:
    if isinstance(command, Fill):
        start = command.destination.handle + command.offset
        return engine.fill_bytes(registers.ENGINE, start, command.size, command.pattern)
    assert isinstance(command, Copy)
    source = command.source.handle + command.source_offset
    destination = command.destination.handle + command.destination_offset
    return engine.copy_bytes(registers.ENGINE, source, destination, command.size)
