"""Attributes and pragmas that affect types and layout. The expected values are clang 14's for spir64."""

import re

import numpy as np
import pytest
from support.sources import find_operations, run_kernel_body, translate_text

import kern2hw
from kern2hw.errors import CompileError
from kern2hw.ir.opcodes import Opcode

PREAMBLE = """
#define A(...) __attribute__((__VA_ARGS__))
#define IS_SIGNED(T) ((T)-1 < 0)
typedef int loose A(aligned(1));
typedef int strict A(aligned(16));
"""

# Each source defines `T`, which has this size and alignment.
LAYOUTS = {
    "typedef struct { char c; loose x; } T;": (5, 1),
    "typedef struct { char c; strict x; } T;": (32, 16),
    "typedef struct { char c; loose x[2]; } T;": (9, 1),
    "typedef struct { char c; loose *p; } T;": (16, 8),
    "typedef struct { char c; int x A(aligned(1)); } T;": (8, 4),
    "typedef struct { char c; int x A(packed, aligned(2)); } T;": (6, 2),
    "typedef struct { char c; strict x; } A(packed) T;": (5, 1),
    "typedef struct { char c; int x A(aligned(8)); } A(packed) T;": (16, 8),
    "typedef struct { char c; int x; } T A(aligned(32));": (8, 32),
    "typedef struct { char c; int x; } T A(packed);": (8, 4),
    "typedef struct { char c; } A(aligned) T;": (16, 16),
    "typedef struct { char c; } A(aligned(8), aligned(4)) T;": (8, 8),
    "typedef struct { char c; _Alignas(long) short x; _Alignas(16) char d; } T;": (32, 16),
    "typedef union A(packed) { char c[3]; short x; } T;": (3, 1),
    "struct A(packed) S; struct S { char c; int x; }; typedef struct S T;": (5, 1),
    "typedef strict T A(aligned(2));": (4, 2),
    "typedef strict T[3];": (16, 16),
    "typedef __typeof__(loose) T;": (4, 1),
    "#pragma pack(2)\ntypedef struct { char c; long x A(aligned(16)); } T;": (10, 2),
    "#pragma pack(1)\ntypedef struct { char c; int x; } A(aligned(16)) T;": (16, 16),
    "#pragma pack(1)\n#pragma pack()\ntypedef struct { char c; int x; } T;": (8, 4),
    '#define N 4\n_Pragma("pack(push, N)") typedef struct { char c; int4 x; } T;': (20, 4),
    "#pragma pack(2)\n#pragma pack(push, outer, 1)\n#pragma pack(push, 4)\n#pragma pack(pop, outer)\n"
    "typedef struct { char c; long x; } T;": (10, 2),
    "typedef struct { char c;\n#pragma pack(1)\nint x; } T;": (8, 4),
    "struct S { char c;\n#pragma pack(1)\n}; typedef struct { char c; int x; } T;": (5, 1),
    "typedef short T A(ext_vector_type(3));": (8, 8),
    "typedef int T A(ext_vector_type(5));": (32, 32),
    "typedef float T A(vector_size(256));": (256, 256),
    "typedef int T A(vector_size(16), aligned(4));": (16, 4),
    "typedef char A(vector_size(4)) T[3];": (12, 4),
    "typedef unsigned T A(mode(QI));": (1, 1),
    "typedef int T A(__mode__(__word__));": (8, 8),
    "typedef float T A(mode(DF));": (8, 8),
    "typedef int T A(mode(V4HI));": (8, 8),
    "typedef enum A(packed) { X = 255 } T;": (1, 1),
    "typedef enum { X = -1, Y = 128 } A(packed) T;": (2, 2),
    "typedef enum { X } A(mode(HI)) T;": (2, 2),
    "enum E { X = -1, Y = 0x80000000 }; typedef enum E T;": (8, 8),
}

