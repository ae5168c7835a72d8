"""A kernel's schedule, as plain data.

A block is the kernel's top level or one loop body. It is a chain of segments: statically timed pipelines
that each end by issuing variable-latency operations (global accesses, channel calls, inner loops). The next
segment starts when their responses have arrived. A FIFO holds the live values until then.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from kern2hw.analysis.dependence import get_footprint
from kern2hw.config import KernelConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.ecp5.storage import Storage
from kern2hw.ir.attributes import Extension, LoopRole, MemoryObject
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.passes.context import Context
from kern2hw.schedule.bottlenecks import Bottleneck, ConcurrencyLimit, Dependence, RegisterRecurrence
from kern2hw.schedule.caches import CachePlan
from kern2hw.schedule.solver import DifferenceConstraints

HOST_DEPTH = 16  # minimum depth of a host channel, so that a round trip transfers many items
STREAM_BYTES = 8  # an access whose stride is at most this, or at most its size, is sequential
_POOL_LATENCY = 3  # a register on each side of the operator, and the result FIFO

type Bits = dict[Op, int]  # value -> mask of its used bits
type Aliases = frozenset[tuple[int, int]]  # pairs of buffer arguments


class Mode(Enum):
    ONCE = "once"  # the top level: each value has one register, which inner loops read directly
    SEQUENTIAL = "sequential"  # one iteration at a time, so its values are held as at the top level
    PIPELINED = "pipelined"  # iterations overlap, and so do consecutive invocations
    INTERLEAVED = "interleaved"  # many invocations recirculate, each with one iteration in flight


@dataclass(eq=False)
class RegisterProblem:
    """The freedom that remains in a segment's schedule. Solving it is slow, so a search defers it."""

    constraints: DifferenceConstraints[Op]
    steps: list[int]  # a solution, by node index
    fixed: list[Op]  # nodes that keep their step
    writes: dict[Op, Op]  # the node that writes each phi
    values: list[tuple[Op, int, list[tuple[Op, int, int]]]]  # the arguments of `add_bit_lifetimes`


@dataclass(eq=False)
class Segment:
    ops: list[Op] = field(default_factory=list)  # its fixed-latency operations, operands first
    variable_latency_ops: list[Op] = field(default_factory=list)
    phis: list[Op] = field(default_factory=list)  # read and written here
    feedback_inputs: list[Op] = field(default_factory=list)  # phis read here and written by a later segment
    feedback_outputs: list[Op] = field(
        default_factory=list
    )  # phis written here and read by an earlier segment
    stage: dict[Op, int] = field(default_factory=dict)  # where each operation starts, or each phi is read
    write_stage: dict[Op, int] = field(default_factory=dict)  # the stage that writes each phi
    length: int = 0  # its last stage
    ii: int = 1
    aligned: bool = False  # stages share ports or operators, so iterations start on multiples of `ii`
    ii_bottleneck: Bottleneck | None = None
    is_recurrence_bound: bool = False  # `ii` is set by RecMII, not by ResMII
    operators: list[list[Op]] = field(default_factory=list)  # the `shared` operations bound to each operator
    register_problem: RegisterProblem | None = None  # until `minimize_registers` sets the final stages
    live_out: Bits = field(default_factory=dict)  # values passed to the next segment
    depth: int = 2  # of the FIFO that holds `live_out`
    response_depth: int = 0  # of a further FIFO after each global access, if it waits for an inner loop
    skid: Bits | None = None  # the skid buffer's contents, if the segment needs one to meet timing
    is_stall_free: bool = False  # its results are reserved and it shares no RAM port, so it has no enable

    def set_stages(self, steps: Mapping[Op, int], writes: Mapping[Op, Op]) -> None:
        """Set `stage` and `write_stage` from `steps`. `writes` gives the node that writes each phi."""
        self.stage = {op: steps[op] for op in (*self.phis, *self.feedback_inputs, *self.ops)}
        self.write_stage = {phi: steps[write] for phi, write in writes.items()}

    @property
    def pool_slots(self) -> list[tuple[SharedOperator, int]]:
        """The type of each of `operators`, and its index among those of that type."""
        types = [get_routine(users[0]) for users in self.operators]
        return [(operator, types[:k].count(operator)) for k, operator in enumerate(types)]

    @property
    def call_depth(self) -> int:
        """The response FIFO depth of a channel call. Responses wait for the segment's slowest operation."""
        return 2 if all(op.opcode in CHANNEL for op in self.variable_latency_ops) else self.depth


