"""Chooses the sharing factor: how many operations are time-multiplexed on each operator."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from kern2hw.config import KernelConfig
from kern2hw.ecp5.resources import Resources
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Function, Loop, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.options import Options
from kern2hw.passes.lowering.inline import get_shareable_callee
from kern2hw.schedule.shared_operators import estimate_function_resources

_SHARING_FACTORS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_MAX_OPERATOR_FRACTION, _MAX_OPERATOR_FRACTION_SHARED = 0.8, 0.6  # of the LUTs, for the operators alone
_MUX_LUT4 = 45  # per time-multiplexed operation
_POOL_PORT_LUT4 = 200  # the result FIFO and the multiplexer input of one segment
_DSP_PER_PRODUCT = 2  # reserved per integer multiplication, whose width is not yet known


def count_shareable_calls(kernel: Kernel, options: Options) -> Iterator[tuple[Function, int]]:
    """Yield (function, call count) for each shareable function in each block of `kernel`."""
    for body in (kernel.body, *(op.body for op in walk_ops(kernel.body) if isinstance(op, Loop))):
        yield from Counter(
            filter(None, (get_shareable_callee(op, op.operands, options) for op in body))
        ).items()


def _pool_demands(demands: Iterable[tuple[Function, int]]) -> Iterable[tuple[Function, int]]:
    """A pool has as many operators of a function as its busiest block needs."""
    return dict(sorted(demands, key=lambda demand: demand[1])).items()


def choose_sharing(kernels: Sequence[Kernel], options: Options, budget: Resources) -> KernelConfig:
    """Return the sharing that fits `budget`. Operators are pooled if that lowers the sharing factor."""
    factor, pooled_factor = (
        _choose_sharing_factor(kernels, options, budget, pools) for pools in (False, True)
    )
    return KernelConfig(sharing_factor=min(factor, pooled_factor), pools_operators=pooled_factor < factor)


def _choose_sharing_factor(
    kernels: Sequence[Kernel], options: Options, budget: Resources, pools: bool
) -> int:
    """Return the smallest number of operations per operator at which the design fits `budget`."""
    calls = [list(count_shareable_calls(kernel, options)) for kernel in kernels]
    demands = [demand for each in calls for demand in (_pool_demands(each) if pools else each)]
    call_count = sum(count for each in calls for _, count in each)
    products = sum(
        op.opcode is Opcode.MUL and op.operands[1].opcode is not Opcode.CONST
        for k in kernels
        for op in walk_ops(k.body)
    )

    def fits_budget(sharing_factor: int, lut_fraction: float) -> bool:
        units = [
            (estimate_function_resources(function), -(-count // sharing_factor))
            for function, count in demands
        ]
        muxes = call_count * (_POOL_PORT_LUT4 // sharing_factor * pools + _MUX_LUT4 * (sharing_factor > 1))
        dsp = max(budget.dsp - _DSP_PER_PRODUCT * products, budget.dsp // 4)
        lut4 = muxes + sum(resources.lut4 * count for resources, count in units)
        return (
            lut4 <= lut_fraction * budget.lut4
            and sum(resources.dsp * count for resources, count in units) <= dsp
        )

    if fits_budget(1, _MAX_OPERATOR_FRACTION_SHARED if pools else _MAX_OPERATOR_FRACTION):
        return 1
    if all(count == 1 for _, count in demands):
        return 1
    return next(
        (
            sharing_factor
            for sharing_factor in _SHARING_FACTORS
            if fits_budget(sharing_factor, _MAX_OPERATOR_FRACTION_SHARED)
        ),
        _SHARING_FACTORS[-1],
    )


def increase_sharing_factor(sharing_factor: int, utilization_ratio: float) -> int:
    return next(
        (factor for factor in _SHARING_FACTORS if factor >= sharing_factor * utilization_ratio),
        _SHARING_FACTORS[-1],
    )
