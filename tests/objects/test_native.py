"""What machine code assumes of CPython's objects, and its arithmetic at the edges."""

import itertools
import math
import operator
import random

import numpy as np
import pytest
from objects import harness
from objects.cases import NO_JIT

from tracejit.objects.native import layout

pytestmark = NO_JIT

INTS = [0, 1, -1, 7, -7, 2**30, -(2**31), 2**53 + 1, 2**62, 2**63 - 1, 1 - 2**63]
WIDE = [-(2**63), 2**63, 2**64 - 1, 1 - 2**64]
FLOATS = [0.0, -0.0, 1.5, -7.0, 0.1, 2.0**53, 1e308, 5e-324, math.inf, math.nan]


def test_the_layout_is_as_expected():
    assert layout.is_as_expected()


def test_a_wrong_offset_is_noticed(monkeypatch):
    monkeypatch.setattr(layout, "LIST_ROOM", layout.LIST_ITEMS)
    assert not layout.is_as_expected.__wrapped__()


def _program(parameters, *expressions):
    """A function that evaluates the expression whose position is its first argument."""
    tests = "".join(f"  if which == {k}: return {x}\n" for k, x in enumerate(expressions))
    source = f"def f(which, {parameters}):\n for _ in range(1):\n{tests}"
    exec(compile(source, "<operators>", "exec"), namespace := {"math": math, "__name__": "tested"})
    return namespace["f"]


def _check(parameters, expressions, rows, compiles=1):
    """After `compiles` compiles the program stays as it is, so each row meets its checks."""
    harness.check_many(
        _program(parameters, *expressions),
        [(k, *row) for row in rows for k in range(len(expressions))],
        compiles,
    )


ARITHMETIC = [f"a {x} b" for x in ("+", "-", "*", "/", "//", "%", "<", "==", ">=")]
UNARY = ["-a", "abs(a)", "int(a)", "float(a)", "not a", "min(a, b)", "max(a, b)"]
BITS = ["a & b", "a | b", "a ^ b", "~a", "a >> b % 70", "a << b % 70"]


@pytest.mark.parametrize("compiles", [1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("lefts", [INTS, WIDE + INTS], ids=["narrow", "wide"])
def test_ints(lefts, compiles):
    _check("a, b", [*ARITHMETIC, *UNARY, *BITS], itertools.product(lefts, INTS), compiles)


@pytest.mark.parametrize("constant", [2**63, -(2**64), 2**64 + 5, 2**130])
def test_wide_constants(constant):
    forms = ["a // b", "b // a", "b % a", "a / b", "b * a", "b & a", "b >> a", "0.5 * a", "[b][a]"]
    _check("b", [x.replace("a", f"({constant})") for x in forms], [(4,), (-3,), (2**62,)])


@pytest.mark.parametrize("rights", [FLOATS, INTS], ids=["floats", "ints"])
def test_floats(rights):
    more = ["round(a)", "math.floor(a)", "a ** 0.5", "math.sqrt(a)", "math.log(b)"]
    _check("a, b", [*ARITHMETIC, *UNARY, *more], itertools.product(FLOATS, rights))


def _values(cls):
    if cls in (np.bool_, bool):
        return [cls(True), cls(False)]
    if issubclass(cls, np.integer):
        limits = np.iinfo(cls)
        return [cls(x) for x in (3, 0, -1, limits.min, limits.max) if x >= limits.min]
    if cls is int:
        return [3, 0, -1, 300, 2**24 + 1, 2**53 + 1]
    largest = float(np.finfo(cls).max)
    return [cls(x) for x in (1.5, 0, -3, 0.1, largest, 1 / largest, math.inf, math.nan)]


_PAIRS = [
    *((np.float32, x) for x in (float, int, np.int64, np.int8)),
    *((np.int64, x) for x in (np.int64, float, int, np.uint32)),
    *((np.uint8, int), (np.int8, np.uint8), (int, np.int8), (float, np.float64)),
    *((float, np.float32), (np.bool_, np.bool_), (np.bool_, int), (bool, np.int8)),
]


@pytest.mark.parametrize(
    "classes",
    [pytest.param(x, marks=[pytest.mark.slow] * bool(k % 4)) for k, x in enumerate(_PAIRS)],
    ids=lambda classes: "-".join(map(operator.attrgetter("__name__"), classes)),
)
def test_numpy_scalars(classes):
    _check("a, b", [*ARITHMETIC, *UNARY, *BITS], itertools.product(*map(_values, classes)))


def test_remainders_and_powers_beyond_a_word():
    rng = random.Random(0)

    def number():  # Long runs of equal bits are what a long division gets wrong.
        bits = rng.choice([5, 31, 32, 33, 61, 63, 63])
        return rng.choice([rng.getrandbits(bits), 2**bits - rng.randint(1, 9), 2 ** (bits - 1) + 1])

    rows = [(number() * rng.choice([1, -1]), number(), number() or 1) for _ in range(400)]
    expressions = "(a * b + 1) % m", "a * b * b % m", "pow(a, b, m)", "a * b >> 70", "a * b & m"
    _check("a, b, m", expressions, rows)
