"""Recover a map of wave speeds from recordings, by differentiating the simulation."""

from typing import Any

import numpy as np

import tracejit

SIDE, STEPS = 32, 150


def simulate(speed: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """What microphones along two edges hear from each source: plain, in-place NumPy."""
    u, old = sources.copy(), sources.copy()
    heard = np.empty((STEPS, 2, len(sources), SIDE))
    stiffness = speed[1:-1, 1:-1] ** 2
    for step in range(STEPS):
        middle = u[:, 1:-1, 1:-1]
        around = u[:, 2:, 1:-1] + u[:, :-2, 1:-1] + u[:, 1:-1, 2:] + u[:, 1:-1, :-2]
        old[:, 1:-1, 1:-1] = 2 * middle - old[:, 1:-1, 1:-1] + stiffness * (around - 4 * middle)
        u, old = old, u
        heard[step, 0] = u[:, 2]
        heard[step, 1] = u[:, :, 2]
    return heard


def misfit(speed: np.ndarray, sources: np.ndarray, recorded: np.ndarray) -> Any:
    return np.sum((simulate(speed, sources) - recorded) ** 2)


misfit_and_gradient = tracejit.jit(tracejit.value_and_grad(misfit))


def bump(row: float, column: float, width: float) -> np.ndarray:
    rows, columns = np.ogrid[:SIDE, :SIDE]
    return np.asarray(np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / width**2))


def main() -> float:
    truth = 0.5 + 0.04 * bump(13, 18, 4) - 0.03 * bump(21, 11, 4)
    sources = np.array([bump(row, column, 1.5) for row, column in [(26, 8), (26, 25), (7, 26)]])
    recorded = simulate(truth, sources)

    speed = np.full((SIDE, SIDE), 0.5)
    start, velocity, rate = np.linalg.norm(speed - truth), np.zeros_like(speed), 0.0
    for iteration in range(201):
        value, gradient = misfit_and_gradient(speed, sources, recorded)
        rate = rate or 0.002 / np.abs(gradient).max()
        velocity = 0.9 * velocity - rate * gradient
        speed += velocity
        error = float(np.linalg.norm(speed - truth) / start)
        if iteration % 50 == 0:
            print(f"iteration {iteration}: misfit {value:.2e}, error in the map {error:.1%}")
    return error


if __name__ == "__main__":
    main()
