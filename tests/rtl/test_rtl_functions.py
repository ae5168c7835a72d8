"""Kernels that call Verilog and Amaranth: `emu` runs the C models, and `sim` the RTL."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from amaranth.hdl import Module
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

import kern2hw
from kern2hw.cli import main
from kern2hw.compiler.linker import count_stateful_calls
from kern2hw.ir.ops import walk_ops
from kern2hw.report.timing import locate_critical_path
from kern2hw.serialization import encode_json
from kern2hw.toolchain.routed_design import PathStep

DIRECTORY = Path(__file__).parent
EXAMPLE = DIRECTORY.parents[1] / "examples" / "rtl_library"
PROTOTYPES = "ushort gcd(ushort, ushort); int alu(uchar, short, char); ushort tally(uchar);\n"
INPUTS = np.random.default_rng(1).integers(0, 1 << 24, 200, np.int32)


@pytest.fixture
def compile_kernel(tmp_path):
    def compile_body(body, library=DIRECTORY / "functions.xml", prototypes=PROTOTYPES, **options):
        (path := tmp_path / "k.cl").write_text(
            f"{prototypes}kernel void k(global int *p, int n) {{\n{body}\n}}"
        )
        return kern2hw.compile([path, library], memory="onchip:4K", **options)

    return compile_body


def run_program(program, target, global_size=1, **keywords):
    with program.open(target, **keywords) as device:
        values = device.buffer(INPUTS)
        device.queue().launch("k", values, len(INPUTS), global_size=(global_size,))
        return values.read().tolist()


def test_a_module_with_handshakes_survives_stalls(compile_kernel):
    program = compile_kernel(
        "int i = get_global_id(0), x = p[i]; if (x & 256) p[i] = gcd(x & 63, x >> 16) + gcd(12, i);", lanes=2
    )
    results = np.gcd(INPUTS & 63, INPUTS >> 16) + np.gcd(12, np.arange(len(INPUTS)))
    expected = np.where(INPUTS & 256, results, INPUTS).tolist()
    assert run_program(program, "emu", len(INPUTS)) == expected
    assert run_program(program, "sim", len(INPUTS), stall_seed=1) == expected


def test_verilog_operators_match_c_at_one_call_per_cycle(compile_kernel):
    program = compile_kernel(
        "for (int i = 0; i < n; i++) p[i] = alu(i % 10, p[i], p[i] >> 16);", area=0, profile=True
    )
    assert [block.ii for block in program.design.plan.kernels[0].top.inner.values()] == [1]
    assert run_program(program, "sim") == run_program(program, "emu")
    assert "RTL function alu" in program.report()._repr_html_()


def test_a_module_with_state_sees_each_call_once_and_in_order(compile_kernel):
    program = compile_kernel("for (int i = 0; i < n; i++) if (p[i] & 8) p[i] = tally(p[i]);")
    counts, expected = [100 * k for k in range(8)], INPUTS.tolist()
    for index, value in enumerate(expected):
        if value & 8:
            expected[index] = counts[value & 7]
            counts[value & 7] += 1
    assert run_program(program, "sim", stall_seed=2) == expected
    with pytest.raises(kern2hw.CompileError, match=r"k.cl:3.*'tally' has no C model"):
        program.open("emu")


@pytest.mark.parametrize(
    "body",
    [
        "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) p[i * n + j] += tally(j);",
        "for (int i = 0; i < n; i++) for (int j = 0; j < 3; j++) p[3 * i + j] = tally(i + j);",
        "for (int i = 1; i < n; i++) for (int j = 1; j < n; j++) p[i*n+j] = tally(p[i*n+j-1] + p[i*n-n+j]);",
    ],
    ids=["fallback", "short inner loop", "wavefront"],
)
def test_a_module_with_state_is_never_copied(compile_kernel, body):
    (kernel,) = compile_kernel(body).design.plan.kernels
    assert count_stateful_calls(walk_ops(kernel.kernel.body)) == 1


def test_a_config_may_not_copy_a_module_with_state(compile_kernel, tmp_path):
    body = "p[get_global_id(0)] = tally(n);"
    text, path = encode_json(compile_kernel(body).design.config).decode(), tmp_path / "config.json"
    path.write_text(text)
    assert compile_kernel(body, config=path).design.plan
    path.write_text(re.sub(r'("lanes": ?)1', r"\g<1>2", text))
    with pytest.raises(kern2hw.CompileError, match=r"2 instances .* HAS_SIDE_EFFECTS instead of 1"):
        compile_kernel(body, config=path).design.plan  # noqa: B018


class Subtractor(wiring.Component):
    a: In(32)
    b: In(8)
    difference: Out(32)

    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.difference.eq(self.a - self.b)
        return m


class StreamSubtractor(wiring.Component):
    operands: In(stream.Signature(data.StructLayout({"a": 32, "b": 8})))
    difference: Out(stream.Signature(32))

    def elaborate(self, platform):
        m, operands, difference = Module(), self.operands, self.difference
        m.d.comb += operands.ready.eq(~difference.valid)
        with m.If(operands.ready | difference.ready):
            m.d.sync += difference.valid.eq(operands.valid & operands.ready)
            m.d.sync += difference.payload.eq(operands.payload.a - operands.payload.b)
        return m


@pytest.mark.parametrize(("component", "latency"), [(Subtractor, 1), (StreamSubtractor, None)])
def test_an_amaranth_component_in_a_recurrence(compile_kernel, component, latency):
    model = "int subtract(int a, uchar b) { return a - b; }"
    library = kern2hw.package_component("subtract", component(), model=model, latency=latency)
    body = "int total = 0; for (int i = 0; i < n; i++) p[i] = total = subtract(total, p[i]);"
    program = compile_kernel(body, library, "int subtract(int, uchar);")
    expected = (-(INPUTS & 255).cumsum()).tolist()
    assert run_program(program, "emu") == run_program(program, "sim") == expected


@pytest.fixture
def edit_example(tmp_path, monkeypatch):
    """Copies the example to the working directory, and returns a function that edits one of its files."""
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def replace_text(name, old, new):
        text = Path(name).read_text()
        assert old in text
        Path(name).write_text(text.replace(old, new))

    return replace_text


def test_the_example_builds_and_a_wrong_model_is_found(edit_example, capsys):
    edit_example("popcount_model.c", "popcount(word)", "popcount(word) + (word == 3)")
    assert (
        main(["build", "hamming.cl", "-l", "popcount.xml", "--area", "0", "--rtl-only", "-o", "k.k2h"]) == 0
    )
    assert "rtl_call_line5" in Path("k/k.v").read_text()
    Path("popcount.v").unlink()
    words = ["run", "k.k2h", "--on", "emu,sim", "words=arange:3", "distances=zeros:3", "global=3"]
    assert main([*words, "pattern=255"]) == 0 and "[8 7 7]" in capsys.readouterr().out
    assert main([*words, "pattern=2"]) == 1 and "distances[1]" in "".join(capsys.readouterr())


def test_a_critical_path_in_a_module_names_its_function():
    plan = kern2hw.compile([EXAMPLE / "hamming.cl", EXAMPLE / "popcount.xml"], area=0).design.plan
    cell = "core.kernel_hamming.segment0.loop_line3_0.segment1.rtl_call_line5_0.instance.dff"
    (part,) = locate_critical_path(plan, [PathStep(kind="logic", delay_ns=0.5, cell=cell)]).parts
    assert (part.description, part.line) == ("RTL function count_bits", 5)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("popcount.xml", "</RTL_SPEC>", "", "popcount.xml:18:1: error: invalid XML"),
        ("popcount.xml", 'word" width="32"', 'word" width="16"', "port 'word' should be an input of 16 bits"),
        ("popcount.xml", 'FREE value="yes"', 'FREE value="no"', "needs an AVALON port of type 'ivalid'"),
        ("popcount.xml", 'module="popcount"', 'module="a; stat"', "'a; stat' is not a Verilog identifier"),
        (
            "hamming.cl",
            "count_bits(uint word)",
            "count_bits(ulong word)",
            "conflicting types for 'count_bits'",
        ),
        ("popcount.v", "posedge", "negedge", "every register must use the rising edge"),
        ("popcount.v", "endmodule", "vendor_cell c(); endmodule", "(?s)hamming.cl:5.*vendor_cell"),
    ],
)
def test_invalid_libraries(edit_example, file, old, new, message):
    edit_example(file, old, new)
    with pytest.raises(kern2hw.CompileError, match=message):
        kern2hw.compile(["hamming.cl", "popcount.xml"]).open("sim")
