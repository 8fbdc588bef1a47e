"""A depthwise-separable convolution block with average pooling, on strided window views."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FAMILY = "reduction"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    side = 2 * max(2, int(32 * scale**0.5))
    x = rng.standard_normal((8, 24, side, side), dtype=np.float32)
    depthwise = rng.normal(0, 0.3, (24, 3, 3)).astype(np.float32)
    pointwise = rng.normal(0, 0.2, (32, 24)).astype(np.float32)
    return x, depthwise, pointwise


def run(x: np.ndarray, depthwise: np.ndarray, pointwise: np.ndarray) -> np.ndarray:
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = sliding_window_view(padded, (3, 3), axis=(2, 3))
    filtered = np.einsum("nchwij,cij->nchw", windows, depthwise).clip(0, 6)
    n, c, h, w = filtered.shape
    pooled = filtered.reshape(n, c, h // 2, 2, w // 2, 2).mean(axis=(3, 5))
    return np.einsum("oc,nchw->nohw", pointwise, pooled)
