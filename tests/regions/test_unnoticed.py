"""A program cannot tell that its frames are watched, stopped and replaced."""

import dataclasses
import json
import sys
import types

import numpy as np
import pytest
from fuzz.regions import always_hot

import tracejit


def check(function):
    """Compare with plain Python. Each spot is entered after its second count."""
    after_two = types.SimpleNamespace(choice=lambda options: 2 * (2 in options))
    expected = function()
    with always_hot(after_two):
        jitted = tracejit.jit(function, cache=False)
        assert [jitted(), jitted()] == [expected, expected]
    return jitted.stats()


def has_run_a_region(stats):
    return any(row.calls and row.state in ("compiled", "no kernel") for row in stats.rows)


def test_a_saved_result_of_locals_keeps_its_contents():
    def run(rate=2):
        total = 0
        for k in range(9):
            total += k
        settings = locals()
        for step in range(9):
            total += step * rate
        return settings, total

    assert check(run).compiled_calls == 2


def test_locals_that_are_used_at_once_leave_a_later_loop_compiled():
    def run(rate=2):
        title, settings = "{rate}".format(**locals()), locals().copy()
        total = vars(types.SimpleNamespace(start=1))["start"]
        for step in range(9):
            total += step * rate
        return title, settings, total

    assert check(run).compiled_calls == 2


def look_up(query):
    """As `DataFrame.query` does, out of the tracer's sight."""
    return getattr(sys._getframe(1), "f_" + "locals".lower())[query[1:]]


def peek(name):
    return sys._getframe(1).f_locals[name]


def query_in_loop():
    total, limit = 0, 3
    for step in range(9):
        total += look_up("@limit")
        limit = step  # noqa: F841
    return total


def query_after_loop():
    for step in range(9):
        if step == 0:
            limit = 5  # noqa: F841
    return look_up("@limit")


QUERY, NAME = "@limit", "limit"


def query_from_elsewhere():
    total, limit = 0, 3  # noqa: F841
    for _ in range(9):
        total += look_up(QUERY)
    return total


def peek_after_loop():
    for step in range(9):
        limit = step * 2  # noqa: F841
    return peek(NAME)


@pytest.mark.parametrize(
    "function", [query_in_loop, query_after_loop, query_from_elsewhere, peek_after_loop]
)
def test_a_callee_finds_variables_that_the_code_never_loads(function):
    assert has_run_a_region(check(function))


class Log:
    def __init__(self):
        self.query = "@" + NAME

    def dump(self):
        return self.read(2)

    @staticmethod
    def read(depth):
        return sys._getframe(depth).f_locals["LIMIT".lower()]


def new_log():
    return globals()["Log"]()


HELPERS = types.ModuleType("helpers")
HELPERS.log, HELPERS.callbacks = Log(), [lambda: Log.read(2)]


@pytest.mark.parametrize(
    "given, call",
    [
        ("Log()", "given.dump()"),
        ("Log().dump", "given()"),
        ("None", "new_log().dump()"),
        ("None", "HELPERS.log.dump()"),
        ("None", "HELPERS.callbacks[0]()"),
        ("None", "look_up(QUERY)"),
        ("QUERY", "look_up(given)"),
        ("Log()", "look_up(given.query)"),
    ],
)
def test_a_variable_that_a_region_assigns_is_found_however_the_callee_is_reached(given, call):
    source = f"""
def run(given={given}):
    for step in range(9):
        limit = step * 2
    return {call}
"""
    exec(source, scope := dict(globals()))
    assert has_run_a_region(check(scope["run"]))


@dataclasses.dataclass(frozen=True)
class Diverged(Exception):
    total: int


def test_an_exception_that_forbids_assignments_passes_through():
    def solve():
        total = 0
        for step in range(9):
            total += step
        raise Diverged(total)

    def run():
        try:
            solve()
        except Diverged as error:
            return error.total

    check(run)
    with pytest.raises(Diverged):
        tracejit.jit(solve, cache=False)()


FACTOR = 2


def scale(x):
    return x * FACTOR + 1


def test_functions_that_share_their_code_keep_their_own_globals():
    other = types.FunctionType(scale.__code__, {"FACTOR": 10})

    def run():
        found = []
        for function in (scale, other) * 4:
            dir()  # This keeps the loop in Python.
            found.append(function(3))
        return found

    assert has_run_a_region(check(run))


def test_a_hot_loop_near_the_recursion_limit_stays_in_python():
    def add_up(count):
        total = json.loads("0.0")
        for k in range(count):
            total += k * 0.5
        return total

    def call_with_room(frames):
        """Call from so many frames above the deepest that there can be."""
        try:
            below = call_with_room(frames)
        except RecursionError:
            return 0
        if below == frames:
            found.extend([jitted(30_000), tracejit.jit(add_up, cache=False)(30_000)])
        return below + 1

    jitted, found = tracejit.jit(add_up, cache=False), []
    assert jitted(30_000) == jitted(30_000)
    for frames in range(15, 45, 5):
        call_with_room(frames)
    assert found == [add_up(30_000)] * 12


def test_an_array_can_be_resized_after_a_loop():
    def run():
        u = np.ones(5)
        for i in range(5):
            u[i] += i
        u.resize(9)
        return u.tolist()

    check(run)
