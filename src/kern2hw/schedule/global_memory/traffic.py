"""Estimates the traffic of each global access from the plan, without building hardware."""

from dataclasses import dataclass
from typing import Protocol

from kern2hw.errors import Location
from kern2hw.ir.attributes import LoopKind
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.passes.memory.unaligned_lowering import get_transfer_bytes
from kern2hw.schedule.blocks import STREAM_BYTES, Block
from kern2hw.schedule.caches import CachePlan

_CACHE_RATE = 1 / 10  # bursts need a pipelined unit, but little of the bandwidth
_OUTER_LOOP_RATE = 1 / 8  # assumes that an inner loop takes at least 8 cycles
_SHORT_COUNT_BITS = 6


class PortTraffic(Protocol):
    """The fields of a `hardware.ports.MemoryPort` that determine its load-store unit."""

    kind: str
    size: int
    pattern: str
    rate: float
    location: Location
    outstanding: int
    in_fallback: bool


@dataclass(eq=False)
class Traffic:
    """The expected requests of one global access."""

    kind: str
    size: int
    pattern: str
    rate: float
    location: Location
    in_fallback: bool


def estimate_traffic(block: Block, access: Op) -> Traffic:
    size = get_transfer_bytes(access)
    pattern = "stream" if block.estimate_stride(access) <= max(size, STREAM_BYTES) else "gather"
    if (
        access.opcode is Opcode.ATOMIC
        and block.loop
        and block.loop.info.kind is LoopKind.SOURCE
        and not block.has_trip_count
    ):
        pattern = "poll"
    return Traffic(
        access.opcode.value, size, pattern, _estimate_rate(block), access.location, block.is_fallback
    )


def list_cache_traffic(cache: CachePlan) -> list[tuple[Traffic, int]]:
    """List the fills of `cache`, and its write-backs if any, each with the parts of its write mask."""
    pattern = "stream" if cache.is_off_chip else "gather"  # only DRAM gains from coalescing lines
    kinds = [("load", 1), ("store", 1 << cache.bank_bits)][: 1 + cache.is_written]
    return [
        (Traffic(kind, cache.line_bytes, pattern, _CACHE_RATE, cache.location, in_fallback=False), parts)
        for kind, parts in kinds
    ]


def _estimate_rate(block: Block) -> float:
    if block.holds_values or block.is_compact:
        return 0.0
    return 1 / block.ii if all(map(_is_often_skipped, block.inner)) else min(1 / block.ii, _OUTER_LOOP_RATE)


def _is_often_skipped(loop: Loop) -> bool:
    """Guess that from a guard and a trip count that is variable but small."""
    count = loop.trip_count
    return (
        bool(count and count.constant is None and count.width <= _SHORT_COUNT_BITS)
        and loop.predicate.constant is None
    )
