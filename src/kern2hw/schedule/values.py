"""Traces values through wiring (slice, concat, sext), which is free and so is duplicated at each use."""

from collections.abc import Iterable

from kern2hw.ir.opcodes import CHANNEL, LEAVES, MEMORY, WIRING, Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.semantics import make_mask
from kern2hw.passes.scalar.demanded_bits import trace_wiring_bits
from kern2hw.schedule.blocks import Bits, Block


def has_variable_latency(op: Op) -> bool:
    """Return whether `op` is a loop, a channel or RTL call, or a global access."""
    is_call = op.opcode is Opcode.RTL_CALL or (op.opcode in CHANNEL and not op.is_inline_read)
    return op.opcode is Opcode.LOOP or is_call or (op.opcode in MEMORY and op.target.uses_lsus)


def is_ram_access(op: Op) -> bool:
    return op.opcode in MEMORY and not op.target.uses_lsus


def merge_bits(into: Bits, bits: Bits) -> Bits:
    for root, bit_mask in bits.items():
        into[root] = into.get(root, 0) | bit_mask
    return into


def count_bits(bits: Bits) -> int:
    return sum(bit_mask.bit_count() for bit_mask in bits.values())


def compute_known_bits(op: Op) -> tuple[int, int]:
    """Return (the mask of the constant bits of `op`, their values)."""
    if op.opcode is Opcode.CONST:
        return make_mask(op.width), op.value
    known = value = 0
    for part in reversed(op.operands) if op.opcode is Opcode.CONCAT else ():
        part_known, part_value = compute_known_bits(part)
        known, value = known << part.width | part_known, value << part.width | part_value
    return known, value


class WiringTracer:
    """Finds the computed values that drive operands through wiring, except leaves and `invariants`."""

    def __init__(self, invariants: Iterable[Op] = ()) -> None:
        self.invariants = set(invariants)
        self._values: dict[Op, Bits] = {}
        self._loops: dict[Op, Bits] = {}

    def add_invariants(self, values: Iterable[Op]) -> None:
        self.invariants.update(values)
        self._values.clear()
        self._loops.clear()

    def find_roots(self, *values: Op) -> Bits:
        roots: Bits = {}
        for value in values:
            if value not in self._values:
                self._values[value] = self._trace_value(value)
            merge_bits(roots, self._values[value])
        return roots

    def _trace_value(self, value: Op) -> Bits:
        roots: Bits = {}
        pending = [(value, make_mask(value.width))]
        while pending:
            op, bits = pending.pop()
            if op.opcode in WIRING:
                pending += trace_wiring_bits(op, bits)
            elif bits and op.opcode not in LEAVES and op not in self.invariants:
                roots[op] = roots.get(op, 0) | bits
        return roots

    def find_live_in(self, loop: Loop) -> Bits:
        """Return the values that `loop` reads and that are defined outside it."""
        if loop not in self._loops:
            contents = list(walk_ops(loop.body))
            loop_values = {
                *contents,
                *(phi for op in (loop, *contents) if isinstance(op, Loop) for phi in op.phis),
            }
            used = [
                v
                for op in contents
                if op.opcode not in WIRING and op.opcode is not Opcode.RESULT
                for v in get_all_operands(op)
            ]
            self._loops[loop] = {
                r: bits
                for r, bits in self.find_roots(*used, *loop.end_values).items()
                if r not in loop_values
            }
        return self._loops[loop]

    def find_reads(self, op: Op) -> Bits:
        if isinstance(op, Loop):
            return merge_bits(
                self.find_roots(*op.operands, *([op.trip_count] if op.trip_count else [])),
                self.find_live_in(op),
            )
        return {} if op.opcode is Opcode.RESULT else self.find_roots(*op.operands)


def count_recirculating_bits(block: Block) -> int:
    """Return the bits of state per invocation that recirculate in an interleaved loop."""
    assert block.loop
    return count_bits(block.invariant) + sum(value.width for value in (*block.loop.phis, block.tag))
