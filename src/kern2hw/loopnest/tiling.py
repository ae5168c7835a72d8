"""Replaces nests by their tiled form, under launch preconditions."""

from collections.abc import Container, Mapping, Sequence

from kern2hw.analysis.preconditions import Preconditions, merge_preconditions
from kern2hw.config import NestConfig, make_mismatch_error
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import EFFECTS
from kern2hw.ir.ops import Loop, Op
from kern2hw.ir.program import Kernel
from kern2hw.ir.rewrite import Rewriter, remove_dead_code
from kern2hw.loopnest.discovery import KernelNests, Part, Region
from kern2hw.loopnest.expressions import Substitution, walk_expressions
from kern2hw.loopnest.footprints import Footprints
from kern2hw.loopnest.layout import Layout
from kern2hw.loopnest.model import Nest
from kern2hw.loopnest.strength_reduction import reduce_address_strength
from kern2hw.loopnest.tile_loops import emit_tile_loops
from kern2hw.loopnest.tiles import TileContext
from kern2hw.loopnest.versioning import emit_launch_check, make_precondition, version_loop


def _list_invariants(nest: Nest) -> list[Op]:
    inits = (accumulator.init for accumulator in nest.accumulators)
    roots = [*nest.reduction_roots, *inits, *nest.output_roots, *(d.count for d in nest.dimensions)]
    return [op for op in walk_expressions(roots) if not nest.graph.find_variables(op)]


class _Slicer(Rewriter):
    """Copies only the effects of one part of a distributed nest."""

    def __init__(self, outer: Rewriter, part: Part, predicate: Op) -> None:
        super().__init__(outer.builder)
        self.values, self.effects, self.predicate = dict(outer.values), part.effects, predicate

    def rewrite_op(self, op: Op, args: list[Op]) -> Op:
        is_omitted = op.opcode in EFFECTS and op not in self.effects
        return self.builder.const(0, op.width) if is_omitted else super().rewrite_op(op, args)

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop in self.effects:
            return super().rewrite_loop(loop)
        return [self.builder.const(0, value.width) for value in loop.outputs]


def _list_region_preconditions(region: Region, parts: Container[Part]) -> Preconditions:
    forms = (part.form for part in region.parts if part in parts and isinstance(part.form, Footprints))
    return merge_preconditions(region.preconditions, *(form.nest.preconditions for form in forms))


class _Tiling(Rewriter):
    def __init__(self, nests: KernelNests, layouts: Mapping[Part, Layout], address_bits: int) -> None:
        super().__init__(Builder(fold_floats=False))
        self.layouts = layouts
        self.regions: dict[Loop, tuple[Region, Op | None]] = {}  # with the condition of its tiled version
        for region in nests.regions:
            if any(part in layouts for part in region.parts):
                b, preconditions = self.builder, _list_region_preconditions(region, layouts)
                b.loc, has_fallback = region.root.location, nests.preconditions is None
                condition = emit_launch_check(b, preconditions, address_bits) if has_fallback else None
                self.regions[region.root] = region, condition

    def _evaluate_in(self, nest: Nest, predicate: Op) -> Substitution:
        inputs = {variable: self[value] for variable, value in nest.graph.inputs.items()}
        return Substitution(self.builder, inputs, predicate)

    def _emit_parts(self, region: Region, predicate: Op) -> list[Op]:
        for part in region.parts:
            if layout := self.layouts.get(part):
                values = self._evaluate_in(layout.nest, predicate)
                invariants = {op: values[op] for op in _list_invariants(layout.nest)}
                emit_tile_loops(TileContext(self.builder, layout, invariants), predicate)
            else:
                _Slicer(self, part, predicate).copy_body([region.root])
        return []

    def rewrite_loop(self, loop: Loop) -> Sequence[Op]:
        if loop not in self.regions:
            return super().rewrite_loop(loop)
        b, (region, condition) = self.builder, self.regions[loop]
        if condition is None:
            return self._emit_parts(region, self.get_entry_predicate(loop))
        for nest in (self.layouts[part].nest for part in region.parts if part in self.layouts):
            values = self._evaluate_in(nest, b.true)
            condition = b.all_of(condition, *(values[op] for op in nest.conditions))
        return version_loop(self, loop, condition, lambda predicate: self._emit_parts(region, predicate))


def create_layouts(nests: KernelNests, configs: Mapping[int, NestConfig]) -> dict[Part, Layout]:
    """Return the layout of each part that has a config. Raise `CompileError` if one cannot apply."""
    parts, layouts = {part.key: part for part in nests.parts}, {}
    for key, config in configs.items():
        part, subject = parts.get(key), f"nest {key} of kernel '{nests.kernel.name}'"
        if part is None or not isinstance(part.form, Footprints):
            raise make_mismatch_error(f"there is no {subject} that can be tiled")
        if len(config.dimensions) != (count := len(part.form.nest.dimensions)):
            raise make_mismatch_error(f"{subject} has {count} dimensions, not {len(config.dimensions)}")
        layouts[part] = Layout(part.form, config)
        if violation := layouts[part].find_violation():
            raise make_mismatch_error(f"in {subject}, {violation}")
    return layouts


def list_kernel_preconditions(nests: KernelNests, configs: Mapping[int, NestConfig]) -> Preconditions:
    """Return the preconditions that the result of `tile_nests` leaves to a versioning of the kernel."""
    if nests.preconditions is None:
        return ()
    layouts = create_layouts(nests, configs)
    conditions = (op for layout in layouts.values() for op in layout.nest.conditions if op.constant != 1)
    regions = (_list_region_preconditions(region, layouts) for region in nests.regions)
    return merge_preconditions(nests.preconditions, map(make_precondition, conditions), *regions)


def tile_nests(nests: KernelNests, configs: Mapping[int, NestConfig], address_bits: int) -> Kernel:
    """Return the kernel of `nests`, with each part that has a config in tiled form.

    for (i) for (j) c[i][j] = sum over k of f(a[i][k], b[k][j]);   ->

    if (preconditions) for (tile of i, j) {
        for (chunk of k) { fill a's tile; fill b's tile; run the array over the tile's blocks; }
        for (i, j in the tile) c[i][j] = results[i][j];
    } else the original nest;
    """
    kernel = _Tiling(nests, create_layouts(nests, configs), address_bits).run(nests.kernel)
    remove_dead_code(kernel.body, keep_loads=True)
    kernel = reduce_address_strength(kernel)
    remove_dead_code(kernel.body, keep_loads=True)
    return kernel
