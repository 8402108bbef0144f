"""How speed changes with size, batch, precision and threads, and how near the hardware it is."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import harness  # isort: skip
import matplotlib.pyplot as plt
import numpy as np
from speed import INPUTS, calls_for

import symkern as sk

SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 20, 24, 25, 32, 48, 64)
PEAK = """
typedef double vec __attribute__((vector_size(BYTES)));
void multiply_and_add(long rounds) {
    vec totals[12] = {0}, x = {0};
    __asm__("" : "+m"(x), "+m"(totals));
    for (long round = 0; round < rounds; round++)
        _Pragma("GCC unroll 12") for (int at = 0; at < 12; at++) totals[at] = totals[at] * x + x;
    __asm__ volatile("" : : "m"(totals));
}
"""


def arguments(kind, items, *sizes, dtype=float):
    return [each.astype(dtype) for each in INPUTS[kind](np.random.default_rng(0), items, *sizes)]


def sweep_sizes():
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
    harness.print_header("value, n from 1 to 64", "smallest ratio", "at n", "median ratio")
    for axes, kind in zip(panels, ("expm", "logeig", "solve"), strict=True):
        rows = []
        for n in SIZES:
            items = max(16, min(4096, 2**15 // n**2 // 8 * 8))
            calls = next(calls_for(kind, (n,), items))
            harness.require_agreement(calls)  # That also compiles what is jitted.
            rows.append(
                {name: 1e9 * each / items for name, each in harness.race(calls, 0.3).items()}
            )
        for name in sorted(rows[0], key=lambda name: (name != "symkern", name)):
            axes.loglog(SIZES, [row[name] for row in rows], ".-", label=name)
        axes.set(title=kind, xlabel="n", ylabel="ns for each matrix")
        axes.set_xticks(2 ** np.arange(7), labels=2 ** np.arange(7))
        axes.legend()
        ratios = [min(list(row.values())[1:]) / row["symkern"] for row in rows]
        harness.print_row(
            f"`{kind}`",
            f"{min(ratios):.1f}×",
            SIZES[np.argmin(ratios)],
            f"{np.median(ratios):.1f}×",
        )
    harness.save_for_docs(figure, "speed")


def sweep_batches():
    batches = (1, 2, 4, 8, 9, 100, 10**4, 10**6)
    harness.print_header("ns an item, by batch", *(f"{each:,}" for each in batches))
    for kind, n in (("expm", 4), ("expm", 16), ("logeig", 22)):
        op, cells = sk.ops.get(kind), []
        for items in (each for each in batches if each * n**2 < 2e7):
            inputs = arguments(kind, items, n)
            seconds = harness.race({"ours": lambda op=op, inputs=inputs: op(*inputs)}, 0.3)
            cells.append(f"{1e9 * seconds['ours'] / items:,.0f}")
        harness.print_row(f"`{kind}` {n}×{n}", *cells, *[""] * (len(batches) - len(cells)))


def precisions_and_threads():
    def on_threads(count, op, inputs):
        def call():
            sk.set_num_threads(count)
            op(*inputs)

        return call

    harness.print_header("speed-up", "float32", "2 threads, 200,000 items", "2 threads, 64 items")
    for kind, n in (("expm", 4), ("expm", 8), ("logeig", 4), ("solve", 8)):
        op = sk.ops.get(kind)
        pairs = [
            [(1, arguments(kind, 4096, n, dtype=dtype)) for dtype in "df"],
            *([(count, arguments(kind, items, n)) for count in (1, 2)] for items in (200_000, 64)),
        ]
        cells = []
        for pair in pairs:
            slow, fast = harness.race(
                {at: on_threads(count, op, x) for at, (count, x) in enumerate(pair)}
            ).values()
            cells.append(f"{slow / fast:.2f}×")
        harness.print_row(f"`{kind}` {n}×{n}", *cells)
    sk.set_num_threads(1)


def shares_of_the_hardware():
    lanes, rounds = sk.ops.scale.kernel_for(1.0).lanes, 100_000
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        flags = [
            "-O2",
            "-march=native",
            "-ffp-contract=fast",
            f"-DBYTES={8 * lanes}",
            "-shared",
            "-fPIC",
        ]
        subprocess.run(["cc", *flags, "-xc", "-", "-o", library], input=PEAK.encode(), check=True)
        peak = ctypes.CDLL(str(library)).multiply_and_add
    # Multiplications for an item. `expm` has its polynomial's, and one squaring at these norms.
    cases = [
        ("expm", (4,), 4096, 3 * 4**3 + 5 * 4**2 + 15 * 4),
        ("expm", (8,), 4096, 5 * 8**3 + 11 * 8**2 + 11 * 8),
        ("expm", (16,), 256, 6 * 16**3 + 18 * 16**2),
        ("bimap", (4, 8), 4096, 4 * 8 * (8 + 4)),
        ("bimap", (16, 22), 256, 16 * 22 * (22 + 16)),
        ("bimap", (32, 64), 128, 32 * 64 * (64 + 32)),
        ("solve", (8,), 4096, 4 * 8**3 // 3),
        ("logeig", (4,), 4096, 7 * 4**3),
        ("maximum", (), 65536, 0),
    ]
    harness.print_header("value", "of the FMA peak", "of the speed of copying as many bytes")
    for kind, sizes, items, operations in cases:
        op, inputs = sk.ops.get(kind), arguments(kind, items, *sizes)
        source = np.ones(sum(each.size for each in (*inputs, op(*inputs))) // 2)
        calls = {
            "ours": lambda op=op, inputs=inputs: op(*inputs),
            "peak": lambda: peak(ctypes.c_long(rounds)),
            "copy": source.copy,
        }
        seconds = {name: harness.race({name: call}, 0.4)[name] for name, call in calls.items()}
        share = operations * items / seconds["ours"] / (12 * lanes * rounds / seconds["peak"])
        title = f"`{kind}` {'×'.join(map(str, sizes))}"
        harness.print_row(
            title, f"{share:.0%}" if operations else "", f"{seconds['copy'] / seconds['ours']:.0%}"
        )
    print(f"\nThe peak is {2e-9 * 12 * lanes * rounds / seconds['peak']:.0f} GFLOP/s.")


def main():
    for section in (sweep_sizes, sweep_batches, shares_of_the_hardware):
        section()
        print()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, harness.CORES)
    precisions_and_threads()


if __name__ == "__main__":
    main()
