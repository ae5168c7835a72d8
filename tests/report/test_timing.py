"""Maps cells to source lines. Names come from the real hierarchy, with the suffixes that Yosys adds."""

import re
from pathlib import Path

import pytest
from amaranth.hdl._ir import Fragment

import kern2hw
from kern2hw.ecp5.resources import Resources
from kern2hw.report.data import make_report
from kern2hw.report.page import render_page
from kern2hw.toolchain.build import Implementation
from kern2hw.toolchain.routed_design import PathStep

SOURCE = """channel int c;
kernel void walk(int n, int step) {
    int x = 0;
    for (int i = 0; i < n; i++) {
        int ahead = x + step;
        int mixed = ahead ^ i;
        x = mixed & n;
        write_channel_intel(c, x);
    }
}
kernel void keep(global int *p, int n) {
    int seen[64];
    for (int i = 0; i < n; i++)
        seen[i] = read_channel_intel(c);
    *p = seen[n / 2];
}"""


@pytest.fixture(scope="module")
def report_for_path(tmp_path_factory):
    """Return a function that builds the report for a critical path through cells matching `patterns`."""
    path = tmp_path_factory.mktemp("timing") / "k.cl"
    path.write_text(SOURCE)
    design = kern2hw.compile(path, memory="onchip:4K", area=0).design
    fragments = Fragment.get(design.build_core(), None).prepare().fragments.values()
    names = [
        ".".join(["shell.core", *info.name[1:], name])
        for info in fragments
        for name in info.signal_names.values()
    ]

    def build_report(*patterns):
        cells = [
            p if p[0] == "$" else next(n for n in names if re.search(p, n)) + "_TRELLIS_FF_Q_3"
            for p in patterns
        ]
        steps = [PathStep("clk-to-q", cells[0], 0.5)]
        for cell in cells[1:]:
            steps += [PathStep("routing", cell, 1.0), PathStep("logic", cell, 0.25)]
        routed = Implementation(Path("k.bit"), 100.0, 120.0, Resources(9, 9), Resources(1, 1), tuple(steps))
        return make_report(design, "k", 100.0, routed)

    return build_report


def test_the_operations_between_two_registers_come_from_the_schedule(report_for_path):
    report = report_for_path(
        r"kernel_walk.*loop_line4.*segment0\.x$",
        "$nextpnr_CCU2C_7",
        r"kernel_walk.*segment0\.x_s\d|kernel_walk.*segment0\.x\$",
    )
    operations = [(each.line, each.description.split()[0]) for each in report.timing.operations]
    assert operations[1:] == [(5, "add"), (6, "xor"), (7, "and")]
    assert all(part.line for part in report.timing.parts) and len(report.critical_path) == 3
    assert "takes 3.00 ns of a 10.00 ns period: 1.00 in cells and 2.00 in routing" in render_page(report)


def test_arrays_channels_units_and_the_shell_are_named(report_for_path):
    report = report_for_path(
        r"array0_seen",
        r"\.channel_c\.",
        r"global_memory.*store_line15",
        r"global_memory.*read_at",
        r"\.log\.",
    )
    assert [(part.line, part.description) for part in report.timing.parts] == [
        (12, "array 'seen'"),
        (1, "channel 'c'"),
        (15, "the unit for store p"),
        (None, "global memory"),
        (None, "the link and the control registers"),
    ]
