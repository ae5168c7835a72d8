"""Chooses how many rows of a dynamic programming nest overlap."""

from collections.abc import Callable, Iterator
from copy import replace

from kern2hw.analysis.dependence import get_footprint
from kern2hw.compiler.search.vectorization import estimate_arithmetic
from kern2hw.config import KernelConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.cycles import estimate_kernel_cycles
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.ir.attributes import LoopKind
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop
from kern2hw.schedule.blocks import Block, KernelPlan

_ROW_COUNTS = (16, 8, 4, 2)  # more would lengthen the drain after each group of rows
_MAX_TABLE_ROWS = 4  # the streams of stores that on-chip memory can take
_ROW_OVERHEAD = 2  # the area of a row, as a multiple of its arithmetic
_MIN_SPEEDUP, _MIN_TABLE_SPEEDUP = 1.5, 1.25  # most tables are wider than the estimate assumes


def _updates_in_place(loop: Loop) -> bool:
    loaded = {op.target for op in loop.body if op.opcode is Opcode.LOAD}
    return any(op.opcode is Opcode.STORE and op.target in loaded for op in loop.body)


def _fills_table(loop: Loop) -> bool:
    """Return whether each row of the inner `loop` stores to its own part of a buffer."""
    stores = (op for op in loop.body if op.opcode is Opcode.STORE and op.target.is_buffer)
    return any(not op.access.flushes and get_footprint(op).stride_estimates[1] for op in stores)


def _iter_nests(plan: KernelPlan) -> Iterator[tuple[Loop, Block]]:
    """Yield the outer loop and the inner block of each nest in which a row waits for the previous one."""
    for block in plan.top.walk_blocks():
        if block.loop and block.loop.info.kind is LoopKind.SOURCE and len(block.inner) == 1:
            ((inner_loop, inner),) = block.inner.items()
            if (
                (block.in_flight_limits or inner.dynamic_limits)
                and not inner.inner
                and not block.is_fallback
                and _updates_in_place(inner_loop)
            ):
                yield block.loop, inner


def add_wavefronts(
    plan_kernel: Callable[[KernelConfig], KernelPlan], plan: KernelPlan, budget: Resources
) -> KernelPlan:
    """Return `plan`, or a faster one within `budget` that has `wavefront_rows`."""
    for outer, inner in list(_iter_nests(plan)):
        assert inner.loop
        arithmetic = estimate_arithmetic([inner])
        free = budget - estimate_kernel_resources(plan)
        max_rows = min(
            free.lut4 * inner.loop.info.lanes // max(_ROW_OVERHEAD * arithmetic.lut4, 1),
            free.dsp * inner.loop.info.lanes // arithmetic.dsp if arithmetic.dsp else free.lut4,
            (outer.trip_count and outer.trip_count.constant) or free.lut4,
        )
        if fills_table := _fills_table(inner.loop):
            max_rows = min(max_rows, _MAX_TABLE_ROWS)
        if not (row_count := next((count for count in _ROW_COUNTS if count <= max_rows), None)):
            continue
        config = replace(
            plan.config,
            arrays={},
            loops={
                k: v for k, v in plan.config.loops.items() if k not in (outer.info.id, inner.loop.info.id)
            },
            wavefront_rows=plan.config.wavefront_rows | {outer.info.id: row_count},
        )
        if fills_table and not plan.context.off_chip:  # a cache would take one store per cycle
            config = replace(config, caches={}, hazard_depths={}, assumes_subscripts=True)
        try:
            wavefront = plan_kernel(config)
        except CompileError:
            continue
        cycles, wavefront_cycles = (estimate_kernel_cycles(p) for p in (plan, wavefront))
        if cycles >= (_MIN_TABLE_SPEEDUP if fills_table else _MIN_SPEEDUP) * wavefront_cycles:
            plan = wavefront
    return plan
