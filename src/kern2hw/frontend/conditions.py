"""Evaluates the expression of an `#if`, in C's 64-bit arithmetic."""

from typing import NamedTuple

from kern2hw.errors import CompileError
from kern2hw.frontend.lexer import Token, is_name
from kern2hw.frontend.literals import parse_character, parse_integer
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.semantics import evaluate_op, make_mask

_LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"]
_PRECEDENCE = {operator: level for level, group in enumerate(_LEVELS) for operator in group.split()}
# The IR operation for signed and for unsigned operands.
_ARITHMETIC = {
    "+": (Opcode.ADD, Opcode.ADD),
    "-": (Opcode.SUB, Opcode.SUB),
    "*": (Opcode.MUL, Opcode.MUL),
    "/": (Opcode.SDIV, Opcode.UDIV),
    "%": (Opcode.SREM, Opcode.UREM),
    "&": (Opcode.AND, Opcode.AND),
    "|": (Opcode.OR, Opcode.OR),
    "^": (Opcode.XOR, Opcode.XOR),
    "<<": (Opcode.SHL, Opcode.SHL),
    ">>": (Opcode.ASHR, Opcode.LSHR),
}


class _Number(NamedTuple):
    bits: int
    unsigned: bool = False


def evaluate_condition(directive: Token, tokens: list[Token]) -> bool:
    """Return whether the condition `tokens` is true. Macros and `defined` must already be replaced."""
    parser = _ConditionParser(directive, tokens)
    value = parser.parse_conditional(evaluated=True)
    if parser.pending:
        raise parser.make_token_error(parser.pending[-1])
    return bool(value.bits)


class _ConditionParser:
    """`evaluated` is false in short-circuited operands, where division by zero is not an error."""

    def __init__(self, directive: Token, tokens: list[Token]) -> None:
        self.directive = directive
        self.pending = tokens[::-1]

    def make_token_error(self, token: Token) -> CompileError:
        return CompileError(f"unexpected '{token.text}' in #{self.directive.text}", token.location)

    def next_token(self, expected: str | None = None) -> Token:
        if not self.pending:
            raise CompileError(
                f"the condition of #{self.directive.text} is incomplete", self.directive.location
            )
        if expected and self.pending[-1].text != expected:
            raise self.make_token_error(self.pending[-1])
        return self.pending.pop()

    def parse_conditional(self, evaluated: bool) -> _Number:
        condition = self.parse_binary(0, evaluated)
        if not self.pending or self.pending[-1].text != "?":
            return condition
        self.next_token()
        first = self.parse_conditional(evaluated and bool(condition.bits))
        self.next_token(":")
        second = self.parse_conditional(evaluated and not condition.bits)
        return _Number(first.bits if condition.bits else second.bits, first.unsigned or second.unsigned)

    def parse_binary(self, min_precedence: int, evaluated: bool) -> _Number:
        left = self.parse_unary(evaluated)
        while self.pending and _PRECEDENCE.get(self.pending[-1].text, -1) >= min_precedence:
            token = self.next_token()
            short_circuits = token.text == ("||" if left.bits else "&&")
            right = self.parse_binary(_PRECEDENCE[token.text] + 1, evaluated and not short_circuits)
            if evaluated and token.text in ("/", "%") and not right.bits:
                raise CompileError(f"division by zero in #{self.directive.text}", token.location)
            left = _evaluate_operator(token.text, left, right)
        return left

    def parse_unary(self, evaluated: bool) -> _Number:
        token = self.next_token()
        if token.text == "(":
            value = self.parse_conditional(evaluated)
            self.next_token(")")
            return value
        if token.text in ("+", "-", "~", "!"):
            bits, unsigned = self.parse_unary(evaluated)
            if token.text == "!":
                return _Number(not bits)
            return _Number({"+": bits, "-": -bits, "~": ~bits}[token.text] & make_mask(64), unsigned)
        if is_name(token.text):
            return _Number(token.text == "true")
        if token.text[0] == "'":
            return _Number(parse_character(token.text, token.location) & make_mask(64))
        if number := parse_integer(token.text, token.location):
            return _Number(number[0], "u" in number[1] or number[0] > make_mask(63))
        raise self.make_token_error(token)


def _evaluate_operator(operator: str, left: _Number, right: _Number) -> _Number:
    a, b = left.bits, right.bits
    unsigned = left.unsigned or (right.unsigned and operator not in ("<<", ">>"))
    if operator in _ARITHMETIC:
        return _Number(evaluate_op(_ARITHMETIC[operator][unsigned], (a, b), (64, 64), 64), unsigned)
    less = evaluate_op(Opcode.ULT if unsigned else Opcode.SLT, (a, b), (64, 64), 1)
    outcomes = {
        "||": a or b,
        "&&": a and b,
        "==": a == b,
        "!=": a != b,
        "<": less,
        ">=": not less,
        "<=": less or a == b,
        ">": not less and a != b,
    }
    return _Number(bool(outcomes[operator]))
