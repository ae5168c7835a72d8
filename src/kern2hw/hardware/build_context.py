"""State that is shared while one kernel's hardware is being built."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import stream

from kern2hw.hardware.lib.flow import create_stream
from kern2hw.hardware.ports import ChannelSite, MemoryPort
from kern2hw.hardware.wires import build_wiring, sanitize_identifier
from kern2hw.ir.attributes import Channel, FaultSite, LaunchField, LaunchFieldName, MemoryObject
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op, get_all_operands, walk_ops
from kern2hw.schedule.blocks import HeldResults, KernelPlan, SharedOperator

type Assign = Any  # the result of `Value.eq`, whose class Amaranth does not export


@dataclass(eq=False)
class StallControl:
    """A segment's stall signals. `enable` is `ready` and `granted`, the grant of its shared RAM ports."""

    ready: Signal
    granted: Signal
    enable: Signal
    is_interleaved: bool


class RamSite(NamedTuple):
    op: Op
    stall_control: StallControl
    request_valid: Value
    address: Value
    data: Value  # a store's write data, or the signal that receives a load's result


class CacheSite(NamedTuple):
    """An access to a cached buffer. `is_active`, `late_address` and `data` are from its late stage."""

    op: Op
    stall_control: StallControl
    valid: Value
    address: Value
    is_active: Value  # the late stage is valid, and the predicate is true
    late_address: Value
    data: Value  # a store's write data, or the signal that receives a load's result
    miss: Signal  # driven by the cache: the late stage waits for its controller


class OperatorClient(NamedTuple):
    """A segment's port on a pooled operator."""

    stall_control: StallControl
    request_valid: Value
    operands: Sequence[Value]
    reads_result: Value
    result: Signal  # the oldest one that the segment has not read
    fifo_depth: int


class ChannelDriver(NamedTuple):
    """A group of calls on one channel end. Program order keeps two groups from being `active` at once."""

    active: Value
    payload: Value


class KernelBuildContext:
    def __init__(self, plan: KernelPlan, address_bits: int, stall_seed: int | None) -> None:
        self.plan, self.address_bits = plan, address_bits
        self.random = None if stall_seed is None else random.Random(f"{stall_seed} {plan.kernel.name}")
        widths: dict[LaunchField, int] = defaultdict(int)
        for leaf in (
            arg
            for op in walk_ops(plan.kernel.body)
            for arg in get_all_operands(op)
            if arg.opcode is Opcode.LAUNCH
        ):
            widths[leaf.launch_field] = max(widths[leaf.launch_field], leaf.width)
        for target in (target for target in plan.memories if target.is_cached):  # its controller reads these
            for name, width in (
                (LaunchFieldName.BASE, address_bits),
                (LaunchFieldName.SIZE, address_bits + 1),
            ):
                field = LaunchField(name, target.argument or 0)
                widths[field] = max(widths[field], width)
        self.inputs = {
            field: Signal(width, name=f"{field.name}{field.position}") for field, width in widths.items()
        }
        self.invariant_values: dict[Op, Value] = {}  # the register of each of `plan.held_values`
        # The writes of held results, each with its enable. Two loops write them, so neither's module can.
        self.held_updates: list[tuple[Value, Sequence[Assign]]] = []
        self.result_releases: dict[HeldResults, Signal] = defaultdict(lambda: Signal(name="release"))
        self.start, self.progress = Signal(), Signal()
        self.stop, self.stopped_flags = Signal(), list[Value]()  # see `KernelPorts`
        self.changed = Signal()  # some cycles after any `activity`
        self.activity: list[Value] = []
        self.polling_activity: list[Value] = []  # from polling loops not yet known to be idle
        self.idle_flags: list[Signal | None] = []  # one per enclosing block; None unless it polls
        self.faults: dict[FaultSite, list[Value]] = defaultdict(list)
        self.operator_clients: dict[tuple[SharedOperator, int], list[OperatorClient]] = defaultdict(list)
        self.ram_sites: list[RamSite] = []
        self.cache_sites: dict[MemoryObject, list[CacheSite]] = defaultdict(list)
        self.memory_ports: list[MemoryPort] = []
        self.channel_sites: list[ChannelSite] = []
        self.sites_by_op: dict[Op, MemoryPort | ChannelSite] = {}  # for the profiler
        self.channel_streams: dict[tuple[Channel, Opcode], tuple[stream.Interface, list[ChannelDriver]]] = {}

    def get_channel_stream(
        self, channel: Channel, kind: Opcode
    ) -> tuple[stream.Interface, list[ChannelDriver]]:
        """Return the stream of this kernel's end of `channel`, and its drivers. The first call creates it."""
        if (channel, kind) not in self.channel_streams:
            name = f"{kind.value.removeprefix('channel_')}_{sanitize_identifier(channel.name)}"
            self.channel_streams[channel, kind] = (create_stream(name, channel.width), [])
        return self.channel_streams[channel, kind]

    def record_activity(self, active: Value) -> None:
        """Count `active` as progress, except in a polling loop once it or an enclosing loop is idle."""
        if self.idle_flags[-1] is None:
            self.activity.append(active)
        else:
            self.polling_activity.append(
                active & ~Cat(idle for idle in self.idle_flags if idle is not None).any()
            )

    def get_invariant_value(self, op: Op) -> Value:
        """Return the value of `op`, which is invariant in all loops."""
        return (
            self.inputs[op.launch_field][: op.width]
            if op.opcode is Opcode.LAUNCH
            else self.invariant_values[op]
        )

    def resolve_value(self, op: Op, values: Mapping[Op, Value]) -> Value:
        """Return `op`, wired from `values` and invariant values."""
        return build_wiring(
            op, lambda root: values[root] if root in values else self.get_invariant_value(root)
        )

    def build_random_stall(self, m: Module) -> Value:
        """Return a pseudorandom stall for tests, high in about a quarter or a half of the cycles."""
        if self.random is None:
            return Const(0)
        state = Signal(16, init=self.random.randrange(1, 1 << 16), name="stall")
        m.d.sync += state.eq((state >> 1) ^ (state[0].replicate(16) & 0xB400))
        return state[0] if self.random.random() < 0.3 else state[0] & state[self.random.randrange(1, 16)]
