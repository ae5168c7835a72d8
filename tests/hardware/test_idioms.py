"""Idioms as first written: results, cycle limits, and the decisions that reach them."""

import copy
import itertools

import numpy as np
import pytest
from support.running import STRESS_OPTIONS, Launch, check_case, run_launches

import kern2hw

import applications  # isort: skip
import idioms  # isort: skip

IDIOMS = {make.__name__: make for make in idioms.CASES}
APPLICATIONS = {make.__name__: make for make in applications.CASES}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sweep] * (name == "align")) for name in idioms.MAX_CYCLES]
)
def test_idiom_meets_its_cycle_limit(name):
    assert check_case(IDIOMS[name](np.random.default_rng(0))) <= idioms.MAX_CYCLES[name]


@pytest.mark.parametrize("name", ["intersect", "branches", "decimate"])
def test_idiom_is_correct_with_stalls(name):
    check_case(IDIOMS[name](np.random.default_rng(1), 20), **STRESS_OPTIONS)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [make.__name__ for make in applications.NAIVE_CASES])
def test_naive_application_is_within_twice_the_tuned_one(name):
    naive, tuned = (
        check_case(APPLICATIONS[key](np.random.default_rng(0))) for key in (name, f"{name}_tuned")
    )
    assert naive <= 2 * tuned


@pytest.mark.parametrize("width", ["640", "width"])
def test_line_buffers_of_any_width_need_no_replicas(build, width):
    program = build(f"""
        channel uchar input __attribute__((io("input")));
        channel ushort output __attribute__((io("output")));
        kernel void k(int width, int height) {{
            uchar lines[3][640];
            for (int y = 0; y < height; y++)
                for (int x = 0; x < {width}; x++) {{
                    uchar a = lines[0][x], b = lines[1][x], c = lines[2][x], d = read_channel_intel(input);
                    write_channel_intel(output, a + b + c + d);
                    lines[0][x] = b, lines[1][x] = c, lines[2][x] = d;
                }}
        }}""")
    (plan,) = program.design.plan.kernels
    assert [block.ii for block in plan.top.walk_blocks() if block.loop] == [1]
    assert [len(memory.rams) for memory in plan.memories.values()] == [3]
    assert [memory.requested_bytes for memory in program.design.plan.memories] == [3 * 640]


def test_a_shift_register_in_a_nest_moves_to_ram(build):
    program = build(
        """
        kernel void k(global const int *restrict in, global int *restrict out, int width, int height) {
            int delay[100] = {0};
            for (int y = 0; y < height; y++)
                for (int x = 0; x < width; x++) {
                    out[y * width + x] = delay[0];
                    for (int k = 0; k < 99; k++) delay[k] = delay[k + 1];
                    delay[99] = in[y * width + x];
                }
        }""",
        lanes=1,
    )
    values = np.arange(1, 211, dtype=np.int32)
    launch = Launch("k", ["in", "out", np.int32(30), np.int32(7)])
    actual, _ = run_launches(program, {"in": values, "out": 0 * values}, [launch])
    assert actual["out"].tolist() == [0] * 100 + values[:110].tolist()
    assert any("delay line" in target.name for target in program.design.plan.kernels[0].memories)


@pytest.mark.parametrize(
    ("attribute", "pragma", "message"),
    [
        ("doublepump", "", "'doublepump' has no effect on 'a'"),
        ("xcl_array_partition(cyclic, 4, 2)", "", "4 does not divide 6"),
        ("memory", "#pragma loop_coalesce", "`#pragma loop_coalesce` has no effect"),
        ("memory", "#pragma max_interleaving 4", "`#pragma max_interleaving` has no effect"),
        ("register, singlepump", "", "'singlepump' has no effect on 'a'"),
    ],
)
def test_a_hint_without_effect_is_reported(build, attribute, pragma, message):
    program = build(f"""
        kernel void k(global int *out, int n) {{
            int a[8][6] __attribute__(({attribute}));
            {pragma}
            for (int i = 0; i < n; i++) a[i & 7][i % 6] = i;
            out[0] = a[n & 7][1];
        }}""")
    assert [message in warning.message for warning in program.design.warnings] == [True]


