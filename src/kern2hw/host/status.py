"""Kernel and channel status, and fault messages, common to all targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kern2hw.errors import Diagnostic, KernelFault, Location
from kern2hw.ir.attributes import FaultKind, FaultSite


class Wait(NamedTuple):
    """A channel call that is blocked, or a poll that keeps failing."""

    channel: str
    writes: bool
    location: Location
    blocking: bool = True


@dataclass(frozen=True)
class KernelStatus:
    """`state` is "idle", "running" or "blocked".

    "blocked" guarantees that only a change in one of the channels in `waits` can unblock the kernel.
    It includes a loop whose polls all fail and which has no side effects. With `polls_memory`, a write to
    global memory can unblock it too.
    """

    state: str
    waits: tuple[Wait, ...] = ()
    polls_memory: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class ChannelStatus:
    """`writer` and `reader` are kernel names; one is None for an `io` channel or an unused end."""

    level: int  # items held
    capacity: int
    writer: str | None
    reader: str | None
    io: bool = False
    overruns: int | None = None  # of a channel on pins: items lost or missed since power-up, modulo 2**32


@dataclass(frozen=True)
class Status:
    """A snapshot of a device, by kernel and channel name. `str` gives a table."""

    kernels: Mapping[str, KernelStatus]
    channels: Mapping[str, ChannelStatus]

    def describe_wait(self, wait: Wait) -> str:
        channel = self.channels[wait.channel]
        verb = f"{'waits' if wait.blocking else 'polls'} to {'write' if wait.writes else 'read'}"
        return f"{verb} channel '{wait.channel}' ({channel.level} of {channel.capacity} full)"

    def __str__(self) -> str:
        lines = []
        for name, kernel in self.kernels.items():
            lines.append(f"kernel '{name}': {kernel.state}")
            lines += [f"  {wait.location}: {self.describe_wait(wait)}" for wait in kernel.waits]
        for name, c in self.channels.items():
            overrun_text = "" if c.overruns is None else f", {c.overruns:,} overruns"
            lines.append(f"channel '{name}': {c.level} of {c.capacity} full{overrun_text}")
        return "\n".join(lines)


def make_kernel_fault(
    kernel: str,
    message: str,
    location: Location,
    *notes: Diagnostic,
    error_type: type[KernelFault] = KernelFault,
) -> KernelFault:
    """Return the exception for a fault, with the source line and a caret."""
    return error_type(str(Diagnostic("error", f"in kernel '{kernel}': {message}", location, notes)))


def describe_fault(site: FaultSite, index: int | str | None = None) -> str:
    """Return the message for a fault that hardware also detects. The emulator appends further details."""
    if site.kind is FaultKind.BOUNDS:
        element = site.subject if index is None else f"{site.subject}[{index}]"
        return f"out-of-bounds {site.action} of {element}"
    if site.kind is FaultKind.CHANNEL_INDEX:
        return f"the index into the array of channels {site.subject}".rstrip() + " is out of bounds"
    return "divergent barrier: only some work-items of a group reach it"
