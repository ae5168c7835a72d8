"""Random decisions about dependences through buffers, whether or not the search would make them."""

import random
from copy import replace

from kern2hw.compiler.planner import Planner
from kern2hw.config import DesignConfig, KernelConfig, LoopConfig
from kern2hw.ir.ops import Loop, walk_ops
from kern2hw.passes.context import Context
from kern2hw.passes.kernel_versioning import assume_distinct_buffers
from kern2hw.passes.memory.buffer_caches import attach_buffer_caches


def _choose_caches(kernel, context, generator):
    """Return the sizes of some caches. Buffers with atomics have one either all or none."""
    kernel = assume_distinct_buffers(kernel, context)
    attach_buffer_caches(kernel, context)
    names = [name for name in context.cacheable_buffers if generator.random() < 0.6]
    if context.counter_buffers and context.config.distinct_buffers and generator.random() < 0.8:
        names += context.counter_buffers
    return {name: generator.choice((64, 64, 256, 1024, 2048, 4096)) for name in names}


def generate_buffer_config(design, seed):
    planner = Planner(design.module, design.options, design.board.part, design.memory)
    (source,), generator = design.module.kernels, random.Random(seed)
    kernel, loop_ids = planner.get_prepared_kernel(source), planner.list_loop_ids(source)
    loops = (op for op in walk_ops(kernel.body) if isinstance(op, Loop))
    outer_ids = sorted({loop.info.id for loop in loops if any(isinstance(op, Loop) for op in loop.body)})
    inner_ids = [loop_id for loop_id in loop_ids if loop_id not in outer_ids]

    def choose_subset(items, probability):
        return tuple(item for item in items if generator.random() < probability)

    buffer_names = tuple(parameter.name for parameter in source.parameters if parameter.object)
    config = KernelConfig(
        loops=dict.fromkeys(choose_subset(inner_ids, 0.1), LoopConfig(generator.choice((2, 2, 4)))),
        distinct_buffers=buffer_names if generator.random() < 0.8 else (),
        assumes_subscripts=generator.random() < 0.4,
        pipelines_fallback=generator.random() < 0.2,
        hazard_depths={k: generator.randint(1, 8) for k in choose_subset(inner_ids, 0.4) if k},
        state_machines=choose_subset(outer_ids, 0.5),
        max_replica_blocks=8,
    )
    context = Context(
        design.options, design.memory.address_bits, config=config, has_synchronizing_peers=False
    )
    caches = _choose_caches(kernel, context, generator)
    config = replace(
        config,
        caches=caches,
        resident_buffers=choose_subset([name for name, size in caches.items() if size >= 1024], 0.2),
        flattened_loops=choose_subset(sorted({*outer_ids} - {*config.state_machines}), 0.4),
    )
    return DesignConfig("", design._hash_source(), {}, {source.name: config})
