"""Matrices whose exponential is hard to compute, and its right value from mpmath."""

import mpmath
import numpy as np

_BIG = 2.0**60 / 1e4
_SHIFT = -707.1068695749007 - 707.1066927982055j


def markov_generator(rates):
    return rates - np.diag(rates.sum(axis=1))


def _chain(*rates):
    return markov_generator(np.diag(rates, 1) + np.diag(rates[::-1], -1) / 7)


_LISTED = {
    "cancellation (Moler and Van Loan 2003)": [[-49, 24], [-64, 31]],
    "defective (Moler and Van Loan 2003)": [[1, 1], [0, 1]],
    "Laub 2010": [[0, 1], [-39, -40]],
    "Ward 1977, test 1": [[4, 2, 0], [1, 4, 1], [1, 1, 4]],
    "Ward 1977, test 3": [[-131, 19, 18], [-390, 56, 54], [-387, 57, 52]],
    "Najfeld and Havel 1995": [
        [20009.791, -10009.89, -9999.9],
        [20008.791, -10008.89, -9999.9],
        [19810.791, -9910.89, -9899.9],
    ],
    "Kenney and Laub 1989, example 5": [[0, 1e6], [0, 0]],
    "Kenney and Laub 1998, example 3": [[-1, 1e7], [0, -1e7]],
    "Parlett and Ng 1985, example I": [
        [0, 30, 1, 1, 1, 1],
        [-100, 0, 1, 1, 1, 1],
        [0, 0, 0, -6, 1, 1],
        [0, 0, 500, 0, 1, 1],
        [0, 0, 0, 0, 0, 200],
        [0, 0, 0, 0, -15, 0],
    ],
    "overscaling (Al-Mohy and Higham 2009)": [[1, 1e17], [0, 1]],
    "Al-Mohy and Higham 2009, set 1": [[-49, 50], [-5e7, 51]],
    "Davies and Higham 2003, example 3": np.triu(np.full((4, 4), _BIG), 1)
    - np.diag([16, 16, 1, 1]) / 1e4,
    "Trefethen and Embree 2005": [[0, 10, 20], [-0.1, 0, 30], [0, 0, 0]],
    "complex shift (Al-Mohy, Fasi and Higham)": [[_SHIFT + 0.5, 1], [1e6j, _SHIFT - 0.5]],
    "burnup (Lago and Rahnema 2017)": [
        [-3.328853448977761e-07, 4.915959875924379e-18],
        [0, -4.915959875924379e-18],
    ],
    "zero": np.zeros((3, 3)),
    "tiny": 1e-200 * np.arange(9.0).reshape(3, 3),
    "hump": [[-0.97, 25], [0, -0.3]],
    "nilpotent": np.diag([6, 6, 6], 1),
    "large nilpotent": np.diag([1e9, 1e9], 1),
    "two fast states": [[-800, 800], [800, -800]],
    "stiff Markov chain": _chain(1e8, 1e-3, 1.0),
    "stiff Markov chain, 10 states": _chain(*np.geomspace(1e-4, 1e8, 9)),
    "absorbing chain": markov_generator(
        np.diag([5000, 3600, 0], 1) + np.diag([0, 6300, 0], -1) + np.diag([0, 1900], 2)
    ),
    "stiff decay": [[-1e12, 0], [1e12, -1e-2]],
    "many turns": [[0, -1e5], [1e5, 0]],
    "near overflow": [[700, 1], [0, 699]],
    "nearly defective": [[60 + 1e-9, 1e4, 0], [0, 60, 1e4], [0, 0, 60 - 1e-9]],
    "badly scaled": [[0, 1e-8, 0], [-2e10, -3, 2e10], [200 / 3, 0, -200 / 3]],
    "complex and defective": [[2 + 2j, 1 - 1j], [-2 - 2j, 6 + 2j]],
}
HARD = {name: np.array(entries) + 0.0 for name, entries in _LISTED.items()}


def exact(A, E, digits=120):
    """exp(A) and its derivative along E, from exp([[A, E], [0, A]])."""
    with mpmath.workdps(digits):
        blocks = mpmath.expm(mpmath.matrix(np.block([[A, E], [0 * A, A]]).tolist()))
    return np.hsplit(np.array(blocks.tolist(), dtype=np.result_type(A, E))[: len(A)], 2)
