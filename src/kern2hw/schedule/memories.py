"""The memory planner: banks by access pattern first, then replicas, then shared ports."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from kern2hw.config import ArrayConfig, make_mismatch_error
from kern2hw.ecp5.storage import Storage, choose_ram_storage
from kern2hw.errors import make_warning
from kern2hw.ir.attributes import LoopKind, MemoryObject
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.semantics import make_mask
from kern2hw.ir.traits import get_access_bytes
from kern2hw.passes.context import Context
from kern2hw.passes.lowering.address_lowering import count_address_bits
from kern2hw.passes.memory.lookup_tables import unpack_words
from kern2hw.schedule.blocks import Block, MemoryPlan
from kern2hw.schedule.caches import plan_cache
from kern2hw.schedule.values import compute_known_bits, is_ram_access

_MAX_BANK_BITS = 8
_CHEAP_BANK_BITS = 3  # with more, ports are time-multiplexed too when operators are
_MAX_MUX_BITS, _MAX_COMPACT_MUX_BITS = 20_000, 1000  # for one array; each takes about 2/3 of a LUT4
_WEIGHTS = {Opcode.LOAD: 1, Opcode.STORE: 4}  # replicas add read ports, but only banks add write ports
_STORAGE_HINTS = {"lut": "LUT RAM", "block": "block RAM"}
_CHEAP_LUT4 = 400  # a replica up to this size, or one block RAM, is added to let two loops overlap


def _find_reachable_banks(access: Op, bits: Sequence[int]) -> tuple[int, ...]:
    known, value = compute_known_bits(access.address)
    banks = [0]
    for position, bit in enumerate(bits):
        choices = [value >> bit & 1] if known >> bit & 1 else [0, 1]
        banks = [bank | choice << position for choice in choices for bank in banks]
    return tuple(banks)


def _compute_port_pressure(accesses: Iterable[Op], bits: Sequence[int], kind: Opcode) -> int:
    """Return the maximum number of `accesses` of one `kind` that may address the same bank."""
    return max(
        Counter(
            bank for op in accesses if op.opcode == kind for bank in _find_reachable_banks(op, bits)
        ).values(),
        default=1,
    )


def _choose_bank_bits(
    loops: Sequence[Sequence[Op]], address_bits: int, sharing_factor: int, max_mux_bits: int
) -> tuple[int, ...]:
    """Add bank bits greedily until each port has at most `sharing_factor` accesses, or no bit helps.

    An access that can address several banks needs multiplexers, whose inputs `max_mux_bits` limits.
    """
    accesses = [op for ops in loops for op in ops]

    def count_mux_bits(bits: Sequence[int]) -> int:
        return sum((len(_find_reachable_banks(op, bits)) - 1) * 8 * get_access_bytes(op) for op in accesses)

    def compute_cost(bits: Sequence[int]) -> int:
        pressures = (
            (_compute_port_pressure(ops, bits, kind), weight)
            for ops in loops
            for kind, weight in _WEIGHTS.items()
        )
        return sum(weight * max(pressure, sharing_factor) for pressure, weight in pressures)

    known = 0
    for op in accesses:
        known |= compute_known_bits(op.address)[0]
    chosen: list[int] = []
    while len(chosen) < _MAX_BANK_BITS:
        candidate_bits = [bit for bit in range(address_bits) if known >> bit & 1 and bit not in chosen]
        best = min(candidate_bits, key=lambda bit: compute_cost([*chosen, bit]), default=None)
        if best is None or compute_cost([*chosen, best]) >= compute_cost(chosen):
            break
        if count_mux_bits([*chosen, best]) > max_mux_bits:
            break
        chosen.append(best)
    return tuple(sorted(chosen))


def _get_hinted_bank_bits(
    target: MemoryObject, word: int, bits: int, context: Context
) -> tuple[int, ...] | None:
    """Return the bank bits that attributes request. A `bankwidth` above `word` bytes spans several banks."""
    hints = target.hints
    if not (hints.numbanks or hints.bank_bits or hints.bankwidth):
        return None
    bank_width_bits = max((hints.bankwidth or target.element_size) // word, 1).bit_length() - 1
    select_bits = hints.bank_bits or range((hints.numbanks or 1).bit_length() - 1)
    requested_bits = sorted({*range(bank_width_bits), *(bank_width_bits + bit for bit in select_bits)})
    if requested_bits and requested_bits[-1] >= bits:
        message = f"'{target.name}' is too small for the banks that its attributes request"
        context.add_warning(make_warning(message, target.location))
    return tuple(bit for bit in requested_bits if bit < bits)


def _check_bank_bits(target: MemoryObject, bank_bits: tuple[int, ...], address_bits: int) -> tuple[int, ...]:
    if len(bank_bits) > _MAX_BANK_BITS or bank_bits != tuple(
        b for b in range(address_bits) if b in bank_bits
    ):
        raise make_mismatch_error(
            f"the bank_bits of '{target.name}' must be at most {_MAX_BANK_BITS} ascending numbers "
            f"below {address_bits}, not {list(bank_bits)}"
        )
    return bank_bits


def _choose_storage(target: MemoryObject, width: int, words: int, bank_bits: Sequence[int]) -> Storage:
    last = words - 1
    depth = 1 << max(last.bit_length() - len(bank_bits), 0)
    if not bank_bits or bank_bits[-1] < last.bit_length() - 1:  # the top of the array need not be built
        top = bank_bits[-1] + 1 if bank_bits else 0
        depth = ((last >> top) + 1) << (top - len(bank_bits))
    kind = "block RAM" if target.data is not None else _STORAGE_HINTS.get(target.hints.storage or "")
    return choose_ram_storage(width, depth, kind)


def _plan_memory(
    target: MemoryObject, bodies: Mapping[Loop | None, list[Op]], context: Context
) -> MemoryPlan:
    accesses = [op for ops in bodies.values() for op in ops]
    loops = [ops for loop, ops in bodies.items() if loop]
    word, copies = context.word_bytes[target], context.copies.get(target, 1)
    width, bits = max(op.width for op in accesses), count_address_bits(target, word)
    if target.hints.storage == "register":
        message = f"'{target.name}' stays in RAM, because work-items share it or update it atomically"
        context.add_warning(make_warning(message, target.location))
    bank_bits = _get_hinted_bank_bits(target, word, bits, context)
    config, reads_per_replica = context.get_array_config(target), 1
    if config.bank_bits not in (None, bank_bits):
        bank_bits = _check_bank_bits(target, config.bank_bits or (), bits)
    if bank_bits is None:
        max_mux_bits = _MAX_COMPACT_MUX_BITS if context.config.compacts_memories else _MAX_MUX_BITS
        bank_bits = _choose_bank_bits(loops, bits, reads_per_replica, max_mux_bits)
        if len(bank_bits) > _CHEAP_BANK_BITS and context.config.sharing_factor > 1:
            reads_per_replica = context.config.sharing_factor
            bank_bits = _choose_bank_bits(loops, bits, reads_per_replica, max_mux_bits)
    reads_per_replica = config.reads_per_replica or reads_per_replica
    words = copies << bits if copies > 1 else max(-(-target.size // word), 1)
    storage = _choose_storage(target, width, words, bank_bits)
    plan = MemoryPlan(target, width, accesses[0].address.width, bank_bits, storage, {}, {}, reads_per_replica)
    plan.banks = {op: _find_reachable_banks(op, bank_bits) for op in accesses}
    if target.data is not None:
        plan.contents = tuple(value & make_mask(width) for value in unpack_words(target.data, word))

    _assign_replicas(plan, bodies, context)
    return plan


def _plan_cached_buffer(
    target: MemoryObject, bodies: Mapping[Loop | None, list[Op]], context: Context
) -> MemoryPlan:
    accesses = [op for ops in bodies.values() for op in ops]
    cache = plan_cache(accesses, context)
    banks: dict[Op, tuple[int, ...]] = dict.fromkeys(accesses, (0,))
    plan = MemoryPlan(target, 8 * cache.word_bytes, accesses[0].address.width, (), cache.storage, banks, {})
    plan.cache, plan.reads_per_replica = cache, context.get_array_config(target).reads_per_replica or 1
    _assign_replicas(plan, bodies, context)
    return plan


def _assign_replicas(plan: MemoryPlan, bodies: Mapping[Loop | None, list[Op]], context: Context) -> None:
    target, bank_bits, reads_per_replica = plan.object, plan.bank_bits, plan.reads_per_replica
    config, copies = context.get_array_config(target), context.copies.get(target, 1)
    bank_resources = plan.storage.resources
    budget_replicas = max(
        context.config.max_replica_blocks
        // ((bank_resources.bram or bank_resources.lut4 / _CHEAP_LUT4) * (1 << len(bank_bits))),
        1,
    )
    max_replicas = int(config.replicas or target.hints.max_replicates or budget_replicas)
    cheap = (bank_resources.bram << len(bank_bits)) <= 1 and (
        bank_resources.lut4 << len(bank_bits)
    ) <= _CHEAP_LUT4
    overlapping, offset = copies > 1 and cheap, 0
    for loop, ops in bodies.items():
        loads = [op for op in ops if op.opcode is Opcode.LOAD]
        reads, writes = (_compute_port_pressure(ops, bank_bits, kind) for kind in (Opcode.LOAD, Opcode.STORE))
        if cheap and reads == writes == 2:  # a shared read port would lengthen a read-modify-write
            writes = 1
        replica_count = (
            min(-(-reads // max(writes, (loop and loop.info.ii) or reads_per_replica)), max_replicas)
            if loop
            and not target.in_fallback
            and not (plan.cache and any(isinstance(op, Loop) for op in loop.body))
            else 1
        )
        reads_every_iteration = (
            loop is not None
            and loop.info.kind is LoopKind.WORK_ITEMS
            and any(op.predicate.opcode is Opcode.CONST for op in loads)
        )
        first = (
            offset if overlapping and reads_every_iteration and offset + replica_count <= max_replicas else 0
        )
        usage: Counter[tuple[int, int]] = Counter()
        for load in loads:
            replica = min(
                range(first, first + replica_count),
                key=lambda r: max(usage[bank, r] for bank in plan.banks[load]),
            )
            plan.replica[load] = replica
            usage.update((bank, replica) for bank in plan.banks[load])
        offset = (
            max(offset, first + replica_count)
            if loads and loop and loop.info.kind is LoopKind.WORK_ITEMS
            else offset
        )


def plan_memories(body: Sequence[Op], context: Context) -> dict[MemoryObject, MemoryPlan]:
    """Plan each array as `context.config` says, and make the choices that it leaves open."""
    accesses: dict[MemoryObject, dict[Loop | None, list[Op]]] = defaultdict(lambda: defaultdict(list))

    def collect_accesses(ops: Sequence[Op], loop: Loop | None) -> None:
        for op in ops:
            if isinstance(op, Loop):
                collect_accesses(op.body, op)
            elif is_ram_access(op):
                accesses[op.target][loop].append(op)

    collect_accesses(body, None)
    return {
        target: (_plan_cached_buffer if target.is_cached else _plan_memory)(target, bodies, context)
        for target, bodies in accesses.items()
    }


def record_array_configs(
    memories: Mapping[MemoryObject, MemoryPlan], context: Context
) -> dict[str, ArrayConfig]:
    """Return the complete configs that reproduce `memories`."""
    configs = {target: ArrayConfig(copies) for target, copies in context.copies.items()}
    for target, memory in memories.items():
        replicas = 1 + max(memory.replica.values(), default=0)
        copies = context.copies.get(target, 1)
        configs[target] = ArrayConfig(copies, memory.bank_bits, replicas, memory.reads_per_replica)
    return {context.get_array_key(target): config for target, config in configs.items()}


def mark_contention(
    memories: Iterable[MemoryPlan], access_scopes: Mapping[Op, tuple[Hashable, Hashable]]
) -> None:
    """Mark port contention. `access_scopes` gives (phase, unit): different units in one phase contend."""
    for memory in memories:
        port_users: dict[Hashable, set[Hashable]] = defaultdict(set)
        for op in memory.banks:
            for port in memory.get_ports(op):
                port_users[port, access_scopes[op][0]].add(access_scopes[op][1])
        memory.contended = {
            op
            for op in memory.banks
            if any(len(port_users[port, access_scopes[op][0]]) > 1 for port in memory.get_ports(op))
        }


def map_accesses_to_segments(block: Block) -> dict[Op, Hashable]:
    """Map each RAM access of `block`, inner loops excluded, to its segment."""
    return {op: segment for segment in block.segments for op in segment.ops if is_ram_access(op)}
