"""Taint tracking for uninitialised local and private memory: using such a value faults, loading it does not.

Tiled kernels often load unwritten elements and then discard them. Each value loaded from local memory
therefore gets an *origin*: 0 if it is defined, and otherwise the load and the byte that it came from. Origins
propagate through arithmetic and local memory, and are checked wherever else the value has an effect.

Shift registers and line buffers propagate uninitialised private data until they fill. An origin in private
memory therefore faults only in an address or a write to global memory, and masks and shifts may clear it.

A choice between defined values by a condition from unwritten local memory has a *weak* origin. Library code
computes such values for the elements past its input, so storing one in global memory is only a warning.

  origin_load (predicate, *pointer) -> origin, tracked_access: the load
  origin_store (predicate, *pointer, origin), tracked_access: the store
  undefined (predicate, origin, whether a weak origin is allowed); faults or warns
"""

from collections.abc import Collection, Iterable, Sequence

from kern2hw.analysis.dataflow import find_dependents, is_effect
from kern2hw.ir.attributes import AtomicOperation, Space
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import VALUE_INDEX, Loop, Op

ORIGIN_BITS = 64
# An origin holds 2 + the site of the read, the object's index, the byte, whether that is local, and
# whether the origin is strong. The greater of two origins takes precedence.
OBJECT_SHIFT, OFFSET_SHIFT, LOCAL_SHIFT, STRONG_SHIFT = 20, 36, 62, 63


