"""Planets, comets and a probe under gravity, with a vector class and inheritance."""

import math
import random
from dataclasses import dataclass
from itertools import combinations

FAMILY = "objects"


@dataclass(frozen=True)
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y)

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor)

    def __abs__(self):
        return math.sqrt(self.x**2 + self.y**2)


class Body:
    def __init__(self, mass, position, velocity):
        self.mass = mass
        self.position = position
        self.velocity = velocity

    def advance(self, dt):
        self.position += self.velocity * dt

    @property
    def energy(self):
        return 0.5 * self.mass * abs(self.velocity) ** 2


class Comet(Body):
    def advance(self, dt):
        super().advance(dt)
        self.mass *= 1 - 0.01 * dt / abs(self.position)


class Probe(Body):
    def __init__(self, *args, fuel):
        super().__init__(*args)
        self.fuel = fuel

    def advance(self, dt):
        if self.fuel > 0:
            self.fuel -= dt
            self.velocity *= 1 + 0.02 * dt
        super().advance(dt)


def inputs(scale=1.0, seed=0):
    rng = random.Random(seed)
    bodies = [Body(1.0, Vector(0.0, 0.0), Vector(0.0, 0.0))]
    for k in range(1, 8):
        r = k + rng.random() / 4
        kind = Comet if k % 3 == 0 else Body
        bodies.append(kind(1e-5, Vector(r, 0.0), Vector(0.0, r**-0.5)))
    bodies.append(Probe(1e-9, Vector(-1.5, 0.0), Vector(0.0, -0.8), fuel=2.0))
    return bodies, int(600 * scale)


def run(bodies, steps, dt=0.01):
    for _ in range(steps):
        for a, b in combinations(bodies, 2):
            gap = b.position - a.position
            pull = gap * (dt / abs(gap) ** 3)
            a.velocity += pull * b.mass
            b.velocity -= pull * a.mass
        for body in bodies:
            body.advance(dt)
    return [body.energy for body in bodies]
