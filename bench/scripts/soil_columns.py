"""Ground temperatures at several sites: settings from a JSON file, results as CSV."""

import csv
import json
import math
import sys
from pathlib import Path

import numpy as np


def air_temperature(air, seconds):
    day = seconds / 86400
    daily = air["daily"] * math.sin(2 * math.pi * day)
    return air["mean"] + daily - air["yearly"] * math.cos(2 * math.pi * day / 365)


def simulate(settings, site, hours):
    dz = settings["depth_m"] / settings["layers"]
    dt = 120.0
    T = np.full(settings["layers"], settings["air"]["mean"])
    rows = []
    for hour in range(hours):
        for k in range(30):
            T[0] = air_temperature(settings["air"], hour * 3600 + k * dt)
            capacity = 1 + site["latent"] * np.exp(-(T[1:-1] ** 2))
            T[1:-1] += site["diffusivity"] * dt / dz**2 * np.diff(T, 2) / capacity
            T[-1] = T[-2]
        if hour % 240 == 0:
            rows.append(
                {
                    "site": site["name"],
                    "day": hour // 24,
                    "at_25_cm": round(float(T[10]), 3),
                    "frozen_layers": int((T < 0).sum()),
                }
            )
    return rows


def main():
    scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    with open(Path(__file__).with_suffix(".json")) as file:
        settings = json.load(file)
    writer = csv.DictWriter(sys.stdout, ["site", "day", "at_25_cm", "frozen_layers"])
    writer.writeheader()
    for site in settings["sites"]:
        writer.writerows(simulate(settings, site, int(settings["hours"] * scale)))


main()
