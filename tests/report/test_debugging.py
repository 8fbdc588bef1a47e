"""Real `pdb` runs, readable source, and `trace_print`."""

import numpy as np
import pytest
from scripts import python, write_script

import tracejit

X = np.arange(1.0, 7.0)
OFFSETS = np.ones(6)


@pytest.mark.no_jit_here("it runs in child processes")
@pytest.mark.parametrize("stop", ["breakpoint()", "pdb.set_trace()"])
@pytest.mark.parametrize("eager", ["0", "1"])
def test_pdb_stops_in_the_users_function_with_real_locals(stop, eager, tmp_path):
    source = f"""
        import pdb
        @tracejit.jit(hot=0)
        def f(x):
            unused = x * 2
            total = (x + 1).sum()
            {stop}
            return total
        print("result", f(np.ones(3)))
    """
    commands = "p unused.tolist(), float(total)\ncontinue\n"
    output = python(write_script(tmp_path, source), stdin=commands, TRACEJIT_EAGER=eager).stdout
    assert "script.py(9)f()" in output or "script.py(8)f()" in output
    assert "([2.0, 2.0, 2.0], 6.0)" in output
    assert "result 6.0" in output


@pytest.mark.no_jit_here("it runs in child processes")
def test_pdb_lists_interpreted_code_and_keeps_breakpoints_in_it(tmp_path):
    source = """
        import linecache, pdb
        @tracejit.jit
        def f(x):
            return np.sqrt(x * 2)
        f(np.ones(1))
        name = "<tracejit f 1>"
        line = 1 + next(n for n, text in enumerate(linecache.getlines(name)) if "np.sqrt(t" in text)
        debugger = pdb.Pdb()
        debugger.set_break(name, line)
        debugger.run("f(np.full(1, 2.0)); f(np.full(1, 8.0))")
    """
    commands = "continue\nlist\np t_1\nnext\ncontinue\np t_1\ncontinue\n"
    output = python(write_script(tmp_path, source), stdin=commands, TRACEJIT_INTERPRET="1").stdout
    assert "# script.py:6: return np.sqrt(x * 2)" in output
    assert "array([4.])" in output
    assert "array([16.])" in output


def relax(x, steps, *, rate):
    for _ in range(steps):
        if x.sum() > 30:
            break
        x[1:] += rate * np.sort(x + OFFSETS)[:-1]
    return {"x": x, "top": x.max()}


@pytest.mark.no_jit_here("it runs the printed source")
def test_source_runs_by_itself_and_cites_the_users_lines():
    source = tracejit.jit(relax).trace(X, 2, rate=0.5).source
    assert "x[1:] += rate * np.sort(x + OFFSETS)[:-1]" in source
    namespace = {}
    exec(source, namespace)
    found, expected = (f(X.copy(), 5, rate=0.25) for f in (namespace["relax"], relax))
    np.testing.assert_equal(found, expected)


def test_trace_print_prints_once_and_symbolically(capsys):
    @tracejit.jit(cache=False)
    def f(a, x):
        kept, total = [], 0
        tracejit.trace_print("a is", a, (x, "text"), sep=" ")
        for value in x:  # `total` changes type, so the body is traced more than once.
            tracejit.trace_print("in the loop", end="!\n")
            total += value
            kept.append(total)
        return kept

    for _ in range(3):
        assert f(np.int32(1), X) == list(X.cumsum())
    assert capsys.readouterr().out == (
        'a is Tensor("a", shape=(), dtype=int32) '
        "(Tensor(\"x\", shape=(6,), dtype=float64), 'text')\nin the loop!\n"
    )
    assert (f.stats().trace_runs, f.stats().breaks) == (3, 0)


def test_trace_print_is_silent_in_cold_calls_and_real_in_eager_mode(capsys):
    f = tracejit.jit(lambda a: tracejit.trace_print(a), hot=2)
    f(1.5), f(2.5), f(3.5)
    with tracejit.eager():
        f(4.5)
    assert capsys.readouterr().out == 'Tensor("a", shape=(), dtype=float64)\n4.5\n'
