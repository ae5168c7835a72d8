"""Random tilings, with tiles so small that the generated sizes span several of them."""

import random
from dataclasses import replace

from support.interpreter import run_kernel

from kern2hw.compiler.planner import Planner
from kern2hw.config import DesignConfig, DimensionConfig, KernelConfig, NestConfig
from kern2hw.errors import KernelFault
from kern2hw.ir.attributes import FaultKind, FaultSite
from kern2hw.ir.builder import Builder
from kern2hw.ir.opcodes import Opcode
from kern2hw.loopnest.footprints import Footprints
from kern2hw.loopnest.layout import Layout
from kern2hw.loopnest.tiling import list_kernel_preconditions, tile_nests
from kern2hw.loopnest.versioning import emit_launch_check

_MAX_LANES, _MAX_FLOAT_LANES = 12, 3


def _generate_nest_config(footprints, generator, max_lanes):
    while True:
        dimensions, lane_count = [], 1
        for dimension in footprints.nest.dimensions:
            lanes = generator.choice((1, 1, 2, 3, 4, dimension.count.constant or 2))
            interleave = generator.choice((1, 1, 2, 4))
            group = generator.choice((1, 1, 2, 4)) if footprints.nest.can_group(dimension) else 1
            tile = generator.choice((1, 2, 4, 4, 8))
            has_odd_lanes = lanes.bit_count() > 1 and dimension in footprints.nest.band
            size = lanes * interleave * generator.choice((1, 1, 2)) if has_odd_lanes else tile
            dimensions.append(DimensionConfig(size, lanes, interleave, group))
            if (
                Layout(footprints, _pad_config(footprints, dimensions)).find_violation()
                or lane_count * lanes > max_lanes
            ):
                dimensions[-1] = DimensionConfig(tile, group=group)
            lane_count *= dimensions[-1].lanes
        config = NestConfig(
            tuple(dimensions),
            *generator.choices((1, 1, 2, 4), k=2),
            generator.choice((1, 4, 8, 16)),
            generator.randint(1, 3),
            generator.randint(1, 2),
        )
        if not Layout(footprints, config).find_violation():
            return config


def _pad_config(footprints, dimensions):
    padding = [DimensionConfig(1)] * (len(footprints.nest.dimensions) - len(dimensions))
    return NestConfig((*dimensions, *padding))


def _choose_tilings(design, seed):
    """Return the nests of the design's only kernel, and a config for most of those that can be tiled."""
    planner = Planner(design.module, design.options, design.board.part, design.memory)
    nests, generator = planner.get_nests(design.module.kernels[0]), random.Random(seed)
    max_lanes = _MAX_FLOAT_LANES if design.module.kernels[0].parameters[0].type.scalar == "f4" else _MAX_LANES
    return nests, {
        part.key: _generate_nest_config(part.form, generator, max_lanes)
        for part in nests.parts
        if isinstance(part.form, Footprints) and (len(nests.parts) == 1 or generator.random() < 0.8)
    }


def generate_config(design, seed):
    kernels = {
        design.module.kernels[0].name: KernelConfig(
            nests=_choose_tilings(design, seed)[1], max_replica_blocks=8
        )
    }
    return DesignConfig("", design._hash_source(), {}, kernels)


def interpret_tiled_case(design, case):
    """Return the final contents of each buffer, from the IR right after tiling."""
    nests, configs = _choose_tilings(design, case.tiling_seed)
    source, address_bits = design.module.kernels[0], design.memory.address_bits
    kernel = tile_nests(nests, configs, address_bits) if configs else source
    b = Builder()
    condition = emit_launch_check(b, list_kernel_preconditions(nests, configs), address_bits)
    site = FaultSite(FaultKind.BOUNDS, source.location, "check", "preconditions")
    b.emit_effect(Opcode.FAULT, [b.invert(condition)], attribute=site)
    arrays = {name: buffer.to_array() for name, buffer in case.buffers.items()}
    for launch in case.launches:
        arguments = [arrays.get(argument, argument) for argument in launch.arguments]
        try:
            run_kernel(replace(source, body=b.body), arguments, **launch.sizes)
        except KernelFault:
            run_kernel(source, arguments, **launch.sizes)
        else:
            run_kernel(kernel, arguments, **launch.sizes)
    return {name: case.buffers[name].decode(array.tobytes()) for name, array in arrays.items()}
