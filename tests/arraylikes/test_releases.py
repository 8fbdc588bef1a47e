"""A release of pandas or xarray that the composites were not tested with is opaque."""

import functools

import pytest

import tracejit
from arraylikes import samples
from arraylikes.comparison import difference, evaluating, function_of
from tracejit.ir.arraylikes import labelled, series

LIBRARIES = [("pandas", series, samples.series), ("xarray", labelled, samples.labelled)]


def _breaks(make):
    plain = function_of(["np.exp(a) * b", "(a + 1).sum()"], make())
    with evaluating():
        jitted = tracejit.jit(plain, hot=0)
        assert difference(plain, jitted, make) is None
    return jitted.stats().breaks


@pytest.mark.parametrize(("package", "module", "make"), LIBRARIES, ids=["pandas", "xarray"])
def test_only_the_claimed_releases_are_traced(package, module, make, monkeypatch):
    library, (oldest, newest) = pytest.importorskip(package), module.RELEASES
    installed = tuple(map(int, library.__version__.split(".")[:2]))
    assert (_breaks(make) == 0) == (oldest <= installed <= newest)
    for version in (f"{oldest[0] - 1}.3.0", f"{newest[0]}.{newest[1] + 1}.0", "unknown"):
        monkeypatch.setattr(library, "__version__", version)
        assert _breaks(functools.partial(make, seed=1)) > 0
