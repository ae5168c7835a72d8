"""Loop flattening: turns a nest into one loop, whose pipeline never drains between inner invocations.

The outer body is cut into phases. A phase is straight-line code around at most one inner loop, and calls each
channel endpoint once. Each iteration of the flat loop runs one iteration of one phase: the code before the
inner loop is predicated on its first iteration, and the code after it on its last.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kern2hw.analysis.induction import get_constant_step
from kern2hw.analysis.predicates import are_exclusive
from kern2hw.analysis.range_analysis import PhiInfo, Range, get_phi_facts, infer_phi_ranges
from kern2hw.analysis.trip_count import estimate_entry_share, estimate_trip_count
from kern2hw.ir.attributes import LoopInfo, LoopKind
from kern2hw.ir.opcodes import CHANNEL, EFFECTS, LEAVES, Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import remove_dead_code
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.flat_distances import MIN_ROW_ITERATIONS, compute_flat_dependences
from kern2hw.passes.scalar.simplify import Pass


@dataclass
class _Phase:
    before: list[Op] = field(default_factory=list)
    loop: Loop | None = None
    after: list[Op] = field(default_factory=list)


def _split_into_phases(body: Sequence[Op]) -> list[_Phase]:
    phases, calls = [_Phase()], list[tuple[Op, Op]]()  # (call, its operation in `body`)
    for op in body:
        new_calls = [(call, op) for call in walk_ops([op]) if call.opcode in CHANNEL]
        repeats_endpoint = any(
            (a.opcode, a.channel_call.channels) == (b.opcode, b.channel_call.channels)
            and not are_exclusive(u.predicate, v.predicate)
            for a, u in calls
            for b, v in new_calls
        )
        if repeats_endpoint or (isinstance(op, Loop) and phases[-1].loop):
            phases.append(_Phase())
            calls = []
        calls += new_calls
        if isinstance(op, Loop):
            phases[-1].loop = op
        elif op.opcode is not Opcode.DECLARE:
            (phases[-1].after if phases[-1].loop else phases[-1].before).append(op)
    return phases


def _has_default_schedule(info: LoopInfo) -> bool:
    is_limited = info.ii or info.max_concurrency or info.speculated_iterations == 0 or not info.pipelined
    return info.kind is LoopKind.SOURCE and not is_limited and not info.spins


def may_flatten(loop: Loop) -> bool:
    """Return whether `loop` has something to flatten, and no pragma in it controls the schedule."""
    loops = [op for op in walk_ops([loop]) if isinstance(op, Loop)]
    has_phases = len(loops) > 1 or len(_split_into_phases(loop.body)) > 1
    return has_phases and all(_has_default_schedule(op.info) for op in loops)


def _find_shared_registers(outer: Loop) -> dict[Op, Op]:
    """Map each inner phi to the outer phi that only passes its value on, so that they are one register."""
    uses = Counter(value for op in walk_ops(outer.body) for value in get_all_operands(op))
    uses.update(outer.end_values)
    for op in outer.body:  # an outer phi is still current after a loop that was not entered
        if op.opcode is Opcode.SELECT and (loop := _get_bypassed_loop(op)) and op.false_value in loop.inits:
            uses[op.false_value] -= 1
    outer_phis = set(outer.phis)
    return {
        phi: init
        for loop in outer.body
        if isinstance(loop, Loop)
        for phi, init in zip(loop.phis, loop.inits, strict=True)
        if init in outer_phis and uses[init] == 1
    }


def _get_bypassed_loop(select: Op) -> Loop | None:
    """Return the loop whose result `select` replaces if the loop is not entered."""
    result = select.true_value
    is_bypass = result.opcode is Opcode.RESULT and result.source_loop.predicate is select.condition
    return result.source_loop if is_bypass else None


class _NestFlattener:
    """Emits the flat loop for `outer`, whose inner loops are innermost."""

    def __init__(self, rewriter: Pass, outer: Loop) -> None:
        self.rewriter, self.b, self.outer = rewriter, rewriter.builder, outer
        self.phases = _split_into_phases(outer.body)
        self.shared_registers = _find_shared_registers(outer)
        self.outer_values = {*outer.body, *outer.phis}
        self.next_values: dict[Op, Op] = {}  # by new phi
        self.repeat_conditions: list[Op] = []  # of each inner loop
        self.held_registers: dict[Op, Op] = {}  # by old value
        # The old values that are valid only in the iteration that computes them:
        self.transient = set(self.shared_registers.values())

    def _add_phi(self, init: Op, old: Op | None = None) -> Op:
        phi = self.b.phi(self.flat, init)
        if old:
            phi.name, facts = old.name, get_phi_facts(old)
            if facts and facts.range.high - facts.range.low < (1 << old.width) - 1:
                phi.attribute = replace(facts, is_predefined=True)
        return phi

    def add_padding(self, inner: Loop) -> None:
        """Add a phase of idle iterations, which is one iteration long unless `inner` is short."""
        b = self.b
        assert inner.trip_count
        count = self.rewriter[inner.trip_count]
        count = b.resize(count, max(count.width, bits := MIN_ROW_ITERATIONS.bit_length()))
        shortfall = b.binary(Opcode.SUB, b.const(MIN_ROW_ITERATIONS, bits), b.slice(count, 0, bits))
        padding = Loop(b.true, inner.info, inner.location)
        padding.trip_count = Op(Opcode.PARAMETER, (), bits)  # stands for a value of the new kernel
        is_short = b.all_of(self.rewriter[inner.predicate], b.binary(Opcode.ULT, count, MIN_ROW_ITERATIONS))
        self.rewriter.values[padding.trip_count] = b.select(is_short, shortfall, b.const(1, bits))
        self.phases.append(_Phase(loop=padding))

    def _emit_constant_trip_count(self) -> Op | None:
        """Emit the flat trip count, if each outer iteration takes a constant number of iterations."""
        b, total = self.b, 0
        for loop in (phase.loop for phase in self.phases):
            if loop and not (loop.predicate.constant and loop.trip_count and loop.trip_count.constant):
                return None
            total += loop.trip_count.value if loop and loop.trip_count else 1
        if not self.outer.trip_count:
            return None
        count = self.rewriter[self.outer.trip_count]
        return b.binary(Opcode.MUL, b.resize(count, count.width + total.bit_length()), total)

    def emit_flat_loop(self, info: LoopInfo) -> Sequence[Op]:
        b, rewriter, outer = self.b, self.rewriter, self.outer
        for op in (op for op in outer.body if op.opcode is Opcode.DECLARE):  # it spans several iterations
            b.emit_effect(Opcode.DECLARE, [b.true], attribute=op.memory_object)
        trip_count = self._emit_constant_trip_count()
        self.flat = b.open_loop(rewriter.get_entry_predicate(outer), info)
        self.flat.trip_count = trip_count
        sharers = set(self.shared_registers.values())
        for phi, init in zip(outer.phis, outer.inits, strict=True):
            rewriter.values[phi] = register = self._add_phi(rewriter[init], phi)
            if phi in sharers:  # it also takes the values of the inner phi
                register.attribute = None
            self.next_values[register] = register
        registers = [rewriter[phi] for phi in outer.phis]
        phase_index = self._add_phi(b.const(0, max((len(self.phases) - 1).bit_length(), 1)))
        for k, phase in enumerate(self.phases):
            is_active = b.binary(Opcode.EQ, phase_index, k) if len(self.phases) > 1 else b.true
            is_done = self._emit_phase(phase, is_active)
            if phase is not self.phases[-1]:
                rewriter.values |= self.held_registers  # later phases run in later iterations
        is_last_phase = b.binary(Opcode.EQ, phase_index, len(self.phases) - 1)
        next_phase = b.select(
            is_last_phase, b.const(0, phase_index.width), b.binary(Opcode.ADD, phase_index, 1)
        )
        self.next_values[phase_index] = b.select(b.any_of(*self.repeat_conditions), phase_index, next_phase)
        for register, phi, value in zip(registers, outer.phis, outer.next_values, strict=True):
            if not self._is_final_inner_value(phi, value):
                self.next_values[register] = b.select(is_done, rewriter[value], self.next_values[register])
        continue_condition = b.false if trip_count else self._emit_continue_condition(is_done)
        next_values = [self.next_values[phi] for phi in self.flat.phis]
        return b.close_loop(self.flat, next_values, continue_condition, [rewriter[v] for v in outer.outputs])

    def _is_final_inner_value(self, phi: Op, value: Op) -> bool:
        """Return whether the outer `phi` receives `value` from the inner phi that shares its register."""
        is_bypassed = value.opcode is Opcode.SELECT and value.false_value is phi and _get_bypassed_loop(value)
        result = value.true_value if is_bypassed else value
        if result.opcode is not Opcode.RESULT or result not in self.outer_values:
            return False
        loop = result.source_loop
        return any(
            self.shared_registers.get(inner_phi) is phi and next_value is loop.outputs[result.output_index]
            for inner_phi, next_value in zip(loop.phis, loop.next_values, strict=True)
        )

    def _emit_continue_condition(self, is_done: Op) -> Op:
        b, outer = self.b, self.outer
        if not outer.trip_count:
            return b.any_of(b.invert(is_done), self.rewriter[outer.continue_condition])
        remaining = self._add_phi(self.rewriter[outer.trip_count])
        self.next_values[remaining] = b.select(is_done, b.binary(Opcode.SUB, remaining, 1), remaining)
        return b.invert(b.all_of(is_done, b.binary(Opcode.EQ, remaining, 1)))

    def _emit_phase(self, phase: _Phase, is_active: Op) -> Op:
        """Emit `phase`, and return whether this iteration completes it."""
        b, rewriter, loop = self.b, self.rewriter, phase.loop
        if not loop:
            self._copy_part(phase.before, is_active, is_last_part=phase is self.phases[-1])
            return is_active
        is_first = self._add_phi(b.true)
        self._copy_part(phase.before, b.all_of(is_active, is_first))
        is_running = b.all_of(is_active, rewriter[loop.predicate])
        registers = {
            phi: self._enter_inner_phi(phi, init, is_first)
            for phi, init in zip(loop.phis, loop.inits, strict=True)
        }
        self._copy_predicated(loop.body, is_running)
        repeats = self._emit_repeat_condition(loop, is_first, is_running)
        self.next_values[is_first] = b.invert(repeats)
        self.repeat_conditions.append(repeats)
        for phi, init, value in zip(loop.phis, loop.inits, loop.next_values, strict=True):
            register, next_value = registers[phi], rewriter[value]
            if phi in self.shared_registers:
                next_value = b.select(is_running, next_value, register)
            elif init not in self.outer_values:
                next_value = b.select(repeats, next_value, rewriter[init])
            self.next_values[register] = next_value
            if (step := get_constant_step(phi, value)) is not None:
                facts = get_phi_facts(register) or PhiInfo(Range(0, (1 << phi.width) - 1))
                register.attribute = replace(facts, stride_estimate=step)
        rewriter.results[loop] = [rewriter[value] for value in loop.outputs]
        is_done = b.all_of(is_active, b.invert(repeats))
        self._copy_part(phase.after, is_done, is_last_part=phase is self.phases[-1])
        return is_done

    def _enter_inner_phi(self, phi: Op, init: Op, is_first: Op) -> Op:
        """Define the value of the inner `phi` in this iteration, and return its register."""
        b, rewriter = self.b, self.rewriter
        if phi in self.shared_registers:
            register = rewriter.values[phi] = rewriter[init]
        elif init not in self.outer_values:  # the last iteration reloads it
            register = rewriter.values[phi] = self._add_phi(rewriter[init], phi)
        else:
            facts = get_phi_facts(phi)
            start = facts.range.high >> facts.range.zeros << facts.range.zeros if facts else 0
            register = self._add_phi(b.const(start, phi.width), phi)
            rewriter.values[phi] = b.select(is_first, rewriter[init], register)
        return register

    def _emit_repeat_condition(self, loop: Loop, is_first: Op, is_running: Op) -> Op:
        b = self.b
        if not loop.trip_count:
            return b.all_of(is_running, self.rewriter[loop.continue_condition])
        # The comparison is made one iteration ahead, which keeps it out of the other recurrences.
        count = self.rewriter[loop.trip_count]
        count = b.resize(count, max(b.get_unsigned_range(count).bits, 2))
        next_number, is_last = self._add_phi(b.const(2, count.width)), self._add_phi(b.false)
        repeats = b.all_of(is_running, b.invert(b.select(is_first, b.binary(Opcode.EQ, count, 1), is_last)))
        self.next_values[is_last] = b.binary(Opcode.EQ, next_number, count)
        self.next_values[next_number] = b.select(
            repeats, b.binary(Opcode.ADD, next_number, 1), b.const(2, count.width)
        )
        return repeats

    def _copy_predicated(self, ops: Sequence[Op], predicate: Op) -> None:
        self.rewriter.predicate = predicate
        self.rewriter.copy_body(ops)
        self.rewriter.predicate = self.b.true

    def _copy_part(self, ops: Sequence[Op], predicate: Op, *, is_last_part: bool = False) -> None:
        """Copy `ops`, which run if `predicate` holds, and hold their results for later iterations."""
        b, rewriter = self.b, self.rewriter
        self._copy_predicated(ops, predicate)
        transient = self.transient - set(ops)
        for op in () if is_last_part else ops:
            if op.opcode in EFFECTS or op.opcode is Opcode.RESULT or not transient.isdisjoint(op.operands):
                transient.add(op)
                if op.width and rewriter[op].opcode not in LEAVES:
                    held = self.held_registers[op] = self._add_phi(b.const(0, op.width))
                    held.name = op.name
                    self.next_values[held] = rewriter.values[op] = b.select(predicate, rewriter[op], held)


class _LoopFlattening(Pass):
    def __init__(self, kernel: Kernel, nests: set[Loop]) -> None:
        super().__init__()
        self.dependences = compute_flat_dependences(kernel, nests)
        self.top_level = set(kernel.body)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop not in self.dependences:
            return super().rewrite_loop(loop)
        flattener, (ivdeps, padded_loop) = _NestFlattener(self, loop), self.dependences[loop]
        inner_loops = [phase.loop for phase in flattener.phases]
        iterations = sum(
            1 + (estimate_trip_count(inner, is_outermost=False) - 1) * estimate_entry_share(inner)
            if inner
            else 1
            for inner in inner_loops
        )
        info = replace(
            loop.info,
            ivdeps=ivdeps,
            trip_estimate=round(iterations * estimate_trip_count(loop, is_outermost=loop in self.top_level)),
        )
        if padded_loop:
            flattener.add_padding(padded_loop)
        return flattener.emit_flat_loop(info)


def flatten_loops(kernel: Kernel, context: Context) -> Kernel:
    """Flatten the `flattened_loops` of the config, from the inside out.

    for (y) { for (x < 3) s += a[x]; b[y] = s; }   ->   for (...) { s += a[x]; if (x == 2) b[y++] = s; ... }

    Before:
        kernel k(@a) checked
          %outer = loop (%s:32 = 1) count 2 {id=7}
            %inner = loop (%t:32 = %s) count 3
              %u:32 = mul %t, 3
            end next (%u) yield (%u)
            %r:32 = result %inner {0}
          end next (%r) yield (%r)
          %total:32 = result %outer {0}
          store @a[0], %total
    After:
        kernel k(@a) checked
          %0 = loop (%s:32 = 1) count 6:34 {id=7, trip_estimate=6}
            %u:32 = mul %s, 3
          end next (%u) yield (%u)
          %1:32 = result %0 {0}
          store @a[0], %1
    """
    context.unflattened_kernel = context.unflattened_kernel or kernel  # a fallback comes second
    while nests := {
        op for op in walk_ops(kernel.body) if isinstance(op, Loop) and _is_requested(op, context)
    }:
        infer_phi_ranges(kernel.body)
        kernel = _LoopFlattening(kernel, nests).run(kernel)
        remove_dead_code(kernel.body)
    return kernel


def _is_requested(loop: Loop, context: Context) -> bool:
    if loop.info.trip_estimate or not may_flatten(loop):
        return False
    inner_loops = [op for op in loop.body if isinstance(op, Loop)]
    is_two_deep = not any(isinstance(op, Loop) for inner in inner_loops for op in inner.body)
    return is_two_deep and loop.info.id in context.config.flattened_loops
