"""A second copy of a program takes its traces from disk, and only where they still hold."""

import gc
import random
import textwrap
import types
import weakref

import numpy as np
import pytest
from scripts import python, write_script

import tracejit
from tracejit.runtime import tracing

PROGRAM = """
import dataclasses, enum, functools, logging
import numpy as np
from numpy import sin as wave

class Mode(enum.Enum):
    FAST, SLOW = 1, 2

@dataclasses.dataclass
class Pair:
    left: object
    right: object

    def gap(self):
        return self.left - self.right

class Settings:
    scale = 2.0

OFFSET, MODE, settings, log = 1.0, Mode.FAST, Settings(), []

def helper(x, power=2):
    return x**power + OFFSET

def f(x, index):
    x += wave(x) * settings.scale
    log.append(len(x))
    total = 0.0
    for i in index:
        total += functools.partial(helper, power=3)(x[i])
        x[i] = total
    logging.getLogger("stored").debug("%s", total)
    return Pair(np.cos(np.sort(x)), total if MODE is Mode.FAST else 0.0).gap()
"""


@pytest.fixture
def traced(tmp_path, monkeypatch):
    """The functions that have really been traced."""
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path / "cache"))
    calls, trace_call = [], tracing.trace_call
    monkeypatch.setattr(tracing, "trace_call", lambda f, *a: calls.append(f) or trace_call(f, *a))
    return calls


def load(source):
    namespace = {"__name__": "program"}
    exec(compile(textwrap.dedent(source), "program.py", "exec"), namespace)
    return namespace


def run(source, index=(0, 3, 1), calls=3, size=40, **options):
    """Compare a fresh copy with the plain function."""
    plain, jitted = load(source), load(source)
    f = tracejit.jit(jitted["f"], **{"hot": 0} | options)
    for _ in range(calls):
        want, got = np.linspace(0, 1, size), np.linspace(0, 1, size)
        outcomes = []
        for function, x in ((plain["f"], want), (f, got)):
            try:
                outcomes.append(function(x, np.array(index)))
            except IndexError as error:
                outcomes.append(len(str(error)))
        np.testing.assert_allclose(outcomes[1], outcomes[0], rtol=1e-13)
        np.testing.assert_allclose(got, want, rtol=1e-13)
        assert jitted.get("log") == plain.get("log")
    assert f.stats().trace_runs
    return f.stats()


def test_a_second_copy_is_not_traced_and_exits_as_the_first_would(traced):
    run(PROGRAM)
    traced.clear()
    assert run(PROGRAM).traces == 1
    assert run(PROGRAM, index=(0, 3, 99)).exits == 3
    assert not traced


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x**power + OFFSET", "x**power - OFFSET"),
        ("power=3", "power=4"),
        ("sin as wave", "tan as wave"),
        ("OFFSET, MODE, settings, log = 1.0", "OFFSET, MODE, settings, log = 5.0"),
        ("= 1.0, Mode.FAST", "= 1.0, Mode.SLOW"),
        ("self.left - self.right", "self.left + self.right"),
        ("scale = 2.0", "scale = property(lambda self: 3.0)"),
        ("import numpy as np", "import numpy as np; len = lambda x: 7"),
    ],
)
def test_a_change_anywhere_in_reach_is_seen(traced, old, new):
    assert old in PROGRAM
    run(PROGRAM)
    run(PROGRAM.replace(old, new))
    run(PROGRAM)


@pytest.mark.parametrize(
    ("setting", "use", "values"),
    [
        ("class A(typing.NamedTuple):\n  g: float = {}", "A().g", (9.8, 1.6)),
        ("class A(enum.IntEnum):\n  B = {}", "(A.B + 1)", (100, 120)),
        (
            "A = types.new_class('A');{};a = A()",
            "(2 if a else 3)",
            (0, "A.__len__ = lambda s: 0"),
        ),
        ("A = np.{}", "isinstance(A[1], int)", ("s_", "index_exp")),
    ],
)
def test_a_change_to_what_is_taken_for_a_constant_is_seen(traced, setting, use, values):
    for value in values:
        header = f"import enum, types, typing\nimport numpy as np\n{setting.format(value)}"
        run(f"{header}\ndef f(x, index): return x * {use}")


