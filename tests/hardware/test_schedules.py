"""What the scheduler and the memory planner decide, and that the hardware then agrees with the emulator."""

import numpy as np
import pytest
from support.running import STRESS_OPTIONS, Launch, run_launches

import kern2hw
from kern2hw.schedule.blocks import get_routine
from kern2hw.schedule.bottlenecks import MemoryDependence

N = 200


@pytest.fixture
def build(tmp_path):
    def compile_body(
        body, *, prelude="", arguments="__global int *restrict a, __global int *restrict b", **options
    ):
        path = tmp_path / "k.cl"
        path.write_text(f"{prelude}\n__kernel void k({arguments}, int n) {{\n{body}\n}}\n")
        return kern2hw.compile(path, **{"area": 0} | options)

    return compile_body


def get_loops(program):
    return program.design.plan.loops


def find_memory(program, name):
    return next(summary for summary in program.design.plan.memories if name in summary.name)


def measure_cycles(program, dtype=np.int32, buffers=("a", "b"), n=N, **sizes):
    """Compare `program` with the emulator, with and without stalls. Return the cycles without stalls."""
    rng = np.random.default_rng(0)
    data = {name: rng.integers(0, 16, 2 * n).astype(dtype) for name in "ab"}
    launches = [Launch("k", [*buffers, n], **sizes)]
    expected, _ = run_launches(program, data, launches, "emu")
    for open_options in (STRESS_OPTIONS, {}):
        actual, cycle_count = run_launches(program, data, launches, **open_options)
        assert all(actual[name].tobytes() == expected[name].tobytes() for name in data)
    return cycle_count


def test_buffers_that_may_alias_slow_a_loop_only_when_they_do(build):
    program = build(
        "for (int i = 0; i < n; i++) b[i + 1] = a[i] + 1;", arguments="__global int *a, __global int *b"
    )
    assert measure_cycles(program) < N + 50
    assert measure_cycles(program, buffers=("a", "a")) > 10 * N


def test_global_memory_dependence_is_reported_and_ivdep_removes_it(build):
    loop = "for (int i = 0; i < n; i++) b[a[i] + 16 * (i % 20)] += 1;"
    (slow,) = get_loops(build(loop))
    assert slow.ii > 10 and isinstance(slow.bottleneck, MemoryDependence) and slow.bottleneck.array == "b"
    assert get_loops(build("#pragma ivdep\n" + loop))[0].ii == 1


def test_a_known_distance_lets_that_many_iterations_overlap(build):
    program = build("for (int i = 0; i < n; i++) a[i + 50] = a[i] * 3;")
    assert measure_cycles(program) < N + 50


def test_an_unreachable_ii_is_an_error_that_gives_the_cause(build):
    program = build("int x = n;\n#pragma ii 1\nfor (int i = 0; i < n; i++) x = x * x + a[i];\nb[0] = x;")
    with pytest.raises(
        kern2hw.CompileError, match=r"k.cl:5:.*needs \d cycles; loop-carried dependence on 'x'"
    ):
        get_loops(program)


def test_an_exit_test_on_loaded_data_stops_in_time(build):
    measure_cycles(build("int i = 0; while (i < n && a[i] + a[i + 1] < 29) b[i] = i, i++; b[n] = i;"))


def test_short_inner_loops_do_not_drain(build):
    program = build(
        """
        for (int r = 0; r < n; r++) {
            int s = 0;
            for (int c = 0; c <= (r & 3); c++) s += a[r + c];
            b[r] = s;
        }"""
    )
    assert measure_cycles(program) < 2.5 * N + 80


def test_a_long_shift_register_moves_into_ram(build):
    program = build("""
        int line[150] = {0};
        for (int i = 0; i < n; i++) {
            if (a[i] != 3) {
                #pragma unroll
                for (int t = 149; t > 0; t--) line[t] = line[t - 1];
                line[0] = a[i];
            }
            b[i] = line[0] + line[149];
        }""")
    assert "RAM" in find_memory(program, "delay line").storage
    assert measure_cycles(program) < N + 60


def test_the_shift_register_idiom_hides_a_float_adder(build):
    program = build(
        """
        float part[9] = {0};
        for (int i = 0; i < n; i++) {
            part[8] = part[0] + a[i];
            #pragma unroll
            for (int t = 0; t < 8; t++) part[t] = part[t + 1];
        }
        b[0] = part[0]; b[1] = part[3]; b[2] = part[7];""",
        arguments="__global float *restrict a, __global float *restrict b",
    )
    assert get_loops(program)[0].ii == 1
    assert measure_cycles(program, np.float32) < N + 80


