"""The pass pipeline, and the registry of its passes."""

from collections.abc import Callable
from dataclasses import replace

from kern2hw.analysis.dependence import annotate_access_patterns
from kern2hw.config import KernelConfig
from kern2hw.ir.attributes import Channel, Extension
from kern2hw.ir.opcodes import CHANNEL
from kern2hw.ir.ops import Function, walk_ops
from kern2hw.ir.program import Kernel, Module
from kern2hw.ir.traits import get_max_group_size, is_ndrange
from kern2hw.ir.verifier import AddressStage
from kern2hw.loopnest.discovery import find_nests
from kern2hw.loopnest.tiling import list_kernel_preconditions, tile_nests
from kern2hw.options import Options
from kern2hw.passes.context import Context
from kern2hw.passes.kernel_versioning import (
    assume_distinct_buffers,
    assume_subscripts,
    copy_for_fallback,
    mark_fallback_loops,
    merge_versions,
)
from kern2hw.passes.lowering.address_lowering import lower_addresses
from kern2hw.passes.lowering.channel_lowering import (
    ChannelEndpoints,
    find_endpoints,
    lower_printf,
    resolve_channels,
)
from kern2hw.passes.lowering.channel_merging import merge_channel_calls
from kern2hw.passes.lowering.channel_packets import widen_channel_calls
from kern2hw.passes.lowering.dependent_reads import inline_dependent_reads
from kern2hw.passes.lowering.inline import inline_and_narrow, inline_complex_functions
from kern2hw.passes.lowering.memory_polling import mark_memory_polls
from kern2hw.passes.lowering.multiplier_sharing import share_multipliers
from kern2hw.passes.lowering.polling_progress import insert_progress_markers
from kern2hw.passes.memory.array_partitioning import partition_arrays
from kern2hw.passes.memory.atomic_lowering import expand_local_atomics
from kern2hw.passes.memory.bank_rotation import rotate_banks
from kern2hw.passes.memory.bounds_checks import insert_bounds_checks
from kern2hw.passes.memory.buffer_caches import attach_buffer_caches, insert_cache_flushes
from kern2hw.passes.memory.coalesce_accesses import coalesce_aligned_accesses
from kern2hw.passes.memory.coalesce_unaligned import coalesce_unaligned_accesses
from kern2hw.passes.memory.cursor_prefetch import prefetch_at_cursors
from kern2hw.passes.memory.delay_lines import infer_delay_lines
from kern2hw.passes.memory.exclusive_accesses import merge_exclusive_accesses
from kern2hw.passes.memory.hazard_detection import detect_hazards
from kern2hw.passes.memory.ivdep_scope import limit_ivdeps
from kern2hw.passes.memory.lookup_tables import lower_tables_to_logic
from kern2hw.passes.memory.pointer_resolution import resolve_pointers
from kern2hw.passes.memory.scalar_promotion import promote_memory_to_registers
from kern2hw.passes.memory.scalar_replacement import replace_aggregates
from kern2hw.passes.memory.speculate_loads import speculate_loop_loads
from kern2hw.passes.memory.spin_loops import mark_spin_loops
from kern2hw.passes.memory.split_accesses import split_accesses
from kern2hw.passes.memory.state_enumeration import enumerate_states
from kern2hw.passes.memory.store_forwarding import forward_stores
from kern2hw.passes.memory.stored_windows import carry_stored_values
from kern2hw.passes.ndrange.barrier_convergence import insert_lockstep_barriers, make_barriers_uniform
from kern2hw.passes.ndrange.tighten_loop_bounds import tighten_work_item_bounds
from kern2hw.passes.ndrange.work_item_loops import create_autorun_loop, create_work_item_loops
from kern2hw.passes.runner import PassInputs, Stage, Step
from kern2hw.passes.scalar.array_contraction import contract_arrays
from kern2hw.passes.scalar.array_reductions import privatize_array_reductions
from kern2hw.passes.scalar.demanded_bits import eliminate_dead_bits
from kern2hw.passes.scalar.exit_values import replace_exit_values
from kern2hw.passes.scalar.flatten import flatten_loops
from kern2hw.passes.scalar.jam_loops import jam_loop_copies
from kern2hw.passes.scalar.licm import hoist_invariants
from kern2hw.passes.scalar.loop_fusion import fuse_loops
from kern2hw.passes.scalar.min_max import remove_comparison_promotions
from kern2hw.passes.scalar.partial_unroll import unroll_loops_partially
from kern2hw.passes.scalar.reassociate import reassociate_reductions
from kern2hw.passes.scalar.recurrence_lookahead import apply_recurrence_lookahead
from kern2hw.passes.scalar.select_flattening import flatten_selects
from kern2hw.passes.scalar.simplify import simplify_kernel
from kern2hw.passes.scalar.state_machine import form_state_machines
from kern2hw.passes.scalar.tree_height_reduction import reduce_tree_height
from kern2hw.passes.scalar.trip_count import infer_trip_counts
from kern2hw.passes.scalar.unroll import unroll_loops
from kern2hw.passes.scalar.wavefront import form_wavefronts
from kern2hw.passes.scalar.xor_flattening import flatten_xor_chains