# Declarations, an expression in which `one` is a variable, and its value.
VALUES = [
    ("enum E { X, Y };", "IS_SIGNED(enum E)", 0),
    ("enum E { X = -1 };", "IS_SIGNED(enum E)", 1),
    ("typedef enum { X, Y } E;", "((E)(one - 1) - 1 > 0) * 10 + (X - one < 0)", 11),
    ("typedef enum { X, Y } E;", "(long)(E)-one", 2**32 - 1),
    ("enum { X = 1u, Y = X - 2 < 0 };", "Y", 1),
    ("enum { X = 0x7fffffff, Y };", "Y * 10L + sizeof(Y)", 2**31 * 10 + 4),
    ("enum { X = 1L << 40, Y = 1 };", "X + sizeof(X) * 10 + sizeof(Y)", 2**40 + 84),
    ("typedef unsigned T A(mode(QI));", "(T)(299 + one)", 44),
    ("typedef int T A(mode(HI));", "(T)(0x17fff + one)", -(2**15)),
    ("typedef short T A(ext_vector_type(4));", "((T)(1, 2, 3, 4) * (short4)(one + 1)).wzyx.y", 6),
    ("typedef int T A(ext_vector_type(5));", "((T)(1, 2, 3, 4, 5) + one).s4", 6),
    ("typedef int T A(vector_size(8));", "((T){1, 2} < one + one)[0] * 10 + ((T){3, 4} << one)[1]", -2),
    ("typedef int T A(vector_size(8));", "((T)0x500000003L)[one]", 5),
    ("typedef int T A(vector_size(8));", "(long)(T){one, 2}", 0x200000001),
    (
        "typedef int T A(vector_size(8)); typedef float F A(vector_size(8));",
        "((T)(F){0, one})[1]",
        0x3F800000,
    ),
    ("", "sizeof(char A(vector_size(32)))", 32),
    ("constant int v A(aligned(64)) = 1;", "__alignof__(v)", 64),
    ("constant struct A(packed) { char c; int x; } s = {1, 2};", "__alignof__(s.x) * 10 + s.x", 12),
    ("", "({ bool b = one; ((short4)b).w; })", -1),
    ("", "({ bool b = one; uchar2 v = b; v.y; })", 255),
    ("", "({ bool b = one; ((float2)b).y; })", -1),
    ("", "({ bool b = !one; ((long2)b).x; })", 0),
    ("", "({ bool b = one; (int2)(b).x * 10 + (int2)(0, b).y; })", 11),
    ("", "({ bool b = one; ((int2)(5) + b).y * 10 + max((int2)(-3), b).x; })", 61),
    ("", "((int2)(one > 0)).x * 10 + ((ulong2)true).y", 9),
]


@pytest.mark.parametrize("source", LAYOUTS)
def test_layout(source):
    body = "out[0] = sizeof(T); out[1] = _Alignof(T);"
    assert tuple(run_kernel_body(body, 2, PREAMBLE + source)) == LAYOUTS[source]


@pytest.mark.parametrize(("declarations", "expression", "expected"), VALUES)
def test_value(declarations, expression, expected):
    assert run_kernel_body(f"out[0] = {expression};", 1, PREAMBLE + declarations, np.int64) == [expected]


def test_accesses_assume_only_the_declared_alignment():
    source = """
        #pragma pack(2)
        typedef struct { short tag; struct { long x; } inner; } Record;
        kernel void k(global Record *records, global loose *words) { records->inner.x = *words; }"""
    (kernel,) = translate_text(PREAMBLE + source).kernels
    accesses = [*find_operations(kernel, Opcode.LOAD), *find_operations(kernel, Opcode.STORE)]
    assert [op.access.align for op in accesses] == [1, 2]


@pytest.mark.parametrize("target", ["emu", "sim"])
def test_packed_records_and_odd_vectors_in_global_memory(target, tmp_path):
    path = tmp_path / "k.cl"
    path.write_text("""
        typedef short lanes __attribute__((ext_vector_type(5)));
        #pragma pack(push, 1)
        typedef struct { uchar tag; int value; } Record;
        #pragma pack(pop)
        kernel void k(global const Record *restrict records, global lanes *restrict out) {
            for (int i = 0; i < 4; i++) out[i] = out[i] * (short)records[i].tag + (short)records[i].value;
        }""")
    records = np.array([(k + 2, 100 * k) for k in range(4)], [("tag", "u1"), ("value", "<i4")])
    expected = np.ones((4, 8), np.int16)
    with kern2hw.compile(path).open(target) as device:
        out = device.buffer(expected)
        device.queue().launch("k", device.buffer(records), out)
        expected[:, :5] = (records["tag"] + records["value"])[:, None]
        assert out.read().tolist() == expected.tolist()


