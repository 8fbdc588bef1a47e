"""People wander over a grid and pass on an infection."""

import random
from enum import Enum

FAMILY = "objects"

MOVES = [(0, 1), (1, 0), (0, -1), (-1, 0)]


class Health(Enum):
    SUSCEPTIBLE = 0
    INFECTED = 1
    RECOVERED = 2


class Person:
    def __init__(self, rng, size):
        self.place = [rng.randrange(size), rng.randrange(size)]
        self.health = Health.INFECTED if rng.random() < 0.05 else Health.SUSCEPTIBLE
        self.days_left = rng.randint(5, 15)

    def move(self, rng, size):
        dx, dy = rng.choice(MOVES)
        self.place[0] = (self.place[0] + dx) % size
        self.place[1] = (self.place[1] + dy) % size


def inputs(scale=1.0, seed=0):
    return 600, 25, max(1, int(110 * scale)), seed


def run(population, size, days, seed):
    rng = random.Random(seed)
    people = [Person(rng, size) for _ in range(population)]
    history = []
    for _ in range(days):
        cells = {}
        for person in people:
            person.move(rng, size)
            cells.setdefault(tuple(person.place), []).append(person)
        for group in cells.values():
            if any(person.health is Health.INFECTED for person in group):
                for person in group:
                    if person.health == Health.SUSCEPTIBLE and rng.random() < 0.3:
                        person.health = Health.INFECTED
        counts = dict.fromkeys(Health, 0)
        for person in people:
            if person.health is Health.INFECTED:
                person.days_left -= 1
                if person.days_left == 0:
                    person.health = Health.RECOVERED
            counts[person.health] += 1
        history.append(list(counts.values()))
    return history
