"""The outer planets by leapfrog: a `main()` with helpers."""

import sys

import numpy as np

G = 4 * np.pi**2


def initial_state():
    mass = np.array([1.0, 9.5e-4, 2.9e-4, 4.4e-5, 5.2e-5])
    radius = np.array([0.0, 5.2, 9.6, 19.2, 30.1])
    angle = np.array([0.0, 0.6, 2.0, 4.1, 5.3])
    speed = np.sqrt(G / np.maximum(radius, 1e-9)) * (radius > 0)
    zeros = np.zeros(len(mass))
    position = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), zeros])
    velocity = np.column_stack([-speed * np.sin(angle), speed * np.cos(angle), zeros])
    velocity -= np.average(velocity, axis=0, weights=mass)
    return mass, position, velocity


def acceleration(mass, position):
    separation = position[None, :, :] - position[:, None, :]
    distance = np.linalg.norm(separation, axis=2)
    np.fill_diagonal(distance, np.inf)
    return G * np.sum(mass[None, :, None] * separation / distance[:, :, None] ** 3, axis=1)


def energy(mass, position, velocity):
    total = 0.5 * np.sum(mass * np.sum(velocity**2, axis=1))
    for i in range(len(mass)):
        for j in range(i):
            total -= G * mass[i] * mass[j] / np.linalg.norm(position[i] - position[j])
    return total


def leapfrog(mass, position, velocity, dt):
    velocity = velocity + 0.5 * dt * acceleration(mass, position)
    position = position + dt * velocity
    velocity = velocity + 0.5 * dt * acceleration(mass, position)
    return position, velocity


def main():
    scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    mass, position, velocity = initial_state()
    start = energy(mass, position, velocity)
    history = []
    for step in range(int(175_000 * scale)):
        position, velocity = leapfrog(mass, position, velocity, 0.01)
        if step % 1000 == 0:
            history.append(energy(mass, position, velocity))
    print(f"largest energy error {np.max(np.abs(np.array(history) / start - 1)):.2e}")
    print("distances from the sun", np.linalg.norm(position - position[0], axis=1).round(3))


if __name__ == "__main__":
    main()
