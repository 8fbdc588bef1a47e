"""The accuracy of the inlined math functions."""

import functools
import runpy
from pathlib import Path

import mpmath
import numpy as np
import pytest
from backend.element_harness import Case, applying, build, compiled, differs

from tracejit.backend import elements, machine, target
from tracejit.backend.elements import coefficients
from tracejit.backend.elements.ieee import has_fma

pytestmark = [
    pytest.mark.no_jit_here("unit tests of vector math"),
    pytest.mark.skipif(
        not has_fma(build([], machine.host_features()).function("probe", "void", [])),
        reason="without FMA, NumPy's loops do the work",
    ),
]


def uniform(low, high):
    return lambda rng, count, info: rng.uniform(low, high, count)


def any_size(rng, count, info):
    return np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, count))


def either_sign(sampler):
    return lambda rng, count, info: sampler(rng, count, info) * rng.choice([-1, 1], count)


def octaves(low, high, origin=0):
    return lambda rng, count, info: origin + np.exp2(rng.uniform(low, high, count))


def exponents(rng, count, info):
    return rng.uniform(info.minexp - info.nmant, info.maxexp, count) * 0.693


def near_right_angles(rng, count, info):
    return np.rint(np.exp2(rng.uniform(0, info.nmant - 5, count))) * (np.pi / 2)


SMALL, ANY = either_sign(octaves(-30, 0)), either_sign(any_size)
GROWTH = [uniform(-1.5, 1.5), uniform(-20, 20), SMALL, exponents]
POSITIVE = [uniform(0.5, 2), uniform(0, 20), any_size]
ANGLES = [uniform(-7, 7), either_sign(octaves(-30, 45)), near_right_angles]
UNIT = [uniform(-1, 1), SMALL]
REALS = [uniform(-3, 3), either_sign(octaves(-30, 30)), ANY]
PLANE = [(sampler, sampler) for sampler in REALS]
POWERS = [
    (uniform(0, 4), uniform(-4, 4)),
    (uniform(0.7, 1.42), uniform(-90, 90)),
    (uniform(0.999, 1.001), uniform(-3e4, 3e4)),
    (any_size, uniform(-0.8, 0.8)),
]

#: The true function, the bound in ULP, and where to sample.
FUNCTIONS = {
    np.exp: (mpmath.exp, 1.2, GROWTH),
    np.exp2: (lambda x: 2**x, 1.2, GROWTH),
    np.expm1: (mpmath.expm1, 2, GROWTH),
    np.sinh: (mpmath.sinh, 2, GROWTH),
    np.cosh: (mpmath.cosh, 2.2, GROWTH),
    np.tanh: (mpmath.tanh, 2.6, GROWTH),
    np.log: (mpmath.log, 1.3, POSITIVE),
    np.log2: (lambda x: mpmath.log(x, 2), 1.3, POSITIVE),
    np.log10: (mpmath.log10, 1.3, POSITIVE),
    np.log1p: (mpmath.log1p, 1.6, UNIT + POSITIVE),
    np.arcsinh: (mpmath.asinh, 2.2, REALS),
    np.arccosh: (mpmath.acosh, 2.5, [octaves(-20, 40, origin=1)]),
    np.arctanh: (mpmath.atanh, 2.2, UNIT),
    np.sin: (mpmath.sin, 1.6, ANGLES),
    np.cos: (mpmath.cos, 1.6, ANGLES),
    np.tan: (mpmath.tan, 2.5, ANGLES),
    np.arctan: (mpmath.atan, 1.6, REALS),
    np.arcsin: (mpmath.asin, 2.2, UNIT),
    np.arccos: (mpmath.acos, 1.6, UNIT),
    np.cbrt: (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), 1, REALS),
    np.arctan2: (mpmath.atan2, 1.6, PLANE),
    np.hypot: (mpmath.hypot, 1.2, PLANE),
    np.power: (mpmath.power, 1.6, POWERS),
    np.logaddexp: (None, None, [(uniform(-9, 9), uniform(-9, 9))]),
}
every_function = pytest.mark.parametrize("ufunc", FUNCTIONS, ids=lambda ufunc: ufunc.__name__)
both_precisions = pytest.mark.parametrize("char", "fd")


@functools.cache
def kernels(ufunc, char):
    return compiled([applying(ufunc, char * ufunc.nargs, lanes) for lanes in (16, 1, 4)])


def sample(ufunc, char, count):
    """`count` arguments from each of the function's ranges, mixed."""
    rng, info = np.random.default_rng(0), np.finfo(char)
    ranges = [r if isinstance(r, tuple) else (r,) for r in FUNCTIONS[ufunc][2]]
    args = np.hstack([[sampler(rng, count, info) for sampler in r] for r in ranges])
    return rng.permutation(args, axis=1).astype(char, order="C")


@both_precisions
@pytest.mark.parametrize("ufunc", [ufunc for ufunc, row in FUNCTIONS.items() if row[0]])
def test_error_against_the_true_value(ufunc, char):
    truth, bound, _ = FUNCTIONS[ufunc]
    args = sample(ufunc, char, 400)
    results = kernels(ufunc, char)[0](*args)[0]
    with np.errstate(all="ignore"):
        # Odd lanes are NumPy's own results, and as accurate as it happens to be.
        ours = results != ufunc(*args)
    with mpmath.workprec(120):
        for result, operands in zip(results[ours], args.T[ours].tolist(), strict=True):
            exact = truth(*map(mpmath.mpf, operands))
            ulp = float(np.spacing(abs(result.dtype.type(exact))))
            assert abs(float(result) - exact) / ulp <= bound, operands


