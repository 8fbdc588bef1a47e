"""Echo cancellation as a pipeline of generators: blocks of sound, an adaptive filter, a meter."""

import itertools
import sys

import numpy as np

BLOCK, TAPS = 512, 32


def microphone(seed):
    rng = np.random.default_rng(seed)
    room = rng.normal(size=TAPS) * np.exp(-np.arange(TAPS) / 6)
    while True:
        far = rng.normal(size=BLOCK + TAPS - 1)
        yield far, np.convolve(far, room, mode="valid") + 0.01 * rng.normal(size=BLOCK)


def cancel(blocks, step=0.05):
    weights = np.zeros(TAPS)
    for far, near in blocks:
        residual = np.empty(BLOCK)
        for n in range(BLOCK):
            window = far[n : n + TAPS][::-1]
            residual[n] = near[n] - np.dot(weights, window)
            weights += step * residual[n] * window / (np.dot(window, window) + 1e-6)
        yield residual


def decibels(blocks):
    for block in blocks:
        yield 10 * np.log10(np.mean(block**2))


scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
levels = list(itertools.islice(decibels(cancel(microphone(1))), int(2200 * scale) + 5))
print("first blocks:", ", ".join(f"{level:.1f} dB" for level in levels[:5]))
print(f"median of {len(levels)} blocks: {np.median(levels):.2f} dB")
