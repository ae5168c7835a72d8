"""Warns about memory that one work-item writes and another reads, with no barrier in between.

The first few work-items of the first group are executed symbolically: their IDs are constants, and arguments
and data are symbols. A warning requires two of them to access provably the same address.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kern2hw.analysis.affine import AffineAnalysis
from kern2hw.analysis.uniformity import find_varying_values
from kern2hw.errors import Diagnostic, make_note, make_warning
from kern2hw.ir.attributes import Extension, Fence, IdKind, LaunchFieldName, MemoryObject, Space
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import EFFECTS, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, OBJECT_INDEX, PREDICATE_INDEX, VALUE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter
from kern2hw.lint.conditions import SampledTruthTable, find_leaves

_SAMPLED_IDS = (4, 2, 2)
_FENCES = {Space.LOCAL: Fence.LOCAL, Space.GLOBAL: Fence.GLOBAL}
_MAX_UNROLL_DEPTH = 3  # deeper loops are evaluated for one iteration only


@dataclass(frozen=True)
class _UnknownKey(Extension):
    """Unknown values with equal `parts` are equal."""

    parts: tuple[object, ...]


class _Access(NamedTuple):
    op: Op
    item: tuple[int, ...]
    predicate: Op
    value: Op | None  # the stored value, or None for a load


class _WorkGroupState:
    """State shared by the sampled work-items. `accesses` is keyed by object, barrier count and address."""

    def __init__(self, kernel: Kernel) -> None:
        self.builder, self.affine = Builder(), AffineAnalysis()
        self.size, self.varying = kernel.attributes.reqd_work_group_size, find_varying_values(kernel.body)
        self.accesses: dict[tuple[MemoryObject, int, Any, int], list[_Access]] = defaultdict(list)
        self.id_equality_tests: set[Op] = set()  # equality tests that select one unknown work-item


class _WorkItemEvaluator(Rewriter):
    def __init__(self, group: _WorkGroupState, item: tuple[int, ...]) -> None:
        super().__init__(group.builder)
        self.group, self.item = group, item
        self.barrier_counts: Counter[Fence] = Counter()
        self.iterations: tuple[int, ...] = ()

    def make_symbol(self, width: int, *key: object) -> Op:
        return self.builder.get_leaf(Opcode.UNKNOWN, width, _UnknownKey(key))

    def rewrite_leaf(self, op: Op) -> Op:
        name, dimension = op.query if op.opcode in (Opcode.WORK_ITEM, Opcode.LAUNCH) else ("", 0)
        if name in (IdKind.LOCAL, IdKind.GLOBAL):
            return self.builder.const(self.item[dimension], op.width)
        if name in (IdKind.GROUP, LaunchFieldName.GLOBAL_OFFSET):
            return self.builder.const(0, op.width)
        if name == LaunchFieldName.LOCAL_SIZE and self.group.size:
            return self.builder.const(self.group.size[dimension], op.width)
        return super().rewrite_leaf(op)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        group = self.group
        if op.opcode not in EFFECTS:
            value = super().rewrite_op(op, args)
            if (
                op.opcode is Opcode.EQ
                and op in group.varying
                and any(arg.opcode is Opcode.CONST for arg in args)
            ):
                group.id_equality_tests.update(
                    [value] if all(arg.opcode is not Opcode.CONST for arg in op.operands) else []
                )
            return value
        if op.opcode is Opcode.BARRIER:
            self.barrier_counts.update(op.fence)
        target = (
            args[OBJECT_INDEX].memory_object
            if op.opcode in (Opcode.LOAD, Opcode.STORE) and args[OBJECT_INDEX].opcode is Opcode.OBJECT
            else None
        )
        if not target or target.space is Space.PRIVATE:
            return self.make_symbol(op.width, op, self.iterations, self.item)
        address = group.affine[args[ADDRESS_INDEX]]
        address_key = (
            target,
            self.barrier_counts[_FENCES.get(target.space, Fence.GLOBAL)],
            address.base,
            address.constant,
        )
        if args[PREDICATE_INDEX].constant != 0:
            group.accesses[address_key].append(
                _Access(
                    op,
                    self.item,
                    args[PREDICATE_INDEX],
                    args[VALUE_INDEX] if op.opcode is Opcode.STORE else None,
                )
            )
        return self.make_symbol(op.width, address_key)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        """Evaluate the first two iterations of `loop`, or only the first in a deep loop nest."""
        outer_predicate, iterations, state = (
            self.predicate,
            self.iterations,
            [self[init] for init in loop.inits],
        )
        unroll_twice = len(iterations) < _MAX_UNROLL_DEPTH
        self.predicate = self.get_entry_predicate(loop)
        for iteration in range(1 + unroll_twice):
            self.iterations = (*iterations, iteration)
            self.values.update(zip(loop.phis, state, strict=True))
            self.copy_body(loop.body)
            state = [self[next_value] for next_value in loop.next_values]
            self.predicate = self.builder.all_of(self.predicate, self[loop.continue_condition])
        self.predicate, self.iterations = outer_predicate, iterations
        output_owners = [{loop, value} & self.group.varying and self.item for value in loop.outputs]
        return [
            self.make_symbol(v.width, v, iterations, item or ())
            for v, item in zip(loop.outputs, output_owners, strict=True)
        ]


def check_missing_barriers(kernel: Kernel) -> Iterator[Diagnostic]:
    loaded, stored = (
        {op.object_operand for op in walk_ops(kernel.body) if op.opcode == k}
        for k in (Opcode.LOAD, Opcode.STORE)
    )
    if not any(
        op.opcode is Opcode.OBJECT and op.memory_object.space is not Space.PRIVATE for op in loaded & stored
    ):
        return
    group, used_dimensions = (
        _WorkGroupState(kernel),
        {id.query.position for id in find_leaves(kernel.body, IdKind.LOCAL, IdKind.GLOBAL)},
    )
    counts = [
        min(n, (group.size or _SAMPLED_IDS)[d]) if d in used_dimensions else 1
        for d, n in enumerate(_SAMPLED_IDS)
    ]
    for item in itertools.product(*map(range, counts)):
        _WorkItemEvaluator(group, item).copy_body(kernel.body)

    truth = SampledTruthTable(0, lambda atom: 0 if atom in group.id_equality_tests else None)
    reported: set[MemoryObject] = set()
    for (target, *_), accesses in group.accesses.items():
        writes = [access for access in accesses if access.value]
        for read, write in itertools.product((a for a in accesses if not a.value), writes):
            if read.item == write.item or target in reported:
                continue
            benign = any(other.item == read.item and other.value is write.value for other in writes)
            if not benign and truth[read.predicate] & truth[write.predicate]:
                reported.add(target)
                yield _make_race_warning(target, read, write, max(used_dimensions) + 1)


def _make_race_warning(target: MemoryObject, read: _Access, write: _Access, dimensions: int) -> Diagnostic:
    reader, writer = (a.item[0] if dimensions == 1 else a.item[:dimensions] for a in (read, write))
    hint = "; across work-groups, use a separate output buffer" * (target.space is Space.GLOBAL)
    return make_warning(
        f"likely data race: work-item {reader} reads the element of '{target.name}' that work-item {writer} "
        f"writes, with no barrier(CLK_{target.space.name}_MEM_FENCE) in between{hint}",
        read.op.location,
        make_note("it is written here", write.op.location),
    )
