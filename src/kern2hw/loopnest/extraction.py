"""Executes a chain of loops symbolically, with scalar promotion, to get its stores and recurrences."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from kern2hw.analysis.induction import InductionVariable, find_induction_variables
from kern2hw.analysis.loop_nest import Level, LoopNestAnalysis
from kern2hw.analysis.polynomial import ZERO, Polynomial, Symbol, SymbolKind
from kern2hw.analysis.preconditions import Preconditions, emit_polynomial, merge_preconditions
from kern2hw.analysis.predicates import list_conjuncts, match_comparison
from kern2hw.analysis.range_analysis import get_type_bounds
from kern2hw.ir.opcodes import EFFECTS, Opcode
from kern2hw.ir.ops import OFFSET_BITS, Loop, Op
from kern2hw.ir.traits import get_access_bytes
from kern2hw.loopnest.expressions import (
    INDEX_BITS,
    ExpressionBuilder,
    Substitution,
    emit_modular_polynomial,
    make_variable,
)
from kern2hw.loopnest.model import Dimension, Obstacle, Recurrence, UnsupportedNestError

COUNT_BITS = 26  # a loop with more iterations runs in the fallback


@dataclass(eq=False)
class Cell:
    """The accesses to one written address of each iteration. They become one load and one store."""

    accesses: list[Op]
    loops: set[Loop]  # those whose index the address depends on
    value: Op
    is_dirty: Op


class Extraction:
    """Runs `loops`, which are nested directly in each other, and the `accesses` in them.

    `proofs` holds the preconditions of each access that they keep in bounds.
    """

    def __init__(
        self,
        analysis: LoopNestAnalysis,
        loops: Sequence[Loop],
        accesses: Sequence[Op],
        proofs: Mapping[Op, Preconditions],
        outer_values: Container[Op],
    ) -> None:
        self.analysis, self.loops, self.proofs, self.outer_values = analysis, loops, proofs, outer_values
        self.graph = b = ExpressionBuilder()
        self.source = Substitution(b, {})  # maps the values of the source to the graph
        self.dimensions: dict[Loop, Dimension] = {}
        self.recurrences: list[Recurrence] = []
        self.conditions: list[Op] = []
        self.preconditions = merge_preconditions(*(proofs.get(access, ()) for access in accesses))
        self.checked_loads: list[Op] = []
        self._accesses = set(accesses)
        self._outer_levels = analysis.scopes[loops[0]].levels
        self._boxes: dict[Symbol, tuple[Polynomial, Polynomial]] = {}
        self._indices: dict[Symbol, Op] = {}
        self.cells = self._find_cells(accesses)
        self._cell_of = {access: cell for cell in self.cells for access in cell.accesses}
        self._initial_loads: dict[Cell, Op] = {}
        self._results: dict[tuple[Loop, Op], Op] = {}  # by loop and next value
        variables = {cell: cell.value for cell in self.cells}
        self._run_loop(loops[0], b.true)
        self.initial_values = {  # of the variable that stands for each cell's old contents
            variable: self._initial_loads.get(cell) or b.const(0, variable.width)
            for cell, variable in variables.items()
        }

    def _find_cells(self, accesses: Sequence[Op]) -> list[Cell]:
        groups: dict[object, list[Op]] = defaultdict(list)
        for access in accesses:
            function = self.analysis.get_access_function(access)
            groups[access.target, function.offset.polynomial, function.size].append(access)
        cells = []
        for group in groups.values():
            if all(access.opcode is Opcode.LOAD for access in group):
                continue
            if len(group) > 1 and not all(access in self.proofs for access in group):
                raise UnsupportedNestError(Obstacle.INDIRECT_ACCESS)
            functions = [self.analysis.get_access_function(access) for access in group]
            self.preconditions = merge_preconditions(
                self.preconditions, *(f.preconditions for f in functions)
            )
            symbols = functions[0].offset.polynomial.symbols
            value_depth = max((s.depth for s in symbols if s.kind is SymbolKind.VALUE), default=0)
            indices = {loop: self.analysis.get_level(loop).index for loop in self.loops}
            loops = {
                loop for loop, index in indices.items() if index in symbols or index.depth <= value_depth
            }
            if value_depth > len(self._outer_levels) and len(group) > 1:
                raise UnsupportedNestError(Obstacle.INDIRECT_ACCESS)
            cells.append(Cell(group, loops, make_variable(8 * get_access_bytes(group[0])), self.graph.false))
        return cells

    def evaluate(self, root: Op) -> Op:
        """Return the expression of the source value `root`."""
        values, b = self.source.values, self.graph
        pending, visited = [root], set[Op]()
        while pending:
            op = pending.pop()
            if op in values or op in visited:
                continue
            visited.add(op)
            if op.opcode not in EFFECTS and op.opcode not in (Opcode.PHI, Opcode.RESULT):
                pending += op.operands
            elif op in self.outer_values:
                values[op] = make_variable(op.width, op.name)
                b.inputs[values[op]] = op
            else:
                raise UnsupportedNestError(Obstacle.RECURRENCE)
        return self.source[root]

    def _emit_symbol(self, symbol: Symbol) -> Op:
        b = self.graph
        if symbol in self._indices:
            return self._indices[symbol]
        if symbol.depth > len(self._outer_levels):
            raise UnsupportedNestError(Obstacle.TRIP_COUNT)
        if symbol.op:
            return self.evaluate(symbol.op)
        loop, index = self._outer_levels[symbol.depth - 1].source, Polynomial.from_value(symbol)
        assert isinstance(loop, Loop)
        low, high = get_type_bounds(INDEX_BITS, is_signed=True)
        for phi in loop.phis if low <= symbol.low and symbol.high <= high else ():
            form = self.analysis.body_scopes[loop].affine[phi]
            if form.bits >= INDEX_BITS and form.polynomial in (index, -index):
                self._assume(form.preconditions)
                value = b.slice(self.evaluate(phi), 0, INDEX_BITS)
                return (
                    value if form.polynomial == index else b.binary(Opcode.SUB, b.const(0, INDEX_BITS), value)
                )
        raise UnsupportedNestError(Obstacle.TRIP_COUNT)

    def _assume(self, preconditions: Preconditions) -> None:
        self.preconditions = merge_preconditions(self.preconditions, preconditions)

    def _emit_modular(self, polynomial: Polynomial) -> Op:
        return emit_modular_polynomial(self.graph, polynomial, self._emit_symbol)

    def _bound_over_box(self, polynomial: Polynomial, sign: int) -> Polynomial:
        """Return the maximum (`sign` 1) or minimum (-1) of `polynomial` over the nest's outer indices."""
        for symbol, (low, high) in self._boxes.items():
            coefficient = polynomial.get_coefficient(symbol).constant
            if coefficient is None:
                raise UnsupportedNestError(Obstacle.TRIP_COUNT)
            extreme = high if coefficient * sign > 0 else low
            polynomial += (extreme - Polynomial.from_value(symbol)) * coefficient
        return polynomial

    def _add_dimension(self, loop: Loop, level: Level) -> tuple[Op, Op]:
        """Enclose the iterations of `loop` in a box. Return the iteration number, and whether it exists."""
        b = self.graph
        bound = next((bound for bound in level.bounds if bound.is_exact and bound.step.constant), None)
        if bound is None:
            raise UnsupportedNestError(Obstacle.TRIP_COUNT)
        self._assume(self.analysis.body_scopes[loop].preconditions)
        step, origin = bound.step.constant_term, level.origin
        is_rectangular = self._boxes.keys().isdisjoint(bound.span.symbols)
        if is_rectangular:
            low, span = origin, bound.span
        elif step == 1:
            low = self._bound_over_box(origin, -1)
            span = self._bound_over_box(origin + bound.span, 1) - low
        else:
            raise UnsupportedNestError(Obstacle.TRIP_COUNT)
        exact_span = emit_polynomial(b, span, lambda _, symbol: self._emit_symbol(symbol))
        exact_span = b.resize(exact_span, max(exact_span.width, COUNT_BITS + 2), signed=True)
        self.conditions.append(
            b.binary(Opcode.EQ, b.slice(exact_span, COUNT_BITS, exact_span.width - COUNT_BITS), 0)
        )
        last = b.resize(b.slice(exact_span, 0, COUNT_BITS), INDEX_BITS)
        count = b.binary(Opcode.ADD, b.binary(Opcode.UDIV, last, step) if step > 1 else last, 1)
        name = level.index.name.lstrip("-")
        index = make_variable(INDEX_BITS, name)
        self.dimensions[loop] = Dimension(name or f"line {loop.location.line}", loop, index, count)
        self._boxes[level.index] = self._bound_over_box(low, -1), self._bound_over_box(low + span, 1)
        self._indices[level.index] = b.binary(Opcode.ADD, index, self._emit_modular(low))
        if is_rectangular:
            return index, b.true
        iteration = b.binary(Opcode.ADD, index, self._emit_modular(low - origin))
        return iteration, b.invert(b.binary(Opcode.ULT, self._emit_modular(bound.span), iteration))

    def _evaluate_entry(self, loop: Loop, level: Level) -> Op:
        """Return the predicate of `loop`. An invariant test of its trip count becomes a condition instead."""
        b, affine, conjuncts = self.graph, self.analysis.scopes[loop].affine, []
        for conjunct in (op for op in list_conjuncts(loop.predicate) if op.opcode is not Opcode.AND):
            value, comparison = self.evaluate(conjunct), match_comparison(conjunct)
            gap = (
                affine[comparison.right].polynomial - affine[comparison.left].polynomial
                if comparison
                else ZERO
            )
            tests_count = gap.constant is None and any(
                (bound.span + gap * sign).constant is not None for bound in level.bounds for sign in (1, -1)
            )
            if tests_count and not b.find_variables(value):
                self.conditions.append(value)
                self.source.values[conjunct] = b.true
            else:
                conjuncts.append(value)
        return b.all_of(*conjuncts)

    def _evaluate_counter(self, loop: Loop, variable: InductionVariable, iteration: Op) -> Op:
        b, phi = self.graph, variable.phi
        if iteration is not self.dimensions[loop].index:
            form = self.analysis.body_scopes[loop].affine[phi]
            if phi.width <= min(form.bits, INDEX_BITS):  # `init` and the origin in `iteration` cancel
                self._assume(form.preconditions)
                return b.slice(self._emit_modular(form.polynomial), 0, phi.width)
        step = b.const(variable.step.constant, phi.width)
        for value, sign in variable.step.terms:
            step = b.binary(
                Opcode.ADD if sign > 0 else Opcode.SUB, step, b.slice(self.evaluate(value), 0, phi.width)
            )
        distance = b.binary(Opcode.MUL, b.resize(iteration, phi.width, signed=True), step)
        return b.binary(Opcode.ADD, self.evaluate(variable.init), distance)

    def _open_recurrence(self, loop: Loop, init: Op, name: str) -> Recurrence:
        phi, result = (make_variable(init.width, name) for _ in range(2))
        self.recurrences.append(Recurrence(self.dimensions[loop], phi, init, phi, result))
        return self.recurrences[-1]

    def _run_loop(self, loop: Loop, outer_predicate: Op) -> None:
        b, values = self.graph, self.source.values
        level = self.analysis.get_level(loop)
        entry = self._evaluate_entry(loop, level) if loop is not self.loops[0] else b.true
        iteration, exists = self._add_dimension(loop, level)
        counters, carried = find_induction_variables(loop), dict[Op, Recurrence]()
        for phi, init in zip(loop.phis, loop.inits, strict=True):
            if phi in counters:
                values[phi] = self._evaluate_counter(loop, counters[phi], iteration)
            else:
                try:
                    carried[phi] = self._open_recurrence(loop, self.evaluate(init), phi.name)
                except UnsupportedNestError:  # it belongs to another part of a distributed nest
                    continue
                values[phi] = carried[phi].phi
        before = {cell: (cell.value, cell.is_dirty) for cell in self.cells}
        promoted = {
            cell: [self._open_recurrence(loop, value, cell.accesses[0].target.name) for value in before[cell]]
            for cell in self.cells
            if loop not in cell.loops
            and any(
                level in self.analysis.scopes[op].levels for op in cell.accesses if op.opcode is Opcode.STORE
            )
        }
        for cell, (value, is_dirty) in promoted.items():
            cell.value, cell.is_dirty = value.phi, is_dirty.phi

        predicate = b.all_of(outer_predicate, entry, exists)
        for op in loop.body:
            if op in self._accesses:
                self._run_access(op, predicate)
            elif isinstance(op, Loop) and op in self.loops:
                self._run_loop(op, predicate)
            elif op.opcode is Opcode.RESULT and op.source_loop in self.loops:
                self._bind_result(op)

        for phi, next_value in zip(loop.phis, loop.next_values, strict=True):
            if recurrence := carried.get(phi):
                try:
                    recurrence.next_value = b.select(exists, self.evaluate(next_value), recurrence.phi)
                except UnsupportedNestError:  # as above; a use of its variables is rejected later
                    self.recurrences.remove(recurrence)
                    continue
                self._results[loop, next_value] = recurrence.result
        for cell in self.cells:
            self._leave_loop(cell, before[cell], promoted.get(cell), entry, exists)

    def _bind_result(self, result: Op) -> None:
        if value := self._results.get((result.source_loop, result.source_loop.outputs[result.output_index])):
            self.source.values[result] = value

    def _leave_loop(
        self, cell: Cell, before: tuple[Op, Op], recurrences: list[Recurrence] | None, entry: Op, exists: Op
    ) -> None:
        b = self.graph
        if recurrences is None:
            entry = b.all_of(entry, exists)
        else:
            value, is_dirty = recurrences
            value.next_value = b.select(exists, cell.value, value.phi)
            is_dirty.next_value = b.select(exists, cell.is_dirty, is_dirty.phi)
            is_written = Substitution(b, {is_dirty.phi: b.false})[is_dirty.next_value]
            outer_indices = {d.index for d in self.dimensions.values() if d is not value.dimension}
            is_uniform = b.find_variables(is_written) <= outer_indices or is_dirty.init is b.true
            cell.value = value.result
            cell.is_dirty = b.any_of(is_dirty.init, is_written) if is_uniform else is_dirty.result
        cell.value, cell.is_dirty = (
            b.select(entry, cell.value, before[0]),
            b.select(entry, cell.is_dirty, before[1]),
        )

    def emit_pointer(self, access: Op) -> list[Op]:
        """Return the pointer of `access`. An offset that is in bounds needs only its low bits."""
        b = self.graph
        target, offset, overflow = map(self.evaluate, access.pointer)
        if access in self.proofs:
            offset, overflow = b.resize(b.slice(offset, 0, INDEX_BITS), OFFSET_BITS), b.false
        return [target, offset, overflow]

    def _emit_load(self, access: Op, predicate: Op) -> Op:
        b, pointer = self.graph, self.emit_pointer(access)
        b.loc, is_proven = access.location, access in self.proofs
        operands = [b.true if is_proven else b.all_of(predicate, self.evaluate(access.predicate)), *pointer]
        load = b.emit_effect(
            Opcode.LOAD,
            operands,
            access.width,
            replace(access.access, in_bounds=is_proven, is_speculative=is_proven),
        )
        self.checked_loads += [] if is_proven else [load]
        return load

    def _run_access(self, access: Op, predicate: Op) -> None:
        b, cell = self.graph, self._cell_of.get(access)
        b.loc = access.location
        if cell is None:
            self.source.values[access] = self._emit_load(access, predicate)
        elif access.opcode is Opcode.LOAD:
            self._initial_loads.setdefault(cell, self._emit_load(access, predicate))
            self.source.values[access] = cell.value
        else:
            is_written = self.evaluate(access.predicate)
            cell.value = b.select(is_written, self.evaluate(access.stored_value), cell.value)
            cell.is_dirty = b.any_of(is_written, cell.is_dirty)

    def list_stores(self) -> dict[Op, set[Dimension]]:
        """Map the final store of each cell to the dimensions that its address depends on."""
        stores = {}
        for cell in self.cells:
            access = next(op for op in reversed(cell.accesses) if op.opcode is Opcode.STORE)
            pointer, domain = self.emit_pointer(access), {self.dimensions[loop] for loop in cell.loops}
            other_indices = {d.index for d in self.dimensions.values() if d not in domain}
            if any(self.graph.find_variables(op) & other_indices for op in pointer):
                raise UnsupportedNestError(Obstacle.DEPENDENCE)  # as `c[j] +=` for `j` from `k` to `k + 8`
            attribute = replace(access.access, in_bounds=access in self.proofs)
            stores[Op(Opcode.STORE, (cell.is_dirty, *pointer, cell.value), 0, attribute, access.location)] = (
                domain
            )
        return stores
