"""Induction variables that enumerate the work-items and work-groups of an NDRange."""

from collections.abc import Sequence
from typing import NamedTuple

from kern2hw.analysis.range_analysis import PhiInfo, Range, count_trailing_zeros
from kern2hw.ir.attributes import LaunchField, LaunchFieldName
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import ID_BITS, Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import make_mask
from kern2hw.passes.scalar.simplify import Simplifier

WIDTH = 32
DIMENSIONS = range(3)


class Counter(NamedTuple):
    name: str
    start: Op
    step: Op
    range: Range


class LoopDimension(NamedTuple):
    """Counters that increment together, and wrap after the first of them reaches `last`."""

    counters: Sequence[Counter]
    last: Op


class LaunchGeometry:
    """The launch's sizes as IR values, constant where the kernel's attributes fix them."""

    def __init__(self, b: Simplifier, kernel: Kernel, max_group_size: int | None) -> None:
        self.b = b
        self.required_size = kernel.attributes.reqd_work_group_size
        self.max_group_size = max_group_size or make_mask(ID_BITS)

    def get_field(self, name: LaunchFieldName, dimension: int = 0) -> Op:
        b, required_size = self.b, self.required_size
        if required_size and name in (LaunchFieldName.LOCAL_SIZE, LaunchFieldName.GROUP_ITEMS):
            return b.const(
                required_size[dimension] if name == LaunchFieldName.LOCAL_SIZE else self.max_group_size, WIDTH
            )
        bits = (
            self.max_group_size.bit_length()
            if name in (LaunchFieldName.LOCAL_SIZE, LaunchFieldName.GROUP_ITEMS)
            else ID_BITS
        )
        return b.resize(b.get_leaf(Opcode.LAUNCH, bits, LaunchField(name, dimension)), WIDTH)

    def _get_max_local_size(self, dimension: int) -> int:
        return self.required_size[dimension] if self.required_size else self.max_group_size

    def _make_dimension(
        self, name: str, start: Op, size: Op, step: int, value_range: Range, *extra_counters: Counter
    ) -> LoopDimension:
        b = self.b
        last = b.binary(Opcode.ADD, b.binary(Opcode.ADD, start, size), -step)
        return LoopDimension([Counter(name, start, b.const(step, WIDTH), value_range), *extra_counters], last)

    def make_global_dimensions(self, lanes: int) -> list[LoopDimension]:
        """Dimension 0 stays a multiple of `lanes`, so it may exceed the global range at either end."""
        dimensions = []
        for d, step in zip(DIMENSIONS, (lanes, 1, 1), strict=True):
            start, last = (
                self.b.binary(Opcode.AND, self.get_field(end, d), -step)
                for end in (LaunchFieldName.GLOBAL_OFFSET, LaunchFieldName.GLOBAL_LAST)
            )
            value_range = Range(0, (1 << ID_BITS) - step, count_trailing_zeros(step, 0))
            dimensions.append(
                LoopDimension([Counter(f"global_id{d}", start, self.b.const(step, WIDTH), value_range)], last)
            )
        return dimensions

    def make_local_dimensions(self, lanes: int) -> list[LoopDimension]:
        """Dimension 0 is rounded up to a multiple of `lanes`, unless the work-group size is required."""
        b, dimensions = self.b, []
        for d, step in zip(DIMENSIONS, (lanes, 1, 1), strict=True):
            value_range = Range(
                0, (self._get_max_local_size(d) - 1) // step * step, count_trailing_zeros(step, 0)
            )
            size = self.get_field(LaunchFieldName.LOCAL_SIZE, d)
            if step > 1 and not self.required_size:
                size = b.binary(Opcode.AND, b.binary(Opcode.ADD, size, step - 1), -step)
            dimensions.append(
                self._make_dimension(f"local_id{d}", b.const(0, WIDTH), size, step, value_range)
            )
        return dimensions

    def emit_group_trip_count(self, lanes: int) -> Op:
        """Emit the number of iterations per work-group, at `lanes` work-items per iteration."""
        b = self.b
        if self.required_size or lanes == 1:
            return b.binary(Opcode.UDIV, self.get_field(LaunchFieldName.GROUP_ITEMS), lanes)
        size_x, size_y, size_z = (self.get_field(LaunchFieldName.LOCAL_SIZE, d) for d in DIMENSIONS)
        row_iterations = b.binary(Opcode.UDIV, b.binary(Opcode.ADD, size_x, lanes - 1), lanes)
        rows = b.resize(
            b.slice(b.binary(Opcode.MUL, size_y, size_z), 0, self.max_group_size.bit_length()), WIDTH
        )
        return b.resize(
            b.slice(b.binary(Opcode.MUL, row_iterations, rows), 0, self.max_group_size.bit_length()), WIDTH
        )

    def emit_lane_active(self, dimension: LoopDimension, position: Op, lane: int, lanes: int) -> Op:
        """Emit the condition that `lane` has a work-item when local dimension 0 is at `position`."""
        b = self.b
        if self.required_size:
            return b.true
        last_lane = b.binary(
            Opcode.AND, b.binary(Opcode.ADD, self.get_field(LaunchFieldName.LOCAL_SIZE), -1), lanes - 1
        )
        return b.invert(
            b.all_of(b.binary(Opcode.EQ, position, dimension.last), b.binary(Opcode.ULT, last_lane, lane))
        )

    def make_group_dimensions(self) -> list[LoopDimension]:
        """Each dimension counts the group ID, then the global ID of the group's first work-item."""
        zero, dimensions = self.b.const(0, WIDTH), []
        for d in DIMENSIONS:
            # The host keeps every global ID within ID_BITS, so adding a local ID never carries further.
            max_base = (
                (1 << ID_BITS) - self._get_max_local_size(d)
                if self._get_max_local_size(d) < 1 << 16
                else make_mask(ID_BITS)
            )
            first = Counter(
                f"group_base{d}",
                self.get_field(LaunchFieldName.GLOBAL_OFFSET, d),
                self.get_field(LaunchFieldName.LOCAL_SIZE, d),
                Range(0, max_base),
            )
            value_range = Range(0, make_mask(ID_BITS))
            dimensions.append(
                self._make_dimension(
                    f"group_id{d}", zero, self.get_field(LaunchFieldName.NUM_GROUPS, d), 1, value_range, first
                )
            )
        return dimensions


