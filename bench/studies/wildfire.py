"""Fire arrival times by fast marching over terrain with lakes, and the smoke that follows."""

import heapq
import math
import sys
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

NEIGHBOURS = [(-1, 0), (1, 0), (0, -1), (0, 1)]
FUELS = {0: ("grass", 1.4), 1: ("shrub", 0.8), 2: ("forest", 0.35)}


@dataclass
class Weather:
    wind: tuple
    moisture: float


class Landscape:
    def __init__(self, n, seed):
        rng = np.random.RandomState(seed)
        height = ndimage.gaussian_filter(rng.randn(n, n), 6) * 900
        self.height = np.ma.masked_less(height, np.percentile(height, 8))
        self.fuel = np.digitize(ndimage.uniform_filter(rng.rand(n, n), 9), [0.48, 0.52])
        self.n = n

    def speed(self, weather):
        gy, gx = np.gradient(self.height.filled(0.0))
        base = np.zeros(self.fuel.shape)
        for code, (_, rate) in FUELS.items():
            base[self.fuel == code] = rate
        push = 1 + 0.3 * np.tanh(0.05 * (gx * weather.wind[0] + gy * weather.wind[1]))
        return np.ma.array(base * push * math.exp(-3 * weather.moisture), mask=self.height.mask)


def march(speed, start):
    n, m = speed.shape
    water, rate = np.ma.getmaskarray(speed), speed.data
    arrival = np.full((n, m), np.inf)
    arrival[start] = 0
    heap, burnt = [(0.0, start)], set()
    while heap:
        _, (i, j) = heapq.heappop(heap)
        if (i, j) in burnt:
            continue
        burnt.add((i, j))
        for di, dj in NEIGHBOURS:
            p, q = i + di, j + dj
            if not (0 < p < n - 1 and 0 < q < m - 1) or water[p, q] or (p, q) in burnt:
                continue
            a = min(arrival[p - 1, q], arrival[p + 1, q])
            b = min(arrival[p, q - 1], arrival[p, q + 1])
            h = 1 / rate[p, q]
            if abs(a - b) >= h:
                new = min(a, b) + h
            else:
                new = (a + b + np.sqrt(2 * h * h - (a - b) ** 2)) / 2
            if new < arrival[p, q]:
                arrival[p, q] = new
                heapq.heappush(heap, (new, (p, q)))
    return np.ma.masked_invalid(arrival)


def smoke(arrival, weather, steps):
    c = np.zeros(arrival.shape)
    when = arrival.filled(-1e9)
    u, v = (0.1 * w for w in weather.wind)
    for t in np.linspace(0, arrival.max(), steps):
        c += np.exp(-(((when - t) / 15) ** 2))
        c -= u * (c - np.roll(c, 1, axis=1)) + v * (c - np.roll(c, 1, axis=0))
        c += 0.1 * ndimage.laplace(c, mode="wrap")
        c *= 0.99
        yield t, c


def main(scale):
    land = Landscape(180, seed=5)
    dry = np.argwhere(~land.height.mask[20:-20, 20:-20]) + 20
    burnt_by_fuel = defaultdict(list)
    for day in range(max(1, int(8 * scale))):
        weather = Weather((1 + day % 3, 2.0 - 0.2 * (day % 5)), 0.08 + 0.01 * day)
        start = tuple(dry[(day * 7919) % len(dry)])
        arrival = march(land.speed(weather), start)
        peak, at = max((c[90, 90], t) for t, c in smoke(arrival, weather, 150))
        for code, (name, _) in FUELS.items():
            burnt_by_fuel[name].append(int(((arrival < 120) & (land.fuel == code)).sum()))
        print(f"day {day}: {arrival.count()} cells, smoke in town {peak:.4f} at {at:.1f} min")
    for name, counts in burnt_by_fuel.items():
        print(name, counts)


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
