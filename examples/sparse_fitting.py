"""What the bundle adjustment and the pose graph share: reading a file, and damped steps."""

import argparse
import fileinput
import zlib

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu


def load(parse, kind, arguments):
    """What `parse` makes of the file that the command line names, or None if it names none."""
    parser = argparse.ArgumentParser()
    parser.add_argument("file", nargs="?", help=f"a {kind} file: plain, .gz or .bz2")
    if (path := parser.parse_args(arguments).file) is None:
        return None
    try:
        with fileinput.hook_compressed(path, "r", encoding="utf-8-sig") as file:
            return parse(file)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SystemExit(f"cannot read {path} as a {kind} file: {error}") from None


def numbers(words, line, kind=float):
    try:
        found = list(map(kind, words))
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from None
    if kind is float and not np.isfinite(found).all():
        raise ValueError(f"line {line}: a number is not finite")
    return found


def levenberg_marquardt(problem, ordering, accept=lambda x: x, most_steps=200):
    """The last x, and the cost before each step and at the end. `accept` may move the origin.

    The damping follows Nielsen (1999). `ordering` is SuperLU's order of elimination.
    """
    x, damping, growth = problem.x0, 1e-4, 2
    cost, gradient, matrix = problem.normal_equations(x)
    if not np.isfinite([cost, matrix.max()]).all():
        raise SystemExit(problem.explain(x) or "the normal equations overflow at the first guess")
    costs = [cost]
    for _ in range(most_steps):
        # Moving the whole scene changes nothing, so without damping the matrix is singular.
        damping = max(damping, 1e-12)
        scales = damping * np.maximum(matrix.diagonal(), 1e-6)
        damped = matrix + scipy.sparse.diags_array(scales)
        step = splu(damped, ordering, 0, options={"SymmetricMode": True}).solve(-gradient)
        expected = step @ (scales * step - gradient) / 2
        if not expected > 1e-9 * cost or np.abs(step).max() < 1e-12:
            break
        gain = (cost - np.sum(problem.value(x + step) ** 2) / 2) / expected
        if gain > 0:
            x = accept(x + step)
            cost, gradient, matrix = problem.normal_equations(x)
            costs.append(cost)
            damping, growth = damping * max(1 / 3, 1 - (2 * gain - 1) ** 3), 2
        else:
            damping, growth = damping * growth, 2 * growth
    else:
        print(f"The cost is still falling after {most_steps} steps")
    return x, costs
