"""Unroll-and-jam, second half: fuses the lanes' copies of an inner loop so that accesses can coalesce."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from kern2hw.analysis.affine import BITS, AffineAnalysis
from kern2hw.analysis.induction import find_increment, find_induction_variables
from kern2hw.ir.attributes import LoopInfo, LoopKind
from kern2hw.ir.opcodes import EFFECTS, Opcode
from kern2hw.ir.ops import PREDICATE_INDEX, Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.code_motion import OpSequence
from kern2hw.passes.scalar.simplify import Pass


def _list_shared_loads(loop: Loop, copy: Loop) -> list[Op]:
    """List the global loads of `loop` that have the same address in `copy`, in each iteration."""
    counters, copy_counters = (
        {v.phi: (v.init, v.step) for v in find_induction_variables(each).values()} for each in (loop, copy)
    )
    keys: dict[Op, Hashable] = {**counters, **copy_counters}
    numbers: dict[Hashable, int] = {}
    for op in (*loop.body, *copy.body):
        if op.opcode not in EFFECTS and op.opcode is not Opcode.RESULT:
            key = op.opcode, op.width, op.attribute, *(keys.get(operand, operand) for operand in op.operands)
            keys[op] = numbers.setdefault(key, len(numbers))
    loads, copy_loads = (
        {op: (op.target, keys.get(op.byte_offset)) for op in each.body if op.opcode is Opcode.LOAD}
        for each in (loop, copy)
    )
    return [
        op
        for op, key in loads.items()
        if op.target.uses_lsus and key[1] is not None and key in copy_loads.values()
    ]


def _make_copies_adjacent(body: list[Op], first: Loop, parallel_loop: LoopInfo | None) -> list[Loop]:
    """Move the fusible copies of `first` directly after it in `body`, and return them with `first`."""
    start = body.index(first)
    copies = [op for op in body[start + 1 :] if isinstance(op, Loop) and op.info is first.info]
    copies = [loop for loop in copies if loop.trip_count is first.trip_count]
    if not copies or not (first.trip_count or _list_shared_loads(first, copies[0])):
        return [first]
    stop = body.index(copies[-1]) + 1
    hoisted_ops, fused, remaining = list[Op](), [first], OpSequence(parallel_loop).append_op(first)
    for op in body[start + 1 : stop]:
        if remaining.conflicts_with(op):
            remaining.append_op(op)
        elif isinstance(op, Loop) and op in copies:
            fused.append(op)
            remaining.append_op(op)
        else:
            hoisted_ops.append(op)
    if len(fused) > 1:
        body[start:stop] = [*hoisted_ops, *fused, *(op for op in remaining.ops if op not in fused)]
    return fused


def _collect_fusion_groups(
    body: list[Op], parallel_loop: LoopInfo | None, in_vectorized_loop: bool, groups: dict[Loop, list[Loop]]
) -> None:
    """Add at most one fusion group per body to `groups`."""
    loops = [op for op in body if isinstance(op, Loop)]
    for loop in loops if in_vectorized_loop else ():
        if (
            loop.info.kind is LoopKind.SOURCE
            and len(group := _make_copies_adjacent(body, loop, parallel_loop)) > 1
        ):
            groups.update(dict.fromkeys(group, group))
            return
    for loop in loops:
        info = loop.info
        is_vectorized = info.lanes > 1 and info.kind is not LoopKind.WORK_GROUPS
        _collect_fusion_groups(
            loop.body,
            info if info.kind is LoopKind.WORK_ITEMS else parallel_loop,
            in_vectorized_loop or is_vectorized,
            groups,
        )


class _LoopFusion(Pass):
    def __init__(self, groups: dict[Loop, list[Loop]]) -> None:
        super().__init__()
        self.groups, self.affine = groups, AffineAnalysis()
        self.shared_loads = {
            load
            for loop, group in groups.items()
            if not loop.trip_count
            for load in _list_shared_loads(loop, group[loop is group[0]])
        }

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop not in self.groups:
            return super().rewrite_loop(loop)
        if loop is self.groups[loop][0]:
            (self._fuse_loops if loop.trip_count else self._fuse_in_lockstep)(self.groups[loop])
        return self.results[loop]

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op not in self.shared_loads:
            return super().rewrite_op(op, args)
        args[PREDICATE_INDEX] = self[op.predicate]  # so that it need not wait for the lane's exit test
        return self.builder.emit_effect(op.opcode, args, op.width, replace(op.access, is_speculative=True))

    def _fuse_in_lockstep(self, loops: Sequence[Loop]) -> None:
        """Repeat until every copy has exited. One that has exited has no effects, and holds its outputs."""
        b, entries = self.builder, [self.get_entry_predicate(loop) for loop in loops]
        new = b.open_loop(b.any_of(*dict.fromkeys(entries)), loops[0].info)
        outer_predicate, counters = self.predicate, dict[Hashable, tuple[Op, Op]]()
        next_values, outputs, conditions = list[Op](), list[Op](), list[Op]()
        for loop, entry in zip(loops, entries, strict=True):
            old_next_values = self._merge_phis(loop, new, counters)
            self.predicate = is_active = b.phi(new, entry)
            self.copy_body(loop.body)
            conditions.append(b.all_of(is_active, self[loop.continue_condition]))
            held = [b.select(is_active, self[v], b.phi(new, b.const(0, v.width))) for v in loop.outputs]
            next_values += [*(self[value] for value in old_next_values), conditions[-1], *held]
            outputs += held
        self.predicate = outer_predicate
        results = iter(b.close_loop(new, next_values, b.any_of(*conditions), outputs))
        self.results.update({loop: [next(results) for _ in loop.outputs] for loop in loops})

    def _fuse_loops(self, loops: Sequence[Loop]) -> None:
        b, entries = self.builder, [self.get_entry_predicate(loop) for loop in loops]
        new = b.open_loop(b.any_of(*dict.fromkeys(entries)), loops[0].info)
        new.trip_count = loops[0].trip_count and self[loops[0].trip_count]
        outer_predicate, counters, next_values = self.predicate, dict[Hashable, tuple[Op, Op]](), list[Op]()
        for loop, entry in zip(loops, entries, strict=True):
            next_values += self._merge_phis(loop, new, counters)
            self.predicate = b.true if entry is new.predicate else entry
            self.copy_body(loop.body)
        self.predicate = outer_predicate
        outputs = [self[value] for loop in loops for value in loop.outputs]
        results = iter(b.close_loop(new, [self[value] for value in next_values], b.false, outputs))
        self.results.update({loop: [next(results) for _ in loop.outputs] for loop in loops})

    def _merge_phis(self, loop: Loop, new: Loop, counters: dict[Hashable, tuple[Op, Op]]) -> list[Op]:
        """Copy the phis of `loop`. Induction variables that differ by a constant share one phi."""
        b, loop_values, next_values = self.builder, {*loop.body, *loop.phis}, []
        for phi, init, next_value in zip(loop.phis, loop.inits, loop.next_values, strict=True):
            start, key = self[init], None
            if (step := find_increment(phi, next_value, loop_values)) is not None:
                terms = tuple((self[value], sign) for value, sign in step.terms)
                key = (step.constant, terms, self.affine[start].base if phi.width == BITS else start)
            if key in counters:
                shared, origin = counters[key]
                offset = self.affine[start].constant - self.affine[origin].constant
                self.values[phi] = b.binary(Opcode.ADD, shared, offset)
                continue
            self.values[phi] = b.phi(new, start)
            self.values[phi].name, self.values[phi].attribute = phi.name, phi.attribute
            next_values.append(next_value)
            if key:
                counters[key] = (self.values[phi], start)
        return next_values


def jam_loop_copies(kernel: Kernel) -> Kernel:
    """Fuse the copies of each loop that have the same trip count value, or that search the same elements.

    for (k) s += b[k][j]; for (k) t += b[k][j + 1];   ->   for (k) { s += b[k][j]; t += b[k][j + 1]; }

    Before:
        kernel k(@a {restrict=True}, @b {restrict=True}) checked
          @loop = loop_info
          loop count 2 {lanes=2}
            loop count 8 {@loop}
              store @a[0], 1
            end
            loop count 8 {@loop}
              store @b[0], 2
            end
          end
    After:
        kernel k(@a {restrict=True}, @b {restrict=True}) checked
          loop count 2 {lanes=2}
            loop count 8
              store @a[0], 1
              store @b[0], 2
            end
          end
    """
    while True:
        groups: dict[Loop, list[Loop]] = {}
        _collect_fusion_groups(kernel.body, None, False, groups)
        if not groups:
            return kernel
        kernel = _LoopFusion(groups).run(kernel)
