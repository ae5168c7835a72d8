"""A circular buffer in RAM, which delays a value by a fixed number of iterations."""

from dataclasses import replace

from kern2hw.errors import Location
from kern2hw.ir.attributes import Access, AddressForm, Ivdep, LoopInfo, MemoryHints, MemoryObject, Space
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import OFFSET_BITS, Loop, Op
from kern2hw.ir.semantics import ceil_power_of_two


class CircularBuffer:
    """Construct it before opening its loop. Inside the loop, call `read`, then `write`."""

    def __init__(
        self,
        b: Builder,
        name: str,
        width: int,
        length: int,
        location: Location,
        address_form: AddressForm,
        number: int = 0,
    ) -> None:
        self.b, self.width, self.length = b, width, length
        self.size = ceil_power_of_two(-(-width // 8))
        self.access = Access(Space.PRIVATE, self.size, address_form=address_form)
        hints = MemoryHints(storage="memory", private_copies=1)
        self.object = MemoryObject(
            name, Space.PRIVATE, self.size * length, number, self.size, location, hints=hints
        )
        b.emit_effect(Opcode.DECLARE, [b.true], attribute=self.object)

    def add_ivdep(self, info: LoopInfo) -> LoopInfo:
        """Return `info` with an ivdep that states the buffer's dependence distance, `length`."""
        return replace(info, ivdeps=(*info.ivdeps, Ivdep(self.object.location, (self.object,), self.length)))

    def emit_access(self, kind: Opcode, predicate: Op, position: Op, *data: Op) -> Op:
        b = self.b
        offset = b.binary(Opcode.MUL, b.resize(position, OFFSET_BITS), self.size)
        args = [predicate, *b.get_pointer(self.object)._replace(offset=offset), *data]
        return b.emit_effect(kind, args, 0 if data else 8 * self.size, self.access)

    def read(self, loop: Loop, initial_value: Op) -> Op:
        """Emit a read of the value written `length` writes ago, or of `initial_value` if there is none."""
        b = self.b
        self.position = b.phi(loop, b.const(0, (self.length - 1).bit_length()))
        self.full = b.phi(loop, b.false)
        return b.select(
            self.full,
            b.slice(self.emit_access(Opcode.LOAD, self.full, self.position), 0, self.width),
            initial_value,
        )

    def write(self, predicate: Op, value: Op) -> list[Op]:
        """Emit a write, and return the next values of the `position` and `full` phis that `read` added."""
        b, position = self.b, self.position
        self.emit_access(Opcode.STORE, predicate, position, b.resize(value, 8 * self.size))
        wraps = b.binary(Opcode.EQ, position, self.length - 1)
        next_position = b.select(wraps, b.const(0, position.width), b.binary(Opcode.ADD, position, 1))
        return [b.select(predicate, next_position, position), b.any_of(self.full, b.all_of(predicate, wraps))]
