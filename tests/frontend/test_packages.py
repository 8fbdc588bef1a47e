"""Code is inlined by where it lives and what it holds, and never by its module's name."""

import functools
import importlib
import json
import sys

import numpy as np
import pytest
from frontend.differential import X, agree

import tracejit
from tracejit import origins
from tracejit.runtime import tracing

SMALL = "import numpy as np\ndef lerp(a, b): return a + np.sqrt(b) * 0.5\n"
LARGE = (
    "def check(x):\n"
    + "    assert x.ndim < 9\n" * 200
    + "def score(x):\n    check(x)\n    return x * 2\n"
)
VECTOR = """
class Vector:
    def __init__(self, x): self.x = x
    def __add__(self, other): return Vector(self.x + other.x)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a module into a folder that is on the path, and imports it."""
    names = []

    def install(folder, name, source):
        (place := tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (place / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(place)
        monkeypatch.delitem(sys.modules, name, raising=False)
        names.append(name)
        return importlib.import_module(name)

    yield install
    for name in set(names):
        del sys.modules[name]


def breaks(function, *args):
    return agree(function, args or (X,), strict=False).breaks


def test_a_module_of_the_users_may_have_a_standard_name(install):
    wave = install("project", "wave", LARGE + VECTOR)
    assert not breaks(lambda x: (wave.Vector(x) + wave.Vector(wave.score(x))).x)


@pytest.mark.parametrize("folder", ["site-packages", "dist-packages"])
def test_another_package_is_inlined_only_where_it_is_small_and_numeric(install, folder):
    logs = "import logging\ndef loud(x):\n    if x.ndim > 9: logging.info('')\n    return x\n"
    other = install(folder, "other", SMALL + LARGE + VECTOR + logs)
    assert not breaks(lambda x: other.lerp(x, x) + 1)
    assert not breaks(lambda x: (other.Vector(x) + other.Vector(x)).x)
    for function in (other.score, other.loud):
        stats = agree(lambda x, f=function: f(x + 1) + 1, (X,), strict=False)
        assert f"other.{function.__name__} cannot be traced" in stats.rows[0].reasons[0]


def test_a_small_method_of_a_large_class_is_not_inlined(install):
    source = (
        "class Table:\n    def __mul__(self, k): return self.apply(k)\n    def apply(self, k):\n"
    )
    other = install(
        "site-packages", "other", source + "        k = k + 0\n" * 200 + "        return k"
    )
    table = other.Table()
    stats = agree(lambda x: table * (x + 1), (X,), strict=False)
    assert stats.breaks == stats.traces and "test_packages.py" in stats.rows[0].reasons[0]


def test_an_installed_package_is_the_users_when_its_function_is_jitted(install):
    wrapper = "import functools\ndef wrap(f): return functools.wraps(f)(lambda x: f(x))"
    other, mine = (
        install("site-packages", "other", wrapper),
        install("site-packages", "mine", LARGE),
    )
    inner = tracejit.jit(mine.score)
    for function in (mine.score, functools.partial(mine.score), other.wrap(mine.score)):
        assert not breaks(function)
    assert not breaks(lambda x: inner(x) + 1)


def test_strict_and_gradients_still_look_into_a_package_of_plain_python(install):
    other = install("site-packages", "other", LARGE)
    agree(lambda x: other.score(x) + 1, (X,), strict=True)
    np.testing.assert_array_equal(tracejit.grad(lambda x: other.score(x).sum())(X), 2 + 0 * X)


def test_a_stored_trace_follows_an_upgrade_of_the_package(install, monkeypatch):
    traced, trace_call = [], tracing.trace_call
    monkeypatch.setattr(tracing, "trace_call", lambda *args: traced.append(1) or trace_call(*args))
    for source, traces in ((SMALL, 1), (SMALL, 1), (SMALL.replace("0.5", "0.25"), 2)):
        other = install("site-packages", "other", source)
        function = tracejit.jit(lambda x, lerp=other.lerp: lerp(x, x), hot=0)
        np.testing.assert_array_equal(function(X), other.lerp(X, X))
        assert len(traced) == traces


@pytest.mark.no_jit_here("it asks about paths")
def test_whose_a_file_is(tmp_path):
    (record := tmp_path / "target" / "other-1.0.dist-info").mkdir(parents=True)
    (record / "RECORD").write_text("other/__init__.py,,\n")
    (tmp_path / "target" / "other").mkdir()
    (installed := tmp_path / "target" / "other" / "__init__.py").touch()
    for file in (str(tmp_path / "target" / "select.py"), __file__, "<stdin>"):
        assert origins.is_users(file)
    for file in (np.__file__, json.__file__, tracejit.__file__, "<frozen os>"):
        assert not origins.is_users(file, {origins.package_of(file)})
    for file in (pytest.__file__, str(installed)):
        assert not origins.is_users(file)
        assert origins.is_users(file, {origins.package_of(file)})
