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


def definite(rng, items, n):
    factor = normal(rng, items, n, n)
    return factor @ factor.mT + np.eye(n) / 2


def stiff_generators(rng, items, n):
    """Markov generators with rates from 0.01 to 10,000."""
    rates = 10 ** rng.uniform(-2, 4, (items, n, n))
    return rates - rates.sum(axis=-1, keepdims=True) * np.eye(n)


INPUTS = {
    "expm": lambda rng, items, n: [normal(rng, items, n, n)],
    "expm stiff": lambda rng, items, n: [stiff_generators(rng, items, n)],
    "bimap": lambda rng, items, m, n: [normal(rng, m, n), normal(rng, items, n, n)],
    "logeig": lambda rng, items, n: [definite(rng, items, n)],
    "solve": lambda rng, items, n: [
        normal(rng, items, n, n) + 2 * np.eye(n),
        normal(rng, items, n, n),
    ],
    "maximum": lambda rng, items: list(rng.standard_normal((2, items))),
}
# The kind of input, its sizes, and the items in a call.
CASES = [
    *(("expm", (n,), 4096) for n in (1, 2, 3, 4, 7, 8)),
    *(("expm", (n,), items) for n, items in ((16, 256), (64, 8), (256, 1), (4, 1))),
    *(("expm stiff", (n,), 4096) for n in (4, 8)),
    *(("bimap", sizes, 4096) for sizes in ((2, 3), (4, 8))),
    ("bimap", (16, 22), 256),
    ("bimap", (32, 64), 128),
    *(
        ("logeig", (n,), items)
        for n, items in ((3, 4096), (4, 4096), (8, 4096), (22, 256), (64, 32))
    ),
    *(("solve", (n,), 4096) for n in (4, 8)),
    ("solve", (384,), 1),
    ("maximum", (), 65536),
]


def calls_for(kind, sizes, items):
    """For the value and the vjp: our call, and then the peers'."""
    name, rng = kind.split()[0], np.random.default_rng(0)
    op, inputs = sk.ops.get(name), INPUTS[kind](rng, items, *sizes)
    cotangent = rng.standard_normal(op(*inputs).shape)
    modes = {
        "value": (lambda: op(*inputs), inputs),
        "vjp": (lambda: op.vjp(inputs, cotangent), [*inputs, cotangent]),
    }
    for mode, (ours, arguments) in modes.items():
        peers = {peer: prepare(*arguments) for peer, prepare in PEERS[name][mode].items()}
        yield {"symkern": ours} | peers


def compare(kind, sizes, items):
    cells = []
    for calls in calls_for(kind, sizes, items):
        harness.require_agreement(calls)
        cells += harness.ratio_cells(harness.race(calls), items)
    name, *note = kind.split()
    size = "×".join(map(str, sizes)) or "scalar"
    harness.print_row(" ".join([f"`{name}`", *note]), size, f"{items:,}", *cells)


def main(names):
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "torch", "jax"))
    print(f"{harness.machine()}, {sk.ops.scale.kernel_for(1.0).isa}; {libraries}\n")
    harness.print_header("op", "size", "items", "value, ns", "ratio", "vjp, ns", "ratio")
    for case in CASES:
        if not names or case[0] in names:
            compare(*case)


if __name__ == "__main__":
    main(sys.argv[1:])
