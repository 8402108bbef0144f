"""How long ops take to define and compile, and how many operations they come to.

Each time is from a fresh process and cache, but for those of edits.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from types import SimpleNamespace

import models
import numpy as np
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


def compile_times():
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


# Each takes an array library and the constant that the edit changes.
EDITED = {
    "scalar": ("(),()->()", lambda lib, c, x, y: lib.exp(-c * x * x) * lib.sin(y) / (1 + y * y)),
    "`expm`, 4×4": ("(n,n),(n)->()", lambda lib, c, A, x: x.dot(lib.expm(c * A) @ x)),
}


def edit_times(edits=7):
    """From a changed formula to its first gradient, in a process that has run the one before."""
    import jax

    jax.config.update("jax_enable_x64", True)
    in_sympy = SimpleNamespace(exp=sp.exp, sin=sp.sin, expm=sk.symbolic.expm)
    in_jax = SimpleNamespace(exp=jax.numpy.exp, sin=jax.numpy.sin, expm=jax.scipy.linalg.expm)

    def ours(signature, formula, c, inputs):
        definition = sk.define(signature, name="edited")(lambda a, b: formula(in_sympy, c, a, b))
        return sk.jit(definition).vjp(inputs, 1.0)[0]

    def theirs(signature, formula, c, inputs):
        return np.asarray(jax.jit(jax.grad(partial(formula, in_jax, c), (0, 1)))(*inputs)[0])

    print("| op | first, s | edit, s | in JAX, s |\n|---|--:|--:|--:|")
    rng = np.random.default_rng(0)
    for name, (signature, formula) in EDITED.items():
        inputs = (0.3, 0.7) if name == "scalar" else (rng.normal(size=(4, 4)), rng.normal(size=4))
        times = {ours: [], theirs: []}
        for c in rng.uniform(size=1 + edits).tolist():
            gradients = []
            for gradient, seconds in times.items():
                start = time.perf_counter()
                gradients.append(gradient(signature, formula, c, inputs))
                seconds.append(time.perf_counter() - start)
            np.testing.assert_allclose(*gradients, rtol=1e-9)
        edit, peer = (statistics.median(seconds[1:]) for seconds in times.values())
        print(f"| {name} | {times[ours][0]:.1f} | {edit:.2f} | {peer:.2f} |", flush=True)


STEPS = (100, 400, 1600)
SMALLEST, ENTRIES = "Min, by entries", (250, 1000, 4000)


def smallest_of(count):
    return sk.define(f"({count})->()", name="smallest")(lambda x: sp.Min(*x))


def trace(kind, steps):
    define = smallest_of if kind == SMALLEST else partial(models.loop_definition, kind)
    define(2).program()  # For the imports.
    start = time.perf_counter()
    program = define(int(steps)).program()
    print(len(program), time.perf_counter() - start)


def tracing_times():
    print("| loop | steps | tracing, s | µs a step | operations a step |\n|---|--:|--:|--:|--:|")
    for kind in (*models.LOOPS, SMALLEST):
        for steps in ENTRIES if kind == SMALLEST else STEPS:
            command = [sys.executable, "-E", __file__, kind, str(steps)]
            count, seconds = map(float, subprocess.check_output(command, text=True).split())
            figures = f"{seconds:.2f} | {1e6 * seconds / steps:,.0f} | {count / steps:.1f}"
            print(f"| {kind} | {steps:,} | {figures} |", flush=True)


def operation_counts():
    import casadi as ca

    def matrix(rows):
        return ca.SX(ca.blockcat(rows) if isinstance(rows[0], list) else ca.vertcat(*rows))

    functions = {"sin": ca.sin, "cos": ca.cos, "exp": ca.exp, "max": ca.fmax, "cross": ca.cross}
    lib = SimpleNamespace(**functions, where=ca.if_else, matrix=matrix)

    def row(name, definition, inputs, outputs):
        function, program = ca.Function("f", inputs, [ca.vertcat(*outputs)]), definition.program()
        codes = map(function.instruction_id, range(function.n_instructions()))
        theirs = sum(code not in (ca.OP_CONST, ca.OP_INPUT, ca.OP_OUTPUT) for code in codes)
        ours = models.arithmetic_in(program)
        print(f"| {name} | {len(program):,} | {ours:,} | {theirs:,} | {ours / theirs:.2f} |")

    print("| text | statements | arithmetic | in CasADi SX | ratio |\n|---|--:|--:|--:|--:|")
    joints = [ca.SX.sym(name, len(models.ARM)) for name in ("q", "dq", "ddq")]
    for name, adapt in (("scalars", models.on_scalars), ("matrices", lambda lib: lib)):
        arm, torques = (
            models.arm_definition(adapt(models.SYMPY)),
            models.newton_euler(adapt(lib), *joints),
        )
        row(f"Newton–Euler, 7 joints, on {name}", arm, joints, torques)
    x, y, steps = ca.SX.sym("x"), ca.SX.sym("y"), STEPS[0]
    for kind in models.LOOPS:
        last = models.loop(lib, kind, steps, x, y)
        row(f"{kind}, {steps} steps", models.loop_definition(kind, steps), [x, y], [last])


def main():
    with tempfile.TemporaryDirectory() as os.environ["SYMKERN_CACHE_DIR"]:
        edit_times()
    print()
    compile_times()
    print()
    tracing_times()
    print()
    operation_counts()


if __name__ == "__main__":
    (main, measure, trace)[len(sys.argv) - 1](*sys.argv[1:])
