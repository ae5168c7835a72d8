"""Reads the delays of a packed or routed design from nextpnr's SDF file."""

import re
from functools import cache
from typing import NamedTuple

_DELAY = r"\(-?\d+:-?\d+:(-?\d+)\)"  # captures the maximum delay, in picoseconds
_CELL = re.compile(r'\(CELLTYPE "(\w+)"\)\s*\(INSTANCE (\S*)\)')
_CONNECTION = re.compile(rf"\(INTERCONNECT (\S+)/(\w+) (\S+)/(\w+) {_DELAY}")
_PATH = re.compile(rf"\(IOPATH (\w+) (\w+) {_DELAY}")
_SETUP = re.compile(rf"\(SETUPHOLD \(posedge (\w+)\) \(\w+ (\w+)\) {_DELAY}")

type Pin = tuple[str, str]  # cell, port


class Connection(NamedTuple):
    """The part of a net between its driver and one sink."""

    driver: Pin
    sink: Pin
    delay_ns: float


class CellTiming(NamedTuple):
    cell_type: str
    paths: tuple[tuple[str, str, float], ...]  # input port, output port, delay in ns
    setups: tuple[tuple[str, str, float], ...]  # data port, clock port, setup time in ns

    def scale(self, factor: float) -> CellTiming:
        paths, setups = (
            tuple((a, b, ns * factor) for a, b, ns in arcs) for arcs in (self.paths, self.setups)
        )
        return CellTiming(self.cell_type, paths, setups)


class Delays(NamedTuple):
    connections: list[Connection]
    cells: dict[str, CellTiming]


def parse_sdf(text: str) -> Delays:
    @cache
    def parse_cell(cell_type: str, body: str) -> CellTiming:
        paths, setups = (
            tuple((first, second, int(delay) / 1000) for first, second, delay in pattern.findall(body))
            for pattern in (_PATH, _SETUP)
        )
        return CellTiming(cell_type, paths, setups)

    _, _, _, top, *fields = _CELL.split(text.replace("\\", ""))
    connections = [
        Connection((driver, output), (sink, port), int(delay) / 1000)
        for driver, output, sink, port, delay in _CONNECTION.findall(top)
    ]
    timings = map(parse_cell, fields[0::3], fields[2::3], strict=True)
    return Delays(connections, dict(zip(fields[1::3], timings, strict=True)))
