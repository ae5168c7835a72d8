"""Prints IR in the text format that docs/testing.md describes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum

from kern2hw.ir.attributes import Channel, Extension, LoopInfo, MemoryObject, Space
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import ID_BITS, VALUE_INDEX, Function, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel, KernelAttributes
from kern2hw.ir.syntax import (
    DEFAULT_WIDTH,
    OpaqueExtension,
    get_default_width,
    make_default_access,
    make_default_channel,
    make_default_object,
)
from kern2hw.ir.verifier import AddressStage, infer_address_stage


def format_kernel(kernel: Kernel, *, use_names: bool = True) -> str:
    """Return the text of `kernel`. Without `use_names`, values are numbered, for structural comparison."""
    printer = _Printer(kernel.body, use_names)
    header = printer.format_header(kernel)
    return "\n".join([header, *printer.format_lines(kernel.body)])


def format_body(body: Sequence[Op]) -> str:
    return "\n".join(_Printer(body, use_names=True).format_lines(body))


class _Printer:
    def __init__(self, body: Sequence[Op], use_names: bool) -> None:
        self.use_names, self.stage = use_names, infer_address_stage(body)
        self.names: dict[object, str] = {}
        self.used_names: Counter[str] = Counter()
        self.unnamed_count = 0
        self.arguments: dict[tuple[str, int, int], str] = {}  # by (launch field, position, width)
        self.declarations: list[str] = []
        ops = list(walk_ops(body))
        self.loops_with_results = {op.operands[0] for op in ops if op.opcode is Opcode.RESULT}
        info_uses = Counter(op.info for op in ops if isinstance(op, Loop))
        info_uses.update(info for op in ops if op.opcode in MEMORY for info, _ in op.access.lanes)
        self.shared_infos = {info for info, count in info_uses.items() if count > 1}

    def _assign_name(self, key: object, sigil: str, name: str) -> str:
        name = re.sub(r"^\d+|\W+", "_", name, flags=re.ASCII).strip("_")
        if not name[:1].isalpha():
            name, self.unnamed_count = str(self.unnamed_count), self.unnamed_count + 1
        count = self.used_names[sigil + name]
        self.used_names[sigil + name] += 1
        self.names[key] = sigil + name + (f".{count}" if count else "")
        return self.names[key]

    def format_header(self, kernel: Kernel) -> str:
        parameters = []
        for position, parameter in enumerate(kernel.parameters):
            if target := parameter.object:
                name = self._assign_name(target, "@", target.name)
                default = make_default_object(name[1:].split(".")[0], Space.GLOBAL, position)
                parameters.append(name + self._format_overrides(target, default))
            else:
                name, width = self._assign_name(position, "%", parameter.name), 8 * parameter.type.size
                self.arguments["argument", position, width] = name
                parameters.append(f"{name}:{width}")
        stage = "" if self.stage is AddressStage.UNCHECKED else f" {self.stage}"
        attributes = self._format_overrides(kernel.attributes, KernelAttributes())
        return f"kernel {kernel.name}({', '.join(parameters)}){stage}{attributes}"

    def format_lines(self, body: Iterable[Op]) -> list[str]:
        lines = self._format_ops(body)
        return ["  " + line for line in (*self.declarations, *lines)]

    def _format_ops(self, body: Iterable[Op]) -> list[str]:
        lines = []
        for op in body:
            lines += self._format_loop(op) if isinstance(op, Loop) else [self._format_op(op)]
        return lines

    def _format_value(self, op: Op, default_width: int = DEFAULT_WIDTH) -> str:
        if op.opcode is Opcode.CONST:
            negated = (1 << op.width) - op.value
            is_negative = op.width >= 16 and negated <= 4096
            text = f"-{negated}" if is_negative else str(op.value) if op.value <= 4096 else hex(op.value)
            return text if op.width == default_width else f"{text}:{op.width}"
        if op.opcode is Opcode.OBJECT:
            return self._format_attribute(op.memory_object)
        if op.opcode in (Opcode.LAUNCH, Opcode.WORK_ITEM):
            name, position = op.query
            suffix = "" if op.width == ID_BITS else f":{op.width}"
            return self.arguments.get((name, position, op.width)) or f"{name}({position}){suffix}"
        return self.names.get(op) or self._assign_name(op, "%", op.name if self.use_names else "")

    def _format_predicate(self, op: Op) -> str:
        is_conditional = op.opcode in EFFECTS and op.predicate.constant != 1
        return f" if {self._format_value(op.predicate, 1)}" if is_conditional else ""

    def _format_op(self, op: Op) -> str:
        operands = [
            self._format_value(operand, get_default_width(op.opcode, index, op.width, [*op.operands[:1]]))
            for index, operand in enumerate(op.operands)
        ]
        if op.opcode in MEMORY:
            _, target, address, overflow = operands[:VALUE_INDEX]
            address += "" if overflow == "0" else f", {overflow}"
            operands[1:VALUE_INDEX] = [f"{target}[{address}]"]
            attribute = self._format_overrides(op.access, make_default_access(op, self.stage))
        else:
            attribute = "" if op.attribute is None else f" {{{self._format_attribute(op.attribute)}}}"
        result = f"{self._format_value(op)}:{op.width} = " if op.width or op.opcode not in EFFECTS else ""
        text = f"{result}{op.opcode} {', '.join(operands[op.opcode in EFFECTS :])}".rstrip()
        return text + self._format_predicate(op) + attribute

    def _format_loop(self, loop: Loop) -> list[str]:
        header = f"{self._format_value(loop)} = loop" if loop in self.loops_with_results else "loop"
        phis = [
            f"{self._format_value(phi)}:{phi.width} = {self._format_value(init, phi.width)}"
            for phi, init in zip(loop.phis, loop.inits, strict=True)
        ]
        header += f" ({', '.join(phis)})" if phis else ""
        header += f" count {self._format_value(loop.trip_count)}" if loop.trip_count else ""
        header += self._format_predicate(loop)
        if loop.info in self.shared_infos:
            header += f" {{{self._format_attribute(loop.info)}}}"
        else:
            header += self._format_overrides(loop.info, LoopInfo())
        lines, footer = ["  " + line for line in self._format_ops(loop.body)], "end"
        if phis:
            footer += f" next ({', '.join(self._format_value(v, v.width) for v in loop.next_values)})"
        if loop.continue_condition.constant != 0:
            footer += f" while {self._format_value(loop.continue_condition, 1)}"
        if loop.outputs:
            footer += f" yield ({', '.join(map(self._format_value, loop.outputs))})"
        return [header, *lines, footer]

    def _format_fields(self, record: object, default: object = None) -> str:
        """Format the fields of `record` that differ from those of `default`, or else from their defaults."""
        assert is_dataclass(record), record
        return ", ".join(
            f"{field.name}={self._format_attribute(value)}"
            for field in fields(record)
            if field.name != "location"
            and (value := getattr(record, field.name)) != getattr(default, field.name, field.default)
        )

    def _format_overrides(self, record: object, default: object) -> str:
        return f" {{{text}}}" if (text := self._format_fields(record, default)) else ""

    def _declare(self, value: MemoryObject | Channel | LoopInfo) -> str:
        name = self._assign_name(value, "@", "loop" if isinstance(value, LoopInfo) else value.name)
        stem = name[1:].split(".")[0]
        if isinstance(value, MemoryObject):
            text = value.space.value + self._format_overrides(
                value, make_default_object(stem, value.space, None)
            )
        elif isinstance(value, Channel):
            text = "channel" + self._format_overrides(value, make_default_channel(stem))
        else:
            text = "loop_info" + self._format_overrides(value, LoopInfo())
        self.declarations.append(f"{name} = {text}")
        return name

    def _format_attribute(self, value: object) -> str:
        if isinstance(value, MemoryObject | Channel | LoopInfo):
            return self.names.get(value) or self._declare(value)
        if isinstance(value, Function):
            return f"Function({value.name!r})"
        if isinstance(value, Extension):
            return f"<{value.name if isinstance(value, OpaqueExtension) else type(value).__name__}>"
        if isinstance(value, Enum):
            return f"{type(value).__name__}.{value.name}" if value.name else f"{type(value).__name__}(0)"
        if is_dataclass(value):
            return f"{type(value).__name__}({self._format_fields(value)})"
        if isinstance(value, tuple):
            if names := getattr(value, "_fields", ()):
                items = (f"{n}={self._format_attribute(getattr(value, n))}" for n in names if n != "location")
                return f"{type(value).__name__}({', '.join(items)})"
            return f"[{', '.join(map(self._format_attribute, value))}]"
        return hex(value) if isinstance(value, int) and value > 1 << 16 else repr(value)
