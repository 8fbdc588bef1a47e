"""The parity tool finds what it is for, in a small suite that knows when it is jitted."""

import os
import sys
import textwrap
import types

import pytest
from scripts import ROOT

from tools.parity import __main__ as command
from tools.parity.plugin import sample
from tools.parity.suites import ALLOWED, SUITES, Suite
from tools.parity.wrapping import decorate_library

pytestmark = pytest.mark.no_jit_here(
    "tests of the parity tool, which runs suites in child processes"
)

TESTS = """
import logging, os, signal, warnings
import numpy as np

JITTED = '"is_jitted": true' in os.environ["TRACEJIT_PARITY_JOB"]

class TestMethods:
    def test_same(self):
        np.testing.assert_equal(np.ones(3) * 2, 2)

def test_fails_anyway():
    assert False

def test_fails():
    assert not JITTED

def test_dtype():
    np.testing.assert_array_equal(np.ones(3, "f4" if JITTED else "f8"), 1)

def test_class():
    np.testing.assert_equal(1.0 if JITTED else 1, 1)

def test_warns():
    if JITTED:
        warnings.warn("new")

def test_fault():
    if JITTED:
        logging.getLogger("tracejit").error("planted")

def test_czt_points():
    assert not JITTED

def test_crash():
    if JITTED:
        os._exit(9)

def test_spins():
    if JITTED:
        signal.raise_signal(signal.SIGPROF)  # as when its CPU time is up
"""


@pytest.mark.slow
def test_each_kind_of_difference_is_reported(tmp_path, monkeypatch, capsys):
    (package := tmp_path / "planted").mkdir()
    (package / "__init__.py").touch()
    (package / "test_all.py").write_text(TESTS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setitem(SUITES, "planted", Suite(99, "planted", ".", "all"))
    arguments = ["planted", "--work", os.fspath(tmp_path / "work")]
    assert command.main([*arguments, "--budget", "-1"]) == 2
    assert command.main(arguments) == 1
    lines = capsys.readouterr().out.splitlines()
    found = {tuple(x.replace("test_all.py::", "").split()[1:3]) for x in lines if "::" in x}
    differing = {("differ:", f"test_{x}") for x in ("fails", "dtype", "class", "warns", "crash")}
    assert found == differing | {("faults:", "test_fault"), ("timeouts:", "test_spins")}
    total = dict(zip(lines[-3].split(), lines[-1].split(), strict=True))
    assert (total["tests"], total["allowed"]) == ("9", "1")
    assert int(total["kernels"]) > 0


def test_a_sample_covers_functions_before_their_cases():
    tests = [f"grid[{k}]" for k in range(100)] + ["a", "b"]
    assert {"a", "b"} < sample(tests, 3, seed=1) == sample(tests[::-1], 3, seed=1)
    assert sample(tests, 20, seed=1) != sample(tests, 20, seed=2)


def test_a_library_is_decorated_under_every_name(monkeypatch):
    source = """
        def f(): return "plain"
        class C:
            def m(self): return "plain"
            def __repr__(self): return "plain"
        alias, table = f, {"key": [(f, 1)]}
    """
    monkeypatch.setitem(sys.modules, "library", library := types.ModuleType("library"))
    exec(textwrap.dedent(source), vars(library))
    outside = {"imported": library.f}
    decorate_library("library", "library", lambda _: lambda *_: "decorated", [outside])
    assert library.f is library.alias is library.table["key"][0][0] is outside["imported"]
    assert (library.f(), library.C().m(), repr(library.C())) == ("decorated", "decorated", "plain")


@pytest.mark.parametrize("subject", ALLOWED)
def test_the_contract_has_each_excuse(subject):
    assert f"\n| {subject} |" in (ROOT / "docs" / "contract.md").read_text()
