"""Chooses a kernel's launch preconditions, the buffers that have caches, and run-time hazard detection."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from typing import NamedTuple

from kern2hw.analysis.dependence import get_footprint
from kern2hw.analysis.polynomial import SymbolKind
from kern2hw.analysis.trip_count import find_exit_test
from kern2hw.compiler.search.vectorization import fits_budget
from kern2hw.config import MAX_HAZARD_DEPTH, MAX_SHARING_FACTOR, KernelConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.cycles import estimate_kernel_cycles
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.ir.attributes import LoopInfo, LoopKind
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.passes.kernel_versioning import find_alias_pairs
from kern2hw.schedule.blocks import Block, KernelPlan, Mode
from kern2hw.schedule.bottlenecks import MemoryDependence, RegisterRecurrence
from kern2hw.schedule.values import is_ram_access

type PlanFunction = Callable[[KernelConfig], KernelPlan]

_MIN_VERSIONING_SPEEDUP = 1.3  # pays for the fallback's area
_MIN_CACHE_SPEEDUP = 1.15
_MIN_HAZARD_II, _MIN_HAZARD_SPEEDUP = 4, 1.5  # a real conflict then costs more than the recurrence did
_MAX_CACHE_ROUNDS = 4
_DEFAULT_CACHE_BYTES, _ROW_CACHE_SCALE = 16 << 10, 2
_CACHE_DIVISORS = (1, 2, 8)  # of the maximum size, tried in order until the block RAM fits
_MIN_CACHE_BYTES = 2 << 10  # a smaller cache takes as many block RAMs


class _Candidate(NamedTuple):
    plan: KernelPlan
    cycles: float


def memoize_plans(plan_kernel: PlanFunction) -> PlanFunction:
    """Return `plan_kernel` with a cache of its results. A config holds dicts, so its text is the key."""
    plans: dict[str, KernelPlan] = {}

    def get_plan(config: KernelConfig) -> KernelPlan:
        if (key := repr(config)) not in plans:
            plans[key] = plan_kernel(config)
        return plans[key]

    return get_plan


def list_buffer_accesses(ops: Iterable[Op]) -> list[Op]:
    return [
        op
        for op in walk_ops(ops)
        if op.opcode in MEMORY and op.target.is_buffer and not op.target.in_fallback
    ]


def _list_distinct_buffers(plan: KernelPlan) -> tuple[str, ...]:
    """List the buffers whose possible aliases may slow `plan` down.

    Work-items are independent, so streams gain nothing in an NDRange kernel, and may alias at full speed.
    """
    aliased = {target for pair in find_alias_pairs(plan.kernel) for target in pair}
    accesses = [
        (op, get_footprint(op)) for op in list_buffer_accesses(plan.kernel.body) if op.target in aliased
    ]
    names = (
        op.target.name
        for op, pattern in accesses
        if plan.repeats
        or any(loop.kind is LoopKind.SOURCE for loop in pattern.loops)
        or (pattern.loops and not any(pattern.stride_estimates))
    )
    return tuple(dict.fromkeys(names))


def _iter_exposed_accesses(block: Block) -> Iterator[tuple[bool, Op]]:
    """Yield the global accesses whose latency adds to the II of `block`, each with whether it is critical.

    A critical access is on a recurrence of the loop that holds it. The others only lengthen a drain.
    """
    for limit in (limit for limit in block.in_flight_limits if limit.is_dependence and not limit.aliases):
        spanned = [
            op
            for k, segment in enumerate(block.segments)
            if limit.acquire <= 2 * k + 1 < limit.release
            for op in segment.variable_latency_ops
        ]
        kind = Opcode.STORE if isinstance(limit.cause, MemoryDependence) else Opcode.LOAD
        drains = any(isinstance(op, Loop) for op in spanned)
        yield from ((op.opcode is kind and not drains, op) for op in list_buffer_accesses(spanned))


def _list_cache_candidates(plan: KernelPlan) -> list[str]:
    """List the buffers without a cache that have a critical access, or else those with any exposed one."""
    exposed = [
        (is_critical, op.target.name)
        for block in plan.top.walk_blocks()
        for is_critical, op in _iter_exposed_accesses(block)
        if op.target.name in plan.context.cacheable_buffers and not op.target.is_cached
    ]
    critical = [name for is_critical, name in exposed if is_critical]
    return list(dict.fromkeys(critical or [name for _, name in exposed]))


def drop_unused_caches(plan_kernel: PlanFunction, plan: KernelPlan) -> KernelPlan:
    """Remove each cache whose accesses unrolling has turned into constant loads outside all loops."""
    used_names = {
        op.target.name
        for op in list_buffer_accesses(plan.kernel.body)
        if op.target.is_cached
        and not op.access.flushes
        and (
            op.opcode is not Opcode.LOAD
            or (footprint := get_footprint(op)).loops
            or footprint.function.offset.polynomial.symbols
        )
    }
    caches = {name: size for name, size in plan.config.caches.items() if name in used_names}
    if caches == plan.config.caches:
        return plan
    return plan_kernel(replace(plan.config, caches=caches, arrays={}))


def estimate_extent(plan: KernelPlan, name: str) -> int:
    """Return a power of two that bounds the bytes which `plan` accesses in the buffer `name`."""
    patterns = [get_footprint(op) for op in list_buffer_accesses(plan.kernel.body) if op.target.name == name]
    extent = max(
        pattern.function.offset.polynomial.compute_bounds()[1] + pattern.size for pattern in patterns
    )
    return ceil_power_of_two(max(extent, _MIN_CACHE_BYTES))


def _list_row_buffers(plan: KernelPlan) -> list[str]:
    """List the buffers that one load reads in rows, like a graph's edges. They are usually the largest."""
    accesses = list_buffer_accesses(plan.kernel.body)
    counts = Counter(op.target for op in accesses)
    loads = (
        (op, get_footprint(op)) for op in accesses if op.opcode is Opcode.LOAD and counts[op.target] == 1
    )
    return [op.target.name for op, p in loads if len(p.loops) > 1 and p.stride_estimate == p.size]


