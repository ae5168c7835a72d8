"""Estimates of how far a value moves per iteration. They steer heuristics, and prove nothing."""

from collections.abc import Sequence

from kern2hw.analysis.induction import find_induction_variables
from kern2hw.analysis.range_analysis import get_phi_facts
from kern2hw.ir.opcodes import EFFECTS, WIRING, Opcode
from kern2hw.ir.ops import Loop, Op

_UNBOUNDED = 1 << 30
_ADDITIVE = frozenset(
    {Opcode.ADD, Opcode.SUB, Opcode.NOT, Opcode.AND, Opcode.OR, Opcode.XOR}
    | {Opcode.UREM, Opcode.SREM, Opcode.UDIV, Opcode.SDIV, Opcode.LSHR, Opcode.ASHR}
)


class StrideEstimates:
    """Unlike affine forms, these see through masks, clamps and counters that wrap around."""

    def __init__(self, body: Sequence[Op]) -> None:
        self._estimates: dict[tuple[Op, int], float] = {}
        self._analyze_body(body, 0)

    def get_stride(self, op: Op, depth: int) -> float:
        """Return the change of `op` per iteration of the loop around it at `depth`, counted from 1."""
        return self._estimates.get((op, depth), 0)

    def _analyze_body(self, body: Sequence[Op], body_depth: int) -> None:
        for op in body:
            for depth in range(body_depth + 1):
                self._estimates[op, depth] = self._estimate_stride(op, depth)
            if isinstance(op, Loop):
                self._analyze_loop(op, body_depth + 1)

    def _analyze_loop(self, loop: Loop, depth: int) -> None:
        variables = find_induction_variables(loop)
        for phi, init in zip(loop.phis, loop.inits, strict=True):
            step = facts.stride_estimate if (facts := get_phi_facts(phi)) else None
            if phi in variables and not variables[phi].step.terms:
                step = variables[phi].step.constant
            self._estimates[phi, depth] = _UNBOUNDED if step is None else abs(step)
            follows_init = step is not None or phi in variables
            for outer in range(depth):
                self._estimates[phi, outer] = self.get_stride(init, outer) if follows_init else _UNBOUNDED
        self._analyze_body(loop.body, depth)

    def _estimate_stride(self, op: Op, depth: int) -> float:
        if op.opcode in EFFECTS or op.opcode is Opcode.RESULT:
            return _UNBOUNDED
        strides = [self.get_stride(arg, depth) for arg in op.operands]
        factor = op.operands[-1].constant
        if op.opcode is Opcode.SELECT:
            return max(strides[1:])
        if op.opcode in _ADDITIVE:
            return sum(strides)
        if op.opcode in (Opcode.MUL, Opcode.SHL) and factor is not None:
            return strides[0] * (factor if op.opcode is Opcode.MUL else 1 << min(factor, 32))
        return strides[0] if op.opcode in WIRING and not any(strides[1:]) else _UNBOUNDED * any(strides)
