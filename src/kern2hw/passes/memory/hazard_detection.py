"""Run-time hazard detection: an iteration waits only for the earlier one whose store it really reads."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.dataflow import find_dependents
from kern2hw.analysis.dependence import compute_dependence_distance, get_footprint, may_overlap_in_iteration
from kern2hw.ir.attributes import MemoryObject
from kern2hw.ir.opcodes import CHANNEL, EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.simplify import Pass

_MAX_ADDRESS_PAIRS = 9  # each has a comparator for every iteration in flight


def _may_be_ordered(earlier: Op, later: Op, loop: Loop) -> bool:
    """Return whether the scheduler may have to keep two effects of one iteration in program order."""
    pair = (earlier, later)
    accesses = [op for op in pair if op.opcode in MEMORY]
    if any(op.opcode in (Opcode.FENCE, Opcode.ATOMIC) for op in pair) or any(
        op.access.volatile for op in accesses
    ):
        return True
    if any(op.opcode in CHANNEL for op in pair):
        return all(op.target.is_buffer for op in accesses)
    return (
        len(accesses) == 2
        and any(op.opcode is Opcode.STORE for op in pair)
        and may_alias(earlier.target, later.target)
        and may_overlap_in_iteration(earlier, later, loop.info)
    )


def _find_waiting_ops(loop: Loop, hazards: Collection[tuple[Op, Op]]) -> set[Op]:
    """Return the operations that follow the `wait` for `hazards`, which therefore must not read them.

    These are the guarded accesses, and their successors through operands, predicates and effect order.
    """
    waiting = {access for pair in hazards for access in pair}
    waiting_effects: list[Op] = []
    for op in loop.body:
        has_effect = op.opcode in EFFECTS
        if (
            op in waiting
            or not waiting.isdisjoint(op.operands)
            or (has_effect and any(_may_be_ordered(earlier, op, loop) for earlier in waiting_effects))
        ):
            waiting.add(op)
            if has_effect:
                waiting_effects.append(op)
    return waiting | find_dependents([loop], (load for _, load in hazards), indirect=True)


def _find_hazards(loop: Loop, depth: int) -> dict[tuple[Op, Op], int]:
    """Return the minimum distance of each (store, load) whose addresses can be compared in advance."""
    if loop.info.speculative or any(isinstance(op, Loop) for op in loop.body):
        return {}
    declared = {op.memory_object for op in loop.body if op.opcode is Opcode.DECLARE}
    accesses: dict[MemoryObject, list[Op]] = defaultdict(list)
    for op in loop.body:
        if op.opcode in MEMORY and not op.target.uses_lsus and op.target not in declared:
            accesses[op.target].append(op)
    hazards: dict[tuple[Op, Op], int] = {}
    for sites in accesses.values():
        stores, loads = ([op for op in sites if op.opcode is kind] for kind in (Opcode.STORE, Opcode.LOAD))
        distances = {(s, x): compute_dependence_distance(s, x, loop.info) for s in stores for x in loads}
        extended = hazards | {
            pair: distance for pair, distance in distances.items() if distance and distance <= depth
        }
        address_pairs = {(store.address, load.address) for store, load in extended}
        early_values = [loop.continue_condition, *(address for pair in address_pairs for address in pair)]
        if len(address_pairs) <= _MAX_ADDRESS_PAIRS and _find_waiting_ops(loop, extended).isdisjoint(
            early_values
        ):
            hazards = extended
    return hazards


class _HazardDetection(Pass):
    def __init__(self, depths: dict[int, int]) -> None:
        super().__init__()
        self.depths = depths
        self.guards: dict[Op, tuple[Loop, int]] = {}

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b, depth = self.builder, self.depths.get(loop.info.id, 0)
        if not depth or not (hazards := _find_hazards(loop, depth)):
            return super().rewrite_loop(loop)
        self.guards |= {op: (loop, depth) for pair in hazards for op in pair}
        waiting = _find_waiting_ops(loop, hazards)
        new = self.open_loop_copy(loop)
        outer_predicate, self.predicate = self.predicate, b.true
        next_values = self.copy_phis(loop, new)
        self.copy_body(loop.body)
        self.predicate = outer_predicate

        def get_early_predicate(access: Op) -> Op:
            return b.true if access.predicate in waiting else self[access.predicate]

        shifted: list[Op] = []
        histories: dict[Op, list[Op]] = {}

        def get_history(value: Op) -> list[Op]:
            """Return `value` as it was 0 to `depth` iterations ago, or 0 before the first."""
            if value not in histories:
                histories[value] = [value, *(b.phi(new, b.const(0, value.width)) for _ in range(depth))]
                shifted.extend(histories[value][:-1])
            return histories[value]

        b.loc, width = loop.location, (2 * depth).bit_length()
        nearest = b.const(-1, width)
        for distance in range(depth, 0, -1):
            conflicts = [
                b.all_of(
                    get_history(get_early_predicate(store))[distance],
                    get_early_predicate(load),
                    b.binary(Opcode.EQ, get_history(self[store.address])[distance], self[load.address]),
                )
                for (store, load), min_distance in hazards.items()
                if min_distance <= distance
            ]
            nearest = b.select(b.any_of(*conflicts), b.const(distance, width), nearest)
        b.emit_effect(Opcode.WAIT, [b.true, nearest])
        return self.close_loop_copy(loop, new, next_values, shifted)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op not in self.guards:
            return super().rewrite_op(op, args)
        loop, depth = self.guards[op]
        pattern = replace(get_footprint(op), guarded=(loop.info, depth))
        return self.builder.emit_effect(op.opcode, args, op.width, replace(op.access, pattern=pattern))


def detect_hazards(kernel: Kernel, context: Context) -> Kernel:
    """In each loop of `config.hazard_depths`, compare load addresses with those of the latest stores.

    h[x[i]] += w;   ->   wait(the distance to the last iteration with the same x[i]); h[x[i]] += w;

    Before (then annotate_access_patterns, lower_addresses):
        kernel k(@a) checked
          @t = local {size=16}
          loop (%i:64 = 0) count 4 {id=1}
            %k:8 = load @a[%i]
            %p:64 = concat %k, 0:56
            %x:8 = load @t[%p]
            %y:8 = mul %x, %x
            store @t[%p], %y
            %j:64 = add %i, 1
          end next (%j)
    After:
        kernel k(@a) lowered
          @t = local {size=16}
          loop (%i:64 = 0, %0:1 = 0, %1:4 = 0) count 4 {id=1}
            %2:25 = slice base(0):32 {7}
            %3:25 = slice %i {7}
            %4:25 = add %2, %3
            %5:7 = slice %i {0}
            %6:32 = concat %5, %4
            %k:8 = load @a[%6] {pattern=<AccessPattern>}
            %7:4 = slice %k {0}
            %x:8 = load @t[%7] {pattern=<AccessPattern>}
            %y:8 = mul %x, %x
            store @t[%7], %y {pattern=<AccessPattern>}
            %j:64 = add %i, 1
            %8:1 = eq %1, %7
            %9:1 = and %0, %8
            %10:2 = select %9, 1, 3
            wait %10
          end next (%j, 1, %7)
    """
    depths = context.config.hazard_depths
    has_loop = any(isinstance(op, Loop) and op.info.id in depths for op in walk_ops(kernel.body))
    return _HazardDetection(depths).run(kernel) if has_loop else kernel
