"""Evaluates a config: runs the passes and the scheduler with its decisions. It makes no search."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy, replace
from functools import partial

from kern2hw.boards import Part
from kern2hw.compiler.rolling import find_large_unrolled_loops, roll_loops
from kern2hw.config import KernelConfig, LoopConfig, make_mismatch_error
from kern2hw.ecp5.delays import compute_equivalent_clock
from kern2hw.ir.attributes import KERNEL_LOOP_ID, Channel
from kern2hw.ir.opcodes import CHANNEL
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel, Module
from kern2hw.ir.traits import is_ndrange
from kern2hw.loopnest.discovery import KernelNests
from kern2hw.options import Options
from kern2hw.passes.context import Context
from kern2hw.passes.memory.buffer_caches import is_global_synchronization
from kern2hw.passes.pipeline import expand_kernel, lower_kernel, prepare_kernel
from kern2hw.schedule.blocks import KernelPlan
from kern2hw.schedule.dependence_graph import find_buffer_handoffs
from kern2hw.schedule.global_memory.spec import MemorySpec
from kern2hw.schedule.loops import schedule_kernel
from kern2hw.schedule.packets import list_calls
from kern2hw.schedule.plan import DesignPlan
from kern2hw.schedule.shared_operators import build_shared_operator

_MAX_UNROLLED_PARTS = 3  # a loop whose copies are estimated at this many times the part is never unrolled
_LOOP_ID_FIELDS = (
    "enumerated_loops",
    "flattened_loops",
    "fused_loops",
    "hazard_depths",
    "rolled_loops",
    "shared_loops",
    "state_machines",
    "unrolled_loops",
    "wavefront_rows",
)


class Planner:
    """Plans `module` under any config. A plan depends only on the constructor's arguments and the config.

    The state is a cache of the passes' results, which a search reuses between configs.
    """

    def __init__(self, module: Module, options: Options, part: Part, memory: MemorySpec) -> None:
        self.module, self.options, self.part, self.memory = module, options, part, memory
        self._clock_mhz = compute_equivalent_clock(options.clock_mhz, part.grade)
        self._default_rolled_loops = {
            source: find_large_unrolled_loops(source, _MAX_UNROLLED_PARTS * part.lut4)
            for source in module.kernels
        }
        self._prepared: dict[tuple[Kernel, tuple[int, ...]], tuple[Kernel, Context]] = {}
        self._lowered: dict[tuple[Kernel, str], tuple[Kernel, Context]] = {}
        self._omits_fallbacks = False
        self.scalar_kernels = [
            self._lower_kernel(source, KernelConfig(rolled_loops=rolled_loops))[0]
            for source, rolled_loops in self._default_rolled_loops.items()
        ]
        self._handoffs = dict(zip(module.kernels, find_buffer_handoffs(self.scalar_kernels), strict=True))

    def get_default_rolled_loops(self, source: Kernel) -> tuple[int, ...]:
        return self._default_rolled_loops[source]

    def _prepare_kernel(
        self, source: Kernel, rolled_loops: tuple[int, ...] | None = None
    ) -> tuple[Kernel, Context]:
        rolled_loops = self._default_rolled_loops[source] if rolled_loops is None else rolled_loops
        if (source, rolled_loops) not in self._prepared:
            options, memory = replace(self.options, clock=self._clock_mhz), self.memory
            context = Context(options, memory.address_bits, memory.latency)
            peers = (
                op for kernel in self.module.kernels if kernel is not source for op in walk_ops(kernel.body)
            )
            context.has_synchronizing_peers = any(map(is_global_synchronization, peers))
            kernel = roll_loops(source, rolled_loops) if rolled_loops else source
            self._prepared[source, rolled_loops] = prepare_kernel(kernel, context), context
        return self._prepared[source, rolled_loops]

    def copy_without_fallbacks(self) -> Planner:
        """Return a planner that takes half the time for a config with preconditions, to compare configs."""
        planner = copy(self)
        planner._omits_fallbacks = True
        return planner

    def get_prepared_kernel(self, source: Kernel) -> Kernel:
        """Return `source` after the passes that no config affects."""
        return self._prepare_kernel(source)[0]

    def get_nests(self, source: Kernel) -> KernelNests:
        nests = self._prepare_kernel(source)[1].nests
        assert nests
        return nests

    def list_loop_ids(self, source: Kernel, rolled_loops: tuple[int, ...] | None = None) -> list[int]:
        """Return the IDs of the loops of `source` that a `LoopConfig` applies to."""
        loops = (
            op for op in walk_ops(self._prepare_kernel(source, rolled_loops)[0].body) if isinstance(op, Loop)
        )
        loop_ids = {loop.info.id for loop in loops if loop.info.unroll is None}
        has_work_items = is_ndrange(source) and not source.attributes.autorun
        return sorted(loop_ids | {KERNEL_LOOP_ID} if has_work_items else loop_ids)

    def _lower_kernel(self, source: Kernel, config: KernelConfig) -> tuple[Kernel, Context]:
        loops = {loop_id: loop for loop_id, loop in config.loops.items() if loop != LoopConfig()}
        # Only later stages read these fields, so configs that differ in them share a result.
        lowering_config = replace(
            config,
            loops=loops,
            sharing_factor=1,
            shared_loops={},
            shares_multipliers=False,
            pools_operators=False,
            pipelines_fallback=False,
            min_deep_ii=1,
            max_replica_blocks=0,
        )
        omits_fallback = self._omits_fallbacks and bool(config.distinct_buffers or config.assumes_subscripts)
        if (key := (source, repr((lowering_config, omits_fallback)))) not in self._lowered:
            prepared, context = self._prepare_kernel(source, config.rolled_loops)
            context = context.copy_with_config(lowering_config)
            context.omits_fallback = omits_fallback
            self._lowered[key] = lower_kernel(source, prepared, context), context
        return self._lowered[key]

    def plan_kernel(self, source: Kernel, config: KernelConfig) -> KernelPlan:
        """Plan one kernel. The result's `config` is complete: it lists every loop and every array."""
        rolled_loops = (
            self._default_rolled_loops[source] if config.rolled_loops is None else config.rolled_loops
        )
        loops = {k: config.get_loop(k) for k in self.list_loop_ids(source, rolled_loops)}
        config = replace(config, loops=loops, rolled_loops=rolled_loops)
        kernel, context = self._lower_kernel(source, config)
        context = context.copy_with_config(config)
        get_operator = partial(
            build_shared_operator, clock_mhz=self._clock_mhz, is_pooled=config.pools_operators
        )
        kernel = expand_kernel(kernel, context, get_operator)
        repeats = not (is_ndrange(source) or source.attributes.autorun)
        return schedule_kernel(kernel, context, self._handoffs[source], repeats)

    def assemble_design(self, kernels: Sequence[KernelPlan]) -> DesignPlan:
        """Combine one result of `plan_kernel` for each kernel of the module."""
        printf_formats = {c: f for plan in kernels for c, f in plan.context.printf_formats.items()}
        calls = (op for kernel in self.scalar_kernels for op in walk_ops(kernel.body) if op.opcode in CHANNEL)
        used_channels = {call.channel_call.channels[0] for call in calls}
        channels = [c for c in (*self.module.channels, *printf_formats) if c in used_channels]
        warnings = list(dict.fromkeys(warning for plan in kernels for warning in plan.context.warnings))
        return DesignPlan(self.options, self.memory, list(kernels), channels, printf_formats, warnings)

    def plan_design(self, configs: Mapping[str, KernelConfig]) -> DesignPlan:
        """Plan every kernel with its entry of `configs`. Raise `CompileError` if one cannot apply."""
        names = [source.name for source in self.module.kernels]
        if set(names) != configs.keys():
            raise make_mismatch_error(f"it has the kernels {list(configs)}, and the source has {names}")
        for source in self.module.kernels:
            _check_names_exist(source, configs[source.name])
        kernels = [self.plan_kernel(source, configs[source.name]) for source in self.module.kernels]
        for name, plan in zip(names, kernels, strict=True):
            _check_config_applied(name, configs[name], plan)
        _check_packet_lanes(kernels)
        return self.assemble_design(kernels)


