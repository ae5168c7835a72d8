"""Tiled nests on the generated hardware: results, cycle counts, edge sizes, faults and reports."""

from math import prod

import numpy as np
import pytest
from support.running import (
    BENCHMARKS,
    STRESS_OPTIONS,
    Launch,
    check_case,
    loop_nests,
    other_nests,
    run_launches,
)

import kern2hw
from kern2hw.estimate.nests import describe_nests
from kern2hw.loopnest.model import Obstacle
from kern2hw.report.text import format_summary

SDRAM = {"memory": "sdram"}
# (factory, sizes, maximum cycles)
SMALL_CASES = [
    (loop_nests.gemm16, {"rows": 40, "depth": 70, "columns": 50}, 11_200),
    (loop_nests.conv8, {"inputs": 8, "outputs": 12, "size": 14}, 3_500),
    (loop_nests.filter5, {"width": 70, "height": 40}, 6_300),
    (loop_nests.transpose, {"rows": 70, "columns": 90}, 27_500),
    (loop_nests.correlate, {"output_count": 1500, "tap_count": 50}, 3_350),
    (loop_nests.classify, {"point_count": 70, "dimensions": 20, "centroid_count": 70}, 2_900),
    (other_nests.distances, {"n": 35, "dimensions": 20}, 9_800),
    (other_nests.wave3d, {"depth": 8, "height": 20, "width": 21}, 12_600),
]
PRODUCT = """__kernel void k(__global const int *a, __global const int *b, __global int *c, int n, int m) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < m; k++)
                c[i * n + j] += (char)a[i * m + k]
                              * (char)b[k * n + j];
}"""


def compile_source(directory, source, **options):
    (directory / "k.cl").write_text(source)
    return kern2hw.compile(directory / "k.cl", **options)


def list_outcomes(program):
    return [nest.outcome for nest in describe_nests(program.design.plan)]


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    program = compile_source(tmp_path_factory.mktemp("product"), PRODUCT, area=15, **SDRAM)
    assert program.design.config.kernels["k"].nests
    return program


@pytest.mark.parametrize(("factory", "sizes", "max_cycles"), SMALL_CASES)
def test_is_correct_and_no_slower_than_recorded(factory, sizes, max_cycles):
    assert check_case(factory(np.random.default_rng(0), **sizes), options=SDRAM) <= max_cycles


@pytest.mark.parametrize(
    ("n", "m", "names"),
    [(0, 3, "abc"), (3, 0, "abc"), (1, 1, "abc"), (19, 70, "abc"), (5, 5, "aac"), (4, 4, "cbc")],
)
def test_any_size_and_any_aliasing_match_the_emulator(product, n, m, names):
    rng = np.random.default_rng(n)
    buffers = {name: rng.integers(-99, 99, max(n * max(n, m), 1), np.int32) for name in "abc"}
    launches = [Launch("k", [*names, n, m])]
    expected, actual = (run_launches(product, buffers, launches, *args) for args in (["emu"], []))
    np.testing.assert_array_equal(actual[0]["c"], expected[0]["c"])
    stalled, _ = run_launches(product, buffers, launches, **STRESS_OPTIONS)
    np.testing.assert_array_equal(stalled["c"], expected[0]["c"])


@pytest.mark.parametrize(("name", "line"), [("a", 5), ("b", 6)])
def test_short_buffer_faults_at_its_line(product, name, line):
    buffers = {key: np.ones(16 - (key == name), np.int32) for key in "abc"}
    with pytest.raises(kern2hw.KernelFault, match=rf"k\.cl:{line}.*read of {name}"):
        run_launches(product, buffers, [Launch("k", [*"abc", 4, 4])])


def test_area_limits_the_array(product):
    assert product.design.estimate.kernel_resources.dsp <= 0.15 * product.board.part.dsp


def test_summary_names_the_tiling_and_each_tile(product):
    summary = "\n".join(format_summary(product.design))
    for text in ("(i, j, k) in tiles of", "compute array", "fallback loop", "'a (tile)'", "'c (results)'"):
        assert text in summary


def test_config_rebuilds_the_same_design(product, tmp_path):
    rebuilt = compile_source(tmp_path, PRODUCT, config=product.design.config)
    assert rebuilt.design.estimate.resources == product.design.estimate.resources


def test_tile_options_limit_the_array_and_the_tiles(tmp_path):
    program = compile_source(tmp_path, PRODUCT, max_tile_multipliers=20, max_tile_rams=12, **SDRAM)
    (tiling,) = list_outcomes(program)
    assert 8 <= prod(dimension.lanes for dimension in tiling.config.dimensions) <= 20
    assert 0 < sum(memory.bram for memory in program.design.plan.memories) <= 12


def test_search_stays_within_a_small_part():
    source = BENCHMARKS / "loop_nests" / "gemm16.cl"
    program = kern2hw.compile(source, board="ulx3s-25f", **SDRAM)
    assert program.design.config.kernels["gemm16"].nests
    assert program.design.overflow is None


@pytest.mark.parametrize(
    ("body", "obstacle"),
    [
        ("a[i * n + j] += a[i * n + j - n + 1];", Obstacle.DEPENDENCE),
        ("for (int k = j; k < j + 4; k++) a[i * n + k] += b[j];", Obstacle.DEPENDENCE),
        ("for (int k = 0; k < n; k++) a[i * n + j] += b[b[k]];", Obstacle.INDIRECT_ACCESS),
        ("for (int k = 0; k < b[j]; k++) a[i * n + j] += k;", Obstacle.TRIP_COUNT),
        ("atomic_add(a + j, b[i]);", Obstacle.ORDERED_EFFECT),
        ("a[j * n + i] = b[i * n + j];", Obstacle.NOT_CHOSEN),
    ],
)
def test_reason_for_leaving_a_nest_alone(tmp_path, body, obstacle):
    source = f"""__kernel void k(__global int *a, __global const int *b, int n) {{
        for (int i = 1; i < n; i++) for (int j = 0; j < n - 1; j++) {{ {body} }}
    }}"""
    assert list_outcomes(compile_source(tmp_path, source, area=0)) == [obstacle]