class MixedRadixCounter:
    """A loop-carried counter whose first dimension varies fastest. See `values[dimension][counter]`."""

    def __init__(self, b: Simplifier, loop: Loop, dimensions: Sequence[LoopDimension]) -> None:
        self.b, self.dimensions = b, dimensions
        self.values = [
            [b.phi(loop, counter.start) for counter in dimension.counters] for dimension in dimensions
        ]
        for position, (dimension, phis) in enumerate(zip(dimensions, self.values, strict=True)):
            for counter, phi in zip(dimension.counters, phis, strict=True):
                stride_estimate = counter.step.constant if position == 0 else 0
                phi.name, phi.attribute = (
                    counter.name,
                    PhiInfo(counter.range, stride_estimate, is_predefined=True),
                )

    def emit_increment(self) -> None:
        b, carry = self.b, self.b.true
        nonconstant_indices = [
            k
            for k, dimension in enumerate(self.dimensions)
            if dimension.last is not dimension.counters[0].start
        ]
        for position in nonconstant_indices:
            dimension, old = self.dimensions[position], self.values[position]
            wraps = (
                b.false
                if position == nonconstant_indices[-1]
                else b.binary(Opcode.EQ, old[0], dimension.last)
            )
            self.values[position] = [
                b.select(
                    carry, b.select(wraps, counter.start, b.binary(Opcode.ADD, value, counter.step)), value
                )
                for counter, value in zip(dimension.counters, old, strict=True)
            ]
            carry = b.all_of(carry, wraps)

    @property
    def next_values(self) -> list[Op]:
        return [value for dimension in self.values for value in dimension]
