"""NumPy functions of one example, which are timed over a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.jacobian_programs import front

Array = np.ndarray


def lorenz(rho: float, start: Array, steps: int) -> Array:
    """A parameter sweep of an ODE, by the Runge-Kutta method."""

    def slope(y: Array) -> Array:
        return np.array([10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 2.5 * y[2]])

    y = start
    for _ in range(steps):
        k1 = slope(y)
        k2 = slope(y + 0.0025 * k1)
        k3 = slope(y + 0.0025 * k2)
        k4 = slope(y + 0.005 * k3)
        y = y + 0.005 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y


def kepler(mean: float, eccentricity: float) -> float:
    """Newton's method for the position in an orbit: a scalar iteration that ends by data."""
    angle, change = mean, 1.0
    while abs(change) > 1e-12:
        change = (angle - eccentricity * np.sin(angle) - mean) / (1 - eccentricity * np.cos(angle))
        angle -= change
    return angle


def escape_time(x: float, y: float, limit: int) -> int:
    """One point of the Mandelbrot set: a scalar iteration whose length varies widely."""
    a, b, count = 0.0, 0.0, 0
    while count < limit and a * a + b * b < 4:
        a, b, count = a * a - b * b + x, 2 * a * b + y, count + 1
    return count


def classifier(layers: tuple[Array, Array, Array], x: Array, label: Array) -> Any:
    """One example's cross-entropy, of which each example's gradient is taken."""
    w1, b1, w2 = layers
    logits = w2 @ np.tanh(w1 @ x + b1)
    return np.log(np.exp(logits).sum()) - logits @ label


def recurrent(weights: Array, signal: Array) -> Array:
    """The last state of a recurrent network: a product with a shared matrix at each step."""
    state = np.zeros(len(weights))
    for x in signal:
        state = np.tanh(weights @ state + x)
    return state


def kalman(readings: Array, motion: Array) -> Any:
    """The likelihood of one track: a recurrence on tiny matrices."""
    mean, spread, total = np.zeros(2), np.eye(2), 0.0
    for reading in readings:
        mean, spread = motion @ mean, motion @ spread @ motion.T + 0.01 * np.eye(2)
        error, variance = reading - mean[0], spread[0, 0] + 0.5
        gain = spread[:, 0] / variance
        mean, spread = mean + gain * error, spread - np.outer(gain, spread[0])
        total += np.log(variance) + error * error / variance
    return total


def inputs(scale: float) -> dict[Callable[..., Any], tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """For each program, its `in_axes` and its arguments."""
    rng = np.random.default_rng(0)

    def scaled(count: int) -> int:
        return max(8, round(count * scale))

    def normal(*shape: int) -> Array:
        return rng.normal(size=shape)

    orbits, examples, side = scaled(200_000), scaled(512), scaled(300)
    plane = np.meshgrid(np.linspace(-2, 0.6, side), np.linspace(-1.2, 1.2, side))
    layers = 0.1 * normal(32, 64), normal(32), 0.1 * normal(10, 32)
    labels = np.eye(10)[rng.integers(10, size=examples)]
    rates = np.array([0.2, 0.05, 0.3]) * rng.uniform(0.5, 1, (scaled(256), 3))
    return {
        lorenz: ((0, None, None), (np.linspace(1, 20, scaled(2000)), np.ones(3), 500)),
        kepler: ((0, 0), (rng.uniform(0, 6, orbits), rng.uniform(0, 0.8, orbits))),
        escape_time: ((0, 0, None), (plane[0].ravel(), plane[1].ravel(), 100)),
        classifier: ((None, 0, 0), (layers, normal(examples, 64), labels)),
        recurrent: ((None, 0), (0.05 * normal(128, 128), normal(scaled(256), 30, 128))),
        kalman: ((0, None), (normal(scaled(2000), 200), np.array([[1, 0.1], [0, 0.95]]))),
        front: ((0, None, None), (rates, np.linspace(0, 1, 500), 200)),
    }