@dataclass(frozen=True)
class InFlightLimit:
    """A credit counter that allows at most `distance` iterations between the points `acquire` and `release`.

    Segment k starts at point 2k and ends at point 2k + 1.
    With `aliases`, the limit applies only to launches that pass one buffer as both arguments of a pair.
    """

    acquire: int
    release: int
    distance: int
    aliases: Aliases | None
    cause: Dependence | ConcurrencyLimit

    @property
    def is_dependence(self) -> bool:
        return not isinstance(self.cause, ConcurrencyLimit)


@dataclass(eq=False)
class HeldResults:
    """The results of a loop, which stay in one register until the loop `consumer` has read them there."""

    consumer: Loop
    values: list[Op]
    phis: list[Op] = field(default_factory=list)  # of `consumer`; they are stored in that register
    release_segment: int = 0  # the register is free when the last iteration of `consumer` leaves this one


class DynamicLimit(NamedTuple):
    """An iteration leaves `segment` only if fewer than `value + offset` have yet to reach point `release`.

    With an `offset`, `value` is a trip count that is the same throughout a launch, and the sum is at least 1.
    """

    segment: int
    release: int
    value: Op
    offset: int | None = None


class ConditionalRecurrence(NamedTuple):
    """`phis` change only if `condition` holds. Such an iteration takes `ii` cycles, and others take one."""

    phis: list[Op]
    condition: Op
    ops: list[Op]  # that compute `condition`; they are added to the loop
    ii: int
    bottleneck: RegisterRecurrence


@dataclass(eq=False)
class Block:
    loop: Loop | None
    mode: Mode
    first: Op  # true in an invocation's first iteration
    last: Op  # true in its last iteration; without a trip count, an `exit` operation in a segment
    tag: Op  # the invocation's index in the reorder buffer
    segments: list[Segment] = field(default_factory=list)
    in_flight_limits: list[InFlightLimit] = field(default_factory=list)
    dynamic_limits: list[DynamicLimit] = field(default_factory=list)
    inner: dict[Loop, Block] = field(default_factory=dict)
    request: Bits = field(default_factory=dict)  # the live-in values of each invocation
    invariant: Bits = field(default_factory=dict)  # the part of `request` that recirculates if interleaved
    has_trip_count: bool = False  # the trip count is known on entry
    has_uniform_trip_count: bool = False  # it is also the same in every invocation
    constant_trip_count: int | None = None  # an interleaved `loop` no longer has its `trip_count`
    reorder_depth: int = 0  # reorder buffer entries; 0 if invocations finish in order
    reserves_results: bool = False  # an invocation waits for a result slot before it starts to finish
    result_slots: int = 0  # 0 unless `reserves_results`
    held_outputs: HeldResults | None = None
    held_inputs: list[HeldResults] = field(default_factory=list)
    sharing_factor: int = 1  # how many `shared` operations may use one operator
    min_deep_ii: int = 1  # the least II of a segment with many stages
    capacity: int = 1  # invocations in flight at full throughput
    conditional_recurrence: ConditionalRecurrence | None = None
    min_ii: int = 1  # of an iteration that skips `conditional_recurrence`
    ii: int = 1
    latency: int = 0
    ii_bottleneck: Bottleneck | None = None
    is_compact: bool = False  # a fallback loop built for minimum area: each access has one request in flight

    @property
    def is_fallback(self) -> bool:
        """Whether it runs only in launches that fail a precondition."""
        return self.loop is not None and self.loop.info.role is LoopRole.FALLBACK

    @property
    def conditional_phis(self) -> list[Op]:
        return self.conditional_recurrence.phis if self.conditional_recurrence else []

    @property
    def return_depth(self) -> int:
        """The depth of the FIFO on the back edge of an interleaved loop.

        A stalled segment keeps its bubbles, so several segments could deadlock unless all invocations fit.
        """
        return self.capacity if len(self.segments) > 1 else 2

    @property
    def holds_values(self) -> bool:
        """Whether each value has one register, since at most one iteration is ever in flight."""
        return self.mode in (Mode.ONCE, Mode.SEQUENTIAL)

    @property
    def response_bits(self) -> int:
        """The width of the results that the loop returns through a FIFO."""
        if self.loop is None or self.held_outputs or self.holds_values:
            return 0
        return sum(value.width for value in self.loop.outputs)

    @property
    def in_place_phis(self) -> set[Op]:
        """The phis that are stored in the register that holds their initial value."""
        return {phi for held in self.held_inputs for phi in held.phis}

    def estimate_stride(self, access: Op) -> float:
        """Estimate the distance in bytes between consecutive requests of the global `access`."""
        return get_footprint(access).stride_estimates[self.mode is Mode.INTERLEAVED]

    def walk_blocks(self) -> Iterator[Block]:
        yield self
        for block in self.inner.values():
            yield from block.walk_blocks()


