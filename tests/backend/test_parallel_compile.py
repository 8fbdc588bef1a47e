"""Compiling on several threads, and compiling nothing twice."""

import gc
import itertools
import threading

import numpy as np
import pytest
from native_code import run_python, scaling

import tracejit
from tracejit.backend import compiler, machine, unlocked
from tracejit.backend.workers import Workers

unit_test = pytest.mark.no_jit_here("a unit test of the compiler's threads")
_factors = itertools.count(7000)


@pytest.fixture
def texts(monkeypatch):
    """The text of each unit of a kernel that is compiled."""
    seen, compile_it = [], compiler.object_code

    def spy(text, is_support):
        seen.extend([] if is_support else [text])
        return compile_it(text, is_support)

    monkeypatch.setattr(compiler, "object_code", spy)
    return seen


def new_modules(count):
    return [scaling(next(_factors) + 0.375).module for _ in range(count)]


@unit_test
def test_two_threads_are_inside_llvm_at_once(monkeypatch):
    compiler.load_numba()
    meeting, find = threading.Barrier(2, timeout=60), unlocked.c_function

    def after_meeting(name):
        function = find(name)
        assert not hasattr(function, "_lock")

        def call(*args):
            meeting.wait()
            return function(*args)

        return call

    monkeypatch.setattr(unlocked, "c_function", after_meeting)
    assert len(machine.load_all(new_modules(2), cores=2)) == 2
    assert not meeting.broken


@unit_test
def test_threads_give_the_same_object_code():
    def fade(x):
        for k in (1.5, 2.5, 3.5):
            x = np.exp(-k * x) / x.sum()
        return x

    kernel = tracejit.jit(fade).explain(np.ones(10**5)).kernels[0]._kernel
    jobs = {x: lambda x=x: compiler.object_code(x) for x in kernel.module.units()}
    alone = {text: job() for text, job in jobs.items()}
    with Workers(4) as workers:
        workers.add(jobs)
        assert workers.finish(lambda: None) == alone
    assert len(alone) > 3


@unit_test
def test_llvmlite_keeps_its_lock_if_its_wrappers_change(monkeypatch):
    assert unlocked.may_wait_for_llvm()
    monkeypatch.setattr(unlocked, "c_function", lambda name: getattr(unlocked._lib, name))
    assert len(machine.load_all(new_modules(3), cores=2)) == 3


@unit_test
def test_a_thread_that_holds_llvmlites_lock_compiles_alone(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("it would wait for ever"))
    with unlocked.llvm_lock():
        assert len(machine.load_all(new_modules(3), cores=2)) == 3


@unit_test
def test_the_caller_does_all_if_no_thread_starts(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert len(machine.load_all(new_modules(3), cores=2)) == 3


@unit_test
def test_an_error_on_another_thread_reaches_the_caller():
    failed = threading.Event()

    def fail():
        failed.set()
        raise ValueError("no code")

    with pytest.raises(ValueError, match="no code"), Workers(2) as workers:
        workers.add({"job": fail}, is_caller_busy=True)
        assert failed.wait(60)
        workers.finish(lambda: None)


@unit_test
def test_giving_up_leaves_no_thread_and_restores_the_collector():
    before, begun, release = gc.get_threshold(), threading.Event(), threading.Event()

    def slow():
        begun.set()
        release.wait(60)
        return b"code"

    def give_up():
        assert gc.get_threshold()[0] == 0
        release.set()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Workers(2) as workers:
        workers.add({"first": slow, "second": lambda: pytest.fail("it was given up")})
        assert begun.wait(60)
        workers.finish(give_up)
    assert not any(thread.name == "tracejit compiler" for thread in threading.enumerate())
    assert gc.get_threshold() == before


@unit_test
def test_a_child_forked_by_a_handler_finishes_the_jobs_that_it_lost():
    run_python("""
        import signal, threading, warnings
        from tracejit.backend import compiler
        from tracejit.backend.workers import Workers

        warnings.simplefilter("ignore")
        parent, begun, forked = os.getpid(), threading.Event(), threading.Event()

        def job():
            begun.set()
            if os.getpid() == parent:
                forked.wait()
            return compiler.object_code(str(scaling(2.0).module), True)

        with Workers(2) as workers:
            workers.add({"job": job}, is_caller_busy=True)
            begun.wait()
            child = os.fork()
            signal.alarm(60)
            forked.set()
            assert workers.finish(lambda: None)["job"]
        if child:
            assert os.waitpid(child, 0)[1] == 0
    """)


def test_equal_kernels_are_compiled_once_in_a_trace_and_across_functions(texts):
    def twice(x, log):
        log.append(repr(np.cos(x * 811.25)))
        log.append(repr(np.cos(x[::1].copy() * 811.25)))

    def other(y):
        return np.cos(y * 811.25)

    x = np.arange(5.0)
    for function, args in (twice, (x, [])), (other, (x,)), (twice, (x, [])):
        tracejit.jit(function, hot=0, cache=False)(*args)
    assert sum('@"kernel"' in text for text in texts) == 1
    assert len(texts) == 2  # The other is the kernel's task.


def test_equal_loops_are_compiled_once_in_kernels_that_differ(texts):
    def step(x):
        return np.tanh(x * 812.25) / x.max()

    def four(x):
        return step(step(step(step(x))))

    def five(x):
        return step(four(x))

    x = np.linspace(0, 1, 10**5)
    for function in four, five:
        texts.clear()
        np.testing.assert_allclose(tracejit.jit(function, cache=False)(x), function(x))
    assert ['@"kernel"' in text for text in texts] == [True]
