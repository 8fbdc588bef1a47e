"""The derivatives of library functions: against differences, in both modes and to second order."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("scipy")

import scipy.linalg as sl
import scipy.sparse
import scipy.special as sp
import scipy.stats as st
from autodiff.differences import check, differences, in_mode
from autodiff.library_cases import CASES, CSC, CSR, SPD, TALL, M, V, mixed
from numpy import linalg as la

import tracejit

pytestmark = pytest.mark.any_path("most run in eager mode, and `test_compiled` has its own check")

#: One case for each way in which a rule meets compiled code. The others are compiled when `slow`.
COMPILED = ("slogdet", "rfft")
SECOND_ORDER = ("eigvalsh", "banded", "magnitude", "gamma")
NO_SECOND_DERIVATIVE = ("a cdf whose density has a kink here",)


def _some(quick, without=()):
    names = [x for x in CASES if x not in without]
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in names]


def _scalar(name):
    call, x = CASES[name]
    return (lambda x: mixed(*call(x))), x


def both_modes(function, x):
    """The gradient, on which the two modes must agree."""
    x = np.array(x, dtype=getattr(x, "dtype", float))
    with tracejit.eager():
        gradient = tracejit.grad(function)(x)
        with in_mode("outer"):
            columns = tracejit.jacobian(function)(x)
    assert gradient.dtype == x.dtype
    if np.isfinite(gradient).all():
        scale = 1 + abs(gradient).max()
        np.testing.assert_allclose(columns, gradient, 0, 1e3 * np.finfo(x.dtype).eps * scale)
    else:
        assert not np.isfinite(columns).all()
    return gradient


@pytest.mark.parametrize("name", _some([*COMPILED, *SECOND_ORDER, *list(CASES)[::8]]))
def test_both_modes(name):
    check(*_scalar(name), compiled=False)


@pytest.mark.parametrize("name", _some(COMPILED))
def test_compiled(name):
    function, x = _scalar(name)
    jitted = tracejit.jit(tracejit.value_and_grad(function), hot=0)
    for _ in range(2):
        value, gradient = jitted(x)
        np.testing.assert_allclose(value, function(x), 1e-10)
        np.testing.assert_allclose(gradient, differences(function, [x], 0), 1e-5, 1e-6)
    assert jitted.stats().compiled_calls


@pytest.mark.parametrize("name", _some(SECOND_ORDER, without=NO_SECOND_DERIVATIVE))
def test_second_order(name):
    function, x = _scalar(name)
    along, gradient = np.cos(np.arange(x.size) + 2.0).reshape(x.shape), tracejit.grad(function)
    with tracejit.eager():
        wanted = (gradient(x + 1e-6 * along) - gradient(x - 1e-6 * along)) / 2e-6
        in_reverse = tracejit.grad(lambda x: (gradient(x) * along).sum())(x)
        forwards = np.tensordot(tracejit.hessian(function)(x), along, x.ndim)
    np.testing.assert_allclose(in_reverse, wanted, 1e-4, 1e-5)
    np.testing.assert_allclose(forwards, wanted, 1e-4, 1e-5)


SINGLE = ("slogdet", "eigh", "tall svd", "qr", "lstsq", "cho_solve", "rfft", "logistic", "softmax")


@pytest.mark.parametrize(
    "name", [SINGLE[0], *(pytest.param(x, marks=pytest.mark.slow) for x in SINGLE[1:])]
)
def test_single_precision(name):
    (function, x), call = _scalar(name), CASES[name][0]
    narrow = x.astype(np.float32)
    np.testing.assert_allclose(
        both_modes(function, narrow), differences(function, [x], 0), 1e-4, 2e-4
    )
    with tracejit.eager():
        _, found = tracejit.grad(lambda x: (x.sum(), tuple(call(x))), has_aux=True)(narrow)
    assert [(type(y), y.dtype) for y in found] == [(type(y), y.dtype) for y in call(narrow)]


def test_single_precision_solves():
    def function(a):
        return mixed(la.inv(a), la.det(a), la.solve(a, a[0] ** 2), la.cholesky(a))

    found = both_modes(function, SPD.astype(np.float32))
    np.testing.assert_allclose(found, differences(function, [SPD], 0), 1e-3, 1e-4)


TURN = la.qr(M).Q
REPEATED, SINGULAR = TURN @ np.diag([1.0, 1.0, 3.0]) @ TURN.T, np.outer(V[:3], V[1:])


def _logarithm(a):
    values, vectors = la.eigh(a)
    return mixed(vectors * np.log(values) @ vectors.T)


def _rebuilt(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return mixed(u * s @ vh)


SMOOTH = {
    "repeated eigenvalues": (lambda a: np.log(la.eigvalsh(a)).sum(), REPEATED),
    "eigenvalues of the identity": (lambda a: np.exp(la.eigh(a)[0]).sum(), np.eye(3)),
    "a lone eigenvector": (lambda a: mixed(la.eigh(a)[1][:, -1] ** 2), REPEATED),
    "repeated singular values": (lambda a: la.norm(a, "nuc"), REPEATED),
    "zero singular values": (lambda a: (la.svd(a)[1] ** 2).sum(), SINGULAR),
    "a lone singular vector": (lambda a: mixed(la.svd(a)[0][:, 0] ** 2), SINGULAR),
    "a discarded singular matrix": (lambda a: np.maximum(la.slogdet(a)[1], 0) + a.sum(), 0 * M),
    "ties": (lambda x: (np.sort(x) ** 3).sum(), np.array([1.0, 2.0, 1.0, 1.0])),
    "ties beside the median": (np.median, np.array([1.0, 3.0, 1.0, 2.0, 3.0])),
    "a median of one": (np.median, np.array([2.0])),
    "constant samples": (lambda x: np.cov(x, V)[0, 1], np.ones(4)),
    "an empty spectrum": (lambda x: (abs(np.fft.fft(x)) ** 2).sum(), np.ones(4)),
    "a complex power of zero": (lambda x: mixed((x * 1j) ** 3, (x + 0j) ** 1), np.zeros(2)),
    "far tails": (lambda x: mixed(sp.expit(x), sp.erf(x), sp.ndtr(x)), np.array([-800.0, 800.0])),
    "log_ndtr": (lambda x: sp.log_ndtr(x).sum(), np.array([-40.0, 0.0, 50.0])),
    "xlogy of no count": (lambda x: sp.xlogy(0, x).sum(), np.array([0.0, 1.0])),
    "large scores": (sp.logsumexp, np.array([900.0, 900.0, -np.inf])),
    "no weight": (lambda x: sp.logsumexp(x, b=np.array([0.0, 1.0])), np.array([900.0, 1.0])),
    "outside the support": (lambda p: st.beta.pdf(V * 3, p[0], p[1]).sum(), np.array([2.0, 3.0])),
    "no events": (lambda p: st.poisson.pmf(np.array([-1, 0, 0.5]), p).sum(), np.ones(3)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_awkward_points_with_a_derivative(name):
    function, x = SMOOTH[name]
    np.testing.assert_allclose(both_modes(function, x), differences(function, [x], 0), 1e-5, 1e-6)


UNDEFINED = {
    "slogdet": (lambda a: la.slogdet(a)[1], np.ones((2, 2))),
    "eigenvectors": (lambda a: mixed(la.eigh(a)[1]), REPEATED),
    "a function of a matrix, through its eigenvectors": (_logarithm, REPEATED),
    "such a function that is zero": (_logarithm, np.eye(3)),
    "a product of singular factors": (_rebuilt, np.eye(3, 2) * [1, 0]),
    "singular vectors": (lambda a: mixed(la.svd(a)[0]), REPEATED),
    "spare singular vectors": (lambda a: mixed(la.svd(a)[0]), TALL),
    "qr": (lambda a: mixed(*la.qr(a)), SINGULAR),
    "pinv": (lambda a: mixed(la.pinv(a)), SINGULAR),
    "lstsq": (lambda a: mixed(la.lstsq(a, V[:3])[0]), SINGULAR),
    "median of NaN": (np.median, np.array([1.0, np.nan, 2.0])),
    "a pole": (lambda x: sp.gammaln(x).sum(), np.array([-1.0])),
    "a negative scale": (lambda p: st.norm.logpdf(1.0, p[0], p[1]), np.array([0.0, -1.0])),
    "a negative sum": (lambda x: sp.logsumexp(x, b=-np.ones(4)), V),
}


@pytest.mark.parametrize("name", UNDEFINED)
def test_no_number_where_the_rule_has_none(name):
    with np.errstate(all="ignore"):
        assert not np.isfinite(both_modes(*UNDEFINED[name])).all()


def _spread_of_squares(a):
    values, total = la.eigvalsh(a, "U"), 0.0
    for value in values:
        total += (value * value - np.mean(values)) ** 2
    return np.log(total + 1) * a[0, 1]


_GRID = np.linspace(0, 1, 12)
CURVED = {
    "zero": (lambda a: (la.eigvalsh(a) ** 2).sum(), np.zeros((2, 2))),
    "a pair": (lambda a: np.log(la.eigvalsh(a)).sum(), REPEATED),
    "all three": (lambda a: sp.logsumexp(la.eigh(a)[0]), np.eye(3)),
    "apart": (_spread_of_squares, M),
    "in a loop": (_spread_of_squares, REPEATED),
    "a stack": (lambda a: np.exp(la.eigvalsh(a)).sum(1).prod(), np.stack([np.eye(2), M[:2, :2]])),
    "a kernel with noise": (
        lambda p: np.log(
            la.eigvalsh(np.cos(p[0] * (_GRID[:, None] - _GRID)) + p[1] * np.eye(12))
        ).sum(),
        np.array([2.0, 0.1]),
    ),
}


@pytest.mark.parametrize("name", CURVED)
def test_curvature_at_repeated_eigenvalues(name):
    function, x = CURVED[name]
    slope, v = tracejit.grad(function), np.cos(np.arange(x.size)).reshape(x.shape)
    with tracejit.eager():
        wanted = (slope(x + 1e-5 * v) - slope(x - 1e-5 * v)) / 2e-5
        by_hessian = np.tensordot(tracejit.hessian(function)(x), v, x.ndim)
        by_tangent = tracejit.jvp(slope, (x,), (v,))[1]
        by_gradient = tracejit.grad(lambda x: np.sum(slope(x) * v))(x)
    for found in by_hessian, by_tangent, by_gradient:
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-6)


@pytest.mark.parametrize(
    "function", [lambda a: la.eigvalsh(a)[-1], lambda a: la.eigvalsh(a) @ la.eigvalsh(2 * a)]
)
def test_no_curvature_at_a_kink_or_across_two_decompositions(function):
    with tracejit.eager():
        assert np.isnan(tracejit.hessian(function)(np.eye(2))).any()


def test_nested_tapes_give_no_curvature_at_repeated_eigenvalues():
    a = tracejit.Variable(np.eye(2))
    with tracejit.GradientTape() as outer:
        with tracejit.GradientTape() as inner:
            value = np.sum(la.eigvalsh(a) ** 2)
        slope = inner.gradient(value, a)[1, 0]
    assert np.isnan(outer.gradient(slope, a)).any()


def test_a_tie_has_the_curvature_of_its_smooth_function():
    found = tracejit.hessian(lambda x: (np.sort(x) ** 2).sum() + sp.logsumexp(x))(np.ones(2))
    np.testing.assert_allclose(found, [[2.25, -0.25], [-0.25, 2.25]])


EDGES = np.array([-np.inf, -1.0, 0.0, 0.5, 1.0, 2.0, np.nan])
PARAMETERS = np.array([-1.0, 0.0, 0.5, 1.0, 3.0, np.nan])[:, None]


FAMILIES = "norm laplace logistic cauchy t uniform expon gamma chi2 lognorm beta"


@pytest.mark.parametrize("name", [*FAMILIES.split(), "poisson", "binom", "bernoulli"])
def test_densities_have_scipys_values_at_the_edges(name):
    family = getattr(st, name)
    method = family.logpmf if hasattr(family, "logpmf") else family.logpdf
    shapes = (PARAMETERS[..., None], PARAMETERS)[2 - family.numargs :] or (0.0, PARAMETERS)

    def function(w):
        found = method(EDGES + 0 * w, *shapes)
        return found.sum(), found

    with np.errstate(all="ignore"), tracejit.eager():
        found = tracejit.grad(function, has_aux=True)(1.0)[1]
        np.testing.assert_allclose(found, function(1.0)[1], 1e-12, 1e-14)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: sp.jv(x, 2.0).sum(), "jv of such operands"),
        (lambda x: sp.zeta(x + 9, 2).sum(), "through zeta"),
        (lambda x: st.rice.logpdf(x, 1.0).sum(), "logpdf"),
        (lambda x: la.eigh(np.outer(x, x) * 1j)[0].sum(), "through eigh"),
        (lambda x: np.sign(x + 1j).real.sum(), "sign of such operands"),
        (lambda x: np.arctan(x + 1j).real.sum(), "arctan of such operands"),
        (lambda x: np.quantile(x, 0.3, method="hazen"), "through quantile"),
    ],
)
def test_a_refusal_names_the_users_call(function, words):
    with pytest.raises(TypeError, match=f"(?s){words}.*test_library_rules.py"):
        tracejit.grad(function)(V)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a: st.multivariate_normal.logpdf(V[:3], V[1:], -a), ValueError),
        (lambda a: sl.solve_triangular(a * 0, V[:3]).sum(), la.LinAlgError),
        (lambda a: sl.cho_factor(a * np.nan)[0].sum(), ValueError),
        (lambda a: sl.cholesky(-a).sum(), la.LinAlgError),
        (lambda a: la.eigvalsh(a[:2]).sum(), la.LinAlgError),
        (lambda a: np.percentile(a, 101), ValueError),
        (lambda a: (CSR @ a).sum(), ValueError),
    ],
)
def test_the_librarys_own_errors(function, error):
    with pytest.raises(error):
        tracejit.grad(function)(SPD)


def test_a_sparse_matrix_is_read_at_each_call():
    matrix = scipy.sparse.csr_array(np.eye(4))
    gradient = tracejit.grad(lambda x: (matrix @ x).sum())
    for _ in range(3):
        matrix.data *= 2
        np.testing.assert_allclose(gradient(V), matrix.sum(0))
        matrix = scipy.sparse.csr_array(np.vstack([matrix.toarray(), V]))


@pytest.mark.parametrize("matrix", [CSR, CSC])
def test_a_transpose_that_leaves_the_trace_is_scipys(matrix):
    _, found = tracejit.grad(lambda x: ((matrix.T @ (matrix @ x)).sum(), matrix.T), has_aux=True)(V)
    assert (type(found), vars(found).keys()) == (type(matrix.T), vars(matrix.T).keys())
    np.testing.assert_array_equal(found.toarray(), matrix.toarray().T)


def test_a_tape_has_the_same_rules():
    with tracejit.GradientTape() as tape:
        a = tape.watch(SPD)
        value = la.slogdet(a)[1] + np.median(a[0])
    wanted = differences(lambda a: la.slogdet(a)[1] + np.median(a[0]), [SPD], 0)
    np.testing.assert_allclose(tape.gradient(value, a), wanted, 1e-6)


@pytest.mark.slow
@pytest.mark.no_jit_here("it runs another process")
def test_the_rules_do_not_import_scipy():
    code = (
        "import sys, numpy as np, tracejit\n"
        "with tracejit.eager(): tracejit.grad(np.median)(np.arange(3.0))\n"
        "assert not {'scipy.special', 'scipy.stats', 'scipy.sparse'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
