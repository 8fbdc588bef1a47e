"""Choose among slot machines by upper confidence bounds, keeping lists and asking NumPy."""

import math

import numpy as np

FAMILY = "containers"


def inputs(scale=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((max(10, int(6000 * scale)), 6)), [0.2, 0.5, 0.45, 0.7, 0.65, 0.1]


def run(draws, odds):
    pulls = [1] * len(odds)
    wins = [0.0] * len(odds)
    recent, averages, bounds = [], [], []
    for t in range(len(draws)):
        scores = [w / n + math.sqrt(2 * math.log(t + 1) / n) for w, n in zip(wins, pulls)]
        arm = int(np.argmax(scores))
        reward = 1.0 if draws[t, arm] < odds[arm] else 0.0
        pulls[arm] += 1
        wins[arm] += reward
        recent.append(reward)
        if len(recent) > 7:
            recent.pop(0)
        averages.append(np.mean(recent))
        bounds.append(np.max(scores))
    return np.array(pulls), np.array(averages), np.array(bounds)
