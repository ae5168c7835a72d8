"""Pointer resolution: turns accesses through run-time pointers into accesses to fixed objects."""

from dataclasses import replace

from kern2hw.analysis.points_to import PointsToAnalysis
from kern2hw.ir.attributes import FaultKind, FaultSite, LaunchField, LaunchFieldName, Space
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import OBJECT_BITS, Op
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.simplify import Pass

FAULT_ACTIONS = {Opcode.LOAD: "read", Opcode.STORE: "write", Opcode.ATOMIC: "atomic update"}


class _PointerResolution(Pass):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.points_to = PointsToAnalysis(kernel.body)

    def rewrite_leaf(self, op: Op) -> Op:
        return (
            self.builder.const(op.memory_object.number, op.width)
            if op.opcode is Opcode.OBJECT
            else super().rewrite_leaf(op)
        )

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if op.opcode is Opcode.IDENTITY:
            result = b.const(0, op.width)
            for target in self.points_to[op.operands[0]]:
                token = b.const(target.number << 1 | 1, op.width)  # odd, unlike a buffer's address
                if target.is_buffer:
                    token = b.get_leaf(
                        Opcode.LAUNCH, op.width, LaunchField(LaunchFieldName.BASE, target.argument or 0)
                    )
                result = b.select(b.binary(Opcode.EQ, args[0], target.number), token, result)
            return result
        if op.opcode not in MEMORY:
            return super().rewrite_op(op, args)

        predicate, number, *other_operands = args
        targets = self.points_to[op.object_operand]
        if op.opcode is not Opcode.LOAD:
            targets = [target for target in targets if target.space is not Space.CONSTANT]
        result, hits = b.const(0, op.width), []
        for index, target in enumerate(targets):
            hits.append(b.binary(Opcode.EQ, number, target.number))
            pointer = b.get_leaf(Opcode.OBJECT, OBJECT_BITS, target)
            access = replace(op.access, space=target.space)
            value = b.emit_effect(
                op.opcode, [b.all_of(predicate, hits[-1]), pointer, *other_operands], op.width, access
            )
            result = b.select(hits[-1], value, result) if index and op.width else value
        site = FaultSite(FaultKind.BOUNDS, b.loc, FAULT_ACTIONS[op.opcode], "a null or invalid pointer")
        b.emit_effect(Opcode.FAULT, [b.all_of(predicate, b.invert(b.any_of(*hits)))], attribute=site)
        return result


def resolve_pointers(kernel: Kernel) -> Kernel:
    """Resolve pointers. Afterwards every access has an `object` leaf, and no other operation has one.

    p = c ? a : b; x = p[i];   ->   x = c ? a[i] : b[i];

    Before:
        kernel k(@a, @b, %x:32)
          %c:1 = eq %x, 0
          %p:16 = select %c, @a, @b
          store %p[0], 7
    After:
        kernel k(@a, @b, %x:32)
          %c:1 = eq %x, 0
          %0:1 = not %c
          store @b[0], 7 if %0
          store @a[0], 7 if %c
    """
    return _PointerResolution(kernel).run(kernel)
