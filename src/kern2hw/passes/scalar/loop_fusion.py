"""Loop fusion: two consecutive loops become one, in which the second may run some iterations behind."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.induction import get_constant_step
from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.analysis.streams import find_stream
from kern2hw.ir.attributes import LoopInfo, LoopKind
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import remove_dead_code
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.code_motion import OpSequence
from kern2hw.passes.scalar.licm import is_synchronizing
from kern2hw.passes.scalar.simplify import Pass, simplify_kernel

_MAX_SHIFT = 4096
_MAX_ACCESS_PAIRS = 4096  # more take too long to test
_UNMOVABLE = (Opcode.BARRIER, Opcode.RTL_CALL)


class Fusion(NamedTuple):
    """Iteration `k` of `second` can follow iteration `k + shift` of `first`."""

    first: Loop
    second: Loop
    shift: int
    body: list[Op]  # that holds both loops
    reordered_body: list[Op]  # in which they are adjacent


def _list_accesses(loop: Loop) -> list[Op]:
    return [op for op in walk_ops(loop.body) if op.opcode in MEMORY]


def passes_values(first: Loop, second: Loop) -> bool:
    """Return whether `second` reads an object that `first` writes."""
    written = {op.target for op in _list_accesses(first) if op.opcode is Opcode.STORE}
    return any(op.opcode is Opcode.LOAD and op.target in written for op in _list_accesses(second))


def _get_schedule_pragmas(info: LoopInfo) -> tuple[object, ...]:
    return (info.unroll, info.ii, info.max_concurrency, info.max_interleaving, info.pipelined)


def _synchronizes(ops: Iterable[Op]) -> bool:
    return any(is_synchronizing(op) or (op.opcode in MEMORY and op.access.shared) for op in walk_ops(ops))


def _is_observable(loop: Loop) -> bool:
    """Return whether other kernels or work-items can tell when the iterations of `loop` run."""
    return (
        _synchronizes(loop.body)
        or any(op.target.is_shared for op in _list_accesses(loop))
        or any(isinstance(op, Loop) and op.may_be_infinite for op in walk_ops(loop.body))
    )


def _have_fusible_shapes(first: Loop, second: Loop) -> bool:
    return _get_schedule_pragmas(first.info) == _get_schedule_pragmas(second.info) and all(
        loop.trip_count
        and loop.info.fuses is not False
        and loop.info.kind is LoopKind.SOURCE
        and not loop.info.role
        and not any(op.opcode in _UNMOVABLE for op in walk_ops(loop.body))
        and not (_synchronizes(loop.body) and _is_observable(other))
        for loop, other in ((first, second), (second, first))
    )


def _make_loops_adjacent(body: Sequence[Op], first: Loop, second: Loop) -> list[Op] | None:
    """Move each operation between the loops before `first` or after `second`. Return None if one cannot."""
    start, stop = body.index(first), body.index(second)
    between = body[start + 1 : stop]
    if _synchronizes(between) or any(op.opcode in _UNMOVABLE for op in between):
        return None
    hoisted, sunk, preceding = list[Op](), OpSequence(None), OpSequence(None).append_op(first)
    for op in between:
        if preceding.conflicts_with(op):
            preceding.append_op(op)
            sunk.append_op(op)
        else:
            hoisted.append(op)
    if preceding.defines_input_of(second) or (sunk.sites and sunk.conflicts_with(second)):
        return None
    return [*body[:start], *hoisted, first, second, *sunk.ops, *body[stop + 1 :]]


def _compute_shift(nest: LoopNestAnalysis, first: Loop, second: Loop) -> int | None:
    """Return by how many iterations `second` must trail `first` to keep every dependence, or None."""
    pairs = [
        (a, b)
        for a, b in product(_list_accesses(first), _list_accesses(second))
        if may_alias(a.target, b.target) and not a.opcode is b.opcode is Opcode.LOAD
    ]
    if len(pairs) > _MAX_ACCESS_PAIRS:
        return None
    streams = {a: find_stream(nest, first, a) for a in dict(pairs)}
    streams |= {b: find_stream(nest, second, b) for b in dict.fromkeys(b for _, b in pairs)}
    shift = 0
    for a, b in ((streams[a], streams[b]) for a, b in pairs):
        if not (a and b and a.stride) or a.stride != b.stride:
            return None
        low, high = (b.start - a.start).compute_bounds()
        lead = high + b.size - 1 if a.stride > 0 else a.size - 1 - low
        shift = max(shift, lead // abs(a.stride))
    return shift if shift <= _MAX_SHIFT else None


def iter_fusions(kernel: Kernel, is_candidate: Callable[[Loop, Loop], bool]) -> Iterator[Fusion]:
    """Yield each legal fusion of consecutive loops that `is_candidate` accepts, outermost first."""
    nest = None
    for body in [kernel.body, *(op.body for op in walk_ops(kernel.body) if isinstance(op, Loop))]:
        for first, second in pairwise(op for op in body if isinstance(op, Loop)):
            if not (is_candidate(first, second) and _have_fusible_shapes(first, second)):
                continue
            if reordered_body := _make_loops_adjacent(body, first, second):
                nest = nest or LoopNestAnalysis(kernel)
                if (shift := _compute_shift(nest, first, second)) is not None:
                    yield Fusion(first, second, shift, body, reordered_body)


class _LoopFusion(Pass):
    def __init__(self, fusion: Fusion) -> None:
        super().__init__()
        self.fusion = fusion

    def copy_body(self, body: Iterable[Op]) -> None:
        super().copy_body(self.fusion.reordered_body if body is self.fusion.body else body)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop is self.fusion.first:
            self._emit_fused_loop()
        return self.results[loop] if loop in self.fusion[:2] else super().rewrite_loop(loop)

    def _emit_ends(self, entries: Sequence[Op]) -> tuple[list[Op], Op]:
        """Emit the fused iteration at which each loop has ended, and the maximum of the two."""
        b, (first, second, shift, *_) = self.builder, self.fusion
        counts = [self[loop.trip_count] for loop in (first, second) if loop.trip_count]
        width = max(shift.bit_length(), *(count.width for count in counts)) + 1
        ends = [b.resize(counts[0], width), b.binary(Opcode.ADD, b.resize(counts[1], width), shift)]
        if entries[0] is not entries[1]:
            ends = [b.select(entry, end, b.const(0, width)) for entry, end in zip(entries, ends, strict=True)]
        elif counts[0] is counts[1]:
            return ends, ends[1]
        return ends, b.select(b.binary(Opcode.ULT, *ends), ends[1], ends[0])

    def _emit_fused_loop(self) -> None:
        b, loops, shifts = self.builder, self.fusion[:2], (0, self.fusion.shift)
        entries = [self.get_entry_predicate(loop) for loop in loops]
        ends, count = self._emit_ends(entries)
        starts = [self._emit_initial_values(loop, shift) for loop, shift in zip(loops, shifts, strict=True)]
        fused = b.open_loop(b.any_of(*entries), replace(loops[0].info, ivdeps=()))
        fused.trip_count = count
        index, outer_predicate = b.phi(fused, b.const(0, count.width)), self.predicate
        next_values, outputs = {index: b.binary(Opcode.ADD, index, 1)}, list[Op]()
        for loop, inits, shift, end in zip(loops, starts, shifts, ends, strict=True):
            self.predicate = b.all_of(
                b.invert(b.binary(Opcode.ULT, index, shift)),
                b.true if end is count else b.binary(Opcode.ULT, index, end),
            )
            self._copy_guarded_body(loop, fused, inits, next_values)
            for value in (self[output] for output in loop.outputs):
                if end is not count:  # keep the value of its last iteration
                    held = b.phi(fused, b.const(0, value.width))
                    value = next_values[held] = b.select(self.predicate, value, held)
                outputs.append(value)
        self.predicate = outer_predicate
        results = iter(b.close_loop(fused, [next_values[phi] for phi in fused.phis], b.false, outputs))
        self.results.update({loop: [next(results) for _ in loop.outputs] for loop in loops})

    def _emit_initial_values(self, loop: Loop, shift: int) -> list[Op]:
        """A counter advances in every fused iteration, so that offsets stay affine. It starts earlier."""
        return [
            self.builder.binary(Opcode.ADD, self[init], -shift * (get_constant_step(phi, next_value) or 0))
            for phi, init, next_value in zip(loop.phis, loop.inits, loop.next_values, strict=True)
        ]

    def _copy_guarded_body(
        self, loop: Loop, fused: Loop, inits: Sequence[Op], next_values: dict[Op, Op]
    ) -> None:
        b = self.builder
        for phi, init in zip(loop.phis, inits, strict=True):
            self.values[phi] = b.phi(fused, init)
            self.values[phi].name = phi.name
        self.copy_body(loop.body)
        for phi, next_value in zip(loop.phis, loop.next_values, strict=True):
            is_updated = self.predicate if get_constant_step(phi, next_value) is None else b.true
            next_values[self[phi]] = b.select(is_updated, self[next_value], self[phi])


def fuse_loops(kernel: Kernel, context: Context) -> Kernel:
    """Fuse each of the config's `fused_loops` into the loop before it, and the loops of `loop_fuse` blocks.

    for (i < 8) t[i] = x; for (i < 7) f(t[i + 1]);   ->   for (i < 8) { t[i] = x; if (i >= 1) f(t[i]); }

    Before:
        kernel k(@a) checked
          loop (%i:64 = 0) count 8
            store @a[%i], 7:8
            %j:64 = add %i, 1
          end next (%j)
          loop (%m:64 = 1) count 7 {id=7}
            %x:8 = load @a[%m]
            %y:8 = mul %x, %x
            store @a[%m], %y
            %n:64 = add %m, 1
          end next (%n)
    After:
        kernel k(@a) checked
          loop (%0:33 = 0, %i:64 = 0, %m:64 = 0) count 8:33
            %1:33 = add %0, 1
            store @a[%i], 7:8
            %j:64 = add %i, 1
            %2:1 = ult %0, 1
            %3:1 = not %2
            %x:8 = load @a[%m] if %3
            %y:8 = mul %x, %x
            store @a[%m], %y if %3
            %n:64 = add %m, 1
          end next (%1, %j, %n)
    """

    def is_requested(first: Loop, second: Loop) -> bool:
        return second.info.id in context.config.fused_loops or bool(first.info.fuses and second.info.fuses)

    while fusion := next(iter_fusions(kernel, is_requested), None):
        kernel = _LoopFusion(fusion).run(kernel)
        remove_dead_code(kernel.body)
        kernel = simplify_kernel(kernel)
    return kernel
