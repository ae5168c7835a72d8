"""Compares the cycles that `check` estimates with those of the simulator.

python benchmarks/cycle_error.py [--suite NAME] [--memory MEMORY] [CASE...]
"""

import argparse
import importlib
from math import prod

import numpy as np
from routing import BOARD
from run import count_cycles, run_case

import kern2hw
from kern2hw.cli.launch_shapes import parse_launch_shapes
from kern2hw.estimate.formula import simplify_terms
from kern2hw.report.run_times import estimate_kernel_times

SUITES = (
    *("suite", "others", "idioms", "irregular", "applications", "more_applications", "unseen_applications"),
    *("loop_nests", "other_nests", "unseen_nests"),
)


def list_argument_words(program, case):
    """Return the launches of `case` as the arguments of `check`."""
    words, kernels = [], {kernel.name: kernel for kernel in program.signatures.kernels}
    for launch in case.launches:
        names = (parameter.name for parameter in kernels[launch.kernel].parameters)
        values = dict(zip(names, launch.args, strict=True))
        for name, size in (("global", launch.global_size), ("local", launch.local_size)):
            values |= {name: ",".join(map(str, size))} if size else {}
        words += [f"{launch.kernel}.{name}={value}" for name, value in values.items()]
    return words


def estimate_case(program, case):
    """Return the slowest kernel's cycles given its arguments, and from the formula printed without them.

    Both are None if data decide the run time.
    """
    shapes = parse_launch_shapes(program.signatures, list_argument_words(program, case))
    exact, typical = (estimate_kernel_times(program.design, known_shapes) for known_shapes in (shapes, {}))
    launched = [plan for plan in exact if not plan.kernel.attributes.autorun]
    if any(exact[plan].depends_on_data for plan in launched):
        return None, None

    def evaluate_formula(plan):
        terms, values = simplify_terms(typical[plan].cycles, typical[plan].parameters), exact[plan].parameters
        return sum(c * prod(values.get(name, 1) ** e for name, e in term) for term, c in terms.items())

    return max(float(exact[plan].cycles) for plan in launched), max(map(evaluate_formula, launched))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases to run; all by default")
    parser.add_argument("--suite", choices=SUITES)
    parser.add_argument("--memory", help="by default, sdram for the suites of nests and onchip for others")
    arguments = parser.parse_args()
    for suite in [arguments.suite] if arguments.suite else SUITES:
        memory = arguments.memory or ("sdram" if suite.endswith("nests") else "onchip")
        for factory in importlib.import_module(suite).CASES:
            if arguments.names and factory.__name__ not in arguments.names:
                continue
            case = factory(np.random.default_rng(0))
            program = kern2hw.compile(case.source, board=BOARD, defines=case.defines, memory=memory)
            estimate, formula = estimate_case(program, case)
            result = "depends on the data"
            if estimate:
                cycles = count_cycles(run_case(case, "sim", memory))
                result = f"{cycles:10,} cycles; estimate {estimate / cycles - 1:+4.0%}"
                result += f", formula {formula / cycles - 1:+4.0%}"
            print(f"{factory.__name__:17} {result}", flush=True)


if __name__ == "__main__":
    main()
