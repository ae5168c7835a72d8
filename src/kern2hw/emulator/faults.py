"""Builds diagnostics from the fault record of a task."""

from collections.abc import Callable
from typing import NamedTuple

from kern2hw.emulator.launch import KernelInvocation, Timeline
from kern2hw.emulator.layout import MAX_SITES, SITE_SHIFT, TIME_SHIFT, WRITE, Fault
from kern2hw.emulator.plan import Site
from kern2hw.emulator.undefined import LOCAL_SHIFT, OBJECT_SHIFT, OFFSET_SHIFT
from kern2hw.errors import DataRace, Diagnostic, KernelFault, Location, make_note
from kern2hw.frontend import GroupCopy
from kern2hw.ir.attributes import FaultKind, FaultSite, MemoryObject, Space
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.semantics import make_mask, to_signed
from kern2hw.passes.memory.pointer_resolution import FAULT_ACTIONS

type StampResolver = Callable[[int, int], tuple[Timeline, Site]]  # takes a stamp's site index and time

_VERBS = {
    Opcode.LOAD: ("reads", "read"),
    Opcode.STORE: ("writes", "wrote"),
    Opcode.ATOMIC: ("atomically updates", "atomically updated"),
}


class FaultReport(NamedTuple):
    """For a fault that hardware also detects, `site` and `element` describe it and `text` is a suffix."""

    kernel: str
    location: Location
    text: str
    notes: tuple[Diagnostic, ...] = ()
    site: FaultSite | None = None
    element: int | str | None = None
    error_type: type[KernelFault] = KernelFault


def explain_fault(run: KernelInvocation, resolve_stamp: StampResolver) -> FaultReport:
    explainer = _FaultExplainer(run, resolve_stamp)
    return getattr(explainer, f"explain_{Fault(run.task.fault).name.lower()}")(*run.task.detail)


def explain_spin(run: KernelInvocation) -> Diagnostic:
    """Return a note on a task that sleeps in a spin loop on memory that no runnable task can write."""
    plan, task = run.plan, run.task
    loop, reads = list(plan.spin_reads.items())[task.detail[0]]
    names = " or ".join(dict.fromkeys(f"'{target.name}'" for read in reads for target in plan.targets[read]))
    subject, order = f"kernel '{plan.kernel.name}'", ""
    if plan.ndrange:
        order = "; work-items and groups run in ascending order, so none can wait for a later one"
        if plan.checks and loop not in plan.lockstep_ops:
            global_id = run.timeline.format_global_id(task.group, task.now & task.item_mask)
            subject = f"work-item {global_id} of {subject}"
    text = (
        f"{subject} spins on {names}: the loop has no side effects, and no runnable code writes there{order}"
    )
    return make_note(text, reads[0].location)


def _format_element(target: MemoryObject, offset: int) -> str:
    is_scalar = target.argument is None and target.size == target.element_size
    return target.name if is_scalar else f"{target.name}[{offset // target.element_size}]"


def _get_stamp_site(stamp: int) -> int:
    return stamp >> SITE_SHIFT & MAX_SITES - 1


