"""A struct's arrays get their own storage, unless the program depends on the struct's layout."""

import numpy as np
import pytest
from support.running import Launch, run_launches

import kern2hw
from kern2hw.ir.opcodes import MEMORY
from kern2hw.ir.ops import walk_ops

TEMPLATE = """
typedef struct {{ int x, y; int head[40]; struct {{ char tag; int tail[3]; }} inner; int *cursor; }} State;
void push(State *s, int value) {{ s->head[s->x++] = value; }}
__kernel void k(__global int *out, int i) {{
    State s = {{i, 2, {{3, 4}}, {{5, {{6, 7}}}}}};
    {}
}}"""
CASES = {  # the statement, its result for i = 1, and whether `s` is split
    "helper": ("push(&s, 9); push(&s, 8); *out = s.head[i] * 10 + s.head[i + 1] + s.head[i + 30];", 98, True),
    "copy": ("s.head[i] = 9; State t = s; *out = t.head[i] + t.inner.tail[i] + t.y;", 18, True),
    "nested copy": ("State t = {0}; t.inner = s.inner; *out = t.inner.tail[i] + t.head[i];", 7, True),
    "stored pointer": ("s.cursor = s.inner.tail; *out = s.cursor[i];", 7, True),
    "constant cast": ("*out = ((int *)&s)[3];", 4, True),
    "indexed cast": ("*out = ((int *)&s)[i + 2];", 4, False),
    "adjacent scalars": ("*out = (&s.x)[i];", 2, False),
    "constant index past a member": ("*out = s.head[i + 5] + (s.head + 41)[0];", 6, False),
    "member distance": ("*out = (char *)s.inner.tail - (char *)&s + s.head[i];", 176, False),
    "wider alignment": ("*out = *(long *)(s.inner.tail + i);", 7, False),
    "enclosing struct": ("*out = ((State *)((char *)s.head - 8))->inner.tail[i];", 7, False),
    "selected struct": ("State t = {0}; *out = (i ? &s : &t)->head[i];", 4, False),
}


def compile_statement(tmp_path, statement):
    (path := tmp_path / "k.cl").write_text(TEMPLATE.format(statement))
    return kern2hw.compile(path)


def run_program(program, target):
    launches = [Launch("k", ["out", np.int32(1)])]
    return run_launches(program, {"out": np.zeros(1, np.int32)}, launches, target)[0]["out"][0]


@pytest.mark.parametrize("name", CASES)
def test_struct_use(tmp_path, name):
    statement, expected, is_split = CASES[name]
    program = compile_statement(tmp_path, statement)
    accesses = (op for op in walk_ops(program.design.module.kernels[0].body) if op.opcode in MEMORY)
    assert ("s.head" in {op.target.name for op in accesses if op.known_target}) == is_split
    assert run_program(program, "emu") == expected


def test_only_the_indexed_array_is_a_ram(tmp_path):
    program = compile_statement(tmp_path, CASES["helper"][0])
    assert [array.name for array in program.design.plan.kernels[0].memories] == ["s.head"]
    assert run_program(program, "sim") == 98


@pytest.mark.parametrize("target", ["emu", "sim"])
def test_index_past_a_member_is_a_fault(tmp_path, target):
    with pytest.raises(kern2hw.KernelFault, match=r"s\.inner\.tail"):
        run_program(compile_statement(tmp_path, "*out = s.inner.tail[i + 2];"), target)
