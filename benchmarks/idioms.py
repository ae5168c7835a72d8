"""Idioms as users first write them, with no tuning for hardware."""

import hashlib
from pathlib import Path

import numpy as np
from case import Case, Launch
from numpy.lib.stride_tricks import sliding_window_view
from suite import i32, u32

KERNELS = Path(__file__).parent / "kernels" / "idioms"
BINOMIAL = np.array([1, 4, 6, 4, 1])


def video(rng, height=16, width=640, threshold=40):
    rgb = rng.integers(0, 256, (height, width, 3), dtype=np.uint8)
    grey = rgb @ np.array([77, 150, 29]) >> 8
    blurred = np.einsum("yxab,a,b->yx", sliding_window_view(grey, (5, 5)), BINOMIAL, BINOMIAL) >> 8
    windows, sobel = sliding_window_view(blurred, (3, 3)), np.outer([1, 2, 1], [-1, 0, 1])
    gradient = sum(abs(np.einsum("yxab,ab->yx", windows, taps)) for taps in (sobel, sobel.T))
    expected = (gradient > threshold).astype(np.uint8) * 255
    launches = [
        Launch("convert_grey", ["rgb", i32(height)]),
        Launch("blur", [i32(height)]),
        Launch("sobel", [i32(height)]),
        Launch("apply_threshold", ["edges", i32(height), i32(threshold)]),
    ]
    return Case(
        KERNELS / "video.cl",
        {"rgb": rgb, "edges": np.zeros_like(expected)},
        launches,
        {"edges": expected},
        height * width,
    )


def window(rng, count=1024):
    samples = rng.integers(0, 200, count, dtype=np.uint8)
    columns = np.pad(samples.astype(i32) + np.arange(5)[:, None], ((0, 0), (4, 0)))
    sums = np.einsum("ixj,i,j->x", sliding_window_view(columns, 5, axis=1), BINOMIAL, BINOMIAL)
    return Case(
        KERNELS / "window.cl",
        {"in": samples, "out": np.zeros_like(samples)},
        [Launch("blur", ["in", "out", i32(count)])],
        {"out": (sums >> 8).astype(np.uint8)},
        count * 25,
    )


def decimate(rng, count=256):
    samples = rng.integers(-100, 100, count * 16, dtype=i32)
    expected = samples.cumsum(dtype=i32).cumsum(dtype=i32)[15::16].copy()
    return Case(
        KERNELS / "decimate.cl",
        {"in": samples, "out": np.zeros(count, i32)},
        [Launch("decimate", ["in", "out", i32(count)])],
        {"out": expected},
        count * 16,
    )


def maximum(rng, count=512):
    values = rng.integers(0, 2**31, count * 16, dtype=i32)
    return Case(
        KERNELS / "maximum.cl",
        {"in": values, "out": np.zeros(1, i32)},
        [Launch("reduce_nested_maximum", ["in", "out", i32(count)])],
        {"out": i32([values.max()])},
        count,
    )


def branches(rng, count=512):
    values = rng.integers(-999, 999, count, dtype=i32)
    return Case(
        KERNELS / "branches.cl",
        {"input": values, "output": np.zeros_like(values)},
        [Launch("produce", ["input", i32(count)]), Launch("consume", ["output", i32(count)])],
        {"output": np.where(np.arange(count) & 1, values, -values)},
        count,
    )


def intersect(rng, count=300):
    matches = np.intersect1d(2 * np.arange(count), 3 * np.arange(count)).size
    launches = [
        Launch("produce_left", [i32(count)]),
        Launch("produce_right", [i32(count)]),
        Launch("intersect", ["output"]),
    ]
    return Case(
        KERNELS / "intersect.cl",
        {"output": np.zeros(1, i32)},
        launches,
        {"output": i32([matches])},
        2 * count - matches,
    )


