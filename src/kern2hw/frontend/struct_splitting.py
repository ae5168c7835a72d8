"""Splits a private struct that contains arrays into one memory object for each member.

An array member can then be a RAM, and the other members registers. A struct stays whole if the program uses
its layout in a way that is not known at compile time, as a loop over its bytes does.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from math import gcd

from kern2hw.analysis.points_to import PointsToAnalysis
from kern2hw.frontend.objects import ObjectTable
from kern2hw.frontend.tree import Variable
from kern2hw.frontend.types import CHAR, ArrayType, StructType, Type
from kern2hw.frontend.values import Value
from kern2hw.ir.attributes import MemoryHints, MemoryObject, Space
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import OFFSET_BITS, PREDICATE_INDEX, VALUE_INDEX, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter
from kern2hw.ir.traits import get_access_bytes

type _Members = dict[int, MemoryObject]  # by byte offset, ascending and with no gaps


def _iter_members(ctype: Type, name: str, offset: int = 0) -> Iterator[tuple[int, str, Type]]:
    """Yield the offset, name and type of each member, nested ones and padding included."""
    if not isinstance(ctype, StructType) or ctype.is_union:
        yield offset, name, ctype
        return
    ends = [*(member.offset for member in ctype.fields[1:]), ctype.size]
    for member, end in zip(ctype.fields, ends, strict=False):
        start = offset + member.offset
        yield from _iter_members(member.type, f"{name}.{member.name}" if member.name else name, start)
        if padding_bytes := end - member.offset - member.type.size:
            yield start + member.type.size, "", ArrayType(CHAR, padding_bytes)


class StructSplitter:
    """Splits the struct variables of one kernel, except those in `excluded`."""

    def __init__(self, objects: ObjectTable) -> None:
        self.objects = objects
        self.excluded: Container[Variable] = ()
        self.members: dict[MemoryObject, _Members] = {}
        self._owners: dict[MemoryObject, tuple[MemoryObject, int]] = {}  # an array's struct and its offset
        self._unsplittable: set[MemoryObject] = set()

    def add_variable(self, variable: Variable, whole: MemoryObject) -> None:
        """Create the objects for the members of `variable`, if it qualifies."""
        if variable in self.excluded or variable.qualifiers.const or variable.hints != MemoryHints():
            return
        layout = list(_iter_members(variable.type, variable.name))
        has_array = any(name and isinstance(ctype, ArrayType) for _, name, ctype in layout)
        if len(layout) < 2 or not has_array or not all(ctype.size for *_, ctype in layout):
            return
        members = self.members[whole] = {}
        for offset, name, ctype in layout:
            member = Variable(name or variable.name, ctype, variable.qualifiers, variable.loc)
            element_size = None if name else ctype.size
            members[offset] = self.objects.create_object(member, Space.PRIVATE, ctype.size, element_size)
            if name and isinstance(ctype, ArrayType):
                self._owners[members[offset]] = whole, offset

    def resolve_member(self, b: Builder, pointer: Value, struct_type: Type, member_type: Type) -> Value:
        """Return the address of a member, given as `pointer` into its struct. An array has its own object."""
        if pointer[0].opcode is not Opcode.OBJECT:
            return pointer
        target, offset = pointer[0].memory_object, pointer[1].constant
        if target in self._owners and self.objects.variables[self._owners[target][0]].type is struct_type:
            self._unsplittable.add(self._owners[target][0])  # a member's address was cast to its struct's
        member = None if offset is None else self.members.get(target, {}).get(offset)
        if member in self._owners and self.objects.variables[member].type == member_type:
            return b.get_pointer(member)
        return pointer

    def check_operands(self, operands: Iterable[Value]) -> None:
        """Keep a struct whole if `operands` compare or subtract the addresses of two of its members."""
        if self._owners:
            targets = {v[0].memory_object for v in operands if v and v[0].opcode is Opcode.OBJECT}
            structs = [self._owners.get(target, (target, 0))[0] for target in targets]
            self._unsplittable.update(struct for struct in structs if structs.count(struct) > 1)

    def find_unsplittable_variables(self, kernel: Kernel) -> set[Variable]:
        """Return the split variables for which `kernel` must be lowered again, with them `excluded`."""
        if not self.members:
            return set()
        points_to = PointsToAnalysis(kernel.body)
        structs = self.members.keys() & {*self._unsplittable, *points_to.escaped}
        for op in (op for op in walk_ops(kernel.body) if op.opcode in MEMORY):
            offset = op.byte_offset.constant if op.offset_overflow.constant == 0 else None
            for target in points_to[op.object_operand]:
                is_in_bounds = offset is not None and offset + get_access_bytes(op) <= target.size
                if target in self.members and (not is_in_bounds or op.byte_offset.value % op.access.align):
                    structs.add(target)
                elif target in self._owners and op.known_target:
                    struct, start = self._owners[target]
                    if start % op.access.align or (offset is not None and not is_in_bounds):
                        structs.add(struct)
        return {self.objects.variables[struct] for struct in structs}

    def rewrite_kernel(self, kernel: Kernel, builder: Builder) -> Kernel:
        """Replace the accesses to whole structs, all at constant offsets, by accesses to their members."""
        return _AccessRedirection(builder, self.members).run(kernel) if self.members else kernel


class _AccessRedirection(Rewriter):
    def __init__(self, builder: Builder, members: dict[MemoryObject, _Members]) -> None:
        super().__init__(builder)
        self.members = members

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if op.opcode is Opcode.DECLARE and op.memory_object in self.members:
            for member in self.members[op.memory_object].values():
                b.emit_effect(Opcode.DECLARE, args, attribute=member)
            return op
        if op.opcode not in MEMORY or op.known_target not in self.members:
            return super().rewrite_op(op, args)
        start, pieces = op.byte_offset.value, []
        for offset, member in self.members[op.target].items():
            low, high = max(start, offset), min(start + get_access_bytes(op), offset + member.size)
            if low >= high:
                continue
            pointer = b.get_pointer(member)._replace(offset=b.const(low - offset, OFFSET_BITS))
            operands, width = [args[PREDICATE_INDEX], *pointer], 8 * (high - low)
            access = replace(op.access, align=gcd(op.access.align, low - offset))
            if op.opcode is Opcode.LOAD:
                pieces.append(b.emit_effect(Opcode.LOAD, operands, width, access))
            else:
                piece = b.slice(args[VALUE_INDEX], 8 * (low - start), width)
                b.emit_effect(Opcode.STORE, [*operands, piece], 0, access)
        return b.concat(*pieces) if pieces else op
