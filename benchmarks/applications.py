"""Applications written with no regard for hardware. `NAME_tuned` is each one rewritten for it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from case import Case, Launch
from numpy.lib.stride_tricks import sliding_window_view
from suite import i32

KERNELS = Path(__file__).parent / "kernels" / "applications"
_CORDIC_ANGLES = (8192, 4836, 2555, 1297, 651, 326, 163, 81, 41, 20, 10, 5)


def format_values(values) -> str:
    return ",".join(map(str, np.array(list(values), object).ravel()))


def _double_bytes(values):
    return (values << 1 ^ (values >> 7) * 0x1B) & 0xFF


def _compute_sbox():
    powers = [1]
    while len(powers) < 255:
        powers.append(powers[-1] ^ _double_bytes(powers[-1]))
    inverses = np.zeros(256, np.int64)
    inverses[powers] = np.roll(powers[::-1], 1)
    spread = inverses ^ inverses << 1 ^ inverses << 2 ^ inverses << 3 ^ inverses << 4
    return (spread ^ spread >> 8 ^ 0x63) & 0xFF


def aes(rng, block_count=256):
    plain, keys = (rng.integers(0, 256, (count, 4, 4), dtype=np.uint8) for count in (block_count, 11))
    sbox, state, (column, row) = _compute_sbox(), plain ^ keys[0], np.indices((4, 4))
    for number, key in enumerate(keys[1:], 1):
        state = sbox[state[:, (column + row) % 4, row]]
        if number < 10:
            parity = np.bitwise_xor.reduce(state, axis=2, keepdims=True)
            state = state ^ parity ^ _double_bytes(state ^ np.roll(state, -1, axis=2))
        state = state ^ key
    return Case(
        KERNELS / "aes.cl",
        {"plain": plain, "keys": keys, "cipher": np.zeros_like(plain)},
        [Launch("encrypt", ["plain", "keys", "cipher"], (block_count,))],
        {"cipher": state.astype(np.uint8)},
        block_count,
        defines={"SBOX_VALUES": format_values(sbox)},
    )


def dct(rng, block_count=64):
    pixels, (u, x) = rng.integers(0, 256, (block_count, 8, 8), dtype=np.uint8), np.indices((8, 8))
    cosines = np.rint(2048 * np.cos((2 * x + 1) * u * np.pi / 16) / np.where(u, 1, 2**0.5)).astype(np.int64)
    rows = (pixels.astype(np.int64) - 128) @ cosines.T >> 9
    return Case(
        KERNELS / "dct.cl",
        {"pixels": pixels, "coefficients": np.zeros(pixels.shape, np.int16)},
        [Launch("transform", ["pixels", "coefficients", i32(block_count)])],
        {"coefficients": (cosines @ rows >> 15).astype(np.int16)},
        pixels.size,
        defines={"COSINE_VALUES": format_values(cosines)},
    )


def _decimate(samples, taps):
    return (np.convolve(samples.astype(np.int64), taps)[3 : len(samples) : 4] >> 15).astype(np.int16)


def fm(rng, count=256):
    samples = rng.integers(-9999, 9999, (16 * count, 2), dtype=np.int16)
    channel_taps, audio_taps = (rng.integers(-2000, 2000, length, dtype=np.int16) for length in (16, 32))
    x, y = (_decimate(part, channel_taps).astype(np.int64) for part in samples.T)
    angles, x, y = np.where(x < 0, -32768, 0), abs(x), np.where(x < 0, -y, y)
    for k, angle in enumerate(_CORDIC_ANGLES):
        signs = np.where(y > 0, 1, -1)
        x, y, angles = x + signs * (y >> k), y - signs * (x >> k), angles + signs * angle
    audio = _decimate(np.diff(angles, prepend=0).astype(np.int16), audio_taps)
    buffers = {"samples": samples, "channel_taps": channel_taps, "audio_taps": audio_taps}
    launches = [
        Launch("filter_channel", ["samples", "channel_taps", i32(4 * count)]),
        Launch("discriminate", [i32(4 * count)]),
        Launch("filter_audio", ["audio", "audio_taps", i32(count)]),
    ]
    return Case(KERNELS / "fm.cl", buffers | {"audio": 0 * audio}, launches, {"audio": audio}, len(samples))


def median(rng, width=200, height=20):
    image = rng.integers(0, 256, (height, width), dtype=np.uint8)
    expected = np.median(sliding_window_view(image, (3, 3)), axis=(2, 3)).astype(np.uint8)
    launches = [Launch("filter", ["in", "out", i32(width), i32(height)])]
    buffers = {"in": image, "out": np.zeros_like(expected)}
    return Case(KERNELS / "median.cl", buffers, launches, {"out": expected}, image.size)


def packets(rng, packet_count=100):
    stream, payloads, errors = [], [], rng.integers(0, 2, packet_count)
    for error in errors:
        kind, payload, crc = rng.integers(0, 3), rng.integers(0, 256, rng.integers(0, 64)).tolist(), 0
        for value in payload:
            crc ^= value
            for _ in range(8):
                crc = (crc << 1 ^ 7 * (crc >> 7)) & 0xFF
        stream += [kind, len(payload), *payload, crc ^ error]
        payloads += payload * int(kind == 1)
    expected = {"payloads": np.uint8(payloads), "errors": i32([errors.sum()])}
    buffers = {"stream": np.uint8(stream)} | {name: np.zeros_like(array) for name, array in expected.items()}
    launches = [
        Launch("receive", ["stream", i32(len(stream))]),
        Launch("parse", ["payloads", "errors", i32(packet_count)]),
    ]
    return Case(KERNELS / "packets.cl", buffers, launches, expected, len(stream))


def chacha(rng, block_count=256):
    plain, initial = (rng.integers(0, 2**32, shape, dtype=np.uint32) for shape in ((block_count, 16), 16))
    state = np.tile(initial, (block_count, 1))
    state[:, 12] += np.arange(block_count, dtype=np.uint32)
    rows = list(state.reshape(-1, 4, 4).transpose(1, 0, 2).copy())
    for direction in (-1, 1) * 10:
        for (x, y, z), shift in zip([(0, 1, 3), (2, 3, 1)] * 2, (16, 12, 8, 7), strict=True):
            rows[x] += rows[y]
            rows[z] ^= rows[x]
            rows[z] = rows[z] << shift | rows[z] >> 32 - shift
        rows = [np.roll(row, direction * k, axis=1) for k, row in enumerate(rows)]
    buffers = {"plain": plain, "initial": initial, "cipher": np.zeros_like(plain)}
    launches, cipher = [Launch("encrypt", [*buffers], (block_count,))], plain ^ (np.hstack(rows) + state)
    return Case(KERNELS / "chacha.cl", buffers, launches, {"cipher": cipher}, block_count)


def equalize(rng, width=160, height=120):
    image = rng.normal(100, 20, (height, width)).clip(0, 255).astype(np.uint8)
    levels = np.cumsum(np.bincount(image.ravel(), minlength=256)) * 255 // image.size
    launches = [Launch("equalize", ["in", "out", i32(width), i32(height)])]
    expected = {"out": levels[image].astype(np.uint8)}
    return Case(KERNELS / "equalize.cl", {"in": image, "out": 0 * image}, launches, expected, image.size)


def viterbi(rng, length=1000):
    """The errors are sparse enough to be corrected, so the expected bits are the encoded ones."""
    bits = rng.integers(0, 2, length, dtype=np.uint8) * (np.arange(length) < length - 4)
    low, high = (np.convolve(bits, taps)[:length] & 1 for taps in ((1, 1, 0, 0, 1), (1, 0, 1, 1, 1)))
    symbols = ((low | high << 1) ^ (np.arange(length) % 23 == 7)).astype(np.uint8)
    buffers = {"symbols": symbols, "bits": 0 * bits}
    return Case(
        KERNELS / "viterbi.cl", buffers, [Launch("decode", [*buffers, i32(length)])], {"bits": bits}, length
    )


def kmeans(rng, count=4096):
    points, centres = (rng.integers(0, 256, (rows, 4), dtype=np.uint8) for rows in (count, 8))
    labels = ((points[:, None].astype(i32) - centres) ** 2).sum(axis=2).argmin(axis=1).astype(np.uint8)
    buffers = {"points": points, "centres": centres, "labels": 0 * labels}
    return Case(
        KERNELS / "kmeans.cl", buffers, [Launch("assign", [*buffers], (count,))], {"labels": labels}, count
    )


def yuv(rng, width=160, height=120):
    rgb = rng.integers(0, 256, (height, width, 3), dtype=np.uint8)
    sums = rgb.reshape(height // 2, 2, width // 2, 2, 3).sum(axis=(1, 3), dtype=np.int64)
    planes = {
        "luma": rgb @ (77, 150, 29) >> 8,
        "blue": 128 + (sums @ (-43, -85, 128) >> 10),
        "red": 128 + (sums @ (128, -107, -21) >> 10),
    }
    expected = {name: plane.astype(np.uint8) for name, plane in planes.items()}
    buffers = {"rgb": rgb} | {name: 0 * plane for name, plane in expected.items()}
    launches = [Launch("convert", [*buffers, i32(width), i32(height)])]
    return Case(KERNELS / "yuv.cl", buffers, launches, expected, width * height)


def _make_tuned_factory(make_case):
    def make_tuned_case(rng):
        case = make_case(rng)
        return replace(case, source=case.source.with_stem(f"{case.source.stem}_tuned"))

    make_tuned_case.__name__ = f"{make_case.__name__}_tuned"
    return make_tuned_case


NAIVE_CASES = [aes, dct, fm, median, packets, chacha, equalize, viterbi, kmeans, yuv]
CASES = [*NAIVE_CASES, *map(_make_tuned_factory, NAIVE_CASES)]
