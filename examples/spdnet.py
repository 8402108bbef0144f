"""Trains an SPDNet (Huang and Van Gool 2017) in PyTorch on the covariances of JapaneseVowels.

ReEig raises several eigenvalues to the same value. At that, the gradient of torch.linalg.eigh is
not finite, and the gradients of symkern's layers are.
"""

import time

import matplotlib.pyplot as plt
import torch
from covariances import load

import symkern as sk

LAYERS = tuple(map(sk.to_torch, (sk.ops.bimap, sk.ops.reeig, sk.ops.logeig)))


class SPDNet(torch.nn.Module):
    def __init__(self, layers=LAYERS):
        super().__init__()
        self.layers = layers
        self.W = torch.nn.Parameter(
            torch.nn.init.orthogonal_(torch.empty(8, 12, dtype=torch.float64))
        )
        self.linear = torch.nn.Linear(8 * 8, 9, dtype=torch.float64)

    def forward(self, X):
        bimap, reeig, logeig = self.layers
        return self.linear(logeig(reeig(bimap(self.W, X), eps=1e-2)).flatten(1))


def train_step(net, optimiser, X, speakers):
    optimiser.zero_grad()
    loss = torch.nn.functional.cross_entropy(net(X), speakers)
    loss.backward()
    optimiser.step()
    return loss.item()


def main():
    train, (test, truth) = (
        tuple(map(torch.from_numpy, load(split))) for split in ("train", "test")
    )
    torch.manual_seed(0)
    net = SPDNet()
    optimiser = torch.optim.Adam(net.parameters(), lr=1e-2)
    start = time.perf_counter()
    losses = [train_step(net, optimiser, *train) for _ in range(200)]
    print(f"Trained in {1e3 * (time.perf_counter() - start):.0f} ms")
    right = int((net(test).argmax(dim=1) == truth).sum())
    print(f"{right} of {len(test)} speakers are right")

    figure, axes = plt.subplots()
    axes.semilogy(losses)
    axes.set(xlabel="step", ylabel="cross-entropy")
    figure.savefig("spdnet.png")
    print("The plot is in spdnet.png")
    return right


if __name__ == "__main__":
    main()
