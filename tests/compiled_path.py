"""A pytest plugin that fails a test unless a jitted call ran to its end in compiled code.

A jitted function gives the right answer when it falls back to Python, so a comparison with plain
Python proves nothing until compiled code is known to have run. A test that expects something
else says so with one of `MARKERS` and a reason, and then fails if the marker is untrue.

Compiled code here means a trace's driver, which may have no kernel. A test that needs machine code
to have run asserts `compiled_calls` itself.

The plugin judges the calls of a whole test together, from `tracejit.stats()`. A harness calls
`check` or `watch` to judge each of its functions alone, so that one cannot cover for another.

A marker's keywords limit it to some values of a test's parameters:

    @pytest.mark.falls_back("the function is still cold", hot=[5])
    @pytest.mark.parametrize("hot", [0, 5])
"""

import dataclasses

import pytest

import tracejit

MARKERS = {
    "exits": "compiled code runs and exits to CPython, perhaps in every call",
    "falls_back": "jitted functions are called, and no compiled code runs",
    "no_jit_here": "for unit tests and child processes, usually on a whole module; "
    "a test that does call a jitted function in this process is still checked",
    "any_path": "nothing is checked, as the path is beside the point",
}

#: For each path, how to say it and how statistics show it. Eager mode has no hits or misses.
_PATHS = {
    "compiled": (
        "run to its end in compiled code",
        lambda s: s.trace_runs + s.region_runs > s.exits,
    ),
    "exits": ("exit from compiled code", lambda s: s.trace_runs and s.exits),
    "falls_back": ("fall back to Python", lambda s: s.hits + s.misses and not s.trace_runs),
}

#: The running test, and what it has given to `check` and to `watch`.
_test = None
_checked, _watched = [], []


def _markers():
    """The names of the running test's markers, the closest first."""
    return [
        marker.name
        for marker in _test.iter_markers()
        if marker.name in MARKERS
        and all(_test.callspec.params[name] in values for name, values in marker.kwargs.items())
    ]


def check(stats):
    """Assert that some calls, perhaps of another process, took the path that the test expects."""
    __tracebackhide__ = True
    _checked.append(stats)
    markers = _markers()
    words, holds = _PATHS[next((name for name in markers if name in _PATHS), "compiled")]
    if not holds(stats) and "any_path" not in markers:
        reasons = [reason for row in stats.rows if row.calls for reason in row.reasons]
        raise AssertionError(
            f"A jitted call should {words}, but of {stats.calls} calls, {stats.trace_runs} "
            f"began in compiled code and {stats.exits} exited. {' '.join(reasons[-3:])}\n"
            "If that is the point of the test, give it a marker from tests/compiled_path.py."
        )


def watch(jitted):
    """Check a jitted function's statistics when the test ends. Returns the function."""
    _watched.append(jitted)
    return jitted


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}(reason): {meaning}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    global _test
    __tracebackhide__ = True
    _test = item
    _checked.clear()
    _watched.clear()
    tracejit.stats(reset=True)
    result = yield
    for marker in item.iter_markers():
        if marker.name in MARKERS and not any(marker.args):
            raise AssertionError(f"The marker {marker.name} needs a reason.")
    for jitted in _watched:
        if (stats := jitted.stats()).calls:  # An inlined function has no calls of its own.
            check(stats)
    own = tracejit.stats()  # Its exits include those of regions, so their runs count too.
    stats = sum(_checked, dataclasses.replace(own, trace_runs=own.trace_runs + own.region_runs))
    if stats.calls or set(_markers()) != {"no_jit_here"}:
        check(stats)
    return result
