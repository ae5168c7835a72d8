"""Converts the profiler's counters into a `Profile`, and identifies each kernel's bottleneck."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

from kern2hw.host.profile import Bottleneck, KernelProfile, Profile, SiteProfile, format_failure
from kern2hw.ir.semantics import ceil_power_of_two
from kern2hw.register_map import ProfiledSite, RegisterMap

_MIN_STALL_FRACTION = 0.15  # of a kernel's cycles
_SATURATION_THRESHOLD = 0.85  # fraction of an access's active cycles in which memory is busy
_MIN_LOOP_BUSY_FRACTION = 0.5  # fraction of a kernel's cycles in which its loops issue iterations at their II
_HANDSHAKE_CYCLES = 2  # cycles that a request occupies its slot, in addition to its latency
_DEPTH_INEFFECTIVE_NOTE = "so more depth will not help"


class _SiteCounters(NamedTuple):
    site: ProfiledSite
    counts: Mapping[str, int]
    profile: SiteProfile

    def make_bottleneck(self, cause: str, explanation: str, max_outstanding: int | None = None) -> Bottleneck:
        return Bottleneck(cause, self.site.kernel, self.site.location, explanation, max_outstanding)

    @property
    def min_cycles(self) -> int:
        """A lower bound on a loop's cycles: its iteration count times its II."""
        return self.profile.count * self.site.ii


def build_profile(
    register_map: RegisterMap, totals: Sequence[int], failed_preconditions: Mapping[str, set[str]]
) -> Profile:
    """Build the profile from `totals`, the counter values indexed by row."""
    assert register_map.profile
    site_counts = [
        (site, {name: totals[row] for name, row in site.rows}) for site in register_map.profile.sites
    ]
    internal_channels = [
        channel for channel in register_map.channels if not (channel.is_host_input or channel.exposed)
    ]
    peers = {(c.name, "read"): c.writer for c in internal_channels} | {
        (c.name, "write"): c.reader for c in internal_channels
    }
    kernels, working_cycles = {}, {}
    for kernel_site, total in (pair for pair in site_counts if pair[0].kind == "kernel"):
        name, cycles = kernel_site.kernel, total["active"]
        kernel_counters = [
            _SiteCounters(s, c, SiteProfile.from_counts(s, c))
            for s, c in site_counts
            if s.kernel == name and s is not kernel_site
        ]
        kernel_counters.sort(
            key=lambda r: (
                r.site.location.file,
                r.site.location.line,
                r.site.kind != "loop",
                r.profile.description,
            )
        )
        waits = [r.profile.stalled for r in kernel_counters if (r.site.subject, r.site.kind) in peers]
        working_cycles[name] = cycles - max(waits, default=0)
        failed = tuple(sorted(failed_preconditions.get(name, ())))
        bottleneck = _find_fallback(kernel_site, kernel_counters, cycles, failed)
        if cycles and not bottleneck:
            bottleneck = _find_bottleneck(kernel_site, kernel_counters, cycles, peers)
        kernels[name] = KernelProfile(
            name, total["count"], cycles, tuple(r.profile for r in kernel_counters), bottleneck, failed
        )
    active_kernels = [kernel for kernel in kernels.values() if kernel.cycles]
    return Profile(
        kernels,
        max(active_kernels, key=lambda kernel: working_cycles[kernel.name]).bottleneck
        if active_kernels
        else None,
    )


def _find_fallback(
    kernel_site: ProfiledSite, kernel_counters: Sequence[_SiteCounters], cycles: int, failed: Sequence[str]
) -> Bottleneck | None:
    loops = (r.profile for r in kernel_counters if (r.site.kind, r.site.subject) == ("loop", "fallback"))
    fraction = max((loop.active for loop in loops), default=0) / max(cycles, 1)
    if fraction < _MIN_STALL_FRACTION:
        return None
    explanation = f"the slow fallback takes {fraction:.0%} of the cycles, because {format_failure(failed)}"
    return Bottleneck("fallback", kernel_site.kernel, kernel_site.location, explanation)


