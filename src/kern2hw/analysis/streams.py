"""Accesses that advance by a constant number of bytes in each iteration of a loop."""

from bisect import bisect_left
from typing import NamedTuple

from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.analysis.polynomial import Polynomial
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.traits import get_access_bytes

_MAX_OBJECT_BYTES = 1 << 31


class Stream(NamedTuple):
    """In iteration `k`, counted from 0, an access covers `size` bytes from `start + k * stride`.

    `start` may hold the indexes of inner loops, and values that change in any way within their ranges.
    """

    start: Polynomial
    stride: int
    size: int


def _compute_offset(nest: LoopNestAnalysis, access: Op) -> Polynomial | None:
    """Return a polynomial that equals the offset of `access` wherever it runs and is in bounds."""
    function = nest.get_access_function(access)
    (low, high), modulus = function.offset.polynomial.compute_bounds(), 1 << function.offset.bits
    if _MAX_OBJECT_BYTES - modulus <= low and high < modulus:  # an offset that wraps around is out of bounds
        return function.offset.polynomial
    exact = function.guarded_scope.affine.compute_exact_value(access.byte_offset, is_signed=True)
    return exact.polynomial if exact else None


def find_stream(nest: LoopNestAnalysis, loop: Loop, access: Op) -> Stream | None:
    """Return the addresses of `access`, which is within `loop`, if its offset cannot wrap around."""
    offset, level = _compute_offset(nest, access), nest.get_level(loop)
    if offset is None or (stride := offset.get_coefficient(level.index).constant) is None:
        return None
    iteration = Polynomial.from_value(level.index) - level.origin
    return Stream(offset - iteration * stride, stride, get_access_bytes(access))


def compute_byte_range(nest: LoopNestAnalysis, access: Op, predicate: Op) -> range:
    """Return the bytes of an on-chip array that the offset of `access` may cover where `predicate` holds.

    Where `access` does not run, its offset is extrapolated from where it does.
    """
    size, affine = access.target.size, nest.scopes[access].add_predicate(predicate).affine
    if (offset := _compute_offset(nest, access)) is None:
        return range(size)
    prove = affine.facts.prove_nonnegative
    start = bisect_left(range(size), True, key=lambda k: prove(offset - k - 1) is None)
    last = bisect_left(range(size), True, key=lambda k: prove(-offset + k) is not None)
    return range(start, min(last + get_access_bytes(access), size))


def do_ranges_overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)
