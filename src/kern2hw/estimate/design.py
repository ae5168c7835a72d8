"""The estimate of a whole design, which the search, `check`, `build` and `explore` all use."""

from functools import cached_property

from kern2hw.ecp5.resources import Resources
from kern2hw.estimate.cycles import estimate_kernel_cycles
from kern2hw.estimate.global_memory import estimate_global_memory_usage
from kern2hw.estimate.host_buffers import estimate_host_buffers
from kern2hw.estimate.kernels import estimate_channel_usage, estimate_kernel_usage
from kern2hw.estimate.registers import estimate_pipeline_registers
from kern2hw.estimate.shell import estimate_shell_usage
from kern2hw.estimate.usage import ResourceUsage, merge_usage_by_line, sum_resources
from kern2hw.schedule.plan import DesignPlan
from kern2hw.schedule.registers import minimize_registers


class DesignEstimate:
    """The area and the cycles of `plan`. Each part is computed when it is first read."""

    def __init__(self, plan: DesignPlan) -> None:
        self.plan = plan

    @cached_property
    def logic(self) -> list[ResourceUsage]:
        """The kernels and channels, without pipeline registers."""
        kernels = (entry for kernel in self.plan.kernels for entry in estimate_kernel_usage(kernel))
        buffers = estimate_host_buffers(self.plan.host_buffers)
        return merge_usage_by_line([*kernels, *estimate_channel_usage(self.plan), *buffers])

    @cached_property
    def pipeline_registers(self) -> list[ResourceUsage]:
        """The slow part: it first completes the plan's register minimization, a linear program."""
        for kernel in self.plan.kernels:
            minimize_registers(kernel.top)
        return merge_usage_by_line(
            entry for kernel in self.plan.kernels for entry in estimate_pipeline_registers(kernel)
        )

    @cached_property
    def infrastructure(self) -> list[ResourceUsage]:
        """Load-store units, global memory, the shell, the link and the profiler."""
        return merge_usage_by_line(
            [*estimate_global_memory_usage(self.plan), *estimate_shell_usage(self.plan)]
        )

    @property
    def consumers(self) -> list[ResourceUsage]:
        return [*self.logic, *self.pipeline_registers, *self.infrastructure]

    @cached_property
    def kernel_resources(self) -> Resources:
        return sum_resources([*self.logic, *self.pipeline_registers])

    @cached_property
    def resources(self) -> Resources:
        return self.kernel_resources + sum_resources(self.infrastructure)

    @cached_property
    def cycles(self) -> dict[str, float]:
        """By kernel name. Run-time trip counts have assumed values, so these only compare designs."""
        return {plan.kernel.name: estimate_kernel_cycles(plan) for plan in self.plan.kernels}
