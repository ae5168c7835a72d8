"""Builds a core into `NAME.v`, `NAME.lpf`, `NAME.bit` and the tools' logs."""

import json
import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from kern2hw.boards import MEMORY_MHZ_RANGE, Board, Part
from kern2hw.ecp5 import output_registers
from kern2hw.ecp5.pll import MIN_MHZ, PllSetting, choose_pll
from kern2hw.ecp5.pll_cell import MEMORY_MARK, RETUNED_MARK
from kern2hw.ecp5.resources import Resources
from kern2hw.hardware.global_memory.sdram.chip import MIN_CLOCK_RATIO
from kern2hw.options import DEFAULT_CLOCK_MHZ, Options
from kern2hw.shell.attachment_factory import create_attachments
from kern2hw.shell.core import Core
from kern2hw.shell.top import Top
from kern2hw.toolchain.large_design import configure_for_large_design
from kern2hw.toolchain.routed_design import CONFIGURATION, PINS, ClockTiming, PathStep, RoutedDesign
from kern2hw.toolchain.sites import check_sites
from kern2hw.toolchain.synthesis import NETLIST, VERILOG, count_netlist, run_yosys
from kern2hw.toolchain.tools import (
    DoesNotFitError,
    Progress,
    RoutingError,
    TimingError,
    ToolError,
    ignore_progress,
    run_tool,
)

RETUNING_MARGIN = 0.02  # the fraction of the routed fmax that a raised clock leaves unused

_CORE_CLOCK = "clock"  # the net's name in `Top`
_BITSTREAM, _TIMING_LOG = "design.bit", "timing.log"
_MIN_RETRY_MARGIN = 0.95  # fmax / constraint; below this, another seed is unlikely to meet timing
_MAX_RETRY_LUT4 = 12_000  # above this, a second attempt takes too long to make unasked
_PLL_MULTIPLIERS = {"sdram": 1, "ddr3": 2}  # PLL frequency / controller frequency; a CLKDIVF divides it


@dataclass(frozen=True)
class Implementation:
    bitstream: Path
    clock_mhz: float  # the PLL's output frequency
    fmax_mhz: float  # the maximum frequency of the routed core
    resources: Resources  # `lut4` includes carry chains and LUT RAM
    kernel_resources: Resources  # of the core's submodules named `kernel_*` and `channel_*`
    critical_path: tuple[PathStep, ...]  # of the core's clock, from its start to its end
    memory_mhz: float | None = None  # the SDRAM or DDR3 controller's frequency, if the design has one

    @property
    def critical_cells(self) -> list[str]:
        return list(dict.fromkeys(step.cell for step in self.critical_path))


def export_verilog(
    core: Core,
    board: Board,
    output_directory: Path,
    name: str,
    options: Options,
    progress: Progress = ignore_progress,
    access_key: bytes | None = None,
) -> float:
    """Write the top-level Verilog and pin constraints, and return the PLL's output frequency in MHz.

    An existing `name`.bit is removed, since it is stale.
    """
    pll = _choose_requested_pll(board, options.clock)
    with _create_build_directory(output_directory, name) as build_directory:
        _generate_design(core, board, options, access_key, pll, build_directory, progress, netlist=False)
    return pll.mhz


def build_bitstream(
    core: Core,
    board: Board,
    output_directory: Path,
    name: str,
    options: Options,
    progress: Progress = ignore_progress,
    access_key: bytes | None = None,
) -> Implementation:
    """Write a bitstream in which every clock meets timing, or raise `ToolError` and write none.

    If `options.clock` is None, the target is the default frequency, and the PLL is then retuned to the routed
    fmax: see `choose_delivered_pll`.
    """
    pll = _choose_requested_pll(board, options.clock)
    with _create_build_directory(output_directory, name) as build_directory:
        top = _generate_design(core, board, options, access_key, pll, build_directory, progress, netlist=True)
        max_ram_mhz = output_registers.MAX_MHZ[board.part.grade]
        folded = output_registers.fold_registers(
            build_directory / NETLIST, _CORE_CLOCK, rams=pll.mhz <= max_ram_mhz
        )
        for clock_net in top.ram_clock_nets:
            output_registers.fold_registers(build_directory / NETLIST, clock_net)
        synthesis = count_netlist(build_directory)
        _check_fit(synthesis.resources, board)
        goal_mhz = max_ram_mhz if options.clock is None else pll.mhz
        is_small = synthesis.resources.lut4 <= _MAX_RETRY_LUT4
        routed = _place_and_route(board.part, goal_mhz, options.seed, build_directory, progress, is_small)
        (build_directory / CONFIGURATION).write_text(routed.configuration, "utf-8", newline="\n")
        (build_directory / _TIMING_LOG).write_text(routed.format_timing(), "utf-8")
        fixed_clocks = dict(routed.clocks)
        core_clock = fixed_clocks.pop(_CORE_CLOCK)
        memory_mhz = _fit_memory_clock(fixed_clocks, board, options.memory.lower(), build_directory, progress)
        _check_fixed_clocks(fixed_clocks)
        fmax = min(core_clock.fmax_mhz, max_ram_mhz if folded.ram else math.inf)
        if fmax < (MIN_MHZ if options.clock is None else pll.mhz):
            advice = f"; request {int(fmax)} MHz or less, or omit the clock option" * (fmax >= MIN_MHZ)
            raise TimingError(f"the design routes at {fmax:.1f} MHz, short of {pll.mhz:.1f} MHz{advice}")
        if options.clock is None and (delivered_pll := choose_delivered_pll(board, fmax)) != pll:
            pll = delivered_pll
            progress(f"routed at {fmax:.1f} MHz, so the clock is set to {pll.mhz:.1f} MHz")
            _retune_pll(build_directory, pll)
        progress("packing the bitstream")
        run_tool("ecppack", ["--compress", CONFIGURATION, _BITSTREAM], build_directory, progress)
    bitstream = output_directory / f"{name}.bit"
    return Implementation(
        bitstream,
        pll.mhz,
        fmax,
        routed.resources,
        synthesis.kernel_resources,
        core_clock.critical_path,
        memory_mhz,
    )


