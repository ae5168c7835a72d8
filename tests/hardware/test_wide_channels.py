"""Channel networks whose kernels are widened together, and histograms in lanes."""

import copy

import numpy as np
import pytest
from support.running import STRESS_OPTIONS, Launch, run_launches

import kern2hw
from kern2hw.config import LoopConfig

CHAIN = """
    channel uchar raw, scaled;
    kernel void send(global const uchar *restrict in, int start, int n) {
        for (int i = 0; i < n; i++) write_channel_intel(raw, in[start + i]);
    }
    __attribute__((autorun)) kernel void scale() {
        uchar previous = 0;
        while (1) {
            uchar x = read_channel_intel(raw);
            write_channel_intel(scaled, (uchar)(3 * x + previous));
            previous = x;
        }
    }
    kernel void receive(global uchar *restrict out, int start, int n) {
        for (int i = 0; i < n; i++) out[start + i] = read_channel_intel(scaled);
    }"""
VALUES = np.random.default_rng(0).integers(0, 256, 1024, dtype=np.uint8)
EXPECTED = 3 * VALUES + np.concatenate([np.uint8([0]), VALUES[:-1]])


def run_chain(program, sent_counts, received_counts, **open_options):
    """Return the cycles that the launches take, after checking the items."""
    with program.open("sim", **open_options) as device:
        source, sink, events = device.buffer(VALUES), device.buffer(0 * VALUES), []
        for kernel, buffer, counts in (("send", source, sent_counts), ("receive", sink, received_counts)):
            queue = device.queue()
            for start, count in zip(np.cumsum([0, *counts]), counts, strict=False):
                events.append(queue.launch(kernel, buffer, int(start), count))
        device.finish(timeout=60)
        total = sum(received_counts)
        assert sink.read()[:total].tolist() == EXPECTED[:total].tolist()
        return max(event.end_cycle for event in events) - min(event.start_cycle for event in events)


def test_a_chain_moves_several_items_per_cycle(build):
    assert run_chain(build(CHAIN), [1024], [1024]) < 1024 / 3


@pytest.mark.parametrize("open_options", [{}, STRESS_OPTIONS])
def test_launches_of_any_length_keep_the_order(build, open_options):
    run_chain(build(CHAIN), [1, 403, 7, 300], [402, 2, 1, 306], **open_options)


def test_a_relay_passes_on_less_than_a_packet(build):
    run_chain(build(CHAIN), [1], [1])


def test_the_level_of_a_wide_channel_counts_items(build):
    with build(CHAIN).open("sim") as device:
        queue, buffer = device.queue(), device.buffer(VALUES)
        queue.launch("send", buffer, 0, 5)
        queue.launch("receive", buffer, 0, 2)
        device.finish(timeout=60)
        assert sum(channel.level for channel in device.status().channels.values()) == 3


def test_both_ends_of_a_channel_need_the_same_lanes(build):
    config = build(CHAIN).design.config
    narrow = copy.replace(config.kernels["send"], loops={1: LoopConfig()})
    with pytest.raises(kern2hw.CompileError, match="channel 'raw' needs one read and one write with equal"):
        _ = build(CHAIN, config=copy.replace(config, kernels=config.kernels | {"send": narrow})).design.plan


def test_local_atomics_of_lanes_update_separate_histograms(build):
    program = build(
        """
        __attribute__((reqd_work_group_size(256, 1, 1)))
        kernel void k(global const uchar *restrict in, global uint *restrict out) {
            local uint bins[256];
            bins[get_local_id(0)] = 0;
            barrier(CLK_LOCAL_MEM_FENCE);
            atomic_inc(&bins[in[get_global_id(0)] & 15]);
            barrier(CLK_LOCAL_MEM_FENCE);
            out[get_global_id(0)] = bins[get_local_id(0)];
        }""",
        lanes=4,
    )
    buffers = {"in": VALUES, "out": np.zeros(1024, np.uint32)}
    actual, cycles = run_launches(program, buffers, [Launch("k", ["in", "out"], (1024,), (256,))])
    expected = [np.bincount(group & 15, minlength=256) for group in VALUES.reshape(4, 256)]
    assert actual["out"].tolist() == np.concatenate(expected).tolist()
    assert cycles < 700


def test_histograms_in_separate_columns_are_updated_together(build):
    program = build("""
        kernel void k(global const uchar8 *restrict in, global uint *restrict out, int n) {
            uint bins[16][8] = {0};
            #pragma unroll 1
            for (int i = 0; i < n; i++)
                #pragma unroll
                for (int k = 0; k < 8; k++) bins[in[i][k] & 15][k]++;
            for (int v = 0; v < 16; v++) out[v] = bins[v][2] + bins[v][7];
        }""")
    buffers = {"in": VALUES, "out": np.zeros(16, np.uint32)}
    actual, cycles = run_launches(program, buffers, [Launch("k", ["in", "out", np.int32(128)])])
    assert actual["out"].tolist() == np.bincount(VALUES.reshape(-1, 8)[:, [2, 7]].ravel() & 15).tolist()
    assert cycles < 128 + 200
