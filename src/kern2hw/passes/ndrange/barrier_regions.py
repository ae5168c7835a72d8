"""Splits a work-item's code into barrier regions, and spills or rematerializes the values live across."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from kern2hw.errors import UNKNOWN_LOCATION, Location
from kern2hw.ir.attributes import MemoryObject, Space
from kern2hw.ir.opcodes import EFFECTS, LEAVES, MEMORY, WIRING, Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.traits import contains_barrier
from kern2hw.passes.ndrange.barrier_convergence import find_per_work_item_values

_REMATERIALIZATION_COSTS = {
    **dict.fromkeys(WIRING, 0),
    **dict.fromkeys(
        (
            Opcode.ADD,
            Opcode.SUB,
            Opcode.AND,
            Opcode.OR,
            Opcode.XOR,
            Opcode.NOT,
            Opcode.SHL,
            Opcode.LSHR,
            Opcode.ASHR,
        ),
        1,
    ),
    **dict.fromkeys((Opcode.EQ, Opcode.ULT, Opcode.SLT, Opcode.SELECT), 1),
    Opcode.MUL: 6,
}
_MAX_REMATERIALIZATION_COST = 24


@dataclass(eq=False)
class BarrierRegion:
    """Code between two barriers. It becomes a loop over the work-items of a group."""

    number: int
    location: Location = UNKNOWN_LOCATION
    prologue: list[Op] = field(default_factory=list)  # executed once per group
    ops: list[Op] = field(default_factory=list)  # executed by each work-item
    votes: list[Op] = field(default_factory=list)  # `group_any` operations
    epilogue: list[Op] = field(default_factory=list)  # executed once per group; depends on `votes`
    live_in: dict[Op, None] = field(default_factory=dict)  # from other regions, operands first
    spills: list[tuple[Op, Op]] = field(default_factory=list)  # (spill slot, value to store)


@dataclass(eq=False)
class BarrierLoop:
    """A loop that contains a barrier. The whole work-group executes each iteration together."""

    loop: Loop
    items: list[BarrierRegion | BarrierLoop]


class RegionPartition:
    """`items` is the kernel as a sequence of barrier regions and barrier loops.

    A value that a later region reads is rematerialized there if that is cheap. Otherwise it is spilled to an
    array with one entry per work-item; `spill_slot` maps it to the value that identifies the array.
    """

    def __init__(self, body: Sequence[Op]) -> None:
        self.varying = find_per_work_item_values(body)
        self.regions: list[BarrierRegion] = []
        self.region_of: dict[Op, BarrierRegion] = {}
        self.spill_slot: dict[Op, Op] = {}
        self.rematerialized_inits: dict[Op, tuple[Loop, Op]] = {}  # phi -> (loop, initial value)
        self._costs: dict[Op, int] = {}
        self._last_read: dict[Op, int] = defaultdict(int)
        self.items = self._split_at_barriers(body)
        for region in self.regions:
            for op in walk_ops([*region.ops, *region.votes]):
                for value in get_all_operands(op):
                    self._add_live_in(value, region)
        self._spill_loop_values(self.items)

    def _split_at_barriers(self, body: Sequence[Op]) -> list[BarrierRegion | BarrierLoop]:
        items: list[BarrierRegion | BarrierLoop] = []

        def start_region() -> BarrierRegion:
            self.regions.append(BarrierRegion(len(self.regions)))
            items.append(self.regions[-1])
            return self.regions[-1]

        region, vote_dependents = start_region(), set[Op]()
        for op in body:
            if op.opcode is Opcode.BARRIER:
                region = start_region()
            elif isinstance(op, Loop) and contains_barrier(op):
                items.append(BarrierLoop(op, self._split_at_barriers(op.body)))
                region = start_region()
            elif op.opcode is Opcode.RESULT and op.source_loop not in self.region_of:
                if op not in self.varying:
                    region.prologue.append(op)
            elif op.opcode is Opcode.GROUP_ANY:
                region.votes.append(op)
                vote_dependents.add(op)
            elif op in self.varying or (
                op.opcode in EFFECTS and op.opcode not in (Opcode.LOAD, Opcode.FAULT)
            ):
                region.ops.append(op)
                region.location = region.location if region.location.line else op.location
                for inner in walk_ops([op]):
                    self.region_of.update(dict.fromkeys([inner, *getattr(inner, "phis", ())], region))
                if op.opcode in _REMATERIALIZATION_COSTS:
                    by_constant = op.opcode is Opcode.MUL and op.operands[1].opcode is Opcode.CONST
                    op_cost = 1 if by_constant else _REMATERIALIZATION_COSTS[op.opcode]
                    self._costs[op] = min(
                        op_cost + sum(map(self._get_cost, op.operands)), _MAX_REMATERIALIZATION_COST + 1
                    )
            elif vote_dependents.intersection(op.operands):
                region.epilogue.append(op)
                vote_dependents.add(op)
            else:
                region.prologue.append(op)
        return items

    def _get_cost(self, value: Op) -> int:
        if value.opcode in LEAVES or value not in self.varying:
            return 0
        return self._costs.get(value, _MAX_REMATERIALIZATION_COST + 1)

    def is_rematerialized(self, value: Op) -> bool:
        return value.opcode in WIRING or self._get_cost(value) <= _MAX_REMATERIALIZATION_COST

    def _add_live_in(self, value: Op, region: BarrierRegion) -> None:
        if value.opcode in LEAVES or value not in self.varying or value in region.live_in:
            return
        source = self.region_of.get(value)
        if source is region:
            return
        if self.is_rematerialized(value):
            for arg in value.operands:
                self._add_live_in(arg, region)
        elif value not in self.spill_slot:
            self.spill_slot[value] = value
            if source:
                source.spills.append((value, value))
        self._last_read[value] = max(self._last_read[value], region.number)
        region.live_in[value] = None

    def _add_spill(self, array: Op, value: Op, region: BarrierRegion) -> None:
        self._add_live_in(value, region)
        region.spills.append((array, value))

    def _spill_loop_values(self, items: Sequence[BarrierRegion | BarrierLoop]) -> None:
        """Spill each work-item's initial, carried and output values of the barrier loops in `items`."""
        for position, item in reversed(list(enumerate(items))):  # reversed, so a loop's readers are known
            if isinstance(item, BarrierRegion):
                continue
            loop, entry, last = item.loop, items[position - 1], item.items[-1]
            assert isinstance(entry, BarrierRegion) and isinstance(last, BarrierRegion)
            carried = [
                c for c in zip(loop.phis, loop.inits, loop.next_values, strict=True) if c[0] in self.varying
            ]
            moves = [(phi, next_value) for phi, _, next_value in carried]
            for phi, init, _ in carried:
                self.spill_slot[phi] = phi
                if self._get_cost(init) <= _MAX_REMATERIALIZATION_COST:
                    self.rematerialized_inits[phi] = (loop, init)
                else:
                    self._add_spill(phi, init, entry)
            arrays = {next_value: phi for phi, next_value in moves}
            for result in [
                value
                for value in self.spill_slot
                if value.opcode is Opcode.RESULT and value.source_loop is loop
            ]:
                self.spill_slot[result] = arrays.setdefault(loop.outputs[result.output_index], result)
                if self.spill_slot[result] is result:
                    moves.append((result, loop.outputs[result.output_index]))

            child_regions = [region for region in item.items if isinstance(region, BarrierRegion)]
            deferred_moves = [
                (array, value) for array, value in moves if self.region_of.get(value) not in child_regions
            ]
            for array, value in deferred_moves:
                self._add_spill(array, value, last)
            self._spill_loop_values(item.items)
            for array, value in moves:
                if (array, value) not in deferred_moves:
                    source = self.region_of[value]
                    unread = self._last_read[array] <= source.number or array.opcode is Opcode.RESULT
                    if (
                        not unread and value not in self.spill_slot
                    ):  # rematerializing could read a phi whose slot is already overwritten
                        self.spill_slot[value] = value
                        source.spills.append((value, value))
                    if not unread:
                        last.live_in[value] = None
                    (source if unread else last).spills.append((array, value))

    def find_cross_barrier_objects(self) -> set[MemoryObject]:
        """Return the private arrays that are live across a barrier, and so need one copy per work-item."""
        regions_by_object: dict[MemoryObject, set[BarrierRegion]] = defaultdict(set)
        for region in self.regions:
            for op in walk_ops(region.ops):
                if op.opcode in MEMORY or op.opcode is Opcode.DECLARE:
                    regions_by_object[op.memory_object if op.opcode is Opcode.DECLARE else op.target].add(
                        region
                    )
        return {
            target
            for target, regions in regions_by_object.items()
            if target.space is Space.PRIVATE and len(regions) > 1
        }
