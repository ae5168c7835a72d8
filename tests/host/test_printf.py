import numpy as np
import pytest

from kern2hw.host.printf import format_call
from kern2hw.ir.attributes import DataType, PrintFormat


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("%d%%", np.int32(-5), "-5%"),
        ("%u", np.int32(-1), "4294967295"),
        ("%hhd", np.int32(200), "-56"),
        ("%+05d", np.int32(42), "+0042"),
        ("%-6.3d|", np.int32(7), "007   |"),
        ("%#X", np.uint32(255), "0XFF"),
        ("%#o", np.uint32(8), "010"),
        ("%ld", np.int64(-(2**63)), "-9223372036854775808"),
        ("%3c", np.int32(65), "  A"),
        ("%08.2f", np.float32(-1.5), "-0001.50"),
        ("%06F", np.float32("inf"), "   INF"),
        ("%g", np.float64(1e-5), "1e-05"),
        ("%a", np.float32(10), "0x1.4p+3"),
        ("%.1A", np.float64(1.999), "0X2.0P+0"),
        ("%4.1v4hlf", np.float32([1, 2, 3, -4]), " 1.0, 2.0, 3.0,-4.0"),
        ("%#v2hhx", np.uint8([250, 0]), "0xfa,0"),
    ],
)
def test_conversions(text, value, expected):
    kind = DataType("value", value.nbytes, value.dtype.str[1:], count=value.size)
    assert (
        format_call(PrintFormat(text, (kind,)), [int.from_bytes(value.tobytes(), "little")])
        == expected.encode()
    )
