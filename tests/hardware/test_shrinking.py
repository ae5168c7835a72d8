"""The steps that make a large design fit: when the search takes them, and that results stay the same."""

from copy import replace

import numpy as np
import pytest
from support.running import STRESS_OPTIONS, Launch, run_launches

import kern2hw
from kern2hw.config import KernelConfig
from kern2hw.schedule.bottlenecks import RegisterSharing

# Its loops overlap and so compete for the operators. The exit test of the second squashes operations.
CONCURRENT_LOOPS = """
__kernel void k(__global const float *restrict x, __global float *restrict y) {
    for (int row = 0; row < 12; row++) {
        float scale = x[row] * x[row + 1], a = 0.0f, b = x[row];
        for (int i = 0; i < 9; i++) a += x[row + i] * scale + b;
        int step = row + 2;
        do { b = b * a + scale; step = step & 1 ? 3 * step + 1 : step / 2; } while (step > 4);
        y[row] = a * scale + b;
    }
}"""
MANY_LOOPS = (
    "__kernel void k(__global float *restrict x, int n) {"
    + "for (int i = 0; i < n; i++) x[i] = x[i] * x[i] + 1.0f;" * 12
    + "}"
)
UNROLLED_DIVISIONS = """
__kernel void k(__global const uint *restrict x, __global uint *restrict y) {
    #pragma unroll
    for (int i = 0; i < 400; i++) y[i] = x[i] / (x[i] % (x[i] >> 20 | 1) + 1);
}"""
TABLE_SITES = (
    f"__constant uchar table[256] = {{{', '.join(str(k * k * 7 % 251) for k in range(256))}}};"
    "__kernel void k(__global const uchar *restrict x, __global uchar *restrict y) {"
    f"for (int i = 0; i < 12; i++) y[i] = {'table[' * 12}x[i]{']' * 12}; }}"
)


def compile_text(tmp_path, text, kernel_config=None, **options):
    (path := tmp_path / "k.cl").write_text(text)
    if kernel_config is None:
        return kern2hw.compile(path, **options)
    config = kern2hw.compile(path, area=0).design.config
    return kern2hw.compile(path, config=replace(config, kernels={"k": kernel_config}))


def assert_matches_emulator(program, x, **open_options):
    buffers, launches = {"x": x, "y": np.zeros_like(x)}, [Launch("k", ["x", "y"])]
    expected, _ = run_launches(program, buffers, launches, "emu")
    actual, _ = run_launches(program, buffers, launches, **open_options)
    assert expected["y"].any() and actual["y"].tobytes() == expected["y"].tobytes()


@pytest.mark.parametrize(
    ("sharing_factor", "min_deep_ii"), [(1, 1), pytest.param(4, 4, marks=pytest.mark.sweep)]
)
def test_pooled_operators_serve_concurrent_loops(tmp_path, sharing_factor, min_deep_ii):
    config = KernelConfig(sharing_factor=sharing_factor, min_deep_ii=min_deep_ii, pools_operators=True)
    program = compile_text(tmp_path, CONCURRENT_LOOPS, config)
    assert program.design.estimate.resources.dsp <= 4
    x = np.random.default_rng(1).uniform(-0.4, 0.4, 24).astype(np.float32)
    assert_matches_emulator(program, x, **STRESS_OPTIONS)


def test_many_loops_fit_by_pooling_and_keep_their_ii(tmp_path):
    design = compile_text(tmp_path, MANY_LOOPS, board="ulx3s-25f").design
    assert design.config.kernels["k"].pools_operators and not design.overflow
    assert {loop.ii for loop in design.plan.loops} == {1}
    assert any("share their operators" in warning.message for warning in design.warnings)


def test_unroll_pragma_that_cannot_fit_is_ignored(tmp_path):
    design = compile_text(tmp_path, UNROLLED_DIVISIONS).design
    assert design.config.kernels["k"].rolled_loops == (1,) and not design.overflow
    assert any("not unrolled" in warning.message for warning in design.warnings)


def test_unroll_pragma_whose_copies_are_only_wiring_is_applied(tmp_path):
    source = """__kernel void k(__global const ulong *x, __global uchar *y) {
        #pragma unroll
        for (int i = 0; i < 32; i++) {
            ulong word = x[0] ^ x[1] >> i;
            uchar parity = 0;
            #pragma unroll
            for (int k = 0; k < 16; k++) parity ^= word >> 4 * k & word >> 63 - k & 1;
            y[i] = parity;
        }
    }"""
    assert compile_text(tmp_path, source, board="ulx3s-25f").design.config.kernels["k"].rolled_loops == ()


def test_a_higher_ii_saves_the_registers_of_a_deep_pipeline(tmp_path):
    fast, slow = (compile_text(tmp_path, UNROLLED_DIVISIONS, KernelConfig(min_deep_ii=ii)) for ii in (1, 4))
    assert slow.design.plan.loops[0].bottleneck == RegisterSharing(4)
    assert 2 * slow.design.estimate.kernel_resources.ff < fast.design.estimate.kernel_resources.ff


def test_compact_table_is_one_ram(tmp_path):
    program = compile_text(tmp_path, TABLE_SITES, KernelConfig(compacts_memories=True))
    assert [memory.storage for memory in program.design.plan.memories] == ["block RAM"]
    assert_matches_emulator(program, np.arange(12, dtype=np.uint8))
