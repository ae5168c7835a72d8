"""The Loops section: each loop's II, latency, bottleneck, remedy and schedule chart."""

import re
from collections import defaultdict
from collections.abc import Iterator
from copy import replace

from kern2hw.report.markup import TIMES, Html, format_count, join_html, render_prose, render_tag
from kern2hw.report.model import LoopEntry, Report
from kern2hw.report.sections.listing import Listing
from kern2hw.schedule.messages import format_loop_name

_MAX_EXPANDED = 3  # only the highest-ranked loops start expanded
_LATER_ITERATIONS = 3  # iterations drawn under the chart
_TICKS = 12
_KINDS = {
    "logic": "logic",
    "multiply": "multiplier",
    "array": "on-chip array",
    "global": "global memory",
    "channel": "channel",
    "loop": "inner loop",
    "limit": "sets the II",
}


def strip_instance_index(name: str) -> str:
    """Return the name shared by a kernel's copies, a channel array's elements or a shift register's RAMs."""
    return re.sub(r"\[[\d,]+\]|_\d+(?= \()", "[*]", name)


def group_loops(report: Report) -> list[tuple[LoopEntry, int]]:
    """Merge the identical loops of lanes and compute units. Return each with its instance count."""
    groups: dict[tuple[object, ...], list[LoopEntry]] = defaultdict(list)
    for loop in report.loops:
        properties = (loop.file, loop.line, loop.kind, loop.nesting, loop.ii, loop.latency, loop.lanes)
        groups[strip_instance_index(loop.kernel), *properties].append(loop)
    merged = []
    for first, *copies in groups.values():
        if any(other.kernel != first.kernel for other in copies):
            first = replace(first, kernel=strip_instance_index(first.kernel))
        merged.append((first, 1 + len(copies)))
    return merged


def deduplicate_loops(report: Report) -> list[LoopEntry]:
    return [loop for loop, _ in group_loops(report)]


def get_ii_css_class(loop: LoopEntry) -> str:
    return "good" if loop.ii == 1 else "warn" if loop.innermost else "calm"


def render_ii_badge(loop: LoopEntry) -> Html:
    return render_tag(f"span.badge.{get_ii_css_class(loop)}", f"II {loop.ii:,}")


def rank_loops(loops: list[LoopEntry]) -> list[int]:
    """Return the indices of `loops`, the most likely bottleneck first."""
    return sorted(range(len(loops)), key=lambda k: (not loops[k].innermost, -loops[k].ii))


def render_loops_section(report: Report, listing: Listing) -> Html:
    groups = group_loops(report)
    loops = [loop for loop, _ in groups]
    if not loops:
        return Html()
    ranked = rank_loops(loops)
    kinds = {row.kind for loop in loops for row in loop.schedule}
    return join_html(
        render_tag(
            "p.lede",
            "II is the number of cycles between iterations. Each chart follows one iteration, cycle by "
            "cycle. Striped bars can take longer, and an inner loop is counted once.",
        ),
        render_tag(
            "p.legend",
            (render_tag(f"span.key.{kind}", name) for kind, name in _KINDS.items() if kind in kinds),
        ),
        (
            _render_loop(loop, instances, listing, index, index in ranked[:_MAX_EXPANDED])
            for index, (loop, instances) in enumerate(groups)
        ),
    )


def _render_loop(loop: LoopEntry, instances: int, listing: Listing, index: int, expanded: bool) -> Html:
    properties = [f"latency {loop.latency:,}"]
    counts = {"lanes": loop.lanes, "interleaved": loop.interleaved, "instances": instances}
    properties += [f"{count} {noun}" for noun, count in counts.items() if count > 1]
    summary = render_tag(
        "summary",
        render_ii_badge(loop),
        render_tag("strong", loop.kernel),
        render_tag("span", format_loop_name(loop.kind, loop.role), " at ", listing.render_link(loop)),
        render_tag("span.facts", " · ".join(properties)),
    )
    advice = [("Limit", loop.bottleneck_text), ("To change", loop.remedy)]
    advice += [("Note", remark) for remark in loop.remarks]
    terms = [
        join_html(render_tag("dt", term), render_tag("dd", render_prose(text)))
        for term, text in advice
        if text
    ]
    return render_tag(
        "details.card.loop",
        summary,
        render_tag("dl", terms) if terms else None,
        render_tag("div.scroll", render_tag("div.chart", _render_chart(loop, listing))),
        id=f"loop{index}",
        open=expanded,
        style=f"--nesting:{min(loop.nesting, 6)}",
    )


def _render_chart(loop: LoopEntry, listing: Listing) -> Iterator[Html]:
    cycles = max([_TICKS, loop.latency, *(sum(row.spans[-1]) for row in loop.schedule)])
    steps = (unit * 10**power for power in range(9) for unit in (1, 2, 5))
    step = next(step for step in steps if cycles <= step * _TICKS)

    def render_bar(kind: str, start: int, length: int, description: str) -> Html:
        cycle_range = f"cycle {start}" if length == 1 else f"cycles {start} to {start + length - 1}"
        extent = f"left:{start / cycles:.2%};width:{min(length, cycles - start) / cycles:.2%}"
        return render_tag(f"i.{kind}", style=extent, title=f"{description}: {cycle_range}")

    def render_row(label: object, bars: object) -> Html:
        return join_html(
            render_tag("div.label", label), render_tag("div.track", bars, style=f"--tick:{step / cycles:.3%}")
        )

    ticks = (render_tag("span", tick, style=f"left:{tick / cycles:.2%}") for tick in range(0, cycles, step))
    yield join_html(render_tag("div.label.axis", "cycle"), render_tag("div.axis.ticks", ticks))
    for activity in loop.schedule:
        description = activity.description + f" {TIMES}{activity.operations:,}" * (activity.operations > 1)
        label = join_html(
            listing.render_link(activity, brief=True),
            render_tag("span", description),
            listing.render_snippet(activity),
        )
        yield render_row(
            label,
            (render_bar(activity.kind, start, length, description) for start, length in activity.spans),
        )
    for later in range(1, _LATER_ITERATIONS + 1):
        if (start := later * loop.ii) < loop.latency:
            label = render_tag("span.facts", f"{format_count(later, 'iteration')} later")
            yield render_row(label, render_bar("later", start, loop.latency, "the whole iteration"))
