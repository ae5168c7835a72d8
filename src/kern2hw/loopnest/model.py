"""The normal form of a loop nest: a box of indices, one reduction, and the stores of each output point."""

from dataclasses import dataclass, field
from enum import Enum

from kern2hw.analysis.preconditions import Preconditions
from kern2hw.errors import Location
from kern2hw.ir.ops import Loop, Op
from kern2hw.loopnest.expressions import ExpressionBuilder


class Obstacle(Enum):
    """Why a nest is not tiled. The value completes the sentence "the nest is not tiled, because ..."."""

    DIRECTIVE = "a pragma or an attribute sets its parallelism"
    ORDERED_EFFECT = "it has a channel call, an atomic, a volatile access, a fence or a printf"
    WORK_GROUPS = "it uses local memory or work-groups other than to cache tiles of its operands"
    ON_CHIP_STORE = "it writes an on-chip array"
    LIVE_OUT = "later code reads a value that it computes"
    SIZE = "its body is too large"
    TRIP_COUNT = "a trip count is not an affine function of the outer indices"
    SIBLING_LOOPS = "its inner loops cannot be merged into one reduction"
    DEPENDENCE = "iterations may depend on each other through memory"
    RECURRENCE = "its loop-carried values are not reductions"
    INDIRECT_ACCESS = "an index is not affine, so the access cannot be staged"
    NOT_CHOSEN = "no tiling within the area budget is estimated to be faster"


class UnsupportedNestError(Exception):
    def __init__(self, obstacle: Obstacle) -> None:
        super().__init__(obstacle.value)
        self.obstacle = obstacle


@dataclass(eq=False)
class Dimension:
    """A loop, whose variable `index` runs from 0 to `count - 1`. `count` is invariant, and at least 1."""

    name: str
    loop: Loop
    index: Op
    count: Op


@dataclass(eq=False)
class Recurrence:
    """The variable `phi` is `init` and then the previous `next_value`. `result` is the last `next_value`.

    If `term` is set, `next_value` is the integer sum `phi + term`, and `init` is 0.
    """

    dimension: Dimension
    phi: Op
    init: Op
    next_value: Op
    result: Op
    term: Op | None = None


@dataclass(eq=False)
class Nest:
    """For each point of `band`: run the `accumulators` over `reduction`, then update `states` and store.

    No access depends on another point's. Only `states` order the points, along the dimension `carried`.
    The nest equals its source if the launch meets `preconditions` and all `conditions` are 1.
    """

    graph: ExpressionBuilder
    location: Location
    dimensions: list[Dimension]  # in source order
    stores: list[Op]
    conditions: list[Op]
    preconditions: Preconditions
    band: list[Dimension] = field(default_factory=list)  # in the order of the stores, outermost first
    reduction: list[Dimension] = field(default_factory=list)
    accumulators: list[Recurrence] = field(default_factory=list)
    carried: Dimension | None = None
    states: list[Recurrence] = field(default_factory=list)

    @property
    def is_reorderable(self) -> bool:
        """Whether the steps of the reduction may run in any order."""
        return all(accumulator.term for accumulator in self.accumulators)

    def can_group(self, dimension: Dimension) -> bool:
        """Return whether several tiles of `dimension` may be in progress, which carried values restrict."""
        return bool(self.reduction) and dimension in self.band and self.carried in (None, dimension)

    @property
    def reduction_roots(self) -> list[Op]:
        return [accumulator.term or accumulator.next_value for accumulator in self.accumulators]

    @property
    def output_roots(self) -> list[Op]:
        state_roots = [root for state in self.states for root in (state.init, state.next_value)]
        return [*(operand for store in self.stores for operand in store.operands), *state_roots]
