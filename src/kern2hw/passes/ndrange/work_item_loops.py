"""Turns the code of one work-item into loops over all of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kern2hw.analysis.range_analysis import PhiInfo, Range, RangeAnalysis, count_trailing_zeros
from kern2hw.errors import CompileError, make_warning
from kern2hw.ir.attributes import (
    KERNEL_LOOP_ID,
    Access,
    AddressForm,
    IdKind,
    LaunchFieldName,
    LoopInfo,
    LoopKind,
    MemoryObject,
    Space,
    WorkItemId,
)
from kern2hw.ir.opcodes import CHANNEL, LEAVES, MEMORY, Opcode
from kern2hw.ir.ops import (
    ADDRESS_INDEX,
    ID_BITS,
    OBJECT_BITS,
    OBJECT_INDEX,
    OFFSET_BITS,
    Loop,
    Op,
    get_all_operands,
    walk_ops,
)
from kern2hw.ir.program import Kernel
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.passes.context import Context
from kern2hw.passes.ndrange.barrier_regions import BarrierLoop, BarrierRegion, RegionPartition
from kern2hw.passes.ndrange.index_space import DIMENSIONS, WIDTH, LaunchGeometry, MixedRadixCounter
from kern2hw.passes.scalar.simplify import Pass, Simplifier
from kern2hw.passes.scalar.unroll import MAX_OPERATIONS

_MAX_KERNEL_COPIES = 1024

type Ids = dict[WorkItemId, Op]


class _KernelCopier(Pass):
    """Copies a kernel's code for one lane or compute unit. `object_copies` maps the objects it duplicates."""

    def __init__(self, geometry: LaunchGeometry, ids: Ids, lanes: tuple[tuple[Any, int], ...] = ()) -> None:
        super().__init__(geometry.b)
        self.geometry, self.ids, self.lanes = geometry, ids, lanes
        self.object_copies: dict[MemoryObject, MemoryObject] = {}

    def rewrite_leaf(self, op: Op) -> Op:
        b = self.builder
        if op.opcode is Opcode.WORK_ITEM:
            return self.ids[op.work_item_id]
        if op.opcode is Opcode.LAUNCH and op.launch_field.name == LaunchFieldName.LOCAL_SIZE:
            return b.resize(
                self.geometry.get_field(LaunchFieldName.LOCAL_SIZE, op.launch_field.position), op.width
            )
        return super().rewrite_leaf(op)

    def prepare_copy(self, body: Sequence[Op]) -> None:
        """Duplicate the arrays that `body` declares, and emit its launch values outside its loops."""
        for op in walk_ops(body):
            if op.opcode is Opcode.DECLARE and op.memory_object not in self.object_copies:
                self.object_copies[op.memory_object] = replace(op.memory_object)
            for value in get_all_operands(op):
                if value.opcode is Opcode.LAUNCH:
                    self[value]

    def emit_access(self, kind: Opcode, args: list[Op], width: int, access: Access) -> Op:
        args[OBJECT_INDEX] = self.builder.get_leaf(
            Opcode.OBJECT,
            OBJECT_BITS,
            self.object_copies.get(args[OBJECT_INDEX].memory_object, args[OBJECT_INDEX].memory_object),
        )
        return self.builder.emit_effect(
            kind, args, width, replace(access, lanes=(*access.lanes, *self.lanes))
        )

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op.opcode in MEMORY:
            return self.emit_access(op.opcode, args, op.width, op.access)
        if op.opcode is Opcode.DECLARE:
            return self.builder.emit_effect(
                Opcode.DECLARE, args, attribute=self.object_copies[op.memory_object]
            )
        return super().rewrite_op(op, args)


def _emit_group_ids(b: Simplifier, groups: Sequence[Sequence[Op]]) -> Ids:
    return {WorkItemId(IdKind.GROUP, d): b.resize(groups[d][0], ID_BITS) for d in DIMENSIONS}