def _find_bottleneck(
    kernel_site: ProfiledSite,
    kernel_counters: Sequence[_SiteCounters],
    cycles: int,
    peers: Mapping[tuple[str, str], str | None],
) -> Bottleneck:
    loops, calls = (
        [r for r in kernel_counters if (r.site.kind == "loop") == is_loop] for is_loop in (True, False)
    )
    slowest_call = max(calls, key=lambda r: r.profile.stalled, default=None)
    if slowest_call and slowest_call.profile.stalled >= _MIN_STALL_FRACTION * cycles:
        stall_fraction = slowest_call.profile.stalled / cycles
        stall_description = (
            f"{slowest_call.profile.description} stalls for {stall_fraction:.0%} of the cycles"
        )
        if slowest_call.site.kind not in ("read", "write"):
            return _classify_memory_stall(slowest_call, stall_description)
        end = slowest_call.site.subject, slowest_call.site.kind
        if end not in peers:
            return slowest_call.make_bottleneck(
                "channel", f"{stall_description}, waiting for the host or external logic"
            )
        peer_description = f"waiting for '{peers[end]}'" if peers[end] else "and no kernel has the other end"
        return slowest_call.make_bottleneck("channel", f"{stall_description}, {peer_description}")
    most_contended_loop = max(loops, key=lambda r: r.counts["contended"], default=None)
    if (
        most_contended_loop
        and (contention_fraction := most_contended_loop.counts["contended"] / cycles) >= _MIN_STALL_FRACTION
    ):
        return most_contended_loop.make_bottleneck(
            "bandwidth",
            f"for {contention_fraction:.0%} of the cycles this loop waits for a port of an on-chip array "
            f"that other code uses too, {_DEPTH_INEFFECTIVE_NOTE}",
        )
    if sum(loop.min_cycles for loop in loops) >= _MIN_LOOP_BUSY_FRACTION * cycles:
        loop = max(loops, key=lambda r: r.min_cycles)
        advice = loop.site.limit or "only more lanes or fewer iterations would be faster"
        fraction = f"{min(loop.min_cycles / cycles, 1):.0%}"
        return loop.make_bottleneck(
            "loop", f"iterations at II {loop.site.ii} take {fraction} of the cycles; {advice}"
        )
    inner = max(loops, key=lambda r: r.counts.get("ordered", 0), default=None)
    if inner and inner.counts.get("ordered", 0) >= _MIN_STALL_FRACTION * cycles:
        return inner.make_bottleneck(
            "dependence", f"this loop's pipeline drains between invocations, because {inner.site.dependency}"
        )
    explanation = "its pipelines are mostly empty; give each launch more work, or more independent iterations"
    return Bottleneck("overhead", kernel_site.kernel, kernel_site.location, explanation)


def _classify_memory_stall(access: _SiteCounters, stall_description: str) -> Bottleneck:
    site, counts, site_profile = access
    busy = counts["memory_busy"] / max(site_profile.active, 1)
    if busy >= _SATURATION_THRESHOLD:
        fraction = site_profile.useful_share or 1
        waste = f"; only {fraction:.0%} of the bytes that it moves are used" * (
            fraction < _SATURATION_THRESHOLD
        )
        return access.make_bottleneck(
            "bandwidth", f"{stall_description}; memory is {busy:.0%} busy, {_DEPTH_INEFFECTIVE_NOTE}{waste}"
        )
    waits = f"{stall_description}; it takes {site_profile.mean_latency:.0f} cycles"
    if 2 * counts["ordered"] >= site_profile.stalled:
        return access.make_bottleneck(
            "dependence", f"{waits} and {site.dependency}, {_DEPTH_INEFFECTIVE_NOTE}"
        )
    if site.kind == "atomic":
        return access.make_bottleneck(
            "bandwidth", f"{stall_description}; atomics are served one at a time, {_DEPTH_INEFFECTIVE_NOTE}"
        )
    # Little's law: the requests in flight that sustain the loop's II, or that saturate memory if fewer.
    required_depth = min(
        site_profile.worst_latency / site.ii + _HANDSHAKE_CYCLES, site.capacity / max(busy, 1e-9)
    )
    depth = ceil_power_of_two(max(ceil(required_depth), site.capacity + 1))
    advice = f"memory is only {busy:.0%} busy, so max_outstanding({depth}) would hide that"
    return access.make_bottleneck("latency", f"{waits} with {site.capacity} in flight; {advice}", depth)
