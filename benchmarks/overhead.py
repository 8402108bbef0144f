"""What a call costs beside its arithmetic: starting up, repeats, workspace, and replaying."""

import subprocess
import sys
import tracemalloc

import harness  # isort: skip
import numpy as np

import symkern as sk

FIRST_CALL = """
import time, numpy
start = time.perf_counter()
import symkern
symkern.ops.expm(numpy.eye(4))
print(time.perf_counter() - start)
"""


def first_call_seconds():
    # -E, so that bytecode is cached as it is for users.
    command = [sys.executable, "-E", "-c", FIRST_CALL]
    return min(float(subprocess.check_output(command)) for _ in range(10))


def workspace_bytes(call):
    """The driver allocates through Python, so tracemalloc sees all of it."""
    call()
    tracemalloc.start()
    results = call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del results
    return peak - kept


def main():
    print(f"{harness.machine()}\n")
    print(f"`import symkern` and a first 4×4 `expm`: {1e3 * first_call_seconds():.0f} ms\n")
    rng, expm = np.random.default_rng(0), sk.ops.expm

    harness.print_header("one 4×4 `expm`, repeated", "µs", "with `out=`, µs")
    A, out, J = rng.standard_normal((4, 4)) / 2, np.empty((4, 4)), np.empty((16, 16))
    for name, fresh, into in (
        ("value", lambda: expm(A), lambda: expm(A, out=out)),
        ("`vjp`", lambda: expm.vjp((A,), A), lambda: expm.vjp((A,), A, out=out)),
        ("`jacobian`", lambda: expm.jacobian(A), lambda: expm.jacobian(A, out=J)),
    ):
        seconds = harness.race({"fresh": fresh, "into": into})
        harness.print_row(name, *(f"{1e6 * each:.1f}" for each in seconds.values()))

    print()
    harness.print_header("4×4 `expm`, items", "workspace of value, kB", "of vjp, kB")
    for items in (10**3, 10**5, 10**6):
        A = rng.standard_normal((items, 4, 4)) / 2
        calls = (lambda A=A: expm(A), lambda A=A: expm.vjp((A,), A))
        harness.print_row(f"{items:,}", *(f"{workspace_bytes(each) / 1e3:.0f}" for each in calls))

    print()
    harness.print_header("`expm`", "items", "`Linearized.vjp` retained, ns", "replayed, ns")
    for n, items in ((4, 256), (4, 4096), (16, 256), (64, 8)):
        A = rng.standard_normal((items, n, n)) / np.sqrt(n)
        kept = {name: expm.linearize(A, checkpoint=name) for name in ("retain", "replay")}
        seconds = harness.race({name: lambda at=at, A=A: at.vjp(A) for name, at in kept.items()})
        cells = (f"{1e9 * each / items:,.0f}" for each in seconds.values())
        harness.print_row(f"{n}×{n}", f"{items:,}", *cells)


if __name__ == "__main__":
    main()
