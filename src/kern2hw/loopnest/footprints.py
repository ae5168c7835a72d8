"""Finds the values of a nest that are staged in tiles, and the loads that are served by sliding windows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

from kern2hw.analysis.affine import BITS, AffineAnalysis
from kern2hw.analysis.polynomial import Polynomial, Symbol, SymbolKind
from kern2hw.analysis.range_analysis import RangeAnalysis
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.loopnest.expressions import list_loads, walk_expressions
from kern2hw.loopnest.model import Dimension, Nest
from kern2hw.loopnest.strides import estimate_strides

_MAX_WINDOW_FACTOR = 8  # of a stride or a dilation
_MAX_SHIFT = 8  # between the loads of one window, in iterations
MAX_WORD_BITS = 512

type LinearForm = dict[Dimension, Polynomial]  # the coefficient of each index


class Coordinate(NamedTuple):
    """An axis of a tile: the index of `dimension`, plus `factor` times that of `window` if there is one."""

    dimension: Dimension
    window: Dimension | None = None
    factor: int = 0


class StagedValue(NamedTuple):
    """`value` equals the extension of its low `bits` bits."""

    value: Op
    bits: int
    is_signed: bool


@dataclass(eq=False)
class Footprint:
    """Values that depend on the indices only through `coordinates`, which are ordered outermost first."""

    coordinates: list[Coordinate]
    values: list[StagedValue]
    element_bytes: int = 0  # of the widest load, if the last coordinate steps through all loads sequentially

    @cached_property
    def dimensions(self) -> set[Dimension]:
        return {d for dimension, window, _ in self.coordinates for d in (dimension, window) if d}

    @property
    def loads(self) -> list[Op]:
        return list_loads(staged.value for staged in self.values)


@dataclass(eq=False)
class Window:
    """Loads that each read what `leader` read `delays[load]` iterations earlier, by band dimension.

    The stream of the window is `leader` at the indices plus `lead`.
    """

    leader: Op
    lead: tuple[int, ...]
    delays: dict[Op, tuple[int, ...]]


class Footprints:
    """`operands` feed the reduction. `transposed` and `windows` feed the stores, and only in DRAM."""

    def __init__(self, nest: Nest, *, off_chip: bool) -> None:
        self.nest, self.graph = nest, nest.graph
        self.ranges = RangeAnalysis(nest.graph.body)
        self._dimension_of = {d.index: d for d in nest.dimensions}
        self._affine = AffineAnalysis(get_symbol=cache(self._make_symbol))
        self._forms: dict[Op, list[LinearForm]] = {}
        self.operands = self._group_by_coordinates(self._find_operands(), nest.reduction)
        loads = [
            op
            for op in list_loads(nest.output_roots)
            if op.access.in_bounds and self.graph.find_variables(op)
        ]
        loads = [
            op for op in loads if off_chip and self.graph.find_variables(op) <= self._dimension_of.keys()
        ]
        transposed = [op for op in loads if self._is_transposed(op)]
        is_stencil = not (nest.reduction or nest.carried or transposed)
        self.windows = self._find_windows(loads) if is_stencil else []
        self.transposed = self._group_by_coordinates(transposed, [])

    def _make_symbol(self, op: Op) -> Polynomial:
        kind = SymbolKind.VALUE if self.graph.find_variables(op) else SymbolKind.LAUNCH
        low = -(1 << op.width - 1) if op.width >= BITS else 0
        return Polynomial.from_value(Symbol(kind, 0, low, low + (1 << op.width) - 1, op))

    def _split_polynomial(self, polynomial: Polynomial) -> tuple[LinearForm, list[Op]]:
        """Return the terms that are linear in an index, and the other variant values."""
        form: LinearForm = {}
        remaining = []
        for monomial, coefficient in polynomial.terms.items():
            variant = [s for s in monomial if s.kind is SymbolKind.VALUE]
            if len(variant) == 1 and (dimension := self._dimension_of.get(variant[0].op)):  # type: ignore[arg-type]
                term = Polynomial({monomial: coefficient}).get_coefficient(variant[0])
                form[dimension] = form[dimension] + term if dimension in form else term
            else:
                remaining += [s.op for s in variant if s.op]
        return form, remaining

    def _get_address(self, load: Op) -> Op:
        """Return the offset of a load that is in bounds, which is the extension of this value."""
        return self.graph.slice(load.byte_offset, 0, BITS)

    def _find_forms(self, root: Op) -> list[LinearForm]:
        """Return linear forms of the indices, such that `root` is a function of their values."""
        for op in walk_expressions([root], self._forms):
            forms, sources = [], list(op.operands)
            if op.width and (affine := self._affine[op]).bits >= op.width:
                form, remaining = self._split_polynomial(affine.polynomial)
                if op not in remaining:
                    forms, sources = [form], remaining
            for form in (form for source in sources for form in self._forms[source]):
                forms += [form] * (form not in forms)
            self._forms[op] = [form for form in forms if form]
        return self._forms[root]

    def _find_coordinates(self, op: Op, reduction: Sequence[Dimension]) -> frozenset[Coordinate]:
        """Merge an index of the band with one of `reduction` where `op` reads only a sum of the two."""
        forms = self._find_forms(op)
        unmerged = [d for d in self.nest.dimensions if any(d in form for form in forms)]
        candidates = []
        for first, second in product(unmerged, repeat=2):
            form = next(form for form in forms if first in form)
            if (first in reduction) == (second in reduction) or second not in form:
                continue
            factor = divmod(form[second], form[first])[0].constant
            overlaps = factor and abs(factor) < min(first.count.constant or 1 << BITS, _MAX_WINDOW_FACTOR + 1)
            if (
                factor
                and overlaps
                and all(
                    (first in f) == (second in f) and (first not in f or f[second] == f[first] * factor)
                    for f in forms
                )
            ):
                candidates.append(Coordinate(first, second, factor))
        coordinates = []
        for candidate in sorted(candidates, key=lambda c: (abs(c.factor), c.dimension in reduction)):
            if candidate.dimension in unmerged and candidate.window in unmerged:
                coordinates.append(candidate)
                unmerged = [d for d in unmerged if d not in candidate[:2]]
        return frozenset([*coordinates, *map(Coordinate, unmerged)])

    def _find_operands(self) -> list[Op]:
        """Return the largest expressions that have no more distinct values than one of their loads."""
        graph, roots = self.graph, self.nest.reduction_roots
        stageable: dict[Op, frozenset[Coordinate]] = {}
        for op in walk_expressions(roots):
            variables = graph.find_variables(op)
            inherited = [stageable[arg] for arg in op.operands if arg in stageable]
            if (
                variables
                and variables <= self._dimension_of.keys()
                and (inherited or op.opcode is Opcode.LOAD)
            ):
                coordinates = self._find_coordinates(op, self.nest.reduction)
                if op.opcode is Opcode.LOAD or (coordinates in inherited and not self._mixes_directions(op)):
                    stageable[op] = coordinates
        users = [*roots, *(arg for op in walk_expressions(roots, stageable) for arg in op.operands)]
        return list(dict.fromkeys(op for op in users if op in stageable))

    def _find_fastest_index(self, load: Op) -> Op | None:
        strides = estimate_strides(self.graph, load.byte_offset)
        return min(
            (d.index for d in self.nest.dimensions if strides.get(d.index)),
            key=strides.__getitem__,
            default=None,
        )

    def _mixes_directions(self, op: Op) -> bool:
        """Return whether no order of the indices makes all loads of `op` sequential."""
        variables = self.graph.find_variables(op)
        loads = [load for load in list_loads([op]) if self.graph.find_variables(load) == variables]
        return len(set(map(self._find_fastest_index, loads))) > 1

    def _is_transposed(self, load: Op) -> bool:
        innermost, fastest = self.nest.band[-1].index, self._find_fastest_index(load)
        return innermost in self.graph.find_variables(load) and fastest not in (innermost, None)

    def _order_coordinates(self, value: Op, coordinates: Iterable[Coordinate]) -> list[Coordinate]:
        load = max(list_loads([value]), key=lambda op: len(self.graph.find_variables(op)))
        strides, position = estimate_strides(self.graph, load.byte_offset), self.nest.dimensions.index
        return sorted(
            coordinates,
            key=lambda c: (-(strides.get(c.dimension.index) or float("inf")), position(c.dimension)),
        )

    def _group_by_coordinates(self, values: Sequence[Op], reduction: Sequence[Dimension]) -> list[Footprint]:
        footprints: dict[tuple[Coordinate, ...], Footprint] = {}
        for value in values:
            coordinates = self._order_coordinates(value, self._find_coordinates(value, reduction))
            value_range = self.ranges[value]
            bits = min(value_range.bits, value.width)
            footprint = footprints.setdefault(tuple(coordinates), Footprint(coordinates, []))
            footprint.values.append(StagedValue(value, max(bits, 1), value_range.low < 0))
        for footprint in footprints.values():
            footprint.element_bytes = self._find_element_bytes(footprint)
        return list(footprints.values())

    def _find_element_bytes(self, footprint: Footprint) -> int:
        dimension, _, factor = footprint.coordinates[-1]
        loads = [load for load in footprint.loads if dimension.index in self.graph.find_variables(load)]
        for load in loads:
            form, remaining = self._split_polynomial(self._affine[self._get_address(load)].polynomial)
            is_affine = dimension in form and all(
                dimension.index not in self.graph.find_variables(op) for op in remaining
            )
            if not (
                is_affine and load.target.is_buffer and 8 * (form[dimension].constant or 0) == load.width
            ):
                return 0
        return max((load.width // 8 for load in loads), default=0) if factor >= 0 else 0

    def _find_shift(self, leader: Op, load: Op) -> tuple[int, ...] | None:
        """Return the change of the band's indices at which `leader` reads what `load` does."""
        first, second = (self._affine[self._get_address(op)].polynomial for op in (leader, load))
        form, remaining = self._split_polynomial(first)
        if remaining or (leader.target, leader.width) != (load.target, load.width):
            return None
        strides, remainder, shifts = estimate_strides(self.graph, leader.byte_offset), second - first, {}
        for dimension in sorted(form, key=lambda d: -strides.get(d.index, 0)):
            if stride := form[dimension].constant:
                shifts[dimension] = round(remainder.constant_term / stride)
            else:
                shifts[dimension] = divmod(remainder, form[dimension])[0].constant_term
            remainder -= form[dimension] * shifts[dimension]
        if remainder.terms or any(abs(shift) > _MAX_SHIFT for shift in shifts.values()):
            return None
        return tuple(shifts.get(d, 0) for d in self.nest.band)

    def _find_windows(self, loads: Sequence[Op]) -> list[Window]:
        groups: dict[Op, dict[Op, tuple[int, ...]]] = {}
        for load in loads:
            for leader, shifts in groups.items():
                if (shift := self._find_shift(leader, load)) is not None:
                    shifts[load] = shift
                    break
            else:
                groups[load] = {load: (0,) * len(self.nest.band)}
        windows = []
        for leader, shifts in groups.items():
            lead = tuple(map(max, zip(*shifts.values(), strict=True)))
            delays = {
                load: tuple(a - b for a, b in zip(lead, shift, strict=True)) for load, shift in shifts.items()
            }
            windows += [Window(leader, lead, delays)] * (len(shifts) > 1)
        return windows


def compute_word_bytes(bits: int) -> int:
    return ceil_power_of_two(-(-bits // 8))