def _is_autorun(inputs: PassInputs) -> bool:
    return inputs.source.attributes.autorun


def _has_work_items(inputs: PassInputs) -> bool:
    return not _is_autorun(inputs) and is_ndrange(inputs.source)


def _get_inlining_arguments(inputs: PassInputs) -> dict[str, object]:
    return {"get_shared_operator": inputs.get_shared_operator}


# The stages in execution order. Loads are kept until the bounds checks, since an unused one can still fault.
PIPELINE = {
    "relax": Stage((Step(reassociate_reductions),), AddressStage.UNCHECKED, keep_loads=True),
    "resolve": Stage(
        (
            Step(insert_lockstep_barriers),
            Step(unroll_loops),
            Step(replace_aggregates, lambda _: {"bounds_checked": False}),
            # Again, for objects whose address only escaped to replaced ones:
            Step(replace_aggregates, lambda _: {"bounds_checked": False}),
            Step(unroll_loops, lambda _: {"final": True}),
            Step(resolve_pointers),
            Step(infer_trip_counts),
            Step(simplify_kernel),
            Step(resolve_channels),
        ),
        AddressStage.UNCHECKED,
        keep_loads=True,
    ),
    "prepare": Stage(
        (
            Step(insert_bounds_checks),
            Step(replace_aggregates, lambda _: {"bounds_checked": True}),
            Step(lower_printf),
            Step(mark_spin_loops),
            Step(limit_ivdeps),
            Step(expand_local_atomics),
            Step(simplify_kernel),
            Step(merge_exclusive_accesses),
        ),
        AddressStage.CHECKED,
    ),
    "optimize": Stage(
        (
            Step(fuse_loops),
            Step(contract_arrays),
            Step(carry_stored_values),
            Step(widen_channel_calls),
            Step(unroll_loops_partially),
            Step(replace_aggregates, lambda _: {"bounds_checked": True}),
            Step(simplify_kernel),
            Step(create_autorun_loop, is_enabled=_is_autorun),
            Step(make_barriers_uniform, is_enabled=_has_work_items),
            Step(simplify_kernel, is_enabled=_has_work_items),
            Step(
                create_work_item_loops,
                lambda inputs: {"max_group_size": get_max_group_size(inputs.source)},
                is_enabled=_has_work_items,
            ),
            Step(enumerate_states),
            Step(privatize_array_reductions),
            Step(partition_arrays),
            Step(hoist_invariants),
            Step(promote_memory_to_registers),
            Step(infer_trip_counts),
            Step(simplify_kernel),
            Step(tighten_work_item_bounds),
            Step(remove_comparison_promotions),
            Step(replace_exit_values),
            Step(prefetch_at_cursors),
            Step(form_state_machines),
            Step(form_wavefronts),
            Step(jam_loop_copies),
            Step(coalesce_aligned_accesses),
            Step(coalesce_unaligned_accesses),
            Step(rotate_banks),
            Step(apply_recurrence_lookahead),
            Step(flatten_loops),
            Step(merge_channel_calls),
            Step(infer_delay_lines),
            Step(reduce_tree_height),
            Step(flatten_selects),
            Step(insert_progress_markers),
            Step(mark_memory_polls),
            Step(inline_complex_functions),
            Step(split_accesses),
            Step(lower_tables_to_logic),
            Step(hoist_invariants),
            Step(speculate_loop_loads),
            Step(inline_dependent_reads),
            Step(annotate_access_patterns),
        ),
        AddressStage.CHECKED,
    ),
    "address": Stage(
        (Step(lower_addresses), Step(detect_hazards), Step(forward_stores)), AddressStage.LOWERED
    ),
    "expand": Stage(
        (
            Step(inline_and_narrow, _get_inlining_arguments),
            Step(eliminate_dead_bits),
            Step(flatten_xor_chains),
            Step(eliminate_dead_bits),
            Step(
                share_multipliers,
                lambda inputs: {"get_shared_operator": inputs.get_shared_operator},
                is_enabled=lambda inputs: inputs.context.config.shares_multipliers,
            ),
        ),
        AddressStage.LOWERED,
    ),
}

