"""SciPy's solvers stay in a native loop, and its other pure functions are no graph break."""

import functools
import importlib
import warnings

import numpy as np
import pytest
from ops.comparison import faults
from ops.test_routines import bits, in_a_loop

import tracejit
from tracejit import lapack
from tracejit.frontend.calls import pure_scipy

la = pytest.importorskip("scipy.linalg")
needs_lapack = pytest.mark.skipif(not lapack.address("dgtsv"), reason="LAPACK has 64-bit integers")

SOLVES = [
    "la.solve_banded((1, 1), m[:3], v)", "la.solve_banded((2, 1), m[:4], p.T)",
    "la.solve_banded([0, 0], m[:1], counts, check_finite=False)", "la.solve_triangular(s, m)",
    "la.solve_triangular(s.T, v[:5], 'T', True)",
    "la.solve_triangular(s, m, 2, unit_diagonal=True)",
    "la.cho_solve(cho, m)", "la.cho_solve((s, True), v[:5])", "la.lu_solve(lu, v[:5])",
    "la.lu_solve(la.lu_factor(s), m, trans=1)", "la.lu_factor(pd)",
]  # fmt: skip


def operands(dtype="float64", layout="C"):
    found = in_a_loop(dtype, layout)
    return found | {"la": la, "cho": la.cho_factor(found["pd"]), "lu": la.lu_factor(found["s"])}


@needs_lapack
@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        ("float64", "C"),
        pytest.param("float32", "F", marks=pytest.mark.slow),
        pytest.param("complex128", "strided", marks=pytest.mark.slow),
    ],
)
def test_solvers_stay_in_the_loop_and_give_scipys_bits(dtype, layout):
    assert faults(SOLVES, functools.partial(operands, dtype, layout), key=bits) == []


@needs_lapack
def test_the_evaluator_agrees(monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    assert faults(SOLVES, operands, key=bits) == []


def test_a_cholesky_factor_is_scipys():
    sources = ["la.cho_factor(pd + np.tri(5))", "la.cho_solve(la.cho_factor(pd, lower=True), m)"]
    is_lowered = type(operands()["cho"][1]) is bool and bool(lapack.address("dpotrf"))
    assert faults(sources, operands, lowered=is_lowered, key=bits) == []


@pytest.mark.exits("SciPy has to raise, warn or follow a rule of its own")
@pytest.mark.parametrize(
    "source",
    [
        "la.solve_banded((1, 1), m[:3] * (1 - turn), v)",
        "la.solve_banded((1, 1), m[:3], v + (np.nan if turn else 0))",
        "la.solve_banded((1, 2), m[:3], v)",
        "la.solve_banded((1, 1), m[:3, :1], v[:1])",
        "la.solve_triangular(s * (1 - turn), m)",
        "la.solve_triangular(s, v)",
        "la.solve_triangular(s, m[:, :0])",
        "la.cho_solve((m, True), m)",
        "la.cho_factor(pd * (1 - 2 * turn))",
        "la.lu_factor(s * (1 - turn))",
    ],
)
def test_scipy_handles_what_is_singular_empty_or_wrong(source):
    assert faults([source], operands, lowered=False) == []


def test_a_solver_that_may_overwrite_is_left_to_scipy():
    source = "c = v[:5].copy(); la.lu_solve(lu, c, 0, True), c"
    assert faults([source], operands, lowered=False) == []


@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("linalg", "expm(np.outer(x[:3], x[3:6]))[0, 0]"),
        ("fft", "dct(x, norm='ortho')"),
        ("ndimage", "gaussian_filter1d(x, 1.5)"),
        ("spatial.distance", "cdist(x[:, None], x[:4, None]).min(1)"),
        pytest.param("signal", "lfilter([1.0, 0.5], [1.0, -0.2], x)", marks=pytest.mark.slow),
        pytest.param("stats", "rankdata(x)", marks=pytest.mark.slow),
    ],
)
def test_a_pure_function_is_no_graph_break(module, call):
    scope = {"np": np, "module": importlib.import_module(f"scipy.{module}")}
    exec(f"def f(x):\n for _ in range(3): x = abs(x * 0.5 - module.{call}) / 9\n return x", scope)
    jitted, x = tracejit.jit(scope["f"], hot=0), np.linspace(0, 1, 5000)
    np.testing.assert_array_equal(jitted(x), scope["f"](x))
    stats = jitted.stats()
    assert (stats.breaks, stats.exits, stats.compiled_calls) == (0, 0, 1)


def test_a_function_that_writes_to_its_argument_is_seen_to():
    ndimage = pytest.importorskip("scipy.ndimage")

    def f(x, out, a):
        before = out * 2 + a.sum()
        ndimage.uniform_filter1d(x, 3, -1, out)
        la.lu_factor(a, True)
        return before, out * 2 + a.sum()

    def arguments():
        return np.arange(9.0), np.ones(9), np.asfortranarray([[1.0, 2], [3, 4]])

    np.testing.assert_array_equal(tracejit.jit(f, hot=0)(*arguments()), f(*arguments()))


@pytest.mark.slow
@pytest.mark.no_jit_here("it reads the list of pure functions")
def test_every_listed_function_exists():
    with warnings.catch_warnings(action="ignore"):
        for module, names in pure_scipy._PURE.items():
            found = importlib.import_module(module)
            assert [name for name in names if not pure_scipy.is_listed(getattr(found, name))] == []
