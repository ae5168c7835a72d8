"""Dependences through buffers: launch preconditions, caches and run-time hazard detection."""

import json
from importlib import import_module

import numpy as np
import pytest
from support.running import BENCHMARKS, STRESS_OPTIONS, Launch, check_case, run_launches

import kern2hw
from kern2hw.schedule.summary import ReplicationCause

irregular = import_module("irregular")  # `support.running` puts it on the path

CASES = {create_case.__name__: create_case for create_case in irregular.CASES}
RECORDED_CYCLES = json.loads((BENCHMARKS / "irregular" / "cycles.json").read_text())
i32 = np.int32

FILTER = """
__kernel void filter(__global const int *x, __constant int *taps, __global int *y, int n) {
    for (int i = 0; i < n; i++)
        y[i] = taps[0] * x[i] + taps[1] * x[i + 1] + taps[2] * x[i + 2];
}"""
SCATTER = """
__kernel void scatter(__global const int *restrict keys, __global TYPE *restrict bins, int n) {
    for (int i = 0; i < n; i++)
        bins[keys[i]] += (TYPE)1.5f;
}"""
CONDITIONAL_COPY = """
__kernel void copy(__global const int *restrict keys, __global float *restrict a, int n, int first) {
    for (int i = 0; i < n; i++) {
        if (a[first] < a[i + 1]) {
            int key = keys[i];
            a[key] = a[key + 1];
        }
        a[i + 2] += 1.5f;
    }
}"""
HAND_OVER = """
#pragma OPENCL EXTENSION cl_intel_channels : enable
channel int filled, consumed;
__kernel void produce(__global const int *restrict keys, __global int *restrict bins, int n) {
    for (int batch = 0; batch < 3; batch++) {
        for (int i = 0; i < n; i++)
            bins[keys[i]]++;
        write_channel_intel(filled, batch);
        read_channel_intel(consumed);
    }
}
__kernel void consume(__global int *restrict bins, __global int *restrict history) {
    for (int batch = 0; batch < 3; batch++) {
        int index = read_channel_intel(filled);
        history[index] = bins[0];
        bins[0] = 100;
        write_channel_intel(consumed, 0);
    }
}"""
CHASE = """
__kernel void chase(__global const uchar *restrict next, __global int *restrict output, int n) {
    int visits[16], node = 0;
    for (int k = 0; k < 16; k++) visits[k] = 0;
    for (int i = 0; i < n; i++) {
        node = next[node * 16 + (i & 15)];
        visits[node] = i;
    }
    for (int k = 0; k < 16; k++) output[k] = visits[k];
}"""

MATCH = """
__kernel void match(__global const char *text, __global const char *pattern, __global const int *failure,
                    __global int *count, int n, int length) {
    int q = 0;
    for (int i = 0; i < n; i++) {
        while (q > 0 && pattern[q] != text[i]) q = failure[q - 1];
        if (pattern[q] == text[i]) q++;
        if (q == length) {
            ++*count;
            q = failure[q - 1];
        }
    }
}"""

LOOK_UP = """
__kernel void look_up(__global const TYPE *a, __global const TYPE *b,
                      __global const int *table, __global int *y) {
    int i = get_global_id(0);
    y[i] = table[a[i]] + table[b[i]];
}"""

COUNT = """
__kernel void count(__global const uchar *keys, __global int *bins) {
    atomic_inc(&bins[keys[get_global_id(0)]]);
}"""

MERGE = """
__kernel void merge(__global const int *a, __global const int *b, __global int *merged, __global uchar *runs,
                    int n) {
    for (int k = 0, i = 0, j = 0; k < n; k++)
        if (a[i] <= b[j]) merged[k] = a[i++];
        else merged[k] = b[j++];
    for (int k = 0, position = 0; k < n; k++)
        for (int copy = 0; copy < merged[k]; copy++) runs[position++] = merged[k];
}"""


@pytest.fixture
def compile_source(tmp_path):
    def compile_source(source, **options):
        (path := tmp_path / "kernel.cl").write_text(source)
        return kern2hw.compile(path, **{"memory": "onchip:32K"} | options)

    return compile_source


def list_cached_buffers(program):
    memories = program.design.plan.memories
    return [m.name for m in memories if any(copy.cause is ReplicationCause.CACHE for copy in m.copies)]


@pytest.mark.parametrize("name", CASES)
def test_benchmark_is_correct_and_no_slower_than_recorded(name):
    assert check_case(CASES[name](np.random.default_rng(0))) <= RECORDED_CYCLES[name]


