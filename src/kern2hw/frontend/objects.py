"""The memory objects of one kernel."""

from typing import Any

from kern2hw.errors import CompileError
from kern2hw.frontend.tree import Variable
from kern2hw.frontend.types import strip_array_types
from kern2hw.ir.attributes import MemoryObject, Space
from kern2hw.ir.ops import OBJECT_BITS


class ObjectTable:
    def __init__(self) -> None:
        self.objects: list[MemoryObject] = []  # object `number` is at index `number - 1`
        self.variables: dict[MemoryObject, Variable] = {}

    def create_object(
        self, variable: Variable, space: Space, size: int, element_size: int | None = None, **fields: Any
    ) -> MemoryObject:
        number = len(self.objects) + 1
        if number >> OBJECT_BITS:
            raise CompileError(f"a kernel can have at most {number - 1:,} arrays", variable.loc)
        element_size = element_size or strip_array_types(variable.type).size or 1
        self.objects.append(
            MemoryObject(
                variable.name,
                space,
                size,
                number,
                element_size,
                variable.loc,
                hints=variable.hints,
                **fields,
            )
        )
        self.variables[self.objects[-1]] = variable
        return self.objects[-1]
