"""Common loops that the compiler transforms: their exact results and their documented throughput."""

from functools import reduce
from itertools import accumulate

import numpy as np
import pytest
from support.running import STRESS_OPTIONS, Launch, run_launches

N = 1001  # so the last iteration of a vectorized loop is partial


def make_kernel_source(body, element="int", result="int", prelude=""):
    return f"""{prelude}
    __kernel void k(__global const {element} *restrict a, __global {result} *restrict out, int n) {{
        {body}
    }}"""


def make_random_array(dtype, count=N):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, count, dtype)


def measure_cycles(program, data, expected, other_launches=(), **open_options):
    """Assert that `out` is bit-identical to `expected`, and return the cycle count."""
    launches = [*other_launches, Launch("k", ["a", "out", len(data)])]
    actual, cycle_count = run_launches(
        program, {"a": data, "out": np.ones_like(expected)}, launches, **open_options
    )
    assert actual["out"].tobytes() == expected.tobytes(), f"{actual['out']} is not {expected}"
    return cycle_count


@pytest.mark.parametrize(
    ("name", "step", "model"),
    [
        ("uint", "if (x & 1) s += x;", lambda s, x: s + x * (x & 1)),
        ("uint", "s = 31 * s + x;", lambda s, x: 31 * s + x),
        ("ushort", "s = x - (s << 3);", lambda s, x: x - 8 * s),
        ("uint", "s = x < 8 ? 0 : s + x;", lambda s, x: (s + x) * (x >= 8)),
    ],
    ids=["conditional sum", "hash", "narrow", "reset"],
)
def test_integer_recurrences_take_four_items_a_cycle(build, name, step, model):
    loop = f"for (int i = 0; i < n; i++) {{ uint x = a[i]; {step} }}"
    program = build(make_kernel_source(f"{name} s = 7; {loop} out[0] = s;", "uchar", "uint"), clock=50)
    for count in (1, 2, 3, 4, N):
        data, modulus = make_random_array(np.uint8, count), 1 << {"uint": 32, "ushort": 16}[name]
        cycle_count = measure_cycles(program, data, np.uint32([reduce(model, data.tolist(), 7) % modulus]))
    assert cycle_count < 0.35 * N


@pytest.mark.parametrize(("test", "end"), [("<", 0), ("<=", -1)])
def test_argmin_preserves_tie_breaking(build, test, end):
    loop = f"for (int i = 0; i < n; i++) if (a[i] {test} best) {{ best = a[i]; at = i; }}"
    program = build(
        make_kernel_source(f"int best = 99, at = -1; {loop} out[0] = best; out[1] = at;"), lanes=4
    )
    data = make_random_array(np.int32) % 3 - 1
    measure_cycles(program, data, np.int32([-1, np.flatnonzero(data == -1)[end]]))


@pytest.mark.parametrize(("test", "zero"), [(">", -0.0), (">=", 0.0)])
def test_a_float_maximum_skips_nans_and_keeps_the_sign_of_zero(build, test, zero):
    loop = f"for (int i = 1; i < n; i++) if (a[i] {test} best) best = a[i];"
    program = build(
        make_kernel_source(f"float best = a[0]; {loop} out[0] = best;", "float", "float"), clock=50
    )
    for data, best in [
        ([-1, np.nan, -0.0, 0.0, np.nan], zero),
        ([-1, np.nan, np.nan, np.nan, np.nan, np.nan], -1),
        ([np.nan, 1, 2, 3], np.nan),
        ([-9, *np.arange(N), np.nan], N - 1),
    ]:
        cycle_count = measure_cycles(program, np.float32(data), np.float32([best]))
    assert cycle_count < 0.35 * N


