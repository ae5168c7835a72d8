"""The output loop of a tile: it runs the code after the reduction, in the order of the stores."""

from collections.abc import Mapping, Sequence
from math import prod

from kern2hw.ir.attributes import Ivdep, LoopRole, TilePurpose
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.loopnest.array import AccumulatorTiles
from kern2hw.loopnest.expressions import INDEX_BITS, Substitution
from kern2hw.loopnest.layout import MIN_STATE_DISTANCE, Layout, count_bits
from kern2hw.loopnest.loops import (
    FlatLoop,
    emit_flat_loop,
    emit_maximum,
    emit_product,
    emit_shift_right,
    emit_sum,
)
from kern2hw.loopnest.model import Dimension, Recurrence
from kern2hw.loopnest.staging import StagedFootprint
from kern2hw.loopnest.tiles import Tile, TileContext
from kern2hw.loopnest.windows import emit_window


def create_state_tiles(layout: Layout) -> dict[Recurrence, Tile]:
    """Return the tiles that hold the carried values between invocations of the output loop."""
    lanes = layout.config.output_lanes
    words = prod(1 << count_bits(count) for count in layout.output_counts[1:]) * lanes
    return {
        state: Tile(
            f"{state.phi.name or 'value'} (carried)", TilePurpose.PARTIAL_RESULTS,
            state.dimension.loop.location, state.phi.width, words, range(count_bits(lanes)),
        )
        for state in layout.footprints.nest.states
    }  # fmt: skip


class _OutputLoop:
    def __init__(
        self,
        context: TileContext,
        tiles: Sequence[AccumulatorTiles],
        states: Mapping[Recurrence, Tile],
        predicate: Op,
    ) -> None:
        self.context, self.b, self.tiles, self.predicate = context, context.b, tiles, predicate
        self.layout, self.nest, self.lanes = context.layout, context.nest, context.layout.config.output_lanes
        self.states, footprints = states, self.layout.footprints
        self.transposed = [
            StagedFootprint(context, f, TilePurpose.TRANSPOSITION, predicate) for f in footprints.transposed
        ]

    def _list_lasts(self) -> list[Op]:
        b, spans, layout = self.b, self.context.spans, self.layout
        lasts = [
            emit_sum(b, spans[d].last, halo) for d, halo in zip(self.nest.band, layout.halos, strict=True)
        ]
        lasts[-1] = emit_shift_right(b, lasts[-1], count_bits(self.lanes))
        if self.nest.carried:
            lasts[-1] = emit_maximum(b, lasts[-1], MIN_STATE_DISTANCE - 1)
        return [
            b.resize(last, max(count_bits(n), 1)) for last, n in zip(lasts, layout.output_counts, strict=True)
        ]

    def _emit_shifted(self, step: Op, distance: int) -> Op:
        return self.b.binary(Opcode.ADD, self.b.resize(step, INDEX_BITS), distance)

    def _emit_windows(self, loop: FlatLoop, steps: Sequence[Op]) -> dict[Op, Op]:
        layout, values = self.layout, dict[Op, Op]()
        for window in layout.footprints.windows:
            positions = {
                d: self._emit_shifted(step, lead - halo)
                for d, step, lead, halo in zip(self.nest.band, steps, window.lead, layout.halos, strict=True)
            }
            stream = self.context.substitute(positions)[window.leader]
            values |= emit_window(loop, window, stream, steps, layout.output_counts)
        return values

    def _emit_lane(
        self, steps: Sequence[Op], lane: int, window_values: Mapping[Op, Op]
    ) -> tuple[Op, Substitution]:
        """Return whether the lane's point exists, and the values there. This updates the carried values."""
        b, context, nest = self.b, self.context, self.nest
        innermost, known, conditions = nest.band[-1], dict(window_values), []
        step_of = dict(zip(nest.band, steps, strict=True))
        positions: dict[Dimension, Op] = step_of | {
            innermost: b.concat(b.const(lane, count_bits(self.lanes)), steps[-1])
        }
        if lane or nest.carried:
            last, position = (
                b.resize(v, INDEX_BITS) for v in (context.spans[innermost].last, positions[innermost])
            )
            conditions.append(b.invert(b.binary(Opcode.ULT, last, position)))
        for dimension, halo in zip(nest.band, self.layout.halos, strict=True):
            if halo:
                conditions.append(
                    b.invert(b.binary(Opcode.ULT, b.resize(positions[dimension], INDEX_BITS), halo))
                )
                positions[dimension] = self._emit_shifted(positions[dimension], -halo)
        for entry in self.tiles:
            known[entry.accumulator.result] = entry.results.load(b, context.emit_point_address(positions))
        lane_counts = dict.fromkeys(nest.band, 1) | {innermost: self.lanes}
        for footprint in self.transposed:
            known |= footprint.read_values(
                step_of, lane_counts, dict.fromkeys(nest.band, 0) | {innermost: lane}
            )
        if self.lanes > 1:  # as a sum, so that the lanes' accesses are seen to be adjacent
            positions[innermost] = self._emit_shifted(emit_product(b, steps[-1], self.lanes), lane)
        exists = b.all_of(*conditions)
        values = context.substitute(positions, known, exists)
        if nest.carried:
            fields = [
                b.resize(s, count_bits(n)) for s, n in zip(steps, self.layout.output_counts, strict=True)
            ]
            address = b.concat(b.const(lane, count_bits(self.lanes)), *fields[:0:-1])
            is_first = b.binary(Opcode.EQ, values[nest.carried.index], 0)
            for state, tile in self.states.items():
                values.values[state.phi] = b.select(is_first, values[state.init], tile.load(b, address))
            for state, tile in self.states.items():
                tile.store(b, b.true, address, values[state.next_value])
        return exists, values

    def emit_loop(self) -> None:
        b, nest = self.b, self.nest
        b.loc = nest.stores[0].location
        carried = Ivdep(b.loc, tuple(tile.object for tile in self.states.values()), MIN_STATE_DISTANCE)
        info = self.context.make_info(LoopRole.EPILOGUE, carried)
        with emit_flat_loop(b, self.predicate, info, self._list_lasts()) as (loop, counter):
            window_values = self._emit_windows(loop, counter.values)
            lanes = [self._emit_lane(counter.values, lane, window_values) for lane in range(self.lanes)]
            stores = [
                (
                    store,
                    [b.all_of(exists, values[store.predicate]), *(values[op] for op in store.operands[1:])],
                )
                for store in nest.stores
                for exists, values in lanes
            ]
            for store, operands in stores:  # after all loads, which read the old contents
                b.loc = store.location
                b.emit_effect(Opcode.STORE, operands, 0, store.access)


def emit_output(
    context: TileContext, tiles: Sequence[AccumulatorTiles], states: Mapping[Recurrence, Tile], predicate: Op
) -> None:
    _OutputLoop(context, tiles, states, predicate).emit_loop()
