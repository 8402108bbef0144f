"""The built-in ops against their peers: `python speed.py [OP ...]`.

One core, float64, through the public call. The ratio is the fastest peer's time over ours.
"""

import sys
from importlib.metadata import version

import harness  # isort: skip
import numpy as np
from peers import PEERS

import symkern as sk


def normal(rng, *shape):
    return rng.standard_normal(shape) / np.sqrt(shape[-1])


INPUTS = {
    "expm": lambda rng, items, n: [normal(rng, items, n, n)],
    "bimap": lambda rng, items, m, n: [normal(rng, m, n), normal(rng, items, n, n)],
}

# The op, its sizes, and the items in a call.
CASES = [
    *(("expm", (n,), 4096) for n in (2, 3, 4, 7, 8)),
    ("expm", (16,), 256),
    ("expm", (64,), 8),
    ("expm", (4,), 1),
    ("bimap", (2, 3), 4096),
    ("bimap", (4, 8), 4096),
    ("bimap", (16, 22), 256),
]


def compare(name, sizes, items):
    op, rng = sk.ops.get(name), np.random.default_rng(0)
    inputs = INPUTS[name](rng, items, *sizes)
    cotangent = rng.standard_normal(op(*inputs).shape)
    modes = {
        "value": (lambda: op(*inputs), inputs),
        "vjp": (lambda: op.vjp(inputs, cotangent), [*inputs, cotangent]),
    }
    cells = []
    for mode, (ours, arguments) in modes.items():
        peers = {peer: prepare(*arguments) for peer, prepare in PEERS[name][mode].items()}
        harness.require_agreement({"symkern": ours} | peers)
        seconds = harness.race({"symkern": ours} | peers)
        fastest = min(peers, key=seconds.get)
        ratio = seconds[fastest] / seconds["symkern"]
        cells += [f"{1e9 * seconds['symkern'] / items:,.0f}", f"**{ratio:.1f}×** {fastest}"]
    harness.print_row(f"`{name}`", "×".join(map(str, sizes)), f"{items:,}", *cells)


def main(names):
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "torch", "jax"))
    print(f"{harness.machine()}, {sk.ops.scale.kernel_for(1.0).isa}; {libraries}\n")
    harness.print_header("op", "size", "items", "value, ns", "ratio", "vjp, ns", "ratio")
    for case in CASES:
        if not names or case[0] in names:
            compare(*case)


if __name__ == "__main__":
    main(sys.argv[1:])
