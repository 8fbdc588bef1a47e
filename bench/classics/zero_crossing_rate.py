"""The share of samples at which each audio frame changes sign: one line, about a millisecond."""

import numpy as np

FAMILY = "reduction"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    return (rng.standard_normal((int(2000 * scale), 512), dtype=np.float32),)


def run(frames: np.ndarray) -> np.ndarray:
    return np.mean(frames[:, 1:] * frames[:, :-1] < 0, axis=1)
