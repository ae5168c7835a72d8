"""On-chip arrays: their RAMs and port arbitration."""

from collections import defaultdict
from collections.abc import Sequence

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib.memory import Memory, ReadPort
from amaranth.utils import ceil_log2, exact_log2

from kern2hw.ecp5.storage import RAM_STYLES, choose_block_depth
from kern2hw.hardware.build_context import CacheSite, KernelBuildContext, RamSite, StallControl
from kern2hw.hardware.caches import CacheBuilder
from kern2hw.hardware.lib.delay import add_delay
from kern2hw.hardware.lib.flow import create_named_signal, reduce_or, select_part
from kern2hw.hardware.operator_pool import build_operator_pool
from kern2hw.hardware.wires import sanitize_identifier
from kern2hw.ir.opcodes import Opcode
from kern2hw.schedule.blocks import MemoryPlan
from kern2hw.schedule.values import compute_known_bits

type _Write = tuple[Value, Value, Value]  # enable, row and data


class _ArrayBuilder:
    """Builds one array. Of two `sites`, the later one has priority."""

    def __init__(
        self, m: Module, plan: MemoryPlan, sites: Sequence[RamSite], denials: dict[StallControl, list[Value]]
    ) -> None:
        self.m, self.plan = m, plan
        self.is_block_ram = plan.storage.kind == "block RAM"
        self.claims = {
            s.op: s.request_valid & s.stall_control.ready if s.op in plan.contended else s.request_valid
            for s in sites
        }
        self.rows = {s.op: create_named_signal(m, "row", self._compute_row(s.address)) for s in sites}
        users: dict[tuple[int, int | None], list[RamSite]] = defaultdict(list)
        for site in sites:
            for _, bank, replica in plan.get_ports(site.op):
                users[bank, replica].append(site)
        conflicts = {
            (loser.op, winner.op): (loser, winner)
            for port_users in users.values()
            for k, loser in enumerate(port_users)
            for winner in port_users[k + 1 :]
            if loser.stall_control is not winner.stall_control and {loser.op, winner.op} <= plan.contended
        }
        for loser, winner in conflicts.values():
            denials[loser.stall_control].append(loser.request_valid & self.claims[winner.op])

        writes = {
            bank: self._merge_writes(bank, users[bank, None]) for bank in {bank for bank, _ in plan.rams}
        }
        words = {(bank, r): self._build_ram(bank, r, writes[bank], users[bank, r]) for bank, r in plan.rams}
        for site in (site for site in sites if site.op.opcode is Opcode.LOAD):
            self._connect_load_result(
                site, [words[bank, plan.replica[site.op]] for bank in plan.banks[site.op]]
            )

    def _compute_row(self, address: Value) -> Value:
        if not self.plan.bank_bits:
            return address
        return Cat(address[bit] for bit in range(len(address)) if bit not in self.plan.bank_bits)

    def _select_by_claim(self, sites: Sequence[RamSite], values: Sequence[Value]) -> Value:
        selected = values[0]
        for site, value in zip(sites[1:], values[1:], strict=True):
            selected = Mux(self.claims[site.op], value, selected)
        return create_named_signal(self.m, "picked", selected) if len(sites) > 1 else selected

    def _merge_writes(self, bank: int, sites: Sequence[RamSite]) -> _Write | None:
        """Return the enable, row and data for `bank`. A stalled store harmlessly repeats its write."""
        if not sites:
            return None
        hits = [
            self.claims[s.op] & (Cat(s.address[bit] for bit in self.plan.bank_bits) == bank) for s in sites
        ]
        rows, data = [self.rows[s.op] for s in sites], [s.data for s in sites]
        return (
            self._select_by_claim(sites, hits),
            self._select_by_claim(sites, rows),
            self._select_by_claim(sites, data),
        )

    def _build_ram(self, bank: int, replica: int, write: _Write | None, readers: Sequence[RamSite]) -> Value:
        m, plan = self.m, self.plan
        contents = [
            word
            for address, word in enumerate(plan.contents or ())
            if all(address >> bit & 1 == bank >> k & 1 for k, bit in enumerate(plan.bank_bits))
        ]
        name = f"bank{bank}_replica{replica}"
        row = self._select_by_claim(readers, [self.rows[site.op] for site in readers])
        if readers[0].op in plan.registered_loads:
            return self._build_registered_ram(name, contents, write, row)
        reader = self._build_memory(name, plan.storage.depth, contents, write, row)
        if self.is_block_ram and not all(plan.is_buffered(site.op) for site in readers):
            m.d.comb += reader.en.eq(
                reduce_or(site.request_valid & site.stall_control.enable for site in readers)
            )
        return reader.data

    def _build_memory(
        self, name: str, depth: int, contents: Sequence[int], write: _Write | None, read_row: Value
    ) -> ReadPort:
        m = self.m
        attrs = {"ram_style": RAM_STYLES[self.plan.storage.kind], "no_rw_check": 1}
        ram = m.submodules[name] = Memory(
            shape=self.plan.width, depth=max(depth, 2), init=contents, attrs=attrs
        )
        if write:
            writer = ram.write_port()
            m.d.comb += [writer.en.eq(write[0]), writer.addr.eq(write[1]), writer.data.eq(write[2])]
        reader = ram.read_port(domain="sync" if self.is_block_ram else "comb")
        m.d.comb += reader.addr.eq(read_row)
        return reader

    def _build_registered_ram(
        self, name: str, contents: Sequence[int], write: _Write | None, read_row: Value
    ) -> Value:
        """Return the word at `read_row` after two cycles.

        Each memory is one block deep, so that no multiplexer keeps the register out of the blocks.
        """
        m, depth = self.m, self.plan.storage.depth
        block_depth = choose_block_depth(self.plan.width, depth)[1]
        row_bits = slice(exact_log2(block_depth), ceil_log2(depth))
        words = []
        for index, start in enumerate(range(0, depth, block_depth)):
            block_write = write and (write[0] & (write[1][row_bits] == index), *write[1:])
            size = min(block_depth, depth - start)
            reader = self._build_memory(
                f"{name}_{index}", size, contents[start : start + size], block_write, read_row
            )
            words.append(add_delay(m, reader.data, reset_less=True))
        selected = add_delay(m, read_row[row_bits], 2, reset_less=True)
        return select_part(Cat(words, [words[-1]] * ((1 << len(selected)) - len(words))), selected)

    def _connect_load_result(self, site: RamSite, words: list[Value]) -> None:
        m, known_mask = self.m, compute_known_bits(site.op.address)[0]
        bank_select: Value = Cat(
            site.address[bit] for bit in self.plan.bank_bits if not known_mask >> bit & 1
        )
        is_stall_free = self.plan.registered_loads.get(site.op, False)
        if site.op in self.plan.registered_loads:
            bank_select = add_delay(m, bank_select, 2, reset_less=True)
        elif self.plan.is_buffered(site.op):
            bank_select, words = (
                add_delay(m, bank_select, 2, reset_less=True),
                [add_delay(m, word, reset_less=True) for word in words],
            )
        elif self.is_block_ram:
            delayed = Signal(len(bank_select), reset_less=True)
            with m.If(site.stall_control.enable):
                m.d.sync += delayed.eq(bank_select)
            bank_select = delayed
        for bit in bank_select:
            words = [Mux(bit, odd, even) for even, odd in zip(words[::2], words[1::2], strict=True)]
        if not self.is_block_ram:
            with m.If(site.stall_control.enable):
                m.d.sync += site.data.eq(words[0])
        elif self.plan.is_buffered(site.op) and not is_stall_free:
            # Data arrives even during a stall, and the segment needs its second most recent read.
            read_issued = add_delay(m, site.stall_control.enable, reset_less=True)
            data_arriving, word = (
                add_delay(m, read_issued, reset_less=True),
                create_named_signal(m, "word", words[0]),
            )
            last, previous = (Signal(len(word), name=name, reset_less=True) for name in ("last", "before"))
            with m.If(data_arriving):
                m.d.sync += [last.eq(word), previous.eq(last)]
            m.d.comb += site.data.eq(
                Mux(read_issued & data_arriving, word, Mux(read_issued | data_arriving, last, previous))
            )
        elif site.op in self.plan.contended:  # another segment's read can overwrite the data in a stall
            just_read, held_data = Signal(), Signal(len(site.data), reset_less=True)
            m.d.sync += [just_read.eq(site.stall_control.enable), held_data.eq(site.data)]
            m.d.comb += site.data.eq(Mux(just_read, words[0], held_data))
        else:
            m.d.comb += site.data.eq(words[0])


