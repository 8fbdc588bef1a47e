"""Train a small network, whose weights are Variables, to tell two spirals apart."""

from typing import Any

import numpy as np

import tracejit
from tracejit import Variable


class Network:
    def __init__(self, width: int, rng: np.random.Generator) -> None:
        self.hidden = Variable(rng.normal(0, 2, (2, width)))
        self.bias = Variable(rng.normal(0, 1, width))
        self.output = Variable(np.zeros(width))
        self.weights = (self.hidden, self.bias, self.output)
        self.velocities = tuple(Variable(np.zeros(w.shape)) for w in self.weights)

    def __call__(self, points: np.ndarray) -> Any:
        return np.tanh(points @ self.hidden + self.bias) @ self.output


@tracejit.jit
def train(network: Network, points: np.ndarray, signs: np.ndarray, steps: int) -> None:
    """Gradient descent with momentum. The whole loop compiles, with its backward pass."""
    for _ in range(steps):
        with tracejit.GradientTape() as tape:
            loss = np.mean(np.logaddexp(0, -signs * network(points)))
        gradients = tape.gradient(loss, network.weights)
        for weight, velocity, gradient in zip(
            network.weights, network.velocities, gradients, strict=True
        ):
            velocity.assign(0.95 * velocity - 0.2 * gradient)
            weight.assign_add(velocity)


def spirals(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    radius, signs = rng.uniform(0.15, 1, count), rng.choice([-1.0, 1.0], count)
    points = signs * radius * np.array([np.cos(7 * radius), np.sin(7 * radius)])
    return points.T + rng.normal(0, 0.02, (count, 2)), signs


def main() -> float:
    rng = np.random.default_rng(0)
    network, (points, signs) = Network(32, rng), spirals(400, rng)
    unseen, answers = spirals(400, rng)
    for steps in range(500, 2001, 500):
        train(network, points, signs, 500)
        accuracy = float(np.mean(np.sign(network(unseen)) == answers))
        print(f"after {steps} steps, {accuracy:.1%} of unseen points are right")
    return accuracy


if __name__ == "__main__":
    main()
