"""The signature of each opcode, from which the verifier, the printer and the parser work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from types import NoneType

from kern2hw.ir.attributes import (
    Access,
    AtomicOperation,
    ChannelCall,
    Extension,
    FaultSite,
    Fence,
    LaunchField,
    LoopInfo,
    MemoryObject,
    PrintFormat,
    WorkItemId,
)
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import ID_BITS, OBJECT_BITS, Function, Op


class Width(Enum):
    """The width of an operand, where it is not a fixed number of bits."""

    ANY = "any"
    RESULT = "the result's"
    FIRST = "the first operand's"


@dataclass(frozen=True)
class Constraint:
    """A rule that operand counts and widths cannot express. `description` follows the word "requires"."""

    description: str
    is_satisfied: Callable[[Op], bool]


@dataclass(frozen=True)
class Signature:
    """`operands` includes an effect's predicate. Up to `max_extra_operands` of any width may follow them."""

    operands: tuple[int | Width, ...] = ()
    result_width: int | None = None  # None allows any
    attribute_types: tuple[type, ...] = (NoneType,)
    max_extra_operands: int | None = 0  # None is unlimited
    constraint: Constraint | None = None

    def get_operand_width(self, index: int, result_width: int, operands: Sequence[Op]) -> int | None:
        """Return the required width of operand `index`, or None. `operands` holds at least earlier ones."""
        width = self.operands[index] if index < len(self.operands) else Width.ANY
        if isinstance(width, int):
            return width
        return result_width if width is Width.RESULT else None if width is Width.ANY else operands[0].width


def _has_valid_result(op: Op) -> bool:
    outputs = op.source_loop.outputs if op.operands[0].opcode is Opcode.LOOP else []
    return 0 <= op.output_index < len(outputs) and outputs[op.output_index].width == op.width


def _has_valid_atomic_operands(op: Op) -> bool:
    value_count = 2 if op.access.atomic is AtomicOperation.CMPXCHG else 1
    return bool(op.access.atomic) and [arg.width for arg in op.operands[4:]] == [op.width] * value_count


def _has_valid_payload(op: Op) -> bool:
    widths, status_bits = (
        {channel.width for channel in op.channel_call.channels},
        not op.channel_call.blocking,
    )
    lanes = op.channel_call.lanes
    if op.opcode is Opcode.CHANNEL_READ:
        mask_widths = [arg.width for arg in op.operands[2:]]
        return widths == {(op.width - status_bits) / lanes} and mask_widths == [lanes] * (lanes > 1)
    return widths == {op.payload.width / lanes - (lanes > 1)} and op.width == status_bits


def _matches_callee(op: Op) -> bool:
    return [arg.width for arg in op.operands] == [parameter.width for parameter in op.callee.parameters]


_ANY, _RESULT, _FIRST = Width
_FLOAT_BITS, _INTEGER_BITS = (16, 32, 64), (32, 64)
_ACCESS = (1, OBJECT_BITS, _ANY, 1)
_FLOAT_OPERAND = Constraint("a float of 16, 32 or 64 bits", lambda op: op.operands[0].width in _FLOAT_BITS)
_PAYLOAD = Constraint("the channel's width, and a status bit only if it polls", _has_valid_payload)


def _make_conversion(source_bits: tuple[int, ...], result_bits: tuple[int, ...]) -> Signature:
    return Signature(
        (_ANY,),
        constraint=Constraint(
            f"an operand width in {source_bits} and a result width in {result_bits}",
            lambda op: op.operands[0].width in source_bits and op.width in result_bits,
        ),
    )


def _share(mnemonics: str, signature: Signature) -> dict[Opcode, Signature]:
    return {Opcode(mnemonic): signature for mnemonic in mnemonics.split()}


