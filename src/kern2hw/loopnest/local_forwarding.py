"""Undoes manual tiling: a load from a `__local` tile becomes the value that a work-item stored there."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kern2hw.analysis.affine import BITS
from kern2hw.analysis.induction import find_induction_variables
from kern2hw.analysis.loop_nest import AccessFunction, Level, LoopNestAnalysis
from kern2hw.analysis.polynomial import ZERO, Monomial, Polynomial
from kern2hw.analysis.range_analysis import get_extension_source
from kern2hw.analysis.uniformity import find_varying_values
from kern2hw.ir.attributes import IdKind, MemoryObject, Space, WorkItemId
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import ID_BITS, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter, remove_dead_code
from kern2hw.loopnest.model import Obstacle, UnsupportedNestError

type LocalSizes = dict[int, int]  # by dimension


class _Forwarding(NamedTuple):
    """A load reads what `stores` wrote in the work-item whose local IDs are `writer`, by dimension."""

    stores: list[Op]
    writer: dict[int, Op | WorkItemId]  # a loop counter, or one of the reader's local IDs


def _require(condition: object) -> None:
    if not condition:
        raise UnsupportedNestError(Obstacle.WORK_GROUPS)


def _map_levels_by_stride(function: AccessFunction) -> dict[int, Level]:
    """Return the level whose index each variable term of the offset is a multiple of."""
    levels: dict[Monomial, Level] = {(level.index,): level for level in function.scope.levels}
    terms = {monomial: stride for monomial, stride in function.offset.polynomial.terms.items() if monomial}
    _require(terms.keys() <= levels.keys() and len(set(terms.values())) == len(terms))
    return {terms[monomial]: levels[monomial] for monomial in sorted(terms, key=terms.__getitem__)}


def _get_local_dimension(level: Level) -> int:
    if isinstance(level.source, Loop) or level.source.kind is not IdKind.LOCAL:
        raise UnsupportedNestError(Obstacle.WORK_GROUPS)
    return level.source.dimension


class _TileAnalysis:
    """Matches each local load to its stores, and infers the `local_sizes` for which the tiles are complete.

    Each work-item stores one element, and after a barrier the group reads every element. So the forwarded
    loads access exactly the addresses that the original ones do, and fault in the same launches.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.nest, self.varying = LoopNestAnalysis(kernel), find_varying_values(kernel.body)
        ops = list(walk_ops(kernel.body))
        self.written = {op.target for op in ops if op.opcode in MEMORY and op.opcode is not Opcode.LOAD}
        self.local_sizes: LocalSizes = dict(enumerate(kernel.attributes.reqd_work_group_size or ()))
        self.forwardings: dict[Op, _Forwarding] = {}
        self._equal_sizes: list[tuple[int, int]] = []
        accesses: dict[MemoryObject, list[Op]] = defaultdict(list)
        for op in ops:
            if op.opcode in MEMORY and op.access.space is Space.LOCAL:
                _require(op.opcode is not Opcode.ATOMIC and not op.access.volatile)
                _require(op.target.argument is None and op.offset_overflow.constant == 0)
                accesses[op.target].append(op)
        self._check_buffers(ops)
        first_stores = [self._match_tile(kernel, tile_accesses) for tile_accesses in accesses.values()]
        for first, second in self._equal_sizes * len(self._equal_sizes):
            for known, other in ((first, second), (second, first)):
                if known in self.local_sizes:
                    self._set_size(other, self.local_sizes[known])
        for store in first_stores:
            self._check_extent(store)

    def _check_buffers(self, ops: Sequence[Op]) -> None:
        """Require that no barrier orders the accesses to a written buffer."""
        barriers = [op for op in ops if op.opcode is Opcode.BARRIER]
        _require(barriers)
        outermost = [*self._list_loops(barriers[-1]), barriers[-1]][0]
        last = list(walk_ops([outermost]))[-1]
        earlier_accesses = (op for op in ops[: ops.index(last) + 1] if op.opcode in MEMORY)
        _require(not any(op.target.is_buffer and op.target in self.written for op in earlier_accesses))

    def _set_size(self, dimension: int, size: int) -> None:
        _require(self.local_sizes.setdefault(dimension, size) == size)

    def _list_loops(self, op: Op) -> list[Loop]:
        return [level.source for level in self.nest.scopes[op].levels if isinstance(level.source, Loop)]

    def _match_tile(self, kernel: Kernel, accesses: Sequence[Op]) -> Op:
        """Add the forwardings of the `accesses` to one array, and return its first store."""
        stores = [op for op in accesses if op.opcode is Opcode.STORE]
        loads = [op for op in accesses if op.opcode is Opcode.LOAD]
        _require(stores and loads)
        outer_loops = self._list_loops(stores[0])
        body = outer_loops[-1].body if outer_loops else kernel.body
        _require(self.varying.isdisjoint(outer_loops) and all(store in body for store in stores))
        later_ops = body[body.index(stores[-1]) :]
        barriers = [op for op in later_ops if op.opcode is Opcode.BARRIER and op.predicate.constant == 1]
        _require(barriers and set(loads) <= set(walk_ops(later_ops[later_ops.index(barriers[0]) :])))
        written, *other_functions = map(self.nest.get_access_function, stores)
        _require(
            all(
                (f.offset.polynomial, f.size) == (written.offset.polynomial, written.size)
                for f in other_functions
            )
        )
        dimensions = {s: _get_local_dimension(level) for s, level in _map_levels_by_stride(written).items()}
        for load in loads:
            read = self.nest.get_access_function(load)
            levels, inner_loops = _map_levels_by_stride(read), self._list_loops(load)[len(outer_loops) :]
            _require((read.size, read.offset.constant) == (written.size, written.offset.constant))
            _require(levels.keys() == dimensions.keys())
            _require(all(op.predicate.constant == 1 for op in (load, *inner_loops)))
            writer = {d: self._match_subscript(d, levels[s], inner_loops) for s, d in dimensions.items()}
            self.forwardings[load] = _Forwarding(stores, writer)
        return stores[0]

    def _match_subscript(self, dimension: int, level: Level, loops: Sequence[Loop]) -> Op | WorkItemId:
        """Return the index of `level`, which must run through all local IDs of `dimension`."""
        if isinstance(level.source, WorkItemId):
            self._equal_sizes.append((dimension, _get_local_dimension(level)))
            return level.source
        loop, index = level.source, Polynomial.from_value(level.index)
        affine = self.nest.body_scopes[loop].affine
        counters = [phi for phi in loop.phis if phi.width >= BITS and affine[phi].polynomial == index]
        count = loop.trip_count and loop.trip_count.constant
        _require(loop in loops and level.origin == ZERO and counters and count)
        self._set_size(dimension, count or 0)
        return counters[0]

    def _check_extent(self, store: Op) -> None:
        """Require the work-items to store distinct, aligned elements within the array."""
        function = self.nest.get_access_function(store)
        end, start = function.size, function.offset.constant
        for stride, level in _map_levels_by_stride(function).items():
            size = self.local_sizes.get(_get_local_dimension(level), 0)
            _require(size and stride >= end and stride % store.access.align == 0)
            end += stride * (size - 1)
        _require(0 <= start <= store.target.size - end and start % store.access.align == 0)


