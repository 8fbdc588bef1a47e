"""Molecular dynamics that runs until Ctrl-C, which a reporter sends, and then saves its state."""

import io
import itertools
import pickle
import signal
import sys
from collections import defaultdict
from dataclasses import dataclass

import numpy as np


@dataclass
class Settings:
    side: int = 14
    density: float = 0.75
    cutoff: float = 2.5
    skin: float = 0.5
    dt: float = 0.002
    temperature: float = 0.6


class System:
    def __init__(self, settings):
        self.settings = settings
        self.box = settings.side / settings.density**0.5
        grid = np.array(list(itertools.product(range(settings.side), repeat=2)), float)
        self.x = (grid + 0.5) * self.box / settings.side
        self.v = np.random.default_rng(1).normal(0, settings.temperature**0.5, self.x.shape)
        self.v -= self.v.mean(axis=0)
        self.step, self.reporters = 0, []
        self.rebuild()
        self.f, self.potential = self.forces()

    def rebuild(self):
        reach = self.settings.cutoff + self.settings.skin
        n = int(self.box / reach)
        cells = defaultdict(list)
        for i, position in enumerate(self.x):
            cells[tuple((position / self.box * n).astype(int) % n)].append(i)
        self.pairs = []
        for (cx, cy), atoms in cells.items():
            for dx, dy in itertools.product((-1, 0, 1), repeat=2):
                for j in cells.get(((cx + dx) % n, (cy + dy) % n), ()):
                    for i in atoms:
                        if i < j and np.linalg.norm(self.separation(i, j)) < reach:
                            self.pairs.append((i, j))
        self.anchor = self.x.copy()

    def separation(self, i, j):
        d = self.x[i] - self.x[j]
        return d - self.box * np.round(d / self.box)

    def forces(self):
        f, energy = np.zeros_like(self.x), 0.0
        for i, j in self.pairs:
            d = self.separation(i, j)
            r2 = np.dot(d, d)
            if r2 < self.settings.cutoff**2:
                s6 = r2**-3
                pull = 24 * s6 * (2 * s6 - 1) / r2 * d
                f[i] += pull
                f[j] -= pull
                energy += 4 * s6 * (s6 - 1)
        return f, energy

    @property
    def kinetic(self):
        return 0.5 * np.sum(self.v**2)

    def run(self):
        dt = self.settings.dt
        while True:
            self.v += 0.5 * dt * self.f
            self.x += dt * self.v
            if np.abs(self.x - self.anchor).max() > self.settings.skin / 3:
                self.rebuild()
            self.f, self.potential = self.forces()
            self.v += 0.5 * dt * self.f
            self.step += 1
            for every, reporter in self.reporters:
                if self.step % every == 0:
                    reporter(self)


def energies(system):
    print(f"{system.step:6d} K={system.kinetic:9.3f} U={system.potential:10.3f}", flush=True)


def main(scale):
    system, checkpoint = System(Settings()), io.BytesIO()
    system.reporters.append((40, energies))
    system.reporters.append(
        (max(2, int(200 * scale)), lambda _: signal.raise_signal(signal.SIGINT))
    )
    try:
        system.run()
    except KeyboardInterrupt:
        print("interrupted at step", system.step)
    finally:
        pickle.dump({"x": system.x, "v": system.v, "step": system.step}, checkpoint)
    saved = pickle.loads(checkpoint.getvalue())
    print(saved["step"], np.round(saved["x"][:2], 5).tolist(), len(system.pairs))


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
