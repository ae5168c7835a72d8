"""Generates a program from a seed."""

from fuzz.dependences import generate_dependences
from fuzz.draft import Draft
from fuzz.idioms import generate_idioms
from fuzz.kernels import generate_ndrange, generate_single_work_item, generate_work_groups
from fuzz.local_tiles import generate_local_tiles
from fuzz.nests import generate_nests
from fuzz.networks import generate_network
from fuzz.reference import add_expected_outputs
from fuzz.rows import generate_row_items, generate_row_loops

# The seed modulo 10 picks the shape.
SHAPES = (generate_single_work_item, generate_ndrange, generate_work_groups, generate_network) * 2 + (
    generate_row_loops,
    generate_row_items,
)
DEPENDENCE_SEEDS = range(1_000_000, 2_000_000)  # these have one shape of their own
NEST_SEEDS = range(2_000_000, 3_000_000)  # likewise
IDIOM_SEEDS = range(3_000_000, 4_000_000)  # likewise


def generate_draft(seed, *, default_options=False):
    draft = Draft(seed)
    draft.declarations["fold"] = "uint fold(ulong wide) { return wide ^ wide >> 32; }"
    if seed in DEPENDENCE_SEEDS:
        generate_dependences(draft, has_work_items=seed % 10 == 9)
        draft.options["buffer_config_seed"] = seed if draft.flip_coin(0.75) else None
    elif seed in IDIOM_SEEDS:
        generate_idioms(draft)
    elif seed in NEST_SEEDS:
        (generate_local_tiles if seed % 8 == 7 else generate_nests)(draft)
    else:
        SHAPES[seed % len(SHAPES)](draft)
        draft.options["lanes"] = draft.pick_one(None, None, 2, 3, 4, 4, 8)
    if default_options:
        draft.options, draft.stall_seed, draft.tiling_seed = {}, None, None
    return draft


def make_case(seed, *, default_options=False):
    return add_expected_outputs(*generate_draft(seed, default_options=default_options).render_case({}))
