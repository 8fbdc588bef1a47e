"""Time the `large` programs under tracejit, against ports to C and the memory's bandwidth.

`traffic` is the rate at which a program would have to move data if each step read and wrote each
of its arrays once, as a share of the rate of a plain copy. Only tiling over time can pass 100%.
Needs a C compiler with OpenMP. Exits with status 1 if any result is wrong.
"""

import argparse
import copy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tracejit
from bench.ceilings.ports import Ports
from bench.outcome import Outcome, first_difference, outcome_of
from bench.programs import select

#: The bytes that each program must move, from its arguments.
_TRAFFIC: dict[str, Callable[..., float]] = {
    "fabric_orientation": lambda image: 4 * image.nbytes,
    "ocean_tracer_step": lambda temp, *_: 6 * temp.nbytes,
    "plate_cooling": lambda plate, *rest: 2 * plate.nbytes * rest[-1],
    "porous_flow": lambda f, *rest: 2 * f.nbytes * rest[-1],
    "tissue_diffusion": lambda c, *rest: 2 * c.nbytes * rest[-1],
}
_COPIED_ELEMENTS = 1 << 24


def _timed(function: Callable[..., Any], arguments: Any, repeats: int) -> tuple[float, Outcome]:
    """The median time of the calls after a first one, and the outcome of the last."""
    times, result, fresh = [], None, ()
    for _ in range(repeats + 1):
        result, fresh = None, copy.deepcopy(arguments)
        start = time.perf_counter()
        result = function(*fresh)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times), outcome_of(result, fresh)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.ceilings", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(_TRAFFIC))
    parser.add_argument("--scale", type=float, default=1.0, help="from 0.01 to 1")
    parser.add_argument("--repeats", type=int, default=5, help="timed calls behind each median")
    options = parser.parse_args(argv)
    if unknown := set(options.names) - _TRAFFIC.keys():
        parser.error(f"no large program is called {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        try:
            ports = Ports(Path(folder))
        except (OSError, subprocess.CalledProcessError) as error:
            parser.error(f"the ports need a C compiler with OpenMP, which CC can name: {error}")
    source = np.ones(int(_COPIED_ELEMENTS * options.scale))
    seconds, _ = _timed(ports.copy, (source.copy(), source), options.repeats)
    bandwidth, status = 2 * source.nbytes / seconds, 0
    print(f"A copy reads and writes {bandwidth / 1e9:.0f} GB/s.\n")
    print(f"{'':20}{'NumPy':>10}{'tracejit':>10}{'C':>10}{'speed-up':>10}{'of C':>7}{'traffic':>9}")
    for program in select(options.names or list(_TRAFFIC), "applications"):
        module = program.load()
        arguments = module.inputs(options.scale)
        plain, expected = _timed(module.run, arguments, min(options.repeats, 1))
        times = {}
        engines = {"tracejit": tracejit.jit(module.run), "C": getattr(ports, program.name)}
        for name, function in engines.items():
            times[name], outcome = _timed(function, arguments, options.repeats)
            if problem := first_difference(expected, outcome, exact_types=False):
                print(f"{program.name}: under {name}, {problem}", file=sys.stderr)
                status = 1
        own, port = times["tracejit"], times["C"]
        cells = [f"{x * 1e3:.0f} ms" for x in (plain, own, port)]
        cells = [f"{x:>10}" for x in (*cells, f"{plain / own:.1f}x")]
        cells.append(f"{port / own:7.2f}")
        share = _TRAFFIC[program.name](*arguments) / own / bandwidth
        print(f"{program.name:20}{''.join(cells)}{share:9.0%}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
