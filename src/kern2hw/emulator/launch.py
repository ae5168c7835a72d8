"""The state of one kernel invocation: its stack, launch fields and shadow memory."""

import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping
from ctypes import addressof, create_string_buffer, sizeof
from math import prod

import numpy as np

from kern2hw.emulator.assembler import get_address
from kern2hw.emulator.compiler import NativeKernel
from kern2hw.emulator.layout import PLANES, Region, Task, TaskState
from kern2hw.emulator.memory import allocate_zeroed
from kern2hw.emulator.shadows import Buffer, ShadowMemory
from kern2hw.ir.attributes import MemoryObject, Space

type Fields = Callable[[str, int], int]  # the value of a `LaunchField`


class Timeline:
    """Maps a logical time to the work-item that was running. Like the stamps, it outlives the launch."""

    def __init__(self, native: NativeKernel, fields: Fields, earliest: int) -> None:
        self.native, self.fields, plan = native, fields, native.plan
        self.stride = 1 << (fields("group_items", 0) - 1).bit_length() if plan.ndrange else 1
        self.start = -(-earliest // self.stride) * self.stride
        recorded = plan.checks and plan.ndrange and not plan.uniform_steps
        self.group_starts = np.zeros(fields("groups", 0), np.uint64) if recorded else None

    def find_group(self, time: int) -> int:
        if self.group_starts is None:
            return (time - self.start) // self.stride - 1
        return bisect_right(self.group_starts, time, key=lambda start: int(start) or time + 1) - 1

    def format_global_id(self, group: int, item: int) -> str:
        """Return the global ID of work-item `item` of `group`, such as `5` or `(3, 1)`."""
        counts, sizes = ([self.fields(name, d) for d in range(3)] for name in ("num_groups", "local_size"))
        ids = [
            self.fields("global_offset", d)
            + group // prod(counts[:d]) % counts[d] * sizes[d]
            + item // prod(sizes[:d]) % sizes[d]
            for d in range(self.fields("work_dim", 0))
        ]
        return str(ids[0] if len(ids) == 1 else tuple(ids))


class KernelInvocation:
    """Owns the memory that `task` points to. `buffers` is keyed by argument index.

    If `is_reusable`, it has no state but its buffers', so it can serve another launch with the same ones.
    """

    def __init__(self, task: Task, timeline: Timeline, buffers: Mapping[int, Buffer]) -> None:
        native = timeline.native
        self.task, self.timeline, self.plan, self.arguments = task, timeline, native.plan, buffers
        self.objects = self.plan.kernel.objects
        self.buffers = {
            o: buffers[k] for o in self.objects for k in buffers if o.is_buffer and o.argument == k
        }
        self.polled_buffers = [self.buffers[o] for o in self.plan.polled_objects & self.buffers.keys()]
        self.regions = (Region * len(self.objects))()
        self.shadows: dict[int, ShadowMemory] = {}  # by the address of their record
        self._owned: list[object] = []
        self._identities: dict[int, int] = {}  # by address, the number of the first object there
        for target, region in zip(self.objects, self.regions, strict=True):
            self._initialise_region(target, region, timeline.fields)
        if self.plan.checks:
            self._add_shadows()
        self._stack_top = native.get_stack()[-16:]
        self._stack_pointer = get_address(self._stack_top)
        self._field_values = create_string_buffer(sum(size for _, size in native.fields.values()) or 1)
        task.regions, task.fields = addressof(self.regions), addressof(self._field_values)
        buffer_shadows = [buffer.races for buffer in buffers.values()]
        self.is_reusable = (
            native.reuses_stack
            and not self._owned
            and all(shadow in buffer_shadows for shadow in self.shadows.values())
        )

    def start_task(self, timeline: Timeline) -> None:
        """Make the task start from the kernel's entry, with the launch fields of `timeline`."""
        task, native, fields = self.task, timeline.native, timeline.fields
        self.timeline = timeline
        self.wakeup_count = 0  # the task's events that only made it poll memory again
        self._field_values.raw = b"".join(
            [fields(*field).to_bytes(size, "little") for field, (_, size) in native.fields.items()]
        )
        struct.pack_into("Q", self._stack_top, 0, native.entry)
        task.stack_pointer, task.group_starts = self._stack_pointer, get_address(timeline.group_starts)
        task.now = task.group_start = task.barrier_epoch = task.local_epoch = task.global_epoch = (
            timeline.start
        )
        task.item_mask, task.acquired, task.state = timeline.stride - 1, 0, TaskState.READY

    @property
    def is_asleep(self) -> bool:
        return self.task.state == TaskState.ASLEEP and self.task.events == self.task.asleep_at

    def get_region_index(self, address: int) -> int:
        return (address - get_address(self.regions)) // sizeof(Region)

    def may_write(self, buffer: Buffer) -> bool:
        return any(self.buffers.get(target) is buffer for target in self.plan.written)

    def _retain_block(self, block: np.ndarray) -> int:
        self._owned.append(block)
        return get_address(block)

    def _initialise_region(self, target: MemoryObject, region: Region, fields: Fields) -> None:
        region.is_local = target.space is Space.LOCAL
        if target.argument is None or target.space is Space.PRIVATE:
            region.size = target.size
        elif buffer := self.buffers.get(target):
            region.base, region.size = get_address(buffer.data), buffer.data.size
            region.identity = self._identities.setdefault(region.base, target.number)
        elif region.is_local:
            region.size = fields("size", target.argument)
            region.base = self._retain_block(allocate_zeroed(region.size, f"'{target.name}'"))

    def _group_aliases(self, targets: set[MemoryObject]) -> list[list[MemoryObject]]:
        """Group `targets` by their underlying storage."""
        objects_by_storage = defaultdict(list)
        for target in self.objects:
            if target in targets:
                objects_by_storage[self.buffers.get(target, target)].append(target)
        return list(objects_by_storage.values())

    def _get_start(self, target: MemoryObject) -> int:
        return int(self._get_region(target).base or 0)

    def _get_end(self, target: MemoryObject) -> int:
        return self._get_start(target) + self.buffers[target].data.size

    def _group_overlapping(self) -> list[list[MemoryObject]]:
        """Group the accessed buffer arguments whose bytes overlap, each group by ascending address."""
        groups: list[list[MemoryObject]] = []
        for target in sorted((o for o in self.buffers if o in self.plan.granules), key=self._get_start):
            if not groups or self._get_start(target) >= max(map(self._get_end, groups[-1])):
                groups.append([])
            groups[-1].append(target)
        return groups

    def _add_alias_shadow(self, targets: list[MemoryObject]) -> None:
        """Check what the hardware assumes: aliases start at one address, and none of them is `restrict`."""
        owners = [target if target.restrict else self._get_start(target) for target in targets]
        if len(set(owners)) == 1 or self.plan.written.isdisjoint(targets):
            return
        start, end = self._get_start(targets[0]), max(map(self._get_end, targets))
        shadow = self._register_shadow(ShadowMemory(end - start, self._get_granule(targets), 1))
        for target, owner in zip(targets, owners, strict=True):
            region = self._get_region(target)
            region.aliases, region.alias_tag = shadow, 1 + owners.index(owner)
            region.alias_offset = self._get_start(target) - start

    def _get_region(self, target: MemoryObject) -> Region:
        return self.regions[self.plan.object_indices[target]]

    def _get_granule(self, targets: list[MemoryObject]) -> int:
        return min(self.plan.granules[target] for target in targets)

    def _create_shadow(self, targets: list[MemoryObject], planes: int = 1, copies: int = 1) -> int:
        size, granule = self._get_region(targets[0]).size, self._get_granule(targets)
        return self._register_shadow(
            ShadowMemory(size * copies, granule, planes, may_pack=targets[0].is_buffer)
        )

    def _register_shadow(self, shadow: ShadowMemory) -> int:
        self.shadows[address := get_address(shadow.record)] = shadow
        return address

    def _add_shadows(self) -> None:
        plan = self.plan
        for target in plan.locals:
            self._get_region(target).origins = self._create_shadow([target])
            self._get_region(target).races = self._create_shadow([target], PLANES) if plan.ndrange else 0
        for target in plan.privates:
            self._get_region(target).origins = self._create_shadow(
                [target], copies=plan.max_items if plan.lockstep_ops else 1
            )
        for targets in self._group_aliases(self.buffers.keys() & plan.granules):
            buffer = self.buffers[targets[0]]
            if plan.shares_memory or (plan.ndrange and self.may_write(buffer)):
                races = self._register_shadow(buffer.track_races(self._get_granule(targets)))
                for target in targets:
                    self._get_region(target).races = races
        for targets in self._group_overlapping() if len(self.buffers) > 1 else ():
            self._add_alias_shadow(targets)
        if not plan.ivdep_assertions:
            return
        ivdep_shadows = np.zeros((len(plan.ivdep_assertions), len(self.objects)), np.uint64)
        for row, assertion in zip(ivdep_shadows, plan.ivdep_assertions, strict=True):
            for targets in self._group_aliases(assertion.objects):
                if assertion.written.intersection(targets):
                    row[[plan.object_indices[target] for target in targets]] = self._create_shadow(targets)
        self.task.ivdep_shadows = self._retain_block(ivdep_shadows)
