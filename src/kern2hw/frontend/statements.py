"""Type-checks function bodies."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from pycparser import c_ast

from kern2hw.errors import CompileError, Location
from kern2hw.frontend import tree
from kern2hw.frontend.attributes import Attributes
from kern2hw.frontend.conversions import cast_explicitly, convert_implicitly, to_condition, to_rvalue
from kern2hw.frontend.expressions import ExpressionChecker, make_variable_reference
from kern2hw.frontend.gotos import convert_backward_gotos
from kern2hw.frontend.loop_pragmas import apply_to_loop, parse_fusion_depth
from kern2hw.frontend.parser import LOOP_PRAGMAS, Annotation
from kern2hw.frontend.pragmas import apply_pragma
from kern2hw.frontend.scope import make_redefinition_error
from kern2hw.frontend.tree import Block, Expr, Jump, Label, LabelStatement, Node
from kern2hw.frontend.types import UNQUALIFIED, VOID, IntType, promote_integer
from kern2hw.options import Options


@dataclass
class _FunctionState:
    """The labels and jump targets of the function being checked."""

    function: tree.Function
    labels: dict[str, Label] = field(default_factory=dict)
    defined_labels: dict[Label, Location] = field(default_factory=dict)
    gotos: list[Jump] = field(default_factory=list)
    backward_gotos: list[Jump] = field(default_factory=list)
    break_targets: list[Label] = field(default_factory=list)
    continue_targets: list[Label] = field(default_factory=list)
    switches: list[tree.Switch] = field(default_factory=list)


class StatementChecker(ExpressionChecker):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._state: _FunctionState | None = None
        self._pending_pragmas: list[Annotation] = []  # apply to the next loop
        self._fusion_depth = 0  # the levels of loops to which an enclosing `loop_fuse` still applies

    @abstractmethod
    def check_declaration(self, node: Any) -> list[Node]:
        """Add the declaration `node` to the scope, and return the statements that initialize it."""

    def check_function_body(self, function: tree.Function, node: c_ast.Compound) -> Block:
        state = self._state = _FunctionState(function)
        self.function_name = function.name
        with self.enter_scope():
            for parameter in function.parameters:
                if parameter.name:
                    self.define_symbol(parameter.name, parameter)
            block = self._check_block(node.block_items or [])
        for jump in state.gotos:
            if jump.label not in state.defined_labels:
                raise CompileError(f"label '{jump.label.name}' is not defined", jump.loc)
        self._state, self.function_name = None, ""
        return block

    def check_pragma(self, pragma: Annotation) -> None:
        if pragma.name in LOOP_PRAGMAS:
            self._pending_pragmas.append(pragma)
        else:
            apply_pragma(self, pragma)

    def drop_loop_pragmas(self) -> None:
        for pragma in self._pending_pragmas:
            self.add_warning(f"pragma '{pragma.name}' is ignored, because no loop follows it", pragma.coord)
        self._pending_pragmas = []

    def check_statement_expression(self, node: c_ast.Compound) -> Expr:
        if not self._state:
            raise CompileError("a statement expression is not allowed outside a function", node.coord)
        with self.enter_scope():
            block = self._check_block(node.block_items or [])
        last = block.statements[-1] if block.statements else None
        value = to_rvalue(last) if isinstance(last, Expr) else tree.Literal(VOID, node.coord, ())
        result = make_variable_reference(tree.Variable("", value.type, UNQUALIFIED, node.coord), node.coord)
        if value.type is not VOID:
            block.statements[-1] = tree.Declare(result.variable, [tree.InitializerItem(0, value)])
        return tree.Sequence(value.type, node.coord, block, result)

    def _check_block(self, nodes: list[Any]) -> Block:
        """Type-check `nodes` as the statements of the innermost scope."""
        assert self._state
        contract = self.fp_contract
        statements = [statement for node in nodes for statement in self._check_statement(node)]
        self.fp_contract = contract
        self.drop_loop_pragmas()
        convert_backward_gotos(statements, self._state.backward_gotos)
        variables = [symbol for symbol in self.symbols.maps[0].values() if isinstance(symbol, tree.Variable)]
        return Block(statements, tuple(variables))

    def _check_scoped(self, node: Any) -> Block:
        if node is None:
            return Block([])
        with self.enter_scope():
            return self._check_block(node.block_items or [] if isinstance(node, c_ast.Compound) else [node])

    @contextmanager
    def _set_fusion_depth(self, depth: int) -> Iterator[None]:
        outer_depth, self._fusion_depth = self._fusion_depth, depth
        try:
            yield
        finally:
            self._fusion_depth = outer_depth

    def _check_statement(self, node: Any) -> list[Node]:
        state = self._state
        assert state
        loc = self.loc = node.coord or self.loc
        is_statement = not isinstance(node, c_ast.Pragma)
        if is_statement and (fusions := [p for p in self._pending_pragmas if p.name == "loop_fuse"]):
            self._pending_pragmas = [p for p in self._pending_pragmas if p.name != "loop_fuse"]
            with self._set_fusion_depth(max(parse_fusion_depth(self, pragma) for pragma in fusions)):
                return self._check_statement(node)
        match node:
            case c_ast.Pragma():
                self.check_pragma(node.string)
                return []
            case c_ast.AttributedStatement():
                attributes = Attributes(self, node.attributes)
                self._pending_pragmas += filter(
                    None, map(attributes.pop_annotation, ("opencl_unroll_hint", "nounroll"))
                )
                attributes.check_unused()
                return self._check_statement(node.stmt)
            case c_ast.For() | c_ast.While() | c_ast.DoWhile():
                return [self._check_loop(node, state)]
            case c_ast.Label():
                label = state.labels.setdefault(node.name, Label(node.name))
                if label in state.defined_labels:
                    raise make_redefinition_error(node.name, loc, state.defined_labels[label])
                state.defined_labels[label] = loc
                return [LabelStatement(label), *self._check_statement(node.stmt)]
        self.drop_loop_pragmas()
        match node:
            case c_ast.Decl() | c_ast.Typedef() | c_ast.StaticAssert():
                return self.check_declaration(node)
            case c_ast.DeclList():
                return [statement for part in node.decls for statement in self._check_statement(part)]
            case c_ast.Compound():
                return [self._check_scoped(node)]
            case c_ast.If():
                condition = to_condition(self.check_rvalue(node.cond))
                return [tree.If(condition, self._check_scoped(node.iftrue), self._check_scoped(node.iffalse))]
            case c_ast.Switch():
                return [self._check_switch(node, state)]
            case c_ast.Case() | c_ast.Default():
                definition = LabelStatement(self._check_case(node, state))
                return [
                    definition,
                    *(statement for part in node.stmts for statement in self._check_statement(part)),
                ]
            case c_ast.Break() | c_ast.Continue():
                targets = state.break_targets if isinstance(node, c_ast.Break) else state.continue_targets
                if not targets:
                    raise CompileError(f"'{type(node).__name__.lower()}' is not inside a loop", loc)
                return [Jump(targets[-1], loc)]
            case c_ast.Goto():
                jump = Jump(state.labels.setdefault(node.name, Label(node.name)), loc)
                state.gotos.append(jump)
                if jump.label in state.defined_labels:
                    state.backward_gotos.append(jump)
                return [jump]
            case c_ast.Return():
                return [*self._check_return(node, state.function), Jump(state.function.end, loc)]
            case c_ast.EmptyStatement() | c_ast.AttributeDeclaration():
                return []
        return [self.check_expression(node)]

    def _check_return(self, node: c_ast.Return, function: tree.Function) -> list[Node]:
        value = self.check_rvalue(node.expr) if node.expr else None
        ctype = function.result.type
        if ctype is VOID:
            if value and value.type is not VOID:
                raise CompileError(f"'{function.name}' returns void, so it cannot return a value", value.loc)
            return [value] if value else []
        if not value:
            raise CompileError(f"'{function.name}' must return '{ctype}'", node.coord)
        return [
            tree.Assign(
                ctype,
                node.coord,
                make_variable_reference(function.result, node.coord),
                convert_implicitly(value, ctype),
            )
        ]

    def _check_loop(self, node: Any, state: _FunctionState) -> Node:
        pragmas, self._pending_pragmas = self._pending_pragmas, []
        loop = tree.Loop(
            node.coord, Block([]), Label(), Label(), test_first=not isinstance(node, c_ast.DoWhile)
        )
        if self._fusion_depth > 0:
            loop.info = replace(loop.info, fuses=True)
        for pragma in pragmas:
            apply_to_loop(self, pragma, loop)
        with self.enter_scope(), self._set_fusion_depth(self._fusion_depth - 1):
            block = self._check_block([node.init] if getattr(node, "init", None) else [])
            if node.cond:
                loop.test = to_condition(self.check_rvalue(node.cond))
            if getattr(node, "next", None):
                loop.step = cast_explicitly(self.check_rvalue(node.next), VOID, node.coord)
            state.break_targets.append(loop.end)
            state.continue_targets.append(loop.continue_label)
            loop.body = self._check_scoped(node.stmt)
            state.break_targets.pop()
            state.continue_targets.pop()
        block.statements.append(loop)
        return block

    def _check_switch(self, node: c_ast.Switch, state: _FunctionState) -> Node:
        value = self.check_rvalue(node.cond)
        if not isinstance(value.type, IntType):
            raise CompileError(f"a switch needs an integer, not '{value.type}'", value.loc)
        end = Label()
        switch = tree.Switch(convert_implicitly(value, promote_integer(value.type)), Block([]), {}, end, end)
        state.switches.append(switch)
        state.break_targets.append(end)
        switch.body = self._check_scoped(node.stmt)
        state.break_targets.pop()
        return state.switches.pop()

    def _check_case(self, node: Any, state: _FunctionState) -> Label:
        if not state.switches:
            raise CompileError(f"'{type(node).__name__.lower()}' is not inside a switch", node.coord)
        switch, label = state.switches[-1], Label()
        if isinstance(node, c_ast.Default):
            previous = None if switch.default is switch.end else switch.default
            switch.default, name = label, "default"
        else:
            value = self.evaluate_integer(node.expr, "a case")
            bits = value % (1 << switch.value.type.parts[0].width)
            previous, name = switch.cases.get(bits), f"case {value}"
            switch.cases[bits] = label
        if previous:
            raise make_redefinition_error(name, node.coord, state.defined_labels[previous])
        state.defined_labels[label] = node.coord
        return label
