"""One segment: a pipeline whose stages all advance together."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value

from kern2hw.hardware.build_context import (
    Assign,
    CacheSite,
    KernelBuildContext,
    OperatorClient,
    RamSite,
    StallControl,
)
from kern2hw.hardware.channels import build_backlog_flag
from kern2hw.hardware.inline_reads import InlineRead, build_inline_read
from kern2hw.hardware.lib.delay import add_delay
from kern2hw.hardware.lib.flow import create_named_signal, reduce_and, reduce_or
from kern2hw.hardware.operand_mux import build_operand_mux
from kern2hw.hardware.operators import build_operation
from kern2hw.hardware.wires import build_wiring, create_signal
from kern2hw.ir.opcodes import WIRING, Opcode
from kern2hw.ir.ops import Op
from kern2hw.schedule.blocks import Block, Mode, Segment, get_routine
from kern2hw.schedule.caches import CACHE_LATENCY
from kern2hw.schedule.values import is_ram_access


class FlagEvent(NamedTuple):
    """An iteration in which the bit `flag` equals `value` advances from `stage`."""

    flag: Op
    stage: int
    value: int = 1


class SegmentHardware:
    """Accepts an iteration (`enter`) when all `valid_conditions` hold; `leave` marks its exit.

    `inputs` are its values at stage 0, and `feedback` the registers of the phis that later segments write.
    With a skid buffer, a blocked iteration moves into a register, and the stages stall a cycle later.
    Build the outputs from `get_output`, then call `build_handshake` with their ready conditions.
    """

    def __init__(
        self,
        m: Module,
        context: KernelBuildContext,
        block: Block,
        segment: Segment,
        inputs: Mapping[Op, Value],
        valid_conditions: Sequence[Value],
        feedback: Mapping[Op, Signal],
    ) -> None:
        self.m, self.context, self.block, self.segment = m, context, block, segment
        self.stall_control = StallControl(
            Signal(name="ready"),
            Signal(name="granted", init=1),
            Signal(name="enable"),
            block.mode is Mode.INTERLEAVED,
        )
        self.enabled_assignments: list[Assign] = []
        # For each value: its first stage, and its pipeline registers from that stage on.
        self.delay_lines: dict[Op, tuple[int, list[Value]]] = {}
        self.phase = Signal(range(segment.ii), name="phase")
        is_updating = Signal(name="updating")
        has_variable_ii = not set(block.conditional_phis).isdisjoint(segment.phis)
        valid_conditions = [*valid_conditions, ~is_updating] if has_variable_ii else valid_conditions
        self.valid = [
            create_named_signal(
                m,
                "valid0",
                reduce_and([*valid_conditions, self.phase == 0] if segment.ii > 1 else valid_conditions),
            )
        ]
        self.valid += [Signal(name=f"valid{stage + 1}") for stage in range(segment.length)]
        self.enter = create_named_signal(m, "enter", self.valid[0] & self.stall_control.enable)
        self.leave, self.skid_valid = Signal(name="leave"), Signal(name="skidded")
        self.skid: dict[Op, Signal] = {}  # each output, from the last stage or the skid register
        self.exit: Value = Const(0)  # the last iteration was detected, so younger ones are squashed
        self.exit_stage = 0
        self.inline_reads: list[InlineRead] = []
        # While a cached load misses, its result is garbage, and so is what its stage computes from that.
        self.load_misses: list[Signal] = []
        self.is_settled, self.unsettled_values = Signal(name="settled", init=1), set[Op]()

        for op, value in inputs.items():
            self._define_value(op, 0, value)
        loop = block.loop
        self.carried = (
            dict(zip(loop.phis, zip(loop.inits, loop.next_values, strict=True), strict=True)) if loop else {}
        )
        self.in_place_phis = block.in_place_phis
        registers = {
            phi: context.resolve_value(self.carried[phi][0], {})
            if phi in self.in_place_phis
            else create_signal(phi)
            for phi in segment.phis
        }
        for phi, register in registers.items():
            is_bypassed = segment.write_stage[phi] == segment.stage[phi] + segment.ii
            self._define_value(phi, segment.stage[phi], create_signal(phi) if is_bypassed else register)
            self.unsettled_values.update([phi] * is_bypassed)
        for phi in segment.feedback_inputs:
            stage = segment.stage[phi]
            chosen = Mux(
                self.get_root(block.first, stage), self.get_value(self.carried[phi][0], stage), feedback[phi]
            )
            self._define_value(phi, stage, self._create_signal(phi, chosen))
        results = [
            Signal(users[0].width, name="shared_result", reset_less=True) for users in segment.operators
        ]
        for users, result in zip(segment.operators, results, strict=True):
            for op in users:
                self._define_value(op, segment.stage[op] + get_routine(op).latency, result)
        for op in (op for op in segment.ops if op.opcode is not Opcode.SHARED):
            self._build_op(op, segment.stage[op])
        for users, (_, index), result in zip(segment.operators, segment.pool_slots, results, strict=True):
            self._build_operator(users, index, result)
        self._build_phi_updates(registers)
        if self.load_misses:
            m.d.comb += self.is_settled.eq(~reduce_or(self.load_misses))
        if has_variable_ii:
            self._build_update_timer(is_updating)

    def _build_update_timer(self, is_updating: Signal) -> None:
        """Admit no iteration while a conditional recurrence is updated.

        An invocation's last iteration counts as an update, so that its writes precede the next initial value.
        """
        recurrence = self.block.conditional_recurrence
        assert recurrence
        is_slow = self.get_value(recurrence.condition, 0) | self.get_root(self.block.last, 0)
        remaining = Signal(recurrence.ii - 1, name="update_timer")  # one bit for each cycle
        self.enabled_assignments.append(remaining.eq(Mux(self.valid[0] & is_slow, -1, remaining[1:])))
        self.m.d.comb += is_updating.eq(remaining[0])

    def _define_value(self, op: Op, stage: int, value: Value) -> None:
        self.delay_lines[op] = (stage, [value])
        if self.block.holds_values and op not in self.context.invariant_values:
            register = self.context.invariant_values[op] = create_signal(op, "_held")
            with self.m.If(self.valid[stage]):
                self.m.d.sync += register.eq(value)

    def _create_signal(self, op: Op, value: Value) -> Signal:
        signal = create_signal(op)
        self.m.d.comb += signal.eq(value)
        return signal

    def get_root(self, op: Op, stage: int) -> Value:
        first, copies = self.delay_lines.get(op, (-1, []))
        if op.opcode is Opcode.LAUNCH or (op in self.context.invariant_values and first != stage):
            return self.context.get_invariant_value(op)
        assert 0 <= first <= stage, f"{op} is not available in stage {stage}"
        ii = self.segment.ii  # a register can hold a value for `ii` cycles
        index = -((first - stage) // ii)
        while len(copies) <= index:
            loaded = first + (len(copies) - 1) * ii
            copy = create_signal(op, f"_s{loaded + 1}")
            self.enabled_assignments.append(
                copy.eq(Mux(self.valid[loaded], copies[-1], copy) if ii > 1 else copies[-1])
            )
            copies.append(copy)
        return copies[index]

    def get_value(self, op: Op, stage: int) -> Value:
        return build_wiring(op, partial(self.get_root, stage=stage))

    def get_output_root(self, op: Op) -> Value:
        value = self.get_root(op, self.segment.length)
        if self.segment.skid is None or op.opcode is Opcode.LAUNCH or op in self.context.invariant_values:
            return value
        if op not in self.skid:
            self.skid[op], skid_register = create_signal(op, "_out"), create_signal(op, "_skid")
            self.m.submodules += (inner := Module())  # the caller may be inside one of `m`'s conditions
            inner.d.comb += self.skid[op].eq(Mux(self.skid_valid, skid_register, value))
            inner.d.sync += skid_register.eq(self.skid[op])
        return self.skid[op]

    def get_output(self, op: Op) -> Value:
        """Return the value of `op` in the iteration that leaves next."""
        return build_wiring(op, self.get_output_root)

    def build_pulse(self, *events: FlagEvent) -> Value:
        """Return whether any of `events` occurs.

        If the segment is stall-free, that is a register, so that it can drive a net across the chip.
        """
        is_early = self.segment.is_stall_free and all(
            flag in self.delay_lines and stage > self.delay_lines[flag][0] for flag, stage, _ in events
        )
        occurs = reduce_or(
            self.valid[stage - is_early] & (self.get_value(flag, stage - is_early) == value)
            for flag, stage, value in events
        )
        return add_delay(self.m, occurs) if is_early else self.stall_control.enable & occurs

    def _is_unsettled(self, op: Op, stage: int) -> bool:
        if op.opcode in WIRING:
            return any(self._is_unsettled(arg, stage) for arg in op.operands)
        return op in self.unsettled_values and self.delay_lines[op][0] == stage

    def _build_effect_valid(self, op: Op, stage: int) -> Value:
        """Return whether `op`, which takes effect even during a stall, has its operands in `stage`."""
        may_be_garbage = any(self._is_unsettled(arg, stage) for arg in op.operands)
        return self.valid[stage] & self.is_settled if may_be_garbage else self.valid[stage]

    def _build_op(self, op: Op, stage: int) -> None:
        m, context = self.m, self.context
        if op.opcode is Opcode.WAIT:  # one of the block's dynamic limits
            return
        if is_ram_access(op):
            (self._build_cache_access if op.target.is_cached else self._build_ram_access)(op, stage)
            return
        args = [self.get_value(arg, stage) for arg in op.operands]
        if op.opcode in (Opcode.FAULT, Opcode.PROGRESS):
            hit = Signal(name=f"{op.opcode}_line{op.location.line}")
            m.d.sync += hit.eq(self._build_effect_valid(op, stage) & args[-1])
            (context.faults[op.fault_site] if op.opcode is Opcode.FAULT else context.activity).append(hit)
        elif op.is_inline_read:
            is_active = self.valid[stage] & args[0]
            self.inline_reads.append(build_inline_read(m, context, op, is_active, self.stall_control.enable))
            self._define_value(op, stage, self.inline_reads[-1].item)
        elif op.opcode is Opcode.EXIT:
            last = Signal(name="last", reset_less=True)
            self.enabled_assignments.append(last.eq(~args[0]))
            self._define_value(op, stage + 1, last)
            if self.block.mode is Mode.PIPELINED and self.segment is self.block.segments[0]:
                self.exit, self.exit_stage = (
                    create_named_signal(m, "exit", self.valid[stage + 1] & last),
                    stage + 1,
                )
        elif op.opcode is Opcode.CHANNEL_BACKLOG:
            self._define_value(op, stage, build_backlog_flag(m, context, self.block, op))
        elif op.opcode is Opcode.BUFFER_INDEX:
            counter, buffer_index = Signal(op.width, name="next_copy"), Signal(op.width, name="copy")
            next_count = Mux(counter == op.buffer_count - 1, 0, counter + 1)
            self.enabled_assignments += [
                buffer_index.eq(counter),
                counter.eq(Mux(self.valid[stage], next_count, counter)),
            ]
            self._define_value(op, stage + 1, buffer_index)
        elif op.opcode in (Opcode.UMUL, Opcode.SMUL):  # the build packs this register into the DSP block
            product = create_signal(op)
            self.enabled_assignments.append(product.eq(build_operation(m, op, args)))
            self._define_value(op, stage + 1, product)
        else:
            self._define_value(op, stage, self._create_signal(op, build_operation(m, op, args)))
            if self.unsettled_values and any(self._is_unsettled(arg, stage) for arg in op.operands):
                self.unsettled_values.add(op)

    def _build_operator(self, users: Sequence[Op], index: int, result: Signal) -> None:
        """Build an operator that `users` time-multiplex and that stalls with them, or use a pooled one."""
        operator, stages = get_routine(users[0]), [self.segment.stage[op] for op in users]
        operands = {parameter: create_signal(parameter) for parameter in operator.parameters}
        for k, register in enumerate(operands.values()):
            candidates = [
                (op.operands[k], partial(self.get_value, stage=stage))
                for op, stage in zip(users, stages, strict=True)
            ]
            self.enabled_assignments.append(
                register.eq(build_operand_mux([self.valid[stage] for stage in stages], candidates))
            )
        if operator.is_pooled:
            pending = Signal(operator.latency - 1, name="pending")  # unlike `valid`, it is never squashed
            depth, data = operator.compute_fifo_depth(len(users), self.segment.ii), Signal(len(result))
            is_issued = reduce_or(self.valid[stage] for stage in stages)
            self.enabled_assignments += [pending.eq(Cat(is_issued, pending)), result.eq(data)]
            client = OperatorClient(
                self.stall_control, pending[0], [*operands.values()], pending[-1], data, depth
            )
            self.context.operator_clients[operator, index].append(client)
            return
        self.m.submodules += (inner := Module())
        block = operator.block
        assert block.loop
        pipeline = SegmentHardware(inner, self.context, block, block.segments[0], operands, [], {})
        self.enabled_assignments.append(result.eq(pipeline.get_output(block.loop.outputs[0])))
        with inner.If(self.stall_control.enable):
            inner.d.sync += pipeline.enabled_assignments

    def _build_cache_access(self, op: Op, stage: int) -> None:
        late_stage = stage + CACHE_LATENCY
        is_active = self._build_effect_valid(op, late_stage) & self.get_value(op.predicate, late_stage)
        address, late_address = (self.get_value(op.address, k) for k in (stage, late_stage))
        data = self.get_value(op.stored_value, late_stage) if op.opcode is Opcode.STORE else create_signal(op)
        miss = Signal(name=f"miss_line{op.location.line}")
        site = CacheSite(
            op, self.stall_control, self.valid[stage], address, is_active, late_address, data, miss
        )
        self.context.cache_sites[op.target].append(site)
        if op.opcode is Opcode.LOAD:
            self._define_value(op, late_stage, data)
            self.unsettled_values.add(op)
            self.load_misses.append(miss)

    def _build_ram_access(self, op: Op, stage: int) -> None:
        memory, request_valid = self.context.plan.memories[op.target], Value.cast(self.valid[stage])
        if op.opcode is Opcode.STORE:
            request_valid = self._build_effect_valid(op, stage)
        if op.opcode is Opcode.STORE or op in memory.contended:
            request_valid = create_named_signal(
                self.m,
                f"{op.opcode}_line{op.location.line}",
                request_valid & self.get_value(op.predicate, stage),
            )
        data = self.get_value(op.stored_value, stage) if op.opcode is Opcode.STORE else create_signal(op)
        self.context.ram_sites.append(
            RamSite(op, self.stall_control, request_valid, self.get_value(op.address, stage), data)
        )
        if op.opcode is Opcode.LOAD:
            self._define_value(op, stage + 1 + memory.is_buffered(op), data)

    def _build_phi_updates(self, registers: Mapping[Op, Value]) -> None:
        """A phi's register takes its initial value just before a first iteration reads it.

        If an iteration conditionally restores a constant initial value, both share one synchronous reset.
        """
        m, segment = self.m, self.segment
        writes: dict[int, list[Assign]] = {}
        starts: dict[tuple[FlagEvent, ...], list[Assign]] = {}
        in_place_writes: dict[int, list[Assign]] = {}
        for phi, register in registers.items():
            init, next_value = self.carried[phi]
            before, written = segment.stage[phi] - 1, segment.write_stage[phi]
            events = [FlagEvent(self.block.first, before)]
            if init.opcode is Opcode.CONST and next_value.opcode is Opcode.SELECT:
                condition, *arms = next_value.operands
                if segment.stage.get(next_value) == written and init.value in (arm.constant for arm in arms):
                    restores_if_true = int(arms[0].constant == init.value)
                    events.append(FlagEvent(condition, written, restores_if_true))
                    next_value = arms[restores_if_true]
            update = register.eq(self.get_value(next_value, written))
            if (
                value := self.get_root(phi, before + 1)
            ) is not register:  # the write is in the cycle of the read
                bypasses = self.valid[written] & ~self.get_root(self.block.first, before + 1)
                m.d.comb += value.eq(Mux(bypasses, self.get_value(self.carried[phi][1], written), register))
            if phi in self.in_place_phis:
                in_place_writes.setdefault(written, []).append(update)
            else:
                writes.setdefault(written, []).append(update)
                starts.setdefault(tuple(events), []).append(register.eq(self.get_value(init, before)))
        self.context.held_updates += [
            (self.stall_control.enable & self.valid[stage], updates)
            for stage, updates in in_place_writes.items()
        ]
        for stage, assignments in writes.items():
            with m.If(self.stall_control.enable & self.valid[stage]):
                m.d.sync += assignments
        for start_events, assignments in starts.items():
            with m.If(self.build_pulse(*start_events)):
                m.d.sync += assignments

    def build_handshake(self, ready_conditions: Sequence[Value]) -> None:
        m, stall_control, segment = self.m, self.stall_control, self.segment
        accepted, passing = reduce_and(ready_conditions), self.valid[-1] & stall_control.enable
        if segment.skid is None:
            can_advance = accepted | ~self.valid[-1] if segment.length else accepted
            m.d.comb += self.leave.eq(passing)
        else:
            can_advance = ~self.skid_valid
            m.d.comb += self.leave.eq((self.skid_valid | passing) & accepted)
            m.d.sync += self.skid_valid.eq((self.skid_valid | passing) & ~accepted)
        for read in self.inline_reads:
            can_advance &= ~read.is_waiting
        if not segment.is_stall_free:
            can_advance &= ~self.context.build_random_stall(m)
        m.d.comb += [
            stall_control.ready.eq(Const(1) if segment.is_stall_free else can_advance),
            stall_control.enable.eq(stall_control.ready & stall_control.granted),
        ]
        for stage in range(segment.length):
            arriving = self.valid[stage] & ~self.exit if stage < self.exit_stage else self.valid[stage]
            self.enabled_assignments.append(self.valid[stage + 1].eq(arriving))
        if segment.ii > 1:
            step = Const(1) if segment.aligned else (self.phase != 0) | self.valid[0]
            self.enabled_assignments.append(
                self.phase.eq(Mux(self.phase == segment.ii - 1, 0, self.phase + step))
            )
        with m.If(stall_control.enable):
            m.d.sync += self.enabled_assignments
