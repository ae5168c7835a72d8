"""Recognizes dynamic programming nests whose rows can overlap: they update one row, or fill a table."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kern2hw.analysis.affine import BITS
from kern2hw.analysis.dataflow import find_dependents, find_free_values, find_reachable
from kern2hw.analysis.dependence_vectors import Dependence, find_dependences
from kern2hw.analysis.fault_checks import find_source_conditions
from kern2hw.analysis.induction import find_induction_variables
from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.analysis.polynomial import Polynomial
from kern2hw.analysis.preconditions import Preconditions
from kern2hw.analysis.range_analysis import get_type_bounds
from kern2hw.ir.attributes import LoopKind, MemoryObject
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.scalar.min_max import match_min_max

_IDENTITIES = {Opcode.ADD: 0, Opcode.XOR: 0, Opcode.OR: 0, Opcode.AND: -1}
_PLAIN_EFFECTS = (Opcode.LOAD, Opcode.STORE, Opcode.FAULT, Opcode.LOOP)


@dataclass(frozen=True)
class Reduction:
    """An inner phi that `update` combines with `operand`. It can start from `identity` and merge later."""

    phi: Op
    update: Op
    operand: Op
    identity: int


class Forwarding(NamedTuple):
    """A load reads what `store` wrote in the previous row, `column_distance` (0 or 1) columns earlier."""

    store: Op
    column_distance: int


def _match_reduction(phi: Op, update: Op) -> Reduction | None:
    operands = update.operands[-2:]
    if phi not in operands or len(set(operands)) != 2:
        return None
    operand = operands[operands[0] is phi]
    if operator := match_min_max(update):
        bounds = get_type_bounds(phi.width, is_signed=operator.ordering is Opcode.SLT)
        return Reduction(phi, update, operand, bounds[not operator.is_maximum])
    if update.opcode is Opcode.SELECT:  # such as the position of a maximum
        return Reduction(phi, update, operand, 0)
    return (
        Reduction(phi, update, operand, _IDENTITIES[update.opcode]) if update.opcode in _IDENTITIES else None
    )


class RowNest:
    """An `outer` loop around one `inner` loop.

    Its late values are those that need the end of an earlier row. The others can be computed ahead.
    """

    def __init__(self, outer: Loop, inner: Loop) -> None:
        self.outer, self.inner = outer, inner
        self.outer_values = {*outer.body, *outer.phis}
        trailing_ops = outer.body[outer.body.index(inner) + 1 :]
        users: dict[Op, list[Op]] = defaultdict(list)
        for op in outer.body:
            for operand in op.operands if op is not inner else ():
                users[operand].append(op)
        for phi, next_value in zip(outer.phis, outer.next_values, strict=True):
            users[next_value].append(phi)
        self.late_values = find_reachable(
            users, [inner, *(op for op in trailing_ops if op.opcode in EFFECTS)]
        )
        self.early_ops = [op for op in outer.body if op not in self.late_values]
        self.late_ops = [op for op in outer.body if op in self.late_values and op is not inner]
        variables = find_induction_variables(inner).values()
        self.counters = {v.phi for v in variables if v.init not in self.outer_values and not v.step.terms}
        self.row_accesses: dict[MemoryObject, list[Op]] = {}
        self.forwarded_loads: dict[Op, Forwarding] = {}
        self.table_accesses: set[Op] = set()  # after forwarding, rows do not depend on each other's
        self.preconditions: Preconditions = ()

    @cached_property
    def reductions(self) -> dict[Op, Reduction] | None:
        """By phi, for each inner phi with a late initial value. None if one is not a reduction."""
        inner, reductions = self.inner, dict[Op, Reduction]()
        for phi, init, update in zip(inner.phis, inner.inits, inner.next_values, strict=True):
            if init in self.late_values:
                if not (reduction := _match_reduction(phi, update)):
                    return None
                reductions[phi] = reduction
        updates = {reduction.update for reduction in reductions.values()}
        extremes = {op.condition: op for op in updates if match_min_max(op)}
        for reduction in (r for r in reductions.values() if r.update.opcode is Opcode.SELECT):
            extreme = extremes.get(reduction.update.condition)
            keeps_if_true = reduction.update.true_value is reduction.phi
            if not extreme or keeps_if_true != (extreme.true_value in reductions):
                return None
        users = find_dependents(inner.body, reductions) - reductions.keys()
        effects = (op for op in inner.body if op.opcode in EFFECTS)
        other_uses = [
            *(reduction.operand for reduction in reductions.values()),
            *(
                value
                for phi, value in zip(inner.phis, inner.next_values, strict=True)
                if phi not in reductions
            ),
            *(value for value in inner.outputs if value not in updates),
            *(value for op in effects for value in op.operands),
        ]
        return reductions if (users | reductions.keys()).isdisjoint(other_uses) else None

    def has_separable_values(self) -> bool:
        """Return whether a row can start before the previous one ends, as far as its values go."""
        inner, position = self.inner, self.outer.body.index(self.inner)
        inputs = [*find_free_values(inner.body, inner.end_values), *self.outer.body[:position]]
        late_inputs = self.late_values.intersection(inputs)
        return (
            self.outer_values.isdisjoint([inner.predicate, inner.trip_count])
            and self._depends_on_column_only(inner.continue_condition)
            and self.outer.continue_condition not in self.late_values
            and not any(op.opcode in EFFECTS for op in late_inputs)
            and late_inputs.isdisjoint(find_free_values(inner.body, inner.end_values))
            and self.reductions is not None
        )

    def _is_row(self, accesses: list[Op]) -> bool:
        """Return whether `accesses` address one cell, which is the same in every row."""
        is_one_cell = len({(op.byte_offset, get_access_bytes(op)) for op in accesses}) == 1
        return is_one_cell and self._depends_on_column_only(accesses[0].byte_offset)

    def _depends_on_column_only(self, value: Op) -> bool:
        inputs = find_reachable({op: op.operands for op in self.inner.body}, [value])
        variables = (inputs & set(self.inner.phis)) - self.counters
        return (
            not variables
            and inputs.isdisjoint(self.outer_values)
            and not any(op.opcode in EFFECTS for op in inputs & set(self.inner.body))
        )

    def _sweeps_row(self, target: MemoryObject, nest: LoopNestAnalysis) -> bool:
        """Return whether each column reads the next cell, so that the index faults before it wraps around."""
        load, index = self.row_accesses[target][0], nest.body_scopes[self.inner].levels[-1].index
        offset, depth = nest.get_access_function(load).offset, len(nest.scopes[self.outer].levels)
        stride = offset.polynomial.get_coefficient(index).constant
        return (
            load.opcode is Opcode.LOAD
            and load.predicate.constant == 1
            and not load.access.is_speculative
            and offset.bits >= BITS
            and abs(stride or 0) == get_access_bytes(load)
            and all(symbol is index or symbol.depth <= depth for symbol in offset.polynomial.symbols)
        )

    def list_offset_ops(self, access: Op) -> list[Op]:
        inputs = find_reachable({op: op.operands for op in self.inner.body}, [access.byte_offset])
        return [op for op in self.inner.body if op in inputs]

    def _match_forwarding(self, nest: LoopNestAnalysis, dependence: Dependence) -> Forwarding | None:
        """Return `dependence` as a forwarding, if its sink always reads exactly what its source wrote."""
        (store, load, distances), (row, column) = dependence, nest.body_scopes[self.inner].levels[-2:]
        distance, size = distances[-1].low, get_access_bytes(store)
        if (
            (store.opcode, load.opcode) != (Opcode.STORE, Opcode.LOAD)
            or distances[-2:] not in (((1, 1), (0, 0)), ((1, 1), (1, 1)))
            or (load.target, get_access_bytes(load), store.write_mask) != (store.target, size, None)
            or find_source_conditions(store, self.inner.body)
            or any(op.opcode in EFFECTS for op in self.list_offset_ops(load))
        ):
            return None
        written, read = (nest.get_access_function(op).offset.polynomial for op in (store, load))
        shifts = {row.index: 1, column.index: distance}
        symbols = [*(symbol for symbol in read.symbols if symbol not in shifts), *column.origin.symbols]
        shifted = read.substitute(lambda symbol: Polynomial.from_value(symbol) + shifts.get(symbol, 0))
        is_invariant = all(symbol.depth < row.index.depth for symbol in symbols)
        return Forwarding(store, distance) if is_invariant and shifted == written else None

    def has_forward_dependences(self, nest: LoopNestAnalysis) -> bool:
        """Return whether a row depends on earlier ones only through `row_accesses` and `forwarded_loads`.

        This sets those, and the other results of the dependence test.
        """
        accesses: dict[MemoryObject, list[Op]] = defaultdict(list)
        for op in (op for op in self.inner.body if op.opcode in MEMORY):
            accesses[op.target].append(op)
        written = {
            t: sites for t, sites in accesses.items() if any(op.opcode is Opcode.STORE for op in sites)
        }
        self.row_accesses = {target: sites for target, sites in written.items() if self._is_row(sites)}
        self.table_accesses = {op for sites in written.values() if not self._is_row(sites) for op in sites}
        depth, columns = len(nest.scopes[self.outer].levels), set(self.inner.body)
        dependences, self.preconditions = find_dependences(nest, self.outer)
        source_counts = Counter(sink for source, sink, _ in dependences if source in columns)
        for dependence in dependences:
            source, sink, distances = dependence
            is_carried = distances[depth].high > 0
            if source not in columns or sink not in columns:
                if is_carried and source not in self.early_ops and sink not in self.late_ops:
                    return False
            elif source.target is sink.target and source.target in self.row_accesses:
                revisits_cell = not is_carried and distances[depth + 1].high > 0
                if revisits_cell and not self._sweeps_row(source.target, nest):
                    return False
            elif source_counts[sink] == 1 and (forwarding := self._match_forwarding(nest, dependence)):
                self.forwarded_loads[sink] = forwarding
            elif is_carried or source.target in self.row_accesses or sink.target in self.row_accesses:
                return False
        is_overwritten = any(source in self.forwarded_loads for source, _, _ in dependences)
        return bool(self.row_accesses or self.forwarded_loads) and not is_overwritten


def match_row_nest(outer: Loop) -> RowNest | None:
    """Return the nest if its shape allows overlapping rows. Its dependences remain to be checked."""
    loops = [op for op in walk_ops([outer]) if isinstance(op, Loop)]
    infos = [loop.info for loop in loops]
    is_plain = all(
        op.opcode in _PLAIN_EFFECTS and not (op.opcode in MEMORY and op.access.volatile)
        for op in walk_ops(outer.body)
        if op.opcode in EFFECTS
    )
    if len(loops) != 2 or not is_plain:
        return None
    if any(i.kind is not LoopKind.SOURCE or i.ii or i.max_concurrency or not i.pipelined for i in infos):
        return None
    nest = RowNest(outer, loops[1])
    return nest if nest.has_separable_values() else None
