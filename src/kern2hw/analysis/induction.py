"""Induction variables: phis that change by the same amount in every iteration, modulo 2**width."""

from collections.abc import Container
from typing import NamedTuple

from kern2hw.ir.opcodes import EFFECTS, WIRING, Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.semantics import make_mask, to_signed


class Increment(NamedTuple):
    """`constant + sum(sign * value)` over the loop-invariant `(value, sign)` pairs in `terms`."""

    constant: int
    terms: tuple[tuple[Op, int], ...] = ()


class InductionVariable(NamedTuple):
    """In iteration `k`, counted from 0, `phi` is `init + k * step` modulo 2**phi.width."""

    phi: Op
    init: Op
    step: Increment


def find_variant_values(loop: Loop) -> set[Op]:
    """Return the phis and body operations of `loop` that may differ between its iterations."""
    variant = set(loop.phis)
    for op in loop.body:
        if op.opcode in EFFECTS or not variant.isdisjoint(op.operands):
            variant.add(op)
    return variant


def find_increment(phi: Op, value: Op, variant: Container[Op] | None = None) -> Increment | None:
    """Return `value - phi` in the narrower of their widths, or None if it is not invariant.

    Values outside `variant` are invariant. Without `variant`, only constants are.
    """

    def is_invariant(op: Op) -> bool:
        return op.opcode is Opcode.CONST or (variant is not None and op not in variant)

    width, constant, terms = min(phi.width, value.width), 0, []
    while value is not phi:
        if value.width < width:
            return None
        if value.opcode in WIRING and not (value.opcode is Opcode.SLICE and value.low_bit):
            value = value.operands[0]  # C computes with a narrow counter as an int, then truncates
            continue
        if value.opcode is not Opcode.ADD and value.opcode is not Opcode.SUB:
            return None
        sign = 1 if value.opcode is Opcode.ADD else -1
        value, addend = value.operands
        if sign > 0 and is_invariant(value):
            value, addend = addend, value
        if addend.opcode is Opcode.CONST:
            constant += sign * addend.value
        elif is_invariant(addend):
            terms.append((addend, sign))
        else:
            return None
    return Increment(to_signed(constant & make_mask(width), width), tuple(terms)) if width else None


def get_constant_step(phi: Op, next_value: Op) -> int | None:
    """Return the signed constant `step` if `next_value`, as wide as `phi`, is `phi + step`, else None."""
    step = find_increment(phi, next_value)
    return None if step is None else step.constant


def find_induction_variables(loop: Loop, variant: Container[Op] | None = None) -> dict[Op, InductionVariable]:
    """Return the induction variables of `loop` by phi. `variant` defaults to `find_variant_values(loop)`."""
    variant = find_variant_values(loop) if variant is None else variant
    return {
        phi: InductionVariable(phi, init, step)
        for phi, init, next_value in zip(loop.phis, loop.inits, loop.next_values, strict=True)
        if (step := find_increment(phi, next_value, variant)) is not None
    }
