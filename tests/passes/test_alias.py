"""The alias analysis, under each assumption about inputs."""

import numpy as np
import pytest
from kernels.harness import noise

from tracejit.analysis.alias import Aliases, are_distinct, may_be_absent
from tracejit.frontend.model.profile import Profile
from tracejit.frontend.tracer import trace_call
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op

pytestmark = pytest.mark.no_jit_here("asks the analysis about a trace")


def traced(function, *args):
    """The nodes after the entry guard, and the array under each `.sum()` in the function."""
    _, *body = trace_call(function, args, {}, Profile()).body
    return body, [node.array for node in walk(body) if node.op is Op.REDUCE]


def two_vectors(function):
    return traced(function, noise(9), noise(9))


def test_inputs_are_apart_only_by_assumption():
    body, (x, y) = two_vectors(lambda x, y: (x.sum(), y.sum()))
    assert Aliases(body).may_alias(x, y)
    assert not are_distinct(x, y)
    assert not Aliases(body, inputs_overlap=False).may_alias(x, y)


def test_a_view_aliases_its_root_and_a_new_array_nothing():
    body, (x, view, new) = two_vectors(lambda x, y: (x.sum(), x[1:].sum(), (x + y).sum()))
    assert Aliases(body, inputs_overlap=False).may_alias(view, x)
    assert not are_distinct(view, x)
    assert not Aliases(body).may_alias(new, x)
    assert are_distinct(new, view)
    assert Aliases(body).may_be_input(view)
    assert not Aliases(body).may_be_input(new)


def test_the_result_of_a_branch_is_whatever_either_arm_passes():
    def f(x, y):
        a, b = x * 2, x * 3
        view = a[:]
        c = view if x[0] > 1 else y
        return a.sum(), b.sum(), c.sum(), y.sum()

    body, (a, b, c, y) = two_vectors(f)
    aliases = Aliases(body)
    assert set(aliases.names(c)) == {c, a, y}
    assert set(aliases.origins(c)) == {a, y}
    assert aliases.may_alias(c, a)
    assert aliases.may_be_input(c)
    assert not may_be_absent(c)
    assert not aliases.may_alias(c, b)
    assert not are_distinct(c, b)  # It follows no jumps.


def test_swapped_buffers_stay_apart_until_one_is_passed_twice():
    def swapped(x, y):
        for _ in range(len(x)):
            x, y = y, x
        return x.sum(), y.sum()

    def joined(x, y):
        for _ in range(len(x)):
            x, y = y, y
        return x.sum(), y.sum()

    for function, may_alias in ((swapped, False), (joined, True)):
        body, (x, y) = two_vectors(function)
        assert Aliases(body, inputs_overlap=False).may_alias(x, y) is may_alias
        assert Aliases(body).may_alias(x, y)


def test_python_may_return_any_older_array():
    def f(x, y):
        new = x + y
        return new.sum(), np.sort(new).sum()

    body, (new, returned) = two_vectors(f)
    assert Aliases(body, inputs_overlap=False).may_alias(new, returned)
    assert Aliases(body).may_be_input(returned)
    assert not are_distinct(new, returned)


def test_absence_is_followed_through_several_regions():
    def f(x, y):
        found = x * 2 if x[0] > 1 else None
        for i in range(len(y)):
            if y[i] > 1:
                found = x * 3
        return 0.0 if found is None else found.sum()

    _, (found,) = two_vectors(f)
    assert may_be_absent(found)
