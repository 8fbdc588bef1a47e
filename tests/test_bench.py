"""The benchmark harness catches wrong results, outlives bad engines and sums up fairly."""

import json
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

from bench import memory, pypy, report
from bench.__main__ import main
from bench.outcome import first_difference, outcome_of
from bench.programs import Program, applications, select
from bench.records import Measurement, Row, Settings
from bench.runner import run_engine
from bench.summary import summarise

pytestmark = pytest.mark.no_jit_here(
    "tests of the benchmark runner, whose engines run in child processes"
)

FAKE_ENGINES = """
    import itertools, os, threading

    def faithful(run):
        return run

    def slightly_off(run):
        return lambda *args: run(*args) * (1 + 1e-6)

    def wrong_later(run):
        calls = itertools.count()
        return lambda *args: run(*args) + (next(calls) > 2)

    def scribbles(run):
        def call(x, y):
            result = run(x, y)
            x[0] = -1.0
            return result
        return call

    def refuses(run):
        raise NotImplementedError("not supported")

    def crashes(run):
        return lambda *args: os._exit(7)

    def hangs(run):
        return lambda *args: threading.Event().wait()
"""


@pytest.fixture
def fake_engines(tmp_path, monkeypatch):
    (tmp_path / "fake.py").write_text(textwrap.dedent(FAKE_ENGINES))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def run_tiny(engine, **settings):
    [program] = select(["tiny"], "workloads")
    return run_engine(program, engine, Settings(repeats=1, **settings))


def difference(wanted, got, exact_types=True):
    return first_difference(outcome_of(wanted, ()), outcome_of(got, ()), exact_types=exact_types)


def row(name, family, **speedups):
    engines = {
        engine: Measurement(engine, seconds=1.0, numpy_seconds=speedup, compiled=True)
        if speedup
        else Measurement(engine, "failed")
        for engine, speedup in speedups.items()
    }
    return Row(Program(Path(f"{name}.py"), family, "workloads"), engines)


@pytest.mark.usefixtures("fake_engines")
@pytest.mark.parametrize(
    ("engine", "status", "detail"),
    [
        ("slightly_off", "wrong", "result is off by"),
        ("wrong_later", "wrong", "after repeated calls"),
        ("scribbles", "wrong", "arguments[0] is off by"),
        ("refuses", "failed", "NotImplementedError: not supported"),
        ("crashes", "crashed", "exit code 7"),
    ],
)
def test_bad_engine_gets_no_speedup(engine, status, detail):
    found = run_tiny(f"fake:{engine}")
    assert (found.status, found.speedup) == (status, None)
    assert detail in found.detail


@pytest.mark.usefixtures("fake_engines")
def test_hang_is_survived():
    assert run_tiny("fake:hangs", timeout=1).status == "timeout"
    assert run_tiny("fake:faithful").status == "ok"


@pytest.mark.usefixtures("fake_engines")
def test_command_reports_every_engine(tmp_path, capsys):
    saved = tmp_path / "figures.json"
    engines = "fake:crashes,fake:faithful"
    assert main(["tiny", "--engines", engines, "--markdown", "--json", str(saved)]) == 0

    printed = capsys.readouterr().out
    assert "| tiny_call |" in printed
    assert "- BLAS: " in printed
    [program] = json.loads(saved.read_text())["programs"]
    assert program["engines"]["fake:crashes"]["status"] == "crashed"
    assert program["best_peer_speedup"] == program["engines"]["fake:faithful"]["speedup"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nonesuch"], "no program or family is called nonesuch"),
        (["tiny", "--suite", "classics"], "the classics suite has no program in tiny"),
        (["--engines", "cython"], "not one of the installed engines"),
        (["--scale", "0"], "not a positive number"),
        (["--repeats", "1.5"], "not a positive integer"),
    ],
)
def test_bad_option_is_named(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_startup_columns_of_an_application(tmp_path, capsys):
    saved = tmp_path / "figures.json"
    assert main(["discounted_returns", "--startup", "--scale", "0.5", "--json", str(saved)]) == 0
    assert "applications: start-up by family" in capsys.readouterr().out
    [program] = json.loads(saved.read_text())["programs"]
    found = program["engines"]["tracejit"]
    assert found["status"] == "ok" and found["first_work"]["traces"] > 0
    assert found["warm_work"]["kernels"] == 0


def test_an_application_names_the_package_that_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    missing = {program.name: program.missing for program in applications()}
    assert (missing["frame_columns"], missing["pair_counts"]) == ("pandas", None)


def test_families_stay_within_the_suite_and_names_do_not():
    chosen = select(["stencil", "page_rank"], "workloads")
    assert {(each.suite, each.family) for each in chosen} == {
        ("workloads", "stencil"),
        ("classics", "indexing"),
    }


@pytest.mark.parametrize(
    ("wanted", "got"),
    [
        (np.array([10**15]), np.array([10**15 + 1])),
        (np.ones(2), np.array([1, 1 + 1e-8])),
        (np.ones(2), np.array([1, np.nan])),
        (np.array([np.inf, 1]), np.array([np.inf, 2])),
        (np.array([np.inf]), np.array([-np.inf])),
        (np.ones(2, np.float32), np.float32([1, 1.001])),
        (np.ones(2), np.ones(3)),
        ((1, 2), (1,)),
        ({"order": ["a", "b"]}, {"order": ["b", "a"]}),
        (types.SimpleNamespace(weight=1.0), types.SimpleNamespace(weight=2.0)),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), np.ma.array([1.0, 2.0], mask=[0, 0])),
        (np.ones(2, "f8,i4"), np.zeros(2, "f8,i4")),
        (np.random.default_rng(0), np.random.default_rng(1)),
    ],
)
def test_wrong_value_is_caught(wanted, got):
    assert difference(wanted, wanted) is None
    assert difference(wanted, got, exact_types=False)


