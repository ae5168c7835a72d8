"""The analysis of a kernel that precedes the emulator's code generation."""

from collections.abc import Container, Iterable, Sequence
from math import gcd
from typing import NamedTuple

from kern2hw.analysis.dataflow import find_enclosing_loops, find_free_values, is_poll
from kern2hw.analysis.indexing import find_indexed_accesses
from kern2hw.analysis.points_to import PointsToAnalysis
from kern2hw.analysis.trip_count import compute_max_trip_count
from kern2hw.emulator.analysis import find_spin_reads, is_fully_initialised
from kern2hw.emulator.undefined import track_undefined
from kern2hw.errors import Location
from kern2hw.frontend import GroupCopy
from kern2hw.ir import traits
from kern2hw.ir.attributes import (
    Access,
    AtomicOperation,
    ChannelCall,
    Ivdep,
    LoopInfo,
    MemoryObject,
    PrintFormat,
    Space,
)
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import CHANNEL, MEMORY, Opcode
from kern2hw.ir.ops import Attribute, Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import DEFAULT_MAX_GROUP_SIZE, Kernel
from kern2hw.ir.rewrite import Rewriter, remove_dead_code

_MAX_SHORT_TRIP_COUNT, _MAX_SHORT_COST = 256, 1 << 15
_CALL_COST = 32
# Above these limits, tracking uninitialised private memory would slow compilation or execution too much.
_MAX_TRACKED_OPERATIONS, _MAX_TRACKED_REGISTERS = 2000, 64
_MAX_TRACKED_ELEMENT_BYTES = 64  # the unused part of a larger struct may be copied by itself


class Site(NamedTuple):
    """A source operation that a fault or a stall can refer to."""

    kind: Opcode
    location: Location
    attribute: Attribute
    size: int  # bytes of an access
    before_atomic: bool

    @property
    def access(self) -> Access:
        assert isinstance(self.attribute, Access), self
        return self.attribute

    @property
    def channel_call(self) -> ChannelCall:
        assert isinstance(self.attribute, ChannelCall), self
        return self.attribute

    @property
    def print_format(self) -> PrintFormat:
        assert isinstance(self.attribute, PrintFormat), self
        return self.attribute


class IvdepAssertion(NamedTuple):
    """An `ivdep` pragma, the objects that it covers in `loop`, and those of them that `loop` writes."""

    loop: Loop
    ivdep: Ivdep
    objects: set[MemoryObject]
    written: set[MemoryObject]


