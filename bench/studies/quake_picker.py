"""Pick earthquakes from streams that a thread reads, and locate each by Metropolis sampling."""

import queue
import sys
import threading
from dataclasses import dataclass, field

import numpy as np
from scipy import signal

RATE = 100
STATIONS = np.array(
    [("ALP", 0, 0), ("BRG", 40, 5), ("COL", 10, 45), ("DAM", 50, 50), ("ELM", 25, -20)],
    dtype=[("code", "U3"), ("x", float), ("y", float)],
)


@dataclass
class Picker:
    code: str
    sos: np.ndarray = field(
        default_factory=lambda: signal.butter(4, [2, 15], "band", fs=RATE, output="sos")
    )
    short: float = 0.2
    long: float = 0.2
    armed: bool = True

    def __post_init__(self):
        self.memory = np.zeros((len(self.sos), 2))

    def feed(self, start, samples):
        filtered, self.memory = signal.sosfilt(self.sos, samples, zi=self.memory)
        for k, value in enumerate(filtered):
            self.short += (value * value - self.short) / 30
            self.long += (value * value - self.long) / 1000
            if self.armed and self.short > 8 * self.long:
                self.armed = False
                yield start + k / RATE
            elif self.short < self.long:
                self.armed = True


def record(minutes, out):
    rng = np.random.default_rng(4)
    t = np.arange(60 * RATE) / RATE
    try:
        for minute in range(minutes):
            block = rng.normal(size=(len(STATIONS), t.size))
            if minute % 3 == 1:
                x, y = rng.uniform(0, 50, 2)
                for trace, station in zip(block, STATIONS):
                    late = t - 20 - np.hypot(station["x"] - x, station["y"] - y) / 6
                    trace += np.where(late > 0, 25 * np.exp(-np.abs(late)) * np.sin(44 * late), 0)
            out.put((60.0 * minute, block))
    finally:
        out.put(None)


def log_posterior(theta, picks):
    x, y, origin = theta
    if not (-50 < x < 100 and -50 < y < 100):
        return -np.inf
    misfit = 0
    for station in STATIONS:
        if station["code"] in picks:
            travel = np.sqrt((station["x"] - x) ** 2 + (station["y"] - y) ** 2) / 6
            misfit += (picks[station["code"]] - origin - travel) ** 2
    return -0.5 * misfit / 0.1**2


def locate(picks, draws):
    theta = np.array([25.0, 25.0, min(picks.values()) - 3])
    current, chain = log_posterior(theta, picks), []
    for _ in range(draws):
        proposal = theta + np.random.randn(3) * [0.5, 0.5, 0.05]
        new = log_posterior(proposal, picks)
        if np.log(np.random.rand()) < new - current:
            theta, current = proposal, new
        chain.append(theta)
    return np.array(chain)[draws // 2 :]


def main(scale):
    np.random.seed(0)
    blocks = queue.Queue(maxsize=4)
    reader = threading.Thread(target=record, args=(max(2, int(60 * scale)), blocks))
    reader.start()
    pickers = [Picker(str(code)) for code in STATIONS["code"]]
    while (item := blocks.get()) is not None:
        start, block = item
        picks = {}
        for picker, trace in zip(pickers, block):
            for time in picker.feed(start, trace):
                picks.setdefault(picker.code, time)
        if len(picks) >= 4:
            chain = locate(picks, 4000)
            print(
                "x={:.2f} y={:.2f} t={:.2f}".format(*chain.mean(axis=0)), chain.std(axis=0).round(2)
            )
    reader.join()


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
