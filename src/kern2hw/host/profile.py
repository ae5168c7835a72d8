"""Profiler results by source line. docs/profiling.md defines each metric."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from kern2hw.errors import Location
from kern2hw.register_map import ProfiledSite

_MAX_LISTED_PRECONDITIONS = 3
_HEADINGS = ("line", "what", "count", "active", "stalled", "latency", "worst", "useful", "high water")


@dataclass(frozen=True)
class SiteProfile:
    """One global access, channel call or loop in the hardware; an unrolled line has several."""

    kernel: str
    kind: str  # "load", "store", "atomic", "read", "write" or "loop"
    subject: str  # the buffer or channel; for a loop "source", "work-items", "work-groups" or "fallback"
    location: Location
    count: int  # requests, calls or iterations
    active: int  # cycles
    stalled: int
    mean_latency: float  # of a request, a call, or one loop invocation
    worst_latency: int
    high_water: int  # of a channel's items, or of the requests or invocations in flight
    capacity: int
    useful_bytes: int
    moved_bytes: int

    @property
    def useful_share(self) -> float | None:
        """`useful_bytes / moved_bytes`: above 1 if bytes were reused, and None if none were transferred."""
        return self.useful_bytes / self.moved_bytes if self.moved_bytes else None

    @property
    def description(self) -> str:
        if self.kind != "loop":
            return f"{self.kind} {self.subject}"
        return {"source": "loop", "fallback": "fallback loop"}.get(self.subject, f"loop over {self.subject}")

    @staticmethod
    def from_counts(site: ProfiledSite, counts: Mapping[str, int]) -> SiteProfile:
        return SiteProfile(
            kernel=site.kernel,
            kind=site.kind,
            subject=site.subject,
            location=site.location,
            count=counts["count"],
            active=counts["active"],
            stalled=counts["stalled"],
            mean_latency=counts["latency"] / max(counts.get("runs", counts["count"]), 1),
            worst_latency=counts["worst"],
            high_water=counts["high_water"],
            capacity=site.capacity,
            useful_bytes=counts.get("parts", 0) * site.part_bytes,
            moved_bytes=counts.get("transfers", 0) * site.transfer_bytes,
        )


@dataclass(frozen=True)
class Bottleneck:
    """`cause` is "latency", "bandwidth", "dependence", "channel", "loop", "fallback" or "overhead"."""

    cause: str
    kernel: str
    location: Location
    explanation: str
    max_outstanding: int | None = None  # for "latency": the number that would hide it

    def __str__(self) -> str:
        return f"{self.location}: {self.cause} in '{self.kernel}': {self.explanation}"


@dataclass(frozen=True)
class KernelProfile:
    name: str
    launches: int
    cycles: int
    sites: tuple[SiteProfile, ...]  # in source order
    bottleneck: Bottleneck | None  # None if it has not run
    failed_preconditions: tuple[str, ...] = ()  # of the launches that ran the fallback

    def get_rows(self) -> Iterator[tuple[str, SiteProfile]]:
        """Yield (label, site) pairs, merging the unrolled instances of one operation.

        Counts and bytes are summed; the other metrics take their maximum.
        """
        for (_, description), group in groupby(
            self.sites, lambda site: (str(site.location), site.description)
        ):
            instances = list(group)
            yield description + f" x{len(instances)}" * (len(instances) > 1), _merge_sites(instances)


@dataclass(frozen=True)
class Profile:
    """`bottleneck` is that of the kernel with the most working cycles. `str` gives a table."""

    kernels: Mapping[str, KernelProfile]
    bottleneck: Bottleneck | None

    @property
    def sites(self) -> list[SiteProfile]:
        return [site for kernel in self.kernels.values() for site in kernel.sites]

    def __str__(self) -> str:
        lines = []
        for kernel in (kernel for kernel in self.kernels.values() if kernel.bottleneck):
            launches = f"{kernel.launches:,} launch{'es' * (kernel.launches != 1)}"
            lines.append(f"kernel '{kernel.name}': {kernel.cycles:,} cycles in {launches}")
            lines += _align_columns([_HEADINGS, *(_format_row(*row) for row in kernel.get_rows())])
            if kernel.failed_preconditions and kernel.bottleneck and kernel.bottleneck.cause != "fallback":
                lines.append(f"  the fallback ran, because {format_failure(kernel.failed_preconditions)}")
            lines += [f"  {kernel.bottleneck}"] * (kernel.bottleneck is not self.bottleneck)
        return "\n".join([*lines, f"bottleneck: {self.bottleneck or 'none; no kernel has run'}"])


def format_failure(preconditions: Sequence[str]) -> str:
    """Return a clause that names the failed `preconditions`, of which the host may know none."""
    listed = "; ".join(preconditions[:_MAX_LISTED_PRECONDITIONS])
    return f"this launch precondition failed: {listed}" if listed else "a launch precondition failed"


def _merge_sites(instances: Sequence[SiteProfile]) -> SiteProfile:
    peak_site = max(instances, key=lambda site: site.high_water)
    return replace(
        peak_site,
        count=sum(site.count for site in instances),
        active=max(site.active for site in instances),
        stalled=max(site.stalled for site in instances),
        mean_latency=max(site.mean_latency for site in instances),
        worst_latency=max(site.worst_latency for site in instances),
        useful_bytes=sum(site.useful_bytes for site in instances),
        moved_bytes=sum(site.moved_bytes for site in instances),
    )


def _format_row(description: str, site: SiteProfile) -> tuple[str, ...]:
    return (
        f"{Path(site.location.file).name}:{site.location.line}",
        description,
        f"{site.count:,}",
        f"{site.active:,}",
        f"{site.stalled:,}",
        f"{site.mean_latency:,.1f}",
        f"{site.worst_latency:,}",
        "-" if site.useful_share is None else f"{site.useful_share:.0%}",
        f"{site.high_water} of {site.capacity}",
    )


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<<" + ">" * (len(widths) - 2)
    return [
        "".join(
            f"  {cell:{alignment}{width}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        )
        for row in rows
    ]
