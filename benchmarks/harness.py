"""Times rivals in turns on one core. Import it before NumPy, whose BLAS reads the environment."""

import os
import platform
import re
import time
from pathlib import Path

# Settings that make OpenBLAS use older kernels would slow the peers.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)
for _name in ("OMP", "OPENBLAS", "MKL", "SYMKERN"):
    os.environ[f"{_name}_NUM_THREADS"] = "1"
os.environ["JAX_ENABLE_X64"] = "1"
os.environ["MPLBACKEND"] = "agg"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
if hasattr(os, "sched_setaffinity"):
    CORES = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(CORES)})

ROUNDS = 25
TURN_SECONDS = 0.02
HOPELESS = 3
"""A rival this many times slower than the best other, after three rounds, gets no more turns."""
EIGEN = Path("/usr/include/eigen3")
PEER_FLAGS = ["-O3", "-march=native", "-DNDEBUG", "-shared", "-fPIC", f"-I{EIGEN}"]


def finds_eigen():
    if not EIGEN.is_dir():
        print("Skipping Eigen, which Debian has as libeigen3-dev")
    return EIGEN.is_dir()


def race(calls, seconds=2):
    """The best time in seconds of each call. The first is ours; the others are the peers."""
    best = dict.fromkeys(calls, float("inf"))
    ours, *peers = calls
    finish = time.perf_counter() + seconds
    for round_number in range(ROUNDS):
        if round_number >= 2 and time.perf_counter() > finish:
            break
        for name in (ours, *peers):
            deadline = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < deadline:
                calls[name]()
                best[name] = min(best[name], time.perf_counter() - start)
        if round_number >= 2 or max(best.values()) > 1:
            peers = [name for name in peers if best[name] < HOPELESS * min(map(best.get, peers))]
    return best


def require_agreement(calls, tolerance=1e-9):
    """A peer that computes something else is no peer."""
    import numpy as np

    def arrays(result):
        return list(map(np.asarray, result if isinstance(result, (tuple, list)) else [result]))

    ours, *peers = calls
    expected = arrays(calls[ours]())
    for name in peers:
        for found, right in zip(arrays(calls[name]()), expected, strict=True):
            error = np.abs(found - right).max() / np.abs(right).max()
            if not error <= tolerance:
                raise AssertionError(f"{name} differs from {ours} by {error:.1e}")


def ratio_cells(seconds, items):
    """Our time for an item, and the ratio to the fastest peer."""
    ours, *peers = seconds
    fastest, each = min(peers, key=seconds.get), 1e9 * seconds[ours] / items
    return (
        f"{each:,.0f}" if each >= 10 else f"{each:.2g}",
        f"**{seconds[fastest] / seconds[ours]:.1f}×** {fastest}",
    )


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{model[1] if model else platform.machine()}, Python {platform.python_version()}"


def save_for_docs(figure, name):
    import matplotlib

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": name})
    figure.savefig(Path(__file__).parent.parent / "docs" / f"{name}.svg", metadata={"Date": None})


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))
