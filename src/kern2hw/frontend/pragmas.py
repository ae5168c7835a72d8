"""Pragmas that are not about loops: struct packing, floating-point control, and those that are rejected."""

import re

from kern2hw.errors import CompileError
from kern2hw.frontend.parser import Annotation
from kern2hw.frontend.scope import Scope

# Each pattern matches a pragma's lower-case name and its arguments, separated by spaces.
_CONTRACTION = re.compile(r"(?:opencl|stdc) FP_CONTRACT (\w+)|clang fp .*?contract \( (\w+) \).*")
_NO_EFFECT = re.compile(r"exact_width_integers|(?:opencl|clang diagnostic|gcc diagnostic)\b.*")
_UNSUPPORTED = re.compile(
    r"options align\b|align =|ms_struct on|scalar_storage_order big|redefine_extname|weak .*=|clang attribute"
    r"|clang fp .*eval_method \( (?!source)|stdc FLOAT_CONST_DECIMAL64 ON"
    r"|opencl SELECT_ROUNDING_MODE (?!rte)|stdc FENV_ROUND (?!FE_TONEAREST|FE_DYNAMIC)"
)
_STRICT_FLOATS = re.compile(r"clang fp .*reassociate \( off|float_control \( precise , on")
_PACK = re.compile(r"\( (?:(push|pop|show) (?:, ([A-Za-z_]\w*) )?(?:, (\d+) )?|(\d+) )?\)")
_PACK_ALIGNMENTS = ("0", "1", "2", "4", "8", "16")  # 0 restores the default


def apply_pragma(scope: Scope, pragma: Annotation) -> None:
    """Apply `pragma` to `scope`. An unknown pragma is a warning, as in clang."""
    text, options = " ".join([pragma.name, *pragma.args]), scope.options
    if _UNSUPPORTED.match(text):
        raise CompileError(
            f"pragma '{pragma.name}' changes the program's meaning, and is not supported", pragma.coord
        )
    if _STRICT_FLOATS.match(text) and (options.fp_reassociate or options.fast_relaxed_math):
        message = "reassociation cannot be disabled for part of a program; omit the flag that enables it"
        raise CompileError(message, pragma.coord)
    if pragma.name == "pack":
        _apply_pack(scope, pragma)
    elif match := _CONTRACTION.fullmatch(text):
        is_enabled = (match[1] or match[2]).lower() != "off"
        scope.fp_contract = is_enabled and (options.fp_contract or options.fast_relaxed_math)
    elif not _NO_EFFECT.fullmatch(text):
        scope.add_warning(f"unknown pragma '{pragma.name}' is ignored", pragma.coord)


def _apply_pack(scope: Scope, pragma: Annotation) -> None:
    match = _PACK.fullmatch(" ".join(pragma.args))
    if not match:
        message = "expected (), (N), (push[, LABEL][, N]) or (pop[, LABEL][, N]) after 'pack'"
        raise CompileError(message, pragma.coord)
    action, label, alignment = match[1], match[2], match[3] or match[4]
    if alignment and alignment not in _PACK_ALIGNMENTS:
        raise CompileError(f"the argument of 'pack' must be 1, 2, 4, 8 or 16, not {alignment}", pragma.coord)
    stack = scope.pack_stack
    if action == "push":
        stack.append((label, scope.max_member_alignment))
    elif action == "pop":
        if indexes := [index for index, entry in enumerate(stack) if label in (None, entry[0])]:
            scope.max_member_alignment = stack[indexes[-1]][1]
            del stack[indexes[-1] :]
        else:
            scope.add_warning("this 'pack(pop)' has no matching 'pack(push)'", pragma.coord)
    if alignment or not action:
        scope.max_member_alignment = int(alignment or 0) or None
