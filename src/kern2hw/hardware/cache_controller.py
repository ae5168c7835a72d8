"""The controller of a buffer's cache: it serves misses and flushes through two ports of global memory."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.utils import exact_log2

from kern2hw.hardware.lib.flow import create_named_signal
from kern2hw.hardware.ports import MemoryPort
from kern2hw.schedule.caches import CachePlan

_SEQUENTIAL_BITS = 4  # a miss on the first or last word of a group of this size is taken for a stream
_MAX_UNACKNOWLEDGED = 255  # more than any store unit holds


class CacheController:
    """Serves one request at a time. The pipelines must not use the RAMs while it is `busy`.

    Inputs:
        request             A miss or a flush waits. It is accepted in a cycle in which `busy` is low, with
                            `request_address` (a word index), `request_is_load` and `request_is_flush`.
        line_data, line_tag The outputs of one replica, a cycle after `read_line` with `read_enable`.
        stop                Flush the cache after the current request, and then stay `busy` until a reset.
    Outputs:
        delivers            The addressed word was read two cycles ago. It is valid if `resolved`.
        resolved            The request is complete: its line is in the cache, or the cache is empty.
        replaces            Lines are being replaced, so earlier hits of stores are no longer valid.
        fills               `fill_data` is written to `write_line`.
        writes_tag          `write_tag` is written to `write_line`. Its top bit says that the line is empty.
        is_stopped          The flush for `stop` is complete.

    The first miss fills all of a buffer that fits the cache.
    A reset discards the contents, since the host may change the buffer after it aborts a launch.
    """

    def __init__(
        self, m: Module, plan: CachePlan, base: Value, size: Value, load: MemoryPort, store: MemoryPort | None
    ) -> None:
        self._m, self._plan, self._base, self._size = m, plan, base, size
        self._load, self._store = load, store
        address_bits, words = plan.bank_bits + plan.line_bits + plan.tag_bits, 1 << plan.bank_bits
        self.request, self.request_address = Signal(), Signal(address_bits)
        self.request_is_load, self.request_is_flush = Signal(), Signal()
        self.stop, self.is_stopped = Signal(), Signal()
        self.line_data = [Signal(8 * plan.word_bytes + plan.is_written) for _ in range(words)]
        self.line_tag = Signal(plan.tag_bits + 1)
        self.busy, self.address = Signal(init=1), Signal(address_bits, reset_less=True)
        self.read_line, self.read_enable = Signal(plan.line_bits, reset_less=True), Signal(init=1)
        self.delivers, self.resolved, self.replaces = Signal(), Signal(), Signal()
        self.fills, self.fill_data = Signal(), load.response.payload
        self.write_line = Signal(plan.line_bits, reset_less=True)
        self.writes_tag, self.write_tag = Signal(), Signal.like(self.line_tag)

        self._line = self.address[plan.bank_bits :][: plan.line_bits]
        self._tag = self.address[plan.bank_bits + plan.line_bits :]
        self._last_line = Signal(plan.line_bits, reset_less=True)
        self._is_flush, self._discards = Signal(init=1), Signal(init=1)
        self._is_scanning, self._is_requesting = Signal(), Signal()
        self._build_scan_pipeline()
        self._build_state_machine()

    def _build_address(self, line: Value, tag: Value) -> Value:
        return self._base + Cat(Const(0, exact_log2(self._plan.line_bytes)), line, tag)

    def _build_scan_pipeline(self) -> None:
        """Read one line per cycle, write its dirty words back, and mark it invalid."""
        m, store = self._m, self._store
        self._is_reading, self._is_evicting = Signal(), Signal()
        self._victim_tag = Signal.like(self.line_tag, reset_less=True)
        self._victim = [Signal.like(word, reset_less=True) for word in self.line_data]
        self._is_dirty = Cat(word[-1] for word in self._victim).any() if store else Const(0)
        self._is_hit = create_named_signal(m, "hit", self._victim_tag == Cat(self._tag, 0))
        self._is_acknowledged = Signal(init=1)  # no write-back is in flight
        read_line = Signal.like(self.read_line, reset_less=True)
        with m.If(self.read_enable):
            m.d.sync += [
                self._is_reading.eq(self._is_scanning),
                self._is_evicting.eq(self._is_reading),
                read_line.eq(self.read_line),
                self._victim_tag.eq(self.line_tag),
                Cat(self._victim).eq(Cat(self.line_data)),
            ]
            with m.If(self._is_reading):
                m.d.sync += self.write_line.eq(read_line)
        if store is None:
            return
        request, count = store.request, Signal(range(_MAX_UNACKNOWLEDGED + 1))
        writes_back = self._is_evicting & ~self._victim_tag[-1] & self._is_dirty & ~self._discards
        m.d.comb += [
            self.read_enable.eq(request.ready | ~self._is_evicting),
            request.valid.eq(writes_back & request.ready),
            request.payload.address.eq(self._build_address(self.write_line, self._victim_tag[:-1])),
            request.payload.data.eq(Cat(word[:-1] for word in self._victim)),
            request.payload.mask.eq(Cat(word[-1] for word in self._victim)),
            store.response.ready.eq(1),
        ]
        was_sent = Signal()
        m.d.sync += [was_sent.eq(request.valid), count.eq(count + was_sent - store.response.valid)]
        m.d.comb += self._is_acknowledged.eq((count == 0) & ~was_sent)

    def _build_burst_condition(self) -> tuple[Value, Value]:
        """Return whether the buffer is so small that every miss fills a burst, and whether this one does."""
        plan, is_small = self._plan, Signal(reset_less=True)
        self._m.d.sync += is_small.eq(self._size <= plan.capacity * (1 if plan.is_written else 2))
        low_bits = self.address[:_SEQUENTIAL_BITS]
        return is_small, is_small | low_bits.all() | ~low_bits.any()

    def _build_buffer_extent(self) -> tuple[Value, Value]:
        """Return whether the buffer fits the cache, and if so the index of its last burst."""
        plan, fits = self._plan, Signal(reset_less=True)
        last_burst = Signal(plan.line_bits - plan.burst_bits, reset_less=True)
        self._m.d.sync += [
            fits.eq(self._size <= plan.capacity),
            last_burst.eq((self._size - 1) >> exact_log2(plan.line_bytes) + plan.burst_bits),
        ]
        return fits, last_burst

    def _build_state_machine(self) -> None:
        m, plan, load = self._m, self._plan, self._load
        is_small, fills_burst = self._build_burst_condition()
        is_load, is_outside, is_burst, needs_scan, may_replace = (Signal(reset_less=True) for _ in range(5))
        may_skip_wait = Signal(reset_less=True)  # no write-back in flight is to a line that will be filled
        # These survive a reset, and bound the lines that a flush or a reset must scan.
        is_used, top_burst = (
            Signal(reset_less=True),
            Signal(plan.line_bits - plan.burst_bits, reset_less=True),
        )
        is_stopping, is_whole = Signal(), Signal(reset_less=True)
        fits, last_burst = self._build_buffer_extent()
        burst, burst_ones = self._line[plan.burst_bits :], Const(-1, plan.burst_bits)
        first_line = Cat(
            Mux(is_burst, 0, self._line[: plan.burst_bits])[: plan.burst_bits], Mux(is_whole, 0, burst)
        )
        final_burst = self._last_line[plan.burst_bits :]
        is_last = self.read_line == self._last_line
        m.d.comb += [
            load.request.valid.eq(self._is_requesting & load.request.ready),
            load.request.payload.address.eq(self._build_address(self.read_line, self._tag)),
            load.response.ready.eq(1),
            self.fills.eq(load.response.valid),
            self.writes_tag.eq(self.fills | self._is_evicting),
            self.write_tag.eq(Cat(self._tag, self._is_evicting)),
        ]
        with m.If(load.request.valid | (self._is_scanning & self.read_enable)):
            m.d.sync += self.read_line.eq(self.read_line + 1)
            with m.If(is_last):
                m.d.sync += [self._is_requesting.eq(0), self._is_scanning.eq(0)]
        with m.If(self._is_evicting & self._is_hit):
            m.d.sync += may_skip_wait.eq(0)

        def start_fill() -> None:
            m.d.sync += [
                self.read_line.eq(first_line),
                self.write_line.eq(first_line),
                self._is_requesting.eq(1),
            ]
            m.next = "FILL"

        def finish_request() -> None:
            m.d.sync += [self.busy.eq(0), self._discards.eq(0)]
            m.next = "IDLE"

        with m.FSM(init="FLUSH"):
            with m.State("IDLE"):
                m.d.sync += [
                    self.busy.eq(self.request | self.stop),
                    self.address.eq(self.request_address),
                    self.read_line.eq(self.request_address[plan.bank_bits :]),
                    is_load.eq(self.request_is_load),
                    self._is_flush.eq(self.request_is_flush | self.stop),
                    is_stopping.eq(self.stop),
                ]
                with m.If(self.request | self.stop):
                    m.next = "READ"
            with m.State("READ"):
                byte_offset = Cat(Const(0, exact_log2(plan.word_bytes)), self.address)
                m.d.sync += [is_outside.eq(is_load & (byte_offset >= self._size)), is_burst.eq(fills_burst)]
                m.d.sync += is_whole.eq(fits & ~is_used)
                with m.If(self._is_flush):
                    m.next = "FLUSH"
                with m.Else():
                    m.next = "REGISTER"
            with m.State("REGISTER"):
                m.d.sync += [
                    self.read_line.eq(first_line),
                    self._last_line.eq(self._line | Mux(is_burst, burst_ones.as_unsigned(), 0)),
                    may_skip_wait.eq(self._is_acknowledged),
                ]
                with m.If(is_whole):
                    m.d.sync += final_burst.eq(last_burst)
                m.next = "COMPARE"
            with m.State("COMPARE"):
                m.d.comb += [self.delivers.eq(1), self.resolved.eq(self._is_hit | is_outside)]
                with m.If(self.resolved):
                    finish_request()
                with m.Else():
                    m.next = "MISS"
                is_valid = ~self._victim_tag[-1]
                m.d.sync += needs_scan.eq(Mux(is_burst, is_valid | ~is_small, is_valid & self._is_dirty))
                m.d.sync += may_replace.eq(is_valid | ~is_small)
            with m.State("MISS"):
                m.d.comb += self.replaces.eq(may_replace)
                m.d.sync += is_used.eq(1)
                with m.If(final_burst > top_burst):
                    m.d.sync += top_burst.eq(final_burst)
                with m.If(needs_scan & plan.is_written):
                    m.d.sync += self._is_scanning.eq(1)
                    m.next = "SCAN"
                with m.Elif(may_skip_wait | self._is_acknowledged):
                    start_fill()
            with m.State("FLUSH"):
                m.d.comb += [self.replaces.eq(1), self.resolved.eq(not plan.is_written)]
                m.d.sync += [
                    self.read_line.eq(0),
                    self._last_line.eq(Cat(burst_ones, top_burst)),
                    self._is_scanning.eq(is_used),
                ]
                m.next = "SCAN"
            with m.State("SCAN"), m.If(~(self._is_scanning | self._is_reading | self._is_evicting)):
                with m.If(~self._is_flush & (may_skip_wait | self._is_acknowledged)):
                    start_fill()
                with m.Elif(self._is_flush & self._is_acknowledged):
                    m.d.sync += [is_used.eq(0), top_burst.eq(0), self.is_stopped.eq(is_stopping)]
                    with m.If(~is_stopping):
                        m.d.comb += self.resolved.eq(plan.is_written)
                        finish_request()
            with m.State("FILL"), m.If(self.fills):
                m.d.sync += self.write_line.eq(self.write_line + 1)
                with m.If(self.write_line == self._last_line):
                    m.d.sync += self.read_line.eq(self._line)
                    m.next = "READ"
