"""Starts units, logs their start and finish cycles, and stalls the bus while the host waits."""

from amaranth.hdl import Cat, Module, Mux, ResetInserter, Signal, Value

from kern2hw import register_map as registers
from kern2hw.hardware.channels import RingWriter
from kern2hw.hardware.lib.delay import add_delay
from kern2hw.hardware.registers import RegisterFile
from kern2hw.schedule.blocks import HOST_DEPTH


class Control:
    """Implements WAIT, WATCH, RESET, RESUME, `start` and the log. The logic is added to `m`.

    WAIT lets one batch of requests contain dependent launches, each preceded by a WAIT. If a WAIT ends while
    a unit is busy, the remaining writes are dropped, which the host detects from the log.

    start, done     One-cycle pulses, a bit for each unit.
    reset           The soft reset of kernels and channels. It is also high at power-up.
    stop            High from RESET until `is_stopped` (in), if the design `has_written_caches`. The soft
                    reset follows, so that it loses none of their stores.
    watch           One-cycle pulse.
    event_pending   In. There is a fault or output, which the host must handle before another launch.
    """

    def __init__(
        self, m: Module, register_file: RegisterFile, unit_count: int, *, has_written_caches: bool
    ) -> None:
        self.stop, self.is_stopped, self._has_written_caches = Signal(), Signal(), has_written_caches
        self.start, self.done, self.busy = Signal(unit_count), Signal(unit_count), Signal(unit_count)
        self.reset, self.event_pending = Signal(init=1), Signal()
        self.input_empty = Signal()  # in: a host input channel is empty
        self.service_request = Signal()
        self.watch = register_file.add_strobe(registers.WATCH, always=True)
        self.start_field, _ = register_file.add_writable(self.start, pulse=True)

        counter = Signal(registers.COUNTER_BITS)
        half = len(counter) // 2  # the carry between the halves is precomputed
        carry = add_delay(m, counter[:half] == (1 << half) - 2)
        m.d.sync += [counter[:half].eq(counter[:half] + 1), counter[half:].eq(counter[half:] + carry)]
        events = add_delay(m, Cat(self.start, self.done))
        entry = Cat(counter, add_delay(m, events))
        self.log = RingWriter(entry, add_delay(m, events.any()), max(HOST_DEPTH, 2 * unit_count))
        m.submodules.log = ResetInserter(self.reset)(self.log)

        # Delay completion until the kernel's last fault or output has reached `event_pending`.
        ended = add_delay(m, events[unit_count:], 3)
        finished, resume = Signal(), register_file.add_strobe(registers.RESUME, always=True)
        m.d.sync += [
            self.busy.eq(Mux(self.reset, 0, self.start | (self.busy & ~ended))),
            finished.eq(ended.any() | (finished & ~self.start.any() & ~resume)),
            self.service_request.eq(finished | self.event_pending | self.input_empty),
        ]
        self._build_bus_stall(m, register_file, resume)

    def _build_bus_stall(self, m: Module, register_file: RegisterFile, resume: Value) -> None:
        wait, reset = (
            register_file.add_strobe(registers.WAIT),
            register_file.add_strobe(registers.RESET, always=True),
        )
        timer, waiting = Signal(registers.TIMER_BITS + 1, init=16), Signal()
        work_pending = add_delay(m, self.busy.any() | self.event_pending)
        m.d.sync += timer.eq(timer - 1)
        with m.If(wait | reset | self.watch):
            m.d.sync += [
                timer.eq(register_file.data[: registers.TIMER_BITS]),
                register_file.stalled.eq(1),
                waiting.eq(wait),
                (self.stop if self._has_written_caches else self.reset).eq(reset),
            ]
        with m.Elif(self.stop):
            m.d.sync += [timer.eq(timer), self.stop.eq(~self.is_stopped), self.reset.eq(self.is_stopped)]
        with m.Elif(register_file.stalled & (timer[-1] | (waiting & self.service_request))):
            m.d.sync += [register_file.stalled.eq(0), self.reset.eq(0)]
            with m.If(waiting & work_pending):
                m.d.sync += register_file.halted.eq(1)
        with m.If(resume):
            m.d.sync += register_file.halted.eq(0)
