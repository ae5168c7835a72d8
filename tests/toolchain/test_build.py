"""The build flow, with the real Yosys and ecppack and a mock of place-and-route."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial

import pytest
from amaranth.hdl import Module
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from kern2hw.boards import load_board
from kern2hw.ecp5 import output_registers
from kern2hw.ecp5.pll import choose_pll
from kern2hw.ecp5.resources import Resources
from kern2hw.errors import CompileError
from kern2hw.host.frames import Request
from kern2hw.options import Options
from kern2hw.shell.uart.protocol import OPEN, READ, WRITE
from kern2hw.toolchain import build, place_and_route, synthesis, tools
from kern2hw.toolchain.convergence import RoutingStalled
from kern2hw.toolchain.routed_design import ClockTiming, PathStep, RoutedDesign
from kern2hw.toolchain.tools import ToolError
from sim.cores import ScratchCore

BOARD = load_board("ulx3s-12f")


@pytest.fixture(scope="module")
def synthesis_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("synthesised")
    build._generate_design(
        ScratchCore(512),
        BOARD,
        Options(),
        None,
        choose_pll(25, 100),
        directory,
        tools.ignore_progress,
        netlist=True,
    )
    return directory


def format_pll_words(pll):
    return [f"word: {name} {value - name.endswith('_DIV'):07b}" for name, value in pll.parameters.items()]


@pytest.fixture
def mock_routing(monkeypatch, synthesis_directory):
    def install_mocks(core_mhz, link_mhz=130, link_constraint_mhz=25, second_mhz=0, packs=False):
        """Unless `packs`, the bitstream is a copy of the configuration's text."""
        calls = []

        def run_yosys(top, build_directory, progress, **outputs):
            top._MustUse__used = top._shell._MustUse__used = True
            for name in (synthesis.VERILOG, synthesis.NETLIST):
                shutil.copy(synthesis_directory / name, build_directory)

        def route(design, goals_mhz, seed, progress):
            calls.append((goals_mhz["clock"], seed))
            if (mhz := second_mhz if seed == Options.seed + 1 else core_mhz) is None:
                raise RoutingStalled("routing does not converge")
            lines = [
                ".device LFE5U-12F",
                "",
                ".tile_group MIB_R50C2:PLL0_LL MIB_R50C3:BANKREF8",
                "word: CLKOS3_DIV 1110000",
                f"word: CLKOS2_DIV {len(calls):07b}",  # identifies the attempt
                *format_pll_words(choose_pll(25, 100)),
            ]
            clocks = {
                "clock": ClockTiming(mhz, 100, tuple(PathStep("routing", cell, 0.5) for cell in "abbc")),
                "oscillator": ClockTiming(link_mhz, link_constraint_mhz, ()),
            }
            return RoutedDesign("\n".join([*lines, "", ""]), Resources(700, 500, 0, 2), clocks)

        def copy_configuration(tool, arguments, build_directory, progress):
            shutil.copy(*(build_directory / name for name in arguments[-2:]))

        monkeypatch.setattr(build, "run_tool", tools.run_tool if packs else copy_configuration)
        monkeypatch.setattr(build, "run_yosys", run_yosys)
        monkeypatch.setattr(place_and_route, "pack_design", lambda *arguments: None)
        monkeypatch.setattr(place_and_route, "place_and_route", route)
        return calls

    return install_mocks


def test_shell_is_small_and_kernels_are_counted_apart(synthesis_directory):
    counts = synthesis.count_netlist(synthesis_directory)
    assert counts.resources.lut4 < 600 and counts.resources.bram == 2
    assert counts.kernel_resources.ff == 32 and 32 <= counts.kernel_resources.lut4 < 48


def test_slow_routing_lowers_only_the_pll(mock_routing, tmp_path):
    mock_routing(87.3, packs=True)
    directory, messages = tmp_path / "a b;'é\"$(x)", []
    result = build.build_bitstream(None, BOARD, directory, "k 1", Options(), messages.append)
    assert 86 < result.clock_mhz <= result.fmax_mhz == 87.3
    assert (result.resources, result.critical_cells) == (Resources(700, 500, 0, 2), ["a", "b", "c"])
    assert "Clock clock: fmax 87.30 MHz" in (directory / "timing.log").read_text()
    assert any("87.3 MHz" in message for message in messages)
    assert sorted(path.name for path in directory.iterdir() if path.suffix != ".log") == [
        "k 1.bit",
        "k 1.lpf",
        "k 1.v",
    ]
    tools.run_tool("ecpunpack", ["k 1.bit", "back.config"], directory)
    pll = choose_pll(25, 87.3)
    assert {word for word in format_pll_words(pll) if "1" in word} <= set(
        (directory / "back.config").read_text().split("\n")
    )
    assert f".CLKOS_DIV(32'd{pll.output_divider})" in (directory / "k 1.v").read_text()


