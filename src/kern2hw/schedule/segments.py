"""Partitions a block into segments at its variable-latency operations."""

from collections import defaultdict
from collections.abc import Sequence

from kern2hw.ir.opcodes import CHANNEL, MEMORY, WIRING, Opcode
from kern2hw.ir.ops import Op
from kern2hw.schedule.blocks import Aliases, Bits, Block, InFlightLimit, Mode, Segment
from kern2hw.schedule.bottlenecks import (
    Dependence,
    ExitDependence,
    InnerLoopRecurrence,
    OperationKind,
    ResponseRecurrence,
)
from kern2hw.schedule.dependence_graph import DependenceEdge
from kern2hw.schedule.inline_reads import end_segments_at_inline_reads
from kern2hw.schedule.solver import DifferenceConstraints, label_strong_components
from kern2hw.schedule.values import WiringTracer, has_variable_latency, merge_bits

_IN_FLIGHT_LIMIT_COST = 10_000  # in FIFO bits; each segment that a limit spans adds its latency to the II


def _get_segment_latency(op: Op) -> int:
    """Return the latency of `op` in segments: 1 if it is variable or `op` is a `wait`, else 0."""
    return int(has_variable_latency(op) or op.opcode is Opcode.WAIT)


class _SegmentPartitioner:
    def __init__(
        self, block: Block, body: Sequence[Op], edges: Sequence[DependenceEdge], tracer: WiringTracer
    ) -> None:
        self.block, self.tracer, self.edges = block, tracer, edges
        loop = block.loop
        self.start, self.end = Op(Opcode.START, (), 0), Op(Opcode.END, (), 0)
        self.carried: dict[Op, tuple[Op, Op]] = {}
        if loop and block.mode is Mode.PIPELINED:
            self.carried = dict(zip(loop.phis, zip(loop.inits, loop.next_values, strict=True), strict=True))
        self.awaits_exit = bool(
            loop and block.mode is Mode.PIPELINED and block.last.operands and not loop.info.speculative
        )
        ops = [op for op in body if op.opcode not in WIRING and op.opcode is not Opcode.DECLARE]
        self.ops = [*self.carried, *ops, *([block.last] if block.last.operands else [])]
        self.problem = DifferenceConstraints([self.start, *self.ops, self.end])
        self.reads = {op: tracer.find_reads(op) for op in self.ops}
        for phi, (init, _) in self.carried.items():
            self.reads[phi] = merge_bits(tracer.find_roots(init), {block.first: 1})
        self.update_condition: Bits = {}
        if recurrence := block.conditional_recurrence:
            self.update_condition = tracer.find_roots(recurrence.condition)
            for phi in recurrence.phis:
                merge_bits(self.reads[phi], self.update_condition)
        self.reads[self.end] = collect_end_reads(block, tracer)

    def _get_source_node(self, root: Op) -> Op:
        return root if root in self.problem.index else self.start

    def _get_result_latency(self, root: Op) -> int:
        """Return how many segments after its source node the value `root` is available."""
        return _get_segment_latency(root) if root in self.problem.index else 0

    def _add_constraints(self) -> list[DependenceEdge]:
        """Add the constraints, and return the loop-carried edges that need an in-flight limit."""
        problem, block = self.problem, self.block
        for op in [*self.ops, self.end]:
            problem.add_constraint(self.start, op)
            for root in self.reads[op]:
                problem.add_constraint(self._get_source_node(root), op, self._get_result_latency(root))
            if op.opcode is Opcode.RESULT:
                problem.add_constraint(op.operands[0], op, 1)
            elif op is not self.end:
                problem.add_constraint(op, self.end, _get_segment_latency(op))
        for phi in block.conditional_phis:  # their segment needs the condition when an iteration enters it
            problem.add_constraint(phi, block.conditional_phis[0])
            problem.add_constraint(block.conditional_phis[0], phi)
            for root in (root for root in self.update_condition if root in problem.index):
                problem.add_constraint(root, phi, int(root.opcode is not Opcode.RESULT))
        back_edges = []
        for edge in self.edges:
            if edge.distance:
                back_edges.append(edge)
            else:
                is_strict = edge.strict or edge.target.is_inline_read  # it would stall the source's segment
                problem.add_constraint(
                    edge.source, edge.target, is_strict * _get_segment_latency(edge.source)
                )
        for phi, (_, next_value) in self.carried.items():
            back_edges += [
                DependenceEdge(self._get_source_node(root), phi, 1)
                for root in self.tracer.find_roots(next_value)
            ]
        if self.awaits_exit:
            back_edges.append(DependenceEdge(block.last, self.start, 1))

        end_segments_at_inline_reads(problem, back_edges)
        index = problem.index
        weighted_edges = [
            (k, target, w) for k, row in enumerate(problem.edges) for (target, _), w in row.items()
        ]
        weighted_edges += [
            (index[edge.source], index[edge.target], edge.strict * _get_segment_latency(edge.source))
            for edge in back_edges
        ]
        component_of = label_strong_components(
            len(index), [weighted_edge[:2] for weighted_edge in weighted_edges]
        )
        multi_segment_components = {
            component_of[u]
            for u, v, weight in weighted_edges
            if weight and component_of[u] == component_of[v]
        }
        unsatisfied_edges = []
        for edge in back_edges:
            if (
                component_of[index[edge.source]]
                == component_of[index[edge.target]]
                in multi_segment_components
            ):
                unsatisfied_edges.append(edge)
            else:
                problem.add_constraint(
                    edge.source, edge.target, edge.strict * _get_segment_latency(edge.source)
                )
        for op in self.ops:
            if op.opcode is Opcode.RESULT:  # it stays with its loop
                problem.add_constraint(op, op.operands[0], -1)
        return unsatisfied_edges

    def assign_segments(self) -> dict[Op, int]:
        problem, unsatisfied_edges = self.problem, self._add_constraints()
        steps = problem.solve_asap()
        if not self.block.holds_values:
            users: dict[Op, list[tuple[Op, int, int]]] = defaultdict(list)
            for op, reads in self.reads.items():
                for root, bits in reads.items():
                    users[root].append((op, 0, bits))
            for phi, (_, next_value) in self.carried.items():
                for root, bits in self.tracer.find_roots(next_value).items():
                    users[root].append((phi, 0, bits))
            for root, uses in users.items():
                problem.add_bit_lifetimes(self._get_source_node(root), self._get_result_latency(root), uses)
            for edge in unsatisfied_edges:
                cost = _IN_FLIGHT_LIMIT_COST / edge.distance / (10 if edge.aliases else 1)
                problem.add_lifetime(
                    edge.target, 0, cost, [(edge.source, edge.strict * _get_segment_latency(edge.source))]
                )
            steps = problem.minimize_lifetimes(steps, fixed=[self.end])
        return dict(zip(problem.nodes, steps, strict=True))

    def build_segments(self) -> None:
        block, segment_index = self.block, self.assign_segments()
        segments = block.segments = [Segment() for _ in range(segment_index[self.end] + 1)]
        reads: list[Bits] = [{} for _ in segments]
        limits: list[InFlightLimit] = []
        for op in [*self.ops, self.end]:
            merge_bits(reads[segment_index[op]], self.reads[op])
            segment = segments[segment_index[op]]
            if op in self.carried:
                sources = self.tracer.find_roots(self.carried[op][1])
                written = max(
                    [
                        segment_index[op],
                        *(
                            segment_index[self._get_source_node(root)] + self._get_result_latency(root)
                            for root in sources
                        ),
                    ]
                )
                merge_bits(reads[written], sources)
                (segment.feedback_inputs if written > segment_index[op] else segment.phis).append(op)
                if written > segment_index[op]:
                    segments[written].feedback_outputs.append(op)
                    kind, line = self._find_awaited_operation(segment_index, segment_index[op], written)
                    cause: Dependence = (
                        InnerLoopRecurrence(op.name, line)
                        if kind == "inner loop"
                        else ResponseRecurrence(op.name, kind, line)
                    )
                    limits.append(InFlightLimit(2 * segment_index[op], 2 * written + 1, 1, None, cause))
            elif has_variable_latency(op):
                segment.variable_latency_ops.append(op)
                merge_bits(
                    reads[segment_index[op] + 1], self.tracer.find_roots(op.predicate)
                )  # whether to expect a response
            elif op.opcode not in (Opcode.RESULT, Opcode.END, Opcode.FENCE):
                segment.ops.append(op)

        live: Bits = {}
        for k in reversed(range(1, len(segments))):
            merge_bits(live, reads[k])
            live = {
                root: bits
                for root, bits in live.items()
                if segment_index.get(root, 0) + self._get_result_latency(root) < k
            }
            segments[k - 1].live_out = {} if block.holds_values else dict(live)

        if self.awaits_exit and segment_index[block.last]:
            cause = ExitDependence(*self._find_awaited_operation(segment_index, 0, segment_index[block.last]))
            limits.append(InFlightLimit(0, 2 * segment_index[block.last] + 1, 1, None, cause))
        for edge in self.edges:
            acquire, started = segment_index[edge.target], segment_index[edge.source]
            if edge.distance and started + edge.strict * _get_segment_latency(edge.source) > acquire:
                points = (
                    2 * acquire + has_variable_latency(edge.target),
                    2 * started + 1 + has_variable_latency(edge.source),
                )
                assert edge.cause
                limits.append(InFlightLimit(*points, edge.distance, edge.aliases, edge.cause))
        block.in_flight_limits = _remove_redundant_limits(limits)

    def _find_awaited_operation(
        self, segment_index: dict[Op, int], first: int, last: int
    ) -> tuple[OperationKind, int]:
        """Return the kind and the line of a variable-latency operation between two segments."""
        awaited_ops = (op for op in self.ops if _get_segment_latency(op) or op.is_inline_read)
        op = next(op for op in awaited_ops if first <= segment_index[op] < last)
        if op.opcode in MEMORY or op.opcode is Opcode.WAIT:
            return "global access", op.location.line
        if op.opcode is Opcode.RTL_CALL:
            return "library call", op.location.line
        return "channel call" if op.opcode in CHANNEL else "inner loop", op.location.line


