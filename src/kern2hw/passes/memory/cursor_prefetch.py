"""Loads the element after a cursor one iteration early, which takes the load out of a recurrence."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.dataflow import find_reachable
from kern2hw.ir.attributes import LoopKind
from kern2hw.ir.opcodes import EFFECTS, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.simplify import Pass

_MAX_OPERATIONS = 400  # of a loop; a larger one is unlikely to be bound by such a recurrence


class _Cursor(NamedTuple):
    """The offset of `load` is a function of `phi`, which in each iteration stays or becomes `successor`."""

    load: Op
    phi: Op
    successor: Op
    offset_ops: list[Op]


def _collect_choices(value: Op) -> set[Op]:
    if value.opcode is Opcode.SELECT:
        return _collect_choices(value.true_value) | _collect_choices(value.false_value)
    return {value}


def _find_cursors(loop: Loop, *, is_state_machine: bool) -> list[_Cursor]:
    """Find the loads that decide whether their cursors advance, or in a state machine all at a cursor."""
    contents = list(walk_ops(loop.body))
    is_eligible = is_state_machine or not any(isinstance(op, Loop) for op in contents)
    if not is_eligible or loop.info.kind is not LoopKind.SOURCE or len(contents) > _MAX_OPERATIONS:
        return []
    if loop.info.lanes > 1 or any(is_synchronizing(op) or op.opcode is Opcode.DECLARE for op in contents):
        return []
    written = {op.target for op in contents if op.opcode is Opcode.STORE}
    inputs, next_values = (
        {op: op.operands for op in loop.body},
        dict(zip(loop.phis, loop.next_values, strict=True)),
    )
    cursors = []
    for load in (op for op in loop.body if op.opcode is Opcode.LOAD):
        if (load.target.uses_lsus and not is_state_machine) or any(
            may_alias(load.target, x) for x in written
        ):
            continue
        offset_inputs = find_reachable(inputs, [load.byte_offset])
        offset_ops = [op for op in loop.body if op in offset_inputs]
        phis = [phi for phi in loop.phis if phi in offset_inputs]
        if len(phis) != 1 or any(op.opcode in EFFECTS for op in offset_ops):
            continue
        next_value = next_values[phi := phis[0]]
        successor, *alternatives = _collect_choices(next_value) - {phi} or {load}
        is_early = not any(
            op.opcode in EFFECTS and op in inputs for op in find_reachable(inputs, [successor])
        )
        if (
            is_early
            and not alternatives
            and (is_state_machine or load in find_reachable(inputs, [next_value]))
        ):
            cursors.append(_Cursor(load, phi, successor, offset_ops))
    return cursors


class _CursorPrefetch(Pass):
    def __init__(self, cursors: dict[Loop, list[_Cursor]]) -> None:
        super().__init__()
        self.cursors = cursors
        self.current: dict[Op, tuple[_Cursor, Op]] = {}  # for each load, the phi that holds its result
        self.successor_loads: dict[Op, Op] = {}  # and the load of the next element

    def _emit_load(self, cursor: _Cursor, predicate: Op, position: Op) -> Op:
        copier, load = Pass(self.builder), cursor.load
        outside = (operand for op in (*cursor.offset_ops, load) for operand in op.operands)
        copier.values = {op: self.values[op] for op in outside if op in self.values} | {cursor.phi: position}
        copier.copy_body(cursor.offset_ops)
        operands = [predicate, self[load.object_operand], copier[load.byte_offset], self.builder.false]
        self.builder.loc, access = load.location, replace(load.access, is_speculative=True, origins=None)
        return self.builder.emit_effect(Opcode.LOAD, operands, load.width, access)

    def _emit_advance_condition(self, phi: Op, value: Op) -> Op:
        b = self.builder
        if value.opcode is not Opcode.SELECT:
            return b.const(value is not phi, 1)
        return b.select(
            self[value.condition], *(self._emit_advance_condition(phi, v) for v in value.operands[1:])
        )

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop not in self.cursors:
            return super().rewrite_loop(loop)
        b, cursors = self.builder, self.cursors[loop]
        inits, nexts = (
            dict(zip(loop.phis, values, strict=True)) for values in (loop.inits, loop.next_values)
        )
        first_elements = [
            self._emit_load(c, self.get_entry_predicate(loop), self[inits[c.phi]]) for c in cursors
        ]
        b.loc = loop.location
        new = self.open_loop_copy(loop)
        outer_predicate, self.predicate = self.predicate, b.true
        next_values = self.copy_phis(loop, new)
        self.current |= {
            c.load: (c, b.phi(new, first)) for c, first in zip(cursors, first_elements, strict=True)
        }
        self.copy_body(loop.body)
        self.predicate = outer_predicate
        next_elements = [
            b.select(self._emit_advance_condition(phi, nexts[phi]), self.successor_loads[load], self[load])
            for load, phi, _, _ in cursors
        ]
        return self.close_loop_copy(loop, new, next_values, next_elements)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op not in self.current:
            return super().rewrite_op(op, args)
        cursor, element = self.current[op]
        successor = self.copy_early(cursor.successor)
        self.successor_loads[op] = self._emit_load(cursor, self.builder.true, successor)
        return element


def prefetch_in_loops(kernel: Kernel, state_machines: Container[int]) -> Kernel:
    loops = (op for op in walk_ops(kernel.body) if isinstance(op, Loop))
    found = ((loop, _find_cursors(loop, is_state_machine=loop.info.id in state_machines)) for loop in loops)
    cursors = {loop: loop_cursors for loop, loop_cursors in found if loop_cursors}
    return _CursorPrefetch(cursors).run(kernel) if cursors else kernel


def prefetch_at_cursors(kernel: Kernel, context: Context) -> Kernel:
    """Keep the element at a cursor in a register. A merge then has II 2, and a state machine a state less.

    if (a[i] < x) i++;   ->   following = a[i + 1]; if (current < x) { current = following; i++; }

    Before:
        kernel k(@a) checked
          @t = constant {size=4, data=b'abcd'}
          %l = loop (%i:64 = 0, %x:8 = 96) count 3
            %e:8 = load @t[%i]
            %less:1 = ult %e, %x
            %j:64 = add %i, 1
            %k:64 = select %less, %j, %i
            %y:8 = add %x, 2
          end next (%k, %y) yield (%k)
          %r:64 = result %l {0}
          store @a[0], %r
    After:
        kernel k(@a) checked
          @t = constant {size=4, data=b'abcd'}
          %0 = loop (%i:64 = 0, %x:8 = 96, %e:8 = 97) count 3
            %j:64 = add %i, 1
            %1:8 = load @t[%j] {is_speculative=True}
            %less:1 = ult %e, %x
            %k:64 = select %less, %j, %i
            %y:8 = add %x, 2
            %2:8 = select %less, %1, %e
          end next (%k, %y, %2) yield (%k)
          %3:64 = result %0 {0}
          store @a[0], %3
    """
    return prefetch_in_loops(kernel, context.config.state_machines)
