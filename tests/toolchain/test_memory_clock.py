"""Lowering a memory's PLL after routing, with a mocked place-and-route."""

import json
import shutil
from types import SimpleNamespace

import pytest
from support.programs import EXAMPLES

import kern2hw
from kern2hw.boards import load_board
from kern2hw.ecp5.pll import choose_pll
from kern2hw.ecp5.pll_cell import MEMORY_MARK, RETUNED_MARK
from kern2hw.ecp5.resources import Resources
from kern2hw.toolchain import build, tools
from kern2hw.toolchain.routed_design import ClockTiming, RoutedDesign
from kern2hw.toolchain.tools import TimingError

PLL_TILES = {
    RETUNED_MARK: "MIB_R50C2:PLL0_LL MIB_R50C3:BANKREF8",
    MEMORY_MARK: "MIB_R50C70:PLL0_LR MIB_R50C69:BANKREF4",
}


def format_pll_tile(mark, mhz):
    parameters = [mark, *choose_pll(25, mhz).parameters.items()]
    words = [f"word: {name} {value - name.endswith('_DIV'):07b}\n" for name, value in parameters]
    return "".join([f".tile_group {PLL_TILES[mark]}\n", *words, "\n"])


@pytest.fixture(scope="module")
def design():
    return kern2hw.compile(EXAMPLES / "vadd.cl", board="ulx3s-12f", memory="sdram", area=0).design


@pytest.fixture(scope="module")
def netlist_directory(design, tmp_path_factory):
    directory, pll = tmp_path_factory.mktemp("netlist"), choose_pll(25, 100)
    build._generate_design(
        design.build_core(),
        design.board,
        design.options,
        None,
        pll,
        directory,
        tools.ignore_progress,
        netlist=True,
    )
    return directory


@pytest.fixture(scope="module")
def sdram_clock_name(netlist_directory):
    """A name of the net that clocks the SDRAM's input registers."""
    top = json.loads((netlist_directory / "design.json").read_bytes())["modules"]["top"]
    bits = next(cell["connections"]["SCLK"] for cell in top["cells"].values() if cell["type"] == "IDDRX1F")
    return next(name for name, net in top["netnames"].items() if net["bits"] == bits)


@pytest.fixture
def build_at(design, netlist_directory, sdram_clock_name, monkeypatch, tmp_path):
    """Returns the result of a build that routes at the given frequencies, and the configuration it packs."""

    def run_build(core_mhz, memory_mhz):
        packed = []

        def copy_netlist(core, board, options, access_key, pll, work, *rest, **outputs):
            shutil.copytree(netlist_directory, work, dirs_exist_ok=True)
            return SimpleNamespace(ram_clock_nets=[])

        def place_and_route(*arguments):
            fmax_mhz = {"clock": core_mhz, sdram_clock_name: memory_mhz}
            clocks = {name: ClockTiming(mhz, 100, ()) for name, mhz in fmax_mhz.items()}
            return RoutedDesign(
                "".join(format_pll_tile(mark, 100) for mark in PLL_TILES), Resources(), clocks
            )

        def pack(tool, arguments, work, *rest):
            packed.append((work / "design.config").read_text())
            (work / "design.bit").touch()

        monkeypatch.setattr(build, "_generate_design", copy_netlist)
        monkeypatch.setattr(build, "_place_and_route", place_and_route)
        monkeypatch.setattr(build, "run_tool", pack)
        return build.build_bitstream(None, design.board, tmp_path, "k", design.options), packed[0]

    return run_build


@pytest.mark.parametrize(("core_mhz", "memory_mhz"), [(120, 130), (120, 98.3), (94.8, 77), (80, 101)])
def test_each_pll_is_retuned_from_its_own_fmax(build_at, tmp_path, core_mhz, memory_mhz):
    result, configuration = build_at(core_mhz, memory_mhz)
    core_pll = choose_pll(25, core_mhz if core_mhz < 100 else 0.98 * core_mhz)
    sdram_pll = choose_pll(25, min(memory_mhz, 100))
    assert (result.clock_mhz, result.memory_mhz) == (core_pll.mhz, sdram_pll.mhz)
    expected = format_pll_tile(RETUNED_MARK, core_pll.mhz) + format_pll_tile(MEMORY_MARK, sdram_pll.mhz)
    assert configuration == expected
    assert f".CLKOP_DIV(32'd{sdram_pll.feedback_divider})" in (tmp_path / "k.v").read_text()


def test_a_clock_too_slow_for_refresh_is_an_error(build_at):
    with pytest.raises(TimingError, match=r"routes at 74\.2 MHz.*at least 75\.0 MHz.*sdram\.mhz = 74"):
        build_at(120, 74.2)


@pytest.mark.parametrize(("fmax", "expected_mhz"), [(96, 75), (71, 71), (56, None), (40, None)])
def test_the_ddr3_pll_runs_at_twice_the_lowered_clock(tmp_path, monkeypatch, fmax, expected_mhz):
    cells = {"divider": {"type": "CLKDIVF", "connections": {"CDIVX": [7]}}}
    netlist = {"modules": {"top": {"cells": cells, "netnames": {"controller": {"bits": [7]}}}}}
    (tmp_path / "design.json").write_text(json.dumps(netlist))
    clocks, pll_mhz = {"controller": ClockTiming(fmax, 75, ())}, [150]
    monkeypatch.setattr(build, "_retune_pll", lambda directory, pll, mark: pll_mhz.append(pll.mhz))
    arguments = clocks, load_board("versa-ecp5"), "ddr3", tmp_path, tools.ignore_progress
    if expected_mhz is None:
        with pytest.raises(TimingError, match=r"DDR3 clock.*at least 56\.2 MHz") as caught:
            build._fit_memory_clock(*arguments)
        assert ("ddr3.mhz" in str(caught.value)) == (fmax >= 50)
    else:
        assert build._fit_memory_clock(*arguments) == pll_mhz[-1] / 2 == pytest.approx(expected_mhz, abs=0.01)


def test_ddr3_refresh_is_on_time_at_the_lowest_clock():
    pytest.importorskip("litedram")
    from kern2hw.hardware.global_memory.ddr3 import parts

    refresh_cycles = parts._create_chip_module(load_board("versa-ecp5").ddr3).timing_settings.tREFI
    assert 7.7 < refresh_cycles / (0.75 * 75) <= 7.8125  # microseconds
