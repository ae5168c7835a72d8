"""A lock that the emulator's work-items get through must not hang the hardware, at any width."""

from itertools import product

import numpy as np
import pytest
from fuzz.locks import LOCKS
from support.running import STRESS_OPTIONS, Launch, run_launches
from support.sources import find_operations, translate_text

from kern2hw.ir.opcodes import Opcode
from kern2hw.passes.memory.spin_loops import mark_spin_loops

KERNELS = {
    "global": """
    kernel void k(global int *restrict sums, global int *restrict lock, int two) {
        int tries = 0;
        #define BODY sums[get_group_id(0)] += get_local_id(0) + 1;
        LOCKED
    }""",
    "local": """
    kernel void k(global int *restrict sums, global int *restrict unused, int two) {
        local int lock[2], sum[1];
        int tries = 0, id = get_local_id(0);
        if (id == 0) lock[0] = lock[1] = sum[0] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        #define BODY sum[0] += id + 1;
        LOCKED
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id == 0) sums[get_group_id(0)] = sum[0];
    }""",
}
GROUP_SIZE, GROUP_COUNT = 24, 3
GROUP_SUM = GROUP_SIZE * (GROUP_SIZE + 1) // 2
WIDTHS = {
    "default": "",
    "2 lanes": "num_simd_work_items(2)",
    "4 lanes": "num_simd_work_items(4)",
    "8 lanes": "num_simd_work_items(8)",
    "3 units": "num_compute_units(3)",
}
QUICK_CASES = [
    ("cmpxchg", "global", "default", "onchip"),
    ("xchg", "global", "4 lanes", "sdram"),
    ("ticket", "global", "8 lanes", "onchip"),
    ("in loop", "global", "3 units", "onchip"),
    ("one site", "global", "4 lanes", "onchip"),
    ("first try", "global", "default", "onchip"),
    ("test first", "local", "default", "onchip"),
    ("ticket", "local", "4 lanes", "onchip"),
    ("nested", "local", "2 lanes", "onchip"),
]
ALL_CASES = [
    pytest.param(*case, marks=() if case in QUICK_CASES else pytest.mark.sweep)
    for case in product(LOCKS, KERNELS, WIDTHS, ["onchip", "sdram", "ddr3"])
    if case[1] == "global" or case[3] == "onchip"
]


def check_sums(program, expected, kernels=("k",)):
    buffers = {"sums": np.zeros(GROUP_COUNT, np.int32), "lock": np.zeros(2, np.int32)}
    sizes = (GROUP_COUNT * GROUP_SIZE,), (GROUP_SIZE,)
    launches = [Launch(kernel, ["sums", "lock", 2], *sizes) for kernel in kernels]
    for target, open_options in (("emu", {}), ("sim", {}), ("sim", STRESS_OPTIONS)):
        actual, _ = run_launches(program, buffers, launches, target, **open_options)
        assert actual["sums"].tolist() == [expected] * GROUP_COUNT


@pytest.mark.parametrize(("lock", "space", "width", "memory"), ALL_CASES)
def test_every_work_item_gets_the_lock(build, lock, space, width, memory):
    options = {"memory": memory}
    if memory == "ddr3":
        pytest.importorskip("litedram")
        options["board"] = "ecpix5-85f"
    attributes = f"__attribute__((reqd_work_group_size({GROUP_SIZE}, 1, 1), {WIDTHS[width]}))"
    source = KERNELS[space].replace("LOCKED", LOCKS[lock])
    check_sums(build(attributes * (width != "default") + source, **options), GROUP_SUM)


def test_two_kernels_share_a_lock(build):
    kernel = KERNELS["global"].replace("LOCKED", LOCKS["ticket"])
    check_sums(build(kernel + kernel.replace("void k", "void other")), 2 * GROUP_SUM, ("k", "other"))


def test_a_group_holds_a_lock_across_barriers(build):
    source = """
    __attribute__((num_compute_units(2)))
    kernel void k(global int *restrict sums, global int *restrict lock, int two) {
        local int acquired;
        do {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (get_local_id(0) == 0) acquired = !atomic_xchg(lock, 1);
            barrier(CLK_LOCAL_MEM_FENCE);
        } while (!acquired);
        if (get_local_id(0) < get_num_groups(0)) sums[get_local_id(0)] += two;
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (get_local_id(0) == 0) atomic_xchg(lock, 0);
    }"""
    check_sums(build(source), 2 * GROUP_COUNT)


@pytest.mark.parametrize("space", KERNELS)
def test_a_plain_store_releases_a_lock(build, space):
    """The emulator reports the store as a race, but kernels written for GPUs often have it."""
    locked = "while (atomic_cmpxchg(lock, 0, 1)); BODY mem_fence(CLK_GLOBAL_MEM_FENCE); *lock = 0;"
    program = build(KERNELS[space].replace("LOCKED", locked), lanes=4)
    buffers = {"sums": np.zeros(1, np.int32), "lock": np.zeros(2, np.int32)}
    actual, _ = run_launches(program, buffers, [Launch("k", ["sums", "lock", 2], (GROUP_SIZE,))])
    assert actual["sums"].tolist() == [GROUP_SUM]


@pytest.mark.parametrize(
    ("loop", "is_lock"),
    [
        ("do { old = *p; } while (atomic_cmpxchg(p, old, old * 3 + id) != old);", False),
        ("old = *p; do { last = old; old = atomic_cmpxchg(p, old, old ^ id); } while (old != last);", False),
        ("for (old = id; atomic_cmpxchg(p + old, 0, id); old = (old + 1) & 63);", False),
        ("do { old = *p; } while (old || atomic_cmpxchg(p, old, id) != old); atomic_xchg(p, 0);", True),
    ],
)
def test_lock_free_loops_are_not_serialized(loop, is_lock):
    module = translate_text(f"kernel void k(global int *p, int id) {{ int old, last; {loop} }}")
    (marked,) = find_operations(mark_spin_loops(module.kernels[0]), Opcode.LOOP)
    assert marked.info.spins == is_lock
