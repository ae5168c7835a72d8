"""Lowers atomics on memory that only one kernel updates: on-chip arrays, and buffers in a cache."""

from collections.abc import Container, Sequence
from dataclasses import replace

from kern2hw.ir.attributes import AtomicOperation
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import VALUE_INDEX, Op
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.simplify import Pass

_EXTREMA = {  # the comparison, and whether the smaller value is kept
    AtomicOperation.SMIN: (Opcode.SLT, True),
    AtomicOperation.SMAX: (Opcode.SLT, False),
    AtomicOperation.UMIN: (Opcode.ULT, True),
    AtomicOperation.UMAX: (Opcode.ULT, False),
}


def emit_atomic_update(b: Builder, atomic: Op, args: Sequence[Op], old: Op) -> Op:
    """Return the value that `atomic`, with the operands `args`, leaves in a word that held `old`."""
    operation, value = atomic.access.atomic, args[VALUE_INDEX]
    assert operation
    if operation is AtomicOperation.CMPXCHG:
        return b.select(b.binary(Opcode.EQ, old, args[-1]), value, old)
    if operation in _EXTREMA:
        comparison, is_minimum = _EXTREMA[operation]
        is_less = b.binary(comparison, old, value)
        return b.select(is_less, old, value) if is_minimum else b.select(is_less, value, old)
    return value if operation is AtomicOperation.XCHG else b.binary(Opcode(operation), old, value)


class AtomicExpansion(Pass):
    """Expands the atomics on arrays, and on the buffers in `buffer_names`, which must not synchronize."""

    def __init__(self, buffer_names: Container[str] = ()) -> None:
        super().__init__()
        self.buffer_names = buffer_names

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op.opcode is not Opcode.ATOMIC or (
            op.target.is_buffer and op.target.name not in self.buffer_names
        ):
            return super().rewrite_op(op, args)
        b, access = (
            self.builder,
            replace(op.access, atomic=None, shared=True, volatile=not op.target.is_buffer),
        )
        old = b.emit_effect(Opcode.LOAD, args[:VALUE_INDEX], op.width, access)
        b.emit_effect(
            Opcode.STORE, [*args[:VALUE_INDEX], emit_atomic_update(b, op, args, old)], attribute=access
        )
        return old


def expand_local_atomics(kernel: Kernel) -> Kernel:
    """Expand each into a load and a store, marked `shared` so that they stay ordered across work-items.

    atomic_add(p, x)   ->   old = *p; *p = old + x;

    Before:
        kernel k(@a) checked
          @t = local {size=4}
          %x:32 = atomic @t[0], 1 {atomic=AtomicOperation.ADD}
          store @a[0], %x
    After:
        kernel k(@a) checked
          @t = local {size=4}
          %x:32 = load @t[0] {volatile=True, shared=True}
          %0:32 = add %x, 1
          store @t[0], %0 {volatile=True, shared=True}
          store @a[0], %x
    """
    return AtomicExpansion().run(kernel)
