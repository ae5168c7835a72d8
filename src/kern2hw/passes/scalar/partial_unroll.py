"""Loop unrolling by a factor, and as the config requests."""

from collections.abc import Sequence
from dataclasses import replace

from kern2hw.analysis.induction import get_constant_step
from kern2hw.analysis.trip_count import compute_max_trip_count
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import contains_barrier
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.unroll import UnrollingPass

MAX_CONFIGURED_TRIPS = 8192  # of a loop in `unrolled_loops`
MAX_VARIABLE_TRIPS = 4  # likewise, if its trip count is not a constant


def _list_counter_residues(loop: Loop, copies: int) -> list[int]:
    """List what to subtract from each phi so that its low bits are 0. Each copy then has a known bank."""
    steps = (get_constant_step(*pair) for pair in zip(loop.phis, loop.next_values, strict=True))
    return [
        (init.constant or 0) % copies if step == 1 and loop.trip_count and copies.bit_count() == 1 else 0
        for init, step in zip(loop.inits, steps, strict=True)
    ]


class _PartialUnrolling(UnrollingPass):
    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b, info = self.builder, loop.info
        if info.id in self.context.config.unrolled_loops and not contains_barrier(loop):
            trips = compute_max_trip_count(loop, MAX_CONFIGURED_TRIPS, self.get_constant)
            if not trips and loop.trip_count:
                trips = b.get_unsigned_range(self[loop.trip_count]).high
                trips = trips if trips <= MAX_VARIABLE_TRIPS else None
            if trips and trips <= MAX_CONFIGURED_TRIPS:
                return self.unroll_fully(loop, trips)
        copies = self.context.config.get_loop(info.id).lanes if info.unroll is None else info.unroll
        if copies <= 1:
            return super().rewrite_loop(loop)
        self.reserve_operations(loop, copies)
        ivdeps = tuple(p._replace(safelen=p.safelen and max(p.safelen // copies, 1)) for p in info.ivdeps)
        count = loop.trip_count and b.resize(
            self[loop.trip_count], max(loop.trip_count.width, copies.bit_length()) + 1
        )
        if count and count.opcode is not Opcode.CONST and copies.bit_count() > 1:
            unrolled_count = None  # a divider would cost more than an exit test
        else:
            unrolled_count = count and b.binary(Opcode.UDIV, b.binary(Opcode.ADD, count, copies - 1), copies)
        new = b.open_loop(
            self.get_entry_predicate(loop), replace(info, unroll=1, ivdeps=ivdeps, lanes=copies)
        )
        new.trip_count = unrolled_count
        phis, residues = [], _list_counter_residues(loop, copies)
        for old, init, residue in zip(loop.phis, loop.inits, residues, strict=True):
            phi = b.phi(new, b.binary(Opcode.SUB, self[init], residue))
            phi.name = old.name
            phis.append(b.binary(Opcode.ADD, phi, residue))
        remaining_count = count and b.phi(new, count)
        next_values, continue_condition, outputs = self.copy_iterations(
            loop, copies, phis, b.true, remaining_count
        )
        next_values = [b.binary(Opcode.SUB, *pair) for pair in zip(next_values, residues, strict=True)]
        return b.close_loop(
            new,
            [*next_values, *([b.binary(Opcode.SUB, remaining_count, copies)] if remaining_count else [])],
            continue_condition,
            outputs,
        )


def unroll_loops_partially(kernel: Kernel, context: Context) -> Kernel:
    """Unroll each loop by the factor in its `#pragma unroll`, or else as `context.config` says.

    for (i < n) f(i);   ->   for (i < n; i += 2) { f(i); if (i + 1 < n) f(i + 1); }

    Before:
        kernel k(@a) checked
          loop (%i:64 = 0) count 8 {unroll=2}
            store @a[%i], 7
            %j:64 = add %i, 4
          end next (%j)
    After:
        kernel k(@a) checked
          loop (%i:64 = 0, %0:33 = 8) count 4:33 {unroll=1, lanes=2}
            store @a[%i], 7
            %j:64 = add %i, 4
            %1:1 = ult 1:33, %0
            store @a[%j], 7 if %1
            %j.1:64 = add %i, 8
            %2:33 = add %0, -2
          end next (%j.1, %2)
    """
    return _PartialUnrolling(context).run(kernel)
