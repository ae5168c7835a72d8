"""Merges a nest with short data-dependent inner loops into one loop, which steps through a state machine.

A state is a group of independent loads. Each iteration makes the loads of one state, and then runs the code
up to the next state that is needed. So an inner loop or a conditional load costs nothing if it is skipped,
and no pipeline drains.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.predicates import list_conjuncts
from kern2hw.analysis.range_analysis import get_phi_facts, infer_phi_ranges
from kern2hw.analysis.trip_count import estimate_trip_count
from kern2hw.ir.attributes import Access, MemoryObject
from kern2hw.ir.opcodes import EFFECTS, MEMORY, Opcode
from kern2hw.ir.ops import Loop, Op, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import Context
from kern2hw.passes.scalar.flatten import may_flatten
from kern2hw.passes.scalar.select_flattening import emit_one_hot_mux
from kern2hw.passes.scalar.simplify import Pass

_MAX_OPERATIONS, _MAX_STATES = 400, 12  # code is copied for each state from which it can be reached
_SUPPORTED_EFFECTS = frozenset({Opcode.LOAD, Opcode.STORE, Opcode.FAULT, Opcode.LOOP})
_REGISTERED = frozenset({Opcode.PHI, Opcode.LOAD, Opcode.RESULT})  # other values are computed from these


@dataclass(eq=False)
class State:
    """Loads that are made before operation `index` of `loop`. The state at index 0 is never skipped."""

    loop: Loop
    index: int
    guards: dict[Op, list[Op]] = field(default_factory=dict)  # for each load, what is known of its predicate
    copies: dict[Op, Op] = field(default_factory=dict)  # later loads, each with one here that has its result


def list_states(loop: Loop) -> Iterator[State]:
    """Yield the states of `loop` and its inner loops. A load joins the last state if it can move there."""
    state: State | None = (head := State(loop, 0))
    available: dict[tuple[MemoryObject, Op, int], Op] = {}  # the loads of `head` that are not overwritten
    start, dependents, written = 0, set[Op](), set[MemoryObject]()
    for index, op in enumerate(loop.body):
        if op.opcode is Opcode.LOAD and (earlier := available.get((op.target, op.byte_offset, op.width))):
            head.copies[op] = earlier
            dependents.update([op] if state is head else [])
            continue
        if op.opcode is Opcode.LOAD:
            if not state or op.byte_offset in dependents or any(may_alias(op.target, x) for x in written):
                yield from [state] if state else []
                state, dependents, written = State(loop, start), set(), set()
            conditions = (c for c in list_conjuncts(op.predicate) if c.opcode is not Opcode.AND)
            state.guards[op] = [condition for condition in conditions if condition not in dependents]
            available |= {(op.target, op.byte_offset, op.width): op} if state is head else {}
        elif isinstance(op, Loop):
            yield from [*([state] if state else []), *list_states(op)]
            state = None
        elif op.opcode is Opcode.STORE:
            written.add(op.target)
        for store in (inner for inner in walk_ops([op]) if inner.opcode is Opcode.STORE):
            available = {key: load for key, load in available.items() if not may_alias(key[0], store.target)}
        if op.opcode is Opcode.LOAD or not dependents.isdisjoint(op.operands):
            dependents.add(op)
        if op.opcode in EFFECTS and op.opcode is not Opcode.FAULT:
            start = index + 1
    yield from [state] if state else []


def may_form_state_machine(loop: Loop) -> bool:
    ops = list(walk_ops(loop.body))
    return (
        len(ops) <= _MAX_OPERATIONS
        and all(op.opcode in _SUPPORTED_EFFECTS for op in ops if op.opcode in EFFECTS)
        and not any(op.access.volatile for op in ops if op.opcode in MEMORY)
        and may_flatten(loop)
        and len(list(list_states(loop))) <= _MAX_STATES
    )


class _Port(NamedTuple):
    """The nth load or store of an object in every state, since one state runs at a time."""

    number: int
    target: MemoryObject
    attributes: Access
    width: int


class _Store(NamedTuple):
    original: Op
    condition: Op
    operands: list[Op]  # those after the predicate


def _allocate_port(access: Op, counts: Counter[MemoryObject | None]) -> _Port:
    """Buffers that may alias are counted together, so that the port numbers order their stores."""
    key = access.target if access.target.restrict or not access.target.is_buffer else None
    counts[key] += 1
    attributes = replace(access.access, origins=None)
    return _Port(counts[key], access.target, attributes, get_access_bytes(access) * 8)


class _Path:
    """The values in an iteration that starts in one state. `condition` holds if it gets to this point."""

    def __init__(self, machine: _StateMachine, state: State, condition: Op) -> None:
        self.machine, self.state, self.condition = machine, state, condition
        self.store_counts: Counter[MemoryObject | None] = Counter()
        self.restart_count = 0  # of loop iterations; a register takes the value from the latest
        self.values: dict[Op, Op] = {}
        self.loaded: dict[tuple[MemoryObject, Op, int], Op] = {}  # by object, offset and width
        loop = state.loop
        while loop is not machine.outer:
            self.values[loop.predicate] = machine.b.true
            loop = machine.positions[loop][0]

    def __getitem__(self, old: Op) -> Op:
        machine = self.machine
        if old in self.values:
            return self.values[old]
        if old not in machine.nest_values:
            return machine.rewriter[old]
        if old in machine.copies:
            return self[machine.copies[old]]
        if old.opcode in _REGISTERED:
            return machine.get_register(old)
        operands = [self[operand] for operand in old.operands]
        machine.b.loc = old.location if old.location.line else machine.b.loc
        self.values[old] = machine.b.emit_pure(old.opcode, operands, old.width, old.attribute)
        return self.values[old]

    def get_load_key(self, load: Op) -> tuple[MemoryObject, Op, int]:
        return load.target, self[load.byte_offset], load.width

    def assign_register(self, register: Op, value: Op) -> None:
        self.machine.assignments[register][self.restart_count, value].append(self.condition)

    def define_value(self, old: Op, value: Op) -> None:
        self.assign_register(self.machine.get_register(old), value)
        self.values[old] = value

    def split_off(self, condition: Op) -> _Path:
        """Return the branch on which `condition` holds. This path continues as the other one."""
        b, branch = self.machine.b, copy(self)
        branch.condition, branch.values = b.all_of(self.condition, condition), dict(self.values)
        branch.store_counts = self.store_counts.copy()
        self.condition = b.all_of(self.condition, b.invert(condition))
        return branch

    def end_at(self, state: State) -> None:
        machine = self.machine
        for load in state.guards:
            self.assign_register(machine.addresses[machine.load_ports[load]], self[load.byte_offset])
        machine.entries[state].append(self.condition)

    def reuse_loads(self, state: State) -> bool:
        """Define the results of `state`, if this iteration has made all its loads. Return whether it has."""
        keys = {load: self.get_load_key(load) for load in state.guards}
        if is_loaded := all(key in self.loaded for key in keys.values()):
            for load, key in keys.items():
                self.define_value(load, self.loaded[key])
        return is_loaded


class _StateMachine:
    """Emits the loop for the nest `outer`. A register may be assigned early, wherever its value is dead."""

    def __init__(self, rewriter: Pass, outer: Loop) -> None:
        self.rewriter, self.b, self.outer = rewriter, rewriter.builder, outer
        self.loops = [op for op in walk_ops([outer]) if isinstance(op, Loop)]
        self.nest_values = {op for loop in self.loops for op in (*loop.phis, *loop.body)}
        self.positions = {op: (loop, k) for loop in self.loops for k, op in enumerate(loop.body)}
        self.states = {(state.loop, state.index): state for state in list_states(outer)}
        self.registers: dict[Op, Op] = {}  # by old value; that of a loop counts its remaining iterations
        self.assignments: dict[Op, dict[tuple[int, Op], list[Op]]] = defaultdict(lambda: defaultdict(list))
        self.entries: dict[State, list[Op]] = defaultdict(list)
        self.is_active: dict[State, Op] = {}
        self.faults: dict[Op, list[Op]] = defaultdict(list)
        self.copies = {k: v for state in self.states.values() for k, v in state.copies.items()}
        self.load_ports: dict[Op, _Port] = {}
        self.addresses: dict[_Port, Op] = {}
        self.stores: dict[_Port, list[_Store]] = defaultdict(list)
        self.exits: list[tuple[Op, Op, list[Op]]] = []  # (ends an outer iteration, and the nest, outputs)

    def get_register(self, old: Op, init: Op | None = None) -> Op:
        if old not in self.registers:
            width = old.trip_count.width if isinstance(old, Loop) and old.trip_count else old.width
            facts = get_phi_facts(old) if old.opcode is Opcode.PHI else None
            start = facts.range.high >> facts.range.zeros << facts.range.zeros if facts else 0
            register = self.registers[old] = self.b.phi(self.flat, init or self.b.const(start, width))
            register.name = old.name
            if facts and facts.range.high - facts.range.low < (1 << width) - 1:
                register.attribute = replace(facts, is_predefined=True)
        return self.registers[old]

    def _add_address_registers(self, first_offsets: dict[Op, Op]) -> None:
        """Give each load a port. Its address is computed on the way to the state, and held in a register."""
        for state in self.states.values():
            counts: Counter[MemoryObject | None] = Counter()
            self.load_ports |= {load: _allocate_port(load, counts) for load in state.guards}
        for load, port in self.load_ports.items():
            if port not in self.addresses:
                self.addresses[port] = self.b.phi(self.flat, first_offsets.get(load) or self.b.const(0, 64))

    def _emit_loads(self, paths: Iterable[_Path]) -> None:
        """Make each state's loads whatever their predicates, so that later states can reuse the results."""
        b, users = self.b, defaultdict[_Port, list[tuple[_Path, Op]]](list)
        for path in paths:
            for load in path.state.guards:
                users[self.load_ports[load]].append((path, load))
        for port, sites in users.items():
            b.loc, predicate = sites[0][1].location, b.any_of(*(path.condition for path, _ in sites))
            operands = [predicate, b.get_pointer(port.target).object, self.addresses[port], b.false]
            result = b.emit_effect(Opcode.LOAD, operands, port.width, port.attributes)
            for path, load in sites:
                path.define_value(load, path.loaded.setdefault(path.get_load_key(load), result))

    def _emit_stores(self) -> None:
        b = self.b
        for port, stores in sorted(self.stores.items(), key=lambda item: item[0].number):
            b.loc, conditions = stores[0].original.location, [store.condition for store in stores]
            columns = zip(*(store.operands for store in stores), strict=True)
            operands = [emit_one_hot_mux(b, conditions, values, keeps_range=True) for values in columns]
            b.emit_effect(Opcode.STORE, [b.any_of(*conditions), *operands], attribute=port.attributes)

    def _pass_state(self, path: _Path, state: State) -> None:
        b = self.b
        if not path.reuse_loads(state):
            guards = (b.all_of(*(path[c] for c in conditions)) for conditions in state.guards.values())
            path.split_off(b.any_of(*guards)).end_at(state)
            path.values |= {load.predicate: b.false for load in state.guards}

    def _start_iteration(self, path: _Path, loop: Loop, condition: Op, phi_values: Sequence[Op]) -> None:
        """Branch to the start of `loop`. Its first loads often repeat those of its exit test."""
        for phi, value in zip(loop.phis, phi_values, strict=True):
            path.assign_register(self.get_register(phi), value)
        branch, state, body = path.split_off(condition), self.states[loop, 0], set(loop.body)
        branch.values = {old: new for old, new in branch.values.items() if old not in body}
        branch.values |= zip(loop.phis, phi_values, strict=True)
        branch.restart_count += 1
        if loop is not self.outer and state.guards and not path.restart_count and branch.reuse_loads(state):
            self._follow_path(branch, loop, 0)
        else:
            branch.end_at(state)

    def _pass_operation(self, path: _Path, op: Op) -> None:
        b = self.b
        if op.opcode not in (Opcode.LOOP, Opcode.FAULT, Opcode.STORE):
            return
        if (condition := b.all_of(path.condition, path[op.predicate])) is b.false:
            return
        if isinstance(op, Loop):
            if op.trip_count:
                path.define_value(op, path[op.trip_count])
            self._start_iteration(path, op, path[op.predicate], [path[init] for init in op.inits])
            path.values[op.predicate] = b.false
        elif op.opcode is Opcode.FAULT:
            self.faults[op].append(condition)
        else:
            store = _Store(op, condition, [path[operand] for operand in op.operands[1:]])
            self.stores[_allocate_port(op, path.store_counts)].append(store)
            path.loaded = {key: v for key, v in path.loaded.items() if not may_alias(key[0], op.target)}

    def _end_iteration(self, path: _Path, loop: Loop) -> None:
        b, next_values = self.b, [path[value] for value in loop.next_values]
        if loop.trip_count:
            remaining = path.values.get(loop) or self.get_register(loop)
            path.define_value(loop, b.binary(Opcode.SUB, remaining, 1))
            repeats = b.invert(b.binary(Opcode.EQ, remaining, 1))
        else:
            repeats = path[loop.continue_condition]
        outputs = [path[value] for value in loop.outputs]
        if loop is self.outer:
            self.exits.append((path.condition, b.all_of(path.condition, b.invert(repeats)), outputs))
            self._start_iteration(path, loop, b.true, next_values)
            return
        for op in self.positions[loop][0].body:
            if op.opcode is Opcode.RESULT and op.source_loop is loop:
                path.define_value(op, outputs[op.output_index])
        self._start_iteration(path, loop, repeats, next_values)

    def _follow_path(self, path: _Path, loop: Loop, index: int) -> None:
        """Run the code from operation `index` of `loop`, until every branch has reached a state."""
        while path.condition is not self.b.false:
            if index < len(loop.body):
                self._pass_operation(path, loop.body[index])
            else:
                self._end_iteration(path, loop)
                if loop is self.outer:
                    break
                loop, index = self.positions[loop]
            index += 1
            if state := self.states.get((loop, index)):
                self._pass_state(path, state)

    def _emit_next_value(self, register: Op) -> Op:
        value = register
        for (_, assigned), conditions in sorted(self.assignments[register].items(), key=lambda x: x[0][0]):
            value = self.b.select(self.b.any_of(*conditions), assigned, value)
        return value

    def emit_loop(self, trip_estimate: int) -> Sequence[Op]:
        b, rewriter, outer = self.b, self.rewriter, self.outer
        info = replace(outer.info, ivdeps=(), trip_estimate=trip_estimate)
        entry = _Path(self, self.states[outer, 0], b.true)
        entry.values |= {phi: rewriter[init] for phi, init in zip(outer.phis, outer.inits, strict=True)}
        first_offsets = {load: entry[load.byte_offset] for load in entry.state.guards}
        self.flat = b.open_loop(rewriter.get_entry_predicate(outer), info)
        for old, init in zip([*outer.phis, outer], [*outer.inits, outer.trip_count], strict=True):
            if init:
                self.get_register(old, rewriter[init])
        for position, state in self.states.items():
            self.is_active[state] = b.phi(self.flat, b.const(position == (outer, 0), 1))
        self._add_address_registers(first_offsets)
        paths = {state: _Path(self, state, bit) for state, bit in self.is_active.items()}
        self._emit_loads(paths.values())
        for path in paths.values():
            self._follow_path(path, path.state.loop, path.state.index)
        for fault, conditions in self.faults.items():
            b.loc = fault.location
            b.emit_effect(Opcode.FAULT, [b.any_of(*conditions)], attribute=fault.attribute)
        self._emit_stores()
        b.loc = outer.location
        next_states = {bit: b.any_of(*self.entries[state]) for state, bit in self.is_active.items()}
        next_values = [next_states.get(phi) or self._emit_next_value(phi) for phi in self.flat.phis]
        outputs = [b.const(0, value.width) for value in outer.outputs]
        for condition, _, values in self.exits:
            outputs = [b.select(condition, *pair) for pair in zip(values, outputs, strict=True)]
        return b.close_loop(self.flat, next_values, b.invert(b.any_of(*(e[1] for e in self.exits))), outputs)


