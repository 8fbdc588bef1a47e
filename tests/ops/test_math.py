"""The functions of `math` and `cmath` that have formulas of their own, over their whole domains."""

import cmath
import math

import numpy as np
import pytest

import tracejit

RNG = np.random.default_rng(0)
EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    0.5,
    5e-324,
    1e-25,
    1e308,
    -1e308,
    math.inf,
    -math.inf,
    math.nan,
]
SPREAD = np.ldexp(RNG.uniform(-1, 1, 2000), RNG.integers(-1070, 1020, 2000))
POWERS = np.ldexp([[1], [1 - 2**-53], [-1 - 2**-52]], np.arange(-1022, 1023, 7)).ravel()
GAMMAS = np.concatenate(
    [RNG.uniform(-12, 12, 4000), RNG.uniform(-170, 171, 2000), np.arange(1, 171)]
)


def compare(function, values, ulps=0):
    """Apply `function` to each number in a native loop, and in plain Python."""

    def each(values, found):
        for k in range(len(values)):
            found[k] = function(values[k].item())

    expected = np.array([function(value) for value in values.tolist()])
    jitted, found = tracejit.jit(each, hot=0, strict=True), np.empty_like(expected)
    jitted(values, found)
    assert (jitted.stats().compiled_calls, jitted.stats().exits) == (1, 0)
    if ulps:
        assert np.all(abs(found - expected) <= ulps * np.spacing(abs(expected)))
    else:
        assert found.tobytes() == expected.tobytes()


def test_the_gamma_functions_round_as_pythons_do():
    tiny = [1e-25, -1e-25, 1 + 1e-15, 2 - 1e-15]
    compare(math.gamma, np.append(GAMMAS, tiny), ulps=4)
    compare(
        math.lgamma, np.concatenate([GAMMAS, tiny, abs(SPREAD[abs(SPREAD) < 1e300]) + 1e-320]), 4
    )


def test_exact_functions_give_the_same_bits():
    def parts(x):
        return *math.frexp(x), *math.modf(x), math.ulp(x), math.remainder(x, 0.75)

    compare(parts, np.concatenate([SPREAD, POWERS, EDGES[:8]]))


def test_counts_are_exact():
    def counts(n):
        a, b = n // 8, n % 8
        return math.comb(a, 4 * b), math.perm(a, b), math.factorial(n % 21), math.lcm(a, -b, 6)

    compare(counts, np.arange(480))


def test_fsum_is_correctly_rounded():
    rows = np.ldexp(RNG.integers(-3, 4, (3000, 6)), RNG.choice([0, -53, -54, -106, 60], (3000, 6)))
    rows[0] = -0.0
    compare(lambda k: math.fsum(rows[k]), np.arange(len(rows)))


def test_complex_functions_take_pythons_side_of_each_cut():
    axis = np.array([-3.0, -0.5, -0.0, 0.0, 1e-9, 0.25, 2.0])
    points = np.array([complex(x, y) for x in axis for y in axis if x or y])

    def values(z):
        inverses = cmath.asin(z), cmath.acos(z), cmath.atan(z), cmath.asinh(z), cmath.acosh(z)
        return *inverses, cmath.atanh(z), cmath.sqrt(z), cmath.log(z), cmath.tan(z), cmath.exp(z)

    compare(values, points, ulps=4)


def outcome(function, *args):
    try:
        return repr(function(*args))
    except (ArithmeticError, TypeError, ValueError) as error:
        return repr(error)


@pytest.mark.any_path("Python raises, or has its own rule")
@pytest.mark.parametrize(
    "source",
    [
        "math.gamma(x)", "math.lgamma(-abs(x) // 1)", "math.frexp(x)", "math.modf(x)",
        "math.ulp(x)",
        "math.ldexp(x, 1000)", "math.remainder(1, x)", "math.hypot(x, 0, x * 0)",
        "math.isclose(x, 1e308, rel_tol=x)", "math.fsum([x, 1e308, -1e308])", "math.factorial(x)",
        "math.comb(round(x) % 99 - 1, 30)", "math.dist([x], [1, 2])", "cmath.log(x * 0)",
        "cmath.exp(x * 800 - 800)", "cmath.polar(x)", "cmath.rect(x, 0)", "cmath.isclose(x, 1)",
    ],
)  # fmt: skip
def test_edges_and_errors_are_pythons(source):
    plain = eval(f"lambda x: {source}", {"math": math, "cmath": cmath})
    jitted = tracejit.jit(plain, hot=0)
    assert [outcome(jitted, x) for x in EDGES] == [outcome(plain, x) for x in EDGES]
