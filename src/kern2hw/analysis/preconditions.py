"""Conditions on a launch under which an analysis result holds, and the code that evaluates them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kern2hw.analysis.polynomial import Polynomial, Symbol
from kern2hw.analysis.range_analysis import Range
from kern2hw.ir.attributes import LaunchField, LaunchFieldName, MemoryObject
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.program import BUFFER_ALIGNMENT
from kern2hw.ir.rewrite import Rewriter


@dataclass(frozen=True)
class NonNegative:
    """`polynomial >= 0` in unbounded integers. All of its symbols are of kind `LAUNCH`."""

    polynomial: Polynomial

    def __str__(self) -> str:
        return f"{self.polynomial} >= 0"


@dataclass(frozen=True)
class DistinctBuffers:
    """Two buffer arguments are not the same storage."""

    first: MemoryObject
    second: MemoryObject

    def __str__(self) -> str:
        return f"'{self.first.name}' and '{self.second.name}' are distinct"


type Precondition = NonNegative | DistinctBuffers
type Preconditions = tuple[Precondition, ...]


def merge_preconditions(*groups: Iterable[Precondition]) -> Preconditions:
    """Return the conjunction of `groups`. Of those that differ by a constant, the strongest is kept."""
    merged: dict[object, Precondition] = {}
    for group in groups:
        for condition in group:
            if isinstance(condition, DistinctBuffers):
                merged[frozenset((condition.first, condition.second))] = condition
                continue
            constant = condition.polynomial.constant_term
            previous = merged.setdefault(key := condition.polynomial - constant, condition)
            if isinstance(previous, NonNegative) and constant < previous.polynomial.constant_term:
                merged[key] = condition
    return tuple(merged.values())


def emit_launch_symbol(b: Builder, symbol: Symbol) -> Op:
    """Recompute the value of a `LAUNCH` symbol from launch fields, wherever `b` is."""
    assert symbol.op, symbol
    rewriter, pending = Rewriter(b), [symbol.op]
    while pending:
        op = pending[-1]
        if missing := [arg for arg in op.operands if arg.operands and arg not in rewriter.values]:
            pending += missing
        else:
            rewriter.copy_body([pending.pop()] * bool(op.operands))
    return rewriter[symbol.op]


def emit_polynomial(
    b: Builder, polynomial: Polynomial, emit_symbol: Callable[[Builder, Symbol], Op] = emit_launch_symbol
) -> Op:
    """Emit `polynomial` as a signed value that is wide enough never to overflow."""
    low, high = polynomial.compute_bounds()
    width = Range(min(low, -1), high).bits
    total = b.const(polynomial.constant_term, width)
    for monomial, coefficient in polynomial.terms.items():
        if monomial:
            factors = [b.resize(emit_symbol(b, symbol), width, signed=symbol.low < 0) for symbol in monomial]
            term = b.binary(Opcode.MUL, b.emit_tree(Opcode.MUL, factors), abs(coefficient))
            total = b.binary(Opcode.ADD if coefficient > 0 else Opcode.SUB, total, term)
    return total


def _get_base(b: Builder, buffer: MemoryObject, address_bits: int) -> Op:
    assert buffer.argument is not None, buffer
    base, low = (
        b.get_leaf(Opcode.LAUNCH, 32, LaunchField(LaunchFieldName.BASE, buffer.argument)),
        BUFFER_ALIGNMENT.bit_length() - 1,
    )
    return b.slice(base, low, address_bits - low)


def emit_preconditions(b: Builder, preconditions: Iterable[Precondition], address_bits: int = 32) -> Op:
    """Emit one bit that says whether all `preconditions` hold. It reads only leaves, so it fits anywhere."""
    conditions = []
    for condition in preconditions:
        if isinstance(condition, NonNegative):
            fails = b.binary(Opcode.SLT, emit_polynomial(b, condition.polynomial), 0)
        else:
            fails = b.binary(
                Opcode.EQ, *(_get_base(b, x, address_bits) for x in (condition.first, condition.second))
            )
        conditions.append(b.invert(fails))
    return b.all_of(*conditions)