def collect_end_reads(block: Block, tracer: WiringTracer) -> Bits:
    """Return the values that are live at the end of the last segment."""
    if block.loop is None:
        return {}
    reads = merge_bits(tracer.find_roots(*block.loop.outputs), {block.last: 1})
    if block.mode is Mode.INTERLEAVED:
        merge_bits(merge_bits(reads, tracer.find_roots(*block.loop.next_values, block.tag)), block.invariant)
    elif block.mode is Mode.SEQUENTIAL:
        merge_bits(reads, tracer.find_roots(*block.loop.next_values))
    return reads


def _remove_redundant_limits(limits: list[InFlightLimit]) -> list[InFlightLimit]:
    """Merge `limits` over the same segments, and remove those that a wider or tighter one implies."""
    merged: dict[tuple[int, int, int, bool], InFlightLimit] = {}
    for limit in limits:
        key = (limit.acquire, limit.release, limit.distance, limit.aliases is None)
        first = merged.setdefault(key, limit)
        aliases: Aliases | None = first.aliases and limit.aliases and first.aliases | limit.aliases
        merged[key] = InFlightLimit(*key[:3], aliases, first.cause)

    def subsumes_limit(a: InFlightLimit, b: InFlightLimit) -> bool:
        wider = a.acquire <= b.acquire and a.release >= b.release and a.distance <= b.distance
        return (
            a is not b and wider and (a.aliases is None or (b.aliases is not None and b.aliases <= a.aliases))
        )

    return [
        limit
        for limit in merged.values()
        if not any(subsumes_limit(other, limit) for other in merged.values())
    ]


def partition_into_segments(
    block: Block, body: Sequence[Op], edges: Sequence[DependenceEdge], tracer: WiringTracer
) -> None:
    """Set the segments and in-flight limits of `block`. Minimize the segment count, then FIFO widths."""
    _SegmentPartitioner(block, body, edges, tracer).build_segments()
