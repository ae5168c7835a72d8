"""Loads the table entries of all values of a small state, which takes the load out of a recurrence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kern2hw.analysis.dataflow import find_reachable
from kern2hw.analysis.range_analysis import Range, RangeAnalysis
from kern2hw.ir.attributes import LoopKind
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import make_mask
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.simplify import Pass

_MAX_STATE_BITS = 5
_MAX_OPERATIONS = 400  # of a loop; a larger one is unlikely to be bound by such a recurrence


class _Lookup(NamedTuple):
    """`offset_ops` compute a load's offset from `state`, which is below `state_count`."""

    state: Op
    state_count: int
    offset_ops: list[Op]
    value_bits: int  # the loaded value's other bits are zero


def _compute_content_bits(load: Op, body: Sequence[Op]) -> int:
    """Return the bits that suffice for every defined value which `load` can read from its array."""
    size, data = get_access_bytes(load), load.target.data or b""
    accesses = [op for op in walk_ops(body) if op.opcode in MEMORY and op.target is load.target]
    stores = [op for op in accesses if op.opcode is not Opcode.LOAD]
    if any(op.access.align % size or get_access_bytes(op) != size for op in (load, *stores)) or any(
        op.opcode is Opcode.ATOMIC for op in stores
    ):
        return load.width
    ranges = RangeAnalysis(body if stores else ())
    words = (int.from_bytes(data[start : start + size], "little") for start in range(0, len(data), size))
    stored = (ranges.get_bounds(op.stored_value, is_signed=False).high for op in stores)
    return max([1, *words, *stored]).bit_length()


def _count_states(loop: Loop, state: Op, load: Op, value_bits: int) -> int | None:
    """Return a small bound on `state` that holds by induction, if there is one."""
    position = loop.phis.index(state)
    for bits in range(1, min(_MAX_STATE_BITS, state.width) + 1):
        ranges = RangeAnalysis()
        ranges[state], ranges[load] = Range(0, make_mask(bits)), Range(0, make_mask(value_bits))
        values = (loop.inits[position], loop.next_values[position])
        if not (high := max(ranges.get_bounds(value, is_signed=False).high for value in values)) >> bits:
            return high + 1
    return None


def _iter_lookups(loop: Loop, kernel: Kernel) -> Iterator[tuple[Op, _Lookup]]:
    """Yield the loads from on-chip arrays that lie on the recurrence of a small state."""
    if (
        loop.info.kind is not LoopKind.SOURCE
        or len(loop.body) > _MAX_OPERATIONS
        or any(isinstance(op, Loop) or op.opcode in (Opcode.BARRIER, Opcode.DECLARE) for op in loop.body)
    ):
        return
    written = {op.target for op in loop.body if op.opcode in (Opcode.STORE, Opcode.ATOMIC)}
    inputs = {op: op.operands for op in loop.body}
    for load in (op for op in loop.body if op.opcode is Opcode.LOAD and op.target.argument is None):
        if load.target in written or load.access.volatile:
            continue
        offset_inputs = find_reachable(inputs, [load.byte_offset])
        states = [
            phi
            for phi, next_value in zip(loop.phis, loop.next_values, strict=True)
            if phi in offset_inputs and load in find_reachable(inputs, [next_value])
        ]
        if len(states) != 1:
            continue
        dependents = dict.fromkeys(states)
        for op in (op for op in loop.body if op in offset_inputs):
            if any(operand in dependents for operand in op.operands):
                dependents[op] = None
        state, *offset_ops = dependents
        if any(op.opcode in EFFECTS for op in offset_ops):
            continue
        value_bits = _compute_content_bits(load, kernel.body)
        if state_count := _count_states(loop, state, load, value_bits):
            yield load, _Lookup(state, state_count, offset_ops, value_bits)


