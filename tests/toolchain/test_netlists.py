"""Synthesized netlists, as passed to nextpnr, compute the expected results when driven over the host bus."""

import numpy as np
import pytest
from support.netlists import CoreWithSdramPins, NetlistLink, needs_icarus
from support.running import Case, Launch, loop_nests, run_launches, suite

import kern2hw
from kern2hw.ecp5 import output_registers
from kern2hw.toolchain import synthesis
from kern2hw.toolchain.tools import ignore_progress

pytestmark = needs_icarus


def run_netlist(case, directory, memory="onchip:4K", area=0):
    """Assert that the netlist computes the expected buffers of `case`, and return the kernels' resources."""
    program = kern2hw.compile(case.source, area=area, memory=memory)
    core, sdram = program.design.build_core(), program.design.memory.chip
    core = CoreWithSdramPins(core, sdram) if sdram else core
    synthesis.run_yosys(core, directory, ignore_progress, verilog=False, netlist=True)
    folded = output_registers.fold_registers(directory / synthesis.NETLIST, "clk")
    program._open_simulated_link = lambda *settings: (
        NetlistLink(directory, sdram),
        program.design.get_register_map(),
    )
    actual, _ = run_launches(program, case.buffers, case.launches)
    assert case.find_mismatched_buffers(actual) == []
    resources = synthesis.count_netlist(directory).kernel_resources
    assert folded.ram >= 32 and folded.dsp >= resources.dsp
    return resources


def test_a_product_through_block_ram(tmp_path):
    source = tmp_path / "scale.cl"
    source.write_text("""
        __kernel void scale(__global int *x, short factor) {
            x[get_global_id(0)] = (short)x[get_global_id(0)] * factor;
        }""")
    x = np.random.default_rng(1).integers(-(2**15), 2**15, 24, dtype=np.int32)
    case = Case(source, {"x": x}, [Launch("scale", ["x", np.int16(-12345)], (24,))], {"x": x * -12345}, 24)
    assert run_netlist(case, tmp_path).dsp == 1


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("make", "size", "block"),
    [
        (suite.fir, 40, "dsp"),
        (suite.histogram, 64, "bram"),
        (suite.saxpy, 24, "dsp"),
        (suite.streams, 40, "ff"),
    ],
)
def test_benchmarks(make, size, block, tmp_path):
    assert getattr(run_netlist(make(np.random.default_rng(1), size), tmp_path), block) > 0


@pytest.mark.sweep
def test_a_tiled_nest_in_sdram(tmp_path):
    case = loop_nests.filter5(np.random.default_rng(1), 37, 19)
    assert run_netlist(case, tmp_path, "sdram", None).dsp >= 25
