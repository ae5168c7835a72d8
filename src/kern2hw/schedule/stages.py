"""Modulo scheduling of one segment at the minimum II, with operation chaining up to the clock period."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import count
from math import inf

from kern2hw.analysis.dataflow import find_reachable
from kern2hw.ecp5 import delays
from kern2hw.ecp5.delays import Timing
from kern2hw.ir.attributes import MemoryObject
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import MASK_INDEX, VALUE_INDEX, Loop, Op
from kern2hw.schedule.blocks import (
    Bits,
    Block,
    MemoryPlan,
    Mode,
    RamPort,
    RegisterProblem,
    Segment,
    SharedOperator,
    get_routine,
)
from kern2hw.schedule.bottlenecks import (
    ArrayRecurrence,
    Bottleneck,
    ExitRecurrence,
    OperatorSharing,
    PortConflict,
    RegisterRecurrence,
    RegisterSharing,
)
from kern2hw.schedule.caches import CACHE_LATENCY
from kern2hw.schedule.datapath import estimate_segment_lut4
from kern2hw.schedule.dependence_graph import DependenceEdge
from kern2hw.schedule.inline_reads import order_inline_reads
from kern2hw.schedule.long_wires import LongWires, find_long_wires, set_registered_loads
from kern2hw.schedule.loop_results import can_reserve_results
from kern2hw.schedule.segments import collect_end_reads
from kern2hw.schedule.solver import DifferenceConstraints, PositiveCycleError
from kern2hw.schedule.values import WiringTracer, is_ram_access, merge_bits

_UNLIMITED_II = 1 << 20
_MAX_OPS_FOR_RETRIES, _MIN_ROUNDS = (
    32,
    3,
)  # with more time-multiplexed operations, a higher II is tried sooner
_MAX_LENGTH_RATIO = 1.5  # segment length that consecutive binding may cost, for shorter wires
_STALL_LUT4_PER_STATE_BIT = 3  # wide state is spread among the operators that produce or consume it
_MIN_DEEP_STAGES = 12
_MAX_BYPASSED_DELAY = 1.4  # nanoseconds of logic after a load: one multiplexer
_MAX_BYPASSED_II = 3  # a longer recurrence gains too little from `_find_delayed_phis`

type Operator = tuple[SharedOperator, int]  # (operator type, instance index)
type Resource = RamPort | SharedOperator | Operator
type ResourceUses = Mapping[Op, Sequence[Resource]]


class _ModuloScheduler:
    def __init__(
        self,
        block: Block,
        segment: Segment,
        tracer: WiringTracer,
        memories: Mapping[MemoryObject, MemoryPlan],
        budget: float,
        long_wires: LongWires,
        early_phis: Container[Op],
    ) -> None:
        self.block, self.segment, self.tracer = block, segment, tracer
        self.memories, self.budget = memories, budget
        self.start, self.end = Op(Opcode.START, (), 0), Op(Opcode.END, (), 0)
        self.writes = {phi: Op(Opcode.WRITE, (), 0, None, phi.location) for phi in segment.phis}
        # A cached access reads its predicate and its data `CACHE_LATENCY` stages after its address.
        self.late_reads = {
            op: Op(Opcode.WRITE, (), 0) for op in segment.ops if op.opcode in MEMORY and op.target.is_cached
        }
        self.problem = DifferenceConstraints(
            [
                self.start,
                *segment.phis,
                *segment.feedback_inputs,
                *segment.ops,
                *self.writes.values(),
                *self.late_reads.values(),
                self.end,
            ]
        )
        self.timings: dict[Op, Timing] = {self.start: Timing(0.0)}
        self.path_delays: dict[Op, dict[Op, float]] = {self.start: {}}  # from each predecessor's output
        self.users: dict[Op, list[tuple[Op, int, int]]] = defaultdict(list)
        self.ports = {op: memories[op.target].get_ports(op) for op in segment.ops if is_ram_access(op)}
        self.shared = [op for op in segment.ops if op.opcode is Opcode.SHARED]
        self.long_wires, self.early_phis = long_wires, early_phis
        self._add_nodes()

    def _get_source_node(self, root: Op) -> Op:
        return root if root in self.problem.index else self.start

    def _add_node(self, node: Op, timing: Timing, reads: Bits, registered: Bits | None = None) -> None:
        """Add `node` and its chaining constraints. `registered` operands must be register outputs."""
        problem = self.problem
        self.timings[node] = timing
        problem.add_constraint(self.start, node)
        path_delays: dict[Op, float] = {}
        for root, bits in reads.items():
            source = self._get_source_node(root)
            self.users[root].append((node, 0, bits))
            needs_register = bool(
                registered and root in registered and (self.path_delays[source] or source is self.start)
            )
            problem.add_constraint(source, node, self.timings[source].latency + needs_register)
            for predecessor, delay in self.path_delays[source].items():
                path_delays[predecessor] = max(path_delays.get(predecessor, 0.0), delay + timing.input_delay)
        for predecessor in [predecessor for predecessor, delay in path_delays.items() if delay > self.budget]:
            problem.add_constraint(predecessor, node, self.timings[predecessor].latency + 1)
            del path_delays[predecessor]
        output_delay = timing.output_delay if timing.latency else timing.input_delay
        self.path_delays[node] = ({} if timing.latency else path_delays) | (
            {node: output_delay} if output_delay else {}
        )
        if node is not self.end:
            problem.add_constraint(node, self.end, timing.latency)

    def _add_nodes(self) -> None:
        block, segment, tracer, problem = self.block, self.segment, self.tracer, self.problem
        loop = block.loop
        carried = (
            dict(zip(loop.phis, zip(loop.inits, loop.next_values, strict=True), strict=True)) if loop else {}
        )
        bypassed = _find_pointer_chasing_phis(segment, carried, tracer)
        bypassed |= {phi: delays.CACHE_BYPASS for phi in segment.phis if phi in self.early_phis}
        for phi in segment.phis:
            self._add_node(phi, Timing(bypassed.get(phi, 0.0)), {})
            problem.add_constraint(
                self.start, phi, 1
            )  # its register loads the initial value one stage earlier
            for root, bits in merge_bits(tracer.find_roots(carried[phi][0]), {block.first: 1}).items():
                self.users[root].append((phi, -1, bits))
        for phi in segment.feedback_inputs:
            self._add_node(
                phi,
                Timing(delays.LUT + 0.5),
                merge_bits(tracer.find_roots(carried[phi][0]), {block.first: 1}),
            )
        for op in segment.ops:
            if is_ram_access(op):
                self._add_access(op)
            elif op.is_inline_read:  # its predicate drives the stall signal
                reads = tracer.find_roots(op.predicate)
                self._add_node(op, delays.INLINE_READ, reads, reads)
                problem.add_constraint(self.start, op, 1)
            elif op.opcode is Opcode.SHARED:
                # Operations that read an operand from the same register share one multiplexer input.
                reads = tracer.find_roots(*op.operands)
                registered_reads = {
                    r: bits for r, bits in reads.items() if r.opcode is not Opcode.SHARED and r.width > 1
                }
                self._add_node(
                    op,
                    delays.estimate_shared_timing(get_routine(op).latency, block.sharing_factor),
                    reads,
                    registered_reads,
                )
                problem.add_constraint(self.start, op, 1)
            else:
                timing = delays.estimate_logic_timing(op)
                self._add_node(
                    op, timing, tracer.find_roots(*op.operands), self.long_wires.broadcasts.get(op)
                )
                if op.opcode in EFFECTS:
                    problem.add_constraint(self.start, op, 1)
        for phi, write in self.writes.items():
            init, next_value = carried[phi]
            self._add_node(
                write, Timing(0.0 if init.opcode is Opcode.CONST else 0.8), tracer.find_roots(next_value)
            )
            problem.add_constraint(phi, write)
            if (recurrence := block.conditional_recurrence) and phi in recurrence.phis:
                problem.add_constraint(phi, write, 2)  # a write one stage after the read would be bypassed
                problem.add_constraint(write, phi, 2 - recurrence.ii, 1)
            else:
                problem.add_constraint(write, phi, int(phi not in bypassed), 1)

        reads = dict(segment.live_out)
        for op in segment.variable_latency_ops:
            merge_bits(reads, tracer.find_reads(op))
        merge_bits(reads, tracer.find_roots(*(carried[phi][1] for phi in segment.feedback_outputs)))
        if segment is block.segments[-1]:
            merge_bits(reads, collect_end_reads(block, tracer))
        distances = tracer.find_roots(*(op.operands[-1] for op in segment.ops if op.opcode is Opcode.WAIT))
        self.live_out = merge_bits(reads, distances)
        self._add_node(self.end, Timing(delays.LUT + 0.3), reads, distances)
        for (
            op
        ) in segment.variable_latency_ops:  # a predicate drives the handshake, and a count is compared with 1
            control_values = [
                op.predicate,
                *([op.trip_count] if isinstance(op, Loop) and op.trip_count else []),
            ]
            self._require_slack(tracer.find_roots(*control_values), 3 * delays.LUT)
            if op.opcode in MEMORY and op.access.unaligned:  # it compares its address with the previous one
                self._require_slack(
                    tracer.find_roots(
                        op.address, op.operands[MASK_INDEX if op.opcode is Opcode.STORE else VALUE_INDEX]
                    ),
                    5 * delays.LUT,
                )

    def _require_slack(self, reads: Bits, slack: float) -> None:
        for root in reads:
            for predecessor, delay in self.path_delays[self._get_source_node(root)].items():
                if delay + slack > self.budget:
                    self.problem.add_constraint(predecessor, self.end, self.timings[predecessor].latency + 1)

    def _add_access(self, op: Op) -> None:
        memory = self.memories[op.target]
        op_ports = set(self.ports[op])
        port_access_count = (
            sum(not op_ports.isdisjoint(memory.get_ports(other)) for other in memory.banks)
            if len(memory.banks) < 64
            else 4
        )
        if op in self.late_reads:
            self._add_cached_access(op, port_access_count)
            return
        contended = op in memory.contended
        reads = self.tracer.find_roots(*op.operands[0 if contended or op.opcode is Opcode.STORE else 1 :])
        timing = delays.estimate_ram_timing(
            op.opcode,
            memory.storage,
            len(memory.banks[op]),
            port_access_count,
            contended=contended,
            buffered=memory.is_buffered(op),
        )
        registered = self.tracer.find_roots(op.predicate) if contended else None
        if op in memory.registered_loads:
            timing = timing._replace(output_delay=max(timing.output_delay, delays.DISTANT_RAM_OUTPUT))
        self._add_node(op, timing, reads, reads if op in self.long_wires.accesses else registered)
        self.problem.add_constraint(self.start, op, 1)

    def _add_cached_access(self, op: Op, port_access_count: int) -> None:
        late_read, find_roots = self.late_reads[op], self.tracer.find_roots
        timing, late_timing = delays.estimate_cache_timing(port_access_count, CACHE_LATENCY)
        self._add_node(op, timing, find_roots(op.address))
        late_operands = find_roots(op.predicate, *op.operands[VALUE_INDEX:])
        self._add_node(late_read, late_timing, late_operands, find_roots(op.predicate))
        self.problem.add_constraint(op, late_read, CACHE_LATENCY)
        self.problem.add_constraint(late_read, op, -CACHE_LATENCY)
        self.problem.add_constraint(self.start, op, 1)

    def _get_dependence_latency(self, source: Op, target: Op) -> int:
        """A cached store takes effect in its late stage, which only another store can wait for."""
        is_late = source in self.late_reads and source.opcode is Opcode.STORE
        follows_late = (
            target in self.late_reads and target.opcode is Opcode.STORE and not source.access.flushes
        )
        if source in self.late_reads and target not in self.late_reads:
            return 1 + CACHE_LATENCY
        return 1 + CACHE_LATENCY * (is_late and not follows_late)

    def add_dependences(self, edges: Sequence[DependenceEdge]) -> None:
        block, problem = self.block, self.problem
        order_inline_reads(problem, edges, self.end)
        for dependence in edges:
            if dependence.source in self.ports and dependence.target in self.ports:
                latency = self._get_dependence_latency(dependence.source, dependence.target)
                problem.add_constraint(dependence.source, dependence.target, latency, dependence.distance)
        if block.mode is Mode.PIPELINED and block.last in problem.index and self.segment is block.segments[0]:
            # Later iterations start speculatively, and must be squashed before they have any effect.
            assert block.loop
            no_speculation = block.loop.info.speculated_iterations == 0 or any(
                limit.acquire == 0 for limit in block.in_flight_limits
            )
            irreversible = EFFECTS - {Opcode.LOAD, Opcode.CHANNEL_BACKLOG}
            effects = [op for op in self.segment.ops if op.opcode in irreversible]
            for op in [self.start] if no_speculation else effects:
                problem.add_constraint(block.last, self.late_reads.get(op, op), 2, 1)

    def _resolve_resource_conflicts(
        self, resource_uses: ResourceUses, supply: Mapping[Resource, int], ii: int, failure_count: int
    ) -> list[int] | None:
        """Delay operations until no modulo slot exceeds `supply`. Return the steps, or None on failure.

        Each earlier failure doubles the rounds of a large segment, since no II may suffice with few.
        """
        problem, round_count = self.problem, 2 * len(resource_uses) + 2
        if len(resource_uses) >= _MAX_OPS_FOR_RETRIES:
            round_count = min(round_count, _MIN_ROUNDS << failure_count)
        steps = problem.solve_asap(ii)
        for _ in range(round_count):
            reservations: Counter[tuple[Resource, int]] = Counter()
            previous_steps = list(steps)
            for k, node in enumerate(problem.nodes if resource_uses else ()):
                resources, first = resource_uses.get(node, ()), steps[k]
                while any(
                    reservations[resource, steps[k] % ii] >= supply.get(resource, 1) for resource in resources
                ):
                    steps[k] += 1
                    if steps[k] >= first + ii:
                        return None
                reservations.update((resource, steps[k] % ii) for resource in resources)
                for (target, distance), weight in problem.edges[k].items():
                    if target > k:
                        steps[target] = max(steps[target], steps[k] + weight - distance * ii)
            if steps == previous_steps:
                return steps
            steps = problem.solve_asap(ii, steps)
            if steps[0]:
                return None
        return None

    def solve_schedule(self, min_ii: int) -> None:
        segment, problem, holds_values = self.segment, self.problem, self.block.holds_values
        resource_uses: ResourceUses = {**self.ports, **{op: [get_routine(op)] for op in self.shared}}
        demand: Counter[Resource] = Counter(
            resource for resources in resource_uses.values() for resource in resources
        )
        sharing_factor = _UNLIMITED_II if holds_values else self.block.sharing_factor
        supply: dict[Resource, int] = {
            get_routine(op): -(-demand[get_routine(op)] // sharing_factor) for op in self.shared
        }
        pressure = {resource: -(-uses // supply.get(resource, 1)) for resource, uses in demand.items()}
        resource_uses = {
            op: resources
            for op, resources in resource_uses.items()
            if any(pressure[resource] > 1 for resource in resources)
        }
        ii = max([min_ii, *pressure.values()])
        if ii > min_ii:
            # Of equal ports, name the write port, since replicas cannot relieve it.
            busiest = max(pressure, key=lambda r: (pressure[r], isinstance(r, RamPort) and r.replica is None))
            segment.ii_bottleneck = _create_resource_bottleneck(
                busiest, demand[busiest], supply.get(busiest, 1)
            )
        ii, failure_count = _UNLIMITED_II if holds_values else ii, 0
        while True:
            try:
                steps = self._resolve_resource_conflicts(resource_uses, supply, ii, failure_count)
            except PositiveCycleError as cycle:
                recurrence_ii = -(-sum(e.weight for e in cycle.edges) // sum(e.distance for e in cycle.edges))
                ii, segment.is_recurrence_bound = max(recurrence_ii, ii + 1), True
                segment.ii_bottleneck = _create_recurrence_bottleneck(
                    [problem.nodes[edge.source] for edge in cycle.edges], recurrence_ii
                )
                continue
            if steps:
                break
            ii, failure_count = ii + 1 + ii // 8, failure_count + 1
            assert ii < _UNLIMITED_II << 8, "no II resolves the resource conflicts"
        operators = self._bind_by_slot(steps, ii, resource_uses)
        if resource_uses and max(supply.values(), default=0) > 1:
            consecutive_binding = self._bind_consecutively(supply, demand)
            consecutive_steps = self._resolve_resource_conflicts(
                {**resource_uses, **{op: [name] for op, name in consecutive_binding.items()}},
                {},
                ii,
                failure_count,
            )
            if consecutive_steps and consecutive_steps[-1] <= _MAX_LENGTH_RATIO * steps[-1] + ii:
                steps, operators = consecutive_steps, consecutive_binding
        self.steps, self.fixed_ops = steps, [*resource_uses, *self.shared]
        segment.ii, segment.aligned = (1, False) if holds_values else (ii, bool(resource_uses))
        segment.length = steps[-1]
        segment.set_stages(dict(zip(problem.nodes, steps, strict=True)), self.writes)
        users: dict[Operator, list[Op]] = defaultdict(list)
        for op, operator in operators.items():
            users[operator].append(op)
        segment.operators = list(users.values())

    def _bind_by_slot(
        self, steps: Sequence[int], ii: int, multiplexed_ops: ResourceUses
    ) -> dict[Op, Operator]:
        """Bind the nth operation of each modulo slot to the nth operator of its type."""
        seen: dict[tuple[SharedOperator, int], Iterator[int]] = defaultdict(count)
        slots = {op: steps[self.problem.index[op]] % ii if op in multiplexed_ops else 0 for op in self.shared}
        return {op: (get_routine(op), next(seen[get_routine(op), slot])) for op, slot in slots.items()}

    def _bind_consecutively(
        self, supply: Mapping[Resource, int], demand: Counter[Resource]
    ) -> dict[Op, Operator]:
        """Bind consecutive operations to one operator, which then has few neighbors and routes easily."""
        seen: dict[SharedOperator, Iterator[int]] = defaultdict(count)
        return {
            op: (
                get_routine(op),
                next(seen[get_routine(op)]) * supply[get_routine(op)] // demand[get_routine(op)],
            )
            for op in self.shared
        }

    def create_register_problem(self) -> RegisterProblem:
        sources = ((self._get_source_node(root), uses) for root, uses in self.users.items())
        values = [(source, self.timings[source].latency, uses) for source, uses in sources]
        return RegisterProblem(self.problem, self.steps, [self.end, *self.fixed_ops], self.writes, values)


def _find_pointer_chasing_phis(
    segment: Segment, carried: Mapping[Op, tuple[Op, Op]], tracer: WiringTracer
) -> dict[Op, float]:
    """Return the phis that take a cached load's result and give its next address, with their delays.

    The result passes at most a few gates, and bypasses the phi's register. So the recurrence is no longer
    than the load.
    """
    loads = {op for op in segment.ops if op.opcode is Opcode.LOAD and op.target.is_cached}
    if not loads:
        return {}
    inputs, logic_delays = {op: tracer.find_roots(*op.operands) for op in segment.ops}, dict[Op, float]()
    for op in (op for op in segment.ops if op not in loads):
        timing = delays.estimate_logic_timing(op)
        is_slow = timing.latency or op.opcode in EFFECTS or op.opcode is Opcode.SHARED
        logic_delays[op] = (
            inf
            if is_slow
            else timing.input_delay + max((logic_delays.get(r, 0) for r in inputs[op]), default=0)
        )
    roots = {phi: tracer.find_roots(carried[phi][1]) for phi in segment.phis}
    return {
        phi: delays.CACHE_BYPASS + delay
        for phi in segment.phis
        if (delay := max((logic_delays.get(root, 0) for root in roots[phi]), default=0))
        <= _MAX_BYPASSED_DELAY
        and phi in find_reachable(inputs, loads & find_reachable(inputs, roots[phi]))
    }


def _find_delayed_phis(block: Block, segment: Segment, tracer: WiringTracer) -> set[Op]:
    """Return the phis on a recurrence that hold a value for its second iteration, as forwarded stores do.

    With a bypass from the first register, such a phi and older copies can be read a stage earlier.
    """
    assert block.loop
    next_values = dict(zip(block.loop.phis, block.loop.next_values, strict=True))
    inputs = {phi: tracer.find_roots(next_values[phi]) for phi in segment.phis}
    copies = {phi for phi, roots in inputs.items() if roots and roots.keys() <= inputs.keys()}
    inputs |= {op: tracer.find_roots(*op.operands) for op in segment.ops} if copies else {}
    return {
        phi for phi in copies if copies.isdisjoint(inputs[phi]) and phi in find_reachable(inputs, inputs[phi])
    }


def _create_resource_bottleneck(resource: Resource, demand: int, supply: int) -> Bottleneck:
    if isinstance(resource, SharedOperator):
        return OperatorSharing(resource.name, demand, supply)
    assert isinstance(resource, RamPort)
    return PortConflict(resource.object.name, resource.replica is None, demand)


def _create_recurrence_bottleneck(cycle: Sequence[Op], cycles: int) -> Bottleneck:
    lines = tuple(sorted({op.location.line for op in cycle if op.operands and op.location.line}))
    if any(op.opcode is Opcode.START for op in cycle):
        return ExitRecurrence(lines)
    accesses = [op for op in cycle if is_ram_access(op)]
    if arrays := [op.target.name for op in accesses if op.opcode is Opcode.STORE]:
        return ArrayRecurrence(arrays[0], cycles, lines)
    variable = next((op.name for op in cycle if op.opcode is Opcode.PHI and op.name), "")
    return RegisterRecurrence(variable, cycles, lines)


def _exceeds_stall_range(segment: Segment, clock_mhz: float) -> bool:
    """Return whether `segment` is too large for a stall signal to cross it in one cycle."""
    datapath_lut4 = estimate_segment_lut4(segment) if segment.length > 1 else 0
    state_lut4 = _STALL_LUT4_PER_STATE_BIT * sum(phi.width for phi in segment.phis)
    return max(datapath_lut4, state_lut4) > max(delays.compute_max_stall_lut4(clock_mhz), 0)


def _can_skid(block: Block, segment: Segment) -> bool:
    """The tail of a ring has no use for a skid buffer if it never stalls, or if it feeds itself."""
    is_ring_tail = block.mode is Mode.INTERLEAVED and segment is block.segments[-1]
    return not (is_ring_tail and (block.reorder_depth or segment is block.segments[0]))


def schedule_stages(
    block: Block,
    edges: Sequence[DependenceEdge],
    tracer: WiringTracer,
    memories: Mapping[MemoryObject, MemoryPlan],
    clock_mhz: float,
) -> None:
    """Set the stages, the length and the II of each segment of `block`."""
    min_ii = (block.loop and block.loop.info.ii) or 1

    def schedule_segment(
        segment: Segment, long_wires: LongWires, *, tight: bool, ii: int = 1, early_phis: Container[Op] = ()
    ) -> _ModuloScheduler:
        segment.ii_bottleneck, segment.is_recurrence_bound = None, False
        set_registered_loads(segment, memories, long_wires)
        budget = delays.compute_stage_budget(clock_mhz, tight=tight)
        scheduler = _ModuloScheduler(block, segment, tracer, memories, budget, long_wires, early_phis)
        scheduler.add_dependences(edges)
        scheduler.solve_schedule(max(ii, min_ii if segment is block.segments[0] else 1))
        return scheduler

    for segment in block.segments:
        is_contended = any(
            op in memories[op.target].contended or op.target.is_cached
            for op in segment.ops
            if is_ram_access(op)
        )
        is_contended |= any(op.is_inline_read for op in segment.ops)
        is_contended |= any(op.opcode is Opcode.SHARED and get_routine(op).is_pooled for op in segment.ops)
        may_be_stall_free = not is_contended and can_reserve_results(block)
        long_wires = find_long_wires(segment, edges, tracer, memories, may_be_stall_free=may_be_stall_free)
        scheduler = schedule_segment(segment, long_wires, tight=False)
        if long_wires.is_array and not can_reserve_results(block):  # a ring whose II is above 1
            long_wires = find_long_wires(segment, edges, tracer, memories, may_be_stall_free=False)
            scheduler = schedule_segment(segment, long_wires, tight=False)
        if segment.is_recurrence_bound:  # give up slack, but only for a lower II
            choices = [(long_wires, False), (long_wires, True)]
            choices += [(LongWires(), False), (LongWires(), True)] * (long_wires != LongWires())
            intervals = [segment.ii]
            for long_wires, tight in choices[1:]:
                scheduler = schedule_segment(segment, long_wires, tight=tight)
                intervals.append(segment.ii)
            if (best := intervals.index(min(intervals))) != len(choices) - 1:
                long_wires, tight = choices[best]
                scheduler = schedule_segment(segment, long_wires, tight=tight)
            long_wires, tight = choices[best]
            is_short = segment.is_recurrence_bound and segment.ii <= _MAX_BYPASSED_II
            if is_short and (phis := _find_delayed_phis(block, segment, tracer)):
                for is_tight, early_phis in ((False, phis), (True, phis), (tight, set())):
                    scheduler = schedule_segment(segment, long_wires, tight=is_tight, early_phis=early_phis)
                    if segment.ii < intervals[best]:
                        break
        if block.holds_values:
            continue
        if segment.length >= _MIN_DEEP_STAGES and segment.ii < block.min_deep_ii:
            long_wires = find_long_wires(segment, edges, tracer, memories, may_be_stall_free=False)
            scheduler = schedule_segment(segment, long_wires, tight=False, ii=block.min_deep_ii)
            segment.ii_bottleneck = segment.ii_bottleneck or RegisterSharing(segment.ii)
        segment.register_problem = scheduler.create_register_problem()
        if long_wires.is_array or _exceeds_stall_range(segment, clock_mhz):
            block.reserves_results = can_reserve_results(block)
            segment.is_stall_free = block.reserves_results and not is_contended
            if not block.reserves_results and _can_skid(block, segment):
                segment.skid = scheduler.live_out
