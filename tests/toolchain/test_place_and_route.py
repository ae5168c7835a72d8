"""Placement, and the exchange with nextpnr, on a small design that has every kind of fabric cell."""

import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kern2hw.boards import load_board
from kern2hw.ecp5 import output_registers
from kern2hw.ecp5.placement.device import Device, read_device
from kern2hw.ecp5.placement.legalization import PlacementError
from kern2hw.ecp5.placement.nets import list_nets
from kern2hw.ecp5.placement.placer import place_cells
from kern2hw.ecp5.routed_timing import correct_delays, find_critical_paths
from kern2hw.ecp5.sdf import parse_sdf
from kern2hw.toolchain import place_and_route, synthesis
from kern2hw.toolchain.packed_netlist import PackedNetlist
from kern2hw.toolchain.tools import ignore_progress, run_tool

PART = load_board("ulx3s-12f").part
PINS = {"clk": "G2", "rst": "D6", "serial": "M1", "parity": "L4"}


class Fabric(wiring.Component):
    """The critical path is a 160-bit adder. One enable reaches it and a long shift register."""

    serial: In(1)
    parity: Out(1)

    def elaborate(self, platform):
        m = Module()
        shifted, total = Signal(90), Signal(160)
        product, enable = Signal(32, reset_less=True), Signal()
        m.d.sync += [enable.eq(self.serial ^ shifted[9]), product.eq(shifted[:16] * shifted[-16:])]
        words = [product]
        for depth in (16, 1024):
            m.submodules[f"ram{depth}"] = ram = Memory(shape=8, depth=depth, init=[])
            writer, reader = ram.write_port(), ram.read_port()
            m.d.comb += [writer.addr.eq(shifted), writer.data.eq(shifted[10:]), writer.en.eq(shifted[20])]
            m.d.comb += reader.addr.eq(shifted[21:])
            words.append(reader.data)
        addend = Signal(48)
        m.d.sync += addend.eq(Cat(words))
        with m.If(enable):
            m.d.sync += [total.eq(total + addend), shifted.eq(Cat(self.serial, shifted))]
        m.d.sync += self.parity.eq(total[-1])
        return m


def run_nextpnr(directory, arguments):
    run_tool("nextpnr-ecp5", place_and_route._select_part(PART) + arguments.split(), directory)


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fabric")
    synthesis.run_yosys(Fabric(), directory, ignore_progress, verilog=False, netlist=True)
    output_registers.fold_registers(directory / synthesis.NETLIST, "clk")
    lines = [f'LOCATE COMP "{port}" SITE "{site}";' for port, site in PINS.items()]
    (directory / "design.lpf").write_text("\n".join([*lines, 'FREQUENCY PORT "clk" 90 MHZ;\n']))
    return place_and_route.pack_design(PART, directory, ignore_progress)


@pytest.fixture(scope="module")
def routed(design):
    return place_and_route.place_and_route(design, {}, 1, ignore_progress)


@pytest.fixture(scope="module")
def reference_directory(design, tmp_path_factory):
    """The design as nextpnr packs, places and routes it in one run."""
    directory = tmp_path_factory.mktemp("reference")
    for name in ("compact.json", "design.lpf"):
        shutil.copy(design.directory / name, directory)
    outputs = "--write routed.json --textcfg direct.config --sdf design.sdf --report report.json"
    run_nextpnr(directory, f"--json compact.json --lpf design.lpf --timing-allow-fail {outputs}")
    return directory


def read_reported_fmax(directory):
    (entry,) = json.loads((directory / "report.json").read_bytes())["fmax"].values()
    return entry["achieved"]


def test_timing_analysis_reproduces_nextpnr(design, reference_directory):
    delays = parse_sdf((reference_directory / "design.sdf").read_text())
    assert correct_delays(delays, design.timings, "6") == delays
    (path,) = find_critical_paths(delays).values()
    assert 1000 / path.period_ns == pytest.approx(read_reported_fmax(reference_directory), rel=1e-5)


def test_reading_a_packed_netlist_preserves_the_cell_settings(reference_directory):
    PackedNetlist(reference_directory / "routed.json").write_placed(reference_directory / "again.json", {})
    run_nextpnr(
        reference_directory, "--json again.json --no-pack --no-place --no-route --textcfg again.config"
    )
    direct, again = (
        sorted(re.findall(r"(?m)^(?:enum|word|unknown):.*", (reference_directory / name).read_text()))
        for name in ("direct.config", "again.config")
    )
    assert direct == again and len(direct) > 1000


def test_routed_timing_counts_each_carry_delay_once(design, routed, reference_directory):
    (clock,) = routed.clocks.values()
    assert clock.required_mhz == 90
    assert sum(step.delay_ns for step in clock.critical_path) == pytest.approx(1000 / clock.fmax_mhz)
    assert "_TRELLIS_FF_Q" in clock.critical_path[-1].cell
    assert clock.fmax_mhz > 1.3 * read_reported_fmax(design.directory)
    assert clock.fmax_mhz > 0.97 * read_reported_fmax(reference_directory)
    assert (routed.resources.dsp, routed.resources.bram) == (1, 1)