@pytest.mark.parametrize(
    ("rates", "clock", "text"),
    [
        ((99.9,), 100, "99.9 MHz, short of 100.0"),
        ((120, 24), None, "oscillator routes at 24.0"),
        ((120, 130, None), None, "oscillator has no timing constraint"),
        ((9,), None, "9.0"),
    ],
)
def test_missed_timing_leaves_no_bitstream(mock_routing, tmp_path, rates, clock, text):
    mock_routing(*rates)
    (tmp_path / "k.bit").write_bytes(b"stale")
    with pytest.raises(ToolError, match=text):
        build.build_bitstream(None, BOARD, tmp_path, "k", Options(clock=clock))
    assert not (tmp_path / "k.bit").exists()


@pytest.mark.parametrize(
    ("first", "second", "attempts", "selected_attempt"),
    [(99, 101, 2, 2), (99, 98, 2, 1), (94, 101, 1, 1), (100, 120, 1, 1), (99, None, 2, 1)],
)
def test_small_timing_miss_is_placed_again_and_the_faster_result_is_used(
    mock_routing, tmp_path, first, second, attempts, selected_attempt
):
    calls = mock_routing(first, second_mhz=second)
    result = build.build_bitstream(None, BOARD, tmp_path, "k", Options())
    assert (len(calls), result.fmax_mhz) == (attempts, (first, second)[selected_attempt - 1])
    assert f"word: CLKOS2_DIV {selected_attempt:07b}" in (tmp_path / "k.bit").read_text()


@pytest.mark.parametrize(
    ("fmax", "clock", "expected_mhz"),
    [(142, None, 137.5), (101.5, None, 100), (100, None, 100), (190, None, 146.875), (142, 100, 100)],
)
def test_fast_routing_raises_only_a_default_clock(mock_routing, tmp_path, fmax, clock, expected_mhz):
    mock_routing(fmax)
    result = build.build_bitstream(None, BOARD, tmp_path, "k", Options(clock=clock))
    assert result.clock_mhz == pytest.approx(expected_mhz, abs=0.01)
    expected_words = {word for word in format_pll_words(choose_pll(25, result.clock_mhz)) if "1" in word}
    assert expected_words <= set((tmp_path / "k.bit").read_text().splitlines())


def test_the_clock_is_capped_for_the_untimed_path_inside_a_ram(mock_routing, tmp_path, monkeypatch):
    mock_routing(190)
    monkeypatch.setattr(
        output_registers,
        "fold_registers",
        lambda netlist, clock, rams: output_registers.FoldedCounts(18 * rams, 36),
    )
    assert build.build_bitstream(None, BOARD, tmp_path, "k", Options()).fmax_mhz == 150
    assert (
        build.build_bitstream(None, BOARD, tmp_path, "k", Options(clock=175)).fmax_mhz == 190
    )  # nothing is folded
    faster = replace(BOARD, part=replace(BOARD.part, speed=8))
    assert build.build_bitstream(None, faster, tmp_path, "k", Options(clock=175)).fmax_mhz == 190
    mock_routing(300)
    assert build.build_bitstream(None, faster, tmp_path, "k", Options()).fmax_mhz == 205


@pytest.mark.parametrize(("clock", "goal_mhz"), [(None, 150), (50, 50)])
def test_the_goal_and_the_seed_reach_the_placer(mock_routing, tmp_path, clock, goal_mhz):
    calls = mock_routing(120)
    build.build_bitstream(None, BOARD, tmp_path, "k", Options(clock=clock, seed=7))
    assert calls == [(goal_mhz, 7)]


def test_oversized_design_is_rejected_before_routing(mock_routing, tmp_path):
    mock_routing(100)
    with pytest.raises(ToolError, match="2 bram of 1"):
        build.build_bitstream(
            None, replace(BOARD, part=replace(BOARD.part, bram=1)), tmp_path, "k", Options()
        )


def test_invalid_clock_preserves_the_previous_build(tmp_path):
    (tmp_path / "k.bit").touch()
    with pytest.raises(CompileError, match="the PLL output must be"):
        build.build_bitstream(None, BOARD, tmp_path, "k", Options(clock=1000))
    assert (tmp_path / "k.bit").exists()


