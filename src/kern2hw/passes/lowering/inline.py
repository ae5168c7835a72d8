"""Inlines library calls, and the soft-float functions that implement float operations."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from kern2hw import builtins, frontend
from kern2hw.analysis.range_analysis import infer_phi_ranges
from kern2hw.analysis.recurrences import compute_phi_dependences, compute_phi_influences
from kern2hw.errors import UNKNOWN_LOCATION, Location
from kern2hw.ir.attributes import Extension, LaunchField, LaunchFieldName
from kern2hw.ir.opcodes import EFFECTS, FLOAT, Opcode
from kern2hw.ir.ops import Function, Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import remove_dead_code
from kern2hw.ir.semantics import make_mask
from kern2hw.options import Options
from kern2hw.passes.context import Context
from kern2hw.passes.memory.bounds_checks import insert_bounds_checks
from kern2hw.passes.memory.lookup_tables import lower_tables_to_logic
from kern2hw.passes.memory.scalar_replacement import replace_aggregates
from kern2hw.passes.memory.split_accesses import split_accesses
from kern2hw.passes.scalar.bitwidth_reduction import LoopNarrowingPass, NarrowingBuilder, reduce_bitwidths
from kern2hw.passes.scalar.demanded_bits import eliminate_dead_bits
from kern2hw.passes.scalar.simplify import Pass, Simplifier
from kern2hw.passes.scalar.unroll import unroll_loops

_MIN_SHARED_OPERATIONS = 50  # a smaller function costs little more than the multiplexers around it


@cache
def _prepare_function(function: Function) -> tuple[list[Op], bool]:
    """Return (body, is combinational). The body reads parameters as launch values and ends in a `return`.

    A combinational body is narrowed here, once. Any other must go through the passes with its caller.
    """
    rewriter = Pass()
    b = rewriter.builder
    for position, parameter in enumerate(function.parameters):
        rewriter.values[parameter] = b.get_leaf(
            Opcode.LAUNCH, parameter.width, LaunchField(LaunchFieldName.PARAMETER, position)
        )
    rewriter.copy_body(function.body)
    b.emit_effect(Opcode.RETURN, [b.true, rewriter[function.result]])
    context = Context(Options())
    kernel = unroll_loops(Kernel(function.name, UNKNOWN_LOCATION, (), (), b.body), context)
    kernel = lower_tables_to_logic(
        split_accesses(replace_aggregates(kernel, context, bounds_checked=True), context), context
    )
    remove_dead_code(kernel.body)
    is_combinational = not any(
        op.opcode in EFFECTS or op.opcode is Opcode.CALL or op.opcode in FLOAT for op in kernel.body[:-1]
    )
    if not is_combinational:  # it is inlined after the bounds checks, and library code needs none
        kernel = insert_bounds_checks(kernel, Context(Options(bounds_checks=False)))
        remove_dead_code(kernel.body)
    for step in (
        (reduce_bitwidths, partial(eliminate_dead_bits, multipliers=False)) if is_combinational else ()
    ):
        kernel = step(kernel)
        remove_dead_code(kernel.body)
    return kernel.body, is_combinational


def _find_exact_reciprocal(divisor: Op) -> int | None:
    """Return the bits of 1 / `divisor` if both are normal powers of two, else None."""
    if divisor.constant is None:
        return None
    exponent_bits, fraction_bits = builtins.FORMATS[f"f{divisor.width}"]
    sign, exponent = divmod(divisor.constant >> fraction_bits, 1 << exponent_bits)
    reciprocal_exponent = (1 << exponent_bits) - 2 - exponent
    if divisor.constant & make_mask(fraction_bits) or min(exponent, reciprocal_exponent) < 1:
        return None
    return (sign << exponent_bits | reciprocal_exponent) << fraction_bits


@cache
def lower_function_body(function: Function) -> list[Op]:
    """Return the body of a combinational `function`, ready to schedule, in `_prepare_function`'s form."""
    kernel = Kernel(function.name, UNKNOWN_LOCATION, (), (), _prepare_function(function)[0])
    for _ in range(2):
        kernel = eliminate_dead_bits(kernel)
        remove_dead_code(kernel.body)
    return kernel.body


def _get_callee(op: Op, options: Options) -> Function | None:
    if op.opcode in FLOAT:
        name = builtins.get_soft_float_name(op.opcode, op.operands[0].width, op.width, options)
        return frontend.get_library_function(name)
    return op.callee if op.opcode is Opcode.CALL else None


def get_shareable_callee(op: Op, args: Sequence[Op], options: Options) -> Function | None:
    """Return the function that a shared operator would compute for `op`, or None. fsub maps to fadd."""
    is_power_of_two_scaling = (op.opcode is Opcode.FMUL and any(map(_find_exact_reciprocal, args))) or (
        op.opcode is Opcode.FDIV and _find_exact_reciprocal(args[1])
    )
    function = _get_callee(
        Op(Opcode.FADD, op.operands, op.width) if op.opcode is Opcode.FSUB else op, options
    )
    if not function or is_power_of_two_scaling or all(arg.opcode is Opcode.CONST for arg in args):
        return None
    body, is_combinational = _prepare_function(function)
    return function if is_combinational and len(body) >= _MIN_SHARED_OPERATIONS else None


