"""The composites for `scipy.special`, `scipy.stats` and `scipy.sparse` give what SciPy gives."""

import functools
import itertools
import os
import re
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from ops import comparison
from ops.comparison import faults, operands

import tracejit
from tracejit.ops.scipy_library.families import FAMILIES

pytest.importorskip("scipy", minversion="1.15")
special, stats, sparse = (pytest.importorskip(f"scipy.{x}") for x in ("special", "stats", "sparse"))


@pytest.fixture(autouse=True)
def modules(monkeypatch):
    named = {"special": special, "stats": stats, "frozen": stats.gamma(2.5, scale=np.arange(1, 20))}
    named["bell"] = stats.multivariate_normal([0, 1, 2], np.eye(3) + 0.5)
    for name, value in named.items():
        monkeypatch.setitem(comparison.SCOPE, name, value)


SPECIAL = [
    "special.logsumexp(m)", "special.logsumexp(t, (0, 2))",
    "special.logsumexp(m, 1, keepdims=True)",
    "special.logsumexp(v, axis=0)", "special.logsumexp([e, e])", "special.logsumexp(j, 0)",
    "special.logsumexp(np.where(grid[0], m, -np.inf), 0)", "special.softmax(m, axis=1)",
    "special.softmax(counts)", "special.log_softmax(m, 0)", "special.log_softmax(v)",
]  # fmt: skip
CALLS = [
    "stats.norm.pdf(x)", "stats.norm.cdf(m, v, scale=x)",
    "stats.norm.logpdf(i, loc=e, scale=abs(e))",
    "stats.norm.sf([1, x])", "stats.gamma.pdf(v, a=n)", "stats.norm(e, n).cdf(m)",
    "stats.poisson(mu=x).logpmf(j)", "stats.binom.logpmf(i, n, x, 1)", "stats.norm.ppf(x, n)",
    "frozen.logpdf(m)", "stats.expon.cdf(v[:0])", "stats.bernoulli.pmf(mask, x)",
]  # fmt: skip
MULTIVARIATE = [
    "stats.multivariate_normal.logpdf(m.T, s[0], s @ s.T + np.eye(5))", "bell.pdf(xyz)",
    "stats.multivariate_normal(xyz[0], x).pdf(xyz[1])", "stats.multivariate_normal.pdf(v, e, n)",
]  # fmt: skip
UNUSUAL = [
    "stats.multivariate_normal.pdf(s, s[0], s)", "stats.multivariate_normal([0, 0], [1, 0])",
    "stats.multivariate_normal.pdf(xyz[:0], None, np.eye(3))", "bell.logpdf(m)", "bell.pdf(xyz)",
    "stats.multivariate_normal.pdf([1, x], [0, 0], [1, 0], True)", "stats.norm.rvs(scale=-x)",
    "stats.norm.rvs(x, 0)", "stats.norm.rvs(size=-n)", "stats.norm.rvs(random_state=n)",
    "special.logsumexp(v[:0])", "special.logsumexp(m, 2)", "special.logsumexp(x)",
    "special.logsumexp(m, b=p)", "special.logsumexp(v, return_sign=True)", "special.softmax(v[:0])",
    "special.softmax(ordered * 1j)", "stats.norm.pdf()", "stats.norm.pdf(v, 1, 2, 3)",
    "stats.norm.pdf(v, 1, loc=2)", "stats.gamma.pdf(v)", "stats.norm.pdf(v, short)",
    "stats.norm.pdf('a')", "stats.norm(1, 2, 3)", "stats.norm(size=1)", "stats.t.pdf(v, np.inf)",
    "stats.poisson.pmf(i, x, scale=2)", "stats.gamma.pdf(ordered, np.float32(x))",
    "stats.binom.pmf(counts, n, 1e-308)", "stats.norm(x, n).mean()", "stats.norm(x, n).args",
    "d = stats.norm(x); d.kwds['scale'] = 2; d.pdf(ordered)",
    "d = stats.norm(x); d.args = (2,); d.pdf(ordered)",
]  # fmt: skip


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [("float64", "C"), pytest.param("float32", "F", marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(
    "sources", [SPECIAL, CALLS, MULTIVARIATE], ids=["special", "stats", "multivariate"]
)
def test_calls_compile_whole(sources, dtype, layout):
    weighted = ["special.logsumexp(m, 1, abs(v) * mask)"] * (sources is SPECIAL)
    assert faults([*sources, *weighted], functools.partial(operands, dtype, layout)) == []


def test_scores_that_are_not_finite():
    sources = ["special.logsumexp(m, 0)", "special.softmax(m, 0)", "special.log_softmax(m, 0)"]
    for source in sources:
        assert faults([source], functools.partial(operands, "float64", edges=True)) == []


@pytest.mark.slow
@pytest.mark.any_path("SciPy raises, or has to make the call")
@pytest.mark.parametrize("source", UNUSUAL)
def test_unusual_calls_match_scipy(source):
    make = functools.partial(operands, "float64", edges=True)
    assert faults([source], make, lowered=False) == []


def _grid(name):
    """Every pairing of ordinary, extreme and invalid points and parameters."""
    points = [-np.inf, -800, -2, -0.0, 0, 1e-9, 0.3, 0.5, 1, 2, 2.5, 7, 800, np.inf, np.nan]
    if name in ("beta", "binom", "bernoulli", "nbinom"):
        points.remove(np.inf)
    family = FAMILIES[name]
    columns = [points, *[[-1, 0, 0.4, 1, 7, np.nan]] * len(family.shapes), [0, 1]]
    columns += [] if family.is_discrete else [[1, 2.5, -1, np.nan]]
    rows = np.array(list(itertools.product(*columns)))
    return {f"c{k}": column.copy() for k, column in enumerate(rows.T)}


@pytest.mark.parametrize(
    "name",
    [
        x if x in ("norm", "beta", "poisson") else pytest.param(x, marks=pytest.mark.slow)
        for x in FAMILIES
    ],
)
def test_every_formula_matches_scipy(name):
    values = _grid(name)
    calls = [f"stats.{name}.{method}({', '.join(values)})" for method in FAMILIES[name].formulas]
    plain = comparison.function_of(calls, values)
    jitted = tracejit.jit(plain, hot=0, strict=True)
    (expected, due), (found, warned) = (comparison.outcome(f, values) for f in (plain, jitted))
    for call, wanted, given in zip(calls, expected, found, strict=True):
        np.testing.assert_allclose(
            given, wanted, rtol=1e-13, atol=1e-300, err_msg=call, strict=True
        )
    assert warned <= due


def test_a_routines_work_space_is_not_freed_before_the_call():
    density = tracejit.jit(lambda x: stats.multivariate_normal.pdf(x, x, x * x) + x, hot=0)
    x = np.arange(1.0, 9.0)
    np.testing.assert_allclose(density(x), density.__wrapped__(x))
    before, call = str(density.explain(x).kernels[0].loops).split(" = dsyevr(")[0].rsplit("\n", 1)
    results = re.findall(r"(t_\d+):", call)
    assert len(results) > 1
    assert not any(f"free({name})" in before for name in results)


def test_samples_keep_the_stream():
    def walk(rng, steps):
        x, y = np.zeros(3), 0.0
        for _ in range(steps):
            x = stats.norm.rvs(x, 0.5, random_state=rng) + stats.expon(scale=2).rvs(3)
            y = stats.uniform.rvs(loc=y, scale=3)
        return x, y, rng.random(), np.random.random()

    def seeded(function):
        np.random.seed(1)
        return repr(function(np.random.default_rng(2), 9))

    assert seeded(tracejit.jit(walk, hot=0, strict=True)) == seeded(walk)


@pytest.mark.slow
@pytest.mark.no_jit_here("child processes make the calls")
def test_a_trace_is_found_on_disk_by_another_process(tmp_path):
    source = """
import numpy as np, tracejit
from scipy import sparse, stats
twice = np.vectorize(lambda a: 2 * a)
@tracejit.jit(hot=0)
def f(a, x):
    return twice(stats.binom(3, 0.5).pmf(a.T @ x) + stats.norm.cdf(x))
a, x = sparse.csr_array(np.eye(3)), np.arange(3.0)
assert np.allclose(f(a, x), f.__wrapped__(a, x)) and not f.stats().breaks
print(f.stats().disk_traces)
"""
    (script := tmp_path / "script.py").write_text(source)
    path = os.pathsep.join(sys.path)
    settings = os.environ | {"TRACEJIT_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": path}
    runs = [subprocess.check_output([sys.executable, script], env=settings) for _ in range(2)]
    assert list(map(int, runs)) == [0, 1]


def test_a_changed_distribution_is_seen():
    own = type(stats.norm)(name="own")

    def density(x):
        return own.pdf(x) + stats.norm.cdf(x)

    jitted, x = tracejit.jit(density, hot=0), np.linspace(-1, 1, 5)
    np.testing.assert_allclose(jitted(x), density(x))
    assert not jitted.stats().breaks
    own.a = 0.0
    np.testing.assert_allclose(jitted(x), density(x))
    for owner in (stats.norm, type(stats.norm)):
        with mock.patch.object(owner, "cdf", lambda *args: 7.0):
            np.testing.assert_allclose(jitted(x), density(x))


@pytest.mark.exits("the index is out of bounds")
def test_an_exit_makes_the_frozen_distribution():
    def score(x, out, position):
        model = stats.norm(x[0], scale=2)
        out[0] = model.pdf(1.0)
        if position[0] ** 70 > 1:
            raise ValueError(model.pdf(1.0))
        return model.cdf(x)

    for function in (score, tracejit.jit(score, hot=0)):
        with pytest.raises(ValueError, match=r"0\.19947114"):
            function(np.ones(3), np.zeros(1), [2])


def with_matrix(cls, dtype="float64"):
    values = operands(dtype, "F")
    matrix = getattr(sparse, cls)(np.where(values["grid"], values["m"], 0).astype(dtype))
    return values | {"a": matrix}


PRODUCTS = ["a @ v", "a @ p.T", "a.dot(i)", "a.shape", "a.dtype == v.dtype", "2 * (a @ v) + s[0]"]
TRANSPOSED = ["s[0] @ a", "s @ a", "a.T @ s[0]", "a.T.transpose() @ v"]


@pytest.mark.parametrize(
    ("cls", "dtype"),
    [
        ("csr_matrix", "float64"),
        ("dia_array", "float64"),
        pytest.param("csc_array", "complex128", marks=pytest.mark.slow),
        pytest.param("csr_array", "int16", marks=pytest.mark.slow),
        pytest.param("coo_matrix", "float32", marks=pytest.mark.slow),
    ],
)
def test_sparse_products_compile_whole(cls, dtype):
    sources = (
        PRODUCTS
        + TRANSPOSED * ("dia" not in cls)
        + ["a.diagonal()", "a.nnz"] * cls.startswith("cs")
    )
    sources += ["x * a @ v", "(-a).T @ s[0]"] * (cls.startswith("cs") and dtype != "int16")
    sources += ["a * v"] * cls.endswith("matrix")
    assert faults(sources, functools.partial(with_matrix, cls, dtype)) == []


@pytest.mark.slow
@pytest.mark.any_path("SciPy raises, or has to make the call")
@pytest.mark.parametrize(
    "source",
    [
        "a @ short", "a @ t", "a @ (v * np.inf)", "(a * v).toarray()",
        "a[:0] @ v", "a @ p.T[:, :0]",
        "(a * x).toarray()", "b = 2 * a; a.data[:] = 1; b @ v",
        "a.T.toarray()", "a.diagonal(1)", "b = a.T; b.data[:] = 1; a @ v",
        "a.data = a.data * 2; a @ v", "r = a @ v; a.resize((5, 4)); (r, a @ short)",
    ],
)  # fmt: skip
def test_unusual_products_match_scipy(source):
    plain = comparison.function_of([source], with_matrix("csr_array"))
    found = [
        comparison.outcome(f, with_matrix("csr_array")) for f in (plain, tracejit.jit(plain, hot=0))
    ]
    assert repr(found[0]) == repr(found[1])


def test_duplicates_add_up_in_scipys_order():
    rng = np.random.default_rng(0)
    parts = rng.normal(size=90_000), rng.integers(0, 3000, 90_000), np.arange(0, 90_001, 30)
    matrix, x = sparse.csr_array(parts, shape=(3000, 3000)), rng.normal(size=3000)

    def products(a, x):
        return a @ x, x @ a, a.diagonal()

    found = tracejit.jit(products, hot=0, strict=True)(matrix, x)
    np.testing.assert_allclose(found, products(matrix, x), rtol=0, atol=1e-14)


def test_a_wide_csc_product_is_shared_out_in_scipys_order():
    rng = np.random.default_rng(0)
    a = pytest.importorskip("scipy.sparse").csc_array(rng.random((200, 170)))
    jitted = tracejit.jit(lambda a, x: a @ x, hot=0, strict=True)
    for width in 17, 32:
        x = rng.random((170, width))
        np.testing.assert_array_equal(jitted(a, x), a @ x, strict=True)
    assert (jitted.stats().traces, jitted.stats().exits) == (1, 0)
