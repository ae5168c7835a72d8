"""Wavefronts: one inner loop computes a column of several rows, and passes each cell down in a register.

The rows form a feed-forward chain, which the scheduler pipelines. So in any cycle, each row works on an
earlier column than the row above it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.ir.attributes import LoopInfo, MemoryObject
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import PREDICATE_INDEX, VALUE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.row_nests import Reduction, RowNest, match_row_nest
from kern2hw.passes.scalar.simplify import Pass


class _RowCopier(Pass):
    """Copies one row. `cells` has, for each row array, the current cell and whether it was written."""

    def __init__(
        self, parent: Pass, nest: RowNest, cells: dict[MemoryObject, tuple[Op, Op]], is_active: Op
    ) -> None:
        super().__init__(parent.builder)
        self.values, self.predicate = dict(parent.values), is_active
        self.nest, self.cells = nest, cells
        self.forwarded_values: dict[Op, Op] = {}  # by old load
        self.lane: tuple[LoopInfo, int] | None = None  # of this row, in the fused inner loop

    def emit_first_column_load(self, load: Op) -> Op:
        """Emit `load` ahead of the inner loop, as its first iteration would."""
        b, inner = self.builder, self.nest.inner
        inits = zip(inner.phis, inner.inits, strict=True)
        self.values |= {phi: self[init] for phi, init in inits if init not in self.nest.late_values}
        self.copy_body(self.nest.list_offset_ops(load))
        operands = [self.get_entry_predicate(inner), *(self[value] for value in load.pointer)]
        return b.emit_effect(Opcode.LOAD, operands, load.width, replace(load.access, is_speculative=True))

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op in self.forwarded_values:
            return self.forwarded_values[op]
        if self.lane and op in self.nest.table_accesses:
            info, lane = self.lane  # the first row's loads from the row above have a lane of their own
            lanes = (*op.access.lanes, (info, -1 if op in self.nest.forwarded_loads else lane))
            return self.builder.emit_effect(op.opcode, args, op.width, replace(op.access, lanes=lanes))
        if op.opcode not in (Opcode.LOAD, Opcode.STORE) or op not in self.nest.row_accesses.get(
            op.target, ()
        ):
            return super().rewrite_op(op, args)
        b, width = self.builder, 8 * get_access_bytes(op)
        if op.target not in self.cells:
            pointer = [self[value] for value in op.pointer]
            self.cells[op.target] = b.emit_effect(Opcode.LOAD, [b.true, *pointer], width, op.access), b.false
        cell, is_written = self.cells[op.target]
        if op.opcode is Opcode.STORE:
            predicate = args[PREDICATE_INDEX]
            self.cells[op.target] = (
                b.select(predicate, args[VALUE_INDEX], cell),
                b.any_of(is_written, predicate),
            )
        return cell

    def emit_merged_value(self, reduction: Reduction, totals: dict[Op, Op], inits: dict[Op, Op]) -> Op:
        """Apply the update of `reduction` once, to its initial value and this row's total, each by phi."""
        assert self.nest.reductions
        update, merger = reduction.update, Pass(self.builder)
        extremes = [r for r in self.nest.reductions.values() if update.operands[0] in r.update.operands[:1]]
        if update.opcode is Opcode.SELECT:
            extreme = next(r for r in extremes if r.phi in update.condition.operands)
            merger.values = {extreme.phi: inits[extreme.phi], extreme.operand: totals[extreme.phi]}
            merger.copy_body([update.condition])
        merger.values |= {reduction.phi: inits[reduction.phi], reduction.operand: totals[reduction.phi]}
        merger.copy_body([update])
        return merger[update]


