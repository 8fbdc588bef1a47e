"""A school of fish, each an object whose position and velocity are NumPy vectors."""

import numpy as np

FAMILY = "objects"


class Fish:
    def __init__(self, position, velocity):
        self.position = np.array(position)
        self.velocity = np.array(velocity)

    def steering(self, school, sight):
        centre, heading, away = np.zeros(2), np.zeros(2), np.zeros(2)
        seen = 0
        for other in school:
            if other is self:
                continue
            offset = other.position - self.position
            distance = np.linalg.norm(offset)
            if distance < sight:
                centre += other.position
                heading += other.velocity
                away -= offset / (distance**2 + 0.1)
                seen += 1
        if not seen:
            return np.zeros(2)
        cohesion = centre / seen - self.position
        return 0.02 * cohesion + 0.1 * (heading / seen - self.velocity) + 0.3 * away

    def swim(self, push, dt, size):
        self.velocity = self.velocity + push * dt
        speed = np.sqrt(self.velocity @ self.velocity)
        if speed > 2.0:
            self.velocity *= 2.0 / speed
        self.position = (self.position + self.velocity * dt) % size


def inputs(scale=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(0, 40, (90, 2)), rng.normal(size=(90, 2)), max(2, int(15 * scale))


def run(positions, velocities, steps):
    school = [Fish(x, v) for x, v in zip(positions, velocities)]
    for _ in range(steps):
        pushes = [fish.steering(school, 6.0) for fish in school]
        for fish, push in zip(school, pushes):
            fish.swim(push, 0.1, 40.0)
    return np.array([fish.position for fish in school])
