"""Emits LLVM code for a sequence of operations, with branches around those that are not demanded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from kern2hw.analysis.dataflow import FreeValues, is_effect
from kern2hw.emulator.analysis import collect_loop_results
from kern2hw.emulator.arithmetic import emit_pure
from kern2hw.emulator.assembler import FunctionBuilder, LlvmModule, Value
from kern2hw.emulator.guards import Condition, assign_branch_conditions
from kern2hw.ir.opcodes import FLOAT, Opcode
from kern2hw.ir.ops import Function, Loop, Op
from kern2hw.options import Options

# Emits a loop's back edge, given the continue condition and the next values.
type Latch = Callable[[Value, Sequence[Value]], None]


class LibraryEmitter:
    """Emits each library function once per LLVM module."""

    def __init__(self, module: LlvmModule, options: Options) -> None:
        self.module, self.options = module, options
        self.soft_floats = options.denorms_are_zero or options.fast_relaxed_math
        self.names: dict[Function, str] = {}

    def get_symbol(self, function: Function) -> str:
        if function not in self.names:
            name = self.names[function] = f"function{len(self.names)}"
            types = [f"i{parameter.width}" for parameter in function.parameters]
            code = self.module.define_function(name, f"i{function.result.width}", types, "internal")
            body = BodyEmitter(code, self)
            body.values.update(zip(function.parameters, code.parameters, strict=True))
            body.emit_ops(function.body, [function.result])
            code.ret(body[function.result])
        return self.names[function]

    def find_implementation(self, op: Op) -> Function | None:
        """Return the library function that implements `op`, if any.

        Relaxed and `half` operations have no native equivalent, so they use the hardware's soft-float code.
        """
        if op.opcode is Opcode.CALL:
            return op.callee
        if op.opcode not in FLOAT:
            return None
        is_half = 16 in (op.width, op.operands[0].width)  # a conversion's integer has 32 or 64 bits
        if not (self.soft_floats or is_half or op.opcode is Opcode.FMAD):
            return None
        from kern2hw import builtins, frontend

        name = builtins.get_soft_float_name(op.opcode, op.operands[0].width, op.width, self.options)
        return frontend.get_library_function(name)


class BodyEmitter:
    """Emits library functions; `KernelEmitter` extends it for kernels. `self[op]` is the value of `op`."""

    def __init__(self, code: FunctionBuilder, library: LibraryEmitter) -> None:
        self.code, self.library = code, library
        self.values: dict[Op, Value] = {}
        self.free_values = FreeValues()

    def __getitem__(self, op: Op) -> Value:
        return self.values.get(op) or self.emit_leaf(op)

    def emit_leaf(self, op: Op) -> Value:
        assert op.opcode in (Opcode.CONST, Opcode.OBJECT), f"{op} is not in scope"
        return self.code.to_value(
            op.value if op.opcode is Opcode.CONST else op.memory_object.number, f"i{op.width}"
        )

    def emit_effect(self, op: Op) -> Value | None:
        """Emit `op`, whose predicate is known to be 1. A library function's only effects are table loads."""
        table, offset = op.target, self[op.byte_offset]
        assert table.data is not None
        in_bounds = offset < len(table.data) - op.width // 8 + 1
        return (
            self.code.add_constant_table(table.data)
            .get_element_pointer(in_bounds.select(offset, 0))
            .load(f"i{op.width}")
        )

    @contextmanager
    def emit_loop_control(self, loop: Loop) -> Iterator[Latch]:
        header = self.code.enter_block(self.code.create_label())
        yield lambda continue_condition, _: self.code.jump_if(continue_condition, header)

    def emit_pure(self, op: Op) -> Value:
        args = [self[arg] for arg in op.operands]
        if function := self.library.find_implementation(op):
            args = [arg.resize(p.width) for arg, p in zip(args, function.parameters, strict=True)]
            value = self.code.call(f"i{function.result.width}", self.library.get_symbol(function), *args)
            return value.resize(op.width)
        return emit_pure(self.code, op, args)

    def emit_ops(self, ops: Sequence[Op], roots: Sequence[Op]) -> None:
        """Emit the operations in `ops` that effects and `roots` depend on."""
        guarded_ops = assign_branch_conditions(ops, roots, self.free_values)
        outputs = collect_loop_results(ops)
        last_use: dict[Op, int] = {}
        for index, (op, nest) in enumerate(guarded_ops):
            read = self.free_values.get_operands(op)
            last_use.update(dict.fromkeys([*read, *(condition for condition, _ in nest)], index))
        last_use.update(dict.fromkeys(roots, len(guarded_ops)))

        open_branches: list[_Branch] = []
        for index, (op, nest) in enumerate(guarded_ops):
            while (
                open_branches and [branch.condition for branch in open_branches] != nest[: len(open_branches)]
            ):
                self._close_branch(open_branches, last_use, index)
            open_branches += [_Branch(self, condition) for condition in nest[len(open_branches) :]]
            if isinstance(op, Loop):
                self.emit_loop(op, outputs[op])
            elif value := self.emit_effect(op) if is_effect(op) else self.emit_pure(op):
                self.values[op] = value
            if open_branches:
                open_branches[-1].defined += outputs[op] if isinstance(op, Loop) else [op]
        while open_branches:
            self._close_branch(open_branches, last_use, len(guarded_ops))

    def _close_branch(self, open_branches: list[_Branch], last_use: dict[Op, int], index: int) -> None:
        branch, code = open_branches.pop(), self.code
        end = code.block
        code.enter_block(branch.merge_label)
        for op in branch.defined:
            if last_use.get(op, -1) >= index:
                value = self.values[op]
                phi = f"phi {value.type} [{value.text}, %{end}], [0, %{branch.predecessor}]"
                self.values[op] = code.emit(value.type, phi)
                if open_branches:
                    open_branches[-1].defined.append(op)

    def emit_loop(self, loop: Loop, outputs: Sequence[Op]) -> None:
        slots = [self.code.create_variable(self[init]) for init in loop.inits]
        with self.emit_loop_control(loop) as latch:
            self.values.update({phi: slot.get() for phi, slot in zip(loop.phis, slots, strict=True)})
            self.emit_ops(loop.body, loop.end_values)
            next_values = [self[next_value] for next_value in loop.next_values]
            for slot, next_value in zip(slots, next_values, strict=True):
                slot.set(next_value)
            latch(self[loop.continue_condition], next_values)
        self.values.update({result: self[loop.outputs[result.output_index]] for result in outputs})


class _Branch:
    """An open `if`."""

    def __init__(self, body: BodyEmitter, condition: Condition) -> None:
        code, (op, truth) = body.code, condition
        self.condition, self.predecessor, self.merge_label = condition, code.block, code.create_label()
        self.defined: list[Op] = []
        code.jump_if(~body[op] if truth else body[op], self.merge_label)
