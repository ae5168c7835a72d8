"""The library's float operations, run as integer code on the emulator and compared with the host FPU."""

import math
from fractions import Fraction

import numpy as np
import pytest
from support.floats import (
    FLOAT_TYPES,
    assert_same_bits,
    convert_saturating,
    generate_conversion_inputs,
    generate_stress_integers,
    generate_stress_operands,
    view_as_bits,
)

from benchmarks.math_accuracy import evaluate_builtin, run_elementwise
from kern2hw.builtins import extract_source, get_conversion_name, get_soft_float_name
from kern2hw.ir.opcodes import Opcode
from kern2hw.options import Options

COUNTS = [40_000, pytest.param(1_000_000, marks=pytest.mark.sweep)]
OPERATIONS = {
    "fadd": (2, np.add),
    "fsub": (2, np.subtract),
    "fmul": (2, np.multiply),
    "fdiv": (2, np.divide),
    "fsqrt": (1, np.sqrt),
    "fma": (
        3,
        lambda *operands: evaluate_builtin("fma", *operands),
    ),  # the emulator uses the CPU's instruction
    "feq": (2, np.equal),
    "flt": (2, np.less),
    "fle": (2, np.less_equal),
}
INTEGERS = {"i32": np.int32, "u32": np.uint32, "i64": np.int64, "u64": np.uint64}
MODES = {"rte": round, "rtz": math.trunc, "rtp": math.ceil, "rtn": math.floor}


def run_library(name, dtype, *operands):
    arguments = ", ".join(f"in{k}[i]" for k in range(len(operands)))
    preamble = '#include "ihc_apint.h"\n' + extract_source(name)
    raw = [view_as_bits(operand).astype(np.uint64) for operand in operands]
    (result,) = run_elementwise(f"out0[i] = {name}({arguments});", raw, [np.uint64], preamble)
    return result.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def get_format_tag(dtype):
    return f"f{np.finfo(dtype).bits}"


def flush_subnormals(values):
    return np.where(np.abs(values) < np.finfo(values.dtype).tiny, 0, values)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("kind", OPERATIONS)
def test_operation_matches_the_cpu(kind, dtype, count):
    arity, reference = OPERATIONS[kind]
    operands, width = generate_stress_operands(arity, dtype, count), np.finfo(dtype).bits
    expected = reference(*operands)
    actual = run_library(
        get_soft_float_name(Opcode(kind), width, width, Options()), expected.dtype, *operands
    )
    assert_same_bits(actual, expected, *operands)


@pytest.mark.sweep
def test_every_float_square_root():
    x = np.arange(127 << 23, 129 << 23, dtype=np.uint32).view(np.float32)
    assert_same_bits(run_library("fsqrt_f32", np.float32, x), np.sqrt(x), x)


@pytest.mark.parametrize(("user", "seed"), [("fdiv_f64", "reciprocal_seed"), ("fsqrt_f64", "rsqrt_seed")])
def test_every_seed_underestimates_within_bound(user, seed):
    """Division and square root are exact for all operands because of this bound."""
    steps = np.arange(1 << 17, dtype=np.uint64)  # a seed table reads at most 17 input bits
    preamble = '#include "ihc_apint.h"\n' + extract_source(user)
    (raw,) = run_elementwise(f"out0[i] = {seed}(in0[i] << 47) >> 46;", [steps], [np.uint64], preamble)
    for u in (steps / 2**17, (steps + 1) / 2**17):
        divisor = 1 + u if user == "fdiv_f64" else np.sqrt(np.maximum(1 + 2 * u, 4 * u))
        relative_error = 1 - raw / 2**17 * divisor
        assert relative_error.min() >= 0
        assert relative_error.max() < 15 / 16 * 2**-13


