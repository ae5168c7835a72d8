"""Runs loop nests in SDRAM, checks their results, and compares their cycles with the part's roofline."""

import argparse
import importlib
from statistics import geometric_mean

import numpy as np
from run import count_cycles, run_case

_MULTIPLIERS, _SDRAM_BYTES_PER_CYCLE = 156, 2  # of a ULX3S 85F


def compute_roofline_cycles(case):
    """Return the cycles of the source's products on all multipliers, or of moving each buffer once."""
    byte_count = sum(array.nbytes * (1 + (name in case.updated)) for name, array in case.buffers.items())
    return max(case.dsp_operations / _MULTIPLIERS, byte_count / _SDRAM_BYTES_PER_CYCLE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases to run; all by default")
    parser.add_argument(
        "--suite", choices=("loop_nests", "other_nests", "unseen_nests"), default="loop_nests"
    )
    arguments = parser.parse_args()
    factories = {factory.__name__: factory for factory in importlib.import_module(arguments.suite).CASES}
    shares = []
    for name in arguments.names or factories:
        case = factories[name](np.random.default_rng(0))
        cycles = count_cycles(run_case(case, "sim", "sdram"))
        shares.append(compute_roofline_cycles(case) / cycles)
        print(f"{name:16} {cycles:10,} cycles, {shares[-1]:6.1%} of the roofline", flush=True)
    print(f"geometric mean {geometric_mean(shares):.1%}, minimum {min(shares):.1%}")


if __name__ == "__main__":
    main()
