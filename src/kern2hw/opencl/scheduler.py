"""Runs commands once their predecessor events have finished.

One thread at a time drives the devices: a thread blocked in a call, or else the background thread. It
releases `lock` while a device runs, so that the host's other threads can keep enqueueing.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable

from kern2hw.errors import DataRace, Error
from kern2hw.host.backend import OutOfMemory
from kern2hw.opencl.callbacks import Callbacks
from kern2hw.opencl.connection import Connection
from kern2hw.opencl.constants import COMPLETE, RUNNING, SUBMITTED, ApiError, Code
from kern2hw.opencl.contents import move_buffers_to_device
from kern2hw.opencl.deadlock_detector import DeadlockDetector, find_blocked_events
from kern2hw.opencl.objects import Context, Event, HostTransfer, Launch, Transfer
from kern2hw.opencl.session import DeviceCommand, Session
from kern2hw.opencl.shared_memory import SharedMemory

_BATCH_SECONDS = 0.005  # the delay for batching commands, unless the host flushes or waits
_POLLING_SECONDS = 0.2  # after the last command, for which deferred ones need no wakeup call
_IDLE_POLL_SECONDS = 0.001, 0.05  # for an idle device: (some event may progress, all are blocked)


class _CountingCondition(threading.Condition):
    """Skips `notify_all` while no thread waits, which is the usual case."""

    _waiter_count = 0

    def wait(self, timeout: float | None = None) -> bool:
        self._waiter_count += 1
        try:
            return super().wait(timeout)
        finally:
            self._waiter_count -= 1

    def notify_all(self) -> None:
        if self._waiter_count:
            super().notify_all()


class Scheduler:
    """Every method but `run_in_background` needs `lock`."""

    def __init__(
        self, callbacks: Callbacks, shared: SharedMemory, deadlock_detector: DeadlockDetector
    ) -> None:
        self.lock = threading.Lock()
        self.deadlock_detector = deadlock_detector
        self.run_deferred_calls: Callable[[Connection], None] = lambda host: None
        self._callbacks, self._shared = callbacks, shared
        self._changed = _CountingCondition(self.lock)
        self._has_work, self._flush_requested = threading.Event(), threading.Event()
        self._unfinished: dict[Event, None] = {}
        self._ready: deque[Event] = deque()
        self._busy_sessions: dict[Session, None] = {}
        self._waits: list[Collection[Event]] = []
        self._driving, self._change_count = False, 0
        self._exclusive_waiter_count = 0  # threads in `await_devices`

    def enqueue_event(self, event: Event, wait_list: Iterable[Event], *, barrier: bool = False) -> None:
        if event.context.failure:
            raise ApiError(event.context.failure)
        self._unfinished[event] = None
        if not (queue := event.queue):
            event.status = SUBMITTED
            return
        predecessors = {*wait_list, queue.barrier} if queue.barrier else set(wait_list)
        queue.unfinished[event] = None
        if barrier or queue.in_order:
            queue.barrier = event
        if any(other.status < 0 for other in predecessors):
            self.finish_event(event, Code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
            return
        for other in predecessors:
            if not other.finished:
                self._add_dependency(event, other)
        if not event.blockers:
            self._ready.append(event)
        self._notify_change()

    def _add_dependency(self, event: Event, other: Event) -> None:
        event.predecessors.add(other)
        other.successors.append(event)
        if not (other.device_command and _is_same_device(event, other)):
            event.blockers.add(other)

    def _remove_blocker(self, event: Event, blocker: Event) -> None:
        if blocker in event.blockers:
            event.blockers.remove(blocker)
            if not event.blockers:
                self._ready.append(event)

    def _notify_change(self) -> None:
        self.deadlock_detector.reset()
        self._changed.notify_all()
        self._change_count += 1
        if not self._has_work.is_set():
            self._has_work.set()

    def notify_pipe_write(self) -> None:
        """Resume the devices, since a kernel may be blocked on a host pipe that now has packets."""
        self._notify_change()
        self._flush_requested.set()

    def flush(self) -> None:
        if self._ready:
            self._flush_requested.set()

    def post_due_callbacks(self, event: Event) -> None:
        """Post the callbacks that the status of `event` has triggered."""
        for callback in [callback for callback in event.callbacks if event.status <= callback.status]:
            event.callbacks.remove(callback)
            status = event.status if event.status < 0 else callback.status
            self._callbacks.post_callback(
                callback.function, event.address, status, callback.user_data, keep_alive=event
            )

    def _set_status(self, event: Event, status: int) -> None:
        if not event.finished:
            event.status = status
            if event.callbacks:
                self.post_due_callbacks(event)

    def finish_event(self, first: Event, status: int) -> None:
        """Finish `first` with `status`. A negative status propagates to all of its successors."""
        worklist = [first]
        for event in worklist:  # a worklist, extended in the loop
            if event.finished:
                continue
            self._set_status(event, status)
            del self._unfinished[event]
            if queue := event.queue:
                del queue.unfinished[event]
                if queue.barrier is event:  # a failed command may finish out of order
                    queue.barrier = next(reversed(queue.unfinished), None) if status < 0 else None
            if isinstance(event.work, Launch):
                for contents in event.work.contents:
                    contents.users.discard(event)
            elif isinstance(event.work, HostTransfer):
                event.work.contents.users.discard(event)
            for successor in event.successors:
                successor.predecessors.discard(event)
                successor.start = max(successor.start, event.end)
                self._remove_blocker(successor, event)
            if status < 0:
                worklist += event.successors
                status = event.context.failure or Code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
            event.successors, event.predecessors, event.blockers = [], set(), set()
            event.work = event.device_command = None
        self._notify_change()

    def wait(self, host: Connection, events: Collection[Event]) -> None:
        self._waits.append(events)
        try:
            for event in events:
                while not event.finished:
                    self._run_step(host)
        finally:
            self._waits.remove(events)

    def run_in_background(self, host: Connection) -> None:
        while True:
            self._has_work.wait()
            self._shared.set_polling(True)
            idle_count = 0
            while idle_count * _BATCH_SECONDS < _POLLING_SECONDS:
                change_count = self._change_count
                self._flush_requested.wait(_BATCH_SECONDS)
                self._flush_requested.clear()
                with self.lock:
                    self.run_deferred_calls(host)
                    while self._unfinished and not self._waits:
                        self._run_step(host)
                    is_idle = not self._unfinished and change_count == self._change_count
                idle_count = idle_count + 1 if is_idle else 0
            self._shared.set_polling(False)
            with self.lock:
                self.run_deferred_calls(host)
                if not self._unfinished:
                    self._has_work.clear()

    def await_devices(self) -> None:
        """Wait until no other thread uses a device. That holds until the caller releases `lock`."""
        self._exclusive_waiter_count += 1
        self._changed.wait_for(lambda: not self._driving)
        self._exclusive_waiter_count -= 1
        self._changed.notify_all()

    def _call_unlocked[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Call `function`, which uses a device, with `lock` released."""
        self._driving = True
        self.lock.release()
        try:
            return function(*arguments)
        finally:
            self.lock.acquire()
            self._driving = False
            self._changed.notify_all()

    def _run_step(self, host: Connection) -> None:
        if self._shared.has_deferred_calls:
            self.run_deferred_calls(host)
        elif self._driving or self._exclusive_waiter_count:
            self._changed.wait()
        elif self._ready:
            self._start_event(self._ready.popleft(), host)
        elif not [session for session in list(self._busy_sessions) if self._advance_session(session, host)]:
            self._check_for_deadlock()

    def _start_event(self, event: Event, host: Connection) -> None:
        if event.finished:
            return
        work = event.work
        event.submitted = time.monotonic_ns()
        event.start = max(event.start, event.submitted)
        try:
            if isinstance(work, Launch):
                has_finished = self._make_resident(event, work) and self._launch_kernel(event, work)
            else:
                has_finished = self._start_transfer(event, work, host)
        except (Error, OSError) as error:
            self._fail_contexts([event.context], error)
            return
        if has_finished:
            event.end = event.start + time.monotonic_ns() - event.submitted
            self.finish_event(event, COMPLETE)

    def _start_transfer(self, event: Event, transfer: Transfer | None, host: Connection) -> bool:
        """Start `transfer`, and return whether it has finished."""
        self._set_status(event, RUNNING)
        if isinstance(transfer, HostTransfer) and transfer.rows and not transfer.contents.is_in_host_memory:
            self._submit_transfer(event, transfer, host)
            return False
        if transfer:
            self._call_unlocked(transfer, host)
        return True

    def _submit_transfer(self, event: Event, transfer: HostTransfer, host: Connection) -> None:
        session = transfer.contents.session
        assert session
        events = self._call_unlocked(transfer.submit_rows, host, session)
        event.device_command = session.track_events(event, events)
        self._busy_sessions[session] = None
        transfer.contents.users.add(event)

    def _make_resident(self, event: Event, launch: Launch) -> bool:
        """Move the buffers of `launch` to its device. Return False if `event` must first wait for others."""
        session = launch.session
        if not (absent := [contents for contents in launch.contents if contents.session is not session]):
            return True
        if users := {user for contents in absent if contents.pinned for user in contents.users}:
            for user in users:  # another program's kernels have a buffer
                self._add_dependency(event, user)
            return False
        try:
            self._call_unlocked(move_buffers_to_device, launch.contents, session)
        except OutOfMemory as error:
            event.allocation_error = str(error)
            if not (users := {user for contents in session.residents for user in contents.users}):
                raise
            for user in users:  # memory may be available once they finish
                event.blockers.add(user)
                self._add_dependency(event, user)
            return False
        return True

    def _launch_kernel(self, event: Event, launch: Launch) -> bool:
        """Start `launch`, and return whether it has finished.

        It runs inline only if every unfinished command follows it, so that the race detector misses nothing.
        """
        session, command, queue = launch.session, launch.build_command(), event.queue
        assert queue
        if (
            (backend := session.inline_backend)
            and len(self._unfinished) == (len(queue.unfinished) if queue.in_order else 1)
            and self._call_unlocked(backend.run_inline, command)
        ):
            return True
        event.device_command = session.submit_launch(
            event,
            queue if queue.in_order else event,
            command,
            [buffer.get_storage() for buffer in launch.buffers],
            [other.device_command for other in event.predecessors if other.device_command],
        )
        self._busy_sessions[session] = None
        for contents in launch.contents:
            contents.users.add(event)
        self._set_status(event, SUBMITTED)
        for successor in event.successors:
            if _is_same_device(successor, event):
                self._remove_blocker(successor, event)
        return False

    def _advance_session(self, session: Session, host: Connection) -> bool:
        """Advance the device of `session`. Return whether any command finished, failed or moved data."""
        if not session.busy:
            self._busy_sessions.pop(session, None)
            return False
        ended: list[DeviceCommand] = []
        try:
            ended, started, has_progressed = self._call_unlocked(session.advance_device)
            for device_command in ended:
                if isinstance(work := device_command.owner.work, HostTransfer):
                    self._call_unlocked(work.deliver_rows, host, device_command.events)
        except (Error, OSError) as error:
            self._fail_contexts([c.owner.context for c in (*ended, *session.active_commands)], error)
            return True
        for device_command in started:
            self._set_status(device_command.owner, RUNNING)
        for device_command in ended:
            event = device_command.owner
            event.start = max(event.start, device_command.start)
            event.end = (
                device_command.end
                if session.untimed or isinstance(event.work, HostTransfer)
                else event.start + device_command.end - device_command.start
            )
            self.finish_event(event, COMPLETE)
        if not session.busy:
            self._busy_sessions.pop(session, None)
        return has_progressed

    def _check_for_deadlock(self) -> None:
        sessions = list(self._busy_sessions)
        try:
            snapshots = {session: session.inspect_kernels() for session in sessions}
        except Error as error:
            self._fail_contexts(
                [
                    device_command.owner.context
                    for session in sessions
                    for device_command in session.active_commands
                ],
                error,
            )
            return
        graphs = {session: graph for session, (graph, _) in snapshots.items()}
        if self._ready or (graphs and not any(graphs.values())):
            return
        blocked_events = find_blocked_events(self._unfinished, graphs)
        if report := self.deadlock_detector.detect_deadlock(
            blocked_events, graphs, self._waits, self._callbacks.idle
        ):
            self._fail_contexts([event.context for event in blocked_events], Error(report))
        elif self._unfinished and not any(running for _, running in snapshots.values()):
            self._changed.wait(_IDLE_POLL_SECONDS[len(blocked_events) == len(self._unfinished)])

    def _fail_contexts(self, contexts: Iterable[Context], error: Exception) -> None:
        """Fail all current and future commands of `contexts`, whose results can no longer be trusted."""
        code = Code.MEM_OBJECT_ALLOCATION_FAILURE if isinstance(error, OutOfMemory) else Code.OUT_OF_RESOURCES
        print(f"kern2hw: {error}\nkern2hw: the context's commands fail with CL_{code.name}", file=sys.stderr)
        if isinstance(error, DataRace):  # library code often has races that are harmless on a GPU
            print("kern2hw: to run it anyway, use kern2hw exec --no-checks", file=sys.stderr)
        failed = set(contexts)
        self._shared.invalidate_repeats()
        for session in list(self._busy_sessions):
            if any(device_command.owner.context in failed for device_command in session.active_commands):
                failed.update(device_command.owner.context for device_command in session.abort_commands())
                del self._busy_sessions[session]
        for context in failed:
            context.failure = code
            if context.on_error.function:
                text = str(error).encode(errors="replace")
                self._callbacks.post_callback(
                    context.on_error.function, text, 0, 0, context.on_error.user_data
                )
        for event in [event for event in self._unfinished if event.context in failed]:
            self.finish_event(event, code)


def _is_same_device(event: Event, other: Event) -> bool:
    first, second = event.work, other.work
    return isinstance(first, Launch) and isinstance(second, Launch) and first.session is second.session
