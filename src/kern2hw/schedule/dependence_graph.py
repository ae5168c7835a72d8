"""The dependence graph of one block's effects, within an iteration and across iterations."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import NamedTuple

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.dependence import compute_dependence_distance, get_footprint, may_overlap_in_iteration
from kern2hw.analysis.dependence_table import find_inner_distance
from kern2hw.ir.attributes import Channel, Fence, LoopKind, MemoryObject, Space
from kern2hw.ir.opcodes import CHANNEL, EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.schedule.blocks import Aliases
from kern2hw.schedule.bottlenecks import (
    ChannelOrder,
    CopyReuse,
    Dependence,
    FenceOrder,
    HandoffOrder,
    LockOrder,
    MemoryDependence,
)

_MIN_DELEGATED_TRIPS = 8


class DependenceEdge(NamedTuple):
    """`target`, `distance` iterations later, waits for `source` to finish, or to start if not `strict`."""

    source: Op
    target: Op
    distance: int = 0
    strict: bool = True
    aliases: Aliases | None = None
    cause: Dependence | None = None  # of a loop-carried edge


class InvocationEdge(NamedTuple):
    """A dependence between invocations of a loop, at least its trip count plus `offset` iterations long."""

    source: Op
    target: Op
    offset: int


class BufferHandoff(NamedTuple):
    """Whether a channel message may transfer ownership of a buffer to this kernel, or from it."""

    receives: bool
    sends: bool


def find_buffer_handoffs(kernels: Sequence[Kernel]) -> list[BufferHandoff]:
    kinds = [
        {
            op.opcode
            for op in walk_ops(k.body)
            if op.opcode in CHANNEL or (op.opcode in MEMORY and op.target.is_buffer)
        }
        for k in kernels
    ]

    def has_peer(kernel_opcodes: set[Opcode], call: Opcode) -> bool:
        for other in (opcodes for opcodes in kinds if opcodes is not kernel_opcodes and call in opcodes):
            if (
                not kernel_opcodes & MEMORY
            ):  # it may relay a message between two kernels that do share a buffer
                if other & MEMORY:
                    return True
            elif other & MEMORY and (kernel_opcodes | other) & {Opcode.STORE, Opcode.ATOMIC}:
                return True
        return False

    return [
        BufferHandoff(True, True)
        if opcodes >= CHANNEL and _may_hand_off_between_work_items(kernel)
        else BufferHandoff(has_peer(opcodes, Opcode.CHANNEL_WRITE), has_peer(opcodes, Opcode.CHANNEL_READ))
        for kernel, opcodes in zip(kernels, kinds, strict=True)
    ]


def _may_hand_off_between_work_items(kernel: Kernel) -> bool:
    """Return whether a message that returns to `kernel` could order two work-items' accesses to a buffer."""
    ops = list(walk_ops(kernel.body))
    accesses = [op for op in ops if op.opcode in MEMORY and op.target.is_buffer]
    site_counts = Counter(op.target for op in accesses)
    return any(isinstance(op, Loop) and op.info.kind is LoopKind.WORK_ITEMS for op in ops) and any(
        op.opcode is Opcode.STORE and site_counts[op.target] > 1 for op in accesses
    )


def get_channel_endpoint(call: Op) -> tuple[Channel, Opcode]:
    return call.channel_call.channels[0], call.opcode


def is_guarded(op: Op) -> bool:
    """Return whether `op` is an access that follows the `wait` of its loop."""
    return op.opcode in MEMORY and get_footprint(op).guarded is not None


def is_acquire(op: Op) -> bool:
    """Return whether `op` may be the access on which a loop spins, waiting for a work-item or a kernel."""
    return op.opcode is Opcode.ATOMIC or (op.opcode is Opcode.LOAD and op.access.volatile)