@pytest.mark.parametrize("n", [0, 3, N])
def test_a_reassociated_float_sum_runs_at_ii_1(build, n):
    body = "float s = 0.5f; for (int i = 0; i < n; i++) s += a[i] * 0.3f; b[0] = s;"
    arguments = "__global float *restrict a, __global float *restrict b"
    assert get_loops(build(body, arguments=arguments))[0].ii > 1
    relaxed = build(body.replace("i < n", f"i < n - {N - n}"), arguments=arguments, fp_reassociate=True)
    assert measure_cycles(relaxed, np.float32) < n + 120


WINDOW = """
    {attribute} int table[64];
    for (int i = 0; i < 64; i++) table[i] = a[i];
    for (int i = 0; i < n; i++) b[i] = table[{0}] ^ table[{1}] ^ table[{2}] ^ table[{3}];"""
FIXED_LOW_BITS = [f"4 * a[i] + {k}" for k in range(4)]
UNKNOWN_LOW_BITS = [f"a[i] + {k}" for k in range(4)]


@pytest.mark.parametrize(
    ("indexes", "attribute", "banks", "replicas", "ii"),
    [
        (FIXED_LOW_BITS, "", 4, [], 1),
        (UNKNOWN_LOW_BITS, "", 1, [4], 1),
        (UNKNOWN_LOW_BITS, "__attribute__((max_replicates(1)))", 1, [], 4),
        (FIXED_LOW_BITS, "__attribute__((numbanks(2), bankwidth(4)))", 2, [2], 1),
    ],
    ids=["banks", "replicas", "shared port", "attributes"],
)
def test_reads_use_banks_then_replicas_then_time_multiplexing(build, indexes, attribute, banks, replicas, ii):
    program = build(WINDOW.format(*indexes, attribute=attribute))
    table = find_memory(program, "table")
    assert (table.banks, [copies.count for copies in table.copies], get_loops(program)[-1].ii) == (
        banks,
        replicas,
        ii,
    )
    assert measure_cycles(program) < 64 + ii * N + 90


def test_replication_is_reduced_when_block_ram_is_insufficient(build):
    body = """
        __local int cells[8192];
        cells[get_local_id(0) * 31] = a[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        b[get_global_id(0)] = cells[(get_local_id(0) ^ 1) * 31];"""
    assert [copies.count for copies in find_memory(build(body), "cells").copies] == [4]
    small = build(body, board="ulx3s-25f")
    assert find_memory(small, "cells").bram < 64
    assert "block RAM demand exceeds" in str(small.design.plan.warnings[0])
    measure_cycles(small, global_size=(N,), local_size=(10,))


def test_doubles_math_functions_and_unions(build):
    body = """
        int i = get_global_id(0);
        union { double whole; float halves[2]; } u = { a[i] / 3.0 + 1e-3 };
        b[i] = u.halves[1] + exp((float) a[i] * 0.1f);"""
    program = build(body, arguments="__global double *restrict a, __global double *restrict b")
    assert measure_cycles(program, np.float64, global_size=(N,)) < N + 150


@pytest.mark.parametrize(("area", "lanes"), [(0, 1), (25, 16)])
def test_lanes_respect_the_ends_of_rows(build, area, lanes):
    program = build("b[get_global_id(0)] = a[get_global_id(0)] + n;", area=area)
    assert get_loops(program)[0].lanes == lanes
    with program.open("sim") as device:
        a = device.buffer(np.arange(11, dtype=np.int32))
        for start, size in [(0, 11), (1, 1), (3, 2), (5, 6), (2, 7)]:
            b = device.buffer(np.zeros(11, np.int32))
            device.queue().launch("k", a, b, 100, global_size=(size, 2), global_offset=(start, 0)).wait()
            assert b.read().tolist() == [100 + i if start <= i < start + size else 0 for i in range(11)]


def test_unrolling_past_the_limit_is_refused_by_line(build):
    with pytest.raises(kern2hw.CompileError, match=r"k.cl:4:.*more than 500,000 operations"):
        get_loops(build("#pragma unroll\nfor (int i = 0; i < 100000000; i++) b[i] = a[i];"))


