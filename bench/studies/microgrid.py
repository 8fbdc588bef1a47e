"""Dispatch a microgrid hour by hour from a table of meter readings, for several battery sizes."""

import csv
import io
import sys
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd


@dataclass
class Battery:
    capacity: float
    power: float
    efficiency: float = 0.95
    charge: float = 0.0

    def exchange(self, request):
        request = np.clip(request, -self.power, self.power)
        if request > 0:
            given = min(request, self.charge * self.efficiency)
            self.charge -= given / self.efficiency
            return given
        taken = min(-request, (self.capacity - self.charge) / self.efficiency)
        self.charge += taken * self.efficiency
        return -taken


def meter_file(hours):
    rng = np.random.default_rng(8)
    stamps = pd.date_range("2021-01-01", periods=hours, freq="h")
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["time", "load", "solar", "price"])
    for stamp in stamps:
        sun = max(0.0, np.sin((stamp.hour - 6) / 12 * np.pi)) * rng.beta(4, 2) * 90
        load = (
            ""
            if rng.random() < 0.01
            else round(30 + 15 * (17 <= stamp.hour <= 21) + rng.normal(0, 4), 2)
        )
        writer.writerow([stamp.isoformat(), load, round(sun, 2), round(rng.gamma(9, 0.02), 4)])
    text.seek(0)
    return text


def rainflow(series):
    stack = []
    turning = [b for a, b, c in zip(series, series[1:], series[2:]) if (b - a) * (c - b) < 0]
    for point in turning:
        stack.append(point)
        while len(stack) >= 3 and abs(stack[-1] - stack[-2]) >= abs(stack[-2] - stack[-3]):
            yield abs(stack[-2] - stack[-3])
            del stack[-3:-1]


def dispatch(meters, battery):
    rows = []
    for row in meters.itertuples():
        need = row.load - row.solar
        if need > 0 and row.price < row.typical and row.Index.hour < 17:
            need = 0.0
        given = battery.exchange(need)
        rows.append({"grid": row.load - row.solar - given, "charge": battery.charge})
    return pd.DataFrame(rows, index=meters.index)


def peak_charges(result):
    peaks = result.copy()
    peaks["ratchet"] = 0.0
    for i in range(1, 24 * 14):
        peaks.loc[peaks.index[i], "ratchet"] = max(
            0.999 * peaks["ratchet"].iloc[i - 1], peaks["grid"].iloc[i]
        )
    return peaks["ratchet"].max() * 12


def main(scale):
    meters = pd.read_csv(meter_file(8760), parse_dates=["time"], index_col="time")
    meters["load"] = meters["load"].interpolate().bfill()
    meters["typical"] = meters["price"].rolling(48, min_periods=1).median()
    summary = []
    for capacity in np.linspace(20, 400, max(2, int(20 * scale))):
        battery = Battery(capacity, capacity / 3)
        result = dispatch(meters, battery)
        bill = (result["grid"].clip(lower=0) * meters["price"]).sum() + peak_charges(result)
        levels = result["charge"].round(6).drop_duplicates().tolist()
        wear = sum((depth / capacity) ** 1.8 for depth in rainflow(levels))
        summary.append({**asdict(battery), "bill": bill, "wear": wear})
    print(pd.DataFrame(summary).round(2).to_string())


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
