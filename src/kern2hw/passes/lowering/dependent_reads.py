"""Marks the channel reads on which a loop's next read depends, so that they run inside the pipeline.

The loop is rotated, which moves the reads to the start of the next iteration. Their predicates are then
registers, and no effect that another kernel can observe waits in a segment that they stall.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kern2hw.analysis.dataflow import FreeValues, compute_backward_slice, find_free_values, find_reachable
from kern2hw.analysis.induction import get_constant_step
from kern2hw.analysis.predicates import are_exclusive
from kern2hw.analysis.range_analysis import PhiInfo, get_phi_facts, make_full_range
from kern2hw.ir.attributes import LoopKind
from kern2hw.ir.opcodes import CHANNEL, EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.lowering.channel_merging import find_successors
from kern2hw.passes.scalar.simplify import Pass


class _Split(NamedTuple):
    """A loop body in an equivalent order. The effects of `tail` start with the `reads`."""

    head: list[Op]
    tail: list[Op]
    reads: list[Op]


def _is_observable(op: Op) -> bool:
    return op.opcode in CHANNEL or (op.opcode is Opcode.STORE and op.target.is_buffer)


def _is_supported(op: Op) -> bool:
    if op.opcode in MEMORY:
        return op.opcode is not Opcode.ATOMIC and not op.access.volatile and not op.target.is_cached
    if op.opcode in CHANNEL:
        return op.channel_call.blocking
    return op.opcode not in EFFECTS or op.opcode in (Opcode.FAULT, Opcode.DECLARE)


def _find_dependent_reads(loop: Loop) -> list[Op]:
    """Return every read of each channel whose items decide which reads follow, if no slower effect does."""
    reads = [op for op in loop.body if op.opcode is Opcode.CHANNEL_READ]
    if not reads or loop.info.kind is not LoopKind.SOURCE or not all(map(_is_supported, loop.body)):
        return []

    def compute_inputs(value: Op) -> set[Op]:
        return compute_backward_slice([loop], value, lambda effect: effect.operands)

    exit_inputs = compute_inputs(loop.continue_condition)
    cycles = [inputs for read in reads if read in (inputs := exit_inputs | compute_inputs(read.predicate))]
    inputs = set[Op]().union(*cycles)
    if any(op.opcode is Opcode.LOAD and op.target.is_buffer for op in inputs):
        return []
    channels = {read.channel_call.channels for read in reads if read in inputs}
    return [read for read in reads if read.channel_call.channels in channels]


def _split_body(loop: Loop) -> _Split | None:
    if not (reads := _find_dependent_reads(loop)):
        return None
    successors = set(reads)
    for read in reads:
        successors.update(find_successors([read], loop.body[loop.body.index(read) + 1 :], FreeValues()))
    tail = [op for op in loop.body if op in successors]
    needed, predicates = set(reads), set[Op]()  # what must precede a read
    for op in reversed(tail):
        if op in needed or (
            op.opcode in EFFECTS and not all(are_exclusive(op.predicate, p) for p in predicates)
        ):
            needed.update([op, *op.operands])
            predicates.update([op.predicate] if op.opcode in EFFECTS else ())
    between = [op for op in tail if op in needed]
    if any(op.opcode is not Opcode.CHANNEL_READ and _is_observable(op) for op in between):
        return None
    channels = {op.channel_call.channels for op in between if op.opcode is Opcode.CHANNEL_READ}
    reads = [
        op for op in loop.body if op.opcode is Opcode.CHANNEL_READ and op.channel_call.channels in channels
    ]
    if not needed.issuperset(reads) or not successors.issuperset(reads):
        return None
    other_ops = [op for op in loop.body if op not in successors]
    roots = [*(op for op in other_ops if op.opcode in EFFECTS), *(read.predicate for read in reads)]
    head = find_reachable({op: op.operands for op in other_ops}, roots) - successors
    return _Split(
        [op for op in other_ops if op in head],
        [*(op for op in other_ops if op not in head), *between, *(op for op in tail if op not in needed)],
        reads,
    )


class _ReadInlining(Pass):
    def __init__(self, splits: dict[Loop, _Split]) -> None:
        super().__init__()
        self.splits, self.reads = splits, {read for split in splits.values() for read in split.reads}

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op not in self.reads:
            return super().rewrite_op(op, args)
        return self.builder.emit_effect(op.opcode, args, op.width, replace(op.channel_call, is_inline=True))

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop not in self.splits:
            return super().rewrite_loop(loop)
        b, (head, tail, _) = self.builder, self.splits[loop]
        for op in (op for op in head if op.opcode is Opcode.DECLARE):  # it spans two iterations
            b.emit_effect(Opcode.DECLARE, [b.true], attribute=op.memory_object)
        count = loop.trip_count and self[loop.trip_count]
        count = count and b.binary(Opcode.ADD, b.resize(count, count.width + 1), 1)
        new = b.open_loop(
            self.get_entry_predicate(loop), replace(loop.info, ivdeps=(), speculative=not count)
        )
        new.trip_count = count
        has_head_run, defined = b.phi(new, b.false), {*loop.phis, *head}
        carried = [value for value in find_free_values(tail, loop.end_values) if value in defined]
        self._add_carried_phis(loop, new, carried)
        predicates = {op.predicate for op in tail if op.opcode in EFFECTS}.intersection(carried)
        for op in tail:  # a carried predicate includes `has_head_run`
            self.predicate = b.true if op.opcode in EFFECTS and op.predicate in predicates else has_head_run
            self.copy_body([op])
        outputs = [self[value] for value in loop.outputs]
        if count:
            remaining = b.phi(new, count)
            runs_head = continues = b.invert(b.binary(Opcode.EQ, remaining, 1))
            next_control = b.binary(Opcode.SUB, remaining, 1)
        else:  # iterations after the last have no effect, so that none waits for the exit test
            is_first = b.phi(new, b.true)
            runs_head = b.any_of(is_first, b.all_of(has_head_run, self[loop.continue_condition]))
            continues, next_control = b.any_of(b.invert(has_head_run), self[loop.continue_condition]), b.false
        pairs = zip(loop.inits, loop.next_values, strict=True)
        phi_values = [b.select(has_head_run, self[value], self[init]) for init, value in pairs]
        self.values.update(zip(loop.phis, phi_values, strict=True))
        self.predicate = runs_head
        self.copy_body(op for op in head if op.opcode is not Opcode.DECLARE)
        self.predicate = b.true
        next_values = [b.all_of(runs_head, self[v]) if v in predicates else self[v] for v in carried]
        return b.close_loop(new, [runs_head, *next_values, next_control], continues, outputs)

    def _add_carried_phis(self, loop: Loop, new: Loop, carried: Sequence[Op]) -> None:
        steps = {phi: get_constant_step(phi, v) for phi, v in zip(loop.phis, loop.next_values, strict=True)}
        for value in carried:
            self.values[value] = phi = self.builder.phi(new, self.builder.const(0, value.width))
            phi.name = value.name
            step = steps.get(value) or (
                value in steps and (facts := get_phi_facts(value)) and facts.stride_estimate
            )
            phi.attribute = PhiInfo(make_full_range(phi.width), step) if step else None


def inline_dependent_reads(kernel: Kernel) -> Kernel:
    """Mark reads as inline. Otherwise each would be a request, and its loop would wait for the response.

    do { write(out, x); x = read(in); } while (x);   ->   do { if (started) x = read(in); write(out, x); } ...

    Before:
        kernel k(@a) checked
          @c = channel
          loop
            %x:32 = channel_read 0:1 {ChannelCall(channels=[@c])}
            %more:1 = ult 7, %x
          end while %more
    After:
        kernel k(@a)
          @c = channel
          loop (%0:1 = 0, %1:1 = 1) {speculative=True}
            %x:32 = channel_read 0:1 if %0 {ChannelCall(channels=[@c], is_inline=True)}
            %more:1 = ult 7, %x
            %2:1 = and %0, %more
            %3:1 = or %1, %2
            %4:1 = not %0
            %5:1 = or %4, %more
          end next (%3, 0) while %5
    """
    loops = (op for op in walk_ops(kernel.body) if isinstance(op, Loop))
    splits = {loop: split for loop in loops if (split := _split_body(loop))}
    return _ReadInlining(splits).run(kernel) if splits else kernel
