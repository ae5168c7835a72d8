"""Affine forms, ranges, uniformity and aliasing."""

import random
from contextlib import suppress
from itertools import product

import pytest
from support.loop_nests import make_leaves, make_nest, translate_body
from support.tracing_interpreter import Interpreter, IterationLimitError

from kern2hw.analysis.affine import AffineAnalysis
from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.points_to import PointsToAnalysis
from kern2hw.analysis.range_analysis import Range, RangeAnalysis, infer_phi_ranges
from kern2hw.analysis.uniformity import find_varying_values
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op, walk_ops
from kern2hw.ir.semantics import evaluate_op, make_mask
from kern2hw.passes.scalar.trip_count import infer_trip_counts


def list_stores(kernel):
    return [op for op in walk_ops(kernel.body) if op.opcode is Opcode.STORE]


def run_kernel(kernel, leaves, on_access):
    interpreter = Interpreter(leaves, lambda op: on_access(op, interpreter), max_iterations=30)
    with suppress(IterationLimitError):
        interpreter.run_body(kernel.body)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("(n + 1) * m + s", "n * m + s + m + 3", 12),
        ("~n << 1", "-2 * n", 8),
        ("(uint)n", "n - 1", -4),
        ("(uchar)n", "(uchar)n + 1", 4),
        ("(uchar)n", "(uchar)(n + 1)", None),
        ("n * m", "n * s", None),
    ],
)
def test_constant_difference_of_offsets(first, second, expected):
    affine = AffineAnalysis()
    a, b = (affine[op.byte_offset] for op in list_stores(translate_body(f"a[{first}] = 0; a[{second}] = 0;")))
    assert (b.constant - a.constant if a.base == b.base else None) == expected


def test_range_of_a_narrow_counter():
    kernel = infer_trip_counts(translate_body("for (uchar i = 200; i > 100; i -= 4) a[i] = 0;"))
    infer_phi_ranges(kernel.body)
    assert RangeAnalysis(kernel.body)[list_stores(kernel)[0].byte_offset] == (4 * 104, 4 * 200, 4)


@pytest.mark.parametrize("opcode", [Opcode.SLT, Opcode.ULT])
def test_range_of_a_clamp_holds_each_result(opcode):
    rng, b = random.Random(0), Builder()
    x, y = (Op(Opcode.PARAMETER, (), 4) for _ in range(2))
    for _ in range(500):
        bound, lows = b.const(rng.randrange(16), 4), [rng.randrange(-8, 16) for _ in range(2)]
        ranges = RangeAnalysis()
        ranges.update({v: Range(low, low + rng.randrange(16)) for v, low in zip((x, y), lows, strict=True)})
        condition = Op(opcode, tuple(rng.sample([x, bound], 2)), 1)
        select = Op(Opcode.SELECT, (condition, *rng.sample([x, rng.choice([x, y, bound])], 2)), 4)
        low, high, _ = ranges[select].as_unsigned(4)
        for pair in product(*(range(ranges[v].low, ranges[v].high + 1) for v in (x, y))):
            bits = {x: pair[0] & 15, y: pair[1] & 15, bound: bound.value}
            is_true = evaluate_op(opcode, [bits[v] for v in condition.operands], [4, 4], 1, None)
            assert low <= bits[select.true_value if is_true else select.false_value] <= high


def test_range_of_a_clamped_index():
    kernel = translate_body("a[(uint)n < 5u ? n : 0] = 0;")
    assert RangeAnalysis(kernel.body)[list_stores(kernel)[0].byte_offset] == (0, 16, 2)


@pytest.mark.parametrize("seed", range(20))
def test_ranges_and_forms_hold_in_random_nests(seed):
    rng = random.Random(seed)
    kernel = infer_trip_counts(translate_body(make_nest(rng)))
    infer_phi_ranges(kernel.body)
    affine = AffineAnalysis(ranges := RangeAnalysis(kernel.body))

    def check_access(op, interpreter):
        offset, form = interpreter[op.byte_offset], affine[op.byte_offset]
        low, high, zeros = ranges[op.byte_offset].as_unsigned(64)
        assert low <= offset <= high and not offset & make_mask(zeros)
        assert not (form.polynomial.evaluate(interpreter.get_symbol_value) - offset) & make_mask(form.bits)
        assert not (offset - form.constant) & make_mask(form.base_zeros)

    for _ in range(4):
        run_kernel(kernel, make_leaves(rng), check_access)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("int v = get_group_id(0) * n + b[m];", False),
        ("int v = b[get_local_id(0)];", True),
        ("int v = atomic_inc(b);", True),
        ("int v = 0; for (int i = 0; i < n; i++) v += i;", False),
        ("int v = 0; for (int i = 0; i < get_local_id(0); i++) v += i;", True),
    ],
)
def test_uniformity(code, expected):
    kernel = translate_body(code + "a[0] = v;")
    assert (list_stores(kernel)[0].stored_value in find_varying_values(kernel.body)) == expected


@pytest.mark.parametrize("seed", range(20))
def test_uniform_offsets_are_equal_in_all_work_items(seed):
    rng = random.Random(seed)
    kernel = translate_body("int x = get_local_id(0);" + make_nest(rng, ("x", "m")))
    varying, leaves, offsets = find_varying_values(kernel.body), make_leaves(rng), {}

    def check_access(op, interpreter):
        if op.byte_offset not in varying:
            offset = interpreter[op.byte_offset]
            assert offsets.setdefault((op, *interpreter.iterations.values()), offset) == offset

    for local_id in range(4):
        run_kernel(kernel, leaves | {("local_id", 0): local_id}, check_access)


def test_only_buffers_without_restrict_may_alias():
    parameters = (
        "__global int *a, __constant int *b, __global int *restrict c, __local int *d, __local int *e"
    )
    objects = translate_body("", parameters).objects
    pairs = {x.name + y.name for x in objects for y in objects if may_alias(x, y)}
    assert pairs == {"aa", "bb", "cc", "dd", "ee", "ab", "ba"}


@pytest.mark.parametrize("seed", range(10))
def test_points_to_sets_hold_each_accessed_object(seed):
    rng = random.Random(seed)
    updates = [
        "{} = {} ? {} : {};".format(rng.choice("pq"), rng.choice(["i & 1", "i > m"]), *rng.sample("abpq", 2))
        for _ in range(3)
    ]
    body = (
        f"__global int *p = a, *q = a; for (int i = 0; i < n; i++) {{ *p = 0; {' '.join(updates)} }} *q = 0;"
    )
    kernel = translate_body(body)
    points_to = PointsToAnalysis(kernel.body)

    def check_access(op, interpreter):
        assert interpreter[op.object_operand] in [target.number for target in points_to[op.object_operand]]

    for _ in range(5):
        run_kernel(kernel, make_leaves(rng), check_access)
