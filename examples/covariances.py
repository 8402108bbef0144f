"""Tells nine speakers apart by the covariances of their vowels, with the nearest Karcher mean.

The data are JapaneseVowels (Kudo, Toyama and Shimbo 1999): series of 12 channels and unequal
lengths. The classifier is that of Barachant, Bonnet, Congedo and Jutten (2012).
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from sktime.datasets import load_japanese_vowels

import symkern as sk


def load(split):
    """A covariance matrix for each utterance, and its speaker from 0 to 8."""
    series, labels = load_japanese_vowels(split=split, return_type="df-list")
    signals = (each.to_numpy() for each in series)
    return np.array([X.T @ X / len(X) + 1e-3 * np.eye(12) for X in signals]), labels.astype(int) - 1


def main():
    (train, speakers), (test, truth) = load("train"), load("test")
    start = time.perf_counter()
    centre = sk.spd_mean(train)
    means = np.array([sk.spd_mean(train[speakers == each]) for each in range(9)])
    distances = sk.ops.spd_distance(means, test[:, None])
    right = np.count_nonzero(distances.argmin(axis=1) == truth)
    print(f"Trained and tested in {1e3 * (time.perf_counter() - start):.0f} ms")
    print(f"The mean has trace {centre.trace():.9f}, and {right} of {len(test)} speakers are right")

    tangents = sk.ops.logeig(sk.ops.spd_batch_norm(test, centre, np.eye(12))).reshape(len(test), -1)
    components = tangents @ np.linalg.svd(tangents - tangents.mean(axis=0)).Vh[:2].T
    figure, axes = plt.subplots()
    axes.scatter(*components.T, c=truth, cmap="tab10")
    axes.set(title="Principal components in the tangent space at the mean, by speaker")
    figure.savefig("covariances.png")
    print("The plot is in covariances.png")
    return centre.trace(), right


if __name__ == "__main__":
    main()
