"""Hosts in C and Python, run through the system's OpenCL loader as a user would."""

import importlib.util
import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.programs import serve_board

from kern2hw.cli import main
from kern2hw.opencl import constants

HOSTS = Path(__file__).with_name("hosts")
SOURCE = HOSTS / "pipeline.cl"
HEADERS = Path("/usr/include/CL")
SMALL_DESIGN_FLAGS = ["--area", "0", "--memory", "onchip:4K"]
SHORT_TIMEOUT_FLAGS = ["--deadlock-timeout", "0.2"]

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc"
)
needs_headers = pytest.mark.skipif(not (HEADERS / "cl.h").exists(), reason="needs ocl-icd-opencl-dev")
needs_clinfo = pytest.mark.skipif(not shutil.which("clinfo"), reason="needs clinfo")
needs_pyopencl = pytest.mark.skipif(not importlib.util.find_spec("pyopencl"), reason="needs pyopencl")


def run_exec(flags, *command, status=0, **keywords):
    words = [sys.executable, "-m", "kern2hw.cli", "exec", *flags, "--", *command]
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=600, **keywords)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def run_passing_host(flags, *command, **keywords):
    result = run_exec(flags, *command, **keywords)
    assert result.stdout.endswith("passed\n") and "Traceback" not in result.stderr, (
        result.stdout + result.stderr
    )
    return result


def run_python_host(flags, file, *scenarios, **keywords):
    return run_passing_host(flags, sys.executable, HOSTS / "host.py", file, *scenarios, **keywords)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    if not (HEADERS / "cl.h").exists() or not shutil.which("make"):
        pytest.skip("needs ocl-icd-opencl-dev and make")
    directory = tmp_path_factory.mktemp("host")
    for name in ("Makefile", "host.c"):
        shutil.copy(HOSTS / name, directory)
    run_exec([], "make", cwd=directory)
    return directory / "host"


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    path = tmp_path_factory.mktemp("binary") / "pipeline.aocx"
    assert main(["build", str(SOURCE), *SMALL_DESIGN_FLAGS, "--rtl-only", "-o", str(path)]) == 0
    return path


@pytest.fixture(scope="module")
def board(binary):
    with serve_board(binary) as (_, target):
        yield target


@pytest.fixture(params=["emu", "sim", "board"])
def target_flags(request):
    return ["--on", request.getfixturevalue("board") if request.param == "board" else request.param]


@needs_clinfo
def test_clinfo_lists_the_device():
    name = "Intel(R) FPGA SDK for OpenCL(TM)"
    result = run_exec(["--platform-name", name, "--device-type", "gpu"], "clinfo")
    assert not result.stderr and not re.search(r"<.*(error|mismatch).*>", result.stdout)
    assert re.search(rf"Platform Name +{re.escape(name)}\n", result.stdout)
    assert re.search(r"Device Name +ulx3s-85f : kern2hw emu\n", result.stdout)
    assert re.search(r"TYPE_GPU\) +Success", result.stdout) and re.search(
        r"TYPE_CPU\) +No dev", result.stdout
    )


def test_c_host_with_queues_and_channels(host, binary, target_flags):
    result = run_passing_host(target_flags, host, "pipeline", binary)
    assert not result.stderr
    if "emu" not in target_flags:  # 64 work-items take about as many cycles, of 10 ns each
        assert 640 <= int(re.search(r"took (\d+) ns", result.stdout)[1]) < 3000


@needs_pyopencl
def test_pyopencl_host(binary, target_flags):
    assert not run_python_host(
        target_flags, binary, "pipeline", "buffers", "two_programs", "events", "frames"
    ).stderr


@pytest.mark.parametrize("scenario", ["threads", "chained", "forked"])
def test_a_kernel_may_wait_for_one_that_is_queued_from_elsewhere(host, scenario):
    assert not run_passing_host([], host, scenario, SOURCE).stderr


def test_a_fault_fails_the_context(host, binary, target_flags):
    stderr = run_passing_host(target_flags, host, "fault", binary).stderr
    assert re.search(r"pipeline.cl:14:\d+: error: in kernel 'bump': out-of-bounds", stderr)


def test_single_threaded_deadlock_is_reported_immediately(host, binary, target_flags):
    stderr = run_passing_host([*target_flags, "--deadlock-timeout", "1000"], host, "one_queue", binary).stderr
    assert (
        "'consume' is queued behind 'produce' on the same queue" in stderr
        and "--deadlock-timeout" not in stderr
    )


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ("polled", "'produce' was never launched"),
        ("awaited_by_callback", "the host has queued nothing for 0.2 s"),
        ("unset_user_event", "has not set a user event"),
    ],
)
def test_deadlock_is_reported_for_every_wait_method(host, scenario, words):
    assert words in run_passing_host(SHORT_TIMEOUT_FLAGS, host, scenario, SOURCE).stderr


