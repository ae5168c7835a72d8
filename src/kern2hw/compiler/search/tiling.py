"""Chooses the tiles and lanes of loop nests, by simulated annealing and local search over the cost model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import replace
from functools import cache, partial
from itertools import batched, permutations
from math import inf, log
from random import Random
from statistics import geometric_mean
from typing import NamedTuple

from kern2hw.config import MAX_FILL_BYTES, MAX_RESULT_COPIES, DimensionConfig, NestConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.estimate.tiling import NestModel
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.loopnest.discovery import Part
from kern2hw.loopnest.layout import Layout, count_bits
from kern2hw.loopnest.model import Dimension

_INITIAL_TILE, _MAX_TILE, _MAX_UNROLLED_COUNT = 16, 1 << 14, 16
# Weights that make area one number. Multipliers and block RAMs spread a design over the die.
_LUT4_PER_DSP, _LUT4_PER_BRAM, _SHELL_LUT4 = 50, 120, 8000
_AREA_EXPONENT = 0.2  # in the fastest design, twice the area saves at least 13% of the cycles
# The chosen design may be this much slower, if it saves more area than it loses time.
_MAX_SLOWDOWN, _SHRINKING_EXPONENT = 1.05, 1.0
_DIMENSION_PARAMETERS, _LANE_PARAMETER = 4, 1
_OTHER_LANE_COUNTS = (3, 6, 12)  # besides the powers of two
_MAX_PADDING = 0.2  # the idle fraction of the lanes of a short loop
_MOVE_SIZES, _STEPS_PER_PARAMETER, _MAX_STEPS, _RUN_COUNT = (1, 2, 2, 3), 80, 3000, 3
_INITIAL_TEMPERATURE, _OVERFLOW_EXPONENT = 0.08, 3
_MOVES = ([(1,), (-1,)], [(1, -1), (1, 1)])  # a later level is tried only if the earlier ones gain nothing
_MIN_IMPROVEMENT = 0.998

type Choice = tuple[int, ...]  # an index into the values of each parameter
type Cost = tuple[float, float]  # the overflow of the budget, at least 1; the cycles weighted by the area
type CostFunction = Callable[[Mapping[Part, Choice]], Cost]


class Evaluation(NamedTuple):
    config: NestConfig
    cycles: float  # the geometric mean over the assumed sizes
    resources: Resources


def _make_dimension_config(
    tile: int, lanes: int, interleave: int, group: int, *, is_reduced: bool
) -> DimensionConfig:
    """Adjust `tile`, a power of two, to hold whole blocks."""
    block = ceil_power_of_two(lanes) * interleave
    block_count = max(tile // block, 1)
    return DimensionConfig(
        block_count * (block if is_reduced else lanes * interleave), lanes, interleave, group
    )


class _NestSpace:
    """A nest's parameters: those of each `DimensionConfig`, then those of `NestConfig`."""

    def __init__(self, model: NestModel) -> None:
        self.model, nest = model, model.nest
        powers = [1 << bit for bit in range(_MAX_TILE.bit_length())]
        self.values: list[list[int]] = []
        for dimension in nest.dimensions:
            count, is_reduced = dimension.count.constant, dimension in nest.reduction
            sizes = [size for size in powers if size <= ceil_power_of_two(count or _MAX_TILE)]
            lanes = sizes if nest.reduction and (nest.is_reorderable or not is_reduced) else [1]
            if is_reduced and count and count <= _MAX_UNROLLED_COUNT and len(lanes) > 1:
                lanes = [*(n for n in lanes[:-1] if -count % n <= count * _MAX_PADDING), count]
            if is_reduced and count and count <= _MAX_UNROLLED_COUNT:
                sizes = sizes[-1:]
            if nest.reduction and dimension in nest.band[:-1]:
                lanes = sorted([*lanes, *(n for n in _OTHER_LANE_COUNTS if n < lanes[-1])])
            interleaves = [1] if is_reduced or nest.is_reorderable else sizes
            self.values += [sizes, lanes, interleaves, sizes if self._can_share_operand(dimension) else [1]]
        dimension_end = len(self.values)
        copies = list(range(1, MAX_RESULT_COPIES + 1)) if nest.reduction else [1]
        self.values += [
            powers if nest.reduction else [1],
            powers[:4],
            powers[: count_bits(MAX_FILL_BYTES) + 1],
            copies,
            [2, 1] if nest.reduction else [2],
        ]
        self.movable = [k for k, values in enumerate(self.values) if len(values) > 1]
        lane_parameters = [
            k for k in self.movable if k < dimension_end and k % _DIMENSION_PARAMETERS == _LANE_PARAMETER
        ]
        self._parameter_sets = [self.movable, self.movable, lane_parameters or self.movable]
        self.evaluate = cache(self._evaluate)

    def _can_share_operand(self, dimension: Dimension) -> bool:
        operands = self.model.footprints.operands
        return self.model.nest.can_group(dimension) and any(dimension not in f.dimensions for f in operands)

    @property
    def start(self) -> Choice:
        start = [0] * len(self.values)
        for k in range(0, _DIMENSION_PARAMETERS * len(self.model.nest.dimensions), _DIMENSION_PARAMETERS):
            start[k] = min(len(self.values[k]), _INITIAL_TILE.bit_length()) - 1
        return tuple(start)

    def perturb_choice(self, choice: Choice, rng: Random) -> Choice:
        """Return `choice` with a few random parameters moved by one step."""
        moved = list(choice)
        for k in rng.choices(rng.choice(self._parameter_sets), k=rng.choice(_MOVE_SIZES)):
            moved[k] = min(max(moved[k] + rng.choice((-1, 1)), 0), len(self.values[k]) - 1)
        return tuple(moved)

    def _evaluate(self, choice: Choice) -> Evaluation | None:
        model, values = self.model, [v[k] for v, k in zip(self.values, choice, strict=True)]
        split = _DIMENSION_PARAMETERS * len(model.nest.dimensions)
        dimensions = tuple(
            _make_dimension_config(*parameters, is_reduced=dimension in model.nest.reduction)
            for dimension, parameters in zip(
                model.nest.dimensions,
                batched(values[:split], _DIMENSION_PARAMETERS, strict=True),
                strict=True,
            )
        )
        layout = Layout(model.footprints, NestConfig(dimensions, *values[split:]))
        if layout.find_violation():
            return None
        cycles = geometric_mean(model.estimate_cycles(layout, sizes).total for sizes in model.assumed_sizes)
        dimensions = tuple(
            DimensionConfig(a.tile, a.lanes, a.interleave, a.group) for a in layout.axes.values()
        )
        return Evaluation(
            replace(layout.config, dimensions=dimensions), cycles, model.estimate_resources(layout)
        )

    def list_neighbors(self, choice: Choice, signs: tuple[int, ...]) -> Iterator[Choice]:
        """Yield the choices that move one distinct parameter by each of `signs`."""
        for parameters in permutations(self.movable, len(signs)):
            neighbor = list(choice)
            for k, sign in zip(parameters, signs, strict=True):
                neighbor[k] += sign
            if all(0 <= neighbor[k] < len(self.values[k]) for k in parameters):
                yield tuple(neighbor)


