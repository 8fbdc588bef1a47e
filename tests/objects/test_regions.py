"""Loops that are entered after they have begun, and callees that are compiled alone."""

import pytest
from objects import test_containers, test_control, test_instances
from objects.cases import NO_JIT
from objects.regions import check_regions

pytestmark = NO_JIT

QUICK = [test_containers.stores, test_control.generators, test_instances.finalisers_run_at_return]
SLOW = [
    *(test_containers.list_changes_under_its_loop, test_containers.dict_changes_under_its_loop),
    *(test_control.iterators, test_control.handlers, test_control.quicksort, test_instances.cells),
]


@pytest.mark.parametrize(
    "function",
    [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)],
    ids=lambda function: function.__name__,
)
def test_as_in_python(function):
    assert check_regions(function, *function.makers, compiles=2)
