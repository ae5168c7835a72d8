"""Loop-invariant code motion (LICM)."""

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.dependence_table import are_disjoint
from kern2hw.analysis.predicates import implies_predicate
from kern2hw.ir.opcodes import CHANNEL, EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.scalar.simplify import Pass


def is_synchronizing(op: Op) -> bool:
    """Return whether `op` may synchronize with another kernel or work-item that accesses global memory."""
    return (
        op.opcode in CHANNEL
        or op.opcode in (Opcode.FENCE, Opcode.ATOMIC)
        or (op.opcode in MEMORY and op.access.volatile)
    )


def _find_available_load(load: Op, loop: Loop, outer: list[Op]) -> Op | None:
    """Return a load in `outer` whose result equals that of the invariant `load` on entry to `loop`."""
    for op in reversed(outer):
        if op.opcode is Opcode.LOAD and (op.operands[1:], op.width) == (load.operands[1:], load.width):
            return op if implies_predicate(loop.predicate, op.predicate) else None
        if op.opcode in EFFECTS - {Opcode.FAULT, Opcode.LOAD} or is_synchronizing(op):
            break
    return None


def _hoist_from_loop(loop: Loop, outer: list[Op]) -> None:
    contents = list(walk_ops(loop.body))
    writes = [op for op in contents if op.opcode in (Opcode.STORE, Opcode.ATOMIC)]
    declared = {op.memory_object for op in contents if op.opcode is Opcode.DECLARE}
    # A channel write tells this kernel nothing about the stores of others.
    has_synchronization = any(
        is_synchronizing(op) and op.opcode is not Opcode.CHANNEL_WRITE for op in contents
    )

    def is_invariant_load(load: Op) -> bool:
        target = load.target
        if load.access.volatile or (has_synchronization and target.is_shared):
            return False
        return target not in declared and all(
            not may_alias(target, op.target) or are_disjoint(load.access, op.access, loop.info)
            for op in writes
        )

    variant_values, remaining_ops = set(loop.phis), []
    for op in loop.body:
        if op.opcode is Opcode.LOAD and variant_values.isdisjoint(op.operands[1:]) and is_invariant_load(op):
            if earlier := _find_available_load(op, loop, outer):  # as in `e < offsets[node + 1]`
                op.opcode, op.operands, op.attribute = Opcode.SLICE, (earlier,), 0
            else:  # its bounds check keeps the original predicate
                op.operands = (loop.predicate, *op.operands[1:])
            outer.append(op)
        elif op.opcode is Opcode.FAULT and op.predicate not in variant_values:
            outer.append(Op(Opcode.AND, (loop.predicate, op.predicate), 1, None, op.location))
            op.operands = (outer[-1],)
            outer.append(op)
        elif op.opcode not in EFFECTS and variant_values.isdisjoint(op.operands):
            outer.append(op)
        else:
            variant_values.add(op)
            remaining_ops.append(op)
    loop.body[:] = remaining_ops


def _hoist_in_body(body: list[Op]) -> None:
    result: list[Op] = []
    for op in body:
        if isinstance(op, Loop):
            _hoist_in_body(op.body)
            _hoist_from_loop(op, result)
        result.append(op)
    body[:] = result


def hoist_invariants(kernel: Kernel) -> Kernel:
    """Hoist invariant operations. Insert bounds checks first, because a hoisted load loses its predicate.

    for (...) y[i] = x[i] * w[0];   ->   t = w[0]; for (...) y[i] = x[i] * t;

    Before:
        kernel k(@a) checked
          @w = local {size=4}
          loop count 4
            %x:32 = load @w[0]
            store @a[0], %x
          end
    After:
        kernel k(@a) checked
          @w = local {size=4}
          %x:32 = load @w[0]
          loop count 4
            store @a[0], %x
          end
    """
    _hoist_in_body(kernel.body)
    return Pass().run(kernel)
