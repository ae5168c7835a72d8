"""Lists the sets of constant loops whose full unrolling may pay, without planning any."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kern2hw.analysis.dataflow import find_reachable
from kern2hw.analysis.range_analysis import RangeAnalysis
from kern2hw.analysis.trip_count import compute_max_trip_count, estimate_trip_count
from kern2hw.ecp5.resources import Resources
from kern2hw.ir.attributes import MemoryObject, Space
from kern2hw.ir.opcodes import CHANNEL, EFFECTS, LEAVES, MEMORY, SHIFTS, WIRING, Opcode
from kern2hw.ir.ops import VALUE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import contains_barrier
from kern2hw.options import Options
from kern2hw.passes.lowering.inline import get_shareable_callee
from kern2hw.passes.scalar.partial_unroll import MAX_CONFIGURED_TRIPS, MAX_VARIABLE_TRIPS
from kern2hw.schedule.shared_operators import estimate_function_resources

# Approximate, since values are not yet narrowed:
_ADDER, _GATE, _MULTIPLIER = Resources(lut4=20), Resources(lut4=8), Resources(dsp=1)
_CONSTANT_PRODUCT, _DIVIDER, _LOOKUP, _PORT = (Resources(lut4=lut4) for lut4 in (30, 500, 100, 40))
_ADDERS = (Opcode.ADD, Opcode.SUB, Opcode.ULT, Opcode.SLT)
_DIVISIONS = (Opcode.UDIV, Opcode.SDIV, Opcode.UREM, Opcode.SREM)
_WORD_BITS = 32
_MAX_COUNTER_OPS = 6  # from a counter to its next value
_MIN_LOOP_SHARE = 8  # a loop with fewer iterations than the busiest by this factor stays rolled
_MAX_COPIED_OPS = 150_000  # more would take too long to plan
_MAX_BUFFER_ACCESSES = 320  # in one unrolled body
_MAX_RAM_ACCESSES = 128  # unrolled, to one private array with a variable index; they share its ports
# An array of this size moves to registers if its constant indexes outnumber its variable ones by this ratio.
_MAX_INDEXED_BYTES, _MIN_CONSTANT_RATIO = 512, 8


class UnrollingCandidate(NamedTuple):
    loop_ids: tuple[int, ...]
    iteration_count: float  # of the busiest loop that remains
    resources: Resources  # roughly, of the unrolled code


@dataclass(eq=False)
class _LoopNode:
    loop: Loop
    parent: _LoopNode | None
    iteration_count: float  # in one launch
    max_trips: int | None  # None unless this loop and its inner loops can be unrolled
    required_root: _LoopNode | None = None  # the outermost loop on whose counter its trip count depends

    def count_copies(self, unrolled: set[_LoopNode]) -> int:
        """Return how many copies of the body unrolling makes."""
        if self not in unrolled:
            return 1
        return (self.max_trips or 1) * (self.parent.count_copies(unrolled) if self.parent else 1)


class UnrollingCandidates:
    """The candidates of a prepared kernel, whose body runs `run_count` times in a launch."""

    def __init__(self, kernel: Kernel, options: Options, run_count: int) -> None:
        self.options, self.ranges = options, RangeAnalysis(kernel.body)
        self.nodes: list[_LoopNode] = []
        # For each value that full unrolling can make constant, the loops whose counters it depends on:
        self.counters: dict[Op, frozenset[_LoopNode]] = {}
        self.array_users: dict[MemoryObject, list[tuple[Op, _LoopNode | None]]] = defaultdict(list)
        self.call_counts: Counter[object] = Counter()
        self.run_count = run_count
        self._add_body(kernel.body, None, run_count)

    def _get_counters(self, values: Sequence[Op]) -> frozenset[_LoopNode] | None:
        variables = [v for v in values if v.opcode not in (Opcode.CONST, Opcode.OBJECT)]
        if not all(value in self.counters for value in variables):
            return None
        return frozenset().union(*(self.counters[value] for value in variables))

    def _add_body(self, body: Sequence[Op], parent: _LoopNode | None, iteration_count: int) -> None:
        for op in body:
            is_table_load = op.opcode is Opcode.LOAD and op.target.data is not None
            is_foldable = is_table_load or (op.opcode not in EFFECTS and op.opcode is not Opcode.RESULT)
            if isinstance(op, Loop):
                self._add_loop(op, parent, iteration_count)
            elif op.opcode in CHANNEL:
                self.call_counts[op.opcode, op.channel_call.channels] += iteration_count
            elif op.opcode in MEMORY and op.target.space is Space.PRIVATE:
                self.array_users[op.target].append((op, parent))
            elif is_foldable and (counters := self._get_counters(op.operands[is_table_load:])) is not None:
                self.counters[op] = counters

    def _add_loop(self, loop: Loop, parent: _LoopNode | None, invocation_count: int) -> None:
        count_counters = self._get_counters([loop.trip_count] if loop.trip_count else [])
        max_trips = self.ranges.get_bounds(loop.trip_count, is_signed=False).high if loop.trip_count else None
        if not max_trips or (count_counters is None and max_trips > MAX_VARIABLE_TRIPS):
            max_trips = compute_max_trip_count(loop, MAX_CONFIGURED_TRIPS)
        max_trips = max_trips if max_trips and max_trips <= MAX_CONFIGURED_TRIPS else None
        trips = max_trips or estimate_trip_count(loop, is_outermost=not parent and self.run_count == 1)
        info = loop.info
        is_controlled = info.unroll is not None or info.ii or info.max_concurrency or not info.pipelined
        node = _LoopNode(loop, parent, invocation_count * trips, max_trips)
        node.required_root = min(count_counters or (), key=self.nodes.index, default=None)
        self.nodes.append(node)
        for phi, init, next_value in zip(loop.phis, loop.inits, loop.next_values, strict=True):
            if _depends_only_on(next_value, phi) and (outer := self._get_counters([init])) is not None:
                self.counters[phi] = outer | {node}
        first_child = len(self.nodes)
        self._add_body(loop.body, node, invocation_count * trips)
        if is_controlled or contains_barrier(loop) or not all(n.max_trips for n in self.nodes[first_child:]):
            node.max_trips = None

    def _is_folded(self, value: Op, unrolled: set[_LoopNode]) -> bool:
        return value.opcode is Opcode.CONST or (value in self.counters and self.counters[value] <= unrolled)

    def _estimate_op_resources(self, op: Op, unrolled: set[_LoopNode]) -> Resources:
        if op.opcode in WIRING or op.opcode is Opcode.RESULT or self._is_folded(op, unrolled):
            return Resources()
        if op.opcode in MEMORY:
            if op.target.is_buffer:
                return _PORT
            return Resources() if self._is_folded(op.byte_offset, unrolled) else _LOOKUP
        if op.opcode in EFFECTS:
            return _PORT * (op.opcode in CHANNEL)
        if callee := get_shareable_callee(op, op.operands, self.options):
            return estimate_function_resources(callee)
        has_constant = any(self._is_folded(arg, unrolled) for arg in op.operands)
        if op.opcode is Opcode.MUL:
            return _CONSTANT_PRODUCT if has_constant else _MULTIPLIER
        if op.opcode in _DIVISIONS:
            return _CONSTANT_PRODUCT if self._is_folded(op.operands[1], unrolled) else _DIVIDER
        if op.opcode in SHIFTS:
            return _LOOKUP * (not self._is_folded(op.operands[1], unrolled))
        word_count = -(-self.ranges[op].bits // _WORD_BITS) if op.width > _WORD_BITS else 1
        return (_ADDER if op.opcode in _ADDERS else _GATE * (op.width > 1 and not has_constant)) * word_count

    def _estimate_body_resources(self, loop: Loop, unrolled: set[_LoopNode]) -> Resources:
        """Estimate one copy of the body. Address arithmetic is left out, since most of it is shared."""
        effects = [op for op in loop.body if op.opcode in EFFECTS]
        data = [v for op in effects for v in op.operands[VALUE_INDEX if op.opcode in MEMORY else 1 :]]
        operands = {op: op.operands for op in loop.body if op.opcode not in EFFECTS}
        used = find_reachable(operands, [*effects, *data, *loop.next_values, *loop.outputs])
        return sum((self._estimate_op_resources(op, unrolled) for op in loop.body if op in used), Resources())

    def _add_register_loops(self, unrolled: set[_LoopNode]) -> None:
        """Add the loops that only initialize, copy or shift an array which can then be in registers."""
        for users in self.array_users.values():
            if not any(node in unrolled and self._is_folded(op.byte_offset, unrolled) for op, node in users):
                continue
            needed = set[_LoopNode]()
            for op, _ in users:
                needed |= self.counters.get(op.byte_offset, frozenset()) - unrolled
            self._add_copy_loops(needed, unrolled)

    def _add_copy_loops(self, roots: set[_LoopNode], unrolled: set[_LoopNode]) -> None:
        """Add `roots` and their inner loops to `unrolled`, if all of them only move data."""
        nests = set(roots)
        for node in self.nodes:  # each follows its parent
            nests |= {node} if node.parent in nests else set()
        if all(
            node.max_trips and self._estimate_body_resources(node.loop, unrolled | nests) == Resources()
            for node in nests
        ):
            unrolled |= nests

    def _create_candidate(self, max_iterations: float) -> UnrollingCandidate | None:
        """Unroll the inner loops with more than `max_iterations` in all, and those that need no logic."""
        inner = {node for node in self.nodes if node.max_trips and (node.parent or self.run_count > 1)}
        unrolled = {node for node in inner if node.iteration_count > max_iterations}
        for node in (node for node in reversed(self.nodes) if node in inner and node.parent):
            if _accesses_array(node.loop):
                self._add_copy_loops({node}, unrolled)
        self._add_register_loops(unrolled)
        unrolled = {node for node in unrolled if not node.required_root or node.required_root in unrolled}
        copies = {node: node.count_copies(unrolled) for node in unrolled}
        buffer_accesses = sum(
            count for node, count in copies.items() for op in node.loop.body if _is_buffer_access(op)
        )
        op_count = sum(count * len(node.loop.body) for node, count in copies.items())
        if not unrolled or op_count > _MAX_COPIED_OPS or buffer_accesses > _MAX_BUFFER_ACCESSES:
            return None
        for target, users in self.array_users.items():
            counts = Counter[bool]()  # by whether the index is constant
            for op, parent in users:
                counts[self._is_folded(op.byte_offset, unrolled)] += copies.get(parent, 1) if parent else 1
            is_in_registers = (
                target.size <= _MAX_INDEXED_BYTES and counts[True] >= _MIN_CONSTANT_RATIO * counts[False]
            )
            has_variable_index = any(self._get_counters([op.byte_offset]) is None for op, _ in users)
            if has_variable_index and counts.total() > _MAX_RAM_ACCESSES and not is_in_registers:
                return None
        return UnrollingCandidate(
            tuple(sorted({node.loop.info.id for node in unrolled})),
            max([self.run_count, *(node.iteration_count for node in self.nodes if node not in unrolled)]),
            sum(
                (self._estimate_body_resources(n.loop, unrolled) * c for n, c in copies.items()), Resources()
            ),
        )

    def list_candidates(self) -> list[UnrollingCandidate]:
        """Return the distinct candidates, widest first."""
        if not any(node.max_trips for node in self.nodes):
            return []
        thresholds = {self.run_count, *(node.iteration_count for node in self.nodes)}
        busiest_rolled = max((node.iteration_count for node in self.nodes if not node.max_trips), default=0)
        min_threshold = busiest_rolled / _MIN_LOOP_SHARE
        candidates = (self._create_candidate(t) for t in sorted({max(t, min_threshold) for t in thresholds}))
        return list({candidate.loop_ids: candidate for candidate in candidates if candidate}.values())

    @property
    def min_cycles(self) -> float:
        """The cycles that the channels need, at one item per cycle."""
        return max(self.call_counts.values(), default=0)


def _depends_only_on(value: Op, phi: Op) -> bool:
    """Return whether a few pure operations compute `value` from `phi` and constants."""
    for _ in range(_MAX_COUNTER_OPS):
        if value is phi:
            return True
        variables = [arg for arg in value.operands if arg.opcode is not Opcode.CONST]
        if value.opcode in EFFECTS or value.opcode in LEAVES or len(variables) != 1:
            return False
        (value,) = variables
    return False


def _accesses_array(loop: Loop) -> bool:
    return any(op.opcode in MEMORY and op.target.space is Space.PRIVATE for op in walk_ops(loop.body))


def _is_buffer_access(op: Op) -> bool:
    return op.opcode in MEMORY and op.target.is_buffer