def _check_names_exist(source: Kernel, config: KernelConfig) -> None:
    """Reject a decision about a loop or an array that `source` does not have. Library loops are negative."""
    loop_ids = {op.info.id for op in walk_ops(source.body) if isinstance(op, Loop)}
    for field in _LOOP_ID_FIELDS:
        if unknown_ids := {k for k in getattr(config, field) or () if k > KERNEL_LOOP_ID} - loop_ids:
            raise make_mismatch_error(
                f"{field} names loop {min(unknown_ids)}, but kernel '{source.name}' has {sorted(loop_ids)}"
            )
    if unknown_names := set(config.contracted_arrays) - {target.name for target in source.objects}:
        raise make_mismatch_error(f"kernel '{source.name}' has no array '{min(unknown_names)}' to contract")


def _check_packet_lanes(kernels: Sequence[KernelPlan]) -> None:
    calls: dict[Channel, list[Op]] = defaultdict(list)
    for call in (call for plan in kernels for call in list_calls(plan)):
        calls[call.channel_call.channels[0]].append(call)
    for channel, sites in calls.items():
        lanes = [call.channel_call.lanes for call in sites]
        if max(lanes) > 1 and lanes != [max(lanes)] * 2:
            raise make_mismatch_error(
                f"channel '{channel.name}' needs one read and one write with equal lanes and moves_packets; "
                f"its calls have the lanes {lanes}"
            )


def _check_config_applied(name: str, requested: KernelConfig, plan: KernelPlan) -> None:
    applied = plan.config
    if unknown_ids := requested.loops.keys() - applied.loops.keys():
        raise make_mismatch_error(
            f"kernel '{name}' has no configurable loop {min(unknown_ids)}; it has {list(applied.loops)}"
        )
    for key, array in requested.arrays.items():
        if key not in applied.arrays:
            raise make_mismatch_error(
                f"kernel '{name}' has no array '{key}' in RAM; it has {list(applied.arrays)}"
            )
        if array.copies not in (None, copies := applied.arrays[key].copies):
            raise make_mismatch_error(
                f"'{key}' in kernel '{name}' needs copies = {copies}, not {array.copies}"
            )
