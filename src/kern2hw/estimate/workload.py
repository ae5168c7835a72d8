"""The trip counts of a kernel's loops at one launch, as formulas in its arguments and sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, inf, prod

from kern2hw.analysis.predicates import list_conjuncts
from kern2hw.analysis.trip_count import (
    ASSUMED_INNER_TRIPS,
    ASSUMED_OUTER_TRIPS,
    compute_max_trip_count,
    estimate_entry_share,
    find_exit_test,
)
from kern2hw.estimate.formula import replace_value
from kern2hw.estimate.launch_values import (
    MAX_STEPPED_ITERATIONS,
    Axis,
    Iteration,
    LaunchShape,
    LaunchValues,
    has_id_counters,
)
from kern2hw.ir.attributes import LoopRole
from kern2hw.ir.opcodes import CHANNEL, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.semantics import make_mask, to_signed
from kern2hw.schedule.blocks import KernelPlan

_MAX_NEGLIGIBLE_TRIPS = 16  # of an outermost loop, such as one that adds up partial sums
_SAMPLE_POINTS = (0.2113, 0.7887)  # Gauss-Legendre quadrature, which is exact for cubic polynomials

type Samples = list[tuple[float, list[Invocation]]]  # (iterations, the inner loops that each of them enters)


@dataclass(eq=False)
class Invocation:
    """One run of `loop`."""

    loop: Loop
    trips: float
    samples: Samples
    extents: dict[Axis, float]  # innermost first; their product is `trips`
    is_stepped: bool = False  # its counter is not affine, so each iteration has its own sample
    share: float = 1  # of the outer iterations that are guessed to enter it; `trips` includes this factor


def is_tile_loop(loop: Loop) -> bool:
    return loop.info.role not in (None, LoopRole.PRECONDITIONS, LoopRole.FALLBACK)


class Workload:
    """The invocations of the outermost loops in a launch that meets its preconditions."""

    def __init__(self, plan: KernelPlan, shape: LaunchShape) -> None:
        kernel, nests = plan.context.unflattened_kernel, plan.context.nests
        assert kernel and nests
        self.launch = launch = LaunchValues(kernel, shape)
        self._source_counts = {
            op.info.id: op.trip_count for op in walk_ops(nests.kernel.body) if isinstance(op, Loop)
        }
        self.data_dependent_loops: dict[Loop, None] = {}
        self.invocations = list(self._iter_invocations(launch.kernel.body, Iteration(launch, {})))

    def _iter_invocations(self, body: Sequence[Op], outer: Iteration) -> Iterator[Invocation]:
        for loop in (op for op in body if isinstance(op, Loop) and op.info.role is not LoopRole.FALLBACK):
            if (is_entered := outer.evaluate(loop.predicate)) and not is_entered.bits:
                continue
            if is_tile_loop(loop):  # `estimate/tiling.py` models it from the source's trip counts
                yield Invocation(loop, 1, [], {})
                continue
            extents: dict[Axis, float] = {}
            is_guessed = is_entered is None and body is not self.launch.kernel.body
            share = estimate_entry_share(loop) if is_guessed and not has_id_counters(loop) else 1
            if not has_id_counters(loop):
                extents[loop] = self._count_trips(loop, outer) * share
            else:
                extents.update(self.launch.list_counters(loop).items())
                count = self._count_trips(loop, outer) if loop.trip_count else None
                if count and count != prod(extents.values()):  # a guard became the loop's bound
                    extents = {next(iter(extents)): count}
            samples = self._sample_iterations(loop, outer, extents)
            yield Invocation(
                loop, prod(extents.values()), samples, extents, len(samples) > 1 + len(_SAMPLE_POINTS), share
            )

    def _sample_iterations(self, loop: Loop, outer: Iteration, extents: dict[Axis, float]) -> Samples:
        """Use one sample if all iterations are alike. The first is often special, as under `if (id == 0)`."""

        def list_invocations(indexes: dict[Axis, float]) -> list[Invocation]:
            return list(self._iter_invocations(loop.body, outer.copy_with_indexes(indexes)))

        trips = prod(extents.values())
        self.launch.read_axes -= extents.keys()
        first = list_invocations({})
        if trips <= 1 or self.launch.read_axes.isdisjoint(extents):
            return [(trips, first)]
        if loop in extents and not loop.trip_count and trips < MAX_STEPPED_ITERATIONS:
            count = round(trips)
            return [(trips / count, list_invocations({loop: index})) for index in range(count)]
        samples: Samples = [(1, first)]
        for point in _SAMPLE_POINTS:
            centres = {axis: (extent - 1) * point + 0.5 * (extent > 1) for axis, extent in extents.items()}
            indexes = {axis: replace_value(centre, round(centre)) for axis, centre in centres.items()}
            samples.append(((trips - 1) / len(_SAMPLE_POINTS), list_invocations(indexes)))
        return samples

    def _compute_max_trips(self, loop: Loop) -> float:
        if not loop.trip_count:
            count = compute_max_trip_count(loop, MAX_STEPPED_ITERATIONS)
            return count if count and count <= MAX_STEPPED_ITERATIONS else inf
        # A count that the narrow results of an earlier loop decide is taken at their largest values.
        launch = LaunchValues(self.launch.kernel, self.launch.shape)
        launch.inputs = {
            op: Op(Opcode.CONST, (), op.width, make_mask(op.width))
            for op in launch.kernel.body
            if op.opcode is Opcode.RESULT and 1 << op.width <= _MAX_NEGLIGIBLE_TRIPS
        }
        value = Iteration(launch, {}).evaluate(loop.trip_count)
        return max(value.bits, 1) if value else 1 << loop.trip_count.width

    def _count_packets(self, loop: Loop, outer: Iteration) -> float | None:
        """A loop that relays packets of items has lost its trip count, but its source loop has one."""
        source_count = self._source_counts.get(loop.info.id)
        if not (source_count and any(op.opcode in CHANNEL for op in loop.body)):
            return None
        value = outer.evaluate(source_count)
        return value.number / loop.info.lanes if value and value.number and loop.info.lanes > 1 else None

    def _count_trips(self, loop: Loop, outer: Iteration) -> float:
        """A count that is not a polynomial in the parameters becomes a parameter itself."""
        count: float | None
        if loop.trip_count:
            value = outer.evaluate(loop.trip_count)
            if value and value.number is not None and value.bits:
                return replace_value(value.number, value.bits)
            count = max(value.bits, 1) if value else None
        elif (count := self._count_packets(loop, outer)) is not None or (
            count := _solve_exit_tests(loop, outer)
        ) is not None:
            return count
        else:
            count = _step_until_exit(loop, outer)
            if count and count == self._compute_max_trips(loop):
                return count
        if count is None:
            max_trips = self._compute_max_trips(loop)
            if max_trips <= _MAX_NEGLIGIBLE_TRIPS and loop in self.launch.kernel.body:
                return max_trips
            self.data_dependent_loops[loop] = None
            assumed_trips = ASSUMED_OUTER_TRIPS if loop in self.launch.kernel.body else ASSUMED_INNER_TRIPS
            count = min(max(assumed_trips / loop.info.lanes, 1), max_trips)
        name = f"trips(line {loop.location.line})"
        return self.launch.get_parameter(name, count * loop.info.lanes) / loop.info.lanes


def _list_exit_conditions(loop: Loop) -> list[Op]:
    return [op for op in list_conjuncts(loop.continue_condition) if op.opcode is not Opcode.AND]


def _solve_exit_tests(loop: Loop, outer: Iteration) -> float | None:
    """Return the trip count of a loop whose exits all compare affine counters with limits."""
    counts = []
    for condition in _list_exit_conditions(loop):
        if (test := find_exit_test(loop, condition)) is None:
            return None
        step, offset = (outer.evaluate_increment(x) for x in (test.variable.step, test.offset))
        first, limit = (outer.evaluate(op) for op in (test.variable.init, test.limit))
        if not (step and first and limit) or offset is None or step * test.direction < 0:
            return None
        start, end = (
            to_signed(value.bits, op.width) if value.number is None else value.number
            for value, op in ((first, test.variable.init), (limit, test.limit))
        )
        steps = (end + test.direction * test.is_inclusive - start - offset) / step
        counts.append(max(replace_value(steps, ceil(steps)) + 1, 1))
    return min(counts, default=None)


def _step_until_exit(loop: Loop, outer: Iteration) -> int | None:
    """Return the trip count of a short loop with one exit. With more, samples would not be typical."""
    if len(_list_exit_conditions(loop)) > loop.info.lanes:
        return None
    iteration = outer
    for count in range(1, MAX_STEPPED_ITERATIONS):
        if (repeats := iteration.evaluate(loop.continue_condition)) is None:
            return None
        if not repeats.bits:
            return count
        iteration = iteration.get_next_iteration(loop)
    return None