def test_a_peer_s_array_with_slots_is_compared_by_its_elements():
    class Foreign:
        __slots__ = ("__weakref__",)

        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

    assert difference(np.ones(2), Foreign(), exact_types=False) is None
    assert difference(np.zeros(2), Foreign(), exact_types=False)


def test_rounding_is_allowed_relative_to_the_largest_element():
    assert difference(np.array([1e3, 0.0]), np.array([1e3, 1e-7])) is None
    assert difference(np.float32([1, 0]), np.float32([1, 1e-5])) is None


@pytest.mark.parametrize(
    ("wanted", "got"),
    [(np.ones(2), np.ones(2, np.float32)), (np.ones(2), np.ones((2, 1))), (np.float64(1), 1.0)],
)
def test_only_tracejit_is_held_to_exact_types(wanted, got):
    assert difference(wanted, got, exact_types=True)
    assert difference(wanted, got, exact_types=False) is None


def test_summary_takes_the_best_peer_per_program_and_leaves_out_tiny():
    rows = [
        row("a", "loop", tracejit=2, numba=9, jax=3),
        row("b", "stencil", tracejit=8, numba=None, jax=None),
        row("c", "tiny", tracejit=100, numba=100, jax=100),
    ]
    overall = summarise(rows)["overall"]
    assert overall.programs == 2
    assert overall.engines["tracejit"].speedup == pytest.approx(4)
    assert overall.best_peer_speedup == pytest.approx(3)
    assert overall.engines["numba"].succeeded == 1


def test_program_that_ran_eagerly_is_flagged():
    rows = [row("fine", "mixed", tracejit=2), row("eager", "mixed", tracejit=1)]
    rows[1].engines["tracejit"].compiled = False
    assert list(report.tracejit_problems(rows)) == ["eager: did not run compiled"]
    assert report.NOT_COMPILED in report.text_report(rows, {}, Settings(), markdown=False)


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_peak_memory_sees_a_temporary_and_forgets_earlier_calls():
    large = memory.peak_bytes(lambda: np.ones(64 * 2**20, np.uint8).sum(), ())
    if large is None:
        pytest.skip("this kernel cannot reset the peak resident size")
    assert large == pytest.approx(64 * 2**20, rel=0.2)
    assert memory.peak_bytes(lambda: None, ()) < large / 4


def test_the_everyday_programs_are_a_suite_of_their_own():
    assert {each.suite for each in select(["integers"], "everyday")} == {"everyday"}
    assert {each.suite for each in select(["integers"], "workloads")} == {"applications"}


@pytest.mark.skipif(not pypy.EXECUTABLE, reason="it needs pypy3")
@pytest.mark.parametrize(
    ("result", "status"), [("[n]", "ok"), ("sys.implementation.name", "wrong"), ("1 / 0", "failed")]
)
def test_pypy_is_timed_and_checked(tmp_path, result, status):
    path = tmp_path / "sample.py"
    path.write_text(f"import sys\ninputs = lambda scale: (3,)\nrun = lambda n: {result}\n")
    found = run_engine(Program(path, "integers", "everyday"), "pypy", Settings(repeats=1))
    assert (found.status, found.speedup is not None) == (status, status == "ok")
