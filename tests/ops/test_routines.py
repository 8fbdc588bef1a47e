"""In a loop, sorts, transforms and LAPACK run natively, with NumPy's own bits, ties and errors."""

import functools

import numpy as np
import pytest
from ops.cases import IN_LOOPS
from ops.comparison import accepted, faults, operands

import tracejit
from tracejit.numpy_internals import LINALG, fourier_function
from tracejit.ops.library import sorting

#: The groups that use a product of our own, whose sums may be reordered.
INEXACT = {"powers"}
VARIANTS = [("float32", "F"), ("int16", "strided"), ("complex128", "C"), ("bool", "F")]
needs_svd = pytest.mark.skipif(not LINALG["svd"], reason="NumPy 2.0 has other routines")


def in_a_loop(dtype="float64", layout="C", edges=False, **sizes):
    found = operands(dtype, layout, edges, **sizes)
    square = operands(dtype, layout, **sizes)["s"]
    definite = square @ square.T.conj() + 4 * np.eye(len(square), dtype=dtype)
    ties = np.resize(found["v"], 300)[np.random.default_rng(1).permutation(300)]
    return found | {"pd": definite.astype(dtype), "ties": ties, "turns": 1}


def is_lowered(name, dtype):
    """Older versions of NumPy have other routines, which are left to library calls."""
    if name == "quantiles" and dtype == "float32":
        return sorting._has_double_positions()
    return name not in ("factors", "powers", "fits") or LINALG["lstsq"] is not None


def bits(result):
    if isinstance(result, tuple):
        return [bits(item) for item in result]
    return np.asarray(result).tobytes()


def check(name, dtype, layout, part=slice(None)):
    make = functools.partial(in_a_loop, dtype, layout)
    sources = IN_LOOPS[name][1] if dtype == "float64" else accepted(IN_LOOPS[name][1][part], make)
    key = None if name in INEXACT else bits
    assert faults(sources, make, is_lowered(name, dtype), key=key) == []


@pytest.mark.parametrize("name", IN_LOOPS)
def test_routines_stay_in_the_loop_and_give_numpys_bits(name):
    check(name, "float64", "C")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "layout"),
    [
        (name, *x)
        for name, (kinds, _) in IN_LOOPS.items()
        for x in VARIANTS
        if np.dtype(x[0]).kind in kinds
    ],
)
def test_other_dtypes_and_layouts(name, dtype, layout):
    """Each variant takes every other case."""
    check(name, dtype, layout, slice(VARIANTS.index((dtype, layout)) % 2, None, 2))


@pytest.mark.parametrize(
    "name", [pytest.param("fft", marks=pytest.mark.slow), "sorts", "unique", "medians"]
)
def test_nan_and_infinities_stay_in_the_loop(name):
    sources = IN_LOOPS[name][1][:5]
    assert faults(sources, functools.partial(in_a_loop, "float64", "strided", edges=True)) == []


def test_a_quantile_of_data_with_nan_is_nan():
    def make():
        values = in_a_loop()
        values["m"][2, 3] = np.nan
        return values

    sources = ["np.quantile(m, x, 1)", "np.nanpercentile(m, [0, 100])", "np.nanmedian(m)"]
    assert faults(sources, make) == []


@pytest.mark.exits("NumPy has to raise, warn or choose")
@pytest.mark.parametrize(
    "source",
    [
        "np.linalg.inv(s.astype(np.float32) * turn)",
        "np.linalg.cholesky(pd * (1 - 2 * turn), upper=True)",
        "np.linalg.svd(s + (np.nan if turn else 0))",
        "np.linalg.eigh(s + (np.nan if turn else 0))",
        pytest.param("np.linalg.cond(s * turn)", marks=needs_svd),
        "np.fft.fft(v, 1 - turn)",
        "np.median(v[turn * 99 :])",
        "np.nanmedian(v + (np.nan if turn else 0))",
        "np.quantile(v, x + turn)",
        "np.quantile(v + (np.inf if turn else 0), x)",
        "np.partition(v, 19 * turn)",
        "np.cov(v[: 2 - turn])",
        pytest.param("np.polyfit(v * (1 - turn) + 1, w, 1)", marks=needs_svd),
        "np.histogram2d(v, w, 1 - turn)",
    ],
)
def test_numpy_raises_and_warns_in_its_own_words(source):
    assert faults([source], in_a_loop, lowered=False) == []


