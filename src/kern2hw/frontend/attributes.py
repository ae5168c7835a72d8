"""The attributes of declarations, memories and kernels. `type_attributes` has those that change a type."""

from dataclasses import replace
from math import prod
from typing import Any

from pycparser import c_ast

from kern2hw.errors import CompileError
from kern2hw.frontend import limits, tree
from kern2hw.frontend.parser import Annotation
from kern2hw.frontend.scope import Scope
from kern2hw.ir.attributes import MemoryHints
from kern2hw.ir.ops import ID_BITS

MAX_ARGUMENT = (1 << ID_BITS) - 1

# Recognized attributes that have no effect on the generated hardware.
_IGNORED_ATTRIBUTES = frozenset(
    """always_inline noinline unused used const pure nothrow nounwind noduplicate convergent deprecated
    fallthrough may_alias maybe_unused visibility work_group_size_hint vec_type_hint nosvm endian
    uses_global_work_offset scheduler_target_fmax_mhz num_share_resources stall_enable
    use_stall_enable_clusters
    buffer_location numreadports numwriteports numports_readonly_writeonly simple_dual_port
    simple_dual_port_memory merge force_pow2_depth static_array_reset
    xcl_dataflow xcl_pipeline_loop xcl_pipeline_workitems xcl_loop_tripcount xcl_latency xcl_dependence
    blocking xcl_zero_global_work_offset xcl_data_pack""".split()  # noqa: SIM905
)
# Attributes that change a type, a layout or a result in clang or GCC. Ignoring one is an error.
_SEMANTIC_ATTRIBUTES = frozenset(
    """address_space opencl_global opencl_local opencl_constant opencl_private opencl_generic
    opencl_global_device opencl_global_host alias weakref ifunc cleanup constructor destructor copy
    ap_int ext_vector_type vector_size mode matrix_type neon_vector_type neon_polyvector_type
    arm_sve_vector_bits riscv_rvv_vector_bits altivec hardbool overflow_behavior
    scalar_storage_order ms_struct randomize_layout transparent_union
    enable_if pass_object_size pass_dynamic_object_size clang_builtin_alias
    loader_uninitialized noinit persistent naked""".split()  # noqa: SIM905
)
_STORAGE = {"MLAB": "lut", "BLOCK_RAM": "block"}
_DEFAULT_ALIGNMENT = 16  # of `aligned` with no argument