def test_a_search_takes_four_items_a_cycle_and_stops_at_the_first_match(build):
    program = build(make_kernel_source("int i = 0; while (i < n && a[i] != 7) i++; out[0] = i;"), clock=50)
    for first in (0, 1, 6, N - 1, N):
        data = np.where(np.arange(N) < first, 3, 7).astype(np.int32)
        assert measure_cycles(program, data, np.int32([first])) < 0.35 * first + 100
    measure_cycles(program, data, np.int32([N]), **STRESS_OPTIONS)


@pytest.mark.parametrize("width", [1, 2, 37])
def test_line_buffers_run_at_ii_1(build, width):
    body = """
        int above[64], top[64], width = a[0];
        for (int i = 0, x = 0; i < n; i++, x = x + 1 == width ? 0 : x + 1) {
            int middle = above[x], first = top[x];
            top[x] = middle;
            above[x] = a[i];
            out[i] = i < 2 * width ? 0 : first ^ middle ^ a[i];
        }"""
    data, expected = np.int32([width, *make_random_array(np.int32)]), np.zeros(N + 1, np.int32)
    expected[2 * width :] = data[: -2 * width] ^ data[width:-width] ^ data[2 * width :]
    assert measure_cycles(build(make_kernel_source(body)), data, expected) < N + 100


def test_a_channel_call_beside_a_global_load_runs_at_full_speed(build):
    producer = """channel int c;
    __kernel void count(int n) { for (int i = 0; i < n; i++) write_channel_intel(c, i); }"""
    body = "for (int i = 0; i < n; i++) out[i] = read_channel_intel(c) ^ a[i];"
    program, data = build(make_kernel_source(body, prelude=producer)), make_random_array(np.int32)
    assert (
        measure_cycles(program, data, data ^ np.arange(N, dtype=np.int32), [Launch("count", [N])]) < N + 100
    )


def test_an_automaton_with_a_constant_table_takes_one_item_a_cycle(build):
    table = np.random.default_rng(0).integers(0, 11, (11, 256))
    prelude = f"__constant uchar next[11][256] = {{{','.join(map(str, table.ravel()))}}};"
    body = "int s = 0; for (int i = 0; i < n; i++) out[i] = s = next[s][a[i]];"
    program, data = build(make_kernel_source(body, "uchar", prelude=prelude)), make_random_array(np.uint8)
    expected = np.int32([*accumulate(data, lambda state, item: table[state, item], initial=0)][1:])
    assert measure_cycles(program, data, expected) < N + 100


