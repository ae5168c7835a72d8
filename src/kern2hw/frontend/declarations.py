"""Type-checks a whole program, and declarations of variables."""

from dataclasses import replace
from typing import Any

from pycparser import c_ast

from kern2hw.errors import CompileError
from kern2hw.frontend import limits, tree
from kern2hw.frontend.attributes import Attributes
from kern2hw.frontend.channel_declarations import connect_pipe_parameters, declare_channel, declare_pipe
from kern2hw.frontend.functions import FunctionChecker
from kern2hw.frontend.initializers import flatten_initializer
from kern2hw.frontend.linking import link_functions, link_variables
from kern2hw.frontend.parser import parse_tokens
from kern2hw.frontend.partitions import parse_partitions
from kern2hw.frontend.rtl_calls import bind_rtl_functions
from kern2hw.frontend.scope import make_redefinition_error
from kern2hw.frontend.source import Source, TranslationUnit
from kern2hw.frontend.types import ArrayType, PointerType, Type, strip_array_types
from kern2hw.ir.attributes import Channel, Space
from kern2hw.options import Options


class ProgramChecker(FunctionChecker):
    """After `check_program`, `functions` and `channels` hold the definitions in source order."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.channels: list[Channel] = []
        self._external_variables: list[tree.Variable] = []

    def check_unit(self, unit: TranslationUnit) -> None:
        nodes, options = parse_tokens(unit.tokens), self.options
        if unit.single_precision_constant is not None:
            options = replace(options, single_precision_constant=unit.single_precision_constant)
        self.start_unit(options)
        with limits.extend_recursion_limit(lambda: self.loc):
            for node in nodes:
                if isinstance(node, c_ast.FuncDef):
                    self.check_function_definition(node)
                elif isinstance(node, c_ast.Pragma):
                    self.check_pragma(node.string)
                    self.drop_loop_pragmas()
                elif isinstance(node, c_ast.AttributeDeclaration):
                    Attributes(self, node.attributes).check_unused()
                else:
                    self.check_declaration(node)

    def check_program(self, source: Source) -> None:
        """Check each translation unit of `source`, and link them."""
        for unit in source.split_units():
            self.check_unit(unit)
        link_functions(self.declared_functions)
        bind_rtl_functions(self.declared_functions, source.rtl_functions)
        link_variables(self._external_variables)
        self.channels = [*self.channels_by_name.values()]
        self.channels += connect_pipe_parameters(self, self.functions, self.channels)
        channel_names = {
            name for channel in self.channels for name in (channel.name, channel.name.split("[")[0])
        }
        for name, depth in self.options.channel_depths.items():
            if name not in channel_names:
                name_list = ", ".join(sorted(name for name in channel_names if "[" not in name)) or "none"
                raise CompileError(
                    f"a depth is set for unknown channel '{name}' (declared channels: {name_list})"
                )
            if depth < 0:
                raise CompileError(f"the depth of channel '{name}' cannot be {depth}")

    def check_declaration(self, node: Any) -> list[tree.Node]:
        self.loc = node.coord
        if isinstance(node, c_ast.Typedef):
            self.check_typedef(node)
        elif isinstance(node, c_ast.StaticAssert):
            if not self.evaluate_integer(node.cond, "a static assertion"):
                reason = f": {node.message.value.decode(errors='replace')}" if node.message else ""
                raise CompileError(f"static assertion failed{reason}", node.coord)
        elif not node.name:
            self.resolve_declaration(node)[2].check_unused()
        elif isinstance(node.type, c_ast.FuncDecl):
            self.check_function(node)
        elif "channel" in node.quals:
            declare_channel(self, node)
        elif "pipe" in node.quals:
            declare_pipe(self, node)
        else:
            return self._check_variable(node)
        return []

    def _check_variable(self, node: c_ast.Decl) -> list[tree.Node]:
        ctype, qualifiers, attributes = self.resolve_declaration(node)
        is_plain_const = qualifiers.space is None and qualifiers.const
        if self.is_file_scope or {"static", "extern"} & {*node.storage}:
            if is_plain_const:
                qualifiers = replace(qualifiers, space=Space.CONSTANT)
            if qualifiers.space is not Space.CONSTANT:
                raise CompileError(f"'{node.name}' has static storage, so it must be __constant", node.coord)
        elif qualifiers.space is Space.GLOBAL:
            raise CompileError(
                f"'{node.name}' cannot be __global; only a pointer's target type can", node.coord
            )
        variable = tree.Variable(node.name, ctype, qualifiers, node.coord, attributes.pop_memory_hints())
        variable.align = attributes.pop_alignment()
        partitions = attributes.pop_all("xcl_array_partition") + attributes.pop_all("xcl_array_reshape")
        attributes.check_unused()
        is_constant = variable.space is Space.CONSTANT
        previous = self.symbols.maps[0].get(node.name) if self.is_file_scope else None
        if isinstance(previous, tree.Variable) and not (node.init and previous.initializer):
            if strip_array_types(previous.type) != strip_array_types(ctype):
                raise make_redefinition_error(node.name, node.coord, previous.loc)
            variable = previous
        else:
            self.define_symbol(node.name, variable)
            if "extern" in node.storage or (self.is_file_scope and "static" not in node.storage):
                self._external_variables.append(variable)
        if node.init:
            self._check_initializer(variable, ctype, node)
        elif "extern" in node.storage:
            return []
        elif is_constant and variable.initializer is None and is_plain_const:
            variable.initializer = []  # zero, as in C
        elif is_constant and variable.initializer is None:
            raise CompileError(f"__constant '{node.name}' needs an initializer", node.coord)
        self.require_complete(variable.type, f"'{node.name}'", node.coord)
        if partitions:
            variable.hints = replace(
                variable.hints, partitions=parse_partitions(self, partitions, variable.type)
            )
        return [tree.Declare(variable, variable.initializer)] if variable.space is Space.PRIVATE else []

    def _check_initializer(self, variable: tree.Variable, ctype: Type, node: c_ast.Decl) -> None:
        if variable.space is Space.LOCAL:
            raise CompileError(f"__local '{node.name}' cannot have an initializer", node.coord)
        if not isinstance(ctype, ArrayType):
            self.require_complete(ctype, f"'{node.name}'", node.coord)
        variable.type, items = flatten_initializer(self, ctype, node.init)
        variable.initializer = items
        if variable.space is Space.CONSTANT:
            if variable.type.size > limits.MAX_TABLE_BYTES:
                raise CompileError(f"a table can hold at most {limits.MAX_TABLE_BYTES:,} bytes", node.coord)
            for item in items:
                if not isinstance(item.value, tree.Literal) and not isinstance(item.value.type, PointerType):
                    raise CompileError(f"the initializer of '{node.name}' must be constant", item.value.loc)
        is_immutable = variable.space is Space.CONSTANT or variable.qualifiers.const
        if is_immutable and len(items) == 1 and items[0].value.type == ctype:
            variable.constant_value = items[0].value
