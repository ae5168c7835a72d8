"""Finds the connections of a segment that cross the chip. The scheduler gives each a cycle to itself."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kern2hw.analysis.dependence import get_footprint
from kern2hw.ecp5 import delays
from kern2hw.ir.attributes import MemoryObject, TilePurpose
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.schedule.blocks import Bits, MemoryPlan, Segment
from kern2hw.schedule.dependence_graph import DependenceEdge
from kern2hw.schedule.values import WiringTracer, is_ram_access

_MIN_BROADCAST_MULTIPLIERS, _MIN_BROADCAST_SELECT_BITS = 4, 256
_MULTIPLIES = (Opcode.UMUL, Opcode.SMUL)


@dataclass(frozen=True)
class LongWires:
    is_array: bool = False  # the segment is a stall-free array of multipliers
    accesses: frozenset[Op] = frozenset()  # RAM accesses whose operands come from registers
    broadcasts: Mapping[Op, Bits] = field(default_factory=dict)  # the other operands that do, by reader


def find_long_wires(
    segment: Segment,
    edges: Sequence[DependenceEdge],
    tracer: WiringTracer,
    memories: Mapping[MemoryObject, MemoryPlan],
    *,
    may_be_stall_free: bool,
) -> LongWires:
    """Every RAM is far from an array of multipliers, and a large RAM is far from any segment."""
    multiplier_count = sum(op.opcode in _MULTIPLIES for op in segment.ops)
    is_array = may_be_stall_free and multiplier_count >= delays.MIN_ARRAY_MULTIPLIERS
    accesses = {op for op in segment.ops if is_ram_access(op) and not op.target.is_cached}
    carried = {e.source.target for e in edges if e.distance and e.source in accesses and e.target in accesses}
    carried |= {op.target for op in accesses if get_footprint(op).forwarded}
    targets = {
        target
        for target in {op.target for op in accesses} - carried
        if is_array
        or target.hints.purpose is TilePurpose.RESULTS  # it lies between an array and a store unit
        or len(memories[target].rams) * memories[target].storage.resources.bram >= delays.MIN_SPREAD_BLOCKS
    }
    distant_accesses = frozenset(op for op in accesses if op.target in targets)
    return LongWires(is_array, distant_accesses, _find_broadcasts(segment, tracer) if is_array else {})


def _find_broadcasts(segment: Segment, tracer: WiringTracer) -> dict[Op, Bits]:
    """For each operation, return the inputs that also drive many other multipliers or multiplexers."""
    broadcasts: dict[Op, Bits] = {}
    multiplies = [(op, tracer.find_roots(*op.operands), 1) for op in segment.ops if op.opcode in _MULTIPLIES]
    selects = [
        (op, tracer.find_roots(op.condition), op.width) for op in segment.ops if op.opcode is Opcode.SELECT
    ]
    for readers, min_fanout in (
        (multiplies, _MIN_BROADCAST_MULTIPLIERS),
        (selects, _MIN_BROADCAST_SELECT_BITS),
    ):
        fanouts: Counter[Op] = Counter()
        for _, roots, load in readers:
            fanouts.update(dict.fromkeys(roots, load))
        for op, roots, _ in readers:
            broadcasts[op] = {root: bits for root, bits in roots.items() if fanouts[root] >= min_fanout}
    return broadcasts


def set_registered_loads(
    segment: Segment, memories: Mapping[MemoryObject, MemoryPlan], long_wires: LongWires
) -> None:
    """Read distant block RAMs through their output register, unless another segment uses the same ports."""
    accesses = {op for op in segment.ops if is_ram_access(op)}
    for memory in {memories[op.target] for op in accesses}:
        loads = accesses & memory.replica.keys()
        for load in loads:
            memory.registered_loads.pop(load, None)
        if memory.storage.kind == "block RAM" and loads <= long_wires.accesses:
            ports = {port for load in loads for port in memory.get_ports(load)}
            if all(op in loads or ports.isdisjoint(memory.get_ports(op)) for op in memory.replica):
                memory.registered_loads |= dict.fromkeys(loads, long_wires.is_array)