@pytest.mark.parametrize("kind", ["fadd", "fmul", "fdiv", "fsqrt", "fma", "feq", "flt"])
def test_flushing_changes_only_subnormals(kind):
    arity, reference = OPERATIONS[kind]
    operands = generate_stress_operands(arity, np.float32, 20_000)
    expected = reference(*(np.copysign(flush_subnormals(operand), operand) for operand in operands))
    actual = run_library(
        get_soft_float_name(Opcode(kind), 32, 32, Options(denorms_are_zero=True)), expected.dtype, *operands
    )
    if expected.dtype != bool:  # a flushed zero has either sign, and results are flushed before rounding
        is_flushed = (np.abs(expected) <= np.finfo(np.float32).tiny) & (actual == 0)
        expected = np.where(is_flushed, actual, flush_subnormals(expected))
    assert_same_bits(actual, expected, *operands)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("kind", ["fadd", "fmul", "fdiv", "fsqrt"])
def test_relaxed_operation_is_within_one_ulp_and_keeps_infinities(kind, dtype):
    arity, reference = OPERATIONS[kind]
    operands = [np.copysign(flush_subnormals(x), x) for x in generate_stress_operands(arity, dtype, 20_000)]
    expected, info = reference(*operands), np.finfo(dtype)
    actual = run_library(
        get_soft_float_name(Opcode(kind), info.bits, info.bits, Options(fast_relaxed_math=True)),
        dtype,
        *operands,
    )
    is_normal = np.abs(expected) > info.tiny
    distance = np.abs((view_as_bits(actual) - view_as_bits(expected)).view(f"i{info.bits // 8}"))
    assert distance[is_normal].max() <= (kind in ("fdiv", "fsqrt"))


def run_contracted_mad(a, b, c, **options):
    return evaluate_builtin("mad", a, b, c, fp_contract=True, **options)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_contraction_keeps_the_error_bound_of_two_roundings(dtype, flush, count):
    info, (a, b, c) = np.finfo(dtype), generate_stress_operands(3, dtype, count)
    if flush:
        a, b, c = (np.copysign(flush_subnormals(x), x) for x in (a, b, c))
    actual, fused, product = (
        run_contracted_mad(a, b, c, denorms_are_zero=flush),
        evaluate_builtin("fma", a, b, c),
        a * b,
    )
    assert_same_bits(run_contracted_mad(b, a, c, denorms_are_zero=flush), actual, a, b, c)

    in_range = (np.abs(fused) < info.max) & np.isfinite(actual)
    out_of_range = ~in_range & (actual != product + c)
    assert_same_bits(
        actual[out_of_range], fused[out_of_range], a[out_of_range], b[out_of_range], c[out_of_range]
    )
    tolerance = (
        np.spacing(np.minimum(np.abs(product), info.max) / 2) + np.spacing(np.abs(fused)) + flush * info.tiny
    )
    assert np.all((np.abs(actual - fused) <= tolerance)[in_range])

    exact = (evaluate_builtin("fma", a, b, -product) == 0) & (np.abs(product) > info.tiny / info.eps**2)
    must_equal_fma = (exact | (a == 0) | (b == 0)) & ~(flush & (np.abs(fused) <= info.tiny))
    assert_same_bits(
        actual[must_equal_fma], fused[must_equal_fma], a[must_equal_fma], b[must_equal_fma], c[must_equal_fma]
    )


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_contraction_is_more_accurate_than_two_roundings(dtype):
    random = np.random.default_rng(5)
    a, b, c = random.uniform(-2, 2, (3, 600)).astype(dtype)
    info = np.finfo(dtype)
    a[::3], b[::3] = a[::3] * info.tiny / 1024, b[::3] / info.tiny  # subnormal factors
    for addend in (c, c / 2**30, 0 * c, -a * b):
        exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in np.c_[a, b, addend].tolist()]
        ulps = (np.spacing(np.abs(a * b)) + np.spacing(np.abs(a * b + addend))).tolist()
        contracted_errors, separate_errors = (
            np.array(
                [
                    float(abs(Fraction(r) - x)) / u
                    for r, x, u in zip(results.tolist(), exact, ulps, strict=True)
                ]
            )
            for results in (run_contracted_mad(a, b, addend), a * b + addend)
        )
        assert contracted_errors.max() <= 0.5
        assert contracted_errors.mean() <= separate_errors.mean() * 1.01


