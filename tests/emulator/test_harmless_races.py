"""Races that are warnings, because the hardware gives the same result as the emulator."""

import numpy as np
import pytest

import kern2hw
from kern2hw.ir.printer import format_kernel

# Each step reads what another work-item wrote, in global and in local memory. All of them set `flag`.
SOURCE = """
kernel void k(global int *p, global char *flag) {
    local int tile[4];
    int i = get_global_id(0), id = get_local_id(0);
    for (int step = 1; step < 4; step++) {
        tile[id] = p[i ^ step];
        barrier(FLAGS);
        p[i] = 3 * tile[3 - id] + step;
        barrier(FLAGS);
    }
    flag[1] = 7;
}
"""
BOTH_FLAGS = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"


@pytest.fixture
def compile_with_flags(tmp_path):
    (path := tmp_path / "k.cl").write_text(SOURCE)
    return lambda flags: kern2hw.compile(path, defines={"FLAGS": flags}, lanes=2, memory="onchip:4K")


def check_results(program, target):
    expected = np.arange(16, dtype=np.int32)
    with program.open(target) as device:
        values, flag = device.buffer(expected), device.buffer(np.int8([1, 2, 3]))
        for _ in range(2):
            device.queue().launch("k", values, flag, global_size=(16,), local_size=(4,)).wait()
            for step in (1, 2, 3):
                expected = 3 * expected[np.arange(16) ^ 3 ^ step] + step
        assert values.read().tolist() == expected.tolist() and flag.read().tolist() == [1, 7, 3]


@pytest.mark.parametrize(
    ("flags", "missing"),
    [("CLK_LOCAL_MEM_FENCE", "GLOBAL"), ("CLK_GLOBAL_MEM_FENCE", "LOCAL"), (BOTH_FLAGS, None)],
)
def test_each_kind_is_reported_once(compile_with_flags, caplog, flags, missing):
    check_results(compile_with_flags(flags), "emu")
    *unfenced, equal_writes = caplog.messages
    assert "k.cl:11" in equal_writes and "warning: in kernel 'k': data race on flag[1]" in equal_writes
    assert "both write the same value" in equal_writes
    assert [f"no barrier(CLK_{missing}_MEM_FENCE)" in message for message in unfenced] == [True] * bool(
        missing
    )


def test_hardware_does_not_depend_on_the_flags(compile_with_flags):
    unfenced, fenced = compile_with_flags("0"), compile_with_flags(BOTH_FLAGS)
    assert len({format_kernel(program.design.plan.kernels[0].kernel) for program in (unfenced, fenced)}) == 1
    check_results(unfenced, "sim")


@pytest.mark.parametrize("target", ["emu", "sim"])
def test_a_tile_may_be_processed_in_place_despite_restrict(tmp_path, target):
    (path := tmp_path / "k.cl").write_text("""
        kernel void k(global const int *restrict in, global int *restrict out) {
            int i = get_global_id(0), value = in[i ^ 3];
            barrier(CLK_GLOBAL_MEM_FENCE);
            out[i] = value;
        }""")
    with kern2hw.compile(path, area=0, memory="onchip:4K").open(target) as device:
        values = device.buffer(np.arange(64, dtype=np.int32))
        device.queue().launch("k", values, values, global_size=(64,), local_size=(4,))
        assert values.read().tolist() == (np.arange(64) ^ 3).tolist()


@pytest.mark.parametrize("target", ["emu", "sim"])
def test_a_single_work_item_may_process_tiles_in_place_despite_restrict(tmp_path, target):
    (path := tmp_path / "k.cl").write_text("""
        kernel void k(global const int *restrict in, global int *restrict out, int n) {
            for (int base = 0; base < n; base += 64) {
                int tile[64];
                for (int i = 0; i < 64; i++) tile[i] = in[base + i];
                for (int i = 0; i < 64; i++) out[base + i] = tile[63 - i];
            }
        }""")
    with kern2hw.compile(path, memory="onchip:4K").open(target) as device:
        values = device.buffer(np.arange(192, dtype=np.int32))
        device.queue().launch("k", values, values, 192)
        assert values.read().tolist() == (np.arange(192) ^ 63).tolist()


def test_a_choice_by_an_unwritten_flag_is_a_warning(run_kernel, caplog):
    source = """
    kernel void k(global int *first) {
        local char flags[4];
        int id = get_local_id(0);
        if (id < 3) flags[id] = id == 1;
        first[id] = min(flags[id] ? id : 99, 3);
    }"""
    assert run_kernel(source, np.zeros(4, np.int32), size=4, group=4)[0].tolist() == [3, 1, 3, 3]
    (message,) = caplog.messages
    assert "uninitialised local memory by work-item 3: flags[3]" in message and "may differ" in message
