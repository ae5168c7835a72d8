"""Turns an NDRange kernel whose work-items are independent into a nest of parallel loops."""

from dataclasses import replace
from itertools import product

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.preconditions import DistinctBuffers, Preconditions, merge_preconditions
from kern2hw.ir.attributes import IdKind, LaunchField, LaunchFieldName, LoopInfo, LoopKind, Space, WorkItemId
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import ID_BITS, Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter
from kern2hw.loopnest.expressions import INDEX_BITS
from kern2hw.loopnest.global_ids import merge_global_ids
from kern2hw.loopnest.local_forwarding import LocalSizes, forward_local_tiles
from kern2hw.loopnest.loop_normalization import normalize_loops
from kern2hw.loopnest.model import Obstacle, UnsupportedNestError
from kern2hw.loopnest.versioning import make_precondition

_DIMENSIONS = (2, 1, 0)


class _IdReplacement(Rewriter):
    def __init__(self) -> None:
        super().__init__(Builder(fold_floats=False))
        self.counters: dict[int, Op] = {}

    def rewrite_leaf(self, op: Op) -> Op:
        if op.opcode is Opcode.WORK_ITEM:
            return self.builder.slice(self.counters[op.work_item_id.dimension], 0, ID_BITS)
        return super().rewrite_leaf(op)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op.opcode is Opcode.CONCAT and len(args) == 2 and args[1].constant == 0:
            source = op.operands[0]
            if source.opcode is Opcode.WORK_ITEM:  # an ID has no sign bit, and this form stays affine
                return self.builder.resize(
                    self.counters[source.work_item_id.dimension], op.width, signed=True
                )
        return super().rewrite_op(op, args)


def _list_ids(kernel: Kernel) -> set[WorkItemId]:
    operands = (arg for op in walk_ops(kernel.body) for arg in get_all_operands(op))
    return {arg.work_item_id for arg in operands if arg.opcode is Opcode.WORK_ITEM}


def _list_forwarding_preconditions(kernel: Kernel, local_sizes: LocalSizes) -> Preconditions:
    accesses = [op for op in walk_ops(kernel.body) if op.opcode in MEMORY and op.target.is_buffer]
    pairs = product(
        (op.target for op in accesses if op.opcode is not Opcode.LOAD), (op.target for op in accesses)
    )
    b = Builder()
    sizes = (
        b.binary(
            Opcode.EQ, b.get_leaf(Opcode.LAUNCH, ID_BITS, LaunchField(LaunchFieldName.LOCAL_SIZE, d)), size
        )
        for d, size in local_sizes.items()
        if not kernel.attributes.reqd_work_group_size
    )
    distinct = (DistinctBuffers(x, y) for x, y in pairs if x is not y and may_alias(x, y))
    return merge_preconditions(distinct, map(make_precondition, sizes))


def _remove_work_groups(kernel: Kernel) -> tuple[Kernel, Preconditions | None]:
    """Return `kernel` with only global IDs, and its preconditions if it may differ from `kernel`."""
    local_sizes, preconditions = dict(enumerate(kernel.attributes.reqd_work_group_size or ())), None
    if any(
        op.opcode is Opcode.BARRIER or (op.opcode in MEMORY and op.access.space is Space.LOCAL)
        for op in walk_ops(kernel.body)
    ):
        kernel, local_sizes = forward_local_tiles(kernel)
        kernel, loop_preconditions = normalize_loops(kernel)
        preconditions = loop_preconditions + _list_forwarding_preconditions(kernel, local_sizes)
    if any(kind is not IdKind.GLOBAL for kind, _ in _list_ids(kernel)):
        kernel = merge_global_ids(kernel, local_sizes)
    if {kind for kind, _ in _list_ids(kernel)} != {IdKind.GLOBAL}:
        raise UnsupportedNestError(Obstacle.WORK_GROUPS)
    return kernel, preconditions


def expand_index_space(kernel: Kernel) -> tuple[Kernel, Loop, Preconditions | None]:
    """Return `kernel` as a loop for each dimension, and the outermost loop whose ID it reads.

    If `kernel` has barriers, also return the preconditions under which the loops need none.
    """
    kernel, preconditions = _remove_work_groups(kernel)
    ids = _list_ids(kernel)
    used = {dimension for _, dimension in ids}
    rewriter = _IdReplacement()
    b, loops = rewriter.builder, dict[int, Loop]()
    b.loc = kernel.location
    for dimension in sorted(_DIMENSIONS, key=used.__contains__):
        first, count = (
            b.get_leaf(Opcode.LAUNCH, ID_BITS, LaunchField(name, dimension))
            for name in (LaunchFieldName.GLOBAL_OFFSET, LaunchFieldName.GLOBAL_SIZE)
        )
        init = b.resize(first, INDEX_BITS)
        loop = loops[dimension] = b.open_loop(b.true, LoopInfo(kind=LoopKind.WORK_ITEMS))
        loop.trip_count = count
        rewriter.counters[dimension] = b.phi(loop, init)
        rewriter.counters[dimension].name = f"get_global_id({dimension})"
    rewriter.copy_body(kernel.body)
    b.loc = kernel.location
    for dimension, loop in reversed(loops.items()):
        b.close_loop(loop, [b.binary(Opcode.ADD, rewriter.counters[dimension], 1)], b.false)
    return replace(kernel, body=b.body), loops[max(used)], preconditions
