"""Bounds checks in hardware."""

from dataclasses import replace

from kern2hw.analysis.range_analysis import count_trailing_zeros
from kern2hw.ir.attributes import (
    AddressForm,
    FaultKind,
    FaultSite,
    LaunchField,
    LaunchFieldName,
    MemoryObject,
)
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, OBJECT_INDEX, OVERFLOW_INDEX, PREDICATE_INDEX, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import Context
from kern2hw.passes.memory.pointer_resolution import FAULT_ACTIONS
from kern2hw.passes.scalar.simplify import Pass, Simplifier


def emit_in_bounds(
    b: Simplifier, context: Context, target: MemoryObject, offset: Op, size: int, align: int
) -> Op:
    """Emit the condition that `size` bytes at `offset`, assumed a multiple of `align`, are in `target`."""
    extent = b.const(target.size, offset.width)
    if target.argument is not None:
        bits = context.address_bits + 1 if target.is_buffer else target.size.bit_length()
        extent = b.resize(
            b.get_leaf(Opcode.LAUNCH, bits, LaunchField(LaunchFieldName.SIZE, target.argument)), offset.width
        )
    shift = min(count_trailing_zeros(size, 0), align.bit_length() - 1)
    index, limit = b.binary(Opcode.LSHR, offset, shift), b.binary(Opcode.LSHR, extent, shift)
    if extra_units := (size >> shift) - 1:
        limit = b.select(
            b.binary(Opcode.ULT, limit, extra_units),
            b.const(0, limit.width),
            b.binary(Opcode.SUB, limit, extra_units),
        )
    return b.binary(Opcode.ULT, index, limit)


class _BoundsCheckInsertion(Pass):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if op.opcode in MEMORY:
            predicate, target, offset, offset_overflow = (
                args[PREDICATE_INDEX],
                args[OBJECT_INDEX].memory_object,
                args[ADDRESS_INDEX],
                args[OVERFLOW_INDEX],
            )
            args[OVERFLOW_INDEX] = b.false
            if self.context.options.bounds_checks and not op.access.in_bounds:
                aligned = b.binary(Opcode.EQ, b.binary(Opcode.AND, offset, op.access.align - 1), 0)
                in_bounds = emit_in_bounds(
                    b, self.context, target, offset, get_access_bytes(op), op.access.align
                )
                valid = b.all_of(in_bounds, aligned, b.invert(offset_overflow))
                site = FaultSite(FaultKind.BOUNDS, b.loc, FAULT_ACTIONS[op.opcode], target.name)
                b.emit_effect(Opcode.FAULT, [b.all_of(predicate, b.invert(valid))], attribute=site)
                # Invalid loads are harmless. Address lowering suppresses the slow DRAM ones after coalescing.
                if op.opcode is not Opcode.LOAD or valid is b.false:
                    args[PREDICATE_INDEX] = b.all_of(predicate, valid)
            return b.emit_effect(
                op.opcode, args, op.width, replace(op.access, address_form=AddressForm.CHECKED_OFFSET)
            )
        return super().rewrite_op(op, args)


def insert_bounds_checks(kernel: Kernel, context: Context) -> Kernel:
    """Add a fault for each access that may be out of bounds. Range analysis later removes redundant checks.

    a[i] = x;   ->   if (i >= size of a) fault; else a[i] = x;

    Before:
        kernel k(%i:64)
          @t = local {size=16}
          store @t[%i], 7:8
    After:
        kernel k(%i:64) checked
          @t = local {size=16}
          %0:1 = ult %i, 16
          %1:1 = not %0
          fault if %1 {FaultSite(kind=FaultKind.BOUNDS, action='write', subject='t')}
          store @t[%i], 7:8 if %0
    """
    return _BoundsCheckInsertion(context).run(kernel)