def compute_overflow(resources: Resources, budget: Resources) -> float:
    """Return the largest ratio of LUTs, multipliers or block RAMs to their budget."""
    return max(resources[kind] / max(budget[kind], 0.5) for kind in ("lut4", "dsp", "bram"))


class TileSearch:
    """Minimizes the total cycles of several nests, so each gets area according to its marginal gain."""

    def __init__(self, models: Mapping[Part, NestModel]) -> None:
        self.spaces = {part: _NestSpace(model) for part, model in models.items()}

    def _evaluate(self, choices: Mapping[Part, Choice]) -> dict[Part, Evaluation]:
        return {
            part: result for part, choice in choices.items() if (result := self.spaces[part].evaluate(choice))
        }

    def _compute_cost(
        self, choices: Mapping[Part, Choice], budget: Resources, exponent: float, max_cycles: float = inf
    ) -> Cost:
        evaluations = self._evaluate(choices).values()
        cycles = sum(evaluation.cycles for evaluation in evaluations)
        if len(evaluations) < len(choices) or cycles > max_cycles:
            return inf, inf
        resources = sum((evaluation.resources for evaluation in evaluations), Resources())
        area = _SHELL_LUT4 + resources.lut4 + _LUT4_PER_DSP * resources.dsp + _LUT4_PER_BRAM * resources.bram
        return max(compute_overflow(resources, budget), 1), cycles * area**exponent

    def _anneal(self, parts: Sequence[Part], compute_cost: CostFunction, rng: Random) -> dict[Part, Choice]:
        """Return the best choices that simulated annealing visits."""

        def compute_energy(choices: Mapping[Part, Choice]) -> float:
            overflow, cost = compute_cost(choices)
            return _OVERFLOW_EXPONENT * log(overflow) + log(cost)

        weighted_parts = [part for part in parts for _ in self.spaces[part].movable]
        best = choices = {part: self.spaces[part].start for part in parts}
        best_energy = energy = compute_energy(choices)
        step_count = min(_STEPS_PER_PARAMETER * len(weighted_parts), _MAX_STEPS)
        for step in range(step_count):
            part, temperature = rng.choice(weighted_parts), _INITIAL_TEMPERATURE * (1 - step / step_count)
            candidate = choices | {part: self.spaces[part].perturb_choice(choices[part], rng)}
            new_energy = compute_energy(candidate)
            if new_energy <= energy + temperature / len(parts) * rng.expovariate():
                choices, energy = candidate, new_energy
                if energy < best_energy:
                    best, best_energy = choices, energy
        return best

    def _descend(self, choices: dict[Part, Choice], compute_cost: CostFunction) -> dict[Part, Choice]:
        """Return a local minimum of `compute_cost`."""
        level = 0
        while level < len(_MOVES):
            candidates = (
                choices | {part: neighbor}
                for part, choice in choices.items()
                for signs in _MOVES[level]
                for neighbor in self.spaces[part].list_neighbors(choice, signs)
            )
            best, (overflow, cost) = min(candidates, key=compute_cost, default=choices), compute_cost(choices)
            is_better = compute_cost(best) < (overflow, _MIN_IMPROVEMENT * cost)
            choices, level = (best, 0) if is_better else (choices, level + 1)
        return choices

    def choose_configs(self, parts: Sequence[Part], budget: Resources) -> dict[Part, Evaluation] | None:
        """Return the choice for each of `parts`, or None if the smallest designs exceed `budget` together."""
        compute_cost = partial(self._compute_cost, budget=budget, exponent=_AREA_EXPONENT)
        runs = (self._anneal(parts, compute_cost, Random(seed)) for seed in range(_RUN_COUNT))
        fastest = self._descend(min(runs, key=compute_cost), compute_cost)
        if compute_cost(fastest)[0] > 1:
            return None
        max_cycles = _MAX_SLOWDOWN * sum(evaluation.cycles for evaluation in self._evaluate(fastest).values())
        compute_cost = partial(compute_cost, exponent=_SHRINKING_EXPONENT, max_cycles=max_cycles)
        return self._evaluate(self._descend(fastest, compute_cost))