def test_invalid_calls_return_the_specified_codes(host):
    stderr = run_passing_host([], host, "mistakes", SOURCE).stderr
    assert "CL_INVALID_ARG_SIZE: argument 'count' of kernel 'produce' takes 4 bytes, not 8" in stderr
    assert "the binary is not a .k2h file" in stderr


def test_a_lost_board_is_an_error(host, binary):
    with serve_board(binary) as (process, target):
        words = [sys.executable, "-m", "kern2hw.cli", "exec", "--on", target, host, "unplugged", binary]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as running:
            assert running.stdout.readline() == "running\n"
            process.kill()
            stdout, stderr = running.communicate(timeout=600)
    assert stdout == "passed\n" and target.removeprefix("uart:") in stderr


def test_board_accepts_only_source_matching_its_bitstream(host, board):
    run_passing_host(["--on", board, *SMALL_DESIGN_FLAGS], host, "threads", SOURCE)
    result = run_exec(["--on", board, "--area", "0"], host, "threads", SOURCE, status=1)
    assert "CL_BUILD_PROGRAM_FAILURE" in result.stderr and "holds the wrong bitstream" in result.stderr


@needs_pyopencl
def test_kernels_that_must_run_together_and_do_not_fit(binary):
    stderr = run_python_host(["--on", "sim", *SHORT_TIMEOUT_FLAGS], binary, "out_of_memory").stderr
    assert "kernel 'consume' is queued, but cannot start: cannot allocate a buffer" in stderr


@needs_pyopencl
def test_idle_buffers_are_evicted(binary):
    stderr = run_python_host(["--on", "sim"], binary, "eviction").stderr
    assert "cannot allocate a buffer of 8,000 bytes" in stderr


@needs_pyopencl
def test_programs_from_source(tmp_path):
    result = run_python_host(
        [*SHORT_TIMEOUT_FLAGS, "-DGIVEN=1"], SOURCE, "builds", "arrays", "spinning", "streams", cwd=tmp_path
    )
    assert result.stdout == "said 272\nsaid 272\npassed\n"
    assert "waits to read channel 'a'" in result.stderr and "in.bin, which is exhausted" in result.stderr


@needs_pyopencl
def test_rules_of_the_specification():
    scenarios = "linking", "build_options", "argument_info", "buffer_lifetimes", "limits_and_flags"
    stderr = run_passing_host([], sys.executable, HOSTS / "conformance.py", *scenarios).stderr
    for message in ("'sum' is never defined", "'sum' is already defined", "conflicting types for 'sum'"):
        assert message in stderr


@needs_pyopencl
def test_pyopencl_scan_runs_with_a_portability_warning():
    assert "not portable" in run_passing_host([], sys.executable, HOSTS / "conformance.py", "scan").stderr


@pytest.mark.sweep
@needs_pyopencl
def test_pyopencl_segmented_scan_and_radix_sort():
    run_passing_host([], sys.executable, HOSTS / "conformance.py", "segmented_scan", "radix_sort")


@needs_headers
@pytest.mark.parametrize("header", ["cl.h", "opencl.h", "cl_ext_intelfpga.h"])
def test_the_include_directory_alone_compiles_a_host_without_warnings(header):
    source = f"#include <CL/{header}>\nvoid *create(void) {{ return clCreateCommandQueue(0, 0, 0, 0); }}"
    command = 'cc -Wall -Werror -fsyntax-only -I "$INTELFPGAOCLSDKROOT/host/include" -x c -'
    assert not run_exec([], "sh", "-c", command, input=source).stderr


@needs_pyopencl
def test_inline_launches_keep_their_output_faults_and_races():
    result = run_passing_host(
        [], sys.executable, HOSTS / "conformance.py", "inline_launches", "unordered_launches"
    )
    assert result.stdout == "5\npassed\n"
    assert "out-of-bounds" in result.stderr and "data race on p[0]" in result.stderr


@needs_pyopencl
def test_deferred_calls_and_shared_buffers():
    scenarios = "deferred_calls", "shared_buffers", "deferred_launch_starts"
    words = [
        sys.executable,
        "-m",
        "kern2hw.cli",
        "exec",
        sys.executable,
        HOSTS / "conformance.py",
        *scenarios,
    ]
    with subprocess.Popen(words, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for _ in range(3):  # each launch runs although the host makes no further call
            assert process.stdout.readline() == "ran\n"
            print(file=process.stdin, flush=True)
        assert process.communicate(timeout=600)[0] == "passed\n"


def test_exec_forwards_exit_status_and_arguments():
    assert (
        run_exec([], "sh", "-c", 'echo "$@"; exit 3', "sh", "--on", "--", "-D", status=3).stdout
        == "--on -- -D\n"
    )


def test_the_environment_can_be_set_in_a_shell():
    script = run_exec([]).stdout + "aocl link-config"
    *search_flags, library = subprocess.run(
        ["sh", "-c", script], capture_output=True, text=True
    ).stdout.split()
    assert library == "-lOpenCL" and len(search_flags) == (HEADERS / "cl.h").exists()
    assert all(Path(flag.removeprefix("-L"), "libOpenCL.so").exists() for flag in search_flags)
    assert not any("-l" in flag.partition("kern2hw")[2] or "linux-gnu" in flag for flag in search_flags)


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--on", "gpu"], "unknown target 'gpu'"), (["--memory", "much"], "unknown memory"), ([], "cannot run")],
)
def test_exec_rejects_invalid_arguments(flags, words):
    assert words in run_exec(flags, "/no/such/host", status=1).stderr


