"""Builds IR, with constant folding, algebraic simplification and common subexpression elimination (CSE)."""

from collections.abc import Sequence

from kern2hw.errors import UNKNOWN_LOCATION, Location
from kern2hw.ir import semantics
from kern2hw.ir.attributes import LoopInfo, MemoryObject
from kern2hw.ir.opcodes import COMMUTATIVE, FLOAT, SHIFTS, Opcode
from kern2hw.ir.ops import OBJECT_BITS, OFFSET_BITS, Attribute, Loop, Op, Pointer
from kern2hw.ir.semantics import make_mask

_COMPARISONS = frozenset({Opcode.EQ, Opcode.ULT, Opcode.SLT, Opcode.FEQ, Opcode.FLT, Opcode.FLE})


class Builder:
    """Appends to `body`, or to the innermost open loop. New operations get the location `loc`.

    With `fold_floats` off, float operations are not folded, because the program may flush subnormals.
    """

    def __init__(self, *, fold_floats: bool = True) -> None:
        self.body: list[Op] = []
        self.loc: Location = UNKNOWN_LOCATION
        self.fold_floats = fold_floats
        self._leaves: dict[tuple[Opcode, int, Attribute], Op] = {}
        self._cse_table: dict[tuple[Opcode, tuple[Op, ...], int, Attribute], Op] = {}
        self._loop_stack: list[tuple[list[Op], int]] = []  # (enclosing body, CSE table size on entry)
        self.true, self.false = self.const(1, 1), self.const(0, 1)

    def get_leaf(self, kind: Opcode, width: int, attribute: Attribute) -> Op:
        key = (kind, width, attribute)
        op = self._leaves.get(key)
        if op is None:
            op = self._leaves[key] = Op(kind, (), width, attribute)
        return op

    def const(self, value: int, width: int) -> Op:
        return self.get_leaf(Opcode.CONST, width, value & ((1 << width) - 1))

    def get_pointer(self, target: MemoryObject) -> Pointer:
        return Pointer(
            self.get_leaf(Opcode.OBJECT, OBJECT_BITS, target), self.const(0, OFFSET_BITS), self.false
        )

    def emit_pure(self, kind: Opcode, args: Sequence[Op], width: int, attribute: Attribute = None) -> Op:
        """Emit a pure operation. The result may be an operand, a constant or an equal earlier operation."""
        args = tuple(args)
        for arg in args:
            if arg.opcode is not Opcode.CONST:
                break
        else:
            if kind in semantics.EVALUABLE and (self.fold_floats or kind not in FLOAT):
                values, widths = [a.value for a in args], [a.width for a in args]
                return self.const(semantics.evaluate_op(kind, values, widths, width, attribute), width)
        if kind in COMMUTATIVE:
            if args[0].opcode is Opcode.CONST:
                args = args[::-1]
            elif commuted := self._cse_table.get((kind, args[::-1], width, attribute)):
                return commuted
        op = self._cse_table.get((kind, args, width, attribute)) or self.simplify_op(
            kind, args, width, attribute
        )
        return op or self.emit_unsimplified(kind, args, width, attribute)

    def emit_unsimplified(self, kind: Opcode, args: tuple[Op, ...], width: int, attribute: Attribute) -> Op:
        key = (kind, args, width, attribute)
        op = self._cse_table.get(key)
        if op is None:
            op = self._cse_table[key] = Op(kind, args, width, attribute, self.loc)
            self.body.append(op)
        return op

    def emit_effect(
        self, kind: Opcode, args: Sequence[Op], width: int = 0, attribute: Attribute = None
    ) -> Op:
        """Emit an effect with predicate `args[0]`. If that is constant false, return a zero instead."""
        if args[0] is self.false:
            return self.const(0, width)
        op = Op(kind, tuple(args), width, attribute, self.loc)
        self.body.append(op)
        return op

    def binary(self, kind: Opcode, a: Op, b: Op | int) -> Op:
        if isinstance(b, int):
            b = self.const(b, max(a.width, 32) if kind in SHIFTS else a.width)
        return self.emit_pure(kind, (a, b), 1 if kind in _COMPARISONS else a.width)

    def invert(self, a: Op) -> Op:
        return self.emit_pure(Opcode.NOT, (a,), a.width)

    def all_of(self, *conditions: Op) -> Op:
        return self.emit_tree(Opcode.AND, conditions or [self.true])

    def any_of(self, *conditions: Op) -> Op:
        return self.emit_tree(Opcode.OR, conditions or [self.false])

    def emit_tree(self, kind: Opcode, terms: Sequence[Op]) -> Op:
        """Combine `terms` with an associative operation, as a balanced tree."""
        half = len(terms) // 2
        if not half:
            return terms[0]
        return self.binary(kind, self.emit_tree(kind, terms[:half]), self.emit_tree(kind, terms[half:]))

    def select(self, condition: Op, a: Op, b: Op) -> Op:
        return self.emit_pure(Opcode.SELECT, (condition, a, b), a.width)

    def slice(self, a: Op, low: int, width: int) -> Op:
        return self.emit_pure(Opcode.SLICE, (a,), width, low) if width else self.const(0, 0)

    def concat(self, *parts: Op) -> Op:
        """Concatenate `parts`, least significant first."""
        return self.emit_pure(Opcode.CONCAT, parts, sum(part.width for part in parts))

    def resize(self, a: Op, width: int, *, signed: bool = False) -> Op:
        if width <= a.width:
            return self.slice(a, 0, width)
        return (
            self.emit_pure(Opcode.SEXT, (a,), width)
            if signed
            else self.concat(a, self.const(0, width - a.width))
        )

    def open_loop(self, predicate: Op, info: LoopInfo) -> Loop:
        loop = Loop(predicate, info, self.loc)
        self._loop_stack.append((self.body, len(self._cse_table)))
        self.body = loop.body
        return loop

    def phi(self, loop: Loop, init: Op) -> Op:
        """Add a loop-carried value to the open `loop`. `init` must be defined outside `loop`."""
        phi = Op(Opcode.PHI, (), init.width, None, loop.location)
        loop.phis.append(phi)
        loop.operands += (init,)
        return phi

    def close_loop(self, loop: Loop, nexts: Sequence[Op], again: Op, outputs: Sequence[Op] = ()) -> list[Op]:
        """Close the innermost loop, and return the values of `outputs` in its last iteration."""
        loop.next_values, loop.continue_condition, loop.outputs = list(nexts), again, list(outputs)
        self.body, cse_table_size = self._loop_stack.pop()
        while len(self._cse_table) > cse_table_size:
            self._cse_table.popitem()
        if loop.predicate is self.false:
            return [self.const(0, value.width) for value in outputs]
        self.body.append(loop)
        loop_values = {*loop.body, *loop.phis}
        return [
            self.emit_pure(Opcode.RESULT, (loop,), value.width, index) if value in loop_values else value
            for index, value in enumerate(outputs)
        ]

    def simplify_op(self, kind: Opcode, args: tuple[Op, ...], width: int, attribute: Attribute) -> Op | None:
        """Return a cheaper equivalent of the operation, or None. Subclasses override this to add rules."""
        if kind is Opcode.SLICE:
            assert isinstance(attribute, int)
            return self._simplify_slice(args[0], attribute, width)
        if kind is Opcode.CONCAT:
            return self._simplify_concat(args)
        if kind is Opcode.SELECT:
            return self._simplify_select(*args)
        if kind is Opcode.NOT:
            return args[0].operands[0] if args[0].opcode is Opcode.NOT else None
        if kind is Opcode.SEXT:
            return (
                self.resize(args[0].operands[0], width, signed=True)
                if args[0].opcode is Opcode.SEXT
                else None
            )
        if kind in (Opcode.AND, Opcode.OR):
            return self._simplify_logic(kind, *args)
        if len(args) != 2:
            return None
        a, b = args
        if b.constant == 0 and kind in (
            Opcode.ADD,
            Opcode.SUB,
            Opcode.XOR,
            Opcode.SHL,
            Opcode.LSHR,
            Opcode.ASHR,
        ):
            return a
        if kind is Opcode.MUL and b.constant in (0, 1):
            return a if b.constant else b
        if a is b and kind in (Opcode.SUB, Opcode.XOR, Opcode.ULT, Opcode.SLT, Opcode.EQ):
            return self.const(kind is Opcode.EQ, width)
        if kind is Opcode.EQ and b.opcode is Opcode.CONST:
            if a.width == 1:
                return a if b.value else self.invert(a)
            if (
                a.opcode is Opcode.CONCAT and len(a.operands) == 2 and a.operands[1].constant == 0
            ):  # zero extension
                return (
                    self.false
                    if b.value >> a.operands[0].width
                    else self.binary(Opcode.EQ, a.operands[0], b.value)
                )
        return None

    def _simplify_logic(self, kind: Opcode, a: Op, b: Op) -> Op | None:
        dominant, dual = (0, Opcode.OR) if kind is Opcode.AND else (make_mask(a.width), Opcode.AND)
        if b.constant == dominant or _are_complementary(a, b):
            return self.const(dominant, a.width)
        if a is b or b.constant == dominant ^ make_mask(a.width):
            return a
        for x, y in ((a, b), (b, a)):
            if y.opcode == kind and x in y.operands:
                return y
            if y.opcode == dual and x in y.operands:
                return x
        if a.opcode == dual == b.opcode:  # control flow reconverges: (p & c) | (p & ~c) is p
            for p, c in (a.operands, a.operands[::-1]):
                for q, d in (b.operands, b.operands[::-1]):
                    if p is q and _are_complementary(c, d):
                        return p
        return None

    def _simplify_select(self, condition: Op, a: Op, b: Op) -> Op | None:
        if condition.opcode is Opcode.CONST:
            return a if condition.value else b
        if a is b:
            return a
        if condition.opcode is Opcode.NOT:
            return self.select(condition.operands[0], b, a)
        if a.opcode is Opcode.SELECT and a.condition is condition:
            return self.select(condition, a.true_value, b)
        if b.opcode is Opcode.SELECT and b.condition is condition:
            return self.select(condition, a, b.false_value)
        if a.width == 1 and a.opcode is Opcode.CONST:
            return self.any_of(condition, b) if a.value else self.all_of(self.invert(condition), b)
        if a.width == 1 and b.opcode is Opcode.CONST:
            return self.any_of(self.invert(condition), a) if b.value else self.all_of(condition, a)
        return None

    def _simplify_slice(self, a: Op, low: int, width: int) -> Op | None:
        if width == a.width:
            return a
        if a.opcode is Opcode.SLICE:
            return self.slice(a.operands[0], a.low_bit + low, width)
        if a.opcode is Opcode.SEXT:
            inner = a.operands[0]
            low = min(low, inner.width - 1)
            return self.resize(self.slice(inner, low, min(width, inner.width - low)), width, signed=True)
        if a.opcode is Opcode.CONCAT:
            parts, high = [], low + width
            for part in a.operands:
                if low < part.width:
                    parts.append(self.slice(part, max(low, 0), min(high, part.width) - max(low, 0)))
                low, high = low - part.width, high - part.width
                if high <= 0:
                    break
            return self.concat(*parts)
        return None

    def _simplify_concat(self, args: tuple[Op, ...]) -> Op | None:
        parts: list[Op] = []
        for part in (
            p for arg in args for p in (arg.operands if arg.opcode is Opcode.CONCAT else (arg,)) if p.width
        ):
            last = parts[-1] if parts else None
            if last and last.opcode is Opcode.CONST is part.opcode:
                parts[-1] = self.const(last.value | part.value << last.width, last.width + part.width)
            elif (
                last
                and last.opcode is Opcode.SLICE is part.opcode
                and (last.operands[0], last.low_bit + last.width) == (part.operands[0], part.low_bit)
            ):
                parts[-1] = self.slice(part.operands[0], last.low_bit, last.width + part.width)
            else:
                parts.append(part)
        if len(parts) == 1:
            return parts[0]
        return None if tuple(parts) == args else self.concat(*parts)


def _are_complementary(a: Op, b: Op) -> bool:
    return (a.opcode is Opcode.NOT and a.operands[0] is b) or (b.opcode is Opcode.NOT and b.operands[0] is a)