def accumulate(rng, count=2048):
    values, totals = rng.integers(-999, 999, (2, count), dtype=i32)
    return Case(
        KERNELS / "accumulate.cl",
        {"input": values, "totals": totals},
        [Launch("accumulate", ["input", "totals", i32(count)])],
        {"totals": totals + 3 * values},
        count,
    )


def double_buffer(rng, count=256):
    values = rng.integers(-999, 999, (count, 4), dtype=i32)
    expected = values.reshape(-1, 4, 8).transpose(0, 2, 1).reshape(count, 4)
    return Case(
        KERNELS / "double_buffer.cl",
        {"input": values, "output": np.zeros_like(values)},
        [Launch("transpose", ["input", "output", i32(count)])],
        {"output": expected},
        count + 8,
    )


def prefix_sum(rng, count=1024):
    values = rng.integers(-999, 999, count, dtype=i32)
    values[0] = 0
    return Case(
        KERNELS / "prefix_sum.cl",
        {"totals": np.zeros_like(values), "input": values},
        [Launch("scan", ["totals", "input", i32(count)])],
        {"totals": values.cumsum(dtype=i32)},
        count,
    )


def align(rng, length=1024):
    query, subject = rng.integers(0, 4, 64, dtype=np.uint8), rng.integers(0, 4, length, dtype=np.uint8)
    row, offsets, best = np.zeros(65, np.int64), np.arange(65), 0
    for base in subject:
        row[1:] = np.maximum(np.maximum(row[:-1] + np.where(query == base, 2, -1), row[1:] - 1), 0)
        row = np.maximum.accumulate(row + offsets) - offsets
        best = max(best, row.max())
    return Case(
        KERNELS / "align.cl",
        {"query": query, "subject": subject, "score": np.zeros(1, np.int16)},
        [Launch("align", ["query", "subject", "score", i32(length)])],
        {"score": np.int16([best])},
        64 * length,
    )


def sha256(rng, message_count=256, block_count=4):
    length = 64 * block_count - 9
    messages = [row.tobytes() for row in rng.integers(0, 256, (message_count, length), dtype=np.uint8)]
    padded = b"".join(message + b"\x80" + (8 * length).to_bytes(8) for message in messages)
    digests = np.frombuffer(b"".join(hashlib.sha256(message).digest() for message in messages), ">u4").astype(
        u32
    )
    return Case(
        KERNELS / "sha256.cl",
        {"messages": np.frombuffer(padded, ">u4").astype(u32), "digests": np.zeros_like(digests)},
        [Launch("sha256", ["messages", "digests", i32(block_count)], (message_count,))],
        {"digests": digests},
        message_count * block_count * 128,
    )


def edit_distance(rng, a_length=500, b_length=70):
    a, b = (rng.integers(0, 4, length, dtype=np.uint8) for length in (a_length, b_length))
    row = offsets = np.arange(a_length + 1)
    for number, letter in enumerate(b, 1):
        row = np.r_[number, np.minimum(row[1:] + 1, row[:-1] + (a != letter))]
        row = np.minimum.accumulate(row - offsets) + offsets
    row[0] = 0
    launches = [Launch("measure", ["a", "b", "row", i32(a_length), i32(b_length)])]
    buffers = {"a": a, "b": b, "row": np.zeros(a_length + 1, i32)}
    return Case(
        KERNELS / "edit_distance.cl", buffers, launches, {"row": row.astype(i32)}, a_length * b_length
    )


CASES = [
    video,
    window,
    decimate,
    maximum,
    branches,
    intersect,
    accumulate,
    double_buffer,
    prefix_sum,
    align,
    sha256,
    edit_distance,
]

# The cycles of a rewrite for hardware.
MAX_CYCLES = {
    "video": 11_000,
    "window": 1_150,
    "decimate": 4_200,
    "maximum": 650,
    "branches": 620,
    "intersect": 1_100,
    "accumulate": 350,
    "double_buffer": 600,
    "prefix_sum": 1_150,
    "align": 4_500,
    "sha256": 12_000,
    "edit_distance": 8_000,
}
