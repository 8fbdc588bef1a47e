"""What a signal handler raises while we trace or compile reaches the caller."""

import contextlib
import faulthandler
import logging
import signal
import sys

import numpy as np
import pytest
from scripts import python, write_script

import tracejit
from tracejit.backend import compiler
from tracejit.cache import store
from tracejit.frontend.interpreter import inlining, walker
from tracejit.frontend.model import snapshots
from tracejit.runtime.stored import pickling

X = np.linspace(0, 1, 5)


class Deadline(Exception):
    pass


@pytest.fixture
def handle():
    previous = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: signal.signal(signal.SIGUSR1, handler)
    signal.signal(signal.SIGUSR1, previous)


def raising(error):
    def handler(*_):
        raise error

    return handler


def signal_in(monkeypatch, module, name):
    """Have the next call of a function get a signal, under a handler for everything."""
    real = getattr(module, name)

    def interrupted(*args, **kwargs):
        monkeypatch.setattr(module, name, real)
        with contextlib.suppress(BaseException):
            signal.raise_signal(signal.SIGUSR1)
        return real(*args, **kwargs)

    monkeypatch.setattr(module, name, interrupted)


def new_function(factor):
    return eval(f"lambda x: np.sin(x) * {factor} + 1")


@pytest.mark.parametrize(
    ("module", "name", "error"),
    [
        (inlining, "call", ValueError),
        (inlining, "call", RecursionError),
        (store, "read", TimeoutError),
        (compiler, "object_code", Deadline),
        (pickling, "dumps", KeyboardInterrupt),
    ],
)
def test_it_arrives_and_the_next_call_compiles(module, name, error, handle, monkeypatch, caplog):
    plain = new_function(len(name + error.__name__) + 0.25)
    jitted, handler = tracejit.jit(plain, hot=0), raising(sent := error("stop"))
    handle(handler)
    signal_in(monkeypatch, module, name)
    with pytest.raises(error) as caught:
        jitted(X)
    assert (caught.value, caught.value.__context__) == (sent, None)
    assert (signal.getsignal(signal.SIGUSR1), sys.getprofile()) == (handler, None)
    np.testing.assert_allclose(jitted(X), plain(X))
    assert (jitted.stats().compiled_calls, jitted.stats().fallbacks) == (1, 0)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.no_jit_here("it only traces")
@pytest.mark.parametrize("method", ["compile", "trace", "explain"])
def test_it_cuts_tracing_short(method, handle, monkeypatch):
    handle(raising(TimeoutError()))
    jitted = tracejit.jit(new_function(3), cache=False)
    went_on = []  # The handler's exception would replace one that reported this.
    monkeypatch.setattr(walker.Walker, "run", lambda _: went_on.append(True))
    signal_in(monkeypatch, snapshots, "new_guard")
    with pytest.raises(TimeoutError):
        getattr(jitted, method)(X)
    assert (went_on, jitted.stats().traces) == ([], 0)


def test_a_handler_runs_at_once_and_may_install_another(handle, monkeypatch):
    order, second = [], raising(Deadline())

    def first(*_):
        order.append(tracejit.jit(lambda x: x + 1, hot=0)(1))
        handle(second)

    handle(first)
    signal_in(monkeypatch, inlining, "call")
    signal_in(monkeypatch, compiler, "object_code")
    with pytest.raises(Deadline):
        tracejit.jit(new_function(4.75), hot=0, cache=False)(X)
    assert (order, signal.getsignal(signal.SIGUSR1)) == ([2], second)


@pytest.mark.no_jit_here("it only traces")
def test_a_handler_in_c_stays_in_front(handle, tmp_path):
    handle(lambda *_: None)
    with (tmp_path / "stacks").open("w") as file:
        faulthandler.register(signal.SIGUSR1, file, chain=True)
        try:
            tracejit.jit(new_function(5)).trace(X)
            signal.raise_signal(signal.SIGUSR1)
        finally:
            faulthandler.unregister(signal.SIGUSR1)
    assert "test_a_handler_in_c" in (tmp_path / "stacks").read_text()


@pytest.mark.no_jit_here("it runs in child processes")
@pytest.mark.slow
def test_timers_from_the_first_import_on(tmp_path):
    source = """
        import logging, signal

        logging.basicConfig()
        logging.getLogger("tracejit").setLevel("INFO")
        fired = caught = 0

        def handler(*_):
            global fired
            fired += 1
            raise (TimeoutError, ValueError, KeyError)[fired % 3]

        def relax(u):
            for _ in range(3):
                u[1:] = np.sin(u[1:]) * np.sort(u)[0] + np.cumsum(u[:-1]) / np.std(u)
            return u.sum()

        signal.signal(signal.SIGALRM, handler)
        jitted, delay = tracejit.jit(relax, hot=0), 0.002
        while True:
            try:
                signal.setitimer(signal.ITIMER_REAL, delay := delay * 1.05)
                jitted.compile(np.arange(9.0))
                signal.setitimer(signal.ITIMER_REAL, 0)
                break
            except (TimeoutError, ValueError, KeyError):
                caught += 1
        assert caught == fired > 1, (caught, fired)
        assert np.isclose(jitted(np.arange(9.0)), relax(np.arange(9.0)))
        assert jitted.stats().compiled_calls == 1
        """
    assert not python(write_script(tmp_path, source), TRACEJIT_CACHE_DIR=str(tmp_path)).stderr


@pytest.mark.no_jit_here("it runs in child processes")
def test_import_and_jit_need_no_fork(tmp_path):
    source = """if True:
        import os
        del os.fork, os.register_at_fork
        import numpy as np, tracejit
        f = tracejit.jit(lambda x: np.sum(x * 2), hot=0)
        assert (f(np.ones(3)), f.stats().compiled_calls) == (6, 1)
        """
    assert not python("-c", source).stderr
