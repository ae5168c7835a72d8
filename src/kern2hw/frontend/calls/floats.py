"""Math, common and geometric functions. Most are calls into the library, lane by lane."""

from kern2hw import builtins
from kern2hw.frontend import memory, operators, tree, values
from kern2hw.frontend.calls.call_site import CallSite, Handler
from kern2hw.frontend.conversions import convert_lanes, convert_operand
from kern2hw.frontend.tree import Expr, LoweringContext, apply_lanewise
from kern2hw.frontend.types import (
    DOUBLE,
    FLOAT,
    HALF,
    INT,
    FloatType,
    ScalarType,
    get_element_type,
    get_integer_type,
    get_lane_count,
    make_lane_type,
)
from kern2hw.frontend.values import Value
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Op
from kern2hw.ir.semantics import decode_float


def check_library_call(site: CallSite) -> Expr:
    signature = builtins.SIGNATURES[site.name]
    if signature.lanes:
        return _check_geometric(site, signature)
    type_codes = signature.parameters
    call_arguments = site.get_arguments(len(type_codes) + bool(signature.pointer))
    if type_codes == "u":  # nan(): the argument's width picks the float type
        nan_code_type = site.get_integer_arguments(1)[1]
        element = {16: HALF, 64: DOUBLE}.get(nan_code_type.bits, FLOAT)
        lanes = get_lane_count(call_arguments[0].type)
    else:
        ctype, element = site.resolve_float_type(
            [arg for arg, type_code in zip(call_arguments, type_codes, strict=False) if type_code == "f"]
        )
        lanes = get_lane_count(ctype)
    scalars: dict[str, ScalarType] = {
        "f": element,
        "i": INT,
        "u": get_integer_type(element.bits, type_codes == "u" and nan_code_type.signed),
    }
    library_scalars = scalars | {"f": _get_evaluation_type(site, element)}
    operands = [
        _convert_elements(
            convert_operand(arg, make_lane_type(scalars[type_code], lanes)), library_scalars[type_code]
        )
        for arg, type_code in zip(call_arguments, type_codes, strict=False)
    ]
    name = builtins.get_overload_name(site.name, library_scalars["f"].bits, site.scope.options)
    pointer = signature.pointer and site.check_pointer(
        call_arguments[-1], make_lane_type(scalars[signature.pointer], lanes), writes=True
    )

    def extract_results(b: Builder, results: list[Op], low_bit: int, type_code: str) -> Value:
        source, target = library_scalars[type_code], scalars[type_code]
        fields = (b.resize(b.slice(bits, low_bit, bits.width - low_bit), source.bits) for bits in results)
        return tuple(values.convert_scalar(b, bits, source, target) for bits in fields)

    def emit_ir(context: LoweringContext, *arguments: Value) -> Value:
        b = context.builder
        rows = zip(*arguments[: len(type_codes)], strict=True)
        results = [
            _expand_constant_power(b, site.name, lane) or context.call_library(name, lane) for lane in rows
        ]
        if pointer and signature.pointer:
            stored = extract_results(b, results, library_scalars[signature.result].bits, signature.pointer)
            memory.emit_store(context, arguments[-1], pointer.target, pointer.qualifiers, stored)
        return extract_results(b, results, 0, signature.result)

    result_type = make_lane_type(scalars[signature.result], lanes)
    return tree.Effect(result_type, site.loc, [*operands, *call_arguments[len(type_codes) :]], emit_ir)


def _get_evaluation_type(site: CallSite, element: FloatType) -> FloatType:
    """Return the type in which the library computes the built-in. Approximations have no `half` version."""
    return FLOAT if element == HALF and site.name not in builtins.HALF_FUNCTIONS else element


def _convert_elements(expr: Expr, element: ScalarType) -> Expr:
    if get_element_type(expr.type) == element:
        return expr
    return convert_lanes(expr, make_lane_type(element, get_lane_count(expr.type)))


def _expand_constant_power(b: Builder, function: str, arguments: tuple[Op, ...]) -> Op | None:
    """Expand `pow` or `pown` with a constant exponent from 1 to 4 into multiplications, within 3 ULP."""
    x, y = arguments[0], arguments[-1]
    if function not in ("pow", "pown") or y.constant is None:
        return None
    count = decode_float(y.constant, y.width) if function == "pow" else y.constant
    return b.emit_tree(Opcode.FMUL, [x] * int(count)) if count in (1, 2, 3, 4) else None


def _check_geometric(site: CallSite, signature: builtins.Signature) -> Expr:
    operands, element = site.get_float_arguments(len(signature.parameters))
    lanes = get_lane_count(operands[0].type)
    if lanes not in signature.lanes:
        raise site.make_overload_error()
    library_element = _get_evaluation_type(site, element)
    operands = [_convert_elements(operand, library_element) for operand in operands]
    name = builtins.get_overload_name(site.name, library_element.bits, site.scope.options, lanes)
    result = operands[0].type if signature.result == "v" else library_element

    def emit_ir(context: LoweringContext, *vectors: Value) -> Value:
        return values.unpack_value(context.builder, result, context.call_library(name, sum(vectors, ())))

    return _convert_elements(tree.Effect(result, site.loc, operands, emit_ir), element)


def _check_sqrt(site: CallSite) -> Expr:
    operands, element = site.get_float_arguments(1)
    return apply_lanewise(
        operands[0].type, site.loc, operands, lambda b, x: b.emit_pure(Opcode.FSQRT, (x,), element.bits)
    )


def _check_fabs(site: CallSite) -> Expr:
    operands, _ = site.get_float_arguments(1)
    return apply_lanewise(
        operands[0].type, site.loc, operands, lambda b, x: b.concat(values.extract_magnitude(b, x), b.false)
    )


def _check_copysign(site: CallSite) -> Expr:
    operands, _ = site.get_float_arguments(2)
    return apply_lanewise(
        operands[0].type,
        site.loc,
        operands,
        lambda b, x, y: b.concat(values.extract_magnitude(b, x), values.extract_sign(b, y)),
    )


def _check_mad(site: CallSite) -> Expr:
    x, y, z = site.get_float_arguments(3)[0]
    return operators.check_binary(
        "+", operators.check_binary("*", x, y, site.loc), z, site.loc, contract=site.scope.fp_contract
    )


def is_float_call(site: CallSite) -> bool:
    return bool(site.operands) and isinstance(
        get_element_type(site.resolve_generic_type(site.operands)), FloatType
    )


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(builtins.SIGNATURES, check_library_call),
    "sqrt": _check_sqrt,
    "fabs": _check_fabs,
    "copysign": _check_copysign,
    "fma": lambda site: operators.make_multiply_add(Opcode.FMA, site.loc, site.get_float_arguments(3)[0]),
    "mad": _check_mad,
}
