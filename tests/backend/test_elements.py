"""Every loop of every ufunc, and every cast, against NumPy: values and flags."""

import itertools
import operator

import numpy as np
import pytest
from backend.element_harness import (
    Case,
    applying,
    build,
    combinations,
    compiled,
    differs,
    edge_values,
    mismatches,
    reference,
)
from numpy._core import umath

from tracejit.backend import elements, machine, target
from tracejit.ir.ops import Fn

pytestmark = pytest.mark.no_jit_here("unit tests of element ops")

#: The 64-bit integers: `long` and its unsigned kind, but `long long` on Windows.
I8, U8 = np.dtype("i8").char, np.dtype("u8").char
CHARS = f"?bBhHiI{I8}{U8}efdFD"
LANES = (1, 16)
UFUNCS = sorted(
    {
        ufunc
        for ufunc in [*vars(np).values(), umath.clip]
        if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and ufunc.signature is None
    }
    - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
APPROXIMATE = {
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.logaddexp),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
    *(np.power, np.float_power, np.cbrt, np.hypot),
}
# Which of two zeros these give depends, in NumPy, on the strides and the array's length.
EITHER_ZERO = {np.fmax, np.fmin, umath.clip}


def loops(ufunc):
    spelt = {types.replace("->", "") for types in ufunc.types}
    return sorted(chars for chars in spelt if set(chars) <= set(CHARS))


def tolerance(ufunc, chars):
    return 4 * (ufunc in APPROXIMATE or (chars[0] in "FD" and ufunc in (np.absolute, np.sqrt)))


def check_ufunc(ufunc, all_chars, lane_counts, features=None):
    cases = [applying(ufunc, chars, lanes) for chars in all_chars for lanes in lane_counts]
    kernels, problems = iter(compiled(cases, features)), []
    for chars in all_chars:
        args = combinations(chars[:-1])
        if ufunc is np.power and chars[0] in "bhilq":
            args = [arg[args[1] >= 0] for arg in args]
        expected = reference(ufunc, *args)
        for kernel in itertools.islice(kernels, len(lane_counts)):
            assert elements.supports(ufunc, kernel.case.dtypes)
            if ufunc is np.reciprocal and chars[0] not in "efdFD":
                # On Arm, NumPy's answer for an integer zero depends on the array's length.
                expected = reference(ufunc, *args, length=kernel.case.lanes)
            ulps, signed_zeros = tolerance(ufunc, chars), ufunc not in EITHER_ZERO
            problems += mismatches(kernel, args, expected, ulps, signed_zeros=signed_zeros)
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_edge_values(ufunc):
    check_ufunc(ufunc, loops(ufunc), LANES)


@pytest.mark.parametrize("ufunc", [np.divide, np.floor_divide, np.tanh, np.log, np.less])
def test_part_of_a_register_invents_no_flag(ufunc):
    check_ufunc(ufunc, [chars for chars in loops(ufunc) if chars[0] in "iefdF"], (2, 3))


@pytest.mark.parametrize("ufunc", [np.exp, np.floor, np.remainder, np.power, np.add])
def test_without_fma_or_rounding_instructions(ufunc):
    chars = [chars for chars in loops(ufunc) if chars[0] in "efd"]
    check_ufunc(ufunc, chars, (4,), target.X86_64.features)


@pytest.mark.parametrize("cpu", [target.X86_64, target.AVX2, target.NEON], ids=lambda cpu: cpu.cpu)
def test_other_processors_get_code_without_signalling_comparisons(cpu):
    ufuncs = np.maximum, np.fmin, umath.clip, np.less, np.isfinite, np.sign, np.exp, np.power
    cases = [applying(u, chars, 4) for u in ufuncs for chars in loops(u) if chars[0] in "fd"]
    text = machine.assembly(build(cases, cpu.features), cpu)
    mnemonics = {line.split()[0].removeprefix("v") for line in text.splitlines() if line.split()}
    stems = "min", "max", "cmplt", "cmple", "cmpnlt", "cmpnle"
    signalling = {stem + kind for stem in stems for kind in ("ps", "pd", "ss", "sd")}
    assert not mnemonics & {*signalling, "comiss", "comisd", "fcmpe", "fcmgt", "fcmge"}


@pytest.mark.parametrize("cpu", [target.X86_64, target.AVX2, target.NEON], ids=lambda cpu: cpu.cpu)
def test_vectors_many_registers_wide_compile(cpu):
    cases = [applying(np.maximum, chars, 64) for chars in ("eee", "fff")]
    assert machine.assembly(build(cases, cpu.features), cpu)


