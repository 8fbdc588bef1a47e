"""Random programs: their parameters, bodies and calls."""

from __future__ import annotations

import contextlib
import math
import random
import warnings

import numpy as np

from fuzz import dates, library, places, records
from fuzz.expressions import DTYPES, REJECTIONS, Axis
from fuzz.programs import Call, Parameter, Program, arguments
from fuzz.statements import Statements

PRELUDE = """\
import cmath, importlib.util, math, random
import numpy as np
scipy = importlib.util.find_spec("scipy") and importlib.import_module("scipy")
log = []
offset = 1
rng, legacy, dice = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
def blend(x, y):
    return x + y + offset
def fade(cells):
    total = 0.0
    for cell in cells:
        total = 0.5 * total + cell
    return total
def bump(x, y):
    x += y
"""
PRELUDE += places.PRELUDE
_AXES = ["n"] * 5 + ["nm"] * 4 + ["m", "m", "nk", "nk", "mn", "nmk", "k", "mm"]
_LAYOUTS = ["C"] * 16 + ["F", "F", "step", "reversed", "padded"] * 2 + ["first", "last"]
_SIZES = [0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 65, 130, 257]
_LARGE = [300, 1031, 4099, 20011, 70001]
#: What the plain run may cost: trips of Python loops, and elements.
_MAX_TRIPS, _MAX_ELEMENTS = 25_000, 1_500_000


def _parameters(rng: random.Random) -> tuple[Parameter, ...]:
    common, usual = rng.choice(DTYPES), rng.choice(_AXES)
    arrays = [
        Parameter(
            name,
            common if rng.random() < 0.7 else rng.choice(DTYPES),
            usual if rng.random() < 0.5 else rng.choice(_AXES),
            rng.choice(_LAYOUTS),
            rng.choice(["whole", "real", "real", "edges"]),
        )
        for name in "abcd"[: rng.randint(2, 4)]
    ]
    dtype, layout = rng.choice(["int64", "int32"]), rng.choice(["C", rng.choice(_LAYOUTS)])
    index = Parameter("p", dtype, rng.choice("nm"), layout, rng.choice("nm"))
    scalars = [
        Parameter("x", rng.choice(["float", "float", common]), fill="real"),
        Parameter("y", "int", fill=rng.choice(["whole", "whole", "edges"])),
    ]
    return (*arrays, index, *scalars)


def _calls(rng: random.Random, work: set[tuple[str, str]]) -> tuple[Call, ...]:
    def is_affordable(call: Call) -> bool:
        sizes = call._asdict() | {"3": 3}
        return all(
            math.prod(max(sizes[x], 1) for x in loops) <= _MAX_TRIPS
            and math.prod(max(sizes[x], 1) for x in loops + axes) <= _MAX_ELEMENTS
            for loops, axes in work
        )

    calls, k = [], rng.choice([2, 3, 3, 4])
    for choices in (rng.choice([_SIZES[5:], _SIZES[9:], _LARGE]), _SIZES[5:], _LARGE, _SIZES):
        for _ in range(20):
            sizes = [rng.choice(choices), rng.choice(_SIZES[5:] if choices is _LARGE else choices)]
            rng.shuffle(sizes)
            sharing = rng.choice(["", "", "", "same", "shifted", "shifted"])
            if is_affordable(call := Call(*sizes, k, rng.randrange(1000), sharing)):
                calls.append(call)
                break
    return tuple(calls) or (Call(3, 2, 2),)


def _statements(body: Statements) -> tuple[list[str], list[str]]:
    body.statements(body.rng.randint(2, 8), "arrays")
    names = [name for name in [*body.arrays, *body.scalars] if body.chance(0.6)]
    rounded = [body.attempt(body.rounded, "0")] if body.chance(0.2) else []
    return [*names, body.any(body.shape(), 2)], rounded


def _library_calls(body: Statements) -> tuple[list[str], list[str]]:
    exact, rounded = [], []
    for results in [exact] * 9 + [rounded] * 2:
        with contextlib.suppress(*REJECTIONS):
            body.run(f"{(name := body.fresh('r'))} = {library.call(body, results is exact)}")
            results.append(name)
    for _ in range(3 if body.may_draw and body.chance(0.5) else 0):
        with contextlib.suppress(*REJECTIONS):
            statement = f"{(name := body.fresh('r'))} = {library.call(body, True, in_loop=True)}"
            exec(statement, body.examples)
            body.write(f"for _ in range(k - 1): {statement}")
            exact.append(name)
    return exact, rounded


def generate(rng: random.Random, smooth: bool = False) -> Program:
    """With `smooth`, the data is ordinary float64, and the results are arrays and numbers."""
    parameters = _parameters(rng)
    if smooth:
        parameters = tuple(
            x
            if x.name == "p"
            else x._replace(dtype="int" if x.name == "y" else "float64", fill="real")
            for x in parameters
        )
    examples, _ = arguments(parameters, Call(7, 5, 3, seed=1))
    examples.update(n=7, m=5, k=3)
    exec(PRELUDE, examples)
    body = Statements(rng, examples)
    body.arrays = {x.name: tuple(map(Axis, x.axes)) for x in parameters if x.axes}
    body.work = {("", x.axes) for x in parameters}
    body.scalars, body.may_draw = ["x", "y"], not smooth
    body.indices = {x.name: x.fill for x in parameters if len(x.fill) == 1}
    body.write("global offset")
    for size in "nmk":
        if holders := [x for x in parameters if size in x.axes]:
            body.write(f"{size} = {holders[0].name}.shape[{holders[0].axes.index(size)}]")
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if rng.random() < 0.3:
            body.axes.append(Axis(body.indices["p"], ("p",), body.arrays["p"][0].size))
        exact, rounded = (_library_calls if body.chance(0.25) and not smooth else _statements)(body)
    body.write(f"return [{', '.join(exact)}], [{', '.join(rounded)}]")
    header = f"def f({', '.join(x.name for x in parameters)}, n, m, k):"
    program = Program("\n".join([header, *body.lines, ""]), parameters, _calls(rng, body.work))
    if smooth:
        return program
    if (draw := rng.random()) < 0.2:
        return places.moved(program)
    return _with_dtypes(rng, program) if draw > 0.85 else program


def _with_dtypes(rng: random.Random, program: Program) -> Program:
    if rng.random() < 0.6:
        return records.moved(program)
    return dates.generate(rng, _calls(rng, {("", "n")}))


def generate_with_dtypes(rng: random.Random) -> Program:
    """A program that is sure to work on records or on dates."""
    program = generate(rng)
    is_changed = "rows_" in program.source or "M8[" in program.source
    return program if is_changed else _with_dtypes(rng, program)


def generate_with_places(rng: random.Random) -> Program:
    """A program whose loops are sure to keep some of their variables in globals or objects."""
    while True:
        program = generate(rng)
        if places.are_used(program) or places.are_used(program := places.moved(program)):
            return program
