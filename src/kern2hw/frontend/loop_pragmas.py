"""The meaning of the pragmas and attributes that precede a loop."""

from dataclasses import replace
from typing import Any

from pycparser import c_ast

from kern2hw.errors import CompileError
from kern2hw.frontend import tree
from kern2hw.frontend.attributes import MAX_ARGUMENT, evaluate_arguments
from kern2hw.frontend.parser import Annotation
from kern2hw.frontend.scope import Scope
from kern2hw.frontend.types import PointerType

# The minimum of each pragma's argument.
_PRAGMA_MINIMUMS = {"ii": 1, "max_concurrency": 0, "max_interleaving": 0, "speculated_iterations": 0}


def apply_to_loop(scope: Scope, pragma: Annotation, loop: tree.Loop) -> None:
    overrides: dict[str, Any] = {}
    if pragma.name == "ivdep":
        loop.ivdeps.append(_parse_ivdep(scope, pragma))
    elif pragma.name in _PRAGMA_MINIMUMS:
        overrides[pragma.name] = evaluate_arguments(scope, pragma, (1,), _PRAGMA_MINIMUMS[pragma.name])[0]
    elif pragma.name in ("unroll", "opencl_unroll_hint", "loop_coalesce"):
        count = evaluate_arguments(scope, pragma, (0, 1), 0)
        overrides["coalesce" if pragma.name == "loop_coalesce" else "unroll"] = max(*count, 1) if count else 0
    elif pragma.name == "nofusion":
        overrides["fuses"] = False
    else:
        overrides = {"unroll": 1} if pragma.name == "nounroll" else {"pipelined": False}
    loop.info = replace(loop.info, **overrides)


def parse_fusion_depth(scope: Scope, pragma: Annotation) -> int:
    """Return the loop depth that `loop_fuse` applies to. Dependences are tested despite `independent`."""
    depth = 1
    for clause in pragma.args:
        match clause:
            case c_ast.FuncCall(name=c_ast.ID(name="depth"), args=c_ast.ExprList(exprs=[levels])):
                depth = scope.evaluate_integer(levels, "depth", 1, MAX_ARGUMENT)
            case c_ast.ID(name="independent"):
                pass
            case _:
                raise CompileError("expected depth(N) or independent after 'loop_fuse'", clause.coord)
    return depth


def _parse_ivdep(scope: Scope, pragma: Annotation) -> tree.Ivdep:
    result = tree.Ivdep(pragma.coord, [], None)
    for clause in pragma.args:
        match clause:
            case c_ast.FuncCall(name=c_ast.ID(name="safelen"), args=c_ast.ExprList(exprs=[length])):
                result.safelen = scope.evaluate_integer(length, "safelen", 0, MAX_ARGUMENT) or 1
            case c_ast.FuncCall(name=c_ast.ID(name="array"), args=c_ast.ExprList(exprs=[array])):
                result.arrays.append(scope.check_rvalue(array))
                if not isinstance(result.arrays[-1].type, PointerType):
                    raise CompileError("array() must name an array or a pointer", array.coord)
            case _:
                raise CompileError("expected safelen(N) or array(NAME) after 'ivdep'", clause.coord)
    return result
