"""Channels: the native read and write functions, and their ring buffers."""

import numpy as np

from kern2hw.emulator import races, scheduler
from kern2hw.emulator.assembler import LlvmModule, Record, get_address
from kern2hw.emulator.layout import Fifo, FifoEnd, Task, TaskState
from kern2hw.emulator.memory import allocate_zeroed
from kern2hw.ir.attributes import Channel
from kern2hw.ir.opcodes import Opcode

_IO_BYTES = 1 << 18  # the host side of an `io` channel is unbounded, so items are transferred in batches


def define_channel_call(module: LlvmModule, kind: Opcode) -> None:
    """Define a function that claims a slot for the payload, or returns null if the caller must yield."""
    is_write = kind is Opcode.CHANNEL_WRITE
    code = module.define_function(f"kern2hw_{kind}", "ptr", ["ptr", "ptr", "i64", "i64"], "internal")
    task, fifo = Record(code.parameters[0], Task), Record(code.parameters[1], Fifo)
    site, blocking = code.parameters[2:]
    local_end, remote_end = (
        Record(fifo.get_field_pointer(name), FifoEnd)
        for name in ("writer", "reader")[:: 1 if is_write else -1]
    )
    with code.emit_if(fifo.level.eq(fifo.depth if is_write else 0)):
        scheduler.prepare_sleep(task, task.misses)
        task.state = blocking.ne(0).select(TaskState.ASLEEP, TaskState.READY)
        task.misses = local_end.miss = task.misses + 1
        local_end.site = site
        code.ret(code.to_value(0, "ptr"))
    position = local_end.position
    slot = fifo.slots.get_element_pointer(position * fifo.stride)
    local_end.position = (position + 1).eq(fifo.depth).select(0, position + 1)
    fifo.level += 1 if is_write else -1
    task.events += 1
    Record(remote_end.task, Task).events += 1
    with code.emit_if(fifo.clocks.ne(0)):
        clock = slot.get_element_pointer(fifo.payload)
        if is_write:
            races.release_clock(code, task, clock, fifo.clocks, merge=False)
        else:
            races.merge_clock(code, task.known, clock, fifo.clocks)
    code.ret(slot)


class RingBuffer:
    """Owns the storage of a `Fifo`. `depth` is the declared depth; an `io` channel's buffer is larger."""

    def __init__(self, channel: Channel, fifo: Fifo, clocks: int) -> None:
        self.channel, self.depth, self.fifo = channel, channel.depth, fifo
        fifo.payload, fifo.clocks = channel.type.size, 0 if channel.io else clocks
        fifo.stride = fifo.payload + 8 * fifo.clocks
        self.slots = np.empty((0, fifo.stride), np.uint8)
        self.resize(max(self.depth, _IO_BYTES // fifo.stride) if channel.io else self.depth)

    def _get_slot_indices(self, start: int, count: int) -> np.ndarray:
        return (start + np.arange(count)) % max(len(self.slots), 1)

    def resize(self, depth: int) -> None:
        """Reallocate with `depth` slots and preserve the contents, which must fit."""
        fifo = self.fifo
        contents = self.slots[self._get_slot_indices(fifo.reader.position, fifo.level)]
        self.slots = allocate_zeroed(depth * fifo.stride, f"channel '{self.channel.name}'").reshape(depth, -1)
        self.slots[: fifo.level] = contents
        fifo.slots, fifo.depth = get_address(self.slots), depth
        fifo.reader.position, fifo.writer.position = 0, fifo.level % depth
        Task.from_address(fifo.writer.task).events += 1

    def fill_from(self, source: bytearray) -> None:
        """Moves as many items as fit out of `source`."""
        fifo = self.fifo
        if count := min(fifo.depth - fifo.level, len(source) // fifo.stride):
            items = np.frombuffer(source[: count * fifo.stride], np.uint8).reshape(count, -1)
            del source[: count * fifo.stride]
            self.slots[self._get_slot_indices(fifo.writer.position, count)] = items
            fifo.writer.position = (fifo.writer.position + count) % fifo.depth
            fifo.level += count
            Task.from_address(fifo.reader.task).events += 1

    def drain_items(self) -> bytes:
        fifo = self.fifo
        if not fifo.level:
            return b""
        items = self.slots[self._get_slot_indices(fifo.reader.position, fifo.level)].tobytes()
        fifo.reader.position, fifo.level = fifo.writer.position, 0
        Task.from_address(fifo.writer.task).events += 1
        return items