def choose_cache_sizes(plan: KernelPlan, names: Iterable[str], divisor: int = 1) -> dict[str, int]:
    """Return the bytes of a cache for each of `names`, or no entries if the options allow no cache."""
    option = plan.context.options.max_cache_bytes
    size = (_DEFAULT_CACHE_BYTES if option is None else ceil_power_of_two(option + 1) // 2) // divisor
    scales = dict.fromkeys(_list_row_buffers(plan), _ROW_CACHE_SCALE) if option is None else {}
    return {name: min(estimate_extent(plan, name), size * scales.get(name, 1)) for name in names if size}


def has_computed_index(access: Op) -> bool:
    """Return whether the offset of `access` changes in its innermost loop other than with counters."""
    function = get_footprint(access).function
    depth, symbols = len(function.scope.levels), function.offset.polynomial.symbols
    return any(symbol.kind is SymbolKind.VALUE and symbol.depth >= depth for symbol in symbols)


def _has_overlapping_subscripts(plan: KernelPlan) -> bool:
    """Return whether `plan` reads and writes a buffer in a loop, at offsets that follow from counters."""
    opcodes: dict[tuple[str, LoopInfo], set[Opcode]] = defaultdict(set)
    for op in list_buffer_accesses(plan.kernel.body):
        if not has_computed_index(op):
            for loop in (loop for loop in get_footprint(op).loops if loop.kind is LoopKind.SOURCE):
                opcodes[op.target.name, loop].add(op.opcode)
    return any(Opcode.LOAD in kinds and Opcode.STORE in kinds for kinds in opcodes.values())


def _has_uncounted_loop(plan: KernelPlan) -> bool:
    """Return whether `plan` has a loop that tests a counter, and has no trip count only if that wraps."""
    blocks = (
        block for block in plan.top.walk_blocks() if not block.has_trip_count and block.mode is Mode.PIPELINED
    )
    tests = (find_exit_test(block.loop, block.loop.continue_condition) for block in blocks if block.loop)
    return any(test and not test.variable.step.terms for test in tests)


def _choose_hazard_depths(plan: KernelPlan) -> dict[int, int]:
    """Return, for each loop with a long recurrence through RAM, the iterations that fit in that time."""
    depths = {}
    for block in plan.top.walk_blocks():
        if block.loop and block.mode is Mode.PIPELINED and not (block.inner or block.is_fallback):
            store_counts = Counter(
                op.target for op in block.loop.body if op.opcode is Opcode.STORE and is_ram_access(op)
            )
            min_ii = max(store_counts.values(), default=block.ii)
            if block.ii >= max(2 * min_ii, _MIN_HAZARD_II) and any(
                s.is_recurrence_bound for s in block.segments
            ):
                length = max(segment.length for segment in block.segments)
                depths[block.loop.info.id] = min(-(-length // min_ii) + 1, MAX_HAZARD_DEPTH)
    return depths


def _list_idle_operator_loops(plan: KernelPlan) -> dict[int, int]:
    """Return the II of each innermost loop with a recurrence so long that it can share operators for free.

    That may leave room for a fallback.
    """
    return {
        block.loop.info.id: min(block.ii, MAX_SHARING_FACTOR)
        for block in plan.top.walk_blocks()
        if block.loop and not block.inner and isinstance(block.ii_bottleneck, RegisterRecurrence)
    }


def _create_candidate(plan: KernelPlan) -> _Candidate:
    return _Candidate(plan, estimate_kernel_cycles(plan))


def _choose_faster(current: _Candidate, other: _Candidate | None, min_speedup: float) -> _Candidate:
    return other if other and current.cycles > min_speedup * other.cycles else current


class _BufferSearch:
    def __init__(self, plan_kernel: PlanFunction, vectorize: PlanFunction, limit: Resources) -> None:
        self.plan_kernel, self.vectorize, self.limit = plan_kernel, vectorize, limit
        self.fallback_resources = Resources()  # the plans omit their fallbacks

    def _evaluate_config(self, plan_function: PlanFunction, config: KernelConfig) -> _Candidate | None:
        """Return None if the plan exceeds `limit`, the compiler's size limit, or a `#pragma ii`."""
        try:
            plan = plan_function(config)
        except CompileError:
            return None
        usage = estimate_kernel_resources(plan) + self.fallback_resources * bool(plan.context.preconditions)
        return _create_candidate(plan) if fits_budget(usage, self.limit) else None

    def _add_hazard_detection(self, candidate: _Candidate, config: KernelConfig) -> _Candidate:
        depths = _choose_hazard_depths(candidate.plan)
        guarded = (
            self._evaluate_config(self.plan_kernel, replace(config, hazard_depths=depths)) if depths else None
        )
        return _choose_faster(candidate, guarded, _MIN_HAZARD_SPEEDUP)

    def _add_caches(self, best: _Candidate, config: KernelConfig) -> _Candidate:
        """Cache the buffers on recurrences, and then those that lengthen drains. Return the best result."""
        plan, cached_names = self.plan_kernel(config), list[str]()
        best = _choose_faster(
            best,
            self._add_hazard_detection(_create_candidate(plan), config),
            _MIN_HAZARD_SPEEDUP,
        )
        uncached_plan, divisors = plan, list(_CACHE_DIVISORS)
        for _ in range(_MAX_CACHE_ROUNDS):
            if not (names := _list_cache_candidates(plan)):
                break
            cached_names += names
            candidate = None
            while divisors and not candidate:
                if not (caches := choose_cache_sizes(uncached_plan, cached_names, divisors[0])):
                    break
                config = replace(config, caches=caches)
                if not (candidate := self._evaluate_config(self.plan_kernel, config)):
                    divisors.pop(0)
            if not candidate:
                break
            plan = candidate.plan
            best = _choose_faster(best, self._add_hazard_detection(candidate, config), _MIN_CACHE_SPEEDUP)
        return best

    def choose_plan(self, config: KernelConfig) -> KernelPlan:
        """Try distinct buffers and then subscripts as preconditions, each with and without caches."""
        plan, scalar_plan = self.vectorize(config), self.plan_kernel(config)
        if not plan.top.inner or not self.limit.lut4:
            return plan
        rolled_config = replace(config, unrolled_loops=(), fused_loops=(), contracted_arrays=())
        self.fallback_resources = estimate_kernel_resources(self.plan_kernel(rolled_config))
        previous = _create_candidate(plan)
        best = self._add_caches(previous, config)
        configs = [replace(config, distinct_buffers=_list_distinct_buffers(scalar_plan))]
        if _has_overlapping_subscripts(scalar_plan) or _has_uncounted_loop(scalar_plan):
            configs.append(replace(configs[0], assumes_subscripts=True))
        for assumed in (assumed for assumed in configs if assumed != config):
            candidate = self._evaluate_config(self.vectorize, assumed)
            # Distinct buffers also permit caches. Subscripts that gain nothing without them will not with.
            if candidate and (candidate.cycles < previous.cycles or not assumed.assumes_subscripts):
                adds_fallback = candidate.plan.context.preconditions and not best.plan.context.preconditions
                min_speedup = _MIN_VERSIONING_SPEEDUP if adds_fallback else _MIN_CACHE_SPEEDUP
                best = _choose_faster(best, self._add_caches(candidate, assumed), min_speedup)
                previous = candidate
        return best.plan

    def repeat_choice(self, config: KernelConfig, earlier: KernelConfig) -> KernelPlan:
        """Plan `config` with the preconditions of `earlier`, and with its caches if it has any."""
        config = replace(
            config, distinct_buffers=earlier.distinct_buffers, assumes_subscripts=earlier.assumes_subscripts
        )
        if not earlier.caches:
            return self.vectorize(config)
        config = replace(config, caches=earlier.caches)
        return self._add_hazard_detection(_create_candidate(self.plan_kernel(config)), config).plan


def optimize_buffers(
    plan_kernel: PlanFunction,
    vectorize: PlanFunction,
    config: KernelConfig,
    limit: Resources,
    earlier: KernelConfig | None,
) -> KernelPlan:
    """Return `vectorize(config)`, or a plan within `limit` that preconditions or caches make faster.

    `earlier` is the result for the same kernel with other loops unrolled, which saves most of the search.
    """
    search = _BufferSearch(plan_kernel, vectorize, limit)
    if earlier and (earlier.distinct_buffers or earlier.assumes_subscripts or earlier.caches):
        return search.repeat_choice(config, earlier)
    plan = search.choose_plan(config)
    if plan.context.preconditions or fits_budget(search.fallback_resources * 2, limit):
        return plan
    scalar_plan = plan_kernel(config)
    if not (
        find_alias_pairs(scalar_plan.kernel) and (shared_loops := _list_idle_operator_loops(scalar_plan))
    ):
        return plan
    shared = search.choose_plan(replace(config, shared_loops=shared_loops))
    return _choose_faster(_create_candidate(plan), _create_candidate(shared), _MIN_VERSIONING_SPEEDUP).plan
