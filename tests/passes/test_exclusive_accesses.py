"""Accesses in exclusive branches become one, and the others keep their order."""

import numpy as np
import pytest
from support.running import STRESS_OPTIONS, Launch, run_launches
from support.sources import translate_text

import kern2hw
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import walk_ops
from kern2hw.options import Options
from kern2hw.passes.context import Context
from kern2hw.passes.pipeline import prepare_kernel

TEMPLATE = """
__kernel void k(__global const uint *restrict code, __global int *restrict state, int length) {{
    int r[32] __attribute__((memory));
    #pragma unroll 1
    for (int i = 0; i < 32; i++) r[i] = state[i];
    for (int pc = 0; pc < length; pc++) {{
        uint w = code[pc], d = w >> 8 & 31, a = w >> 16 & 31, b = w >> 24 & 31;
        {}
    }}
    #pragma unroll 1
    for (int i = 0; i < 32; i++) state[i] = r[i];
}}"""
SWITCH = """switch (w & 7) {
    case 0: r[d] = r[a] + r[b]; break;
    case 1: case 2: r[d] = r[a] - pc; break;
    case 3: r[a] = r[b] ^ 5; break;
    case 4: r[31] = r[b] >> 1; break;
    case 5: break;
    default: r[d] = r[a] < r[b]; }"""
BODIES = {  # the loop body, and its loads and stores of `r` after merging
    "switch": (SWITCH, 2, 1),
    "fallthrough": ("switch (w & 3) { case 0: r[d] = 1; case 1: r[a] = 2; }", 0, 2),
    "addresses": ("if (w & 1) r[d] = r[a]; else r[d] = -r[b];", 1, 1),
    "pairs": ("if (w & 1) { r[d] = 1; r[a] = 2; } else { r[d] = 3; r[a] = 4; }", 0, 2),
    "load between": ("int x = 0; if (w & 1) { r[d] = 7; x = r[a]; } else r[d] = 1; if (x) r[b] = x;", 1, 3),
    "store between": ("int x = r[a]; if (w & 1) r[d] = x + 1; r[b] = r[a];", 2, 2),
    "store that moves past a load": (
        "int x = 0; if (w & 1) r[d] = 7; if (!(w & 1)) { x = r[a]; r[d] = 9; }if (w & 1) x = r[a]; r[b] = x;",
        2,
        2,
    ),
    "selector from a load": ("if (r[d] & 1) r[d] = r[a]; else r[d] = r[b] + 1;", 3, 1),
}


@pytest.mark.parametrize("name", BODIES)
def test_access_counts(name):
    body, load_count, store_count = BODIES[name]
    (source,) = translate_text(TEMPLATE.format(body)).kernels
    ops = walk_ops(prepare_kernel(source, Context(Options())).body)
    opcodes = [op.opcode for op in ops if op.opcode in (Opcode.LOAD, Opcode.STORE) and op.target.name == "r"]
    assert (opcodes.count(Opcode.LOAD) - 1, opcodes.count(Opcode.STORE) - 1) == (load_count, store_count)


def run_interpreter(tmp_path, body, **open_options):
    """Check `sim` against the emulator, which merges nothing, and return the cycles for each instruction."""
    (path := tmp_path / "k.cl").write_text(TEMPLATE.format(body))
    random, length = np.random.default_rng(1), 600
    code = random.integers(0, 2**32, length, dtype=np.uint32) & np.uint32(0xE3E3E3FF)
    buffers = {"code": code, "state": random.integers(-99, 99, 32, dtype=np.int32)}
    program, launches = kern2hw.compile(path), [Launch("k", ["code", "state", np.int32(length)])]
    expected, _ = run_launches(program, buffers, launches, "emu")
    actual, cycles = run_launches(program, buffers, launches, **open_options)
    assert actual["state"].tolist() == expected["state"].tolist()
    return cycles / length


def test_switch_throughput(tmp_path):
    assert run_interpreter(tmp_path, SWITCH) < 2.25


def test_results_under_stalls(tmp_path):
    body = "".join(f"{{ {text} w = w >> 1 ^ pc; r[3] += r[1]; }}" for text, *_ in BODIES.values())
    assert run_interpreter(tmp_path, body, **STRESS_OPTIONS) > 1
