"""Each kind of remedy is applied as its text says, and the simulated gain is the predicted one."""

import numpy as np
import pytest

from kern2hw.report.run_times import estimate_kernel_times
from kern2hw.report.text import format_summary

HEAD = "kernel void k(global int *restrict p, global int *restrict q, int n) {"
LOOP = "for (int i = 0; i < n; i++)"
COUNT = 256

# The start of the text: (the body, with the edited part as `@`), (that part, and options) before and after.
CASES = {
    "Add `#pragma ivdep`": (
        f"\n@\n{LOOP} q[i] = q[p[i] + n] * i;",
        ("", {"max_cache_bytes": 0, "lanes": 1}),
        ("#pragma ivdep", {"max_cache_bytes": 0, "lanes": 1}),
    ),
    "Remove `#pragma ii`": (f"\n@\n{LOOP} q[i] = i;", ("#pragma ii 3", {"lanes": 1}), ("", {"lanes": 1})),
    "Remove `#pragma max_concurrency`": (
        f"\n@\n{LOOP} q[i] = p[i];",
        ("#pragma max_concurrency 2", {"lanes": 1}),
        ("", {"lanes": 1}),
    ),
    "Remove `#pragma unroll 1`": (f"\n@\n{LOOP} q[i] = i;", ("#pragma unroll 1", {}), ("", {})),
    "Remove `max_replicates` from 'a'": (
        f"int a[16] @; for (int i = 0; i < 16; i++) a[i] = p[i]; {LOOP} q[i] = a[p[i] & 15]"
        " + a[p[i] >> 4 & 15] + a[p[i] >> 8 & 15];",
        ("__attribute__((max_replicates(1)))", {"lanes": 1}),
        ("", {"lanes": 1}),
    ),
    "Remove `private_copies` from 'a'": (
        f"{LOOP} {{ int a[16] @;\n#pragma ii 1\nfor (int j = 0; j < n / 16; j++) a[j] = p[j] + i;"
        "int s = 0;\n#pragma ii 1\nfor (int j = 0; j < n / 16; j++) s += a[15 - j]; q[i] = s; }",
        ("__attribute__((private_copies(1)))", {"lanes": 1}),
        ("", {"lanes": 1}),
    ),
    "Use `-ffp-reassociate`": (
        f"float s = 0; {LOOP} s += as_float(p[i]); *q = s;",
        ("", {}),
        ("", {"fp_reassociate": True}),
    ),
    "Use `-cl-fast-relaxed-math`": (
        f"float s = 1; {LOOP} s = (s * s + 1) * s + as_float(p[i]); *q = s;",
        ("", {"fp_reassociate": True}),
        ("", {"fast_relaxed_math": True}),
    ),
    "Omit `--max-cache-bytes`": (
        f"int x = 0; {LOOP} x = p[x] & 15; *q = x;",
        ("", {"max_cache_bytes": 0}),
        ("", {}),
    ),
    "Omit `--area 0`": (f"{LOOP} q[i] = i;", ("", {"area": 0}), ("", {})),
    "Use `--area 25`": (f"{LOOP} q[i] = p[i] * n;", ("", {"area": 3}), ("", {"area": 25})),
}


def simulate_cycles(program):
    with program.open("sim") as device:
        p, q = device.buffer(np.arange(COUNT, dtype=np.int32)), device.buffer(np.ones(2 * COUNT, np.int32))
        event = device.queue().launch("k", p, q, COUNT)
        return event.end_cycle - event.start_cycle


def list_remedies(program):
    return [
        line.partition("remedy for 'k': ")[2]
        for line in format_summary(program.design)
        if "remedy for" in line
    ]


@pytest.mark.parametrize("action", CASES)
def test_a_remedy_gives_the_gain_that_it_states(compile_source, action):
    body, *variants = CASES[action]
    before, after = (
        compile_source(f"{HEAD} {body.replace('@', part)} }}", **{"area": None} | options)
        for part, options in variants
    )
    (remedy,) = list_remedies(before)
    assert remedy.startswith(action)
    stated_gain = float(remedy.partition(" about ")[2].split()[0])
    cycles = simulate_cycles(before)
    assert cycles / simulate_cycles(after) == pytest.approx(stated_gain, rel=0.25)
    assert not any(other.startswith(action) for other in list_remedies(after))
    (run_time,) = estimate_kernel_times(before.design, {}).values()
    assert run_time.cycles == pytest.approx(cycles, rel=0.15)  # so the reported II is the measured one


@pytest.mark.parametrize(
    "body",
    [
        f"{LOOP} q[i + 9] = q[i] * q[i + 8] * p[i];",
        f"{LOOP} q[n & 7] = q[n & 7] * p[i] + q[i & 7];",
        f"int a[2][8]; bool odd = 0; {LOOP} {{ if (!(i & 7)) odd = !odd; int *x = odd ? a[0] : a[1], "
        "*y = odd ? a[1] : a[0]; x[i & 7] = y[~i & 7] * p[i]; } *q = a[0][n & 7];",
    ],
)
def test_ivdep_is_not_offered_for_a_certain_dependence(compile_source, body):
    program = compile_source(f"{HEAD} {body} }}", area=None)
    assert program.design.plan.loops[0].ii > 1
    assert "#pragma ivdep" not in "".join(format_summary(program.design))


def test_the_report_has_the_remedy_and_the_cycles(compile_source):
    report = compile_source(f"{HEAD}\n#pragma ii 3\n{LOOP} q[i] = i; }}", lanes=1).report().report
    assert report.kernels[0].cycles.startswith("about 3 * n + ")
    assert report.loops[0].remedy.startswith("Remove `#pragma ii` to make the kernel about 2.")
