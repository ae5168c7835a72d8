"""Kernels that are tiled only after a rewrite: manual tiles, sibling reductions, and in-place launches."""

import numpy as np
import pytest
from support.running import Launch, run_launches

import kern2hw
from kern2hw.compiler.planner import Planner
from kern2hw.loopnest.footprints import Footprints
from kern2hw.loopnest.model import Obstacle

LOCAL_PRODUCT = """
__kernel void k(__global const short *a, __global const short *b, __global int *c, int n) {
    __local short a_tile[4][4], b_tile[4][5];
    int lx = get_local_id(0), ly = get_local_id(1), row = get_group_id(1) * 4 + ly, sum = 0;
    for (int t = 0; t < n; t += 4) {
        a_tile[ly][lx] = a[row * n + t + lx];
        b_tile[ly][lx] = b[(t + ly) * n + get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 4; k++) sum += a_tile[ly][k] * b_tile[k][lx];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + get_global_id(0)] = sum;
}"""


def compile_source(directory, source, **options):
    (directory / "k.cl").write_text(source)
    return kern2hw.compile(directory / "k.cl", **options)


def find_nests(directory, source):
    design = compile_source(directory, source).design
    planner = Planner(design.module, design.options, design.board.part, design.memory)
    return planner.get_nests(design.module.kernels[0])


def find_row_nests(directory, body):
    parameters = "__global int *x, __global int *y, __global int *w, int n, int m"
    return find_nests(
        directory, f"__kernel void k({parameters}) {{ int i = get_global_id(0), s = 0; {body} }}"
    )


def run_on_both_targets(program, buffers, launch):
    """Return the cycles on `sim`, whose results must equal the emulator's."""
    (expected, _), (actual, cycles) = (run_launches(program, buffers, [launch], *a) for a in (["emu"], []))
    for name in buffers:
        np.testing.assert_array_equal(actual[name], expected[name])
    return cycles


@pytest.fixture(scope="module")
def local_product(tmp_path_factory):
    return compile_source(tmp_path_factory.mktemp("local"), LOCAL_PRODUCT, area=25)


def generate_matrices(n):
    a, b = np.random.default_rng(n).integers(-99, 99, (2, n * n), np.int16)
    return {"a": a, "b": b, "c": np.zeros(n * n, np.int32)}


def test_manual_tiles_run_on_the_array(local_product):
    launch = Launch("k", [*"abc", 36], (36, 36), (4, 4))
    assert run_on_both_targets(local_product, generate_matrices(36), launch) < 36**3 / 6


def test_manual_tiles_fault_at_the_line_of_the_global_load(local_product):
    buffers = generate_matrices(8) | {"b": np.ones(63, np.int16)}
    with pytest.raises(kern2hw.KernelFault, match=r"k\.cl:7.*read of b"):
        run_launches(local_product, buffers, [Launch("k", [*"abc", 8], (8, 8), (4, 4))])


def test_manual_tiles_fault_in_a_group_that_exceeds_them(local_product):
    with pytest.raises(kern2hw.KernelFault, match=r"k\.cl:[67].*write of [ab]_tile"):
        run_launches(local_product, generate_matrices(16), [Launch("k", [*"abc", 16], (8, 8), (8, 8))])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a_tile[ly][k]", "a_tile[ly][0]"),  # some elements are never read
        ("a_tile[ly][lx] =", "if (lx) a_tile[ly][lx] ="),  # some keep their old value
        ("a_tile[ly][lx] =", "a_tile[ly][lx] +="),
        ("a[row * n + t + lx]", "c[row * n + t + lx]"),  # the barriers order the accesses to `c`
        ("a[row * n + t + lx]", "sum"),
        ("= sum;", "= sum + lx;"),
    ],
)
def test_other_uses_of_local_memory_keep_their_barriers(tmp_path, old, new):
    nests = find_nests(tmp_path, LOCAL_PRODUCT.replace(old, new))
    assert [obstacle for _, obstacle in nests.obstacles] == [Obstacle.WORK_GROUPS]


