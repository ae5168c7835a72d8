"""Work-item functions, synchronisation, atomics and work-group copies."""

from functools import partial

from kern2hw.errors import CompileError
from kern2hw.frontend import memory, tree, values
from kern2hw.frontend.calls.call_site import CallSite, Handler
from kern2hw.frontend.conversions import convert_implicitly
from kern2hw.frontend.tree import Effect, Expr, LoweringContext
from kern2hw.frontend.types import UINT, ULONG, VOID, FloatType, IntType, ScalarType
from kern2hw.frontend.values import Value
from kern2hw.ir.attributes import (
    Access,
    AtomicOperation,
    Fence,
    IdKind,
    LaunchField,
    LaunchFieldName,
    LoopInfo,
    Space,
    WorkItemId,
)
from kern2hw.ir.opcodes import Opcode
from kern2hw.ir.ops import ID_BITS, Op

_IDS = (IdKind.GLOBAL, IdKind.LOCAL, IdKind.GROUP)
_OUT_OF_RANGE_VALUES: dict[str, int] = {
    LaunchFieldName.GLOBAL_SIZE: 1,
    LaunchFieldName.LOCAL_SIZE: 1,
    LaunchFieldName.NUM_GROUPS: 1,
    LaunchFieldName.GLOBAL_OFFSET: 0,
}
_FENCE_FLAGS = {1: Fence.LOCAL, 2: Fence.GLOBAL, 4: Fence.CHANNEL}
_ATOMICS = ("add", "sub", "xchg", "inc", "dec", "cmpxchg", "min", "max", "and", "or", "xor")


class GroupCopy(LoopInfo):
    """Marks the loop of an `async_work_group_copy`. Its phi is the index of the element to copy."""


def _emit_index_query(context: LoweringContext, name: str, dimension: int) -> Op:
    b, required_size = context.builder, context.attributes.reqd_work_group_size
    if name == "compute_id":
        return b.const((*context.compute_id, 0, 0, 0)[dimension], ID_BITS)
    if name == LaunchFieldName.LOCAL_SIZE and required_size:
        return b.const(required_size[dimension], ID_BITS)
    if name in _IDS:
        return b.get_leaf(Opcode.WORK_ITEM, ID_BITS, WorkItemId(IdKind(name), dimension))
    return b.get_leaf(Opcode.LAUNCH, ID_BITS, LaunchField(LaunchFieldName(name), dimension))


def _check_index_query(name: str, site: CallSite) -> Expr:
    def emit_ir(context: LoweringContext, dimension_argument: Value) -> Value:
        b = context.builder
        result = b.const(_OUT_OF_RANGE_VALUES.get(name, 0), ID_BITS)
        for dimension in range(3):
            result = b.select(
                b.binary(Opcode.EQ, dimension_argument[0], dimension),
                _emit_index_query(context, name, dimension),
                result,
            )
        return (b.resize(result, ULONG.bits),)

    return Effect(ULONG, site.loc, [convert_implicitly(site.get_arguments(1)[0], UINT)], emit_ir)


def _check_work_dim(site: CallSite) -> Expr:
    def emit_ir(context: LoweringContext) -> Value:
        b = context.builder
        return (b.resize(b.get_leaf(Opcode.LAUNCH, 2, LaunchField(LaunchFieldName.WORK_DIM)), UINT.bits),)

    return Effect(UINT, site.loc, site.get_arguments(0), emit_ir)


def _check_barrier_or_fence(opcode: Opcode, site: CallSite) -> Expr:
    def emit_ir(context: LoweringContext, flags: Value) -> Value:
        fence = Fence(0)
        for bit, member in _FENCE_FLAGS.items():
            if flags[0].constant is None or flags[0].constant & bit:
                fence |= member
        context.builder.emit_effect(opcode, (context.predicate,), 0, fence)
        return ()

    return Effect(VOID, site.loc, [convert_implicitly(site.get_arguments(1)[0], UINT)], emit_ir)


def _check_atomic(operation: str, site: CallSite) -> Expr:
    address, *data_arguments = site.get_arguments({"inc": 1, "dec": 1, "cmpxchg": 3}.get(operation, 2))
    pointer = site.check_pointer(address, writes=True)
    ctype = pointer.target
    if not isinstance(ctype, ScalarType) or ctype.bits not in (32, 64):
        raise site.make_overload_error()
    if isinstance(ctype, FloatType) and operation != "xchg":
        raise site.make_overload_error()
    if pointer.qualifiers.space is Space.PRIVATE:
        raise CompileError(f"'{site.name}' needs a pointer to __global or __local memory", address.loc)
    if operation in ("inc", "dec"):
        operation, data_arguments = (
            "add" if operation == "inc" else "sub",
            [tree.make_integer(UINT, site.loc, 1)],
        )
    elif operation in ("min", "max"):
        operation = "su"[isinstance(ctype, IntType) and not ctype.signed] + operation
    access = Access(pointer.qualifiers.space or Space.GLOBAL, ctype.size, atomic=AtomicOperation(operation))

    def emit_ir(context: LoweringContext, pointer_value: Value, *operands: Value) -> Value:
        args = (context.predicate, *pointer_value, *(operand[0] for operand in reversed(operands)))
        return (context.builder.emit_effect(Opcode.ATOMIC, args, ctype.bits, access),)

    return Effect(
        ctype,
        site.loc,
        [address, *(convert_implicitly(value, ctype) for value in data_arguments)],
        emit_ir,
        repeatable=False,
    )