class _StateMachineFormation(Pass):
    def __init__(self, kernel: Kernel, nests: set[Loop]) -> None:
        super().__init__()
        self.nests, self.top_level = nests, set(kernel.body)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop not in self.nests or self.get_entry_predicate(loop) is self.builder.false:
            return super().rewrite_loop(loop)
        machine = _StateMachine(self, loop)
        trips = estimate_trip_count(loop, is_outermost=loop in self.top_level)
        return machine.emit_loop(trips * len(machine.loops))


def form_state_machines(kernel: Kernel, context: Context) -> Kernel:
    """Merge each nest in `config.state_machines` into one loop.

    for (i < n) { while (t[h]) h = g(h); t[h] = i; }   ->   do { if (t[h]) h = g(h); else t[h] = i++; } ...

    Before:
        kernel k(@a) checked
          loop count 9 {id=8}
            loop
              %x:8 = load @a[0]
              %y:8 = add %x, 1
              store @a[0], %y
              %more:1 = slice %x {0}
            end while %more
          end
    After:
        kernel k(@a) checked
          loop (%0:32 = 9, %1:1 = 1, %2:1 = 0, %3:64 = 0) {id=8, trip_estimate=18}
            %4:8 = load @a[%3] if %2
            %5:8 = add %4, 1
            %6:1 = slice %4 {0}
            %7:1 = and %2, %6
            %8:1 = not %6
            %9:1 = and %2, %8
            %10:32 = add %0, -1
            %11:1 = eq %0, 1
            %12:1 = and %9, %11
            store @a[0], %5 if %2
            %13:1 = or %1, %7
            %14:32 = select %9, %10, %0
            %15:64 = select %13, 0, %3
            %16:1 = not %12
          end next (%14, %9, %13, %15) while %16
    """
    loops = (op for op in walk_ops(kernel.body) if isinstance(op, Loop))
    loop_ids = context.config.state_machines
    if not (nests := {loop for loop in loops if loop.info.id in loop_ids and may_form_state_machine(loop)}):
        return kernel
    infer_phi_ranges(kernel.body)
    return _StateMachineFormation(kernel, nests).run(kernel)