def test_third_party_ufunc():
    special = pytest.importorskip("scipy.special")
    (kernel,) = compiled([applying(special.erf, "dd", 8)])
    x = np.linspace(-3, 3, 50)
    np.testing.assert_array_equal(kernel(x)[0], special.erf(x))


def test_what_is_not_supported():
    double, long_double = np.dtype("d"), np.dtype("g")
    assert not elements.supports(np.modf, (double,) * 3)
    assert not elements.supports(np.matmul, (double,) * 3)
    assert not elements.supports(np.add, (long_double,) * 3)
    assert not elements.supports(Fn.PYTHON_DIVIDE, (double,) * 3)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("source", CHARS)
def test_casts(source):
    values = edge_values(source)
    if source in "fd":
        limits = [127.9, 255.9, 65519.9, 65520, 2**31 - 0.5, 2**31, 2**31 + 0.5, 3e9, 2**32, 2**63]
        limits += [1e19, 2**64, 1 + 2**-11 + 2**-40, 2**-25, 2**-25 + 2**-70]
        values = np.concatenate([values, limits, np.negative(limits, dtype=object)]).astype(source)

    def casting(char, lanes):
        dtypes = np.dtype(source), np.dtype(char)
        return Case(lambda fn, x: elements.cast(fn, x, *dtypes), dtypes, lanes)

    problems = []
    for kernel in compiled([casting(char, lanes) for char in CHARS for lanes in LANES]):
        dtype, x = kernel.case.dtypes[1], values
        if dtype == np.uint32 and source in "efdFD":
            # Beyond this range NumPy's own answer depends on the array's length.
            x = x[abs(x.real).astype(float) < 2**31 + 2**30 * (x.real > 0)]
        if dtype.kind in "iu" and source in "FD":
            # On Arm, NumPy converts the last elements of a complex array in another way.
            with np.errstate(invalid="ignore"):
                x = x[[len(set(np.repeat(z, 32).astype(dtype))) == 1 for z in x]]
        problems += mismatches(kernel, [x], reference(operator.methodcaller("astype", dtype), x))
    assert not problems, "\n".join(problems)


def test_a_cast_literal_stays_a_literal():
    fn = build([], frozenset()).function("f", "void", [])
    small, single = np.dtype("B"), np.dtype("f")
    assert elements.cast(fn, elements.constant(fn, -1, small, 4), small, single).constant == 255


@pytest.mark.parametrize("ufunc", [np.less, np.less_equal, np.equal, np.not_equal, np.greater])
def test_signed_against_unsigned(ufunc):
    check_ufunc(ufunc, [f"{I8}{U8}?", f"{U8}{I8}?"], LANES)


@pytest.mark.parametrize("ufunc", [np.floor_divide, np.remainder, np.fmod])
def test_integer_division(ufunc):
    rng, problems = np.random.default_rng(0), []
    divisors = [None, 0, 1, -1, 8, 7, -4, -128]
    plan = list(itertools.product(f"bBiI{I8}", divisors))
    kernels = compiled([applying(ufunc, char * 3, 8, literal=d) for char, d in plan])
    for (char, divisor), kernel in zip(plan, kernels, strict=True):
        noise = rng.integers(-(2**63), 2**63, (2, 200)).astype(char)
        a = np.concatenate([edge_values(char), noise[0]])
        b = np.resize(noise[1], len(a)) >> rng.integers(0, 8 * a.itemsize, len(a)).astype(char)
        b = b if divisor is None else np.full(len(a), divisor).astype(char)
        problems += mismatches(kernel, [a, b], reference(ufunc, a, b))
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("cpu", [target.AVX2, target.AVX512], ids=lambda cpu: cpu.cpu)
def test_integer_division_by_a_literal_does_not_divide(cpu):
    plan = itertools.product((np.floor_divide, np.remainder), f"Bi{I8}{U8}", LANES, (255, -7))
    cases = [applying(ufunc, char * 3, lanes, literal=d) for ufunc, char, lanes, d in plan]
    assert "div" not in machine.assembly(build(cases, cpu.features), cpu)


