"""A chunked stencil on a local Dask cluster, with and without tracejit.

    python examples/dask_stencil.py [SIDE]

Needs `dask[array]` and `distributed`.
"""

import sys
import time
from collections.abc import Callable

import dask.array as da
import numpy as np
from dask_kernels import STEPS, diffuse, jitted_diffuse
from distributed import Client, LocalCluster, wait

import tracejit


def timed(stencil: Callable[..., np.ndarray], field: da.Array) -> tuple[da.Array, float]:
    start = time.perf_counter()
    # Each step spoils one more cell at a chunk's edge, so the halo is as deep as the steps.
    result = field.map_overlap(stencil, depth=STEPS, boundary="periodic", meta=field).persist()
    wait(result)
    return result, time.perf_counter() - start


def main(side: int = 2048) -> None:
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        field = da.random.default_rng(0).random((side, side), chunks=side // 4).persist()
        wait(field)
        expected, plain = timed(diffuse, field)
        found, jitted = timed(jitted_diffuse, field)
        print(f"NumPy {plain:.2f} s, tracejit {jitted:.2f} s with compiling: {plain / jitted:.1f}x")
        print("Same results:", bool((found == expected).all().compute()))

        first, *others = client.run(tracejit.stats).values()
        print(sum(others, first))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
