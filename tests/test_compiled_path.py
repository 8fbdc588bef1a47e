"""The plugin that holds every test to the compiled path fails the tests that it should."""

import os
import re

import pytest
from scripts import ROOT, python

pytestmark = pytest.mark.no_jit_here("the sample tests run in a child process")

SAMPLES = """
import compiled_path, numpy as np, pytest, tracejit
from pytest import mark

X = np.ones(3)

def call(function, hot=0):
    jitted = tracejit.jit(function, hot=hot)
    jitted(X)
    return jitted

def compiles(): return call(lambda x: x + 1)
def stays_cold(): return call(lambda x: x + 1, hot=5)
def falls_back(): return call(lambda x: len(locals()))
def calls_nothing(): pass

def exits():
    def f(x):
        try:
            return x[int(x[0]) + 5]
        except IndexError:
            return 0
    return call(f)

def is_switched_off():
    with tracejit.eager():
        compiles()

paths = mark.parametrize(
    "path", [compiles, exits, falls_back, stays_cold, is_switched_off, calls_nothing]
)

@paths
def test_unmarked(path): path()

@paths
@mark.exits("a reason")
def test_exits(path): path()

@paths
@mark.falls_back("a reason")
def test_falls_back(path): path()

@paths
@mark.no_jit_here("a reason")
def test_no_jit_here(path): path()

@paths
@mark.any_path("a reason")
def test_any_path(path): path()

@paths
@mark.any_path
def test_no_reason(path): path()

@paths
@mark.any_path("a reason", path=[exits])
def test_some_parameters(path): path()

two_functions = mark.parametrize("path", [compiles, exits, falls_back])

@two_functions
def test_beside_a_compiled_call(path): compiles(), path()

@two_functions
def test_checked(path): compiles(), compiled_path.check(path().stats())

@two_functions
def test_watched(path): compiles(), compiled_path.watch(path())

@two_functions
def test_from_another_process(path):
    stats = path().stats()
    tracejit.stats(reset=True)
    compiled_path.check(stats)
"""
#: For each sample test, the paths with which it passes.
PASSING = {
    "unmarked": "compiles",
    "exits": "exits",
    "falls_back": "falls_back stays_cold",
    "no_jit_here": "compiles calls_nothing",
    "any_path": "compiles exits falls_back stays_cold is_switched_off calls_nothing",
    "no_reason": "",
    "some_parameters": "compiles exits",
    "beside_a_compiled_call": "compiles exits falls_back",
    "checked": "compiles",
    "watched": "compiles",
    "from_another_process": "compiles",
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    (folder / "test_samples.py").write_text(SAMPLES)
    options = "-v", "--tb=no", "-rN", "-c", ROOT / "pyproject.toml", "--rootdir", folder
    plugins = "-p", "compiled_path", "-p", "no:cacheprovider"
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    return python("-m", "pytest", *options, *plugins, folder, check=False, PYTHONPATH=path).stdout


@pytest.mark.parametrize("name", PASSING)
def test_a_sample_passes_only_on_the_paths_that_it_allows(name, report):
    outcomes = dict(re.findall(rf"::test_{name}\[(\w+)\] (PASSED|FAILED)", report))
    assert len(outcomes) >= 3, report
    assert [path for path in outcomes if outcomes[path] == "PASSED"] == PASSING[name].split()


def test_the_plugin_is_on(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("compiled_path")