class _Inliner(Pass):
    """Inlines the combinational functions if `is_combinational`, and otherwise all the other functions."""

    def __init__(
        self, builder: Simplifier, options: Options, is_combinational: bool, arguments: Sequence[Op] = ()
    ) -> None:
        super().__init__(builder)
        self.options, self.is_combinational, self.arguments = options, is_combinational, arguments
        self.library_loop_ids: dict[tuple[Location, int], int] | None = None  # set while copying a callee
        self._assigned_loop_ids: dict[tuple[Location, int], int] = {}

    def open_loop_copy(self, loop: Loop) -> Loop:
        new = super().open_loop_copy(loop)
        if (ids := self.library_loop_ids) is not None:  # a callee's own IDs would collide with the kernel's
            new.info = replace(new.info, id=ids.setdefault((new.location, new.info.id), -1 - len(ids)))
        return new

    def rewrite_leaf(self, op: Op) -> Op:
        if op.opcode is Opcode.LAUNCH and op.launch_field.name == LaunchFieldName.PARAMETER:
            return self.arguments[op.launch_field.position]
        return super().rewrite_leaf(op)

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        if op.opcode is Opcode.FDIV and (reciprocal := _find_exact_reciprocal(args[1])):
            return self.rewrite_op(
                Op(Opcode.FMUL, op.operands, op.width), [args[0], self.builder.const(reciprocal, op.width)]
            )
        function = _get_callee(op, self.options)
        if not function or _prepare_function(function)[1] != self.is_combinational:
            return super().rewrite_op(op, args)
        if (
            op.opcode is Opcode.FMAD and args[0].opcode is Opcode.CONST
        ):  # a constant folds better as the second factor
            args = [args[1], args[0], args[2]]
        *body, end = _prepare_function(function)[0]
        callee = _Inliner(self.builder, self.options, self.is_combinational, args)
        callee.library_loop_ids = callee._assigned_loop_ids = self._assigned_loop_ids
        callee.copy_body(body)
        return self.builder.resize(callee[end.returned_value], op.width)


class _NarrowingInliner(_Inliner, LoopNarrowingPass):
    def __init__(
        self,
        options: Options,
        shared_ops: Container[Op],
        get_shared_operator: Callable[[Function], Extension],
    ) -> None:
        super().__init__(NarrowingBuilder(), options, is_combinational=True)
        self.shared_ops, self.get_shared_operator = shared_ops, get_shared_operator

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        b = self.builder
        if not (op in self.shared_ops and (function := get_shareable_callee(op, args, self.options))):
            return super().rewrite_op(op, args)
        if op.opcode is Opcode.FSUB:  # negate by wiring, so that a value and its negation share a register
            args[1] = b.concat(b.slice(args[1], 0, op.width - 1), b.invert(b.slice(args[1], op.width - 1, 1)))
        return b.resize(
            b.emit_pure(Opcode.SHARED, args, function.result.width, self.get_shared_operator(function)),
            op.width,
        )


def _iter_shared_ops(kernel: Kernel, context: Context) -> Iterator[Op]:
    """Yield the operations that use a shared operator if their function is large enough."""
    if context.config.shares_operators:
        yield from walk_ops(kernel.body)
        return
    for loop in walk_ops(kernel.body):
        if isinstance(loop, Loop) and context.get_sharing_factor(loop.info) > 1:
            inputs, users = compute_phi_dependences(loop), compute_phi_influences(loop)
            ops = [op for op in loop.body if context.is_compact(loop.info) or not inputs[op] & users[op]]
            callees = {op: get_shareable_callee(op, op.operands, context.options) for op in ops}
            counts = Counter(callees.values())
            yield from (op for op, callee in callees.items() if counts[callee] > 1)


def inline_complex_functions(kernel: Kernel, context: Context) -> Kernel:
    """Inline the functions that contain loops or large tables. This must run before memory planning.

    Before:
        kernel k(@a, %x:32) checked
          %y:32 = call %x {Function('odd_part')}
          store @a[0], %y
    After:
        kernel k(@a, %x:32) checked
          %0 = loop (%1:32 = %x) {id=-1}
            %2:1 = slice %1 {0}
            %3:1 = not %2
            %4:32 = lshr %1, 1
          end next (%4) while %3 yield (%1)
          %y:32 = result %0 {0}
          store @a[0], %y
    """
    functions = (_get_callee(op, context.options) for op in walk_ops(kernel.body))
    if all(_prepare_function(function)[1] for function in functions if function):
        return kernel
    return _Inliner(Simplifier(), context.options, is_combinational=False).run(kernel)


def inline_and_narrow(
    kernel: Kernel, context: Context, get_shared_operator: Callable[[Function], Extension]
) -> Kernel:
    """Inline the combinational functions. They make up most of a float kernel, so this pass runs late.

    Constant operands fold into the code, so `0.25f * x` needs no multiplier, nor `x / 4` a divider.
    Where the config shares operators, large functions instead become `shared` operations.

    Before:
        kernel k(@a, %x:8) lowered
          %wide:32 = concat %x, 0:24
          %y:32 = add %wide, 1
          store @a[0], %y
    After:
        kernel k(@a, %x:8) lowered
          %0:9 = concat %x, 0:1
          %1:9 = add %0, 1
          %y:32 = concat %1, 0:23
          store @a[0], %y
    """
    infer_phi_ranges(kernel.body)
    return _NarrowingInliner(
        context.options, set(_iter_shared_ops(kernel, context)), get_shared_operator
    ).run(kernel)
