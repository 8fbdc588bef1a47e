"""Metropolis sampling of the 2D Ising model, which prints as it goes."""

import sys

import numpy as np

scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
np.random.seed(42)
N = 24


def sweep(spins, beta):
    for _ in range(N * N):
        i = np.random.randint(N)
        j = np.random.randint(N)
        around = spins[(i + 1) % N, j] + spins[i - 1, j] + spins[i, (j + 1) % N] + spins[i, j - 1]
        cost = 2 * spins[i, j] * around
        if cost <= 0 or np.random.rand() < np.exp(-beta * cost):
            spins[i, j] *= -1


def energy(spins):
    return -np.sum(spins * (np.roll(spins, 1, axis=0) + np.roll(spins, 1, axis=1)))


sweeps = max(int(270 * scale), 4)
print("   T   energy  magnetisation")
for T in np.linspace(1.8, 3.0, 7):
    spins = np.random.choice([-1, 1], size=(N, N))
    energies, moments = [], []
    for n in range(sweeps):
        sweep(spins, 1 / T)
        if n >= sweeps // 4:
            energies.append(energy(spins) / N**2)
            moments.append(abs(spins.mean()))
        if n % 100 == 99:
            print(f"     ... sweep {n + 1} of {sweeps}")
    print(f"{T:5.2f} {np.mean(energies):7.4f} {np.mean(moments):10.4f}")