def test_a_pack_header_applies_each_time_it_is_included(tmp_path):
    (tmp_path / "push.h").write_text("#pragma pack(push, 1)")
    (tmp_path / "pop.h").write_text("#pragma pack(pop)")
    preamble = "".join(
        f'#include "push.h"\nstruct {name} {{ char c; int x; }};\n#include "pop.h"\n' for name in "AB"
    )
    body = "out[0] = sizeof(struct B); out[1] = sizeof(struct { char c; int x; });"
    assert run_kernel_body(body, 2, preamble, include_dirs=(str(tmp_path),)) == [5, 8]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("void f(int *p) { int x A(cleanup(f)); }", "attribute 'cleanup' changes the program's meaning"),
        ("typedef float M A(matrix_type(2, 2));", "attribute 'matrix_type' changes"),
        ('struct A(scalar_storage_order("big-endian")) S { int x; };', "'scalar_storage_order' changes"),
        ("void f(int x) { (A(address_space(1)) int *)0; }", "attribute 'address_space' changes"),
        ('void f() A(alias("g"));', "attribute 'alias' changes"),
        ("struct A(vector_size(16)) S { int x; };", "attribute 'vector_size' changes"),
        ("typedef float T A(ap_int(5));", "attribute 'ap_int' changes"),
        ("typedef int T A(ap_int(4097));", "'ap_int' must be at most 4,096, not 4,097"),
        ("typedef int T A(mode(SF));", "mode(SF) is not supported for 'int'"),
        ("typedef int T A(vector_size(6));", "vector_size(6) is not a multiple of the size of 'int', 4"),
        ("typedef bool T A(ext_vector_type(4));", "cannot make a vector of 'bool'"),
        ("typedef char T A(ext_vector_type(2000));", "at most 1,024 components"),
        ("typedef int T A(vector_size(16)); void f(int x) { (T)x; }", "cannot cast 'int' to 'int4'"),
        ("void f(global int *p A(endian(big)));", "must be host or device"),
        ("enum E { X } A(aligned(8));", "'aligned' is not supported on an enum"),
        ("enum E { X = 256 } A(mode(QI));", "the value of 'X', 256, does not fit in 'uchar'"),
        ("enum { X = -1, Y = ULONG_MAX };", "no integer type can represent"),
        ("#pragma pack(3)", "must be 1, 2, 4, 8 or 16, not 3"),
        ("#pragma pack 1", "expected (), (N)"),
        ("#pragma options align=packed", "pragma 'options' changes"),
        ("#pragma scalar_storage_order big-endian", "pragma 'scalar_storage_order' changes"),
        ("#pragma OPENCL SELECT_ROUNDING_MODE rtz", "changes the program's meaning"),
        ("#pragma STDC FENV_ROUND FE_UPWARD", "changes the program's meaning"),
        (
            "#pragma clang attribute push(A(overloadable), apply_to = function)",
            "changes the program's meaning",
        ),
    ],
)
def test_unsupported_semantics_are_errors(source, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        translate_text(f"{PREAMBLE}{source}\nkernel void k() {{}}")


def test_exact_width_attribute_applies_to_array_elements():
    assert run_kernel_body("uint a[2] A(ap_int(3)) = {one, 9 * one}; out[0] = a[one];", 1, PREAMBLE) == [1]


@pytest.mark.parametrize(
    "pragma", ["OPENCL FP_CONTRACT OFF", "STDC FP_CONTRACT OFF", "clang fp contract(off)"]
)
def test_contraction_pragmas(pragma):
    statement = "*p = p[1] * p[2] + p[3];"
    source = f"kernel void k(global float *p) {{ {{\n#pragma {pragma}\n{statement} }} {statement} }}"
    (kernel,) = translate_text(source, fp_contract=True).kernels
    assert [len(find_operations(kernel, opcode)) for opcode in (Opcode.FMUL, Opcode.FMAD)] == [1, 1]


def test_disabling_reassociation_is_an_error_only_under_its_flag():
    source = "#pragma clang fp reassociate(off)\nkernel void k() {}"
    translate_text(source)
    with pytest.raises(CompileError, match="reassociation cannot be disabled"):
        translate_text(source, fp_reassociate=True)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("private_copies(2), max_concurrency(2), endian(host), may_alias", []),
        ("private_copies(2), max_concurrency(4)", ["max_concurrency(4) is ignored, because it conflicts"]),
        ("singlepump, doublepump", ["'doublepump' is ignored, because it conflicts with 'singlepump'"]),
        ("hot_array", ["attribute 'hot_array' is unknown"]),
    ],
)
def test_hints_are_at_most_warnings(attributes, expected):
    warnings = translate_text(f"{PREAMBLE}kernel void k() {{ int a[4] A({attributes}); }}").warnings
    assert [w.message[: len(prefix)] for w, prefix in zip(warnings, expected, strict=True)] == expected
