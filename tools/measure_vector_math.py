"""Print the error and the speed of each inlined function, as a Markdown table.

    python tools/measure_vector_math.py [function ...]

Errors are against NumPy's long double functions, so this needs x86.
"""

from __future__ import annotations

import ctypes
import sys
import timeit
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

from backend import element_harness as harness  # noqa: E402
from backend import test_vector_math as tests  # noqa: E402

from tracejit.backend import machine  # noqa: E402

COUNT = 2048


def largest_error(ufunc: np.ufunc, char: str) -> float:
    """In ULP, over the lanes where the result is not NumPy's own."""
    args = tests.sample(ufunc, char, 300_000)
    results = tests.kernels(ufunc, char)[0](*args)[0]
    args, results = args[:, (ours := results != ufunc(*args))], results[ours]
    exact = ufunc(*args.astype(np.longdouble))
    return float(np.max(abs(results - exact) / np.spacing(abs(exact).astype(char)), initial=0.5))


def nanoseconds(ufunc: np.ufunc, char: str) -> tuple[float, float]:
    """Per element, for a kernel two registers wide and for NumPy."""
    low, high = (1, 9) if ufunc is np.arccosh else (0.01, 0.99)
    args = np.random.default_rng(0).uniform(low, high, (3, COUNT)).astype(char)
    operands, out = list(args[: ufunc.nin]), np.empty(COUNT, char)
    case = harness.applying(ufunc, char * ufunc.nargs, 2 * machine.vector_bytes() // out.itemsize)
    loaded = machine.load(harness.build([case], machine.host_features(), flags=False))
    kernel = harness.Kernel(case, loaded, "case0").function
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (*args, out, out)]

    def per_element(statement: object, empty: object) -> float:
        full, overhead = (min(timeit.repeat(f, number=20, repeat=30)) for f in (statement, empty))
        return (full - overhead) / 20 / COUNT * 1e9

    nothing = [array[:0] for array in (*operands, out)]
    return (
        per_element(lambda: kernel(*pointers, COUNT), lambda: kernel(*pointers, 0)),
        per_element(lambda: ufunc(*operands, out), lambda: ufunc(*nothing)),
    )


def main(names: list[str]) -> None:
    print("| Function | float32 ULP | ns | NumPy ns | float64 ULP | ns | NumPy ns |")
    print("|---|" + "--:|" * 6)
    for ufunc in [getattr(np, name) for name in names] or tests.FUNCTIONS:
        cells = [f"`{ufunc.__name__}`"]
        for char in "fd":
            cells.append(f"{largest_error(ufunc, char):.1f}")
            cells += [f"{time:.2f}" for time in nanoseconds(ufunc, char)]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main(sys.argv[1:])
