"""The whole path to a board: host scripts, pyserial, the UART pins of `kern2hw serve`."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support.programs import EXAMPLES, SCENARIOS, compile_cached, serve_board

from kern2hw import Deadlock, KernelFault, LinkError

pytestmark = pytest.mark.skipif(not hasattr(os, "openpty"), reason="serve needs pseudo-terminals")

KILLED_MID_RUN = """
import os, sys, numpy as np, kern2hw
device = kern2hw.compile(sys.argv[1]).open(sys.argv[2])
device.queue().launch("read_left", device.buffer(np.ones((64, 2), np.uint32)), 64)
device.queue().launch("add", 64)
assert device.status().channels["left"].level
os.kill(os.getpid(), 9)
"""


def run_python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=300, check=False
    )


@pytest.fixture(scope="module")
def starved_board():
    with serve_board(SCENARIOS / "starved.cl") as (_, target):
        yield target


@pytest.mark.parametrize("flags", [(), ("--corrupt", 1000)], ids=["clean", "noisy"])
def test_the_example_script(flags):
    with serve_board(EXAMPLES / "vadd.cl", *flags) as (_, target):
        result = run_python(EXAMPLES / "vadd.py", target)
    assert "sums are right" in result.stdout, result.stderr


def test_a_run_after_a_killed_host_is_clean():
    with serve_board(EXAMPLES / "streams.cl") as (_, target):
        assert run_python("-c", KILLED_MID_RUN, EXAMPLES / "streams.cl", target).returncode == -signal.SIGKILL
        result = run_python(EXAMPLES / "streams.py", target)
    assert "sums are right" in result.stdout, result.stderr


def test_a_deadlock_and_a_fault_are_diagnosed(starved_board):
    with compile_cached(SCENARIOS / "starved.cl").open(starved_board) as device:
        out = device.empty(100, np.int32)
        device.queue().launch("produce", 99)
        device.queue().launch("consume", out, 100)
        with pytest.raises(Deadlock, match=r"starved\.cl:11:.*'samples'.*'produce' has finished"):
            device.finish(60)
        device.reset()
        assert out.read(count=99).tolist() == list(range(99))
        device.queue().launch("produce", 101)
        device.queue().launch("consume", out, 101)
        with pytest.raises(KernelFault, match=r"starved\.cl:11:.*out-of-bounds write of out"):
            device.finish(60)


def test_launches_start_without_host_calls(starved_board):
    with compile_cached(SCENARIOS / "starved.cl").open(starved_board) as device:
        device.queue().launch("produce", 1)
        (command,), deadline = device._dispatcher.get_pending_commands(), time.monotonic() + 60
        while not command.started and time.monotonic() < deadline:
            time.sleep(0.01)
        assert command.started


def test_a_wrong_bitstream_a_busy_board_and_a_missing_port(starved_board, tmp_path):
    matching_program = compile_cached(SCENARIOS / "starved.cl")
    with pytest.raises(LinkError, match="wrong bitstream"):
        compile_cached(EXAMPLES / "vadd.cl").open(starved_board)
    with matching_program.open(starved_board), pytest.raises(LinkError, match="busy"):
        matching_program.open(starved_board)
    with pytest.raises(LinkError, match="does not exist"):
        matching_program.open(f"uart:{tmp_path / 'ttyUSB9'}")


@pytest.mark.parametrize(("signal_name", "message"), [("SIGUSR1", "was reset"), ("SIGKILL", "unplugged")])
def test_losing_the_board_mid_run(signal_name, message):
    with (
        serve_board(SCENARIOS / "starved.cl") as (board, target),
        compile_cached(SCENARIOS / "starved.cl").open(target) as device,
    ):
        event = device.queue().launch("produce", 100_000)  # more than the channel holds
        assert not event.done
        board.send_signal(getattr(signal, signal_name))
        with pytest.raises(LinkError, match=message):
            for _ in range(100):
                device.status()
