"""Cycle a battery pack: diffusion in each cell's particles, a shared cold plate, and trips."""

import contextlib
import logging
import sys
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.linalg import solve_banded

logger = logging.getLogger(__name__)
SHELLS = 30
OCV = PchipInterpolator([0, 0.05, 0.2, 0.5, 0.8, 1.0], [2.8, 3.3, 3.55, 3.7, 3.95, 4.2])
RECORD = np.dtype([("t", "f8"), ("volts", "f8"), ("hottest", "f4"), ("mode", "U9")])


class Trip(RuntimeError):
    def __init__(self, cell, volts):
        super().__init__(f"cell {cell} at {volts:.3f} V")
        self.cell = cell


@dataclass
class Step:
    mode: str
    current: float
    seconds: int


class Cell:
    def __init__(self, number, resistance):
        self.number, self.resistance = number, resistance
        self.c = np.full(SHELLS, 0.6)
        self.temperature = 298.0

    def advance(self, current, dt):
        d = 0.4 * np.exp(-2000 * (1 / self.temperature - 1 / 298.0)) * dt
        bands = np.zeros((3, SHELLS))
        bands[0, 1:] = bands[2, :-1] = -d
        bands[1] = 1 + 2 * d
        bands[1, [0, -1]] = 1 + d
        rhs = self.c.copy()
        rhs[-1] -= current * dt * SHELLS / 18000
        self.c = solve_banded((1, 1), bands, rhs)
        volts = float(OCV(np.clip(self.c[-1], 0, 1))) - current * self.resistance
        if not 3.2 < volts < 4.15:
            raise Trip(self.number, volts)
        return volts, current**2 * self.resistance


class Plate:
    def __init__(self, cells):
        self.T = np.full((48, 16 * cells), 298.0)

    def conduct(self, heat, dt, substeps=8):
        T = self.T
        for k, watts in enumerate(heat):
            T[16:32, 16 * k + 4 : 16 * k + 12] += 0.05 * watts * dt
        for _ in range(substeps):
            T[1:-1, 1:-1] += 0.2 * (
                T[2:, 1:-1] + T[:-2, 1:-1] + T[1:-1, 2:] + T[1:-1, :-2] - 4 * T[1:-1, 1:-1]
            )
            T[:, 0], T[:, -1] = T[:, 1], T[:, -2]
        return T[16:32].reshape(16, -1, 16).mean(axis=(0, 2))


def protocol(cycles):
    for _ in range(cycles):
        yield Step("discharge", 6.0, 1500)
        yield Step("rest", 0.0, 200)
        yield Step("charge", -4.0, 2500)


@contextlib.contextmanager
def phase(step, tally):
    try:
        yield
    except Trip as trip:
        logger.warning("%s ended: %s", step.mode, trip)
        tally[trip.cell] = tally.get(trip.cell, 0) + 1


def main(scale):
    logging.basicConfig(stream=sys.stdout, format="%(levelname)s %(funcName)s %(message)s")
    cells = [Cell(k, 0.02 + 0.002 * k) for k in range(6)]
    plate, trips, dt, t = Plate(len(cells)), {}, 2.0, 0.0
    cycles = max(1, round(3 * scale))
    records, n = np.zeros(2100 * cycles, RECORD), 0
    for step in protocol(cycles):
        with phase(step, trips):
            for _ in range(int(step.seconds * min(1, 3 * scale) / dt)):
                volts, heat = zip(*(cell.advance(step.current, dt) for cell in cells))
                for cell, temperature in zip(cells, plate.conduct(heat, dt)):
                    cell.temperature = temperature
                t += dt
                records[n] = (t, sum(volts), plate.T.max(), step.mode)
                n += 1
                logger.debug("t=%g V=%g", t, sum(volts))
    records = records[:n]
    for mode in np.unique(records["mode"]):
        rows = records[records["mode"] == mode]
        print(f"{mode:10} {len(rows):5} {rows['volts'].mean():.4f} V {rows['hottest'].max():.2f} K")
    print(trips)


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
