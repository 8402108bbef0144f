"""Errors of `expm` and its vjp on the hard matrices: a table, and the docs' plot."""

import warnings

import harness  # isort: skip
import matplotlib.pyplot as plt
import numpy as np
from hard_matrices import HARD, exact
from peers import PEERS

import symkern as sk

TOLERANCE, FLOOR, CEILING = 1e-12, 1e-17, 10.0
LIBRARIES = ("symkern", "SciPy", "PyTorch", "JAX")


def results(library, A, G):
    if library == "symkern":
        return sk.ops.expm(A), sk.ops.expm.vjp((A,), G)[0]
    value = PEERS["expm"]["value"][library](A)()
    if library == "PyTorch":
        return value, PEERS["expm"]["vjp"][library](A, G)()[0]
    # SciPy's and JAX's transposes do not conjugate.
    return value, np.conj(np.reshape(PEERS["expm"]["vjp"][library](A, G.conj())(), A.shape))


def error(found, right):
    relative = np.abs(np.asarray(found) - right).max() / (np.abs(right).max() or 1)
    return relative if np.isfinite(relative) else np.inf


def measure():
    """By library, then value or vjp, then matrix."""
    rng, errors = np.random.default_rng(0), []
    for A in HARD.values():
        G = rng.normal(size=A.shape).astype(A.dtype)
        adjoint, gradient = exact(A.conj().T, G)
        right = adjoint.conj().T, gradient
        with warnings.catch_warnings(action="ignore"):
            errors.append([list(map(error, results(each, A, G), right)) for each in LIBRARIES])
    return np.moveaxis(errors, 0, -1)


def plot(errors):
    figure, panels = plt.subplots(1, 2, figsize=(10, 7), sharey=True, layout="constrained")
    for axes, title, shown in zip(panels, ("value", "vjp"), errors.swapaxes(0, 1), strict=True):
        for library, marker, each in zip(LIBRARIES, "o+x.", shown, strict=True):
            axes.semilogx(
                each.clip(FLOOR, CEILING), list(HARD), marker, label=library, fillstyle="none"
            )
        axes.axvline(TOLERANCE, color="grey", linewidth=0.5)
        axes.set(title=title, xlabel="error; at the right edge, not finite")
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    harness.save_for_docs(figure, "accuracy")


def main():
    errors = measure()
    harness.print_header(
        "library", f"values within {TOLERANCE}, of {len(HARD)}", "worst", "vjps", "worst"
    )
    for library, modes in zip(LIBRARIES, errors, strict=True):
        cells = (
            cell for each in modes for cell in ((each <= TOLERANCE).sum(), f"{each.max():.0e}")
        )
        harness.print_row(library, *cells)
    plot(errors)


if __name__ == "__main__":
    main()
