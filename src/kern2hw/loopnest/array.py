"""The output-stationary compute array: one flat loop that reduces the blocks of a tile, one after another.

Each lane has an accumulator and a stage of a shift chain. In the last step of a block they swap: the results
enter the chain and shift out during the next block, while the initial values of the block after that shift
in. With interleaving, each of those registers is a small RAM, and every step takes one iteration per slot.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from kern2hw.analysis.range_analysis import Range
from kern2hw.ir.attributes import Ivdep, LoopRole, TilePurpose
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.loopnest.expressions import make_variable
from kern2hw.loopnest.layout import OPERAND_COPIES, Lane, Layout, count_bits
from kern2hw.loopnest.loops import (
    Counter,
    FlatLoop,
    emit_division,
    emit_flat_loop,
    emit_maximum,
    emit_product,
    emit_shift_right,
    emit_sum,
    make_constant,
)
from kern2hw.loopnest.model import Dimension, Recurrence
from kern2hw.loopnest.reductions import mask_term
from kern2hw.loopnest.staging import StagedFootprint
from kern2hw.loopnest.tiles import Tile, TileContext


def compute_sum_range(layout: Layout, accumulator: Recurrence) -> tuple[int, bool]:
    """Return the width of a lane's accumulator within one chunk, and whether it is sign-extended."""
    if not accumulator.term:
        return accumulator.phi.width, False
    low, high, _ = layout.footprints.ranges[accumulator.term]
    steps = prod(layout.axes[d].extent for d in layout.nest.reduction)
    return min(max(Range(min(low, 0) * steps, max(high, 0) * steps).bits, 1), accumulator.phi.width), low < 0


class AccumulatorTiles:
    """The RAMs of one accumulator."""

    def __init__(self, context: TileContext, accumulator: Recurrence) -> None:
        layout, nest, self.accumulator = context.layout, context.nest, accumulator
        words, lane_bits = 1 << len(layout.point_bits), range(count_bits(layout.band_lanes))
        self.bits, self.is_signed = compute_sum_range(layout, accumulator)

        def make_tile(
            kind: str,
            purpose: TilePurpose,
            bits: int,
            words: int,
            banks: Sequence[int],
            copies: int | None = None,
        ) -> Tile:
            name = f"{accumulator.phi.name or 'value'} ({kind})"
            return Tile(name, purpose, nest.reduction[-1].loop.location, bits, words, banks, copies)

        width, drain_banks = accumulator.phi.width, layout.drain_bank_bits
        self.results = make_tile(
            "results",
            TilePurpose.RESULTS,
            width,
            words,
            banks=layout.result_bank_bits,
            copies=layout.config.result_copies,
        )
        self.partial = self.initial = None
        if layout.has_chunks:
            self.partial = make_tile(
                "partial results",
                TilePurpose.PARTIAL_RESULTS,
                width,
                words * layout.group_size,
                banks=drain_banks,
            )
        if nest.graph.find_variables(accumulator.init):
            self.initial = make_tile(
                "initial values", TilePurpose.OPERANDS, width, words, banks=drain_banks, copies=OPERAND_COPIES
            )
        self.slots = [
            make_tile(
                kind, TilePurpose.ACCUMULATORS, self.bits, layout.slots << len(lane_bits), banks=lane_bits
            )
            for kind in ("accumulators", "shift chain")
            if layout.slots > 1
        ]

    def declare(self, b: Builder) -> None:
        for tile in filter(None, (self.results, self.initial)):
            tile.declare(b)

    @property
    def private_tiles(self) -> list[Tile]:
        """Those that only the array accesses."""
        return [*self.slots, *([self.partial] if self.partial else [])]


def emit_initial_values(context: TileContext, tiles: Sequence[AccumulatorTiles], predicate: Op) -> None:
    b, band = context.b, context.nest.band
    if any(entry.initial for entry in tiles):
        lasts = [context.spans[d].last for d in band]
        with emit_flat_loop(b, predicate, context.make_info(LoopRole.FILL), lasts) as (_, counter):
            positions = dict(zip(band, counter.values, strict=True))
            values, address = context.substitute(positions), context.emit_point_address(positions)
            for entry in tiles:
                if entry.initial:
                    entry.initial.store(b, b.true, address, values[entry.accumulator.init])


