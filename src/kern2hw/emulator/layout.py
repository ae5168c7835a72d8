"""The records that Python and the native code share. Every field is 64 bits wide."""

import ctypes
from enum import IntEnum

SLICE_FUEL = 1 << 15  # a kernel's time slice, in IR operations

# A stamp records one access: the time, then the site index, then four flags.
WRITE, ATOMIC, SHARED, HAS_NEXT_PLANE = 1, 2, 4, 8  # SHARED: other accessors did the same
SITE_SHIFT, TIME_SHIFT = 4, 20
MAX_SITES = 1 << (TIME_SHIFT - SITE_SHIFT)
PLANES = 3
ATOMIC_TABLE_SIZE = 1 << 12  # entries in the table of latest atomics, indexed by word offset
CHUNK_SHIFT = 15  # a shadow is packed and unpacked in chunks of 2**15 cells
DEFINED = 1  # in an origin shadow: the bytes hold a defined value. 0 means never written


class TaskState(IntEnum):
    """Why a task is not running. The scheduler returns to Python for `PRINTING` and above."""

    IDLE = 0
    READY = 1
    PREEMPTED = 2  # has used its time slice
    ASLEEP = 3  # until its `events` change
    PRINTING = 4
    FINISHED = 5
    FAULTED = 6
    UNPACKING = 7  # needs the chunk `detail[1]` of the shadow at `detail[0]`
    WARNING = 8  # has recorded a fault that cannot change the result, and will continue


class Fault(IntEnum):
    """Each comment lists the task's `detail`."""

    ADDRESS = 1  # object number, offset, whether the offset overflowed
    CHANNEL_INDEX = 2  # index
    BARRIER = 3  # the count of work-items that arrived, one that did, one that did not
    UNDEFINED = 4  # origin
    RACE = 5  # region, offset, the other stamp
    RESTRICT = 6  # region, offset, the other stamp
    IVDEP = 7  # region, offset, the other stamp, this iteration's tag, the first tag, `ivdep` index
    COPY = 8  # two work-items that pass different arguments to one group copy
    # Races whose result is the same on every target, with the `detail` of `RACE`:
    UNFENCED = 9  # a barrier separates the accesses, but its flags omit their address space
    EQUAL_WRITES = 10
    UNDEFINED_CHOICE = 11  # a warning, with the weak origin


def _make_fields(words: str, pointers: str = "") -> list[tuple[str, type]]:
    return [(n, ctypes.c_uint64) for n in words.split()] + [(n, ctypes.c_void_p) for n in pointers.split()]


class Shadow(ctypes.Structure):
    """One word in each plane for every `1 << shift` bytes of an object.

    `unpacked`, unless null, has a byte for each chunk, which is 1 if the chunk is unpacked. `visits` counts
    the cell accesses that tested it.
    """

    _fields_ = (*_make_fields("shift visits", "unpacked"), ("planes", ctypes.c_void_p * PLANES))


class Region(ctypes.Structure):
    """One memory object of a launch. `races`, `aliases` and `origins` are shadows, or null.

    Two pointers may access the same bytes only if they have the same `alias_tag`. The object starts at
    byte `alias_offset` of `aliases`.
    """

    _fields_ = _make_fields("size identity is_local alias_tag alias_offset", "base races aliases origins")


class FifoEnd(ctypes.Structure):
    """One end of a FIFO: its next slot, and the site and serial number of its latest failed call."""

    _fields_ = _make_fields("position site miss", "task")


class Fifo(ctypes.Structure):
    """A slot is `stride` bytes: `payload` of data, then the first `clocks` words of the sender's `known`."""

    _fields_ = (
        *_make_fields("level depth stride payload clocks", "slots"),
        ("reader", FifoEnd),
        ("writer", FifoEnd),
    )


class Task(ctypes.Structure):
    """One kernel's coroutine.

    `events` counts occurrences that could wake the task or show progress. `misses` counts its failed channel
    calls; it sleeps on those after `waits_since`, or if there are none, in the spin loop `detail[0]`.

    Logical time is per kernel. `now & item_mask` is the running work-item's index in its group, and the upper
    bits count steps. Accesses of the kernel of rank r before `known[r]` happen before this task's next one.
    The epochs are the times of the last barrier, and of the last one with each fence flag.
    """

    _fields_ = (
        *_make_fields("", "stack_pointer"),
        *_make_fields("state events asleep_at misses waits_since site fault warned_faults"),
        *_make_fields("", "scheduler fields regions ivdep_shadows"),
        *_make_fields("now item_mask group group_start acquired last_acquire"),
        *_make_fields("barrier_epoch local_epoch global_epoch"),
        *_make_fields("rank first_site", "known group_starts"),
        ("detail", ctypes.c_uint64 * 6),
    )


class Scheduler(ctypes.Structure):
    """`owners[site]` is twice its kernel's rank, plus 1 if an atomic may follow it.

    Accesses before `settled[rank]` happen before all future accesses. `released` is the vector clock that
    atomics release to. `latest` holds the time and 1 + the rank of the last atomic at each word offset.
    """

    _fields_ = (
        *_make_fields("", "stack_pointer"),
        *_make_fields("task_count cursor fuel_used ranks", "tasks fifos owners settled released latest"),
    )