def _sort_by_priority[Site: (RamSite, CacheSite)](sites: Sequence[Site]) -> list[Site]:
    """Return `sites` in program order, but those of interleaved loops first, with the lowest priority.

    Such a loop would otherwise starve the code that starts the invocations which keep it full.
    """
    return sorted(sites, key=lambda site: not site.stall_control.is_interleaved)


def build_arrays(m: Module, context: KernelBuildContext) -> None:
    sites = defaultdict(list)
    for site in _sort_by_priority(context.ram_sites):
        sites[site.op.target].append(site)
    denials: dict[StallControl, list[Value]] = defaultdict(list)
    for k, (target, array_sites) in enumerate(sites.items()):
        inner = m.submodules[f"array{k}_{sanitize_identifier(target.name)}"] = Module()
        _ArrayBuilder(inner, context.plan.memories[target], array_sites, denials)
    for target, cache_sites in context.cache_sites.items():
        inner = m.submodules[f"cache{target.argument}_{sanitize_identifier(target.name)}"] = Module()
        CacheBuilder(inner, context, context.plan.memories[target], _sort_by_priority(cache_sites), denials)
    build_operator_pool(m, context, denials)
    m.d.comb += [stall_control.granted.eq(~reduce_or(reasons)) for stall_control, reasons in denials.items()]
