"""Merges the accesses of mutually exclusive branches into one, and removes redundant loads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.induction import find_induction_variables
from kern2hw.analysis.mutual_exclusion import MutualExclusionAnalysis
from kern2hw.analysis.predicates import implies_predicate, list_conjuncts
from kern2hw.ir.attributes import MemoryObject
from kern2hw.ir.opcodes import EFFECTS, FLOAT, MEMORY, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, PREDICATE_INDEX, VALUE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.select_flattening import emit_one_hot_mux
from kern2hw.passes.scalar.simplify import Pass

_MAX_DISTANCE = 96  # accesses to one object that a merged access may move across
_DATA_SOURCES = MEMORY | {Opcode.CHANNEL_READ, Opcode.RESULT}
_SLOW_OPCODES = (
    EFFECTS | FLOAT | {Opcode.RESULT, Opcode.CALL, Opcode.UDIV, Opcode.SDIV, Opcode.UREM, Opcode.SREM}
)


@dataclass(eq=False)
class _Group:
    """Accesses that are all made at the position of the first of `members`, or one other effect."""

    members: list[Op]
    read: set[MemoryObject] = field(default_factory=set)
    written: set[MemoryObject] = field(default_factory=set)
    synchronizes: bool = False
    has_barrier: bool = False

    @classmethod
    def from_effect(cls, effect: Op) -> _Group:
        group = cls([effect])
        for op in walk_ops([effect]):
            if op.opcode in MEMORY:
                (group.read if op.opcode is Opcode.LOAD else group.written).add(op.target)
            elif op.opcode is Opcode.DECLARE:
                group.written.add(op.memory_object)
            group.synchronizes |= is_synchronizing(op) or (isinstance(op, Loop) and op.may_be_infinite)
            group.has_barrier |= op.opcode is Opcode.BARRIER
        return group

    def conflicts_with(self, access: Op) -> bool:
        """Return whether `access` must keep its order with this group, when both execute."""
        target = access.target
        objects = self.written if access.opcode is Opcode.LOAD else self.written | self.read
        return (self.synchronizes and target.is_shared) or any(may_alias(target, x) for x in objects)


def _get_alias_class(target: MemoryObject) -> MemoryObject | None:
    return None if target.is_buffer else target


def _is_mergeable(op: Op) -> bool:
    return op.opcode in (Opcode.LOAD, Opcode.STORE) and not (op.access.volatile or op.access.shared)


class _BodyGrouping:
    """Groups the accesses of one body. A store moves down to a later one, and a load up to an earlier one."""

    def __init__(self, body: Sequence[Op], loop: Loop | None, exclusion: MutualExclusionAnalysis) -> None:
        self.body, self.loop, self.exclusion = body, loop, exclusion
        self._slow_inputs: dict[Op, frozenset[Op]] = {}

    @cached_property
    def _local_values(self) -> set[Op]:
        """The values of one iteration, without the induction variables."""
        carried = set(self.loop.phis) - find_induction_variables(self.loop).keys() if self.loop else set()
        return {*self.body, *carried}

    def _find_slow_inputs(self, value: Op) -> frozenset[Op]:
        """Return the loads, recurrences and long operations from which simple logic computes `value`."""
        if value not in self._slow_inputs:
            if value not in self._local_values:
                inputs = frozenset[Op]()
            elif value.opcode in _SLOW_OPCODES or value.opcode is Opcode.PHI:
                inputs = frozenset({value})
            else:
                inputs = frozenset[Op]().union(*[self._find_slow_inputs(arg) for arg in value.operands])
            self._slow_inputs[value] = inputs
        return self._slow_inputs[value]

    def list_groups(self) -> Iterator[list[Op]]:
        """Yield each group of two or more accesses."""
        classes: dict[MemoryObject | None, list[_Group]] = {
            _get_alias_class(op.target): [] for op in self.body if _is_mergeable(op)
        }
        for op in self.body if classes else ():
            if op.opcode in EFFECTS and op.opcode is not Opcode.FAULT:
                group = _Group.from_effect(op)
                keys = {_get_alias_class(target) for target in group.read | group.written} & classes.keys()
                for key in classes if group.synchronizes or group.has_barrier else keys:
                    classes[key].append(group)
        for groups in classes.values():
            groups = self._merge_groups(reversed(groups), Opcode.STORE)
            groups = self._merge_groups(reversed(groups), Opcode.LOAD)
            yield from (group.members for group in groups if len(group.members) > 1)

    def _merge_groups(self, groups: Iterable[_Group], opcode: Opcode) -> list[_Group]:
        """Move each access with `opcode` into a group that precedes it in `groups`, where possible."""
        remaining: list[_Group] = []
        for group in groups:
            access = group.members[0]
            is_candidate = access.opcode is opcode and _is_mergeable(access)
            if is_candidate and (host := self._find_host(access, islice(reversed(remaining), _MAX_DISTANCE))):
                host.members.append(access)
            else:
                remaining.append(group)
        return remaining

    def _excludes_all(self, access: Op, other_accesses: Iterable[Op]) -> bool:
        return all(
            self.exclusion.are_exclusive(access.predicate, other.predicate) for other in other_accesses
        )

    def _find_host(self, access: Op, neighbors: Iterable[_Group]) -> _Group | None:
        """Return a group of `neighbors` for `access`: one with its address, or else the farthest."""
        host = None
        for group in neighbors:
            leader = group.members[0]
            if group.has_barrier or (
                group.conflicts_with(access) and not self._excludes_all(access, group.members)
            ):
                break
            if (
                leader.opcode is access.opcode
                and leader.target is access.target
                and leader.access == access.access
                and get_access_bytes(leader) == get_access_bytes(access)
            ):
                other_accesses = [op for op in group.members if op.byte_offset is not access.byte_offset]
                if self._excludes_all(access, other_accesses) and self._should_merge(
                    access, group.members, other_accesses
                ):
                    if len(other_accesses) < len(group.members):
                        return group
                    host = group
        return host

    def _should_merge(self, access: Op, members: Sequence[Op], other_addresses: Sequence[Op]) -> bool:
        """Return whether merging keeps the access patterns, and delays no load."""
        leader, find_inputs = members[0], self._find_slow_inputs
        if other_addresses and not self._is_irregular(access, members):
            return False
        if access.opcode is Opcode.STORE:
            return True
        address_inputs = find_inputs(leader.byte_offset)
        if other_addresses:
            return find_inputs(access.byte_offset) == address_inputs and all(
                find_inputs(op.predicate) <= address_inputs for op in (access, *members)
            )
        return (
            not access.target.is_buffer  # an on-chip load may be speculative
            or implies_predicate(access.predicate, leader.predicate)
            or find_inputs(access.predicate) <= address_inputs | find_inputs(leader.predicate)
        )

    def _is_irregular(self, access: Op, members: Sequence[Op]) -> bool:
        """Return whether a multiplexed address loses nothing for dependence analysis, banking or bursts."""
        inputs = (self._find_slow_inputs(op.byte_offset) for op in (access, *members))
        if access.target.is_buffer:
            return all(any(op.opcode in _DATA_SOURCES for op in ops) for ops in inputs)
        return access.target.data is None and any(inputs)


class _AccessMerging(Pass):
    def __init__(self, groups: Mapping[Op, Sequence[Op]]) -> None:
        super().__init__()
        self.groups = groups

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if not (members := self.groups.get(op)):
            return super().rewrite_op(op, args)
        if op is not members[0]:
            return self[members[0]] if op.opcode is Opcode.LOAD else op
        b = self.builder
        is_reuse = op.opcode is Opcode.LOAD and all(m.byte_offset is op.byte_offset for m in members)
        if is_reuse:
            members = [op, *(m for m in members if not implies_predicate(m.predicate, op.predicate))]
        conjuncts = [[c for c in list_conjuncts(m.predicate) if c.opcode is not Opcode.AND] for m in members]
        common = [c for c in conjuncts[0] if all(c in other_accesses for other_accesses in conjuncts[1:])]
        predicate = b.all_of(self.predicate, *(self[c] for c in common))
        if is_reuse and not op.target.is_buffer:
            access = replace(op.access, is_speculative=len(members) > 1)
            return b.emit_effect(Opcode.LOAD, [predicate, *args[1:]], op.width, access)
        conditions = [
            b.all_of(*(self.copy_early(c) for c in terms if c not in common)) for terms in conjuncts
        ]
        args[PREDICATE_INDEX] = b.all_of(predicate, b.any_of(*conditions))
        addresses = [self.copy_early(member.byte_offset) for member in members]
        args[ADDRESS_INDEX] = emit_one_hot_mux(b, conditions, addresses, keeps_range=True)
        if op.opcode is Opcode.STORE:
            values = [self[member.stored_value] for member in members]
            args[VALUE_INDEX] = emit_one_hot_mux(b, conditions, values, keeps_range=False)
        return super().rewrite_op(op, args)


def merge_exclusive_accesses(kernel: Kernel) -> Kernel:
    """Give accesses in exclusive branches one port, and replace a load by an earlier one of its address.

    if (c) r[d] = x; else r[d] = y;   ->   r[d] = c ? x : y;

    Before:
        kernel k(@a, %c:1, %x:32, %y:32) checked
          store @a[0], %x if %c
          %d:1 = not %c
          store @a[0], %y if %d
    After:
        kernel k(@a, %c:1, %x:32, %y:32) checked
          %0:32 = select %c, %x, %y
          store @a[0], %0
    """
    exclusion = MutualExclusionAnalysis()
    loops = [op for op in walk_ops(kernel.body) if isinstance(op, Loop)]
    groups = {
        member: members
        for body, loop in [(kernel.body, None), *((loop.body, loop) for loop in loops)]
        for members in _BodyGrouping(body, loop, exclusion).list_groups()
        for member in members
    }
    return _AccessMerging(groups).run(kernel) if groups else kernel
