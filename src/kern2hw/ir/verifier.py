"""Checks that IR is well formed: signatures, dominance, loop shapes and address forms."""

from collections.abc import Iterable, Sequence
from enum import StrEnum, auto

from kern2hw.ir.attributes import AddressForm, MemoryObject
from kern2hw.ir.opcodes import LEAVES, MEMORY, Opcode
from kern2hw.ir.ops import ADDRESS_INDEX, OFFSET_BITS, Loop, Op, walk_ops
from kern2hw.ir.signatures import SIGNATURES


class VerificationError(AssertionError):
    """Malformed IR, which is a compiler bug and not a source error."""


class AddressStage(StrEnum):
    """How far the pipeline has lowered addresses. All accesses of a kernel are at one stage."""

    UNCHECKED = auto()
    CHECKED = auto()
    LOWERED = auto()

    def get_address_form(self, target: MemoryObject | None) -> AddressForm:
        if self is AddressStage.LOWERED:
            return AddressForm.BYTE_ADDRESS if target and target.uses_lsus else AddressForm.WORD_INDEX
        return AddressForm.CHECKED_OFFSET if self is AddressStage.CHECKED else AddressForm.POINTER_OFFSET


def infer_address_stage(body: Iterable[Op]) -> AddressStage:
    """Return the stage of the first access in `body`."""
    forms = (getattr(op.attribute, "address_form", None) for op in walk_ops(body) if op.opcode in MEMORY)
    form = next(filter(None, forms), AddressForm.POINTER_OFFSET)
    if form.is_lowered:
        return AddressStage.LOWERED
    return AddressStage.CHECKED if form is AddressForm.CHECKED_OFFSET else AddressStage.UNCHECKED


def verify_ir(body: Sequence[Op], inputs: Iterable[Op] = (), stage: AddressStage | None = None) -> None:
    """Raise `VerificationError` if `body` is malformed. `stage` defaults to that of its first access."""
    _Verifier(inputs, stage or infer_address_stage(body)).verify_body(body)


def _make_error(op: Op, message: str) -> VerificationError:
    return VerificationError(f"{op.location}: {op!r} {message}")


def _verify_signature(op: Op) -> None:
    if (signature := SIGNATURES.get(op.opcode)) is None:
        raise _make_error(op, "has an opcode with no signature")
    extra_count, max_extra = len(op.operands) - len(signature.operands), signature.max_extra_operands
    if extra_count < 0 or (max_extra is not None and extra_count > max_extra):
        raise _make_error(op, f"has {len(op.operands)} operands, expected {len(signature.operands)}")
    if not isinstance(op.attribute, signature.attribute_types):
        expected = " or ".join(option.__name__ for option in signature.attribute_types)
        raise _make_error(op, f"has an attribute of type {type(op.attribute).__name__}, expected {expected}")
    if signature.result_width not in (None, op.width):
        raise _make_error(op, f"has {op.width} bits, expected {signature.result_width}")
    for index, operand in enumerate(op.operands[: len(signature.operands)]):
        if (width := signature.get_operand_width(index, op.width, op.operands)) not in (None, operand.width):
            raise _make_error(op, f"has {operand.width} bits in operand {index}, expected {width}")
    if signature.constraint and not signature.constraint.is_satisfied(op):
        raise _make_error(op, f"requires {signature.constraint.description}")


def _verify_access(op: Op, stage: AddressStage) -> None:
    access, target = op.access, op.known_target
    if (form := stage.get_address_form(target)) is not access.address_form:
        raise _make_error(op, f"has address form {access.address_form.name}, expected {form.name}")
    if access.align.bit_count() != 1:
        raise _make_error(op, f"has alignment {access.align}, expected a power of two")
    if not form.is_lowered and op.operands[ADDRESS_INDEX].width != OFFSET_BITS:
        raise _make_error(op, f"requires an offset of {OFFSET_BITS} bits")
    if stage is not AddressStage.UNCHECKED and (target is None or op.offset_overflow.constant != 0):
        raise _make_error(op, "requires a fixed object and no offset overflow after bounds checks")
    has_chunk_operands = form is AddressForm.BYTE_ADDRESS and access.unaligned
    if op.opcode is Opcode.LOAD and len(op.operands) != (count := 6 if has_chunk_operands else 4):
        raise _make_error(op, f"has {len(op.operands)} operands, expected {count}")


class _Verifier:
    def __init__(self, inputs: Iterable[Op], stage: AddressStage) -> None:
        self.stage = stage
        self.in_scope = set(inputs)
        self.defined = set(self.in_scope)

    def verify_body(self, body: Iterable[Op]) -> None:
        for op in body:
            if op.opcode in LEAVES or op.opcode is Opcode.PHI:
                raise _make_error(op, "cannot be in a body")
            self._verify_uses(op, op.operands)
            _verify_signature(op)
            if isinstance(op, Loop):
                self._verify_loop(op)
            elif op.opcode in MEMORY:
                _verify_access(op, self.stage)
            self._define_value(op)

    def _define_value(self, op: Op) -> None:
        if op in self.defined:
            raise _make_error(op, "is defined twice")
        self.defined.add(op)
        self.in_scope.add(op)

    def _verify_uses(self, user: Op, values: Iterable[Op]) -> None:
        for value in values:
            if value not in self.in_scope:
                if value.opcode not in LEAVES:
                    raise _make_error(user, f"uses {value!r}, whose definition does not dominate it")
                _verify_signature(value)
                self.in_scope.add(value)

    def _verify_loop(self, loop: Loop) -> None:
        phis, inits, next_values = (
            [value.width for value in values] for values in (loop.phis, loop.inits, loop.next_values)
        )
        if not phis == inits == next_values:
            raise _make_error(
                loop, f"has phis of {phis} bits, inits of {inits}, next values of {next_values}"
            )
        if loop.continue_condition.width != 1:
            raise _make_error(loop, "requires a continue condition of 1 bit")
        self._verify_uses(loop, [loop.trip_count] if loop.trip_count else [])
        for phi in loop.phis:
            if phi.opcode is not Opcode.PHI:
                raise _make_error(loop, f"has {phi!r} among its phis")
            _verify_signature(phi)
            self._define_value(phi)
        self.verify_body(loop.body)
        self._verify_uses(loop, loop.end_values)
        self.in_scope.difference_update(loop.phis, loop.body)