@pytest.mark.parametrize("recurrence", ["0.0f", "s"])
def test_operators_are_shared_until_the_design_fits(build, recurrence):
    body = f"""
        float s = a[1] * a[2] - a[3] * a[4];
        for (int i = 0; i < n; i++) {{
            float x = a[i], y = {recurrence} * 0.001f;
            #pragma unroll
            for (int t = 0; t < 12; t++) y = t % 2 ? y * x - 0.3f * t : y * 0.11f + x;
            b[i] = s = y * 1e-6f;
        }}"""
    program = build(
        body, arguments="__global float *restrict a, __global float *restrict b", board="ulx3s-25f"
    )
    plan = program.design.plan
    assert sum(consumer.resources.dsp for consumer in program.design.estimate.logic) <= program.board.part.dsp
    assert "operations share each operator" in str(plan.warnings[0])
    assert measure_cycles(program, np.float32) < plan.loops[0].ii * N + 400
    assert plan.loops[0].ii <= 4 or recurrence == "s"


def test_a_shared_operator_takes_neighbouring_operations(build):
    body = """
        for (int i = 0; i < n; i++) {
            float x = a[i], y = i;
            #pragma unroll
            for (int t = 0; t < 24; t++) { float sum = x + y; y = x - y; x = sum; }
            b[i] = x - y;
        }"""
    program = build(
        body, arguments="__global float *restrict a, __global float *restrict b", board="ulx3s-25f"
    )
    (kernel,) = program.design.plan.kernels
    (segment,) = (
        segment for block in kernel.top.walk_blocks() for segment in block.segments if segment.operators
    )
    adders = [users for users in segment.operators if "add" in get_routine(users[0]).name]
    assert 1 < len(adders) < 24
    assert [op for users in adders for op in users] == [
        op for op in segment.ops if any(op in u for u in adders)
    ]
    assert measure_cycles(program, np.float32) < segment.ii * N + 600


def test_global_accumulator_is_promoted_to_register(build):
    assert measure_cycles(build("for (int i = 0; i < n; i++) if (a[i] != 3) b[7] += a[i];")) < N + 70


def test_speculative_iterations_may_outlast_a_launch_with_aliases(build):
    program = build(
        "for (int i = 0; keys[i]; i++) c[i] = a[a[a[keys[i]] & 7] & 7] + n;",
        arguments="__global uint *a, __global uint *c, __global const uint *keys",
    )
    keys, initial = np.uint32([1, 2, 3] + [0] * 99), np.arange(8, dtype=np.uint32)
    with program.open("sim") as device:
        a, c, keys, queue = *(device.buffer(array) for array in (initial, initial, keys)), device.queue()
        for output in (a, c, c):
            queue.launch("k", a, output, keys, 1)
        device.finish()
        assert a.read().tolist() == [2, 3, 4, 3, 4, 5, 6, 7]
        assert c.read().tolist() == [4, 5, 4, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("stall_seed", [None, 1, 2])
def test_speculative_iterations_do_not_disturb_the_next_loop(build, stall_seed):
    program = build("""
        uint t[64], hash = 0;
        for (int i = 0; i < 64; i++) t[i] = i * i;
        for (int i = 0; a[i]; i++)
            t[a[i] & 63] += t[a[i] * 3 & 63] + t[t[t[a[i] + 1 & 63] & 63] & 63];
        for (int i = 0; i < 64; i++) hash = hash * 5 + t[i];
        b[0] = hash;""")
    results = []
    for target, options in (("emu", {}), ("sim", {"stall_seed": stall_seed})):
        with program.open(target, **options) as device:
            a, b = device.buffer(np.int32([3, 9, 4] + [0] * 61)), device.buffer(np.int32([0]))
            device.queue().launch("k", a, b, 0)
            results.append(b.read()[0])
    assert results[0] == results[1]


def test_speculative_loads_neither_write_nor_fault_past_loop_exit(build):
    program = build("int i = 0; while (a[i] < 16 && ++i < 2 * n) b[i] = i; b[0] = i;")
    assert measure_cycles(program) < 2 * N + 90
    measure_cycles(build("for (int r = 0; r < 9; r++) { int i = r; while (a[i] != 5) b[i++] += r; }"))


@pytest.mark.parametrize(
    ("prelude", "body", "cause"),
    [
        ("", "int __attribute__((register)) x[1000000]; x[n] = 1; b[0] = x[a[0]];", "as registers"),
        ("__attribute__((num_simd_work_items(65536)))", "b[get_global_id(0)] = 1;", "exceed the limit"),
        ("channel long c __attribute__((depth(99999999)));", "write_channel_intel(c, 1);", "block RAMs"),
    ],
)
def test_excessive_sizes_are_rejected(build, prelude, body, cause):
    with pytest.raises(kern2hw.CompileError, match=rf"k.cl:\d.*{cause}"):
        get_loops(build(body, prelude=prelude))
