"""Native code against `ir.semantics`, operation by operation."""

import itertools
import math
import random

import pytest

from kern2hw.emulator.machine import Machine
from kern2hw.errors import UNKNOWN_LOCATION
from kern2hw.host.backend import Launch
from kern2hw.host.emu_backend import EmuBackend
from kern2hw.ir.attributes import Access, DataType, IdKind, MemoryObject, Space, WorkItemId
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import FLOAT, Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.program import Kernel, Module, Parameter
from kern2hw.ir.semantics import decode_float, encode_float, evaluate_op, make_mask
from kern2hw.options import Options

CELL_BYTES = 32  # per operand or result
BINARY = [
    Opcode.ADD,
    Opcode.SUB,
    Opcode.MUL,
    Opcode.UDIV,
    Opcode.SDIV,
    Opcode.UREM,
    Opcode.SREM,
    Opcode.AND,
    Opcode.OR,
    Opcode.XOR,
    Opcode.SHL,
    Opcode.LSHR,
    Opcode.ASHR,
]


def run_natively(operations, rows, checks):
    """Each of `operations` is (opcode, operand widths, width, attribute). Each row has three operands."""
    b = Builder()
    source, target = (MemoryObject(n, Space.GLOBAL, 0, k + 1, argument=k) for k, n in enumerate("st"))
    item, access = (
        b.resize(b.get_leaf(Opcode.WORK_ITEM, 31, WorkItemId(IdKind.GLOBAL, 0)), 64),
        Access(Space.GLOBAL, 1),
    )

    def make_pointer(to, column, columns):
        offset = b.binary(Opcode.ADD, b.binary(Opcode.MUL, item, columns * CELL_BYTES), column * CELL_BYTES)
        return b.get_pointer(to)._replace(offset=offset)

    operands = [
        b.emit_effect(Opcode.LOAD, [b.true, *make_pointer(source, k, 3)], 8 * CELL_BYTES, access)
        for k in range(3)
    ]
    for column, (kind, widths, width, attribute) in enumerate(operations):
        value = Op(
            kind, tuple(b.slice(x, 0, w) for x, w in zip(operands, widths, strict=False)), width, attribute
        )
        b.body.append(value)
        b.emit_effect(
            Opcode.STORE,
            [b.true, *make_pointer(target, column, len(operations)), b.resize(value, 8 * CELL_BYTES)],
            0,
            access,
        )
    parameters = tuple(Parameter(o.name, DataType("uchar", 1), o) for o in (source, target))
    module = Module([Kernel("k", UNKNOWN_LOCATION, parameters, (source, target), b.body)], [])

    backend = EmuBackend(Machine(module, {}, Options(), checks=checks))
    inputs, outputs = (
        backend.allocate(len(rows) * 3 * CELL_BYTES),
        backend.allocate(len(rows) * len(operations) * CELL_BYTES),
    )
    backend.write(inputs, 0, b"".join(x.to_bytes(CELL_BYTES, "little") for row in rows for x in row))
    launch = Launch("k", (inputs, outputs), global_size=(len(rows), 1, 1), local_size=(len(rows), 1, 1))
    while not launch.finished:
        backend.advance([launch], True)
    data = backend.read(outputs, 0, outputs.size)
    return (int.from_bytes(data[k : k + CELL_BYTES], "little") for k in range(0, len(data), CELL_BYTES))


def assert_matches_semantics(operations, rows, checks=False):
    results = run_natively(operations, rows, checks)
    for (row, (kind, widths, width, attribute)), actual in zip(
        itertools.product(rows, operations), results, strict=True
    ):
        values = [x & make_mask(w) for x, w in zip(row, widths, strict=False)]
        expected = evaluate_op(kind, values, widths, width, attribute)
        if (
            kind in FLOAT
            and width > 1
            and kind not in (Opcode.FPTOSI, Opcode.FPTOUI)
            and math.isnan(decode_float(expected, width))
        ):
            assert math.isnan(decode_float(actual, width)), (kind, values)
        else:
            assert actual == expected, (kind, widths, width, [hex(value) for value in values])


@pytest.mark.parametrize("width", [1, 2, 7, 32, 64, 100, 192])
def test_integers(width):
    rng, top = random.Random(width), 1 << (width - 1)
    edges = [
        0,
        1,
        2,
        width - 1,
        width,
        width + 1,
        top - 1,
        top,
        top + 1,
        make_mask(width),
        make_mask(width) - 1,
    ]
    values = edges + [rng.getrandbits(rng.randint(1, width)) for _ in range(6)]
    operations = [(kind, [width, width], width, None) for kind in BINARY]
    operations += [(kind, [width, width], 1, None) for kind in (Opcode.EQ, Opcode.ULT, Opcode.SLT)]
    operations += [
        (kind, [width, amount], width, None)
        for kind in (Opcode.SHL, Opcode.LSHR, Opcode.ASHR)
        for amount in (3, 70)
    ]
    operations += [
        (Opcode.NOT, [width], width, None),
        (Opcode.CLZ, [width], width, None),
        (Opcode.SEXT, [width], width + 9, None),
    ]
    operations += [
        (Opcode.SLICE, [width], min(32, (width + 1) // 2), width // 2),
        (Opcode.CONCAT, [width, 5], width + 5, None),
    ]
    operations += [(Opcode.SELECT, [1, width, width], width, None), (Opcode.CONCAT, [32, 32, 32], 96, None)]
    assert_matches_semantics(operations, [(a, b, rng.getrandbits(width)) for a in values for b in values])


@pytest.mark.parametrize("checks", [False, True])
@pytest.mark.parametrize("width", [32, 64])
def test_floats(width, checks):
    rng = random.Random(width)
    numbers = [0.0, 0.5, 1.0, 1 / 3, 2.0**31, 2.0**32, 2.0**63, 2.0**64, 3e38, 1e-40, math.inf, math.nan]
    values = [encode_float(sign * x, width) for x in numbers for sign in (1, -1)]
    values += [1, make_mask(width - 1), (1 << 24) + 1, *(rng.getrandbits(width) for _ in range(5))]
    operations = [
        (kind, [width] * 2, width, None) for kind in (Opcode.FADD, Opcode.FSUB, Opcode.FMUL, Opcode.FDIV)
    ]
    operations += [(kind, [width] * 2, 1, None) for kind in (Opcode.FEQ, Opcode.FLT, Opcode.FLE)]
    operations += [(Opcode.FSQRT, [width], width, None), (Opcode.FMA, [width] * 3, width, None)]
    operations += [(Opcode.FCONVERT, [width], 96 - width, None)]
    operations += [
        (kind, [width], to, None)
        for kind in (Opcode.FPTOSI, Opcode.FPTOUI, Opcode.SITOFP, Opcode.UITOFP)
        for to in (32, 64)
    ]
    assert_matches_semantics(operations, [(a, b, rng.choice(values)) for a in values for b in values], checks)
