"""Derive the polynomials and split constants of the vector math.

    python tools/derive_coefficients.py

rewrites `tracejit/backend/elements/coefficients.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp

TARGET = Path(__file__).parents[1] / "tracejit/backend/elements/coefficients.py"
PRECISIONS = {"float": 24, "double": 53}
NODES = 64

Real = Any


@dataclass(frozen=True)
class Fit:
    """A polynomial P, close to `function` on an interval.

    `weight` turns an error in P into the relative error of the formula that uses it.
    """

    name: str
    formula: str
    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    interval: tuple[float, float]
    terms: dict[str, int]


def odd_series(
    name: str, formula: str, function: Callable[[Real], Real], limit: float, terms: dict[str, int]
) -> Fit:
    """Fit `function(r) = r + r^3 P(r^2)` for `|r| <= limit`."""
    return Fit(
        name,
        f"{formula} = r + r^3 P(r^2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (0, limit * limit),
        terms,
    )


def exp_tail(r: Real) -> Real:
    return (mp.expm1(r) - r) / r**2


def log_ratio(r: Real) -> Real:
    return 2 * mp.atanh(r / 2)


FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r + r^2 P(r)",
        exp_tail,
        lambda r: r**2 / mp.exp(r),
        (-0.3467, 0.3467),
        {"float": 5, "double": 10},
    ),
    Fit(
        "EXPM1",
        "expm1(r) = r + r^2 P(r)",
        exp_tail,
        lambda r: r**2 / mp.expm1(r),
        (-0.3467, 0.3467),
        {"float": 6, "double": 11},
    ),
    Fit(
        "EXP2",
        "2^r = 1 + r P(r)",
        lambda r: (2**r - 1) / r,
        lambda r: r / 2**r,
        (-0.5, 0.5),
        {"float": 6, "double": 11},
    ),
    Fit(
        "LOG1P",
        "log1p(r) = r + r^2 P(r)",
        lambda r: (mp.log1p(r) - r) / r**2,
        lambda r: r**2 / mp.log1p(r),
        (-0.2929, 0.4143),
        {"float": 9},
    ),
    odd_series("LOG", "log((2 + r) / (2 - r))", log_ratio, 0.3432, {"double": 7}),
    odd_series("POWER", "log((2 + r) / (2 - r))", log_ratio, 0.3432, {"float": 4, "double": 8}),
    odd_series("SIN", "sin(r)", mp.sin, 0.793, {"float": 3, "double": 6}),
    Fit(
        "COS",
        "cos(r) = 1 + r^2 P(r^2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        (0, 0.793**2),
        {"float": 4, "double": 7},
    ),
    odd_series("ARCTAN", "arctan(r)", mp.atan, 0.5, {"float": 5, "double": 12}),
    odd_series("ARCSIN", "arcsin(r)", mp.asin, 0.5, {"float": 5, "double": 12}),
    Fit(
        "CBRT",
        "(1 - r)^(-1/3) = 1 + r P(r)",
        lambda r: (1 / mp.cbrt(1 - r) - 1) / r,
        lambda r: r,
        (-0.135, 0.125),
        {"float": 3, "double": 7},
    ),
]


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def solve(fit: Fit, terms: int, bits: int) -> tuple[list[Real], Real]:
    """The coefficients, lowest first, and the largest relative error at the nodes.

    Least squares at Chebyshev nodes is close to minimax. Coefficients are rounded one
    at a time, so that the later ones make up for the rounding of the earlier.
    """
    low, high = map(mp.mpf, fit.interval)
    angles = [mp.pi * (i + 0.5) / NODES for i in range(NODES)]
    nodes = [(low + high + (high - low) * mp.cos(angle)) / 2 for angle in angles]
    columns = [[fit.weight(x) * x**power for x in nodes] for power in range(terms)]
    residual = [fit.weight(x) * fit.function(x) for x in nodes]
    gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
    coefficients = []
    for first, column in enumerate(columns):
        right = mp.matrix([mp.fdot(other, residual) for other in columns[first:]])
        coefficient = rounded(mp.lu_solve(gram[first:, first:], right)[0], bits)
        residual = [r - coefficient * c for r, c in zip(residual, column, strict=True)]
        coefficients.append(coefficient)
    return coefficients, max(map(abs, residual))


def split(value: Real, widths: list[int]) -> list[Real]:
    """Numbers of the given widths in bits whose sum is close to `value`."""
    parts: list[Real] = []
    for width in widths:
        parts.append(rounded(value - sum(parts), width))
    return parts


def table(name: str, comment: str, rows: dict[str, tuple[list[Real], str]]) -> Iterator[str]:
    yield from ("", f"# {comment}", f"{name}: Table = {{")
    for elem, (values, note) in rows.items():
        yield f'    "{elem}": ({note}'
        yield from (f"        {float(value)!r},".replace("e+", "e") for value in values)
        yield "    ),"
    yield "}"


def lines() -> Iterator[str]:
    yield '"""Written by tools/derive_coefficients.py. Polynomials start at the constant term."""'
    yield from ("", "Table = dict[str, tuple[float, ...]]")
    for fit in FITS:
        rows = {}
        for elem, terms in fit.terms.items():
            coefficients, error = solve(fit, terms, PRECISIONS[elem])
            rows[elem] = coefficients, f"  # relative error 2^{float(mp.log(error, 2)):.1f}"
        yield from table(fit.name, fit.formula, rows)
    for name, meaning, value, count in [
        ("HALF_PI", "pi / 2", mp.pi / 2, 3),
        ("LOG2_E", "log2(e)", 1 / mp.ln2, 2),
        ("LOG10_E", "log10(e)", 1 / mp.ln10, 2),
    ]:
        rows = {elem: (split(value, [bits] * count), "") for elem, bits in PRECISIONS.items()}
        yield from table(name, f"{meaning} as a sum", rows)
    for name, meaning, value in [("LN2", "log(2)", mp.ln2), ("LOG10_2", "log10(2)", mp.log10(2))]:
        rows = {
            "float": (split(value, [24 - 8, 24]), ""),
            "double": (split(value, [53 - 11, 53]), ""),
        }
        yield from table(name, f"{meaning} as a sum; an exponent times the first is exact", rows)


def source() -> str:
    with mp.workprec(400):
        return "\n".join(lines()) + "\n"


if __name__ == "__main__":
    TARGET.write_text(source())
