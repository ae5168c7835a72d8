"""Emits a kernel's function: loops over work-groups and work-items around its body.

The body is split into *phases* at each point where the group synchronises, and each phase becomes a loop over
the work-items. Uniform values are computed once per group. Varying values that are live across phases are
recomputed if that is cheap, and otherwise spilled to an array.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kern2hw.analysis.dataflow import is_effect
from kern2hw.analysis.uniformity import find_varying_values
from kern2hw.emulator.analysis import collect_loop_results
from kern2hw.emulator.assembler import Value
from kern2hw.emulator.effects import KernelEmitter
from kern2hw.emulator.layout import Fault, TaskState
from kern2hw.emulator.races import get_next_step_time
from kern2hw.emulator.rows import RowBoundsChecker, StridedAccess
from kern2hw.emulator.scheduler import emit_fault, emit_yield
from kern2hw.frontend import GroupCopy
from kern2hw.ir.attributes import Fence, IdKind, LaunchField, LaunchFieldName, WorkItemId
from kern2hw.ir.opcodes import FLOAT, LEAVES, WIRING, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops

_MAX_RECOMPUTED_OPS = 10
_NEVER_RECOMPUTED = FLOAT | {Opcode.CALL, Opcode.UDIV, Opcode.SDIV, Opcode.UREM, Opcode.SREM, Opcode.RESULT}


class _Phase(NamedTuple):
    """A phase, and the barrier or loop that ends it."""

    ops: list[Op]
    terminator: Op | None


class GroupEmitter:
    def __init__(self, body: KernelEmitter) -> None:
        self.body, self.code, self.task, self.plan = body, body.code, body.task, body.plan
        plan = self.plan
        item_effects = [op for op in walk_ops(plan.body) if is_effect(op) and op not in plan.lockstep_ops]
        self.varying = find_varying_values(plan.body, item_effects)
        self.rows = RowBoundsChecker(body, self.varying)
        self.recomputed: dict[Op, float] = {}  # the cost of each, in operations
        self.spill_arrays: dict[Op, Value] = {}
        self.live_across_phases: set[Op] = set()
        self.sizes = [
            self._load_launch_field(LaunchFieldName.LOCAL_SIZE, dimension) for dimension in range(3)
        ]
        self.item_count = self.sizes[0] * self.sizes[1] * self.sizes[2]

    def emit_kernel(self) -> None:
        code, task, plan = self.code, self.task, self.plan
        if plan.ndrange:
            self._find_live_across_phases(plan.body, [])
            with self._emit_group_loop():
                self._emit_phases(plan.body, None, [], None)
        else:
            with code.emit_counted_loop(self._load_launch_field(LaunchFieldName.ITEMS)):
                self._mark_locals_uninitialised()
                self.body.emit_ops(plan.body, [])
                self.body.yield_unless(self.body.consume_fuel(plan.compute_cost(plan.body)))
        emit_yield(code, task, TaskState.FINISHED)
        code.ret()

    def _load_launch_field(self, name: LaunchFieldName, position: int = 0) -> Value:
        return self.body.load_launch_field(LaunchField(name, position))

    def _split_phases(self, ops: Sequence[Op]) -> Iterator[_Phase]:
        phase: list[Op] = []
        for op in ops:
            if op in self.plan.lockstep_ops:
                yield _Phase(phase, op)
                phase = []
            elif op.opcode is not Opcode.RESULT or op.source_loop not in self.plan.lockstep_ops:
                phase.append(op)
        yield _Phase(phase, None)

    def _find_live_across_phases(self, ops: Sequence[Op], ends: Sequence[Op]) -> None:
        for phase, terminator in self._split_phases(ops):
            self.live_across_phases.update(
                self.body.free_values.find(phase, terminator.operands if terminator else ends)
            )
            for op in phase:
                if op in self.varying and not is_effect(op) and op.opcode not in _NEVER_RECOMPUTED:
                    inputs = [arg for arg in op.operands if arg in self.varying and arg.opcode not in LEAVES]
                    cost = sum(self.recomputed.get(arg, _MAX_RECOMPUTED_OPS + 1) for arg in inputs)
                    if cost < _MAX_RECOMPUTED_OPS:
                        self.recomputed[op] = cost + (0.1 if op.opcode in WIRING else 1)
            if isinstance(terminator, Loop):
                self._find_live_across_phases(terminator.body, terminator.end_values)

    @contextmanager
    def _emit_group_loop(self) -> Iterator[None]:
        code, task, plan = self.code, self.task, self.plan
        counts, group = (
            [self._load_launch_field(LaunchFieldName.NUM_GROUPS, dimension) for dimension in range(3)],
            code.create_variable(0),
        )
        with (
            code.emit_counted_loop(counts[2]) as z,
            code.emit_counted_loop(counts[1]) as y,
            code.emit_counted_loop(counts[0]) as x,
        ):
            self.body.ids.update(
                {WorkItemId(IdKind.GROUP, dimension): id for dimension, id in enumerate((x, y, z))}
            )
            if plan.checks:
                task.group = group.get()
                start = task.group_start = get_next_step_time(task)
                task.barrier_epoch = task.local_epoch = task.global_epoch = start
                task.last_acquire = 0
                if not plan.uniform_steps:
                    task.group_starts.get_word_pointer(group.get()).store(start)
                group.set(group.get() + 1)
            self._mark_locals_uninitialised()
            yield
            self.body.yield_unless(self.body.consume_fuel(1))

    def _mark_locals_uninitialised(self) -> None:
        for target in self.plan.locals if self.plan.checks else ():
            self.body.accesses.mark_uninitialised(target)

    def _emit_item_loop(self, ops: Sequence[Op], emit_item: Callable[[], None]) -> None:
        code, task, body, (width, height, depth) = self.code, self.task, self.body, self.sizes
        if self.plan.checks:
            task.now, inherited = get_next_step_time(task), task.last_acquire

        def emit_row(strided_accesses: dict[Op, StridedAccess]) -> None:
            with code.emit_counted_loop(width) as x:
                body.accesses.item_index = item = _emit_multiply_add(row, width, x)
                body.accesses.proven_offsets = {
                    op: first + x * stride for op, (first, stride) in strided_accesses.items()
                }
                self._set_id(0, x)
                if self.plan.checks:
                    task.now, task.acquired = (task.now & ~task.item_mask) | item, inherited
                emit_item()

        with code.emit_counted_loop(height * depth) as row:
            y, z = (row.resize(32).binary(kind, height.resize(32)).resize(64) for kind in ("urem", "udiv"))
            for dimension, local in enumerate((code.to_value(0), y, z)):
                self._set_id(dimension, local)
            strided_accesses, safe = self.rows.find_strided_accesses([] if self.plan.checks else ops, width)
            done = code.create_label()
            if strided_accesses:
                with code.emit_if(safe, likely=True):
                    emit_row(strided_accesses)
                    code.jump(done)
            emit_row({})
            code.enter_block(done)
            has_fuel = body.consume_fuel(width * self.plan.compute_cost(ops))
            if not self.plan.lockstep_ops:  # only a kernel without lockstep operations can have large groups
                body.yield_unless(has_fuel)

    def _set_id(self, dimension: int, local: Value) -> None:
        ids = self.body.ids
        start = _emit_multiply_add(
            ids[WorkItemId(IdKind.GROUP, dimension)],
            self.sizes[dimension],
            self._load_launch_field(LaunchFieldName.GLOBAL_OFFSET, dimension),
        )
        ids[WorkItemId(IdKind.LOCAL, dimension)], ids[WorkItemId(IdKind.GLOBAL, dimension)] = (
            local,
            start.binary("add nuw nsw", local),
        )

    def _get_spill_slot(self, key: Op, width: int) -> Value:
        """Return the address of the running work-item's element in the spill array of `key`."""
        size = 1 << (_round_up_to_bytes(width) // 8 - 1).bit_length()
        if key not in self.spill_arrays:
            self.spill_arrays[key] = self.code.allocate_zeroed(size * self.plan.max_items)
        return self.spill_arrays[key].get_element_pointer(self.body.accesses.item_index, f"[{size} x i8]")

    def _store_spill(self, key: Op, value: Value) -> None:
        self._get_spill_slot(key, value.width).store(value.resize(_round_up_to_bytes(value.width)))

    def _load_spill(self, key: Op, width: int) -> Value:
        return self._get_spill_slot(key, width).load(f"i{_round_up_to_bytes(width)}").resize(width)

    def _restore_value(self, op: Op) -> None:
        if op in self.recomputed:
            for arg in op.operands:
                self._restore_value(arg)
            self.body.values[op] = self.body.emit_pure(op)
        elif op in self.varying and op.opcode not in LEAVES:
            self.body.values[op] = self._load_spill(op, op.width)

    def _emit_phase(
        self, ops: list[Op], mask: Op | None, reads: Sequence[Op], emit_tail: Callable[[], None] | None
    ) -> None:
        """Emit `ops` and then `emit_tail`, which uses `reads`, for work-items active in the loop `mask`."""
        code, body = self.code, self.body
        uniform_ops = [op for op in ops if op not in self.varying]
        body.emit_ops(uniform_ops, uniform_ops)
        varying_ops = [op for op in ops if op in self.varying]
        spilled = [op for op in varying_ops if op in self.live_across_phases and op not in self.recomputed]
        if not (emit_tail or spilled or any(map(is_effect, varying_ops))):
            return

        def emit_item() -> None:
            with code.emit_if(self._load_spill(mask, 1) if mask else code.to_value(1, "i1")):
                for op in body.free_values.find(varying_ops, reads):
                    self._restore_value(op)
                body.emit_ops(varying_ops, [*spilled, *reads])
                for op in spilled:
                    self._store_spill(op, body[op])
                if emit_tail:
                    emit_tail()

        self._emit_item_loop(varying_ops, emit_item)

    def _emit_phases(
        self, ops: Sequence[Op], mask: Op | None, ends: Sequence[Op], emit_tail: Callable[[], None] | None
    ) -> None:
        outputs = collect_loop_results(ops)
        for phase, terminator in self._split_phases(ops):
            if isinstance(terminator, Loop):
                self._emit_lockstep_loop(phase, terminator, mask, outputs[terminator])
            elif terminator:
                self._emit_barrier(phase, terminator, mask)
            else:
                self._emit_phase(phase, mask, ends, emit_tail)

    def _emit_barrier(self, phase: list[Op], barrier: Op, mask: Op | None) -> None:
        code, task, body, predicate = self.code, self.task, self.body, barrier.predicate
        if not self.plan.checks:
            self._emit_phase(phase, mask, [], None)
            return
        arrived_count, arrived_item, missing_item = (
            code.create_variable(0),
            code.create_variable(0),
            code.create_variable(0),
        )
        uniform_arguments = {
            arg: code.create_variable(0, f"i{arg.width}")
            for arg in barrier.operands[1:]
            if arg in self.varying
        }

        def count_arrival() -> None:
            item, arrives = body.accesses.item_index, body[predicate]
            for argument, earlier in uniform_arguments.items():
                with code.emit_if(
                    arrives & arrived_count.get().ne(0) & earlier.get().ne(body[argument]), likely=False
                ):
                    emit_fault(
                        code, task, Fault.COPY, self.plan.get_site_index(barrier), arrived_item.get(), item
                    )
                earlier.set(arrives.select(body[argument], earlier.get()))
            arrived_count.set(arrived_count.get() + arrives.resize(64))
            arrived_item.set(arrives.select(item, arrived_item.get()))
            missing_item.set(missing_item.get() + (arrives & missing_item.get().eq(item)).resize(64))

        if mask or uniform_arguments or predicate in self.varying:
            self._emit_phase(phase, mask, [predicate, *uniform_arguments], count_arrival)
            with code.emit_if(
                arrived_count.get().ne(0) & arrived_count.get().ne(self.item_count), likely=False
            ):
                detail = (arrived_count.get(), arrived_item.get(), missing_item.get())
                emit_fault(code, task, Fault.BARRIER, self.plan.get_site_index(barrier), *detail)
        else:
            self._emit_phase(phase, mask, [], None)
            arrived_count.set(body[predicate].resize(64))
        if isinstance(barrier.attribute, GroupCopy):
            return
        with code.emit_if(arrived_count.get().ne(0)):
            task.barrier_epoch = get_next_step_time(task)
            if Fence.LOCAL in barrier.fence:
                task.local_epoch = get_next_step_time(task)
            if Fence.GLOBAL in barrier.fence:
                task.global_epoch = get_next_step_time(task)

    def _emit_lockstep_loop(
        self, phase: list[Op], loop: Loop, mask: Op | None, outputs: Sequence[Op]
    ) -> None:
        """Emit `loop` in lockstep. If its exit is divergent, it runs until no work-item is active."""
        code, body = self.code, self.body
        masked = loop in self.varying
        carried = list(zip(loop.phis, loop.inits, loop.next_values, strict=True))
        varying_phis = [triple for triple in carried if triple[0] in self.varying]
        uniform_phis = [triple for triple in carried if triple[0] not in self.varying]
        varying_outputs = [result for result in outputs if result in self.varying]
        any_active = code.create_variable(0, "i1")

        def record_active(condition: Op) -> None:
            if masked:
                self._store_spill(loop, body[condition])
                any_active.set(any_active.get() | body[condition])

        def emit_entry() -> None:
            for phi, init, _ in varying_phis:
                self._store_spill(phi, body[init])
            record_active(loop.predicate)

        def emit_back_edge() -> None:
            for phi, _, next_value in varying_phis:
                self._store_spill(phi, body[next_value])
                if loop in self.plan.polling_loops:
                    self.task.events += body[next_value].ne(body[phi]).resize(64)
            for result in varying_outputs:
                self._store_spill(result, body[loop.outputs[result.output_index]])
            record_active(loop.continue_condition)

        self._emit_phase(phase, mask, loop.operands, emit_entry if varying_phis or masked else None)
        slots = [code.create_variable(body[init]) for _, init, _ in uniform_phis]
        finals = {
            result: code.create_variable(0, f"i{result.width}")
            for result in outputs
            if result not in varying_outputs
        }
        with code.emit_if(any_active.get() if masked else body[loop.predicate]):
            with body.emit_loop_control(loop) as emit_latch:
                body.values.update(
                    {phi: slot.get() for (phi, _, _), slot in zip(uniform_phis, slots, strict=True)}
                )
                any_active.set(0)
                ends = [*loop.end_values, *(loop.phis if loop in self.plan.polling_loops else ())]
                self._emit_phases(
                    loop.body,
                    loop if masked else mask,
                    ends,
                    emit_back_edge if varying_phis or varying_outputs or masked else None,
                )
                next_values = [body[next_value] for _, _, next_value in uniform_phis]
                for slot, next_value in zip(slots, next_values, strict=True):
                    slot.set(next_value)
                for result, final in finals.items():
                    final.set(body[loop.outputs[result.output_index]])
                emit_latch(any_active.get() if masked else body[loop.continue_condition], next_values)
        body.values.update({result: final.get() for result, final in finals.items()})


def _round_up_to_bytes(width: int) -> int:
    return -(-width // 8) * 8


def _emit_multiply_add(a: Value, b: Value, addend: Value) -> Value:
    """Emit `a * b + addend`, which must not overflow."""
    return a.binary("mul nuw nsw", b).binary("add nuw nsw", addend)
