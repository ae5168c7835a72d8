"""Loop nests in polynomial terms: an index and bounds for each loop, and the offset of each access."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from kern2hw.analysis.affine import AffineAnalysis, AffineForm, make_symbol
from kern2hw.analysis.induction import Increment, find_induction_variables, find_variant_values
from kern2hw.analysis.polynomial import ONE, ZERO, Polynomial, Symbol, SymbolKind
from kern2hw.analysis.preconditions import Preconditions, merge_preconditions
from kern2hw.analysis.predicates import list_conditions, list_conjuncts, match_comparison
from kern2hw.analysis.range_analysis import RangeAnalysis, get_phi_facts
from kern2hw.analysis.trip_count import ExitTest, find_exit_test
from kern2hw.ir.attributes import IdKind, LaunchField, LaunchFieldName, LoopKind, Space, WorkItemId
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import ID_BITS, Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import EVALUABLE, make_mask
from kern2hw.ir.traits import get_access_bytes

_MAX_ITERATIONS = 1 << 64  # no loop runs longer
_MAX_CONDITIONS = 8  # that are read from one predicate


class IterationBound(NamedTuple):
    """Iteration `k`, counted from 0, runs only if `step * k <= span`. `step` is positive.

    If `is_exact`, a loop that is entered has `span // step + 1` iterations.
    """

    step: Polynomial
    span: Polynomial
    is_exact: bool
    preconditions: Preconditions = ()


@dataclass(eq=False)
class Level:
    """A loop, or before NDRange lowering a work-item ID. `index` is `origin` plus the iteration number.

    If the loop has a counter that moves by 1, the index is that counter, negated if it counts down.
    """

    source: Loop | WorkItemId
    index: Symbol
    origin: Polynomial
    bounds: list[IterationBound]
    max_iteration: int

    @property
    def is_parallel(self) -> bool:
        return not isinstance(self.source, Loop) or self.source.info.kind is not LoopKind.SOURCE

    @property
    def inequalities(self) -> list[Polynomial]:
        iteration = Polynomial.from_value(self.index) - self.origin
        return [iteration, *(bound.span - bound.step * iteration for bound in self.bounds)]


@dataclass(eq=False)
class Scope:
    """Code within `levels`, outermost first. `affine` is valid there if `preconditions` hold."""

    levels: tuple[Level, ...]
    affine: AffineAnalysis
    preconditions: Preconditions = ()

    def add_inequalities(self, inequalities: list[Polynomial], preconditions: Preconditions) -> Scope:
        affine = self.affine.copy_with_facts(self.affine.facts.add_inequalities(inequalities))
        return Scope(self.levels, affine, merge_preconditions(self.preconditions, preconditions))

    def add_predicate(self, predicate: Op) -> Scope:
        """Return the scope of code that runs only if `predicate` is true."""
        scope = self
        for comparison in [c for op in list_conditions(predicate) if (c := match_comparison(op))][
            :_MAX_CONDITIONS
        ]:
            opcode, *operands, is_negated = comparison
            is_signed = opcode is not Opcode.ULT
            left, right = (scope.affine.compute_exact_value(op, is_signed=is_signed) for op in operands)
            if left is None or right is None:
                continue
            if not is_signed and any(
                v.preconditions and not v.polynomial.is_launch_invariant for v in (left, right)
            ):
                continue  # a range check such as `i - 1u < n` is meant to wrap around
            gap = right.polynomial - left.polynomial
            if opcode is not Opcode.EQ:
                inequalities = [-gap if is_negated else gap - 1]
            elif is_negated:
                inequalities = [
                    g - 1 for g in (gap, -gap) if scope.affine.facts.prove_nonnegative(g) is not None
                ]
            else:
                inequalities = [gap, -gap]
            if inequalities:
                scope = scope.add_inequalities(inequalities, left.preconditions + right.preconditions)
        return scope


@dataclass(eq=False)
class AccessFunction:
    """An access within `scope` covers `size` bytes from `offset`, if `predicate` is true."""

    offset: AffineForm
    size: int
    scope: Scope
    predicate: Op | None

    @cached_property
    def guarded_scope(self) -> Scope:
        return self.scope.add_predicate(self.predicate) if self.predicate else self.scope

    @property
    def preconditions(self) -> Preconditions:
        return merge_preconditions(self.scope.preconditions, self.offset.preconditions)


class LoopNestAnalysis:
    """The scopes of a kernel before address lowering. Results have preconditions only with `assume`.

    Work-item IDs are the outermost levels, highest dimension first: the global IDs that the kernel reads, or
    its group IDs and then its local IDs if it can tell groups apart.
    """

    def __init__(self, kernel: Kernel, *, assume: bool = False, assumes_whole_steps: bool = False) -> None:
        """`assumes_whole_steps` allows the precondition that `n` is even in `for (i = 0; i < n; i += 2)`."""
        self._assumes_whole_steps = assumes_whole_steps
        self.kernel, self.assume, self.ranges = kernel, assume, RangeAnalysis(kernel.body)
        self.scopes: dict[Op, Scope] = {}  # around each effect
        self.body_scopes: dict[Loop, Scope] = {}
        self._depths: dict[Op, int] = {}  # of the values that are not launch invariants
        self._symbols: dict[object, Polynomial] = {}
        self._counters: dict[Op, AffineForm] = {}
        self._id_depths: dict[WorkItemId, int] = {}
        affine = AffineAnalysis(get_symbol=self._get_symbol, definitions=self._counters, assume=assume)
        self.top_scope = self._enter_work_items(Scope((), affine))
        self._analyze_body(kernel.body, self.top_scope)

    def get_access_function(self, access: Op) -> AccessFunction:
        scope = self.scopes[access]
        return AccessFunction(
            scope.affine[access.byte_offset], get_access_bytes(access), scope, access.predicate
        )

    def get_level(self, loop: Loop) -> Level:
        return self.body_scopes[loop].levels[-1]

    def _get_depth(self, op: Op) -> int:
        """Return the number of levels on which `op` depends, or -1 for a launch invariant."""
        return self._id_depths[op.work_item_id] if op.opcode is Opcode.WORK_ITEM else self._depths.get(op, -1)

    def _get_symbol(self, op: Op) -> Polynomial:
        key = (op.attribute, op.width) if op.opcode in (Opcode.LAUNCH, Opcode.WORK_ITEM) else op
        if key not in self._symbols:
            depth = self._get_depth(op)
            symbol = make_symbol(
                op, self.ranges, SymbolKind.LAUNCH if depth < 0 else SymbolKind.VALUE, max(depth, 0)
            )
            if op.opcode is Opcode.LAUNCH:
                name, position = op.launch_field
                symbol.name = (
                    self.kernel.parameters[position].name
                    if name == LaunchFieldName.ARGUMENT
                    else f"{name}({position})"
                )
            self._symbols[key] = Polynomial.from_value(symbol)
        return self._symbols[key]

    def get_launch_value(self, name: LaunchFieldName, position: int, width: int = ID_BITS) -> Polynomial:
        """Return the `LaunchField` of this `name` and `position`, read as `width` bits."""
        if name == LaunchFieldName.LOCAL_SIZE and (size := self.kernel.attributes.reqd_work_group_size):
            return Polynomial.from_value(size[position])
        return self._get_symbol(Op(Opcode.LAUNCH, (), width, LaunchField(name, position)))

    def _enter_work_items(self, scope: Scope) -> Scope:
        ops = list(walk_ops(self.kernel.body))
        ids = {
            arg.work_item_id for op in ops for arg in get_all_operands(op) if arg.opcode is Opcode.WORK_ITEM
        }
        has_groups = any(kind is not IdKind.GLOBAL for kind, _ in ids) or any(
            op.opcode is Opcode.BARRIER or (op.opcode in MEMORY and op.access.space is Space.LOCAL)
            for op in ops
        )
        dimensions = sorted({dimension for _, dimension in ids}, reverse=True)
        sizes = {
            IdKind.GLOBAL: LaunchFieldName.GLOBAL_SIZE,
            IdKind.GROUP: LaunchFieldName.NUM_GROUPS,
            IdKind.LOCAL: LaunchFieldName.LOCAL_SIZE,
        }
        for kind in (IdKind.GROUP, IdKind.LOCAL) if has_groups else (IdKind.GLOBAL,):
            for dimension in dimensions:
                origin = (
                    self.get_launch_value(LaunchFieldName.GLOBAL_OFFSET, dimension)
                    if kind is IdKind.GLOBAL
                    else ZERO
                )
                span = self.get_launch_value(sizes[kind], dimension) - 1
                high = min((origin + span).compute_bounds()[1], make_mask(ID_BITS) - 1)
                depth = self._id_depths[source := WorkItemId(kind, dimension)] = len(scope.levels) + 1
                index = Symbol(SymbolKind.INDEX, depth, 0, high, name=f"{kind}({dimension})")
                self._symbols[source, ID_BITS] = Polynomial.from_value(index)
                scope = _enter_level(
                    scope, Level(source, index, origin, [IterationBound(ONE, span, True)], high), ()
                )
        for dimension in dimensions if has_groups else ():
            group, local, source = (
                WorkItemId(k, dimension) for k in (IdKind.GROUP, IdKind.LOCAL, IdKind.GLOBAL)
            )
            global_id = (
                self.get_launch_value(LaunchFieldName.GLOBAL_OFFSET, dimension)
                + self.get_launch_value(LaunchFieldName.LOCAL_SIZE, dimension) * self._symbols[group, ID_BITS]
                + self._symbols[local, ID_BITS]
            )
            self._symbols[source, ID_BITS], self._id_depths[source] = global_id, self._id_depths[local]
            scope = scope.add_inequalities([-global_id + make_mask(ID_BITS) - 1], ())
        return scope

    def _analyze_body(self, body: Sequence[Op], scope: Scope) -> None:
        for op in body:
            if op.opcode in EFFECTS:
                self.scopes[op], self._depths[op] = scope, len(scope.levels)
                if isinstance(op, Loop):
                    self.body_scopes[op] = self._enter_loop(op, scope.add_predicate(op.predicate))
                    self._analyze_body(op.body, self.body_scopes[op])
            else:
                self._assign_depth(op)

    def _assign_depth(self, op: Op) -> None:
        self._depths[op] = max([-1 if op.opcode in EVALUABLE else 0, *map(self._get_depth, op.operands)])

    def _enter_loop(self, loop: Loop, scope: Scope) -> Scope:
        depth, affine, variant = len(scope.levels) + 1, scope.affine, find_variant_values(loop)
        self._depths.update(dict.fromkeys(loop.phis, depth))
        for op in loop.body:
            if op not in variant:  # a step or a limit may be among these
                self._assign_depth(op)
        variables = {
            variable.phi: (
                affine[variable.init],
                _get_increment_form(affine, variable.step, variable.phi.width),
            )
            for variable in find_induction_variables(loop, variant).values()
            if not ((info := get_phi_facts(variable.phi)) and info.is_predefined)  # its range says more
        }
        bounds = self._compute_bounds(loop, affine, variant)

        origin, name = ZERO, f"iteration({depth})"
        for phi, (init, step) in variables.items():
            if step.polynomial.constant in (1, -1):
                origin, name = init.polynomial * step.polynomial, "-" * (step.polynomial != ONE) + phi.name
                break
        low, high = origin.compute_bounds()
        last_iterations = [_MAX_ITERATIONS]
        for bound in bounds:
            last_iterations.append(bound.span.compute_bounds()[1] // (bound.step.constant or 1))
        if loop.trip_count:
            last_iterations.append(self.ranges.get_bounds(loop.trip_count, is_signed=False).high - 1)
        high = min(
            [high + min(last_iterations), *((origin + bound.span).compute_bounds()[1] for bound in bounds)]
        )
        index = Symbol(SymbolKind.INDEX, depth, low, max(high, low), name=name)

        iteration = Polynomial.from_value(index) - origin
        for phi, (init, step) in variables.items():
            self._counters[phi] = _add_forms(init, step._replace(polynomial=step.polynomial * iteration))
        preconditions = merge_preconditions(*(bound.preconditions for bound in bounds))
        scope = _enter_level(scope, Level(loop, index, origin, bounds, min(last_iterations)), preconditions)
        if self._assumes_whole_steps and len(bounds) == 1 and (flag := self._get_whole_steps_flag(loop)):
            (step_size, span, *_) = bounds[0]
            scope = scope.add_inequalities([span - step_size * iteration - (step_size - 1) * flag], ())
        return scope

    def _get_whole_steps_flag(self, loop: Loop) -> Polynomial | None:
        """Return a launch value that is 1 if the counter of `loop` ends exactly at its limit, or else 0."""
        test = None if loop.trip_count else find_exit_test(loop, loop.continue_condition)
        if not test or test.direction != 1 or test.is_inclusive or test.offset != test.variable.step:
            return None
        (step, terms), init = test.variable.step, test.variable.init
        if terms or step < 2 or step.bit_count() > 1 or max(map(self._get_depth, (init, test.limit))) >= 0:
            return None
        b, bits = Builder(), step.bit_length() - 1
        is_whole = b.binary(Opcode.EQ, b.slice(init, 0, bits), b.slice(test.limit, 0, bits))
        return None if is_whole.constant is not None else self._get_symbol(is_whole)

    def _compute_bounds(self, loop: Loop, affine: AffineAnalysis, variant: set[Op]) -> list[IterationBound]:
        if loop.trip_count:
            bounds = [_bound_trip_count(affine, loop.trip_count)]
        else:
            tests = {c: find_exit_test(loop, c, variant) for c in list_conjuncts(loop.continue_condition)}
            bounds = [
                _bound_exit_test(affine, t, c is loop.continue_condition) for c, t in tests.items() if t
            ]
        return [bound for bound in bounds if bound]


def _enter_level(scope: Scope, level: Level, preconditions: Preconditions) -> Scope:
    return replace(scope.add_inequalities(level.inequalities, preconditions), levels=(*scope.levels, level))


def _add_forms(a: AffineForm, b: AffineForm) -> AffineForm:
    preconditions = merge_preconditions(a.preconditions, b.preconditions)
    return AffineForm(a.polynomial + b.polynomial, min(a.bits, b.bits), a.no_wrap + b.no_wrap, preconditions)


def _get_increment_form(affine: AffineAnalysis, increment: Increment, width: int) -> AffineForm:
    total = AffineForm(Polynomial.from_value(increment.constant), width)
    for value, sign in increment.terms:
        total = _add_forms(total, affine[value]._replace(polynomial=affine[value].polynomial * sign))
    return total


def _bound_trip_count(affine: AffineAnalysis, count: Op) -> IterationBound | None:
    step = 1
    while count.opcode is Opcode.LSHR and count.operands[1].constant is not None:
        count, step = count.operands[0], step << min(count.operands[1].value, count.width)
    exact = affine.compute_exact_value(count, is_signed=False)
    return IterationBound(ONE * step, exact.polynomial - step, True, exact.preconditions) if exact else None


def _bound_exit_test(affine: AffineAnalysis, test: ExitTest, is_exact: bool) -> IterationBound | None:
    """Return the bound that `test` gives if its counter does not wrap around past the limit."""
    step_form = _get_increment_form(affine, test.variable.step, test.width)
    first_form = _add_forms(affine[test.variable.init], _get_increment_form(affine, test.offset, test.width))
    step = affine.compute_exact_form(step_form, test.width, is_signed=True)
    limit = affine.compute_exact_value(test.limit, is_signed=test.is_limit_signed)
    if step is None or limit is None:
        return None
    direction = test.direction or (1 if step.polynomial.constant_term > 0 else -1)
    magnitude = step.polynomial * direction
    margins = [limit.polynomial - test.limit_bounds[0], -limit.polynomial + test.limit_bounds[1]]
    if test.direction:
        if_advancing = affine.copy_with_facts(affine.facts.add_inequalities([magnitude - 1]))  # proven below
        exact = if_advancing.compute_exact_form(first_form, test.width, is_signed=test.is_signed)
        if exact is None:
            return None
        overshoot = magnitude - 1 + test.is_inclusive
        span = (limit.polynomial - exact.polynomial) * direction + overshoot
        margins[direction > 0] -= overshoot
    else:
        distance = first_form._replace(polynomial=(limit.polynomial - first_form.polynomial) * direction)
        exact = affine.compute_exact_form(distance, test.width, is_signed=False)
        if exact is None or not magnitude.constant or divmod(exact.polynomial, magnitude)[1].terms:
            return None
        span = exact.polynomial
    proof = affine.facts.prove_nonnegative(magnitude - 1, span, *margins, assume=affine.assume)
    if proof is None:
        return None
    preconditions = merge_preconditions(step.preconditions, exact.preconditions, limit.preconditions, proof)
    return IterationBound(magnitude, span, is_exact, preconditions)
