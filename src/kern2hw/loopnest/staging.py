"""Fills banked tiles with the values of a footprint, and reads them for each lane."""

from collections.abc import Mapping, Sequence

from kern2hw.ir.attributes import Ivdep, LoopRole, TilePurpose
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.loopnest.expressions import list_loads
from kern2hw.loopnest.footprints import Footprint
from kern2hw.loopnest.layout import Lane, count_bits
from kern2hw.loopnest.loops import emit_flat_loop, emit_product, emit_shift_right, emit_sum
from kern2hw.loopnest.model import Dimension
from kern2hw.loopnest.tiles import Tile, TileContext


class StagedFootprint:
    """The tiles of `footprint`, declared and filled where the builder is."""

    def __init__(
        self, context: TileContext, footprint: Footprint, purpose: TilePurpose, predicate: Op
    ) -> None:
        self.context, self.b, self.footprint = context, context.b, footprint
        self.shape = shape = context.layout.shapes[footprint]
        self.tiles, copies = [], context.layout.count_copies(footprint)
        for staged in footprint.values:
            load = list_loads([staged.value])[0]
            words, bank_bits = shape.rows << shape.bank_bits, range(shape.total_bank_bits)
            name = f"{load.target.name} (tile)"
            self.tiles.append(Tile(name, purpose, load.location, staged.bits, words, bank_bits, copies))
            self.tiles[-1].declare(self.b)
        self._reads: dict[tuple[int, ...], dict[Op, Op]] = {}
        self._emit_fill(predicate)

    def _emit_fill(self, predicate: Op) -> None:
        """Evaluate the values once for each position, with their clamps and guards."""
        context, b = self.context, self.b
        b.loc = self.tiles[0].object.location
        lasts, starts, positions = [], [], {}
        for axis in self.shape.axes:
            dimension, window, factor = axis.coordinate
            last, start = context.spans[dimension].last, b.false
            if window:
                window_last = context.spans[window].last
                halo = emit_product(b, window_last, abs(factor))
                last, positions[window] = emit_sum(b, last, halo), window_last if factor < 0 else b.false
                if factor < 0:
                    width = max(halo.width, axis.shift.bit_length())
                    start = b.binary(Opcode.SUB, b.const(axis.shift, width), b.resize(halo, width))
            lasts.append(b.resize(last, max(count_bits(axis.size), 1)))
            starts.append(start)
        lanes = self.shape.fill_lanes
        lasts[-1] = emit_shift_right(b, lasts[-1], count_bits(lanes))
        info = context.make_info(LoopRole.FILL, Ivdep(b.loc, tuple(tile.object for tile in self.tiles)))
        with emit_flat_loop(b, predicate, info, lasts) as (_, counter):
            *outer_values, step = counter.values
            stores = []
            for lane in range(lanes):
                indices = [*outer_values, emit_sum(b, emit_product(b, step, lanes), lane)]
                positions |= {
                    a.coordinate.dimension: i for a, i in zip(self.shape.axes, indices, strict=True)
                }
                values = context.substitute(positions)
                indices[-1] = b.concat(b.const(lane, count_bits(lanes)), step)  # shows the constant bank
                address = self._emit_address(
                    [emit_sum(b, *pair) for pair in zip(indices, starts, strict=True)]
                )
                stores += [
                    (tile, address, values[v.value])
                    for tile, v in zip(self.tiles, self.footprint.values, strict=True)
                ]
            for tile, address, value in stores:
                tile.store(b, b.true, address, value)

    def _emit_address(self, positions: Sequence[Op]) -> Op:
        b, banks, row = self.b, [], self.b.false
        for axis, position in zip(self.shape.axes, positions, strict=True):
            row_banks = self.shape.row_banks if axis is self.shape.axes[-1] else 1
            bank_bits = count_bits(axis.banks * row_banks)
            banks.append(b.resize(position, bank_bits))
            row = emit_sum(
                b, emit_product(b, row, axis.rows // row_banks), emit_shift_right(b, position, bank_bits)
            )
        return b.concat(*banks, row)

    def read_values(self, steps: Mapping[Dimension, Op], lane_counts: Lane, lane: Lane) -> dict[Op, Op]:
        """Return the staged values where the position of each dimension is `steps * lane_counts + lane`.

        All calls must be in one loop, with the same `steps`. Lanes that read one word share the load.
        """
        b, width = self.b, count_bits(self.shape.rows) + 1
        offsets = tuple(
            axis.shift + lane[dimension] + (factor * lane[window] if window else 0)
            for axis in self.shape.axes
            for dimension, window, factor in [axis.coordinate]
        )
        if offsets not in self._reads:
            terms, constant, stride = [b.const(0, width)], 0, self.shape.rows
            for axis, offset in zip(self.shape.axes, offsets, strict=True):
                stride //= axis.rows
                constant += offset // axis.banks * stride
                dimension, window, factor = axis.coordinate
                for moving, scale in [(dimension, 1), *([(window, factor)] if window else [])]:
                    rows_per_step = scale * lane_counts[moving] // axis.banks * stride
                    terms.append(b.binary(Opcode.MUL, b.resize(steps[moving], width), rows_per_step))
            row = b.binary(Opcode.ADD, b.emit_tree(Opcode.ADD, terms), constant)
            banks = (
                b.const(o, count_bits(axis.banks)) for axis, o in zip(self.shape.axes, offsets, strict=True)
            )
            address = b.concat(*banks, row)
            self._reads[offsets] = {
                staged.value: b.resize(tile.load(b, address), staged.value.width, signed=staged.is_signed)
                for tile, staged in zip(self.tiles, self.footprint.values, strict=True)
            }
        return self._reads[offsets]
