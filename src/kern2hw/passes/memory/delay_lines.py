"""Delay line inference: moves the untapped sections of shift registers into RAM."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kern2hw.ir.attributes import AddressForm
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op, get_all_operands, walk_ops
from kern2hw.ir.program import Kernel
from kern2hw.passes.circular_buffer import CircularBuffer
from kern2hw.passes.scalar.simplify import Pass

# Minimum (bits, words). Shorter chains stay in flip-flops, which cost no LUTs, unless those are scarce.
_MIN_SIZE, _MIN_SIZE_UNDER_PRESSURE = (2048, 16), (256, 4)
_REGISTER_PRESSURE_BITS = 8192  # carried by one loop
_MIN_FEEDBACK_LENGTH = 4

type Enable = tuple[Op, int] | None  # shift when the condition has this value; None shifts always


class _ShiftChain(NamedTuple):
    phis: list[Op]  # in shift order
    source: Op
    enable: Enable
    init: Op


def _find_shift_chains(loop: Loop) -> list[_ShiftChain]:
    inits = dict(zip(loop.phis, loop.inits, strict=True))
    shifts: dict[Op, tuple[Op, Enable]] = {}  # phi -> (input, shift enable)
    for phi, next_value in zip(loop.phis, loop.next_values, strict=True):
        shifts[phi] = (next_value, None)
        if next_value.opcode is Opcode.SELECT and phi in next_value.operands[1:]:
            condition, a, b = next_value.operands
            shifts[phi] = (a, (condition, 1)) if b is phi else (b, (condition, 0))
    uses = Counter(value for op in walk_ops(loop.body) for value in get_all_operands(op))
    uses.update([*loop.next_values, loop.continue_condition])
    next_value_of = dict(zip(loop.phis, loop.next_values, strict=True))
    successor = {}
    for phi, (source, enable) in shifts.items():
        is_compatible = source in shifts and (shifts[source][1], inits[source]) == (enable, inits[phi])
        if (
            is_compatible
            and uses[source] == (2 if enable else 1)
            and (not enable or uses[next_value_of[source]] == 1)
        ):
            successor[source] = phi
    chains = []
    min_bits, min_words = (
        _MIN_SIZE_UNDER_PRESSURE
        if sum(phi.width for phi in loop.phis) >= _REGISTER_PRESSURE_BITS
        else _MIN_SIZE
    )
    successors = set(successor.values())
    for head in (phi for phi in successor if phi not in successors):
        phis = [head]
        while phis[-1] in successor:
            phis.append(successor[phis[-1]])
        chain = _ShiftChain(phis, *shifts[head], inits[head])
        read_after = not set(loop.outputs).isdisjoint([*phis[:-1], *(next_value_of[phi] for phi in phis[1:])])
        is_long = len(phis) * head.width >= min_bits and len(phis) >= min_words and not read_after
        if is_long or (len(phis) >= _MIN_FEEDBACK_LENGTH and _has_multicycle_feedback(chain, loop)):
            chains.append(chain)
    return chains


def _has_multicycle_feedback(chain: _ShiftChain, loop: Loop) -> bool:
    """Return whether multicycle arithmetic feeds the output of `chain` to its input, as in partial sums."""
    multicycle_values, reached = set[Op](), {chain.phis[-1]}
    for op in loop.body:
        if not reached.isdisjoint(op.operands):
            reached.add(op)
            if (
                op.opcode.value[0] == "f"
                or op.opcode in (Opcode.CALL, Opcode.MUL)
                or not multicycle_values.isdisjoint(op.operands)
            ):
                multicycle_values.add(op)
    return chain.source in multicycle_values


class _DelayLineInference(Pass):
    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        b, chains = self.builder, _find_shift_chains(loop)
        if not chains:
            return super().rewrite_loop(loop)
        buffers = [
            CircularBuffer(
                b,
                f"{s.phis[0].name or 'shift register'} (delay line)",
                s.init.width,
                len(s.phis),
                loop.location,
                AddressForm.CHECKED_OFFSET,
            )
            for s in chains
        ]
        new = self.open_loop_copy(loop)
        outer_predicate, self.predicate = self.predicate, b.true
        next_values = self.copy_phis(loop, new)
        for chain, buffer in zip(chains, buffers, strict=True):
            new.info = buffer.add_ivdep(new.info)
            self.values[chain.phis[-1]] = buffer.read(new, self[chain.init])
        self.copy_body(loop.body)
        self.predicate = outer_predicate
        extra_next_values = []
        for chain, buffer in zip(chains, buffers, strict=True):
            shifts = b.binary(Opcode.EQ, self[chain.enable[0]], chain.enable[1]) if chain.enable else b.true
            extra_next_values += buffer.write(shifts, self[chain.source])
        return self.close_loop_copy(loop, new, next_values, extra_next_values)


def infer_delay_lines(kernel: Kernel) -> Kernel:
    """Replace shift chains by circular buffers. Their registers become dead unless read after the loop.

    y = r[999]; r[999] = r[998]; ...; r[0] = x;   ->   y = ring[k]; ring[k] = x; k = (k + 1) % 1000;

    Before:
        kernel k(@a) checked
          loop (%p:8 = 0, %q:8 = 0, %r:8 = 0, %s:8 = 0) count 9
            %t:8 = mul %s, 3
            %u:8 = add %t, 1
            store @a[0], %u
          end next (%u, %p, %q, %r)
    After:
        kernel k(@a) checked
          @p_delay_line = private {name='p (delay line)', size=4, hints=MemoryHints(storage='memory',
              private_copies=1)}
          declare {@p_delay_line}
          loop (%0:2 = 0, %1:1 = 0) count 9 {ivdeps=[Ivdep(objects=[@p_delay_line], safelen=4)]}
            %2:64 = concat %0, 0:62
            %3:8 = load @p_delay_line[%2] if %1
            %4:8 = select %1, %3, 0
            %t:8 = mul %4, 3
            %u:8 = add %t, 1
            store @a[0], %u
            store @p_delay_line[%2], %u
            %5:1 = eq %0, 3
            %6:2 = add %0, 1
            %7:2 = select %5, 0, %6
            %8:1 = or %1, %5
          end next (%7, %8)
    """
    return _DelayLineInference().run(kernel)
