"""A module's top-level code, whose variables are its globals, traced and resumed."""

import builtins
import textwrap
import traceback
import types

import numpy as np
import pytest

import tracejit

#: Each script starts with this, which makes it worth compiling.
WORK = "work = (np.arange(50_000) * 3 + 1).sum()\n"


def run(source, wrap):
    """What a script leaves in its globals, and the type and line of its exception."""
    scope = {"np": np, "__name__": "script", "__builtins__": builtins}
    # A function that is made from a module's code runs with its globals as its locals.
    code = compile(WORK + textwrap.dedent(source), "script.py", "exec")
    script = types.FunctionType(code, scope)
    error = None
    try:
        wrap(script)()
    except Exception as caught:
        error = type(caught), traceback.extract_tb(caught.__traceback__)[-1].lineno
    return [(name, repr(x)) for name, x in scope.items() if not name.startswith("__")], error


def check(source):
    assert run(source, tracejit.jit) == run(source, lambda script: script)


@pytest.mark.parametrize(
    "source",
    [
        "total = 0.0\nfor k in range(5):\n    total += k / 2",
        "k = 7\nsquares = [k * k for k in range(4)]\nafter = k",
        "a = np.arange(3.0)\nb = a * 2\ndel a\nc = b + 1",
    ],
)
def test_names_are_globals(source):
    check(source)


@pytest.mark.exits("each raises, or leaves 64 bits")
@pytest.mark.parametrize(
    "source",
    [
        "a = np.arange(3.0)\nfor k in range(5):\n    last = a[k]\nafter = 1",
        "x = 3\nfor k in range(8):\n    x = x * x\ndel k\nafter = 1",
        "k = 7\nbig = [(k + 2) ** 30 for k in np.arange(4).tolist()]\nafter = k",
        "x = 1\ndel x\ndel x",
        "x = 1\ndel len",
        "try:\n    x = np.ones(2)[3]\nexcept IndexError as error:\n    y = 2",
    ],
)
def test_cpython_carries_on_with_the_globals_as_locals(source):
    check(source)


@pytest.mark.any_path("what a callee sees is the same on every path")
def test_a_callee_sees_the_globals_as_its_callers_locals():
    check(
        """
        import sys
        def look():
            return sorted(x for x in sys._getframe(1).f_locals if x[:2] != "__")
        x = 2
        seen = look()
        exec("y = x + 1")
        is_same = locals() is globals()
        del look
        """
    )
