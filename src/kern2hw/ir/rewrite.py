"""Copies IR through a builder. Every pass is such a copy, with some operations replaced."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import EFFECTS, LEAVES, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel


class Rewriter:
    """`self[old]` maps an old value to its copy. Subclasses override `rewrite_op` and `rewrite_loop`.

    `predicate` is ANDed into the predicate of each copied effect, for code that moves out of its loop.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.predicate = builder.true
        self.values: dict[Op, Op] = {}
        self.results: dict[Op, Sequence[Op]] = {}  # new outputs, by old loop

    def __getitem__(self, old: Op) -> Op:
        new = self.values.get(old)
        if new is None:
            new = self.values[old] = self.rewrite_leaf(old) if old.opcode in LEAVES else self.values[old]
        return new

    def run(self, kernel: Kernel) -> Kernel:
        self.copy_body(kernel.body)
        return replace(kernel, body=self.builder.body)

    def copy_body(self, body: Iterable[Op]) -> None:
        builder, values = self.builder, self.values
        for op in body:
            if op.location.line:  # library code has no source line, and inherits its caller's
                builder.loc = op.location
            if isinstance(op, Loop):
                self.results[op] = self.rewrite_loop(op)
            elif op.opcode is Opcode.RESULT:
                values[op] = self.results[op.source_loop][op.output_index]
            else:
                args = [self[arg] for arg in op.operands]
                if op.opcode in EFFECTS and self.predicate is not builder.true:
                    args[0] = builder.all_of(self.predicate, args[0])
                new = values[op] = self.rewrite_op(op, args)
                if op.name and not new.name and new.opcode not in LEAVES:
                    new.name = op.name

    def rewrite_leaf(self, op: Op) -> Op:
        return self.builder.get_leaf(op.opcode, op.width, op.attribute)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        """Return the replacement of `op`, whose operands have been mapped to `args`."""
        emit_op = self.builder.emit_effect if op.opcode in EFFECTS else self.builder.emit_pure
        return emit_op(op.opcode, args, op.width, op.attribute)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        """Copy `loop`, and return the new values of its outputs."""
        new = self.open_loop_copy(loop)
        outer_predicate, self.predicate = self.predicate, self.builder.true
        next_values = self.copy_phis(loop, new)
        self.copy_body(loop.body)
        self.predicate = outer_predicate
        return self.close_loop_copy(loop, new, next_values)

    def get_entry_predicate(self, loop: Loop) -> Op:
        """Return the new entry predicate of the old `loop`."""
        return self.builder.all_of(self.predicate, self[loop.predicate])

    def open_loop_copy(self, loop: Loop) -> Loop:
        new = self.builder.open_loop(self.get_entry_predicate(loop), loop.info)
        new.trip_count = loop.trip_count and self[loop.trip_count]
        return new

    def close_loop_copy(
        self, loop: Loop, new: Loop, next_values: Sequence[Op], extra_next_values: Sequence[Op] = ()
    ) -> list[Op]:
        """Close the copy of `loop`. `extra_next_values` belong to phis added after `copy_phis`."""
        new_next_values, outputs = (
            [self[value] for value in next_values],
            [self[value] for value in loop.outputs],
        )
        return self.builder.close_loop(
            new, [*new_next_values, *extra_next_values], self[loop.continue_condition], outputs
        )

    def copy_phis(self, loop: Loop, new: Loop) -> list[Op]:
        """Add the non-invariant phis of `loop` to `new`, and return their old next values."""
        next_values = []
        for phi, init, next_value in zip(loop.phis, loop.inits, loop.next_values, strict=True):
            if next_value is phi or next_value is init:
                self.values[phi] = self[init]
            else:
                self.values[phi] = self.builder.phi(new, self[init])
                self.values[phi].name, self.values[phi].attribute = phi.name, phi.attribute
                next_values.append(next_value)
        return next_values


def _has_side_effects(op: Op) -> bool:
    if op.opcode is Opcode.LOAD:
        return op.access.volatile
    if isinstance(op, Loop):  # not exiting is an effect: the code after the loop must not run
        return op.may_be_infinite or any(map(_has_side_effects, op.body))
    return op.opcode in EFFECTS and op.opcode is not Opcode.BUFFER_INDEX


def remove_dead_code(body: list[Op], roots: Iterable[Op] = (), *, keep_loads: bool = False) -> None:
    """Remove from `body`, in place, the operations that no effect and none of `roots` depends on."""
    all_ops = list(walk_ops(body))
    loops = [op for op in all_ops if isinstance(op, Loop)]
    carried = {
        phi: (init, next_value)
        for loop in loops
        for phi, init, next_value in zip(loop.phis, loop.inits, loop.next_values, strict=True)
    }
    pending = [op for op in all_ops if op.opcode in EFFECTS and (keep_loads or _has_side_effects(op))]
    pending += roots
    live: set[Op] = set()
    while pending:
        op = pending.pop()
        if op in live:
            continue
        live.add(op)
        if isinstance(op, Loop):
            pending += [op.predicate, op.trip_count or op.continue_condition]
        else:
            pending += op.operands or carried.get(op, ())
            if op.opcode is Opcode.RESULT and (source := op.source_loop):
                pending.append(source.outputs[op.output_index])

    for loop in loops:
        live_indices = [k for k, phi in enumerate(loop.phis) if phi in live]
        loop.operands = (loop.predicate, *(loop.operands[1 + k] for k in live_indices))
        loop.phis, loop.next_values = (
            [loop.phis[k] for k in live_indices],
            [loop.next_values[k] for k in live_indices],
        )
        loop.body[:] = [op for op in loop.body if op in live]
        if loop.trip_count:
            loop.continue_condition = Op(Opcode.CONST, (), 1, 0)
    body[:] = [op for op in body if op in live]
    outputs: dict[Op, list[Op]] = {loop: [] for loop in loops}
    for op in all_ops:
        if op.opcode is Opcode.RESULT and op in live and (source := op.source_loop):
            outputs[source].append(source.outputs[op.output_index])
            op.attribute = len(outputs[source]) - 1
    for loop in loops:
        loop.outputs = outputs[loop]
