"""Finds changes that make a kernel faster. Each is applied and compiled before it is offered."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from copy import replace
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from kern2hw.compiler.design import Design
from kern2hw.compiler.planner import Planner
from kern2hw.compiler.search.nests import search_tiled_design
from kern2hw.ecp5.resources import RESOURCE_NAMES
from kern2hw.errors import CompileError
from kern2hw.estimate.launch_values import Iteration, LaunchShape, LaunchValues
from kern2hw.estimate.run_time import Limit, RunTime, estimate_run_time
from kern2hw.estimate.usage import sum_resources
from kern2hw.estimate.utilization import get_part_resources
from kern2hw.ir.attributes import Ivdep, LoopInfo, MemoryHints
from kern2hw.ir.opcodes import FLOAT, MEMORY, Opcode
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.options import Options
from kern2hw.passes.kernel_versioning import replace_objects
from kern2hw.schedule import bottlenecks as records
from kern2hw.schedule.blocks import Block, KernelPlan
from kern2hw.schedule.plan import DesignPlan

MIN_SPEEDUP = 1.3
# Each trial compiles the whole program again. These keep `check` quick.
_MAX_TRIALS, MAX_TRIAL_LUT4 = 3, 12_000

_SAMPLED_ITERATIONS = 48

_SCHEDULE_PRAGMAS = {
    "ii": "ii",
    "max_concurrency": "max_concurrency",
    "pipelined": "disable_loop_pipelining",
    "max_interleaving": "max_interleaving",
    "speculated_iterations": "speculated_iterations",
}
_ARRAY_ATTRIBUTES = {records.CopyReuse: "private_copies", records.PortConflict: "max_replicates"}


class Change(NamedTuple):
    """An edit of one kernel's source, or else other `options`."""

    action: str
    caveat: str = ""
    edit_kernel: Callable[[Kernel], Kernel] | None = None
    options: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Remedy:
    block: Block
    change: Change
    speedup: float

    def __str__(self) -> str:
        action, caveat = self.change[:2]
        return f"{action} to make the kernel about {self.speedup:.2g} times as fast" + f"; {caveat}" * bool(
            caveat
        )


def _edit_loops(loop_id: int, edit_info: Callable[[Loop], LoopInfo]) -> Callable[[Kernel], Kernel]:
    def edit_kernel(kernel: Kernel) -> Kernel:
        copy = replace_objects(kernel, lambda target: target)
        for loop in walk_ops(copy.body):
            if isinstance(loop, Loop) and loop.info.id == loop_id:
                loop.info = edit_info(loop)
        return copy

    return edit_kernel


def _remove_pragma(loop_id: int, field: str, pragma: str) -> Change:
    default = {field: getattr(LoopInfo(), field)}
    return Change(
        f"Remove `#pragma {pragma}`", "", _edit_loops(loop_id, lambda loop: replace(loop.info, **default))
    )


def _remove_attribute(array: str, attribute: str) -> Change:
    def edit_hints(name: str, hints: MemoryHints) -> MemoryHints:
        default = {attribute: getattr(MemoryHints(), attribute)}
        return replace(hints, **default) if name == array else hints

    def edit_kernel(kernel: Kernel) -> Kernel:
        return replace_objects(
            kernel, lambda target: replace(target, hints=edit_hints(target.name, target.hints))
        )

    return Change(f"Remove `{attribute}` from '{array}'", "it takes more RAM", edit_kernel)


def _has_visible_dependence(plan: KernelPlan, shape: LaunchShape, loop_id: int, array: str) -> bool:
    """Return whether two of the first iterations of a loop access one byte of `array`, and one writes it."""
    assert plan.context.nests
    kernel = plan.context.nests.kernel
    launch = LaunchValues(kernel, shape)
    for loop in (op for op in walk_ops(kernel.body) if isinstance(op, Loop) and op.info.id == loop_id):
        contents = list(walk_ops(loop.body))
        inner_loops = [op for op in contents if isinstance(op, Loop)]
        accesses = [op for op in contents if op.opcode in MEMORY and op.target.name == array]
        indexes_by_byte, written_bytes = defaultdict[int, set[int]](set), set[int]()
        for index, inner_index in product(range(_SAMPLED_ITERATIONS), range(3 if inner_loops else 1)):
            iteration = Iteration(launch, {loop: index, **dict.fromkeys(inner_loops, inner_index)})
            for access in accesses:
                predicate, offset = map(iteration.evaluate, (access.predicate, access.byte_offset))
                if offset and (predicate is None or predicate.bits):
                    covered = range(offset.bits, offset.bits + get_access_bytes(access))
                    written_bytes.update(covered if access.opcode is not Opcode.LOAD else ())
                    for byte in covered:
                        indexes_by_byte[byte].add(index)
        if any(len(indexes_by_byte[byte]) > 1 for byte in written_bytes):
            return True
    return False


