"""A simple IR interpreter: the reference that the front end and the passes are tested against.

The result of a disabled effect is a poison pattern, so that a test fails if the code uses it.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import product
from math import prod

import numpy as np

from kern2hw.errors import Deadlock, KernelFault
from kern2hw.ir.attributes import AtomicOperation, IdKind, LoopKind, Space
from kern2hw.ir.opcodes import EFFECTS, LEAVES, Opcode
from kern2hw.ir.ops import Loop
from kern2hw.ir.semantics import evaluate_op, make_mask, to_signed

_ATOMICS = {
    AtomicOperation.XCHG: lambda old, new, width: new,
    AtomicOperation.SMIN: lambda old, new, width: min(to_signed(old, width), to_signed(new, width)),
    AtomicOperation.SMAX: lambda old, new, width: max(to_signed(old, width), to_signed(new, width)),
    AtomicOperation.UMIN: lambda old, new, width: min(old, new),
    AtomicOperation.UMAX: lambda old, new, width: max(old, new),
}


@dataclass
class PersistentState:
    """State that outlives a launch. `channels` maps names to unbounded queues of payloads."""

    channels: dict = field(default_factory=lambda: defaultdict(deque))
    printed: list = field(default_factory=list)  # (PrintFormat, operand values)


def call_function(function, *bits):
    """Return the result of the library `function` for the arguments `bits`."""
    item = _WorkItem(None, {}, {})
    item.values.update(zip(function.parameters, bits, strict=True))
    deque(item.run(function.body), 0)
    return item.get_value(function.result)


def run_kernel(kernel, args, global_size=(1,), local_size=None, global_offset=(), state=None):
    """Run a launch and return the `PersistentState`. Buffers are None, or contiguous arrays updated in place.

    A `__local` argument is its size in bytes. A value is a number, or NumPy data with the right bytes.
    """
    launch = _Launch(kernel, args, global_size, local_size, global_offset, state or PersistentState())
    sizes, offsets = launch.sizes["local_size"], launch.sizes["global_offset"]
    if any(isinstance(op, Loop) and op.info.kind is LoopKind.WORK_ITEMS for op in kernel.body):
        deque(_WorkItem(launch, {}, {}).run(kernel.body), 0)  # it enumerates the work-items itself
        return launch.state
    for group in _list_indices(launch.sizes["num_groups"]):
        local_memory, running = {}, []
        for local in _list_indices(sizes):
            position = [o + g * s + k for o, g, s, k in zip(offsets, group, sizes, local, strict=True)]
            ids = {IdKind.GROUP: group, IdKind.LOCAL: local, IdKind.GLOBAL: position}
            running.append(_WorkItem(launch, ids, local_memory).run(kernel.body))
        while barriers := {next(item, None) for item in running} - {None}:
            if len(barriers) > 1:
                raise KernelFault(f"{barriers.pop().location}: divergent barrier")
    return launch.state


def _list_indices(extent):
    return [point[::-1] for point in product(*map(range, extent[::-1]))]


def _make_poison(width):
    return int.from_bytes(b"\xa5" * (width // 8 + 1), "little") & make_mask(width)


def _pad_to_3d(sizes, fill_value):
    return (*sizes, fill_value, fill_value, fill_value)[:3]


class _Launch:
    def __init__(self, kernel, args, global_size, local_size, global_offset, state):
        self.state = state
        self.objects = {target.number: target for target in kernel.objects}
        self.args = list(zip(kernel.parameters, args, strict=True))
        self.buffer_index_counters = defaultdict(int)
        global_sizes, offset = _pad_to_3d(global_size, 1), _pad_to_3d(global_offset, 0)
        local = _pad_to_3d(local_size or kernel.attributes.reqd_work_group_size or (), 1)
        groups = [total // size for total, size in zip(global_sizes, local, strict=True)]
        self.sizes = {
            "global_size": global_sizes,
            "local_size": local,
            "num_groups": groups,
            "global_offset": offset,
            "global_last": [start + total - 1 for start, total in zip(offset, global_sizes, strict=True)],
            "work_dim": [len(global_size)],
            "items": [prod(global_sizes)],
            "groups": [prod(groups)],
            "group_items": [prod(local)],
            "rows": [prod(global_sizes[1:])],
        }

    def get_field(self, name, position):
        if name in self.sizes:
            return self.sizes[name][position]
        parameter, value = self.args[position]
        if name == "argument":
            value = (
                value if isinstance(value, np.ndarray | np.void) else np.array(value, parameter.type.scalar)
            )
            return int.from_bytes(value.tobytes(), "little")
        if value is None or isinstance(value, int):
            return value or 0
        if name == "size":
            return value.nbytes
        return 128 * (1 + next(k for k, (_, other) in enumerate(self.args) if other is value))


class _WorkItem:
    def __init__(self, launch, ids, local_memory):
        self.launch, self.ids = launch, ids
        self.local_memory, self.private_memory = local_memory, {}
        self.values = {}

    def get_value(self, op):
        if op.opcode not in LEAVES:
            return self.values[op]
        if op.opcode is Opcode.CONST:
            return op.value
        if op.opcode is Opcode.OBJECT:
            return op.memory_object.number
        name, position = op.query
        return (
            self.ids[name][position]
            if op.opcode is Opcode.WORK_ITEM
            else self.launch.get_field(name, position)
        ) & make_mask(op.width)

    def run(self, body):
        """Execute `body`, and yield each barrier that is reached."""
        for op in body:
            args = [self.get_value(arg) for arg in op.operands]
            if isinstance(op, Loop):
                self.values[op] = (yield from self.run_loop(op, args[1:])) if args[0] else None
            elif op.opcode is Opcode.RESULT:
                self.values[op] = args[0][op.output_index] if args[0] else _make_poison(op.width)
            elif op.opcode is Opcode.CALL:
                self.values[op] = call_function(op.callee, *args)
            elif op.opcode is Opcode.IDENTITY:
                self.values[op] = self.get_identity(args[0])
            elif op.opcode not in EFFECTS:
                self.values[op] = evaluate_op(
                    op.opcode, args, [arg.width for arg in op.operands], op.width, op.attribute
                )
            elif not args[0]:
                self.values[op] = _make_poison(op.width)
            elif op.opcode is Opcode.BARRIER:
                yield op
            elif op.opcode not in (Opcode.FENCE, Opcode.PROGRESS):
                self.values[op] = getattr(self, op.opcode.value)(op, *args[1:])

    def run_loop(self, loop, carried):
        iterations = 0
        while True:
            self.values.update(zip(loop.phis, carried, strict=True))
            yield from self.run(loop.body)
            iterations += 1
            if not (
                iterations < self.get_value(loop.trip_count)
                if loop.trip_count
                else self.get_value(loop.continue_condition)
            ):
                return [self.get_value(output) for output in loop.outputs]
            carried = [self.get_value(value) for value in loop.next_values]

    def get_identity(self, number):
        target = self.launch.objects.get(number)
        return self.launch.get_field("base", target.argument) if target and target.is_buffer else number << 16

    def get_storage(self, target):
        if target.data is not None:
            return target.data
        if target.is_buffer:
            array = self.launch.args[target.argument][1]
            return b"" if array is None else memoryview(array.reshape(-1).view(np.uint8))
        memory = self.private_memory if target.space is Space.PRIVATE else self.local_memory
        if target not in memory:
            size = target.size if target.argument is None else self.launch.get_field("size", target.argument)
            memory[target] = bytearray(b"\xa5" * size)
        return memory[target]

    def get_byte_view(self, op, number, offset, offset_overflow, width):
        target = op.target if op.object_operand.opcode is Opcode.OBJECT else self.launch.objects.get(number)
        data = memoryview(self.get_storage(target) if target else b"")
        offset = (
            to_signed(offset, 64) if op.byte_offset.width == 64 else offset
        )  # a narrowed offset is in range
        if offset_overflow or not 0 <= offset <= len(data) - width // 8:
            raise KernelFault(f"{op.location}: byte {offset} is outside '{target and target.name}'")
        if offset % op.access.align:
            raise KernelFault(f"{op.location}: byte {offset} of '{target.name}' is misaligned")
        return data[offset : offset + width // 8]

    def load(self, op, number, offset, offset_overflow):
        try:
            return int.from_bytes(self.get_byte_view(op, number, offset, offset_overflow, op.width), "little")
        except KernelFault:
            if op.access.in_bounds:  # only a speculative load may be outside, and its value is not used
                return _make_poison(op.width)
            raise

    def store(self, op, number, offset, offset_overflow, value, enables=1):
        width, parts = op.stored_value.width, op.write_mask.width if op.write_mask else 1
        size, data = width // parts // 8, value.to_bytes(width // 8, "little")
        view = self.get_byte_view(op, number, offset, offset_overflow, width)
        for start in (part * size for part in range(parts) if enables >> part & 1):
            view[start : start + size] = data[start : start + size]

    def atomic(self, op, number, offset, offset_overflow, value, expected=None):
        old, kind, width = self.load(op, number, offset, offset_overflow), op.access.atomic, op.width
        if kind is AtomicOperation.CMPXCHG:
            new = value if old == expected else old
        elif kind in _ATOMICS:
            new = _ATOMICS[kind](old, value, width) & make_mask(width)
        else:
            new = evaluate_op(Opcode(kind), (old, value), (width, width), width)
        self.get_byte_view(op, number, offset, offset_overflow, width)[:] = new.to_bytes(width // 8, "little")
        return old

    def declare(self, op):
        self.private_memory.pop(op.memory_object, None)

    def get_queue(self, op, index):
        if index >= len(op.channel_call.channels):
            raise KernelFault(f"{op.location}: channel index {index} is out of range")
        return self.launch.state.channels[op.channel_call.channels[index].name]

    def channel_read(self, op, index):
        if queue := self.get_queue(op, index):
            return queue.popleft() | (not op.channel_call.blocking) << (op.width - 1)
        if op.channel_call.blocking:
            raise Deadlock(f"{op.location}: the channel is empty")
        return _make_poison(op.width - 1)

    def channel_write(self, op, index, payload):
        self.get_queue(op, index).append(payload)
        return 1

    def printf(self, op, *operands):
        self.launch.state.printed.append((op.print_format, operands))

    def fault(self, op):
        raise KernelFault(
            f"{op.fault_site.location}: {op.fault_site.kind} fault in '{op.fault_site.subject}'"
        )

    def buffer_index(self, op):
        self.launch.buffer_index_counters[op] += 1
        return (self.launch.buffer_index_counters[op] - 1) % op.buffer_count
