"""The structure of the lowered IR, on which the passes rely."""

from pathlib import Path

import pytest
from support.sources import find_operations, translate_text

from kern2hw.errors import CompileError
from kern2hw.ir.attributes import Fence, MemoryHints, Space
from kern2hw.ir.opcodes import FLOAT, Opcode
from kern2hw.ir.program import KernelAttributes

ROOT = Path(__file__).parents[2]


def lower_kernel(body, preamble="", **settings):
    return translate_text(
        f"{preamble}\nkernel void k(global int *p, int n) {{ {body} }}", **settings
    ).kernels[0]


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/kernels/*.cl")), ids=lambda path: path.stem)
def test_benchmarks_lower_without_warnings(path):
    module = translate_text(path.read_text())
    assert module.warnings == []
    assert all(kernel.body for kernel in module.kernels)


def test_counted_loop_with_continue_is_canonical():
    (loop,) = find_operations(
        lower_kernel("for (int i = 0; i < n; i++) { if (p[i]) continue; p[i] = 1; }"), Opcode.LOOP
    )
    (step,) = loop.next_values
    assert (step.opcode, step.operands[0], step.name) == (Opcode.ADD, loop.phis[0], "i")
    assert (loop.continue_condition.opcode, loop.continue_condition.operands[0]) == (Opcode.SLT, step)


def test_a_join_selects_on_the_local_condition():
    kernel = lower_kernel("if (p[0] < 1) { int x; if (p[1] < 2) x = n; else x = 3; p[2] = x; }")
    assert [select.condition.opcode for select in find_operations(kernel, Opcode.SELECT)] == [Opcode.SLT]


def test_code_after_a_switch_is_unconditional():
    kernel = lower_kernel("switch (n) { case 1: n = 5; case 2: n++; break; case 7: n = 0; } *p = n;")
    assert find_operations(kernel, Opcode.STORE)[0].predicate.constant == 1


def test_incremented_pointer_has_constant_object():
    kernel = lower_kernel("for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) *p++ = j; *p = 0;")
    assert [
        (op.object_operand.opcode, op.offset_overflow.constant)
        for op in find_operations(kernel, Opcode.STORE)
    ] == [(Opcode.OBJECT, 0)] * 2


def test_dead_branches_and_single_iteration_loops_are_removed():
    kernel = lower_kernel("if (sizeof(int) == 2) barrier(0); do { *p = 0 && p[1]; } while (0);")
    assert [op.opcode for op in kernel.body] == [Opcode.STORE]


def test_a_condition_with_effects_is_lowered_once():
    kernel = lower_kernel("while (read_channel_intel(c)) mem_fence(CLK_CHANNEL_MEM_FENCE);", "channel int c;")
    assert len(find_operations(kernel, Opcode.CHANNEL_READ)) == 1
    assert find_operations(kernel, Opcode.FENCE)[0].fence == Fence.CHANNEL


def test_address_space_is_inferred_from_pointee():
    body = """local int shared[2]; int own = 0; const int t[3] = {1, 2};
        set(p); set(shared); set(&own); *p = t[n];"""
    kernel = lower_kernel(body, "void set(int *at) { *at = 1; }")
    spaces = [op.access.space for op in find_operations(kernel, Opcode.STORE)]
    assert spaces == [Space.PRIVATE, Space.GLOBAL, Space.LOCAL, Space.PRIVATE, Space.GLOBAL]
    assert find_operations(kernel, Opcode.LOAD)[0].target.data == bytes([1, 0, 0, 0, 2] + [0] * 7)


def test_address_space_is_inferred_for_stored_pointer():
    assert (
        find_operations(lower_kernel("int *rows[2] = {p, p + 8}; *rows[n] = 1;"), Opcode.STORE)[
            -1
        ].access.space
        is Space.GLOBAL
    )
    kernel = lower_kernel(
        "int own; struct { global int *a; int *b[2]; } s = {p, {&own}}; *s.a = 1; *s.b[n] = 2;"
    )
    assert [op.access.space for op in find_operations(kernel, Opcode.STORE)[-2:]] == [
        Space.GLOBAL,
        Space.PRIVATE,
    ]


def test_pragmas_and_attributes():
    (kernel,) = translate_text("""#define N 2
        __attribute__((reqd_work_group_size(8, N, 1))) kernel __attribute__((num_compute_units(N)))
        void k(global int *restrict p, __attribute__((local_mem_size(512))) local int *q) {
            local int __attribute__((numbanks(4), memory("MLAB"))) a[8] __attribute__((doublepump));
            #pragma unroll N * 2
            #pragma II 3
            #pragma ivdep array(p) safelen(N)
            for (int i = 0; i < 9; i++) *p++ = a[i];
        }""").kernels
    info = find_operations(kernel, Opcode.LOOP)[0].info
    assert (info.unroll, info.ii, info.ivdeps[0][1:]) == (4, 3, (kernel.objects[:1], 2))
    assert kernel.attributes == KernelAttributes(reqd_work_group_size=(8, 2, 1), num_compute_units=2)
    assert (kernel.objects[0].restrict, kernel.objects[1].size) == (True, 512)
    assert kernel.objects[2].hints == MemoryHints("lut", numbanks=4, pump=2)


def test_float_options():
    def get_float_opcodes(preamble="", **settings):
        text = f"{preamble}\nkernel void k(global float *p, float a) {{ *p -= a * 0.1; }}"
        return [op.opcode for op in translate_text(text, **settings).kernels[0].body if op.opcode in FLOAT]

    assert get_float_opcodes() == [
        Opcode.FCONVERT,
        Opcode.FMUL,
        Opcode.FCONVERT,
        Opcode.FSUB,
        Opcode.FCONVERT,
    ]
    assert get_float_opcodes(single_precision_constant=True) == [Opcode.FMUL, Opcode.FSUB]
    both = {"single_precision_constant": True, "fp_contract": True}
    assert get_float_opcodes(**both) == [Opcode.FMAD]
    assert get_float_opcodes("#pragma OPENCL FP_CONTRACT OFF", **both) == [Opcode.FMUL, Opcode.FSUB]


def test_channel_depths():
    text = "channel int a, b[2] __attribute__((depth(4))), c __attribute__((depth(5))); kernel void k() {}"
    module = translate_text(text, channel_depths={"b": 7, "b[1]": 9})
    assert {channel.name: channel.depth for channel in module.channels} == {
        "a": 1,
        "b[0]": 7,
        "b[1]": 9,
        "c": 5,
    }
    with pytest.raises(CompileError, match=r"unknown channel 'd' \(declared channels: a, b, c\)"):
        translate_text(text, channel_depths={"d": 1})


def get_loop_ids(kernel):
    return [loop.info.id for loop in find_operations(kernel, Opcode.LOOP)]


def test_loops_from_one_macro_have_different_ids():
    macro = "#define TWO_LOOPS for (int i = 0; i < n; i++) p[i] = 1; for (int i = 0; i < n; i++) p[i] += 2;"
    assert get_loop_ids(lower_kernel("TWO_LOOPS", macro)) == [1, 2]


def test_inlined_copies_of_a_loop_share_its_id():
    function = "void fill(global int *p, int n) { for (int i = 0; i < n; i++) p[i] = n; }"
    kernel = lower_kernel("fill(p, n); while (p[0]) p[0]--; fill(p + 1, n);", function)
    assert get_loop_ids(kernel) == [1, 2, 1]


def test_const_qualifier_reaches_the_parameter():
    kernel = translate_text("kernel void k(global const int *a, global int *b) { *b = *a; }").kernels[0]
    assert [parameter.const for parameter in kernel.parameters] == [True, False]
