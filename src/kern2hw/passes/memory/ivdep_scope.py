"""Limits each `#pragma ivdep` to the accesses for which the emulator checks it."""

from dataclasses import replace

from kern2hw.analysis.alias_analysis import may_alias
from kern2hw.analysis.indexing import find_indexed_accesses
from kern2hw.ir.attributes import Ivdep, Space
from kern2hw.ir.opcodes import MEMORY, Opcode
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.ir.program import Kernel


def _limit_loop_ivdeps(kernel: Kernel, loop: Loop) -> tuple[Ivdep, ...]:
    ops = list(walk_ops(loop.body))
    if any(op.opcode is Opcode.BARRIER for op in ops):
        return ()
    accessed = dict.fromkeys(op.target for op in ops if op.opcode in MEMORY)
    plain = {op.target for op in ops if op.opcode in (Opcode.LOAD, Opcode.STORE)}
    # An on-chip atomic is a load and a store. Global ones may pass each other, but no plain access.
    atomic = {
        op.target
        for op in ops
        if op.opcode is Opcode.ATOMIC
        if not op.target.is_buffer or any(may_alias(op.target, other) for other in plain)
    }
    indexed = {op.target for op in find_indexed_accesses(kernel.body, loop)}
    unchecked = atomic | {target for target in accessed if target.space is Space.PRIVATE} - indexed
    ivdeps = []
    for ivdep in loop.info.ivdeps:
        if ivdep.objects is not None:
            ivdep = ivdep._replace(objects=tuple(target for target in ivdep.objects if target not in atomic))
        elif unchecked:
            ivdep = ivdep._replace(objects=tuple(target for target in accessed if target not in unchecked))
        ivdeps.append(ivdep)
    return tuple(ivdeps)


def limit_ivdeps(kernel: Kernel) -> Kernel:
    """Keep the dependences of atomics, of barrier loops and of would-be registers. This modifies `kernel`.

    #pragma ivdep                                     #pragma ivdep array(out)
    for (i) out[i] = atomic_inc(&bins[i & 3]);   ->   for (i) out[i] = atomic_inc(&bins[i & 3]);

    Before:
        kernel k(@a) checked
          @t = local {size=4}
          loop count 4 {ivdeps=[Ivdep(objects=None, safelen=None)]}
            %x:32 = atomic @t[0], 1 {atomic=AtomicOperation.ADD}
            store @a[0], %x
          end
    After:
        kernel k(@a) checked
          @t = local {size=4}
          loop count 4 {ivdeps=[Ivdep(objects=[@a], safelen=None)]}
            %x:32 = atomic @t[0], 1 {atomic=AtomicOperation.ADD}
            store @a[0], %x
          end
    """
    for loop in (op for op in walk_ops(kernel.body) if isinstance(op, Loop) and op.info.ivdeps):
        if (ivdeps := _limit_loop_ivdeps(kernel, loop)) != loop.info.ivdeps:
            loop.info = replace(loop.info, ivdeps=ivdeps)
    return kernel
