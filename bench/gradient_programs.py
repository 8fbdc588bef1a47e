"""Scalar NumPy functions whose gradients, by their first argument, are timed."""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray


def network(layers: tuple[Array, ...], x: Array, labels: Array) -> Any:
    """The cross-entropy of a network with two hidden layers."""
    w1, b1, w2, b2, w3 = layers
    logits = np.tanh(np.tanh(x @ w1 + b1) @ w2 + b2) @ w3
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - (logits * labels).sum(axis=1))


def rosenbrock(x: Array) -> Any:
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def mixture(parameters: tuple[Array, Array], x: Array) -> Any:
    """The negative log-likelihood of a Gaussian mixture with diagonal covariances."""
    means, log_scales = parameters
    z = (x[:, None, :] - means) * np.exp(-log_scales)
    scores = -0.5 * (z * z).sum(axis=2) - log_scales.sum(axis=1)
    return -np.mean(np.log(np.exp(scores).sum(axis=1)))


def springs(points: Array) -> Any:
    """The energy of particles that all repel one another, in a bowl."""
    dx = points[0][:, None] - points[0]
    dy = points[1][:, None] - points[1]
    return np.sum(1 / np.sqrt(dx * dx + dy * dy + 0.01)) + np.sum(points * points)


def ratings(factors: tuple[Array, Array], users: Array, items: Array, stars: Array) -> Any:
    """The error of a matrix factorisation on sparse ratings."""
    return np.mean(((factors[0][users] * factors[1][items]).sum(axis=1) - stars) ** 2)


def wave(speed: Array, start: Array, steps: int) -> Any:
    """The energy left by an in-place leapfrog simulation."""
    u, old = start.copy(), start.copy()
    for _ in range(steps):
        curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        old[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + speed * curvature
        u, old = old, u
    return np.sum(u * u)


def volatility(parameters: Array, returns: Array) -> Any:
    """The negative log-likelihood of a GARCH model: a scalar recurrence."""
    variance, total = np.float64(1), np.float64(0)
    for r in returns:
        total += np.log(variance) + r * r / variance
        variance = parameters[0] + parameters[1] * r * r + parameters[2] * variance
    return total


def gaussian_process(p: Array, t: Array, y: Array) -> Any:
    """The negative log-likelihood of a Gaussian process, by its kernel's three parameters."""
    k = np.exp(p[0] - 0.5 * (t[:, None] - t) ** 2 / np.exp(p[1])) + np.exp(p[2]) * np.eye(len(t))
    return 0.5 * (np.linalg.slogdet(k)[1] + y @ np.linalg.solve(k, y))


def phase_retrieval(phase: Array, aperture: Array, measured: Array) -> Any:
    """The misfit of a diffraction pattern, by the phase across the aperture."""
    field = np.fft.fft2(aperture * np.exp(1j * phase), norm="ortho")
    return np.sum((field.real**2 + field.imag**2 - measured) ** 2)


def inputs(scale: float) -> dict[Callable[..., Any], tuple[Any, ...]]:
    rng = np.random.default_rng(0)

    def scaled(count: int) -> int:
        return max(8, round(count * scale))

    def normal(*shape: int) -> Array:
        return rng.normal(size=shape)

    layers = tuple(0.1 * normal(*s) for s in [(64, 128), (128,), (128, 128), (128,), (128, 10)])
    batch, pairs, side = scaled(1024), scaled(200_000), scaled(128)
    times = np.linspace(0, 30, scaled(300))
    return {
        network: (layers, normal(batch, 64), np.eye(10)[rng.integers(10, size=batch)]),
        rosenbrock: (normal(scaled(1_000_000)),),
        mixture: ((normal(16, 8), 0.1 * normal(16, 8)), normal(scaled(20_000), 8)),
        springs: (normal(2, scaled(1000)),),
        ratings: (
            (normal(5000, 16), normal(2000, 16)),
            rng.integers(5000, size=pairs),
            rng.integers(2000, size=pairs),
            normal(pairs),
        ),
        wave: (rng.uniform(0.1, 0.2, (side - 2, side - 2)), normal(side, side), scaled(400)),
        volatility: (np.array([0.1, 0.1, 0.8]), normal(scaled(200_000))),
        gaussian_process: (np.array([0.1, 0.2, -2.0]), times, np.sin(times)),
        phase_retrieval: tuple(rng.random((3, 2 * side, 2 * side))),
    }