def test_a_missing_compiler_is_named(tmp_path):
    environment = os.environ | {"KERN2HW_CACHE_DIR": str(tmp_path), "KERN2HW_CC": "absent-cc"}
    assert "there is no 'absent-cc'" in run_exec([], "true", status=1, env=environment).stderr


@needs_headers
def test_the_constants_are_those_of_the_headers():
    text = (HEADERS / "cl.h").read_text() + (HEADERS / "cl_ext.h").read_text()
    definitions = re.findall(r"#define CL_(\w+) +(?:\(1 << (\d+)\)|(-?\w+))", text)
    numbers = {name: 1 << int(bit) if bit else word for name, bit, word in definitions}
    prefixes = {"Code": "", "MemFlag": "MEM_", "BuildInfo": "PROGRAM_", "GroupInfo": "KERNEL_"}
    prefixes |= {
        "PipeDeviceInfo": "DEVICE_",
        "CommandType": "COMMAND_",
        "ProfilingInfo": "PROFILING_COMMAND_",
    }
    plain = "Platform", "Device", "Context", "Queue", "Mem", "Program", "Kernel", "Event"
    prefixes |= {f"{kind}Info": f"{kind.upper()}_" for kind in plain}
    for kind, prefix in prefixes.items():
        for member in getattr(constants, kind):
            assert int(str(numbers.get(prefix + member.name) or numbers[member.name]), 0) == member.value
    table = (HEADERS / "cl_icd.h").read_text().partition("struct _cl_icd_dispatch {")[2]
    names = re.findall(r"\bcl([A-Z]\w+);", table)
    assert names[: len(constants.DISPATCH_ORDER)] == constants.DISPATCH_ORDER


@needs_pyopencl
def test_transfers_and_autorun_output_on_hardware(tmp_path):
    scenarios = ["transfers_while_a_kernel_runs", "autorun_output"]
    assert not run_python_host(["--on", "sim", *SMALL_DESIGN_FLAGS], SOURCE, *scenarios, cwd=tmp_path).stderr


@needs_pyopencl
def test_an_unproven_deadlock_is_printed_and_keeps_waiting():
    words = [
        sys.executable,
        "-m",
        "kern2hw.cli",
        "exec",
        sys.executable,
        HOSTS / "host.py",
        SOURCE,
        "late_peer",
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(words, text=True, **pipes) as process:
        warning = "".join(itertools.takewhile(lambda line: "still waiting" not in line, process.stderr))
        output, errors = process.communicate("\n", timeout=600)
    assert "possible deadlock" in warning and "'produce' was never launched" in warning
    assert (output, errors) == ("passed\n", "")


@pytest.fixture(scope="module")
def pipe_host(tmp_path_factory):
    path = tmp_path_factory.mktemp("pipes") / "host"
    command = 'cc -Wall -Werror $(aocl compile-config) "$0" $(aocl link-config) -o "$1"'
    run_exec([], "sh", "-c", command, HOSTS / "pipes.c", path)
    return path


@needs_headers
@pytest.mark.parametrize("target", ["emu", "sim"])
def test_pipes(pipe_host, target, tmp_path):
    run_passing_host(["--on", target], pipe_host, cwd=tmp_path)
    assert not list(tmp_path.iterdir())  # unlike an io channel, a host pipe is not a file


@needs_headers
def test_waiting_with_an_empty_host_pipe_is_a_deadlock(pipe_host):
    assert "host pipe 'in' is empty" in run_passing_host([], pipe_host, "starve").stderr


@pytest.mark.sweep
@needs_pyopencl
def test_hosts_over_ethernet(host, tmp_path):
    flags = [*SMALL_DESIGN_FLAGS, "--link", "ethernet", "--board", "colorlight-i5", "--rtl-only"]
    binary = tmp_path / "pipeline.aocx"
    assert main(["build", str(SOURCE), *flags, "-o", str(binary)]) == 0
    with serve_board(binary) as (_, target):
        assert not run_passing_host(["--on", target], host, "pipeline", binary).stderr
        assert not run_python_host(["--on", target], binary, "pipeline", "buffers", "events", "frames").stderr