def list_enumerable_loops(kernel: Kernel) -> tuple[int, ...]:
    loops = (op for op in walk_ops(kernel.body) if isinstance(op, Loop))
    return tuple(sorted({loop.info.id for loop in loops if any(_iter_lookups(loop, kernel))}))


class _StateEnumeration(Pass):
    def __init__(self, lookups: Mapping[Op, _Lookup]) -> None:
        super().__init__()
        self.lookups = lookups

    def copy_phis(self, loop: Loop, new: Loop) -> list[Op]:
        """Truncate each state to its range, which narrows the logic on its recurrence."""
        b, next_values = self.builder, super().copy_phis(loop, new)
        for state, count, _, _ in (lookup for lookup in self.lookups.values() if lookup.state in loop.phis):
            self.values[state] = b.resize(b.slice(self[state], 0, (count - 1).bit_length()), state.width)
        return next_values

    def _emit_entry(self, load: Op, lookup: _Lookup, state_value: int) -> Op:
        b, copier = self.builder, Pass(self.builder)
        copier.values = {
            operand: self[operand] for op in (*lookup.offset_ops, load) for operand in op.operands
        } | {lookup.state: b.const(state_value, lookup.state.width)}
        copier.copy_body(lookup.offset_ops)
        operands = [self.predicate, self[load.object_operand], copier[load.byte_offset], b.false]
        b.loc, access = load.location, replace(load.access, is_speculative=True, origins=None)
        return b.slice(b.emit_effect(Opcode.LOAD, operands, load.width, access), 0, lookup.value_bits)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if not (lookup := self.lookups.get(op)):
            return super().rewrite_op(op, args)
        b, entries = self.builder, [self._emit_entry(op, lookup, k) for k in range(lookup.state_count)]
        for bit in range((lookup.state_count - 1).bit_length()):
            is_odd, entries = b.slice(self[lookup.state], bit, 1), [*entries, entries[-1]]
            entries = [b.select(is_odd, entries[k + 1], entries[k]) for k in range(0, len(entries) - 1, 2)]
        return b.resize(entries[0], op.width)


def enumerate_states(kernel: Kernel, context: Context) -> Kernel:
    """In each of `config.enumerated_loops`, let the state select among loads that do not depend on it.

    s = next[s][c];   ->   s = s ? next[1][c] : next[0][c];

    Before:
        kernel k(@a) checked
          @t = constant {size=8, data=b'\\x01\\x00\\x01\\x01\\x00\\x01\\x00\\x00'}
          %l = loop (%i:64 = 0, %s:8 = 0) count 4 {id=9}
            %w:64 = concat %s, 0:56
            %r:64 = mul %w, 4
            %o:64 = add %r, %i
            %n:8 = load @t[%o]
            %j:64 = add %i, 1
          end next (%j, %n) yield (%n)
          %v:8 = result %l {0}
          store @a[0], %v
    After:
        kernel k(@a) checked
          @t = constant {size=8, data=b'\\x01\\x00\\x01\\x01\\x00\\x01\\x00\\x00'}
          %l = loop (%i:64 = 0, %s:8 = 0) count 4 {id=9}
            %5:1 = slice %s {0}
            %0:8 = load @t[%i] {is_speculative=True}
            %1:1 = slice %0 {0}
            %2:64 = add %i, 4
            %3:8 = load @t[%2] {is_speculative=True}
            %4:1 = slice %3 {0}
            %6:1 = select %5, %4, %1
            %n:8 = concat %6, 0:7
            %j:64 = add %i, 1
          end next (%j, %n) yield (%n)
          %v:8 = result %l {0}
          store @a[0], %v
    """
    loop_ids = context.config.enumerated_loops
    loops = (op for op in walk_ops(kernel.body) if isinstance(op, Loop) and op.info.id in loop_ids)
    lookups = dict(entry for loop in loops for entry in _iter_lookups(loop, kernel)) if loop_ids else {}
    return _StateEnumeration(lookups).run(kernel) if lookups else kernel
