"""Lowers expressions and declarations to IR."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from math import gcd

from kern2hw.errors import CompileError
from kern2hw.frontend import memory, tree, values
from kern2hw.frontend.objects import ObjectTable
from kern2hw.frontend.paths import Path, PathCondition, merge_paths
from kern2hw.frontend.rtl_calls import emit_rtl_call
from kern2hw.frontend.struct_splitting import StructSplitter
from kern2hw.frontend.tree import Expr, InitializerItem, LValue, Variable
from kern2hw.frontend.types import IntType, PointerType, StructType, Type, VectorType, strip_array_types
from kern2hw.frontend.values import Value
from kern2hw.ir.attributes import LoopInfo, MemoryObject, Space
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import LEAVES, Opcode
from kern2hw.ir.ops import OBJECT_BITS, Function, Op
from kern2hw.ir.program import KernelAttributes

type FunctionLoader = Callable[[str], Function]  # returns the IR of a `kern2hw.builtins` function by name

_MAX_UNROLLED_CLEAR_LENGTH = 16  # in elements; a loop clears longer arrays, so they can be RAMs


@dataclass
class _Accessor:
    """Reads and writes an `LValue` whose address has been computed."""

    read: Callable[[], Value]
    write: Callable[[Value], None]
    old_value: Value = ()


class ValueLowering(ABC):
    """Implements `tree.LoweringContext`. `path` is the control-flow path being lowered."""

    def __init__(
        self,
        builder: Builder,
        attributes: KernelAttributes,
        load_function: FunctionLoader,
        compute_id: tuple[int, ...],
    ) -> None:
        self.builder = builder
        self.attributes = attributes
        self._load_function = load_function
        self.compute_id = compute_id
        self.path = Path(PathCondition(builder.true), {})
        self.objects = ObjectTable()
        self.structs = StructSplitter(self.objects)
        self.private_objects: dict[Variable, MemoryObject] = {}  # of the function being inlined
        self._shared_objects: dict[Variable, MemoryObject] = {}  # constant tables and local memory
        self._assignment_stack: list[_Accessor] = []
        self.unqualified_targets: list[Op] = []  # `object` operands of pointers with no address space
        self.string_operands: list[tuple[Op, Op]] = []
        self._loop_ids: dict[Hashable, int] = {}

    def get_loop_id(self, origin: Hashable) -> int:
        """The `LoopInfo.id` of the source construct `origin`, the same wherever its function is inlined."""
        return self._loop_ids.setdefault(origin, len(self._loop_ids) + 1)

    def call_library(self, name: str, arguments: tuple[Op, ...]) -> Op:
        """Emit a call of the `kern2hw.builtins` function `name`."""
        b, function = self.builder, self._load_function(name)
        pairs = zip(arguments, function.parameters, strict=True)
        resized = [b.resize(argument, parameter.width) for argument, parameter in pairs]
        return b.emit_pure(Opcode.CALL, resized, function.result.width, function)

    @abstractmethod
    def lower_statement(self, node: tree.Node) -> None: ...

    @abstractmethod
    def inline_call(self, function: tree.Function, arguments: list[Value]) -> Value: ...

    @property
    def predicate(self) -> Op:
        return self.path.guard.predicate

    def lower_expression(self, expr: Expr) -> Value:
        b = self.builder
        match expr:
            case tree.Literal():
                return tree.lower_literal(b, expr)
            case LValue():
                return self._make_accessor(expr).read()
            case tree.Apply() | tree.Effect():
                operands = [self.lower_expression(operand) for operand in expr.operands]
                b.loc = expr.loc
                self.structs.check_operands(operands)
                if isinstance(ctype := expr.type, PointerType) and ctype.qualifiers.space is None:
                    self.unqualified_targets += (
                        value[0] for value in operands if value[0].width == OBJECT_BITS
                    )
                return expr.emit(b if isinstance(expr, tree.Apply) else self, *operands)
            case tree.Assign():
                return self._lower_assignment(expr)
            case tree.OldValue():
                accessor = self._assignment_stack[-1]
                accessor.old_value = accessor.read()
                return accessor.old_value
            case tree.Address():
                return self._lower_address(expr.lvalue)
            case tree.Conditional():
                return self._lower_conditional(expr)
            case tree.Call():
                arguments = [self.lower_expression(argument) for argument in expr.arguments]
                if not expr.function.rtl:
                    return self.inline_call(expr.function, arguments)
                b.loc = expr.loc
                return emit_rtl_call(self, expr.function, arguments)
            case tree.Sequence():
                self.lower_statement(expr.first)
                return self.lower_expression(expr.value)
        raise AssertionError(f"cannot lower {expr}")

    def _lower_assignment(self, expr: tree.Assign) -> Value:
        accessor = self._make_accessor(expr.target)
        self._assignment_stack.append(accessor)
        value = self.lower_expression(expr.value)
        self._assignment_stack.pop()
        accessor.write(value)
        return accessor.old_value if expr.postfix else value

    def _lower_conditional(self, expr: tree.Conditional) -> Value:
        b = self.builder
        (condition,) = self.lower_expression(expr.condition)
        end_paths, results = [], []
        for path, branch in zip(self.path.split_on(b, condition), (expr.if_true, expr.if_false), strict=True):
            self.path = path
            results.append(
                values.make_zero(b, expr.type) if self.path.is_unreachable else self.lower_expression(branch)
            )
            end_paths.append(self.path)
        b.loc = expr.loc
        reachable_results = [
            result for result, end in zip(results, end_paths, strict=True) if not end.is_unreachable
        ] or results
        self.path = merge_paths(b, end_paths)
        return tuple(
            b.select(condition, x, y)
            for x, y in zip(reachable_results[0], reachable_results[-1], strict=True)
        )

    # Lvalues

    def read_variable(self, variable: Variable) -> Value:
        return self.path.variables.get(variable) or values.make_zero(self.builder, variable.type)

    def write_variable(self, variable: Variable, value: Value) -> None:
        self.path.variables[variable] = value
        for op, part in zip(value, variable.type.parts, strict=True):
            if not op.name and op.opcode not in LEAVES:
                op.name = variable.name + part.suffix

    def _make_accessor(self, lvalue: LValue) -> _Accessor:
        if lvalue.root and lvalue.root.in_registers:
            return self._make_register_accessor(lvalue.root, self._get_part_indexes(lvalue), lvalue.type)
        b, qualifiers = self.builder, lvalue.qualifiers
        base, lanes = lvalue, None
        while isinstance(base, tree.Lanes):
            lanes = base.lanes if lanes is None else tuple((*base.lanes, 3)[lane] for lane in lanes)
            base = base.base
        ctype, pointer = base.type, self._lower_address(base)

        def read() -> Value:
            b.loc = lvalue.loc
            if lanes and isinstance(ctype, VectorType):
                return memory.load_lanes(self, pointer, ctype, qualifiers, lanes)
            return memory.emit_load(self, pointer, ctype, qualifiers)

        def write(value: Value) -> None:
            b.loc = lvalue.loc
            if lanes and isinstance(ctype, VectorType):
                memory.store_lanes(self, pointer, ctype, qualifiers, dict(zip(lanes, value, strict=True)))
            else:
                memory.emit_store(self, pointer, ctype, qualifiers, value)

        return _Accessor(read, write)

    def _make_register_accessor(
        self, variable: Variable, indexes: list[int | None], ctype: Type
    ) -> _Accessor:
        def read() -> Value:
            parts = self.read_variable(variable)
            return tuple(
                self.builder.const(0, ctype.parts[0].width) if k is None else parts[k] for k in indexes
            )

        def write(value: Value) -> None:
            changes = dict(zip(indexes, value, strict=True))
            self.write_variable(
                variable, tuple(changes.get(k, op) for k, op in enumerate(self.read_variable(variable)))
            )

        return _Accessor(read, write)

    def _get_part_indexes(self, lvalue: LValue) -> list[int | None]:
        """Return the indexes of the root variable's parts that the register-allocated `lvalue` covers."""
        if isinstance(lvalue, tree.Lanes):
            outer = [*self._get_part_indexes(lvalue.base), None]
            return [outer[lane] for lane in lvalue.lanes]
        if isinstance(lvalue, tree.Member):
            return self._get_part_indexes(lvalue.base)[
                _get_part_slice(lvalue.base.type, lvalue.field.offset, lvalue.type)
            ]
        if isinstance(lvalue, tree.Name) and lvalue.setup:
            self.lower_statement(lvalue.setup)
        return [*range(len(lvalue.type.parts))]

    def _lower_address(self, lvalue: LValue) -> Value:
        b = self.builder
        match lvalue:
            case tree.Name():
                if lvalue.setup:
                    self.lower_statement(lvalue.setup)
                return b.get_pointer(self._get_memory_object(lvalue.variable))
            case tree.Member():
                pointer = values.offset_pointer(b, self._lower_address(lvalue.base), lvalue.field.offset)
                return self.structs.resolve_member(b, pointer, lvalue.base.type, lvalue.type)
            case tree.Element():
                base, (index,) = self._lower_address(lvalue.base), self.lower_expression(lvalue.index)
                b.loc = lvalue.loc
                signed = isinstance(lvalue.index.type, IntType) and lvalue.index.type.signed
                return values.index_pointer(b, base, index, lvalue.type.size, signed=signed)
            case tree.Dereference():
                return self.lower_expression(lvalue.pointer)
        raise AssertionError(f"{lvalue} has no address")

    # Declarations

    def _get_memory_object(self, variable: Variable) -> MemoryObject:
        variable = variable.definition or variable
        if existing := self.private_objects.get(variable) or self._shared_objects.get(variable):
            return existing
        if variable.is_table:
            data = self._serialize_table(variable)
            self._shared_objects[variable] = self.objects.create_object(
                variable, Space.CONSTANT, len(data), data=data
            )
            return self._shared_objects[variable]
        objects = self.private_objects if variable.space is Space.PRIVATE else self._shared_objects
        objects[variable] = self.objects.create_object(variable, variable.space, variable.type.size)
        if variable.space is Space.PRIVATE:
            self.structs.add_variable(variable, objects[variable])
        return objects[variable]

    def get_constant_bytes(self, object_number: int) -> bytes | None:
        """Return the contents of a memory object, if it is a table or a `const` array of literals."""
        if not 0 < object_number <= len(self.objects.objects):
            return None
        target = self.objects.objects[object_number - 1]
        variable = self.objects.variables[target]
        if target.space is Space.PRIVATE and variable.qualifiers.const and variable.has_literal_initializer:
            return self._serialize_table(variable)
        return target.data

    def _serialize_table(self, variable: Variable) -> bytes:
        if variable.initializer is None:
            raise CompileError(f"'{variable.name}' is declared but never defined", variable.loc)
        data = bytearray(variable.type.size)
        for item in variable.initializer:
            size = item.value.type.size
            data[item.offset : item.offset + size] = self._evaluate_constant(item.value).to_bytes(
                size, "little"
            )
        return bytes(data)

    def _evaluate_constant(self, expr: Expr) -> int:
        b = self.builder
        if isinstance(expr, tree.Literal) and len(expr.bits) == 1:
            return expr.integer % (1 << 8 * expr.type.size)
        value = tuple(
            b.const(op.memory_object.number, op.width) if op.opcode is Opcode.OBJECT else op
            for op in self.lower_expression(expr)
        )
        bits = values.pack_value(b, expr.type, value).constant
        if bits is None:
            raise CompileError("a __constant's initializer must be constant", expr.loc)
        return bits

    def bind_parameter(self, variable: Variable, value: Value) -> None:
        """Initialize the parameter `variable` with the argument `value`."""
        if variable.in_registers:
            self.write_variable(variable, value)
        else:
            memory.emit_store(self, self._start_lifetime(variable), variable.type, variable.qualifiers, value)

    def lower_declaration(self, variable: Variable, items: list[InitializerItem] | None) -> None:
        b, ctype = self.builder, variable.type
        if variable.in_registers:
            self.path.variables[variable] = values.make_zero(b, ctype)
            for item in items or ():
                value, parts = self.lower_expression(item.value), list(self.read_variable(variable))
                parts[_get_part_slice(ctype, item.offset, item.value.type)] = value
                self.write_variable(variable, tuple(parts))
        elif not variable.is_table:
            pointer = self._start_lifetime(variable)
            zero_filled = items is not None and not _is_fully_initialized(ctype, items)
            if zero_filled:
                self._emit_zero_fill(pointer, variable)
            for item in items or ():
                if not (zero_filled and _is_zero_initializer(item, items)):
                    value = self.lower_expression(item.value)
                    b.loc = item.value.loc
                    qualifiers = replace(variable.qualifiers, align=gcd(item.offset, item.value.type.align))
                    memory.emit_store(
                        self,
                        values.offset_pointer(b, pointer, item.offset),
                        item.value.type,
                        qualifiers,
                        value,
                    )

    def _start_lifetime(self, variable: Variable) -> Value:
        b, target = self.builder, self._get_memory_object(variable)
        b.loc = variable.loc
        b.emit_effect(Opcode.DECLARE, (self.predicate,), 0, target)
        return b.get_pointer(target)

    def _emit_zero_fill(self, pointer: Value, variable: Variable) -> None:
        b, ctype = self.builder, variable.type
        if members := self.structs.members.get(pointer[0].memory_object):
            for member in members.values():
                self._emit_zero_fill(b.get_pointer(member), self.objects.variables[member])
            return
        while (
            isinstance(ctype, StructType)
            and len(ctype.fields) == 1
            and ctype.fields[0].type.size == ctype.size
        ):
            ctype = ctype.fields[0].type
        element = strip_array_types(ctype)
        count, zero_value = ctype.size // max(element.size, 1), values.make_zero(b, element)
        if count <= _MAX_UNROLLED_CLEAR_LENGTH:
            for k in range(count):
                memory.emit_store(
                    self,
                    values.offset_pointer(b, pointer, k * element.size),
                    element,
                    variable.qualifiers,
                    zero_value,
                )
            return
        loop = b.open_loop(self.predicate, LoopInfo(id=self.get_loop_id((variable, element.size, count))))
        index = b.phi(loop, b.const(0, 32))
        address = values.index_pointer(b, pointer, index, element.size, signed=True)
        memory.emit_store(
            memory.PredicatedPoint(b, b.true), address, element, variable.qualifiers, zero_value
        )
        next_index = b.binary(Opcode.ADD, index, 1)
        b.close_loop(loop, [next_index], b.binary(Opcode.SLT, next_index, count))


def _get_part_slice(outer: Type, offset: int, inner: Type) -> slice:
    first = next((k for k, part in enumerate(outer.parts) if part.offset >= offset), 0)
    return slice(first, first + len(inner.parts))


def _is_fully_initialized(ctype: Type, items: list[InitializerItem]) -> bool:
    """Return whether `items` initialize every byte of `ctype`."""
    end = 0
    for item in items:
        if item.offset != end:
            return False
        end += item.value.type.size
    return end == ctype.size


def _is_zero_initializer(item: InitializerItem, items: list[InitializerItem] | None) -> bool:
    """Whether the initializer is `{0}`."""
    return items == [item] and isinstance(item.value, tree.Literal) and not any(item.value.bits)
