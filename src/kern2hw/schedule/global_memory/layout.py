"""Chooses the RAM's width and each port's load-store unit (LSU) from the estimated traffic."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from kern2hw.errors import CompileError
from kern2hw.schedule.global_memory.spec import MIN_PIPELINED_RATE, MemorySpec
from kern2hw.schedule.global_memory.traffic import PortTraffic

# A block RAM has two ports, called sides. Side 0 reads. Side 1 writes, and reads if side 0 is saturated.
READ_SIDE, WRITE_SIDE = 0, 1

ARBITER_FAN_IN = 6  # the clients of one level of a side's arbiter

_MIN_NARROW_BYTES = 16  # from this size, a stream skips no words
_CHUNKS = (1, 2, 4, 8, 16, 32, 64)
_MAX_REQUESTS_PER_CHUNK = 8
_MAX_ROWS, _MIN_ROWS, _MIN_ROWS_TWO_READERS = 16384, 512, 1024  # the aspect ratios of a block RAM
_MAX_EXTRA_LUT4 = 4000  # the budget above the cheapest layout
_TOLERATED_SLOWDOWN = 1.03  # a slowdown up to this factor justifies no extra area


@dataclass(frozen=True)
class LsuConfig:
    """The configuration of one LSU, by `kind`.

    single      One request at a time.
    queued      One RAM access per request, with many in flight.
    sharing     Consecutive requests within one chunk are coalesced into one RAM access.
    """

    kind: Literal["single", "queued", "sharing"]
    chunk: int  # bytes in each RAM access
    side: int
    is_narrow: bool = False  # a load that buffers the two words of each chunk one after the other


@dataclass(frozen=True)
class Layout[Port: PortTraffic]:
    line: int  # the RAM's width in bytes
    units: dict[Port, LsuConfig]  # for loads and stores
    demand: float  # accesses a cycle on the busier side; above 1, kernels wait
    lut4: int  # a rough cost, to compare layouts


def should_pipeline_atomics(ports: Sequence[PortTraffic]) -> bool:
    """Return whether to pipeline `ports`. Never if one polls, since it would see a plain store late."""
    return any(port.rate >= MIN_PIPELINED_RATE for port in ports) and all(
        port.pattern != "poll" for port in ports
    )


def plan_layout[Port: PortTraffic](ports: Sequence[Port], spec: MemorySpec) -> Layout[Port]:
    """Return the cheapest layout that sustains all `ports` at once, or else the fastest within budget."""
    widest = max((port.size for port in ports), default=0)
    atomic_unit_count = len({port.size for port in ports if port.kind == "atomic"})
    ports = [port for port in ports if port.kind != "atomic"]
    smallest = len(spec.segments[-1])
    for port in ports:
        if port.size * _MIN_ROWS > smallest:
            raise CompileError(
                f"a {port.size}-byte access needs more on-chip memory than {spec.capacity >> 10}K; "
                f"use memory onchip:{port.size * _MIN_ROWS >> 10}K or more",
                port.location,
            )
    unsplit = min(len(spec.segments[0]) // _MAX_ROWS, _CHUNKS[-1])  # needs no multiplexer between blocks
    narrowest = max(4, unsplit, widest)
    layouts = []
    for load_chunk, store_chunk, two_readers in product(_CHUNKS, _CHUNKS, (False, True)):
        units = {
            port: _choose_lsu(port, load_chunk if port.kind == "load" else store_chunk) for port in ports
        }
        line = max([narrowest, *(unit.chunk for unit in units.values())])
        if line * (_MIN_ROWS_TWO_READERS if two_readers else _MIN_ROWS) <= smallest:
            layouts.append(_assign_ram_sides(line, units, two_readers))
    budget = min(layout.lut4 for layout in layouts) + _MAX_EXTRA_LUT4
    layouts = [layout for layout in layouts if layout.lut4 <= budget]
    max_demand = max(1.0, min(layout.demand for layout in layouts) * _TOLERATED_SLOWDOWN)
    best = min((layout for layout in layouts if layout.demand <= max_demand), key=lambda layout: layout.lut4)
    # A narrow unit needs a cycle between its grants, which only an arbiter of one level preserves.
    client_counts = Counter(unit.side for unit in best.units.values())
    for port, unit in best.units.items():
        if port.kind == "load" and unit.chunk == 2 * port.size and port.size >= _MIN_NARROW_BYTES:
            is_narrow = client_counts[unit.side] + atomic_unit_count <= ARBITER_FAN_IN
            best.units[port] = replace(unit, is_narrow=is_narrow)
    return best


def _choose_lsu(port: PortTraffic, chunk: int) -> LsuConfig:
    side = READ_SIDE if port.kind == "load" else WRITE_SIDE
    if port.rate < MIN_PIPELINED_RATE:
        return LsuConfig("single", port.size, side)
    if port.pattern == "stream" and chunk > port.size:
        return LsuConfig("sharing", min(chunk, port.size * _MAX_REQUESTS_PER_CHUNK), side)
    return LsuConfig("queued", port.size, side)


def _assign_ram_sides[Port: PortTraffic](
    line: int, units: dict[Port, LsuConfig], two_readers: bool
) -> Layout[Port]:
    """Assign each pipelined load, in order of decreasing rate, to the less loaded side of the RAM."""
    rates = {
        port: port.rate * port.size / unit.chunk for port, unit in units.items() if unit.kind != "single"
    }
    versions = {in_fallback: [0.0, 0.0] for in_fallback in (False, True)}
    for port in (port for port in rates if port.kind == "store"):
        versions[port.in_fallback][WRITE_SIDE] += rates[port]
    for port in sorted((port for port in rates if port.kind == "load"), key=lambda port: -rates[port]):
        demands = versions[port.in_fallback]
        side = WRITE_SIDE if two_readers and demands[WRITE_SIDE] < demands[READ_SIDE] else READ_SIDE
        demands[side] += rates[port]
        units[port] = LsuConfig(units[port].kind, units[port].chunk, side)
    lut4 = line * (14 if two_readers else 7)
    for port in rates:
        unit = units[port]
        lut4 += 12 * unit.chunk + (50 + 5 * unit.chunk if unit.kind == "sharing" else 0)
    demand, fallback_excess = max(versions[False]), max(*versions[True], 1) - 1
    return Layout(line, units, max(demand, 1) + fallback_excess / 4 if fallback_excess else demand, lut4)
