"""Programs on dates and durations, in array statements and in loops.

In a template, T is a date, D a duration, N an integer, F a float and B a condition.
"""

from __future__ import annotations

import random
import re

from fuzz.programs import Call, Parameter, Program

_UNITS = ["W", "D", "D", "h", "m", "s", "s", "ms", "15m"]
_SHARED = ["np.minimum($, $)", "np.maximum($, $)", "np.fmin($, $)", "np.fmax($, $)"]
_TEMPLATES = {
    "T": [
        "(T + D)", "(D + T)", "(T - D)", "T.astype('M8[U]')", "T.astype('M8[M]')",
        "T.astype('M8[Y]').astype('M8[U]')", *(x.replace("$", "T") for x in _SHARED),
    ],
    "D": [
        "(T - T)", "(T - T)", "(D + D)", "(D - D)", "(-D)", "abs(D)", "(D * N)", "(F * D)",
        "(D / N)", "(D // 7)", "(D / F)", "(D % D)", "D.astype('m8[U]')", "N.astype('m8[U]')",
        *(x.replace("$", "D") for x in _SHARED),
    ],
    "N": ["(D // D)", "(T.astype(int) % 12)", "(N % 5 + 1)", "D.view('i8')"],
    "F": ["(D / D)", "(F / 4)"],
    "B": [
        *(f"({x} {test} {x})" for x in "TD" for test in ["<", "<=", "==", "!=", ">", ">="]),
        "np.isnat(T)", "np.isfinite(D)",
    ],
}  # fmt: skip
_CONSTANTS = {
    "T": ["np.datetime64('1970-01-03')", "np.datetime64('2024-02')", "np.datetime64('NaT', 's')"],
    "D": ["np.timedelta64(1, 'h')", "np.timedelta64(-90, 's')", "np.timedelta64(y, 'D')"],
    "N": ["np.int64(3)", "np.int8(-2)"],
    "F": ["np.float64(x)", "np.float32(0.5)"],
    "B": ["np.True_"],
}
_ON_ARRAYS = [
    "r = T", "r = D", "r = N", "r = F", "r = B", "r = np.where(B, T, t)", "r = np.diff(t + D)",
    "r = (t + D).max()", "r = (d + D)[B & (c > 0)]", "r = (d - D).sum()", "r = (t - D).argmax()",
    "r = np.sort(t + D)", "r = (d + D).cumsum()", "r = np.concatenate([t, t + D])", "r = u[p]",
    "t += D", "d[:] = D", "u[B & (c > 0)] = np.datetime64('NaT', 's')", "t[1:] = (t + D)[:-1]",
    "r = np.searchsorted(np.sort(t), T)",
]  # fmt: skip
_IN_LOOPS = [
    "t[i] = T", "d[i] += D", "last = T", "last = max(last, T)", "total += D", "if B: continue",
    "if B: count += 1", "if B: log.append((T, i))", "count += N",
]  # fmt: skip


def _filled(rng: random.Random, template: str, leaves: dict[str, list[str]], depth: int) -> str:
    def expression(match: re.Match[str]) -> str:
        if (kind := match[0]) == "U":
            return rng.choice(_UNITS)
        if kind == "B" or (depth and rng.random() < 0.55):
            return _filled(rng, rng.choice(_TEMPLATES[kind]), leaves, max(depth - 1, 0))
        return rng.choice(leaves[kind] if rng.random() < 0.75 else _CONSTANTS[kind])

    return re.sub(r"(?<![\w.'\[])[TDNFB](?![\w'])|(?<=\[)U|(?<=\[)B", expression, template)


def generate(rng: random.Random, calls: tuple[Call, ...]) -> Program:
    layouts, fills = ["C", "C", "step", "reversed"], ["whole", "whole", "edges"]
    parameters = (
        *(Parameter(x, "int64", "n", rng.choice(layouts), rng.choice(fills)) for x in "abc"),
        Parameter("e", "float64", "n", fill="real"),
        Parameter("p", "int64", "n", fill="n"),
        Parameter("x", "float", fill="real"),
        Parameter("y", "int"),
    )
    lines = [
        f"t, d = a.view('M8[{rng.choice(_UNITS)}]'), b.view('m8[{rng.choice(_UNITS)}]')",
        f"u = np.where(c == 3, -2**63, c * 987_654).astype('M8[{rng.choice(_UNITS)}]')",
        "last, total, count = np.datetime64(0, 's'), np.timedelta64(0, 'ms'), 0",
    ]
    arrays = {"T": ["t", "u"], "D": ["d", "(u - t)"], "N": ["(c | 1)"], "F": ["e"]}
    scalars = {kind: [f"{x}[i]" for x in names if x.isalpha()] for kind, names in arrays.items()}
    scalars |= {"T": ["t[i]", "u[i - 1]", "last"], "N": ["(c[i] | 1)"]}
    results = ["t", "d", "u", "last", "total", "count"]
    for k in range(rng.randint(2, 5)):
        if rng.random() < 0.3:
            lines.append("for i in range(min(n, 300)):")
            lines += [f"    {_filled(rng, x, scalars, 1)}" for x in rng.sample(_IN_LOOPS, 2)]
            continue
        lines.append(_filled(rng, rng.choice(_ON_ARRAYS), arrays, 2).replace("r = ", f"r{k} = "))
        results += [f"r{k}"] * lines[-1].startswith("r")
    lines.append(f"return [{', '.join(results)}], []")
    header = f"def f({', '.join(x.name for x in parameters)}, n, m, k):"
    return Program("\n    ".join([header, *lines]) + "\n", parameters, calls)
