"""Follow aircraft through a stream of radar scans, with Kalman filters and gated assignment."""

import itertools
import sys
from collections import Counter, deque, namedtuple

import numpy as np
from scipy.optimize import linear_sum_assignment

Scan = namedtuple("Scan", "time points")
DT = 1.0
F = np.eye(4) + DT * np.eye(4, k=2)
H = np.eye(2, 4)
Q = np.diag([0.05, 0.05, 0.1, 0.1])
R = 4.0 * np.eye(2)
GATE = 13.8


class TrackLost(Exception):
    pass


def scans(rng, aircraft):
    state = np.hstack([rng.uniform(-4000, 4000, (aircraft, 2)), rng.normal(0, 6, (aircraft, 2))])
    for time in itertools.count():
        state = state @ F.T
        state[:, 2:] += rng.normal(0, 0.2, (aircraft, 2))
        seen = state[rng.random(aircraft) < 0.92, :2]
        clutter = rng.uniform(-5000, 5000, (rng.poisson(1.0), 2))
        yield Scan(time, np.vstack([seen + rng.normal(0, 2, seen.shape), clutter]))


class Track:
    created = 0

    def __init__(self, point):
        Track.created += 1
        self.id = Track.created
        self.x = np.array([point[0], point[1], 0.0, 0.0])
        self.P = np.diag([4.0, 4.0, 100.0, 100.0])
        self.hits = deque([True], maxlen=5)
        self.age = 0

    def predict(self):
        self.x = F @ self.x
        self.P = F @ self.P @ F.T + Q
        self.age += 1

    def distance(self, point):
        residual = point - H @ self.x
        if abs(residual[0]) > 200 or abs(residual[1]) > 200:
            return 1e3
        return residual @ np.linalg.solve(H @ self.P @ H.T + R, residual)

    def update(self, point):
        gain = self.P @ H.T @ np.linalg.inv(H @ self.P @ H.T + R)
        self.x = self.x + gain @ (point - H @ self.x)
        self.P = (np.eye(4) - gain @ H) @ self.P
        self.hits.append(True)

    def miss(self):
        self.hits.append(False)
        if self.hits.count(False) >= 3:
            raise TrackLost(self.id)


def main(scale):
    rng = np.random.default_rng(11)
    tracks, events, lifetimes = [], Counter(), {}
    for scan in itertools.islice(scans(rng, 24), int(1200 * scale)):
        for track in tracks:
            track.predict()
        cost = np.full((len(tracks), len(scan.points)), 1e3)
        for i, track in enumerate(tracks):
            for j, point in enumerate(scan.points):
                cost[i, j] = min(track.distance(point), 1e3)
        pairs = {i: j for i, j in zip(*linear_sum_assignment(cost)) if cost[i, j] < GATE}
        survivors = []
        for i, track in enumerate(tracks):
            try:
                if i in pairs:
                    track.update(scan.points[pairs[i]])
                    events["update"] += 1
                else:
                    track.miss()
            except TrackLost as lost:
                events["lost"] += 1
                lifetimes[lost.args[0]] = track.age
            else:
                survivors.append(track)
        free = sorted(set(range(len(scan.points))) - set(pairs.values()))
        tracks = survivors + [Track(scan.points[j]) for j in free]
        if scan.time % 200 == 0:
            speed = np.mean([np.hypot(*t.x[2:]) for t in tracks])
            print(f"scan {scan.time:5d}: {len(tracks)} tracks, mean speed {speed:.3f}")
    print(dict(events), Track.created, max(lifetimes.values(), default=0))


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
