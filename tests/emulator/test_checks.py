"""Each check reports the expected message, and accepts the most similar correct code."""

import numpy as np
import pytest

from kern2hw import KernelFault


def make_zeros(n):
    return np.zeros(n, np.int32)


def make_kernel_source(body, parameters="global int *p"):
    return f"kernel void k({parameters}) {{ int i = get_global_id(0), id = get_local_id(0);\n{body}\n}}"


FAULTS = {
    "past the end": (
        "p[i + 1] = 1;",
        r"k.cl:2.*out-of-bounds write of p\[8\] by work-item 7; 'p' has 8 elements",
    ),
    "negative": ("int x = p[i - 1];", r"out-of-bounds read of p\[-1\] by work-item 0"),
    "private": ("int a[4]; a[i] = 1; p[i] = a[i];", r"out-of-bounds write of a\[4\]"),
    "wraps around": (
        "p[(1L << 62) * id] = 1;",
        r"out-of-bounds write of p by work-item 1; the index is too large",
    ),
    "misaligned": ("*(global int *)((global char *)p + i) = 0;", r"misaligned write .* byte 1,"),
    "null": ("global int *q = i ? p : 0; q[i] = 1;", "write through a null pointer by work-item 0"),
    "neighbour": (
        "if (i) p[i] = p[i - 1];",
        r"race on p\[1\]: work-item 2 reads it, and work-item 1 wrote it",
    ),
    "different values": ("p[0] = i;", r"race on p\[0\]: work-item 1 writes it, and work-item 0 wrote it"),
    "groups": (
        "p[i] = 1; barrier(CLK_GLOBAL_MEM_FENCE); if (i == 6) p[i] = p[2];",
        "work-item 6 reads it, and work-item 2 wrote it; they are in different work-groups",
    ),
    "fence without a barrier": (
        "p[i] = 1; mem_fence(CLK_GLOBAL_MEM_FENCE); int x = p[i ^ 1];",
        r"no barrier\(CLK_GLOBAL_MEM_FENCE\)",
    ),
    "after a barrier with the wrong fence": (
        "local int s; if (!id) s = 0; barrier(CLK_LOCAL_MEM_FENCE); p[i] = s; barrier(0);\n"
        "p[i] += s; if (id == 3) s = 1;",
        "race on s: work-item 3 writes it",
    ),
    "hidden reader": (
        "int x = p[0]; if (i == 3) p[0] = x + 1;",
        "work-item 3 writes it, and work-item 0 read it",
    ),
    "bytes under a word": ("((global char *)p)[i] = 1; if (i == 3) p[7] = p[0];", r"race on p\[0\]"),
    "atomic and plain": ("atomic_inc(p); if (i == 7) p[1] = p[0];", "atomically updated it"),
    "volatile and plain": ("if (*(volatile global int *)p < i) *p = i;", r"race on p\[0\]"),
    "between unrelated atomics": ("p[2] = i + atomic_inc(p); atomic_inc(p + 1);", r"race on p\[2\]"),
    "after a ticket": ("p[1 + atomic_inc(p) / 2] = i;", r"race on p\[1\]"),
    "barrier": (
        "if (i != 6) barrier(CLK_LOCAL_MEM_FENCE);",
        r"k.cl:2.*divergent barrier.*\(3 of 4\); work-item 7 does, and work-item 6 does not",
    ),
    "barrier in an uneven loop": (
        "for (int t = 0; t < id; t++) barrier(CLK_LOCAL_MEM_FENCE);",
        "divergent barrier",
    ),
    "uninitialised": (
        "local int s[4]; if (i < 6) s[id] = 1; p[i] = s[id];",
        r"uninitialised local memory by work-item 6: s\[2\]",
    ),
    "uninitialised, passed on": (
        "local int s[8]; s[id] = 1; s[id] += s[id + 4];\n"
        "int x = 0; for (int t = 0; t < i; t++) x += s[id]; p[i] = x;",
        r"(?s)k.cl:2.*uninitialised.*s\[5\].*k.cl:3.*used here",
    ),
    "uninitialised maximum": (
        "local int s[4]; int m = 5; if (s[id] > m) m = s[id]; p[i] = m;",
        r"uninitialised local memory by work-item 0: s\[0\]",
    ),
    "uninitialised choice of an index": (
        "local int s[4]; p[s[id] ? 7 - i : i] = 1;",
        r"uninitialised local memory by work-item 0: s\[0\]",
    ),
    "uninitialised counter": (
        "local int n; atomic_add(&n, i);",
        "uninitialised local memory by work-item 0: n is",
    ),
    "uninitialised private": (
        "int a[100]; a[i] = 1; a[2 * i]++; p[i] = a[2 * i];",
        r"uninitialised private memory by work-item 1: a\[2\]",
    ),
    "uninitialised private, written by another work-item": (
        "int a[2]; a[i == 6] = 1; barrier(CLK_LOCAL_MEM_FENCE); p[i] = a[0];",
        r"uninitialised private memory by work-item 6: a\[0\]",
    ),
    "uninitialised private, redeclared in a loop": (
        "for (int t = 0; t < 2; t++) { int a[2]; a[t] = 0; p[i + a[0]] = t; }",
        r"uninitialised private memory by work-item 0: a\[0\]",
    ),
    "copy by one work-item": (
        "local int s[4]; event_t e = 0; if (!id) e = async_work_group_copy(s, p, 4, 0);\n"
        "wait_group_events(1, &e);",
        r"k.cl:2.*divergent copy: only some.*work-item 0 does, and work-item 1 does not",
    ),
    "copy from a varying address": (
        "local int s[4]; event_t e = async_work_group_copy(s, p + i, 1, 0); wait_group_events(1, &e);",
        "divergent copy: work-item 0 and work-item 1 pass different arguments",
    ),
}
CORRECT = {
    "one flag": "p[0] = 1;",
    "one flag, read back": "local int n; n = 5; p[i] = n;",
    "own bytes": "((global char *)p)[i] += 1;",
    "fenced": """p[i] = i; barrier(CLK_GLOBAL_MEM_FENCE);
        int x = p[i ^ 1]; barrier(CLK_GLOBAL_MEM_FENCE); p[i] = x;""",
    "skipped barrier": "if (i < 4) barrier(CLK_LOCAL_MEM_FENCE);",
    "compare and swap": "int old; do old = *p; while (atomic_cmpxchg(p, old, old + i) != old);",
    "float sum": """union { uint bits; float value; } old, sum; volatile global float *q = (global float *)p;
        do { old.value = *q; sum.value = old.value + i; }
        while (atomic_cmpxchg((volatile global uint *)q, old.bits, sum.bits) != old.bits);""",
    "volatile read before an atomic": "if (*(volatile global int *)p < i) atomic_max(p, i);",
    "ticket lock": """int mine = atomic_inc(p); while (atomic_or(p + 1, 0) != mine);
        p[2] += i; atomic_inc(p + 1);""",
    "lock": "while (atomic_cmpxchg(p, 0, 1)); p[1] += i; atomic_xchg(p, 0);",
    "last group sums": """p[i % 2 ? 2 + i / 4 : 4 + i / 4] = 1; barrier(CLK_GLOBAL_MEM_FENCE);
        if (id == 0 && atomic_inc(p) == 1) p[0] = p[2] + p[3];""",
    "discarded undefined value": """local int s[5]; s[id] = 1; barrier(CLK_LOCAL_MEM_FENCE);
        int x = s[id + 1] * 2; p[i] = id < 3 ? x : 0;""",
    "copy from a uniform address": """local int s[4];
        event_t e = async_work_group_copy(s, p + i - id, 3, 0);
        wait_group_events(1, &e); p[i] = s[id % 3];""",
    "line buffer before it fills": """int line[3], window[2], top[1] = {0};
        for (int t = 0; t < 9; t++) {
            window[1] = window[0]; window[0] = line[t % 3]; line[t % 3] = t;
            if (window[1] > 4) top[0] = t;
            if (t > 3) p[i] = window[1];
        }""",
    "bits set one by one": """uint a[1];
        for (int t = 0; t < 32; t++) a[0] = a[0] & ~(1u << t) | (t & 1u) << t;
        p[i] = a[0];""",
    "padding": """local struct { char c; int n; } s[4], t[4];
        s[id].c = 1; s[id].n = 2; t[id] = s[id]; p[i] = t[id].n;""",
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault(run_kernel, name):
    body, message = FAULTS[name]
    with pytest.raises(KernelFault, match=message):
        run_kernel(make_kernel_source(body), make_zeros(8), size=8, group=4)


@pytest.mark.parametrize("name", CORRECT)
def test_no_false_positive(run_kernel, name):
    checked, unchecked = (
        run_kernel(make_kernel_source(CORRECT[name]), make_zeros(8), size=8, group=4, checks=c)
        for c in (True, False)
    )
    assert np.array_equal(checked, unchecked)


def test_unchecked_out_of_bounds_accesses_are_dropped(run_kernel):
    [p] = run_kernel(
        make_kernel_source("p[i * 2] = p[-1000000 - i] + 1;"), make_zeros(4), size=64, checks=False
    )
    assert p.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(("first", "end"), [(0, 8), (0, 9), (-3, 8), (5, 300_000), (8, 2), (2, -1)])
def test_without_checks_a_loop_stays_inside_its_arrays(run_kernel, first, end):
    body = "int t = first, sum = 0; do { sum += p[t] + 1; p[t] = 0; } while (++t < end); *total = sum;"
    source = make_kernel_source(body, "global int *p, global int *total, int first, int end")
    p, total = run_kernel(source, make_zeros(8) + 10, make_zeros(1), first, end, checks=False)
    visited = range(first, max(end, first + 1))
    assert p.tolist() == [0 if t in visited else 10 for t in range(8)]
    assert total == len(visited) + 10 * sum(p == 0)


def test_a_null_buffer(run_kernel):
    with pytest.raises(KernelFault, match="'p' is a null pointer"):
        run_kernel(make_kernel_source("p[0] = 1;"), None)


def test_the_device_works_after_a_fault(open_emulator):
    device = open_emulator(make_kernel_source("p[i] = i + 1;"))
    p, queue = device.buffer(make_zeros(4)), device.queue()
    with pytest.raises(KernelFault):
        queue.launch("k", p, global_size=(5,)).wait()
    queue.fill(p, 0)
    queue.launch("k", p, global_size=(3,))
    assert p.read().tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(
    ("pragma", "statement", "expected_message"),
    [
        ("ivdep", "p[t] += 1;", None),
        ("ivdep", "p[t + 3] = p[t] + 1;", r"k.cl:3.*iteration 3 reads p\[3\], which iteration 0 wrote"),
        ("ivdep", "p[t] = p[t + 1];", r"iteration 1 writes p\[1\], which iteration 0 read"),
        ("ivdep safelen(3)", "p[t + 3] = p[t] + 1;", None),
        ("ivdep safelen(4)", "p[t + 3] = p[t] + 1;", r"closer than safelen\(4\)"),
        ("ivdep array(a)", "p[0] += a[t];", None),
        ("ivdep", "a[t + 1] = a[t] + 1;", r"reads a\[1\]"),
        ("ivdep", "for (int s = 3; s > 0; s--) a[s] = a[s - 1]; a[0] = t; p[t] = a[3];", None),
        ("ivdep", "int b[2]; b[t & 1] = t; p[t] = b[t & 1];", None),
    ],
)
def test_ivdep(run_kernel, pragma, statement, expected_message):
    source = make_kernel_source(
        f"int a[9] = {{0}}; for (int r = 0; r < 2; r++) {{\n#pragma {pragma}\n"
        f"for (int t = 0; t < 8; t++) {{ {statement} }} }}"
    )
    if expected_message:
        with pytest.raises(KernelFault, match=expected_message):
            run_kernel(source, make_zeros(16))
    else:
        assert np.array_equal(
            run_kernel(source, make_zeros(16)), run_kernel(source, make_zeros(16), checks=False)
        )


def test_restrict_is_checked_per_byte(run_kernel):
    source, p = (
        make_kernel_source("b[i + n] = a[i] + 1;", "global int *restrict a, global int *restrict b, int n"),
        make_zeros(8),
    )
    assert run_kernel(source, p, p, 4, size=4)[0].tolist() == [0] * 4 + [1] * 4
    message = r"restrict violation: 'b' and 'a' are the same buffer.*writes b\[0\]"
    with pytest.raises(KernelFault, match=message):
        run_kernel(source, p, p, 0, size=4)


PRODUCER_CONSUMER = """
channel int ready, relayed;
kernel void fill(global int *p, int early) {
    if (early) write_channel_intel(ready, 0);
    p[get_global_id(0)] = 7;
    if (!early) write_channel_intel(ready, 0);
}
__attribute__((autorun)) kernel void relay() { write_channel_intel(relayed, read_channel_intel(ready)); }
kernel void use(global const char *p, global int *out, int waits) {
    if (waits) read_channel_intel(relayed);
    *out = p[0];
}"""


@pytest.mark.parametrize("order", ["channel", "event", "queue", "host", "early channel", "nothing"])
def test_happens_before_between_kernels(open_emulator, order):
    device = open_emulator(PRODUCER_CONSUMER)
    p, out, queue = device.buffer(make_zeros(1)), device.buffer(make_zeros(1)), device.queue()
    filled = queue.launch("fill", p, int(order == "early channel"))
    if order == "host":
        filled.wait()
    second = queue if order == "queue" else device.queue()
    second.launch("use", p, out, int("channel" in order), wait_for=[filled] * (order == "event"))
    if order in ("early channel", "nothing"):
        with pytest.raises(
            KernelFault, match=r"(?s)k.cl:10.*race on p\[0\].*work-item 0 of kernel 'fill' wrote.*k.cl:4"
        ):
            device.finish()
    else:
        assert out.read() == 7
