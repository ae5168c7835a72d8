"""Xilinx's `xcl_array_partition` and `xcl_array_reshape` attributes."""

from dataclasses import replace

from kern2hw.errors import CompileError
from kern2hw.frontend.attributes import evaluate_arguments, get_keyword_argument
from kern2hw.frontend.parser import Annotation
from kern2hw.frontend.scope import Scope
from kern2hw.frontend.types import ArrayType, Type
from kern2hw.ir.attributes import ArrayPartition


def parse_partitions(scope: Scope, annotations: list[Annotation], ctype: Type) -> tuple[ArrayPartition, ...]:
    """Return the partitions that `annotations` request for a variable of `ctype`."""
    dimensions: list[ArrayType] = []
    while isinstance(ctype, ArrayType):
        dimensions.append(ctype)
        ctype = ctype.element
    partitions: list[ArrayPartition] = []
    for annotation in annotations:
        kind, factor, dimension = _parse_arguments(scope, annotation)
        if dimension > len(dimensions):
            message = f"'{annotation.name}' is ignored, because this variable has no dimension {dimension}"
            scope.add_warning(message, annotation.coord)
        for array in dimensions[dimension - 1 : dimension] if dimension else dimensions:
            length = array.count or 1
            partitions.append(ArrayPartition(kind, min(factor or length, length), length, array.element.size))
    return tuple(partitions)


def _parse_arguments(scope: Scope, annotation: Annotation) -> tuple[str, int | None, int]:
    """Return the kind, the factor (None if complete) and the dimension (1 is the outermost; 0 means all)."""
    kind = get_keyword_argument(annotation) if annotation.args else "complete"
    integers = evaluate_arguments(scope, replace(annotation, args=annotation.args[1:]), (0, 1, 2), 0)
    if kind == "complete":
        return "cyclic", None, integers[-1] if integers else 1
    if kind not in ("cyclic", "block") or not integers or not integers[0]:
        forms = "(cyclic, FACTOR, DIMENSION), (block, FACTOR, DIMENSION) or (complete, DIMENSION)"
        raise CompileError(f"expected {forms} after '{annotation.name}'", annotation.coord)
    return kind, integers[0], integers[1] if len(integers) > 1 else 1
