"""The lines that `check` prints."""

import pytest

from kern2hw.cli import main
from kern2hw.report.text import format_summary

SOURCE = """kernel void k(global const uint *restrict a, global uint *restrict b, int n) {
    for (int i = 0; i < n; i++) b[i] = 0;
    for (int i = 0; i < n; i++) {
        uint x = a[i];
        while (x > 9) x = x / 8 + x % 8;
        b[i] = x;
    }
}"""
HEAD = "kernel void k(global int *restrict p, global int *restrict q, int n, int m) {"
LOOP = "for (int i = 0; i < n; i++)"


@pytest.fixture
def summarize(compile_source):
    return lambda source, **options: list(
        format_summary(compile_source(source, **{"area": None} | options).design)
    )


def test_the_cycles_come_first_and_each_loop_is_printed_once(summarize):
    first, *other_lines = summarize(SOURCE, lanes=4)
    assert "kernel 'k': about n * trips(line 5) / 4 + " in first
    assert first.endswith("; the data decide trips(line 5); the loop at line 5 dominates, at II 1")
    (inner_loop,) = [line for line in other_lines if ":5: loop in" in line]
    assert inner_loop.endswith("(4 instances)")


@pytest.mark.parametrize(
    ("body", "formula"),
    [
        (f"{LOOP} for (int j = 0; j < m; j++) q[j] = i;", "m * n "),
        (f"{LOOP} for (int j = 0; j < i; j++) q[j] = i;", "n * n / 2 "),
        ("for (int i = m; i < n; i++) q[i] = i;", "n - m "),
        ("for (int i = 0; i < n; i += m) q[i] = i;", "n / m "),
        ("for (int i = 0; i < n * m; i += 3) q[i] = i;", "m * n / 3 "),
        (f"for (int s = 1; s < m; s *= 2)\n{LOOP} q[i] = s;", "n * trips(line 1) "),
        ("q[get_global_id(1) * n + get_global_id(0)] = m;", "global_size(0) * global_size(1) "),
    ],
)
def test_the_formula_has_the_trip_counts(summarize, body, formula):
    assert f"about {formula}" in summarize(f"{HEAD} {body} }}", lanes=1)[0]


def test_an_endless_kernel_has_only_its_ii(summarize):
    source = """channel int a __attribute__((io("a"))); channel int b __attribute__((io("b")));
    __attribute__((autorun)) kernel void k() { while (1) write_channel_intel(b, read_channel_intel(a)); }"""
    assert "kernel 'k': runs forever; the loop at line 2 dominates, at II 1" in summarize(source)[0]


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        (f"{LOOP} write_channel_intel(c, i);", {}, "it calls a channel"),
        (f"\n#pragma unroll 2\n{LOOP} q[i] = i;", {}, "beyond 2 lanes, because a pragma"),
        (f"int x = m; {LOOP} x = p[x]; *q = x;", {}, "its II is above 1"),
        (
            f"int x = m; {LOOP} x += p[i] - x >> 3; *q = x;",
            {},
            "with 2 lanes its II would be 2: loop-carried",
        ),
        (f"{LOOP} q[i] = p[i * m] + p[i * n] + p[i * 99];", {}, "limited by the ports of memory"),
        (f"{LOOP} q[i] = p[i * m];", {"memory": "sdram"}, "limited by DRAM bandwidth"),
        (f"{LOOP} q[i] = p[i] * m;", {"area": 3}, "multipliers, and its share of `--area 3` is 4"),
    ],
)
def test_it_says_why_a_loop_is_not_widened(summarize, body, options, reason):
    lines = summarize(f'channel int c __attribute__((io("c"))); {HEAD} {body} }}', **options)
    (line,) = [line for line in lines if "not widened" in line]
    assert reason in line


def test_arguments_turn_the_formula_into_a_number(tmp_path, capsys):
    (path := tmp_path / "k.cl").write_text(
        f"{HEAD} {LOOP} q[i] = i; }}\n"
        "kernel void g(global int *q, int n) { for (int i = 0; i < n; i++) q[get_global_id(0) * n + i] = i; }"
    )
    assert not main(["check", str(path), "--lanes", "1", "n=5000", "q=zeros:9", "g.n=0x10", "g.global=1000"])
    first, second = capsys.readouterr().out.splitlines()[:2]
    assert "'k': about 5,0" in first and "'g': about 16,0" in second


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("size=1", "no kernel has the argument 'size'"),
        ("other.n=1", "no kernel has the argument 'other.n'"),
        ("n=many", "cannot use n=many"),
        ("n=4294967296", "argument 'n'"),
        ("local=4", "needs global="),
        ("global=0", "launches no work-item"),
    ],
)
def test_a_bad_argument_is_an_error(tmp_path, capsys, word, message):
    (path := tmp_path / "k.cl").write_text(f"{HEAD} *q = n; }}")
    assert main(["check", str(path), word]) and message in capsys.readouterr().err
