"""`DesignConfig`: every decision of the search, as one serializable value. docs/formats.md describes it.

Each field of a decision has a default, so a new decision leaves older files valid.
"""

import os
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from kern2hw.errors import CompileError
from kern2hw.serialization import decode_json

MAX_LANES = MAX_COPIES = MAX_SHARING_FACTOR = 64
MAX_RESULT_COPIES, MAX_FILL_BYTES = 4, 16
MAX_HAZARD_DEPTH = 31
MAX_DEEP_II = 8

Count = Annotated[int, Meta(ge=1, le=1 << 20)]
SharingFactor = Annotated[int, Meta(ge=1, le=MAX_SHARING_FACTOR)]
HazardDepth = Annotated[int, Meta(ge=1, le=MAX_HAZARD_DEPTH)]
OptionValue = bool | int | float | str | tuple[str, ...] | dict[str, int | str | None] | None


class _Record(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class LoopConfig(_Record, frozen=True):
    lanes: Annotated[int, Meta(ge=1, le=MAX_LANES)] = 1  # iterations or work-items in parallel
    moves_packets: bool = False  # each channel call serves all lanes at once, as must the other end's


class ArrayConfig(_Record, frozen=True):
    """The layout of an on-chip array. The memory planner chooses each field that is None."""

    copies: Count | None = None  # one for each overlapping iteration of the loop that declares the array
    bank_bits: tuple[Annotated[int, Meta(ge=0)], ...] | None = None  # of the word address, ascending
    replicas: Count | None = None  # the maximum for one bank
    reads_per_replica: Count | None = None  # reads of one iteration that may be time-multiplexed on a port


class DimensionConfig(_Record, frozen=True):
    """The tiling of one loop of a nest."""

    tile: Count  # iterations in one tile
    lanes: Count = 1  # iterations that the compute array runs in parallel
    interleave: Count = 1  # iterations that share a lane in turn, to hide the latency of a recurrence
    group: Count = 1  # consecutive tiles that share one fill of the operands which do not depend on this loop


class NestConfig(_Record, frozen=True):
    """The tiling of a loop nest. docs/loop-nests.md describes the hardware."""

    dimensions: tuple[DimensionConfig, ...]  # outermost loop first
    drain_lanes: Count = 1  # results that leave the compute array in one cycle
    output_lanes: Count = 1  # iterations of the code after the reduction in one cycle
    fill_bytes: Annotated[int, Meta(ge=1, le=MAX_FILL_BYTES)] = 1  # the widest load of a tile fill
    result_copies: Annotated[int, Meta(ge=1, le=MAX_RESULT_COPIES)] = 2
    shared_copies: Annotated[int, Meta(ge=1, le=2)] = 2  # of the operands that a group of tiles shares


class KernelConfig(_Record, frozen=True):
    loops: dict[int, LoopConfig] = {}  # by `LoopInfo.id`
    nests: dict[int, NestConfig] = {}  # by `Part.key`; a nest with no entry is not tiled
    arrays: dict[str, ArrayConfig] = {}  # by `Context.get_array_key`
    distinct_buffers: tuple[str, ...] = ()  # as if `restrict`; a launch that aliases one runs the fallback
    assumes_subscripts: bool = False  # such as `j < n` in `a[i * n + j]`; other launches run the fallback
    pipelines_fallback: bool = False  # otherwise the fallback is built for minimum area
    caches: dict[str, Count] = {}  # bytes, by the name of the buffer
    resident_buffers: tuple[str, ...] = ()  # a launch in which one exceeds its cache runs the fallback
    state_machines: tuple[int, ...] = ()  # IDs of outer loops: see `form_state_machines`
    enumerated_loops: tuple[int, ...] = ()  # IDs: see `enumerate_states`
    hazard_depths: dict[int, HazardDepth] = {}  # by loop ID: the iterations whose addresses are compared
    sharing_factor: SharingFactor = 1  # operations for each operator
    shared_loops: dict[int, SharingFactor] = {}  # by loop ID, for the operations that are on no recurrence
    shares_multipliers: bool = False  # integer multipliers are shared too, not only float operators
    unrolled_loops: tuple[int, ...] = ()  # IDs; each copy with a constant or tiny trip count is unrolled
    flattened_loops: tuple[int, ...] = ()  # IDs of outer loops: see `flatten_loops`
    fused_loops: tuple[int, ...] = ()  # IDs; each is fused into the loop before it
    contracted_arrays: tuple[str, ...] = ()  # names: see `contract_arrays`
    overlaps_outer_loops: bool = True  # otherwise a loop around others runs one iteration at a time
    wavefront_rows: dict[int, Annotated[int, Meta(ge=2, le=MAX_LANES)]] = {}  # by the ID of an outer loop
    pools_operators: bool = False  # all loops use the same operators, instead of each having its own
    compacts_memories: bool = False  # few banks, and tables that many sites read stay in RAM
    min_deep_ii: Annotated[int, Meta(ge=1, le=MAX_DEEP_II)] = 1  # of deep pipelines, to save their registers
    rolled_loops: tuple[int, ...] | None = None  # IDs; by default, those that cannot fit if they are unrolled
    # Limits on the memory planner, for the fields of `arrays` that are None:
    max_copies: Annotated[int, Meta(ge=1, le=MAX_COPIES)] = MAX_COPIES
    max_replica_blocks: Annotated[int, Meta(ge=0)] = 0  # block RAMs, or the LUT equivalent, for one array

    @property
    def shares_operators(self) -> bool:
        return self.sharing_factor > 1 or self.pools_operators

    def get_loop(self, loop_id: int) -> LoopConfig:
        return self.loops.get(loop_id, _DEFAULT_LOOP)


class DesignConfig(_Record, frozen=True):
    """The decisions for each kernel, by name, and the source and options that they were made for."""

    version: str  # of kern2hw
    source_sha256: str  # of the preprocessed tokens
    options: dict[str, OptionValue]  # the keywords of `compile` that differ from their defaults
    kernels: dict[str, KernelConfig]


_DEFAULT_LOOP = LoopConfig()


def make_mismatch_error(reason: str) -> CompileError:
    return CompileError(f"the config does not match the source: {reason}")


def is_config_file(path: Path) -> bool:
    """Return whether some version of kern2hw wrote `path`. Other tools use the name `config.json` too."""
    return path.is_file() and b'"source_sha256"' in path.read_bytes()


def read_config(path: str | os.PathLike[str]) -> DesignConfig:
    try:
        return decode_json(DesignConfig, Path(path).read_bytes())
    except OSError as error:
        raise CompileError(f"cannot read the config {path}: {error.strerror or error}") from None
    except ValueError as error:
        raise CompileError(f"{path} is not a valid config: {error}") from None