def test_distinct_buffers_run_in_lanes_and_aliased_ones_in_the_fallback(compile_source):
    program, x = compile_source(FILTER), np.arange(1026, dtype=i32)
    buffers = {"x": x, "taps": i32([1, 2, 3]), "y": np.zeros(1024, i32)}
    actual, cycles = run_launches(program, buffers, [Launch("filter", ["x", "taps", "y", i32(1024)])])
    assert actual["y"].tolist() == (x[:-2] + 2 * x[1:-1] + 3 * x[2:]).tolist()
    assert cycles < 1024 / 2

    expected = [1, 2, 3]
    for i in range(3):
        expected[i] = sum(tap * x[i + k] for k, tap in enumerate(expected))
    actual, _ = run_launches(program, buffers, [Launch("filter", ["x", "taps", "taps", i32(3)])])
    assert actual["taps"].tolist() == expected


@pytest.mark.parametrize(("last_term", "max_cycles"), [("x[i]", 1024 / 3), ("x[i + 2]", 1.1 * 1024)])
def test_an_in_place_launch_is_pipelined(compile_source, last_term, max_cycles):
    source = FILTER.replace("x[i + 1]", "x[i]").replace("x[i + 2]", last_term)
    buffers = {"x": (x := np.arange(1026, dtype=i32)), "taps": i32([1, 2, 3])}
    launch = Launch("filter", ["x", "taps", "x", i32(1024)])
    actual, cycles = run_launches(compile_source(source), buffers, [launch])
    assert actual["x"][:1024].tolist() == (6 * x[:1024] + 6 * (last_term != "x[i]")).tolist()
    assert cycles < max_cycles


def test_an_iteration_waits_only_for_a_real_conflict(compile_source):
    program, cycles = compile_source(SCATTER, defines={"TYPE": "float"}), {}
    for bin_count in (1, 3, 200):
        keys = np.arange(2000, dtype=i32) % bin_count
        buffers = {"keys": keys, "bins": np.zeros(bin_count, np.float32)}
        actual, cycles[bin_count] = run_launches(program, buffers, [Launch("scatter", [*buffers, i32(2000)])])
        assert actual["bins"].tolist() == (1.5 * np.bincount(keys)).tolist()
    assert cycles[200] < 1.25 * 2000 < cycles[3] < cycles[1] / 2


def test_a_hazard_address_may_be_loaded_under_a_condition_on_the_same_buffer(compile_source):
    keys = np.random.default_rng(0).integers(0, 40, 40, dtype=i32)
    buffers = {"keys": keys, "a": np.arange(42, dtype=np.float32)}
    expected = buffers["a"].tolist()
    for i, key in enumerate(keys):
        if expected[5] < expected[i + 1]:
            expected[key] = expected[key + 1]
        expected[i + 2] += 1.5
    launch = Launch("copy", [*buffers, i32(40), i32(5)])
    actual, _ = run_launches(compile_source(CONDITIONAL_COPY), buffers, [launch])
    assert actual["a"].tolist() == expected


def test_a_channel_hands_over_a_cached_buffer(compile_source):
    program = compile_source(HAND_OVER)
    assert list_cached_buffers(program) == ["bins"]
    buffers = {"keys": i32([0, 1] * 20), "bins": np.zeros(2, i32), "history": np.zeros(3, i32)}
    launches = [Launch("produce", ["keys", "bins", i32(40)]), Launch("consume", ["bins", "history"])]
    actual, _ = run_launches(program, buffers, launches, **STRESS_OPTIONS)
    assert (actual["history"].tolist(), actual["bins"].tolist()) == ([20, 120, 120], [100, 60])


def test_a_fault_leaves_no_stale_lines(compile_source):
    program = compile_source(SCATTER, defines={"TYPE": "int"})
    with program.open("sim") as device:
        bins = device.buffer(np.zeros(8, i32))
        with pytest.raises(kern2hw.KernelFault, match="out-of-bounds"):
            device.queue().launch("scatter", device.buffer(i32([1, 2, 9, *[1] * 3000])), bins, i32(3003))
            device.finish()
        bins.write(np.full(8, 50, i32))
        device.queue().launch("scatter", device.buffer(i32([1, 1, 7])), bins, i32(3))
        device.finish()
        assert bins.read().tolist() == [50, 52, 50, 50, 50, 50, 50, 51]


