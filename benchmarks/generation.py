"""How long ops take to define and compile. Each figure is from a fresh process and cache."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import models
import sympy as sp

import symkern as sk


def one_line():
    return lambda: sk.define("(n,n),(n),()->(n)", name="propagate", sizes=[{"n": 4}])(
        lambda A, x, t: sk.symbolic.expm(A * t) * x
    )


def pendulum():
    arguments, mass_matrix, forcing = models.cart_pendulum(5)
    return partial(sk.from_sympy, "pendulum", arguments, mass_matrix.LUsolve(forcing))


def smallest_of_50():
    symbols = sp.symbols("x:50")
    return partial(sk.from_sympy, "smallest", symbols, sp.Min(*symbols))


def fixed_26():
    return lambda: sk.define("(n,n)->(n,n)", name="large", sizes=[{"n": 26}])(
        lambda A: sk.symbolic.expm(A) * A
    )


# Each prepares what is SymPy's own work, and returns the call that defines the op.
CASES = {
    "one line": one_line,
    "5-link cart pendulum": pendulum,
    "Min of 50 symbols": smallest_of_50,
    "fixed size 26×26": fixed_26,
    "matrix iteration, 30 steps": lambda: partial(models.matrix_iteration, 30),
    "matrix iteration, 300 steps": lambda: partial(models.matrix_iteration, 300),
    "scalar recurrence, 100 steps": lambda: partial(models.scalar_recurrence, 100),
    "scalar recurrence, 1,000 steps": lambda: partial(models.scalar_recurrence, 1000),
}


def measure(case):
    define = CASES[case]()
    start = time.perf_counter()
    definition = define()
    sk.compile(definition)
    print(len(definition.program()), time.perf_counter() - start)


def main():
    print("| op | operations | compile, s | from the cache, s |\n|---|--:|--:|--:|")
    for case in CASES:
        with tempfile.TemporaryDirectory() as cache:
            command, env = (
                [sys.executable, "-E", __file__, case],  # -E, so that bytecode is cached
                os.environ | {"SYMKERN_CACHE_DIR": cache},
            )
            runs = [subprocess.check_output(command, env=env, text=True).split() for _ in range(2)]
        cold, warm = (float(seconds) for _, seconds in runs)
        print(f"| {case} | {int(runs[0][0]):,} | {cold:.1f} | {warm:.2f} |", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
