"""One step of a gyro and accelerometer attitude filter. It takes microseconds at any `scale`."""

import numpy as np

FAMILY = "scalar"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    q = rng.standard_normal(4)
    return q / np.linalg.norm(q), rng.normal(0, 0.5, 3), rng.normal((0, 0, 9.8), 0.2), 0.01


def multiply(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    scalar = p[0] * q[0] - np.dot(p[1:], q[1:])
    vector = p[0] * q[1:] + q[0] * p[1:] + np.cross(p[1:], q[1:])
    return np.concatenate(([scalar], vector))


def run(q: np.ndarray, gyro: np.ndarray, accel: np.ndarray, dt: float, gain=0.5) -> np.ndarray:
    w, x, y, z = q
    down = np.array([2 * (x * z - w * y), 2 * (w * x + y * z), w * w - x * x - y * y + z * z])
    rate = gyro + gain * np.cross(accel / np.linalg.norm(accel), down)
    q = q + 0.5 * dt * multiply(q, np.array([0.0, *rate]))
    return q / np.linalg.norm(q)