def test_output_directory_that_is_a_file(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(ToolError, match="cannot build in"):
        build.export_verilog(None, BOARD, tmp_path / "taken", "k", Options())


def test_export_gives_the_real_clock_and_drops_a_stale_bitstream(tmp_path):
    (tmp_path / "k.bit").touch()
    assert 47.5 < build.export_verilog(ScratchCore(16), BOARD, tmp_path, "k", Options(clock=48)) < 48
    assert not (tmp_path / "k.bit").exists()
    assert "module top(" in (tmp_path / "k.v").read_text()
    assert 'LOCATE COMP "uart_rx" SITE "M1";' in (tmp_path / "k.lpf").read_text()


def test_ulx3s_holds_the_gpio0_of_its_esp32_high(synthesis_directory):
    constraints = (synthesis_directory / "design.lpf").read_text()
    for port, site in (("static_high", "L2"), ("static_pull_up", "F1")):
        assert f'LOCATE COMP "{port}" SITE "{site}";' in constraints
        assert f'IOBUF PORT "{port}" IO_TYPE=LVCMOS33 PULLMODE=UP;' in constraints
    ports = json.loads((synthesis_directory / synthesis.NETLIST).read_bytes())["modules"]["top"]["ports"]
    assert (ports["static_high"]["bits"], ports["static_pull_up"]["direction"]) == (["1"], "input")


def test_failure_of_a_tool_gives_its_reason(tmp_path):
    with pytest.raises(ToolError, match=r"(?s)yosys failed.*No such command: nonsense"):
        tools.run_tool("yosys", ["-p", "nonsense"], tmp_path)


def test_first_run_is_announced_and_cached_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("YOWASP_CACHE_DIR", str(tmp_path / "cache"))
    messages = []
    for _ in range(2):
        tools.run_tool("ecppack", ["--version"], tmp_path, messages.append)
    assert len(messages) == 1 and "compiling ecppack" in messages[0]
    assert (tmp_path / "ecppack.log").read_text().count("Preparing") == 1


class Rams(wiring.Component):
    """One RAM that needs old data on a collision, and a kernel's that does not."""

    write: In(28)
    read: In(10)
    data: Out(36)

    def elaborate(self, platform):
        m = Module()
        for n, (name, attrs) in enumerate(
            (("careful", {}), ("kernel_k", {"no_rw_check": 1, "ram_style": "block"}))
        ):
            m.submodules[name] = inner = Module()
            inner.submodules.ram = ram = Memory(shape=18, depth=1024, init=[], attrs=attrs)
            writer, reader = ram.write_port(), ram.read_port()
            inner.d.comb += [
                writer.addr.eq(self.write),
                writer.data.eq(self.write[10:]),
                writer.en.eq(self.read[n]),
            ]
            inner.d.comb += [reader.addr.eq(self.read), self.data.word_select(n, 18).eq(reader.data)]
        return m


def test_no_rw_check_omits_the_collision_logic():
    counts = synthesis.synthesize_design(Rams())
    assert counts.resources.bram == 2 and 18 < counts.resources.ff < 60
    assert counts.kernel_resources == Resources(bram=1)


@pytest.mark.skipif(not shutil.which("iverilog"), reason="needs iverilog")
@pytest.mark.parametrize("name", ["ulx3s-12f", "versa-ecp5"])
def test_exported_verilog_responds_on_its_pins_under_icarus(tmp_path, name):
    """Uses an independent simulator and UART, a 2% baud rate error, and an asynchronous core clock."""
    board = load_board(name)
    build.export_verilog(ScratchCore(16), board, tmp_path, "k", Options())
    bit = 1e9 / board.uart.baud
    data = bytes(range(248, 256))
    requests = [(Request(OPEN, 0), 0), (Request(WRITE, 1 << 31, 8, data), 0), (Request(READ, 1 << 31, 8), 1)]
    sends = "".join(
        f"send({byte});" for request, sequence in requests for byte in b"\0" + request.encode_frame(sequence)
    )
    pll_ports = (
        "CLKI, CLKFB, RST, STDBY, PHASESEL0, PHASESEL1, PLLWAKESYNC, ENCLKOP, ENCLKOS, PHASEDIR, PHASESTEP"
    )
    (tmp_path / "bench.v").write_text(f"""`timescale 1ns/1ps
        module EHXPLLL(input {pll_ports}, PHASELOADREG, output reg CLKOP, CLKOS, LOCK);
          parameter CLKI_DIV = 0, CLKFB_DIV = 0, CLKOP_DIV = 0, CLKOP_CPHASE = 0, CLKOP_ENABLE = 0;
          parameter CLKOS_DIV = 0, CLKOS_CPHASE = 0, CLKOS_ENABLE = 0, CLKOS3_DIV = 0, FEEDBK_PATH = 0;
          always #5.77 CLKOS = ~CLKOS;
          initial begin CLKOS = 0; LOCK = 0; #500 LOCK = 1; end
        endmodule
        module bench;
          parameter real ERROR = 1;
          reg oscillator = 0, rx = 1; wire tx; reg [7:0] got; integer i, j;
          top top(.oscillator(oscillator), .uart_rx(rx), .uart_tx(tx));
          always #{500 / board.oscillator.mhz} oscillator = ~oscillator;
          task send(input [7:0] value);
            for (i = 0; i < 10; i = i + 1) begin rx = {{1'b1, value, 1'b0}} >> i; #(ERROR * {bit}); end
          endtask
          initial begin #2000 {sends} #{240 * bit} $finish; end
          always @(negedge tx) if ($time) begin
            #{bit / 2} for (j = 0; j < 8; j = j + 1) #{bit} got[j] = tx;
            #{bit} $display("got %h", got);
          end
        endmodule""")
    run = partial(subprocess.run, cwd=tmp_path, check=True, capture_output=True, text=True)
    for error in (0.98, 1.02):
        run(["iverilog", f"-Pbench.ERROR={error}", "-o", "bench", "bench.v", "k.v"])
        reply = bytes.fromhex("".join(re.findall(r"got (\w+)", run(["vvp", "bench"]).stdout)))[12:]
        assert reply[2:-4] == data and requests[2][0].matches_reply(1, reply)