class _WriterView:
    """Evaluates values of the kernel in the work-item of the same group whose local IDs are `local_ids`."""

    def __init__(self, reader: _LocalForwarding, local_ids: dict[int, Op]) -> None:
        self.reader, self.b, self.local_ids = reader, reader.builder, local_ids
        self.values: dict[Op, Op] = {}

    def __getitem__(self, op: Op) -> Op:
        if op not in self.reader.analysis.varying:
            return self.reader[op]
        if op not in self.values:
            self.values[op] = self._evaluate(op)
        return self.values[op]

    def _emit_id(self, work_item_id: WorkItemId, width: int) -> Op:
        b, (kind, dimension) = self.b, work_item_id
        value = self.reader.emit_id(work_item_id)
        if dimension in self.local_ids:
            group_start = b.binary(
                Opcode.SUB, value, self.reader.emit_id(WorkItemId(IdKind.LOCAL, dimension))
            )
            local_id = self.local_ids[dimension]
            value = local_id if kind is IdKind.LOCAL else b.binary(Opcode.ADD, group_start, local_id)
        return b.resize(value, width, signed=True)

    def _evaluate(self, op: Op) -> Op:
        b, reader = self.b, self.reader
        leaf = get_extension_source(op) if op.opcode is Opcode.CONCAT else op
        if leaf and leaf.opcode is Opcode.WORK_ITEM:
            return self._emit_id(leaf.work_item_id, op.width)
        if variable := reader.counters.get(op):
            _require(all(value not in reader.analysis.varying for value, _ in variable.step.terms))
            distance = b.binary(Opcode.SUB, reader[op], reader[variable.init])
            return b.binary(Opcode.ADD, self[variable.init], distance)
        is_constant_load = _is_buffer_load(op) and op.target not in reader.analysis.written
        is_pure = op.opcode not in EFFECTS and op.opcode not in (Opcode.PHI, Opcode.RESULT)
        _require(is_pure or (is_constant_load and not op.access.volatile))
        args = [self[operand] for operand in op.operands]
        b.loc = op.location if op.location.line else b.loc
        if is_pure:
            return b.emit_pure(op.opcode, args, op.width, op.attribute)
        reader.replaced_loads.add(reader[op])
        return b.emit_effect(op.opcode, args, op.width, op.attribute)


