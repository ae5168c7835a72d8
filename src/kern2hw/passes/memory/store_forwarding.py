"""Store-to-load forwarding: registers hold the latest stores, so read-modify-write on a RAM has II 1."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from kern2hw.analysis.dataflow import find_dependents, find_reachable
from kern2hw.analysis.dependence import compute_dependence_distance, get_footprint, may_overlap_in_iteration
from kern2hw.analysis.fault_checks import find_source_conditions, is_stored_before
from kern2hw.analysis.predicates import list_conjuncts
from kern2hw.ir.attributes import MemoryObject
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, PREDICATE_INDEX, Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.simplify import Pass

# Cycles from a load to the write of a store that (does not use its value, uses it).
_ARRAY_DELAYS, _CACHE_DELAYS = (1, 3), (3, 4)
_MAX_STORES, _MAX_LOADS, _MAX_COMPARATORS = 4, 6, 28  # for one array in one loop
_MAX_SPLIT_ACCESSES = 64  # more take too long to test in pairs
_STATE_MACHINE_II = 4  # its usual II; a lower one only makes a load wait


class _Forwarding(NamedTuple):
    """One load gets every store that may overlap it, from the current and `depth` earlier iterations."""

    depth: int
    sources: list[tuple[int, Op]]  # (distance, store), oldest first


class _StoreRecord(NamedTuple):
    is_valid: Op
    address: Op
    data: Op


def _plan_array(loop: Loop, sites: Sequence[Op], min_ii: int) -> dict[Op, _Forwarding]:
    stores = [op for op in sites if op.opcode is Opcode.STORE]
    if not 0 < len(stores) <= _MAX_STORES:
        return {}
    store_inputs = find_reachable({op: op.operands for op in loop.body}, stores)
    delays = _CACHE_DELAYS if sites[0].target.is_cached else _ARRAY_DELAYS
    plans = {}
    for position, load in enumerate(sites):
        if load.opcode is not Opcode.LOAD:
            continue
        overlapping = [op for op in stores if may_overlap_in_iteration(load, op, loop.info)]
        is_ordered = load in store_inputs or overlapping or load.target.is_cached
        depth = -(-delays[load in store_inputs] // max(len(stores), min_ii)) if is_ordered else 0
        depth *= not get_footprint(load).guarded  # a `wait` orders it after earlier iterations
        distances = {op: compute_dependence_distance(op, load, loop.info) or depth + 1 for op in stores}
        sources = [(k, op) for k in range(depth, 0, -1) for op in stores if distances[op] <= k]
        sources += [(0, op) for op in overlapping if op in sites[:position]]
        if sources:
            plans[load] = _Forwarding(depth, sources)
    comparator_count = sum(len(plan.sources) for plan in plans.values())
    return plans if len(plans) <= _MAX_LOADS and comparator_count <= _MAX_COMPARATORS else {}


def _split_by_column(loop: Loop, sites: list[Op]) -> list[list[Op]]:
    """Split more stores than can be forwarded into groups that never overlap, as in `bins[x[k]][k]++`."""
    if not sum(op.opcode is Opcode.STORE for op in sites) > _MAX_STORES or len(sites) > _MAX_SPLIT_ACCESSES:
        return [sites]
    neighbours: dict[Op, list[Op]] = defaultdict(list)
    for a, b in combinations(sites, 2):
        if Opcode.STORE in (a.opcode, b.opcode) and (
            may_overlap_in_iteration(a, b, loop.info)
            or compute_dependence_distance(a, b, loop.info)
            or compute_dependence_distance(b, a, loop.info)
        ):
            neighbours[a].append(b)
            neighbours[b].append(a)
    components = dict.fromkeys(frozenset(find_reachable(neighbours, [op])) for op in sites)
    return [[op for op in sites if op in component] for component in components]


def _plan_forwarding(loop: Loop, min_ii: int) -> dict[Op, _Forwarding]:
    if any(isinstance(op, Loop) for op in loop.body):
        return {}
    accesses: dict[MemoryObject, list[Op]] = defaultdict(list)
    excluded = {op.memory_object for op in loop.body if op.opcode is Opcode.DECLARE}
    if any(map(is_synchronizing, loop.body)):  # another kernel may then overwrite a store to a buffer
        excluded.update(op.target for op in loop.body if op.opcode in MEMORY and op.target.is_buffer)
    for op in loop.body:
        if op.opcode in MEMORY and not op.target.uses_lsus and op.target not in excluded:
            accesses[op.target].append(op)
    groups = (group for sites in accesses.values() for group in _split_by_column(loop, sites))
    return {load: plan for sites in groups for load, plan in _plan_array(loop, sites, min_ii).items()}


class _StoreForwarding(Pass):
    def __init__(self, state_machines: Container[int]) -> None:
        super().__init__()
        self.state_machines = state_machines
        self.plans: dict[Op, tuple[Loop, _Forwarding]] = {}
        self.history: dict[tuple[int, Op], _StoreRecord] = {}  # phis, by (distance, store)
        self.conditions: dict[Op, list[Op]] = {}  # of each store, without its bounds check

    def _get_record(self, distance: int, store: Op) -> _StoreRecord:
        if distance:
            return self.history[distance, store]
        is_valid = self.builder.all_of(*(self[condition] for condition in self.conditions[store]))
        return _StoreRecord(is_valid, self[store.address], self[store.stored_value])

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        min_ii = _STATE_MACHINE_II if loop.info.id in self.state_machines else 1
        b, plans = self.builder, _plan_forwarding(loop, min_ii)
        if not plans:
            return super().rewrite_loop(loop)
        self.plans |= {load: (loop, plan) for load, plan in plans.items()}
        for store in {store for plan in plans.values() for _, store in plan.sources}:
            conditions = find_source_conditions(store, loop.body)
            self.conditions[store] = [c for c in list_conjuncts(store.predicate) if c in conditions]
        new = self.open_loop_copy(loop)
        outer_predicate, self.predicate = self.predicate, b.true
        next_values = self.copy_phis(loop, new)
        sources = (source for plan in plans.values() for source in plan.sources)
        keys = list(dict.fromkeys((k + 1, store) for distance, store in sources for k in range(distance)))
        for distance, store in keys:
            widths = (1, store.address.width, store.stored_value.width)
            self.history[distance, store] = _StoreRecord(*(b.phi(new, b.const(0, w)) for w in widths))
            self.history[distance, store].data.name = store.target.name
        self.copy_body(loop.body)
        self.predicate = outer_predicate
        shifted = [value for distance, store in keys for value in self._get_record(distance - 1, store)]
        return self.close_loop_copy(loop, new, next_values, shifted)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op not in self.plans:
            return super().rewrite_op(op, args)
        b, (loop, plan) = self.builder, self.plans[op]
        pattern = replace(get_footprint(op), forwarded=(loop.info, plan.depth))
        if op.target.is_cached and not loop.info.speculative:  # keep its predicate out of the recurrence
            late_values = find_dependents([loop], (x for x in self.plans if x in loop.body), indirect=True)
            args[PREDICATE_INDEX] = b.all_of(
                *(self[c] for c in list_conjuncts(op.predicate) if c not in late_values)
            )
        value = b.emit_effect(Opcode.LOAD, args, op.width, replace(op.access, pattern=pattern))
        # Old stores are merged first, so that the loaded word passes through few multiplexers.
        has_old_match, old_value, recent_matches = b.false, value, []
        for distance, store in plan.sources:
            is_valid, address, data = self._get_record(distance, store)
            if distance == 0 and is_stored_before(op, store, loop.body):
                is_valid = b.true
            matches = b.all_of(is_valid, b.binary(Opcode.EQ, address, args[ADDRESS_INDEX]))
            if distance <= 1:
                recent_matches.append((matches, data))
            else:
                old_value = data if has_old_match is b.false else b.select(matches, data, old_value)
                has_old_match = b.any_of(has_old_match, matches)
        for matches, data in [(has_old_match, old_value), *recent_matches]:
            value = b.select(matches, data, value)
        return value


def forward_stores(kernel: Kernel, context: Context) -> Kernel:
    """Forward recent stores to loads, which then need not wait for the stores of previous iterations.

    bins[k]++;   ->   old = k == last_k ? last_value : bins[k]; bins[k] = last_value = old + 1; last_k = k;

    Before (then annotate_access_patterns, lower_addresses):
        kernel k(@a, %i:64) checked
          @t = local {size=16}
          loop count 4
            %x:8 = load @t[%i]
            store @t[%i], 7:8
            store @a[0], %x
          end
    After:
        kernel k(@a, %i:64) lowered
          @t = local {size=16}
          loop (%0:1 = 0, %1:4 = 0, %t:8 = 0) count 4
            %2:4 = slice %i {0}
            %3:8 = load @t[%2] {pattern=<AccessPattern>}
            %4:1 = eq %1, %2
            %5:1 = and %0, %4
            %x:8 = select %5, %t, %3
            store @t[%2], 7:8 {pattern=<AccessPattern>}
            %6:25 = slice base(0):32 {7}
            %7:32 = concat 0:7, %6
            store @a[%7], %x {pattern=<AccessPattern>}
          end next (1, %2, 7)
    """
    return _StoreForwarding(context.config.state_machines).run(kernel)
