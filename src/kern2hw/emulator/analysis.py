"""IR queries shared by several parts of the emulator."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kern2hw.analysis.affine import AffineAnalysis
from kern2hw.analysis.dataflow import compute_backward_slice
from kern2hw.analysis.induction import Increment, find_induction_variables
from kern2hw.analysis.trip_count import find_exit_test
from kern2hw.ir.attributes import MemoryObject, Space
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops


def collect_loop_results(body: Sequence[Op]) -> dict[Op, list[Op]]:
    """Return the `result` operations of each top-level loop in `body`."""
    results_by_loop: dict[Op, list[Op]] = defaultdict(list)
    for op in body:
        if op.opcode is Opcode.RESULT:
            results_by_loop[op.source_loop].append(op)
    return results_by_loop


class UnitCounter(NamedTuple):
    """The counter of a loop that continues while `++phi < bound`. `sign` is "s" or "u"."""

    phi: Op
    init: Op
    bound: Op
    sign: str

    def get_stride(self, offset: Op) -> int | None:
        """Return the element size in bytes if `offset` is that of `array[phi]`, and otherwise None."""
        affine = AffineAnalysis()
        form, index = affine[offset], affine[self.phi].polynomial
        stride = form.polynomial.terms.get(index.leading_monomial, 0)
        # The offset must be exact whenever the counter is from 0 to 2**31 - 1.
        is_exact = form.polynomial == index * stride and all(check == index for check in form.no_wrap)
        return stride if is_exact and self.phi.width == 32 and 0 < stride < 1 << 31 else None


def find_unit_counter(loop: Loop) -> UnitCounter | None:
    test = find_exit_test(loop, loop.continue_condition, {*loop.body, *loop.phis})
    if test is None or test.direction != 1 or test.is_inclusive:
        return None
    phi, init, step = test.variable
    if step == test.offset == Increment(1) and phi.width == test.limit.width and phi.width in (32, 64):
        return UnitCounter(phi, init, test.limit, "s" if test.is_signed else "u")
    return None


def is_fully_initialised(target: MemoryObject, ops: Sequence[Op]) -> bool:
    """Return whether the first accesses to `target` in `ops` store to all of it. `ops[0]` declares it."""
    end, predicate = 0, ops[0].predicate
    for op in ops[1:]:
        accesses = [
            inner for inner in walk_ops([op]) if inner.opcode in MEMORY and inner.known_target is target
        ]
        if not accesses:
            continue
        store = accesses[0]
        if len(accesses) > 1 or store.opcode is not Opcode.STORE or op.predicate is not predicate:
            return False
        size = store.stored_value.width // 8
        if op is store and store.byte_offset.constant == end:
            end += size
        elif isinstance(op, Loop) and (induction := find_unit_counter(op)) and induction.init.constant == 0:
            writes_sequentially = (
                store in op.body
                and store.predicate.constant
                and induction.get_stride(store.byte_offset) == size
            )
            end = max(end, size * (induction.bound.constant or 0)) if writes_sequentially else end
        if end >= target.size:
            return True
    return False


def find_spin_reads(loop: Loop) -> list[Op]:
    """Return the shared-memory reads at invariant addresses on which the exit test of `loop` depends.

    A counted loop or a search has none, so ordinary loops pay nothing for spin detection.
    """
    if any(variable.step != Increment(0) for variable in find_induction_variables(loop).values()):
        return []
    exit_slice = compute_backward_slice([loop], loop.continue_condition, lambda op: op.operands[1:])
    reads = [
        op
        for op in exit_slice
        if op.opcode in (Opcode.LOAD, Opcode.ATOMIC)
        and op.access.space is not Space.PRIVATE
        and compute_backward_slice([loop], op.byte_offset).isdisjoint(loop.phis)
    ]
    return sorted(reads, key=lambda op: (op.location.line, op.location.column))