# The private opcodes of the scheduler, the emulator and the linter have no entry: no pass may emit them.
SIGNATURES: dict[Opcode, Signature] = {
    Opcode.CONST: Signature(
        attribute_types=(int,),
        constraint=Constraint("an unsigned value that fits its width", lambda op: not op.value >> op.width),
    ),
    Opcode.LAUNCH: Signature(attribute_types=(LaunchField,)),
    Opcode.WORK_ITEM: Signature((), ID_BITS, (WorkItemId,)),
    Opcode.OBJECT: Signature((), OBJECT_BITS, (MemoryObject,)),
    Opcode.PHI: Signature(attribute_types=(NoneType, Extension)),
    **_share("add sub mul udiv sdiv urem srem and or xor", Signature((_RESULT, _RESULT))),
    Opcode.NOT: Signature((_RESULT,)),
    Opcode.CLZ: Signature((_ANY,)),
    **_share("shl lshr ashr", Signature((_RESULT, _ANY))),
    **_share("eq ult slt", Signature((_ANY, _FIRST), 1)),
    **_share("umul smul", Signature((_ANY, _ANY))),
    Opcode.SELECT: Signature((1, _RESULT, _RESULT)),
    Opcode.SLICE: Signature(
        (_ANY,),
        attribute_types=(int,),
        constraint=Constraint(
            "bits within its operand", lambda op: 0 <= op.low_bit <= op.operands[0].width - op.width
        ),
    ),
    Opcode.CONCAT: Signature(
        (_ANY,),
        max_extra_operands=None,
        constraint=Constraint(
            "the total width of its operands", lambda op: sum(arg.width for arg in op.operands) == op.width
        ),
    ),
    Opcode.SEXT: Signature(
        (_ANY,), constraint=Constraint("a narrower operand", lambda op: 0 < op.operands[0].width < op.width)
    ),
    **_share("fadd fsub fmul fdiv", Signature((_RESULT, _RESULT), constraint=_FLOAT_OPERAND)),
    Opcode.FSQRT: Signature((_RESULT,), constraint=_FLOAT_OPERAND),
    **_share("fma fmad", Signature((_RESULT, _RESULT, _RESULT), constraint=_FLOAT_OPERAND)),
    **_share("feq flt fle", Signature((_ANY, _FIRST), 1, constraint=_FLOAT_OPERAND)),
    Opcode.FCONVERT: _make_conversion(_FLOAT_BITS, _FLOAT_BITS),
    **_share("sitofp uitofp", _make_conversion(_INTEGER_BITS, _FLOAT_BITS)),
    **_share("fptosi fptoui", _make_conversion(_FLOAT_BITS, _INTEGER_BITS)),
    Opcode.IDENTITY: Signature((OBJECT_BITS,), 32),
    Opcode.CALL: Signature(
        (), None, (Function,), None, Constraint("the widths of its callee's parameters", _matches_callee)
    ),
    Opcode.RESULT: Signature(
        (0,), None, (int,), 0, Constraint("the index and width of an output of a loop", _has_valid_result)
    ),
    Opcode.LOAD: Signature(_ACCESS, None, (Access,), 2),
    Opcode.STORE: Signature((*_ACCESS, _ANY), 0, (Access,), 1),
    Opcode.ATOMIC: Signature(
        (*_ACCESS, _RESULT),
        None,
        (Access,),
        1,
        Constraint("an operation, and an expected value only for cmpxchg", _has_valid_atomic_operands),
    ),
    Opcode.DECLARE: Signature((1,), 0, (MemoryObject,)),
    Opcode.CHANNEL_READ: Signature((1, _ANY), None, (ChannelCall,), 1, constraint=_PAYLOAD),
    Opcode.CHANNEL_WRITE: Signature((1, _ANY, _ANY), None, (ChannelCall,), constraint=_PAYLOAD),
    Opcode.BARRIER: Signature((1,), 0, (NoneType, Fence)),
    Opcode.FENCE: Signature((1,), 0, (Fence,)),
    Opcode.PRINTF: Signature((1,), None, (PrintFormat,), None),
    Opcode.RTL_CALL: Signature((1,), None, (Extension,), None),
    Opcode.LOOP: Signature((1,), 0, (LoopInfo,), None),
    Opcode.FAULT: Signature((1,), 0, (FaultSite,)),
    Opcode.BUFFER_INDEX: Signature((1,), None, (int,)),
    Opcode.CHANNEL_BACKLOG: Signature((1,), 1, (ChannelCall,)),
    Opcode.GROUP_ANY: Signature((1,), 1),
    Opcode.RETURN: Signature((1, _ANY), 0, max_extra_operands=None),
    **_share("parity lookup", Signature((_ANY,), None, (tuple,))),
    Opcode.SHARED: Signature((), None, (Extension,), None),
    Opcode.WAIT: Signature((1, _ANY), 0),
    Opcode.PROGRESS: Signature((1, 1), 0, (NoneType, int)),
}
