"""A direct interpreter of integer IR, as the reference for the analyses."""

import zlib

from kern2hw.frontend import preprocess_text, translate_source
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop
from kern2hw.ir.semantics import EVALUABLE, evaluate_op, make_mask, to_signed
from kern2hw.options import Options


class IterationLimitError(Exception):
    pass


def translate_kernel(source):
    return translate_source(preprocess_text(source, "k.cl", Options()), Options()).kernels[0]


class Interpreter:
    """Runs one work-item. `leaves` maps (name, position) to the value of a launch field or work-item ID.

    A load returns a hash of its offset, and a store does nothing. `on_access(op)` sees each access that
    executes. `iterations` holds the iteration number of each open loop, and `trip_counts` each finished loop.
    """

    def __init__(self, leaves, on_access=lambda op: None, max_iterations=400):
        self.leaves, self.on_access, self.iterations_left = leaves, on_access, max_iterations
        self.values, self.iterations, self.trip_counts = {}, {}, []

    def __getitem__(self, op):
        if op.opcode in (Opcode.LAUNCH, Opcode.WORK_ITEM):
            return self.leaves[op.query] & make_mask(op.width)
        if op.opcode is Opcode.OBJECT:
            return op.memory_object.number
        return op.value if op.opcode is Opcode.CONST else self.values[op]

    def evaluate_pure(self, op, get_value):
        values, widths = [get_value(arg) for arg in op.operands], [arg.width for arg in op.operands]
        return evaluate_op(op.opcode, values, widths, op.width, op.attribute)

    def get_symbol_value(self, symbol):
        value = self.recompute_value(symbol.op)
        return to_signed(value, symbol.op.width) if symbol.low < 0 else value

    def recompute_value(self, op):
        """Return the value of `op` in the current iteration, even if it comes later in the body."""
        return self.evaluate_pure(op, self.recompute_value) if op.opcode in EVALUABLE else self[op]

    def run_body(self, body):
        for op in body:
            if isinstance(op, Loop):
                self.run_loop(op)
            elif op.opcode is Opcode.RESULT:
                self.values[op] = self.values.get(op.source_loop.outputs[op.output_index], 0)
            elif op.opcode in MEMORY:
                self.values[op] = zlib.crc32(str(self[op.byte_offset]).encode()) % 5
                if self[op.predicate]:
                    self.on_access(op)
            elif op.opcode not in EFFECTS:
                self.values[op] = self.evaluate_pure(op, self.__getitem__)
        return self

    def run_loop(self, loop):
        state, count, repeats = [self[init] for init in loop.inits], 0, self[loop.predicate]
        while repeats:
            if not self.iterations_left:
                raise IterationLimitError
            self.iterations_left -= 1
            self.iterations[loop] = count
            self.values.update(zip(loop.phis, state, strict=True))
            self.run_body(loop.body)
            state, count = [self[value] for value in loop.next_values], count + 1
            repeats = count < self[loop.trip_count] if loop.trip_count else self[loop.continue_condition]
        self.iterations.pop(loop, None)
        self.trip_counts.append((loop, count))
