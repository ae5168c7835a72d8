"""Expression graphs: pure operations and loads over variables, with no order and no loops."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from kern2hw.analysis.polynomial import Polynomial, Symbol
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import LEAVES, Opcode
from kern2hw.ir.ops import PREDICATE_INDEX, Attribute, Op

INDEX_BITS = 32


def make_variable(width: int, name: str = "") -> Op:
    variable = Op(Opcode.PARAMETER, (), width)
    variable.name = name
    return variable


def walk_expressions(roots: Iterable[Op], boundary: Container[Op] = ()) -> Iterator[Op]:
    """Yield each node that `roots` depend on once, after its operands. Nodes in `boundary` are skipped."""
    visited: set[Op] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        op, is_expanded = stack.pop()
        if is_expanded:
            yield op
        elif op not in visited and op not in boundary:
            visited.add(op)
            stack.append((op, True))
            stack += [(operand, False) for operand in reversed(op.operands)]


def list_loads(roots: Iterable[Op], boundary: Container[Op] = ()) -> list[Op]:
    return [op for op in walk_expressions(roots, boundary) if op.opcode is Opcode.LOAD]


def emit_modular_polynomial(
    b: Builder, polynomial: Polynomial, emit_symbol: Callable[[Symbol], Op], width: int = INDEX_BITS
) -> Op:
    """Emit `polynomial` modulo 2**width."""
    total = b.const(0, width)
    for monomial, coefficient in polynomial.terms.items():
        factors = [b.resize(emit_symbol(symbol), width, signed=symbol.low < 0) for symbol in monomial]
        term = b.emit_tree(Opcode.MUL, [*factors, b.const(abs(coefficient), width)])
        total = b.binary(Opcode.ADD if coefficient > 0 else Opcode.SUB, total, term)
    return total


class ExpressionBuilder(Builder):
    """Builds the graph of one nest. `inputs` maps a variable to the value that it has outside the nest."""

    def __init__(self) -> None:
        super().__init__(fold_floats=False)
        self.inputs: dict[Op, Op] = {}
        self._variables: dict[Op, frozenset[Op]] = {}

    def emit_effect(
        self, kind: Opcode, args: Sequence[Op], width: int = 0, attribute: Attribute = None
    ) -> Op:
        assert kind is Opcode.LOAD, kind
        return self.emit_unsimplified(kind, tuple(args), width, attribute)

    def find_variables(self, root: Op) -> frozenset[Op]:
        """Return the variables that `root` depends on, without the inputs. An invariant has none."""
        for op in walk_expressions([root], self._variables):
            is_variable = op.opcode is Opcode.PARAMETER and op not in self.inputs
            self._variables[op] = frozenset([op] * is_variable).union(
                *map(self._variables.__getitem__, op.operands)
            )
        return self._variables[root]


class Substitution:
    """Copies expressions to `b` on demand. `values` holds replacements; other variables stay as they are.

    `predicate` is ANDed into that of each load.
    """

    def __init__(self, b: Builder, values: Mapping[Op, Op], predicate: Op | None = None) -> None:
        self.b, self.values, self.predicate = b, dict(values), predicate or b.true

    def __getitem__(self, root: Op) -> Op:
        b, values, location = self.b, self.values, self.b.loc
        for op in walk_expressions([root], values):
            args = [values[operand] for operand in op.operands]
            b.loc = op.location if op.location.line else location
            if op.opcode in LEAVES:
                values[op] = b.get_leaf(op.opcode, op.width, op.attribute)
            elif op.opcode is Opcode.PARAMETER:
                values[op] = op
            elif op.opcode is Opcode.LOAD:
                args[PREDICATE_INDEX] = b.all_of(self.predicate, args[PREDICATE_INDEX])
                values[op] = b.emit_effect(op.opcode, args, op.width, op.attribute)
            else:
                values[op] = b.emit_pure(op.opcode, args, op.width, op.attribute)
        b.loc = location
        return values[root]
