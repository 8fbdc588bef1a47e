"""A callee that looks at its callers finds the user's frames, lines and locals."""

# ruff: noqa: F841

import contextlib
import functools
import inspect
import logging
import os
import sys
import traceback
import warnings

import numpy as np
import pytest
from frontend.differential import observes, same, vector
from scripts import python, write_script

import tracejit

LIMIT = 2


def _stack():
    """The function and line of each caller, up to the one that the test makes."""
    frames = inspect.stack(0)[1:]
    names = [frame.function for frame in frames]
    return [
        (os.path.basename(x.filename), x.function, x.lineno)
        for x in frames[: 1 + names.index("_outcomes")]
    ]


def _locals(depth=1):
    return dict(sorted(sys._getframe(depth).f_locals.items()))


def _inner(x):
    return _stack(), x * 2


def _outer(x):
    return _inner(x + 1)


def _inlined(x):
    return _outer(x)


def _resumed(x):
    x[0] = 1
    try:
        return x[int(x[3])]
    except IndexError:
        return _outer(x)


def _resumed_in_a_helper(x):
    return _resumed(x), _stack()


class Recorded:
    def __init__(self, x):
        self.found = _resumed(x)


def _resumed_in_a_constructor(x):
    return Recorded(x).found


def _starred(x):
    return _inner(*(x for _ in sorted({1}))), _stack(*set())


def _fallen_back(x):
    return len(locals()), _outer(x)


@pytest.mark.exits(
    "CPython resumes the frames",
    function=[_resumed, _resumed_in_a_helper, _resumed_in_a_constructor],
)
@pytest.mark.parametrize(
    "function",
    [
        _inlined,
        _resumed,
        _resumed_in_a_helper,
        _resumed_in_a_constructor,
        _starred,
        functools.partial(_outer),
    ],
)
def test_the_stack_of_a_compiled_call(function):
    same(function)


@pytest.mark.falls_back("the calls are cold, untraceable or in eager mode")
def test_the_stack_of_a_call_that_python_runs():
    same(_inlined, compiled=False, hot=9)
    same(_fallen_back, compiled=False)
    with tracejit.eager():
        same(_inlined, compiled=False)


def test_the_stack_when_traces_take_turns():
    arguments = iter([vector(), vector().astype(int)] * 10)
    assert same(_inlined, lambda: (next(arguments),), calls=10).hits


@observes()
def test_every_local(x):
    unused = x * 2
    items = [1, x.sum()]
    for k in range(len(x)):
        last = x[k] + 1
    if x[0] > 5:
        unbound = 1
    return _locals(), (lambda: items)()


def _with_locals(x):
    scale = 3
    return _locals(1), _locals(2), x * scale


@observes()
def test_the_locals_of_each_inlined_frame(x):
    offset = x[0]
    return _with_locals(x + 1)


def _note():
    sys._getframe(1).f_locals["notes"].append("seen")


@observes()
def test_a_local_is_the_object_itself(x):
    notes = []
    _note()
    return notes, x * 2


@contextlib.contextmanager
def _peeking(found):
    found.append(sys._getframe(2).f_locals["total"])
    yield


@observes()
def test_from_a_context_manager(x):
    total, found = x.sum(), []
    with _peeking(found):
        return found, total


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@observes()
def test_numpy_looks_up_a_name(x):
    top, bottom = x[None] * 2, x[None] + 1
    return np.asarray(np.bmat("top; bottom"))


def _by_name(pd, x):
    limit = x.mean()
    for _ in range(len(x)):
        x = x + 0.1
    table = pd.DataFrame({"a": x})
    return table.query("a > @limit and a > @LIMIT").a.tolist()


def _by_a_string_that_is_made(pd, x):
    y = x * 2
    return pd.eval(f"y + {x[0]}")


def _after_a_handover(pd, x):
    y = x * 2
    match x.tolist():
        case [_, *_]:
            return pd.eval("x + y")


@pytest.mark.exits("CPython runs the `match`", function=[_after_a_handover])
@pytest.mark.parametrize("function", [_by_name, _by_a_string_that_is_made, _after_a_handover])
def test_pandas_finds_a_local(function):
    pd = pytest.importorskip("pandas")
    same(function, lambda: (pd, vector()))


@pytest.mark.no_jit_here("`explain` runs nothing")
def test_a_loop_that_logs_keeps_no_dead_array():
    log = logging.getLogger("quiet")

    def f(x):
        for step in range(len(x)):
            doubled = x * 2
            x = doubled + 1
            log.info("doubled in step %d", step)
        return x

    (kernel,) = tracejit.jit(f).explain(np.ones(5000)).kernels
    assert "doubled" not in kernel.loops


