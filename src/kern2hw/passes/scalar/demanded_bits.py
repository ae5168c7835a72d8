"""Demanded bits analysis, and elimination of the bits that are never read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kern2hw.analysis.range_analysis import Range, count_trailing_zeros
from kern2hw.ir.attributes import MemoryObject
from kern2hw.ir.opcodes import EFFECTS, Opcode
from kern2hw.ir.ops import VALUE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import make_mask
from kern2hw.passes.scalar.bitwidth_reduction import LoopNarrowingPass, NarrowingBuilder

_TRUNCATABLE = (Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.UMUL, Opcode.SMUL, Opcode.SHL)
_BITWISE = (Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.NOT, Opcode.SELECT)


def trace_wiring_bits(op: Op, bits: int) -> Iterator[tuple[Op, int]]:
    """Yield the (operand, bit mask) pairs that drive `bits` of a slice, concat or sext."""
    if op.opcode is Opcode.SLICE:
        yield op.operands[0], bits << op.low_bit
    elif op.opcode is Opcode.SEXT:
        width = op.operands[0].width
        yield op.operands[0], bits & make_mask(width) | bool(bits >> width) << width - 1
    else:
        for part in op.operands:
            yield part, bits & make_mask(part.width)
            bits >>= part.width


def _propagate_demand(op: Op, bits: int) -> Iterator[tuple[Op, int]]:
    if op.opcode in (Opcode.SLICE, Opcode.SEXT, Opcode.CONCAT):
        yield from trace_wiring_bits(op, bits)
        return
    for position, arg in enumerate(op.operands):
        if (op.opcode, position) in ((Opcode.SELECT, 0), (Opcode.SHL, 1)):
            yield arg, make_mask(arg.width)
        elif op.opcode in _BITWISE:
            yield (
                arg,
                bits & op.operands[1].value
                if op.opcode is Opcode.AND and op.operands[1].opcode is Opcode.CONST
                else bits,
            )
        else:
            yield (
                arg,
                make_mask(min(bits.bit_length(), arg.width) if op.opcode in _TRUNCATABLE else arg.width),
            )


def _is_on_chip(op: Op) -> bool:
    return op.opcode in (Opcode.LOAD, Opcode.STORE) and not op.target.is_buffer


class _DemandedBitsAnalysis:
    """`bits[value]` is the mask of a value's demanded bits; `words[object]` is a RAM's demanded width."""

    def __init__(self, body: Sequence[Op]) -> None:
        self.bits: dict[Op, int] = defaultdict(int)
        self.words: dict[MemoryObject, int] = defaultdict(int)
        self.outputs: dict[tuple[Op, int], int] = defaultdict(int)
        all_ops = list(walk_ops(body))
        stores: dict[MemoryObject, list[Op]] = defaultdict(list)
        carried: dict[Op, tuple[Op, Op]] = {}
        pending: list[tuple[Op, int]] = []
        for op in all_ops:
            if isinstance(op, Loop):
                carried.update(zip(op.phis, zip(op.inits, op.next_values, strict=True), strict=True))
                pending += [
                    (value, make_mask(value.width))
                    for value in (op.predicate, op.trip_count or op.continue_condition)
                ]
            elif op.opcode in EFFECTS:
                pending += [
                    (arg, make_mask(arg.width))
                    for arg in op.operands[: VALUE_INDEX if _is_on_chip(op) else None]
                ]
                if op.opcode is Opcode.STORE and _is_on_chip(op):
                    stores[op.target].append(op)
        self.constants: dict[MemoryObject, int | None] = {}  # the only value ever stored, or None
        for target in (op.target for op in all_ops if _is_on_chip(op)):
            if target not in self.constants and target.data is None:
                values = {store.stored_value.constant for store in stores[target]} or {0}
                self.constants[target] = values.pop() if len(values) == 1 else None
        while pending:
            op, bits = pending.pop()
            if not bits & ~self.bits[op]:
                continue
            bits = self.bits[op] = self.bits[op] | bits
            if op in carried:
                pending += [(value, bits) for value in carried[op]]
            elif op.opcode is Opcode.RESULT and (loop := op.source_loop):
                self.outputs[loop, op.output_index] = bits
                pending.append((loop.outputs[op.output_index], bits))
            elif _is_on_chip(op):
                target = op.target
                self.words[target] = max(self.words[target], bits.bit_length())
                pending += [(store.stored_value, make_mask(self.words[target])) for store in stores[target]]
            elif op.opcode not in EFFECTS:
                pending += _propagate_demand(op, bits)


class _DeadBitElimination(LoopNarrowingPass):
    def __init__(self, kernel: Kernel, multipliers: bool) -> None:
        super().__init__(NarrowingBuilder(multipliers=multipliers))
        self.demand = _DemandedBitsAnalysis(kernel.body)

    def get_required_range(self, value: Op) -> Range:
        return Range(0, self.demand.bits[value])

    def get_required_output_range(self, loop: Loop, index: int) -> Range:
        return Range(0, self.demand.outputs[loop, index])

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b, bits = self.builder, self.demand.bits[op]
        if _is_on_chip(op):
            word = self.demand.words[op.target]
            constant = self.demand.constants.get(op.target)
            if constant is not None or not word or (op.opcode is Opcode.LOAD and not bits):
                return b.const(constant or 0, op.width)
            if op.opcode is Opcode.STORE:
                return b.emit_effect(
                    Opcode.STORE,
                    [*args[:VALUE_INDEX], b.slice(args[VALUE_INDEX], 0, word)],
                    attribute=op.access,
                )
            return b.resize(b.emit_effect(Opcode.LOAD, args, word, op.access), op.width)
        if op.opcode in EFFECTS:
            return super().rewrite_op(op, args)
        if not bits:
            return b.const(0, op.width)
        high, low = bits.bit_length(), count_trailing_zeros(bits, 0) * (op.opcode in _BITWISE)
        if op.opcode not in (*_TRUNCATABLE, *_BITWISE) or high - low == op.width:
            return super().rewrite_op(op, args)
        full_width_index = {Opcode.SELECT: 0, Opcode.SHL: 1}.get(op.opcode)
        args = [
            a if k == full_width_index else b.slice(a, low, min(high, a.width) - low)
            for k, a in enumerate(args)
        ]
        return b.resize(b.concat(b.const(0, low), b.emit_pure(op.opcode, args, high - low)), op.width)


def eliminate_dead_bits(kernel: Kernel, *, multipliers: bool = True) -> Kernel:
    """Remove dead bits. With `multipliers`, also map products to DSP blocks, since their widths are final.

    (short) (a * b)   ->   (short) a * (short) b, one 16-bit product

    Before:
        kernel k(@a, %x:32, %y:32) lowered
          %s:32 = add %x, %y
          %low:8 = slice %s {0}
          store @a[0], %low
    After:
        kernel k(@a, %x:32, %y:32) lowered
          %0:8 = slice %x {0}
          %1:8 = slice %y {0}
          %low:8 = add %0, %1
          store @a[0], %low
    """
    return _DeadBitElimination(kernel, multipliers).run(kernel)
