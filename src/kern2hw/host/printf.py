"""Formats a kernel's `printf` calls on the host, by OpenCL's rules."""

import math
import re
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from kern2hw.ir.attributes import DataType, PrintFormat

_CONVERSION = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\d*)(?:\.(?P<precision>\d*))?(?:v\d+)?(?P<length>hh|hl|h|ll|l)?"
    r"(?P<letter>[diouxXfFeEgGaAcps%])"
    r"|%\{(?P<byte>[0-9a-f]{2})\}"
)
_LENGTH_BITS = {"hh": 8, "h": 16, "hl": 32, "l": 64, "ll": 64}


def print_call(print_format: PrintFormat, operands: Sequence[int]) -> None:
    """Print one call. Each operand is the unsigned value of a scalar's or vector's little-endian bytes."""
    print_output(format_call(print_format, operands))


def print_output(data: bytes) -> None:
    """Print the results of `format_call`."""
    if buffer := getattr(sys.stdout, "buffer", None):
        sys.stdout.flush()  # keeps the order of the host program's own output
        buffer.write(data)
    else:  # a text-only stream, as in a notebook
        sys.stdout.write(data.decode(errors="backslashreplace"))
    sys.stdout.flush()


def format_call(print_format: PrintFormat, operands: Sequence[int]) -> bytes:
    """Return the output of one call. The intermediate strings have one character per byte."""
    values = zip(print_format.types, operands, strict=True)

    def format_conversion(spec: re.Match[str]) -> str:
        if spec["byte"]:
            return chr(int(spec["byte"], 16))
        if spec["letter"] == "%":
            return "%"
        if (value := next(values, None)) is None:
            return spec[0]
        if spec["letter"] == "s":
            return spec[0] % _look_up_string(print_format, value[1])
        return ",".join(_format_field(spec, lane) for lane in _unpack_lanes(*value))

    return _CONVERSION.sub(format_conversion, print_format.text.encode().decode("latin-1")).encode("latin-1")


def _look_up_string(print_format: PrintFormat, pointer: int) -> str:
    object_number, offset = divmod(pointer, 1 << 32)
    data = dict(print_format.strings).get(object_number, "")
    if offset >= len(data):
        return "(invalid pointer)" if pointer else "(null)"
    return data[offset:].partition("\0")[0]


def _unpack_lanes(data_type: DataType, bits: int) -> Iterator[np.generic]:
    packed = bits.to_bytes(data_type.size, "little")
    return iter(np.frombuffer(packed, f"<{data_type.scalar or f'u{data_type.size}'}", data_type.count))


def _format_field(spec: re.Match[str], lane: np.generic) -> str:
    """Format and pad one number. Zero padding goes between `prefix` (sign and radix) and `digits`."""
    flags, letter = spec["flags"], spec["letter"]
    precision = None if spec["precision"] is None else int(spec["precision"] or 0)
    value = lane.item()
    assert isinstance(value, int | float)
    if letter in "fFeEgGaA":
        negative, allows_zero_padding = math.copysign(1, value) < 0, math.isfinite(value)
        radix, digits = _format_float_digits(abs(value), letter.lower(), precision, "#" in flags)
    else:
        if isinstance(value, float):
            value = int.from_bytes(lane.tobytes(), "little")
        bits = _LENGTH_BITS.get(spec["length"], 64 if letter == "p" else 32)
        value %= 1 << bits
        negative, allows_zero_padding = letter in "di" and value >> (bits - 1) == 1, precision is None
        magnitude = (1 << bits) - value if negative else value
        radix, digits = _format_integer_digits(magnitude, letter.lower(), precision, "#" in flags)
    unsigned = letter in "ouxXcp"
    sign = "-" if negative else "" if unsigned else "+" if "+" in flags else " " if " " in flags else ""
    prefix, width = sign + radix, int(spec["width"] or 0)
    if allows_zero_padding and "0" in flags and "-" not in flags:
        digits = digits.rjust(width - len(prefix), "0")
    text = (prefix + digits).upper() if letter.isupper() else prefix + digits
    return text.ljust(width) if "-" in flags else text.rjust(width)


def _format_integer_digits(
    value: int, letter: str, precision: int | None, alternate: bool
) -> tuple[str, str]:
    if letter == "c":
        return "", chr(value & 0xFF)
    if letter == "p":
        return "0x", f"{value:x}"
    digits = format(value, letter if letter in "ox" else "d") if value or precision != 0 else ""
    digits = digits.zfill(precision or 0)
    if alternate and letter == "o" and not digits.startswith("0"):
        digits = "0" + digits
    return "0x" if alternate and letter == "x" and value else "", digits


def _format_float_digits(
    value: float, letter: str, precision: int | None, alternate: bool
) -> tuple[str, str]:
    if letter != "a" or not math.isfinite(value):
        style = f"{'#' * alternate}.{6 if precision is None else precision}{letter.replace('a', 'f')}"
        return "", format(value, style)
    mantissa, exponent = value.hex()[2:].split("p")
    integer_part, fraction = mantissa.split(".")
    if precision is None:
        fraction = fraction.rstrip("0")
    elif precision < len(fraction):
        rounded = round(int(integer_part + fraction, 16) / 16 ** (len(fraction) - precision))
        text = f"{rounded:0{precision + 1}x}"
        integer_part, fraction = text[0], text[1:]
    else:
        fraction = fraction.ljust(precision, "0")
    return "0x", f"{integer_part}{'.' if fraction or alternate else ''}{fraction}p{exponent}"
