"""A buffer's cache as the pipelines see it: RAM ports with a latency of two cycles, which stall on a miss.

An access gives its address in one stage, and its predicate and data two stages later, where it is known to
hit or miss. Only registers drive the stall. A load that hits has the word that the RAM held with that tag.
A store writes in the later stage, so its hit is withdrawn if the controller replaces a line before that.
"""

from collections import defaultdict
from collections.abc import Sequence

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.memory import Memory

from kern2hw.ecp5.storage import RAM_STYLES
from kern2hw.hardware.build_context import CacheSite, KernelBuildContext, StallControl
from kern2hw.hardware.cache_controller import CacheController
from kern2hw.hardware.lib.delay import add_delay
from kern2hw.hardware.lib.flow import create_named_signal, reduce_or, select_part
from kern2hw.hardware.ports import MemoryPort
from kern2hw.ir.attributes import LaunchField, LaunchFieldName
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.program import BUFFER_ALIGNMENT
from kern2hw.schedule.blocks import MemoryPlan
from kern2hw.schedule.global_memory.traffic import list_cache_traffic

# A tag comparison ends in a few registers, so that one or two levels of logic follow the block RAM.
_MIN_COMPARED_BITS, _MAX_COMPARISON_REGISTERS = 2, 3

type _Write = tuple[Value, Value, Value]  # enable, line and data


