"""Two populations of leaky integrate-and-fire neurons, written with classes."""

import sys
from dataclasses import dataclass

import numpy as np


@dataclass
class Parameters:
    tau: float = 20.0
    rest: float = -65.0
    threshold: float = -50.0
    refractory: float = 2.0


class Population:
    def __init__(self, size, drive, parameters, rng):
        self.p = parameters
        self.v = rng.uniform(parameters.rest, parameters.threshold, size)
        self.drive = drive + rng.normal(0, 1.5, size)
        self.wait = np.zeros(size)
        self.counts = np.zeros(size, dtype=int)
        self.activity = 0.0

    def step(self, current, dt):
        active = self.wait <= 0
        self.v += active * dt * (self.p.rest - self.v + self.drive + current) / self.p.tau
        fired = self.v >= self.p.threshold
        self.v[fired] = self.p.rest
        self.wait = np.where(fired, self.p.refractory, self.wait - dt)
        self.counts += fired
        self.activity += fired.mean() - dt * self.activity / 5.0


class Network:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.excitatory = Population(160, 17.0, Parameters(), rng)
        self.inhibitory = Population(40, 15.0, Parameters(tau=10.0), rng)
        self.time = 0.0

    def run(self, duration, dt=0.1):
        end = self.time + duration
        while self.time < end:
            current = 8 * self.excitatory.activity - 12 * self.inhibitory.activity
            self.excitatory.step(current, dt)
            self.inhibitory.step(current, dt)
            self.time += dt

    def report(self):
        for name in ("excitatory", "inhibitory"):
            rate = 1000 * getattr(self, name).counts.mean() / self.time
            print(f"{self.time:9.0f} ms  {name}: {rate:.1f} Hz")


if __name__ == "__main__":
    scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    network = Network(seed=3)
    for _ in range(4):
        network.run(5600 * scale)
        network.report()
