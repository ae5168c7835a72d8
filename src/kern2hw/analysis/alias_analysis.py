"""Alias analysis of memory objects."""

from kern2hw.ir.attributes import MemoryObject


def may_alias(a: MemoryObject, b: MemoryObject) -> bool:
    """Return whether `a` and `b` may be the same storage. Aliased buffers have the same base address."""
    return a is b or (a.is_buffer and b.is_buffer and not (a.restrict or b.restrict))