def test_relaxed_math_leaves_fma_exact():
    x = np.float32([1 + 2**-23])
    assert evaluate_builtin("fma", x, x, -(x * x), fast_relaxed_math=True)[0] == 2**-46


def test_relaxed_division_keeps_exact_quotients():
    quotient, divisor = np.random.default_rng(2).integers(1, 4096, (2, 20_000)).astype(np.float32)
    actual = run_library("fdiv_f32_fast", np.float32, quotient * divisor, divisor)
    assert_same_bits(actual, quotient, divisor)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("integer", INTEGERS)
def test_integer_conversions_match_the_cpu(integer, dtype, count):
    kind, width = INTEGERS[integer], np.finfo(dtype).bits
    letter, integer_width = "s" if integer[0] == "i" else "u", int(integer[1:])
    n, x = generate_stress_integers(kind, count), generate_conversion_inputs(dtype, count)
    to_float = get_soft_float_name(Opcode(f"{letter}itofp"), integer_width, width, Options())
    assert_same_bits(run_library(to_float, dtype, n), n.astype(dtype), n)
    to_integer = get_soft_float_name(Opcode(f"fpto{letter}i"), width, integer_width, Options())
    assert_same_bits(run_library(to_integer, kind, x), convert_saturating(x, kind), x)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize(
    ("wide", "narrow"), [(np.float64, np.float32), (np.float64, np.float16), (np.float32, np.float16)]
)
def test_float_conversions_match_the_cpu(wide, narrow, count):
    x = generate_conversion_inputs(wide, count)
    y = x.astype(narrow)
    assert_same_bits(
        run_library(
            get_conversion_name(get_format_tag(wide), get_format_tag(narrow), "rte", Options()), narrow, x
        ),
        y,
        x,
    )
    assert_same_bits(
        run_library(
            get_conversion_name(get_format_tag(narrow), get_format_tag(wide), "rte", Options()), wide, y
        ),
        y.astype(wide),
        y,
    )


def round_directed(values, dtype, mode):
    """Round `values` to nearest, then adjust by one ULP where that contradicts the rounding `mode`."""
    results = values.astype(dtype)
    for k, (exact, nearest) in enumerate(zip(values.tolist(), results.tolist(), strict=True)):
        upward = mode == "rtp" or (mode == "rtz" and exact < 0)
        if nearest < exact if upward else nearest > exact:
            results[k] = np.nextafter(results[k], dtype(np.inf if upward else -np.inf))
    return results


@pytest.mark.parametrize("mode", ["rtz", "rtp", "rtn"])
@pytest.mark.parametrize(
    ("source", "dtype"), [("i32", np.float32), ("u64", np.float64), ("f64", np.float32), ("f32", np.float16)]
)
def test_directed_rounding_to_a_float(source, dtype, mode):
    x = (
        generate_stress_integers(INTEGERS[source], 3000)
        if source in INTEGERS
        else generate_conversion_inputs(np.dtype(f"float{source[1:]}"), 3000)
    )
    actual = run_library(get_conversion_name(source, get_format_tag(dtype), mode, Options()), dtype, x)
    assert_same_bits(actual, round_directed(x, dtype, mode), x)


@pytest.mark.parametrize("mode", ["rte", "rtp", "rtn"])
def test_directed_rounding_to_an_integer(mode):
    x = generate_conversion_inputs(np.float32, 3000)
    x = x[np.abs(x) < 2**31]
    expected = np.array([MODES[mode](Fraction(value)) for value in x.tolist()], np.int32)
    assert_same_bits(
        run_library(get_conversion_name("f32", "i32", mode, Options()), np.int32, x), expected, x
    )
