"""The geometry that a `NestConfig` gives a nest. The code generator and the cost model both read it."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from kern2hw.config import DimensionConfig, NestConfig
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.loopnest.footprints import Coordinate, Footprint, Footprints
from kern2hw.loopnest.model import Dimension

MAX_BANK_BITS = 8
OPERAND_COPIES = 2
MAX_ARRAY_LANES = 1 << MAX_BANK_BITS
MIN_STATE_DISTANCE = 16  # iterations between two updates of one carried value
_MAX_TILE_WORDS = 1 << 20

type Lane = dict[Dimension, int]


def count_bits(count: int) -> int:
    """Return the width of a counter from 0 to `count - 1`."""
    return (count - 1).bit_length()


class Axis(NamedTuple):
    """The tiling of one dimension. An index within a tile is `lane + lanes * (slot + interleave * block)`."""

    tile: int
    lanes: int
    interleave: int
    extent: int  # of the largest tile, in whole blocks
    is_split: bool  # there may be several tiles
    group: int  # tiles that share the fills of the other dimensions

    @property
    def positions(self) -> int:
        return self.extent // self.lanes

    @property
    def blocks(self) -> int:
        return self.positions // self.interleave


def _make_axis(dimension: Dimension, config: DimensionConfig) -> Axis:
    count, block = dimension.count.constant, config.lanes * config.interleave
    is_split = count is None or count > config.tile
    extent = config.tile if count is None or is_split else -(-count // block) * block
    group = min(config.group, ceil_power_of_two(-(-count // config.tile))) if count else config.group
    return Axis(config.tile, config.lanes, config.interleave, extent, is_split, group)


class BankedAxis(NamedTuple):
    """Position `p` of a coordinate is in bank `p % banks` and row `p // banks`."""

    coordinate: Coordinate
    size: int
    shift: int  # the position at which all indices are 0
    banks: int
    read_count: int  # distinct positions that one iteration reads

    @property
    def rows(self) -> int:
        return -(-self.size // self.banks)


@cache
def _bank_positions(loops: tuple[tuple[int, int, int], ...]) -> tuple[int, int, int, int]:
    """Return the fields of a `BankedAxis` whose position sums `loops`, each (factor, lanes, extent)."""
    offsets, size, shift, alignment = {0}, 1, 0, 0
    for factor, lanes, extent in loops:
        offsets = {offset + factor * lane for offset in offsets for lane in range(lanes)}
        size += abs(factor) * (extent - 1)
        shift += max(-factor, 0) * (extent - 1)
        alignment = gcd(alignment, factor * lanes * (extent > lanes))
    banks = ceil_power_of_two(max(offsets) - min(offsets) + 1)
    return size, shift, gcd(banks, alignment) if len(offsets) > 1 else 1, len(offsets)


class TileShape(NamedTuple):
    """The fill writes `fill_lanes` positions of the last axis at once, so low row bits may be banks too."""

    axes: list[BankedAxis]
    fill_lanes: int

    @property
    def row_banks(self) -> int:
        return max(self.fill_lanes // self.axes[-1].banks, 1)

    @property
    def rows(self) -> int:
        return prod(axis.rows for axis in self.axes)

    @property
    def bank_bits(self) -> int:
        return sum(count_bits(axis.banks) for axis in self.axes)

    @property
    def total_bank_bits(self) -> int:
        return self.bank_bits + count_bits(self.row_banks)

    @property
    def read_count(self) -> int:
        """The distinct reads of one iteration. Each has `row_banks` RAMs."""
        return prod(axis.read_count for axis in self.axes)


class Layout:
    def __init__(self, footprints: Footprints, config: NestConfig) -> None:
        self.footprints, self.nest, self.config = footprints, footprints.nest, config
        nest = self.nest
        self.axes = {d: _make_axis(d, c) for d, c in zip(nest.dimensions, config.dimensions, strict=True)}
        self.band_lanes = prod(self.axes[d].lanes for d in nest.band)
        self.slots = prod(self.axes[d].interleave for d in nest.band)
        self.drain_steps = max(self.band_lanes // config.drain_lanes, 1)
        self.has_chunks = any(self.axes[d].is_split for d in nest.reduction)
        self.has_lead_in = not nest.is_reorderable  # initial values shift in before the first block
        self.grouped = [d for d in nest.band if self.axes[d].group > 1]
        self.group_size = prod(self.axes[d].group for d in self.grouped)

    def is_shared(self, footprint: Footprint) -> bool:
        """Return whether `footprint` is filled once for a group of several tiles."""
        return (
            bool(self.grouped)
            and footprint in self.footprints.operands
            and footprint.dimensions.isdisjoint(self.grouped)
        )

    def count_copies(self, footprint: Footprint) -> int:
        return self.config.shared_copies if self.is_shared(footprint) else OPERAND_COPIES

    def list_lanes(self, dimensions: Sequence[Dimension]) -> list[Lane]:
        """List the lanes of `dimensions`, the last of which changes fastest."""
        lanes = product(*(range(self.axes[d].lanes) for d in dimensions))
        return [dict(zip(dimensions, lane, strict=True)) for lane in lanes]

    def _bank_coordinate(self, coordinate: Coordinate, lane_counts: Lane) -> BankedAxis:
        terms = ((coordinate.dimension, 1), (coordinate.window, coordinate.factor))
        loops = tuple((factor, lane_counts.get(d, 1), self.axes[d].extent) for d, factor in terms if d)
        return BankedAxis(coordinate, *_bank_positions(loops))

    def _compute_shape(self, footprint: Footprint) -> TileShape:
        """Bank `footprint` so that the bank of each read is a constant."""
        lane_counts = {self.nest.band[-1]: self.config.output_lanes}
        if footprint in self.footprints.operands:
            lane_counts = {d: axis.lanes for d, axis in self.axes.items()}
        *outer, last = (self._bank_coordinate(c, lane_counts) for c in footprint.coordinates)
        element_bytes = ceil_power_of_two(footprint.element_bytes or self.config.fill_bytes)
        lanes = min(max(self.config.fill_bytes // element_bytes, 1), ceil_power_of_two(last.size))
        return TileShape([*outer, last._replace(size=-(-last.size // lanes) * lanes)], lanes)

    @cached_property
    def shapes(self) -> dict[Footprint, TileShape]:
        return {f: self._compute_shape(f) for f in (*self.footprints.operands, *self.footprints.transposed)}

    @cached_property
    def point_bits(self) -> list[tuple[Dimension, int]]:
        """The (dimension, bit of its index) of each address bit of a tile of results, lowest first."""
        fields: list[list[tuple[Dimension, int]]] = [[], [], []]
        for dimension in reversed(self.nest.band):
            axis = self.axes[dimension]
            lane_bits, block_bits = count_bits(axis.lanes), count_bits(axis.lanes * axis.interleave)
            for bit in range(lane_bits + count_bits(axis.positions)):
                fields[(bit >= lane_bits) + (bit >= block_bits)].append((dimension, bit))
        return [entry for field in fields for entry in field]

    @property
    def drain_bank_bits(self) -> tuple[int, ...]:
        return tuple(range(count_bits(self.config.drain_lanes)))

    @property
    def result_bank_bits(self) -> tuple[int, ...]:
        output_bits = {(self.nest.band[-1], bit) for bit in range(count_bits(self.config.output_lanes))}
        positions = (k for k, entry in enumerate(self.point_bits) if entry in output_bits)
        return tuple(sorted({*self.drain_bank_bits, *positions}))

    @cached_property
    def halos(self) -> list[int]:
        """The extra iterations of each band dimension that fill the sliding windows."""
        delays = [delay for window in self.footprints.windows for delay in window.delays.values()]
        return [max((delay[k] for delay in delays), default=0) for k in range(len(self.nest.band))]

    @cached_property
    def output_counts(self) -> list[int]:
        """The maximum iterations of the output loop in each band dimension."""
        counts = [self.axes[d].extent + halo for d, halo in zip(self.nest.band, self.halos, strict=True)]
        innermost = -(-counts[-1] // self.config.output_lanes)
        return [*counts[:-1], max(innermost, MIN_STATE_DISTANCE if self.nest.carried else 1)]

    def _may_have_any_lanes(self, dimension: Dimension) -> bool:
        """Return whether `dimension` is the top field of a lane's number, and not the one that is stored."""
        band = self.nest.band
        return dimension in band[:-1] and all(self.axes[d].lanes == 1 for d in band[: band.index(dimension)])

    def find_violation(self) -> str | None:
        """Return why the config cannot be built, or None."""
        nest, config = self.nest, self.config
        for dimension, axis in self.axes.items():
            is_reduced = dimension in nest.reduction
            is_unrolled = is_reduced and axis.lanes == dimension.count.constant
            block = axis.interleave * (ceil_power_of_two(axis.lanes) if is_unrolled else axis.lanes)
            if axis.interleave.bit_count() > 1 or axis.tile % block or (axis.tile // block).bit_count() > 1:
                return f"the tile of '{dimension.name}' must be lanes * interleave * a power of two"
            if axis.lanes.bit_count() > 1 and not (is_unrolled or self._may_have_any_lanes(dimension)):
                return f"the lanes of '{dimension.name}' must be a power of two"
            if axis.lanes > 1 and (not nest.reduction or (is_reduced and not nest.is_reorderable)):
                return f"'{dimension.name}' cannot have lanes"
            if axis.interleave > 1 and (is_reduced or nest.is_reorderable):
                return f"'{dimension.name}' cannot be interleaved"
            if axis.group.bit_count() > 1 or (axis.group > 1 and not nest.can_group(dimension)):
                return f"'{dimension.name}' cannot have a group of {axis.group} tiles"
        if config.drain_lanes.bit_count() > 1 or self.band_lanes % config.drain_lanes:
            return "drain_lanes must be a power of two that divides the lanes of the parallel loops"
        max_output_lanes = (
            1 if self.footprints.windows else ceil_power_of_two(self.axes[nest.band[-1]].extent)
        )
        if config.output_lanes.bit_count() > 1 or config.output_lanes > max_output_lanes:
            return f"output_lanes must be a power of two up to {max_output_lanes}"
        if config.fill_bytes.bit_count() > 1:
            return "fill_bytes must be a power of two"
        shapes = self.shapes.values()
        bank_bits = [len(self.result_bank_bits), *(shape.total_bank_bits for shape in shapes)]
        if (
            prod(axis.lanes for axis in self.axes.values()) > MAX_ARRAY_LANES
            or max(bank_bits) > MAX_BANK_BITS
        ):
            return f"it needs more than {MAX_ARRAY_LANES} lanes or banks"
        words = [prod(self.output_counts[1:]) * bool(self.footprints.windows or nest.carried)]
        result_tiles = self.group_size if self.has_chunks else bool(nest.reduction)
        words += [result_tiles << len(self.point_bits), *(s.rows << s.bank_bits for s in shapes)]
        return f"a tile exceeds {_MAX_TILE_WORDS:,} words" if max(words) > _MAX_TILE_WORDS else None
