"""Emits the operations specific to kernels: launch fields, channel calls, printf and preemptible loops."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from kern2hw.analysis.dataflow import ORIGIN
from kern2hw.emulator.accesses import AccessEmitter, IvdepIteration
from kern2hw.emulator.analysis import find_unit_counter
from kern2hw.emulator.assembler import FunctionBuilder, Record, Value, get_element_record
from kern2hw.emulator.body import BodyEmitter, Latch, LibraryEmitter
from kern2hw.emulator.layout import SLICE_FUEL, Fault, Fifo, Scheduler, Task, TaskState
from kern2hw.emulator.plan import EmulationPlan, get_access_size
from kern2hw.emulator.scheduler import (
    emit_context_switch,
    emit_fault,
    emit_warning,
    emit_yield,
    prepare_sleep,
)
from kern2hw.emulator.undefined import STRONG_SHIFT
from kern2hw.ir.attributes import Channel, LaunchField, LaunchFieldName, WorkItemId
from kern2hw.ir.opcodes import CHANNEL, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op

_MAX_VERSIONED_LOOP_OPS = 40


class KernelEmitter(BodyEmitter):
    """`ids` holds the running work-item's IDs, and `fields` the offset and size of each launch field read."""

    def __init__(
        self,
        code: FunctionBuilder,
        library: LibraryEmitter,
        plan: EmulationPlan,
        channels: dict[Channel, int],
    ) -> None:
        super().__init__(code, library)
        self.plan, self.channels = plan, channels
        self.task = Record(code.parameters[1], Task)
        self.accesses = AccessEmitter(code, self.task, plan)
        self.ids: dict[WorkItemId, Value] = {}
        self.fields: dict[LaunchField, tuple[int, int]] = {}
        self.fuel = code.create_variable(SLICE_FUEL)
        self.fifos = Record(self.task.scheduler, Scheduler).fifos

    def load_launch_field(self, field: LaunchField, width: int = 64) -> Value:
        required = self.plan.kernel.attributes.reqd_work_group_size
        if field.name == LaunchFieldName.LOCAL_SIZE and required and self.plan.ndrange:
            return self.code.to_value(required[field.position], f"i{width}")
        end = sum(size for _, size in self.fields.values())
        is_argument = field.name == LaunchFieldName.ARGUMENT
        size = self.plan.kernel.parameters[field.position].type.size if is_argument else 8
        offset, _ = self.fields.setdefault(field, (end, size))
        with self.code.emit_in_entry_block():
            address = self.task.fields.get_element_pointer(offset)
            return address.load(f"i{8 * size if is_argument else 32}").resize(width)

    def emit_leaf(self, op: Op) -> Value:
        if op.opcode is Opcode.LAUNCH:
            self.values[op] = self.load_launch_field(op.launch_field, op.width)
            return self.values[op]
        if op.opcode is Opcode.WORK_ITEM:
            return self.ids[op.work_item_id].cast("trunc nuw", f"i{op.width}")
        return super().emit_leaf(op)

    def emit_pure(self, op: Op) -> Value:
        if op.opcode is Opcode.IDENTITY:
            return self.accesses.emit_identity(self[op.operands[0]])
        if (
            op.opcode is Opcode.CONCAT
            and op.operands[0].opcode is Opcode.WORK_ITEM
            and [part.constant for part in op.operands[1:]] == [0]
            and op.width <= 64
        ):
            # Extend the ID without a mask, which would hide the induction variable from LLVM.
            return self.ids[op.operands[0].work_item_id].cast("trunc nuw nsw", f"i{op.width}")
        return super().emit_pure(op)

    def emit_effect(self, op: Op) -> Value | None:
        args = [self[arg] for arg in op.operands[1:]]
        if op.opcode in MEMORY:
            return self.accesses.emit_access(op, args)
        if op.opcode in ORIGIN:
            return self.accesses.emit_origin_access(op, args)
        if op.opcode in CHANNEL:
            return self._emit_channel_call(op, *args)
        if op.opcode is Opcode.UNDEFINED:
            self._emit_undefined_use(self.plan.get_site_index(op), *args)
        elif op.opcode is Opcode.DECLARE and op.memory_object in self.plan.privates:
            self.accesses.mark_uninitialised(op.memory_object)
        elif op.opcode is Opcode.PRINTF:
            self._emit_printf(op, args)
        return self.code.to_value(0, f"i{op.width}") if op.width else None

    def _emit_undefined_use(self, site_index: int, origin: Value, allows_weak: Value) -> None:
        with self.code.emit_if(origin.has_any_bit(1 << STRONG_SHIFT) | ~allows_weak):
            emit_fault(self.code, self.task, Fault.UNDEFINED, site_index, origin)
        emit_warning(self.code, self.task, Fault.UNDEFINED_CHOICE, self.code.to_value(site_index), origin)

    def _emit_printf(self, op: Op, values: Sequence[Value]) -> None:
        sizes = [type.size for type in op.print_format.types]
        packed = self.code.allocate_zeroed(sum(sizes))
        for index, value in enumerate(values):
            packed.get_element_pointer(sum(sizes[:index])).store(value.resize(8 * sizes[index]))
        self.task.site, self.task.detail = self.plan.get_site_index(op), packed
        self.task.events += 1
        emit_yield(self.code, self.task, TaskState.PRINTING)

    def _emit_channel_call(self, op: Op, index: Value, payload: Value | None = None) -> Value | None:
        """Emit a channel call. An invalid `index` faults even without checks: it has no safe fallback."""
        code, site, channels = self.code, self.plan.get_site_index(op), op.channel_call.channels
        index = index.resize(64)
        with code.emit_if(index >= len(channels), likely=False):
            emit_fault(code, self.task, Fault.CHANNEL_INDEX, site, index)
        channel_indices = code.add_constant_table(
            np.array([self.channels[channel] for channel in channels], np.uint64).tobytes()
        )
        fifo = get_element_record(self.fifos, channel_indices.get_word_pointer(index).load(), Fifo)
        retry = code.enter_block(code.create_label())
        slot = code.call("ptr", f"kern2hw_{op.opcode}", self.task, fifo, site, op.channel_call.blocking)
        success = slot.ne(0)
        with code.emit_if(~success):
            emit_context_switch(code, self.task.address, self.task.scheduler)
            if op.channel_call.blocking:
                code.jump(retry)
        received = code.create_variable(0, f"i{channels[0].width}")
        with code.emit_if(success):
            if payload:
                slot.store(payload.resize(channels[0].width))
            else:
                received.set(slot.load(received.type))
        if payload:
            return success
        value = received.get().resize(op.width)
        return value if op.channel_call.blocking else value | (success.resize(op.width) << (op.width - 1))

    def consume_fuel(self, cost: Value | int) -> Value:
        """Subtract `cost` from the fuel, and return whether any remains."""
        self.fuel.set(self.fuel.get() - cost)
        return self.fuel.get().binary("icmp sgt", 0)

    def yield_unless(self, has_fuel: Value) -> None:
        with self.code.emit_if(~has_fuel, likely=False):
            emit_yield(self.code, self.task, TaskState.PREEMPTED)
            self.fuel.set(SLICE_FUEL)

    def emit_loop(self, loop: Loop, outputs: Sequence[Op]) -> None:
        """Emit `loop`. Without checks, a small loop is versioned to hoist its bounds checks."""
        code, plan, induction = self.code, self.plan, find_unit_counter(loop)
        small = len(loop.body) <= _MAX_VERSIONED_LOOP_OPS and not any(
            isinstance(op, Loop) for op in loop.body
        )
        eligible = small and not plan.checks and loop not in plan.short_loop_costs  # LLVM unrolls a short one
        strides = {
            op: stride
            for op in loop.body
            if induction and eligible and op.opcode in MEMORY
            if plan.targets[op] == [op.known_target]
            and op.target.is_buffer
            and op.offset_overflow.constant == 0
            if (stride := induction.get_stride(op.byte_offset))
        }
        if not induction or not strides:
            return super().emit_loop(loop, outputs)
        first, bound = self[induction.init], self[induction.bound]
        safe = (first < bound) & (bound < 1 << 31)
        for op, stride in strides.items():
            end = (bound - 1).resize(64) * stride + get_access_size(op)
            safe &= self.accesses.get_size(op.target) >= end
        finals = {result: code.create_variable(0, f"i{result.width}") for result in outputs}
        for condition, in_bounds_accesses in ((safe, set(strides)), (~safe, set())):
            with code.emit_if(condition):
                self.accesses.in_bounds_accesses = in_bounds_accesses
                super().emit_loop(loop, outputs)
                for result, final in finals.items():
                    final.set(self[result])
        self.values.update({result: final.get() for result, final in finals.items()})

    @contextmanager
    def emit_loop_control(self, loop: Loop) -> Iterator[Latch]:
        """Yield the latch emitter of `loop`. A vectorizable loop is preempted in an enclosing loop."""
        code, plan = self.code, self.plan
        safelens = {k: p.ivdep.safelen for k, p in enumerate(plan.ivdep_assertions) if p.loop is loop}
        with code.emit_in_entry_block():
            iteration_counter = code.create_variable(0)
        first_tag = iteration_counter.get() + 1
        spin_index = list(plan.spin_reads).index(loop) if loop in plan.spin_reads else None
        idle_detector = _IdleDetector(code, self.task, spin_index) if loop in plan.polling_loops else None
        is_outermost_poll = idle_detector and not self.accesses.in_polling_loop
        self.accesses.in_polling_loop |= bool(idle_detector)
        simple = loop.continue_condition.opcode is not Opcode.AND and not any(
            isinstance(op, Loop) for op in loop.body
        )
        wrapped = simple and not plan.checks and loop not in plan.short_loop_costs
        cost, induction = (
            plan.compute_cost(loop.body),
            find_unit_counter(loop) if wrapped and loop not in plan.lockstep_ops else None,
        )
        position = code.create_variable(self[induction.init]) if induction else None
        resume = code.enter_block(code.create_label())
        if wrapped:
            self.task.address.load(volatile=True)  # or LLVM merges the two loops
        if induction and position:  # bound the counter by the fuel, so that the loop keeps one exit test
            fuel_limit = position.get().call_intrinsic(f"{induction.sign}add.sat", SLICE_FUEL // cost + 1)
            stop = fuel_limit.call_intrinsic(f"{induction.sign}min", self[induction.bound])
            self.consume_fuel((stop - position.get()).call_intrinsic("umin", SLICE_FUEL).resize(64) * cost)
        header = code.enter_block(code.create_label())
        iteration_counter.set(tag := iteration_counter.get() + 1)
        for ivdep_index, safelen in safelens.items():
            min_tag = (
                tag.call_intrinsic("usub.sat", safelen - 1).call_intrinsic("umax", first_tag)
                if safelen
                else first_tag
            )
            self.accesses.iterations[ivdep_index] = IvdepIteration(tag, first_tag, min_tag)

        def emit_latch(continue_condition: Value, state: Sequence[Value]) -> None:
            if idle_detector:
                with code.emit_if(continue_condition):
                    idle_detector.emit_check(state)
            if loop in plan.short_loop_costs:
                code.jump_if(continue_condition, header)
                return
            if not wrapped:
                with code.emit_if(continue_condition):
                    self.yield_unless(self.consume_fuel(cost))
                    code.jump(header)
                return
            if position:
                next_index = self[loop.continue_condition.operands[0]]
                code.jump_back_if(next_index.binary(f"icmp {loop.continue_condition.opcode}", stop), header)
                position.set(next_index)
            else:
                code.jump_if(continue_condition & self.consume_fuel(cost), header)
            self.yield_unless(~continue_condition)
            code.jump_if(continue_condition, resume)

        yield emit_latch
        if is_outermost_poll:
            self.accesses.in_polling_loop = False
            self.task.events += 1  # accounts for the stores after the loop
        for ivdep_index in safelens:
            del self.accesses.iterations[ivdep_index]


class _IdleDetector:
    """Puts a polling loop to sleep once its state provably repeats.

    Without events, the loop's next state depends only on its carried values. They are compared with a
    snapshot that is renewed at doubling intervals (Brent's algorithm), which also detects round-robin polls.
    `spin_index` indexes `EmulationPlan.spin_reads`. If it is None, the loop sleeps only after a failed poll.
    """

    def __init__(self, code: FunctionBuilder, task: Record, spin_index: int | None) -> None:
        self.code, self.task, self.spin_index = code, task, spin_index
        self.events = code.create_variable(task.events - 1)
        self.misses, self.distance, self.snapshot_interval = (code.create_variable(0) for _ in range(3))

    def emit_check(self, state: Sequence[Value]) -> None:
        code, task = self.code, self.task
        with code.emit_in_entry_block():
            snapshot = [code.create_variable(0, value.type) for value in state]
        has_event = task.events.ne(self.events.get())
        is_cycling = ~has_event & (task.misses.ne(self.misses.get()) | (self.spin_index is not None))
        for saved, value in zip(snapshot, state, strict=True):
            is_cycling &= saved.get().eq(value)
        with code.emit_if(is_cycling):
            prepare_sleep(task, self.misses.get())
            task.detail = self.spin_index or 0
            emit_yield(code, task, TaskState.ASLEEP)
        self.distance.set(self.distance.get() + 1)
        with code.emit_if(has_event | is_cycling | (self.distance.get() >= self.snapshot_interval.get())):
            self.snapshot_interval.set((has_event | is_cycling).select(1, self.snapshot_interval.get() << 1))
            self.distance.set(0)
            self.events.set(task.events)
            self.misses.set(task.misses)
            for saved, value in zip(snapshot, state, strict=True):
                saved.set(value)