def get_access_size(op: Op) -> int:
    return -(-(op.stored_value if op.opcode is Opcode.STORE else op).width // 8)


class _BodyCopier(Rewriter):
    """Copies a body, unrolling each loop that is straight-line code for channel ordering but that
    synchronises the group internally.

    With `checks_group_copies`, it inserts a barrier before each `async_work_group_copy`. That barrier has no
    fence, and its extra operands must be equal in all work-items.
    """

    def __init__(self, builder: Builder, body: Sequence[Op], *, checks_group_copies: bool) -> None:
        super().__init__(builder)
        channel_loops = _find_channel_loops(body)
        self.synchronising_channel_loops = channel_loops & _find_lockstep_ops(body, channel_loops)
        self.checks_group_copies = checks_group_copies

    def _build_reach_condition(self, entry: Op, first: Op) -> Op:
        """A copy's entry condition, without its test of whether this work-item has an element to copy."""
        if entry.opcode is Opcode.AND:
            return self.builder.all_of(*(self._build_reach_condition(term, first) for term in entry.operands))
        return self.builder.true if entry.opcode is Opcode.ULT and entry.operands[0] is first else self[entry]

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if self.checks_group_copies and isinstance(loop.info, GroupCopy) and loop.inits:
            reached = self.builder.all_of(
                self.predicate, self._build_reach_condition(loop.predicate, loop.inits[0])
            )
            arguments = [
                self[op] for op in find_free_values(loop.body, loop.end_values) if op not in loop.phis
            ]
            self.builder.emit_effect(Opcode.BARRIER, [reached, *arguments], attribute=loop.info)
        if loop not in self.synchronising_channel_loops or traits.is_lockstep_loop(loop):
            return super().rewrite_loop(loop)
        iteration_count = compute_max_trip_count(loop, _MAX_SHORT_TRIP_COUNT, lambda op: self[op].constant)
        if not iteration_count or iteration_count > _MAX_SHORT_TRIP_COUNT:
            return super().rewrite_loop(loop)
        b, outer, state = self.builder, self.predicate, [self[init] for init in loop.inits]
        self.predicate, outputs = (
            self.get_entry_predicate(loop),
            [b.const(0, value.width) for value in loop.outputs],
        )
        for _ in range(iteration_count):
            self.values.update(zip(loop.phis, state, strict=True))
            self.copy_body(loop.body)
            outputs = [
                b.select(self.predicate, self[new], old)
                for new, old in zip(loop.outputs, outputs, strict=True)
            ]
            self.predicate, state = (
                b.all_of(self.predicate, self[loop.continue_condition]),
                [self[value] for value in loop.next_values],
            )
        self.predicate = outer
        return outputs


def _copy_kernel_body(kernel: Kernel, *, checks: bool) -> list[Op]:
    """Copy the body, keeping dead accesses so that their faults remain. An autorun body is made to loop."""
    kinds = {op.opcode for op in walk_ops(kernel.body)}
    checks_group_copies = (
        checks and Opcode.BARRIER in kinds and not kinds & CHANNEL
    )  # an added barrier changes no size or order
    builder = Builder(fold_floats=False)
    rewriter = _BodyCopier(builder, kernel.body, checks_group_copies=checks_group_copies)
    builder.loc = kernel.location
    restart = builder.open_loop(builder.true, LoopInfo()) if kernel.attributes.autorun else None
    rewriter.copy_body(kernel.body)
    if restart:
        builder.close_loop(restart, [], builder.true)
    remove_dead_code(builder.body, keep_loads=True)
    return builder.body


class EmulationPlan:
    """The analysis results for `kernel`. `shares_memory` means that other kernels also take buffers.

    `lockstep_ops` holds the barriers and loops that a group's work-items execute together. `short_loop_costs`
    has the total cost of each loop with a small constant trip count, which needs no preemption point.
    `polling_loops` poll a channel or spin on memory (`spin_reads`), and read `polled_objects`. `privates` are
    the private objects that are checked for uninitialised reads.
    """

    def __init__(self, kernel: Kernel, *, checks: bool, shares_memory: bool) -> None:
        self.kernel, self.checks, self.shares_memory = kernel, checks, shares_memory
        self.ndrange = traits.is_ndrange(kernel)
        self.max_items = traits.get_max_group_size(kernel) or DEFAULT_MAX_GROUP_SIZE
        self.body = _copy_kernel_body(kernel, checks=checks)
        ops = list(walk_ops(self.body))
        self.loops = [op for op in ops if isinstance(op, Loop)]
        self.object_indices = {target: index for index, target in enumerate(kernel.objects)}
        self.lockstep_ops = (
            _find_lockstep_ops(self.body, _find_channel_loops(self.body)) if self.ndrange else set()
        )
        self.spin_reads = {loop: reads for loop in self.loops if (reads := find_spin_reads(loop))}
        self.polling_loops = find_enclosing_loops(self.body, is_poll) | set(self.spin_reads)
        self.short_loop_costs: dict[Op, int] = {}
        for loop in reversed(self.loops):
            iteration_count = compute_max_trip_count(loop, _MAX_SHORT_TRIP_COUNT)
            if (
                iteration_count
                and iteration_count <= _MAX_SHORT_TRIP_COUNT
                and (cost := iteration_count * self.compute_cost(loop.body)) <= _MAX_SHORT_COST
            ):
                self.short_loop_costs[loop] = cost

        finder = PointsToAnalysis(self.body)
        self.targets = {op: _find_targets(op, finder) for op in ops if op.opcode in MEMORY}
        self.written = self._collect_targets(op for op in ops if op.opcode is not Opcode.LOAD)
        polling_ops: set[Op] = set()
        for loop in self.loops:
            if loop in self.polling_loops or loop in polling_ops:
                polling_ops.update(loop.body)
        self.polled_objects = self._collect_targets(op for op in polling_ops if op.opcode is not Opcode.STORE)
        self.granules: dict[MemoryObject, int] = {}
        for op, targets in self.targets.items():
            for target in targets:
                self.granules[target] = gcd(
                    self.granules.get(target, 0), get_access_size(op), op.access.align
                )

        cmpxchg_targets = self._collect_targets(
            op for op in self.targets if op.access.atomic is AtomicOperation.CMPXCHG
        )
        self.relaxed_loads = {  # loads intended to observe atomics, which do not race with them
            op
            for op, ts in self.targets.items()
            if op.opcode is Opcode.LOAD and (op.access.volatile or cmpxchg_targets & {*ts})
        }
        self.acquiring_atomics = {
            value for op in ops for value in get_all_operands(op) if value.opcode is Opcode.ATOMIC
        }
        self.synchronises = checks and (shares_memory or bool(self.acquiring_atomics))
        self.uniform_steps = not self.lockstep_ops and not any(
            op.opcode in (Opcode.ATOMIC, Opcode.CHANNEL_WRITE) for op in ops
        )
        self.ivdep_assertions = self._collect_ivdep_assertions() if checks else []
        self.locals = [target for target in self.granules if target.space is Space.LOCAL]
        atomic = [
            k
            for k, op in enumerate(self.body)
            if any(inner.opcode is Opcode.ATOMIC for inner in walk_ops([op]))
        ]
        self._before_atomic = set(walk_ops(self.body[: atomic[-1] + 1] if atomic else []))
        self.sites: dict[Site, int] = {}
        self.privates = (
            self._find_maybe_uninitialised() if checks and len(ops) <= _MAX_TRACKED_OPERATIONS else set()
        )
        tracked_accesses = {
            op
            for op, targets in self.targets.items()
            if op.access.space is Space.LOCAL or self.privates & {*targets}
        }
        if checks and tracked_accesses:
            self.body = track_undefined(self.body, tracked_accesses)

    def get_site_index(self, op: Op) -> int:
        size = get_access_size(op) if op.opcode in MEMORY else 0
        site = Site(op.opcode, op.location, op.attribute, size, op in self._before_atomic)
        return self.sites.setdefault(site, len(self.sites))

    def compute_cost(self, ops: Iterable[Op]) -> int:
        """Return the fuel that one execution of `ops` consumes, excluding preemptible loops."""
        return 1 + sum(
            self.short_loop_costs.get(op, _CALL_COST if op.opcode is Opcode.CALL else 1) for op in ops
        )

    def _collect_targets(self, ops: Iterable[Op]) -> set[MemoryObject]:
        return {target for op in ops for target in self.targets.get(op, ())}

    def _find_maybe_uninitialised(self) -> set[MemoryObject]:
        candidates = {
            op.memory_object
            for body in (self.body, *(loop.body for loop in self.loops))
            for k, op in enumerate(body)
            if op.opcode is Opcode.DECLARE
            and op.memory_object in self.granules
            and not is_fully_initialised(op.memory_object, body[k:])
            if op.memory_object.element_size <= _MAX_TRACKED_ELEMENT_BYTES
        }
        if large_arrays := {
            target for target in candidates if target.size > _MAX_TRACKED_REGISTERS * target.element_size
        }:
            candidates -= large_arrays - self._find_memory_objects(None)
        while mixed := [ts for ts in map(set, self.targets.values()) if ts & candidates and ts - candidates]:
            candidates.difference_update(*mixed)  # an access is tracked in all of its targets, or in none
        return candidates

    def _collect_ivdep_assertions(self) -> list[IvdepAssertion]:
        assertions = []
        for loop in self.loops:
            if not loop.info.ivdeps or loop in self.lockstep_ops:
                continue
            loop_ops = list(walk_ops(loop.body))
            redeclared = {op.memory_object for op in loop_ops if op.opcode is Opcode.DECLARE}
            accessed, written = (
                self._collect_targets(loop_ops),
                self._collect_targets(op for op in loop_ops if op.opcode is not Opcode.LOAD),
            )
            for ivdep in loop.info.ivdeps:
                named = self._find_memory_objects(loop) if ivdep.objects is None else set(ivdep.objects)
                objects = {o for o in (accessed & named) - redeclared if o in written or o.is_buffer}
                assertions.append(IvdepAssertion(loop, ivdep, objects, written & objects))
        return assertions

    def _find_memory_objects(self, ivdep_loop: Loop | None) -> set[MemoryObject]:
        """Return all accessed objects except private arrays whose indices unroll to constants.

        Those become registers, to which `ivdep` does not apply, so a shift register in `ivdep_loop` is valid.
        """
        indexed = self._collect_targets(find_indexed_accesses(self.body, ivdep_loop))
        return indexed | {target for target in self.granules if target.space is not Space.PRIVATE}


def _find_lockstep_ops(body: Sequence[Op], channel_loops: Container[Loop]) -> set[Op]:
    """Return the barriers and the loops that synchronise a group. `channel_loops` contain channel calls."""

    def is_synchronising(op: Op) -> bool:
        if isinstance(op, Loop):
            return op in channel_loops and traits.is_lockstep_loop(op)
        return op.opcode is Opcode.BARRIER

    return {*filter(is_synchronising, walk_ops(body)), *find_enclosing_loops(body, is_synchronising)}


def _find_channel_loops(body: Sequence[Op]) -> set[Loop]:
    return find_enclosing_loops(body, lambda op: op.opcode in CHANNEL)


def _find_targets(access: Op, finder: PointsToAnalysis) -> list[MemoryObject]:
    """Return the objects that `access` may validly target. Any other object number is a fault."""
    return [
        t
        for t in finder[access.object_operand]
        if access.opcode is Opcode.LOAD or t.space is not Space.CONSTANT
    ]
