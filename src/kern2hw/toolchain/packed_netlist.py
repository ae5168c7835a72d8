"""The JSON netlists that go into nextpnr's packer and its router."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kern2hw.ecp5.output_registers import generate_free_net_ids
from kern2hw.ecp5.sdf import Pin

_FABRIC_CELLS = {"LUT4", "CCU2C", "TRELLIS_FF", "TRELLIS_DPR16X4", "DP16KD", "PDPW16KD", "MULT18X18D"}
_ALIAS = re.compile(r"^c(\d+)\b")
_CONSTRAINTS = (
    re.compile(r"constraining clock net '(?P<net>.+)' to (?P<mhz>[\d.]+) MHz"),
    re.compile(r"Derived frequency constraint of (?P<mhz>[\d.]+) MHz for net (?P<net>.+)"),
)


class CompactNetlist:
    """A synthesized netlist with its fabric cells named `c0`, `c1` and so on, and its data nets unnamed.

    Yosys's names are most of a netlist's size, and nextpnr reads or writes them five times.
    """

    def __init__(self, netlist: Path) -> None:
        self._top = top = json.loads(netlist.read_bytes())["modules"]["top"]
        self._names = [name for name, cell in top["cells"].items() if cell["type"] in _FABRIC_CELLS]
        fabric = {f"c{k}": top["cells"].pop(name) | {"attributes": {}} for k, name in enumerate(self._names)}
        named_bits = {bit for port in top["ports"].values() for bit in port["bits"]}
        for cell in top["cells"].values():
            named_bits.update(bit for bits in cell["connections"].values() for bit in bits)
        for cell in fabric.values():
            named_bits.update(bits[0] for port, bits in cell["connections"].items() if "CLK" in port and bits)
        named_bits -= {"0", "1", "x"}
        top["netnames"] = {
            n: net for n, net in top["netnames"].items() if named_bits.intersection(net["bits"])
        }
        top["cells"] |= fabric

    def write(self, path: Path) -> None:
        path.write_text(json.dumps({"modules": {"top": self._top}}), "utf-8")

    def restore_name(self, cell: str) -> str:
        """Return Yosys's name for `cell`, with any suffix that the packer or the placer added."""
        return _ALIAS.sub(lambda match: self._names[int(match[1])], cell)

    def list_aliases(self, net: str) -> set[str]:
        """Return all names of the signal that the packed `net` carries, before any buffer."""
        name = net.removeprefix("$glbnet$").removesuffix("$TRELLIS_IO_IN")
        nets = self._top["netnames"]
        return {name} | {
            other for other in nets if name in nets and nets[other]["bits"] == nets[name]["bits"]
        }


def parse_constraints(log_lines: Iterable[str]) -> dict[str, float]:
    """Return the frequency in MHz of each net that nextpnr's packer constrained. Its netlist omits them."""
    matches = (pattern.search(line) for line in log_lines for pattern in _CONSTRAINTS)
    return {match["net"].strip(): float(match["mhz"]) for match in matches if match}


class PackedNetlist:
    """The netlist that nextpnr wrote after packing."""

    def __init__(self, path: Path) -> None:
        self._top = json.loads(path.read_bytes())["modules"]["top"]
        self.cells: dict[str, Any] = self._top["cells"]
        self.free_net_ids = generate_free_net_ids(self._top)
        self._net_names = {net["bits"][0]: name for name, net in self._top["netnames"].items() if net["bits"]}

    def get_net_name(self, pin: Pin) -> str:
        cell, port = pin
        return str(self._net_names.get(self.cells[cell]["connections"][port][0], f"{cell}.{port}"))

    def write_placed(self, path: Path, sites: Mapping[str, str]) -> None:
        for name, site in sites.items():
            self.cells[name]["attributes"]["BEL"] = site
        for cell in self.cells.values():
            # nextpnr drops a port without bits, and then does not tie it off in the bitstream.
            if cell["type"] not in ("TRELLIS_COMB", "TRELLIS_FF"):
                cell["connections"] = {port: bits or ["x"] for port, bits in cell["connections"].items()}
        path.write_text(json.dumps({"modules": {"top": self._top}}), "utf-8")
