"""Tracing cannot blow up, retrace for ever, or keep the user's objects alive."""

import collections
import gc
import logging
import weakref

import numpy as np
import pytest
from frontend.differential import X, agree

import tracejit
from tracejit.frontend import bytecode


def defined(source):
    namespace = {"np": np, "__name__": "program"}
    exec(compile(source, "program.py", "exec"), namespace)
    return namespace["f"]


def reasons(stats):
    return " ".join(str(reason) for row in stats.rows for reason in row.reasons)


@pytest.mark.falls_back("it is beyond a limit of the compiler")
def test_a_long_function():
    lines = "".join(f"    x = x * 0.5 + {k}.5\n    x[0] = x[1]\n" for k in range(2500))
    stats = agree(defined(f"def f(x):\n{lines}    return x"), (X,), strict=False)
    assert "limit" in reasons(stats)


def test_many_arguments():
    names = [f"a{k}" for k in range(1000)]
    function = defined(f"def f({', '.join(names)}):\n    return sum(({', '.join(names)}))")
    agree(function, (X, *map(float, range(999))), strict=False)


@pytest.mark.falls_back("it is beyond a limit of the compiler")
def test_deeply_nested_calls():
    source = "".join(f"def f{k}(x):\n    return f{k + 1}(x) + 1\n" for k in range(300))
    stats = agree(defined(source + "def f300(x):\n    return x\nf = f0"), (X,), strict=False)
    assert "64 frames" in reasons(stats)


def test_deeply_nested_data():
    nested = X
    for _ in range(1000):
        nested = (nested,)
    function = tracejit.jit(lambda data, x: x * len(data), hot=0)
    np.testing.assert_array_equal(function(nested, X), X)
    assert function.stats().trace_runs == 1


def test_deeply_nested_branches():
    arms = "".join(f"    elif x[0] > {400 - k}:\n        y = {k}\n" for k in range(400))
    source = (
        f"def f(x):\n    if x[0] < 0:\n        y = 0\n{arms}    else:\n        y = 1\n    return y"
    )
    agree(defined(source), (X,), strict=False)


def test_deeply_nested_loops():
    loops = "".join(f"{' ' * (k + 1)}for _ in range(n):\n" for k in range(14))
    source = f"def f(x, n):\n{loops}{' ' * 15}x = x * 2; print(x)\n return x"
    assert agree(defined(source), (X, 1)).trace_runs == 3


def test_a_large_helper_is_compiled_once():
    helper = "def helper(x, k):\n" + "    x = np.sqrt(x * 0.5 + k)\n" * 20 + "    return x\n"
    calls = "".join(f"    x = helper(x, {k})\n" for k in range(500))
    before = tracejit.stats()
    stats = agree(defined(f"{helper}def f(x):\n{calls}    return x"), (X,))
    assert stats.trace_runs == stats.calls
    assert tracejit.stats().traces - before.traces == 2
    assert tracejit.stats().trace_runs - before.trace_runs == 3 * 501


def scaled_by(factor):
    return lambda x: x * factor


def with_new_class(k):
    return collections.namedtuple("Options", "scale")(float(k))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x, items: x * sum(v * v for v in items), lambda k: [1.0] * k),
        (lambda x, items: [v + 1 for v in items], lambda k: [X] * k),
        (lambda x, items: x * len(items), lambda k: (1.0,) * k),
        (lambda x, k: x * {k: 2}[k], lambda k: k),
        (lambda x, k: x * len((1,) * k), lambda k: k),
        (lambda x, name: (x * 2, name.upper()), lambda k: f"run {k}"),
        (lambda x, table: [x * v for v in table.values()], lambda k: {f"key {k}": 2}),
        (lambda x, f: f(x), lambda k: scaled_by(k / 2)),
        (lambda x, options: x * options.scale, with_new_class),
    ],
)
def test_a_value_that_keeps_changing_is_generalised(function, argument):
    stats = agree(function, *((X, argument(k)) for k in range(1, 41)), strict=False)
    assert stats.traces <= 14 and not stats.fallbacks


class Model:
    def __init__(self):
        self.weights = np.ones(6)
        self.history = []

    def step(self, x):
        self.history.append(x)
        return self.weights * x


def test_caches_keep_nothing_alive():
    @tracejit.jit(hot=0)
    def run(model, step, table, x, callback):
        for k in range(3):
            model = model if x[k] else Model()
            model.weights = step(table["x"]) + callback(x)
            logging.getLogger("quiet").debug("%s", model)
        return x[len(model.history)]

    def use():
        model, x, y, z = Model(), np.ones(6), np.ones(6), np.ones(6)
        run(model, model.step, {"x": y}, x, scaled_by(z))
        with pytest.raises(IndexError):
            run(model, model.step, {"x": y}, x, scaled_by(z))
        return [weakref.ref(value) for value in (model, x, y, z)]

    references = use()
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
    assert run.stats().trace_runs


@pytest.mark.falls_back("the bytecode is unknown")
def test_an_unknown_python_runs_eagerly(monkeypatch, caplog):
    monkeypatch.setattr(bytecode, "SUPPORTED", False)
    function = tracejit.jit(lambda x: x * 2, hot=0)
    with caplog.at_level(logging.INFO, "tracejit"):
        np.testing.assert_array_equal(function(X), X * 2)
    assert function.stats().fallbacks == 1
    assert "is not supported" in caplog.text


@pytest.mark.falls_back("it is beyond a limit of the compiler")
def test_tuples_that_share_their_items():
    source = "def f(x):\n    t = x, x\n" + "    t = t, t\n" * 1000 + "    return x + len(t)"
    assert "nested containers" in reasons(agree(defined(source), (X,), strict=False))


@pytest.mark.falls_back("it is beyond a limit of the compiler")
def test_a_kernel_of_many_arrays():
    names = [f"a{k}" for k in range(300)]
    function = defined(f"def f({', '.join(names)}):\n    return {' + '.join(names)}")
    assert "256 arrays" in reasons(agree(function, (X,) * 300, strict=False))


@pytest.mark.falls_back("it is beyond a limit of the compiler")
def test_much_native_code():
    lines = "".join(f"    if x[0] == {k}:\n        return x * {k}\n" for k in range(600))
    stats = agree(defined(f"def f(x):\n{lines}    return x"), (X,), strict=False)
    assert "native instructions" in reasons(stats)


def test_a_size_from_arithmetic_that_shares_its_parts():
    """Spelled out as a tree, this formula would have 2**40 leaves."""
    source = "def f(s):\n" + "    s = (s + 2 / s) / 2\n" * 40 + "    return np.ones(int(s) + 2) * s"
    stats = agree(defined(source), (3.0,), (-3.0,), (5.0,), strict=False)
    assert stats.trace_runs == stats.calls


@pytest.mark.falls_back("it is beyond a limit of the compiler")
def test_recursion_that_floats_steer_is_traced_once(traces_only):
    def area(a, b):
        if b - a < 1e-4:
            return (b - a) * a * a
        return area(a, (a + b) / 2) + area((a + b) / 2, b)

    stats = agree(area, (0.0, 1.0), (0.0, 3.0), (1.0, 8.0), strict=False)
    assert (stats.traces, stats.fallbacks) == (1, stats.calls)


def test_a_long_slice_of_a_list_is_not_read_item_by_item():
    def rest(x, keys):
        return x * 2, keys[1:]

    keys, jitted = [0.5] * 5000, tracejit.jit(rest, hot=0)
    assert jitted(X, keys)[1] == keys[1:]
    assert len(str(jitted.trace(X, keys))) < 5000
