"""Jitted functions in other processes."""

import pickle

import numpy as np
import pytest
from scripts import ROOT, python, write_script

import tracejit

pytestmark = pytest.mark.no_jit_here("most of these run in child processes")

X = np.arange(6.0)


@tracejit.jit(hot=0)
def decorated(x):
    return x * 2


def double(x):
    return x * 2


def rebound(x):
    return x * 2


rebound = tracejit.jit(rebound, hot=0)


@pytest.mark.parametrize("jitted", [decorated, rebound, tracejit.jit(double, hot=0)])
def test_pickle_gives_one_function_however_often_it_is_loaded(jitted):
    first, second = (pickle.loads(pickle.dumps(jitted)) for _ in range(2))
    np.testing.assert_array_equal(first(X), X * 2)
    assert first is second
    assert first.stats().compiled_calls == 1


def test_cloudpickle_carries_lambdas_closures_and_main(tmp_path):
    pytest.importorskip("cloudpickle")
    sender = """
        import pickle, sys, cloudpickle
        def times(k):
            return tracejit.jit(lambda x: x * k, hot=0, strict=True)
        @tracejit.jit(hot=0, strict=True)
        def nested(x, inner=times(2)):
            return inner(x)
        @tracejit.jit(hot=0)
        def recursive(x, again=True):
            return recursive(x, False) if again else x * 2
        def plain(x):
            return x * 2
        def again(x, more=True):
            return again(x, False) if more else x * 2
        again = tracejit.jit(again, hot=0)
        assert pickle.loads(pickle.dumps(again))(1) == 2
        functions = [again, times(2), nested, recursive, tracejit.jit(plain, hot=0)]
        nested(np.ones(3))
        open(sys.argv[1], "wb").write(cloudpickle.dumps(functions))
    """
    receiver = """
        import sys, pickle
        for f in pickle.load(open(sys.argv[1], "rb")):
            assert f(np.ones(3)).sum() == 6
            tracejit.run_eagerly(True)
            f(np.ones(3))
            tracejit.run_eagerly(False)
            assert f.stats().compiled_calls == 1 and f.stats().eager_calls, f.stats()
    """
    for source in (sender, receiver):
        python(write_script(tmp_path, source), tmp_path / "functions")


@pytest.mark.slow
def test_pools_forked_and_spawned_after_threaded_kernels(tmp_path):
    pytest.importorskip("joblib")
    source = """
        import multiprocessing, joblib
        def total(n):
            return (np.arange(n) % 7).sum()
        fast = tracejit.jit(total, hot=0, strict=True, threads=2)
        if __name__ == "__main__":
            sizes = [1_000_000, 2_000_000]
            expected = list(map(total, sizes))
            assert list(map(fast, sizes)) == expected
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    assert pool.map(fast, sizes) == expected
            assert joblib.Parallel(2)(map(joblib.delayed(fast), sizes)) == expected
    """
    python(write_script(tmp_path, source))


def test_a_child_forked_while_another_thread_compiles(tmp_path):
    source = """
        import os, threading
        from tracejit.runtime import kernels
        f = tracejit.jit(lambda x: x * 2, hot=0, strict=True)
        lower, inside, go_on = kernels.lower, threading.Event(), threading.Event()
        def slow_lower(*args, **kwargs):
            kernels.lower = lower
            inside.set(), go_on.wait()
            return lower(*args, **kwargs)
        kernels.lower = slow_lower
        threading.Thread(target=f, args=(np.ones(3),)).start()
        inside.wait()
        if os.fork() == 0:
            os._exit(int(f(np.ones(3)).sum() != 6 or f.stats().compiled_calls != 1))
        go_on.set()
        assert os.wait()[1] == 0
    """
    python(write_script(tmp_path, source))


def test_a_second_process_loads_its_kernels_at_once_and_silently(tmp_path):
    source = """
        import sys
        f = tracejit.jit(lambda x: x * 3 - 1)
        f(np.ones(3)), f(np.ones(3))
        print(f.stats().compiled_calls, f.stats().disk_hits, "numba" in sys.modules)
    """
    script, cache = write_script(tmp_path, source), str(tmp_path / "cache")
    first, second = (python("-Walways", script, TRACEJIT_CACHE_DIR=cache) for _ in range(2))
    assert first.stdout.startswith("1 0")
    assert (second.stdout, first.stderr, second.stderr) == ("2 1 False\n", "", "")


@pytest.mark.slow
def test_the_dask_example():
    pytest.importorskip("distributed")
    output = python(ROOT / "examples" / "dask_stencil.py", 256).stdout
    assert "Same results: True" in output
    assert "16 calls: 16 compiled" in output


def test_dask_workers_take_closures_and_use_one_thread_each(tmp_path):
    pytest.importorskip("distributed")
    source = """
        import dask.array as da
        from distributed import Client, LocalCluster
        from tracejit.backend.threads import default_count
        if __name__ == "__main__":
            f, x = tracejit.jit(lambda x: x * 2, hot=0), np.arange(8.0)
            with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
                with Client(cluster) as client:
                    assert (client.submit(f, x).result() == x * 2).all()
                    assert (da.from_array(x, 4).map_blocks(f, meta=x).compute() == x * 2).all()
                    [stats] = client.run(tracejit.stats).values()
                    assert stats.compiled_calls == 3, stats
                    assert list(client.run(default_count).values()) == [1]
    """
    python(write_script(tmp_path, source))