class _WavefrontFormation(Pass):
    def __init__(self, nests: Mapping[Loop, tuple[RowNest, int]]) -> None:
        super().__init__()
        self.nests = nests

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop not in self.nests:
            return super().rewrite_loop(loop)
        b, (nest, row_count) = self.builder, self.nests[loop]
        count = loop.trip_count and self[loop.trip_count]
        count = count and b.resize(count, max(count.width, row_count.bit_length()) + 1)
        group_count = count and b.binary(Opcode.UDIV, b.binary(Opcode.ADD, count, row_count - 1), row_count)
        new = b.open_loop(self.get_entry_predicate(loop), replace(loop.info, ivdeps=(), lanes=row_count))
        new.trip_count = group_count
        state = {phi: b.phi(new, self[init]) for phi, init in zip(loop.phis, loop.inits, strict=True)}
        for phi, new_phi in state.items():
            new_phi.name = phi.name
        remaining, is_active = count and b.phi(new, count), b.true
        next_value_of = dict(zip(loop.phis, loop.next_values, strict=True))
        early_phis = [phi for phi in loop.phis if phi not in nest.late_values]
        cells, rows = dict[MemoryObject, tuple[Op, Op]](), list[_RowCopier]()
        for k in range(row_count):
            rows.append(row := _RowCopier(self, nest, cells, is_active))
            row.values |= {phi: state[phi] for phi in early_phis}
            row.copy_body(nest.early_ops)
            state |= {phi: row[next_value_of[phi]] for phi in early_phis}
            if remaining:
                is_active = b.binary(Opcode.ULT, b.const(k + 1, remaining.width), remaining)
            else:
                is_active = b.all_of(is_active, row[loop.continue_condition])
        outputs = list[Op]()
        for row, results in zip(rows, self._emit_columns(nest, rows, cells), strict=True):
            row.values |= {phi: state[phi] for phi in loop.phis if phi in nest.late_values}
            self._finish_row(nest, row, results)
            state |= {phi: row[next_value_of[phi]] for phi in loop.phis if phi in nest.late_values}
            values = [row[value] for value in loop.outputs]
            outputs = [b.select(row.predicate, x, y) for x, y in zip(values, outputs or values, strict=True)]
        counters = [b.binary(Opcode.SUB, remaining, row_count)] if remaining else []
        return b.close_loop(new, [*state.values(), *counters], is_active, outputs)

    def _emit_columns(
        self, nest: RowNest, rows: Sequence[_RowCopier], cells: dict[MemoryObject, tuple[Op, Op]]
    ) -> list[dict[Op, Op]]:
        """Emit the fused inner loop. For each row, map the old outputs and updates to their final values."""
        b, inner, reductions = self.builder, nest.inner, nest.reductions or {}
        diagonals = [load for load, forwarding in nest.forwarded_loads.items() if forwarding.column_distance]
        first_diagonals = {
            (row, load): row.emit_first_column_load(load) for row in rows[1:] for load in diagonals
        }
        new = b.open_loop(self[inner.predicate], replace(inner.info, ivdeps=()))
        new.trip_count = inner.trip_count and self[inner.trip_count]
        final_values = [*inner.outputs, *(reduction.update for reduction in reductions.values())]
        next_values = []
        for k, row in enumerate(rows):
            row.lane, updates = (new.info, k), []
            for load, (store, column_distance) in nest.forwarded_loads.items() if k else ():
                row.forwarded_values[load] = rows[k - 1][store.stored_value]
                if column_distance:
                    next_values.append(row.forwarded_values[load])
                    row.forwarded_values[load] = b.phi(new, first_diagonals[row, load])
            for phi, init, next_value in zip(inner.phis, inner.inits, inner.next_values, strict=True):
                if phi in nest.counters and row is not rows[0]:
                    row.values[phi] = rows[0][phi]
                    continue
                start = b.const(reductions[phi].identity, phi.width) if phi in reductions else row[init]
                row.values[phi] = b.phi(new, start)
                row.values[phi].name = phi.name
                updates.append(next_value)
            row.copy_body(inner.body)
            next_values += [row[value] for value in updates]
        for target, (cell, is_written) in cells.items():
            access = nest.row_accesses[target][0]
            pointer = [rows[0][value] for value in access.pointer]
            b.emit_effect(Opcode.STORE, [is_written, *pointer, cell], attribute=access.access)
        results = iter(
            b.close_loop(
                new,
                next_values,
                rows[0][inner.continue_condition],
                [row[v] for row in rows for v in final_values],
            )
        )
        return [{value: next(results) for value in final_values} for _ in rows]

    def _finish_row(self, nest: RowNest, row: _RowCopier, results: dict[Op, Op]) -> None:
        """Copy the late operations, with each reduction merged into the value that the row started from."""
        inner, reductions, body = nest.inner, nest.reductions or {}, nest.outer.body
        position = body.index(inner)
        row.copy_body(op for op in body[:position] if op in nest.late_values)
        inits = {
            phi: row[init] for phi, init in zip(inner.phis, inner.inits, strict=True) if phi in reductions
        }
        totals = {phi: results[reduction.update] for phi, reduction in reductions.items()}
        results |= {r.update: row.emit_merged_value(r, totals, inits) for r in reductions.values()}
        row.results[inner] = [results[value] for value in inner.outputs]
        row.copy_body(op for op in body[position + 1 :] if op in nest.late_values)


def form_wavefronts(kernel: Kernel, context: Context) -> Kernel:
    """Overlap as many rows of each nest as `wavefront_rows` in the config says, where that is legal.

    for (i) for (j) row[j] = f(row[j]);   ->   for (i += 2) for (j) row[j] = f(f(row[j]));

    Before:
        kernel k(@a) checked
          loop count 4 {id=7}
            loop (%j:64 = 0) count 8
              %up:32 = load @a[%j]
              %cell:32 = mul %up, %up
              store @a[%j], %cell
              %next:64 = add %j, 4
            end next (%next)
          end
    After:
        kernel k(@a) checked
          loop (%0:33 = 4) count 2:33 {id=7, lanes=2}
            %1:1 = ult 1:33, %0
            loop (%j:64 = 0) count 8
              %up:32 = load @a[%j]
              %cell:32 = mul %up, %up
              %next:64 = add %j, 4
              %cell.1:32 = mul %cell, %cell
              %2:32 = select %1, %cell.1, %cell
              store @a[%j], %2
            end next (%next)
            %3:33 = add %0, -2
          end next (%3)
    """
    row_counts = context.config.wavefront_rows
    loops = [op for op in walk_ops(kernel.body) if isinstance(op, Loop) and op.info.id in row_counts]
    if not (matches := [nest for loop in loops if (nest := match_row_nest(loop))]):
        return kernel
    analysis = LoopNestAnalysis(kernel, assume=context.config.assumes_subscripts)
    nests = {
        nest.outer: (nest, row_counts[nest.outer.info.id])
        for nest in matches
        if nest.has_forward_dependences(analysis)
    }
    context.preconditions += [condition for nest, _ in nests.values() for condition in nest.preconditions]
    return _WavefrontFormation(nests).run(kernel) if nests else kernel
