"""The C ports, behind the same arguments and results as the programs' `run`."""

import ctypes
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

#: As in tracejit, nothing is fused into a multiply-add or reassociated.
_FLAGS = "-O3 -march=native -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp"


class Ports:
    """Builds the ports in `folder`, with `$CC` or `cc`. Each has the name of its program."""

    def __init__(self, folder: Path) -> None:
        sources, library = sorted(Path(__file__).parent.glob("*.c")), folder / "ports.so"
        command = [os.environ.get("CC", "cc"), *_FLAGS.split(), "-shared", "-fPIC", "-o", library]
        subprocess.run([*command, *sources, "-lm"], check=True)
        self._library = ctypes.CDLL(str(library))

    def _call(self, name: str, *arguments: Any) -> np.float64:
        def converted(x: Any) -> Any:
            if isinstance(x, np.ndarray):
                return ctypes.c_void_p(x.ctypes.data)
            return ctypes.c_double(x) if isinstance(x, float) else ctypes.c_long(x)

        function = getattr(self._library, name)
        function.restype = ctypes.c_double
        return np.float64(function(*map(converted, arguments)))

    def copy(self, target: np.ndarray, source: np.ndarray) -> None:
        self._call("copy", target, source, source.size)

    def plate_cooling(
        self, plate: np.ndarray, diffusivity: float, dx: float, dt: float, steps: int
    ) -> tuple[Any, ...]:
        plate[0] = plate[-1] = plate[:, 0] = plate[:, -1] = 20.0
        grids = plate, np.empty_like(plate)
        most = self._call("plate", *grids, *plate.shape, diffusivity * dt / dx**2, steps)
        return grids[steps % 2], most

    def tissue_diffusion(
        self, c: np.ndarray, fourier: float, clearance: float, steps: int
    ) -> tuple[Any, ...]:
        spare, above = np.empty_like(c), np.zeros(1, np.intp)
        return self._call("tissue", c, spare, *c.shape, fourier, clearance, steps, above), above[0]

    def porous_flow(
        self, f: np.ndarray, solid: np.ndarray, tau: float, steps: int
    ) -> tuple[Any, ...]:
        spare, flow = np.empty_like(f), np.empty(solid.shape)
        self._call("porous", f, spare, solid, flow, *solid.shape, tau, steps)
        return flow, flow.mean()

    def fabric_orientation(self, image: np.ndarray) -> tuple[Any, ...]:
        results = [np.empty([size - 6 for size in image.shape], np.float32) for _ in range(3)]
        self._call("fabric", image, *image.shape, *results)
        return tuple(results)

    def ocean_tracer_step(self, temp: np.ndarray, *others: Any) -> tuple[Any, ...]:
        (nx, ny, nz, _), profile = temp.shape, np.zeros(temp.shape[2])
        return self._call("ocean", temp, *others, nx, ny, nz, profile), profile / (nx * ny)
