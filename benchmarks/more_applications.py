"""Five more applications written with no regard for hardware. `NAME_tuned` is each one rewritten for it."""

import heapq
from dataclasses import replace
from pathlib import Path

import numpy as np
from case import Case, Launch
from suite import i32

KERNELS = Path(__file__).parent / "kernels" / "more_applications"
_PACKET = np.dtype(
    [
        ("source", "u4"),
        ("destination", "u4"),
        ("source_port", "u2"),
        ("destination_port", "u2"),
        ("protocol", "u1"),
        ("flags", "u1"),
        ("length", "u2"),
    ]
)
_RULE = np.dtype(
    [
        ("source", "u4"),
        ("source_mask", "u4"),
        ("destination", "u4"),
        ("destination_mask", "u4"),
        ("min_port", "u2"),
        ("max_port", "u2"),
        ("protocol", "u1"),
        ("action", "u1"),
        ("padding", "u2"),
    ]
)


def _design_peaking_filter(frequency, gain_db):
    """Return Q14 b0, b1, b2, a1, a2 of a biquad with a quality factor of 1, at 48 kHz."""
    angle, amplitude = 2 * np.pi * frequency / 48000, 10 ** (gain_db / 40)
    alpha, middle = np.sin(angle) / 2, -2 * np.cos(angle)
    terms = np.array([1 + alpha * amplitude, middle, 1 - alpha * amplitude, middle, 1 - alpha / amplitude])
    return np.rint(16384 * terms / (1 + alpha / amplitude)).astype(np.int16)


def equalizer(rng, sample_count=2048):
    samples = rng.integers(-24000, 24000, sample_count, dtype=np.int16)
    bands = ((250, 4), (1000, -3), (4000, 5), (10000, -2))
    coefficients = np.array([_design_peaking_filter(*band) for band in bands])
    signal = samples.tolist()
    for b0, b1, b2, a1, a2 in coefficients.tolist():
        x1 = x2 = y1 = y2 = 0
        for index, x in enumerate(signal):
            y = min(max(b0 * x + b1 * x1 + b2 * x2 - a1 * y1 - a2 * y2 >> 14, -32768), 32767)
            signal[index], x1, x2, y1, y2 = y, x, x1, y, y1
    return Case(
        KERNELS / "equalizer.cl",
        {"input": samples, "coefficients": coefficients, "output": np.zeros_like(samples)},
        [Launch("equalize", ["input", "coefficients", "output", i32(sample_count)])],
        {"output": np.array(signal, np.int16)},
        sample_count * len(bands),
    )


def dither(rng, width=96, height=64):
    image = (np.linspace(0, 224, width) + rng.integers(0, 32, (height, width))).astype(np.uint8)
    values, output = np.pad(image.astype(int), 1).tolist(), np.zeros_like(image)
    for y, x in np.ndindex(height, width):
        value = values[y + 1][x + 1]
        output[y, x] = level = 0 if value < 128 else 255
        for dy, dx, weight in ((0, 1, 7), (1, -1, 3), (1, 0, 5), (1, 1, 1)):
            values[y + 1 + dy][x + 1 + dx] += int((value - level) * weight / 16)
    return Case(
        KERNELS / "dither.cl",
        {"image": image, "errors": np.zeros(image.shape, np.int16), "output": np.zeros_like(image)},
        [Launch("dither", ["image", "errors", "output", i32(width), i32(height)])],
        {"output": output},
        image.size,
        updated=("errors",),
    )


def _split_words(numbers):
    return np.frombuffer(b"".join(number.to_bytes(32, "little") for number in numbers), np.uint32).copy()


def rsa(rng, signature_count=32):
    modulus = int.from_bytes(rng.bytes(32)) | 1 << 255 | 1
    signatures = [int.from_bytes(rng.bytes(32)) % modulus for _ in range(signature_count)]
    inverse = np.uint32(pow(-modulus, -1, 2**32))
    buffers = {
        "signatures": _split_words(signatures),
        "modulus": _split_words([modulus]),
        "r_squared": _split_words([2**512 % modulus]),
        "messages": _split_words([0] * signature_count),
    }
    return Case(
        KERNELS / "rsa.cl",
        buffers,
        [Launch("recover_messages", [*buffers, inverse], (signature_count,))],
        {"messages": _split_words(pow(signature, 65537, modulus) for signature in signatures)},
        signature_count * 18 * 8 * 15,
    )


