"""The opcodes and their meaning. An operation is also the value it produces: a bit vector of `width` bits.

Vectors and structs are split into scalars, or packed as their little-endian bytes. A float is its IEEE 754
bits. There is no `if`: pure operations always run, `select` merges paths, and every effect takes a one-bit
predicate as its first operand. A predicate is relative to the enclosing loop body. An effect whose
predicate is 0 does nothing and its result is unspecified; a `select` must keep that result from being seen.

Each entry below gives the operands in parentheses, then the property of `Op` that reads the attribute.

Leaves (in no body, usable anywhere)
  const       value: unsigned
  launch      launch_field; constant during one launch
  work_item   work_item_id; ID_BITS wide
  object      memory_object; OBJECT_BITS wide and equal to its `number`. The null object is const 0

Pure (`semantics.evaluate` defines each)
  add sub mul udiv sdiv urem srem and or xor (a, b);  not clz (a)
  shl lshr ashr (a, amount of any width);  eq ult slt (a, b) -> 1 bit;  select (condition, a, b)
  slice (a), low_bit;  concat (low part, ..., high part);  sext (a)
  fadd fsub fmul fdiv (a, b);  fsqrt (a);  fma (a, b, c);  feq flt fle (a, b) -> 1 bit
  fmad (a, b, c): a * b + c where contraction is allowed. The library's code defines its last bit, except
              that the front end folds one of constants as `fma`
  fconvert sitofp uitofp fptosi fptoui (a); the integer side is 32 or 64 bits
  identity (object) -> 32 bits: 0 for null and for a NULL buffer argument, and equal for two objects exactly
              when they are the same storage. Only good for comparing
  call (arguments...), callee; a pure library function

Effects. A pointer is three operands: object, signed 64-bit byte offset, and a sticky `offset_overflow` bit,
set when an index was too large for the offset to be exact. Passes replace the offset: see `AddressForm`.
  load (predicate, *pointer), access
  store (predicate, *pointer, value), access
  atomic (predicate, *pointer, value[, expected]) -> old value, access with `atomic` set
  declare (predicate), memory_object; a private object begins a new lifetime, with undefined contents
  channel_read (predicate, index) -> payload, channel_call; a poll adds a top bit for success
  channel_write (predicate, index, payload), channel_call; a poll yields one bit for success
  barrier fence (predicate), fence
  printf (predicate, values...), print_format
  rtl_call (predicate, arguments...), `get_rtl_function`; each has its own instance of the user's module
  loop (predicate, initial values...): see `Loop`
  result (loop), output_index into its `outputs`; follows the loop

Made by passes for the hardware only
  fault (predicate), fault_site
  buffer_index (predicate), buffer_count; counts its own executions modulo buffer_count
  channel_read or channel_write whose call has `lanes`: the payload is one item for each lane. A write's ends
              in the mask of the items that are present, and a read takes that `lane_mask` as a third operand
  channel_backlog (1), channel_call -> 1 bit, set only if the next iteration can read a whole packet at once
  group_any (condition) -> whether it holds for any work-item of the group
  barrier with no attribute: work-items synchronise, and skipping it is not a fault
  return (predicate, value); ends a library function while passes work on it
  umul smul (a, b): the product of operands of any widths, unsigned or signed
  parity (a), parity_masks: for each bit of the result, the mask of the bits of `a` whose XOR it is
  shared (arguments...), the scheduler's `get_routine`; a time-multiplexed library function
  lookup (index), table; 0 past its end
  store with a `write_mask` as its last operand: one bit for each equal part of the value, set to write it
  load or store whose access is `unaligned`: once addresses are lowered, see `hardware/unaligned.py`
  wait (1, distance); this iteration's guarded accesses follow those of the iteration `distance` earlier
  progress (1, condition); this iteration of a polling loop changed something. state_count: how many states
              the loop can pass through without that, or None if it has a trip count
"""

from enum import Enum