class Attributes:
    """One declaration's attributes. Each `pop_*` method consumes some; `check_unused` reports the rest."""

    def __init__(self, scope: Scope, annotations: list[Annotation]) -> None:
        self.scope = scope
        self.remaining: dict[str, list[Annotation]] = {}
        for annotation in annotations:
            self.remaining.setdefault(annotation.name, []).append(annotation)

    def pop_all(self, name: str) -> list[Annotation]:
        return self.remaining.pop(name, [])

    def pop_annotation(self, name: str) -> Annotation | None:
        """Return the last attribute `name`, which overrides earlier ones."""
        annotations = self.pop_all(name)
        return annotations[-1] if annotations else None

    def pop_integers(
        self, name: str, arities: range | tuple[int, ...], min_value: int = 1
    ) -> tuple[int, ...] | None:
        annotation = self.pop_annotation(name)
        return evaluate_arguments(self.scope, annotation, arities, min_value) if annotation else None

    def pop_integer(self, name: str, min_value: int = 1) -> int | None:
        integers = self.pop_integers(name, (1,), min_value)
        return integers[0] if integers else None

    def pop_power_of_two(self, name: str) -> int | None:
        annotation = self.pop_annotation(name)
        return self._evaluate_power_of_two(annotation) if annotation else None

    def _evaluate_power_of_two(self, annotation: Annotation) -> int:
        (value,) = evaluate_arguments(self.scope, annotation, (1,), 1)
        if value & (value - 1):
            message = f"the argument of '{annotation.name}' must be a power of two, not {value}"
            raise CompileError(message, annotation.coord)
        return value

    def pop_string(self, name: str) -> str | None:
        """Return the string argument of attribute `name`: empty if it has none, None if it is absent."""
        annotation = self.pop_annotation(name)
        match annotation and annotation.args:
            case None:
                return None
            case []:
                return ""
            case [c_ast.Constant(type="string", value=data)]:
                return data.decode(errors="replace")
        assert annotation
        raise CompileError(f"'{name}' takes one string", annotation.coord)

    def pop_alignment(self) -> int | None:
        """Return the largest alignment that an `aligned` attribute requests."""
        alignments = (
            self._evaluate_power_of_two(annotation) if annotation.args else _DEFAULT_ALIGNMENT
            for annotation in self.pop_all("aligned")
        )
        return max(alignments, default=None)

    def pop_memory_hints(self) -> MemoryHints:
        if not self.remaining:
            return MemoryHints()
        memory = self.pop_string("memory")
        copy_counts = [self.pop_integer(name, 0) for name in ("private_copies", "max_concurrency")]
        single_pump, double_pump = self.pop_annotation("singlepump"), self.pop_annotation("doublepump")
        if single_pump and double_pump:
            message = "'doublepump' is ignored, because it conflicts with 'singlepump'"
            self.scope.add_warning(message, double_pump.coord)
        if all(copy_counts) and len(set(copy_counts)) > 1:
            message = "max_concurrency({1}) is ignored, because it conflicts with private_copies({0})"
            self.scope.add_warning(message.format(*copy_counts), self.scope.loc)
        return MemoryHints(
            storage="register"
            if self.pop_annotation("register")
            else None
            if memory is None
            else _STORAGE.get(memory, "memory"),
            numbanks=self.pop_power_of_two("numbanks"),
            bankwidth=self.pop_power_of_two("bankwidth"),
            bank_bits=self.pop_integers("bank_bits", range(1, 32), 0) or (),
            max_replicates=self.pop_integer("max_replicates"),
            private_copies=copy_counts[0] or copy_counts[1] or None,
            pump=1 if single_pump else 2 if double_pump else None,
            max_outstanding=self.pop_integer("max_outstanding"),
        )

    def apply_to_kernel(self, kernel: tree.Function) -> None:
        overrides: dict[str, Any] = {
            name: self.pop_integer(name)
            for name in ("num_simd_work_items", "max_concurrent_work_groups", "max_concurrent_work_items")
        }
        overrides["reqd_work_group_size"] = self.pop_integers("reqd_work_group_size", (3,))
        for name in ("xcl_max_work_group_size", "max_work_group_size"):
            if sizes := self.pop_integers(name, (1, 3)):
                overrides["max_work_group_size"] = prod(sizes)
        overrides["single_work_item"] = bool(self.pop_annotation("task")) | (
            self.pop_integer("max_global_work_dim", 0) == 0
        )
        overrides["autorun"] = bool(self.pop_annotation("autorun"))
        attributes = replace(kernel.attributes, **{name: value for name, value in overrides.items() if value})
        if copies := self.pop_integers("num_compute_units", (1, 2, 3)):
            if prod(copies) > limits.MAX_COMPUTE_UNITS:
                raise CompileError(
                    f"a kernel can have at most {limits.MAX_COMPUTE_UNITS:,} compute units", kernel.loc
                )
            if attributes.autorun:
                kernel.compute_unit_shape = copies
            else:
                attributes = replace(attributes, num_compute_units=prod(copies))
        kernel.attributes = attributes
        _check_kernel(kernel)

    def check_unused(self) -> None:
        """Reject each remaining attribute that affects the program's meaning, and warn of unknown hints."""
        for name, (*_, annotation) in self.remaining.items():
            if name in _SEMANTIC_ATTRIBUTES:
                message = f"attribute '{name}' changes the program's meaning, and is not supported here"
                raise CompileError(message, annotation.coord)
            if name == "endian" and get_keyword_argument(annotation) not in ("host", "device"):
                raise CompileError("the argument of 'endian' must be host or device", annotation.coord)
            if name not in _IGNORED_ATTRIBUTES:
                self.scope.add_warning(
                    f"attribute '{name}' is unknown or does not apply here, and is ignored", annotation.coord
                )


def get_keyword_argument(annotation: Annotation) -> str | None:
    """Return the identifier that is the first argument of `annotation`, as in `mode(QI)`."""
    first = annotation.args[0] if annotation.args else None
    return first.name.strip("_") if isinstance(first, c_ast.ID) else None


def _check_kernel(kernel: tree.Function) -> None:
    attributes = kernel.attributes
    required, lanes = attributes.reqd_work_group_size, attributes.num_simd_work_items
    if attributes.autorun and kernel.parameters:
        raise CompileError(f"autorun kernel '{kernel.name}' cannot have parameters", kernel.parameters[0].loc)
    if required and required[0] % lanes:
        message = f"num_simd_work_items({lanes}) must divide the required work-group size, {required[0]}"
        raise CompileError(message, kernel.loc)
    if required and prod(required) > (attributes.max_work_group_size or MAX_ARGUMENT):
        raise CompileError("reqd_work_group_size is larger than max_work_group_size", kernel.loc)


def evaluate_arguments(
    scope: Scope,
    annotation: Annotation,
    arities: range | tuple[int, ...],
    min_value: int,
    max_value: int = MAX_ARGUMENT,
) -> tuple[int, ...]:
    if len(annotation.args) not in arities:
        raise CompileError(
            f"'{annotation.name}' cannot take {len(annotation.args)} argument(s)", annotation.coord
        )
    description = f"the argument of '{annotation.name}'"
    return tuple(scope.evaluate_integer(arg, description, min_value, max_value) for arg in annotation.args)
