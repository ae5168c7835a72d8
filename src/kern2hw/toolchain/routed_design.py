"""The result of place-and-route."""

from dataclasses import dataclass

from kern2hw.ecp5.resources import Resources

PINS, CONFIGURATION = "design.lpf", "design.config"


@dataclass(frozen=True)
class PathStep:
    """The delay of `cell`, or if `kind` is "routing", the delay of the wire to `cell`."""

    kind: str  # "clk-to-q", "routing" or "logic"
    cell: str
    delay_ns: float


@dataclass(frozen=True)
class ClockTiming:
    fmax_mhz: float
    required_mhz: float | None  # None for a clock without a constraint
    critical_path: tuple[PathStep, ...]


@dataclass(frozen=True)
class RoutedDesign:
    configuration: str  # in Project Trellis's text format
    resources: Resources  # `lut4` includes carry chains and LUT RAM
    clocks: dict[str, ClockTiming]  # by net

    @property
    def timing_margin(self) -> float:
        """The lowest ratio of fmax to required frequency."""
        return min(clock.fmax_mhz / (clock.required_mhz or clock.fmax_mhz) for clock in self.clocks.values())

    def format_timing(self) -> str:
        """Return each clock's fmax and critical path as text."""
        lines = []
        for net, clock in self.clocks.items():
            constraint = f"{clock.required_mhz:.2f} MHz" if clock.required_mhz else "none"
            lines.append(f"Clock {net}: fmax {clock.fmax_mhz:.2f} MHz, constraint {constraint}")
            lines += [
                f"  {s.delay_ns:6.3f} ns  {s.kind:<8}  {s.cell}" for s in clock.critical_path if s.delay_ns
            ]
        return "\n".join(lines) + "\n"
