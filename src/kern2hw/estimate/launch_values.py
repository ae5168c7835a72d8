"""Evaluates a kernel's integer values at one launch and in one iteration of each loop, without its data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from kern2hw.analysis.induction import Increment, InductionVariable, find_induction_variables
from kern2hw.estimate.formula import create_parameter, replace_value
from kern2hw.ir.attributes import LaunchField, LaunchFieldName, LoopKind
from kern2hw.ir.opcodes import FLOAT, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import EVALUABLE, evaluate_op, make_mask, to_signed

MAX_STEPPED_ITERATIONS = 64  # of a counter that is not affine, such as one that doubles
_COUNTER_NAME = re.compile(r"(global_id|local_id|group_id|group_base)(\d)")  # see `ndrange/index_space.py`

type Axis = Loop | str  # a source loop, or the name of a counter of work-items or work-groups


@dataclass(frozen=True)
class LaunchShape:
    """All that trip counts depend on besides data."""

    arguments: Mapping[str, int] = field(default_factory=dict)  # the bits of scalars, by name
    global_size: Sequence[int] = ()
    local_size: Sequence[int] = ()
    is_typical: bool = False  # some trip counts come from assumed values


class Value(NamedTuple):
    """`number` is a reading of `bits`, signed or not. It is None if it is not a polynomial."""

    bits: int
    number: float | None


def has_id_counters(loop: Loop) -> bool:
    """Return whether `loop` enumerates several dimensions of work-items or work-groups."""
    has_counters = not loop.trip_count or any(_COUNTER_NAME.fullmatch(phi.name) for phi in loop.phis)
    return loop.info.kind is not LoopKind.SOURCE and has_counters


def _create_value(bits: int, width: int, estimate: float | None) -> Value:
    """Return `bits` with the formula of `estimate`, if that differs only by a rounding error."""
    if estimate is not None:
        nearest = min(bits, to_signed(bits, width), key=lambda reading: abs(reading - float(estimate)))
        if abs(nearest - float(estimate)) <= max(abs(nearest) / 2, 1):
            return Value(bits, replace_value(estimate, nearest))
    return Value(bits, bits if width <= 6 else None)


def _estimate_result(op: Op, operands: Sequence[Value]) -> float | None:
    """Apply `op` to real numbers, without rounding or wrap-around."""
    numbers = [value.number for value in operands if value.number is not None]
    if len(numbers) < len(operands):
        return None
    match op.opcode:
        case Opcode.ADD:
            return numbers[0] + numbers[1]
        case Opcode.SUB:
            return numbers[0] - numbers[1]
        case Opcode.MUL:
            return numbers[0] * numbers[1]
        case Opcode.NOT:
            return -1 - numbers[0]
        case Opcode.UDIV | Opcode.SDIV if numbers[1]:
            return numbers[0] / numbers[1]
        case Opcode.SHL | Opcode.LSHR | Opcode.ASHR if op.operands[1].constant is not None:
            return numbers[0] * 2.0 ** (min(op.operands[1].value, op.width) * (op.opcode is Opcode.SHL or -1))
        case Opcode.SLICE:
            return numbers[0] / (1 << op.low_bit)
        case Opcode.CONCAT:
            total, scale = 0.0, 1
            for part, value, number in zip(op.operands, operands, numbers, strict=True):
                total += (number if part.constant is None else value.bits) * scale
                scale <<= part.width
            return total
        case Opcode.SEXT | Opcode.AND | Opcode.OR:  # a mask that rounds
            return numbers[0]
    return None


class LaunchValues:
    """The values of `kernel` that do not depend on loops or data. `parameters` has each formula's inputs."""

    def __init__(self, kernel: Kernel, shape: LaunchShape) -> None:
        self.kernel, self.shape = kernel, shape
        self.parameters: dict[str, float] = {}
        self.read_axes: set[Axis] = set()
        self.loops = {phi: op for op in walk_ops(kernel.body) if isinstance(op, Loop) for phi in op.phis}
        self.inputs: dict[Op, Op] = {}  # variables that stand for other values
        self._variables: dict[Loop, dict[Op, InductionVariable]] = {}

    def get_parameter(self, name: str, value: float) -> float:
        self.parameters[name] = value
        return create_parameter(name, value)

    def get_induction_variable(self, phi: Op) -> InductionVariable | None:
        if (loop := self.loops[phi]) not in self._variables:
            self._variables[loop] = find_induction_variables(loop)
        return self._variables[loop].get(phi)

    def get_size(self, name: str, dimension: int) -> float:
        """Return the `global_size`, `local_size` or `num_groups` of `dimension`."""
        if name == LaunchFieldName.NUM_GROUPS:
            return self.get_size("global_size", dimension) / self.get_size("local_size", dimension)
        is_global = name == LaunchFieldName.GLOBAL_SIZE
        if not is_global and (required_size := self.kernel.attributes.reqd_work_group_size):
            return required_size[dimension]
        sizes = self.shape.global_size if is_global else self.shape.local_size
        size = sizes[dimension] if dimension < len(sizes) else 1
        return self.get_parameter(f"{name}({dimension})", size) if size > 1 else size

    def get_field(self, launch_field: LaunchField) -> float | None:
        name, position = launch_field
        match name:
            case LaunchFieldName.ARGUMENT:
                parameter = self.kernel.parameters[position]
                if (bits := self.shape.arguments.get(parameter.name)) is None:
                    return None
                is_signed = (parameter.type.scalar or "").startswith("i")
                return self.get_parameter(
                    parameter.name, to_signed(bits, 8 * parameter.type.size) if is_signed else bits
                )
            case LaunchFieldName.GLOBAL_SIZE | LaunchFieldName.LOCAL_SIZE | LaunchFieldName.NUM_GROUPS:
                return self.get_size(name, position)
            case LaunchFieldName.GLOBAL_OFFSET:
                return 0
            case LaunchFieldName.GLOBAL_LAST:
                return self.get_size("global_size", position) - 1
            case LaunchFieldName.ITEMS | LaunchFieldName.ROWS:
                return prod(self.get_size("global_size", d) for d in range(name == LaunchFieldName.ROWS, 3))
            case LaunchFieldName.GROUPS:
                return prod(self.get_size("num_groups", d) for d in range(3))
            case LaunchFieldName.GROUP_ITEMS:
                return prod(self.get_size("local_size", d) for d in range(3))
        return None

    def list_counters(self, loop: Loop) -> dict[str, float]:
        """Return the ID counters of `loop`, innermost first, each with the number of its values."""
        names = {phi.name.rstrip("012") for phi in loop.phis}
        if loop.info.kind is LoopKind.WORK_GROUPS:
            kinds = {"group_id": "num_groups"}
        elif "global_id" in names:
            kinds = {"global_id": "global_size"}
        else:
            kinds = {"local_id": "local_size"} | (
                {"group_id": "num_groups"} if loop in self.kernel.body else {}
            )
        counts = {f"{kind}{d}": self.get_size(size, d) for kind, size in kinds.items() for d in range(3)}
        innermost, lanes = next(iter(counts)), loop.info.lanes
        counts[innermost] = replace_value(counts[innermost] / lanes, -(-counts[innermost] // lanes))
        return counts


class Iteration:
    """The values in the iteration that has `indexes`, each counted from 0. A missing index is 0."""

    def __init__(self, launch: LaunchValues, indexes: Mapping[Axis, float]) -> None:
        self.launch, self.indexes = launch, indexes
        self._values: dict[Op, Value | None] = {}
        self._previous: dict[Loop, Iteration] = {}

    def copy_with_indexes(self, indexes: Mapping[Axis, float]) -> Iteration:
        return Iteration(self.launch, {**self.indexes, **indexes})

    def get_next_iteration(self, loop: Loop) -> Iteration:
        iteration = self.copy_with_indexes({loop: self.indexes.get(loop, 0) + 1})
        iteration._previous[loop] = self
        return iteration

    def evaluate(self, root: Op) -> Value | None:
        """Return the value of `root`, or None if it depends on data."""
        pending = [root]
        while pending:
            op = pending[-1]
            operands = op.operands if op.opcode in EVALUABLE else ()
            if op not in self._values and (missing := [arg for arg in operands if arg not in self._values]):
                pending += missing
            elif pending.pop() not in self._values:
                self._values[op] = self._compute_value(op)
        return self._values[root]

    def evaluate_increment(self, increment: Increment) -> float | None:
        total: float = increment.constant
        for op, sign in increment.terms:
            if (value := self.evaluate(op)) is None:
                return None
            total += sign * (to_signed(value.bits, op.width) if value.number is None else value.number)
        return total

    def _compute_value(self, op: Op) -> Value | None:
        if op.opcode is Opcode.CONST:
            return Value(op.value, to_signed(op.value, op.width) if op.width > 1 else op.value)
        if op.opcode in EVALUABLE:
            return self._compute_result(op)
        if op in self.launch.inputs:
            return self.evaluate(self.launch.inputs[op])
        if op in self.launch.loops:
            return self._compute_phi(op, self.launch.loops[op])
        if op.opcode is Opcode.WORK_ITEM:  # before NDRange lowering, this is the first work-item
            return Value(0, 0)
        number = self.launch.get_field(op.launch_field) if op.opcode is Opcode.LAUNCH else None
        return None if number is None else Value(round(number) & make_mask(op.width), number)

    def _compute_result(self, op: Op) -> Value | None:
        values = [self._values[arg] for arg in op.operands]
        if op.opcode is Opcode.SELECT and values[0]:
            return values[1] if values[0].bits else values[2]
        known = [value for value in values if value]
        if len(known) < len(values):
            absorbing = {Opcode.AND: 0, Opcode.OR: make_mask(op.width)}.get(op.opcode)
            return next((value for value in known if value.bits == absorbing), None)
        widths = [arg.width for arg in op.operands]
        bits = evaluate_op(op.opcode, [value.bits for value in known], widths, op.width, op.attribute)
        return _create_value(bits, op.width, None if op.opcode in FLOAT else _estimate_result(op, known))

    def _compute_phi(self, phi: Op, loop: Loop) -> Value | None:
        launch, position = self.launch, loop.phis.index(phi)
        axis: Axis = loop
        step: float | None = None
        if has_id_counters(loop):
            if not (match := _COUNTER_NAME.fullmatch(phi.name)):
                return None
            axis = phi.name.replace("group_base", "group_id")
            step = loop.info.lanes if axis == next(iter(launch.list_counters(loop))) else 1
            step *= launch.get_size("local_size", int(match[2])) if match[1] == "group_base" else 1
        elif variable := launch.get_induction_variable(phi):
            step = self.evaluate_increment(variable.step)
        launch.read_axes.add(axis)
        index, first = self.indexes.get(axis, 0), self.evaluate(loop.inits[position])
        if not index or first is None:
            return first
        if step is not None:
            bits = first.bits + round(step) * round(index) & make_mask(phi.width)
            return _create_value(
                bits, phi.width, None if first.number is None else first.number + step * index
            )
        if index >= MAX_STEPPED_ITERATIONS:
            return None
        if loop not in self._previous:
            self._previous[loop] = self.copy_with_indexes({loop: round(index) - 1})
        return self._previous[loop].evaluate(loop.next_values[position])
