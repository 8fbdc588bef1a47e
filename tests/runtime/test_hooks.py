"""Debuggers and coverage tools see a jitted function's lines, and profilers its compiled code."""

import contextlib
import cProfile
import logging
import pstats
import sys

import numpy as np
import pytest
from scripts import python, write_script

import tracejit


def double(x):
    for _ in range(len(x)):
        x = x * 2
    return x


@contextlib.contextmanager
def by_settrace(lines):
    def hook(frame, event, _):
        if event == "line" and frame.f_code is double.__code__:
            lines.append(frame.f_lineno)
        return hook

    previous = sys.gettrace()
    sys.settrace(hook)
    try:
        yield
    finally:
        sys.settrace(previous)


@contextlib.contextmanager
def by_monitoring(lines):
    monitoring, code = sys.monitoring, double.__code__
    tool, line = monitoring.DEBUGGER_ID, monitoring.events.LINE
    monitoring.use_tool_id(tool, "a debugger")
    monitoring.register_callback(tool, line, lambda _, number: lines.append(number))
    monitoring.set_local_events(tool, code, line)
    try:
        yield
    finally:
        monitoring.set_local_events(tool, code, 0)
        monitoring.free_tool_id(tool)


TOOLS = [by_settrace, *[by_monitoring] * hasattr(sys, "monitoring")]


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_sees_every_line_and_is_logged_once(tool, caplog, monkeypatch):
    monkeypatch.setattr("tracejit.runtime.hooks._reported", set())
    jitted, expected, found = tracejit.jit(double), [], []
    jitted(np.ones(3))
    with tool(expected):
        double(np.ones(3))
    with caplog.at_level(logging.INFO, "tracejit"), tool(found):
        jitted(np.ones(3))
        jitted(np.ones(3))
    jitted(np.ones(3))
    assert found == expected * 2 != []
    assert ["run eagerly" in message for message in caplog.messages] == [True]
    assert (jitted.stats().compiled_calls, jitted.stats().eager_calls) == (2, 2)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("options", [{"hot": 0}, {"strict": True}])
def test_hot_and_strict_still_compile(tool, options):
    jitted = tracejit.jit(double, **options)
    jitted.compile(np.ones(3))
    with tool(lines := []):
        assert jitted(np.ones(3)).tolist() == [8, 8, 8]
    assert (lines, jitted.stats().compiled_calls) == ([], 1)


def _may_raise(x, fails):
    y = double(x)
    return y, sorted(1 // k for k in {int(not fails)})


@pytest.mark.falls_back("the function is still cold", hot=[9])
@pytest.mark.parametrize("install", [sys.settrace, sys.setprofile])
@pytest.mark.parametrize("hot", [0, 9])
def test_each_frame_that_starts_also_ends(install, hot):
    jitted, stack, strays = tracejit.jit(_may_raise, hot=hot), [], []

    def calls():
        for fails in False, True:
            with contextlib.suppress(ZeroDivisionError):
                jitted(np.ones(3), fails)

    def hook(frame, event, _):
        if event == "call":
            stack.append(frame)
        elif event == "return" and (not stack or stack.pop() is not frame):
            strays.append(frame)
        return hook

    calls()
    install(hook)
    try:
        calls()
    finally:
        install(None)
    assert (stack, strays) == ([], [])


def test_a_profiler_times_the_compiled_code():
    jitted = tracejit.jit(double)
    jitted(np.ones(3))
    with cProfile.Profile() as profile:
        jitted(np.ones(3))
    assert "double" in pstats.Stats(profile).get_stats_profile().func_profiles
    assert jitted.stats().compiled_calls == 2


@pytest.mark.no_jit_here("it runs in child processes")
def test_breakpoints_stop_and_the_profile_module_runs(tmp_path):
    source = """
        import pdb, profile
        @tracejit.jit
        def f(x):
            for step in range(len(x)):
                x = x * 2
            return sorted(y for y in {1})
        f(np.ones(3))
        profile.Profile().runcall(lambda: [f(np.ones(3)), f(np.ones(3))])
        print("compiled", f.stats().compiled_calls)
        debugger = pdb.Pdb()
        debugger.set_break(__file__, 8)
        debugger.run("f(np.ones(3))")
    """
    commands = "continue\np step, x\nwhere\nreturn\nnext\ncontinue\n"
    output = python(write_script(tmp_path, source), stdin=commands).stdout
    assert "compiled 3" in output
    assert "(2, array([8., 8., 8.]))" in output
