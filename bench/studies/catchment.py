"""Calibrate a rainfall-runoff model of several catchments against gauges that have gaps."""

import logging
import sys
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import optimize

log = logging.getLogger("catchment")


@dataclass(frozen=True)
class Parameters:
    capacity: float = 220.0
    beta: float = 2.0
    k_fast: float = 0.25
    k_slow: float = 0.02
    melt: float = 3.0


@dataclass
class Catchment:
    name: str
    area: float
    forcing: pd.DataFrame
    gauge: np.ma.MaskedArray = None
    history: list = field(default_factory=list)

    def simulate(self, p):
        rain = self.forcing["rain"].to_numpy()
        temp = self.forcing["temp"].to_numpy()
        pet = self.forcing["pet"].values
        snow, soil, fast, slow = 0.0, 0.5 * p.capacity, 0.0, 10.0
        flow = np.zeros(len(self.forcing))
        for t in range(len(rain)):
            if temp[t] < 0:
                snow += rain[t]
                water = 0
            else:
                melted = min(snow, p.melt * temp[t])
                snow -= melted
                water = rain[t] + melted
            recharge = water * (soil / p.capacity) ** p.beta
            soil += water - recharge
            soil = min(max(soil - pet[t] * soil / p.capacity, 0.0), p.capacity)
            percolation = min(fast, 1.2)
            fast += recharge - percolation
            slow += percolation
            flow[t] = p.k_fast * fast + p.k_slow * slow
            fast *= 1 - p.k_fast
            slow *= 1 - p.k_slow
        routed = np.convolve(flow, [0.2, 0.5, 0.3])[: len(flow)]
        return pd.Series(routed * self.area / 86.4, index=self.forcing.index, name=self.name)

    def efficiency(self, p):
        simulated = self.simulate(p).to_numpy()[365:]
        observed = self.gauge[365:]
        nse = 1 - ((observed - simulated) ** 2).sum() / ((observed - observed.mean()) ** 2).sum()
        self.history.append(float(nse))
        return nse


def weather(rng, days):
    index = pd.date_range("1990-01-01", periods=days, freq="D")
    season = np.sin(2 * np.pi * (index.day_of_year.to_numpy() - 110) / 365.25)
    temp = 7 + 11 * season + rng.normal(0, 3, days)
    rain = rng.gamma(0.6, 9.0, days) * (rng.random(days) < 0.5)
    return pd.DataFrame({"rain": rain, "temp": temp, "pet": np.clip(0.2 * temp, 0, None)}, index)


def calibrate(catchment, budget):
    def objective(x):
        if np.any(x <= 0) or x[2] >= 1:
            return 1e6
        trial = replace(Parameters(), capacity=x[0], beta=x[1], k_fast=x[2])
        return -catchment.efficiency(trial)

    found = optimize.minimize(
        objective, [150.0, 1.5, 0.4], method="Nelder-Mead", options={"maxfev": budget}
    )
    log.info("%s: NSE %.4f after %d runs", catchment.name, -found.fun, len(catchment.history))
    return replace(Parameters(), capacity=found.x[0], beta=found.x[1], k_fast=found.x[2])


def main(scale):
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(name)s: %(message)s")
    rng = np.random.default_rng(3)
    flows = {}
    for name, area in [("Aare", 550.0), ("Birs", 910.0), ("Emme", 125.0)]:
        catchment = Catchment(name, area, weather(rng, 15 * 365))
        truth = catchment.simulate(Parameters(capacity=rng.uniform(120, 300))).to_numpy()
        noisy = truth * rng.lognormal(0, 0.1, truth.size)
        catchment.gauge = np.ma.masked_where(rng.random(truth.size) < 0.08, noisy)
        best = calibrate(catchment, max(5, int(70 * scale)))
        flows[name] = catchment.simulate(best)
    table = pd.DataFrame(flows)
    print(table.groupby(table.index.year).max().describe().round(2))


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
