"""Points-to analysis: which objects the `object` part of a pointer may identify."""

from collections.abc import Iterable, Sequence

from kern2hw.ir.attributes import MemoryObject
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops


class PointsToAnalysis:
    """Maps a run-time object number to the objects that it may identify."""

    def __init__(self, body: Iterable[Op]) -> None:
        self.sources: dict[Op, Sequence[Op]] = {}
        self.escaped: dict[MemoryObject, None] = {}  # used as data, so any unknown number may identify them
        for op in walk_ops(body):
            data = get_all_operands(op)
            if isinstance(op, Loop):
                self.sources.update(zip(op.phis, zip(op.inits, op.next_values, strict=True), strict=True))
            elif op.opcode is Opcode.SELECT:
                self.sources[op] = op.operands[1:]
            elif op.opcode is Opcode.RESULT and (loop := op.source_loop):
                self.sources[op] = [loop.outputs[op.output_index]]
            elif op.opcode in MEMORY:
                data = data[2:]
            self.escaped.update((arg.memory_object, None) for arg in data if arg.opcode is Opcode.OBJECT)

    def _find_origins(self, number: Op) -> list[Op]:
        """Return the values that may reach `number` through selects and loops."""
        seen, pending = dict[Op, None](), [number]
        while pending:
            if (op := pending.pop()) not in seen:
                seen[op] = None
                pending += self.sources.get(op, ())
        return [op for op in seen if op not in self.sources]

    def __getitem__(self, number: Op) -> list[MemoryObject]:
        """Return every object whose number `number` may equal."""
        origins = [op for op in self._find_origins(number) if op.constant != 0]
        if all(op.opcode is Opcode.OBJECT for op in origins):
            return list(dict.fromkeys(op.memory_object for op in origins))
        return list(self.escaped)

    def find_pointees(self, number: Op, escaped: Iterable[MemoryObject] = ()) -> list[MemoryObject]:
        """Return the objects from which `number` derives. One from memory or an integer adds `escaped`."""
        pointees: list[MemoryObject] = []
        for op in self._find_origins(number):
            if op.opcode is Opcode.OBJECT:
                pointees.append(op.memory_object)
            elif op.opcode is not Opcode.CONST:
                pointees += escaped
        return sorted(pointees, key=lambda candidate: candidate.number)
