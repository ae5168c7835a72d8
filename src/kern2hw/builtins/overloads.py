"""Which library function implements each built-in, conversion and IR float operation."""

from typing import NamedTuple

from kern2hw.ir.opcodes import Opcode
from kern2hw.options import Options


class Signature(NamedTuple):
    """A built-in's types. "f" is its float type, "i" is int, "u" is the unsigned type as wide as "f".

    Without `lanes` the built-in works lane by lane, and scalar arguments are broadcast.
    `pointer` is the target type of an extra, final pointer parameter. The library function does not take it:
    it returns the result in its low bits and the value to store in the bits directly above.
    `lanes` lists the vector widths of a geometric function. Its library function takes every lane as a
    parameter (all of the first vector, then the second). Its result is a scalar, or with `result` "v" a
    vector packed from lane 0 upwards, three lanes without padding.
    """

    parameters: str
    result: str = "f"
    pointer: str | None = None
    lanes: tuple[int, ...] = ()


_ANY_LANES = (1, 2, 3, 4)
_NATIVE_FUNCTIONS = "cos divide exp exp2 exp10 log log2 log10 powr recip rsqrt sin sqrt tan".split()  # noqa: SIM905
_GROUPS = {
    Signature("f"): """acos acosh acospi asin asinh asinpi atan atanh atanpi cbrt ceil cos cosh cospi degrees
        erf erfc exp exp2 exp10 expm1 floor lgamma log log2 log10 log1p logb radians rint round rsqrt sign
        sin sinh sinpi tan tanh tanpi tgamma trunc""",
    Signature("ff"): """atan2 atan2pi fdim fmax fmin fmod hypot max maxmag min minmag nextafter pow powr
        remainder step""",
    Signature("fff"): "clamp mix smoothstep",
    Signature("fi"): "ldexp pown rootn",
    Signature("f", "i"): "ilogb",
    Signature("u"): "nan",
    Signature("f", pointer="f"): "fract modf sincos",
    Signature("f", pointer="i"): "frexp lgamma_r",
    Signature("ff", pointer="i"): "remquo",
    Signature("f", lanes=_ANY_LANES): "length fast_length",
    Signature("ff", lanes=_ANY_LANES): "dot distance fast_distance",
    Signature("f", "v", lanes=_ANY_LANES): "normalize fast_normalize",
    Signature("ff", "v", lanes=(3, 4)): "cross",
}

SIGNATURES: dict[str, Signature] = {
    **{name: signature for signature, names in _GROUPS.items() for name in names.split()},
    **{
        prefix + name: Signature("ff" if name in ("divide", "powr") else "f")
        for prefix in ("native_", "half_")
        for name in _NATIVE_FUNCTIONS
    },
}
# The built-ins that the library has for 16 bits. They need no table; callers compute the others in `float`.
HALF_FUNCTIONS = frozenset(
    """ceil clamp cross degrees dot fdim floor fmax fmin fmod fract frexp ilogb ldexp max maxmag min minmag
    mix modf nan nextafter radians remainder remquo rint round sign smoothstep step trunc""".split()  # noqa: SIM905
)
_ALIASES = {"divide": "fdiv", "sqrt": "fsqrt"}


def _get_mode_suffix(options: Options, *widths: int) -> str:
    if 16 in widths:  # the flags do not apply to `half`
        return ""
    return "_fast" if options.fast_relaxed_math else "_ftz" if options.denorms_are_zero else ""


def get_overload_name(name: str, width: int, options: Options, lanes: int = 1) -> str:
    """Return the library function for a key of `SIGNATURES` whose float type has `width` bits.

    `lanes` matters to geometric functions only. Every built-in exists for 32 and 64 bits. The `native_`,
    `half_` and `fast_` variants are the standard function without subnormals and with relaxed rounding.
    """
    vector = f"_v{lanes}" if SIGNATURES[name].lanes else ""
    template = name.removeprefix("native_").removeprefix("half_").removeprefix("fast_")
    mode = _get_mode_suffix(options, width) if template == name or options.fast_relaxed_math else "_native"
    return f"{_ALIASES.get(template, template)}_f{width}{vector}{mode}"


def get_conversion_name(source: str, result: str, rounding: str, options: Options) -> str:
    """Return the library function for `convert_*` with a rounding mode, `vload_half` or `vstore_half`.

    Types are "f16", "f32", "f64", "i32", "u32", "i64" or "u64". They differ, and at least one is a float.
    `rounding` is "rte", "rtz", "rtp" or "rtn". An integer result
    saturates and NaN gives 0, so widen a smaller source first and clamp to a smaller result afterwards.
    """
    mode = _get_mode_suffix(options, int(source[1:]), int(result[1:]))
    if source[0] != "f":
        return f"from_integer_{result}_{source}_{rounding}"
    if result[0] != "f":
        return f"to_integer_{source}_{result}_{rounding}{mode}"
    direction = "widen" if source < result else "narrow"
    return f"{direction}_{source}_{result}_{rounding}{mode}"


def get_soft_float_name(opcode: Opcode, source_width: int, result_width: int, options: Options) -> str:
    """Return the library function for an `opcode` in `ir.ops.FLOAT`. Comparisons return a `uint1_t`."""
    if opcode is Opcode.FCONVERT:
        return get_conversion_name(f"f{source_width}", f"f{result_width}", "rte", options)
    integer = "i" if opcode in (Opcode.SITOFP, Opcode.FPTOSI) else "u"
    if opcode in (Opcode.SITOFP, Opcode.UITOFP):
        return get_conversion_name(f"{integer}{source_width}", f"f{result_width}", "rte", options)
    if opcode in (Opcode.FPTOSI, Opcode.FPTOUI):
        return get_conversion_name(f"f{source_width}", f"{integer}{result_width}", "rtz", options)
    if opcode is Opcode.FMAD and source_width == 16:  # the exact product needs only one multiplier
        opcode = Opcode.FMA
    return f"{opcode}_f{source_width}{_get_mode_suffix(options, source_width)}"
