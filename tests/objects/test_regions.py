"""Loops that are entered after they have begun, and callees that are compiled alone."""

import pytest
from objects import test_containers, test_control, test_instances
from objects.cases import NO_JIT
from objects.regions import check_regions

from tracejit.runtime.object_tier import target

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


@pytest.mark.falls_back("every run is declined")
def test_a_loop_moves_on_when_its_program_declines(monkeypatch):
    offers = []

    def decline(self, values):
        offers.append(self.prepare(values))
        assert len(offers) < 999
        return target.DECLINED

    monkeypatch.setattr(target.Target, "run", decline)
    assert not check_regions(test_containers.stores, test_containers.stores.makers[0])
    assert any(offers)