@pytest.mark.parametrize("memory", ["onchip:32K", "sdram"])
def test_a_fault_keeps_the_stores_in_a_cache(compile_source, memory):
    program = compile_source(SCATTER, defines={"TYPE": "int"}, memory=memory)
    assert list_cached_buffers(program) == ["bins"]
    keys = i32([*range(300), 301, *[300] * 6000])  # the reset comes long before the last key
    with program.open("sim") as device:
        bins = device.buffer(np.zeros(301, i32))
        with pytest.raises(kern2hw.KernelFault, match="out-of-bounds"):
            device.queue().launch("scatter", device.buffer(keys), bins, i32(len(keys)))
            device.finish()
        *earlier_bins, last_bin = bins.read().tolist()
    assert earlier_bins == [1] * 300
    assert last_bin < 6000


def test_a_miss_causes_no_store_or_fault_from_stale_data(compile_source):
    program = compile_source(CHASE, max_cache_bytes=32)
    assert list_cached_buffers(program) == ["next"]
    successors = np.random.default_rng(0).integers(0, 12, 256, dtype=np.uint8)
    expected, node = [0] * 16, 0
    for i in range(200):
        node = int(successors[node * 16 + i % 16])
        expected[node] = i
    buffers = {"next": successors, "output": np.zeros(16, i32)}
    actual, _ = run_launches(program, buffers, [Launch("chase", [*buffers, i32(200)])], **STRESS_OPTIONS)
    assert actual["output"].tolist() == expected


def test_a_short_inner_loop_becomes_a_state(compile_source):
    program, text = compile_source(MATCH), np.random.default_rng(0).integers(0, 4, 2000, dtype=np.int8)
    buffers = {"text": text, "pattern": np.int8([0, 1, 0]), "failure": i32([0, 0, 1]), "count": i32([0])}
    actual, cycles = run_launches(program, buffers, [Launch("match", [*buffers, i32(2000), i32(3)])])
    assert actual["count"] == np.sum((text[:-2] == 0) & (text[1:-1] == 1) & (text[2:] == 0))
    assert cycles < 7 * 2000


@pytest.mark.parametrize(("type_name", "dtype"), [("uchar", np.uint8), ("int", i32)])
def test_a_small_table_serves_more_than_two_gathers_a_cycle(compile_source, type_name, dtype):
    program, cycles = compile_source(LOOK_UP, defines={"TYPE": type_name}, memory="onchip:64K"), {}
    for length in (256, 5000):  # the larger table exceeds a cache
        table = np.arange(length, dtype=i32) * 3
        a, b = np.random.default_rng(0).integers(0, length, (2, 2048)).astype(dtype)
        buffers = {"a": a, "b": b, "table": table, "y": np.zeros(2048, i32)}
        actual, cycles[length] = run_launches(program, buffers, [Launch("look_up", [*buffers], (2048,))])
        assert actual["y"].tolist() == (table[a] + table[b]).tolist()
    assert cycles[256] < 0.65 * 2048
    assert cycles[5000] < 1.5 * 2048


@pytest.mark.parametrize("has_peer", [False, True])
def test_atomics_use_a_cache_unless_another_kernel_has_some(compile_source, has_peer):
    program = compile_source(COUNT + COUNT.replace("count(", "peer(") * has_peer, memory="sdram")
    assert list_cached_buffers(program) == ["bins"] * (not has_peer)
    if not has_peer:
        keys = np.random.default_rng(0).integers(0, 5, 2000, dtype=np.uint8)
        buffers = {"keys": keys, "bins": np.zeros(5, i32)}
        actual, cycles = run_launches(program, buffers, [Launch("count", [*buffers], (2000,))])
        assert actual["bins"].tolist() == np.bincount(keys).tolist()
        assert cycles < 1.5 * 2000


def test_a_merge_and_an_output_counter_do_not_wait_for_memory(compile_source):
    a, b = np.sort(np.random.default_rng(0).integers(0, 9, (2, 500), dtype=i32))
    a[-1] = b[-1] = 9
    buffers = {"a": a, "b": b, "merged": np.zeros(998, i32), "runs": np.zeros(4500, np.uint8)}
    actual, cycles = run_launches(compile_source(MERGE), buffers, [Launch("merge", [*buffers, i32(998)])])
    merged = np.sort([*a, *b])[:998]
    assert actual["merged"].tolist() == merged.tolist()
    assert actual["runs"][: merged.sum()].tolist() == np.repeat(merged, merged).tolist()
    assert cycles < 2.5 * 998 + 1.2 * merged.sum()


def test_the_option_removes_caches(compile_source):
    assert list_cached_buffers(compile_source(CHASE, max_cache_bytes=0)) == []
