"""A virtual drug trial: each patient's doses go through an ODE solver, on a pool of threads."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.integrate import solve_ivp, trapezoid

finished = 0
lock = threading.Lock()


class Patient(NamedTuple):
    id: int
    arm: str
    weight: float
    clearance: float


def kinetics(t, y, p):
    gut, blood, tissue, effect = y
    level = blood / p["volume"]
    removal = p["vmax"] * level / (p["km"] + level)
    return [
        -p["ka"] * gut,
        p["ka"] * gut - removal - p["k12"] * blood + p["k21"] * tissue,
        p["k12"] * blood - p["k21"] * tissue,
        0.3 * (level**2 / (4 + level**2) - effect),
    ]


def tumour(effect, hours, rng):
    cells, resistant = 1.0, 0.01
    for hour in np.arange(0, hours[-1], 0.02):
        kill = 0.02 * np.interp(hour, hours, effect)
        room = 1 - (cells + resistant) / 10
        cells += 0.02 * cells * (0.004 * room - kill) + 0.002 * cells * rng.standard_normal()
        resistant += 0.02 * resistant * 0.003 * room
    return cells + resistant


def treat(patient, doses):
    global finished
    p = {"ka": 1.1, "k12": 0.2, "k21": 0.1, "km": 3.0}
    p.update(volume=0.6 * patient.weight, vmax=22 * patient.clearance)
    y, times, states = np.zeros(4), [], []
    for k in range(doses):
        y[0] += {"low": 80, "high": 160}[patient.arm]
        span = (12.0 * k, 12.0 * (k + 1))
        solution = solve_ivp(kinetics, span, y, args=(p,), t_eval=np.linspace(*span, 25), rtol=1e-5)
        if not solution.success:
            raise RuntimeError(solution.message)
        y = solution.y[:, -1].copy()
        times.append(solution.t[:-1])
        states.append(solution.y[:, :-1])
    hours, states = np.concatenate(times), np.hstack(states)
    size = tumour(states[3], hours, np.random.default_rng(patient.id))
    with lock:
        finished += 1
    return {
        **patient._asdict(),
        "auc": trapezoid(states[1] / p["volume"], hours),
        "tumour": size,
    }


def bootstrap(a, b, rounds, rng):
    differences = np.empty(rounds)
    for k in range(rounds):
        differences[k] = np.median(rng.choice(a, len(a))) - np.median(rng.choice(b, len(b)))
    return np.percentile(differences, [2.5, 97.5])


def main(scale):
    rng = np.random.default_rng(2)
    patients = [
        Patient(k, "high" if k % 2 else "low", rng.normal(75, 10), rng.lognormal(0, 0.25))
        for k in range(max(4, int(48 * scale)))
    ]
    with ThreadPoolExecutor(3) as pool:
        results = pd.DataFrame(pool.map(lambda patient: treat(patient, 14), patients))
    print(finished, "patients")
    print(results.groupby("arm")[["auc", "tumour"]].agg(["mean", "std"]).round(3))
    low, high = (results.loc[results.arm == arm, "tumour"].values for arm in ("low", "high"))
    print(f"p = {stats.mannwhitneyu(low, high).pvalue:.3g}")
    print(bootstrap(low, high, int(20000 * scale), rng).round(4))


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
