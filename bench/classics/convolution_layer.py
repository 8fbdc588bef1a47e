"""A convolution, ReLU and max-pool layer over a batch of images, window by window."""

import numpy as np

FAMILY = "loop"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    side = 4 + 2 * max(1, int(20 * scale**0.5))
    images = rng.random((8, side, side, 3), dtype=np.float32)
    weights = rng.normal(0, 0.1, (5, 5, 3, 16)).astype(np.float32)
    return images, weights, rng.normal(0, 0.1, 16).astype(np.float32)


def conv2d(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    batch, height, width, _ = x.shape
    k, _, _, filters = weights.shape
    out = np.empty((batch, height - k + 1, width - k + 1, filters), dtype=x.dtype)
    for row in range(out.shape[1]):
        for col in range(out.shape[2]):
            window = x[:, row : row + k, col : col + k, :, np.newaxis]
            out[:, row, col, :] = np.sum(window * weights, axis=(1, 2, 3))
    return out


def max_pool(x: np.ndarray, size: int = 2) -> np.ndarray:
    batch, height, width, channels = x.shape
    out = np.empty((batch, height // size, width // size, channels), dtype=x.dtype)
    for row in range(height // size):
        for col in range(width // size):
            top, left = row * size, col * size
            out[:, row, col] = x[:, top : top + size, left : left + size].max(axis=(1, 2))
    return out


def run(images: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return max_pool(np.maximum(conv2d(images, weights) + bias, 0))
