"""Builds the `Report` of a design."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from copy import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from kern2hw.compiler.design import Design
from kern2hw.errors import Location
from kern2hw.estimate.nests import Tiling, describe_nests, format_nest
from kern2hw.estimate.utilization import get_part_resources
from kern2hw.frontend import Source
from kern2hw.host.profile import Bottleneck, Profile, SiteProfile
from kern2hw.ir.opcodes import CHANNEL, MEMORY
from kern2hw.report.advice import collect_remarks
from kern2hw.report.model import (
    AccessEntry,
    ArrayAccessEntry,
    ChannelEntry,
    Consumer,
    DiagnosticEntry,
    FifoEntry,
    KernelEntry,
    KernelProfileEntry,
    LoopEntry,
    MemoryEntry,
    NestEntry,
    ProfileBottleneck,
    ProfileEntry,
    ReplicationEntry,
    Report,
    SiteEntry,
    SourceFile,
    get_location_fields,
)
from kern2hw.report.remedies import Remedy, RemedySearch
from kern2hw.report.run_times import estimate_kernel_times, format_cycles, get_measurable_ii
from kern2hw.report.timeline import build_timeline, get_subject_name
from kern2hw.report.timing import locate_critical_path
from kern2hw.schedule.blocks import Block, KernelPlan
from kern2hw.schedule.describe import describe_loop
from kern2hw.schedule.global_memory.traffic import estimate_traffic
from kern2hw.schedule.messages import REPLICATION_TEXTS, format_bottleneck
from kern2hw.schedule.summary import MemorySummary

if TYPE_CHECKING:
    from kern2hw.toolchain.build import Implementation


def make_report(design: Design, name: str, clock_mhz: float, routed: Implementation | None) -> Report:
    register_map = design.get_register_map()
    fifos = [
        FifoEntry(name=c.name, writer=c.writer, reader=c.reader, capacity=c.capacity)
        for c in register_map.channels
    ]
    report = replace(
        make_estimated_report(design),
        name=name,
        design_id=register_map.design_id,
        clock_mhz=clock_mhz,
        channels=fifos,
    )
    if not routed:
        return report
    return replace(
        report,
        fmax_mhz=routed.fmax_mhz,
        memory_clock_mhz=routed.memory_mhz,
        estimated=False,
        resources=routed.resources,
        kernel_resources=routed.kernel_resources,
        critical_path=routed.critical_cells,
        timing=locate_critical_path(design.plan, routed.critical_path),
    )


def make_estimated_report(design: Design) -> Report:
    """Return the report from the schedule and the area estimate, without generating hardware."""
    plan, estimate, warnings = design.plan, design.estimate, design.warnings
    run_times = estimate_kernel_times(design, {})
    remedies = RemedySearch(design, run_times).find_remedies()
    return Report(
        name=Path(plan.kernels[0].kernel.location.file).stem if plan.kernels else "program",
        version=version("kern2hw"),
        board=design.board.name,
        memory=design.options.memory,
        clock_mhz=design.options.clock_mhz,
        resources=estimate.resources,
        kernel_resources=estimate.kernel_resources,
        estimated_resources=estimate.resources,
        estimated_kernel_resources=estimate.kernel_resources,
        available=get_part_resources(design.board.part),
        kernels=[
            KernelEntry(
                **get_location_fields(k.kernel.location),
                name=k.kernel.name,
                autorun=k.kernel.attributes.autorun,
                cycles=format_cycles(run_time),
            )
            for k, run_time in run_times.items()
        ],
        nests=[
            NestEntry(
                **get_location_fields(nest.location),
                kernel=nest.kernel,
                summary=format_nest(nest),
                tiling=nest.outcome if isinstance(nest.outcome, Tiling) else None,
            )
            for nest in describe_nests(plan)
        ],
        loops=[loop for kernel in plan.kernels for loop in _list_loops(kernel, kernel.top, remedies)],
        memories=[_make_memory_entry(memory) for memory in plan.memories],
        declared_channels=[
            ChannelEntry(
                **get_location_fields(c.location), name=c.name, type=c.type.name, depth=c.depth, io=c.io
            )
            for c in plan.channels
        ],
        accesses=[access for kernel in plan.kernels for access in _list_accesses(kernel)],
        consumers=[
            Consumer(**get_location_fields(c.location), description=c.description, resources=c.resources)
            for c in estimate.consumers
        ],
        warnings=[str(warning) for warning in warnings],
        diagnostics=[DiagnosticEntry(**get_location_fields(w.location), message=w.message) for w in warnings],
        sources=_list_sources(design.source),
    )


def make_profile_entry(profile: Profile) -> ProfileEntry:
    kernels = [
        KernelProfileEntry(
            name=kernel.name,
            launches=kernel.launches,
            cycles=kernel.cycles,
            sites=[_make_site_entry(*row) for row in kernel.get_rows()],
            bottleneck=_make_bottleneck_entry(kernel.bottleneck),
        )
        for kernel in profile.kernels.values()
    ]
    return ProfileEntry(bottleneck=_make_bottleneck_entry(profile.bottleneck), kernels=kernels)


def _make_site_entry(description: str, site: SiteProfile) -> SiteEntry:
    metrics = {name: value for name, value in vars(site).items() if name != "location"}
    return SiteEntry(**get_location_fields(site.location), description=description, **metrics)


def _make_bottleneck_entry(bottleneck: Bottleneck | None) -> ProfileBottleneck | None:
    if bottleneck is None:
        return None
    details = {name: value for name, value in vars(bottleneck).items() if name != "location"}
    return ProfileBottleneck(**get_location_fields(bottleneck.location), **details)


def _list_loops(
    plan: KernelPlan, outer: Block, remedies: Sequence[Remedy], nesting: int = 0
) -> Iterator[LoopEntry]:
    for block in outer.inner.values():
        loop = describe_loop(plan, block)
        yield LoopEntry(
            **get_location_fields(loop.location),
            kernel=loop.kernel,
            id=loop.id,
            kind=loop.kind,
            role=loop.role,
            ii=get_measurable_ii(plan, block),
            latency=loop.latency,
            bottleneck=loop.bottleneck,
            bottleneck_text=format_bottleneck(loop.bottleneck),
            remedy=" ".join(f"{remedy}." for remedy in remedies if remedy.block is block),
            remarks=collect_remarks(plan, block),
            interleaved=loop.interleaved,
            lanes=loop.lanes,
            nesting=nesting,
            innermost=not block.inner,
            schedule=build_timeline(plan, block),
        )
        yield from _list_loops(plan, block, remedies, nesting + 1)


def _make_memory_entry(memory: MemorySummary) -> MemoryEntry:
    copies = []
    for replication in memory.copies:
        reason, option = REPLICATION_TEXTS[replication.cause]
        copies.append(ReplicationEntry(count=replication.count, reason=reason, option=option))
    accesses = [
        ArrayAccessEntry(
            **get_location_fields(a.location),
            kind=a.opcode.value,
            count=a.count,
            banks=a.banks,
            contended=a.contended,
        )
        for a in memory.accesses
    ]
    return MemoryEntry(
        **get_location_fields(memory.location),
        kernel=memory.kernel,
        name=memory.name,
        requested_bytes=memory.requested_bytes,
        implemented_bytes=memory.implemented_bytes,
        storage=memory.storage,
        banks=memory.banks,
        copies=copies,
        bram=memory.bram,
        geometry=memory.geometry,
        accesses=accesses,
    )


def _list_accesses(plan: KernelPlan) -> Iterator[AccessEntry]:
    """Yield the global accesses and channel calls, which are where a pipeline can stall."""
    counts: Counter[tuple[str, int, str, str, int, str]] = Counter()
    for block in plan.top.walk_blocks():
        inline_reads = [op for segment in block.segments for op in segment.ops if op.is_inline_read]
        for op in [op for segment in block.segments for op in segment.variable_latency_ops] + inline_reads:
            if op.opcode in MEMORY:
                traffic = estimate_traffic(block, op)
                size, pattern = traffic.size, traffic.pattern if block.loop else "once"
            elif op.opcode in CHANNEL:
                call = op.channel_call
                size, pattern = call.channels[0].type.size, "blocking" if call.blocking else "polling"
            else:
                continue
            kind = op.opcode.value.removeprefix("channel_")
            counts[op.location.file, op.location.line, kind, get_subject_name(op), size, pattern] += 1
    for (file, line, kind, subject, size, pattern), count in sorted(counts.items()):
        yield AccessEntry(
            **get_location_fields(Location(file, line)),
            kernel=plan.kernel.name,
            kind=kind,
            subject=subject,
            size=size,
            pattern=pattern,
            count=count,
        )


def _list_sources(source: Source) -> list[SourceFile]:
    """Return each file that contributed tokens. A loaded program has only the lines that did."""
    files: dict[str, dict[int, str]] = defaultdict(dict)
    for file, number, text in dict.fromkeys(token.line for token in source.tokens):
        files[file][number] = text
    for file in files.keys() & source.files.keys():
        physical_lines = dict(enumerate(source.files[file].removesuffix("\n").split("\n"), 1))
        if files[file].items() <= physical_lines.items():  # false if `#line` renumbered the file
            files[file] = physical_lines
    return [SourceFile(file=file, lines=sorted(lines.items())) for file, lines in files.items()]
