import numpy as np
import pytest
from autodiff.differences import check
from autodiff.random_programs import program

from tracejit.autodiff.reverse import stencils


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
@pytest.mark.parametrize(
    "seed",
    [*range(12), 53, 58, 69, 139, *range(1000, 1005), pytest.param(1005, marks=pytest.mark.slow)],
)
def test_random_program(seed, monkeypatch):
    if seed % 2 == 0:
        monkeypatch.setattr(stencils, "_LARGE", 0)
    function, args, source = program(seed)
    print(source)
    check(function, *args, compiled=False)


def _leapfrog(u, speed, n):
    old = u * u
    for _ in range(n):
        near = u[3:, 1:-1] + u[:-3, 1:-1] + u[1:-2, 2:] + u[2:-1, :-2] - 4 * u[1:-2, 1:-1]
        old[1:-2, 1:-1] = np.sin(speed * near) - old[1:-2, 1:-1]
        u, old = old, u
    return np.sum(u * u)


def _smoothing(u, speed, n):
    for _ in range(n):
        u[1:-1, 1:-1] = np.sin(speed * (u[2:, 2:] + u[:-2, 1:-1] + u[1:-1, :-2] + u[1:-1, 1:-1]))
    return np.sum(u * u)


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
@pytest.mark.parametrize("function", [_leapfrog, _smoothing])
def test_a_small_stencil_gets_a_border_of_zeros(function, monkeypatch):
    found, bordered = [], stencils._bordered
    monkeypatch.setattr(stencils, "_LARGE", 0)
    monkeypatch.setattr(stencils, "_bordered", lambda *x: found.append(bordered(*x)) or found[-1])
    check(function, np.random.default_rng(0).random((8, 6)), 0.3, 19, compiled=False)
    assert any(found)