# Every pass by name, with the arguments of its last step.
PASSES = {step.name: step for stage in PIPELINE.values() for step in stage.steps}


def _run_stages(kernel: Kernel, inputs: PassInputs, *names: str) -> Kernel:
    for name in names:
        kernel = PIPELINE[name].run(kernel, inputs)
    return kernel


def prepare_kernel(source: Kernel, context: Context) -> Kernel:
    """Run the passes that do not depend on the lane count. `source` is not modified."""
    inputs = PassInputs(source, context)
    resolved = _run_stages(source, inputs, "resolve")
    context.nests = find_nests(
        resolved, context.address_bits, has_work_items=_has_work_items(inputs), off_chip=context.off_chip
    )
    return _run_stages(resolved, inputs, "prepare")


def lower_kernel(source: Kernel, prepared: Kernel, context: Context) -> Kernel:
    """Lower loops and memory accesses, but not arithmetic. `prepared` is not modified."""
    original = source, prepared
    if context.config.nests and context.nests:  # tiling needs the accesses without their bounds checks
        source = tile_nests(context.nests, context.config.nests, context.address_bits)
        prepared = _run_stages(source, PassInputs(source, context), "prepare")
        context.in_registers = list(dict.fromkeys(context.in_registers))
        context.preconditions += list_kernel_preconditions(context.nests, context.config.nests)
        original = original if context.nests.preconditions is not None else (source, prepared)
    assumed = assume_subscripts(assume_distinct_buffers(prepared, context), context)
    assumed = attach_buffer_caches(assumed, context)
    kernel = _run_stages(assumed, PassInputs(source, context), "optimize", "address")
    insert_cache_flushes(kernel, context)
    if not context.preconditions or context.omits_fallback:
        return kernel
    return merge_versions(kernel, _lower_fallback(*original, context), context)


def _lower_fallback(source: Kernel, prepared: Kernel, context: Context) -> Kernel:
    """Lower `prepared` with no precondition, and with none of the decisions that trade area for speed."""
    config, context.config = context.config, KernelConfig(arrays=context.config.arrays, max_copies=1)
    inputs = PassInputs(source, context)
    fallback = mark_fallback_loops(_run_stages(copy_for_fallback(prepared), inputs, "optimize"))
    fallback = _run_stages(fallback, inputs, "address")
    context.config = config
    return fallback


def expand_kernel(
    kernel: Kernel, context: Context, get_shared_operator: Callable[[Function], Extension]
) -> Kernel:
    """Lower the arithmetic of `kernel`, a result of `lower_kernel`, for scheduling. It is not modified."""
    return _run_stages(kernel, PassInputs(kernel, context, get_shared_operator), "expand")


def find_channel_endpoints(module: Module, options: Options) -> dict[Channel, ChannelEndpoints]:
    """Return each channel's writer and reader kernels. Raise `CompileError` for more than one of either."""
    kernels = []
    for kernel in module.kernels:
        calls = [op for op in walk_ops(kernel.body) if op.opcode in CHANNEL]
        indexed = any(len(op.channel_call.channels) > 1 for op in calls)
        kernels.append(
            _run_stages(kernel, PassInputs(kernel, Context(options)), "resolve") if indexed else kernel
        )
    return find_endpoints(kernels, module.channels)


def apply_float_relaxations(module: Module, options: Options) -> Module:
    """Apply the float options that change results, so that all targets give bit-identical results."""
    if not (options.fp_reassociate or options.fast_relaxed_math):
        return module
    return replace(
        module,
        kernels=[
            _run_stages(kernel, PassInputs(kernel, Context(options)), "relax") for kernel in module.kernels
        ],
    )