class _Transfer(NamedTuple):
    """The lanes that enter or leave the chain in this iteration."""

    group: Op
    blocks: Sequence[Op]


class _Control:
    """Opens the array's loop. A period computes one block, or only shifts the chain at the start and end."""

    def __init__(self, context: TileContext, ivdeps: Sequence[Ivdep]) -> None:
        b, layout, nest = context.b, context.layout, context.nest
        axes, drain_steps = layout.axes, layout.drain_steps
        block_lasts, step_lasts = (
            [
                emit_division(b, context.spans[d].last, axes[d].lanes * axes[d].interleave)[0]
                if axes[d].blocks > 1
                else b.false
                for d in dimensions
            ]
            for dimensions in (nest.band, nest.reduction)
        )
        step_count = emit_product(b, *(emit_sum(b, last, 1) for last in step_lasts))
        period = emit_maximum(b, step_count, drain_steps)
        block_count = emit_product(b, *(emit_sum(b, last, 1) for last in block_lasts))
        total_steps = emit_sum(
            b, emit_product(b, block_count, period), drain_steps * (1 + layout.has_lead_in)
        )
        period_last, drain_last = b.binary(Opcode.ADD, period, -1), b.const(drain_steps - 1, period.width)
        info = context.make_info(LoopRole.ARRAY, *ivdeps)
        loop = self.loop = FlatLoop(b, b.true, info, emit_product(b, total_steps, layout.slots))

        slots = Counter(loop, [make_constant(b, layout.slots - 1)], b.true)
        self.slot, ends_step = slots.values[0], slots.is_last
        remaining = loop.add_register(drain_last if layout.has_lead_in else period_last)
        self.is_last_step = b.true if period.constant == 1 else b.binary(Opcode.EQ, remaining, 0)
        ends_period = b.all_of(ends_step, self.is_last_step)

        blocks, has_block = Counter(loop, block_lasts, ends_period), loop.add_register(b.true)
        has_next_block = b.all_of(has_block, b.invert(blocks.is_last))
        loop.update(has_block, has_next_block, ends_period)
        self.blocks, is_computing, will_compute = blocks.values, has_block, has_next_block
        if layout.has_lead_in:
            is_computing, *self.blocks = self._delay_values([has_block, *blocks.values], ends_period)
            will_compute = has_block
        reload = b.select(will_compute, period_last, drain_last)
        loop.update(
            remaining, b.select(self.is_last_step, reload, b.binary(Opcode.ADD, remaining, -1)), ends_step
        )
        self.input = _Transfer(b.binary(Opcode.SUB, drain_last, remaining), blocks.values)

        has_step = loop.add_register(b.const(not layout.has_lead_in, 1))
        steps = Counter(loop, step_lasts, b.all_of(ends_step, has_step))
        loop.update(
            has_step, b.any_of(self.is_last_step, b.all_of(has_step, b.invert(steps.is_last))), ends_step
        )
        self.steps = steps.values
        self.is_active = b.true if (step_count.constant or 0) >= drain_steps else has_step

        group, self.has_output = loop.add_register(b.const(0, period.width)), loop.add_register(b.false)
        loop.update(
            group,
            b.select(self.is_last_step, b.const(0, group.width), b.binary(Opcode.ADD, group, 1)),
            ends_step,
        )
        has_more = b.all_of(self.has_output, b.invert(b.binary(Opcode.EQ, group, drain_last)))
        loop.update(self.has_output, b.select(self.is_last_step, is_computing, has_more), ends_step)
        self.output = _Transfer(group, self._delay_values(self.blocks, ends_period))

    def _delay_values(self, values: Sequence[Op], enable: Op) -> list[Op]:
        b, delayed = self.loop.b, list(values)
        for k, value in enumerate(values):
            if value.constant is None:
                delayed[k] = self.loop.add_register(b.const(0, value.width))
                self.loop.update(delayed[k], value, enable)
        return delayed