@dataclass(eq=False)
class SharedOperator(Extension):
    """A library function as one segment, between a register for each operand and one for its result."""

    name: str
    block: Block
    parameters: list[Op]
    resources: Resources
    is_pooled: bool = False  # it serves several segments: see hardware/operator_pool.py

    @property
    def latency(self) -> int:
        return self.block.segments[0].length + 2 + _POOL_LATENCY * self.is_pooled

    def compute_fifo_depth(self, user_count: int, ii: int) -> int:
        """Return the depth of the result FIFO of a segment that has `user_count` operations on it."""
        return ceil_power_of_two(max(min(self.latency, user_count * (self.latency // ii + 1)), 2))


def get_routine(op: Op) -> SharedOperator:
    """The attribute of a `shared` operation."""
    assert isinstance(op.attribute, SharedOperator), op
    return op.attribute


class RamPort(NamedTuple):
    object: MemoryObject
    bank: int
    replica: int | None  # None for the write port, which reaches all replicas


@dataclass(eq=False)
class MemoryPlan:
    """The layout of an on-chip array: banks, each replicated once per read port."""

    object: MemoryObject
    width: int
    address_bits: int
    bank_bits: tuple[int, ...]
    storage: Storage  # of one bank
    banks: dict[Op, tuple[int, ...]]  # the banks that each access can address
    replica: dict[Op, int]  # the replica that each load reads
    reads_per_replica: int = 1
    contents: tuple[int, ...] | None = None
    contended: set[Op] = field(default_factory=set)  # accesses that share a port with another segment
    # Loads through the blocks' output registers. The value is whether their segment is stall-free.
    registered_loads: dict[Op, bool] = field(default_factory=dict)
    cache: CachePlan | None = None  # if `object` is a buffer

    def get_ports(self, access: Op) -> list[RamPort]:
        return [RamPort(self.object, bank, self.replica.get(access)) for bank in self.banks[access]]

    def is_buffered(self, access: Op) -> bool:
        """Return whether `access` is a two-cycle load, through the block RAM's output register.

        A contended port is followed by a multiplexer, for which the unregistered output leaves no slack.
        A load with store forwarding cannot afford the extra cycle.
        """
        if access in self.registered_loads or (self.cache and access.opcode is Opcode.LOAD):
            return True
        is_block_ram_load = access.opcode is Opcode.LOAD and self.storage.kind == "block RAM"
        return is_block_ram_load and access in self.contended and not get_footprint(access).forwarded

    @property
    def block_rams(self) -> int:
        count = len(self.rams)
        return self.cache.count_block_rams(count) if self.cache else count * self.storage.resources.bram

    @property
    def rams(self) -> list[tuple[int, int]]:
        """Every (bank, replica) that is built."""
        read_rams = {(bank, replica) for load, replica in self.replica.items() for bank in self.banks[load]}
        return sorted(read_rams | {(0, 0)} if self.cache else read_rams)


@dataclass(eq=False)
class KernelPlan:
    kernel: Kernel
    context: Context  # the results of the passes
    top: Block
    memories: dict[MemoryObject, MemoryPlan]
    config: KernelConfig  # complete: planning the kernel with it gives this plan again
    repeats: bool  # the kernel is restarted for each work-item of a launch
    held_values: frozenset[Op]  # each has one register, which every reader is wired to
