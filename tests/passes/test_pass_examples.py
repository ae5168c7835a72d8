"""Every registered pass transforms its docstring example, and leaves its negative case unchanged."""

import numpy as np
import pytest
from support.interpreter import run_kernel
from support.negative_cases import NEGATIVE_CASES
from support.pass_examples import get_example, parse_and_verify, run_passes

from kern2hw.errors import KernelFault
from kern2hw.ir.printer import format_kernel
from kern2hw.passes.pipeline import PASSES, PIPELINE

# The interpreter has no lowered addresses, votes, or producers and consumers on other ends of channels.
NOT_INTERPRETED = {
    "widen_channel_calls",
    *(step.name for name in ("address", "expand") for step in PIPELINE[name].steps),
    "create_autorun_loop",
    "inline_dependent_reads",
    "insert_lockstep_barriers",
    "insert_progress_markers",
    "lower_printf",
    "make_barriers_uniform",
    "reassociate_reductions",  # changes rounding
}


def format_canonically(kernel):
    return format_kernel(kernel, use_names=False)


def compute_outcome(kernel, seed):
    """Return the final buffers and channels of one launch on random arguments, or None for a fault."""
    rng = np.random.default_rng(seed)
    arguments = [
        rng.integers(0, 4, 64, np.uint8) if parameter.object else int(rng.integers(1, 20))
        for parameter in kernel.parameters
    ]
    try:
        state = run_kernel(kernel, arguments)
    except KernelFault:
        return None
    return [np.asarray(argument).tolist() for argument in arguments], state.channels


def test_every_pass_has_an_example_and_a_negative_case():
    assert [name for name in PASSES if not get_example(name)] == []
    assert set(NEGATIVE_CASES) == set(PASSES)


@pytest.mark.parametrize("name", PASSES)
def test_pass_transforms_its_example(name):
    example = get_example(name)
    actual = run_passes(example.before, [*example.prerequisites, name])
    assert format_canonically(actual) == format_canonically(parse_and_verify(example.after)), format_kernel(
        actual
    )
    assert format_canonically(actual) != format_canonically(run_passes(example.before, example.prerequisites))


@pytest.mark.parametrize("name", PASSES)
def test_pass_leaves_its_negative_case_unchanged(name):
    text, prerequisites = NEGATIVE_CASES[name], get_example(name).prerequisites
    expected = format_canonically(run_passes(text, prerequisites))
    assert format_canonically(run_passes(text, [*prerequisites, name])) == expected


@pytest.mark.parametrize("name", [name for name in PASSES if name not in NOT_INTERPRETED])
def test_example_preserves_results(name):
    example = get_example(name)
    before, after = parse_and_verify(example.before), parse_and_verify(example.after)
    outcomes = [compute_outcome(before, seed) for seed in range(8)]
    assert any(outcomes)
    # Without their bounds checks, the loads of an example that faults may be moved or merged.
    assert [outcome and compute_outcome(after, seed) for seed, outcome in enumerate(outcomes)] == outcomes
