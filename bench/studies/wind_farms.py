"""Anneal the layouts of several wind farms, one task each, on a local Dask cluster."""

import logging
import math
import random
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

CURVE = np.array([(3, 0), (5, 250), (8, 1400), (11, 3000), (25, 3000)], dtype=float)


@dataclass
class Site:
    name: str
    width: float
    rose: np.recarray
    turbines: int = 12
    rotor: float = 110.0


def output(site, layout):
    total = 0.0
    for sector in site.rose:
        c, s = math.cos(sector.angle), math.sin(sector.angle)
        for i, (xi, yi) in enumerate(layout):
            deficit = 0.0
            for j, (xj, yj) in enumerate(layout):
                downwind = (xi - xj) * c + (yi - yj) * s
                if i == j or downwind <= 0:
                    continue
                radius = site.rotor / 2 + 0.05 * downwind
                across = (yi - yj) * c - (xi - xj) * s
                deficit += (
                    0.6 * (site.rotor / 2 / radius) ** 2 * math.exp(-((across / radius) ** 2))
                ) ** 2
            total += sector.share * np.interp(sector.speed * (1 - deficit**0.5), *CURVE.T)
    return total


def anneal(site, moves, seed):
    rng = random.Random(seed)
    layout = [
        (rng.uniform(0, site.width), rng.uniform(0, site.width)) for _ in range(site.turbines)
    ]
    power = best = output(site, layout)
    rejected = 0
    for move in range(moves):
        k = rng.randrange(len(layout))
        trial = list(layout)
        trial[k] = tuple(min(max(z + rng.gauss(0, 120), 0), site.width) for z in layout[k])
        try:
            if any(
                math.dist(trial[k], other) < 2 * site.rotor
                for other in trial
                if other is not trial[k]
            ):
                raise ValueError("too close")
            new = output(site, trial)
        except ValueError:
            rejected += 1
            continue
        if new > power or rng.random() < math.exp((new - power) / (40 * (1 - move / moves))):
            layout, power = trial, new
            best = max(best, power)
    return {"site": site.name, "seed": seed, "kW": best, "rejected": rejected}


def survey(name, width, seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    columns = [angles, rng.uniform(6, 11, 12), rng.dirichlet(np.full(12, 3.0))]
    return Site(name, width, np.rec.fromarrays(columns, names="angle,speed,share"))


def main(scale):
    sites = [survey("moor", 1500.0, 1), survey("shoal", 2000.0, 2)]
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
        silence_logs=logging.CRITICAL,
    )  # fmt: skip
    with cluster, Client(cluster) as client:
        moves = max(5, int(450 * scale))
        futures = [client.submit(anneal, site, moves, seed) for site in sites for seed in range(3)]
        table = pd.DataFrame(client.gather(futures))
    print(table.round(2).to_string())


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