def _deprecated(x, level):
    warnings.warn("old", DeprecationWarning, stacklevel=level)
    return x * 2


def _calls_deprecated(x, level):
    return _deprecated(x, level) + 1


def _warns_when_drawn():
    warnings.warn("drawn", stacklevel=2)
    yield 1


def _in_a_generator(x, _):
    for k in _warns_when_drawn():
        x = x + k
    return x


def _scalars_in_the_driver(x, _):
    big = np.float64(1e308)
    for k in range(len(x)):
        print(end="")
        big = big * x[k]
    return big


def _discarding_store(x, _):
    x[0] = np.complex128(x[1] * 1j)
    x[:] = x * 1j
    return x


def _composites(x, _):
    return np.mean(x[:0]), np.nanmax(x * np.nan), np.var(x[:1], ddof=1), np.median(x[:0])


def _constants(x, _):
    return x + np.float64(1) / 0, np.int8(100) + np.int8(100), np.log(0)


def _library_calls(x, _):
    rows = np.full((64, 4096), np.inf) * x[0]
    return np.fft.rfft(rows).shape, np.float32(x * 1j).shape


def _warnings_of(function, level):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(vector(), level)
    return {(os.path.basename(x.filename), x.lineno, x.category) for x in caught}


@pytest.mark.falls_back("NumPy has to warn of the empty slices", function=[_composites])
@pytest.mark.falls_back("the function is still cold", hot=[5])
@pytest.mark.parametrize("hot", [0, 5])
@pytest.mark.parametrize(
    ("function", "level"),
    [
        *((_calls_deprecated, level) for level in (1, 2, 3, 4)),
        *((x, 0) for x in (_in_a_generator, _scalars_in_the_driver, _discarding_store)),
        *((x, 0) for x in (_composites, _constants, _library_calls)),
    ],
)
def test_a_warning_names_the_same_line(function, level, hot):
    jitted = tracejit.jit(function, hot=hot)
    expected, *found = (_warnings_of(f, level) for f in (function, jitted, jitted))
    assert expected
    assert found == [expected] * 2


def test_a_filter_by_module_matches_a_warning_from_the_driver():
    jitted = tracejit.jit(_scalars_in_the_driver, hot=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", module=__name__)
        jitted(vector(), 0)
    assert (caught, jitted.stats().trace_runs) == ([], 1)


def _logs(x):
    logging.getLogger("frames").warning("here", stacklevel=3)
    return x * 2


def test_the_stacklevel_of_logging(caplog):
    def f(x):
        return _logs(x) + 1

    for function in f, tracejit.jit(f, hot=0):
        function(vector())
    first, second = ((x.pathname, x.funcName, x.lineno) for x in caplog.records)
    assert first == second


@pytest.mark.falls_back("the tracer meets the exception", is_from_data=[False])
@pytest.mark.exits("CPython raises the exception", hot=[0], is_from_data=[True])
@pytest.mark.parametrize("is_from_data", [False, True])
@pytest.mark.falls_back("the function is still cold", hot=[5])
@pytest.mark.parametrize("hot", [0, 5])
def test_a_traceback_has_only_the_users_frames(hot, is_from_data):
    def fail(x):
        yield 1 / (int(x[0]) - 2 if is_from_data else 0)

    def helper(x):
        return x + sum(sorted(fail(x)))

    def f(x):
        return helper(x * 2)

    found = []
    for function in f, tracejit.jit(f, hot=hot):
        with pytest.raises(ZeroDivisionError) as raised:
            function(vector())
        found.append([(x.name, x.lineno) for x in traceback.extract_tb(raised.tb)])
    assert found[0] == found[1]


@pytest.mark.no_jit_here("it runs in child processes")
def test_a_stored_trace_shows_the_same(tmp_path):
    source = """
        import sys
        def peek():
            frame = sys._getframe(2)
            return frame.f_lineno, frame.f_locals["limit"], frame.f_back.f_code.co_name
        def helper(x):
            return x * 2, peek()
        @tracejit.jit(hot=0)
        def f(x, pair):
            limit = float(x.sum())
            return helper(x)[1], pair
        for _ in range(2):
            pair = ("".join(["a", "b"]), 1.5)
            seen, back = f(np.ones(3), pair)
            print(seen, back is pair)
        print(f.stats().trace_runs, f.stats().traces)
    """
    script, cache = write_script(tmp_path, source), str(tmp_path / "cache")
    first, second = (python(script, TRACEJIT_CACHE_DIR=cache).stdout for _ in range(2))
    assert first == "(12, 3.0, '<module>') True\n" * 2 + "2 2\n"
    assert second == "(12, 3.0, '<module>') True\n" * 2 + "2 1\n"
