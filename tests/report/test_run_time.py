"""The estimated cycles of the benchmarks, against the simulator."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import kern2hw

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize(
    ("suite", "name", "memory"),
    [
        ("suite", "dot", "sdram"),
        ("suite", "reduce", "onchip"),
        ("idioms", "branches", "onchip"),
        ("irregular", "count_down", "onchip"),
        ("irregular", "butterflies", "onchip"),
    ],
)
def test_the_number_and_the_formula_are_within_a_quarter(monkeypatch, suite, name, memory):
    monkeypatch.syspath_prepend(BENCHMARKS)
    case = getattr(importlib.import_module(suite), name)(np.random.default_rng(0))
    cycle_error = importlib.import_module("cycle_error")
    cycles = cycle_error.count_cycles(cycle_error.run_case(case, "sim", memory))
    estimates = cycle_error.estimate_case(kern2hw.compile(case.source, memory=memory), case)
    assert estimates == pytest.approx((cycles, cycles), rel=0.25)
