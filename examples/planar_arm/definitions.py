"""Read when the project is built, and not installed."""

from itertools import accumulate

import sympy as sp

import symkern as sk


@sk.define("(3),(3)->(2)", nondiff=("lengths",))
def tip(angles, lengths):
    """Where the arm ends, given each joint's angle relative to the link before it."""
    links = (
        length * sp.Matrix([sp.cos(heading), sp.sin(heading)])
        for heading, length in zip(accumulate(angles), lengths, strict=True)
    )
    return sum(links, sp.zeros(2, 1))