@pytest.mark.parametrize("char", "fd")
@pytest.mark.parametrize("ufunc", [np.floor_divide, np.remainder, np.fmod])
def test_float_division_is_exact(ufunc, char):
    rng = np.random.default_rng(0)
    b = rng.normal(size=40_000).astype(char)
    multiples = rng.normal(size=len(b)) * 2.0 ** rng.integers(-3, 60, len(b))
    a = (b * np.where(rng.random(len(b)) < 0.5, multiples, np.rint(multiples))).astype(char)
    (kernel,) = compiled([applying(ufunc, char * 3, 8)])
    assert not differs(kernel(a, b)[0], ufunc(a, b)).any()


@pytest.mark.parametrize("char", f"{I8}fdD")
def test_literal_exponents(char):
    exponents = [0, 1, 2, 3, 4, 5, 12, 33]
    exponents += [] if char == I8 else [-1, -2, -3, -6, 0.5, -0.5, 1.5, 2.5, 2.4, -1.3, 1e30]
    kernels = compiled([applying(np.power, char * 3, 8, literal=y) for y in exponents])
    x = np.concatenate([edge_values(char), np.random.default_rng(0).normal(0, 5, 300).astype(char)])
    problems = []
    for y, kernel in zip(exponents, kernels, strict=True):
        expected = reference(lambda base, y=y: np.power(base, y), x)
        problems += mismatches(kernel, [x, np.full_like(x, y)], expected, 4)
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    ("ufunc", "function", "chars", "ulps"),
    [
        (np.multiply, operator.mul, "DDD", 0),
        (np.divide, operator.truediv, "DDD", 0),
        (np.absolute, abs, "Dd", 1),
        (np.power, operator.pow, "ddd", 0),
        (np.power, operator.pow, "fff", 0),
        (Fn.PYTHON_DIVIDE, lambda a, b: complex(a) / complex(b), "DDD", 0),
    ],
)
def test_scalar_formulas(ufunc, function, chars, ulps):
    noise = np.random.default_rng(0).uniform(0.1, 4, (len(chars) - 1, 500, 2))
    args = noise.view(complex)[..., 0] if chars[0] == "D" else noise[..., 0].astype(chars[0])
    (kernel,) = compiled([applying(ufunc, chars, 1, scalar=True)])
    assert not differs(kernel(*args)[0], np.array(list(map(function, *args))), ulps).any()


@pytest.mark.parametrize("name", ["add", "subtract", "multiply"])
def test_overflow_tests(name):
    cases = [
        applying(Fn(f"{name}_overflows"), c + c + "?", lanes)
        for c in f"bI{I8}{U8}"
        for lanes in (1, 4)
    ]
    for kernel in compiled(cases):
        a, b = combinations(kernel.case.dtypes[:2])
        ufunc = getattr(np, name)
        expected = ufunc(a.astype(object), b.astype(object)) != ufunc(a, b).astype(object)
        np.testing.assert_array_equal(kernel(a, b)[0], expected)


@pytest.mark.parametrize(
    ("op", "chars", "function"),
    [
        (Fn.WHERE, "?eee", np.where),
        (Fn.WHERE, "?DDD", np.where),
        (Fn.REAL, "Ff", np.real),
        (Fn.IMAG, "Dd", np.imag),
        (Fn.IMAG, "ii", np.imag),
        (Fn.COMPLEX, "ddD", np.vectorize(complex)),
    ],
)
def test_structural_ops(op, chars, function):
    args = combinations(chars[:-1])
    for kernel in compiled([applying(op, chars, lanes) for lanes in LANES]):
        assert not mismatches(kernel, args, (function(*args), np.zeros(len(args[0]), int)))


@pytest.mark.parametrize("lanes", LANES)
def test_a_guarded_operand_is_never_divided_by(lanes):
    double, boolean = np.dtype("d"), np.dtype("?")

    def emit(fn, x):
        zero = elements.apply(fn, np.equal, (double, double, boolean), [x, x.like(0.0)])
        safe = elements.apply(fn, Fn.WHERE, (boolean, *[double] * 3), [zero, x.like(1.0), x])
        return elements.apply(fn, np.divide, (double,) * 3, [x.like(3.0), safe])

    (kernel,) = compiled([Case(emit, (double, double), lanes)])
    assert not kernel([0.0, 2.0])[1].any()


@pytest.mark.parametrize("flag", [1, 2, 8])
def test_signal(flag):
    def emit(fn, condition):
        elements.signal(fn, condition, flag)
        return condition

    (kernel,) = compiled([Case(emit, (np.dtype("?"),) * 2, 4)])
    assert kernel(np.arange(12) == 6)[1].tolist() == [0, flag, 0]
