"""Bounds checks for a whole row of work-items at once, so that unchecked code needs no masks."""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

from kern2hw.analysis.affine import BITS, AffineAnalysis, wrap_constant
from kern2hw.analysis.dataflow import is_effect
from kern2hw.emulator.assembler import Value
from kern2hw.emulator.effects import KernelEmitter
from kern2hw.emulator.plan import get_access_size
from kern2hw.ir.attributes import IdKind, WorkItemId
from kern2hw.ir.opcodes import LEAVES, Opcode
from kern2hw.ir.ops import Loop, Op

_MAX_VERSIONED_OPS = 200  # in a phase that is emitted twice
_MAX_EXPRESSION_DEPTH = 8


class StridedAccess(NamedTuple):
    """Work-item x of the row accesses the byte `first + stride * x`."""

    first: Value
    stride: int


def _is_x_id(op: Op) -> bool:
    return op.opcode is Opcode.WORK_ITEM and op.work_item_id in (
        WorkItemId(IdKind.LOCAL, 0),
        WorkItemId(IdKind.GLOBAL, 0),
    )


class RowBoundsChecker:
    """`varying` holds the values that differ among a group's work-items."""

    def __init__(self, body: KernelEmitter, varying: set[Op]) -> None:
        self.body, self.varying, self.affine_analysis = body, varying, AffineAnalysis()

    def _is_row_uniform(self, op: Op, depth: int = 0) -> bool:
        """Return whether `op` is uniform along a row, and can be computed before the row's loop."""
        if op not in self.varying or op.opcode in LEAVES:
            return not _is_x_id(op)
        if is_effect(op) or op.opcode in (Opcode.PHI, Opcode.RESULT) or depth > _MAX_EXPRESSION_DEPTH:
            return False
        return all(self._is_row_uniform(arg, depth + 1) for arg in op.operands)

    def _is_linear_in_x(self, factors: Sequence[Op]) -> bool:
        """Return whether the product of `factors` is the x ID itself, or is uniform along a row."""
        return (len(factors) == 1 and _is_x_id(factors[0])) or all(map(self._is_row_uniform, factors))

    def _emit_value(self, op: Op) -> Value:
        if op in self.varying and op.opcode not in LEAVES:
            for arg in op.operands:
                self._emit_value(arg)
            self.body.values[op] = self.body.emit_pure(op)
        return self.body[op]

    def find_strided_accesses(self, ops: Sequence[Op], width: Value) -> tuple[dict[Op, StridedAccess], Value]:
        """Return the constant-stride accesses, and whether all are in bounds. The IDs must be for x = 0.

        Affine expressions hold modulo 2**32. In an object smaller than that, a strided range that is in
        bounds therefore gives the true offset of every access that is itself in bounds.
        """
        code, strided_accesses = self.body.code, {}
        in_bounds = code.to_value(1, "i1")
        if len(ops) > _MAX_VERSIONED_OPS or any(isinstance(op, Loop) for op in ops):
            return {}, in_bounds
        for op in ops:
            if op.opcode not in (Opcode.LOAD, Opcode.STORE) or self.body.plan.targets[op] != [
                op.known_target
            ]:
                continue
            form = self.affine_analysis[op.byte_offset]
            terms = [
                ([symbol.op for symbol in monomial if symbol.op], coefficient)
                for monomial, coefficient in form.polynomial.terms.items()
                if monomial
            ]
            if not all(self._is_linear_in_x(factors) for factors, _ in terms):
                continue
            first = code.to_value(form.constant, f"i{BITS}")
            for factors, coefficient in terms:
                values = (self._emit_value(factor).resize(BITS) for factor in factors)
                first += reduce(mul, values) * wrap_constant(coefficient)
            stride = wrap_constant(sum(c for factors, c in terms if _is_x_id(factors[0])))
            strided_accesses[op] = access = StridedAccess(first.resize(64), stride)
            size = self.body.accesses.get_size(op.target)
            limit = (size < 1 << BITS).select(size.call_intrinsic("usub.sat", get_access_size(op) - 1), 0)
            in_bounds &= (access.first < limit) & (access.first + (width - 1) * stride < limit)
        return strided_accesses, in_bounds
