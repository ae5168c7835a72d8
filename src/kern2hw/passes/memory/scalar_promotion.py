"""Scalar promotion: keeps a memory location in a register while a loop updates it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.dependence_table import are_disjoint, merge_origins
from kern2hw.ir.attributes import Access, LoopKind, MemoryObject
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import PREDICATE_INDEX, VALUE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.simplify import Pass


def _find_promotable_locations(loop: Loop) -> list[list[Op]]:
    """Return the accesses to each invariant address that `loop` reads and writes, if no others reach it."""
    contents, loop_values = list(walk_ops(loop.body)), {*loop.body, *loop.phis}
    if (
        loop.info.kind is not LoopKind.SOURCE
        or loop.continue_condition.constant == 1
        or any(map(is_synchronizing, contents))
    ):
        return []
    accesses = [op for op in contents if op.opcode in MEMORY]
    locations: dict[tuple[MemoryObject, Op, int], list[Op]] = defaultdict(list)
    for op in (op for op in loop.body if op.opcode in MEMORY and op.byte_offset not in loop_values):
        locations[op.target, op.byte_offset, get_access_bytes(op)].append(op)
    declared = {op.memory_object for op in contents if op.opcode is Opcode.DECLARE}
    return [
        sites
        for (target, *_), sites in locations.items()
        if target not in declared
        and {op.opcode for op in sites} == {Opcode.LOAD, Opcode.STORE}
        and all(
            other in sites
            or not may_alias(other.target, target)
            or all(
                are_disjoint(op.access, other.access, loop.info)
                for op in sites
                if Opcode.STORE in (op.opcode, other.opcode)
            )
            for other in accesses
        )
    ]


def _merge_attributes(sites: Sequence[Op], opcode: Opcode) -> Access:
    accesses = (op.access for op in sites if op.opcode is opcode)
    return replace(sites[0].access, origins=merge_origins(accesses, is_moved=True))


class _ScalarPromotion(Pass):
    def __init__(self) -> None:
        super().__init__()
        self.state: dict[Op, list[Op]] = {}  # access -> [value of its location, dirty flag]

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b, locations = self.builder, _find_promotable_locations(loop)
        if not locations:
            return super().rewrite_loop(loop)
        pointers = [[self[arg] for arg in sites[0].pointer] for sites in locations]
        initial_values = [
            b.emit_effect(
                Opcode.LOAD,
                [self.get_entry_predicate(loop), *pointer],
                8 * get_access_bytes(sites[0]),
                _merge_attributes(sites, Opcode.LOAD),
            )
            for sites, pointer in zip(locations, pointers, strict=True)
        ]
        new = self.open_loop_copy(loop)
        outer_predicate, self.predicate = self.predicate, b.true
        next_values = self.copy_phis(loop, new)
        for sites, initial_value in zip(locations, initial_values, strict=True):
            self.state.update(dict.fromkeys(sites, [b.phi(new, initial_value), b.phi(new, b.false)]))  # noqa: RUF024
            self.state[sites[0]][0].name = sites[0].target.name
        self.copy_body(loop.body)
        self.predicate = outer_predicate
        final_values = [value for sites in locations for value in self.state[sites[0]]]
        new_next_values, outputs = (
            [self[value] for value in next_values],
            [self[value] for value in loop.outputs],
        )
        results = b.close_loop(
            new, new_next_values + final_values, self[loop.continue_condition], outputs + final_values
        )
        for k, (sites, pointer) in enumerate(zip(locations, pointers, strict=True)):
            value, is_dirty = results[len(outputs) + 2 * k :][:2]
            b.emit_effect(
                Opcode.STORE,
                [b.all_of(new.predicate, is_dirty), *pointer, value],
                attribute=_merge_attributes(sites, Opcode.STORE),
            )
        return results

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op not in self.state:
            return super().rewrite_op(op, args)
        b, state = self.builder, self.state[op]
        if op.opcode is Opcode.STORE:
            state[:] = (
                b.select(args[PREDICATE_INDEX], args[VALUE_INDEX], state[0]),
                b.any_of(state[1], args[PREDICATE_INDEX]),
            )
        return state[0]


def promote_memory_to_registers(kernel: Kernel) -> Kernel:
    """Promote locations to registers. Run LICM first, so that invariant addresses are outside their loops.

    for (j) y[i] += x[j];   ->   t = y[i]; for (j) t += x[j]; y[i] = t;

    Before:
        kernel k(@a) checked
          loop count 4
            %x:32 = load @a[0]
            %y:32 = add %x, 1
            store @a[0], %y
          end
    After:
        kernel k(@a) checked
          %0:32 = load @a[0]
          %1 = loop (%a:32 = %0) count 4
            %y:32 = add %a, 1
          end next (%y) yield (%y)
          %2:32 = result %1 {0}
          store @a[0], %2
    """
    return (
        _ScalarPromotion().run(kernel)
        if any(_find_promotable_locations(op) for op in walk_ops(kernel.body) if isinstance(op, Loop))
        else kernel
    )
