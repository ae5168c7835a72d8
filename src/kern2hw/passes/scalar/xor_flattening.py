"""Flattens long chains of XORs and shifts on a recurrence, as in a CRC or an LFSR."""

from collections.abc import Sequence

from kern2hw.ir.opcodes import WIRING, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.bitwidth_reduction import NarrowingBuilder
from kern2hw.passes.scalar.simplify import Pass

_MIN_XOR_DEPTH = 8  # gates in series; shorter chains already fit in one stage
_MAX_INPUT_BITS = 256


class _Gf2Analysis:
    """Maps each bit of a value to the mask of input bits whose XOR it is. Mask bit 0 is the constant 1."""

    def __init__(self, body: Sequence[Op], root: Op) -> None:
        self.inputs: list[tuple[Op, int]] = []  # (input, mask position of its bit 0)
        self.size = 1
        self.bits: dict[Op, list[int]] = {}
        cone = {root}
        for op in reversed(body):
            cone.update(op.operands if op in cone and _is_linear(op) else ())
        for op in body:
            if op in cone and _is_linear(op):
                self.bits[op] = self._apply_op(op, [self[arg] for arg in op.operands])

    def __getitem__(self, op: Op) -> list[int]:
        if op.opcode is Opcode.CONST:
            return [op.value >> k & 1 for k in range(op.width)]
        if op not in self.bits:
            self.inputs.append((op, self.size))
            self.bits[op] = [1 << self.size + k for k in range(op.width)]
            self.size += op.width
        return self.bits[op]

    @staticmethod
    def _apply_op(op: Op, args: list[list[int]]) -> list[int]:
        a, b = args[0], args[-1]
        match op.opcode:
            case Opcode.SLICE:
                return a[op.low_bit : op.low_bit + op.width]
            case Opcode.CONCAT:
                return [bit for part in args for bit in part]
            case Opcode.SEXT:
                return a + a[-1:] * (op.width - len(a))
            case Opcode.NOT:
                return [bit ^ 1 for bit in a]
            case Opcode.XOR:
                return [x ^ y for x, y in zip(a, b, strict=True)]
            case Opcode.AND:
                return [x * y for x, y in zip(a, b, strict=True)]
        return [a[0] * (x ^ y) ^ y for x, y in zip(args[1], b, strict=True)]


def _is_linear(op: Op) -> bool:
    constants = sum(arg.opcode is Opcode.CONST for arg in op.operands)
    return (
        op.opcode in WIRING
        or op.opcode in (Opcode.XOR, Opcode.NOT)
        or (op.opcode, constants) in ((Opcode.AND, 1), (Opcode.SELECT, 2))
    )


def _find_deep_xor_chains(loop: Loop) -> list[Op]:
    """Return the next values of `loop` that end a chain of at least `_MIN_XOR_DEPTH` XORs."""
    depth: dict[Op, int] = {}
    for op in filter(_is_linear, loop.body):
        depth[op] = (op.opcode is Opcode.XOR) + max(depth.get(arg, 0) for arg in op.operands)
    return [value for value in dict.fromkeys(loop.next_values) if depth.get(value, 0) >= _MIN_XOR_DEPTH]


class _XorFlattening(Pass):
    def close_loop_copy(
        self, loop: Loop, new: Loop, next_values: Sequence[Op], extra_next_values: Sequence[Op] = ()
    ) -> list[Op]:
        b = self.builder
        for next_value in _find_deep_xor_chains(loop):
            analysis = _Gf2Analysis(loop.body, next_value)
            rows, parts = analysis[next_value], []
            # Loop-carried inputs are flattened separately, because only they limit the II.
            for carried in (False, True):
                sources = [
                    (op, bit_offset)
                    for op, bit_offset in analysis.inputs
                    if (op in loop.phis) == carried
                    and any(row >> bit_offset & (1 << op.width) - 1 for row in rows)
                ]
                if sum(op.width for op, _ in sources) > _MAX_INPUT_BITS:
                    break
                masks = tuple(_pack_mask(row, sources) for row in rows)
                if sources:
                    parts.append(
                        b.emit_pure(
                            Opcode.PARITY, [b.concat(*(self[op] for op, _ in sources))], len(rows), masks
                        )
                    )
            else:
                constant = b.const(sum((row & 1) << k for k, row in enumerate(rows)), len(rows))
                self.values[next_value] = b.emit_tree(
                    Opcode.XOR,
                    [b.binary(Opcode.XOR, parts[0], constant), *parts[1:]] if parts else [constant],
                )
        return super().close_loop_copy(loop, new, next_values, extra_next_values)


def _pack_mask(row: int, sources: Sequence[tuple[Op, int]]) -> int:
    packed = 0
    for op, bit_offset in reversed(sources):
        packed = packed << op.width | row >> bit_offset & (1 << op.width) - 1
    return packed


def flatten_xor_chains(kernel: Kernel) -> Kernel:
    """Compute each bit of a next value as one XOR of input bits, a few LUTs deep for any chain length.

    Before:
        kernel k(@a, %x:8, %y:8) lowered
          loop (%s:8 = 1) count 4
            store @a[0], %s
            %a:8 = xor %s, %x
            %b:8 = xor %a, %s
            %c:8 = xor %b, %a
            %d:8 = xor %c, %b
            %e:8 = xor %d, %c
            %f:8 = xor %e, %d
            %g:8 = xor %f, %e
            %h:8 = xor %g, %y
          end next (%h)
    After:
        kernel k(@a, %x:8, %y:8) lowered
          loop (%s:8 = 1) count 4
            store @a[0], %s
            %0:16 = concat %x, %y
            %1:8 = parity %0 {[257, 514, 1028, 2056, 4112, 8224, 16448, 32896]}
            %2:8 = parity %s {[1, 2, 4, 8, 16, 32, 64, 128]}
            %3:8 = xor %1, %2
          end next (%3)
    """
    if not any(_find_deep_xor_chains(op) for op in walk_ops(kernel.body) if isinstance(op, Loop)):
        return kernel
    return _XorFlattening(NarrowingBuilder(multipliers=True)).run(kernel)