@contextmanager
def _create_build_directory(output_directory: Path, name: str) -> Iterator[Path]:
    """Yield a temporary directory for the tools, then move their results to `output_directory`.

    The tools never receive a user-supplied path.
    """
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        logs = ["yosys.log", "nextpnr-ecp5.log", _TIMING_LOG]
        results = {VERILOG: f"{name}.v", PINS: f"{name}.lpf"} | {log: log for log in logs}
        for stale in (f"{name}.bit", *results.values()):
            (output_directory / stale).unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(prefix=".kern2hw-", dir=output_directory) as temporary_directory:
            build_directory = Path(temporary_directory)
            try:
                yield build_directory
                results[_BITSTREAM] = f"{name}.bit"
            finally:
                for source, target in results.items():
                    if (build_directory / source).exists():
                        os.replace(build_directory / source, output_directory / target)
    except OSError as error:
        raise ToolError(f"cannot build in {output_directory}: {error}") from None


def _choose_requested_pll(board: Board, clock_mhz: float | None) -> PllSetting:
    return choose_pll(board.oscillator.mhz, DEFAULT_CLOCK_MHZ if clock_mhz is None else clock_mhz)


def choose_delivered_pll(board: Board, fmax_mhz: float) -> PllSetting:
    """Return the fastest setting for a design that was routed for the default clock and reached `fmax_mhz`.

    Above the default clock, it keeps `RETUNING_MARGIN`, and stays within the block RAM's limit.
    """
    raised_mhz = min(fmax_mhz, output_registers.MAX_MHZ[board.part.grade]) * (1 - RETUNING_MARGIN)
    return choose_pll(board.oscillator.mhz, max(raised_mhz, min(fmax_mhz, DEFAULT_CLOCK_MHZ)))


def _generate_design(
    core: Core,
    board: Board,
    options: Options,
    access_key: bytes | None,
    pll: PllSetting,
    build_directory: Path,
    progress: Progress,
    *,
    netlist: bool,
) -> Top:
    with configure_for_large_design():
        top = Top(core, board, pll, create_attachments(core, board, options, access_key))
        check_sites(top.pins, board.part)
    (build_directory / PINS).write_text(top.format_constraints(), "utf-8", newline="\n")
    run_yosys(top, build_directory, progress, verilog=True, netlist=netlist, is_quiet=bool(access_key))
    return top


def _check_fit(resources: Resources, board: Board) -> None:
    excess = [
        f"{required:,} {kind} of {getattr(board.part, kind):,}"
        for kind, required in asdict(resources).items()
        if required > getattr(board.part, kind)
    ]
    if excess:
        raise DoesNotFitError(f"the design does not fit {board.name}: it needs {' and '.join(excess)}")


def _place_and_route(
    part: Part, goal_mhz: float, seed: int, build_directory: Path, progress: Progress, may_retry: bool
) -> RoutedDesign:
    """If `may_retry`, a design that narrowly misses a constraint is tried with one more seed."""
    from kern2hw.toolchain.place_and_route import pack_design, place_and_route  # SciPy is slow to import

    with configure_for_large_design():
        design, goals_mhz = pack_design(part, build_directory, progress), {_CORE_CLOCK: goal_mhz}
        attempts = [place_and_route(design, goals_mhz, seed, progress)]
        if may_retry and _MIN_RETRY_MARGIN <= (margin := attempts[0].timing_margin) < 1:
            progress(f"timing missed by {1 - margin:.1%}; trying another placement")
            try:
                attempts.append(place_and_route(design, goals_mhz, seed + 1, progress))
            except RoutingError:
                progress("that placement does not route, so the first result is used")
    return max(attempts, key=lambda attempt: attempt.timing_margin)


