"""The cost model of a tiled nest: its cycles and its area, from its layout alone."""

from collections.abc import Container, Iterable, Sequence
from enum import Enum
from functools import cache
from itertools import chain
from math import ceil, prod
from typing import NamedTuple

from kern2hw.ecp5.resources import Resources, estimate_op_resources
from kern2hw.ecp5.storage import choose_ram_storage
from kern2hw.estimate.nest_launch import NestLaunch
from kern2hw.estimate.nest_traffic import (
    Sizes,
    Stream,
    are_all_cached,
    count_lines,
    fits_cache,
    get_line_cycles,
    list_assumed_sizes,
    list_nest_streams,
    list_streams,
)
from kern2hw.ir.opcodes import FLOAT, SHIFTS, Opcode
from kern2hw.ir.ops import Op
from kern2hw.loopnest.array import compute_sum_range
from kern2hw.loopnest.expressions import list_loads, walk_expressions
from kern2hw.loopnest.footprints import Footprint, Footprints, compute_word_bytes
from kern2hw.loopnest.layout import MIN_STATE_DISTANCE, OPERAND_COPIES, Layout, TileShape, count_bits
from kern2hw.loopnest.model import Dimension
from kern2hw.loopnest.windows import list_delay_steps
from kern2hw.options import Options
from kern2hw.passes.lowering.inline import get_shareable_callee
from kern2hw.passes.scalar.arithmetic_lowering import DSP_BITS
from kern2hw.schedule.global_memory.spec import MemorySpec
from kern2hw.schedule.shared_operators import estimate_function_resources

_LOOP_LUT4, _ACCESS_LUT4, _SMALL_FUNCTION_LUT4 = 350, 450, 60  # an access includes its load-store unit
_WIDE_LOAD_LUT4, _WIDE_BYTE_LUT4 = 450, 40  # for a wide load, which may be unaligned, and for each byte
_CONTROL_DSP = 2  # for the trip count of the array
_DRAIN_CYCLES = 24  # of a loop whose next invocation waits for the previous one
_OVERLAP_NORM = 6  # stages that overlap take this norm of their times; they never overlap perfectly
# Cycles of an operation on a recurrence. Other logic takes `_LOGIC_LATENCY`.
_LATENCIES = {Opcode.FADD: 9, Opcode.FSUB: 9, Opcode.FMUL: 8, Opcode.MUL: 3, Opcode.FLT: 1, Opcode.FLE: 1}
_FUNCTION_LATENCY, _LOGIC_LATENCY, _RAM_LATENCY = 16, 0.33, 2


class Limit(Enum):
    """The stage of a tiled nest that takes longest."""

    ARITHMETIC = "the compute array"
    MEMORY = "DRAM bandwidth"
    FILL = "the tile fills"
    OUTPUT = "the output loop"


class NestCycles(NamedTuple):
    total: float
    limit: Limit


def _overlap(*cycles: float) -> float:
    return float(sum(value**_OVERLAP_NORM for value in cycles) ** (1 / _OVERLAP_NORM))


@cache
def _estimate_ram(bits: int, depth: int, count: int) -> Resources:
    return (
        choose_ram_storage(min(bits + 7 & -8, 8 * compute_word_bytes(bits)), max(depth, 1)).resources * count
    )


def _include_gaps(footprint: Footprint, extents: Sizes) -> Sizes:
    """Return `extents` as the fill of `footprint` covers them: it also loads what a stride skips."""
    return {**extents} | {
        dimension: max(extents[dimension], abs(factor))
        for dimension, window, factor in footprint.coordinates
        if window and extents[window] > 1
    }


