"""Packs a netlist with nextpnr, places it, routes it with nextpnr, and analyzes its timing."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kern2hw.boards import Part
from kern2hw.ecp5.delays import compute_equivalent_clock
from kern2hw.ecp5.placement.device import read_device
from kern2hw.ecp5.placement.legalization import PlacementError
from kern2hw.ecp5.placement.placer import place_cells
from kern2hw.ecp5.resources import Resources
from kern2hw.ecp5.routed_timing import TimedPath, correct_delays, correct_ram_delays, find_critical_paths
from kern2hw.ecp5.sdf import CellTiming, Pin, parse_sdf
from kern2hw.toolchain.convergence import ConvergenceMonitor, read_timeout_minutes
from kern2hw.toolchain.packed_netlist import CompactNetlist, PackedNetlist, parse_constraints
from kern2hw.toolchain.routed_design import CONFIGURATION, PINS, ClockTiming, PathStep, RoutedDesign
from kern2hw.toolchain.synthesis import NETLIST
from kern2hw.toolchain.tools import Progress, RoutingError, run_tool

_COMPACT, _PACKED, _PLACED = "compact.json", "packed.json", "placed.json"
_CLOCKS, _DELAYS, _REPORT = "clocks.lpf", "design.sdf", "report.json"
_PLACEMENT_MARGIN = 0.15  # the fraction of each period that the placer leaves for the router's detours


@dataclass(frozen=True)
class PackedDesign:
    """A design that nextpnr has packed in `directory`."""

    part: Part
    directory: Path
    names: CompactNetlist
    constraints_mhz: dict[str, float]  # by net
    timings: dict[str, CellTiming]

    def find_constraint(self, net: str, overrides: Mapping[str, float]) -> float | None:
        constraints = self.constraints_mhz | dict(overrides)
        return max((constraints[n] for n in self.names.list_aliases(net) if n in constraints), default=None)


def pack_design(part: Part, directory: Path, progress: Progress) -> PackedDesign:
    names, log_lines = CompactNetlist(directory / NETLIST), list[str]()
    names.write(directory / _COMPACT)
    arguments = ["--json", _COMPACT, "--lpf", PINS, "--pack-only", "--write", _PACKED, "--sdf", _DELAYS]
    run_tool("nextpnr-ecp5", _select_part(part) + arguments, directory, progress, check_line=log_lines.append)
    timings = parse_sdf((directory / _DELAYS).read_text("utf-8")).cells
    return PackedDesign(part, directory, names, parse_constraints(log_lines), timings)


def place_and_route(
    design: PackedDesign, goals_mhz: Mapping[str, float], seed: int, progress: Progress
) -> RoutedDesign:
    """`goals_mhz` gives the frequencies, by net, that the placer aims for instead of the constraints."""
    part, directory = design.part, design.directory
    netlist = PackedNetlist(directory / _PACKED)
    timings, clock_nets = correct_ram_delays(design.timings, part.grade), set[str]()

    def get_target_period(clock: Pin) -> float:
        clock_nets.add(net := netlist.get_net_name(clock))
        mhz = design.find_constraint(net, goals_mhz)
        return 1000 / mhz * (1 - _PLACEMENT_MARGIN) if mhz else float("inf")

    progress(f"placing {len(netlist.cells):,} cells")
    device = read_device(part.read_device_database("tilegrid.json"))
    grade_factor = compute_equivalent_clock(1, part.grade)
    try:
        sites = place_cells(
            netlist.cells, timings, netlist.free_net_ids, device, get_target_period, grade_factor, seed
        )
    except PlacementError as error:
        raise RoutingError(f"placement failed: {error}") from None
    netlist.write_placed(directory / _PLACED, sites)
    constraints = {net: mhz for net in sorted(clock_nets) if (mhz := design.find_constraint(net, {}))}
    lines = [f'FREQUENCY NET "{net}" {mhz} MHZ;\n' for net, mhz in constraints.items()]
    (directory / _CLOCKS).write_text("".join(lines), "utf-8", newline="\n")

    progress("routing")
    arguments = ["--json", _PLACED, "--lpf", _CLOCKS, "--no-pack", "--timing-allow-fail", "--seed", str(seed)]
    arguments += ["--textcfg", CONFIGURATION, "--sdf", _DELAYS, "--report", _REPORT]
    monitor = ConvergenceMonitor(read_timeout_minutes())
    run_tool(
        "nextpnr-ecp5", _select_part(part) + arguments, directory, progress, check_line=monitor.check_line
    )
    report = json.loads((directory / _REPORT).read_bytes())
    used = (
        report["utilization"][kind]["used"] for kind in ("TRELLIS_COMB", "TRELLIS_FF", "MULT18X18D", "DP16KD")
    )
    configuration = (directory / CONFIGURATION).read_text("utf-8")
    return RoutedDesign(configuration, Resources(*used), _analyze_clocks(design, netlist, report["fmax"]))


def _select_part(part: Part) -> list[str]:
    family, luts = part.name.lower().removeprefix("lfe5").removesuffix("f").split("-")
    device = f"--{luts}k" if family == "u" else f"--{family}-{luts}k"
    return [device, "--package", part.package, "--speed", str(part.speed)]


def _analyze_clocks(
    design: PackedDesign, netlist: PackedNetlist, reported: Mapping[str, Any]
) -> dict[str, ClockTiming]:
    """Return the timing of each clock for which nextpnr has `reported` an fmax, by net."""
    delays = parse_sdf((design.directory / _DELAYS).read_text("utf-8"))
    uncorrected, corrected = (
        {netlist.get_net_name(clock): path for clock, path in find_critical_paths(variant).items()}
        for variant in (delays, correct_delays(delays, design.timings, design.part.grade))
    )
    clocks = {}
    for net, entry in reported.items():
        timing = ClockTiming(entry["achieved"], design.find_constraint(net, {}), ())
        # The correction applies only where this analysis reproduces nextpnr's, and so omits no slower path.
        if net in corrected:
            path = corrected[net]
            is_reproduced = 1000 / uncorrected[net].period_ns < 1.001 * timing.fmax_mhz
            fmax_mhz = min(1000 / path.period_ns, float("inf") if is_reproduced else timing.fmax_mhz)
            timing = replace(timing, fmax_mhz=fmax_mhz, critical_path=_list_steps(path, design.names))
        clocks[net.removeprefix("$glbnet$")] = timing
    return clocks


def _list_steps(path: TimedPath, names: CompactNetlist) -> tuple[PathStep, ...]:
    (clock, delay), *rest = path.steps
    steps = [PathStep("clk-to-q", names.restore_name(clock.sink[0]), delay)]
    for connection, delay in rest:
        cell = names.restore_name(connection.sink[0])
        steps += [PathStep("routing", cell, connection.delay_ns), PathStep("logic", cell, delay)]
    return tuple(steps)
