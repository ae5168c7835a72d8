"""Warns about a condition on a local ID where the global ID was probably intended."""

from collections.abc import Iterator

from kern2hw.analysis.dataflow import find_dependents
from kern2hw.errors import Diagnostic, make_warning
from kern2hw.ir.attributes import IdKind, LaunchFieldName, Space
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.lint.conditions import collect_atoms, find_leaves, walk_with_loops


def check_local_id_guards(kernel: Kernel) -> Iterator[Diagnostic]:
    """Yield a warning for each globally indexed access that is guarded only by a local ID.

    Tiled kernels legitimately compare local IDs, with the work-group size or to load a halo. In those,
    only a comparison with the global size is reported.
    """
    body = kernel.body

    def find_dependents_of(*names: str, dimension: int | None = None) -> set[Op]:
        return find_dependents(
            body, [op for op in find_leaves(body, *names) if dimension in (None, op.query.position)]
        )

    is_tiled = bool(find_leaves(body, IdKind.GROUP)) or any(
        target.space is Space.LOCAL for target in kernel.objects
    )
    from_global_size = find_dependents_of(LaunchFieldName.GLOBAL_SIZE) if is_tiled else None
    from_local_size, from_memory = (
        find_dependents_of(LaunchFieldName.LOCAL_SIZE),
        find_dependents(body, (op for op in walk_ops(body) if op.opcode in MEMORY)),
    )
    for dimension in sorted({id.query.position for id in find_leaves(body, IdKind.LOCAL)}):
        from_local_id, from_global_id = (
            find_dependents_of(name, dimension=dimension) for name in (IdKind.LOCAL, IdKind.GLOBAL)
        )
        from_global_position = from_global_id | find_dependents_of(
            IdKind.GROUP, LaunchFieldName.NUM_GROUPS, dimension=dimension
        )
        for op, loops in walk_with_loops(body):
            if (
                op.opcode not in MEMORY
                or op.access.space is not Space.GLOBAL
                or op.byte_offset not in from_global_id
            ):
                continue
            tests = [
                t
                for t in collect_atoms([op.predicate, *(loop.predicate for loop in loops)])
                if t not in from_memory
            ]
            candidates = [
                t
                for t in tests
                if t in from_local_id
                and t not in from_local_size
                and (from_global_size is None or t in from_global_size)
            ]
            bounds_tests = [
                test
                for test in candidates
                if test.opcode is not Opcode.EQ or from_global_size or _has_no_constant_operand(test)
            ]
            if (
                bounds_tests
                and not from_global_position.intersection(tests)
                and op.byte_offset not in from_local_size
            ):
                name = f" to '{op.target.name}'" if op.object_operand.opcode is Opcode.OBJECT else ""
                yield make_warning(
                    f"a local ID guards this globally indexed access{name}; "
                    f"did you mean get_global_id({dimension}) instead of get_local_id({dimension})?",
                    op.location,
                )


def _has_no_constant_operand(test: Op) -> bool:
    """Distinguish a boundary test such as `id == width - 1` from leader selection such as `id == 0`."""
    return all(arg.opcode is not Opcode.CONST for arg in test.operands)