def test_a_bit_packer_takes_about_one_item_a_cycle(build):
    body = """
        uint bits = 0;
        for (int i = 0, count = 0, size = 0; i < n; i++) {
            int length = a[i] & 7;
            bits = bits << length | a[i] >> 8 - length;
            for (count += length; count >= 8; count -= 8) out[size++] = bits >> count - 8;
        }"""
    data = make_random_array(np.uint8)
    bits = np.concatenate([np.unpackbits(item)[: item & 7] for item in data])
    expected = np.packbits(bits[: len(bits) // 8 * 8])
    assert measure_cycles(build(make_kernel_source(body, "uchar", "uchar")), data, expected) < 1.3 * N


def test_work_items_that_search_one_table_share_its_loads(build):
    body = """
        int i = get_global_id(0), k = 0;
        while (k < n && a[k] < a[i]) k++;
        out[i] = k;"""
    data = np.sort(make_random_array(np.int32, 64))[np.arange(N) * 37 % 64]
    data[:64].sort()
    buffers, launches = {"a": data, "out": 0 * data}, [Launch("k", ["a", "out", 64], (N,))]
    actual, cycle_count = run_launches(build(make_kernel_source(body)), buffers, launches)
    assert actual["out"].tolist() == np.searchsorted(data[:64], data).tolist()
    assert cycle_count < 0.3 * actual["out"].sum()


def test_a_ring_buffer_of_any_size_takes_one_item_a_cycle(build):
    body = """
        int ring[100] = {0}, head = 0;
        for (int i = 0; i < n; i++) { out[i] = ring[head]; ring[head] = a[i]; head = (head + 1) % 100; }"""
    data = make_random_array(np.int32)
    expected = np.pad(data, (100, 0))[:N]
    assert measure_cycles(build(make_kernel_source(body)), data, expected) < N + 200


def test_a_short_variable_loop_does_not_drain_a_parser(build):
    body = """
        for (int i = 0, size = 0; i < n - 3;) {
            int value = a[i++], extra = value & 3;
            while (extra--) value += a[i++];
            out[size++] = value;
        }"""
    data, expected, start = make_random_array(np.uint8), [], 0
    while start < N - 3:
        expected.append(sum(item := data[start : start + 1 + int(data[start]) % 4].tolist()))
        start += len(item)
    cycle_count = measure_cycles(build(make_kernel_source(body, "uchar")), data, np.int32(expected))
    assert cycle_count < 6 * len(expected)


def test_an_array_with_few_variable_indexes_lets_its_rounds_unroll(build):
    body = """
        uint state[32] = {0};
        for (int i = 0, filled = 0; i < n; i++) {
            state[filled] ^= a[i];
            if (++filled == 32) {
                for (int round = 0; round < 99; round++) {
                    uint mixed[32];
                    for (int k = 0; k < 32; k++) mixed[k] = state[(k + 1) % 32] ^ state[k * 5 % 32] >> 3;
                    for (int k = 0; k < 32; k++) state[k] = mixed[k] ^ ~mixed[(k + 7) % 32] & mixed[31 - k];
                }
                filled = 0;
            }
        }
        for (int k = 0; k < 32; k++) out[k] = state[k];"""
    data, state, k = make_random_array(np.uint32, 320), np.zeros(32, np.uint32), np.arange(32)
    for block in data.reshape(-1, 32):
        state ^= block
        for _ in range(99):
            mixed = np.roll(state, -1) ^ state[k * 5 % 32] >> 3
            state = mixed ^ ~np.roll(mixed, -7) & mixed[::-1]
    assert measure_cycles(build(make_kernel_source(body, "uint", "uint")), data, state) < 4 * (320 + 990)


def test_a_load_beside_a_deep_inner_loop_does_not_limit_its_interleaving(build):
    body = """
        int i = get_global_id(0);
        uint x = i + 3;
        for (int k = 0; k < n >> 7; k++) x = 0xffffffffu / (x | 1) + k;
        out[i] = x ^ a[i];"""
    program, data = build(make_kernel_source(body), lanes=1), make_random_array(np.int32)
    x = reduce(lambda x, k: (0xFFFFFFFF // (x | 1) + k) % 2**32, range(N >> 7), np.arange(N) + 3)
    buffers, launches = {"a": data, "out": 0 * data}, [Launch("k", ["a", "out", N], (N,))]
    actual, cycle_count = run_launches(program, buffers, launches)
    assert actual["out"].tolist() == (x.astype(np.int32) ^ data).tolist()
    assert cycle_count < 1.1 * N * (N >> 7)


def test_multipliers_are_time_multiplexed_when_dsps_are_insufficient(build):
    body = """
        for (int i = 0; i < n; i++) {
            int x = a[i], y = x;
            #pragma unroll
            for (int t = 0; t < 9; t++) y = ((uint)y * x) ^ ((short)y * (short)(x >> t));
            out[i] = y;
        }"""
    program, x = build(make_kernel_source(body), board="ulx3s-25f"), make_random_array(np.int32, 200)
    y = reduce(lambda y, t: y * x ^ np.int32(np.int16(y)) * np.int16(x >> t), range(9), x)
    plan = program.design.plan
    assert sum(consumer.resources.dsp for consumer in program.design.estimate.logic) <= program.board.part.dsp
    assert "operations share each operator" in str(plan.warnings[0])
    assert measure_cycles(program, x, y) < 4 * len(x) + 300
    measure_cycles(program, x, y, **STRESS_OPTIONS)
