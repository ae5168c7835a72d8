"""The plan of a whole design: all that the hardware generator and the estimator read."""

from dataclasses import dataclass, field

from kern2hw.errors import Diagnostic
from kern2hw.ir.attributes import Channel, PrintFormat
from kern2hw.options import Options
from kern2hw.schedule.blocks import KernelPlan
from kern2hw.schedule.describe import describe_loops, describe_memories
from kern2hw.schedule.global_memory.spec import MemorySpec
from kern2hw.schedule.summary import LoopSummary, MemorySummary


@dataclass(frozen=True, eq=False)
class DesignPlan:
    options: Options
    memory: MemorySpec
    kernels: list[KernelPlan]
    channels: list[Channel]  # those in use
    printf_formats: dict[Channel, tuple[PrintFormat, ...]]  # a payload is a 32-bit index, then the operands
    warnings: list[Diagnostic]
    host_buffers: dict[Channel, int] = field(default_factory=dict)  # their bytes, with a fast link

    @property
    def loops(self) -> list[LoopSummary]:
        return [loop for kernel in self.kernels for loop in describe_loops(kernel)]

    @property
    def memories(self) -> list[MemorySummary]:
        return [memory for kernel in self.kernels for memory in describe_memories(kernel)]
