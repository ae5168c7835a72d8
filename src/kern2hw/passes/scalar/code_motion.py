"""Decides which operations may move ahead of a sequence of others."""

from dataclasses import dataclass, field

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.ir.attributes import Access, LoopInfo, MemoryObject
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Op, get_all_operands, walk_ops
from kern2hw.passes.scalar.licm import is_synchronizing

type _Site = tuple[MemoryObject, bool, Access]  # (object, is a write, attributes)


@dataclass
class OpSequence:
    """Operations that keep their order, with the values and accesses that block hoisting above them."""

    parallel_loop: LoopInfo | None  # the enclosing loop over work-items
    ops: list[Op] = field(default_factory=list)
    values: set[Op] = field(default_factory=set)
    sites: set[_Site] = field(default_factory=set)
    has_synchronization: bool = False

    def append_op(self, op: Op) -> OpSequence:
        self.ops.append(op)
        self.values.add(op)
        for inner in walk_ops([op]):
            self.has_synchronization |= is_synchronizing(inner) or inner.opcode is Opcode.BARRIER
            if inner.opcode is Opcode.DECLARE:
                self.sites.add((inner.memory_object, True, Access(inner.memory_object.space, 1)))
            elif inner.opcode in MEMORY:
                self.sites.add((inner.target, inner.opcode is not Opcode.LOAD, inner.access))
        return self

    def defines_input_of(self, op: Op) -> bool:
        return any(not self.values.isdisjoint(get_all_operands(inner)) for inner in walk_ops([op]))

    def conflicts_with(self, op: Op) -> bool:
        if self.defines_input_of(op):
            return True
        if op.opcode not in EFFECTS:
            return False
        other = OpSequence(None).append_op(op)
        return (
            self.has_synchronization
            or other.has_synchronization
            or any(
                (a_writes or b_writes) and may_alias(a, b) and not x.is_independent_of(y, self.parallel_loop)
                for a, a_writes, x in self.sites
                for b, b_writes, y in other.sites
            )
        )
