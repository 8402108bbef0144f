"""Aligns point sets with `nearest_rotation`, and learns how far to trust each landmark.

The data are synthetic: a flat marker's landmarks, seen in random poses, each with its own noise.
A flat set has a singular value of 0, and a symmetric one two equal ones, yet the fit is smooth.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
import scipy.special
import sympy as sp
from scipy.spatial.transform import Rotation

import symkern as sk
from symkern import symbolic as sy

POSES, LANDMARKS = 2000, 12


def aligning(model, seen, weights):
    """Kabsch's rotation from the model to the points that were seen, for weights that sum to 1."""
    centre = weights.T * model
    weighted = sy.elementwise(lambda x, mean, w: w * (x - mean), model, centre, weights)
    return sy.nearest_rotation(seen.T * weighted)


@sk.jit
@sk.define("(p),(p,3),(p,3),(3,3)->()", nondiff=["model", "seen", "truth"])
def squared_error(scores, model, seen, truth):
    """The squared angle between the estimate and the true rotation."""
    weights = scores.applyfunc(lambda score: sp.exp(score - sy.logsumexp(scores)))
    return sy.norm(sy.so3_log(truth.T * aligning(model, seen, weights))) ** 2


def simulate():
    rng, angles = np.random.default_rng(0), 2 * np.pi * np.arange(LANDMARKS) / LANDMARKS
    model = np.c_[np.cos(angles), np.sin(angles), np.zeros(LANDMARKS)]
    truth, noise = Rotation.random(POSES, rng=rng).as_matrix(), 0.1 ** rng.uniform(1, 2, LANDMARKS)
    seen = model @ truth.mT + rng.normal(size=(POSES, 1, 3))
    return (model, seen + noise[:, None] * rng.normal(size=seen.shape), truth), noise


def main():
    data, noise = simulate()

    def objective(scores):
        value, (gradient, *_) = squared_error.value_and_grad(scores, *data)
        return value, gradient

    before = objective(np.zeros(LANDMARKS))[0]
    start = time.perf_counter()
    result = scipy.optimize.minimize(objective, np.zeros(LANDMARKS), jac=True, method="L-BFGS-B")
    print(f"Fitted in {1e3 * (time.perf_counter() - start):.0f} ms")
    errors = np.degrees(np.sqrt(np.array([before, result.fun]) / POSES))
    print(
        "Error of the rotation: {:.2f}° with equal weights, {:.2f}° with learnt ones".format(
            *errors
        )
    )

    weights = scipy.special.softmax(result.x)
    figure, axes = plt.subplots()
    axes.loglog(noise**-2 / (noise**-2).sum(), weights, "o")
    axes.set(xlabel="share of the precision, which the fit never sees", ylabel="learnt weight")
    figure.savefig("alignment.png")
    return weights, result.fun


if __name__ == "__main__":
    main()