class _FaultExplainer:
    """Has one `explain_*` method per `Fault` member, which takes the words of `Task.detail`."""

    def __init__(self, run: KernelInvocation, resolve_stamp: StampResolver) -> None:
        self.run, self.task, self.resolve_stamp = run, run.task, resolve_stamp
        self.kernel, self.sites = run.plan.kernel.name, run.timeline.native.sites
        self.site = self.sites[run.task.site]
        self.subject = "the kernel"
        self.attribution = ""
        if run.plan.ndrange and run.plan.checks:
            self.subject = self._format_work_item(run.task.now & run.task.item_mask)
            self.attribution = f" by {self.subject}"

    def _format_work_item(self, item: int) -> str:
        return f"work-item {self.run.timeline.format_global_id(self.task.group, item)}"

    def _create_report(
        self, text: str, *notes: Diagnostic, site: FaultSite | None = None, element: int | str | None = None
    ) -> FaultReport:
        return FaultReport(self.kernel, self.site.location, text, notes, site, element)

    def _get_object(self, region: int) -> MemoryObject:
        return self.run.objects[self.run.get_region_index(region)]

    def explain_address(self, object_number: int, offset: int, offset_overflow: int, *_: int) -> FaultReport:
        site, action, offset = self.site, FAULT_ACTIONS[self.site.kind], to_signed(offset, 64)
        target = next((target for target in self.run.objects if target.number == object_number), None)
        if target is None:
            return self._create_report(
                f"{action} through {'an invalid' if object_number else 'a null'} pointer{self.attribution}"
            )
        if site.kind is not Opcode.LOAD and target.space is Space.CONSTANT:
            return self._create_report(
                f"{action} of {_format_element(target, offset)}{self.attribution}, which is __constant"
            )
        size = self.run.regions[self.run.plan.object_indices[target]].size
        if not offset_overflow and 0 <= offset <= size - site.size:
            return self._create_report(
                f"misaligned {action} of {_format_element(target, offset)}{self.attribution}: "
                f"its {site.size} bytes start at byte {offset}, "
                f"which is not a multiple of {site.access.align}"
            )
        count = size // target.element_size
        extent = f"'{target.name}' has {count} element{'s' * (count != 1)}"
        if target.is_buffer and target not in self.run.buffers:
            extent = f"'{target.name}' is a null pointer"
        elif offset_overflow:
            extent = f"the index is too large for any array, and {extent}"
        elif site.size > target.element_size:
            extent = f"the access is {site.size} bytes wide, and {extent}"
        bounds = FaultSite(FaultKind.BOUNDS, site.location, action, target.name)
        index = None if offset_overflow else offset // target.element_size
        return self._create_report(f"{self.attribution}; {extent}", site=bounds, element=index)

    def explain_channel_index(self, index: int, *_: int) -> FaultReport:
        channels = self.site.channel_call.channels
        site = FaultSite(FaultKind.CHANNEL_INDEX, self.site.location, subject=channels[0].name.split("[")[0])
        attribution = f" in {self.subject}" if self.attribution else ""
        return self._create_report(f"{attribution}; there are {len(channels)} channels", site=site)

    def explain_barrier(
        self, arrived_count: int, arrived_item: int, missing_item: int, *_: int
    ) -> FaultReport:
        total = self.run.timeline.fields("group_items", 0)
        present_name, absent_name = self._format_work_item(arrived_item), self._format_work_item(missing_item)
        text = f" ({arrived_count} of {total}); {present_name} does, and {absent_name} does not"
        if isinstance(self.site.attribute, GroupCopy):
            return self._create_report(f"divergent copy: only some work-items of a group reach it{text}")
        return self._create_report(text, site=FaultSite(FaultKind.BARRIER, self.site.location))

    def explain_copy(self, first: int, second: int, *_: int) -> FaultReport:
        return self._create_report(
            f"divergent copy: {self._format_work_item(first)} and {self._format_work_item(second)} "
            "pass different arguments; all work-items of a group must pass the same"
        )

    def explain_undefined(self, origin: int, *_: int) -> FaultReport:
        read = self.sites[(origin & make_mask(OBJECT_SHIFT)) - 2].location
        target = self.run.objects[(origin & make_mask(OFFSET_SHIFT)) >> OBJECT_SHIFT]
        element = _format_element(target, (origin & make_mask(LOCAL_SHIFT)) >> OFFSET_SHIFT)
        text = (
            f"use of uninitialised {target.space.value} memory{self.attribution}: "
            f"{element} is read before anything is written to it"
        )
        notes = [make_note("the value is used here", self.site.location)] * (
            read.line != self.site.location.line
        )
        return FaultReport(self.kernel, read, text, tuple(notes))

    def explain_undefined_choice(self, origin: int, *_: int) -> FaultReport:
        report = self.explain_undefined(origin)
        return report._replace(
            text=f"{report.text}, and selects a value that is stored in global memory. "
            "That value may differ between targets"
        )

    def explain_race(self, region: int, offset: int, stamp: int, *_: int) -> FaultReport:
        return self._describe_race(region, offset, stamp)._replace(error_type=DataRace)

    def explain_unfenced(self, region: int, offset: int, stamp: int, *_: int) -> FaultReport:
        return self._describe_race(region, offset, stamp, "every barrier orders all memory")

    def explain_equal_writes(self, region: int, offset: int, stamp: int, *_: int) -> FaultReport:
        return self._describe_race(region, offset, stamp, "both write the same value")

    def _describe_race(self, region: int, offset: int, stamp: int, guarantee: str = "") -> FaultReport:
        """`guarantee` is the reason why the race is harmless, if it is."""
        target, time = self._get_object(region), stamp >> TIME_SHIFT
        timeline, site = self.resolve_stamp(_get_stamp_site(stamp), time)
        plan, other = timeline.native.plan, ""
        if plan.ndrange:
            other = (
                f"work-item {timeline.format_global_id(timeline.find_group(time), time % timeline.stride)}"
            )
        if timeline is not self.run.timeline:
            other = f"{other} of " * plan.ndrange + f"kernel '{plan.kernel.name}'"
            reason = "no queue, event, channel or atomic orders the two"
        elif time < self.task.group_start:
            reason = "they are in different work-groups, which no barrier orders"
        else:
            other = "another work-item" if other == self.subject else other
            fence = "CLK_LOCAL_MEM_FENCE" if target.space is Space.LOCAL else "CLK_GLOBAL_MEM_FENCE"
            reason = f"no barrier({fence}) separates them"
        if guarantee:
            reason += f". This is not portable, but harmless on kern2hw's targets, since {guarantee}"
        return self._create_report(
            f"data race on {_format_element(target, offset)}: "
            f"{self.subject} {_VERBS[self.site.kind][0]} it, and "
            f"{other} {_VERBS[site.kind][1]} it; {reason}",
            make_note(f"the other {FAULT_ACTIONS[site.kind]} is here", site.location),
        )

    def explain_restrict(self, region: int, offset: int, stamp: int, *_: int) -> FaultReport:
        run, target, site = self.run, self._get_object(region), self.sites[_get_stamp_site(stamp)]
        regions = dict(zip(run.objects, run.regions, strict=True))
        aliases = [
            o for o in run.buffers if regions[o].aliases == regions[target].aliases and o is not target
        ]
        other = next((o for o in aliases if regions[o].alias_tag == stamp >> TIME_SHIFT), aliases[0])
        names, notes = f"'{target.name}' and '{other.name}'", []
        cause = f"{names} are overlapping parts of one buffer"
        if target.restrict or other.restrict:
            cause = f"restrict violation: {names} are the same buffer"
            location = (target if target.restrict else other).location
            notes.append(make_note("the restrict pointer is declared here", location))
        element = _format_element(target, offset - regions[target].alias_offset)
        return self._create_report(
            f"{cause}, and {self.subject} {_VERBS[self.site.kind][0]} {element}, which is also "
            f"{'written' if stamp & WRITE else 'read'} through '{other.name}'",
            make_note(f"the other {FAULT_ACTIONS[site.kind]} is here", site.location),
            *notes,
        )

    def explain_ivdep(
        self, region: int, offset: int, stamp: int, tag: int, first: int, ivdep_index: int
    ) -> FaultReport:
        ivdep, site = self.run.plan.ivdep_assertions[ivdep_index].ivdep, self.sites[_get_stamp_site(stamp)]
        earlier = stamp >> TIME_SHIFT
        other = "an earlier iteration" if earlier == tag else f"iteration {earlier - first}"
        text = (
            f"#pragma ivdep is violated{self.attribution}: iteration {tag - first} "
            f"{_VERBS[self.site.kind][0]} {_format_element(self._get_object(region), offset)}, which {other} "
            f"{_VERBS[site.kind][1]}" + (f", closer than safelen({ivdep.safelen})" if ivdep.safelen else "")
        )
        notes = (
            make_note(f"the earlier {FAULT_ACTIONS[site.kind]} is here", site.location),
            make_note(f"the later {FAULT_ACTIONS[self.site.kind]} is here", self.site.location),
        )
        return FaultReport(self.kernel, ivdep.location, text, notes)
