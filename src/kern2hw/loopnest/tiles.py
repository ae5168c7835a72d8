"""On-chip tiles, and the position of the current tile within the index space of a nest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kern2hw.errors import Location
from kern2hw.ir.attributes import (
    Access,
    Ivdep,
    LoopInfo,
    LoopRole,
    MemoryHints,
    MemoryObject,
    Space,
    TilePurpose,
)
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import OFFSET_BITS, Op
from kern2hw.loopnest.expressions import INDEX_BITS, Substitution
from kern2hw.loopnest.footprints import compute_word_bytes
from kern2hw.loopnest.layout import MAX_ARRAY_LANES, Layout, count_bits
from kern2hw.loopnest.loops import emit_division, make_loop_info
from kern2hw.loopnest.model import Dimension


class Tile:
    """An array of `words` values of `bits` bits. With `copies`, it must be declared in a loop."""

    def __init__(
        self,
        name: str,
        purpose: TilePurpose,
        location: Location,
        bits: int,
        words: int,
        bank_bits: Sequence[int] = (),
        copies: int | None = None,
    ) -> None:
        self.bits, self.word_bytes, self.address_bits = bits, compute_word_bytes(bits), count_bits(words)
        hints = MemoryHints(
            "memory", 1 << len(bank_bits), None, tuple(bank_bits), MAX_ARRAY_LANES, copies, purpose=purpose
        )
        size = words * self.word_bytes
        self.object = MemoryObject(name, Space.PRIVATE, size, 0, self.word_bytes, location, hints=hints)
        self._access = Access(Space.PRIVATE, self.word_bytes, in_bounds=True, is_speculative=True)

    def declare(self, b: Builder) -> None:
        b.emit_effect(Opcode.DECLARE, [b.true], attribute=self.object)

    def _emit_pointer(self, b: Builder, address: Op) -> list[Op]:
        """Constant low bits become an addend, so that accesses to two banks are seen to be independent."""
        offset = b.concat(b.const(0, count_bits(self.word_bytes)), b.resize(address, self.address_bits))
        low = offset.operands[0] if offset.opcode is Opcode.CONCAT else offset
        if low.constant is not None and low is not offset:
            row = b.resize(b.slice(offset, low.width, offset.width - low.width), OFFSET_BITS)
            offset = b.binary(Opcode.ADD, b.binary(Opcode.MUL, row, 1 << low.width), low.value)
        return [b.get_pointer(self.object).object, b.resize(offset, OFFSET_BITS), b.false]

    def load(self, b: Builder, address: Op) -> Op:
        operands = [b.true, *self._emit_pointer(b, address)]
        return b.slice(b.emit_effect(Opcode.LOAD, operands, 8 * self.word_bytes, self._access), 0, self.bits)

    def store(self, b: Builder, predicate: Op, address: Op, value: Op) -> None:
        word = b.resize(b.slice(value, 0, self.bits), 8 * self.word_bytes)
        b.emit_effect(Opcode.STORE, [predicate, *self._emit_pointer(b, address), word], 0, self._access)


class Span(NamedTuple):
    """The indices of one dimension in the current tile: from `origin` to `origin + last`."""

    origin: Op
    last: Op


class TileContext:
    """What the loops of one tiled nest share. `invariants` maps expressions to values outside those loops."""

    def __init__(self, b: Builder, layout: Layout, invariants: Mapping[Op, Op]) -> None:
        self.b, self.layout, self.nest, self.invariants = b, layout, layout.nest, invariants
        self.spans: dict[Dimension, Span] = {}
        self.tile_in_group = b.const(0, 0)

    def make_info(self, role: LoopRole, *ivdeps: Ivdep) -> LoopInfo:
        """No iteration of a generated loop depends on another through a buffer."""
        buffers = tuple(op.memory_object for op in self.invariants if op.opcode is Opcode.OBJECT)
        loop_id = self.nest.dimensions[0].loop.info.id
        return make_loop_info(loop_id, role, [Ivdep(self.nest.location, buffers), *ivdeps])

    def emit_index(self, dimension: Dimension, position: Op) -> Op:
        return self.b.binary(Opcode.ADD, self.spans[dimension].origin, self.b.resize(position, INDEX_BITS))

    def substitute(
        self, positions: Mapping[Dimension, Op], values: Mapping[Op, Op] = {}, predicate: Op | None = None
    ) -> Substitution:
        """Return an evaluator of expressions at `positions` within the current tile."""
        indices = {d.index: self.emit_index(d, position) for d, position in positions.items()}
        return Substitution(self.b, {**self.invariants, **indices, **values}, predicate)

    def emit_point_address(self, positions: Mapping[Dimension, Op]) -> Op:
        """Return the address of a point of the band in a tile of results."""
        b, fields = self.b, {}
        for d in self.nest.band:
            axis = self.layout.axes[d]
            step, lane = emit_division(b, b.resize(positions[d], max(count_bits(axis.extent), 1)), axis.lanes)
            fields[d] = b.concat(lane, step) if axis.lanes.bit_count() > 1 else positions[d]
        return self.emit_lane_address(fields)

    def emit_lane_address(self, fields: Mapping[Dimension, Op]) -> Op:
        """Like `emit_point_address`, from the concatenation of the lane and the step in each dimension."""
        b = self.b
        bits = (b.slice(b.resize(fields[d], INDEX_BITS), bit, 1) for d, bit in self.layout.point_bits)
        return b.concat(*bits, b.false)
