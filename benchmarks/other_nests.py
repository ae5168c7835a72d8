"""Loop nests of other kinds than `loop_nests`. They were written after the tiling search was tuned."""

from pathlib import Path

import numpy as np
from case import Case, Launch
from loop_nests import DSP_PER_FLOAT_PRODUCT
from numpy.lib.stride_tricks import sliding_window_view
from suite import generate_floats, i32, sum_in_order

KERNELS = Path(__file__).parent / "other_nests"


def make_case(
    name, inputs, outputs, scalars, steps, products_per_step=0, global_size=(1,), directory=KERNELS
):
    """An output that is also in `inputs` is updated in place."""
    buffers = inputs | {key: inputs.get(key, np.zeros_like(array)) for key, array in outputs.items()}
    launch = Launch(name, [*buffers, *map(i32, scalars)], global_size)
    updated = tuple(key for key in outputs if key in inputs)
    return Case(
        directory / f"{name}.cl", buffers, [launch], outputs, steps, {}, steps * products_per_step, updated
    )


def max_pool(rng, channels=24, height=100, width=120):
    planes = rng.integers(-128, 128, (channels, height, width), np.int8)
    out = planes.reshape(channels, height // 2, 2, width // 2, 2).max((2, 4))
    return make_case("max_pool", {"in": planes}, {"out": out}, planes.shape, planes.size)


def depthwise(rng, channels=32, size=58):
    planes, weights = (rng.integers(-128, 128, (channels, n, n), np.int8) for n in (size, 3))
    sums = np.einsum("cyxab,cab->cyx", sliding_window_view(planes.astype(i32), (3, 3), (1, 2)), weights)
    inputs, out = {"in": planes, "weights": weights}, (sums >> 3).astype(np.int16)
    return make_case("depthwise", inputs, {"out": out}, [size], out.size * 9, 1, out.shape[::-1])


def strided_conv(rng, size=57, inputs=24, outputs=40, k=3):
    image = rng.integers(-999, 999, (size, size, inputs), np.int16)
    weights = rng.integers(-999, 999, (k, k, inputs, outputs), np.int16)
    windows = sliding_window_view(image.astype(i32), (k, k), (0, 1))[::2, ::2]
    out = np.maximum(np.einsum("yxiab,abio->yxo", windows, weights), 0)
    scalars, steps = [size, len(out), inputs, outputs, k], out.size * k * k * inputs
    return make_case("strided_conv", {"in": image, "weights": weights}, {"out": out}, scalars, steps, 1)


def distances(rng, n=250, dimensions=20):
    points = generate_floats(rng, n, dimensions)
    out, size = sum_in_order((points[:, None] - points) ** 2), -(-n // 16) * 16
    steps = out.size * dimensions
    return make_case(
        "distances",
        {"points": points},
        {"out": out},
        points.shape,
        steps,
        DSP_PER_FLOAT_PRODUCT,
        (size, size),
    )


def min_plus(rng, n=180):
    a = rng.integers(1, 9999, (n, n), np.uint16)
    return make_case("min_plus", {"a": a}, {"out": np.minimum(a, (a[:, :, None] + a).min(1))}, [n], n**3)


def gram(rng, n=200, m=240):
    a, c = rng.integers(-999, 999, (n, m), np.int16), rng.integers(-9999, 9999, (n, n), i32)
    expected = np.where(np.tri(n, dtype=bool), 3 * c + a.astype(i32) @ a.T, c)
    return make_case("gram", {"a": a, "c": c}, {"c": expected}, [n, m], n * (n + 1) // 2 * m, 1)


def normal_equations(rng, rows=250, columns=300):
    a, x, y = generate_floats(rng, rows, columns), *generate_floats(rng, 2, columns)
    product = sum_in_order(a * x)
    expected = {"product": product, "y": sum_in_order(np.column_stack([y, a.T * product]))}
    inputs = {"a": a, "x": x, "product": np.zeros_like(product), "y": y}
    return make_case("normal_equations", inputs, expected, a.shape, 2 * a.size, DSP_PER_FLOAT_PRODUCT)


def batched_product(rng, batch=12, n=72):
    a, b = rng.integers(-128, 128, (2, batch, n, n), np.int8)
    c = a.astype(i32) @ b
    return make_case("batched_product", {"a": a, "b": b}, {"c": c}, [n], c.size * n, 1, (n, n, batch))


def wave3d(rng, depth=28, height=60, width=70):
    now, before = rng.integers(-9999, 9999, (2, depth, height, width), i32)
    near, far = (sum(np.roll(now, s * r, axis) for s in (-1, 1) for axis in range(3)) for r in (1, 2))
    expected, inner = before.copy(), (slice(2, -2),) * 3
    expected[inner] = (2 * now - before + (16 * near - far - 90 * now >> 6))[inner]
    inputs, size = {"now": now, "before": before}, expected[inner].shape[::-1]
    return make_case("wave3d", inputs, {"before": expected}, [width, height], expected[inner].size, 0, size)


def filter_bank(rng, length=4000, filters=12, tap_count=100):
    signal, taps = (rng.integers(-2048, 2048, shape, np.int16) for shape in (length, (filters, tap_count)))
    out = np.array([np.convolve(signal.astype(i32), row)[:length] >> 14 for row in taps], np.int16)
    scalars = [length, filters, tap_count]
    return make_case(
        "filter_bank", {"signal": signal, "taps": taps}, {"out": out}, scalars, out.size * tap_count, 1
    )


CASES = [
    *(max_pool, depthwise, strided_conv, distances, min_plus),
    *(gram, normal_equations, batched_product, wave3d, filter_bank),
]
