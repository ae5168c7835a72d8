"""Fusion of consecutive loops, and contraction of the arrays between them."""

import numpy as np
import pytest
from support.running import STRESS_OPTIONS, Launch, run_launches

import kern2hw

STENCIL = """
    kernel void k(global const uint *restrict in, global uint *restrict out, int n) {{
        uint t[500];
        {first}
        for (int i = 0; i < n; i++) t[i] = in[i] * in[i];
        {second}
        for (int i = 1; i < n - 1; i++) out[i] = t[i - 1] + 2 * t[i] - t[i + 1];
    }}"""


def list_loop_lines(program):
    (plan,) = program.design.plan.kernels
    return [block.loop.location.line for block in plan.top.walk_blocks() if block.loop]


@pytest.mark.parametrize("count", [0, 2, 3, 500])
def test_a_stencil_trails_its_producer_and_needs_no_ram(build, count):
    program = build(STENCIL.format(first="", second=""), lanes=1)
    values = np.arange(500, dtype=np.uint32) ** 2
    launch = Launch("k", ["in", "out", np.int32(count)])
    actual, cycles = run_launches(program, {"in": values, "out": 0 * values}, [launch])
    squares, expected = values[:count] ** 2, 0 * values
    expected[1 : max(count - 1, 1)] = squares[:-2] + 2 * squares[1:-1] - squares[2:]
    assert actual["out"].tolist() == expected.tolist()
    assert cycles < count + 50
    assert not program.design.plan.kernels[0].memories


@pytest.mark.parametrize("position", ["first", "second"])
def test_nofusion_keeps_a_loop_apart(build, position):
    source = STENCIL.format(**{"first": "", "second": "", position: "#pragma nofusion"})
    assert list_loop_lines(build(source, lanes=1)) == [5, 7]


@pytest.mark.parametrize(("clause", "loop_count"), [("", 3), ("depth(2) independent", 2)])
def test_loop_fuse_fuses_independent_nests_to_its_depth(build, clause, loop_count):
    program = build(
        f"""
        kernel void k(global int *restrict a, global int *restrict b, int n) {{
            #pragma loop_fuse {clause}
            {{
                for (int y = 0; y < n; y++) for (int x = 0; x < 50; x++) a[y * 50 + x] = x + y;
                for (int y = 0; y < 2; y++) for (int x = 0; x < n; x++) b[y * 50 + x] = x - y;
            }}
        }}""",
        area=0,
    )
    assert len(list_loop_lines(program)) == loop_count
    zeros, (y, x) = np.zeros((4, 50), np.int32), np.indices((4, 50))
    launch = Launch("k", ["a", "b", np.int32(3)])
    actual, _ = run_launches(program, {"a": zeros, "b": zeros}, [launch], **STRESS_OPTIONS)
    assert actual["a"].tolist() == ((x + y) * (y < 3)).tolist()
    assert actual["b"].tolist() == ((x - y) * (y < 2) * (x < 3)).tolist()


def test_loops_that_both_call_channels_are_not_fused(build):
    program = build("""
        channel int requests __attribute__((io("requests"))), responses __attribute__((io("responses")));
        kernel void k(int n) {
            #pragma loop_fuse
            {
                for (int i = 0; i < n; i++) write_channel_intel(requests, i);
                for (int i = 0; i < n; i++) read_channel_intel(responses);
            }
        }""")
    assert list_loop_lines(program) == [6, 7]
    assert [warning.location.line for warning in program.design.plan.warnings] == [7]


def test_an_unknown_clause_of_loop_fuse_is_an_error(build):
    with pytest.raises(kern2hw.CompileError, match=r"expected depth\(N\) or independent"):
        build("kernel void k() {\n#pragma loop_fuse width(2)\n{} }")
