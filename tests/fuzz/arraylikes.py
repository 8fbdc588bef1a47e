"""Programs over masked arrays, Series or DataArrays: chains, loops, escapes and changes in place.

A call's `sharing` holds the family, the dtype and the variant of `arraylikes/samples.py`.
"""

from __future__ import annotations

import functools
import importlib.util
import random
import warnings
from typing import Any

from arraylikes import comparison, samples

import tracejit
from fuzz.oracle import Verdict
from fuzz.programs import Call, Program

_PACKAGES = {"masked": "numpy", "series": "pandas", "labelled": "xarray"}
_DTYPES = ["float64"] * 5 + ["float32", "int64", "int32"]
_VARIANTS = ["usual"] * 4 + ["clean", "clean", "edges", "missing", "empty"]
# In a template, A is an array-like, O is any operand, and C is a condition.
_COMMON = [
    "({A} + {O})", "({O} - {A})", "({A} * {O})", "({O} / {A})", "({A} / {O})", "(-{A})", "abs({A})",
    "({A} ** 2)", "np.maximum({A}, {O})", "np.sqrt(abs({A}))", "({A} * {C})", "({A} - {A}.max())",
    "{A}.astype(np.float32)", "{A}.copy()", "np.negative({A})", "({A} * {C}.sum())",
]  # fmt: skip
_EXPRESSIONS = {
    "masked": [
        "np.ma.masked_where({C}, {A})", "np.ma.masked_less({A}, x)", "np.ma.masked_invalid({A})",
        "np.ma.masked_outside({A}, -n, n)", "np.ma.where({C}, {A}, {O})", "np.ma.sqrt({A})",
        "np.ma.array({A}.filled(1), mask=c)", "({A} - {A}.min(0))", "{A}[::-1]", "np.ma.abs({A})",
        "({A} * {A}.count(1, keepdims=True))", "({A} + {C}.mean(0))", "np.ma.array({A}.data)",
    ],
    "series": [
        "{A}.fillna(x)", "{A}.clip(-n, n)", "{A}.where({C}, {O})", "{A}.mask({C})", "{A}.shift(1)",
        "({A} + np.where({C}, 1, 2))", "({A} * {A}.count())", "({A} + {A}.to_numpy())",
    ],
    "labelled": [
        "{A}.fillna(x)", "{A}.clip(-n, n)", "{A}.where({C})", "xr.where({C}, {A}, {O})", "{A}.T",
        "({A} - {A}.min('x'))", "({A} * {A}.count('y'))", "({A} * {A}['x'])", "{C}.mean('y')",
    ],
}  # fmt: skip
_LEAVES = {
    "masked": ["a", "b", "bare"],
    "series": ["a", "b", "noted", "df['p']", "df.q"] * 3 + ["shuffled"],
    "labelled": ["a", "b", "cube", "row", "ds.p"] * 3 + ["higher", "shifted"],
}
# V is a variable.
_STATEMENTS = {
    "masked": [
        "{V}[{C}] = x", "{V}[1] = np.ma.masked", "{V}[1:] = {A}[:-1]", "{V}.mask[0] = True",
        "{V}.data[2] = n", "{V}.fill_value = n", "{V}[0, 0] = {A}[1, 0]",
    ],
    "series": [
        "df['p'] = {A}", "df['q'] = {V}", "df['q'] *= {O}", "{V}.iloc[:2] = n", "{V}.name = 'b'",
        "df.iloc[:1, 0] = n", "{V}.attrs['unit'] = 'g'",
    ],
    "labelled": [
        "{V}.values[..., :1] = n", "{V}.name = 'b'", "{V}.attrs['unit'] = 'g'",
        "{V}['x'].attrs['axis'] = 'X'", "ds['p'] = {A}",
    ],
}  # fmt: skip
_ANYWHERE = [
    "{V} = {A}", "{V} = {A}", "{V} = {A}", "{V} += {O}", "{V} *= {O}", "{V} = {V}",
    "repr({V}.shape)", "kept.append({V})", "{V} = {V} * 0.5 + {A}",
]  # fmt: skip
_HEADERS = ["for _ in range(n):", "for _ in range(n - 3):", "if x > 0:", "if {C}.sum() > 30:"]
_VARIABLES = "r", "s", "u"


class _Filler(dict):
    """Fills the fields of a template, anew at each use."""

    def __init__(self, rng: random.Random, family: str, depth: int) -> None:
        self.rng, self.family, self.depth = rng, family, depth

    def __missing__(self, field: str) -> str:
        rng, deeper = self.rng, _Filler(self.rng, self.family, self.depth - 1)
        if field == "V":
            return rng.choice(_VARIABLES)
        if field == "C":
            return f"({deeper['A']} {rng.choice(['<', '>=', '!='])} {rng.choice('xn0')})"
        if field == "O" and rng.random() < 0.4:
            return rng.choice(["x", "n", "2", "v", "np.float32(0.5)"])
        if self.depth <= 0 or rng.random() < 0.25:
            return rng.choice(_VARIABLES if rng.random() < 0.5 else _LEAVES[self.family])
        return rng.choice(_COMMON + _EXPRESSIONS[self.family]).format_map(deeper)


def _source(names: Any, lines: list[str]) -> str:
    body = ["kept = []", "r, s, u = a, b * 1, a + b", *lines, "return [r, s, u, r is s, kept], []"]
    return f"def f({', '.join(names)}):\n" + "".join(f"    {line}\n" for line in body)


def _function(source: str) -> Any:
    return comparison.compiled(f"{source}\nrun = f")


def _maker(call: Call) -> Any:
    family, dtype, variant = call.sharing.split()
    return functools.partial(getattr(samples, family), dtype, variant, call.seed, call.n)


def generate(rng: random.Random) -> Program:
    family = rng.choice([x for x, name in _PACKAGES.items() if importlib.util.find_spec(name)])
    dtype, filler, lines = rng.choice(_DTYPES), _Filler(rng, family, 2), []
    make = _maker(Call(7, 0, 0, 0, f"{family} {dtype} usual"))
    for _ in range(rng.randint(2, 6)):
        changes = _STATEMENTS[family] if rng.random() < 0.3 else _ANYWHERE
        added = [rng.choice(changes).format_map(filler)]
        if rng.random() < 0.3:
            added = [rng.choice(_HEADERS).format_map(filler), f"    {added[0]}"]
        try:
            with warnings.catch_warnings(action="ignore"):
                values = make()
                _function(_source(values, lines + added))(**values)
        except Exception:
            continue
        lines += added
    variants = "usual", rng.choice(_VARIANTS), rng.choice(_VARIANTS)
    calls = (
        Call(rng.choice([7, 19, 33]), 0, 0, rng.randrange(1000), f"{family} {dtype} {variant}")
        for variant in variants
    )
    return Program(_source(make(), lines), (), tuple(calls))


def _judge(program: Program) -> Verdict:
    makers = list(map(_maker, program.calls))
    makers[0]()  # This imports the library.
    plain = _function(program.source)
    jitted = tracejit.jit(plain, hot=0, cache=False)
    for call, make in zip(program.calls, makers, strict=True):
        if found := comparison.difference(plain, jitted, make):
            return Verdict("fault" if "compiler failed" in found else "differs", f"{call}: {found}")
    stats = jitted.stats()
    return Verdict(compiled=stats.trace_runs > stats.exits, stats=stats)


def judge(program: Program) -> Verdict:
    """Three programs in four are only evaluated, since the composites are what is new."""
    with comparison.evaluating(program.calls[0].seed % 4 > 0):
        return _judge(program)
