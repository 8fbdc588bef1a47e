"""Q-learning on a grid, with a dict of NumPy rows as the table and a class as the environment."""

from collections import defaultdict

import numpy as np

FAMILY = "containers"
MOVES = [np.array([0, 1]), np.array([1, 0]), np.array([0, -1]), np.array([-1, 0])]


class Cliff:
    def __init__(self, rows, columns):
        self.corner = np.array([rows - 1, columns - 1])
        self.place = np.array([0, 0])

    def reset(self):
        self.place = np.array([0, 0])
        return tuple(self.place)

    def step(self, action):
        self.place = np.clip(self.place + MOVES[action], 0, self.corner)
        row, column = self.place
        if row == 0 and 0 < column < self.corner[1]:
            return self.reset(), -100.0, False
        return (row, column), -1.0, row == 0 and column == self.corner[1]


def inputs(scale=1.0, seed=0):
    return seed, max(2, int(500 * scale))


def run(seed, episodes):
    np.random.seed(seed)
    world, values = Cliff(4, 12), defaultdict(lambda: np.zeros(4))
    totals = []
    for _ in range(episodes):
        state, total, is_over = world.reset(), 0.0, False
        while not is_over:
            explores = np.random.rand() < 0.1
            action = np.random.randint(4) if explores else np.argmax(values[state])
            following, reward, is_over = world.step(action)
            target = reward + 0.95 * np.max(values[following])
            values[state][action] += 0.5 * (target - values[state][action])
            state, total = following, total + reward
        totals.append(total)
    return np.array(totals)
