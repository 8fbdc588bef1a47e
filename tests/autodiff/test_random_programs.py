import pytest
from autodiff.differences import check
from autodiff.random_programs import program

from tracejit.autodiff.reverse import stencils


@pytest.mark.no_jit_here("the gradient is evaluated in eager mode")
@pytest.mark.parametrize("seed", [*range(12), 53, 58, 69, 139, *range(1000, 1006)])
def test_random_program(seed, monkeypatch):
    if seed % 2 == 0:
        monkeypatch.setattr(stencils, "_LARGE", 0)
    function, args, source = program(seed)
    print(source)
    check(function, *args, compiled=False)
