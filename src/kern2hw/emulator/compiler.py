"""Compiles a kernel to machine code."""

import numpy as np

from kern2hw.emulator import channels, checks, jit, scheduler
from kern2hw.emulator.assembler import LlvmModule
from kern2hw.emulator.body import LibraryEmitter
from kern2hw.emulator.effects import KernelEmitter
from kern2hw.emulator.groups import GroupEmitter
from kern2hw.emulator.memory import allocate_zeroed
from kern2hw.emulator.plan import EmulationPlan
from kern2hw.ir.attributes import Channel
from kern2hw.ir.opcodes import CHANNEL
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.options import Options

_EXTRA_STACK_BYTES = 1 << 18  # for library functions and signal handlers
_MAX_REUSED_STACK_BYTES = 1 << 20
_MAX_VECTORIZED_OPS = 3000
_MAX_OPTIMISED_LOOP_DEPTH = 16  # LLVM's loop passes take time that is quadratic in the depth


def _compute_loop_depth(body: list[Op]) -> int:
    return max((1 + _compute_loop_depth(op.body) for op in body if isinstance(op, Loop)), default=0)


class NativeKernel:
    """A compiled kernel. Its coroutine starts at the address `entry`, and needs `stack_bytes` of stack."""

    def __init__(self, plan: EmulationPlan, options: Options, channel_indices: dict[Channel, int]) -> None:
        module = LlvmModule()
        code = module.define_function("kernel", "void", ["ptr", "ptr"], scheduler.get_entry_convention())
        body = KernelEmitter(code, LibraryEmitter(module, options), plan, channel_indices)
        GroupEmitter(body).emit_kernel()
        if plan.checks:
            checks.load_check_library()
        ops = list(walk_ops(plan.body))
        for kind in sorted(CHANNEL.intersection(op.opcode for op in ops), key=str):
            channels.define_channel_call(module, kind)
        self.plan, self.fields, self.sites = plan, body.fields, list(plan.sites)
        self.stack_bytes = code.stack_bytes + sum(64 + op.width // 2 for op in ops) + _EXTRA_STACK_BYTES
        optimise = _compute_loop_depth(plan.body) <= _MAX_OPTIMISED_LOOP_DEPTH
        vectorize = optimise and not plan.checks and len(ops) < _MAX_VECTORIZED_OPS
        self._engine = jit.compile_text(str(module), optimise=optimise, vectorize=vectorize)
        self.entry = self._engine.get_function_address("kernel")
        self.reuses_stack = self.stack_bytes <= _MAX_REUSED_STACK_BYTES
        self._stack: np.ndarray | None = None

    def get_stack(self) -> np.ndarray:
        """Return a stack for the next launch. Launches never overlap, so they share a small one."""
        stack = self._stack
        if stack is None:
            stack = allocate_zeroed(
                -(-self.stack_bytes // 16) * 16, f"the arrays of kernel '{self.plan.kernel.name}'"
            )
            self._stack = stack if self.reuses_stack else None
        return stack
