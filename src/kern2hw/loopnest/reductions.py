"""Classifies the dimensions of a nest as parallel, carried or reduced, and finds the integer sums."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from kern2hw.analysis.predicates import list_conjuncts
from kern2hw.analysis.range_analysis import get_extension_source
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.loopnest.expressions import ExpressionBuilder, Substitution, list_loads, walk_expressions
from kern2hw.loopnest.extraction import Extraction
from kern2hw.loopnest.fusion import fuse_dimensions
from kern2hw.loopnest.model import Dimension, Nest, Obstacle, Recurrence, UnsupportedNestError
from kern2hw.loopnest.strides import estimate_strides

_MAX_MASKED_OPERATIONS = 128


def mask_term(b: ExpressionBuilder, term: Op, condition: Op, boundary: Container[Op] = ()) -> Op:
    """Return `condition ? term : 0`, with the selects moved to the operands, which lanes share."""
    masked: dict[Op, Op] = {}

    def rank_factor(factor: Op) -> tuple[bool, bool, int]:
        variables = b.find_variables(factor)
        return not variables, not b.find_variables(condition) <= variables, len(variables)

    def mask_value(op: Op) -> Op:
        if op not in masked:
            targets: Sequence[Op] = ()
            if op.opcode is Opcode.MUL:
                targets = [min(op.operands, key=rank_factor)]
            elif op.opcode in (Opcode.ADD, Opcode.SUB):
                targets = op.operands if all(map(b.find_variables, op.operands)) else ()
            elif op.opcode is Opcode.SLICE or get_extension_source(op):
                targets = op.operands[:1]
            if targets and op not in boundary and len(masked) < _MAX_MASKED_OPERATIONS:
                masked[op] = op  # counts toward the limit during the recursion
                args = [mask_value(arg) if arg in targets else arg for arg in op.operands]
                masked[op] = b.emit_pure(op.opcode, args, op.width, op.attribute)
            else:
                masked[op] = b.select(condition, op, b.const(0, op.width))
        return masked[op]

    return term if term.constant == 0 else mask_value(term)


def _find_term(b: ExpressionBuilder, recurrence: Recurrence, phis: set[Op]) -> Op | None:
    """Return `term` such that the next value is `phi + term`, if it depends on none of `phis`."""
    phi = recurrence.phi
    terms = {phi: b.const(0, phi.width)}
    for op in walk_expressions([recurrence.next_value], [phi]):
        known = [arg for arg in op.operands if arg in terms]
        other_operands = [arg for arg in op.operands if arg not in terms]
        if not known or op.width < phi.width or any(b.find_variables(arg) & phis for arg in other_operands):
            continue
        b.loc = op.location
        if len(known) == 1 and (
            op.opcode is Opcode.ADD or (op.opcode is Opcode.SUB and op.operands[0] in terms)
        ):
            addend = b.slice(other_operands[0], 0, phi.width)
            terms[op] = b.binary(op.opcode, terms[known[0]], addend)
        elif op.opcode is Opcode.SELECT and other_operands == [op.condition]:
            if_true, if_false = terms[op.true_value], terms[op.false_value]
            terms[op] = b.binary(
                Opcode.ADD,
                mask_term(b, if_true, op.condition),
                mask_term(b, if_false, b.invert(op.condition)),
            )
            if (
                if_true.opcode is Opcode.ADD and if_true.operands[0] is if_false
            ):  # a guarded `+=` after others
                terms[op] = b.binary(Opcode.ADD, if_false, mask_term(b, if_true.operands[1], op.condition))
        elif (op.opcode is Opcode.SLICE and not op.low_bit) or get_extension_source(op) in terms:
            terms[op] = terms[known[0]]
    return terms.get(recurrence.next_value) if phi.width > 1 else None


def _merge_outer_loop(
    b: ExpressionBuilder, inner: Sequence[Recurrence], outer: Sequence[Recurrence]
) -> list[Recurrence] | None:
    """Return `inner` extended over the loop of `outer`, or None unless that loop only passes them on."""
    merged = []
    for recurrence in outer:
        value, conditions = recurrence.next_value, []
        while value.opcode is Opcode.SELECT and recurrence.phi in value.operands[1:]:
            is_negated = value.true_value is recurrence.phi
            conditions.append(b.invert(value.condition) if is_negated else value.condition)
            value = value.false_value if is_negated else value.true_value
        match = next((r for r in inner if r.result is value and r.init is recurrence.phi), None)
        if match is None:
            return None
        next_value = b.select(b.all_of(*conditions), match.next_value, match.phi)
        merged.append(replace(recurrence, phi=match.phi, next_value=next_value))
    return merged if len(merged) == len(inner) else None


class _Classifier:
    def __init__(self, extraction: Extraction) -> None:
        self.extraction, self.graph = extraction, extraction.graph
        self.dimensions = list(extraction.dimensions.values())
        self.stores, self.recurrences = extraction.list_stores(), extraction.recurrences
        self._substitute(extraction.initial_values)
        self._fuse_siblings()
        if not extraction.checked_loads:
            self._assume_common_guards()

    def _substitute(self, values: Mapping[Op, Op], *, keep_predicates: bool = False) -> None:
        """Replace `values` in the stores and the recurrences, and drop the recurrences that become dead."""
        substitution, live = Substitution(self.graph, values), dict[Recurrence, None]()
        for store in self.stores:
            predicate = store.predicate if keep_predicates else substitution[store.predicate]
            store.operands = (predicate, *(substitution[operand] for operand in store.operands[1:]))
        pending = [operand for store in self.stores for operand in store.operands]
        while pending:
            variables = self.graph.find_variables(pending.pop())
            for r in (r for r in self.recurrences if r not in live and variables & {r.phi, r.result}):
                live[r] = None
                r.init, r.next_value = substitution[r.init], substitution[r.next_value]
                pending += [r.init, r.next_value]
        self.recurrences = [r for r in self.recurrences if r in live]

    def _fuse_siblings(self) -> None:
        """Merge the innermost loops, if one body holds several."""
        loops = self.extraction.loops
        siblings = [d for d in self.dimensions if not any(loop in d.loop.body for loop in loops)]
        if len(siblings) == 1:
            return
        if any(not domain.isdisjoint(siblings) for domain in self.stores.values()):
            raise UnsupportedNestError(Obstacle.SIBLING_LOOPS)
        fused = siblings[0]
        for sibling in siblings[1:]:
            fused, self.recurrences = fuse_dimensions(self.graph, fused, sibling, self.recurrences)
        self.dimensions = [*(d for d in self.dimensions if d not in siblings), fused]
        self._substitute({})

    def _assume_common_guards(self) -> None:
        """Simplify all values under the conditions that every store requires."""
        b, sequential = self.graph, {r.dimension for r in self.recurrences}
        parallel_indices = {d.index for d in self.dimensions if d not in sequential}
        common = set.intersection(*(set(list_conjuncts(store.predicate)) for store in self.stores))
        guards = [c for c in common if b.find_variables(c) <= parallel_indices]
        values = {c.operands[0]: b.false for c in guards if c.opcode is Opcode.NOT}
        self._substitute(values | dict.fromkeys(guards, b.true), keep_predicates=True)

    def _depends_only_on(self, roots: Sequence[Op], variables: set[Op]) -> bool:
        return all(self.graph.find_variables(root) <= variables for root in roots)

    def _classify(self, reduction: list[Dimension], carried: Dimension | None) -> Nest | None:
        b, extraction = self.graph, self.extraction
        accumulators: list[Recurrence] | None = []
        for dimension in reversed(reduction):
            recurrences = [replace(r) for r in self.recurrences if r.dimension is dimension]
            accumulators = _merge_outer_loop(b, accumulators, recurrences) if accumulators else recurrences
            if accumulators is None:
                return None
        assert accumulators is not None
        band = [d for d in self.dimensions if d not in reduction]
        if any(not domain.isdisjoint(reduction) for domain in self.stores.values()) or band in (
            [],
            [carried],
        ):
            return None

        phis, values = {accumulator.phi for accumulator in accumulators}, dict[Op, Op]()
        for accumulator in accumulators:
            if term := _find_term(b, accumulator, phis):
                is_read_by_others = any(
                    accumulator.phi in b.find_variables(r.next_value)
                    for r in accumulators
                    if r is not accumulator
                )
                if not is_read_by_others:
                    init = Substitution(b, values)[
                        accumulator.init
                    ]  # it may read the result of a sibling loop
                    values[accumulator.result] = b.binary(Opcode.ADD, accumulator.result, init)
                    accumulator.term, accumulator.init = term, b.const(0, term.width)
        states = [replace(r) for r in self.recurrences if r.dimension is carried]
        output = Substitution(b, values)
        for state in states:
            state.next_value = output.values[state.result] = output[state.next_value]
        stores = []
        for store, domain in self.stores.items():
            predicate, *operands = (output[operand] for operand in store.operands)
            is_last = [
                b.binary(Opcode.EQ, d.index, b.binary(Opcode.ADD, d.count, -1))
                for d in band
                if d not in domain
            ]
            stores.append(
                Op(Opcode.STORE, (b.all_of(predicate, *is_last), *operands), 0, store.access, store.location)
            )
        strides = [estimate_strides(b, store.byte_offset) for store in stores]
        band.sort(key=lambda d: (d is not carried, -min(s.get(d.index) or float("inf") for s in strides)))
        nest = Nest(
            b, extraction.loops[0].location, self.dimensions, stores, extraction.conditions,
            extraction.preconditions, band, reduction, accumulators, carried, states,
        )  # fmt: skip

        band_indices = {d.index for d in band}
        results = {r.result for r in accumulators}
        is_valid = (
            self._depends_only_on(nest.reduction_roots, phis | {d.index for d in self.dimensions})
            and self._depends_only_on([r.init for r in (*accumulators, *states)], band_indices)
            and self._depends_only_on(nest.output_roots, band_indices | results | {r.phi for r in states})
        )
        return nest if is_valid else None

    def _check_loads(self, nest: Nest) -> None:
        """Require each load that may fault to run exactly where the source runs it."""
        staged = list_loads([*nest.reduction_roots, *(r.init for r in nest.accumulators)])
        output_loads = list_loads(nest.output_roots)
        checked = {load for load in output_loads if not load.access.in_bounds}
        if (
            not all(load.access.in_bounds for load in staged)
            or len(checked) != len(set(self.extraction.checked_loads))
            or (checked and nest.carried)
        ):
            raise UnsupportedNestError(Obstacle.INDIRECT_ACCESS)

    def build_nest(self) -> Nest:
        sequential = [d for d in self.dimensions if any(r.dimension is d for r in self.recurrences)]
        for split in range(min(len(sequential), 1) + 1):
            if nest := self._classify(sequential[split:], sequential[0] if split else None):
                self._check_loads(nest)
                return nest
        is_fused = len(self.dimensions) < len(self.extraction.loops)
        raise UnsupportedNestError(Obstacle.SIBLING_LOOPS if is_fused else Obstacle.RECURRENCE)


def classify_dimensions(extraction: Extraction) -> Nest:
    """Return the normal form of `extraction`, with the longest reduction. Raise `UnsupportedNestError`."""
    return _Classifier(extraction).build_nest()
