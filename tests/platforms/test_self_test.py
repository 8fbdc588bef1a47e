"""On an unproven platform, no compiled code runs until it has passed in a child process."""

import subprocess
import sys

import pytest
from scripts import python, write_script

from tracejit.backend import self_test
from tracejit.platforms import system

pytestmark = pytest.mark.no_jit_here("it runs in child processes")

#: An argument is a statement with which the self-test's own process starts.
PROGRAM = """
import logging, sys
from tracejit.backend import self_test
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(levelname)s %(message)s")
logging.getLogger("tracejit").setLevel("INFO")
if sys.argv[1:]:
    self_test._PROGRAM = self_test._PROGRAM.replace("self_test_cases.main", sys.argv[1] + ".main")

def wave(x):
    return np.sin(x).sum()

x = np.linspace(0, 1, 1000)
jitted = tracejit.jit(wave, hot=0)
assert np.isclose(jitted(x), wave(x)) and np.isclose(jitted(x[::2]), wave(x[::2]))
print("compiled calls:", jitted.stats().compiled_calls, jitted.explain(x))
assert np.allclose(tracejit.grad(wave)(x), np.cos(x))
"""


def with_pow_at(address):
    """Break the platform, by giving compiled code something else in place of C's `pow`."""
    return (
        f"from tracejit.backend import symbols; symbols.define('pow', {address}); "
        "cases = self_test_cases; cases.CASES = {'arithmetic': cases.CASES['arithmetic']}; cases"
    )


def output(*args):
    return " ".join(python(*args, TRACEJIT_SELF_TEST="1").stdout.split())


def test_a_pass_is_remembered_and_shown(tmp_path):
    assert output("-m", "tracejit", "info").endswith("self-test passed")
    log = output(write_script(tmp_path, PROGRAM), with_pow_at(8))
    assert "compiled calls: 2" in log
    assert "Testing compiled code" not in log


@pytest.mark.parametrize(
    ("address", "problem"),
    [
        ("8", "it crashed in arithmetic"),
        pytest.param(
            "symbols.address('atan2')", "in arithmetic, a result is wrong", marks=pytest.mark.slow
        ),
    ],
    ids=["crash", "wrong result"],
)
def test_after_a_failure_calls_run_eagerly_and_say_why(tmp_path, address, problem):
    script = write_script(tmp_path, PROGRAM)
    for is_first in True, False:
        log = output(script, *[with_pow_at(address)] * is_first)
        assert log.count("WARNING Calls run eagerly") == 1
        assert "ERROR" not in log
        assert ("Testing compiled code" in log) is is_first
        before, found, explanation = log.partition("compiled calls: 0")
        assert found
        assert problem in before
        assert problem in explanation
    assert f"calls run eagerly: {problem}" in output("-m", "tracejit", "info")


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("raise ImportError('no NumPy')", "did not start (ImportError: no NumPy)"),
        ("print('self-test: undecided in threads, no memory')", "in threads, no memory"),
    ],
    ids=["import", "memory"],
)
def test_trouble_that_may_pass_is_not_remembered(monkeypatch, program, words):
    monkeypatch.setenv(self_test.VARIABLE, "1")
    monkeypatch.setattr(self_test, "_PROGRAM", program)
    assert words in self_test.describe()
    monkeypatch.setattr(self_test, "_PROGRAM", "print('self-test: passed')")
    assert self_test.describe() == "passed"


def test_a_frozen_program_is_not_started_again(monkeypatch):
    monkeypatch.setenv(self_test.VARIABLE, "1")
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("it was started"))
    assert "no Python interpreter" in self_test.describe()


@pytest.mark.parametrize(
    ("is_proven", "setting", "words"),
    [
        (True, "", "not needed"),
        (False, "", "passed"),
        (False, "0", "skipped"),
        (True, "1", "passed"),
    ],
)
def test_where_it_runs(monkeypatch, is_proven, setting, words):
    monkeypatch.setattr(system, "IS_PROVEN", is_proven)
    monkeypatch.setattr(self_test, "_PROGRAM", "print('self-test: passed')")
    monkeypatch.setenv(self_test.VARIABLE, setting)
    assert self_test.describe().startswith(words)
