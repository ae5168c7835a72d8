"""Loop nests that were written after the last tuning of the search, to measure it on unseen kernels."""

from functools import partial
from pathlib import Path

import numpy as np
import other_nests
from numpy.lib.stride_tricks import sliding_window_view
from suite import i32

make_case = partial(other_nests.make_case, directory=Path(__file__).parent / "unseen_nests")


def generate_bytes(rng, *shape):
    return rng.integers(-128, 128, shape, np.int8)


def block_match(rng, height=120, width=160, size=16):
    image, pattern = (rng.integers(0, 256, shape, np.uint8) for shape in ((height, width), (size, size)))
    cost = abs(sliding_window_view(image.astype(i32), pattern.shape) - pattern).sum((2, 3), i32)
    inputs, steps = {"image": image, "pattern": pattern}, cost.size * pattern.size
    return make_case("block_match", inputs, {"cost": cost}, [width, size], steps, 0, cost.shape[::-1])


def hamming(rng, query_count=200, key_count=300, words=8):
    queries, keys = (rng.integers(0, 1 << 32, (n, words), np.uint32) for n in (query_count, key_count))
    out = np.bitwise_count(queries[:, None] ^ keys).sum(2, np.uint16)
    inputs, scalars = {"queries": queries, "keys": keys}, [query_count, key_count, words]
    return make_case("hamming", inputs, {"distances": out}, scalars, out.size * words)


def beamform(rng, beams=40, antennas=48, length=600):
    weights, samples = (
        rng.integers(-999, 999, (*s, 2), np.int16) for s in ((beams, antennas), (antennas, length))
    )
    product = (weights @ [1, 1j]) @ (samples @ [1, 1j])
    out = (np.stack([product.real, product.imag], 2).astype(i32) >> 12).astype(np.int16)
    inputs, steps = {"weights": weights, "samples": samples}, beams * antennas * length
    return make_case("beamform", inputs, {"beams": out}, [antennas, length], steps, 4, (length, beams))


def recurrent_cell(rng, batch=100, inputs=120, units=200):
    shapes = {"x": (batch, inputs), "state": (batch, units), "w": (units, inputs), "u": (units, units)}
    arrays = {name: generate_bytes(rng, *shape) for name, shape in shapes.items()}
    x, state, w, u = (array.astype(i32) for array in arrays.values())
    arrays["bias"] = rng.integers(-9999, 9999, units, i32)
    out = np.clip(x @ w.T + state @ u.T + arrays["bias"] >> 10, -127, 127).astype(np.int8)
    return make_case(
        "recurrent_cell", arrays, {"next": out}, [batch, inputs, units], out.size * (inputs + units), 1
    )


def causal_scores(rng, heads=3, length=140, depth=64):
    q, k = generate_bytes(rng, 2, length, heads, depth)
    scores = np.tril(np.einsum("ihd,jhd->hij", q.astype(i32), k.astype(i32))).copy()
    steps = heads * length * (length + 1) // 2 * depth
    return make_case("causal_scores", {"q": q, "k": k}, {"scores": scores}, [heads, length, depth], steps, 1)


def dilated_conv(rng, length=1000, inputs=24, outputs=32, taps=7):
    signal, weights = (
        rng.integers(-999, 999, s, np.int16) for s in ((inputs, length), (outputs, inputs, taps))
    )
    padded = np.pad(signal.astype(i32), ((0, 0), (2 * taps - 2, 0)))
    windows = sliding_window_view(padded, 2 * taps - 1, 1)[:, :, ::-2]
    out = (np.einsum("ctk,ock->ot", windows, weights, order="C") >> 12).astype(np.int16)
    arrays, steps = {"in": signal, "weights": weights}, out.size * inputs * taps
    return make_case(
        "dilated_conv", arrays, {"out": out}, [length, inputs, taps], steps, 1, (length, outputs)
    )


def planes_to_pixels(rng, channels=40, height=45, width=60):
    planes, mean = (rng.integers(-999, 999, s, np.int16) for s in ((channels, height, width), channels))
    out = np.ascontiguousarray(planes.transpose(1, 2, 0) - mean)
    return make_case("planes_to_pixels", {"in": planes, "mean": mean}, {"out": out}, planes.shape, out.size)


def mttkrp(rng, n=50, rank=24):
    tensor, (b, c) = generate_bytes(rng, n, n, n), generate_bytes(rng, 2, n, rank)
    initial = rng.integers(-999, 999, (n, rank), i32)
    out = initial + np.einsum("ijk,jr,kr->ir", tensor.astype(i32), b, c)
    return make_case(
        "mttkrp", {"tensor": tensor, "b": b, "c": c, "out": initial}, {"out": out}, [n, rank], n**3 * rank, 2
    )


def dilate(rng, width=320, height=200, radius=2):
    image, size = rng.integers(0, 256, (height, width), np.uint8), 2 * radius + 1
    out = sliding_window_view(np.pad(image, radius), (size, size)).max((2, 3))
    return make_case(
        "dilate", {"in": image}, {"out": out}, [width, height, radius], out.size * size**2, 0, (width, height)
    )


def local_product(rng, rows=160, columns=192, depth=320):
    a, b = generate_bytes(rng, rows, depth), generate_bytes(rng, columns, depth)
    c = a.astype(i32) @ b.T.astype(i32)
    case = make_case("local_product", {"a": a, "b": b}, {"c": c}, [depth], c.size * depth, 1, (columns, rows))
    case.launches[0].local_size = (8, 8)
    return case


CASES = [
    *(block_match, hamming, beamform, recurrent_cell, causal_scores),
    *(dilated_conv, planes_to_pixels, mttkrp, dilate, local_product),
]
