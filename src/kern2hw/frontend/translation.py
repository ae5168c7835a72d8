"""Translates preprocessed source to IR, for kernels and for built-in library functions."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from math import prod

from kern2hw import builtins
from kern2hw.analysis.points_to import PointsToAnalysis
from kern2hw.errors import UNKNOWN_LOCATION, CompileError, Diagnostic, Location, make_note
from kern2hw.frontend import limits, tree, values
from kern2hw.frontend.calls.printing import attach_strings
from kern2hw.frontend.declarations import ProgramChecker
from kern2hw.frontend.in_place import find_in_place_arguments
from kern2hw.frontend.lower_flow import Lowering
from kern2hw.frontend.preprocessor import preprocess_text
from kern2hw.frontend.source import Source
from kern2hw.frontend.types import PipeType, PointerType
from kern2hw.frontend.values import Value
from kern2hw.ir.attributes import Ivdep, LaunchField, LaunchFieldName, MemoryObject, Space
from kern2hw.ir.builder import Builder
from kern2hw.ir.declarations import KernelDeclaration, ParameterDeclaration
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import OBJECT_BITS, Function, Loop, Op, walk_ops
from kern2hw.ir.program import DEFAULT_LOCAL_ARGUMENT_BYTES, Kernel, Module, Parameter, PipeParameter
from kern2hw.ir.rewrite import Rewriter, remove_dead_code
from kern2hw.options import Options


class NoKernelError(CompileError):
    """The source is valid, but defines no kernel."""


def check_source(source: Source, options: Options) -> list[Diagnostic]:
    """Check `source` as an object file, which may use what it does not define. Return the warnings."""
    checker = ProgramChecker(options)
    for unit in source.split_units():
        checker.check_unit(unit)
    return list(dict.fromkeys([*source.warnings, *checker.warnings]))


def translate_source(source: Source, options: Options) -> Module:
    """Checks the program and lowers each of its kernels."""
    program = _check_program(source, options)
    kernels: list[Kernel] = []
    sizes = _InlinedSizeAnalysis()
    for function in program.functions:
        if function.is_kernel:
            kernels += _lower_compute_units(function, sizes, options)
    if not kernels:
        raise NoKernelError("the source defines no __kernel function")
    warnings = list(dict.fromkeys([*source.warnings, *program.warnings]))
    pipes = {f.name: _list_pipe_parameters(f) for f in program.functions if f.is_kernel}
    declarations = {f.name: _describe_kernel(f) for f in program.functions if f.is_kernel}
    return Module(kernels, program.channels, warnings, pipes, declarations)


def _describe_kernel(kernel: tree.Function) -> KernelDeclaration:
    def describe_parameter(variable: tree.Variable) -> ParameterDeclaration:
        if not isinstance(variable.type, PointerType):
            return ParameterDeclaration(variable.type_name)
        pointee = variable.type.qualifiers
        space = pointee.space or Space.GLOBAL
        const = pointee.const or space is Space.CONSTANT
        return ParameterDeclaration(
            variable.type_name, space, const, pointee.volatile, variable.qualifiers.restrict
        )

    attributes = tuple(dict.fromkeys(kernel.attribute_texts))
    return KernelDeclaration(attributes, tuple(map(describe_parameter, kernel.parameters)))


def _list_pipe_parameters(kernel: tree.Function) -> tuple[PipeParameter, ...]:
    return tuple(
        PipeParameter(
            variable.name,
            position,
            end.channel.name,
            end.channel.type,
            is_input=variable.type.access == "read_only",
            host_accessible=end.host_accessible,
        )
        for position, variable in enumerate(kernel.parameters)
        if isinstance(variable.type, PipeType) and (end := variable.pipe) and end.channel
    )


@cache
def get_library_function(name: str) -> Function:
    """Return the IR of a `kern2hw.builtins` function. `name` encodes every option that affects it."""
    text = f"#include <ihc_apint.h>\n{builtins.extract_source(name)}"
    program = _check_program(preprocess_text(text, f"<{name}>", Options()), Options())
    function = next(function for function in program.functions if function.name == name)
    parameters = [
        Op(Opcode.PARAMETER, (), parameter.type.parts[0].width) for parameter in function.parameters
    ]
    lowering = Lowering(Builder(), function.attributes, get_library_function)
    result = lowering.builder.concat(
        *lowering.inline_call(function, [(parameter,) for parameter in parameters])
    )
    rewriter = _TrivialLoopRemover(Builder())
    rewriter.values.update(zip(parameters, parameters, strict=True))
    rewriter.copy_body(lowering.builder.body)
    body, result = rewriter.builder.body, rewriter[result]
    remove_dead_code(body, [result])
    _infer_address_spaces(body, set())
    for op in walk_ops(body):
        op.location = UNKNOWN_LOCATION
    return Function(name, parameters, body, result)


def _check_program(source: Source, options: Options) -> ProgramChecker:
    checker = ProgramChecker(options)
    checker.check_program(source)
    return checker


class _InlinedSizeAnalysis:
    """Walks the call graph before inlining, to reject recursion and excessive code growth early."""

    def __init__(self) -> None:
        self._sizes: dict[tree.Function, int] = {}
        self._call_stack: list[tree.Function] = []

    def compute_size(self, function: tree.Function, call: Location = UNKNOWN_LOCATION) -> int:
        if function.rtl:
            return 1
        if function in self._sizes:
            return self._sizes[function]
        if function in self._call_stack:
            cycle = " -> ".join(
                f.name for f in [*self._call_stack[self._call_stack.index(function) :], function]
            )
            raise CompileError(f"recursion is not supported ({cycle})", call)
        if function.body is None:
            raise CompileError(
                f"'{function.name}' is never defined", call, make_note("it is declared here", function.loc)
            )
        self._call_stack.append(function)
        size = 0
        for node in tree.walk_nodes(function.body):
            size += 1 + (self.compute_size(node.function, node.loc) if isinstance(node, tree.Call) else 0)
        if size > limits.MAX_INLINED_SIZE:
            message = (
                f"with its calls inlined, '{function.name}' has over {limits.MAX_INLINED_SIZE:,} operations"
            )
            raise CompileError(message, function.loc)
        self._sizes[self._call_stack.pop()] = size
        return size


class _TrivialLoopRemover(Rewriter):
    """Removes invariant phis, and inlines loops that never repeat, such as `do { } while (0)`."""

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop.continue_condition.constant != 0:
            return super().rewrite_loop(loop)
        outer_predicate, self.predicate = self.predicate, self.get_entry_predicate(loop)
        self.values.update(zip(loop.phis, [self[init] for init in loop.inits], strict=True))
        self.copy_body(loop.body)
        self.predicate = outer_predicate
        return [self[output] for output in loop.outputs]


def _lower_compute_units(
    function: tree.Function, sizes: _InlinedSizeAnalysis, options: Options
) -> list[Kernel]:
    """Lower `function` to one kernel, or to one per compute unit if it is a replicated autorun kernel."""
    with limits.extend_recursion_limit(lambda: function.loc):
        if sizes.compute_size(function) * prod(function.compute_unit_shape) > limits.MAX_INLINED_SIZE:
            raise CompileError(
                f"the copies of '{function.name}' have over {limits.MAX_INLINED_SIZE:,} operations",
                function.loc,
            )
        return [
            _lower_kernel(function, compute_id, options)
            for compute_id in product(*map(range, function.compute_unit_shape))
        ]


def _lower_kernel(
    function: tree.Function,
    compute_id: tuple[int, ...],
    options: Options,
    whole_structs: frozenset[tree.Variable] = frozenset(),
    unrestricted: Collection[int | None] = (),
) -> Kernel:
    fold_floats = not (options.denorms_are_zero or options.fast_relaxed_math)
    lowering = Lowering(
        Builder(fold_floats=fold_floats), function.attributes, get_library_function, compute_id
    )
    lowering.structs.excluded = whole_structs
    parameters: list[Parameter] = []
    arguments: list[Value] = []
    for variable in function.parameters:
        if variable.pipe:
            arguments.append((lowering.builder.const(variable.pipe.index, 8 * variable.type.size),))
        else:
            restrict = variable.qualifiers.restrict and len(parameters) not in unrestricted
            parameter, argument = _lower_parameter(lowering, len(parameters), variable, restrict)
            parameters.append(parameter)
            arguments.append(argument)
    lowering.inline_call(function, arguments)
    origins = PointsToAnalysis(lowering.builder.body)
    _resolve_ivdeps(lowering, origins)
    attach_strings(lowering, origins, lowering.objects.objects)
    unqualified = {target for op in set(lowering.unqualified_targets) for target in origins.find_pointees(op)}
    is_replicated = any(count > 1 for count in function.compute_unit_shape)
    name = f"{function.name}[{','.join(map(str, compute_id))}]" if is_replicated else function.name
    objects = tuple(lowering.objects.objects)
    kernel = Kernel(
        name, function.loc, tuple(parameters), objects, lowering.builder.body, function.attributes
    )
    kernel = _TrivialLoopRemover(Builder(fold_floats=fold_floats)).run(kernel)
    remove_dead_code(kernel.body, keep_loads=True)
    if unsplittable := lowering.structs.find_unsplittable_variables(kernel):
        return _lower_kernel(function, compute_id, options, whole_structs | unsplittable)
    if positions := find_in_place_arguments(kernel):
        return _lower_kernel(function, compute_id, options, whole_structs, positions)
    kernel = lowering.structs.rewrite_kernel(kernel, Builder(fold_floats=fold_floats))
    _infer_address_spaces(kernel.body, unqualified)
    return kernel


def _lower_parameter(
    lowering: Lowering, index: int, variable: tree.Variable, restrict: bool
) -> tuple[Parameter, Value]:
    b, ctype = lowering.builder, variable.type
    b.loc = variable.loc
    if not isinstance(ctype, PointerType):
        bits = b.get_leaf(Opcode.LAUNCH, 8 * ctype.size, LaunchField(LaunchFieldName.ARGUMENT, index))
        return Parameter(variable.name, ctype.data_type), values.unpack_value(b, ctype, bits)
    space = ctype.qualifiers.space or Space.GLOBAL
    size = (variable.local_bytes or DEFAULT_LOCAL_ARGUMENT_BYTES) if space is Space.LOCAL else 0
    data_type = ctype.target.data_type
    target = lowering.objects.create_object(
        variable, space, size, data_type.size, argument=index, restrict=restrict
    )
    const = ctype.qualifiers.const or space is Space.CONSTANT
    return Parameter(variable.name, data_type, target, const), b.get_pointer(target)


def _resolve_ivdeps(lowering: Lowering, origins: PointsToAnalysis) -> None:
    for loop, pragma, arrays in lowering.ivdeps:
        objects = (
            tuple(target for array in arrays for target in origins.find_pointees(array)) if arrays else None
        )
        loop.info = replace(loop.info, ivdeps=(*loop.info.ivdeps, Ivdep(pragma.loc, objects, pragma.safelen)))


def _infer_address_spaces(body: list[Op], unqualified: set[MemoryObject]) -> None:
    """Set the address space of each access to that of its pointee, overriding the pointer's declared type.

    `unqualified` holds the objects that pointers with no address space may point to.
    """
    origins = PointsToAnalysis(body)
    packed = {
        part
        for op in walk_ops(body if unqualified else ())
        if op.opcode is Opcode.CONCAT
        for part in op.operands
    }
    escaped = {
        target for op in packed if op.width == OBJECT_BITS for target in origins.find_pointees(op)
    } & unqualified
    escaped |= {target for target in unqualified if target.data is not None}  # a table may hold the pointer
    for op in walk_ops(body):
        if op.opcode in MEMORY:
            pointees = origins.find_pointees(
                op.object_operand, escaped if op.access.space is Space.PRIVATE else ()
            )
            targets = {target.space: target for target in pointees}
            if len(targets) > 1:
                names = " or ".join(f"__{space.value} '{target.name}'" for space, target in targets.items())
                raise CompileError(
                    f"this pointer may point into {names}, but must have a single address space", op.location
                )
            space = next(iter(targets), op.access.space)
            if space is Space.CONSTANT and op.opcode is not Opcode.LOAD:
                raise CompileError("this writes to constant memory", op.location)
            volatile = op.access.volatile and space is not Space.PRIVATE  # no other work-item observes it
            if (space, volatile) != (op.access.space, op.access.volatile):
                op.attribute = replace(op.access, space=space, volatile=volatile)
