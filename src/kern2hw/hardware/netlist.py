"""Builds an imported netlist in Amaranth, so that simulation, synthesis and export all use the same logic."""

import operator
from collections.abc import Callable, Mapping
from itertools import groupby

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.memory import Memory

from kern2hw.hardware.operators import build_operation
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.rtl import Cell, Netlist, Nets

# Amaranth extends operands and results by their signedness, as Yosys does.
_OPERATORS: dict[str, Callable[..., Value]] = {
    **{f"${name}": getattr(operator, name) for name in "add sub mul neg xor eq ne lt le gt ge".split()},  # noqa: SIM905
    "$and": operator.and_,
    "$or": operator.or_,
    "$reduce_and": Value.all,
    "$reduce_or": Value.any,
    "$reduce_bool": Value.any,
    "$reduce_xor": Value.xor,
    "$logic_not": lambda a: ~a.any(),
    "$logic_and": lambda a, b: a.any() & b.any(),
    "$logic_or": lambda a, b: a.any() | b.any(),
}
_SHIFTS = {"$shl": Opcode.SHL, "$shr": Opcode.LSHR, "$sshr": Opcode.ASHR}


class NetlistBuilder:
    """Adds `netlist` to `m`, with its input ports driven by `inputs`. Other inputs are 0."""

    def __init__(self, m: Module, netlist: Netlist, inputs: Mapping[str, Value]) -> None:
        self._m, self._netlist = m, netlist
        self._drivers: dict[int, tuple[Signal, int]] = {}  # by net, a signal and the index of its bit
        for name, value in inputs.items():
            m.d.comb += self._create_signal(netlist.ports[name], name).eq(value)
        outputs = [
            self._create_signal(
                cell.output, cell.kind[1:], cell.get_integer("INIT") if cell.kind == "$dff" else 0
            )
            for cell in netlist.cells
        ]
        for cell, output in zip(netlist.cells, outputs, strict=True):
            if cell.kind == "$dff":
                m.d.sync += output.eq(self._get_value(cell.inputs["D"]))
            else:
                m.d.comb += output.eq(
                    self._build_memory(cell) if cell.kind == "$mem_v2" else self._build_logic(cell)
                )

    def get_port(self, name: str) -> Value:
        return self._get_value(self._netlist.ports[name])

    def _create_signal(self, nets: Nets, name: str, init: int = 0) -> Signal:
        """Only the module's own reset logic resets a register."""
        signal = Signal(len(nets), name=name, init=init, reset_less=True)
        self._drivers |= {net: (signal, index) for index, net in enumerate(nets) if net > 1}
        return signal

    def _get_value(self, nets: Nets) -> Value:
        def get_run_key(item: tuple[int, int]) -> tuple[int, int] | None:
            position, net = item
            driver = self._drivers.get(net)
            return (id(driver[0]), driver[1] - position) if driver else None

        parts: list[Value] = []
        for key, items in groupby(enumerate(nets), get_run_key):
            run = [net for _, net in items]
            if key:
                signal, start = self._drivers[run[0]]
                parts.append(signal[start : start + len(run)])
            else:
                parts.append(Const(sum((net == 1) << index for index, net in enumerate(run)), len(run)))
        return parts[0] if len(parts) == 1 else Cat(parts)

    def _build_logic(self, cell: Cell) -> Value:
        operands = {port: self._get_value(nets) for port, nets in cell.inputs.items()}
        if cell.kind == "$mux":
            return Mux(operands["S"], operands["B"], operands["A"])
        is_signed = bool(cell.get_integer("A_SIGNED"))
        if cell.kind in _OPERATORS:
            values = (operands[port] for port in sorted(operands))
            return _OPERATORS[cell.kind](*(value.as_signed() if is_signed else value for value in values))
        extended = Signal(max(len(operands["A"]), len(cell.output)))
        self._m.d.comb += extended.eq(operands["A"].as_signed() if is_signed else operands["A"])
        if cell.kind == "$not":
            return ~extended
        opcode = Opcode.LSHR if cell.kind == "$sshr" and not is_signed else _SHIFTS[cell.kind]
        return build_operation(self._m, Op(opcode, (), len(extended)), [extended, operands["B"]])

    def _build_memory(self, cell: Cell) -> Value:
        """Return the data of all read ports. They are asynchronous; synthesis merges the registers again."""
        m, width, depth = self._m, cell.get_integer("WIDTH"), cell.get_integer("SIZE")
        contents = cell.parameters["INIT"].zfill(width * depth)
        rows = [int(contents[end - width : end], 2) for end in range(width * depth, 0, -width)]
        m.submodules += (memory := Memory(shape=width, depth=depth, init=rows))
        address_bits = cell.get_integer("ABITS")

        def get_address(port: str, index: int) -> Value:
            nets = cell.inputs[port][index * address_bits : (index + 1) * address_bits]
            offset = cell.get_integer("OFFSET")
            return (self._get_value(nets) - offset)[:address_bits] if offset else self._get_value(nets)

        if enables := cell.inputs["WR_EN"]:
            granularity = max(
                size
                for size in range(1, width + 1)
                if not width % size and all(net == enables[k - k % size] for k, net in enumerate(enables))
            )
            writer, address = memory.write_port(granularity=granularity), get_address("WR_ADDR", 0)
            m.d.comb += [
                writer.addr.eq(address),
                writer.data.eq(self._get_value(cell.inputs["WR_DATA"])),
                writer.en.eq(Mux(address < depth, self._get_value(enables[::granularity]), 0)),
            ]
        readers = [memory.read_port(domain="comb") for _ in range(cell.get_integer("RD_PORTS"))]
        m.d.comb += [reader.addr.eq(get_address("RD_ADDR", index)) for index, reader in enumerate(readers)]
        return Cat(reader.data for reader in readers)