def test_what_the_call_never_uses_is_neither_run_nor_kept(traced, caplog):
    class Noticing(type):
        __hash__ = type.__hash__

        def __eq__(cls, other):
            raise AssertionError

    def local_instance(metaclass):
        array = np.ones(3)
        return metaclass("Local", (), {"get": lambda _: array})(), weakref.ref(array)

    for metaclass in (type, Noticing):
        settings, jitted = types.SimpleNamespace(scale=2.0), tracejit.jit(scaled, hot=0)
        settings.unused, array = local_instance(metaclass)
        np.testing.assert_array_equal(jitted(np.ones(3), settings), np.full(3, 2.0))
        del settings.unused
        gc.collect()
        assert (array(), jitted.stats().trace_runs, caplog.records) == (None, 1, [])


def scaled(x, settings):
    return x * settings.scale


@pytest.mark.parametrize("call", ["np.cos(x)", "getattr(np, 'co' + index.dtype.name[:0] + 's')(x)"])
def test_a_patched_library_function_is_seen(traced, monkeypatch, call):
    source = f"import numpy as np\ndef f(x, index): return {call} + 1"
    run(source)
    monkeypatch.setattr(np, "cos", np.tan)
    run(source)


def test_moved_lines_are_traced_again_but_not_compiled(traced):
    source = "def f(x, index): return x * 3.25 - 1"
    assert run(source, hot=None).trace_runs == 2
    traced.clear()
    stats = run("# A comment.\n" + source, hot=None)
    assert (len(traced), stats.trace_runs) == (1, 3)


def test_a_trace_made_for_small_arrays_is_not_used_for_large_ones(traced):
    source = "def f(x, index): return x * 2"
    run(source, size=20), run(source, size=30), run(source, size=20_000)
    assert len(traced) == 2


def test_trace_print_prints_in_every_copy(traced, capsys):
    source = "import tracejit\ndef f(x):\n  tracejit.trace_print('seen')\n  return x * 2"
    for _ in range(2):
        tracejit.jit(load(source)["f"], hot=0)(np.ones(3))
    assert capsys.readouterr().out == "seen\nseen\n"


@pytest.mark.no_jit_here("it runs in child processes")
def test_another_process_runs_stored_traces_on_overlapping_and_lost_kernels(tmp_path):
    source = """
        import sys
        from tracejit.cache import store
        from tracejit.runtime import tracing
        def f(a, b, m):
            a[1:] += b[:-1] * np.linalg.det(m)
            return np.cbrt(a)
        if sys.argv[1] != "first":
            tracing.trace_call = None
        if sys.argv[1] == "lost":
            read = store.read
            store.read = lambda key: read(key) if key.startswith("trace") else None
        jitted = tracejit.jit(f, hot=0, strict=True)
        for overlap in (False, sys.argv[1] != "first"):
            results = []
            for function in (f, jitted):
                a = np.arange(50.0)
                results.append(function(a, a if overlap else a + 1, np.eye(5) * 2))
            np.testing.assert_allclose(*results, rtol=1e-15)
        print(jitted.stats().trace_runs, jitted.stats().disk_hits)
    """
    script, cache = write_script(tmp_path, source), str(tmp_path / "cache")
    outputs = [python(script, x, TRACEJIT_CACHE_DIR=cache).stdout for x in ("first", "", "lost")]
    assert outputs == ["2 0\n", "2 1\n", "2 0\n"]


def test_a_stored_trace_draws_from_the_live_global_generators(traced):
    source = """
        import random
        import numpy as np

        def f(x, index):
            for i in index:
                x[i] += np.random.randn() * random.randint(1, 6)
        """
    results = []
    for wrap in (lambda f: f, tracejit.jit(hot=0), tracejit.jit(hot=0)):
        function = wrap(load(source)["f"])
        np.random.seed(1)
        random.seed(1)
        function(x := np.zeros(3), np.arange(60) % 3)
        results.append([*x, np.random.rand(), random.random()])
    assert results[0] == results[1] == results[2]
    assert (len(traced), function.stats().trace_runs) == (1, 1)