def test_replication_preserves_every_connection(design, routed):
    def list_connections(file_name):
        cells = PackedNetlist(design.directory / file_name).cells
        originals = {name: name.partition("$copy")[0] for name in cells}
        assert all(
            cell["parameters"] | {"SD": 0} == cells[originals[name]]["parameters"] | {"SD": 0}
            for name, cell in cells.items()
        )
        inputs = {name: set() for name in cells}
        for (driver, output), sinks in list_nets(cells):
            for sink, port in sinks if cells[driver]["connections"][output] != ["x"] else ():
                inputs[sink].add((originals[driver], output, "DI" if port == "M" else port))
        return inputs, originals

    expected, _ = list_connections("packed.json")
    actual, originals = list_connections("placed.json")
    assert len(actual) > len(expected)
    assert actual == {name: expected[original] for name, original in originals.items()}


def place_in_window(design, row_count, column_count):
    """Return the sites on a device that has only that many rows and columns of logic tiles."""
    device = read_device(PART.read_device_database("tilegrid.json"))
    is_logic = np.zeros_like(device.is_logic)
    is_logic[2 : 2 + row_count, 2 : 2 + column_count] = True
    netlist, window = PackedNetlist(design.directory / "packed.json"), Device(is_logic, device.block_sites)
    arguments = netlist.cells, dict(design.timings), netlist.free_net_ids, window, lambda clock: 10, 1, 1
    return netlist, place_cells(*arguments)


def test_a_nearly_full_device_gets_a_legal_placement(design):
    netlist, sites = place_in_window(design, 2, 26)
    assert Counter(site.rpartition(".")[2][:2] for site in sites.values())["FF"] > 0.75 * 2 * 26 * 8
    netlist.write_placed(design.directory / "full.json", sites)
    run_nextpnr(design.directory, "--json full.json --no-pack --no-route")  # which checks each tile


@pytest.mark.parametrize(("shape", "message"), [((9, 10), "no row has 2. free tiles"), ((1, 30), "no ")])
def test_an_overfull_device_is_an_error(design, shape, message):
    with pytest.raises(PlacementError, match=message):
        place_in_window(design, *shape)


# A RAM drives a LUT and then a flip-flop. A flip-flop on another clock drives the LUT with a longer delay.
SDF = r"""(DELAYFILE
  (CELL (CELLTYPE "top") (INSTANCE ) (DELAY (ABSOLUTE
    (INTERCONNECT \$gbuf\$clock/CLKO ram/CLKB (0:0:0) (0:0:0))
    (INTERCONNECT \$gbuf\$clock/CLKO sum\$1/CLK (0:0:0) (0:0:0))
    (INTERCONNECT \$gbuf\$oscillator/CLKO other/CLK (0:0:0) (0:0:0))
    (INTERCONNECT ram/DOB0 lut/A (1:1:5000) (1:1:5000))
    (INTERCONNECT other/Q lut/B (1:1:50000) (1:1:50000))
    (INTERCONNECT lut/F sum\$1/DI (1:1:100) (1:1:100)))))
  (CELL (CELLTYPE "DP16KD") (INSTANCE ram) (DELAY (ABSOLUTE (IOPATH CLKB DOB0 (1:1:2000) (1:1:2000)))))
  (CELL (CELLTYPE "TRELLIS_FF") (INSTANCE other) (DELAY (ABSOLUTE (IOPATH CLK Q (1:1:300) (1:1:300)))))
  (CELL (CELLTYPE "TRELLIS_COMB") (INSTANCE lut)
    (DELAY (ABSOLUTE (IOPATH A F (1:1:140) (1:1:140)) (IOPATH B F (1:1:140) (1:1:140)))))
  (CELL (CELLTYPE "TRELLIS_FF") (INSTANCE sum\$1)
    (TIMINGCHECK (SETUPHOLD (posedge DI) (posedge CLK) (1:1:50) (1:1:900)))))"""


@pytest.mark.parametrize(("grade", "period_ns"), [("8", 7.29), ("8_5G", 11.3)])
def test_5g_part_uses_grade_8_ram_delays(grade, period_ns):
    paths = find_critical_paths(correct_delays(parse_sdf(SDF), {}, grade))
    assert paths["$gbuf$clock", "CLKO"].period_ns == pytest.approx(period_ns)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("ulx3s-12f", "--12k --package CABGA381 --speed 6"),
        ("versa-ecp5", "--um-45k --package CABGA381 --speed 8"),
        ("ecpix5-85f", "--um5g-85k --package CABGA554 --speed 8"),
    ],
)
def test_part_is_selected(name, arguments):
    assert place_and_route._select_part(load_board(name).part) == arguments.split()