@pytest.mark.slow
@pytest.mark.exits("NumPy raises")
def test_bad_arguments_raise_as_in_numpy():
    sources = """
        np.fft.fft(v, norm="none") ## np.fft.rfft(v * 1j) ## np.fft.fft2(v) ## np.fft.fft(v, x)
        np.fft.fftfreq(x) ## np.fft.fftn(m, (2, 2)) ## np.sort(v, 1) ## np.sort(v, kind="best")
        np.sort(v, kind="stable", stable=True) ## v.sort(None) ## np.partition(v, x) ## np.sort(e)
        np.quantile(v, x, method="mine") ## np.quantile(v > 0, x) ## np.median(m, 2) ## np.cov(t)
        np.linalg.eigh(m) ## np.linalg.eigh(s, "X") ## np.linalg.qr(s, "all") ## np.linalg.svd(v)
        np.linalg.lstsq(m, v) ## np.linalg.det(s.astype(np.float16)) ## np.polyfit(v, short, 1)
        np.linalg.matrix_power(s, x) ## np.broadcast_to(v, 19).sort() ## np.histogram2d(v, short)
    """
    cases = [case.strip() for line in sources.strip().splitlines() for case in line.split("##")]
    assert [fault for case in cases for fault in faults([case], in_a_loop, lowered=False)] == []


@pytest.mark.exits("NumPy has to choose among the zeros")
def test_a_quantile_among_zeros_has_numpys_sign():
    def signs(rows, out):
        for k in range(len(rows)):
            out[k] = np.quantile(rows[k], 0.55)
        return np.signbit(out).tolist()

    rows = np.random.default_rng(0).choice([-1, -0.0, 0.0, 1], (20, 31))
    assert tracejit.jit(signs, hot=0)(rows, np.empty(20)) == signs(rows, np.empty(20))


@pytest.mark.exits("the third matrix is singular")
def test_linalgerror_is_raised_at_the_users_line(recwarn):
    def invert(stack, out):
        for k in range(len(stack)):
            out[k] = np.linalg.inv(stack[k])

    stack, out = np.float32([2, 4, 0, 8]).reshape(4, 1, 1), np.zeros((4, 1, 1))
    with pytest.raises(np.linalg.LinAlgError, match="Singular") as caught:
        tracejit.jit(invert, hot=0)(stack, out)
    (entry,) = (x for x in caught.traceback if x.name == "invert")
    assert "np.linalg.inv(stack[k])" in str(entry.statement)
    assert out.ravel().tolist() == [0.5, 0.25, 0, 0]
    assert not recwarn


@pytest.mark.parametrize(
    ("call", "is_threaded"), [("np.sort(row)", True), ("np.partition(row, 5)", False)]
)
def test_independent_iterations_use_threads_unless_they_need_the_gil(call, is_threaded):
    text = f"def f(rows, out):\n for k, row in enumerate(rows): out[k] = {call}[5]\n return out"
    exec(text, scope := {"np": np})
    rows, jitted = (
        np.random.default_rng(0).random((3000, 40)),
        tracejit.jit(scope["f"], hot=0, threads=2),
    )
    assert bits(jitted(rows, np.empty(3000))) == bits(np.sort(rows)[:, 5])
    (kernel,) = jitted.explain(rows, np.empty(3000)).kernels
    assert ("on threads" in kernel.loops) == is_threaded


@pytest.mark.slow
def test_the_evaluator_agrees(monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    for name, (_, sources) in IN_LOOPS.items():
        assert (
            faults(sources[:3] + sources[-3:], in_a_loop, lowered=is_lowered(name, "float64")) == []
        )


@pytest.mark.no_jit_here("it looks up a function")
def test_a_transform_that_another_package_has_replaced_is_not_taken_for_numpys(monkeypatch):
    original = np.fft.fft
    monkeypatch.setattr(np.fft, "fft", abs)
    assert fourier_function("fft") is original


@pytest.mark.skipif(not sorting._has_double_positions(), reason="it is a library call")
@pytest.mark.exits("NumPy's NaN has another dtype than its other results")
def test_a_quantile_of_singles_with_nan():
    source = "np.quantile(np.float32(v + (np.nan if turn else 0)), np.float64(x))"
    assert faults([source], in_a_loop, lowered=False) == []
