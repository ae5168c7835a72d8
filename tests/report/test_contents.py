"""The contents of the report, and the APIs and commands that produce it."""

import json
import random
from itertools import combinations, pairwise

import pytest

import kern2hw
from kern2hw.cli import main
from kern2hw.report.data import make_report
from kern2hw.report.model import Report
from kern2hw.report.page import render_page
from kern2hw.report.sections.layers import lay_out_graph
from kern2hw.serialization import decode_json, encode_json

HEAD = "kernel void k(global int *restrict p, global int *restrict q, int n) {"
LOOP = "for (int i = 0; i < n; i++)"
LIMITS = {
    "dependence on 's'": f"{HEAD} float s = 0; {LOOP} s += as_float(p[i]); *q = s; }}",
    "exit test": f"{HEAD} for (volatile global int *v = p; *v; v++) *q = n; }}",
    "share a port": f"{HEAD} int a[64]; {LOOP} {{ a[p[i] & 63] = i; a[p[i] >> 26 & 63] = n; }} *q = a[n]; }}",
    "share channel": f'channel int c __attribute__((io("c"))); {HEAD} {LOOP} {{ write_channel_intel(c, i); '
    "write_channel_intel(c, n); } }",
    "limited to 2": f"{HEAD}\n#pragma max_concurrency 2\n{LOOP} q[i] = p[i]; }}",
}


@pytest.mark.parametrize("text", LIMITS)
def test_each_limit_is_described_and_serialized(compile_source, text):
    report = compile_source(LIMITS[text], area=0).report().report
    (loop,) = report.loops
    assert text in loop.bottleneck_text
    assert decode_json(Report, encode_json(report)) == report


def test_the_page_needs_nothing_but_the_json(sample_program):
    report = make_report(sample_program.design, "tour", 100.0, None)
    assert render_page(decode_json(Report, encode_json(report))) == render_page(report)
    report = json.loads(encode_json(report))
    assert report["channels"] == [{"name": "totals", "writer": "count", "reader": "score", "capacity": 17}]
    for kind, amount in report["resources"].items():
        assert amount == sum(consumer["resources"][kind] for consumer in report["consumers"])


def test_the_schedule_spans_the_latency_and_shows_the_recurrence(sample_program):
    loops = sample_program.report().data["loops"]
    for loop in loops:
        ends = [sum(span) for row in loop["schedule"] for span in row["spans"]]
        assert loop["latency"] - 2 <= max(ends) <= loop["latency"]
    slow = next(loop for loop in loops if loop["line"] == 18)
    rows = {row["what"]: row["spans"] for row in slow["schedule"]}
    assert rows["next sum"][0][1] == slow["ii"] > 1
    assert sum(rows["load weights"][0]) <= rows["multiply"][-1][0] < rows["next sum"][0][0]


def test_memories_show_their_banks_and_replicas(compile_source):
    program = compile_source(
        f"""{HEAD} int a[512][2];
        {LOOP} {{ a[i][0] = p[i]; a[i][1] = i; }}
        {LOOP} q[i] = a[p[i] & 511][0] + a[p[i] >> 9 & 511][0] + a[i][1]; }}"""
    )
    (memory,) = program.report().data["memories"]
    assert memory["banks"] == 2
    assert memory["geometry"] == {"depth": 512, "word_bits": 32, "replicas": 2, "bank_bits": [0]}
    assert [(a["line"], a["kind"], a["count"]) for a in memory["accesses"]] == [
        (2, "store", 2),
        (3, "load", 3),
    ]


def test_a_view_builds_no_hardware_and_keeps_the_text_that_was_compiled(
    compile_source, tmp_path, monkeypatch
):
    program = compile_source("// first\nkernel void k(global int *p) { *p = 1; }\n")
    (tmp_path / "k.cl").write_text("edited since")
    monkeypatch.setattr(program.design, "build_core", None)
    program.report().save(tmp_path / "new" / "k.html")
    assert "// first" in (tmp_path / "new" / "k.html").read_text("utf-8")
    with pytest.raises(kern2hw.ArgumentError, match=r"device\.profile"):
        program.report("k.html")


@pytest.mark.parametrize("text", ["kernel void k() {}", 'kernel void k() { printf("hi"); }'])
def test_a_minimal_program_has_a_page(compile_source, text):
    assert "</html>" in compile_source(text).report().html


def test_run_adds_the_profile_to_the_build_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.cl").write_text("// a remark\nkernel void k(global int *p) {\n*p += 1; }")
    assert not main(["build", "k.cl", "--rtl-only", "--profile", "--memory", "onchip:4K"])
    command = ["run", "build/k/k.k2h", "p=1", "--profile", "--report", "out.html"]
    assert not main(command)
    page = (tmp_path / "out.html").read_text("utf-8")
    assert "Bottleneck" in page and "a remark" in page

    (tmp_path / "build/k/report.json").write_text("[]")  # only the lines stored in the .k2h remain
    assert not main(command)
    page = (tmp_path / "out.html").read_text("utf-8")
    assert "Bottleneck" in page and "a remark" not in page and "*p +=" in page

    assert main(["run", "k.cl", "p=1", "--report", "./k.cl"]) == 1
    assert "would overwrite" in capsys.readouterr().err and "a remark" in (tmp_path / "k.cl").read_text()


@pytest.mark.parametrize("seed", range(20))
def test_any_graph_is_laid_out_without_overlap(seed):
    rng = random.Random(seed)
    count = rng.randrange(2, 30)
    edges = [tuple(rng.sample(range(count), 2)) for _ in range(rng.randrange(2 * count))]
    nodes, routes = lay_out_graph(count, edges)
    assert all(a[0] != b[0] or abs(a[1] - b[1]) > 0.999 for a, b in combinations(nodes, 2))
    for (source, target), route in zip(edges, routes, strict=True):
        assert [*route[0], *route[-1]] == pytest.approx([*nodes[source], *nodes[target]], abs=0.3)
        assert all(abs(a[0] - b[0]) == 1 for a, b in pairwise(route))
        assert all(n[0] != p[0] or abs(n[1] - p[1]) > 0.7 for p in route[1:-1] for n in nodes)
