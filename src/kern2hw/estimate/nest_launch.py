"""Evaluates the addresses and the guards of a tiled nest at one launch."""

from collections.abc import Mapping
from random import Random
from statistics import fmean

from kern2hw.estimate.launch_values import Iteration, LaunchValues
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.semantics import to_signed
from kern2hw.loopnest.model import Dimension

_SAMPLE_COUNT = 48


class NestLaunch:
    """A nest with the trip counts `sizes`, whose invariants are in `values`."""

    def __init__(self, values: LaunchValues, sizes: Mapping[Dimension, float]) -> None:
        self.values, self.sizes, generator = values, sizes, Random(0)
        columns = [  # a Latin hypercube
            [
                int(size * (k + 0.5) / _SAMPLE_COUNT)
                for k in generator.sample(range(_SAMPLE_COUNT), _SAMPLE_COUNT)
            ]
            for size in sizes.values()
        ]
        self._points = [dict(zip(sizes, row, strict=True)) for row in zip(*columns, strict=True)]

    def _evaluate(self, op: Op, point: Mapping[Dimension, int]) -> int | None:
        self.values.inputs |= {d.index: Op(Opcode.CONST, (), d.index.width, k) for d, k in point.items()}
        value = Iteration(self.values, {}).evaluate(op)
        return value and to_signed(value.bits, op.width)

    def measure_share(self, predicate: Op) -> float:
        """Return the fraction of the iterations in which `predicate` may be true."""
        return fmean(self._evaluate(predicate, point) != 0 for point in self._points)

    def measure_strides(self, offset: Op) -> dict[Op, float]:
        """Return the step of `offset` for each index variable, where no data decide it."""
        middle = {dimension: int(size - 1) // 2 for dimension, size in self.sizes.items()}
        first = self._evaluate(offset, middle)
        nexts = {d.index: self._evaluate(offset, middle | {d: middle[d] + 1}) for d in middle}
        return {index: abs(x - first) for index, x in nexts.items() if first is not None and x is not None}
