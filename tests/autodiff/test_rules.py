"""Every element op's rule, against finite differences."""

import numpy as np
import pytest
from autodiff.differences import check

import tracejit
from tracejit.ir.elements import ELEMENTS

A, B, C = np.array([[0.3, 0.55, 0.8, 0.12], [0.7, 0.21, 0.35, 0.5], [0.9, 0.4, 0.6, 0.65]])
DIFFERENTIABLE = {fn for fn, row in ELEMENTS.items() if row.derivative or row.is_step}
UFUNCS = sorted((fn for fn in DIFFERENTIABLE if isinstance(fn, np.ufunc)), key=repr)


def _operands(fn):
    return [A + 1] if fn is np.arccosh else [A, B, C][: fn.nin]


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
@pytest.mark.parametrize("fn", UFUNCS, ids=lambda fn: fn.__name__)
def test_rule(fn):
    check(lambda *args: np.sum(fn(*args) * C), *_operands(fn), compiled=False)


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
@pytest.mark.parametrize("fn", [fn for fn in UFUNCS if fn is not np.arccosh], ids=repr)
def test_rule_for_negative_operands(fn):
    with np.errstate(all="ignore"):
        operands = [-x for x in _operands(fn)]
        defined = np.isfinite(fn(*operands)).all()
    if defined:
        check(lambda *args: np.sum(fn(*args) * C), *operands, compiled=False)


@pytest.mark.no_jit_here("it reads the table of rules")
def test_every_real_ufunc_has_a_rule():
    ufuncs = {fn for fn in vars(np).values() if isinstance(fn, np.ufunc) and not fn.signature}
    real = {fn for fn in ufuncs if f"{'d' * fn.nin}->d" in fn.types}
    assert real <= DIFFERENTIABLE


@pytest.mark.parametrize("fn", [np.sin, np.tanh, np.sqrt, np.log, np.arctan, np.exp], ids=repr)
def test_second_derivative(fn):
    first = tracejit.grad(lambda x: np.sum(fn(x) ** 2))
    check(lambda x: np.sum(first(x) * C), A)


def test_ties_share_the_gradient(mode):
    x = np.array([1.0, 2.0, 2.0])
    assert mode(tracejit.grad(np.max))(x).tolist() == [0, 0.5, 0.5]
    assert mode(tracejit.grad(lambda x: np.maximum(x, 2).sum()))(x).tolist() == [0, 0.5, 0.5]


def test_powers_at_zero(mode):
    slopes = mode(tracejit.grad(lambda x, p: np.sum(x**p), (0, 1)))
    gradient = slopes(np.zeros(3), np.array([0.0, 1, 2]))
    assert gradient[0].tolist() == [0, 1, 0]
    assert gradient[1].tolist() == [0, 0, 0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_gradient_has_the_dtype_of_its_source(dtype, mode):
    gradient = mode(tracejit.grad(lambda x: np.sum(x * x * B)))(A.astype(dtype))
    assert gradient.dtype == dtype
    np.testing.assert_allclose(gradient, 2 * A * B, rtol=2e-3)
