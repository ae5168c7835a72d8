"""Simplification, tree height reduction and bit width reduction preserve random integer expressions."""

import random

import pytest

from kern2hw.analysis.range_analysis import RangeAnalysis
from kern2hw.errors import UNKNOWN_LOCATION
from kern2hw.ir.attributes import LaunchField
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import remove_dead_code
from kern2hw.ir.semantics import evaluate_op, make_mask
from kern2hw.ir.verifier import verify_ir
from kern2hw.passes.scalar.bitwidth_reduction import reduce_bitwidths
from kern2hw.passes.scalar.demanded_bits import eliminate_dead_bits
from kern2hw.passes.scalar.simplify import simplify_kernel
from kern2hw.passes.scalar.tree_height_reduction import reduce_tree_height

BINARY = [
    Opcode.ADD,
    Opcode.ADD,
    Opcode.SUB,
    Opcode.MUL,
    Opcode.AND,
    Opcode.OR,
    Opcode.XOR,
    Opcode.UDIV,
    Opcode.SDIV,
    Opcode.UREM,
    Opcode.SREM,
    Opcode.SHL,
    Opcode.LSHR,
    Opcode.ASHR,
]
WIDTHS = [1, 2, 3, 8, 8, 13, 16, 32, 32, 64]


def choose_edge_value(rng, width):
    sign_bit = 1 << width - 1
    choices = [
        0,
        1,
        2,
        3,
        -1,
        -2,
        sign_bit,
        sign_bit - 1,
        1 << rng.randrange(width),
        make_mask(rng.randint(1, width)),
    ]
    return rng.choice([*choices, rng.randrange(20), *(rng.getrandbits(width) for _ in range(4))]) & make_mask(
        width
    )


def generate_kernel(rng):
    inputs = [Op(Opcode.LAUNCH, (), rng.choice(WIDTHS), LaunchField("argument", k)) for k in range(3)]
    body, values = [], list(inputs)

    def emit_op(kind, args, width, attribute=None):
        body.append(Op(kind, tuple(args), width, attribute))
        return body[-1]

    def choose_operand(width):
        if rng.random() < 0.25:
            return Op(Opcode.CONST, (), width, choose_edge_value(rng, width))
        value = rng.choice(values[-4:] if rng.random() < 0.6 else values)
        if value.width >= width:
            low = rng.choice([0, 0, rng.randint(0, value.width - width)])
            return value if value.width == width else emit_op(Opcode.SLICE, [value], width, low)
        if rng.random() < 0.5:
            return emit_op(Opcode.SEXT, [value], width)
        return emit_op(Opcode.CONCAT, [value, Op(Opcode.CONST, (), width - value.width, 0)], width)

    width = rng.choice(WIDTHS)
    for _ in range(rng.randint(1, 9)):
        width = width if rng.random() < 0.7 else rng.choice(WIDTHS)
        kind = rng.choice(
            [*BINARY, Opcode.EQ, Opcode.ULT, Opcode.SLT, Opcode.SELECT, Opcode.NOT, Opcode.CLZ, Opcode.CONCAT]
        )
        args = [
            choose_operand(w)
            for w in {Opcode.SELECT: [1, width, width], Opcode.NOT: [width], Opcode.CLZ: [width]}.get(
                kind, [width] * 2
            )
        ]
        values.append(
            emit_op(
                kind,
                args,
                {Opcode.EQ: 1, Opcode.ULT: 1, Opcode.SLT: 1, Opcode.CONCAT: 2 * width}.get(kind, width),
            )
        )
    emit_op(Opcode.RETURN, [Op(Opcode.CONST, (), 1, 1), values[-1], choose_operand(rng.choice(WIDTHS))], 0)
    return Kernel("random", UNKNOWN_LOCATION, (), (), body), inputs


def evaluate_body(body, arguments):
    values = {}

    def get_value(op):
        return (
            op.value
            if op.opcode is Opcode.CONST
            else arguments[op.launch_field.position]
            if op.opcode is Opcode.LAUNCH
            else values[op]
        )

    for op in body[:-1]:
        values[op] = evaluate_op(
            op.opcode,
            [get_value(a) for a in op.operands],
            [a.width for a in op.operands],
            op.width,
            op.attribute,
        )
    return [get_value(arg) for arg in body[-1].operands], values


def check_passes(seed):
    rng = random.Random(seed)
    kernel, inputs = generate_kernel(rng)
    samples = [[choose_edge_value(rng, op.width) for op in inputs] for _ in range(12)]
    ranges, expected = RangeAnalysis(kernel.body), []
    for sample in samples:
        results, values = evaluate_body(kernel.body, sample)
        expected.append(results)
        for op, value in values.items():
            value_range = ranges[op].as_unsigned(op.width)
            assert value_range.low <= value <= value_range.high and not value & make_mask(
                value_range.zeros
            ), (seed, op)
    for kernel_pass in (
        simplify_kernel,
        reduce_tree_height,
        reduce_bitwidths,
        eliminate_dead_bits,
        eliminate_dead_bits,
    ):
        kernel = kernel_pass(kernel)
        remove_dead_code(kernel.body)
        verify_ir(kernel.body)
        assert [evaluate_body(kernel.body, sample)[0] for sample in samples] == expected, (
            seed,
            kernel_pass.__name__,
        )
    assert not {op.opcode for op in kernel.body} & {
        Opcode.MUL,
        Opcode.UDIV,
        Opcode.SDIV,
        Opcode.UREM,
        Opcode.SREM,
    }, seed


def test_passes_preserve_random_expressions():
    for seed in range(400):
        check_passes(seed)


@pytest.mark.sweep
def test_passes_preserve_random_expressions_sweep():
    for seed in range(400, 40_000):
        check_passes(seed)
