"""Routes each operation between registers, and prints its delay beside the scheduler's model.

Circuits share a design but each has its own clock, so one route times a dozen of them.
"""

import json
import tempfile
from itertools import islice
from pathlib import Path

from amaranth.hdl import Cat, ClockDomain, Module, Signal
from amaranth.lib import wiring

from kern2hw.ecp5 import delays
from kern2hw.hardware.operators import build_operation
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.toolchain.synthesis import NETLIST, run_yosys
from kern2hw.toolchain.tools import ignore_progress, run_tool

CLOCKS_PER_DESIGN = 12
CHAIN_LENGTH = 3  # operations in series, to reduce the share of register delay


def list_circuits():
    """Yield (opcode, operand widths, result width)."""
    for width in (8, 16, 32, 64):
        for kind in (Opcode.ADD, Opcode.XOR):
            yield kind, (width, width), width
        for kind in (Opcode.ULT, Opcode.EQ):
            yield kind, (width, width), 1
        yield Opcode.SELECT, (1, width, width), width
        for kind in (Opcode.SHL, Opcode.LSHR):
            yield kind, (width, (width - 1).bit_length()), width
        yield Opcode.CLZ, (width,), width.bit_length()
    yield Opcode.UMUL, (18, 18), 36
    yield Opcode.LOOKUP, (6,), 16
    yield Opcode.LOOKUP, (8,), 8


def create_op(kind, widths, width):
    table = (
        tuple(hash((k, width)) % (1 << width) for k in range(1 << widths[0]))
        if kind is Opcode.LOOKUP
        else None
    )
    return Op(kind, tuple(Op(Opcode.PARAMETER, (), w) for w in widths), width, table)


def get_chain_length(op):
    return CHAIN_LENGTH if op.opcode in (Opcode.ADD, Opcode.XOR, Opcode.SELECT) else 1


class Bench(wiring.Component):
    def __init__(self, ops):
        self.ops = ops
        super().__init__(
            {"clocks": wiring.In(len(ops)), "data": wiring.In(1), "result": wiring.Out(len(ops))}
        )

    def elaborate(self, platform):
        m = Module()
        for k, op in enumerate(self.ops):
            domain = ClockDomain(f"circuit{k}x", reset_less=True)
            m.domains += domain
            m.d.comb += domain.clk.eq(self.clocks[k])
            clocked, source, value = m.d[domain.name], self.data, None
            for _ in range(get_chain_length(op)):
                operands = [Signal(arg.width) for arg in op.operands]
                clocked += Cat(operands).eq(Cat(source, operands))
                source = operands[-1][-1]
                if value is not None:
                    operands[-1] = value.rotate_left(1)
                value = build_operation(m, op, operands)[: op.width]
            registered, folded = Signal(op.width), Signal(op.width)
            clocked += [registered.eq(value), folded.eq(folded >> 1 ^ registered)]
            m.d.comb += self.result[k].eq(folded[0])
        return m


def measure_periods(ops):
    with tempfile.TemporaryDirectory() as name:
        build_directory = Path(name)
        run_yosys(Bench(ops), build_directory, ignore_progress, verilog=False, netlist=True)
        arguments = ["--85k", "--package", "CABGA381", "--speed", "6", "--freq", "300", "--timing-allow-fail"]
        run_tool("nextpnr-ecp5", [*arguments, "--json", NETLIST, "--report", "report.json"], build_directory)
        fmax = json.loads((build_directory / "report.json").read_text())["fmax"]
    return [
        1000
        / next(
            timing["achieved"]
            for net, timing in fmax.items()
            if f"circuit{k}x" in net or f"clocks[{k}]" in net
        )
        for k in range(len(ops))
    ]


def main():
    pending = (create_op(*circuit) for circuit in list_circuits())
    print("operation  operand bits  routed ns  model ns")
    while ops := list(islice(pending, CLOCKS_PER_DESIGN)):
        for op, period in zip(ops, measure_periods(ops), strict=True):
            routed = (period - delays.REGISTER) / get_chain_length(op)
            width, model = max(arg.width for arg in op.operands), delays.estimate_logic_timing(op).input_delay
            print(f"{op.opcode!s:10} {width:12} {routed:10.2f} {model:9.2f}")


if __name__ == "__main__":
    main()
