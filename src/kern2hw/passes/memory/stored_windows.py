"""Predictive commoning: a value that an iteration stores reaches the loads of later ones in registers."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.dataflow import find_reachable
from kern2hw.analysis.dependence_table import LoopTests, are_disjoint, merge_origins
from kern2hw.analysis.fault_checks import find_source_conditions
from kern2hw.analysis.loop_nest import AccessFunction, LoopNestAnalysis
from kern2hw.analysis.predicates import list_conjuncts
from kern2hw.ir.attributes import Access
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import OFFSET_BITS, PREDICATE_INDEX, VALUE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.simplify import Pass

_MAX_WINDOW = 8  # elements in registers; each is loaded before the loop
_ADDRESS_BITS = 32  # offsets that differ by a constant do so only in these bits


@dataclass(eq=False)
class _Window:
    """Accesses to consecutive elements. What is at position `k + 1` is at `k` in the next iteration."""

    stride: int  # bytes
    positions: dict[Op, int]  # from 0; a store has the highest

    @property
    def stores(self) -> list[Op]:
        return [op for op in self.positions if op.opcode is Opcode.STORE]

    @property
    def length(self) -> int:
        return max(self.positions.values()) + 1

    @property
    def trailing_store(self) -> Op:
        return min(self.stores, key=self.positions.__getitem__)

    def merge_attributes(self, opcode: Opcode) -> Access:
        accesses = [op.access for op in self.positions if op.opcode is opcode]
        align, origins = min(op.access.align for op in self.positions), merge_origins(accesses, is_moved=True)
        return replace(accesses[0], align=align, origins=origins)


def _has_candidates(loop: Loop) -> bool:
    if loop.info.role or any(
        isinstance(op, Loop) or op.opcode is Opcode.BARRIER or is_synchronizing(op) for op in loop.body
    ):
        return False
    loaded, stored = (
        {op.target for op in loop.body if op.opcode is kind} for kind in (Opcode.LOAD, Opcode.STORE)
    )
    declared = {op.memory_object for op in loop.body if op.opcode is Opcode.DECLARE}
    return bool(loaded & stored) and stored.isdisjoint(declared)


def _find_stride(function: AccessFunction) -> int | None:
    """Return the constant change of the offset per iteration of the innermost loop, if elements are apart."""
    index, terms = function.scope.levels[-1].index, function.offset.polynomial.terms
    is_linear = all(symbol.depth < index.depth for term in terms if term != (index,) for symbol in term)
    stride = terms.get((index,), 0)
    return stride if is_linear and abs(stride) >= function.size else None


def _compute_offset_slice(loop: Loop, access: Op) -> list[Op]:
    inputs = find_reachable({op: op.operands for op in loop.body}, [access.byte_offset])
    return [op for op in loop.body if op in inputs]


def _find_windows(nest: LoopNestAnalysis, loop: Loop) -> list[_Window]:
    functions = {op: nest.get_access_function(op) for op in loop.body if op.opcode in MEMORY}
    groups: dict[Hashable, _Window] = {}
    for op, function in functions.items():
        if stride := _find_stride(function):
            position, residue = divmod(function.offset.constant, stride)
            key = (op.target, function.offset.base, residue, function.size)
            groups.setdefault(key, _Window(stride, {})).positions[op] = position
    tests, windows = LoopTests(nest, loop), []

    def may_conflict(member: Op, other: Op) -> bool:
        return (
            Opcode.STORE in (member.opcode, other.opcode)
            and may_alias(member.target, other.target)
            and not are_disjoint(member.access, other.access, loop.info)
            and tests.prove_disjoint(functions[member], functions[other]) is None
        )

    for window in (window for window in groups.values() if window.stores):
        high = max(window.positions[op] for op in window.stores)
        low = min(position for position in window.positions.values() if position >= high - _MAX_WINDOW)
        # Loads ahead of every store, and those far behind, stay in memory.
        window.positions = {op: k - low for op, k in window.positions.items() if low <= k <= high}
        keeps_store = len(window.stores) == 1  # so other loads still find memory up to date
        other_accesses = [
            op
            for op in functions
            if op not in window.positions and (op.opcode is Opcode.STORE or not keeps_store)
        ]
        if (
            any(op.opcode is Opcode.LOAD and k < high - low for op, k in window.positions.items())
            and not any(op.write_mask for op in window.stores)
            and not any(op.opcode in EFFECTS for op in _compute_offset_slice(loop, window.trailing_store))
            and not any(
                may_conflict(member, other) for member in window.positions for other in other_accesses
            )
        ):
            windows.append(window)
    return windows


class _WindowPromotion(Pass):
    def __init__(self, kernel: Kernel, loops: Sequence[Loop]) -> None:
        super().__init__()
        nest = LoopNestAnalysis(kernel)
        self.windows = {loop: windows for loop in loops if (windows := _find_windows(nest, loop))}
        self.members = {op: (loop, w) for loop, ws in self.windows.items() for w in ws for op in w.positions}
        self.elements: dict[_Window, dict[int, Op]] = defaultdict(dict)  # the current value at each position
        self.dirty_flags: dict[_Window, dict[int, Op]] = defaultdict(dict)  # if the stores are merged

    def _emit_pointer(self, window: _Window, member: Op, offset: Op, position: int) -> list[Op]:
        """Emit a pointer to `position`, given the `offset` of `member`."""
        b, distance = self.builder, (position - window.positions[member]) * window.stride
        offset = b.binary(Opcode.ADD, b.slice(offset, 0, _ADDRESS_BITS), distance)
        return [self[member.object_operand], b.resize(offset, OFFSET_BITS), b.false]

    def _emit_load(self, window: _Window, predicate: Op, member: Op, position: int) -> Op:
        operands = [predicate, *self._emit_pointer(window, member, self[member.byte_offset], position)]
        access = replace(window.merge_attributes(Opcode.LOAD), is_speculative=True)
        return self.builder.emit_effect(Opcode.LOAD, operands, 8 * get_access_bytes(member), access)

    def _emit_store(self, window: _Window, predicate: Op, offset: Op, position: int, value: Op) -> None:
        pointer = self._emit_pointer(window, window.trailing_store, offset, position)
        access = window.merge_attributes(Opcode.STORE)
        self.builder.emit_effect(Opcode.STORE, [predicate, *pointer, value], attribute=access)

    def _emit_initial_loads(self, loop: Loop, window: _Window) -> list[Op]:
        member = window.trailing_store
        self.values.update(zip(loop.phis, (self[init] for init in loop.inits), strict=True))
        self.copy_body(_compute_offset_slice(loop, member))
        self.builder.loc = member.location
        return [
            self._emit_load(window, self.get_entry_predicate(loop), member, k)
            for k in range(window.length - 1)
        ]

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop not in self.windows:
            return super().rewrite_loop(loop)
        b, windows = self.builder, self.windows[loop]
        initial_values = [self._emit_initial_loads(loop, window) for window in windows]
        b.loc = loop.location
        new = self.open_loop_copy(loop)
        outer_predicate, self.predicate = self.predicate, b.true
        next_values = self.copy_phis(loop, new)
        for window, values in zip(windows, initial_values, strict=True):
            for position, value in enumerate(values):
                phi = self.elements[window][position] = b.phi(new, value)
                phi.name = window.trailing_store.target.name
            for position in range(window.positions[window.trailing_store], len(values)):
                self.dirty_flags[window][position] = b.phi(new, b.false)
        self.copy_body(loop.body)
        self.predicate = outer_predicate

        new_next_values, outputs = [self[op] for op in next_values], [self[op] for op in loop.outputs]
        pending_stores = []  # for the elements that are still in registers after the last iteration
        for window in windows:
            elements, flags, first = self.elements[window], self.dirty_flags[window], window.trailing_store
            offset, trailing = self[first.byte_offset], window.positions[first]
            later = range(trailing + 1, window.length)
            new_next_values += [elements[k] for k in range(1, window.length)] + [flags[k] for k in later]
            if flags:
                b.loc = first.location
                self._emit_store(window, flags[trailing], offset, trailing, elements[trailing])
            pending_stores += [(window, position) for position in later]
            outputs += [value for k in later for value in (flags[k], offset, elements[k])]
        results = b.close_loop(new, new_next_values, self[loop.continue_condition], outputs)
        for k, (window, position) in enumerate(pending_stores):
            is_dirty, offset, value = results[len(loop.outputs) + 3 * k :][:3]
            self._emit_store(window, b.all_of(new.predicate, is_dirty), offset, position, value)
        return results

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op not in self.members:
            return super().rewrite_op(op, args)
        b, (loop, window) = self.builder, self.members[op]
        elements, position = self.elements[window], window.positions[op]
        if position not in elements:  # removed as dead code if a store always overwrites it
            elements[position] = self._emit_load(window, b.true, op, position)
        if op.opcode is Opcode.LOAD:
            return elements[position]
        conditions = find_source_conditions(op, loop.body)
        is_stored = b.all_of(*(self[c] for c in list_conjuncts(op.predicate) if c in conditions))
        elements[position] = b.select(is_stored, args[VALUE_INDEX], elements[position])
        if len(window.stores) == 1:
            return super().rewrite_op(op, args)
        flags = self.dirty_flags[window]
        flags[position] = b.any_of(flags.get(position, b.false), args[PREDICATE_INDEX])
        return op


def carry_stored_values(kernel: Kernel) -> Kernel:
    """Keep recently stored elements in a shift register. Several stores to them become one.

    for (i) a[i] += a[i - 1];   ->   t = a[first - 1]; for (i) a[i] = t += a[i];

    Before:
        kernel k(@a) checked
          loop (%i:64 = 1) count 20
            %h:64 = add %i, -1
            %x:8 = load @a[%h]
            %y:8 = add %x, 3
            store @a[%i], %y
            %j:64 = add %i, 1
          end next (%j)
    After:
        kernel k(@a) checked
          %0:8 = load @a[0] {is_speculative=True}
          loop (%i:64 = 1, %a:8 = %0) count 20
            %y:8 = add %a, 3
            store @a[%i], %y
            %j:64 = add %i, 1
          end next (%j, %y)
    """
    loops = [op for op in walk_ops(kernel.body) if isinstance(op, Loop) and _has_candidates(op)]
    promotion = _WindowPromotion(kernel, loops) if loops else None
    return promotion.run(kernel) if promotion and promotion.windows else kernel
