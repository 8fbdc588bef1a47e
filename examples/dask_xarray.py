"""A jitted formula over a Dask-backed xarray dataset, with and without `jit`.

`xr.apply_ufunc` gives the formula one chunk at a time, as plain arrays. Dask's threads share the
one compiled kernel, and each runs it on a chunk of its own.
"""

import time
from collections.abc import Callable

import dask.array
import numpy as np
import xarray as xr

import tracejit


def wet_bulb(celsius: np.ndarray, humidity: np.ndarray) -> np.ndarray:
    """Stull's approximation, for a relative humidity in percent."""
    return (
        celsius * np.arctan(0.151977 * np.sqrt(humidity + 8.313659))
        + np.arctan(celsius + humidity)
        - np.arctan(humidity - 1.676331)
        + 0.00391838 * humidity**1.5 * np.arctan(0.023101 * humidity)
        - 4.686035
    )


# Dask already uses every core, so each call takes one thread.
FORMULAS = {"jitted": tracejit.jit(wet_bulb, threads=1), "plain": wet_bulb}


def weather(days: int = 64, size: int = 360) -> xr.Dataset:
    rng, dims = dask.array.random.default_rng(0), ("time", "lat", "lon")
    shape, chunks = (days, size, 2 * size), (2, -1, -1)
    fields = {
        "celsius": (dims, rng.uniform(0, 45, shape, chunks=chunks)),
        "humidity": (dims, rng.uniform(5, 99, shape, chunks=chunks)),
    }
    return xr.Dataset(fields, {"lat": np.linspace(-90, 90, size)}).persist()


def mean_heat_stress(data: xr.Dataset, formula: Callable[..., np.ndarray]) -> xr.DataArray:
    bulb = xr.apply_ufunc(
        formula, data.celsius, data.humidity, dask="parallelized", output_dtypes=[float]
    )
    return bulb.mean("time").compute()


def main() -> None:
    data = weather()
    for name, formula in FORMULAS.items():
        mean_heat_stress(data, formula)  # The first run compiles.
        start = time.perf_counter()
        result = mean_heat_stress(data, formula)
        print(f"{name}: {time.perf_counter() - start:.2f} s, mean {float(result.mean()):.6f}")


if __name__ == "__main__":
    main()