def _emit_work_item_ids(
    b: Simplifier, groups: Sequence[Sequence[Op]], items: Sequence[Sequence[Op]], lane: int
) -> Ids:
    ids = _emit_group_ids(b, groups)
    for d in DIMENSIONS:
        extra = lane if d == 0 else 0
        ids[WorkItemId(IdKind.LOCAL, d)] = b.resize(b.binary(Opcode.ADD, items[d][0], extra), ID_BITS)
        ids[WorkItemId(IdKind.GLOBAL, d)] = b.resize(
            b.binary(Opcode.ADD, b.binary(Opcode.ADD, groups[d][1], items[d][0]), extra), ID_BITS
        )
    return ids


def _get_concurrency_limit(kernel: Kernel, context: Context, name: str) -> int | None:
    return getattr(kernel.attributes, name) or getattr(context.options, name)


def _open_work_item_loop(
    kernel: Kernel, context: Context, b: Simplifier, predicate: Op, count: Op | None, lanes: int
) -> Loop:
    concurrency_limit = _get_concurrency_limit(kernel, context, "max_concurrent_work_items")
    info = LoopInfo(
        kind=LoopKind.WORK_ITEMS,
        lanes=lanes,
        max_concurrency=concurrency_limit and max(concurrency_limit // lanes, 1),
    )
    loop = b.open_loop(predicate, info)
    loop.trip_count = count
    return loop


def _emit_lane(
    kernel: Kernel, geometry: LaunchGeometry, ids: Ids, tag: tuple[Any, int], predicate: Op
) -> None:
    copier = _KernelCopier(geometry, ids, (tag,))
    copier.predicate = predicate
    copier.prepare_copy(kernel.body)
    copier.copy_body(kernel.body)
    geometry.b.loc = kernel.location


def _emit_group_major_loop(kernel: Kernel, context: Context, geometry: LaunchGeometry, lanes: int) -> None:
    """Emit one loop over all work-items, one work-group after another."""
    b, dimensions = geometry.b, geometry.make_local_dimensions(lanes) + geometry.make_group_dimensions()
    count = (
        b.binary(Opcode.UDIV, geometry.get_field(LaunchFieldName.ITEMS), lanes)
        if geometry.required_size or lanes == 1
        else None
    )
    loop = _open_work_item_loop(kernel, context, b, b.true, count, lanes)
    counter = MixedRadixCounter(b, loop, dimensions)
    for lane in range(lanes):
        ids = _emit_work_item_ids(b, counter.values[3:], counter.values[:3], lane)
        active = geometry.emit_lane_active(dimensions[0], counter.values[0][0], lane, lanes)
        _emit_lane(kernel, geometry, ids, (loop.info, lane), active)
    last_flags = [
        b.binary(Opcode.EQ, values[0], dimension.last)
        for values, dimension in zip(counter.values, dimensions, strict=True)
    ]
    counter.emit_increment()
    b.close_loop(loop, counter.next_values, b.invert(b.all_of(*last_flags)))


def _emit_row_major_loop(kernel: Kernel, context: Context, geometry: LaunchGeometry, lanes: int) -> None:
    """Emit one loop over all work-items in global ID order. Lanes outside a row are inactive."""
    b, dimensions = geometry.b, geometry.make_global_dimensions(lanes)
    first, last = (
        b.binary(Opcode.AND, geometry.get_field(end), lanes - 1)
        for end in (LaunchFieldName.GLOBAL_OFFSET, LaunchFieldName.GLOBAL_LAST)
    )
    rows = geometry.get_field(LaunchFieldName.ROWS)
    loop = _open_work_item_loop(kernel, context, b, b.true, None, lanes)
    counter = MixedRadixCounter(b, loop, dimensions)
    is_row_start, row = b.phi(loop, b.true), b.phi(loop, b.const(1, WIDTH))
    is_row_end = b.binary(Opcode.EQ, counter.values[0][0], dimensions[0].last)
    for lane in range(lanes):
        positions = [b.binary(Opcode.ADD, counter.values[d][0], 0 if d else lane) for d in DIMENSIONS]
        ids = {WorkItemId(IdKind.GLOBAL, d): b.resize(positions[d], ID_BITS) for d in DIMENSIONS}
        before_row = b.all_of(is_row_start, b.binary(Opcode.ULT, b.const(lane, WIDTH), first))
        after_row = b.all_of(is_row_end, b.binary(Opcode.ULT, last, lane))
        _emit_lane(kernel, geometry, ids, (loop.info, lane), b.invert(b.any_of(before_row, after_row)))
    counter.emit_increment()
    next_values = [*counter.next_values, is_row_end, b.select(is_row_end, b.binary(Opcode.ADD, row, 1), row)]
    b.close_loop(loop, next_values, b.invert(b.all_of(is_row_end, b.binary(Opcode.EQ, row, rows))))


class _WorkGroupCopier(_KernelCopier):
    """Copies a work-group's code for one compute unit: the uniform code, and a loop per barrier region."""

    def __init__(self, plan: _WorkGroupLoop, groups: Sequence[Sequence[Op]], tag: tuple[Any, int]) -> None:
        super().__init__(plan.geometry, _emit_group_ids(plan.geometry.b, groups), (tag,))
        self.plan, self.groups = plan, groups
        self.first_iteration_flags: dict[Op, Op] = {}  # by barrier loop
        self.object_copies = {target: replace(target) for target in plan.locals}
        self.prepare_copy(
            [op for op in walk_ops(plan.kernel.body) if op.opcode not in (Opcode.DECLARE, Opcode.LOOP)]
        )
        items = self.geometry.max_group_size
        for target in plan.cross_barrier_objects:
            size = ceil_power_of_two(target.size) * items
            self.object_copies[target] = replace(target, size=size, per_work_item=items)
        self.spill_arrays: dict[Op, MemoryObject] = {}
        for value in dict.fromkeys(plan.partition.spill_slot.values()):
            size = ceil_power_of_two(-(-plan.get_spill_width(value) // 8))
            name = f"{value.name or 'a value'} (kept across a barrier)"
            self.spill_arrays[value] = MemoryObject(
                name, Space.PRIVATE, size * items, 0, size, value.location, per_work_item=items
            )

    def emit_regions(self, items: Sequence[BarrierRegion | BarrierLoop]) -> None:
        for item in items:
            if isinstance(item, BarrierLoop):
                self._emit_loop(item)
            else:
                self.copy_body(item.prologue)
                if (
                    any(op.opcode not in (Opcode.DECLARE, Opcode.FENCE) for op in item.ops)
                    or item.spills
                    or item.votes
                ):
                    self._emit_region(item)
                self.copy_body(item.epilogue)

    def _emit_loop(self, barrier_loop: BarrierLoop) -> None:
        b, loop, varying = self.builder, barrier_loop.loop, self.plan.partition.varying
        b.loc = loop.location
        new = self.open_loop_copy(loop)
        outer_predicate, self.predicate = self.predicate, b.true
        uniform = [
            c for c in zip(loop.phis, loop.inits, loop.next_values, strict=True) if c[0] not in varying
        ]
        for phi, init, _ in uniform:
            self.values[phi] = b.phi(new, self[init])
            self.values[phi].name, self.values[phi].attribute = phi.name, phi.attribute
        self.first_iteration_flags[loop] = b.phi(new, b.true)
        self.emit_regions(barrier_loop.items)
        self.predicate = outer_predicate
        outputs = [b.false if value in varying else self[value] for value in loop.outputs]
        next_values = [self[next_value] for _, _, next_value in uniform]
        self.results[loop] = b.close_loop(
            new, [*next_values, b.false], self[loop.continue_condition], outputs
        )

    def _emit_region(self, region: BarrierRegion) -> None:
        b, plan, lanes = self.builder, self.plan, self.plan.lanes
        b.loc = region.location if region.location.line else plan.kernel.location
        dimensions = self.geometry.make_local_dimensions(lanes)
        loop = _open_work_item_loop(
            plan.kernel, plan.context, b, self.predicate, self.geometry.emit_group_trip_count(lanes), lanes
        )
        counter = MixedRadixCounter(b, loop, dimensions)
        slot = b.phi(loop, b.const(0, WIDTH))
        slot.attribute = PhiInfo(
            Range(0, max(self.geometry.max_group_size - lanes, 0), count_trailing_zeros(lanes, 0)),
            is_predefined=True,
        )
        vote_results = [b.phi(loop, b.false) for _ in region.votes]
        for lane in range(lanes):
            ids = _emit_work_item_ids(b, self.groups, counter.values, lane)
            item = _WorkItemCopier(self, ids, (loop.info, lane), b.binary(Opcode.ADD, slot, lane))
            item.predicate = self.geometry.emit_lane_active(dimensions[0], counter.values[0][0], lane, lanes)
            item.copy_region(region)
            votes = [b.all_of(item.predicate, item[vote.operands[0]]) for vote in region.votes]
            vote_results = [b.any_of(*pair) for pair in zip(vote_results, votes, strict=True)]
        b.loc = loop.location
        counter.emit_increment()
        next_values = [*counter.next_values, b.binary(Opcode.ADD, slot, lanes), *vote_results]
        self.values.update(
            zip(region.votes, b.close_loop(loop, next_values, b.false, vote_results), strict=True)
        )


class _WorkItemCopier(_KernelCopier):
    """Copies one barrier region for one lane. `slot` is the work-item's index within its group."""

    def __init__(self, group: _WorkGroupCopier, ids: Ids, tag: tuple[Any, int], slot: Op) -> None:
        super().__init__(group.geometry, ids, (*group.lanes, tag))
        self.group, self.plan = group, group.plan
        self.object_copies = dict(group.object_copies)
        self.slot = self.builder.resize(slot, OFFSET_BITS)

    def __getitem__(self, old: Op) -> Op:
        return super().__getitem__(old) if old.opcode in LEAVES or old in self.values else self.group[old]

    def copy_region(self, region: BarrierRegion) -> None:
        b = self.builder
        self.prepare_copy([*region.ops, *region.live_in])
        for value in region.live_in:
            self._restore_value(value)
        self.copy_body(region.ops)
        for value, spilled_value in region.spills:
            array = self.group.spill_arrays[value]
            data = b.resize(
                b.slice(self[spilled_value], 0, self.plan.get_spill_width(value)), 8 * array.element_size
            )
            self._emit_spill_access(Opcode.STORE, array, data)

    def _restore_value(self, value: Op) -> None:
        b, partition = self.builder, self.plan.partition
        if value not in partition.spill_slot:
            self.copy_body([value])
            return
        spill_slot = partition.spill_slot[value]
        reloaded = b.slice(
            self._emit_spill_access(Opcode.LOAD, self.group.spill_arrays[spill_slot]),
            0,
            self.plan.get_spill_width(spill_slot),
        )
        self.values[value] = b.resize(reloaded, value.width, signed=self.plan.get_range(spill_slot).low < 0)
        if value in partition.rematerialized_inits:
            loop, init = partition.rematerialized_inits[value]
            self.values[value] = b.select(
                self.group.first_iteration_flags[loop], self._rematerialize_value(init), self.values[value]
            )

    def _rematerialize_value(self, value: Op) -> Op:
        if value.opcode not in LEAVES and value not in self.values and value in self.plan.partition.varying:
            for arg in value.operands:
                self._rematerialize_value(arg)
            self.copy_body([value])
        return self[value]

    def _emit_spill_access(self, kind: Opcode, array: MemoryObject, *data: Op) -> Op:
        b, size = self.builder, array.element_size
        args = [
            b.true,
            b.get_leaf(Opcode.OBJECT, OBJECT_BITS, array),
            b.binary(Opcode.MUL, self.slot, size),
            b.false,
            *data,
        ]
        return self.emit_access(
            kind,
            args,
            0 if data else 8 * size,
            Access(Space.PRIVATE, size, address_form=AddressForm.CHECKED_OFFSET),
        )

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if op.opcode is Opcode.DECLARE and op.memory_object in self.plan.cross_barrier_objects:
            return op
        if op.opcode in MEMORY and args[OBJECT_INDEX].memory_object in self.plan.cross_barrier_objects:
            stride = ceil_power_of_two(args[OBJECT_INDEX].memory_object.size)
            args[ADDRESS_INDEX] = b.binary(
                Opcode.ADD,
                b.binary(Opcode.AND, args[ADDRESS_INDEX], stride - 1),
                b.binary(Opcode.MUL, self.slot, stride),
            )
        return super().rewrite_op(op, args)


class _WorkGroupLoop:
    """A loop over work-groups. Each iteration assigns one group to every compute unit."""

    def __init__(self, kernel: Kernel, context: Context, geometry: LaunchGeometry) -> None:
        self.kernel, self.context, self.geometry = kernel, context, geometry
        self.partition = RegionPartition(kernel.body)
        self.cross_barrier_objects = self.partition.find_cross_barrier_objects()
        self.lanes = _choose_lane_count(
            kernel,
            context,
            allows_idle_lanes=not (
                self.partition.spill_slot or self.cross_barrier_objects or geometry.required_size
            ),
        )
        self.locals = _find_local_objects(kernel)
        self.ranges = RangeAnalysis(kernel.body)

    def get_range(self, value: Op) -> Range:
        return self.ranges[value]

    def get_spill_width(self, value: Op) -> int:
        return min(max(self.get_range(value).bits, 1), value.width)

    def emit_loop(self) -> None:
        b, units = self.geometry.b, self.kernel.attributes.num_compute_units
        concurrency_limit = _get_concurrency_limit(self.kernel, self.context, "max_concurrent_work_groups")
        groups, dimensions = (
            self.geometry.get_field(LaunchFieldName.GROUPS),
            self.geometry.make_group_dimensions(),
        )
        count = b.binary(Opcode.UDIV, b.binary(Opcode.ADD, groups, units - 1), units)
        loop = b.open_loop(
            b.true, LoopInfo(kind=LoopKind.WORK_GROUPS, lanes=units, max_concurrency=concurrency_limit)
        )
        loop.trip_count = count
        counter = MixedRadixCounter(b, loop, dimensions)
        remaining_groups = b.phi(loop, groups)
        for unit in range(units):
            group = _WorkGroupCopier(self, list(counter.values), (loop.info, unit))
            for target in (*group.object_copies.values(), *group.spill_arrays.values()):
                b.emit_effect(Opcode.DECLARE, [b.true], attribute=target)
            group.predicate = b.binary(Opcode.ULT, b.const(unit, WIDTH), remaining_groups) if unit else b.true
            group.emit_regions(self.partition.items)
            b.loc = self.kernel.location
            counter.emit_increment()
        b.close_loop(loop, [*counter.next_values, b.binary(Opcode.SUB, remaining_groups, units)], b.false)


def _find_local_objects(kernel: Kernel) -> list[MemoryObject]:
    targets = dict.fromkeys(op.target for op in walk_ops(kernel.body) if op.opcode in MEMORY)
    return [target for target in targets if target.space is Space.LOCAL]


def _choose_lane_count(kernel: Kernel, context: Context, *, allows_idle_lanes: bool) -> int:
    """Return the lane count. With `allows_idle_lanes`, a power of two need not divide the work-group size."""
    requested_lanes, size = kernel.attributes.num_simd_work_items, kernel.attributes.reqd_work_group_size
    lanes = requested_lanes if requested_lanes > 1 else context.config.get_loop(KERNEL_LOOP_ID).lanes
    if any(op.opcode in CHANNEL for op in walk_ops(kernel.body)):
        reason = "a channel transfers one item per cycle"
    elif (allows_idle_lanes and lanes.bit_count() == 1) or (size and not size[0] % lanes):
        return _check_replication_limits(kernel, lanes)
    else:
        reason = "it must divide the first dimension of a reqd_work_group_size"
    if requested_lanes > 1:
        context.add_warning(
            make_warning(f"num_simd_work_items({requested_lanes}) is ignored: {reason}", kernel.location)
        )
    return _check_replication_limits(kernel, 1)


def _check_replication_limits(kernel: Kernel, lanes: int) -> int:
    copies = lanes * kernel.attributes.num_compute_units
    if copies > 1 and (
        copies > _MAX_KERNEL_COPIES or copies * sum(1 for _ in walk_ops(kernel.body)) > MAX_OPERATIONS
    ):
        limits = f"{_MAX_KERNEL_COPIES:,} lanes and compute units, or {MAX_OPERATIONS:,} operations"
        raise CompileError(
            f"{copies:,} copies of kernel '{kernel.name}' exceed the limit of {limits}", kernel.location
        )
    return lanes


def create_work_item_loops(kernel: Kernel, context: Context, max_group_size: int | None) -> Kernel:
    """Wrap `kernel` in loops over its NDRange. The result runs once, and has no IDs and no barriers.

    f(id); barrier(); g(id);   ->   for (group) { for (id) f(id); for (id) g(id); }

    Before:
        kernel k(@a) checked
          %id:32 = concat global_id(0), 0:1
          store @a[0], %id
    After:
        kernel k(@a) checked
          @loop = loop_info {kind=LoopKind.WORK_ITEMS}
          %0:32 = concat global_offset(0), 0:1
          %1:32 = concat global_last(0), 0:1
          %2:32 = concat rows(0), 0:1
          loop (%global_id0:32 = %0, %3:32 = 1) {@loop}
            %4:1 = eq %global_id0, %1
            store @a[0], %global_id0 {lanes=[[@loop, 0]]}
            %5:32 = add %global_id0, 1
            %6:32 = select %4, %0, %5
            %7:32 = add %3, 1
            %8:32 = select %4, %7, %3
            %9:1 = eq %3, %2
            %10:1 = and %4, %9
            %11:1 = not %10
          end next (%6, %8) while %11
    """
    b = Simplifier()
    b.loc = kernel.location
    geometry = LaunchGeometry(b, kernel, max_group_size)
    grouped = (
        any(op.opcode is Opcode.BARRIER for op in walk_ops(kernel.body))
        or _find_local_objects(kernel)
        or kernel.attributes.num_compute_units > 1
        or _get_concurrency_limit(kernel, context, "max_concurrent_work_groups")
    )
    observes_groups = any(
        value.opcode in CHANNEL
        or (value.opcode is Opcode.WORK_ITEM and value.work_item_id.kind is not IdKind.GLOBAL)
        for op in walk_ops(kernel.body)
        for value in (op, *get_all_operands(op))
    )
    if grouped:
        _WorkGroupLoop(kernel, context, geometry).emit_loop()
    else:
        lanes = _choose_lane_count(
            kernel, context, allows_idle_lanes=not (observes_groups and geometry.required_size)
        )
        (_emit_group_major_loop if observes_groups or lanes.bit_count() > 1 else _emit_row_major_loop)(
            kernel, context, geometry, lanes
        )
    return replace(kernel, body=b.body)


def create_autorun_loop(kernel: Kernel) -> Kernel:
    """Wrap an autorun kernel, which restarts when it returns, in an infinite loop so that runs overlap.

    Before:
        kernel k() {autorun=True}
          @c = channel
          channel_write 0:1, 7 {ChannelCall(channels=[@c])}
    After:
        kernel k() {autorun=True}
          @c = channel
          loop
            channel_write 0:1, 7 {ChannelCall(channels=[@c])}
          end while 1
    """
    copier = Pass()
    b = copier.builder
    b.loc = kernel.location
    if any(
        isinstance(op, Loop) and op.continue_condition.constant == 1 and op.predicate.constant == 1
        for op in kernel.body
    ):
        return kernel
    loop = b.open_loop(b.true, LoopInfo())
    copier.copy_body(kernel.body)
    b.close_loop(loop, [], b.true)
    return replace(kernel, body=b.body)
