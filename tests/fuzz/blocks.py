"""Programs for `passes/blocking/`: loops of totals or products, and chains of tall products.

All their numbers are whole, so that no order of summing changes a bit.
"""

from __future__ import annotations

import random
from unittest import mock

from fuzz.programs import Call, Parameter, Program
from tracejit import tuning


def tiny_blocks(size: int = 4) -> mock._patch:
    """A patch under which small arrays go by panels, strips and blocks of so many iterations."""
    return mock.patch.multiple(
        tuning, PANEL_BYTES=2048, MIN_PANEL_ROWS=size, MIN_BLOCKED_TRIPS=2, MIN_BLOCKED_ELEMENTS=32,
        BLOCKED_TOTALS=size, BLOCKED_PRODUCTS=size, STRIP_BYTES=128 * size, MATRIX_TO_BLOCK=2,
    )  # fmt: skip


def _totals(rng: random.Random) -> list[str]:
    data, keys = rng.choice([("u", "v"), ("a", "b"), ("u[1:]", "v[:-1]"), ("a[:, 1]", "v")])
    masks = [
        "{0} == i - 4",
        "(e[i] <= {0}) & ({0} < e[i + 1])",
        "{0} * 2 > i * x",
        "{0} < e[y + i]",
    ]
    masks += ["{0} == 24 // (i - k - y)", "1 / ({0} - i) > 0.3", "abs({0} - line[0, 0]) < i"]
    masks += [
        "({0} >= i - 5) & (x + i > {0}) & ({0} != 2)",
        "~({0} == i)",
        "(i < {0}) | ({0} < -i)",
    ]
    totals = ["{}[mask].sum()", "{}[mask].max()", "({} * mask).sum()", "np.count_nonzero(mask)"]
    totals += ["{}[mask].mean()", "abs({} - out[i]).min()", "np.sum(abs({} - mask.sum()))"]
    lines = [f"mask = {rng.choice(masks).format(keys)}"]
    for _ in range(rng.randint(1, 3)):
        guard = rng.choice(["", "", "if mask.any(): ", "if i % 3: "])
        lines.append(f"{guard}out[i] += {rng.choice(totals).format(data)}")
    return lines


def _products(rng: random.Random) -> list[str]:
    parts = [":", ":", "i:", ":i", "i + 1:", ":i + 1", "i:i + 5", "2:-1", "y + i:", "::2"]
    rows, columns = rng.choice(parts), rng.choice(parts)
    left = rng.choice(["b[{}, i]", "u[{}]", "(v * i)[{}]", "(b[:, i + 1] - e[i])[{}]"]).format(rows)
    right = rng.choice(["b[i, {}]", "e[{}]", "abs(b[i] - x)[{}]", "line[i - 1, {}]"]).format(
        columns
    )
    matrix = f"a[{rows}, {columns}]"
    return rng.choice(
        [
            [f"line[i, {columns}] = {left} @ {matrix}"],
            [f"line[i, {columns}] += 2 * np.dot({matrix}.T, {left})"],
            [f"w = {matrix} @ {right}", "out[i] = w.sum()"],
            [f"z = {right} * 2", "z[:1] = i", f"w = {matrix} @ z", "out[i] = w.sum() + z.sum()"],
            [f"w = {matrix} @ {right}", "w += 1", f"c[{rows}, i] = w % 7"],
        ]
    )


def _loop(rng: random.Random) -> list[str]:
    body = rng.choice([_totals, _products])(rng) + (_products(rng) if rng.random() < 0.2 else [])
    upsets = ["if i == k: continue", "if i == 6: break", "v[i] += 1", "a[1, i] = 0", "c[i] -= 1"]
    if rng.random() < 0.35:
        body.insert(rng.randint(0, len(body)), rng.choice(upsets))
    trips = rng.choice(["range(m - 1)", "range(m)", "range(1, m - 1, 2)", "range(m - 2, -1, -1)"])
    return [f"for i in {trips}:", *(f"    {line}" for line in body)]


def _chain(rng: random.Random) -> list[str]:
    names, lines = ["a", "b"], ["w = b[:m] % 3"]
    forms = ["{} @ w", "(2 * {}) @ w.T", "np.maximum({} + e, 0)", "{} - {}", "{} * u[:, None]"]
    forms += ["{0} - {0}.max(axis=1, keepdims=True)", "{0} - {0}.max(axis=0)", "{}[::-1] + 1"]
    forms += ["{0} + {0}.sum() % 7", "{}[:, ::-1] % 5", "{0} + {0}[0]", "a @ ({}[:m] % 2)"]
    forms += ["{}.copy('F') - c"]
    for number in range(rng.randint(2, 6)):
        form = rng.choice(forms[:2] if number == 0 or rng.random() < 0.2 else forms)
        lines.append(f"t{number} = " + form.format(rng.choice(names[-2:]), rng.choice(names)))
        names.append(f"t{number}")
    ends = ["w = {}", "w = {}.sum(axis=0)", "w = {}.argmax(axis=1)", "c += {}", "out[0] = {}.sum()"]
    ends += ["w = {}[:, 1]", "a[:] = {}"]
    lines += [rng.choice(ends).format(names[-1 - k]) for k in range(rng.choice([1, 1, 2]))]
    return lines if rng.random() < 0.8 else ["for i in range(2):", *(f"    {x}" for x in lines)]


def generate(rng: random.Random) -> Program:
    layout = rng.choice(["C"] * 5 + ["F", "padded", "reversed"])
    parameters = (
        *(Parameter(name, "float64", "nm", layout) for name in "abc"),
        *(Parameter(name, "float64", axes) for name, axes in zip("uve", "nnm", strict=True)),
        Parameter("x", "float"), Parameter("y", "int"),
    )  # fmt: skip
    place = rng.choice(["a[2, 1]", "a[-1, -1]", "u[3]", "e[1]", "v[1]"])
    spoilt = [f"{place} = {rng.choice(['np.inf', 'np.nan'])}"]
    lines = [
        "n, m = a.shape",
        "out, line, w = np.zeros(m), np.zeros((m, m)), e",
        *(spoilt if rng.random() < 0.15 else []),
        *rng.choice([_loop, _loop, _chain])(rng),
        "c += 0.0",  # The sign of a sum's zero is free.
        "a += 0.0",
        "return [out + 0.0, line + 0.0, w + 0.0], []",
    ]
    source = "def f(a, b, c, u, v, e, x, y, n, m, k):\n" + "".join(f"    {x}\n" for x in lines)
    sizes = (rng.randint(60, 200), rng.randint(8, 11)), (rng.randint(12, 90), rng.randint(2, 12))
    calls = [Call(n, m, 3, rng.randrange(1000)) for n, m in (*sizes, sizes[0])]
    calls.append(Call(*sizes[0], 3, 1, rng.choice(["", "same", "shifted"])))
    return Program(source, parameters, tuple(calls))