def _build_huffman_code(counts):
    """Return the code and the code length of each symbol, given its number of occurrences in `counts`."""
    codes, lengths = np.zeros(256, np.uint16), np.zeros(256, np.uint8)
    heap = sorted((count, [symbol]) for symbol, count in enumerate(counts.tolist()) if count)
    while len(heap) > 1:
        (left_count, left), (right_count, right) = heapq.heappop(heap), heapq.heappop(heap)
        codes[right] |= np.uint16(1) << lengths[right]
        lengths[left + right] += 1
        heapq.heappush(heap, (left_count + right_count, left + right))
    assert lengths.max() <= 15
    return codes, lengths


def huffman(rng, text_size=8192):
    weights = np.arange(1, 257) ** -1.3
    text = rng.choice(256, text_size, p=weights / weights.sum()).astype(np.uint8)
    codes, lengths = _build_huffman_code(np.bincount(text))
    packed = np.packbits([int(bit) for symbol in text for bit in f"{codes[symbol]:0{lengths[symbol]}b}"])
    buffers = {
        "text": text,
        "codes": codes,
        "lengths": lengths,
        "output": np.zeros(2 * text_size, np.uint8),
        "output_size": np.zeros(1, np.int32),
    }
    return Case(
        KERNELS / "huffman.cl",
        buffers,
        [Launch("encode", [*buffers, i32(text_size)])],
        {"output": np.pad(packed, (0, 2 * text_size - packed.size)), "output_size": np.int32([packed.size])},
        text_size,
    )


def firewall(rng, packet_count=1024, rule_count=32):
    rules = np.zeros(rule_count, _RULE)
    packets = np.frombuffer(rng.bytes(packet_count * _PACKET.itemsize), _PACKET).copy()
    rules["min_port"] = rng.integers(0, 1024, rule_count)
    rules["max_port"] = rules["min_port"] + rng.choice([0, 100, 30000], rule_count)
    rules["protocol"], rules["action"] = rng.choice([0, 6, 17], rule_count), rng.integers(1, 8, rule_count)
    # Each packet has the address prefixes of one rule, and a port and a protocol that may not match it.
    targets = rng.integers(0, rule_count, packet_count)
    packets["destination_port"] = rules["min_port"][targets] + rng.choice([0, 0, 0, 50], packet_count)
    packets["protocol"] = rng.choice([6, 17], packet_count)
    port, protocol = packets["destination_port"][:, None], packets["protocol"][:, None]
    matches = (port >= rules["min_port"]) & (port <= rules["max_port"])
    matches &= (rules["protocol"] == 0) | (rules["protocol"] == protocol)
    for field in ("source", "destination"):
        rules[f"{field}_mask"] = 2**32 - 2 ** rng.choice([8, 16, 24], rule_count)
        masks = rules[f"{field}_mask"]
        rules[field] = rng.integers(0, 2**32, rule_count) & masks
        packets[field] = packets[field] & ~masks[targets] | rules[field][targets]
        matches &= packets[field][:, None] & masks == rules[field]
    matched, first_match = matches.any(axis=1), matches.argmax(axis=1)
    buffers = {
        "packets": packets.view(np.uint8),
        "rules": rules.view(np.uint8),
        "actions": np.zeros(packet_count, np.uint8),
    }
    return Case(
        KERNELS / "firewall.cl",
        buffers,
        [Launch("classify", [*buffers, i32(rule_count)], (packet_count,))],
        {"actions": np.where(matched, rules["action"][first_match], 0)},
        int(np.where(matched, first_match + 1, rule_count).sum()),
    )


def _replace_source(case, **launch_changes):
    """Return `case` with its `_tuned` source, and with `launch_changes` applied to its launch."""
    source = case.source.with_stem(f"{case.source.stem}_tuned")
    return replace(case, source=source, launches=[replace(case.launches[0], **launch_changes)])


def _convert_to_task(case):
    """Return the tuned `case` as a single work-item, whose last argument is the original global size."""
    launch = case.launches[0]
    return _replace_source(case, args=[*launch.args, i32(launch.global_size[0])], global_size=(1,))


def equalizer_tuned(rng):
    return _replace_source(equalizer(rng))


def dither_tuned(rng):
    case = dither(rng)
    del case.buffers["errors"]
    case.launches[0].args.remove("errors")
    return replace(_replace_source(case), updated=())


def rsa_tuned(rng):
    case = _convert_to_task(rsa(rng))
    return replace(case, buffers={name: words.view(np.uint64) for name, words in case.buffers.items()})


def huffman_tuned(rng):
    return _replace_source(huffman(rng))


def firewall_tuned(rng):
    return _convert_to_task(firewall(rng))


CASES = [
    equalizer,
    equalizer_tuned,
    dither,
    dither_tuned,
    rsa,
    rsa_tuned,
    huffman,
    huffman_tuned,
    firewall,
    firewall_tuned,
]
