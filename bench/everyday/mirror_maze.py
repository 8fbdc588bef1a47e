"""Follow rays of light among spherical mirrors, with a NumPy array for each point and direction."""

from dataclasses import dataclass

import numpy as np

FAMILY = "objects"


def unit(v):
    return v / np.linalg.norm(v)


@dataclass
class Mirror:
    centre: np.ndarray
    radius: float
    tint: np.ndarray

    def hit(self, origin, direction):
        gap = origin - self.centre
        b = np.dot(gap, direction)
        discriminant = b * b - np.dot(gap, gap) + self.radius**2
        if discriminant < 0:
            return None
        distance = -b - np.sqrt(discriminant)
        return distance if distance > 1e-6 else None


def colour_of(mirrors, origin, direction, depth):
    nearest, closest = None, np.inf
    for mirror in mirrors:
        distance = mirror.hit(origin, direction)
        if distance is not None and distance < closest:
            nearest, closest = mirror, distance
    if nearest is None:
        return np.array([0.6, 0.7, 1.0]) * (0.5 + 0.5 * direction[1])
    point = origin + closest * direction
    normal = unit(point - nearest.centre)
    colour = nearest.tint * max(normal.dot(unit(np.array([1.0, 2.0, -1.0]))), 0.0)
    if depth:
        bounced = direction - 2 * np.dot(direction, normal) * normal
        colour = 0.6 * colour + 0.4 * colour_of(mirrors, point, bounced, depth - 1)
    return colour


def inputs(scale=1.0, seed=0):
    rng = np.random.default_rng(seed)
    mirrors = [
        Mirror(rng.uniform([-4, -3, 6], [4, 3, 12]), rng.uniform(0.5, 1.4), rng.random(3))
        for _ in range(12)
    ]
    return mirrors, max(4, int(70 * scale**0.5))


def run(mirrors, side):
    image = np.zeros((side, side, 3))
    eye = np.zeros(3)
    for i in range(side):
        for j in range(side):
            direction = unit(np.array([j / side - 0.5, 0.5 - i / side, 1.0]))
            image[i, j] = np.clip(colour_of(mirrors, eye, direction, 2), 0, 1)
    return image
