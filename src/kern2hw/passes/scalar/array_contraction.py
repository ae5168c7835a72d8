"""Array contraction: an array that one loop produces and consumes shrinks to the window that is live."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kern2hw.analysis.fault_checks import find_source_conditions
from kern2hw.analysis.loop_nest import LoopNestAnalysis
from kern2hw.analysis.predicates import list_conjuncts
from kern2hw.analysis.streams import compute_byte_range, do_ranges_overlap, find_stream
from kern2hw.ir.attributes import MemoryObject, Space
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import OFFSET_BITS, VALUE_INDEX, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.simplify import Pass

_MAX_WINDOW = 2048  # elements


@dataclass(eq=False)
class Window:
    """The accesses of `loop` to an array. What is at position `k + 1` is at `k` in the next iteration."""

    loop: Loop
    positions: dict[Op, int]  # from 0, in program order
    offsets: range  # of each position, in the first iteration
    loaded_offsets: frozenset[int] = frozenset()  # those of `offsets` whose initial values are defined
    loads_newest: bool = False  # the element that enters the window may have a value in memory

    @cached_property
    def newest_access(self) -> Op:
        """The first access to the element that enters the window."""
        return max(self.positions, key=self.positions.__getitem__)

    @property
    def target(self) -> MemoryObject:
        return self.newest_access.target


def _list_store_conditions(store: Op, loop: Loop) -> list[Op]:
    conditions = find_source_conditions(store, loop.body)
    return [condition for condition in list_conjuncts(store.predicate) if condition in conditions]


def _match_window(nest: LoopNestAnalysis, loop: Loop, accesses: Sequence[Op]) -> Window | None:
    streams = [find_stream(nest, loop, op) for op in accesses]
    if not (first := streams[0]) or abs(first.stride) < first.size:
        return None
    starts = [s.start.constant for s in streams if s and s[1:] == first[1:] and s.start.constant is not None]
    if len(starts) < len(accesses) or any((start - starts[0]) % first.stride for start in starts):
        return None
    oldest, newest = sorted((min(starts), max(starts)), reverse=first.stride < 0)
    offsets = range(oldest, newest + first.stride, first.stride)
    positions = dict(zip(accesses, map(offsets.index, starts), strict=True))
    return Window(loop, positions, offsets) if len(offsets) <= _MAX_WINDOW else None


def _find_window(
    nest: LoopNestAnalysis, loop: Loop, accesses: Sequence[Op], *, is_only_invocation: bool
) -> Window | None:
    """Return the window of `loop` in the array of `accesses`, if no value that it stores is read elsewhere.

    `is_only_invocation` says that the array's lifetime includes no other invocation of `loop`.
    """
    contents = set(walk_ops(loop.body))
    inside = [op for op in accesses if op in contents]
    if {op.opcode for op in inside} != {Opcode.LOAD, Opcode.STORE} or not set(inside) <= set(loop.body):
        return None
    if any(op.access.volatile or (op.opcode is Opcode.STORE and op.write_mask) for op in inside):
        return None
    if not (window := _match_window(nest, loop, inside)):
        return None
    earlier = accesses[: accesses.index(inside[0])]
    before, after = earlier, accesses[len(earlier) + len(inside) :]
    if not is_only_invocation:
        before = after = [*before, *after]

    def list_ranges(ops: Sequence[Op], opcode: Opcode) -> list[range]:
        return [compute_byte_range(nest, op, op.predicate) for op in ops if op.opcode is opcode]

    newest, b = window.newest_access, Builder()
    size, is_overwritten = get_access_bytes(newest), b.false
    if newest.opcode is Opcode.STORE:
        is_overwritten = b.all_of(*_list_store_conditions(newest, loop))
    entering = range(0)
    if is_overwritten.constant != 1:
        entering = compute_byte_range(nest, newest, b.invert(is_overwritten))
    initial = [range(k, k + size) for k in window.offsets[:-1] if 0 <= k <= newest.target.size - size]
    live = list_ranges(after, Opcode.LOAD) + ([] if is_only_invocation else [entering, *initial])
    if any(do_ranges_overlap(x, y) for x in list_ranges(inside, Opcode.STORE) for y in live):
        return None
    defined = list_ranges(before, Opcode.STORE)
    window.loaded_offsets = frozenset(
        x.start for x in initial if any(do_ranges_overlap(x, y) for y in defined)
    )
    window.loads_newest = any(do_ranges_overlap(entering, y) for y in defined)
    return window


def iter_windows(kernel: Kernel, names: Sequence[str]) -> Iterator[Window]:
    """Yield a window for each private array with one of `names` that can be contracted."""
    accesses: dict[MemoryObject, list[Op]] = defaultdict(list)
    for op in walk_ops(kernel.body):
        if op.opcode in MEMORY and op.target.space is Space.PRIVATE and op.target.name in names:
            accesses[op.target].append(op)
    if not accesses:
        return
    nest = LoopNestAnalysis(kernel)
    bodies = [kernel.body, *(loop.body for loop in nest.body_scopes)]
    for target, sites in accesses.items():
        if target.hints.storage in ("memory", "lut", "block"):
            continue
        windows = (
            _find_window(nest, loop, sites, is_only_invocation=_is_lifetime(body, target, kernel))
            for body in bodies
            for loop in body
            if isinstance(loop, Loop) and not loop.info.role and not _declares(loop.body, target)
        )
        if window := next(filter(None, windows), None):
            yield window


def _declares(body: Sequence[Op], target: MemoryObject) -> bool:
    return any(op.opcode is Opcode.DECLARE and op.memory_object is target for op in body)


def _is_lifetime(body: Sequence[Op], target: MemoryObject, kernel: Kernel) -> bool:
    """Return whether `body` runs at most once in a lifetime of `target`."""
    return body is kernel.body or _declares(body, target)


class _ArrayContraction(Pass):
    def __init__(self, windows: Sequence[Window]) -> None:
        super().__init__()
        self.windows = windows
        self.members = {op: window for window in windows for op in window.positions}
        self.elements: dict[Window, list[Op]] = {}  # the current value at each position

    def _emit_load(self, window: Window, predicate: Op, offset: Op) -> Op:
        b, member = self.builder, window.newest_access
        access = replace(
            member.access, align=min(op.access.align for op in window.positions), is_speculative=True
        )
        operands = [predicate, self[member.object_operand], offset, b.false]
        return b.emit_effect(Opcode.LOAD, operands, 8 * get_access_bytes(member), access)

    def _emit_initial_values(self, window: Window) -> list[Op]:
        b, entry = self.builder, self.get_entry_predicate(window.loop)
        return [
            self._emit_load(window, entry if k in window.loaded_offsets else b.false, b.const(k, OFFSET_BITS))
            for k in window.offsets[:-1]
        ]

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        inits = {window: self._emit_initial_values(window) for window in self.windows if window.loop is loop}
        if not inits:
            return super().rewrite_loop(loop)
        b, new = self.builder, self.open_loop_copy(loop)
        outer_predicate, self.predicate = self.predicate, b.true
        next_values = self.copy_phis(loop, new)
        newest_offsets = {window: b.phi(new, b.const(window.offsets[-1], OFFSET_BITS)) for window in inits}
        for window, values in inits.items():
            self.elements[window] = [b.phi(new, value) for value in values]
            for phi in self.elements[window]:
                phi.name = window.target.name
            predicate = b.true if window.loads_newest else b.false
            self.elements[window].append(self._emit_load(window, predicate, newest_offsets[window]))
        self.copy_body(loop.body)
        self.predicate = outer_predicate
        advanced = [b.binary(Opcode.ADD, phi, window.offsets.step) for window, phi in newest_offsets.items()]
        shifted = [value for window in inits for value in self.elements[window][1:]]
        return self.close_loop_copy(loop, new, next_values, [*advanced, *shifted])

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if not (window := self.members.get(op)):
            return super().rewrite_op(op, args)
        b, elements, position = self.builder, self.elements[window], window.positions[op]
        if op.opcode is Opcode.STORE:
            is_defined = op is not window.newest_access or window.loads_newest
            conditions = _list_store_conditions(op, window.loop) if is_defined else []
            is_stored = b.all_of(*(self[condition] for condition in conditions))
            elements[position] = b.select(is_stored, args[VALUE_INDEX], elements[position])
        return elements[position]


def contract_arrays(kernel: Kernel, context: Context) -> Kernel:
    """Replace each of the config's `contracted_arrays` by a shift register in the loop that fills it.

    The elements that code before the loop defines stay in the array.

    w[0] = x; for (i = 1; ...) f(w[i] = 3 * w[i - 1]);   ->   w[0] = x; t = w[0]; for (...) f(t = 3 * t);

    Before:
        kernel k(@a) checked
          @w = private {size=9}
          store @w[0], 5:8
          loop (%i:64 = 0) count 8
            %j:64 = add %i, 1
            %x:8 = load @w[%i]
            %y:8 = mul %x, 3
            store @w[%j], %y
            store @a[%i], %y
          end next (%j)
    After:
        kernel k(@a) checked
          @w = private {size=9}
          store @w[0], 5:8
          %0:8 = load @w[0] {is_speculative=True}
          loop (%i:64 = 0, %w:8 = %0) count 8
            %j:64 = add %i, 1
            %y:8 = mul %w, 3
            store @a[%i], %y
          end next (%j, %y)
    """
    windows = list(iter_windows(kernel, context.config.contracted_arrays))
    return _ArrayContraction(windows).run(kernel) if windows else kernel
