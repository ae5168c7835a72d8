"""Emits a kernel's loads, stores and atomics, with their checks."""

from collections.abc import Sequence
from typing import NamedTuple

from kern2hw.emulator.assembler import FunctionBuilder, Record, Value, get_element_record
from kern2hw.emulator.layout import ATOMIC, DEFINED, SITE_SHIFT, WRITE, Fault, Region, Shadow
from kern2hw.emulator.plan import EmulationPlan, get_access_size
from kern2hw.emulator.scheduler import emit_fault
from kern2hw.emulator.undefined import LOCAL_SHIFT, OBJECT_SHIFT, OFFSET_SHIFT, STRONG_SHIFT
from kern2hw.ir.attributes import AtomicOperation, MemoryObject, Space
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op


class IvdepIteration(NamedTuple):
    """The current iteration of an `ivdep` loop. Tags keep increasing across invocations of the loop."""

    tag: Value
    first_tag: Value
    min_tag: Value  # the earliest iteration that the current one must not depend on


class _ObjectBounds(NamedTuple):
    base: Value
    size: Value
    object_index: Value  # into the kernel's memory objects


class AccessEmitter:
    """`item_index` is the running work-item's index in its group. `iterations` is keyed by `ivdep` index."""

    def __init__(self, code: FunctionBuilder, task: Record, plan: EmulationPlan) -> None:
        self.code, self.task, self.plan = code, task, plan
        self.item_index = code.to_value(0)
        self.iterations: dict[int, IvdepIteration] = {}
        self.proven_offsets: dict[Op, Value] = {}  # offsets known to be in bounds
        self.in_bounds_accesses: set[Op] = set()  # accesses whose offset operands are known to be in bounds
        self.in_polling_loop = False  # inside a polling loop, where a store that changes memory is an event
        self._storage: dict[MemoryObject, tuple[Value, Value]] = {}

    def get_region(self, object_index: Value | int) -> Record:
        return get_element_record(self.task.regions, object_index, Region)

    def _get_item_stride(self, target: MemoryObject) -> int:
        """Return the bytes between work-items' copies of `target`, or 0 if they share one copy.

        Work-items that run to completion one after another can reuse the same private memory.
        """
        return target.size if target.space is Space.PRIVATE and self.plan.lockstep_ops else 0

    def _get_storage(self, target: MemoryObject) -> tuple[Value, Value]:
        code, object_index = self.code, self.plan.object_indices[target]
        if target not in self._storage:
            with code.emit_in_entry_block():
                if target.argument is not None and target.space is not Space.PRIVATE:
                    region = self.get_region(object_index)
                    self._storage[target] = region.base, region.size
                elif target.data is not None:
                    self._storage[target] = (
                        code.add_constant_table(target.data),
                        code.to_value(len(target.data)),
                    )
                else:
                    size = self._get_item_stride(target) * self.plan.max_items or target.size
                    self._storage[target] = code.allocate_zeroed(size), code.to_value(target.size)
        return self._storage[target]

    def _get_bounds(self, target: MemoryObject) -> _ObjectBounds:
        base, size = self._get_storage(target)
        if stride := self._get_item_stride(target):
            base = base.get_element_pointer(self.item_index * stride)
        return _ObjectBounds(base, size, self.code.to_value(self.plan.object_indices[target]))

    def get_size(self, target: MemoryObject) -> Value:
        return self._get_storage(target)[1]

    def _select_bounds(self, access: Op, object_number: Value) -> _ObjectBounds:
        """Return the bounds of the object `object_number`, with size 0 if `access` cannot target it."""
        bounds = _ObjectBounds(self.code.to_value(0, "ptr"), self.code.to_value(0), self.code.to_value(0))
        for target in self.plan.targets[access]:
            candidate = self._get_bounds(target)
            if access.object_operand.opcode is Opcode.OBJECT:
                return candidate
            hit = object_number.eq(target.number)
            bounds = _ObjectBounds(*(hit.select(a, b) for a, b in zip(candidate, bounds, strict=True)))
        return bounds

    def emit_identity(self, object_number: Value) -> Value:
        result = object_number.resize(64)
        for target, object_index in self.plan.object_indices.items():
            if target.is_buffer:
                with self.code.emit_in_entry_block():
                    identity = self.get_region(object_index).identity
                result = object_number.eq(target.number).select(identity, result)
        return result.resize(32)

    def mark_uninitialised(self, target: MemoryObject) -> None:
        """Mark a local object, or the running work-item's private object, as never written."""
        region = self.get_region(self.plan.object_indices[target])
        shadow = Record(region.origins, Shadow)
        cells = shadow.get_field_pointer("planes").load("ptr")
        if stride := self._get_item_stride(target):
            cells = cells.get_word_pointer((self.item_index * stride) >> shadow.shift)
        self.code.clear_memory(cells, (region.size >> shadow.shift) << 3)

    def emit_origin_access(self, op: Op, args: Sequence[Value]) -> Value | None:
        """Emit an `origin_load` or `origin_store`. Its access has already passed the bounds check."""
        access, (object_number, offset, _, *stored) = op.tracked_access, args
        object_index = self._select_bounds(access, object_number).object_index
        region, cell = self.get_region(object_index), offset
        if access.access.space is Space.PRIVATE and self.plan.lockstep_ops:
            cell += self.item_index * region.size
        cell_arguments = (region, cell, get_access_size(access))
        if stored:
            self.code.call("void", "kern2hw_origin_store", *cell_arguments, *stored)
            return None
        shadow, loaded_origin = Record(region.origins, Shadow), self.code.create_variable(0)
        first = shadow.get_field_pointer("planes").load("ptr").get_word_pointer(cell >> shadow.shift).load()
        with self.code.emit_if(first.ne(DEFINED), likely=False):
            origin = (
                (offset << OFFSET_SHIFT)
                | (object_index << OBJECT_SHIFT)
                | (self.plan.get_site_index(access) + 2)
            )
            origin |= (region.is_local << LOCAL_SHIFT) | (1 << STRONG_SHIFT)
            loaded_origin.set(self.code.call("i64", "kern2hw_origin_load", *cell_arguments, origin))
        return loaded_origin.get()

    def emit_access(self, op: Op, args: Sequence[Value]) -> Value | None:
        """Emit `op`. Without checks, an out-of-bounds access is dropped to protect the host's memory."""
        code, (object_number, offset, offset_overflow, *data) = self.code, args
        bounds, size = self._select_bounds(op, object_number), get_access_size(op)
        out_of_bounds = offset_overflow | (offset >= bounds.size.call_intrinsic("usub.sat", size - 1))
        if op in self.proven_offsets or op in self.in_bounds_accesses:
            offset, out_of_bounds = self.proven_offsets.get(op, offset), code.to_value(0, "i1")
        result = code.create_variable(0, f"i{8 * size}")
        if self.plan.checks:
            with code.emit_if(out_of_bounds | offset.has_any_bit(op.access.align - 1), likely=False):
                emit_fault(
                    code,
                    self.task,
                    Fault.ADDRESS,
                    self.plan.get_site_index(op),
                    object_number,
                    offset,
                    offset_overflow,
                )
        with code.emit_if(~out_of_bounds, likely=True):
            result.set(
                self._emit_memory_operation(op, bounds, offset, [value.resize(8 * size) for value in data])
            )
        return result.get().resize(op.width) if op.width else None

    def _emit_memory_operation(
        self, op: Op, bounds: _ObjectBounds, offset: Value, data: Sequence[Value]
    ) -> Value:
        address = bounds.base.get_element_pointer(offset)
        old = address.load(
            f"i{8 * get_access_size(op)}", volatile=op.access.volatile and op.opcode is Opcode.LOAD
        )
        new = (
            _emit_atomic_update(atomic, old, *data)
            if (atomic := op.access.atomic)
            else data[0]
            if data
            else old
        )
        if self.plan.checks:
            read = ATOMIC if op in self.plan.relaxed_loads else 0
            flags = self.code.to_value(
                {Opcode.LOAD: read, Opcode.STORE: WRITE, Opcode.ATOMIC: WRITE | ATOMIC}[op.opcode]
            )
            if op.access.atomic is AtomicOperation.CMPXCHG:
                flags = old.eq(data[1]).select(flags, ATOMIC)  # a failed cmpxchg only reads
            access = (offset, get_access_size(op), flags | (self.plan.get_site_index(op) << SITE_SHIFT))
            self._emit_checks(
                op, bounds.object_index, *access, old.eq(new).resize(64) if op.opcode is Opcode.STORE else 0
            )
        if op.opcode is not Opcode.LOAD:
            address.store(new)
            if self.in_polling_loop:
                self.task.events += old.ne(new).resize(64)
        return old

    def _emit_checks(self, op: Op, object_index: Value, *access: Value | int) -> None:
        code, task, plan, targets = self.code, self.task, self.plan, self.plan.targets[op]
        if any(t.is_buffer or (t.space is Space.LOCAL and plan.ndrange) for t in targets):
            region = self.get_region(object_index)
            with code.emit_if(region.races.ne(0) | region.aliases.ne(0)):
                code.call("void", "kern2hw_access", task, region, *access)
        if op.opcode is Opcode.ATOMIC:
            if plan.synchronises:
                code.call("void", "kern2hw_synchronise", task, op in plan.acquiring_atomics, access[0])
            return
        for ivdep_index, (tag, first_tag, min_tag) in self.iterations.items():
            if plan.ivdep_assertions[ivdep_index].objects.intersection(targets):
                shadow = task.ivdep_shadows.get_word_pointer(
                    object_index + ivdep_index * len(plan.object_indices)
                ).load("ptr")
                ivdep_arguments = (tag, min_tag, Fault.IVDEP, first_tag, ivdep_index)
                code.call(
                    "void",
                    "kern2hw_exclusive",
                    task,
                    self.get_region(object_index),
                    shadow,
                    *access,
                    *ivdep_arguments,
                )


def _emit_atomic_update(
    kind: AtomicOperation, old: Value, value: Value, expected: Value | None = None
) -> Value:
    if expected:
        return old.eq(expected).select(value, old)
    if kind is AtomicOperation.XCHG:
        return value
    return old.call_intrinsic(kind, value) if kind[1:] in ("min", "max") else old.binary(kind, value)