class Opcode(Enum):
    """What an operation does. `str` gives its mnemonic."""

    # Leaves
    CONST = "const"
    LAUNCH = "launch"
    WORK_ITEM = "work_item"
    OBJECT = "object"

    # Inputs of a loop body and of a library function
    PHI = "phi"
    PARAMETER = "parameter"

    # Pure: integers
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    UDIV = "udiv"
    SDIV = "sdiv"
    UREM = "urem"
    SREM = "srem"
    AND = "and"
    OR = "or"
    XOR = "xor"
    NOT = "not"
    CLZ = "clz"
    SHL = "shl"
    LSHR = "lshr"
    ASHR = "ashr"
    EQ = "eq"
    ULT = "ult"
    SLT = "slt"
    SELECT = "select"
    SLICE = "slice"
    CONCAT = "concat"
    SEXT = "sext"

    # Pure: floats
    FADD = "fadd"
    FSUB = "fsub"
    FMUL = "fmul"
    FDIV = "fdiv"
    FSQRT = "fsqrt"
    FMA = "fma"
    FMAD = "fmad"
    FEQ = "feq"
    FLT = "flt"
    FLE = "fle"
    FCONVERT = "fconvert"
    SITOFP = "sitofp"
    UITOFP = "uitofp"
    FPTOSI = "fptosi"
    FPTOUI = "fptoui"

    # Pure: other
    IDENTITY = "identity"
    CALL = "call"
    RESULT = "result"

    # Effects
    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic"
    DECLARE = "declare"
    CHANNEL_READ = "channel_read"
    CHANNEL_WRITE = "channel_write"
    BARRIER = "barrier"
    FENCE = "fence"
    PRINTF = "printf"
    RTL_CALL = "rtl_call"
    LOOP = "loop"

    # Made by passes for the hardware only
    FAULT = "fault"
    BUFFER_INDEX = "buffer_index"
    CHANNEL_BACKLOG = "channel_backlog"
    GROUP_ANY = "group_any"
    RETURN = "return"
    UMUL = "umul"
    SMUL = "smul"
    PARITY = "parity"
    SHARED = "shared"
    LOOKUP = "lookup"
    PROGRESS = "progress"
    WAIT = "wait"

    # The scheduler's loop control values and constraint graph nodes
    FIRST = "first"
    LAST = "last"
    TAG = "tag"
    EXIT = "exit"
    START = "start"
    END = "end"
    WRITE = "write"

    # The emulator's checks of undefined values: see `emulator/undefined.py`
    ORIGIN_LOAD = "origin_load"
    ORIGIN_STORE = "origin_store"
    UNDEFINED = "undefined"

    # The linter's symbolic value
    UNKNOWN = "unknown"

    __hash__ = object.__hash__  # Enum's hash is a Python function, too slow for the builder's tables

    def __str__(self) -> str:
        return self._value_


LEAVES = frozenset({Opcode.CONST, Opcode.LAUNCH, Opcode.WORK_ITEM, Opcode.OBJECT})
WIRING = frozenset({Opcode.SLICE, Opcode.CONCAT, Opcode.SEXT})
SHIFTS = frozenset({Opcode.SHL, Opcode.LSHR, Opcode.ASHR})
MEMORY = frozenset({Opcode.LOAD, Opcode.STORE, Opcode.ATOMIC})
CHANNEL = frozenset({Opcode.CHANNEL_READ, Opcode.CHANNEL_WRITE})
EFFECTS = (
    MEMORY
    | CHANNEL
    | {
        Opcode.DECLARE,
        Opcode.BARRIER,
        Opcode.FENCE,
        Opcode.PRINTF,
        Opcode.RTL_CALL,
        Opcode.LOOP,
        Opcode.FAULT,
        Opcode.BUFFER_INDEX,
        Opcode.CHANNEL_BACKLOG,
        Opcode.PROGRESS,
        Opcode.WAIT,
        Opcode.RETURN,
    }
)
FLOAT = frozenset(
    {
        Opcode.FADD,
        Opcode.FSUB,
        Opcode.FMUL,
        Opcode.FDIV,
        Opcode.FSQRT,
        Opcode.FMA,
        Opcode.FMAD,
        Opcode.FEQ,
        Opcode.FLT,
        Opcode.FLE,
        Opcode.FCONVERT,
        Opcode.SITOFP,
        Opcode.UITOFP,
        Opcode.FPTOSI,
        Opcode.FPTOUI,
    }
)
COMMUTATIVE = frozenset(
    {Opcode.ADD, Opcode.MUL, Opcode.UMUL, Opcode.SMUL, Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.EQ}
)
UNSIGNED_DIVISIONS = {Opcode.SDIV: Opcode.UDIV, Opcode.SREM: Opcode.UREM}  # by their signed counterparts