def test_an_ivdep_on_a_certain_dependence_is_reported(build):
    program = build("""
        kernel void k(global float *a, int n) {
            #pragma ivdep
            for (int i = 20; i < n; i++) a[i] += a[i - 20];
        }""")
    assert ["`#pragma ivdep` has no effect" in warning.message for warning in program.design.warnings] == [
        True
    ]


def test_an_ivdep_that_removes_a_dependence_is_not_reported(build):
    program = build("""
        kernel void k(global float *a, global const int *restrict indexes, int n) {
            #pragma ivdep
            for (int i = 0; i < n; i++) a[indexes[i]] += 1.0f;
        }""")
    assert program.design.warnings == []


def test_a_loop_with_an_inclusive_bound_gets_lanes(build):
    program = build("kernel void k(global int *a, int n) { for (int j = 0; j <= n; j++) a[j] = j; }")
    assert program.design.config.kernels["k"].loops[1].lanes >= 8


@pytest.mark.parametrize("field", ["unrolled_loops", "flattened_loops", "fused_loops"])
def test_a_config_that_names_an_unknown_loop_is_rejected(build, field):
    source = "kernel void k(global int *a) { for (int j = 0; j < 3; j++) a[j] = j; }"
    config = build(source).design.config
    kernels = {"k": copy.replace(config.kernels["k"], **{field: (2,)})}
    with pytest.raises(kern2hw.CompileError, match=rf"{field} names loop 2, but kernel 'k' has \[1\]"):
        _ = build(source, config=copy.replace(config, kernels=kernels)).design.plan


@pytest.mark.parametrize(("height", "width"), [(6, 3), (40, 100)])
def test_rows_of_a_table_overlap(build, height, width):
    program = build("""
        kernel void k(global uint *table, int height, int width) {
            for (int i = 1; i < height; i++)
                for (int j = 1; j < width; j++) {
                    int cell = i * width + j;
                    table[cell] += min(table[cell - 1], min(table[cell - width], table[cell - width - 1]));
                }
        }""")
    table = np.random.default_rng(0).integers(0, 1000, (height, width), dtype=np.uint32)
    launch = Launch("k", ["table", np.int32(height), np.int32(width)])
    actual, cycles = run_launches(program, {"table": table}, [launch])
    expected = table.tolist()
    for i, j in np.ndindex(height - 1, width - 1):
        expected[i + 1][j + 1] += min(expected[i + 1][j], expected[i][j + 1], expected[i][j])
    assert actual["table"].tolist() == expected
    assert program.design.config.kernels["k"].wavefront_rows == {1: 4}
    assert cycles < 300 + 0.7 * table.size


@pytest.mark.parametrize(("width", "max_cycles"), [(60, 600), (7, 10_000)])
def test_blocks_of_stores_overlap_only_at_an_odd_width(build, width, max_cycles):
    program = build("""
        kernel void k(global uchar *restrict out, int width, int height) {
            for (int y = 0; y < height; y += 2)
                for (int x = 0; x < width; x += 2)
                    for (int dy = 0; dy < 2; dy++)
                        for (int dx = 0; dx < 2; dx++) out[(y + dy) * width + x + dx] = x + 3 * dy + y;
        }""")
    expected = np.zeros(21 * width, np.uint8)
    launch = Launch("k", ["out", np.int32(width), np.int32(20)])
    actual, cycles = run_launches(program, {"out": expected}, [launch])
    for y, x, dy, dx in itertools.product(range(0, 20, 2), range(0, width, 2), (0, 1), (0, 1)):
        expected[(y + dy) * width + x + dx] = x + 3 * dy + y
    assert actual["out"].tolist() == expected.tolist()
    assert cycles < max_cycles


def test_a_table_that_unrolling_loads_once_gets_no_cache():
    (plan,) = kern2hw.compile(IDIOMS["align"](np.random.default_rng(0)).source).design.plan.kernels
    assert not plan.config.caches
