"""The text of the scheduler's records. No other code builds or reads these sentences."""

from typing import assert_never

from kern2hw.ir.attributes import LoopKind, LoopRole
from kern2hw.schedule import bottlenecks as records
from kern2hw.schedule.bottlenecks import Bottleneck
from kern2hw.schedule.summary import ReplicationCause

# The reason for the copies, and the attribute or pragma that removes them.
REPLICATION_TEXTS = {
    ReplicationCause.WORK_ITEMS: (
        "each work-item of a group keeps its value across a barrier",
        "a smaller max_work_group_size",
    ),
    ReplicationCause.WORK_GROUPS: ("work-groups overlap across barriers", "max_concurrent_work_groups(1)"),
    ReplicationCause.ITERATIONS: ("iterations of the loop that declares it overlap", "private_copies(1)"),
    ReplicationCause.READ_PORTS: ("each parallel read needs its own RAM port", "max_replicates(1)"),
    ReplicationCause.LANES: (
        "each lane or compute unit has an instance",
        "--lanes 1, num_simd_work_items(1), num_compute_units(1)",
    ),
    ReplicationCause.INTERLEAVING: (
        "each interleaved invocation of an inner loop needs a FIFO entry",
        "#pragma max_interleaving 32",
    ),
    ReplicationCause.REQUESTS: ("each request in flight needs a FIFO entry", "max_outstanding(32)"),
    ReplicationCause.CACHE: (
        "a cache gives this buffer a short latency and its own ports",
        "--max-cache-bytes 0",
    ),
    ReplicationCause.OPERANDS: ("a tile holds operands that the compute array reuses", "--area"),
    ReplicationCause.RESULTS: ("a tile holds results until they are stored", "--area"),
    ReplicationCause.PARTIAL_RESULTS: ("a tile holds values between two chunks or tiles", "--area"),
    ReplicationCause.ACCUMULATORS: ("interleaved accumulators hide the latency of their update", "--area"),
    ReplicationCause.TRANSPOSITION: ("a tile is filled in one order and read in another", "--area 0"),
    ReplicationCause.WINDOW: ("a sliding window keeps a row or a plane", "--area 0"),
    ReplicationCause.FALLBACK: (
        "launches that fail a precondition use this instance",
        "restrict, or --area 0",
    ),
}


def format_loop_name(kind: LoopKind, role: LoopRole | None = None) -> str:
    if role:
        return role.value
    return "loop" if kind is LoopKind.SOURCE else f"loop over {kind.value}"


def _format_variable(name: str) -> str:
    return f"'{name}'" if name else "a variable"


def _format_lines(lines: tuple[int, ...]) -> str:
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}" if lines else "generated code"


def _format_access(writes: bool, line: int) -> str:
    return f"the {'write' if writes else 'read'} at line {line}"


def format_bottleneck(bottleneck: Bottleneck | None) -> str:
    """Return the text of `bottleneck`, empty for None. That of a `Dependence` is a complete clause."""
    match bottleneck:
        case None:
            return ""
        case records.MemoryDependence(array, source_writes, source_line, target_writes, target_line):
            return (
                f"{_format_access(target_writes, target_line)} waits for "
                f"{_format_access(source_writes, source_line)} of an earlier iteration "
                f"(loop-carried dependence through '{array}')"
            )
        case records.CopyReuse(array, copies):
            return (
                f"'{array}' has {copies} {'copy' if copies == 1 else 'copies'} for the iterations in flight"
            )
        case records.ChannelOrder(channel, first_line, last_line):
            return f"the calls at lines {first_line} and {last_line} on channel '{channel}' are serialized"
        case records.FenceOrder():
            return "a global fence orders memory accesses"
        case records.HandoffOrder():
            return "a channel call may transfer ownership of a buffer, so it is ordered with global accesses"
        case records.LockOrder(line):
            return f"the loop at line {line} may wait for a lock"
        case records.ResponseRecurrence(variable, operation, line):
            return f"{_format_variable(variable)} depends on the {operation} at line {line}"
        case records.InnerLoopRecurrence(variable, line):
            return f"{_format_variable(variable)} depends on the inner loop at line {line}"
        case records.ExitDependence(operation, line):
            return f"the exit test depends on the {operation} at line {line}"
        case records.RegisterRecurrence(variable, cycles, lines, is_conditional):
            return (
                f"loop-carried dependence on {_format_variable(variable)} "
                f"(recurrence of {cycles} cycles through {_format_lines(lines)})"
                + ", only in iterations that update it"
                * is_conditional
            )
        case records.ArrayRecurrence(array, cycles, lines):
            return (
                f"possible loop-carried dependence through '{array}' "
                f"(recurrence of {cycles} cycles through {_format_lines(lines)})"
            )
        case records.ExitRecurrence(lines):
            return f"the exit test ({_format_lines(lines)}) must finish before the next iteration starts"
        case records.PortConflict(array, writes, accesses):
            return f"{accesses} {'writes' if writes else 'reads'} share a port of '{array}'"
        case records.ChannelConflict(channel, calls):
            return f"{calls} calls share channel '{channel}'"
        case records.OperatorSharing(function, operations, operators):
            return (
                f"{operations} operations are time-multiplexed on {operators} '{function}' "
                f"operator{'s' * (operators > 1)}, so that the design fits the part"
            )
        case records.RegisterSharing(ii):
            return f"each pipeline register serves {ii} stages, so that the flip-flops fit the part"
        case records.ConcurrencyLimit(max_in_flight):
            return f"the iterations in flight are limited to {max_in_flight}"
        case records.RequestedII(ii):
            return f"`#pragma ii {ii}` sets the II"
    assert_never(bottleneck)
