"""Heat a small 3-D block with insulated sides and a cooled top, watching its hottest cell."""

import numpy as np

FAMILY = "stencil"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    shape = (12, 22, 22)
    power = np.where(rng.random(shape) < 0.05, 0.2, 0.0)
    return np.full(shape, 25.0), power, 0.12, 25.0, int(2000 * scale)


def run(
    T: np.ndarray, power: np.ndarray, fourier: float, ambient: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    hottest = np.zeros(steps // 10 + 1)
    for step in range(steps):
        old = T.copy()
        centre = old[1:-1, 1:-1, 1:-1]
        d2z = old[2:, 1:-1, 1:-1] - 2 * centre + old[:-2, 1:-1, 1:-1]
        d2y = old[1:-1, 2:, 1:-1] - 2 * centre + old[1:-1, :-2, 1:-1]
        d2x = old[1:-1, 1:-1, 2:] - 2 * centre + old[1:-1, 1:-1, :-2]
        T[1:-1, 1:-1, 1:-1] = centre + fourier * (d2x + d2y + d2z) + power[1:-1, 1:-1, 1:-1]

        T[0] = T[1]
        T[-1] = 0.9 * T[-2] + 0.1 * ambient
        T[:, 0], T[:, -1] = T[:, 1], T[:, -2]
        T[..., 0], T[..., -1] = T[..., 1], T[..., -2]
        if step % 10 == 0:
            hottest[step // 10] = T.max()
    return T, hottest