class NestModel:
    """Estimates any layout of one nest. Without a `launch`, pitches are assumed and guards are true."""

    def __init__(
        self, footprints: Footprints, memory: MemorySpec, options: Options, launch: NestLaunch | None = None
    ) -> None:
        self.footprints, self.nest, self.memory, self.options = footprints, footprints.nest, memory, options
        nest = self.nest
        self.assumed_sizes = list_assumed_sizes(footprints, memory)
        self.line_cycles = get_line_cycles(memory)
        staged = [*footprints.operands, *footprints.transposed]
        self._streams = {footprint: list_streams(nest, footprint.loads, launch) for footprint in staged}
        inits = [accumulator.init for accumulator in nest.accumulators]
        self._initial_streams = list_streams(nest, list_loads(inits), launch)
        staged_values = {entry.value for footprint in staged for entry in footprint.values}
        delayed = {load for window in footprints.windows for load in window.delays}
        direct = [
            *list_loads(nest.output_roots, staged_values | delayed),
            *(w.leader for w in footprints.windows),
        ]
        self._output_streams = list_streams(nest, [*direct, *nest.stores], launch)
        self._all_streams = [*chain(*self._streams.values()), *self._initial_streams, *self._output_streams]
        self._are_all_cached: dict[tuple[float, ...], bool] = {}

        self._array_costs = self._list_costs(nest.reduction_roots, staged_values)
        values = [op for store in nest.stores for op in (store.predicate, store.stored_value)]
        values += [state.next_value for state in nest.states]
        self._output_costs = self._list_costs(values, set(list_loads(values)))
        self._fill_costs = {
            f: sum(
                (cost for _, cost in self._list_costs([v.value for v in f.values], set(f.loads))), Resources()
            )
            for f in staged
        }
        fill_roots = [*staged_values, *inits]
        fill_loads = list_loads(fill_roots)
        accesses = [*fill_loads, *direct, *nest.stores]
        self._output_access_count = len(direct) + len(nest.stores)
        self._fixed_resources = sum(
            (cost for _, cost in self._list_costs(fill_roots, set(fill_loads))),
            Resources(
                lut4=_LOOP_LUT4 * (len(staged) + 2 + 2 * bool(nest.reduction)) + _ACCESS_LUT4 * len(accesses),
                dsp=_CONTROL_DSP * bool(nest.reduction),
            ),
        )
        costs = [cost for _, cost in (*self._array_costs, *self._output_costs)]
        self.fallback_resources = sum(costs, Resources(self._fixed_resources.lut4 // 3))
        self.recurrence_latency = self._estimate_recurrence_latency()

    def _estimate_op(self, op: Op) -> Resources:
        ranges = self.footprints.ranges
        if op.opcode in FLOAT or op.opcode is Opcode.CALL:
            callee = get_shareable_callee(op, op.operands, self.options)
            return estimate_function_resources(callee) if callee else Resources(lut4=_SMALL_FUNCTION_LUT4)
        if op.opcode is Opcode.MUL and op.operands[1].constant is None:
            first, second = (ceil(max(ranges[arg].bits, 1) / DSP_BITS) for arg in op.operands)
            count = sum((i + j) * DSP_BITS < op.width for i in range(first) for j in range(second))
            return Resources(lut4=(count - 1) * DSP_BITS, dsp=count)
        if op.opcode in (Opcode.MUL, Opcode.UDIV, Opcode.SDIV, Opcode.UREM, Opcode.SREM):
            return Resources(lut4=op.width * (2 if op.operands[1].constant else op.width * 2))
        if op.opcode in SHIFTS and op.operands[1].constant is not None:
            return Resources()
        bits = max(ranges[value].bits for value in (op, *op.operands))
        width = max(value.width for value in (op, *op.operands))
        return Resources(lut4=estimate_op_resources(op).lut4 * bits // max(width, 1))

    def _list_costs(
        self, roots: Iterable[Op], boundary: Container[Op]
    ) -> list[tuple[list[Dimension], Resources]]:
        """List the resources of one copy of `roots`, by the dimensions whose lanes need their own."""
        nest, costs = self.nest, dict[frozenset[Op], Resources]()
        indices = frozenset(d.index for d in nest.dimensions)
        for op in walk_expressions(roots, boundary):
            if op.operands and (variables := nest.graph.find_variables(op)):
                key = variables if variables <= indices else indices
                costs[key] = costs.get(key, Resources()) + self._estimate_op(op)
        return [([d for d in nest.dimensions if d.index in key], cost) for key, cost in costs.items()]

    def _estimate_recurrence_latency(self) -> float:
        accumulators = [r for r in self.nest.accumulators if not r.term]
        delays = {accumulator.phi: 0.0 for accumulator in accumulators}
        for op in walk_expressions([accumulator.next_value for accumulator in accumulators]):
            if sources := [delays[arg] for arg in op.operands if arg in delays]:
                is_function = op.opcode in FLOAT or op.opcode is Opcode.CALL
                delay = _FUNCTION_LATENCY if is_function else _LOGIC_LATENCY
                delay = 0 if self._estimate_op(op) == Resources() else _LATENCIES.get(op.opcode, delay)
                delays[op] = max(sources) + delay * (2 if is_function and op.width > 32 else 1)
        return max(delays.values(), default=0) + 2 * _LOGIC_LATENCY

    def count_products(self, sizes: Sizes) -> int:
        """Count the 18 x 18 multiplications of the nest, apart from those of addresses."""
        groups = ((self._array_costs, self.nest.dimensions), (self._output_costs, self.nest.band))
        return round(
            sum(cost.dsp * prod(sizes[d] for d in loops) for costs, loops in groups for _, cost in costs)
        )

    def estimate_compulsory_cycles(self, sizes: Sizes) -> int:
        """Estimate the DRAM time if each array is read once and written once."""
        return round(self.line_cycles * sum(count_lines(s, sizes) for s in list_nest_streams(self.nest)))

    def estimate_resources(self, layout: Layout) -> Resources:
        nest, config, axes = self.nest, layout.config, layout.axes
        total, lanes = self._fixed_resources, prod(axis.lanes for axis in axes.values())
        total += Resources(lut4=_LOOP_LUT4 * bool(layout.grouped))
        for dimensions, cost in self._array_costs:
            total += cost * prod(axes[d].lanes for d in dimensions)
        for _, cost in self._output_costs:
            total += cost * config.output_lanes
        total += Resources(lut4=_ACCESS_LUT4 // 2 * self._output_access_count * (config.output_lanes - 1))
        for footprint, shape in layout.shapes.items():
            depth = layout.count_copies(footprint) << count_bits(shape.rows)
            ram_count = shape.read_count * shape.row_banks
            for staged in footprint.values:
                total += _estimate_ram(staged.bits, depth // shape.row_banks, ram_count)
                total += Resources(lut4=(staged.bits // 2 + 6) * ram_count)
            wide_bytes = shape.fill_lanes * footprint.element_bytes * (shape.fill_lanes > 1)
            total += Resources(
                lut4=(_WIDE_LOAD_LUT4 * bool(wide_bytes) + _WIDE_BYTE_LUT4 * wide_bytes)
                * len(self._streams[footprint])
            )
            total += self._fill_costs[footprint] * (shape.fill_lanes - 1)
        points = 1 << len(layout.point_bits)
        banks = 1 << len(layout.result_bank_bits)
        for accumulator in nest.accumulators:
            bits, width = compute_sum_range(layout, accumulator)[0], accumulator.phi.width
            adders = lanes * bits if accumulator.term else layout.band_lanes * bits
            total += Resources(
                lut4=adders
                + layout.band_lanes * bits * (1 + bool(accumulator.term))
                + 2 * width * max(banks, config.drain_lanes)
            )
            total += _estimate_ram(bits, layout.slots, 2 * layout.band_lanes * (layout.slots > 1))
            total += _estimate_ram(width, points * config.result_copies // banks, banks)
            depth = points // config.drain_lanes
            total += _estimate_ram(width, depth * layout.group_size, config.drain_lanes * layout.has_chunks)
            if nest.graph.find_variables(accumulator.init):
                total += _estimate_ram(width, depth * OPERAND_COPIES, config.drain_lanes)
        for state in nest.states:
            total += _estimate_ram(state.phi.width, prod(layout.output_counts[1:]), config.output_lanes)
        for window in self.footprints.windows:
            for _, _, level in list_delay_steps(window):
                is_ram = level < len(nest.band) - 1
                total += _estimate_ram(window.leader.width, prod(layout.output_counts[level + 1 :]), is_ram)
        return total

    def _estimate_dram(
        self, streams: Sequence[Stream], extents: Sizes, repeats: float, sizes: Sizes
    ) -> float:
        """Estimate the cycles of `repeats` transfers of a box. A small array stays in the cache."""
        lines, key = 0.0, tuple(sizes.values())
        if key not in self._are_all_cached:
            self._are_all_cached[key] = are_all_cached(self._all_streams, sizes, self.memory)
        for stream in streams if self.line_cycles else ():
            total_lines = count_lines(stream, sizes)
            if stream.is_store:  # once for each point of its own dimensions
                lines += count_lines(stream, extents) * prod(
                    sizes[d] / min(extents[d], sizes[d]) for d, _ in stream.strides
                )
            else:
                lines += (
                    total_lines
                    if self._are_all_cached[key] or fits_cache(total_lines, self.memory)
                    else count_lines(stream, extents) * repeats
                )
        return lines * self.line_cycles

    def _estimate_fill(self, shape: TileShape, extents: Sizes) -> float:
        coordinates = (axis.coordinate for axis in shape.axes)
        *outer, row = (extents[d] + (abs(f) * (extents[w] - 1) if w else 0) for d, w, f in coordinates)
        return prod(outer) * (row / shape.fill_lanes + (shape.fill_lanes > 1))

    def estimate_cycles(self, layout: Layout, sizes: Sizes, *, is_exact: bool = False) -> NestCycles:
        """Estimate a launch of `sizes`. Unless `is_exact`, average over run-time sizes near those."""
        nest, axes, config = self.nest, layout.axes, layout.config

        def count_groups(dimension: Dimension, size: int) -> float:
            """Count groups of `size` indices. The last is half full on average, unless that is known."""
            ratio = sizes[dimension] / size
            return ceil(ratio) if is_exact or dimension.count.constant or size == 1 else max(ratio + 0.5, 1)

        tile_counts = {d: count_groups(d, axis.tile) for d, axis in axes.items()}
        for k, dimension in enumerate(nest.reduction if not nest.is_reorderable else ()):
            if any(tile_counts[inner] > 1 for inner in nest.reduction[k + 1 :]):
                tile_counts[dimension] = sizes[dimension]
        extents = {d: sizes[d] / tile_counts[d] for d in axes}
        tiles, chunks = (prod(tile_counts[d] for d in group) for group in (nest.band, nest.reduction))

        array = 0.0
        if nest.reduction:
            blocks = prod(count_groups(d, axes[d].lanes * axes[d].interleave) for d in nest.band) / tiles
            steps = prod(count_groups(d, axes[d].lanes) for d in nest.reduction) / chunks
            periods = blocks * max(steps, layout.drain_steps) + layout.drain_steps * (1 + layout.has_lead_in)
            latency = self.recurrence_latency + _RAM_LATENCY * (layout.slots > 1)
            array = periods * layout.slots * ceil(latency / layout.slots) + _DRAIN_CYCLES
        group_count = prod(
            count_groups(d, axes[d].tile * axes[d].group) if d in layout.grouped else tile_counts[d]
            for d in nest.band
        )

        def estimate_fills(repeats: float, *, is_shared: bool) -> tuple[float, float]:
            """Return the cycles of the slowest fill loop, and those of DRAM for all, in one of `repeats`."""
            footprints = [f for f in self.footprints.operands if layout.is_shared(f) == is_shared]
            cycles = max((self._estimate_fill(layout.shapes[f], extents) for f in footprints), default=0)
            dram = sum(
                self._estimate_dram(self._streams[f], _include_gaps(f, extents), repeats, sizes)
                for f in footprints
            )
            return cycles, dram / repeats

        fill, fill_dram = estimate_fills(tiles * chunks, is_shared=False)
        shared_fill, shared_dram = estimate_fills(group_count * chunks, is_shared=True)

        output_extents = extents | {
            d: extents[d] + halo for d, halo in zip(nest.band, layout.halos, strict=True)
        }
        *outer, innermost = nest.band
        row = count_groups(innermost, config.output_lanes) / tile_counts[innermost] + layout.halos[-1]
        output = prod(output_extents[d] for d in outer) * max(row, MIN_STATE_DISTANCE if nest.carried else 1)
        early_streams = [
            *self._initial_streams,
            *(s for f in self.footprints.transposed for s in self._streams[f]),
        ]
        early = prod(extents[d] for d in nest.band) * bool(self._initial_streams)
        early = max(
            [early, *(self._estimate_fill(layout.shapes[f], extents) for f in self.footprints.transposed)]
        )
        early_dram = self._estimate_dram(early_streams, extents, tiles, sizes) / tiles
        output_dram = sum(
            self._estimate_dram([stream], extents if stream.is_store else output_extents, tiles, sizes)
            for stream in self._output_streams
        ) / tiles  # fmt: skip

        group_tiles = tiles / group_count
        stages = {
            Limit.ARITHMETIC: array * chunks,
            Limit.FILL: max(fill * chunks, shared_fill * chunks / group_tiles, early),
            Limit.OUTPUT: output + _DRAIN_CYCLES,
            Limit.MEMORY: (fill_dram + shared_dram / group_tiles) * chunks + early_dram + output_dram,
        }
        limit = max(stages, key=stages.__getitem__)
        first_fill = max(fill, fill_dram) + self.memory.latency
        last_output = max(output, output_dram) + self.memory.latency
        if not layout.grouped:
            step = max(_overlap(array, fill, fill_dram), (first_fill + array) / OPERAND_COPIES)
            latency = (first_fill + array + (chunks - 1) * step) * bool(nest.reduction) + last_output
            period = max(_overlap(*stages.values()), latency / config.result_copies * bool(nest.reduction))
            return NestCycles(max(early, early_dram) + latency + (tiles - 1) * period, limit)

        is_overlapped = config.shared_copies > 1 and group_count * chunks > 1
        shared = max(shared_fill, shared_dram) + self.memory.latency

        def estimate_step(*, is_first: bool, is_last: bool) -> float:
            """Estimate one chunk of one tile. The first loads the initial values, and the last is output."""
            dram = fill_dram + is_overlapped * shared_dram / group_tiles
            dram += is_first * early_dram + is_last * output_dram
            loops = [
                array,
                fill,
                is_overlapped * shared_fill / group_tiles,
                is_first * early,
                is_last * output,
            ]
            return max(
                _overlap(dram, *loops),
                (first_fill + array) / OPERAND_COPIES,
                (first_fill + array + is_last * last_output) / config.result_copies,  # it is held that long
            )

        tile = (2 - chunks) * estimate_step(is_first=True, is_last=True) if chunks < 2 else 0
        if chunks > 1:
            ends = estimate_step(is_first=True, is_last=False) + estimate_step(is_first=False, is_last=True)
            tile += min(chunks - 1, 1) * ends + max(chunks - 2, 0) * estimate_step(
                is_first=False, is_last=False
            )
        waits = 1 if is_overlapped else group_count * chunks
        return NestCycles(waits * shared + first_fill + tiles * tile + last_output, limit)
