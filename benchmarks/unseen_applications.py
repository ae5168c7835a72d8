"""A further five applications written with no regard for hardware. `NAME_tuned` is each one's rewrite."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from applications import format_values
from case import Case, Launch

KERNELS = Path(__file__).parent / "kernels" / "unseen_applications"
_WORDS = [
    *(
        "the",
        "of",
        "and",
        "to",
        "in",
        "a",
        "is",
        "that",
        "data",
        "stream",
        "window",
        "match",
        "token",
        "length",
        "buffer",
        "compress",
    ),
]


def fft(rng, frame_count=16):
    samples = rng.integers(-20000, 20000, (frame_count, 256, 2), dtype=np.int16)
    angles = 2 * np.pi * np.arange(128) / 256
    cosines, sines = (np.rint(32767 * function(angles)).astype(np.int64) for function in (np.cos, np.sin))
    values = samples[:, [int(f"{index:08b}"[::-1], 2) for index in range(256)]].astype(np.int64)
    for stage in range(8):
        pairs = values.reshape(frame_count, -1, 2, 1 << stage, 2)
        a, b_re, b_im = pairs[:, :, 0], pairs[:, :, 1, :, 0], pairs[:, :, 1, :, 1]
        c, s = cosines[:: 128 >> stage], sines[:: 128 >> stage]
        product = np.stack([b_re * c + b_im * s, b_im * c - b_re * s], axis=-1) >> 15
        values = np.stack([a + product, a - product], axis=2) >> 1
    return Case(
        KERNELS / "fft.cl",
        {"samples": samples, "spectra": np.zeros_like(samples)},
        [Launch("transform_frames", ["samples", "spectra", np.int32(frame_count)])],
        {"spectra": values.reshape(samples.shape).astype(np.int16)},
        frame_count * 1024,
        defines={"COSINE_VALUES": format_values(cosines), "SINE_VALUES": format_values(sines)},
    )


def _compute_taps(source_size, target_size):
    coordinates = np.arange(target_size) * ((source_size << 16) // target_size)
    return coordinates >> 16, np.minimum((coordinates >> 16) + 1, source_size - 1), coordinates >> 8 & 255


def resize(rng, source_width=128, source_height=96, target_width=192, target_height=144):
    source = rng.integers(0, 256, (source_height, source_width), dtype=np.uint8)
    x0, x1, x_weight = _compute_taps(source_width, target_width)
    y0, y1, y_weight = _compute_taps(source_height, target_height)
    rows = source[:, x0] * (256 - x_weight) + source[:, x1] * x_weight
    expected = (rows[y0] * (256 - y_weight[:, None]) + rows[y1] * y_weight[:, None] + 32768) >> 16
    sizes = map(np.int32, (source_width, source_height, target_width, target_height))
    return Case(
        KERNELS / "resize.cl",
        {"source": source, "target": np.zeros(expected.shape, np.uint8)},
        [Launch("resize_image", ["source", "target", *sizes], (target_width, target_height))],
        {"target": expected.astype(np.uint8)},
        expected.size,
    )


def lz77(rng, size=2048):
    text = " ".join(rng.choice(_WORDS, size)).encode()[:size]
    tokens, position = [], 0
    while position < size:
        best_length = best_distance = 0
        limit = min(15, size - 1 - position)
        for distance in range(1, min(32, position) + 1):
            mismatches = (k for k in range(limit) if text[position + k] != text[position + k - distance])
            if (length := next(mismatches, limit)) > best_length:
                best_length, best_distance = length, distance
        tokens += [best_distance, best_length, text[position + best_length]]
        position += best_length + 1
    expected = np.zeros(3 * size, np.uint8)
    expected[: len(tokens)] = tokens
    return Case(
        KERNELS / "lz77.cl",
        {
            "text": np.frombuffer(text, np.uint8).copy(),
            "tokens": np.zeros_like(expected),
            "output_size": np.zeros(1, np.int32),
        },
        [Launch("compress_text", ["text", "tokens", "output_size", np.int32(size)])],
        {"tokens": expected, "output_size": np.array([len(tokens)], np.int32)},
        size,
    )


def _compute_keccak_tables():
    rotations, x, y = [0] * 25, 1, 0
    for step in range(24):
        rotations[x + 5 * y] = (step + 1) * (step + 2) // 2 % 64
        x, y = y, (2 * x + 3 * y) % 5
    constants, lfsr = [0] * 24, 1
    for round_index, bit in np.ndindex(24, 7):
        constants[round_index] |= (lfsr & 1) << (2**bit - 1)
        lfsr = lfsr << 1 ^ (lfsr >> 7) * 0x171
    return constants, rotations


def sha3(rng, size=4000):
    message = rng.integers(0, 256, size, dtype=np.uint8)
    constants, rotations = _compute_keccak_tables()
    return Case(
        KERNELS / "sha3.cl",
        {"message": message, "digest": np.zeros(32, np.uint8)},
        [Launch("hash_message", ["message", "digest", np.int32(size)])],
        {"digest": np.frombuffer(hashlib.sha3_256(message.tobytes()).digest(), np.uint8)},
        size,
        defines={
            "ROUND_CONSTANT_VALUES": format_values(f"{constant:#x}UL" for constant in constants),
            "ROTATION_VALUES": format_values(rotations),
        },
    )


def reed_solomon(rng, packet_count=32):
    packets = rng.integers(0, 256, (packet_count, 188), dtype=np.uint8)
    powers = [1]
    while len(powers) < 255:
        powers.append(powers[-1] << 1 ^ (powers[-1] >> 7) * 0x11D)
    exponentials, logarithms = np.array(powers), np.zeros(256, np.int64)
    logarithms[exponentials] = np.arange(255)
    products = exponentials[(logarithms[:, None] + logarithms) % 255]
    products[0] = products[:, 0] = 0
    generator = np.array([1])
    for root in powers[:16]:
        generator = np.append(generator, 0) ^ np.append(0, products[root, generator])
    remainders = np.pad(packets.astype(np.int64), ((0, 0), (0, 16)))
    for index in range(188):
        remainders[:, index : index + 17] ^= products[remainders[:, index, None], generator]
    expected = np.hstack([packets, remainders[:, 188:].astype(np.uint8)])
    # Row `bit` is the parity of a 32-byte chunk in which only that bit is set. The tuned kernel reads it.
    columns = np.pad(np.packbits(np.eye(256, dtype=np.uint8), axis=1, bitorder="little"), ((0, 0), (0, 16)))
    for index in range(32):
        columns[:, index : index + 17] ^= products[columns[:, index, None], generator].astype(np.uint8)
    return Case(
        KERNELS / "reed_solomon.cl",
        {"packets": packets, "codewords": np.zeros_like(expected)},
        [Launch("encode_packets", ["packets", "codewords", np.int32(packet_count)])],
        {"codewords": expected},
        expected.size,
        defines={
            "EXPONENTIAL_VALUES": format_values(exponentials),
            "LOGARITHM_VALUES": format_values(logarithms),
            "GENERATOR_VALUES": format_values(generator[1:]),
            "COLUMN_VALUES": format_values(columns[:, 32:].copy().view(np.uint32).ravel()),
        },
    )


def _make_tuned_factory(factory):
    def make_tuned_case(rng):
        case = factory(rng)
        launches = [replace(launch, global_size=(1,)) for launch in case.launches]
        source = case.source.with_stem(f"{factory.__name__}_tuned")
        # Byte buffers are compatible with the tuned kernels' vector pointers.
        buffers = {name: array.view(np.uint8) for name, array in case.buffers.items()}
        return replace(case, source=source, launches=launches, buffers=buffers)

    make_tuned_case.__name__ = f"{factory.__name__}_tuned"
    return make_tuned_case


_NAIVE_CASES = [fft, resize, lz77, sha3, reed_solomon]
CASES = [*_NAIVE_CASES, *map(_make_tuned_factory, _NAIVE_CASES)]