def test_tile_loop_may_start_at_a_position_of_the_group(tmp_path):
    loop = "for (int start = get_group_id(1) * 4 * n, u = start; u < start + n; u += 4) { int t = u - start;"
    source = LOCAL_PRODUCT.replace("for (int t = 0; t < n; t += 4) {", loop).replace(
        "row * n + t", "u + ly * n"
    )
    (part,) = find_nests(tmp_path, source).parts
    assert isinstance(part.form, Footprints)


def test_size_t_indices_are_affine(tmp_path):
    (part,) = find_row_nests(tmp_path, "for (size_t k = 0; k < n; k++) s += x[k * m + i]; y[i] = s;").parts
    assert isinstance(part.form, Footprints)


@pytest.mark.parametrize(
    ("second_loop", "accumulator_count"),
    [
        ("int t = 0; for (int k = 0; k < m; k++) t += w[k]; s *= t;", 2),
        ("for (int k = 0; k < m; k++) s += w[k];", 1),
    ],
)
def test_sibling_loops_become_one_reduction(tmp_path, second_loop, accumulator_count):
    body = f"for (int k = 0; k < n; k++) s += x[i * n + k]; {second_loop} y[i] = s;"
    (part,) = find_row_nests(tmp_path, body).parts
    assert isinstance(part.form, Footprints)
    assert (len(part.form.nest.reduction), len(part.form.nest.accumulators)) == (1, accumulator_count)


def test_loop_that_reads_the_result_of_its_sibling_is_not_merged(tmp_path):
    body = "for (int k = 0; k < n; k++) s += x[k];"
    body += "int t = 0; for (int k = 0; k < n; k++) t += s * w[k]; y[i] = t;"
    assert [obstacle for _, obstacle in find_row_nests(tmp_path, body).obstacles] == [Obstacle.SIBLING_LOOPS]


@pytest.mark.parametrize(
    ("body", "must_differ"),
    [
        ("for (int k = 0; k < n; k++) s = s * x[i] + w[k]; y[i] = s;", False),
        ("for (int k = 0; k < n; k++) s = s * x[i + 1] + w[k]; y[i] = s;", True),
        ("for (int k = 0; k < n; k++) y[i] += x[i] * w[k];", True),
    ],
)
def test_input_may_be_the_output_only_if_it_is_read_before_the_store(tmp_path, body, must_differ):
    (region,) = find_row_nests(tmp_path, body).regions
    assert any("'x'" in str(p) and "'y'" in str(p) for p in region.preconditions) == must_differ


@pytest.mark.parametrize(("limit", "is_fast"), [("m", False), ("w[0]", True)])
def test_fallback_is_fast_if_loaded_data_limits_an_index(tmp_path, limit, is_fast):
    body = f"if (i < {limit}) {{ for (int k = 0; k < n; k++) s += x[i * n + k]; y[i] = s; }}"
    (region,) = find_row_nests(tmp_path, body).regions
    assert region.needs_fast_fallback == is_fast


def test_no_precondition_needs_a_global_offset(tmp_path):
    body = """
        x[i * m + i] = 1;
        for (int j = i + 1; j < m; j++) {
            for (int k = 0; k < n; k++) x[i * m + j] += y[k * m + i] * y[k * m + j];
            x[j * m + i] = x[i * m + j];
        }"""
    source = f"""__kernel void k(__global short *x, __global const char *y, int n, int m) {{
        int i = get_global_id(0);
        if (i < m - 1) {{ {body} }}
    }}"""
    y = np.random.default_rng(0).integers(-9, 9, (5, 12), np.int8)
    with compile_source(tmp_path, source, max_tile_multipliers=6).open("sim") as device:
        x = device.buffer(np.zeros((12, 12), np.int16))
        event = device.queue().launch("k", x, device.buffer(y), 5, 12, global_size=(12,))
        assert np.array_equal(np.triu(x.read(), 1), np.triu(y.T.astype(int) @ y, 1))
        assert not event.failed_preconditions
