"""Lets a kernel that stages tiles on chip work in place, although its buffers are declared `restrict`.

Hosts pass one buffer as the input and the output of a kernel that loads a whole tile before it stores it. The
hardware compares the buffers' addresses, so other launches keep their overlap.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from kern2hw.analysis.points_to import PointsToAnalysis
from kern2hw.analysis.trip_count import compute_constant_trip_count
from kern2hw.ir.attributes import MemoryObject
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel

_MIN_TILE_BYTES = 256  # the loops over a smaller array are usually unrolled into one pipeline


class _AccessedObjects(NamedTuple):
    read: set[MemoryObject]
    written: set[MemoryObject]


def find_in_place_arguments(kernel: Kernel) -> set[int | None]:
    """Return the positions of the buffers whose `restrict` is ignored.

    One that the kernel both reads and writes keeps it, so that its accumulators can stay in registers.
    """
    restricted = {target for target in kernel.objects if target.restrict and target.is_buffer}
    if not restricted:
        return set()
    origins, ops = PointsToAnalysis(kernel.body), list(walk_ops(kernel.body))
    if not any(op.opcode is Opcode.BARRIER for op in ops):
        bodies = [kernel.body, *(op.body for op in ops if isinstance(op, Loop))]
        restricted &= {target for body in bodies for target in _find_staged_buffers(body, origins)}
    read, written = _find_accessed_objects(kernel.body, origins)
    return {target.argument for target in restricted - (read & written)}


def _find_accessed_objects(body: Sequence[Op], origins: PointsToAnalysis) -> _AccessedObjects:
    objects = _AccessedObjects(set(), set())
    for op in walk_ops(body):
        if op.opcode in MEMORY and op.opcode is not Opcode.STORE:
            objects.read.update(origins.find_pointees(op.object_operand))
        if op.opcode in MEMORY and op.opcode is not Opcode.LOAD:
            objects.written.update(origins.find_pointees(op.object_operand))
    return objects


def _select_buffers(objects: Iterable[MemoryObject]) -> set[MemoryObject]:
    return {target for target in objects if target.is_buffer}


def _find_staged_buffers(body: Sequence[Op], origins: PointsToAnalysis) -> set[MemoryObject]:
    """Return the buffers of the loops of `body` that fill a tile and drain it, with equal trip counts."""
    loops = [
        (trip_count, _find_accessed_objects(op.body, origins))
        for op in body
        if isinstance(op, Loop) and (trip_count := compute_constant_trip_count(op))
    ]
    staged: set[MemoryObject] = set()
    for (fill_count, fill), (drain_count, drain) in combinations(loops, 2):
        inputs, outputs = _select_buffers(fill.read), _select_buffers(drain.written)
        if (
            fill_count == drain_count
            and inputs
            and outputs
            and not _select_buffers(fill.written | drain.read)
            and any(tile.size >= _MIN_TILE_BYTES for tile in fill.written & drain.read)
        ):
            staged |= inputs | outputs
    return staged
