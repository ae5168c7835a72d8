"""Proposes the loops to fuse and the arrays to contract, without planning any."""

from copy import replace
from typing import NamedTuple

from kern2hw.analysis.trip_count import ASSUMED_INNER_TRIPS
from kern2hw.config import KernelConfig
from kern2hw.ir.attributes import Space
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import remove_dead_code
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.array_contraction import Window, contract_arrays, iter_windows
from kern2hw.passes.scalar.loop_fusion import Fusion, fuse_loops, iter_fusions, passes_values

_MIN_OVERLAP = 0.5  # of the fused iterations, in which both loops are active
_MAX_PROLOGUE_TRIPS = 64


class FusionCandidate(NamedTuple):
    config: KernelConfig
    kernel: Kernel  # the prepared kernel after fusion and contraction


def _has_enough_overlap(fusion: Fusion) -> bool:
    first, second = (
        (loop.trip_count and loop.trip_count.constant) or ASSUMED_INNER_TRIPS for loop in fusion[:2]
    )
    end = fusion.shift + second
    return min(first, end) - fusion.shift >= _MIN_OVERLAP * max(first, end)


def _list_prologues(kernel: Kernel, window: Window) -> list[int]:
    """Return the IDs of the short loops that fill the initial `window`. Unrolled, they need no RAM."""
    return [
        loop.info.id
        for loop in walk_ops(kernel.body)
        if isinstance(loop, Loop)
        and loop is not window.loop
        and loop.info.unroll is None
        and loop.trip_count
        and (loop.trip_count.constant or _MAX_PROLOGUE_TRIPS + 1) <= _MAX_PROLOGUE_TRIPS
        and any(op.opcode is Opcode.STORE and op.target is window.target for op in loop.body)
    ]


def propose_fusion(prepared: Kernel, context: Context) -> FusionCandidate | None:
    """Extend `context.config` to fuse each consumer loop into its producer, and to contract arrays."""
    config, kernel = context.config, fuse_loops(prepared, context)

    def is_candidate(first: Loop, second: Loop) -> bool:
        return second.info.id not in config.fused_loops and passes_values(first, second)

    while fusion := next(filter(_has_enough_overlap, iter_fusions(kernel, is_candidate)), None):
        config = replace(config, fused_loops=(*config.fused_loops, fusion.second.info.id))
        kernel = fuse_loops(prepared, context.copy_with_config(config))
    names = {
        op.target.name
        for op in walk_ops(kernel.body)
        if op.opcode in MEMORY and op.target.space is Space.PRIVATE
    }
    windows = list(iter_windows(kernel, sorted(names)))
    prologues = {loop_id for w in windows if not w.loads_newest for loop_id in _list_prologues(kernel, w)}
    config = replace(
        config,
        contracted_arrays=tuple(sorted({window.target.name for window in windows})),
        unrolled_loops=tuple(sorted(prologues - {window.loop.info.id for window in windows})),
    )
    if not (config.fused_loops or windows):
        return None
    kernel = contract_arrays(kernel, context.copy_with_config(config))
    if kernel is not prepared:
        remove_dead_code(kernel.body)
    return FusionCandidate(config, kernel)
