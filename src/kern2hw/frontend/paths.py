"""If-conversion: each control-flow path has a predicate and its own variable values."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise

from kern2hw.frontend.values import Value
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op


@dataclass(eq=False)
class PathCondition:
    """The branch conditions of a path, as a linked list back to the start of the enclosing loop's body."""

    predicate: Op  # the conjunction of all conditions
    condition: Op | None = None  # the most recent condition
    parent: PathCondition | None = None
    depth: int = 0

    def add_condition(self, b: Builder, condition: Op) -> PathCondition:
        if condition is b.true:
            return self
        return PathCondition(b.all_of(self.predicate, condition), condition, self, self.depth + 1)

    def get_conditions_since(self, ancestor: PathCondition) -> list[Op]:
        conditions, guard = [], self
        while guard is not ancestor and guard.parent and guard.condition:
            conditions.append(guard.condition)
            guard = guard.parent
        return conditions[::-1]


@dataclass(eq=False)
class Path:
    guard: PathCondition
    variables: dict[Hashable, Value]

    @property
    def is_unreachable(self) -> bool:
        return self.guard.predicate.constant == 0

    def fork_if(self, b: Builder, condition: Op) -> Path:
        return Path(self.guard.add_condition(b, condition), dict(self.variables))

    def split_on(self, b: Builder, condition: Op) -> tuple[Path, Path]:
        """Return the paths on which `condition` is true and false. `self` must not be used afterwards."""
        return self.fork_if(b, condition), Path(
            self.guard.add_condition(b, b.invert(condition)), self.variables
        )


def merge_paths(b: Builder, paths: list[Path]) -> Path:
    """Merge mutually exclusive `paths`, starting with the pair that has the deepest common ancestor."""
    reachable = [path for path in paths if not path.is_unreachable] or paths[-1:]
    ancestors = [_find_common_ancestor(first.guard, second.guard) for first, second in pairwise(reachable)]
    while ancestors:
        deepest = max(range(len(ancestors)), key=lambda k: (ancestors[k].depth, k))
        reachable[deepest : deepest + 2] = [
            _join_paths(b, reachable[deepest], reachable[deepest + 1], ancestors.pop(deepest))
        ]
    return reachable[0]


def _find_common_ancestor(first: PathCondition, second: PathCondition) -> PathCondition:
    """Return the lowest common ancestor of `first` and `second`."""
    while first is not second:
        if first.depth < second.depth:
            first, second = second, first
        assert first.parent
        first = first.parent
    return first


def _join_paths(b: Builder, first: Path, second: Path, ancestor: PathCondition) -> Path:
    first_conditions, second_conditions = (
        first.guard.get_conditions_since(ancestor),
        second.guard.get_conditions_since(ancestor),
    )
    first_taken = b.all_of(*first_conditions)
    complementary = (
        bool(first_conditions and second_conditions) and b.invert(first_conditions[0]) is second_conditions[0]
    )
    selector = first_conditions[0] if complementary else first_taken
    variables = dict(second.variables)
    for key, value in first.variables.items():
        other = variables.setdefault(key, value)
        if other is not value:
            variables[key] = tuple(b.select(selector, x, y) for x, y in zip(value, other, strict=True))
            for merged, x, y in zip(variables[key], value, other, strict=True):
                if merged.opcode is Opcode.SELECT:
                    merged.name = merged.name or x.name or y.name
    return Path(ancestor.add_condition(b, b.any_of(first_taken, b.all_of(*second_conditions))), variables)
