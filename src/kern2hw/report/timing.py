"""Maps the routed critical path back to source lines, by the names that cells inherit from the design.

Registers keep their names. Synthesis merges logic and names it after a neighbouring register, so where both
ends of the path are values of one pipeline, the schedule says which operations lie between them.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from kern2hw.ecp5.delays import estimate_logic_timing
from kern2hw.errors import UNKNOWN_LOCATION, Location
from kern2hw.estimate.usage import UsageKind
from kern2hw.ir.opcodes import MEMORY, WIRING, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.rtl import get_rtl_function
from kern2hw.report.model import CriticalPath, Described, PathPart, get_location_fields
from kern2hw.report.timeline import get_subject_name
from kern2hw.schedule.blocks import Block, KernelPlan, Segment
from kern2hw.schedule.plan import DesignPlan
from kern2hw.schedule.values import WiringTracer
from kern2hw.toolchain.routed_design import PathStep

_SIGNAL = re.compile(
    r"(?P<name>.*?)(?:_s(?P<stage>\d+)|_held|_next)?(?:\$.*|_(?:TRELLIS_|LUT4|CCU2C|PFUMX|L6MUX|MULT18).*)?"
)
_SHELL = UsageKind.SHELL.value
_OPERATIONS = {
    Opcode.UMUL: "multiply",
    Opcode.SMUL: "multiply",
    Opcode.SUB: "subtract",
    Opcode.EQ: "compare",
    Opcode.ULT: "compare",
    Opcode.SLT: "compare",
    Opcode.SHL: "shift",
    Opcode.LSHR: "shift",
    Opcode.ASHR: "shift",
    Opcode.CLZ: "count zeros",
    Opcode.PHI: "carried value",
    Opcode.EXIT: "exit test",
    Opcode.CHANNEL_READ: "channel read",
    Opcode.RESULT: "loop result",
}


class _Origin(NamedTuple):
    location: Location
    description: str
    block: Block | None = None
    segment: Segment | None = None
    values: tuple[Op, ...] = ()  # that have the cell's name, likeliest first


def locate_critical_path(plan: DesignPlan, steps: Sequence[PathStep]) -> CriticalPath | None:
    if not steps:
        return None
    origins, origin = {}, _Origin(UNKNOWN_LOCATION, _SHELL)
    for cell in dict.fromkeys(step.cell for step in steps):
        origin = origins[cell] = (
            origin if cell.startswith("$") else _find_origin(plan, cell)
        )  # `$`: added by the packer
    parts = []
    for (location, description), group in groupby(steps, lambda step: origins[step.cell][:2]):
        run = list(group)
        routing = sum(step.delay_ns for step in run if step.kind == "routing")
        logic = sum(step.delay_ns for step in run) - routing
        cells = list(dict.fromkeys(step.cell for step in run))
        parts.append(
            PathPart(
                **get_location_fields(location),
                description=description,
                logic_ns=round(logic, 3),
                routing_ns=round(routing, 3),
                cells=cells,
            )
        )
    chain = _find_op_chain(origins[steps[0].cell], origins[steps[-1].cell])
    operations = [Described(**get_location_fields(op.location), description=_describe_op(op)) for op in chain]
    return CriticalPath(parts=parts, operations=operations)


def _describe_op(op: Op) -> str:
    kind = (
        f"{op.opcode} {get_subject_name(op)}"
        if op.opcode in MEMORY
        else _OPERATIONS.get(op.opcode, op.opcode.value)
    )
    is_source_variable = op.name in re.findall(r"\w+", op.location.text)  # excludes library variables
    return f"{kind} ({op.name})" if is_source_variable else kind


def _sanitize_module_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", text)


def _get_unit_origin(op: Op) -> _Origin:
    if op.opcode is Opcode.RTL_CALL:
        return _Origin(op.location, f"RTL function {get_rtl_function(op).name}")
    return _Origin(op.location, f"the unit for {op.opcode} {get_subject_name(op)}")


def _find_origin(plan: DesignPlan, cell: str) -> _Origin:
    path = cell.split(".")
    for kernel in plan.kernels:
        if (module := _sanitize_module_name(f"kernel_{kernel.kernel.name}")) in path:
            return _find_kernel_origin(kernel, path[path.index(module) + 1 :])
    for channel in plan.channels:
        if _sanitize_module_name(f"channel_{channel.name}") in path:
            return _Origin(channel.location, f"channel '{channel.name}'")
    if "global_memory" not in path:
        return _Origin(UNKNOWN_LOCATION, "the profiler" if "profiler" in path else _SHELL)
    for op in (op for kernel in plan.kernels for op in walk_ops(kernel.kernel.body) if op.opcode in MEMORY):
        if f".{op.opcode}_line{op.location.line}_" in cell and op.target.is_buffer:
            return _get_unit_origin(op)
    return _Origin(UNKNOWN_LOCATION, "global memory")


def _find_kernel_origin(plan: KernelPlan, path: list[str]) -> _Origin:
    from kern2hw.hardware.wires import create_signal, sanitize_identifier

    block, segment = plan.top, None
    arrays = {sanitize_identifier(target.name): target for target in plan.memories}
    *modules, leaf = path
    for module in modules:
        segments = {f"segment{k}": each for k, each in enumerate(block.segments)}
        variable_latency_ops: list[Op] = segment.variable_latency_ops if segment else []
        units = {f"{op.opcode}_line{op.location.line}_{k}": op for k, op in enumerate(variable_latency_ops)}
        if module in segments:
            segment = segments[module]
        elif isinstance(loop := units.get(module), Loop) and loop in block.inner:
            block, segment = block.inner[loop], None
        elif module in units:
            return _get_unit_origin(units[module])
        elif module.startswith("array") and (target := arrays.get(module.partition("_")[2])):
            return _Origin(target.location, f"array '{target.name}'")
    signal = _SIGNAL.fullmatch(leaf)
    assert signal
    name = signal["name"]
    body = [*block.loop.phis, *block.loop.body, *block.request] if block.loop else plan.kernel.body
    candidates = (
        op
        for op in body
        if op.opcode not in WIRING and name.startswith(sanitize_identifier(op.name) or op.opcode.value)
    )
    values = [op for op in candidates if create_signal(op).name == name]
    if segment and values:
        # A register called `_s4` holds what was there in stage 3.
        latest = int(signal["stage"] or segment.length + 1) - 1
        stage = segment.stage
        values.sort(key=lambda op: (stage.get(op, -1) > latest, -stage.get(op, -1)))
        return _Origin(values[0].location, _describe_op(values[0]), block, segment, tuple(values))
    if block.loop:
        return _Origin(block.loop.location, "in this loop")
    return _Origin(plan.kernel.location, f"control of '{plan.kernel.name}'")


def _find_op_chain(start: _Origin, end: _Origin) -> list[Op]:
    """Return the slowest combinational chain of operations from the register `start` to `end`."""
    segment, loop = end.segment, end.block and end.block.loop
    if not segment or segment is not start.segment:
        return []
    roots = WiringTracer()
    chains: dict[Op, tuple[float, list[Op]]] = {}
    for op in segment.ops:
        alternatives = [
            (0.0, [source]) for source in roots.find_roots(*op.operands) if source in start.values
        ]
        alternatives += [
            chains[s]
            for s in roots.find_roots(*op.operands)
            if s in chains and segment.stage[s] == segment.stage[op]
        ]
        if alternatives:
            delay, chain = max(alternatives, key=lambda option: option[0])
            chains[op] = delay + estimate_logic_timing(op).input_delay, [*chain, op]
    next_values = dict(zip(loop.phis, loop.next_values, strict=True)) if loop else {}
    endpoints = (root for value in end.values for root in roots.find_roots(next_values.get(value, value)))
    return next((chains[op][1] for op in endpoints if op in chains), [])