@dataclass
class _EffectSummary:
    """The effects of one operation, or of a whole loop."""

    op: Op
    position: int
    contents: list[Op] = field(init=False)

    def __post_init__(self) -> None:
        self.contents = [op for op in walk_ops([self.op]) if op.opcode in EFFECTS]
        accesses = self.accesses = [op for op in self.contents if op.opcode in MEMORY]
        self.loops = [op for op in self.contents if isinstance(op, Loop)]
        self.calls = [op for op in self.contents if op.opcode in CHANNEL]
        self.spaces = {Space.GLOBAL if op.target.is_buffer else op.target.space for op in accesses}
        self.fences = Fence(0)
        for op in self.contents:
            self.fences |= op.fence if op.opcode is Opcode.FENCE else Fence(0)
        is_loop = isinstance(self.op, Loop)
        self.is_source_loop = is_loop and self.loops[0].info.kind is LoopKind.SOURCE
        self.reads_channel = any(op.opcode is Opcode.CHANNEL_READ for op in self.calls)
        self.writes_channel = any(op.opcode is Opcode.CHANNEL_WRITE for op in self.calls)
        self.acquires = any(map(is_acquire, accesses))
        self.releases = any(
            op.opcode is Opcode.ATOMIC or (op.opcode is Opcode.STORE and op.access.volatile)
            for op in accesses
        )
        self.may_be_infinite = any(loop.may_be_infinite for loop in self.loops)
        waits = any(is_loop or op.channel_call.blocking for op in self.calls) or (is_loop and self.acquires)
        self.may_block = waits or self.may_be_infinite
        self.is_observable = bool(self.calls) or any(
            op.opcode is Opcode.FAULT or (op.opcode in (Opcode.STORE, Opcode.ATOMIC) and op.target.is_buffer)
            for op in self.contents
        )


