"""`aoc` and `aocl`, called as Makefiles call them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kern2hw
from kern2hw.cli import aoc, aocl
from kern2hw.opencl.settings import ENVIRONMENT_VARIABLE, Settings

HEADER = "typedef struct { int a, b; } pair;\nchannel pair link;\nint scale(int x);\n"
FILES = {
    "include/common.h": HEADER,
    "send.cl": '#include "common.h"\nkernel void send() { write_channel_intel(link, (pair){N, scale(2)}); }',
    "receive.cl": """#include "common.h"
        int scale(int x) { return N * x; }
        kernel void receive(global int *out) { pair p = read_channel_intel(link); *out = p.a + p.b; }""",
    "fill.cl": "kernel void fill(global int *out) { *out = 7; }",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, Settings(options={"board": "ulx3s-45f"}).to_json())
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def run_aoc(command):
    return aoc.main(command.split())


def run_kernels(path, *names):
    with kern2hw.load(path).open("emu") as device:
        out, queue = device.buffer(np.zeros(1, np.int32)), device.queue()
        for name in names:
            queue.launch(name, *[out] * (name != "send"))
        return out.read()[0]


def test_objects_have_their_own_macros_and_share_channels():
    assert run_aoc("-c -I include -D N=1 send.cl") == run_aoc("-c -Iinclude -DN=10 receive.cl -o r.aoco") == 0
    assert run_aoc("send.aoco r.aoco -march=emulator -o bin/k") == 0
    assert run_kernels("bin/k.aocx", "send", "receive") == 21


def test_flags_that_cannot_apply_get_one_note(capsys):
    flags = (
        "-v -g -report -fpc -no-interleaving=default --no-interleaving DDR -fmax=300 -board=p520_max_sg280l"
    )
    assert (
        run_aoc(f"fill.cl -march=emulator -emulator-channel-depth-model=strict -seed=3 -profile=all {flags}")
        == 0
    )
    (note,) = capsys.readouterr().err.splitlines()
    assert all(word in note for word in ("--no-interleaving DDR", "300MHz", "p520_max_sg280l", "ulx3s-45f"))
    options = kern2hw.load("fill.aocx").options
    assert (options.board, options.seed, options.clock) == ("ulx3s-45f", 3, None)
    assert options.fp_contract and options.profile


@pytest.mark.parametrize("flag", ["-no-such-flag", "-list-everything", "-clock=fast"])
def test_an_unknown_flag_is_an_error(flag):
    with pytest.raises(SystemExit, match="2"):
        run_aoc(f"fill.cl {flag}")


def test_rtl_step_then_simulator_link():
    assert run_aoc("-rtl -board=ulx3s-25f -clock=20ns fill.cl") == 0
    assert Path("fill/reports/report.html").exists()
    assert run_aoc("fill.aocr -march=simulator") == 0
    program = kern2hw.load("fill.aocx")
    assert (program.board.name, program.options.clock) == ("ulx3s-25f", 50) and run_kernels(
        "fill.aocx", "fill"
    ) == 7


def test_a_routed_build_has_the_report_files_of_the_sdk(monkeypatch):
    def write_build_outputs(arguments):
        assert not arguments.rtl_only
        Path("fill").mkdir()
        for name in ("report.html", "report.json", "yosys.log", "nextpnr-ecp5.log"):
            Path("fill", name).write_text(name)

    monkeypatch.setattr(aoc, "handle_build", write_build_outputs)
    assert run_aoc("fill.cl") == 0
    copies = [Path("fill", name) for name in ("acl_quartus_report.txt", "quartus_sh_compile.log", "fill.log")]
    assert [path.read_text() for path in copies] == ["report.json", "nextpnr-ecp5.log", "yosys.log"]


def test_errors_write_nothing(capsys):
    Path("warns.cl").write_text("#warning unfinished\nkernel void k() {}")
    assert run_aoc("warns.cl -march=emulator -Werror") == 1
    assert run_aoc("send.cl -Iinclude -DN=1 -march=emulator") == 1
    assert run_aoc("fill.cl -l absent -march=emulator") == 1
    errors = capsys.readouterr().err
    assert "'scale' is never defined" in errors and "cannot find the library absent.aoclib" in errors
    assert not list(Path().glob("*.aocx"))


def test_a_library_of_rtl(capsys):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "rtl_library", "rtl")
    for command in (
        "hdl-comp-pkg rtl/popcount.xml -o p.aoco",
        "create -name lib/bits p.aoco",
        "list lib/bits.aoclib",
    ):
        assert aocl.main(["library", *command.split()]) == 0
    assert capsys.readouterr().out == "count_bits: stall-free, latency 2\n"
    Path("k.cl").write_text(
        "uint count_bits(uint); kernel void k(global int *out) { *out = count_bits(~1); }"
    )
    assert run_aoc("k.cl -march=emulator -L lib -l bits.aoclib") == 0
    assert run_kernels("k.aocx", "k") == 31


def test_program_flashes_only_a_board(monkeypatch, capsys):
    assert run_aoc("fill.cl -march=emulator") == 0
    assert aocl.main(["program", "acl0", "fill.aocx"]) == aocl.main(["diagnose"]) == 0
    assert capsys.readouterr() == (
        "acl0: ulx3s-45f on emu\n",
        "aocl: note: the target emu needs no programming\n",
    )
    monkeypatch.delenv(ENVIRONMENT_VARIABLE)
    assert aocl.main(["flash", "acl0", "fill.aocx"]) == 1
    assert "has no bitstream" in capsys.readouterr().err
