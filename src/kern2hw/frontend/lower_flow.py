"""Lowers statements to predicated IR. Every jump is a pending edge until its label is reached."""

from collections.abc import Hashable
from dataclasses import replace

from kern2hw.frontend import tree
from kern2hw.frontend.lower_values import FunctionLoader, ValueLowering
from kern2hw.frontend.paths import Path, PathCondition, merge_paths
from kern2hw.frontend.tree import Label, Variable
from kern2hw.frontend.values import Value
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.program import KernelAttributes

type Edge = tuple[Label, Path]


class Lowering(ValueLowering):
    """`ivdeps` lists each loop's pragmas with their `object` operands, for later points-to analysis."""

    def __init__(
        self,
        builder: Builder,
        attributes: KernelAttributes,
        load_function: FunctionLoader,
        compute_id: tuple[int, ...] = (),
    ) -> None:
        super().__init__(builder, attributes, load_function, compute_id)
        self.ivdeps: list[tuple[Loop, tree.Ivdep, list[Op]]] = []
        self._loop_summaries: dict[tree.Loop, tuple[set[Label], list[Variable]]] = {}
        self._pending_edges: list[Edge] = []

    def inline_call(self, function: tree.Function, arguments: list[Value]) -> Value:
        assert function.body
        caller, private_objects, edges = self.path, self.private_objects, self._pending_edges
        self.path, self.private_objects, self._pending_edges = Path(caller.guard, {}), {}, []
        for parameter, argument in zip(function.parameters, arguments, strict=True):
            self.bind_parameter(parameter, argument)
        self.lower_statement(function.body)
        self._merge_at_label(function.end)
        result = self.lower_expression(tree.Name(function.result.type, function.loc, function.result))
        caller.guard = self.path.guard if self.path.is_unreachable else caller.guard
        self.path, self.private_objects, self._pending_edges = caller, private_objects, edges
        return result

    def lower_statement(self, node: tree.Node) -> None:
        match node:
            case tree.Block():
                for statement in node.statements:
                    self.lower_statement(statement)
                for variable in node.variables:
                    self.path.variables.pop(variable, None)
            case tree.LabelStatement():
                self._merge_at_label(node.label)
            case tree.If():
                self._lower_if(node)
            case tree.Switch():
                self._lower_switch(node)
            case tree.Loop():
                self._lower_loop(node)
            case _ if self.path.is_unreachable:
                pass
            case tree.Jump():
                self.builder.loc = node.loc
                self._emit_jump(node.label, self.builder.true)
            case tree.Declare():
                self.lower_declaration(node.variable, node.items)
            case tree.LValue() if not (node.qualifiers.volatile and node.type.in_registers):
                for child in node.iter_children():  # nothing is read, but an index may have effects
                    self.lower_statement(child)
            case tree.Expr():
                self.lower_expression(node)

    def _emit_jump(self, label: Label, condition: Op) -> None:
        taken, self.path = self.path.split_on(self.builder, condition)
        if not taken.is_unreachable:
            self._pending_edges.append((label, taken))

    def _pop_edges(self, label: Label | None) -> list[Path]:
        incoming = [path for target, path in self._pending_edges if target is label]
        if incoming:
            self._pending_edges = [edge for edge in self._pending_edges if edge[0] is not label]
        return incoming

    def _merge_at_label(self, label: Label) -> None:
        self.path = merge_paths(self.builder, [*self._pop_edges(label), self.path])

    def _lower_condition(self, expr: tree.Expr | None) -> Op:
        return (
            self.builder.true if expr is None or self.path.is_unreachable else self.lower_expression(expr)[0]
        )

    def _restore_guard(self, guard: PathCondition, edges: list[Edge]) -> None:
        """Restore the statement's entry `guard` if no jump entered or left the statement."""
        if self._pending_edges == edges and not self.path.is_unreachable:
            self.path.guard = guard

    def _lower_if(self, node: tree.If) -> None:
        condition = self._lower_condition(node.condition)
        guard, edges, end_paths = self.path.guard, list(self._pending_edges), []
        for path, block in zip(
            self.path.split_on(self.builder, condition), (node.then, node.otherwise), strict=True
        ):
            self.path = path
            self.lower_statement(block)
            end_paths.append(self.path)
        self.builder.loc = node.condition.loc
        self.path = merge_paths(self.builder, end_paths)
        if not any(end.is_unreachable for end in end_paths):
            self._restore_guard(guard, edges)

    def _lower_switch(self, node: tree.Switch) -> None:
        b = self.builder
        value = None if self.path.is_unreachable else self.lower_expression(node.value)[0]
        guard, edges = self.path.guard, list(self._pending_edges)
        if value:
            matches = {label: b.binary(Opcode.EQ, value, case) for case, label in node.cases.items()}
            matches[node.default] = b.invert(b.any_of(*matches.values()))
            self._pending_edges += [(label, self.path.fork_if(b, match)) for label, match in matches.items()]
            self.path = self.path.fork_if(b, b.false)
        self.lower_statement(node.body)
        self._merge_at_label(node.end)
        self._restore_guard(guard, edges)

    def _lower_loop(self, node: tree.Loop) -> None:
        """Rotates the loop: the test runs before entering and after each step, unless it has effects."""
        b = self.builder
        labels, carried = self._summarize_loop(node)
        # A jump into the body enters at the header with a flag set, which is carried like a variable.
        entries = list(dict.fromkeys(label for label, _ in self._pending_edges if label in labels))
        entries += [node.restart_label] if node.restart_label and node.restart_label not in entries else []
        tests_in_header = node.test_first and node.test is not None and not _is_repeatable(node.test)
        self._emit_jump(
            node.end,
            b.invert(self._lower_condition(node.test if node.test_first and not tests_in_header else None)),
        )
        entry_path = self._merge_loop_entries(entries)
        if not entry_path.is_unreachable:
            outer_edges, self._pending_edges = self._pending_edges, []
            exits = self._emit_loop(node, entry_path, entries, carried, tests_in_header)
            self._pending_edges = exits + outer_edges
        self.path = entry_path.fork_if(b, b.false)
        b.loc = node.loc
        self._merge_at_label(node.end)

    def _summarize_loop(self, loop: tree.Loop) -> tuple[set[Label], list[Variable]]:
        """Return the labels in `loop`, and the register variables that it carries across iterations."""
        if loop not in self._loop_summaries:
            labels, local, changed = set[Label](), set[Variable](), list[Variable | None]()
            pending = list(loop.iter_children())
            while pending:
                match node := pending.pop():
                    case tree.Loop():
                        inner_labels, inner_carried = self._summarize_loop(node)
                        labels |= inner_labels
                        changed += reversed(inner_carried)
                        continue
                    case tree.LabelStatement():
                        labels.add(node.label)
                    case tree.Block():
                        local.update(node.variables)
                    case tree.Assign():
                        changed.append(node.target.root)
                    case tree.Declare():
                        changed.append(node.variable)
                pending += node.iter_children()
            carried = [v for v in dict.fromkeys(reversed(changed)) if v and v.in_registers and v not in local]
            self._loop_summaries[loop] = labels, carried
        return self._loop_summaries[loop]

    def _merge_loop_entries(self, entries: list[Label]) -> Path:
        """Merge the current path with the pending edges to `entries`, setting one flag per entry label."""
        b = self.builder
        incoming: list[tuple[Label | None, Path]] = [
            (label, path) for label in entries for path in self._pop_edges(label)
        ]
        incoming.append((None, self.path))
        for target, path in incoming:
            path.variables.update((label, (b.const(label is target, 1),)) for label in entries)
        return merge_paths(b, [path for _, path in incoming])

    def _emit_loop(
        self,
        node: tree.Loop,
        entry_path: Path,
        entries: list[Label],
        assigned: list[Variable],
        tests_in_header: bool,
    ) -> list[Edge]:
        """Emits the loop, and returns the edges that leave it."""
        b = self.builder
        self.path = entry_path
        arrays = [[self.lower_expression(array)[0] for array in ivdep.arrays] for ivdep in node.ivdeps]
        b.loc = node.loc
        loop = b.open_loop(entry_path.guard.predicate, replace(node.info, id=self.get_loop_id(node)))
        self.ivdeps += [(loop, *pair) for pair in zip(node.ivdeps, arrays, strict=True)]
        self.path = Path(PathCondition(b.true), dict(entry_path.variables))
        for variable in assigned:
            self.write_variable(variable, tuple(b.phi(loop, init) for init in self.read_variable(variable)))
        for label in entries:
            self.path.variables[label] = (b.phi(loop, entry_path.variables[label][0]),)
        carried: list[Hashable] = [*assigned, *entries]
        phis = {key: self.path.variables[key] for key in carried}

        for label in entries:
            self._emit_jump(label, phis[label][0])
        if tests_in_header:
            self._emit_jump(node.end, b.invert(self._lower_condition(node.test)))
        self.lower_statement(node.body)
        self._merge_at_label(node.continue_label)
        if node.step:
            self.lower_statement(node.step)
        if not tests_in_header:
            self._emit_jump(node.end, b.invert(self._lower_condition(node.test)))
        b.loc = node.loc
        latch_path = self._merge_loop_entries(entries)
        next_values = [
            op
            for key in carried
            for op in (phis if latch_path.is_unreachable else latch_path.variables).get(key, phis[key])
        ]
        return self._close_loop(loop, next_values, latch_path.guard.predicate, entry_path, assigned)

    def _close_loop(
        self,
        loop: Loop,
        next_values: list[Op],
        continue_condition: Op,
        entry_path: Path,
        assigned: list[Variable],
    ) -> list[Edge]:
        b = self.builder
        exits = {
            label: merge_paths(b, self._pop_edges(label))
            for label in dict.fromkeys(label for label, _ in self._pending_edges)
        }
        # The last exit needs no flag: it is taken when no other is.
        flags = [path.guard.predicate for path in exits.values()][:-1]
        changed = [
            op for path in exits.values() for variable in assigned for op in path.variables.get(variable, ())
        ]
        outputs = list(dict.fromkeys([*flags, *changed]))
        carried = zip(loop.phis, loop.inits, next_values, strict=True)
        invariant = {phi: init for phi, init, next_value in carried if next_value in (phi, init)}
        loop_results = b.close_loop(
            loop, next_values, continue_condition, [invariant.get(op, op) for op in outputs]
        )
        results = dict(zip(outputs, loop_results, strict=True))
        edges, self.path = [], entry_path
        for (label, exit_path), flag in zip(exits.items(), [*map(results.get, flags), None], strict=False):
            self.path, rest = self.path.split_on(b, flag or b.true)
            for variable in assigned:
                if variable in exit_path.variables:
                    self.write_variable(variable, tuple(results[op] for op in exit_path.variables[variable]))
            edges.append((label, self.path))
            self.path = rest
        return edges


def _is_repeatable(test: tree.Expr) -> bool:
    return not any(
        isinstance(node, tree.Call | tree.Jump | tree.Loop)
        or (isinstance(node, tree.Effect) and not node.repeatable)
        for node in tree.walk_nodes(test)
    )
