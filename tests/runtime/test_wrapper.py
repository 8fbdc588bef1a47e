"""What `jit` accepts, what it returns, and the ways to switch it off."""

import asyncio
import copy
import functools
import inspect
import threading

import numpy as np
import pytest
from scripts import ROOT, python, write_script

import tracejit
from tracejit.runtime.eager import flag_from_environment

X = np.arange(6.0)


def scale(x: np.ndarray, factor: float = 2.0, *, shift: float = 0.0) -> np.ndarray:
    """Scale, then shift."""
    return x * factor + shift


class Scaler:
    def __call__(self, x):
        return x * 2.0

    def method(self, x):
        return x * 2.0


@pytest.mark.parametrize(
    "target",
    [scale, lambda x: x * 2.0, functools.partial(scale, factor=2.0), Scaler(), Scaler().method],
    ids=["function", "lambda", "partial", "instance", "bound"],
)
def test_callables_compile_and_keep_their_signature(target):
    jitted = tracejit.jit(hot=0, strict=True)(target)
    np.testing.assert_array_equal(jitted(X), X * 2)
    assert jitted.stats().compiled_calls == jitted.stats().kernels == 1
    assert jitted.__wrapped__ is target
    assert inspect.signature(jitted) == inspect.signature(target)
    assert jitted.__doc__ == target.__doc__


def test_methods_of_every_kind_bind():
    jit = tracejit.jit(hot=0, strict=True)

    class Model:
        factor = 2.0
        plain = jit(lambda self, x: x * self.factor)
        borrowed = jit(Scaler.method)
        static_inside = jit(staticmethod(scale))
        class_inside = jit(classmethod(lambda cls, x: x * cls.factor))
        static_outside = staticmethod(jit(scale))
        class_outside = classmethod(jit(lambda cls, x: x * cls.factor))

    for name in vars(Model).keys() - {"factor"}:
        if not name.startswith("__"):
            method = getattr(Model(), name)
            np.testing.assert_array_equal(method(X), X * 2)
            assert method.stats().compiled_calls == 1, name


def test_a_jitted_function_is_inlined_and_can_be_jitted_again():
    inner = tracejit.jit(scale)
    outer = tracejit.jit(lambda x: inner(x) + 1, hot=0, strict=True)
    np.testing.assert_array_equal(outer(X), X * 2 + 1)
    assert (inner.stats().calls, outer.stats().kernels) == (0, 1)
    assert tracejit.jit(inner, hot=0).__wrapped__ is scale


@pytest.mark.falls_back("these callables have no trace")
def test_callables_without_a_trace_run_as_they_are():
    def count(n):
        yield from range(n)

    async def double(x):
        return 2 * x

    assert list(tracejit.jit(count)(3)) == [0, 1, 2]
    assert asyncio.run(tracejit.jit(double)(2)) == 4
    absolute = tracejit.jit(abs)
    assert [absolute(-n) for n in range(3)] == [0, 1, 2]
    assert (absolute.stats().fallbacks, absolute.stats().traces) == (3, 1)
    with pytest.raises(tracejit.TraceError, match="no bytecode"):
        tracejit.jit(abs, strict=True)(1)


@pytest.mark.no_jit_here("the wrapper is refused or inspected, and never called")
@pytest.mark.parametrize("target", [None, 3, "name", X])
def test_a_target_must_be_callable(target):
    with pytest.raises(TypeError, match=f"callable, not {type(target).__name__}"):
        tracejit.jit(target)


@pytest.mark.no_jit_here("the wrapper is refused or inspected, and never called")
@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("hot", -1, ValueError),
        ("hot", 1.5, TypeError),
        ("hot", True, TypeError),
        ("hot", X, TypeError),
        ("threads", 0, ValueError),
        ("strict", "yes", TypeError),
        ("fastmath", None, TypeError),
        ("cache", "/a/folder", TypeError),
        ("parallel", True, TypeError),
    ],
)
def test_bad_options_are_named(name, value, error):
    with pytest.raises(error, match=name):
        tracejit.jit(**{name: value})


@pytest.mark.no_jit_here("the wrapper is refused or inspected, and never called")
def test_a_second_name_for_a_function_has_its_argument_specification():
    assert inspect.getfullargspec(tracejit.jit(copy.deepcopy)).args[:2] == ["x", "memo"]


@pytest.mark.no_jit_here("it runs in child processes")
@pytest.mark.slow
def test_type_checkers_see_the_signature(tmp_path):
    pytest.importorskip("mypy")
    source = """
        @tracejit.jit(hot=0)
        def f(x: int) -> str:
            return ""
        class A:
            @tracejit.jit
            def m(self, x: int) -> str:
                return ""
        a: str = f(1) + A().m(1) + str(f.stats().calls)
        f("wrong")
        A().m("wrong")
    """
    options = "--follow-imports=silent", "--ignore-missing-imports", "--cache-dir", tmp_path
    script = write_script(tmp_path, source)
    found = python("-m", "mypy", *options, script, check=False, MYPYPATH=str(ROOT)).stdout
    assert [line.split(":")[1] for line in found.splitlines() if ": error" in line] == ["11", "12"]


def test_run_eagerly_covers_every_thread_and_eager_only_its_own():
    jitted = tracejit.jit(scale, hot=0)

    def call_in_thread():
        thread = threading.Thread(target=jitted, args=(X,))
        thread.start()
        thread.join()

    tracejit.run_eagerly(True)
    try:
        call_in_thread()
    finally:
        tracejit.run_eagerly(flag_from_environment("TRACEJIT_EAGER"))
    assert (jitted.stats().eager_calls, jitted.stats().traces) == (1, 0)
    with tracejit.eager():
        jitted(X)
        call_in_thread()
    jitted(X)
    assert (jitted.stats().eager_calls, jitted.stats().compiled_calls) == (2, 2)
    with pytest.raises(TypeError, match="True or False"):
        tracejit.run_eagerly("no")


@pytest.mark.no_jit_here("it runs in child processes")
def test_eager_mode_imports_no_compiler(tmp_path):
    source = """
        import sys
        f = tracejit.jit(lambda x: x + 1, hot=0)
        assert f(np.ones(2)).sum() == 4 and "1 eager" in str(f.stats())
        heavy = ("numba", "llvmlite", "bytecode", "tracejit.frontend", "tracejit.passes")
        assert not [name for name in sys.modules if name.startswith(heavy)]
    """
    python(write_script(tmp_path, source), TRACEJIT_EAGER="1")
