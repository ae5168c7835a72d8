"""Keeps loops rolled whose unrolled copies would not fit the part. It edits the source IR's pragmas."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from kern2hw.analysis.dataflow import find_dependents
from kern2hw.analysis.induction import find_induction_variables
from kern2hw.analysis.trip_count import compute_max_trip_count
from kern2hw.ecp5.resources import estimate_op_resources
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import CHANNEL, FLOAT, MEMORY, SHIFTS, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter
from kern2hw.ir.semantics import EVALUABLE
from kern2hw.ir.traits import contains_barrier

_MIN_BODY_LUT4 = 1500  # a smaller body is usually a lane or a tap, whose arrays would become RAMs
_MAX_TRIP_COUNT, _MAX_AUTOMATIC_TRIP_COUNT = 1 << 16, 32
_DIVISIONS = frozenset({Opcode.UDIV, Opcode.SDIV, Opcode.UREM, Opcode.SREM})
_CALL_LUT4 = 150  # what a float operation or a call costs even if its operator is shared


def list_rollable_loops(kernel: Kernel) -> list[Loop]:
    """Return the loops that may stay rolled.

    Unrolling decides the order of channel calls among work-items, and the arrays that `ivdep` applies to.
    """
    ops = list(walk_ops(kernel.body))
    loops = [op for op in ops if isinstance(op, Loop)]
    if any(loop.info.ivdeps or loop.info.ii for loop in loops) or any(op.opcode in CHANNEL for op in ops):
        return []
    return [loop for loop in loops if loop.info.unroll != 1 and not contains_barrier(loop)]


def _count_copies(loop: Loop) -> int:
    if loop.info.unroll == 0:
        return compute_max_trip_count(loop, _MAX_TRIP_COUNT) or 1
    return loop.info.unroll or 1


def _find_folded_values(kernel: Kernel) -> set[Op]:
    """Return the values that are constants once the pragmas have unrolled their loops."""
    folded = set[Op]()

    def is_folded(op: Op) -> bool:
        return op.opcode is Opcode.CONST or op in folded

    for op in walk_ops(kernel.body):
        if isinstance(op, Loop):
            variables = find_induction_variables(op).values() if op.info.unroll == 0 else ()
            folded.update(v.phi for v in variables if is_folded(v.init) and not v.step.terms)
        elif op.opcode in EVALUABLE and all(map(is_folded, op.operands)):
            folded.add(op)
    return folded


def _estimate_lut4(body: Sequence[Op], folded: Container[Op]) -> int:
    """Estimate the area of `body` after unrolling. Values are not narrowed yet, so it is too high."""
    addresses = {op.byte_offset for op in body if op.opcode in MEMORY}
    lut4 = 0
    for op in (op for op in body if op not in folded):
        if isinstance(op, Loop):
            lut4 += _count_copies(op) * _estimate_lut4(op.body, folded)
        elif op.opcode in FLOAT or op.opcode is Opcode.CALL:
            lut4 += _CALL_LUT4
        elif op.opcode in _DIVISIONS and op.operands[1].opcode is not Opcode.CONST:
            lut4 += op.width**2
        elif op not in addresses and not (op.opcode in SHIFTS and op.operands[1] in folded):
            lut4 += estimate_op_resources(op).lut4
    return lut4


def find_large_unrolled_loops(kernel: Kernel, min_lut4: int) -> tuple[int, ...]:
    """Return the IDs of the outermost loops with a large body that a pragma unrolls to over `min_lut4`."""
    rollable = {loop for loop in list_rollable_loops(kernel) if loop.info.unroll is not None}
    folded = _find_folded_values(kernel) if rollable else set()

    def iter_loop_ids(body: Sequence[Op]) -> Iterator[int]:
        for loop in (op for op in body if isinstance(op, Loop)):
            lut4 = _estimate_lut4(loop.body, folded) if loop in rollable else 0
            if lut4 >= _MIN_BODY_LUT4 and _count_copies(loop) * lut4 > min_lut4:
                yield loop.info.id
            else:
                yield from iter_loop_ids(loop.body)

    return tuple(sorted(set(iter_loop_ids(kernel.body))))


def find_irregular_small_loops(kernel: Kernel) -> tuple[int, ...]:
    """Return the IDs of the short loops with data-dependent indices, which stay so if they are unrolled."""

    def has_irregular_access(loop: Loop) -> bool:
        accesses = [op for op in loop.body if op.opcode in MEMORY]
        data = find_dependents(loop.body, {*accesses, *loop.phis} - find_induction_variables(loop).keys())
        return any(op.byte_offset in data for op in accesses)

    loops = (loop for loop in list_rollable_loops(kernel) if loop.info.unroll is None)
    short_loops = (loop for loop in loops if compute_max_trip_count(loop, _MAX_AUTOMATIC_TRIP_COUNT))
    return tuple(sorted({loop.info.id for loop in short_loops if has_irregular_access(loop)}))


def roll_loops(kernel: Kernel, loop_ids: Container[int]) -> Kernel:
    """Return a copy of `kernel` in which the loops `loop_ids` are not unrolled, if they are rollable."""
    kernel = Rewriter(Builder(fold_floats=False)).run(kernel)
    for loop in list_rollable_loops(kernel):
        if loop.info.id in loop_ids:
            loop.info = replace(loop.info, unroll=1)
    return kernel