def _fit_memory_clock(
    clocks: dict[str, ClockTiming], board: Board, memory: str, build_directory: Path, progress: Progress
) -> float | None:
    """Lower the clock of `memory` if it misses timing, and remove it from `clocks`.

    Return the controller's frequency in MHz, or None for on-chip memory.
    """
    if memory not in _PLL_MULTIPLIERS:
        return None
    nominal_mhz, multiplier = getattr(board, memory).mhz, _PLL_MULTIPLIERS[memory]
    nets, label = _find_memory_clock_nets(build_directory), f"the {memory.upper()} clock"
    if len(names := nets & clocks.keys()) != 1:
        raise ToolError(f"nextpnr's report has {len(names)} entries for {label}; expected 1")
    fmax = clocks.pop(*names).fmax_mhz
    pll = choose_pll(board.oscillator.mhz, multiplier * min(max(fmax, MIN_MHZ), nominal_mhz))
    mhz = pll.mhz / multiplier
    if pll != choose_pll(board.oscillator.mhz, multiplier * nominal_mhz):
        min_supported_mhz = MEMORY_MHZ_RANGE[memory][0]
        if mhz < (min_mhz := max(MIN_CLOCK_RATIO * nominal_mhz, min_supported_mhz)):
            advice = f", or set {memory}.mhz = {int(fmax)} in a board file" * (fmax >= min_supported_mhz)
            raise TimingError(
                f"{label} routes at {fmax:.1f} MHz, but this design needs at least {min_mhz:.1f} MHz; "
                f"try another --seed{advice}"
            )
        progress(f"{label} routed at {fmax:.1f} MHz, so it is set to {mhz:.1f} MHz")
        _retune_pll(build_directory, pll, MEMORY_MARK)
    return mhz


def _find_memory_clock_nets(build_directory: Path) -> set[str]:
    """Return every name of the memory controller's clock net. nextpnr's report uses one of them."""
    top = json.loads((build_directory / NETLIST).read_bytes())["modules"]["top"]
    parameter, value = MEMORY_MARK
    cells = top["cells"].values()
    outputs = [cell["connections"]["CDIVX"] for cell in cells if cell["type"] == "CLKDIVF"] or [
        cell["connections"]["CLKOS"]
        for cell in cells
        if cell["type"] == "EHXPLLL" and int(cell["parameters"].get(parameter, "0"), 2) == value
    ]
    return {name for name, net in top["netnames"].items() if net["bits"] in outputs}


def _check_fixed_clocks(clocks: dict[str, ClockTiming]) -> None:
    for name, timing in clocks.items():
        achieved, required = timing.fmax_mhz, timing.required_mhz
        if required is None:
            raise ToolError(f"the clock {name} has no timing constraint")
        if achieved < required:
            raise TimingError(f"the clock {name} routes at {achieved:.1f} MHz, short of {required:.1f} MHz")


def _retune_pll(build_directory: Path, pll: PllSetting, mark: tuple[str, int] = RETUNED_MARK) -> None:
    """Changes the dividers of the PLL with `mark` in the routed configuration and in the Verilog."""
    for file, cell_start in ((CONFIGURATION, r"(?m)^(?=\.tile)"), (VERILOG, r"(?=EHXPLLL #)")):
        cells = re.split(cell_start, (build_directory / file).read_text("utf-8"))
        pll_indices = [k for k, cell in enumerate(cells) if _format_pll_parameter(file, *mark) in cell]
        for name, value in pll.parameters.items():
            pattern = rf"\.{name}\(32'd\d+\)" if file == VERILOG else rf"(?m)^word: {name} [01]{{7}}$"
            if len(pll_indices) != 1 or len(re.findall(pattern, cells[pll_indices[0]])) != 1:
                raise ToolError(f"cannot retune the clock after routing: expected one PLL with a {name}")
            cells[pll_indices[0]] = re.sub(
                pattern, _format_pll_parameter(file, name, value), cells[pll_indices[0]]
            )
        (build_directory / file).write_text("".join(cells), "utf-8", newline="\n")


def _format_pll_parameter(file: str, name: str, value: int) -> str:
    """Return the PLL parameter `name` with `value`, in the syntax of `file`."""
    if file == VERILOG:
        return f".{name}(32'd{value})"
    return f"word: {name} {value - name.endswith('_DIV'):07b}"
