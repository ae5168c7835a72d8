"""The `kern2hw` command, and the files that it writes."""

import json
import os
import runpy
import subprocess
import sys
import zipfile
from dataclasses import fields

import numpy as np
import pytest
from support.programs import EXAMPLES, SCENARIOS, compile_cached

import kern2hw
from kern2hw.cli.parser import parse_arguments
from kern2hw.cli.run import describe_first_difference
from kern2hw.compiler.archive import Archive
from kern2hw.estimate.shell import SHELL_RESOURCES
from kern2hw.estimate.usage import sum_resources
from kern2hw.options import Options

VADD = EXAMPLES / "vadd.cl"
HUGE = """kernel void k(global int *p) {
    local int table[1 << 18];
    table[p[0]] = p[1];
    p[2] = table[p[3]];
}"""


def test_build_writes_a_program_and_its_reports(run_cli, tmp_path):
    source = tmp_path / "a <b> & c.cl"
    source.write_text(VADD.read_text())
    output_directory = tmp_path / "build" / source.stem
    output_directory.mkdir(parents=True)
    (output_directory / f"{source.stem}.bit").write_text("stale")
    assert run_cli("build", source, "--rtl-only")[0] == 0
    source.unlink()

    assert "module top" in (output_directory / f"{source.stem}.v").read_text()
    assert not (output_directory / f"{source.stem}.bit").exists()
    report, page = (
        json.loads((output_directory / "report.json").read_text()),
        (output_directory / "report.html").read_text(),
    )
    assert (report["clock_mhz"], report["fmax_mhz"], report["memories"]) == (100, None, [])
    assert report["resources"].keys() == report["kernel_resources"].keys() == {"lut4", "ff", "dsp", "bram"}
    assert [(loop["kernel"], loop["line"], loop["ii"]) for loop in report["loops"]] == [("vadd", 1, 1)]
    assert "a &lt;b&gt; &amp; c.cl:1" in page and "<b>" not in page

    archive_path = output_directory / f"{source.stem}.k2h"
    assert (
        Archive.load(archive_path).register_map.design_id
        == compile_cached(VADD).design.get_register_map().design_id
    )
    status, out, _ = run_cli(
        "run", archive_path, "a=1,2", "--on", "emu,sim", "b=arange:2", "c=zeros:2", "global=2"
    )
    assert status == 0 and "c = [1 3]" in out and "emu and sim agree" in out
    assert "no bitstream" in run_cli("flash", archive_path)[2]


def test_a_design_that_cannot_fit_is_refused_before_synthesis(run_cli, tmp_path):
    (tmp_path / "huge.cl").write_text(HUGE)
    status, _, errors = run_cli("build", "huge.cl")
    assert status == 1 and "error: the design does not fit ulx3s-85f" in errors
    assert "huge.cl:2:" in errors and "table" in errors and "synthesising" not in errors
    status, _, errors = run_cli("check", "huge.cl")
    assert status == 0 and "warning: the design does not fit" in errors


def test_the_estimate_counts_global_memory_and_the_profiler():
    def count_infrastructure_luts(**options):
        design = kern2hw.compile(VADD, **options).design
        return design.estimate.resources.lut4 - sum_resources(design.estimate.logic).lut4

    assert (
        SHELL_RESOURCES.lut4
        < count_infrastructure_luts(area=0)
        < count_infrastructure_luts()
        < count_infrastructure_luts(profile=True)
    )


def test_check_shows_warnings_and_intervals(run_cli):
    status, out, errors = run_cli("check", SCENARIOS / "wrong_id.cl")
    assert status == 0 and "II 1" in out and "wrong_id.cl:4:" in errors


def test_run_takes_several_files_kernels_and_arrays(run_cli, tmp_path):
    (tmp_path / "first.cl").write_text("kernel void scale(global float *x, float by) { x[N] *= by; }")
    (tmp_path / "second.cl").write_text(
        "kernel void pick(global const float *x, global int *y) { *y = x[N]; }"
    )
    np.save(tmp_path / "x.npy", np.float32([1, 3]))
    launches = ["-k", "scale", "x=x.npy", "by=2.5", "-k", "pick", "x=@x", "y=zeros:1"]
    assert run_cli("run", "first.cl", "second.cl", "-DN=1", "--in-order", "-o", "out", *launches)[0] == 0
    assert np.load(tmp_path / "out" / "x.npy").tolist() == [1, 7.5]
    assert np.load(tmp_path / "out" / "y.npy").tolist() == [7]


def test_run_finds_the_report_of_a_named_archive(run_cli, tmp_path):
    (tmp_path / "k.cl").write_text(
        "// only the build's report has this\nkernel void k(global int *p) { *p = 1; }"
    )
    assert run_cli("build", "k.cl", "--rtl-only", "--memory", "onchip:4K", "-o", "bin/k.aocx")[0] == 0
    assert run_cli("run", "bin/k.aocx", "p=0", "--report", "k.html")[0] == 0
    assert "only the build" in (tmp_path / "k.html").read_text("utf-8")


