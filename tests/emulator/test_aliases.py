"""The emulator reports the aliasing that the hardware does not order."""

import numpy as np
import pytest

from kern2hw import KernelFault
from kern2hw.host.buffer import Buffer, SubStorage

SHIFT = """
kernel void k(global int *out, global const int *in, int n) {
    for (int i = 0; i < n; i++) out[i] = in[i] + 1;
}"""


def create_sub_buffer(parent, start, count):
    """As `clCreateSubBuffer` does."""
    return Buffer(SubStorage(parent._storage, 4 * start, 4 * count), (count,), parent.dtype)


def test_overlapping_sub_buffers_fault_only_on_a_shared_byte(open_emulator):
    device = open_emulator(SHIFT)
    parent = device.buffer(np.zeros(96, np.int32))
    device.queue().launch("k", create_sub_buffer(parent, 32, 64), parent, 32).wait()
    device.queue().launch("k", create_sub_buffer(parent, 0, 32), parent, 32).wait()
    assert parent.read().tolist() == [1] * 64 + [0] * 32
    with pytest.raises(KernelFault, match=r"'in' and 'out' are overlapping.* reads in\[32\]"):
        device.queue().launch("k", create_sub_buffer(parent, 32, 64), parent, 33).wait()


def test_a_sub_buffer_at_offset_0_equals_its_parent(open_emulator):
    device = open_emulator("kernel void k(global int *a, global int *b) { *a = a == b; }")
    parent = device.buffer(np.zeros(64, np.int32))
    device.queue().launch("k", parent, create_sub_buffer(parent, 0, 32)).wait()
    assert parent.read()[0] == 1


def test_a_repeated_store_allows_a_read_but_no_other_value(run_kernel):
    source = (
        "kernel void k(global int *restrict a, global int *restrict b) { *a = 5; *b = 5; TARGET = *b + 1; }"
    )
    p = np.zeros(2, np.int32)
    assert run_kernel(source.replace("TARGET", "b[1]"), p, p)[0].tolist() == [5, 6]
    with pytest.raises(KernelFault, match="restrict violation"):
        run_kernel(source.replace("TARGET", "b[0]"), p, p)


def test_a_returning_message_does_not_order_local_memory(run_kernel):
    source = """
    channel int sent, returned;
    __attribute__((autorun)) kernel void echo() { write_channel_intel(returned, read_channel_intel(sent)); }
    kernel void k(global int *out) {
        local int cell;
        if (get_local_id(0) == 0) { cell = 4; write_channel_intel(sent, 0); }
        else { read_channel_intel(returned); *out = cell; }
    }"""
    with pytest.raises(KernelFault, match="data race on cell"):
        run_kernel(source, np.zeros(1, np.int32), size=2, group=2)


def test_a_repeated_launch_checks_its_own_arguments(open_emulator):
    device = open_emulator(SHIFT.replace("int *out", "int *restrict out"))
    queue, (first, second) = device.queue(), [device.buffer(np.zeros(n, np.int32)) for n in (4, 8)]
    for out, source, count in ((first, second, 2), (first, second, 4), (second, first, 3)):
        queue.launch("k", out, source, count).wait()
    assert (first.read().tolist(), second.read().tolist()) == ([1] * 4, [2] * 3 + [0] * 5)
    with pytest.raises(KernelFault, match="restrict violation"):
        queue.launch("k", second, second, 3).wait()
