"""Coalesces accesses to the same address, and adjacent aligned accesses to global memory."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import gcd
from typing import Any, NamedTuple

from kern2hw.analysis.affine import AffineAnalysis
from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.dependence_table import are_disjoint, merge_origins
from kern2hw.analysis.fault_checks import is_stored_before
from kern2hw.analysis.predicates import collect_conjuncts
from kern2hw.analysis.range_analysis import RangeAnalysis
from kern2hw.ir.attributes import Access, LoopInfo, LoopKind, MemoryObject
from kern2hw.ir.opcodes import EFFECTS, LEAVES, MEMORY, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, OBJECT_INDEX, OVERFLOW_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import MAX_ACCESS_BYTES, Context
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.simplify import Pass


@dataclass(eq=False)
class AccessGroup:
    """Adjacent loads, or adjacent stores, with no conflicting operation between them."""

    kind: Opcode
    target: MemoryObject
    base: Any  # the variable part of their addresses
    members: list[tuple[Op, int]] = field(default_factory=list)  # (access, constant offset)
    # Stores after the first member, each with its constant offset if it has the same base:
    intervening_stores: dict[Op, int | None] = field(default_factory=dict)

    @property
    def span(self) -> tuple[int, int]:
        """The (offset, size) of the bytes that the members cover."""
        low = min(start for _, start in self.members)
        return low, max(start + get_access_bytes(op) for op, start in self.members) - low


class _Scope(NamedTuple):
    body: Sequence[Op]
    parallel_loop: LoopInfo | None  # the enclosing loop over work-items
    loop: LoopInfo | None  # whose body this is

    def are_independent(self, a: Op, a_offset: int, b: Op, b_offset: int | None) -> bool:
        """Return whether `a` and `b` may be reordered. `b_offset` is None if their bases differ."""
        return (
            (b_offset is not None and not -get_access_bytes(b) < b_offset - a_offset < get_access_bytes(a))
            or a.access.is_independent_of(b.access, self.parallel_loop)
            or are_disjoint(a.access, b.access, self.loop)
        )


class AccessGroupFinder:
    """Finds `groups`, each of which lies within one aligned window."""

    def __init__(self, kernel: Kernel, max_access_bytes: int, *, forward_stores: bool = True) -> None:
        self.max_access_bytes, self.forward_stores = max_access_bytes, forward_stores
        self.affine = AffineAnalysis(RangeAnalysis(kernel.body))
        self.groups: list[AccessGroup] = []
        self.forwarded_loads: dict[Op, Op] = {}  # load -> the store whose value it reads
        self._scan_body(kernel.body, None, None)

    def compute_alignment(self, op: Op) -> int:
        """Return the alignment of the variable part of `op`'s address, at most `max_access_bytes`."""
        return min(1 << self.affine[op.byte_offset].base_zeros, self.max_access_bytes)

    def get_window_key(self, op: Op, open_groups: Mapping[Any, AccessGroup]) -> Hashable:
        """Return a key that is equal for accesses with the same base that may share a group."""
        start, size, window = (
            self.affine[op.byte_offset].constant,
            get_access_bytes(op),
            self.compute_alignment(op),
        )
        inside = op.target.uses_lsus and start // window == (start + size - 1) // window
        return (window, start // window) if inside else (0, start, size)

    def _scan_body(self, body: Sequence[Op], parallel_loop: LoopInfo | None, loop: LoopInfo | None) -> None:
        scope = _Scope(body, parallel_loop, loop)
        open_groups: dict[MemoryObject, dict[Any, AccessGroup]] = defaultdict(dict)
        for op in body:
            if isinstance(op, Loop):
                self._scan_body(
                    op.body, parallel_loop if op.info.kind is LoopKind.SOURCE else op.info, op.info
                )
            if op.opcode in (Opcode.LOAD, Opcode.STORE) and not op.access.volatile:
                self._add_access(op, open_groups, scope)
            elif op.opcode is Opcode.DECLARE:
                open_groups.pop(op.memory_object, None)
            elif op.opcode in EFFECTS:
                for inner in walk_ops([op]):
                    for target in list(open_groups):
                        touched = inner.opcode in MEMORY and may_alias(inner.target, target)
                        if touched or (is_synchronizing(inner) and target.is_shared):
                            del open_groups[target]

    def _add_access(
        self, op: Op, open_groups: dict[MemoryObject, dict[Any, AccessGroup]], scope: _Scope
    ) -> None:
        target, expression = op.target, self.affine[op.byte_offset]
        base, start, window_key = (
            expression.base,
            expression.constant,
            self.get_window_key(op, open_groups[target]),
        )
        key = (op.opcode, base, window_key)

        if (
            self.forward_stores
            and op.opcode is Opcode.LOAD
            and (writes := open_groups[target].get((Opcode.STORE, base, window_key)))
        ):
            store, member_offset = writes.members[-1]
            if (member_offset, get_access_bytes(store)) == (
                start,
                get_access_bytes(op),
            ) and is_stored_before(op, store, scope.body):
                self.forwarded_loads[op] = store
                return
        op_group = open_groups[target].get(key)
        if not op_group or not all(
            scope.are_independent(op, start, *item) for item in op_group.intervening_stores.items()
        ):
            op_group = open_groups[target][key] = AccessGroup(op.opcode, target, base)
            self.groups.append(op_group)
        op_group.members.append((op, start))
        for other, groups in open_groups.items():
            for other_key, group in list(groups.items()) if may_alias(other, target) else ():
                conflicts = Opcode.STORE in (op.opcode, group.kind) and group is not op_group
                if conflicts and (
                    _blocks_load_hoisting if group.kind is Opcode.LOAD else _blocks_store_sinking
                )(op_group, group, scope):
                    del groups[other_key]


def _blocks_load_hoisting(stores: AccessGroup, loads: AccessGroup, scope: _Scope) -> bool:
    """Record `stores` in `loads`. Return whether they rule out hoisting any later load."""
    (first, first_offset), has_same_base = loads.members[0], loads.base == stores.base
    max_distance = max(MAX_ACCESS_BYTES, get_access_bytes(first))
    for store, offset in stores.members:  # they all sink to this point
        if not has_same_base:
            loads.intervening_stores[store] = None
            if not (store.access.get_lanes(scope.parallel_loop) or store.access.origins):
                return True
        elif abs(offset - first_offset) < max_distance + get_access_bytes(store):
            loads.intervening_stores[store] = offset
    return False


def _blocks_store_sinking(latest: AccessGroup, stores: AccessGroup, scope: _Scope) -> bool:
    """Return whether the last member of `latest` prevents sinking `stores` to a later store."""
    op, start = latest.members[-1]
    return not all(
        scope.are_independent(op, start, member, offset if stores.base == latest.base else None)
        for member, offset in stores.members
    )


class AccessCoalescer(Pass):
    """Replaces each of `groups` by one access."""

    def __init__(self, groups: Iterable[AccessGroup], forwarded_loads: Mapping[Op, Op]) -> None:
        super().__init__()
        self.groups, self.forwarded_loads = (
            {op: group for group in groups for op, _ in group.members},
            forwarded_loads,
        )
        self.loaded: dict[AccessGroup, Op] = {}

    def compute_extent(self, group: AccessGroup) -> tuple[int, int]:
        """Return the (offset, size) of the smallest aligned access that covers `group`."""
        low, size = group.span
        if all(get_access_bytes(op) == size for op, _ in group.members):
            return low, size
        size = 1 << (low ^ (low + size - 1)).bit_length()
        return low & -size, size

    def merge_attributes(self, group: AccessGroup) -> Access:
        accesses = [member.access for member, _ in group.members]
        lanes = tuple(dict.fromkeys(tag for access in accesses for tag in access.lanes))
        align = min(access.align for access in accesses)
        return replace(accesses[0], align=align, lanes=lanes, origins=merge_origins(accesses))

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op in self.forwarded_loads:
            return self[self.forwarded_loads[op].stored_value]
        group = self.groups.get(op)
        if group is None:
            return super().rewrite_op(op, args)
        b, (low, size) = self.builder, self.compute_extent(group)
        start = next(member_offset for member, member_offset in group.members if member is op)
        if op is group.members[0 if op.opcode is Opcode.LOAD else -1][0]:
            pointer = [
                args[OBJECT_INDEX],
                b.binary(Opcode.ADD, args[ADDRESS_INDEX], low - start),
                args[OVERFLOW_INDEX],
            ]
            if op.opcode is Opcode.STORE:
                return self._emit_store(group, pointer)
            self.loaded[group] = b.emit_effect(
                Opcode.LOAD,
                [self._emit_load_predicate(group), *pointer],
                8 * size,
                self.merge_attributes(group),
            )
        return b.slice(self.loaded[group], 8 * (start - low), op.width) if op.opcode is Opcode.LOAD else op

    def _emit_load_predicate(self, group: AccessGroup) -> Op:
        """Emit a predicate, available at the first load, that is true whenever any load of `group` runs."""
        predicates = [member.predicate for member, _ in group.members]
        if all(p.opcode in LEAVES or p in self.values for p in predicates):
            return self.builder.any_of(*(self[p] for p in predicates))
        common = set.intersection(*map(collect_conjuncts, predicates))
        parts, pending = [], [predicates[0]]
        while pending:
            part = pending.pop()
            if part in common:
                parts.append(self[part])
            elif part.opcode is Opcode.AND:
                pending += part.operands
        return self.builder.all_of(*parts)

    def _emit_store(self, group: AccessGroup, pointer: list[Op]) -> Op:
        b, (low, size) = self.builder, self.compute_extent(group)
        masks = {op: self[op.write_mask] if op.write_mask else b.true for op, _ in group.members}
        granularity = gcd(
            size,
            *(
                gcd(member_offset - low, get_access_bytes(op) // masks[op].width)
                for op, member_offset in group.members
            ),
        )
        data: list[Op | None] = [None] * (size // granularity)
        enables = [b.false] * len(data)
        for member, member_offset in group.members:
            value, parts = self[member.stored_value], get_access_bytes(member) // granularity
            for k in range(parts):
                lane, part = (
                    (member_offset - low) // granularity + k,
                    b.slice(value, 8 * granularity * k, 8 * granularity),
                )
                mask_bit = b.slice(masks[member], k * masks[member].width // parts, 1)
                predicate = b.all_of(self[member.predicate], mask_bit)
                data[lane] = b.select(predicate, part, data[lane] or part)
                enables[lane] = b.any_of(enables[lane], predicate)
        value = b.concat(*(part or b.const(0, 8 * granularity) for part in data))
        distinct = list(dict.fromkeys(enables))
        mask = [b.concat(*enables)] if len(distinct) > 1 else []
        return b.emit_effect(
            Opcode.STORE,
            [b.any_of(*distinct), *pointer, value, *mask],
            attribute=self.merge_attributes(group),
        )


def coalesce_aligned_accesses(kernel: Kernel, context: Context) -> Kernel:
    """Coalesce each group of loads at its first member, and each group of stores at its last.

    x = a[2 * i]; y = a[2 * i + 1];   ->   (x, y) = one load of both

    Before:
        kernel k(@a, %x:32, %y:32) checked
          store @a[0], %x
          store @a[4], %y
    After:
        kernel k(@a, %x:32, %y:32) checked
          %0:64 = concat %x, %y
          store @a[0], %0 {align=4}
    """
    finder = AccessGroupFinder(kernel, context.max_access_bytes)
    return AccessCoalescer(
        (group for group in finder.groups if len(group.members) > 1), finder.forwarded_loads
    ).run(kernel)