def _check_group_copy(site: CallSite) -> Expr:
    """Work-item k of n copies elements k, k + n, k + 2n and so on."""
    strided = "strided" in site.name
    destination, source, count, *rest = site.get_arguments(4 + strided)
    destination_type = site.check_pointer(destination, writes=True)
    source_type, ctype = site.check_pointer(source, destination_type.target), destination_type.target
    if not ctype.complete:
        raise site.make_overload_error()
    stride = rest[0] if strided else tree.make_integer(UINT, site.loc, 1)
    gathers = destination_type.qualifiers.space is Space.LOCAL

    def emit_ir(
        context: LoweringContext,
        destination_pointer: Value,
        source_pointer: Value,
        count_value: Value,
        stride_value: Value,
        event: Value,
    ) -> Value:
        b = context.builder
        local_linear_id, group_size = b.const(0, 32), b.const(1, 32)
        for dimension in (2, 1, 0):
            index, size = (
                b.resize(_emit_index_query(context, name, dimension), 32)
                for name in (IdKind.LOCAL, LaunchFieldName.LOCAL_SIZE)
            )
            local_linear_id, group_size = (
                b.binary(Opcode.ADD, b.binary(Opcode.MUL, local_linear_id, size), index),
                b.binary(Opcode.MUL, group_size, size),
            )
        loop = b.open_loop(
            b.all_of(context.predicate, b.binary(Opcode.ULT, local_linear_id, count_value[0])),
            GroupCopy(id=context.get_loop_id(emit_ir)),
        )
        element_index = b.phi(loop, local_linear_id)
        strided_index = b.binary(Opcode.MUL, b.resize(element_index, 64), stride_value[0])
        read_index, write_index = (
            (strided_index, element_index) if gathers else (element_index, strided_index)
        )
        loop_context = memory.PredicatedPoint(b, b.true)
        value = memory.emit_load(
            loop_context,
            values.index_pointer(b, source_pointer, read_index, ctype.size, signed=False),
            ctype,
            source_type.qualifiers,
        )
        memory.emit_store(
            loop_context,
            values.index_pointer(b, destination_pointer, write_index, ctype.size, signed=False),
            ctype,
            destination_type.qualifiers,
            value,
        )
        next_index = b.binary(Opcode.ADD, element_index, group_size)
        b.close_loop(loop, [next_index], b.binary(Opcode.ULT, next_index, count_value[0]))
        return event

    operands = [
        destination,
        source,
        convert_implicitly(count, UINT),
        convert_implicitly(stride, ULONG),
        convert_implicitly(rest[-1], UINT),
    ]
    return Effect(UINT, site.loc, operands, emit_ir, repeatable=False)


def _check_wait_events(site: CallSite) -> Expr:
    def emit_ir(context: LoweringContext, *_: Value) -> Value:
        context.builder.emit_effect(Opcode.BARRIER, (context.predicate,), 0, Fence.LOCAL | Fence.GLOBAL)
        return ()

    return Effect(VOID, site.loc, site.get_arguments(2), emit_ir)


HANDLERS: dict[str, Handler] = {
    **{
        f"get_{name}": partial(_check_index_query, name)
        for name in (*_IDS, *_OUT_OF_RANGE_VALUES, "compute_id")
    },
    "get_work_dim": _check_work_dim,
    "barrier": partial(_check_barrier_or_fence, Opcode.BARRIER),
    "work_group_barrier": partial(_check_barrier_or_fence, Opcode.BARRIER),
    **dict.fromkeys(
        ("mem_fence", "read_mem_fence", "write_mem_fence"), partial(_check_barrier_or_fence, Opcode.FENCE)
    ),
    **{
        f"{prefix}_{name}": partial(_check_atomic, name) for prefix in ("atomic", "atom") for name in _ATOMICS
    },
    "async_work_group_copy": _check_group_copy,
    "async_work_group_strided_copy": _check_group_copy,
    "wait_group_events": _check_wait_events,
    "prefetch": lambda site: Effect(VOID, site.loc, site.get_arguments(2), lambda *_: ()),
    "__fpga_reg": lambda site: tree.make_apply(
        site.get_arguments(1)[0].type, site.loc, site.operands, values.emit_identity
    ),
}
