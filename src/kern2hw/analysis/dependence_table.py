"""Dependences between the accesses of the source, recorded before unrolling and coalescing obscure them.

Each result is about one source loop, named by its ID, and holds in launches that meet the preconditions.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from itertools import product

from kern2hw.analysis.dependence_vectors import DependenceTest, Overlap
from kern2hw.analysis.loop_nest import AccessFunction, Level, LoopNestAnalysis
from kern2hw.analysis.preconditions import Precondition, Preconditions
from kern2hw.ir.attributes import Access, Extension, LoopInfo, MemoryObject
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.traits import contains_barrier

_MAX_PAIRS = 150  # of accesses to one buffer in one loop; more take too long to analyse
_MAX_INNER_DISTANCE = 16  # a bound below minus this is only the range of the index


@dataclass(eq=False)
class _Site:
    """One access of the source. Each key is a loop ID and another access within that loop."""

    disjoint: set[tuple[int, _Site]] = field(default_factory=set)  # no overlap in one invocation
    uncarried: set[tuple[int, _Site]] = field(default_factory=set)  # none with it in a later iteration
    # Both are directly in the inner loop with the given ID. The other may overlap this one only at an
    # iteration number of that loop which is at least this much greater.
    inner_distances: dict[tuple[int, _Site], tuple[int, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Origins(Extension):
    """The source accesses that an access performs. If `is_moved`, it does so in other inner iterations."""

    sites: frozenset[_Site]
    is_moved: bool = False


def merge_origins(accesses: Iterable[Access], *, is_moved: bool = False) -> Origins | None:
    """Return the origins of an access that replaces all of `accesses`."""
    sites: set[_Site] = set()
    for access in accesses:
        if not isinstance(access.origins, Origins):
            return None
        sites |= access.origins.sites
        is_moved |= access.origins.is_moved
    return Origins(frozenset(sites), is_moved)


def _list_site_pairs(a: Access, b: Access) -> list[tuple[_Site, _Site]]:
    if isinstance(a.origins, Origins) and isinstance(b.origins, Origins):
        return list(product(a.origins.sites, b.origins.sites))
    return []


def are_disjoint(a: Access, b: Access, loop: LoopInfo | None) -> bool:
    """Return whether `a` and `b` are known never to overlap during one invocation of `loop`."""
    pairs = _list_site_pairs(a, b)
    return loop is not None and bool(pairs) and all((loop.id, y) in x.disjoint for x, y in pairs)


def is_uncarried(a: Access, b: Access, loop: LoopInfo) -> bool:
    """Return whether `loop`, which has inner loops, is known to carry no dependence from `a` to `b`."""
    pairs = _list_site_pairs(a, b)
    return bool(pairs) and all((loop.id, y) in x.uncarried for x, y in pairs)


def find_inner_distance(a: Access, b: Access, loop: LoopInfo, inner: LoopInfo) -> int | None:
    """Return a lower bound on the iteration number in `inner` of `b` minus that of `a`, where they overlap.

    `b` is in a later iteration of `loop` than `a`. Iterations are counted after unrolling.
    """
    pairs = [(x, y) for x, y in _list_site_pairs(a, b) if (loop.id, y) not in x.uncarried]
    bounds = [x.inner_distances.get((loop.id, y)) for x, y in pairs]
    distances = [bound[1] for bound in bounds if bound and bound[0] == inner.id]
    origins = merge_origins([a, b])
    if not distances or len(distances) < len(pairs) or not origins or origins.is_moved:
        return None
    return min(distances) // inner.lanes


class LoopTests:
    """Tests pairs of accesses within one loop."""

    def __init__(self, nest: LoopNestAnalysis, loop: Loop) -> None:
        self._assume, self._depth = nest.assume, len(nest.scopes[loop].levels)
        self._tests: dict[tuple[Level, ...], DependenceTest] = {}

    def _find_overlap(self, a: AccessFunction, b: AccessFunction, levels: tuple[Level, ...]) -> Overlap:
        if levels not in self._tests:
            self._tests[levels] = DependenceTest(self._depth + (not levels), levels, assume=self._assume)
        overlap = self._tests[levels].find_overlap(a, b)
        return overlap._replace(preconditions=overlap.preconditions + a.preconditions + b.preconditions)

    def find_carried_overlap(self, a: AccessFunction, b: AccessFunction) -> Overlap:
        """Test `b` in a later iteration than `a`. A second distance is that of an inner loop around both."""
        levels = zip(a.scope.levels[self._depth :], b.scope.levels[self._depth :], strict=False)
        return self._find_overlap(a, b, tuple(x for x, y in levels if x is y)[:2])

    def prove_disjoint(self, a: AccessFunction, b: AccessFunction) -> Preconditions | None:
        """Return the preconditions under which `a` and `b` never overlap in an invocation, or None."""
        preconditions: Preconditions = ()
        for overlap in (
            self._find_overlap(a, b, ()),
            self.find_carried_overlap(a, b),
            self.find_carried_overlap(b, a),
        ):
            if overlap.distances is not None:
                return None
            preconditions += overlap.preconditions
        return preconditions


class _TableBuilder:
    def __init__(self, nest: LoopNestAnalysis) -> None:
        self.nest = nest
        accesses = [op for op in self.nest.scopes if op.opcode in (Opcode.LOAD, Opcode.STORE)]
        self.sites = {op: _Site() for op in accesses if op.target.is_buffer and not op.access.volatile}
        self.functions = {op: self.nest.get_access_function(op) for op in self.sites}
        self.preconditions: list[Precondition] = []

    def analyze_loop(self, loop: Loop, *, keeps_iterations: bool) -> None:
        accesses: dict[MemoryObject, list[Op]] = {}
        for op in filter(self.sites.__contains__, walk_ops(loop.body)):
            accesses.setdefault(op.target, []).append(op)
        tests, has_inner_loop = LoopTests(self.nest, loop), any(isinstance(op, Loop) for op in loop.body)
        for ops in accesses.values():
            pairs = [(a, b) for a, b in product(ops, repeat=2) if Opcode.STORE in (a.opcode, b.opcode)]
            for a, b in pairs if len(pairs) <= _MAX_PAIRS else ():
                if has_inner_loop and keeps_iterations:
                    self._record_carried_overlap(tests, loop, a, b)
                if ops.index(a) < ops.index(b):
                    self._record_disjointness(tests, loop, a, b)

    def _record_disjointness(self, tests: LoopTests, loop: Loop, a: Op, b: Op) -> None:
        if (preconditions := tests.prove_disjoint(self.functions[a], self.functions[b])) is not None:
            self.preconditions += preconditions
            self.sites[a].disjoint.add((loop.info.id, self.sites[b]))
            self.sites[b].disjoint.add((loop.info.id, self.sites[a]))

    def _record_carried_overlap(self, tests: LoopTests, loop: Loop, a: Op, b: Op) -> None:
        distances, _, preconditions = tests.find_carried_overlap(self.functions[a], self.functions[b])
        key, level = (loop.info.id, self.sites[b]), self.functions[a].scope.levels[-1]
        inner = level.source
        if distances is None:
            self.preconditions += preconditions
            self.sites[a].uncarried.add(key)
        elif (
            isinstance(inner, Loop)
            and inner in loop.body
            and b in inner.body
            and level.origin.is_launch_invariant
            and distances[1].low > -_MAX_INNER_DISTANCE
        ):
            self.preconditions += preconditions
            self.sites[a].inner_distances[key] = (inner.info.id, distances[1].low)


def annotate_origins(nest: LoopNestAnalysis, flattened_ids: Container[int]) -> list[Precondition]:
    """Give the buffer accesses of `nest` their `Origins`, in place. Return the preconditions assumed.

    The loops with `flattened_ids` will have other iterations, so only their invocations are analysed.
    """
    builder = _TableBuilder(nest)
    for loop in builder.nest.body_scopes:
        if loop.info.id > 0 and loop.info.role is None and not contains_barrier(loop):
            builder.analyze_loop(loop, keeps_iterations=loop.info.id not in flattened_ids)
    for op, site in builder.sites.items():
        op.attribute = replace(op.access, origins=Origins(frozenset({site})))
    return builder.preconditions
