"""Calls of the program's own functions: argument conversion, and the choice among `overloadable` ones."""

from enum import IntEnum, auto

from kern2hw.errors import CompileError, Location, make_note
from kern2hw.frontend import tree
from kern2hw.frontend.conversions import convert_implicitly
from kern2hw.frontend.tree import Expr
from kern2hw.frontend.types import (
    DOUBLE,
    FLOAT,
    VOID,
    PointerType,
    ScalarType,
    Type,
    VectorType,
    promote_integer,
)
from kern2hw.ir.attributes import Space


class _Rank(IntEnum):
    """The kinds of implicit conversion, from the best match to the worst, in clang's order."""

    IDENTITY = auto()
    QUALIFICATION = auto()
    PROMOTION = auto()
    CONVERSION = auto()
    BROADCAST = auto()
    INCOMPATIBLE_POINTER = auto()


def make_call(function: tree.Function, arguments: list[Expr], loc: Location) -> tree.Call:
    if function.has_prototype:
        arguments = convert_arguments(function, arguments, loc)
    call = tree.Call(function.result.type, loc, function, arguments)
    if function.body is None:  # a K&R definition may have other parameter types than the declaration
        function.forward_calls.append(call)
    return call


def convert_arguments(function: tree.Function, arguments: list[Expr], loc: Location) -> list[Expr]:
    name, parameters = function.name, function.parameters
    if len(arguments) != len(parameters):
        message = f"'{name}' expects {len(parameters)} argument(s), got {len(arguments)}"
        raise CompileError(message, loc, make_note(f"'{name}' is declared here", function.loc))
    pairs = zip(arguments, parameters, strict=True)
    return [convert_implicitly(argument, parameter.type) for argument, parameter in pairs]


def has_exact_overload(overloads: list[tree.Function], arguments: list[Expr]) -> bool:
    rankings = _rank_overloads(overloads, arguments).values()
    return any(all(rank <= _Rank.QUALIFICATION for rank in ranks) for ranks in rankings)


def select_overload(overloads: list[tree.Function], arguments: list[Expr], loc: Location) -> tree.Function:
    """Return the overload that matches every argument at least as well as each other overload does."""
    rankings = _rank_overloads(overloads, arguments)
    best_ranks = [min(column) for column in zip(*rankings.values(), strict=True)]
    best = [function for function, ranks in rankings.items() if ranks == best_ranks]
    if len(best) == 1:
        return best[0]
    name, types = overloads[0].name, ", ".join(str(argument.type) for argument in arguments)
    message = (
        f"the call {name}({types}) is ambiguous" if rankings else f"no overload of '{name}' takes ({types})"
    )
    notes = (make_note("a candidate is declared here", function.loc) for function in rankings or overloads)
    raise CompileError(message, loc, *notes)


def _rank_overloads(
    overloads: list[tree.Function], arguments: list[Expr]
) -> dict[tree.Function, list[_Rank]]:
    """Return the rank of each argument's conversion, for each overload that accepts `arguments`."""
    rankings = {}
    for function in overloads:
        try:
            convert_arguments(function, arguments, function.loc)
        except CompileError:
            continue
        pairs = zip(arguments, function.parameters, strict=True)
        rankings[function] = [
            _rank_conversion(argument.type, parameter.type) for argument, parameter in pairs
        ]
    return rankings


def _rank_conversion(source: Type, target: Type) -> _Rank:
    if isinstance(source, PointerType) and isinstance(target, PointerType):
        return _rank_pointer_conversion(source, target)
    if source == target:
        return _Rank.IDENTITY
    if isinstance(target, VectorType):
        return _Rank.BROADCAST
    if isinstance(source, ScalarType) and target == (DOUBLE if source == FLOAT else promote_integer(source)):
        return _Rank.PROMOTION
    return _Rank.CONVERSION


def _rank_pointer_conversion(source: PointerType, target: PointerType) -> _Rank:
    actual, expected = source.qualifiers, target.qualifiers
    if target.target not in (source.target, VOID) or actual.const > expected.const:
        return _Rank.INCOMPATIBLE_POINTER
    if target.target != source.target or (actual.space or Space.PRIVATE) != (expected.space or Space.PRIVATE):
        return _Rank.CONVERSION
    return _Rank.IDENTITY if actual.const == expected.const else _Rank.QUALIFICATION
