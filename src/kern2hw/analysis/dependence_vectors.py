"""Dependence vectors: how many iterations of each loop lie between two accesses that may overlap."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from math import gcd
from typing import NamedTuple

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.delinearization import LinearAccess, delinearize_accesses
from kern2hw.analysis.facts import Facts
from kern2hw.analysis.loop_nest import AccessFunction, Level, LoopNestAnalysis
from kern2hw.analysis.polynomial import Polynomial, Symbol, SymbolKind
from kern2hw.analysis.preconditions import DistinctBuffers, Preconditions, merge_preconditions
from kern2hw.analysis.projection import project_inequalities
from kern2hw.ir.attributes import IdKind, MemoryObject, Space
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops


class Distance(NamedTuple):
    """Bounds on the index of one level at the sink of a dependence, minus that at its source."""

    low: int
    high: int

    @property
    def direction(self) -> str:
        """One of `<` (the sink has the higher index), `<=`, `=`, `>=`, `>` and `*`."""
        symbols = "<" * (self.high > 0) + ">" * (self.low < 0) + "=" * (self.low <= 0 <= self.high)
        return "*" if len(symbols) == 3 else symbols


type Vector = tuple[Distance, ...]


class Dependence(NamedTuple):
    """`sink` may access bytes that `source` did. There is a distance for each level around both.

    The first distance that is not 0 is positive. If all are 0, `source` precedes `sink` in the code.
    """

    source: Op
    sink: Op
    distances: Vector


class DependenceSet(NamedTuple):
    """In a launch that meets `preconditions`, there are no other dependences than these."""

    dependences: list[Dependence]
    preconditions: Preconditions


class Overlap(NamedTuple):
    """The result of one `DependenceTest`. `distances` is None if the accesses are independent."""

    distances: Vector | None
    is_certain: bool = False  # their offsets depend on nothing but the distance
    preconditions: Preconditions = ()


_INDEPENDENT = Overlap(None)


class DependenceTest:
    """Compares accesses that run in the same iteration of the `depth` outermost levels.

    `levels` are the next ones around both. In the first of them, the sink runs from 1 to `max_distance`
    iterations after the source. `is_quick` solves inequalities only where that is likely to help.
    """

    def __init__(
        self,
        depth: int,
        levels: Sequence[Level],
        max_distance: int | None = None,
        *,
        assume: bool = False,
        is_quick: bool = False,
    ) -> None:
        self.depth, self.assume, self.is_quick = depth, assume, is_quick
        self._distances: list[Symbol] = []
        self._sink_symbols: dict[Symbol, Polynomial] = {}
        self._index_bounds: list[Polynomial] = []
        for level in levels:
            index = level.index
            low, high = index.low - index.high, index.high - index.low
            if level is levels[0]:
                low, high = 1, min(level.max_iteration, max_distance or high)
            self._distances.append(
                Symbol(SymbolKind.DISTANCE, index.depth, low, high, name=f"d{index.depth}")
            )
            sink_index = self._sink_symbols[index] = Polynomial({(index,): 1, (self._distances[-1],): 1})
            self._index_bounds += [sink_index - index.low, -sink_index + index.high]
        self._sink_offsets: dict[AccessFunction, Polynomial] = {}
        self._refined: dict[object, Overlap | None] = {}
        self._may_overflow: set[object] = set()

    def _get_sink_symbol(self, symbol: Symbol) -> Polynomial:
        if symbol not in self._sink_symbols:
            self._sink_symbols[symbol] = Polynomial.from_value(
                replace(symbol) if symbol.depth > self.depth else symbol
            )
        return self._sink_symbols[symbol]

    def _rename_for_sink(self, polynomial: Polynomial) -> Polynomial:
        return polynomial.substitute(self._get_sink_symbol)

    def find_overlap(self, source: AccessFunction, sink: AccessFunction) -> Overlap:
        """Try intervals and divisibility first, and then the loops' bounds and the accesses' predicates."""
        if self._distances and self._distances[0].high < 1:
            return _INDEPENDENT
        if sink not in self._sink_offsets:
            self._sink_offsets[sink] = self._rename_for_sink(sink.offset.polynomial)
        difference = self._sink_offsets[sink] - source.offset.polynomial
        modulus = 1 << min(source.offset.bits, sink.offset.bits)
        coarse = self._test_intervals(difference, modulus, source.size, sink.size)
        if coarse.distances is None:
            return coarse
        if self.is_quick and not self._has_relevant_fact(difference, source, sink):
            return coarse
        key = (difference, modulus, source.size, sink.size, source.guarded_scope, sink.guarded_scope)
        if key not in self._refined:
            self._refined[key] = self._test_inequalities(difference, modulus, source, sink)
        refined = self._refined[key]
        return coarse if refined is None or refined.distances == coarse.distances else refined

    def _has_relevant_fact(
        self, difference: Polynomial, source: AccessFunction, sink: AccessFunction
    ) -> bool:
        """Return whether a loop bound or a guard says more about `difference` than the intervals do."""
        if any(s.kind is SymbolKind.VALUE and s.depth > self.depth for s in difference.symbols):
            return False
        symbols = set(difference.symbols)
        for offset in (source.offset, sink.offset):
            symbols.update(symbol for symbol in offset.polynomial.symbols if symbol.depth > self.depth)
        for access in (source, sink):
            for fact in access.guarded_scope.affine.facts.inequalities:
                other_symbols = [symbol for symbol in fact.symbols if symbol not in symbols]
                if len(other_symbols) < len(fact.symbols) and all(
                    s.kind is SymbolKind.INDEX for s in other_symbols
                ):
                    return True
        return False

    def _test_intervals(
        self, difference: Polynomial, modulus: int, source_size: int, sink_size: int
    ) -> Overlap:
        """Test for `-sink_size < difference < source_size`, modulo `modulus`."""
        low, high = difference.compute_bounds()
        is_exact = source_size - modulus <= low and high <= modulus - sink_size
        steps = (c << sum(s.zeros for s in monomial) for monomial, c in difference.terms.items() if monomial)
        divisor = gcd(0 if is_exact else modulus, *steps)
        if divisor and source_size <= difference.constant_term % divisor <= divisor - sink_size:
            return _INDEPENDENT
        if is_exact and (low >= source_size or high <= -sink_size):
            return _INDEPENDENT
        distances = [Distance(symbol.low, symbol.high) for symbol in self._distances]
        if not is_exact:
            return Overlap(tuple(distances))
        if distances and (stride := difference.terms.get((self._distances[0],))):
            low, high = (difference - Polynomial({(self._distances[0],): stride})).compute_bounds()
            first, last = 1 - sink_size - high, source_size - 1 - low  # bounds on stride * distance
            first, last = (first, last) if stride > 0 else (last, first)
            distances[0] = Distance(max(-(-first // stride), 1), min(last // stride, distances[0].high))
            if distances[0].low > distances[0].high:
                return _INDEPENDENT
        return Overlap(tuple(distances), low == high)

    def _test_inequalities(
        self, difference: Polynomial, modulus: int, source: AccessFunction, sink: AccessFunction
    ) -> Overlap | None:
        """Return None if `difference` may wrap around."""
        key = (difference - difference.constant_term, source.scope, sink.scope)
        if key in self._may_overflow:  # unrolled code asks about many constant terms
            return None
        scopes = source.guarded_scope, sink.guarded_scope
        source_facts, sink_facts = (scope.affine.facts for scope in scopes)
        facts = Facts(
            [
                *self._index_bounds,
                *source_facts.inequalities,
                *map(self._rename_for_sink, sink_facts.inequalities),
            ]
        )
        no_overflow = facts.prove_nonnegative(
            difference + (modulus - source.size), -difference + (modulus - sink.size), assume=self.assume
        )
        if no_overflow is None:
            self._may_overflow.add(key)
            return None
        shape = delinearize_accesses(
            [
                LinearAccess(source.offset.polynomial, source.size, source_facts),
                LinearAccess(sink.offset.polynomial, sink.size, sink_facts),
            ],
            self.depth,
            assume=self.assume,
        )
        gap = self._rename_for_sink(shape.remainders[1]) - shape.remainders[0]
        system = [*facts.inequalities, gap + (sink.size - 1), -gap + (source.size - 1)]
        for source_subscript, sink_subscript in zip(*shape.subscripts, strict=True):
            gap = self._rename_for_sink(sink_subscript) - source_subscript
            system += [gap, -gap]
        preconditions = merge_preconditions(
            no_overflow, shape.preconditions, *(s.preconditions for s in scopes)
        )
        return Overlap(self._project_distances(system), False, preconditions)

    def _project_distances(self, system: list[Polynomial]) -> Vector | None:
        if not self._distances:
            return None if project_inequalities(system, None) is None else ()
        distances = []
        for symbol in self._distances:
            if (bounds := project_inequalities(system, symbol)) is None:
                return None
            distances.append(Distance(*bounds))
            system += [Polynomial.from_value(symbol) - bounds[0], -Polynomial.from_value(symbol) + bounds[1]]
        return tuple(distances)


def find_dependences(
    nest: LoopNestAnalysis,
    loop: Loop | None = None,
    may_assume: Callable[[AccessFunction, AccessFunction, Sequence[Level]], bool] = lambda *_: True,
) -> DependenceSet:
    """Return the dependences through memory within one execution of `loop`, or within a whole launch.

    If `nest` may assume preconditions, buffers that may alias are assumed distinct. `ivdep`, the order of
    `volatile` accesses and that of channel calls are left to the caller.

    `may_assume` gets two accesses and their common levels from the carrying one inwards. If it returns
    False, that dependence is tested without preconditions.
    """
    ops = list(walk_ops([loop] if loop else nest.kernel.body))
    functions = {op: nest.get_access_function(op) for op in ops if op.opcode in MEMORY}
    outer_depth = len(nest.scopes[loop].levels) if loop else 0
    private_depths = _find_private_depths(nest)
    tests: dict[tuple[int, tuple[Level, ...], bool], DependenceTest] = {}
    dependences, preconditions = list[Dependence](), list[Preconditions]()
    for (source_position, source), (sink_position, sink) in product(enumerate(functions), repeat=2):
        first, second = source.known_target, sink.known_target
        if source.opcode is sink.opcode is Opcode.LOAD or (first and second and not may_alias(first, second)):
            continue
        if first and second and first is not second and nest.assume:
            preconditions.append((DistinctBuffers(first, second),))
            continue
        a, b = functions[source], functions[sink]
        levels = tuple(x for x, y in zip(a.scope.levels, b.scope.levels, strict=False) if x is y)
        first_depth = min(max(outer_depth, private_depths.get(first, 0)), len(levels))
        preconditions += [a.preconditions, b.preconditions]
        for depth in range(first_depth, len(levels) + (source_position < sink_position)):
            assume = nest.assume and may_assume(a, b, levels[depth:])
            if (key := (depth, levels, assume)) not in tests:
                tests[key] = DependenceTest(
                    depth, levels[depth:], assume=assume, is_quick=assume != nest.assume
                )
            overlap = tests[key].find_overlap(a, b)
            preconditions.append(overlap.preconditions)
            if overlap.distances is not None:
                dependences.append(Dependence(source, sink, (Distance(0, 0),) * depth + overlap.distances))
    return DependenceSet(dependences, merge_preconditions(*preconditions))


def _find_private_depths(nest: LoopNestAnalysis) -> dict[MemoryObject | None, int]:
    """Return for each object the number of levels whose iterations have separate instances of it."""
    depths: dict[MemoryObject | None, int] = {}
    for op, scope in nest.scopes.items():
        if op.opcode is Opcode.DECLARE:
            depths[op.memory_object] = min(depths.get(op.memory_object, len(scope.levels)), len(scope.levels))
    id_kinds = [level.source.kind for level in nest.top_scope.levels if not isinstance(level.source, Loop)]
    for target in nest.kernel.objects:
        if target.space in (Space.PRIVATE, Space.LOCAL):
            depths.setdefault(
                target, id_kinds.count(IdKind.GROUP) if target.space is Space.LOCAL else len(id_kinds)
            )
    return depths
