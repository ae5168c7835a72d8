"""The delay model: reads `delays.toml`, and estimates the delay of each operation in nanoseconds."""

import tomllib
from math import ceil, log2
from pathlib import Path
from typing import NamedTuple

from kern2hw.ecp5.storage import LUT_RAM_DEPTH, Storage
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op

_TABLES: dict[str, dict[str, float]] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
_LOGIC, _DSP, _RAM, _ROUTING = (_TABLES[name] for name in ("logic", "dsp", "ram", "routing"))

REGISTER, LUT = _LOGIC["register"], _LOGIC["lut"]
_CACHE_OUTPUT = LUT + 0.3  # a multiplexer between two registers
CACHE_BYPASS = _CACHE_OUTPUT + LUT  # that, and one between a load and the register of a phi
MIN_ARRAY_MULTIPLIERS, MIN_SPREAD_BLOCKS = _ROUTING["min_array_multipliers"], _ROUTING["min_spread_blocks"]
DISTANT_RAM_OUTPUT = _RAM["distant_output"]


class Timing(NamedTuple):
    """`input_delay` is in the operation's first stage, `output_delay` in the one `latency` cycles later."""

    input_delay: float
    latency: int = 0
    output_delay: float = 0.0


INLINE_READ = Timing(LUT + _ROUTING["channel"])  # from the output register of the FIFO


def compute_equivalent_clock(clock_mhz: float, speed_grade: str) -> float:
    """Return the clock at which grade 6 fits as much logic per cycle as `speed_grade` does at `clock_mhz`."""
    return clock_mhz * _TABLES["speed_grades"][speed_grade]


def compute_stage_budget(clock_mhz: float, *, tight: bool) -> float:
    return 1000 / clock_mhz * _TABLES["fill"]["tight" if tight else "normal"] - REGISTER


def compute_max_stall_lut4(clock_mhz: float) -> float:
    """Return the largest pipeline, in LUT4, that a stall signal crosses in one cycle (distance squared)."""
    return _ROUTING["max_stall_lut4"] * (100 / clock_mhz) ** 2


def _estimate_mux_delay(inputs: int) -> float:
    return _LOGIC["mux_level"] * ceil(log2(inputs) / 2) if inputs > 2 else LUT * (inputs - 1)


def _estimate_fanout_delay(width: int) -> float:
    return _LOGIC["fanout_level"] * max(log2(width) - 2, 0)


def estimate_logic_timing(op: Op) -> Timing:
    width = max(op.width, *(arg.width for arg in op.operands), 1)
    constants = sum(arg.opcode is Opcode.CONST for arg in op.operands)
    match op.opcode:
        case Opcode.NOT:
            return Timing(_LOGIC["inverter"])
        case Opcode.AND | Opcode.OR | Opcode.XOR:
            return Timing(_LOGIC["inverter" if constants else "gate"])
        case Opcode.SELECT:
            delay = (_LOGIC["select"], _LOGIC["gate"], 0.0)[constants]
            return Timing(delay + _estimate_fanout_delay(width) * (constants < 2))
        case Opcode.ADD | Opcode.SUB | Opcode.ULT | Opcode.SLT:
            delay = _LOGIC["carry_ends"] + _LOGIC["carry_bit"] * width + _LOGIC["carry_out"] * (op.width == 1)
            return Timing(delay if width > 2 else LUT)
        case Opcode.EQ:
            return Timing(LUT * ceil(log2(max(width * (2 - constants), 2)) / 2))
        case Opcode.SHL | Opcode.LSHR | Opcode.ASHR:
            delay = _LOGIC["shift_level"] * min(op.operands[1].width, width.bit_length())
            return Timing(delay + _estimate_fanout_delay(width) + _LOGIC["shift_base"])
        case Opcode.CLZ:
            return Timing(_LOGIC["clz_level"] * width.bit_length())
        case Opcode.UMUL | Opcode.SMUL:
            return Timing(_DSP["input"], 1, _DSP["output"])
        case Opcode.PARITY:
            levels = ceil(log2(max(*map(int.bit_count, op.parity_masks), 2)) / 2)
            return Timing(LUT * levels + _LOGIC["parity_base"])
        case Opcode.LOOKUP:
            delay = LUT + _LOGIC["lookup_address_bit"] * max(op.operands[0].width - 4, 0)
            return Timing(delay + _estimate_fanout_delay(op.width))
        case Opcode.EXIT | Opcode.BUFFER_INDEX:
            return Timing(_LOGIC["inverter"], 1)
        case Opcode.FAULT | Opcode.PROGRESS:
            return Timing(_LOGIC["gate"])
    return Timing(0.0)


def estimate_shared_timing(latency: int, sharing_factor: int) -> Timing:
    """Estimate the timing of an operator of `latency` cycles that serves `sharing_factor` operations."""
    route = _ROUTING["shared_operator"]
    return Timing(_estimate_mux_delay(2 * sharing_factor) + route, latency, route)


def estimate_cache_timing(port_access_count: int, latency: int) -> tuple[Timing, Timing]:
    """Estimate the timing of a cached access's address and result, and that of its late write data."""
    input_delay = _RAM["address"] + _estimate_mux_delay(port_access_count + 1) + _estimate_fanout_delay(16)
    return Timing(input_delay, latency, _CACHE_OUTPUT), Timing(input_delay)


def estimate_ram_timing(
    opcode: Opcode,
    storage: Storage,
    bank_count: int,
    port_access_count: int,
    *,
    contended: bool,
    buffered: bool,
) -> Timing:
    """Estimate the timing of an access that can address `bank_count` RAMs of type `storage`.

    Its port serves `port_access_count` accesses, some in other segments if `contended`.
    A `buffered` load reads through the block RAM's output register.
    """
    fanout = bank_count * max(storage.resources.bram, 4)
    address = _RAM["address"] + _estimate_mux_delay(port_access_count) + _estimate_fanout_delay(fanout)
    if opcode is Opcode.STORE:
        return Timing(address + LUT)
    is_block_ram = storage.kind == "block RAM"
    bank_mux = _estimate_mux_delay(bank_count + (contended and is_block_ram))
    if buffered:
        return Timing(address, 2, _RAM["registered_output"] + bank_mux + LUT)
    if is_block_ram:
        return Timing(address, 1, _RAM["block_ram_output"] + bank_mux)
    row_mux = _estimate_mux_delay(-(-storage.depth // LUT_RAM_DEPTH))
    return Timing(address + _RAM["lut_ram_read"] + row_mux + bank_mux, 1)
