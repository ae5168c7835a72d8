"""Affine forms, loop bounds and dependences of random nests, against the accesses that really execute."""

import random
from collections import defaultdict
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import pytest
from support.loop_nests import (
    evaluate_polynomial,
    make_leaves,
    make_nest,
    meets_preconditions,
    translate_body,
)
from support.tracing_interpreter import Interpreter, IterationLimitError

from kern2hw.analysis.dependence import (
    annotate_access_patterns,
    compute_dependence_distance,
    may_overlap_in_iteration,
)
from kern2hw.analysis.dependence_vectors import find_dependences
from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.analysis.polynomial import Polynomial
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.semantics import make_mask
from kern2hw.ir.traits import get_access_bytes
from kern2hw.options import Options
from kern2hw.passes.context import Context
from kern2hw.passes.pipeline import prepare_kernel

SEEDS = [*range(24), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(24, 1000))]
MAX_ITERATIONS = 60  # in one run; the accesses up to then are checked


class Event(NamedTuple):
    access: Op
    levels: tuple
    indices: tuple


def make_kernel(rng, seed):
    """Return the front end's IR, or for an odd seed the IR with trip counts and bounds checks."""
    kernel = translate_body(make_nest(rng))
    return prepare_kernel(kernel, Context(Options())) if seed % 2 else kernel


def run_work_item(kernel, leaves, on_access):
    interpreter = Interpreter(leaves, lambda op: on_access(op, interpreter), MAX_ITERATIONS)
    with suppress(IterationLimitError):
        interpreter.run_body(kernel.body)


def find_conflicts(nest, launches):
    """Return the pairs of events, in execution order, that access one byte with at least one write."""
    events_by_byte = defaultdict(list)

    def record_access(op, interpreter):
        levels = nest.scopes[op].levels
        indices = [evaluate_polynomial(Polynomial.from_value(x.index), levels, interpreter) for x in levels]
        for byte in range(0, get_access_bytes(op), 2):
            address = (interpreter[op.byte_offset] + byte) & make_mask(64)
            events_by_byte[op.target, address].append(Event(op, levels, tuple(indices)))

    for leaves in launches:
        run_work_item(nest.kernel, leaves, record_access)
    return {
        (source, sink)
        for events in events_by_byte.values()
        for position, sink in enumerate(events)
        for source in events[:position]
        if Opcode.STORE in (source.access.opcode, sink.access.opcode)
    }


def compute_distances(source, sink):
    common = zip(source.levels, sink.levels, source.indices, sink.indices, strict=False)
    return tuple(second - first for a, b, first, second in common if a is b)


def check_dependences(result, conflicts):
    actual = {(source.access, sink.access, compute_distances(source, sink)) for source, sink in conflicts}
    for source, sink, distances in actual:
        assert any(
            (source, sink) == dependence[:2]
            and all(low <= d <= high for d, (low, high) in zip(distances, dependence.distances, strict=True))
            for dependence in result.dependences
        ), (source, sink, distances)


@pytest.mark.parametrize("seed", SEEDS)
def test_forms_and_facts_hold_at_each_access(seed):
    rng = random.Random(seed)
    kernel = make_kernel(rng, seed)
    for assume, _ in product((False, True), range(3)):
        nest, leaves, functions = LoopNestAnalysis(kernel, assume=assume), make_leaves(rng), {}

        def check_access(op, interpreter, nest=nest, leaves=leaves, functions=functions):
            if op not in functions:
                function = nest.get_access_function(op)
                preconditions = function.preconditions + function.guarded_scope.preconditions
                assert nest.assume or not preconditions
                functions[op] = function if meets_preconditions(preconditions, leaves) else None
            if not (function := functions[op]):
                return

            def evaluate(polynomial):
                return evaluate_polynomial(polynomial, function.scope.levels, interpreter)

            form = function.offset
            bits = 64 if all(evaluate(check) >= 0 for check in form.no_wrap) else form.bits
            assert (evaluate(form.polynomial) - interpreter[op.byte_offset]) & make_mask(bits) == 0
            assert all(evaluate(fact) >= 0 for fact in function.guarded_scope.affine.facts.inequalities)
            for symbol in form.polynomial.symbols + [level.index for level in function.scope.levels]:
                assert symbol.low <= evaluate(Polynomial.from_value(symbol)) <= symbol.high

        run_work_item(kernel, leaves, check_access)


@pytest.mark.parametrize("seed", SEEDS)
def test_vectors_cover_each_conflict(seed):
    rng = random.Random(seed)
    kernel = make_kernel(rng, seed)
    for assume in (False, True):
        result = find_dependences(nest := LoopNestAnalysis(kernel, assume=assume))
        assert assume or not result.preconditions
        for leaves in (make_leaves(rng) for _ in range(4)):
            if meets_preconditions(result.preconditions, leaves):
                check_dependences(result, find_conflicts(nest, [leaves]))


@pytest.mark.parametrize("seed", SEEDS)
def test_scheduler_distances_cover_each_conflict(seed):
    rng = random.Random(seed)
    kernel = annotate_access_patterns(make_kernel(rng, seed))
    nest, actual = LoopNestAnalysis(kernel), set()
    for source, sink in (pair for _ in range(5) for pair in find_conflicts(nest, [make_leaves(rng)])):
        for level, distance in zip(source.levels, compute_distances(source, sink), strict=False):
            actual.add((source.access, sink.access, level.source.info, distance))
            if distance:
                break
    for source, sink, loop, distance in actual:
        if distance:
            assert (compute_dependence_distance(source, sink, loop) or distance + 1) <= distance
        else:
            assert may_overlap_in_iteration(source, sink, loop)


def list_work_items(rng, leaves, *, by_group):
    """Return the leaves of each work-item of a random two-dimensional launch, in the order of its levels."""
    offsets, local_sizes, group_counts = ([rng.randrange(1, 3) for _ in range(2)] for _ in range(3))
    for d in range(2):
        leaves["global_offset", d], leaves["global_size", d] = (
            offsets[d] - 1,
            local_sizes[d] * group_counts[d],
        )
        leaves["local_size", d], leaves["num_groups", d] = local_sizes[d], group_counts[d]
    work_items = []
    for group_y, group_x, y, x in product(*map(range, group_counts[::-1] + local_sizes[::-1])):
        work_items.append(item := dict(leaves))
        for d, group, local in ((0, group_x, x), (1, group_y, y)):
            item["group_id", d], item["local_id", d] = group, local
            item["global_id", d] = offsets[d] - 1 + group * local_sizes[d] + local
    if by_group:
        return work_items
    return sorted(work_items, key=lambda item: (item["global_id", 1], item["global_id", 0]))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_vectors_cover_conflicts_between_work_items(seed):
    rng, by_group = random.Random(seed), seed % 4 == 0
    prologue = "int x = get_global_id(0), y = get_global_id(1); b[x + y] = 0;"
    prologue += "b[get_local_id(0)] = 0;" * by_group
    kernel = translate_body(prologue + make_nest(rng, ("x", "y"), rng.randrange(2)))
    for assume in (False, True):
        result = find_dependences(nest := LoopNestAnalysis(kernel, assume=assume))
        for _ in range(3):
            work_items = list_work_items(rng, make_leaves(rng), by_group=by_group)
            if meets_preconditions(result.preconditions, work_items[0]):
                check_dependences(result, find_conflicts(nest, work_items))
