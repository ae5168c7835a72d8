"""The geometry of a buffer's cache, and its traffic to global memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from kern2hw.ecp5.storage import Storage, choose_ram_storage
from kern2hw.errors import Location
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.passes.context import MAX_CACHE_LINE_BYTES, Context

CACHE_LATENCY = 2  # stages from the address of an access to its hit or miss

_MAX_WORDS_PER_LINE = 4  # a wider multiplexer does not fit in the cycle after a block RAM
_MIN_LINES = 4
_ON_CHIP_BURST_BYTES, _OFF_CHIP_BURST_BYTES = 256, 128  # a burst takes about as long as its latency
_MAX_BURST_LINES = 32


@dataclass(frozen=True)
class CachePlan:
    """A direct-mapped write-back cache. A word's index in the buffer is, from the top, tag, line and bank."""

    location: Location
    word_bytes: int
    bank_bits: int
    line_bits: int
    tag_bits: int
    burst_bits: int  # a burst fills an aligned group of 2**burst_bits lines
    is_written: bool  # each word then has a dirty bit
    is_off_chip: bool

    @property
    def line_bytes(self) -> int:
        return self.word_bytes << self.bank_bits

    @property
    def capacity(self) -> int:
        return self.line_bytes << self.line_bits

    @property
    def tag_block_rams(self) -> int:
        return choose_ram_storage(self.tag_bits + 1, 1 << self.line_bits, "block RAM").resources.bram

    @property
    def storage(self) -> Storage:
        """The data RAMs of one replica."""
        bank = choose_ram_storage(8 * self.word_bytes + self.is_written, 1 << self.line_bits, "block RAM")
        return Storage(bank.kind, bank.depth << self.bank_bits, bank.resources * (1 << self.bank_bits))

    def count_block_rams(self, replicas: int) -> int:
        """Each replica has its tags, and stores have a further copy of them."""
        return replicas * self.storage.resources.bram + (replicas + self.is_written) * self.tag_block_rams


def compute_line_bytes(word_bytes: int, context: Context) -> int:
    return min(word_bytes * _MAX_WORDS_PER_LINE, MAX_CACHE_LINE_BYTES, context.max_access_bytes)


def plan_cache(accesses: Sequence[Op], context: Context) -> CachePlan:
    """Plan the cache of the buffer that `accesses` use."""
    target = accesses[0].target
    word_bytes = context.word_bytes[target]
    line_bytes = compute_line_bytes(word_bytes, context)
    line_count = max(min(target.cache_bytes, 1 << context.address_bits) // line_bytes, _MIN_LINES)
    burst_bytes = _OFF_CHIP_BURST_BYTES if context.off_chip else _ON_CHIP_BURST_BYTES
    return CachePlan(
        location=target.location,
        word_bytes=word_bytes,
        bank_bits=(line_bytes // word_bytes).bit_length() - 1,
        line_bits=line_count.bit_length() - 1,
        tag_bits=context.address_bits + 1 - (line_count * line_bytes).bit_length(),
        burst_bits=min(burst_bytes // line_bytes, _MAX_BURST_LINES, line_count // 2).bit_length() - 1,
        is_written=any(op.opcode is Opcode.STORE and not op.access.flushes for op in accesses),
        is_off_chip=context.off_chip,
    )
