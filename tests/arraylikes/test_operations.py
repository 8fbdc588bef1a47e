"""The cases of `cases.py` give what the libraries give: classes, labels, masks and overlaps."""

import functools
import importlib

import pytest

from arraylikes import cases, samples
from arraylikes.comparison import evaluating, faults
from tracejit.ir.arraylikes.kinds import KINDS
from tracejit.ops.arraylikes.steps import Attribute, Named

LIBRARIES = {"masked": "numpy.ma", "series": "pandas", "labelled": "xarray"}
_BATCH = 12


@pytest.fixture(params=LIBRARIES)
def family(request):
    pytest.importorskip(LIBRARIES[request.param])
    if not next(x for x in KINDS.values() if x.rules == request.param).is_usable():
        pytest.skip("this release is opaque, which test_releases.py covers")
    return request.param


def _traced(family):
    return getattr(cases, f"{family.upper()}_TRACED")


def _faults(family, sources, traced=False, size=_BATCH, **options):
    make = functools.partial(getattr(samples, family), **options)
    batches = (sources[k : k + size] for k in range(0, len(sources), size))
    return [fault for batch in batches for fault in faults(batch, make, traced)]


def test_operations_are_traced(family):
    with evaluating():
        assert _faults(family, _traced(family), traced=True) == []


def test_other_operations_are_the_librarys(family):
    with evaluating():
        assert _faults(family, getattr(cases, f"{family.upper()}_OTHERS"), size=1) == []


@pytest.mark.parametrize(("variant", "first"), [(x, k) for k, x in enumerate(samples.VARIANTS[1:])])
def test_unusual_data(family, variant, first):
    with evaluating():
        assert _faults(family, _traced(family)[first::4], variant=variant) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "first"), [("float32", 0), ("int64", 1), ("uint8", 2), ("bool", 0)]
)
def test_other_dtypes(family, dtype, first):
    with evaluating():
        assert _faults(family, _traced(family)[first::3], dtype=dtype) == []


@pytest.mark.slow
def test_operations_in_kernels(family):
    assert _faults(family, _traced(family)[::3]) == []


@pytest.mark.no_jit_here("it reads the tables")
def test_every_named_operation_has_a_case(family):
    text = " ".join(_traced(family))
    rules = importlib.import_module(f"tracejit.ops.arraylikes.{family}").RULES
    names = [getattr(x, "name", x) for x in rules if type(x) in (str, Attribute, Named)]
    assert [x for x in names if f".{x}" not in text and not x.startswith("__")] == []