def _select_first(conditions: Sequence[Value], values: Sequence[Value]) -> Value:
    """Return the value of the first true condition, or the last value. The multiplexers form a tree."""
    if (half := len(values) // 2) == 0:
        return values[0]
    earlier = _select_first(conditions[:half], values[:half])
    return Mux(reduce_or(conditions[:half]), earlier, _select_first(conditions[half:], values[half:]))


class CacheBuilder:
    """Builds one cache, and adds its stall conditions to `denials`. The later of two `sites` wins."""

    def __init__(
        self,
        m: Module,
        context: KernelBuildContext,
        memory: MemoryPlan,
        sites: Sequence[CacheSite],
        denials: dict[StallControl, list[Value]],
    ) -> None:
        assert memory.cache
        self.m, self.memory, self.plan, self.denials = m, memory, memory.cache, denials
        self.controller = controller = self._build_controller(context)
        context.activity.append(controller.busy)
        if self.plan.is_written:
            m.d.sync += controller.stop.eq(context.stop)
            context.stopped_flags.append(controller.is_stopped)
        for stall_control in dict.fromkeys(
            site.stall_control for site in sites if not site.op.access.flushes
        ):
            denials[stall_control].append(controller.busy)
        self.misses = {site.op: site.miss for site in sites}
        self.selected = {site.op: Signal(name="selected") for site in sites}
        self._connect_requests(sites)

        ports: dict[int | None, list[CacheSite]] = defaultdict(list)
        for site in reversed(sites):
            if site.op.access.flushes:
                self._build_flush(site)
            else:
                ports[memory.replica.get(site.op)].append(site)
        self.tag_write = (controller.writes_tag, controller.write_line, controller.write_tag)
        writes = self._build_write_port(ports[None])
        for _, replica in memory.rams:
            self._build_replica(replica, ports[replica], writes)

    def _build_controller(self, context: KernelBuildContext) -> CacheController:
        load, *stores = ports = [
            MemoryPort(**vars(traffic), address_bits=context.address_bits, lanes=lanes)
            for traffic, lanes in list_cache_traffic(self.plan)
        ]
        context.memory_ports += ports
        base, size = (
            context.inputs[LaunchField(name, self.memory.object.argument or 0)]
            for name in (LaunchFieldName.BASE, LaunchFieldName.SIZE)
        )
        zeros = BUFFER_ALIGNMENT.bit_length() - 1
        base = Cat(Const(0, zeros), base[zeros : context.address_bits])
        return CacheController(self.m, self.plan, base, size, load, stores[0] if stores else None)

    def _connect_requests(self, sites: Sequence[CacheSite]) -> None:
        m, controller = self.m, self.controller
        misses = [self.misses[site.op] for site in sites]
        chosen = [miss & ~reduce_or(misses[:k]) for k, miss in enumerate(misses)]
        accesses = [site for site in sites if not site.op.access.flushes]
        m.d.comb += [
            controller.request.eq(reduce_or(misses)),
            controller.request_address.eq(
                _select_first([self.misses[s.op] for s in accesses], [s.late_address for s in accesses])
            ),
            controller.request_is_load.eq(
                reduce_or(c for c, s in zip(chosen, sites, strict=True) if s.op.opcode is Opcode.LOAD)
            ),
            controller.request_is_flush.eq(
                reduce_or(c for c, s in zip(chosen, sites, strict=True) if s.op.access.flushes)
            ),
        ]
        with m.If(~controller.busy):
            m.d.sync += Cat(self.selected.values()).eq(Cat(chosen))

    def _get_line(self, address: Value) -> Value:
        return address[self.plan.bank_bits :][: self.plan.line_bits]

    def _build_ram(self, name: str, write: _Write, line: Value, enable: Value) -> Value:
        m = self.m
        attrs = {"ram_style": RAM_STYLES["block RAM"], "no_rw_check": 1}
        width, depth = len(write[2]), 1 << self.plan.line_bits
        empty_tags = [1 << width - 1] * depth  # set by the bitstream, so that no launch waits for a scan
        ram = Memory(
            shape=width, depth=depth, init=empty_tags if write is self.tag_write else [], attrs=attrs
        )
        m.submodules[name] = ram
        writer, reader = ram.write_port(), ram.read_port()
        m.d.comb += [writer.en.eq(write[0]), writer.addr.eq(write[1]), writer.data.eq(write[2])]
        m.d.comb += [reader.addr.eq(line), reader.en.eq(enable)]
        return reader.data

    def _arbitrate_port(self, sites: Sequence[CacheSite]) -> Value:
        """Return the address of the first of `sites` that uses their read port in this cycle."""
        contended = self.memory.contended
        claims = [s.valid & s.stall_control.ready if s.op in contended else s.valid for s in sites]
        for k, loser in enumerate(sites):
            self.denials[loser.stall_control] += [
                loser.valid & claim
                for winner, claim in zip(sites[:k], claims, strict=False)
                if winner.stall_control is not loser.stall_control and {winner.op, loser.op} <= contended
            ]
        return create_named_signal(self.m, "address", _select_first(claims, [s.address for s in sites]))

    def _compare_tag(self, stored_tag: Value, address: Value) -> Value:
        """Return registers of which one is set if `address`, two cycles ago, missed `stored_tag`."""
        tag = add_delay(self.m, address[self.plan.bank_bits + self.plan.line_bits :], reset_less=True)
        difference = stored_tag ^ Cat(tag, 0)
        bits = max(-(-len(difference) // _MAX_COMPARISON_REGISTERS), _MIN_COMPARED_BITS)
        return Cat(difference[low:][:bits].any() for low in range(0, len(difference), bits))

    def _track_miss(self, site: CacheSite, mismatches: Value) -> tuple[Value, Value]:
        """Return whether the access in the late stage of `site` misses, and whether it arrived just now."""
        m, controller = self.m, self.controller
        has_advanced = add_delay(m, site.stall_control.enable)
        withdraws = controller.replaces if site.op.opcode is Opcode.STORE else Const(0)
        latest, was_withdrawn, held_miss = Signal.like(mismatches, reset_less=True), Signal(), Signal()
        with m.If(has_advanced):
            m.d.sync += latest.eq(mismatches)
        miss = Mux(has_advanced, latest.any() | was_withdrawn, held_miss)
        m.d.sync += [
            was_withdrawn.eq(withdraws | (was_withdrawn & ~has_advanced)),
            held_miss.eq(withdraws | (miss & ~(controller.resolved & self.selected[site.op]))),
        ]
        return miss, has_advanced

    def _build_pending_flag(self, site: CacheSite, completes: Value) -> Value:
        """Return whether the late stage of `site` holds a store or a flush that has not yet completed."""
        is_done = Signal()
        self.m.d.sync += is_done.eq((is_done | completes) & ~site.stall_control.enable)
        return site.is_active & ~is_done

    def _build_flush(self, site: CacheSite) -> None:
        completes = self.controller.resolved & self.selected[site.op]
        self.m.d.comb += self.misses[site.op].eq(self._build_pending_flag(site, completes))
        self.denials[site.stall_control].append(self.misses[site.op])

    def _build_write_port(self, sites: Sequence[CacheSite]) -> list[_Write]:
        """Return the write of each bank. A store that hits writes once, even if its segment is stalled."""
        m, plan, controller = self.m, self.plan, self.controller
        word_bits = 8 * plan.word_bytes
        fill_words = [
            controller.fill_data.word_select(bank, word_bits) for bank in range(1 << plan.bank_bits)
        ]
        if not sites:
            return [(controller.fills, controller.write_line, word) for word in fill_words]
        address = self._arbitrate_port(sites)
        mismatches = self._compare_tag(
            self._build_ram("store_tags", self.tag_write, self._get_line(address), Const(1)), address
        )
        claims: list[Value] = []
        for site in sites:
            miss, writes = self._track_miss(site, mismatches)[0], Signal()
            is_pending = self._build_pending_flag(site, writes)
            is_outbid = reduce_or(
                claim
                for other, claim in zip(sites, claims, strict=False)
                if other.stall_control is not site.stall_control
                and {other.op, site.op} <= self.memory.contended
            )
            claims.append(create_named_signal(m, "claim", is_pending & ~miss))
            m.d.comb += [
                self.misses[site.op].eq(is_pending & miss),
                writes.eq(claims[-1] & ~is_outbid & ~controller.busy),
            ]
            self.denials[site.stall_control].append(is_pending & (miss | is_outbid))
        address = create_named_signal(
            m, "store_address", _select_first(claims, [s.late_address for s in sites])
        )
        data = create_named_signal(m, "store_data", _select_first(claims, [site.data for site in sites]))
        line = create_named_signal(
            m, "line", Mux(controller.busy, controller.write_line, self._get_line(address))
        )
        return [
            (
                Mux(
                    controller.busy, controller.fills, reduce_or(claims) & (address[: plan.bank_bits] == bank)
                ),
                line,
                Mux(controller.busy, Cat(word, 0), Cat(data, 1)),
            )
            for bank, word in enumerate(fill_words)
        ]

    def _build_replica(self, replica: int, sites: Sequence[CacheSite], writes: Sequence[_Write]) -> None:
        """Build the RAMs of one read port. The controller uses those of replica 0, so they come first."""
        m, plan, controller = self.m, self.plan, self.controller
        address = self._arbitrate_port(sites) if sites else controller.address
        index, enable = address[: plan.bank_bits + plan.line_bits], Const(1)
        if replica == 0:
            controller_index = Cat(controller.address[: plan.bank_bits], controller.read_line)
            index = create_named_signal(m, "index", Mux(controller.busy, controller_index, index))
            enable = controller.read_enable
        line = self._get_line(index)
        tag = self._build_ram(f"replica{replica}_tags", self.tag_write, line, enable)
        banks = [self._build_ram(f"replica{replica}_bank{k}", w, line, enable) for k, w in enumerate(writes)]
        bank = add_delay(m, index[: plan.bank_bits], reset_less=True)
        word = create_named_signal(m, "word", select_part(Cat(b[: 8 * plan.word_bytes] for b in banks), bank))
        if replica == 0:
            m.d.comb += [controller.line_tag.eq(tag), Cat(controller.line_data).eq(Cat(banks))]
            self.delivered_word = add_delay(m, word, reset_less=True)
        mismatches = self._compare_tag(tag, address)
        for site in sites:
            miss, has_advanced = self._track_miss(site, mismatches)
            latest, held = (Signal.like(word, name=name, reset_less=True) for name in ("latest", "held"))
            with m.If(has_advanced):
                m.d.sync += latest.eq(word)
            m.d.sync += held.eq(
                Mux(controller.delivers & self.selected[site.op], self.delivered_word, site.data)
            )
            m.d.comb += [
                site.data.eq(Mux(has_advanced, latest, held)),
                self.misses[site.op].eq(site.is_active & miss),
            ]
            self.denials[site.stall_control].append(self.misses[site.op])