def _is_buffer_load(op: Op) -> bool:
    return op.opcode is Opcode.LOAD and op.target.is_buffer


class _LocalForwarding(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(Builder(fold_floats=False))
        self.analysis = _TileAnalysis(kernel)
        loops = (op for op in walk_ops(kernel.body) if isinstance(op, Loop))
        self.counters = {phi: v for loop in loops for phi, v in find_induction_variables(loop).items()}
        self.replaced_loads: set[Op] = set()

    def emit_id(self, work_item_id: WorkItemId) -> Op:
        return self.builder.resize(self.builder.get_leaf(Opcode.WORK_ITEM, ID_BITS, work_item_id), BITS)

    def _forward_stores(self, stores: Sequence[Op], writer: dict[int, Op | WorkItemId]) -> Op:
        b = self.builder
        local_ids = {
            dimension: self.emit_id(index) if isinstance(index, WorkItemId) else b.resize(self[index], BITS)
            for dimension, index in writer.items()
        }
        view = _WriterView(self, local_ids)
        _require(b.any_of(*(view[store.predicate] for store in stores)) is b.true)
        value = view[stores[0].stored_value]
        for store in stores[1:]:
            value = b.select(view[store.predicate], view[store.stored_value], value)
        return value

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if forwarding := self.analysis.forwardings.get(op):
            return self._forward_stores(*forwarding)
        is_local = (op.opcode in MEMORY and op.access.space is Space.LOCAL) or (
            op.opcode is Opcode.DECLARE and op.memory_object.space is Space.LOCAL
        )
        return (
            self.builder.const(0, 0)
            if is_local or op.opcode is Opcode.BARRIER
            else super().rewrite_op(op, args)
        )


def forward_local_tiles(kernel: Kernel) -> tuple[Kernel, LocalSizes]:
    """Return `kernel` with no `__local` memory and no barriers, and the local sizes for which it is the same.

    No written buffer may alias another. Raise `UnsupportedNestError` for other uses of local memory.

    t[lid] = a[n + lid]; barrier(); for (k < 16) s += t[k];   ->   for (k < 16) s += a[n + k];
    """
    rewriter = _LocalForwarding(kernel)
    result = rewriter.run(kernel)
    effects = (op for op in walk_ops(result.body) if op.opcode in EFFECTS)
    remove_dead_code(result.body, [op for op in effects if op not in rewriter.replaced_loads])
    return result, rewriter.analysis.local_sizes
