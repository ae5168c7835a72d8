"""The scheduler's dependence queries. They need no precondition, and outlast address lowering."""

from dataclasses import dataclass, replace

from kern2hw.analysis.dependence_table import are_disjoint, is_uncarried
from kern2hw.analysis.dependence_vectors import DependenceTest
from kern2hw.analysis.loop_nest import AccessFunction, Level, LoopNestAnalysis
from kern2hw.analysis.strides import StrideEstimates
from kern2hw.ir.attributes import Extension, LoopInfo, LoopKind, MemoryObject
from kern2hw.ir.opcodes import MEMORY
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.program import Kernel

_MAX_IN_FLIGHT = 1 << 16  # iterations; no pipeline holds more, so it respects any longer dependence
_MAX_PREDICATED_ACCESSES = 48  # with more, analysing each pair under its predicates takes too long


@dataclass(frozen=True, eq=False)
class AccessPattern(Extension):
    """The bytes that an access covers in each iteration."""

    function: AccessFunction
    loops: tuple[LoopInfo, ...]  # enclosing loops, outermost first
    stride_estimates: tuple[float, ...]  # bytes per iteration of each loop, innermost first
    tests: dict[tuple[Level | int, int], DependenceTest]  # shared by the accesses of a kernel
    forwarded: tuple[LoopInfo, int] | None = None  # for store-to-load forwarding: (loop, stores forwarded)
    guarded: tuple[LoopInfo, int] | None = None  # (loop, earlier iterations that its `wait` accounts for)

    @property
    def size(self) -> int:
        return self.function.size

    @property
    def stride_estimate(self) -> float:
        return self.stride_estimates[0]


def get_footprint(access: Op) -> AccessPattern:
    """Return the pattern that `annotate_access_patterns` gave to `access`."""
    pattern = access.access.pattern
    assert isinstance(pattern, AccessPattern), access
    return pattern


def annotate_access_patterns(kernel: Kernel) -> Kernel:
    """Attach an `AccessPattern` to each access. This must run between NDRange and address lowering.

    Before:
        kernel k(@a) checked
          store @a[0], 7
    After:
        kernel k(@a) checked
          store @a[0], 7 {pattern=<AccessPattern>}
    """
    nest, strides = LoopNestAnalysis(kernel), StrideEstimates(kernel.body)
    accesses = [op for op in nest.scopes if op.opcode in MEMORY]
    tests: dict[tuple[Level | int, int], DependenceTest] = {}
    for op in accesses:
        function = nest.get_access_function(op)
        if len(accesses) > _MAX_PREDICATED_ACCESSES:
            function.predicate = None
        loops = tuple(level.source.info for level in function.scope.levels if isinstance(level.source, Loop))
        estimates = tuple(strides.get_stride(op.byte_offset, depth) for depth in range(len(loops), -1, -1))
        op.attribute = replace(op.access, pattern=AccessPattern(function, loops, estimates, tests))
    return kernel


def _are_in_different_lanes(a: Op, b: Op, loop: LoopInfo | None) -> bool:
    """Return whether `a` and `b` are in different lanes of `loop`, or of an enclosing parallel loop."""
    if loop is None or not a.access.lanes:
        return False
    enclosing_loops = get_footprint(a).loops
    return any(
        a.access.is_independent_of(b.access, outer)
        for outer in enclosing_loops[: enclosing_loops.index(loop) + 1]
    )


def may_overlap_in_iteration(a: Op, b: Op, loop: LoopInfo | None) -> bool:
    """Return whether `a` and `b`, which access the same storage, may overlap in one iteration of `loop`."""
    if a.access.flushes or b.access.flushes:
        return True
    if _are_in_different_lanes(a, b, loop) or are_disjoint(a.access, b.access, loop):
        return False
    first, second = get_footprint(a), get_footprint(b)
    depth = first.loops.index(loop) + 1 if loop else 0
    if (depth, 0) not in first.tests:
        first.tests[depth, 0] = DependenceTest(depth, (), is_quick=True)
    return first.tests[depth, 0].find_overlap(first.function, second.function).distances is not None


def _find_carried_distance(a: AccessPattern, b: AccessPattern, loop: LoopInfo) -> tuple[int | None, bool]:
    """Return the minimum distance, and whether the offsets of `a` and `b` are certain to meet at it."""
    depth = a.loops.index(loop)
    level, offset = b.function.scope.levels[depth], b.function.offset
    # A long stride wraps around to the same address, so only a window of iterations can be independent.
    stride = abs(offset.polynomial.terms.get((level.index,), 1))
    window = min(max((1 << offset.bits - 1) // stride, 1), _MAX_IN_FLIGHT)
    if (level, window) not in a.tests:
        a.tests[level, window] = DependenceTest(depth, [level], window, is_quick=True)
    distances, is_certain, _ = a.tests[level, window].find_overlap(a.function, b.function)
    if distances:
        return distances[0].low, is_certain
    return window + 1 if window < min(level.max_iteration, _MAX_IN_FLIGHT) else None, False


def _is_same_declaration(a: MemoryObject, b: MemoryObject) -> bool:
    """Return whether `a` and `b` are copies of one array. Generated objects have number 0 and no copies."""
    return a is b or (a.number != 0 and (a.name, a.number, a.location) == (b.name, b.number, b.location))


def compute_dependence_distance(a: Op, b: Op, loop: LoopInfo, *, ignores_ivdeps: bool = False) -> int | None:
    """Return the minimum distance of a dependence from `a` to `b` carried by `loop`, or None."""
    if a.access.flushes or b.access.flushes:
        return 1
    if loop.kind is not LoopKind.SOURCE:
        return 1 if a.access.shared and b.access.shared else None
    if are_disjoint(a.access, b.access, loop) or is_uncarried(a.access, b.access, loop):
        return None
    distance, is_certain = _find_carried_distance(get_footprint(a), get_footprint(b), loop)
    if distance is None or _are_in_different_lanes(a, b, loop):
        return None
    for ivdep in () if is_certain or ignores_ivdeps else loop.ivdeps:
        if ivdep.objects is None or all(
            any(_is_same_declaration(named, access.target) for named in ivdep.objects) for access in (a, b)
        ):
            if ivdep.safelen is None:
                return None
            distance = max(distance, ivdep.safelen)
    return distance
