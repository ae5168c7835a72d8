"""Runs passes. KERN2HW_DEBUG=verify checks each new kernel, and KERN2HW_DEBUG=dump also prints it."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from kern2hw.ir.attributes import Extension
from kern2hw.ir.ops import Function
from kern2hw.ir.printer import format_kernel
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import remove_dead_code
from kern2hw.ir.verifier import AddressStage, VerificationError, verify_ir
from kern2hw.passes.context import Context


@dataclass(frozen=True)
class PassInputs:
    """What the steps of a stage may read. `source` is the kernel before NDRange lowering, until "expand"."""

    source: Kernel
    context: Context
    get_shared_operator: Callable[[Function], Extension] | None = None


@dataclass(frozen=True)
class Step:
    """One call of a pass. It gets the kernel, `context` if it has that parameter, and `get_arguments`."""

    function: Callable[..., Kernel]
    get_arguments: Callable[[PassInputs], Mapping[str, object]] = lambda _: {}
    is_enabled: Callable[[PassInputs], bool] = lambda _: True

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def _takes_context(self) -> bool:
        return "context" in inspect.signature(self.function).parameters

    def run(self, kernel: Kernel, inputs: PassInputs, *, keep_loads: bool = False) -> Kernel:
        """Run the pass, and remove dead code if it returns a new kernel."""
        context = {"context": inputs.context} if self._takes_context else {}
        result = self.function(kernel, **context, **self.get_arguments(inputs))
        if result is not kernel:
            remove_dead_code(result.body, keep_loads=keep_loads)
        return result


@dataclass(frozen=True)
class Stage:
    """Steps in order. After each, all accesses are at `address_stage`."""

    steps: tuple[Step, ...]
    address_stage: AddressStage
    keep_loads: bool = False

    def run(self, kernel: Kernel, inputs: PassInputs) -> Kernel:
        debug = os.environ.get("KERN2HW_DEBUG")
        for step in (step for step in self.steps if step.is_enabled(inputs)):
            previous, kernel = kernel, step.run(kernel, inputs, keep_loads=self.keep_loads)
            if debug == "dump":
                print(f"# after {step.name}\n{format_kernel(kernel)}", file=sys.stderr)
            if debug and (kernel is not previous or step is self.steps[-1]):
                try:
                    verify_ir(kernel.body, stage=self.address_stage)
                except VerificationError as error:
                    error.add_note(f"in kernel '{kernel.name}' after {step.name}")
                    raise
        return kernel
