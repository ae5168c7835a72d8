"""The outer loops of a tiled nest: over tiles or groups of tiles, and over the chunks of the reduction."""

from collections.abc import Iterator
from contextlib import contextmanager

from kern2hw.ir.attributes import Ivdep, LoopInfo, LoopRole, TilePurpose
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.loopnest.array import AccumulatorTiles, emit_array, emit_initial_values
from kern2hw.loopnest.expressions import INDEX_BITS
from kern2hw.loopnest.extraction import COUNT_BITS
from kern2hw.loopnest.layout import count_bits
from kern2hw.loopnest.loops import Counter, emit_division, emit_flat_loop, make_constant
from kern2hw.loopnest.model import Dimension
from kern2hw.loopnest.output import create_state_tiles, emit_output
from kern2hw.loopnest.staging import StagedFootprint
from kern2hw.loopnest.tiles import Span, TileContext


@contextmanager
def _split_spans(
    context: TileContext,
    predicate: Op,
    info: LoopInfo,
    sizes: dict[Dimension, int],
    *,
    keeps_order: bool = False,
) -> Iterator[Counter]:
    """Emit a loop over the pieces of `sizes` indices in the current spans, and make those the spans.

    With `keeps_order`, a piece holds one index of a dimension if an inner dimension has several pieces.
    """
    b, spans = context.b, dict(context.spans)
    last_pieces, unit_flags, is_unit = {}, {}, b.false
    for d in reversed(sizes):
        last = spans[d].last
        last_piece, unit_flags[d] = emit_division(b, last, sizes[d])[0], is_unit
        last_pieces[d] = (
            last_piece if is_unit is b.false else b.select(is_unit, last, b.resize(last_piece, last.width))
        )
        if keeps_order:
            is_unit = b.any_of(is_unit, b.invert(b.binary(Opcode.EQ, last_piece, 0)))
    with emit_flat_loop(b, predicate, info, [last_pieces[d] for d in sizes]) as (_, counter):
        for (d, size), number, is_last in zip(sizes.items(), counter.values, counter.last_flags, strict=True):
            bits, wide_number = max(count_bits(size), 1), b.resize(number, INDEX_BITS)
            full = b.const(size - 1, bits)
            last = b.select(is_last, b.resize(emit_division(b, spans[d].last, size)[1], bits), full)
            last = b.select(unit_flags[d], b.const(0, bits), last)
            offset = b.select(unit_flags[d], wide_number, b.binary(Opcode.MUL, wide_number, size))
            context.spans[d] = Span(
                b.binary(Opcode.ADD, spans[d].origin, offset),
                last if last.constant is None else make_constant(b, last.value),
            )
        yield counter


class _TileLoops:
    def __init__(self, context: TileContext) -> None:
        self.context, self.b, self.layout, self.nest = context, context.b, context.layout, context.nest
        self.tiles = [AccumulatorTiles(context, accumulator) for accumulator in self.nest.accumulators]
        self.states = create_state_tiles(self.layout)

    def _make_info(self, role: LoopRole, *, is_innermost: bool) -> LoopInfo:
        """The loop directly around the array orders its invocations, so the outer loops need not wait."""
        tiles = [tile for entry in self.tiles for tile in entry.private_tiles]
        tiles += self.states.values() if self.layout.grouped else ()  # that loop then holds the output too
        return self.context.make_info(
            role, Ivdep(self.b.loc, tuple(t.object for t in tiles if not is_innermost))
        )

    @contextmanager
    def _emit_chunk_loop(self) -> Iterator[tuple[Op, Op]]:
        """Yield whether the chunk is the first, and whether it is the last."""
        b, nest = self.b, self.nest
        b.loc = nest.reduction[0].loop.location
        info = self._make_info(LoopRole.CHUNKS, is_innermost=not self.layout.grouped)
        sizes = {d: self.layout.axes[d].tile for d in nest.reduction}
        with _split_spans(self.context, b.true, info, sizes, keeps_order=not nest.is_reorderable) as chunks:
            yield b.all_of(*(b.binary(Opcode.EQ, number, 0) for number in chunks.values)), chunks.is_last

    def _stage_operands(self, *, is_shared: bool) -> list[StagedFootprint]:
        return [
            StagedFootprint(self.context, footprint, TilePurpose.OPERANDS, self.b.true)
            for footprint in self.layout.footprints.operands
            if self.layout.is_shared(footprint) == is_shared
        ]

    def _start_tile(self, predicate: Op) -> None:
        for entry in self.tiles:
            entry.declare(self.b)
        emit_initial_values(self.context, self.tiles, predicate)

    def _emit_tile(self) -> None:
        self._start_tile(self.b.true)
        if self.tiles:
            with self._emit_chunk_loop() as (is_first, is_last):
                emit_array(self.context, self._stage_operands(is_shared=False), self.tiles, is_first, is_last)
        emit_output(self.context, self.tiles, self.states, self.b.true)

    def _emit_group(self) -> None:
        """Run each chunk on all tiles of the group. Only the partial results have the size of the group."""
        context, b, axes = self.context, self.b, self.layout.axes
        with self._emit_chunk_loop() as (is_first, is_last):
            shared = self._stage_operands(is_shared=True)
            b.loc, sizes = self.nest.location, {d: axes[d].tile for d in self.layout.grouped}
            with _split_spans(
                context, b.true, self._make_info(LoopRole.TILES, is_innermost=True), sizes
            ) as loop:
                context.tile_in_group = b.concat(
                    *(b.resize(n, count_bits(axes[d].group)) for d, n in zip(sizes, loop.values, strict=True))
                )
                self._start_tile(is_first)
                operands = [*shared, *self._stage_operands(is_shared=False)]
                emit_array(context, operands, self.tiles, is_first, is_last)
                emit_output(context, self.tiles, self.states, is_last)

    def emit_loops(self, predicate: Op) -> None:
        context, b, layout, nest = self.context, self.b, self.layout, self.nest
        b.loc = nest.location
        for d in nest.dimensions:
            last = b.slice(b.binary(Opcode.ADD, context.invariants[d.count], -1), 0, COUNT_BITS)
            context.spans[d] = Span(b.const(0, INDEX_BITS), last)
        band = sorted(nest.band, key=lambda d: d is nest.carried)  # its values stay on chip between tiles
        info = self._make_info(LoopRole.TILES, is_innermost=not (layout.has_chunks or layout.grouped))
        sizes = {d: layout.axes[d].tile * layout.axes[d].group for d in band}
        with _split_spans(context, predicate, info, sizes):
            if layout.grouped:
                self._emit_group()
            else:
                self._emit_tile()


def emit_tile_loops(context: TileContext, predicate: Op) -> None:
    _TileLoops(context).emit_loops(predicate)
