"""Hooked copies of code behave like the code itself, wherever their frames stop."""

import dis
import gc
import sys
import traceback
import types
import weakref
from unittest import mock

import cloudpickle
import pytest
from frontend.bytecode_corpus import CASES
from frontend.bytecode_machine import outcome
from fuzz.regions import always_hot

from tracejit.frontend.bytecode import hooks, original
from tracejit.runtime.dispatcher import Dispatcher
from tracejit.runtime.options import Options
from tracejit.runtime.regions import frames, loops, prospects, spots
from tracejit.runtime.regions.watch import Regions

pytestmark = pytest.mark.no_jit_here("unit tests of watched frames in CPython")


@pytest.fixture
def stops():
    """Each frame stops at every other header, and is resumed there. Gives the headers."""
    headers = []

    def enter(loop, namespace, at):
        headers.append(at.index)
        loop.sleep(1)
        return at

    with (
        always_hot(),
        mock.patch.object(frames, "_enter", enter),
        mock.patch.object(spots.Function, "visit", lambda *_: False),
        mock.patch.object(prospects, "is_hopeless", lambda *_: False),
    ):
        yield headers


def new_regions():
    return Regions(Options(cache=False), Dispatcher.jit_region, lambda _: True)


@pytest.mark.parametrize(("function", "args"), CASES)
def test_stopping_at_headers_changes_nothing(function, args, stops):
    regions = new_regions()
    assert outcome(function, args, lambda f, a: regions.watched(f)(*a)) == outcome(function, args)
    reached = [x for x in regions.spots if type(x) is loops.Loop and x.count]
    assert bool(stops) == bool(reached)


@pytest.mark.any_path("some of the corpus has nothing to compile")
@pytest.mark.parametrize(("function", "args"), CASES)
def test_entering_every_spot_changes_nothing(function, args, monkeypatch):
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    regions = new_regions()
    with always_hot():
        got = outcome(function, args, lambda f, a: regions.watched(f)(*a))
    assert got == outcome(function, args)


def add_up(count):
    total = 0
    for k in range(count):
        total += k
    return total


def test_a_switch_rewrites_the_instructions_that_cpython_runs():
    regions = new_regions()
    watched = regions.watched(add_up)
    (loop,) = regions.watch(add_up.__code__).loops.values()
    assert original(watched.__code__) is add_up.__code__
    for is_on, ticks in (False, 0), (True, 11), (False, 0), (True, 11):
        for _ in range(20):  # CPython specialises code that has run a few times.
            loop.hook.switch(is_on)
            loop.hook.ticks = left = iter(range(100))
            assert watched(10) == 45
            assert next(left) == ticks


def test_a_pickled_copy_has_its_hooks_off():
    copy = cloudpickle.loads(cloudpickle.dumps(new_regions().watched(lambda n: sum([*range(n)]))))
    for hook in (x for x in copy.__code__.co_consts if type(x) is hooks.Hook):
        hook.call = hook.ticks = None
    assert "JUMP_FORWARD" in [x.opname for x in dis.get_instructions(copy)]
    assert copy(5) == 10


def test_the_stack_and_tracebacks_show_each_frame_once(stops):
    def inner(seen):
        for k in range(3):  # noqa: B007
            seen.append([(x.name, x.lineno) for x in traceback.extract_stack(limit=3)][:2])
        return 1 / (k - 2)

    def outer(seen):
        for _ in range(2):
            pass
        return inner(seen)

    def run(function):
        with pytest.raises(ZeroDivisionError) as caught:
            function(seen := [])
        return seen, traceback.format_tb(caught.tb)

    regions = new_regions()
    assert run(regions.watched(outer)) == run(outer)
    assert len(set(stops)) >= 2


def test_a_stopped_frame_lets_go_of_its_variables(stops):
    class Thing:
        pass

    def drop(log):
        thing = Thing()
        alive = weakref.ref(thing)
        for _ in range(3):
            log.append(alive() is None)
            thing = None

    regions = new_regions()
    regions.watched(drop)(log := [])
    assert log == [False, True, True] and stops


def test_watches_are_collected_with_their_owner(stops):
    regions = new_regions()
    watched = regions.watched(add_up)
    assert watched(5) == 10 and stops
    owner, code = weakref.ref(regions), weakref.ref(watched.__code__)
    del regions, watched
    gc.collect()
    assert owner() is None and code() is None


def test_deep_recursion_through_hot_loops_needs_few_more_frames(stops):
    scope = {}
    source = "def dive(n):\n for _ in range(2): pass\n return n and 1 + dive(n - 1)"
    regions = Regions(Options(), Dispatcher.jit_region)
    exec(regions.instrument(compile(source, "<dive>", "exec")), scope)
    depth = sys.getrecursionlimit() - len(traceback.extract_stack()) - 120
    assert scope["dive"](depth) == depth and stops


def test_a_module_goes_on_in_its_own_namespace(stops):
    source = """
class Box:
    size = 2
total = 0
for k in range(5):
    total += k * Box.size
def later(): return total
names = sorted(x for x in locals() if not x.startswith("__"))
"""
    code, regions = compile(source, "<script>", "exec"), Regions(Options(), Dispatcher.jit_region)
    exec(regions.instrument(code), scope := {})
    assert (scope["later"](), scope["names"]) == (20, ["Box", "k", "later", "total"]) and stops
    assert original(scope["later"].__code__) is not scope["later"].__code__
    stops.clear()
    exec(regions.instrument(code), {"Box": types.SimpleNamespace(size=2)}, own := {})
    assert own["total"] == 20 and not stops
