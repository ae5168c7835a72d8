"""Chooses the nests that run as state machines: those that drain after inner loops which are likely short."""

from collections import defaultdict
from collections.abc import Iterator
from copy import replace

from kern2hw.analysis.dataflow import compute_backward_slice, find_dependents, find_reachable
from kern2hw.analysis.induction import find_induction_variables
from kern2hw.compiler.search.buffers import PlanFunction, choose_cache_sizes
from kern2hw.compiler.search.vectorization import fits_budget
from kern2hw.ecp5.resources import Resources
from kern2hw.errors import CompileError
from kern2hw.estimate.kernels import estimate_kernel_resources
from kern2hw.ir.attributes import LoopKind
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.kernel_versioning import assume_distinct_buffers
from kern2hw.passes.memory.cursor_prefetch import prefetch_in_loops
from kern2hw.passes.scalar.state_machine import State, list_states, may_form_state_machine
from kern2hw.schedule.blocks import Block, KernelPlan, Mode

_ASSUMED_TRIPS = 0.75  # of an inner loop, which is often not entered
_MIN_SPEEDUP = 1.35
_MIN_STATE_CYCLES = 3  # a load, and the choice of the next state
_MAX_PLANS = 4


def _is_scan(loop: Loop) -> bool:
    """Return whether `loop` has an induction variable in an address, or an exit that no load decides."""
    exit_slice = compute_backward_slice([loop], loop.continue_condition)
    counters = find_dependents([loop], find_induction_variables(loop))
    return not any(op.opcode is Opcode.LOAD for op in exit_slice) or any(
        op.opcode in MEMORY and op.byte_offset in counters for op in loop.body
    )


def _is_drained(block: Block) -> bool:
    limits = (limit for limit in block.in_flight_limits if limit.distance == 1 and not limit.aliases)
    return block.mode is Mode.PIPELINED and bool(block.inner) and any(limit.is_dependence for limit in limits)


def _estimate_frequency(state: State, *, is_inner: bool) -> float:
    """Estimate how often an iteration of its loop needs `state`. It may be conditional or reuse a load."""
    body = state.loop.body
    if not state.index:  # the exit test has probably made its loads if it reads the same objects
        reloaded = {op.target for op in body if op.opcode is Opcode.LOAD and op not in state.guards}
        return not (is_inner and reloaded and all(load.target in reloaded for load in state.guards))

    def repeats_inner_load(load: Op) -> bool:
        inputs = find_reachable({op: op.operands for op in body}, [load.byte_offset])
        inner_ops = walk_ops(op for op in body if op in inputs and isinstance(op, Loop))
        return any(op.opcode is Opcode.LOAD and op.target is load.target for op in inner_ops)

    return (
        0.5 if all(conditions or repeats_inner_load(load) for load, conditions in state.guards.items()) else 1
    )


def _estimate_speedup(block: Block, loops: dict[int, Loop], state_cycles: int) -> float:
    """Estimate the gain for `block` from states of `state_cycles`, or return 0 if a scan would slow down."""
    assert block.loop
    cycles: dict[Loop, float] = defaultdict(float)
    for state in list_states(loops[block.loop.info.id]):
        cycles[state.loop] += state_cycles * _estimate_frequency(
            state, is_inner=state.loop.info.id != block.loop.info.id
        )
    for inner in (inner for inner in block.walk_blocks() if inner is not block):
        assert inner.loop
        loop = loops[inner.loop.info.id]
        if _is_scan(loop) and cycles[loop] > inner.ii:
            return 0
    outer_cycles = cycles.pop(loops[block.loop.info.id])
    return block.ii / (outer_cycles + _ASSUMED_TRIPS * sum(cycles.values()))


def _iter_candidates(block: Block, loops: dict[int, Loop]) -> Iterator[Block]:
    """Yield the nests in `block` that may gain, each before those within it."""
    for loop, inner in block.inner.items():
        if (
            loop.info.kind is LoopKind.SOURCE
            and _is_drained(inner)
            and all(
                b.loop and b.loop.info.id in loops and b.loop.info.lanes == 1 for b in inner.walk_blocks()
            )
            and may_form_state_machine(loops[loop.info.id])
            and _estimate_speedup(inner, loops, _MIN_STATE_CYCLES) >= _MIN_SPEEDUP
        ):
            yield inner
        yield from _iter_candidates(inner, loops)


def add_state_machines(
    plan_kernel: PlanFunction, plan: KernelPlan, prepared: Kernel, limit: Resources
) -> KernelPlan:
    """Return `plan`, or a faster one within `limit` that has `state_machines`."""
    if not (
        drained_ids := {
            block.loop.info.id for block in plan.top.walk_blocks() if block.loop and _is_drained(block)
        }
    ):
        return plan
    body = prefetch_in_loops(
        assume_distinct_buffers(prepared, plan.context.copy_with_config(plan.config)), drained_ids
    ).body
    loops = {op.info.id: op for op in walk_ops(body) if isinstance(op, Loop)}
    merged: set[Block] = set()
    for block in list(_iter_candidates(plan.top, loops))[:_MAX_PLANS] if limit.lut4 else ():
        assert block.loop
        loop_id, loads = block.loop.info.id, (op for op in walk_ops([block.loop]) if op.opcode is Opcode.LOAD)
        names = dict.fromkeys(op.target.name for op in loads if op.target.uses_lsus)
        if block in merged or not names.keys() <= set(plan.context.cacheable_buffers):
            continue
        config = replace(
            plan.config,
            arrays={},
            caches=plan.config.caches | choose_cache_sizes(plan, names),
            state_machines=(*plan.config.state_machines, loop_id),
        )
        try:
            candidate = plan_kernel(config)
        except CompileError:  # a `#pragma ii` is not met
            continue
        blocks = [b for b in candidate.top.walk_blocks() if b.loop and b.loop.info.id == loop_id]
        if (
            blocks
            and not any(b.inner for b in blocks)
            and _estimate_speedup(block, loops, max(b.ii for b in blocks)) >= _MIN_SPEEDUP
            and fits_budget(estimate_kernel_resources(candidate), limit)
        ):
            plan = candidate
            merged.update(block.walk_blocks())
    return plan
