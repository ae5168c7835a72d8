"""OpenCL C's types and their layout."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from kern2hw.frontend import limits
from kern2hw.ir.attributes import DataType, Space
from kern2hw.ir.ops import OBJECT_BITS, OFFSET_BITS

VECTOR_WIDTHS = (2, 3, 4, 8, 16)


class Part(NamedTuple):
    """One of the IR values that together hold a value of some type."""

    offset: int  # bytes
    width: int
    suffix: str = ""  # appended to the variable's name in waveforms


@dataclass(frozen=True)
class Qualifiers:
    space: Space | None = None  # a pointer with none may point into any space
    const: bool = False
    volatile: bool = False
    restrict: bool = False
    align: int | None = None  # overrides the type's alignment; from a typedef or a packed struct

    def __or__(self, other: Qualifiers) -> Qualifiers:
        return Qualifiers(
            self.space or other.space,
            self.const or other.const,
            self.volatile or other.volatile,
            self.restrict or other.restrict,
            min(filter(None, (self.align, other.align)), default=None),
        )

    def get_access_alignment(self, ctype: Type) -> int:
        """Return the alignment that an access to an lvalue of `ctype` with these qualifiers may assume."""
        return min(self.align or ctype.align, ctype.align)


UNQUALIFIED = Qualifiers()


class Type:
    """`size` and `align` are in bytes. An array or a union is one part: its bytes."""

    @cached_property
    def size(self) -> int:
        return 1  # of void, for pointer arithmetic

    @cached_property
    def align(self) -> int:
        return self.size

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return (Part(0, 8 * self.size),)

    @property
    def complete(self) -> bool:
        return True

    @property
    def in_registers(self) -> bool:
        """Whether a variable of this type can be held in registers rather than memory."""
        return True

    @property
    def data_type(self) -> DataType:
        return DataType(str(self), self.size)


class VoidType(Type):
    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return ()

    @property
    def complete(self) -> bool:
        return False

    def __str__(self) -> str:
        return "void"


@dataclass(frozen=True)
class ScalarType(Type):
    name: str = field(compare=False)
    bits: int

    @cached_property
    def size(self) -> int:
        return 1 << ((self.bits - 1) // 8).bit_length()

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return (Part(0, self.bits),)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class IntType(ScalarType):
    signed: bool
    exact: bool = False  # from ihc_apint.h, so never promoted

    @property
    def min_value(self) -> int:
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def max_value(self) -> int:
        return (1 << (self.bits - self.signed)) - 1

    def can_represent(self, value: int) -> bool:
        return self.min_value <= value <= self.max_value

    @property
    def data_type(self) -> DataType:
        code = f"{'i' if self.signed else 'u'}{self.size}" if self.size <= 8 else f"V{self.size}"
        return DataType(self.name, self.size, code, self.bits if self.bits < 8 * self.size else None)


@dataclass(frozen=True)
class FloatType(ScalarType):
    @property
    def data_type(self) -> DataType:
        return DataType(self.name, self.size, f"f{self.size}")


@dataclass(frozen=True)
class VectorType(Type):
    element: ScalarType
    count: int
    is_gnu: bool = field(default=False, compare=False)  # from `vector_size`: a cast reinterprets its bits

    @cached_property
    def size(self) -> int:
        return self.element.size << (self.count - 1).bit_length()

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return tuple(Part(k * self.element.size, self.element.bits, f"_s{k:x}") for k in range(self.count))

    @property
    def data_type(self) -> DataType:
        return replace(self.element.data_type, name=str(self), size=self.size, count=self.count)

    def __str__(self) -> str:
        return f"{self.element}{self.count}"


@dataclass(frozen=True)
class PointerType(Type):
    target: Type
    qualifiers: Qualifiers = UNQUALIFIED  # of the target

    @cached_property
    def size(self) -> int:
        return 8

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return Part(0, OBJECT_BITS, "_object"), Part(0, OFFSET_BITS), Part(0, 1, "_wild")

    @property
    def data_type(self) -> DataType:
        return DataType(str(self), self.size, "u8")

    def __str__(self) -> str:
        space = f"__{self.qualifiers.space.value} " if self.qualifiers.space else ""
        return f"{space}{'const ' * self.qualifiers.const}{self.target} *"


@dataclass(frozen=True)
class ArrayType(Type):
    element: Type
    count: int | None
    size_multiple: int = 1  # the alignment of the elements' typedef, which may exceed their size

    @cached_property
    def size(self) -> int:
        return _round_up(self.element.size * (self.count or 0), self.size_multiple)

    @cached_property
    def align(self) -> int:
        return self.element.align

    @property
    def complete(self) -> bool:
        return self.count is not None

    @property
    def in_registers(self) -> bool:
        return False

    @property
    def data_type(self) -> DataType:
        return DataType(str(self), self.size, count=self.count or 0, element=self.element.data_type)

    def __str__(self) -> str:
        base, bracket, inner = str(self.element).partition("[")
        return f"{base}[{'' if self.count is None else self.count}]{bracket}{inner}"


@dataclass(frozen=True)
class PipeType(Type):
    """A value of this type identifies a pipe, and is a constant once calls are inlined."""

    element: Type
    access: str | None  # "read_only" or "write_only"; a program-scope pipe has neither
    blocking: bool = field(default=False, compare=False)

    @cached_property
    def size(self) -> int:
        return 4

    def __str__(self) -> str:
        return f"{self.access or ''} pipe {self.element}".lstrip()


class Field(NamedTuple):
    name: str  # empty for an anonymous struct or union
    type: Type
    qualifiers: Qualifiers
    align: int  # after attributes and `#pragma pack`
    offset: int = 0


@dataclass(eq=False)
class StructType(Type):
    """A struct or a union. It is incomplete until `define_layout` is called."""

    name: str
    is_union: bool
    fields: tuple[Field, ...] = ()
    defined: bool = False

    def define_layout(self, fields: list[Field], align: int) -> None:
        laid_out, end = [], 0
        for member in fields:
            offset = 0 if self.is_union else _round_up(end, member.align)
            laid_out.append(member._replace(offset=offset))
            end, align = max(end, offset + member.type.size), max(align, member.align)
        self.fields, self.defined = tuple(laid_out), True
        self.size, self.align = _round_up(end, align), align
        self._in_registers = not self.is_union and all(member.type.in_registers for member in fields)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        if not self.in_registers:
            return (Part(0, 8 * self.size),)
        return tuple(
            Part(member.offset + part.offset, part.width, f"_{member.name}{part.suffix}")
            for member in self.fields
            for part in member.type.parts
        )

    @property
    def complete(self) -> bool:
        return self.defined

    @property
    def in_registers(self) -> bool:
        return self.defined and self._in_registers and self.size <= limits.MAX_STRUCT_COPY_BYTES

    @property
    def data_type(self) -> DataType:
        fields: list[tuple[str, int, DataType]] = []
        for member in self.fields:
            member_type = member.type.data_type
            inner = [(member.name, 0, member_type)] if member.name else member_type.fields
            fields += ((name, member.offset + offset, ctype) for name, offset, ctype in inner)
        return DataType(self.name, self.size if self.defined else 1, fields=tuple(fields))

    def find_member_path(self, name: str) -> list[Field]:
        """Return the field `name`, preceded by the anonymous members that contain it; empty if absent."""
        for member in self.fields:
            if member.name == name:
                return [member]
            if (
                not member.name
                and isinstance(member.type, StructType)
                and (subpath := member.type.find_member_path(name))
            ):
                return [member, *subpath]
        return []

    def __str__(self) -> str:
        return self.name


VOID = VoidType()
BOOL = IntType("bool", 1, signed=False)
HALF, FLOAT, DOUBLE = FloatType("half", 16), FloatType("float", 32), FloatType("double", 64)
_INTEGERS = {
    (bits, signed): IntType(name if signed else f"u{name}", bits, signed)
    for name, bits in (("char", 8), ("short", 16), ("int", 32), ("long", 64))
    for signed in (True, False)
}
CHAR, INT, UINT = _INTEGERS[8, True], _INTEGERS[32, True], _INTEGERS[32, False]
LONG, ULONG = _INTEGERS[64, True], _INTEGERS[64, False]

_ELEMENTS: list[ScalarType] = [*_INTEGERS.values(), HALF, FLOAT, DOUBLE]
_BUILTIN_TYPES: dict[str, Type] = {
    **{scalar.name: scalar for scalar in _ELEMENTS},
    **{f"{scalar}{n}": VectorType(scalar, n) for scalar in _ELEMENTS for n in VECTOR_WIDTHS},
    **dict.fromkeys(("size_t", "uintptr_t"), ULONG),
    **dict.fromkeys(("ptrdiff_t", "intptr_t"), LONG),
    **dict.fromkeys(("event_t", "cl_mem_fence_flags"), UINT),
    **dict.fromkeys(("bool", "_Bool"), BOOL),
    "void": VOID,
}
_IMAGES = ("1d", "1d_array", "1d_buffer", "2d", "2d_array", "3d")
UNSUPPORTED_TYPES = frozenset({"sampler_t", *(f"image{shape}_t" for shape in _IMAGES)})


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def find_builtin_type(name: str) -> Type | None:
    return _BUILTIN_TYPES.get(name)


def get_integer_type(bits: int, signed: bool) -> IntType:
    """Return the standard integer type of width `bits`, or else an exact-width type."""
    return _INTEGERS.get((bits, signed)) or make_exact_integer(bits, signed)


def make_exact_integer(bits: int, signed: bool) -> IntType:
    return IntType(f"{'' if signed else 'u'}int{bits}_t", bits, signed, exact=True)


def parse_exact_width_type(name: str) -> IntType | None:
    match = re.fullmatch(r"(u?)int([1-9][0-9]{0,3})_t", name)
    return (
        make_exact_integer(int(match[2]), not match[1])
        if match and int(match[2]) <= limits.MAX_INTEGER_BITS
        else None
    )


def get_element_type(ctype: Type) -> Type:
    return ctype.element if isinstance(ctype, VectorType) else ctype


def get_lane_count(ctype: Type) -> int:
    return ctype.count if isinstance(ctype, VectorType) else 1


def make_lane_type(element: ScalarType, lanes: int) -> ScalarType | VectorType:
    return VectorType(element, lanes) if lanes > 1 else element


def strip_array_types(ctype: Type) -> Type:
    """Return the innermost element type of an array type, or `ctype` itself if it is not an array."""
    return strip_array_types(ctype.element) if isinstance(ctype, ArrayType) else ctype


def promote_integer(ctype: ScalarType) -> ScalarType:
    return INT if isinstance(ctype, IntType) and ctype.bits < 32 and not ctype.exact else ctype


def get_common_type(first: ScalarType, second: ScalarType) -> ScalarType:
    """C's usual arithmetic conversions."""

    def get_rank(ctype: ScalarType) -> tuple[int, ...]:
        return (
            (0, ctype.bits, not ctype.signed, not ctype.exact)
            if isinstance(ctype, IntType)
            else (1, ctype.bits)
        )

    return max(promote_integer(first), promote_integer(second), key=get_rank)