def test_report_does_not_overwrite_a_header(run_cli, tmp_path):
    (tmp_path / "k.cl").write_text('#include "k.h"')
    (tmp_path / "k.h").write_text("kernel void k() {}")
    assert "would overwrite k.h" in run_cli("run", "k.cl", "--report", "k.h")[2]


def test_an_io_input_is_a_file_of_whole_items(run_cli, tmp_path):
    (tmp_path / "k.cl").write_text(
        'channel int c __attribute__((io("in")));kernel void k(global int *p) { *p = read_channel_intel(c); }'
    )
    assert "io channel 'in' comes from the file in: " in run_cli("run", "k.cl", "p=0")[2]
    (tmp_path / "in").write_bytes(b"1, 2\n")
    assert "5 bytes are not whole items of 4" in run_cli("run", "k.cl", "p=0")[2]
    np.int32([7]).tofile(tmp_path / "in")
    assert run_cli("run", "k.cl", "p=0")[1] == "p = [7]\n"


def test_a_name_that_the_output_cannot_encode(tmp_path):
    (source := tmp_path / "\u65e5.cl").write_text(VADD.read_text())
    words = [sys.executable, "-m", "kern2hw.cli", "check", source, "--area", "0"]
    assert rb"\u65e5.cl:1: loop" in subprocess.check_output(
        words, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )


def test_compile_rejects_an_archive():
    with pytest.raises(kern2hw.CompileError, match=r"k\.aocx is already built"):
        kern2hw.compile("k.aocx")


def test_the_first_difference_is_named():
    expected, actual = np.float32([[np.nan, 0], [0, 1]]), np.float32([[-np.nan, 0], [-0.0, 2]])
    assert describe_first_difference("emu", {"c": expected}, "sim", {"c": actual}) == (
        "c[1, 0] is 0.0 on emu and -0.0 on sim; 2 of 4 elements differ"
    )


def test_every_option_has_a_flag():
    flags = (
        "--board b --memory m --clock 50 --area 0 -DA -I i --channel-depth c=4 "
        "--max-concurrent-work-groups 1 --max-outstanding 8 --profile --link l --ip a --io c=p --seed 2 "
        "--max-concurrent-work-items 2 --no-bounds-checks -cl-single-precision-constant -cl-denorms-are-zero "
        "-cl-fast-relaxed-math -fp-relaxed -ffp-contract=fast --lanes 2 --config c --max-cache-bytes 0 "
        "--max-tile-multipliers 8 --max-tile-rams 8"
    )
    parsed = vars(parse_arguments(["check", "k.cl", *flags.split()]))
    assert all(parsed[field.name] != getattr(Options(), field.name) for field in fields(Options))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["check", "absent.cl"], "absent.cl"),
        (["check", VADD, "--board", "abacus"], "unknown board"),
        (["check", VADD, "--clock", "nan"], "the clock must be"),
        (["check", SCENARIOS / "two_writers.cl"], "two_writers.cl:5:"),
        (["flash", VADD], "is not a .k2h file"),
        (["run", "absent.k2h"], "cannot read absent.k2h"),
        (["run", VADD, "a=1"], "'b' has no value"),
        (["run", VADD, "d=1"], "no argument 'd'"),
        (["run", VADD, "a=1", "b=x", "c=1"], "cannot use b=x"),
        (["run", VADD, "a=1", "b=1", "c=absent.npy"], "absent.npy: No such file"),
        (["run", VADD, "a=1", "b=1", "c=1", "global=2"], "out-of-bounds"),
        (["run", VADD, "a=1", "b=1", "c=1", "--on", "gpu"], "unknown target"),
        (["run", SCENARIOS / "starved.cl"], "the kernels are produce, consume"),
        (["run", SCENARIOS / "starved.cl", "-k", "produce", "n=9"], "'consume' was never launched"),
    ],
)
def test_invalid_command_prints_an_error(run_cli, words, message):
    status, _, errors = run_cli(*words)
    assert status == 1 and message in errors


def test_a_newer_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.k2h", "w") as archive:
        archive.writestr("manifest.json", '{"format": 99}')
    with pytest.raises(kern2hw.Error, match=r"format 99.*upgrade"):
        kern2hw.load(tmp_path / "new.k2h")


def test_boards_are_listed(run_cli):
    assert "ulx3s-85f LFE5U-85F" in " ".join(run_cli("boards")[1].split())


def test_the_emulator_needs_no_hardware_tools():
    code = (
        "import sys; from kern2hw.cli import main; assert not main(sys.argv[1:]);"
        "assert not {'amaranth', 'highspy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, "run", VADD, "a=1", "b=2", "c=0"], check=True)


@pytest.mark.parametrize("target", ["emu", "sim"])
def test_the_stencil_example(target, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["stencil.py", target])
    runpy.run_path(str(EXAMPLES / "stencil.py"))
    assert capsys.readouterr().out.count("20 steps are right") == 2
