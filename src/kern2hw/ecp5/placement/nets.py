"""The nets of a JSON netlist."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from kern2hw.ecp5.sdf import Pin


class Net(NamedTuple):
    driver: Pin
    sinks: list[Pin]


def list_nets(cells: Mapping[str, Any]) -> list[Net]:
    """Return the nets between the packed `cells`, whose ports are one bit wide."""
    drivers: dict[int, Pin] = {}
    sinks: defaultdict[int, list[Pin]] = defaultdict(list)
    for name, cell in cells.items():
        for port, bits in cell["connections"].items():
            if bits and cell["port_directions"][port] == "output":
                drivers[bits[0]] = name, port
            elif bits:
                sinks[bits[0]].append((name, port))
    return [Net(driver, sinks[bit]) for bit, driver in drivers.items() if bit in sinks]