def _iter_source_changes(
    source: Kernel, plan: KernelPlan, block: Block, shape: LaunchShape
) -> Iterator[Change]:
    assert block.loop
    loop_id, bottleneck = block.loop.info.id, block.ii_bottleneck
    info = next(
        (op.info for op in walk_ops(source.body) if isinstance(op, Loop) and op.info.id == loop_id), None
    )
    for field, pragma in _SCHEDULE_PRAGMAS.items() if info and bottleneck else ():
        if getattr(info, field) != getattr(LoopInfo(), field):
            yield _remove_pragma(loop_id, field, pragma)
    if info and info.unroll == 1:
        yield _remove_pragma(loop_id, "unroll", "unroll 1")
    if isinstance(bottleneck, records.CopyReuse | records.PortConflict):
        attribute = _ARRAY_ATTRIBUTES[type(bottleneck)]
        if any(t.name == bottleneck.array and getattr(t.hints, attribute) for t in source.objects):
            yield _remove_attribute(bottleneck.array, attribute)
    # The scheduler also ignores `ivdep` for a dependence that it can prove, so that trial gains nothing.
    if (
        info
        and isinstance(bottleneck, records.MemoryDependence | records.ArrayRecurrence)
        and not info.ivdeps
        and not _has_visible_dependence(plan, shape, loop_id, bottleneck.array)
    ):
        yield Change(
            "Add `#pragma ivdep`",
            f"no element of '{bottleneck.array}' that one iteration writes may be accessed by another",
            _edit_loops(loop_id, lambda loop: replace(loop.info, ivdeps=(Ivdep(loop.location),))),
        )


def _iter_option_changes(source: Kernel, block: Block, options: Options) -> Iterator[Change]:
    bottleneck, opcodes = block.ii_bottleneck, {op.opcode for op in walk_ops(source.body)}
    is_recurrence = isinstance(bottleneck, records.RegisterRecurrence | records.InnerLoopRecurrence)
    if is_recurrence and not options.fast_relaxed_math and not opcodes.isdisjoint(FLOAT):
        if not options.fp_reassociate and not opcodes.isdisjoint((Opcode.FADD, Opcode.FSUB, Opcode.FMUL)):
            yield Change("Use `-ffp-reassociate`", "it changes rounding", None, {"fp_reassociate": True})
        yield Change("Use `-cl-fast-relaxed-math`", "it changes results", None, {"fast_relaxed_math": True})
    waits_for_memory = isinstance(bottleneck, records.MemoryDependence | records.ResponseRecurrence)
    if waits_for_memory and options.max_cache_bytes is not None:
        yield Change(
            "Omit `--max-cache-bytes`",
            "it takes block RAM",
            None,
            {"max_cache_bytes": None},
        )
    if options.area == 0:
        yield Change("Omit `--area 0`", "it takes more area", None, {"area": None})


class RemedySearch:
    """Tries changes to the dominant loops of `design`, those of its slowest kernel first."""

    def __init__(self, design: Design, run_times: Mapping[KernelPlan, RunTime]) -> None:
        self.design, self.run_times = design, run_times
        self.sources = dict(zip(design.plan.kernels, design.module.kernels, strict=True))
        self.is_enabled = (
            not (design.options.config or design.source.rtl_functions)
            and design.estimate.kernel_resources.lut4 <= MAX_TRIAL_LUT4
        )
        self._plans: dict[object, DesignPlan | None] = {}

    def _plan_change(self, source: Kernel, change: Change) -> DesignPlan | None:
        """Return the design with `change`, or None if it is not tried or does not fit the part."""
        design, key = self.design, (change.action, change.edit_kernel)
        if key in self._plans or not self.is_enabled or len(self._plans) >= _MAX_TRIALS:
            return self._plans.get(key)
        self._plans[key], options = None, replace(design.options, **change.options)
        if change.edit_kernel:
            kernels = [change.edit_kernel(k) if k is source else k for k in design.module.kernels]
            module = replace(design.module, kernels=kernels)
        else:
            module = Design(design.source, options, design.board).module
        try:
            estimate = search_tiled_design(Planner(module, options, design.board.part, design.memory))
        except CompileError:
            return None
        usage, available = (
            sum_resources([*estimate.logic, *estimate.infrastructure]),
            get_part_resources(design.board.part),
        )
        if all(usage[kind] <= available[kind] for kind in RESOURCE_NAMES):
            self._plans[key] = estimate.plan
        return self._plans[key]

    def evaluate_change(self, plan: KernelPlan, block: Block, change: Change) -> Remedy | None:
        """Return a remedy if `change` makes `plan` faster by `MIN_SPEEDUP`."""
        if not (changed := self._plan_change(self.sources[plan], change)):
            return None
        before, index = self.run_times[plan].cycles, self.design.plan.kernels.index(plan)
        after = estimate_run_time(changed, changed.kernels[index], self.run_times[plan].shape).cycles
        return Remedy(block, change, float(before) / float(after)) if before >= MIN_SPEEDUP * after else None

    def _find_remedy(self, plan: KernelPlan) -> Remedy | None:
        source, run_time = self.sources[plan], self.run_times[plan]
        # An outer loop's bottleneck matters only if it keeps the dominant loop idle.
        for loop in run_time.path[::-1][: 1 if run_time.limit is Limit.II else None]:
            block = loop.block
            for change in (
                *_iter_source_changes(source, plan, block, run_time.shape),
                *_iter_option_changes(source, block, self.design.options),
            ):
                if remedy := self.evaluate_change(plan, block, change):
                    return remedy
        return None

    def find_remedies(self) -> list[Remedy]:
        """Return at most one remedy for each kernel."""
        plans = sorted(self.run_times, key=lambda plan: -self.run_times[plan].cycles)
        return [remedy for plan in plans if (remedy := self._find_remedy(plan))]
