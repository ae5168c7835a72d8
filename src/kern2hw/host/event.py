"""The events that queued commands return."""

import numpy as np

from kern2hw.host.backend import Command, Launch
from kern2hw.host.dispatcher import Dispatcher
from kern2hw.host.launch_conditions import list_failed_preconditions


class Event:
    """One queued command. An `empty` event, for a zero-size command, represents its predecessors."""

    def __init__(self, dispatcher: Dispatcher, commands: tuple[Command, ...], *, empty: bool) -> None:
        self.dispatcher, self.commands, self._empty = dispatcher, commands, empty

    def wait(self, timeout: float | None = None) -> None:
        """Raises `KernelFault`, `Deadlock` or `LinkError`, or `Timeout` after `timeout` seconds."""
        if not self._finished:
            self.dispatcher.wait(self.commands, timeout)
        with self.dispatcher.lock_aborts() as aborts:
            aborts.check_event(self.commands)

    @property
    def _finished(self) -> bool:
        return all(command.finished for command in self.commands)

    @property
    def done(self) -> bool:
        """Whether the command has finished, after running the device for one time slice."""
        if not self._finished:
            self.dispatcher.advance_backend(wait=True)
        with self.dispatcher.lock_aborts() as aborts:
            aborts.check_predecessors(self.commands)
            return self._finished

    @property
    def start_cycle(self) -> int:
        """The device's cycle counter when the command started. Both timestamps wait for it to finish."""
        end = self.end_cycle
        return end if self._empty else self.commands[0].start_cycle

    @property
    def end_cycle(self) -> int:
        self.wait()
        return max((command.end_cycle for command in self.commands), default=0)

    @property
    def failed_preconditions(self) -> list[str]:
        """The preconditions whose failure made this launch run its slow fallback. It waits for the launch."""
        self.wait()
        launches = (command for command in self.commands if isinstance(command, Launch) and not self._empty)
        return [text for launch in launches for text in list_failed_preconditions(launch)]


class ReadEvent(Event):
    """The event of `Queue.read`."""

    def __init__(self, event: Event, array: np.ndarray) -> None:
        super().__init__(event.dispatcher, event.commands, empty=event._empty)
        self._array = array

    def result(self, timeout: float | None = None) -> np.ndarray:
        """Wait as `wait` does, and return the data that was read."""
        self.wait(timeout)
        return self._array