@both_precisions
@every_function
def test_within_four_ulp_of_numpy(ufunc, char):
    args = sample(ufunc, char, 50_000)
    with np.errstate(all="ignore"):
        wrong = differs(kernels(ufunc, char)[0](*args)[0], ufunc(*args), 4)
    assert not wrong.any(), args.T[wrong]


@both_precisions
@every_function
def test_bits_depend_on_neither_lane_count_nor_neighbours(ufunc, char):
    args = sample(ufunc, char, 2000)
    args[0, ::37], args[0, ::41] = np.inf, np.nan
    wide, *others = (kernel(*args)[0] for kernel in kernels(ufunc, char))
    assert not any(differs(other, wide).any() for other in others)


@both_precisions
@every_function
def test_no_flag_where_numpy_raises_none(ufunc, char):
    args = sample(ufunc, char, 20_000)
    with np.errstate(all="ignore"):
        args = args[:, np.isfinite(ufunc(*args))]
    for kernel in kernels(ufunc, char):
        assert not kernel(*args)[1].any()


@both_precisions
def test_literal_exponents(char):
    exponents = [3, 4, 7, 32, -2, -32, -0.5, 1.5, 2.5, 2.4, 1 / 2.4, 2.99, -2.99, 1 / 3, 5.25588]
    rng, info = np.random.default_rng(0), np.finfo(char)
    x = np.hstack([sampler(rng, 30_000, info) for sampler in POSITIVE]).astype(char)
    cases = [applying(np.power, char * 3, 8, literal=y) for y in exponents]
    for y, kernel in zip(exponents, compiled(cases), strict=True):
        with np.errstate(all="ignore"):
            assert not differs(kernel(x, x)[0], x**y, 4).any(), y


@pytest.mark.parametrize("char", "FD")
@pytest.mark.parametrize(
    ("ufunc", "ulps"),
    [(np.exp, 4), (np.sqrt, 4), (np.absolute, 4), (np.multiply, 0), (np.divide, 0)],
)
def test_complex_functions(ufunc, ulps, char):
    rng = np.random.default_rng(0)
    parts = rng.uniform(-1, 1, (ufunc.nin, 50_000, 2)) * 4.0 ** rng.integers(-4, 4, (50_000, 2))
    args = parts.view(complex)[..., 0].astype(char)
    expected = ufunc(*args)
    (kernel,) = compiled([applying(ufunc, char * ufunc.nin + expected.dtype.char, 8)])
    assert not differs(kernel(*args)[0], expected, ulps).any()


@both_precisions
def test_exact_results(char):
    info = np.finfo(char)

    def check(ufunc, args, expected):
        np.testing.assert_array_equal(kernels(ufunc, char)[0](*args)[0], np.array(expected, char))

    twos = np.arange(info.minexp + 3, info.maxexp - 4)
    check(np.exp2, [twos], np.ldexp(1.0, twos))
    check(np.log2, [np.ldexp(1.0, twos)], twos)
    check(np.power, [np.full(len(twos), 2), twos], np.ldexp(1.0, twos))
    tens = range(-37, 39) if char == "f" else range(-307, 309)
    check(np.log10, [[float(f"1e{k}") for k in tens]], tens)
    roots = np.arange(-255, 256) if char == "f" else np.arange(-200_000, 200_000)
    check(np.cbrt, [roots**3], roots)
    check(np.hypot, [3 * roots, 4 * roots], 5 * abs(roots))
    check(np.power, [roots**2, np.full(len(roots), 0.5)], abs(roots))
    whole = [(b, e) for b in range(-999, 1000) for e in range(54) if abs(b**e) <= 2**info.nmant]
    check(np.power, list(zip(*whole, strict=True)), [b**e for b, e in whole])
    for ufunc in np.exp, np.cos, np.cosh:
        check(ufunc, [[0]], [1])
    check(np.sin, [[np.pi / 2]], [1])
    check(np.arctan, [[1, np.inf]], [np.pi / 4, np.pi / 2])
    check(np.arccos, [[1, 0, -1]], [0, np.pi / 2, np.pi])
    check(np.arctan2, [[0, 1, 1], [-1, 0, 1]], [np.pi, np.pi / 2, np.pi / 4])
    check(np.tanh, [[20, 1e30, -np.inf]], [1, 1, -1])


def test_sine_and_cosine_share_their_work():
    doubles = (np.dtype("d"),) * 2

    def multiplications(*ufuncs):
        def emit(fn, x):
            return sum(elements.apply(fn, ufunc, doubles, [x]) for ufunc in ufuncs)

        module = build([Case(emit, doubles, 4)], target.AVX2.features)
        text = machine.assembly(module, target.AVX2)
        return text.count("vfmadd") + text.count("vfnmadd")

    assert multiplications(np.sin, np.cos) == multiplications(np.sin) > 10


def test_coefficients_are_what_the_script_derives():
    script = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "derive_coefficients.py"))
    assert Path(coefficients.__file__).read_text() == script["source"]()
