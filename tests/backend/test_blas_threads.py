"""Kernels with large products run on OpenBLAS's threads, and give the same bits there."""

import numpy as np
import pytest
from kernels.harness import compare, lowered, nodes, noise
from scripts import python, write_script

from tracejit import openblas
from tracejit.ir.ops import Op

BLAS = np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
pytestmark = pytest.mark.skipif(BLAS != "scipy-openblas", reason="NumPy has another BLAS")
on_borrowed_threads = pytest.mark.skipif(
    not getattr(openblas.entry_points(), "launch", None), reason="BLAS computes the products itself"
)

PROGRAM = """
    import os, threading, warnings
    def f(a, x):
        return a.T @ np.tanh(a @ x)
    a, x = np.random.default_rng(0).random((1000, 800)) - 0.5, np.linspace(-1, 1, 800)
    jitted = tracejit.jit(f, hot=0, strict=True, threads=2)
    alone = tracejit.jit(f, hot=0, strict=True, threads=1)(a, x)
    np.testing.assert_allclose(alone, f(a, x), atol=1e-11)
"""


def run(tmp_path, source, threads="2"):
    return python(write_script(tmp_path, PROGRAM + source), OPENBLAS_NUM_THREADS=threads).stdout


@pytest.mark.no_jit_here("it looks up symbols")
def test_the_entry_points_are_found():
    found = openblas.entry_points()
    assert found.count() >= 1
    assert found.launch or np.lib.NumpyVersion(np.__version__) >= "2.5.0"


@pytest.mark.parametrize("keeps", [False, True])
def test_a_blas_that_will_not_lend_its_threads_gets_the_products(monkeypatch, keeps):
    def both_ways(a, x, steps):
        for _ in range(steps):
            x = (a @ x) @ a / 1e6
        return x

    monkeypatch.setattr(openblas, "keeps_its_cores", lambda: keeps)
    a, x = noise(900, 700), noise(700)
    assert len(nodes(lowered(both_ways, a, x, 2), Op.ROUTINE)) == 2 * keeps
    compare(both_ways, (a, x, 2), (a[:3, :1].copy(), x[:1], 1), rtol=1e-12, cache=False)


@pytest.mark.no_jit_here("it runs in child processes")
@on_borrowed_threads
@pytest.mark.parametrize("threads", ["1", "2"])
def test_results_and_warnings_do_not_depend_on_whose_threads_run(tmp_path, threads):
    source = """
    assert all((jitted(a, x) == alone).all() for _ in range(20))
    a[-1] = 1e308 * np.sign(x)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jitted(a, x)
    print(jitted.stats().compiled_calls, str(caught[0].message).split()[0])
    """
    assert run(tmp_path, source, threads) == "21 overflow\n"


@pytest.mark.no_jit_here("it runs in child processes")
@on_borrowed_threads
@pytest.mark.slow
def test_forks_and_other_threads_products_during_such_kernels(tmp_path):
    source = """
    def calls(function):
        for _ in range(300):
            np.testing.assert_allclose(function(a, x), alone, atol=1e-11)
    jitted(a, x)
    first = threading.Thread(target=calls, args=(jitted,))
    first.start()
    for _ in range(10):
        if os.fork() == 0:
            os._exit(int((jitted(a, x) != alone).any()))
        assert os.wait()[1] == 0
    second = threading.Thread(target=calls, args=(f,))
    second.start(), calls(jitted), first.join(), second.join()
    print(jitted.stats().compiled_calls)
    """
    assert run(tmp_path, source) == "601\n"
