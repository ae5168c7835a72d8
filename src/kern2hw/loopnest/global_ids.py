"""Rewrites sums of group IDs and local IDs in terms of global IDs."""

from collections.abc import Mapping

from kern2hw.analysis.affine import BITS, AffineAnalysis
from kern2hw.analysis.polynomial import Polynomial, Symbol
from kern2hw.ir.attributes import IdKind, LaunchField, LaunchFieldName, WorkItemId
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import ID_BITS, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter, remove_dead_code
from kern2hw.loopnest.expressions import emit_modular_polynomial


def _get_id(symbol: Symbol) -> WorkItemId | None:
    return symbol.op.work_item_id if symbol.op and symbol.op.opcode is Opcode.WORK_ITEM else None


def _count_group_relative_ids(polynomial: Polynomial) -> int:
    return sum(i.kind is not IdKind.GLOBAL for i in map(_get_id, polynomial.symbols) if i)


class _IdMerging(Rewriter):
    def __init__(self, local_sizes: Mapping[int, int]) -> None:
        super().__init__(Builder(fold_floats=False))
        self.local_sizes = local_sizes
        self.affine = AffineAnalysis()  # of the new operations

    def rewrite_leaf(self, op: Op) -> Op:
        is_size = op.opcode is Opcode.LAUNCH and op.launch_field.name is LaunchFieldName.LOCAL_SIZE
        size = is_size and self.local_sizes.get(op.launch_field.position)
        return self.builder.const(size, op.width) if size else super().rewrite_leaf(op)

    def _expand_local_id(self, symbol: Symbol) -> Polynomial:
        work_item_id = _get_id(symbol)
        if work_item_id is None or work_item_id.kind is not IdKind.LOCAL:
            return Polynomial.from_value(symbol)
        b, dimension = self.builder, work_item_id.dimension
        global_id, group_id = (
            self.affine[b.get_leaf(Opcode.WORK_ITEM, ID_BITS, WorkItemId(kind, dimension))].polynomial
            for kind in (IdKind.GLOBAL, IdKind.GROUP)
        )
        offset, size = (
            self.affine[b.resize(self.rewrite_leaf(Op(Opcode.LAUNCH, (), ID_BITS, field)), BITS)].polynomial
            for name in (LaunchFieldName.GLOBAL_OFFSET, LaunchFieldName.LOCAL_SIZE)
            for field in [LaunchField(name, dimension)]
        )
        return global_id - offset - group_id * size

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b, new = self.builder, super().rewrite_op(op, args)
        if (
            op.opcode not in (Opcode.ADD, Opcode.SUB, Opcode.SLICE)
            or not BITS <= op.width <= self.affine[new].bits
        ):
            return new
        polynomial = self.affine[new].polynomial
        merged = polynomial.substitute(self._expand_local_id)
        has_cancelled_id = not _count_group_relative_ids(polynomial) and any(
            _count_group_relative_ids(self.affine[arg].polynomial) for arg in args
        )
        if _count_group_relative_ids(merged) or not (
            has_cancelled_id or _count_group_relative_ids(polynomial)
        ):
            return new
        return emit_modular_polynomial(b, merged, lambda symbol: symbol.op or new, op.width)


def merge_global_ids(kernel: Kernel, local_sizes: Mapping[int, int]) -> Kernel:
    """Return `kernel` for launches with `local_sizes`, by dimension, with fewer group IDs and local IDs.

    get_group_id(0) * get_local_size(0) + get_local_id(0)   ->   get_global_id(0) - get_global_offset(0)
    """
    result = _IdMerging(local_sizes).run(kernel)
    remove_dead_code(result.body, keep_loads=True)
    return result
