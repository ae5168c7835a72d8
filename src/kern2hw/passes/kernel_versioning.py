"""Kernel versioning: a fast version that assumes launch preconditions, and a small fallback."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import chain, combinations

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.dependence import annotate_access_patterns
from kern2hw.analysis.dependence_table import annotate_origins
from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.analysis.preconditions import DistinctBuffers
from kern2hw.config import make_mismatch_error
from kern2hw.ir.attributes import LoopRole, MemoryObject
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter, remove_dead_code
from kern2hw.loopnest.versioning import emit_launch_check
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.simplify import Pass, Simplifier
from kern2hw.passes.scalar.trip_count import TripCountInference


class _ObjectReplacement(Rewriter):
    def __init__(self, get_replacement: Callable[[MemoryObject], MemoryObject]) -> None:
        super().__init__(Builder(fold_floats=False))
        self.get_replacement = cache(get_replacement)

    def rewrite_leaf(self, op: Op) -> Op:
        if op.opcode is not Opcode.OBJECT:
            return super().rewrite_leaf(op)
        return self.builder.get_leaf(op.opcode, op.width, self.get_replacement(op.memory_object))

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op.opcode is not Opcode.DECLARE:
            return super().rewrite_op(op, args)
        return self.builder.emit_effect(op.opcode, args, attribute=self.get_replacement(op.memory_object))


def replace_objects(kernel: Kernel, get_replacement: Callable[[MemoryObject], MemoryObject]) -> Kernel:
    """Return a copy of `kernel` in which each memory object is replaced. Parameters keep theirs."""
    rewriter = _ObjectReplacement(get_replacement)
    return replace(rewriter.run(kernel), objects=tuple(map(rewriter.get_replacement, kernel.objects)))


def find_alias_pairs(kernel: Kernel) -> list[tuple[MemoryObject, MemoryObject]]:
    """Return the pairs of accessed buffers that may be the same storage, of which at least one is written."""
    accesses = [op for op in walk_ops(kernel.body) if op.opcode in MEMORY and op.target.is_buffer]
    written = {op.target for op in accesses if op.opcode is not Opcode.LOAD}
    pairs = combinations(dict.fromkeys(op.target for op in accesses), 2)
    return [pair for pair in pairs if may_alias(*pair) and not written.isdisjoint(pair)]


def assume_distinct_buffers(kernel: Kernel, context: Context) -> Kernel:
    """Make each buffer in `config.distinct_buffers` `restrict`, and record the preconditions for that."""
    names = context.config.distinct_buffers
    if not names:
        return kernel
    buffer_names = [target.name for target in kernel.objects if target.is_buffer]
    if unknown := [name for name in names if name not in buffer_names]:
        raise make_mismatch_error(
            f"kernel '{kernel.name}' has no buffer '{unknown[0]}'; it has {buffer_names}"
        )
    context.preconditions += [
        DistinctBuffers(a, b) for a, b in find_alias_pairs(kernel) if a.name in names or b.name in names
    ]
    return replace_objects(
        kernel,
        lambda target: (
            replace(target, restrict=True) if target.is_buffer and target.name in names else target
        ),
    )


def assume_subscripts(kernel: Kernel, context: Context) -> Kernel:
    """With `config.assumes_subscripts`, find dependences and trip counts under launch preconditions."""
    if not context.config.assumes_subscripts:
        return kernel
    copy = replace_objects(kernel, lambda target: target)
    nest = LoopNestAnalysis(copy, assume=True, assumes_whole_steps=True)
    if not context.config.wavefront_rows:  # they move accesses of different rows into one inner loop
        context.preconditions += annotate_origins(nest, context.config.flattened_loops)
    # Such as `i <= n`, which never exits if `n` is the largest value of its type:
    bounded_loops = {
        loop: scope.preconditions
        for loop, scope in nest.body_scopes.items()
        if not loop.trip_count and any(bound.is_exact for bound in nest.get_level(loop).bounds)
    }
    context.preconditions += chain(*bounded_loops.values())
    copy = TripCountInference(bounded_loops).run(copy)
    remove_dead_code(copy.body)
    return copy


def copy_for_fallback(kernel: Kernel) -> Kernel:
    """Return `kernel` with its own arrays, which need no banks, and with no request to unroll a loop."""
    copy = replace_objects(kernel, lambda target: replace(target, in_fallback=True))
    for loop in walk_ops(copy.body):
        if isinstance(loop, Loop):
            loop.info = replace(loop.info, unroll=1, ii=None)
    attributes = replace(copy.attributes, num_simd_work_items=1, num_compute_units=1)
    return replace(copy, attributes=attributes)


def mark_fallback_loops(kernel: Kernel) -> Kernel:
    """Give every loop of `kernel`, whose work-item loops exist, the role of a fallback."""
    for loop in walk_ops(kernel.body):
        if isinstance(loop, Loop):
            loop.info = replace(loop.info, role=LoopRole.FALLBACK)
    return annotate_access_patterns(kernel)  # patterns refer to the loops


def merge_versions(fast: Kernel, fallback: Kernel, context: Context) -> Kernel:
    """Return a kernel that runs `fast` if a launch meets `context.preconditions`, else `fallback`."""
    b = Simplifier()
    b.loc = fast.location
    condition = emit_launch_check(b, context.preconditions, context.address_bits)
    for version, predicate in ((fast, condition), (fallback, b.invert(condition))):
        rewriter = Pass(b)
        rewriter.predicate = predicate
        rewriter.copy_body(version.body)
    remove_dead_code(b.body)
    return replace(fast, body=b.body)
