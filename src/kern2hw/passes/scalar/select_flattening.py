"""Replaces deep trees of selects, as a `switch` makes, by multiplexers of logarithmic depth."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from kern2hw.analysis.mutual_exclusion import MutualExclusionAnalysis
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.simplify import Pass

_MAX_SELECT_CHAIN = 3  # inputs; more get an AND-OR multiplexer
_MIN_DEPTH, _MAX_DEPTH = 4, 64  # of a tree that is flattened

type _Branch = tuple[Op, bool]  # a condition and its value


def emit_one_hot_mux(b: Builder, conditions: Sequence[Op], values: Sequence[Op], *, keeps_range: bool) -> Op:
    """Select the one of `values` whose condition is true. All true conditions must have the same value."""
    choices: dict[Op, list[Op]] = defaultdict(list)
    for condition, value in zip(conditions, values, strict=True):
        choices[value].append(condition)
    if len(choices) > _MAX_SELECT_CHAIN and not keeps_range:
        zero = b.const(0, values[0].width)
        return b.emit_tree(Opcode.OR, [b.select(b.any_of(*choices[v]), v, zero) for v in choices])
    result, *other_values = sorted(choices, key=lambda value: -len(choices[value]))
    for value in other_values:
        result = b.select(b.any_of(*choices[value]), value, result)
    return result


class _TreeFinder:
    """Finds the trees of selects that compute the next values of phis. Only there does depth cost II."""

    def __init__(self, kernel: Kernel) -> None:
        self.uses = Counter(value for op in walk_ops(kernel.body) for value in get_all_operands(op))
        self.exclusion = MutualExclusionAnalysis()
        self.trees: dict[Op, list[tuple[list[_Branch], Op]]] = {}
        for loop in (op for op in walk_ops(kernel.body) if isinstance(op, Loop)):
            selects = {op for op in loop.body if op.opcode is Opcode.SELECT and op.width > 1}
            for root in selects.intersection(loop.next_values):
                self._add_tree(root, selects)

    def _add_tree(self, root: Op, selects: set[Op]) -> None:
        paths = list(self._iter_paths(root, [], selects))
        leaves = [([branch for branch in path if not self._is_implied(branch, path)], v) for path, v in paths]
        saved_levels = max(len(path) for path, _ in paths) - max(
            sum(is_true for _, is_true in path) for path, _ in leaves
        )
        is_switch = sum(map(len, (path for path, _ in leaves))) < sum(len(path) for path, _ in paths)
        if is_switch and saved_levels >= _MIN_DEPTH - 1:
            self.trees[root] = leaves

    def _iter_paths(
        self, value: Op, path: list[_Branch], selects: set[Op]
    ) -> Iterator[tuple[list[_Branch], Op]]:
        if value in selects and len(path) < _MAX_DEPTH and (not path or self.uses[value] == 1):
            yield from self._iter_paths(value.true_value, [*path, (value.condition, True)], selects)
            yield from self._iter_paths(value.false_value, [*path, (value.condition, False)], selects)
        else:
            yield path, value

    def _is_implied(self, branch: _Branch, path: Sequence[_Branch]) -> bool:
        """Return whether `branch` is a false condition that a true one on `path` excludes."""
        condition, is_true = branch
        return not is_true and any(holds and self.exclusion.are_exclusive(condition, c) for c, holds in path)


class _SelectFlattening(Pass):
    def __init__(self, trees: dict[Op, list[tuple[list[_Branch], Op]]]) -> None:
        super().__init__()
        self.trees = trees

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if not (leaves := self.trees.get(op)):
            return super().rewrite_op(op, args)
        b = self.builder
        conditions = [
            b.all_of(*(self[c] if is_true else b.invert(self[c]) for c, is_true in path))
            for path, _ in leaves
        ]
        return emit_one_hot_mux(b, conditions, [self[value] for _, value in leaves], keeps_range=False)


def flatten_selects(kernel: Kernel) -> Kernel:
    """Shorten the recurrence of a variable that the cases of a `switch` assign.

    Before:
        kernel k(@a, %c:8, %x:32) checked
          loop (%s:32 = 0) count 8
            store @a[0], %s
            %t:32 = add %s, 1
            %c0:1 = eq %c, 0
            %c1:1 = eq %c, 1
            %c2:1 = eq %c, 2
            %c3:1 = eq %c, 3
            %v3:32 = select %c3, %t, %s
            %v2:32 = select %c2, %x, %v3
            %v1:32 = select %c1, %t, %v2
            %v0:32 = select %c0, %x, %v1
          end next (%v0)
    After:
        kernel k(@a, %c:8, %x:32) checked
          loop (%s:32 = 0) count 8
            store @a[0], %s
            %t:32 = add %s, 1
            %c0:1 = eq %c, 0
            %c1:1 = eq %c, 1
            %c2:1 = eq %c, 2
            %c3:1 = eq %c, 3
            %0:1 = not %c0
            %1:1 = not %c1
            %2:1 = not %c2
            %3:1 = not %c3
            %4:1 = and %0, %1
            %5:1 = and %2, %3
            %6:1 = and %4, %5
            %7:1 = or %c1, %c3
            %8:32 = select %7, %t, %x
            %v0:32 = select %6, %s, %8
          end next (%v0)
    """
    trees = _TreeFinder(kernel).trees
    return _SelectFlattening(trees).run(kernel) if trees else kernel
