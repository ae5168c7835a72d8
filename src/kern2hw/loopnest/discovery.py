"""Finds the nests of a kernel, and distributes each into parts that have a normal form."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

from kern2hw.analysis.dependence_vectors import Dependence, find_dependences
from kern2hw.analysis.loop_nest import AccessFunction, Level, LoopNestAnalysis
from kern2hw.analysis.preconditions import DistinctBuffers, Preconditions, merge_preconditions
from kern2hw.errors import Location
from kern2hw.ir.attributes import LoopInfo
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes, is_ndrange
from kern2hw.loopnest.bounds import is_limited_by_data, prove_in_bounds
from kern2hw.loopnest.extraction import Extraction
from kern2hw.loopnest.footprints import MAX_WORD_BITS, Footprints
from kern2hw.loopnest.index_space import expand_index_space
from kern2hw.loopnest.model import Nest, Obstacle, UnsupportedNestError
from kern2hw.loopnest.reductions import classify_dimensions

_MAX_OPERATIONS, _MAX_ACCESSES, _MAX_STORES, _MAX_DEPTH = 2000, 64, 12, 8


@dataclass(eq=False)
class Part:
    """Some stores of a nest, with all `effects` that they need. It has a normal form or an obstacle."""

    effects: set[Op]
    location: Location
    form: Footprints | Obstacle
    key: int = 0  # in `KernelConfig.nests`


@dataclass(eq=False)
class Region:
    """A loop that equals its `parts` in sequence, in a launch that meets `preconditions`."""

    root: Loop
    parts: list[Part]
    preconditions: Preconditions
    needs_fast_fallback: bool  # an ordinary launch may fail the preconditions


@dataclass(eq=False)
class KernelNests:
    """`kernel` holds the roots. It has loops in place of work-item IDs, if it has a region."""

    kernel: Kernel
    regions: list[Region]
    obstacles: list[tuple[Location, Obstacle]]  # of the outermost nests that hold no region
    # If set, `kernel` equals the source only in launches that meet these, and the source is its fallback.
    preconditions: Preconditions | None = None

    @property
    def parts(self) -> list[Part]:
        return [part for region in self.regions for part in region.parts]


def _has_directive(info: LoopInfo) -> bool:
    limits = (info.unroll, info.ii, info.max_concurrency, info.max_interleaving)
    return any(limit is not None for limit in limits) or not info.pipelined


def _check_contents(root: Loop) -> None:
    ops = list(walk_ops([root]))
    accesses = [op for op in ops if op.opcode in MEMORY]
    stores = [op for op in accesses if op.opcode is Opcode.STORE]
    is_ordered = any(
        op.opcode in EFFECTS - {Opcode.LOAD, Opcode.STORE, Opcode.LOOP, Opcode.DECLARE} for op in ops
    )
    is_large = len(ops) > _MAX_OPERATIONS or len(accesses) > _MAX_ACCESSES or len(stores) > _MAX_STORES
    for applies, obstacle in (
        (is_ordered or any(op.access.volatile for op in accesses), Obstacle.ORDERED_EFFECT),
        (any(isinstance(op, Loop) and _has_directive(op.info) for op in ops), Obstacle.DIRECTIVE),
        (is_large or any(8 * get_access_bytes(op) > MAX_WORD_BITS for op in accesses), Obstacle.SIZE),
        (any(not op.target.is_buffer for op in stores), Obstacle.ON_CHIP_STORE),
        (any(op.opcode is Opcode.DECLARE for op in ops), Obstacle.ON_CHIP_STORE),
        (root.outputs or not stores, Obstacle.LIVE_OUT),
    ):
        if applies:
            raise UnsupportedNestError(obstacle)


def _needs_exact_distance(source: AccessFunction, sink: AccessFunction, levels: Sequence[Level]) -> bool:
    """Return False for a race, and for one address that none of `levels` changes: neither prevents tiling."""
    symbols = source.offset.polynomial.symbols
    is_one_cell = source.offset.polynomial == sink.offset.polynomial and not any(
        symbol.depth >= level.index.depth for level in levels[:1] for symbol in symbols
    )
    return not (is_one_cell or any(level.is_parallel for level in levels[:1]))


class _Distribution:
    def __init__(self, analysis: LoopNestAnalysis, root: Loop, address_bits: int, *, off_chip: bool) -> None:
        self.analysis, self.root, self.off_chip = analysis, root, off_chip
        self.ops = list(walk_ops([root]))
        self.accesses = [op for op in self.ops if op.opcode in MEMORY]
        self.sources: dict[Op, list[Op]] = {}  # what each value and each effect needs
        for loop in (op for op in self.ops if isinstance(op, Loop)):
            for phi, *sources in zip(loop.phis, loop.inits, loop.next_values, strict=True):
                self.sources[phi] = [*sources, loop]
            for op in loop.body:
                self.sources[op] = [loop, *self._list_sources(op)]
        self.sources[root] = self._list_sources(root)
        kernel_ops = list(walk_ops(analysis.kernel.body))
        phis = (phi for op in kernel_ops if isinstance(op, Loop) for phi in op.phis)
        self.outer_values = {*kernel_ops, *phis} - self.sources.keys()
        proofs = {op: prove_in_bounds(analysis, op, address_bits) for op in self.accesses}
        self.proofs = {op: proof for op, proof in proofs.items() if proof is not None}
        dependences, self.preconditions = find_dependences(analysis, root, _needs_exact_distance)
        self.dependences = [d for d in dependences if not self._is_race(d)]

    @staticmethod
    def _list_sources(op: Op) -> list[Op]:
        if isinstance(op, Loop):
            return [op.predicate, op.trip_count or op.continue_condition]
        return [
            *get_all_operands(op),
            *([op.source_loop.outputs[op.output_index]] if op.opcode is Opcode.RESULT else []),
        ]

    def _is_race(self, dependence: Dependence) -> bool:
        """Return whether `dependence` is between two work-items, which have no order."""
        levels = self.analysis.scopes[dependence.source].levels
        carriers = (
            level for level, distance in zip(levels, dependence.distances, strict=False) if any(distance)
        )
        return next((level.is_parallel for level in carriers), False)

    def _find_effects(self, stores: Sequence[Op]) -> set[Op]:
        needed, pending = set[Op](), list(stores)
        while pending:
            if (op := pending.pop()) not in needed and op in self.sources:
                needed.add(op)
                pending += self.sources[op]
        return {op for op in needed if op.opcode in EFFECTS}

    def _build_nest(self, effects: set[Op]) -> Nest:
        loops = [op for op in self.ops if isinstance(op, Loop) and op in effects]
        chain = [loop for loop in loops if any(inner in loop.body for inner in loops)]
        if any(inner not in outer.body for outer, inner in pairwise(chain)) or any(
            loop not in chain and loop not in chain[-1].body for loop in loops[1:]
        ):
            raise UnsupportedNestError(Obstacle.SIBLING_LOOPS)
        if not 2 <= len(loops) <= _MAX_DEPTH:
            raise UnsupportedNestError(Obstacle.NOT_CHOSEN if len(loops) < 2 else Obstacle.SIZE)
        accesses = [op for op in self.accesses if op in effects]
        extraction = Extraction(self.analysis, loops, accesses, self.proofs, self.outer_values)
        cell_of = {access: cell for cell in extraction.cells for access in cell.accesses}
        for source, sink, distances in (d for d in self.dependences if {d.source, d.sink} <= effects):
            cell, levels = cell_of.get(source), self.analysis.scopes[source].levels
            if (
                cell is None
                or cell is not cell_of.get(sink)
                or any(
                    any(d) and level.source in cell.loops for level, d in zip(levels, distances, strict=False)
                )
            ):
                raise UnsupportedNestError(Obstacle.DEPENDENCE)
        return classify_dimensions(extraction)

    def _make_part(self, stores: Sequence[Op]) -> Part:
        effects = self._find_effects(stores)
        location = [op for op in self.ops if isinstance(op, Loop) and op in effects][-1].location
        try:
            return Part(effects, location, Footprints(self._build_nest(effects), off_chip=self.off_chip))
        except UnsupportedNestError as error:
            return Part(effects, location, error.obstacle)

    def _split_stores(self, stores: Sequence[Op]) -> list[Part]:
        """Return parts in program order, each the longest run of `stores` that has a normal form."""
        parts = []
        while stores:
            for count in range(len(stores), 0, -1):
                if isinstance((part := self._make_part(stores[:count])).form, Footprints):
                    break
            parts.append(part)
            stores = stores[count:]
        return parts

    def find_region(self) -> Region:
        parts = self._split_stores([op for op in self.accesses if op.opcode is Opcode.STORE])
        obstacles = [part.form for part in parts if isinstance(part.form, Obstacle)]
        if len(obstacles) == len(parts):
            raise UnsupportedNestError(min(obstacles, key=list(Obstacle).index))
        for (source, sink, _), (first, second) in product(
            self.dependences, product(enumerate(parts), repeat=2)
        ):
            if first[0] > second[0] and source in first[1].effects and sink in second[1].effects:
                raise UnsupportedNestError(Obstacle.DEPENDENCE)
        unused = [op for op in self.ops if op.opcode in EFFECTS and all(op not in p.effects for p in parts)]
        if any(op.may_be_infinite if isinstance(op, Loop) else op not in self.proofs for op in unused):
            raise UnsupportedNestError(Obstacle.INDIRECT_ACCESS)
        proofs = (self.proofs.get(op, ()) for op in unused)
        pairs = {p: self._list_users(p, parts) for p in self.preconditions if isinstance(p, DistinctBuffers)}
        in_place = {p for p, users in pairs.items() if all(map(self._is_in_place_update, users.values()))}
        allowed = {
            p
            for p in in_place
            if len(pairs[p]) == 1 and all(isinstance(u.form, Footprints) for u in pairs[p])
        }
        is_guarded = any(is_limited_by_data(self.analysis.get_access_function(op)) for op in self.proofs)
        preconditions = merge_preconditions((p for p in self.preconditions if p not in allowed), *proofs)
        is_likely = any(self._writes_input_shape(pairs[p].values()) for p in in_place - allowed)
        return Region(self.root, parts, preconditions, is_guarded or is_likely)

    def _list_users(self, pair: DistinctBuffers, parts: Sequence[Part]) -> dict[Part, list[Op]]:
        """Map each of `parts` that accesses a buffer of `pair` to those accesses."""
        accesses = [op for op in self.accesses if op.target in (pair.first, pair.second)]
        users = {part: [op for op in accesses if op in part.effects] for part in parts}
        return {part: ops for part, ops in users.items() if ops}

    @staticmethod
    def _writes_input_shape(groups: Iterable[Sequence[Op]]) -> bool:
        return any(
            len({op.target for op in ops}) > 1 and any(op.opcode is Opcode.STORE for op in ops)
            for ops in groups
        )

    def _is_in_place_update(self, accesses: Sequence[Op]) -> bool:
        """Return whether `accesses` of one part give the same results if their two buffers are one.

        They do if each iteration reads one element of the input, and then writes only that element.
        """
        stores = [op for op in accesses if op.opcode is Opcode.STORE]
        if not stores:
            return True
        functions = [self.analysis.get_access_function(op) for op in accesses]
        symbols, scopes = functions[0].offset.polynomial.symbols, self.analysis.scopes
        levels = (level for op in stores for level in scopes[op].levels[len(scopes[self.root].levels) :])
        return (
            len({(function.offset.polynomial, function.size) for function in functions}) == 1
            and all(op.target is stores[0].target for op in accesses[accesses.index(stores[0]) :])
            and all(op in self.proofs for op in accesses)
            and all(level.index in symbols for level in levels)
        )


def _list_nests(body: Sequence[Op]) -> Iterator[Loop]:
    return (op for op in body if isinstance(op, Loop) and any(isinstance(inner, Loop) for inner in op.body))


class _Discovery:
    def __init__(self, kernel: Kernel, address_bits: int, *, off_chip: bool) -> None:
        self.result = KernelNests(kernel, [], [])
        self.address_bits, self.off_chip = address_bits, off_chip
        self._analysis: LoopNestAnalysis | None = None

    def visit_nest(self, root: Loop, *, descends: bool) -> list[tuple[Location, Obstacle]]:
        """Add the outermost regions within `root`. Return the obstacles of the nests that have none."""
        try:
            _check_contents(root)
            self._analysis = self._analysis or LoopNestAnalysis(self.result.kernel, assume=True)
            distribution = _Distribution(self._analysis, root, self.address_bits, off_chip=self.off_chip)
            self.result.regions.append(distribution.find_region())
        except UnsupportedNestError as error:
            region_count, obstacle = len(self.result.regions), error.obstacle
            inner = [
                o for loop in _list_nests(root.body) if descends for o in self.visit_nest(loop, descends=True)
            ]
            return inner if len(self.result.regions) > region_count else [(root.location, obstacle)]
        return []


def find_nests(kernel: Kernel, address_bits: int, *, has_work_items: bool, off_chip: bool) -> KernelNests:
    """Find the regions of `kernel`, which has resolved pointers and no bounds checks yet."""
    attributes, roots = kernel.attributes, list(_list_nests(kernel.body))
    preconditions = None
    has_loops = any(isinstance(op, Loop) for op in kernel.body)
    if attributes.autorun or (has_work_items and not is_ndrange(kernel)):
        return KernelNests(kernel, [], [])
    if any(op.opcode is Opcode.PRINTF for op in walk_ops(kernel.body)):  # it can be lowered only once
        return KernelNests(kernel, [], [(root.location, Obstacle.ORDERED_EFFECT) for root in roots])
    if has_work_items:
        try:
            limits = attributes.max_concurrent_work_groups or attributes.max_concurrent_work_items
            if limits or attributes.num_simd_work_items * attributes.num_compute_units > 1:
                raise UnsupportedNestError(Obstacle.DIRECTIVE)
            expanded, root, preconditions = expand_index_space(kernel)
        except UnsupportedNestError as error:
            return KernelNests(kernel, [], [(kernel.location, error.obstacle)] * has_loops)
        kernel, roots = expanded, list(_list_nests([root]))
    discovery = _Discovery(kernel, address_bits, off_chip=off_chip)
    nests = discovery.result
    nests.preconditions = preconditions
    nests.obstacles = [o for root in roots for o in discovery.visit_nest(root, descends=not has_work_items)]
    for key, part in enumerate(nests.parts, 1):
        part.key = key
    return nests
