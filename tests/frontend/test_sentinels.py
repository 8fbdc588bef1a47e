"""A default that stands for "not given" leaves the types around it known."""

import dataclasses

import numpy as np
import pytest
from objects import harness

import tracejit

MISSING = object()


@dataclasses.dataclass
class Log:
    values: list = dataclasses.field(default_factory=list)


def logged(u):
    log = Log()
    for k in range(len(u)):
        log.values.append(u[k] * 2)
    return log


def test_a_factory_s_list_is_appended_to_in_a_kernel():
    jitted = tracejit.jit(logged, strict=True)
    assert jitted(np.arange(50.0)) == logged(np.arange(50.0)) and jitted.stats().compiled_calls


@pytest.mark.no_jit_here("the harness raises unless machine code has run")
def test_a_factory_s_list_in_the_object_compiler():
    compiled = harness.Compiled(logged)
    compiled.tier.settings.is_users = lambda file: True
    assert compiled([1, 2, 3]) == logged([1, 2, 3])
    assert not [x.reason for target in compiled.tier.targets for x in target.record if x.reason]


def scaled(u, by=MISSING):
    by = 2.0 if by is MISSING else 3.0
    return u * by


def test_a_sentinel_is_told_from_another_object():
    jitted = tracejit.jit(scaled, hot=0, strict=True)
    for args in (), (object(),), (MISSING,):
        assert jitted(np.ones(1), *args) == scaled(np.ones(1), *args)


def decayed(state, u):
    return u * state.setdefault(("rate", 0), np.full(3, 0.5))


def test_setdefault_gives_the_type_of_an_item_that_is_there():
    jitted, state = tracejit.jit(decayed, hot=0), {("rate", 0): np.full(3, 2.0)}
    assert jitted(state, np.ones(3))[0] == 2 and jitted.stats().compiled_calls == 1
    assert jitted(empty := {}, np.ones(3))[0] == 0.5 and list(empty) == [("rate", 0)]
