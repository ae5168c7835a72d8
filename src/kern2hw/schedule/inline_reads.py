"""Constraints for inline channel reads, which stall their whole segment while they wait.

A segment must drain whether or not more items arrive. So an iteration leaves it before the next one reaches
a read, and the segment holds little more than the recurrence through its reads.
"""

from collections import defaultdict
from collections.abc import Sequence

from kern2hw.analysis.dataflow import find_reachable
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.schedule.dependence_graph import DependenceEdge
from kern2hw.schedule.solver import DifferenceConstraints
from kern2hw.schedule.values import has_variable_latency


def end_segments_at_inline_reads(
    problem: DifferenceConstraints[Op], back_edges: Sequence[DependenceEdge]
) -> None:
    """Move the operations that follow an inline read, and that no such read waits for, to a later segment."""
    if not (reads := [op for op in problem.nodes if op.is_inline_read]):
        return
    predecessors: dict[Op, list[Op]] = defaultdict(list)
    rows = zip(problem.nodes, problem.edges, strict=True)
    successors = {op: [problem.nodes[k] for k, _ in row] for op, row in rows}
    edges = [(source, target) for source, targets in successors.items() for target in targets]
    for source, target in [*edges, *(edge[:2] for edge in back_edges)]:
        predecessors[target].append(source)
    critical_ops = find_reachable(predecessors, reads)
    for phi in (op for op in problem.nodes if op.opcode is Opcode.PHI and op not in critical_ops):
        if critical_ops.issuperset(predecessors[phi]):  # its register is a shorter path than the FIFO
            problem.add_constraint(phi, reads[0])
    for read in reads:
        followers = find_reachable(successors, [read]) - critical_ops
        for op in problem.nodes[:-1]:  # the last node is the end of the block
            if op in followers and not has_variable_latency(op):
                problem.add_constraint(read, op, 1)


def order_inline_reads(problem: DifferenceConstraints[Op], edges: Sequence[DependenceEdge], end: Op) -> None:
    """Add the constraints of inline reads to the stage `problem` of a segment."""
    for read in (op for op in problem.nodes if op.is_inline_read):
        problem.add_constraint(end, read, 1, 1)
    for source, target, distance, *_ in edges:
        if (
            (source.is_inline_read or target.is_inline_read)
            and source in problem.index
            and target in problem.index
        ):
            is_same_channel = source.opcode is target.opcode and source.channel_call == target.channel_call
            problem.add_constraint(source, target, int(is_same_channel), distance)