class _OriginTracker:
    def __init__(self, body: Sequence[Op], tracked_accesses: Collection[Op]) -> None:
        self.builder, self.tracked_accesses = Builder(), tracked_accesses
        self.has_private = any(op.access.space is Space.PRIVATE for op in tracked_accesses)
        self.defined_origin = self.builder.const(0, ORIGIN_BITS)
        self.tainted = find_dependents(body, [op for op in tracked_accesses if op.opcode is Opcode.LOAD])
        self.origins: dict[Op, Op] = {}

    def __getitem__(self, value: Op) -> Op:
        return self.origins.get(value, self.defined_origin)

    def combine_origins(self, values: Sequence[Op], *, require_all: bool = False) -> Op:
        """Return an origin that is undefined if any of `values` is, or with `require_all` if all are."""
        return self.merge_origins(map(self.__getitem__, values), require_all=require_all)

    def merge_origins(self, candidates: Iterable[Op], *, require_all: bool = False) -> Op:
        b = self.builder
        origins = list(dict.fromkeys(candidates))
        if require_all and self.defined_origin in origins:
            return self.defined_origin
        result, *remaining = [origin for origin in origins if origin is not self.defined_origin] or [
            self.defined_origin
        ]
        for other in remaining:
            result = b.select(
                b.binary(Opcode.ULT, result, other), *((result, other) if require_all else (other, result))
            )
        return result

    def keep_if_local(self, origin: Op) -> Op:
        b = self.builder
        return (
            b.select(b.slice(origin, LOCAL_SHIFT, 1), origin, self.defined_origin)
            if self.has_private
            else origin
        )

    def compute_origin(self, op: Op) -> Op:
        b = self.builder
        if op.opcode is Opcode.SELECT:
            arms, condition = (self[op.true_value], self[op.false_value]), self[op.condition]
            if condition is self.defined_origin:
                return b.select(op.condition, *arms)
            is_local = b.slice(condition, LOCAL_SHIFT, 1)
            weakened = b.select(is_local, b.binary(Opcode.AND, condition, (1 << STRONG_SHIFT) - 1), condition)
            unknown_choice = self.merge_origins([weakened, *arms])
            return b.select(b.binary(Opcode.EQ, condition, 0), b.select(op.condition, *arms), unknown_choice)
        if op.opcode is Opcode.CONCAT:
            return self.combine_origins(
                [part for part in op.operands if part.opcode is not Opcode.CONST], require_all=True
            )
        if op.width == 1 and op.opcode in (Opcode.AND, Opcode.OR):
            short_circuits = [
                b.all_of(b.binary(Opcode.EQ, self[arg], 0), b.invert(arg) if op.opcode is Opcode.AND else arg)
                for arg in op.operands
            ]
            return b.select(b.any_of(*short_circuits), self.defined_origin, self.combine_origins(op.operands))
        origin = self.combine_origins(op.operands)
        return self.keep_if_local(origin) if op.opcode in (Opcode.AND, Opcode.SHL, Opcode.LSHR) else origin

    def emit_check(self, predicate: Op, origin: Op, *, allows_weak: bool = False) -> None:
        b = self.builder
        if origin is not self.defined_origin:
            is_undefined = b.all_of(predicate, b.invert(b.binary(Opcode.EQ, origin, 0)))
            b.emit_effect(Opcode.UNDEFINED, [is_undefined, origin, b.const(int(allows_weak), 1)])

    def instrument_effect(self, op: Op) -> None:
        b, predicate = self.builder, op.predicate
        is_tracked_store = op in self.tracked_accesses and op.opcode is Opcode.STORE
        is_global_write = op.opcode in (Opcode.STORE, Opcode.ATOMIC) and op.access.space is Space.GLOBAL
        self.emit_check(b.true, self[predicate] if is_global_write else self.keep_if_local(self[predicate]))
        if isinstance(op, Loop):
            self.instrument_loop(op)
            return
        first_value = VALUE_INDEX if op.opcode in MEMORY else 1
        self.emit_check(predicate, self.combine_origins(op.operands[1:first_value]))
        if not is_tracked_store:
            values = self.combine_origins(op.operands[first_value:])
            values = values if is_global_write else self.keep_if_local(values)
            self.emit_check(predicate, values, allows_weak=is_global_write)
        b.body.append(op)
        if op not in self.tracked_accesses:
            return
        if is_tracked_store or (op.access.atomic is AtomicOperation.XCHG):
            b.emit_effect(
                Opcode.ORIGIN_STORE, [op.predicate, *op.pointer, self[op.stored_value]], attribute=op
            )
        elif op.opcode is Opcode.LOAD:
            self.origins[op] = b.emit_effect(Opcode.ORIGIN_LOAD, [op.predicate, *op.pointer], ORIGIN_BITS, op)
        else:
            self.emit_check(
                predicate, b.emit_effect(Opcode.ORIGIN_LOAD, [op.predicate, *op.pointer], ORIGIN_BITS, op)
            )

    def instrument_loop(self, loop: Loop) -> None:
        b = self.builder
        new = b.open_loop(loop.predicate, loop.info)
        carried = [k for k, phi in enumerate(loop.phis) if phi in self.tainted]
        for k in carried:
            self.origins[loop.phis[k]] = b.phi(new, self[loop.inits[k]])
        self.instrument_body(loop.body)
        self.emit_check(b.true, self.keep_if_local(self[loop.continue_condition]))
        b.close_loop(new, [], loop.continue_condition)
        b.body[-1] = loop  # `result` operations refer to the old loop, so extend that one
        loop.next_values += [self[loop.next_values[k]] for k in carried]
        loop.phis += new.phis
        loop.operands += new.inits
        loop.body = new.body

    def instrument_body(self, body: Sequence[Op]) -> None:
        b = self.builder
        for op in body:
            b.loc = op.location
            if is_effect(op):
                self.instrument_effect(op)
                continue
            b.body.append(op)
            if op not in self.tainted:
                continue
            if op.opcode is Opcode.RESULT and (loop := op.source_loop):
                loop.outputs.append(self[loop.outputs[op.output_index]])
                self.origins[op] = b.emit_pure(Opcode.RESULT, [loop], ORIGIN_BITS, len(loop.outputs) - 1)
            else:
                self.origins[op] = self.compute_origin(op)


def track_undefined(body: list[Op], tracked_accesses: Collection[Op]) -> list[Op]:
    """Return `body` with origins and checks added for `tracked_accesses`. Loops are modified in place."""
    tracker = _OriginTracker(body, tracked_accesses)
    tracker.instrument_body(body)
    return tracker.builder.body
