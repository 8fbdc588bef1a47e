"""NumPy functions whose Jacobians or Hessians, by their first argument, are timed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.gradient_programs import volatility

Array = np.ndarray


def epidemic(rates: Array, steps: int) -> Array:
    """The infected share of a population at each step: a recurrence on scalars."""
    contact, onset, recovery, waning = rates
    s, e, i, r = 0.99, 0.0, 0.01, 0.0
    infected = np.empty(steps)
    for step in range(steps):
        caught, fell, healed, lost = contact * s * i, onset * e, recovery * i, waning * r
        s, e = s + 0.05 * (lost - caught), e + 0.05 * (caught - fell)
        i, r = i + 0.05 * (fell - healed), r + 0.05 * (healed - lost)
        infected[step] = i
    return infected


def predators(rates: Array, steps: int) -> Array:
    """Two populations at each step of the Runge-Kutta method: a recurrence on tiny arrays."""

    def slope(y: Array) -> Array:
        meetings = y[0] * y[1]
        return np.array(
            [rates[0] * y[0] - rates[1] * meetings, rates[2] * meetings - rates[3] * y[1]]
        )

    y, path = np.ones(2), np.empty((steps, 2))
    for step in range(steps):
        k1 = slope(y)
        k2 = slope(y + 0.005 * k1)
        k3 = slope(y + 0.005 * k2)
        k4 = slope(y + 0.01 * k3)
        y = y + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[step] = y
    return path


def front(rates: Array, start: Array, steps: int) -> Array:
    """A reaction and diffusion, by its three rates."""
    u = start.copy()
    for _ in range(steps):
        middle = u[1:-1]
        growth = rates[1] * middle * (1 - middle) * (middle - rates[2])
        u[1:-1] = middle + rates[0] * (u[2:] - 2 * middle + u[:-2]) + growth
    return u


def burgers(start: Array, steps: int) -> Array:
    """A viscous shock, by its whole initial state."""
    u = start.copy()
    for _ in range(steps):
        middle = u[1:-1]
        u[1:-1] = middle + 0.2 * (u[2:] - 2 * middle + u[:-2]) - 0.05 * middle * (u[2:] - u[:-2])
    return u


def logistic(weights: Array, x: Array, labels: Array) -> Any:
    """The negative log-likelihood of a logistic regression."""
    scores = x @ weights
    return np.sum(np.log1p(np.exp(scores)) - labels * scores)


def two_peaks(p: Array, x: Array) -> Any:
    """The negative log-likelihood of a mixture of two Gaussians."""
    first = np.exp(-0.5 * ((x - p[1]) / p[2]) ** 2) / p[2]
    second = np.exp(-0.5 * ((x - p[3]) / p[4]) ** 2) / p[4]
    return -np.sum(np.log(p[0] * first + (1 - p[0]) * second))


def inputs(scale: float) -> dict[Callable[..., Any], tuple[str, tuple[Any, ...]]]:
    """For each program, the name of its derivative and its arguments."""
    rng = np.random.default_rng(0)

    def scaled(count: int) -> int:
        return max(8, round(count * scale))

    rows = scaled(20_000)
    table = rng.normal(size=(rows, 40)), rng.integers(2, size=rows).astype(float)
    return {
        epidemic: ("jacobian", (np.array([0.9, 0.3, 0.2, 0.01]), scaled(20_000))),
        predators: ("jacobian", (np.array([1.1, 0.4, 0.1, 0.4]), scaled(5000))),
        front: ("jacobian", (np.array([0.2, 0.05, 0.3]), np.linspace(0, 1, 1000), scaled(1000))),
        burgers: ("jacobian", (np.sin(np.linspace(0, 6, 128)), scaled(300))),
        logistic: ("hessian", (0.1 * rng.normal(size=40), *table)),
        two_peaks: ("hessian", (np.array([0.4, -1, 0.8, 1, 1.2]), rng.normal(size=5 * rows))),
        volatility: ("hessian", (np.array([0.1, 0.1, 0.8]), rng.normal(size=rows))),
    }
