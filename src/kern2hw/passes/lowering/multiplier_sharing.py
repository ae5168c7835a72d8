"""Time-multiplexes integer multiplications on shared DSP blocks."""

from collections.abc import Callable
from functools import cache

from kern2hw.ir.attributes import Extension
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Function, Op
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.arithmetic_lowering import DSP_BITS
from kern2hw.passes.scalar.simplify import Pass


@cache
def _make_multiplier_function(kind: Opcode) -> Function:
    operands = (Op(Opcode.PARAMETER, (), DSP_BITS), Op(Opcode.PARAMETER, (), DSP_BITS))
    product = Op(kind, operands, 2 * DSP_BITS)
    return Function(f"{'signed ' * (kind is Opcode.SMUL)}multiplier", list(operands), [product], product)


class _MultiplierSharing(Pass):
    def __init__(self, get_shared_operator: Callable[[Function], Extension]) -> None:
        super().__init__()
        self.get_shared_operator = get_shared_operator

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if op.opcode not in (Opcode.UMUL, Opcode.SMUL):
            return super().rewrite_op(op, args)
        operands = [b.resize(arg, DSP_BITS, signed=op.opcode is Opcode.SMUL) for arg in args]
        return b.slice(
            b.emit_pure(
                Opcode.SHARED,
                operands,
                2 * DSP_BITS,
                self.get_shared_operator(_make_multiplier_function(op.opcode)),
            ),
            0,
            op.width,
        )


def share_multipliers(kernel: Kernel, get_shared_operator: Callable[[Function], Extension]) -> Kernel:
    """Replace multiplications by `shared` operations. They must already be split into DSP-sized tiles.

    Before:
        kernel k(@a, %x:16, %y:16) lowered
          %p:32 = umul %x, %y
          store @a[0], %p
    After:
        kernel k(@a, %x:16, %y:16) lowered
          %0:18 = concat %x, 0:2
          %1:18 = concat %y, 0:2
          %2:36 = shared %0, %1 {<SharedOperator>}
          %p:32 = slice %2 {0}
          store @a[0], %p
    """
    return _MultiplierSharing(get_shared_operator).run(kernel)