class _LaneRegisters:
    """One value for each lane and slot."""

    def __init__(self, control: _Control, lane_count: int, bits: int, name: str, tile: Tile | None) -> None:
        b = control.loop.b
        self.loop, self.tile = control.loop, tile
        self.addresses = [
            b.concat(b.const(k, count_bits(lane_count)), control.slot) for k in range(lane_count)
        ]
        self.values = [
            tile.load(b, address) if tile else self.loop.add_register(b.const(0, bits), name)
            for address in self.addresses
        ]

    def update(self, next_values: Sequence[Op]) -> None:
        for register, address, value in zip(self.values, self.addresses, next_values, strict=True):
            if self.tile:
                self.tile.store(self.loop.b, self.loop.b.true, address, value)
            else:
                self.loop.update(register, value)


class _Array:
    def __init__(
        self, context: TileContext, operands: Sequence[StagedFootprint], tiles: Sequence[AccumulatorTiles]
    ) -> None:
        self.context, self.b, self.layout, self.nest = context, context.b, context.layout, context.nest
        self.operands, self.tiles = operands, tiles
        b, layout, nest = self.b, self.layout, self.nest
        partial = tuple(entry.partial.object for entry in tiles if entry.partial)
        results, slots = (entry.results.object for entry in tiles), (t.object for e in tiles for t in e.slots)
        ivdeps = [Ivdep(b.loc, (*partial, *results)), Ivdep(b.loc, tuple(slots), layout.slots)]
        control = self.control = _Control(context, ivdeps)
        self.steps = dict(zip(nest.reduction, control.steps, strict=True)) | self._join_blocks(control.blocks)
        self.lane_counts = {d: axis.lanes for d, axis in layout.axes.items()}
        self.is_active = make_variable(1)
        staged = {staged.value for operand in operands for staged in operand.footprint.values}
        self.terms = {
            r: mask_term(nest.graph, r.term, self.is_active, staged) for r in nest.accumulators if r.term
        }

    def _join_blocks(self, blocks: Sequence[Op]) -> dict[Dimension, Op]:
        """Return the step of each band dimension: its bits of the slot, then its block."""
        b, steps, low = self.b, {}, 0
        for dimension, block in reversed(list(zip(self.nest.band, blocks, strict=True))):
            bits = count_bits(self.layout.axes[dimension].interleave)
            steps[dimension] = b.concat(b.slice(self.control.slot, low, bits), block)
            low += bits
        return steps

    def _emit_position(self, dimension: Dimension, step: Op, lane: int) -> Op:
        b, lanes = self.b, self.lane_counts[dimension]
        if lanes.bit_count() > 1:
            return emit_sum(b, emit_product(b, step, lanes), lane)
        return b.concat(b.const(lane, count_bits(lanes)), step)

    def _emit_step(self, lane: Lane, accumulators: Mapping[Op, Op]) -> list[Op]:
        """Return the term or else the next value of each accumulator, in one lane of all dimensions."""
        b, spans = self.b, self.context.spans
        positions = {d: self._emit_position(d, self.steps[d], k) for d, k in lane.items()}
        is_active = self.control.is_active
        for d in (d for d in self.nest.reduction if lane[d]):
            count, width = d.count.constant, max(spans[d].last.width, positions[d].width)
            if count is None or count % self.lane_counts[d]:
                is_beyond = b.binary(
                    Opcode.ULT, b.resize(spans[d].last, width), b.resize(positions[d], width)
                )
                is_active = b.all_of(is_active, b.invert(is_beyond))
        known = {**accumulators, self.is_active: is_active}
        for operand in self.operands:
            known |= operand.read_values(self.steps, self.lane_counts, lane)
        values = self.context.substitute(positions, known)
        return [
            values[self.terms[r]]
            if r.term
            else b.select(is_active, values[r.next_value], accumulators[r.phi])
            for r in self.nest.accumulators
        ]

    def _emit_lane(self, lane: Lane, old_values: Sequence[Op]) -> list[Op]:
        b, accumulators = self.b, self.nest.accumulators
        known = {r.phi: value for r, value in zip(accumulators, old_values, strict=True)}
        steps = [self._emit_step(lane | k, known) for k in self.layout.list_lanes(self.nest.reduction)]
        new_values = []
        for accumulator, old, values in zip(accumulators, old_values, zip(*steps, strict=True), strict=True):
            if accumulator.term:
                total = b.emit_tree(Opcode.ADD, [b.slice(term, 0, old.width) for term in values])
            new_values.append(b.binary(Opcode.ADD, old, total) if accumulator.term else values[0])
        return new_values

    def _list_addresses(self, transfer: _Transfer) -> list[Op]:
        b, layout = self.b, self.layout
        steps = self._join_blocks(transfer.blocks).items()
        fields = {d: b.concat(b.const(0, count_bits(self.lane_counts[d])), step) for d, step in steps}
        address = self.context.emit_lane_address(fields)
        high = emit_shift_right(b, address, count_bits(layout.band_lanes))
        group, drain_lanes = (
            b.resize(transfer.group, count_bits(layout.drain_steps)),
            layout.config.drain_lanes,
        )
        return [b.concat(b.const(k, count_bits(drain_lanes)), group, high) for k in range(drain_lanes)]

    def _emit_partial_address(self, address: Op) -> Op:
        """Return the address among the partial results of the whole group, for `address` in one tile."""
        return self.b.concat(self.b.resize(address, len(self.layout.point_bits)), self.context.tile_in_group)

    def _emit_input(self, entry: AccumulatorTiles, address: Op, is_first_chunk: Op) -> Op:
        b, accumulator = self.b, entry.accumulator
        if accumulator.term:
            return b.const(0, entry.bits)
        init = entry.initial.load(b, address) if entry.initial else self.context.invariants[accumulator.init]
        if not entry.partial:
            return init
        return b.select(is_first_chunk, init, entry.partial.load(b, self._emit_partial_address(address)))

    def _emit_output(
        self, entry: AccumulatorTiles, head: Sequence[Op], is_first_chunk: Op, is_last_chunk: Op
    ) -> None:
        b, has_output = self.b, self.control.has_output
        addresses = self._list_addresses(self.control.output)
        values = [b.resize(value, entry.results.bits, signed=entry.is_signed) for value in head]
        if entry.partial and entry.accumulator.term:
            zero = b.const(0, entry.results.bits)
            old_values = [
                b.select(is_first_chunk, zero, entry.partial.load(b, self._emit_partial_address(a)))
                for a in addresses
            ]
            values = [b.binary(Opcode.ADD, *pair) for pair in zip(old_values, values, strict=True)]
        for address, value in zip(addresses, values, strict=True):
            entry.results.store(b, b.all_of(has_output, is_last_chunk), address, value)
            if entry.partial:
                entry.partial.store(b, has_output, self._emit_partial_address(address), value)

    def emit_body(self, is_first_chunk: Op, is_last_chunk: Op) -> None:
        b, control, layout = self.b, self.control, self.layout
        lanes, drain_lanes = layout.list_lanes(self.nest.band), layout.config.drain_lanes
        sums, chains = (
            [
                _LaneRegisters(
                    control,
                    len(lanes),
                    e.bits,
                    e.accumulator.phi.name or "value",
                    e.slots[k] if e.slots else None,
                )
                for e in self.tiles
            ]
            for k in range(2)
        )
        results = [self._emit_lane(lane, [s.values[k] for s in sums]) for k, lane in enumerate(lanes)]
        for entry, accumulators, chain, new_values in zip(
            self.tiles, sums, chains, zip(*results, strict=True), strict=True
        ):
            inputs = [self._emit_input(entry, a, is_first_chunk) for a in self._list_addresses(control.input)]
            shifted = [*chain.values[drain_lanes:], *inputs]
            inits = [b.const(0, entry.bits)] * len(lanes) if entry.accumulator.term else shifted
            accumulators.update(
                [b.select(control.is_last_step, *p) for p in zip(inits, new_values, strict=True)]
            )
            chain.update([b.select(control.is_last_step, *p) for p in zip(new_values, shifted, strict=True)])
            self._emit_output(entry, chain.values[:drain_lanes], is_first_chunk, is_last_chunk)
        control.loop.close(b.false)


def emit_array(
    context: TileContext,
    operands: Sequence[StagedFootprint],
    tiles: Sequence[AccumulatorTiles],
    is_first_chunk: Op,
    is_last_chunk: Op,
) -> None:
    """Add the steps of the current chunk to the results of the current tile."""
    context.b.loc = context.nest.reduction[-1].loop.location
    _Array(context, operands, tiles).emit_body(is_first_chunk, is_last_chunk)
