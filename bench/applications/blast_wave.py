"""A blast wave by finite volumes: Euler's equations with a slope limiter, split by direction."""

import numpy as np

FAMILY = "grids"


GAMMA = 1.4


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    n = int(1000 * scale**0.5)
    y, x = np.ogrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    state = np.zeros((4, n, n))
    state[0] = 1 + 0.01 * np.random.default_rng(seed).random((n, n))
    state[3] = np.where(x**2 + y**2 < 0.04, 25.0, 2.5)
    return state, 0.03, 4


def minmod(a, b):
    return np.where(a * b > 0, np.where(np.abs(a) < np.abs(b), a, b), 0.0)


def flux(q, normal):
    speed = q[normal] / q[0]
    pressure = (GAMMA - 1) * (q[3] - 0.5 * (q[1] ** 2 + q[2] ** 2) / q[0])
    f = q * speed
    f[normal] += pressure
    f[3] += pressure * speed
    return f, np.abs(speed) + np.sqrt(GAMMA * pressure / q[0])


def rusanov(left, right, normal):
    (fl, sl), (fr, sr) = flux(left, normal), flux(right, normal)
    return 0.5 * (fl + fr - np.maximum(sl, sr) * (right - left))


def run(q, courant, steps):
    for _ in range(steps):
        slope = minmod(q[:, 1:-1] - q[:, :-2], q[:, 2:] - q[:, 1:-1])
        f = rusanov(q[:, 1:-2] + 0.5 * slope[:, :-1], q[:, 2:-1] - 0.5 * slope[:, 1:], 1)
        q[:, 2:-2] -= courant * (f[:, 1:] - f[:, :-1])
        slope = minmod(q[..., 1:-1] - q[..., :-2], q[..., 2:] - q[..., 1:-1])
        g = rusanov(q[..., 1:-2] + 0.5 * slope[..., :-1], q[..., 2:-1] - 0.5 * slope[..., 1:], 2)
        q[..., 2:-2] -= courant * (g[..., 1:] - g[..., :-1])
    return q[0].max()