class DependenceGraph:
    """The `edges` of a block. `in_order_ops` rely on their inner loops running invocations in order."""

    def __init__(
        self,
        body: Sequence[Op],
        loop: Loop | None,
        copies: Mapping[MemoryObject, int],
        handoff: BufferHandoff,
        uniform_loops: Container[Op] = (),
    ) -> None:
        """`uniform_loops` have one trip count throughout a launch."""
        self.uniform_loops = uniform_loops
        self.invocation_edges: dict[Op, list[InvocationEdge]] = defaultdict(list)  # which inner loops enforce
        self.loop, self.info = loop, loop.info if loop else None
        self.copies, self.handoff = copies, handoff
        self.effects = [
            _EffectSummary(op, k)
            for k, op in enumerate(body)
            if op.opcode in EFFECTS and op.opcode is not Opcode.DECLARE
        ]
        self.declared = {op.memory_object for op in body if op.opcode is Opcode.DECLARE}
        self.in_order_ops: set[Op] = set()
        self.reuse_edges: list[
            DependenceEdge
        ] = []  # between uses of one copy of a local object; in every mode
        self.edges: list[DependenceEdge] = []
        self._add_memory_edges()
        self._add_wait_edges()
        self._add_channel_edges()
        self._add_synchronization_edges()
        self._add_lock_edges()
        self._add_termination_edges()

    def _add_memory_edges(self) -> None:
        sites: dict[MemoryObject, list[tuple[_EffectSummary, Op]]] = defaultdict(list)
        for effects in self.effects:
            inner_objects = {
                op.memory_object for op in effects.contents if op.opcode is Opcode.DECLARE
            }  # ordered by the inner loop
            for op in effects.contents:
                if op.opcode in MEMORY and op.target not in inner_objects:
                    sites[op.target].append((effects, op))
        edges: dict[tuple[Op, Op, Aliases | None, bool, bool], DependenceEdge] = {}
        for x, y in product(sites, repeat=2):
            if not may_alias(x, y):
                continue
            aliases = (
                None
                if x is y
                else frozenset(
                    {(min(x.argument or 0, y.argument or 0), max(x.argument or 0, y.argument or 0))}
                )
            )
            writes = [site for site in sites[y] if site[1].opcode is not Opcode.LOAD]
            for u, a in sites[x]:
                for v, b in writes if a.opcode is Opcode.LOAD else sites[y]:
                    key = (u.op, v.op, None, False, False)
                    if (
                        u.position < v.position
                        and key not in edges
                        and not self._count_forwarded_iterations(b)
                        and may_overlap_in_iteration(a, b, self.info)
                    ):
                        edges[key] = DependenceEdge(u.op, v.op)
                    if (distance := self._compute_distance(a, b)) and not (
                        u is v and self._delegate_edge(u.op, a, b)
                    ):
                        carried = (u.op, v.op, aliases, True, x in self.declared)
                        if carried not in edges or distance < edges[carried].distance:
                            edges[carried] = DependenceEdge(
                                u.op, v.op, distance, True, aliases, self._create_dependence(a, b)
                            )
        for (*_, reused), edge in edges.items():
            (self.reuse_edges if reused else self.edges).append(edge)

    def _delegate_edge(self, inner: Op, a: Op, b: Op) -> bool:
        """Let the loop `inner` order `a` and `b` if it can, so that it need not drain between invocations."""
        if not (self.info and isinstance(inner, Loop) and inner in self.uniform_loops and a.target.uses_lsus):
            return False
        if inner.info.trip_estimate or any(op.is_inline_read for op in inner.body):
            return False  # flattening and rotation renumber the iterations that the distance counts
        if inner.trip_count and 0 < (inner.trip_count.constant or 0) < _MIN_DELEGATED_TRIPS:
            return False  # so few iterations in flight gain less than interleaving this loop does
        offset = find_inner_distance(a.access, b.access, self.info, inner.info)
        if offset is None or not {a, b} <= set(inner.body):
            return False
        self.invocation_edges[inner].append(InvocationEdge(a, b, offset))
        self.in_order_ops.add(a)
        return True

    def _add_wait_edges(self) -> None:
        for wait in (effects.op for effects in self.effects if effects.op.opcode is Opcode.WAIT):
            self.edges += [
                DependenceEdge(wait, effects.op) for effects in self.effects if is_guarded(effects.op)
            ]

    def _count_forwarded_iterations(self, access: Op) -> int:
        """Return how many iterations, the current one included, forward their stores to `access`."""
        forwarded = get_footprint(access).forwarded
        return forwarded[1] + 1 if forwarded and forwarded[0] is self.info else 0

    def _compute_distance(self, a: Op, b: Op) -> int | None:
        target = a.target
        if self.info is None:
            return None
        if target in self.declared:
            distance = self.copies[target] if b.opcode is Opcode.STORE else None
        else:
            distance = compute_dependence_distance(a, b, self.info)
            distance = distance and max(distance, self._count_forwarded_iterations(b))
            guarded = get_footprint(b).guarded
            if distance and guarded and guarded[0] is self.info and b.opcode is Opcode.LOAD and is_guarded(a):
                distance = max(distance, guarded[1] + 1)
        if distance and a is b and (distance == 1 or target not in self.declared):
            self.in_order_ops.add(a)
            return None
        return distance

    def _create_dependence(self, a: Op, b: Op) -> Dependence:
        target = a.target
        if target in self.declared:
            return CopyReuse(target.name, self.copies[target])
        return MemoryDependence(
            target.name,
            a.opcode is not Opcode.LOAD,
            a.location.line,
            b.opcode is not Opcode.LOAD,
            b.location.line,
        )

    def _add_channel_edges(self) -> None:
        sites: dict[tuple[Channel, Opcode], list[tuple[_EffectSummary, Op]]] = defaultdict(list)
        for effects in self.effects:
            for call in effects.calls:
                sites[get_channel_endpoint(call)].append((effects, call))
                self.in_order_ops.add(call)
        for (channel, _), calls in sites.items():
            for (u, a), (v, b) in zip(calls, [*calls[1:], calls[0]], strict=True):
                strict = isinstance(u.op, Loop) or isinstance(
                    v.op, Loop
                )  # calls in one segment are serialized
                if v.position > u.position:
                    self.edges.append(DependenceEdge(u.op, v.op, 0, strict))
                elif b is calls[0][1] and a is not b and self.loop:
                    cause = ChannelOrder(channel.name, b.location.line, a.location.line)
                    self.edges.append(DependenceEdge(u.op, v.op, 1, strict, None, cause))

        # An observable effect must not wait for a later call that may block.
        unordered_effects: list[_EffectSummary] = []
        callers: list[_EffectSummary] = []
        for v in self.effects:
            if v.may_block:
                self.edges += [DependenceEdge(u.op, v.op, 0, False) for u in unordered_effects]
                unordered_effects = []
            if v.is_observable or v.may_block:
                unordered_effects.append(v)
            if v.calls:
                is_loop = isinstance(v.op, Loop)
                self.edges += [
                    DependenceEdge(u.op, v.op)
                    for u in callers
                    if is_loop
                    or isinstance(u.op, Loop)
                    or (u.reads_channel and u.may_block and v.writes_channel)
                ]
                callers.append(v)

    def _add_synchronization_edges(self) -> None:
        def filter_effects(selectors: Iterable[bool]) -> list[_EffectSummary]:
            return [
                effects for effects, is_selected in zip(self.effects, selectors, strict=True) if is_selected
            ]

        all_effects = self.effects
        in_buffers = filter_effects(Space.GLOBAL in e.spaces for e in all_effects)
        in_local = filter_effects(Space.LOCAL in e.spaces for e in all_effects)
        callers, shared = filter_effects(bool(e.calls) for e in all_effects), [*in_buffers, *in_local]
        self._add_program_order_edges(filter_effects(e.acquires for e in all_effects), shared)
        self._add_program_order_edges(shared, filter_effects(e.releases for e in all_effects))
        for kind, affected in ((Fence.GLOBAL, in_buffers), (Fence.LOCAL, in_local), (Fence.CHANNEL, callers)):
            fences = filter_effects(kind in e.fences for e in all_effects)
            fence_order = FenceOrder() if kind is Fence.GLOBAL else None
            self._add_program_order_edges(affected, fences, fence_order)
            self._add_program_order_edges(fences, affected, fence_order)
        cause = HandoffOrder()
        readers, writers = (
            filter_effects(e.reads_channel for e in all_effects),
            filter_effects(e.writes_channel for e in all_effects),
        )
        if self.handoff.receives:
            self._add_program_order_edges(
                readers, [*in_buffers, *(writers if self.handoff.sends else ())], cause
            )
        if self.handoff.sends:
            self._add_program_order_edges(in_buffers, writers, cause)

    def _add_lock_edges(self) -> None:
        """Around a spin loop, make all synchronizing accesses in program order, one iteration at a time.

        Iterations leave a pipeline in order. So if a later one took the lock first, its release would wait
        behind an earlier one that spins.
        """
        spin_loops = [loop for effects in self.effects for loop in effects.loops if loop.info.spins]
        reads = [op for op in walk_ops(spin_loops) if is_acquire(op)]
        locks = {op.target for op in reads} - self.declared
        if not locks:
            return
        users = [
            effects.op
            for effects in self.effects
            if effects.acquires or effects.releases or any(op.target in locks for op in effects.accesses)
        ]
        self.edges += [DependenceEdge(source, target) for source, target in pairwise(users)]
        if self.loop:
            cause = LockOrder(spin_loops[0].location.line)
            self.edges.append(DependenceEdge(users[-1], users[0], 1, True, None, cause))

    def _add_termination_edges(self) -> None:
        """Hold back what would let the host or another kernel see past a loop that never exits."""
        for u in (effects for effects in self.effects if effects.may_be_infinite):
            only_waits = not u.is_observable and not u.loops[0].outputs
            self.edges += [
                DependenceEdge(u.op, v.op)
                for v in self.effects
                if u.position < v.position and (v.writes_channel or (only_waits and v.is_observable))
            ]

    def _add_program_order_edges(
        self,
        sources: Sequence[_EffectSummary],
        targets: Sequence[_EffectSummary],
        carried_cause: Dependence | None = None,
    ) -> None:
        """Order `sources` before later `targets`. With `carried_cause`, also add loop-carried edges."""
        for u, v in product(sources, targets):
            if u.position < v.position:
                self.edges.append(DependenceEdge(u.op, v.op))
            elif u is v and u.is_source_loop and isinstance(carried_cause, HandoffOrder):
                continue  # it calls a channel, so its invocations run in order, and its own edges order them
            elif carried_cause and self.info and self.info.kind is LoopKind.SOURCE:
                self.edges.append(DependenceEdge(u.op, v.op, 1, True, None, carried_cause))
