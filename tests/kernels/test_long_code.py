"""The work of compiling grows no faster than the code does. It is counted, never timed."""

import math
import sys

import numpy as np
import pytest

import tracejit
from tracejit import tuning
from tracejit.runtime.program import Program

RANDOM = np.random.default_rng(0)
FLOATS, INTS, ORDER = RANDOM.random(60_000), RANDOM.integers(1, 999, 60_000), np.arange(100)[::-1]


def each(template, count, between="\n"):
    return between.join(template.format(k=k, next=(k + 1) % count) for k in range(count))


def make(head, line, tail, count):
    """A function whose `line` comes `count` times. `names` is a variable for each of them."""
    names = each("v{k}", count, ", ")
    source = "\n".join([head.format(names=names, count=count), each(line, count), tail])
    exec(source.replace("{names}", names), scope := {"np": np, "math": math})
    return scope["f"]


#: The first lines, the repeated line, the last lines, and the arguments for a length.
LONG = {
    "gathers": ("def f(p):", " p = p[p]", " return p", lambda n: [INTS]),
    "divisions": (
        "def f(a, b):\n s = a", " s = s + (a + {k}) // (b + {k})", " return s",
        lambda n: [INTS, INTS + 1],
    ),
    "updates": (
        "def f(a):\n ok = a > 0", " ok &= a % ({k} + 3) != 0", " return ok", lambda n: [INTS]
    ),
    "arrays": (
        "def f({names}):", " v{k} += v{next}", " return v0", lambda n: list(np.ones((n, 99)))
    ),
    "columns": (
        "def f(a):\n for i in range(len(a)):", "  a[i, {k}] = a[i, {next}] * 2", " return a",
        lambda n: [np.ones((500, n))],
    ),
    "live variables": (
        "def f(a, order):\n {names} = (0.0,) * {count}\n for j in order:",
        "  j = order[j]; v{k} += a[j]; a[j] = v{k} * 0.5", " return {names}",
        lambda n: [FLOATS[:100].copy(), ORDER.copy()],
    ),
    "arrays through branches": (
        "def f(a, b):\n for _ in range(len(a)):",
        "  if a[{k}] > b[0]: a = a * 0.5 + b / 9\n  else: b = b / 2 - a / 9", " return a, b",
        lambda n: [FLOATS[:100].copy(), FLOATS[100:200].copy()],
    ),
    "small loops": (
        "def f(a):", " for i in range(1, len(a)): a[i] += a[i - 1] / ({k} + 2)", " return a",
        lambda n: [np.ones(99)],
    ),
    "math functions": (
        "def f(a):", " a = np.sin(a) + np.exp(-a * {k})", " return a", lambda n: [FLOATS]
    ),
}  # fmt: skip


class _Counted(BaseException):
    pass


@pytest.fixture
def work(monkeypatch):
    """A function that gives the Python calls in the passes, lowering and emission of a call, and
    the instructions that they hand to LLVM.
    """
    make_program = Program.__init__

    def counting(program, *args, **kwargs):
        calls = 0

        def count(frame, event, _):
            nonlocal calls
            calls += event == "call"

        sys.setprofile(count)
        try:
            make_program(program, *args, **kwargs)
        finally:
            sys.setprofile(None)
        raise _Counted(calls, sum(kernel.module.size for kernel in program.kernels))

    def measure(function, *args):
        with pytest.raises(_Counted) as counted:
            tracejit.jit(function, strict=True, hot=0, cache=False)(*args)
        return counted.value.args

    monkeypatch.setattr(Program, "__init__", counting)
    monkeypatch.setattr("tracejit.passes.pipeline.OBSERVERS", [])
    monkeypatch.setattr("tracejit.backend.emit.entry.OBSERVERS", [])
    return measure


@pytest.mark.no_jit_here("stops before LLVM")
@pytest.mark.parametrize("name", LONG)
def test_work_is_linear_in_the_length_of_the_code(name, work):
    *parts, arguments = LONG[name]
    # Loops over more than about 20 arrays take another form, so both lengths are on one side.
    lengths = (2, 24, 60) if name == "arrays" else (2, 18, 45)
    _, short, long = (work(make(*parts, n), *arguments(n)) for n in lengths)
    assert long[0] < 3.3 * short[0]
    assert long[1] < 2.75 * short[1]


@pytest.mark.no_jit_here("stops before LLVM")
def test_sixty_gathers_share_their_loops(work):
    _, instructions = work(make(*LONG["gathers"][:3], 60), INTS)
    assert instructions < 9000


@pytest.mark.parametrize("start", [np.arange(99), np.arange(99, dtype=np.int8), 98])
def test_unrolled_divisions_are_cut_into_short_chains(start):
    """LLVM's range propagation would take a step for each of the 2**40 paths through this."""
    function = make(
        "def f(j):\n for i in range(20):\n  j = j + i",
        "  j = (j + j // 2) // 2 + 9",
        " return j",
        40,
    )
    jitted = tracejit.jit(function, hot=0)
    text = str(jitted.explain(start).kernels[0]._kernel.module)
    assert text.count('"=r,0"') + text.count("= bitcast") >= 4
    np.testing.assert_array_equal(jitted(start), function(start))


def test_many_arrays_are_tested_for_overlap():
    function = make(*LONG["arrays"][:3], 12)
    jitted = tracejit.jit(function, hot=0)
    assert tuning.MAX_OVERLAP_TESTS < 12 * 11 // 2
    for shared in None, (0, 11), (10, 11), (4, 5):
        got, expected = np.arange(120.0).reshape(12, 10), np.arange(120.0).reshape(12, 10)
        for run, rows in (jitted, got), (function, expected):
            arrays = [row[1:] for row in rows]
            if shared:
                arrays[shared[0]] = rows[shared[1]][:-1]
            run(*arrays)
        np.testing.assert_array_equal(got, expected)


def test_arrays_through_branches_keep_their_values():
    *parts, arguments = LONG["arrays through branches"]
    function = make(*parts, 5)
    np.testing.assert_array_equal(tracejit.jit(function)(*arguments(5)), function(*arguments(5)))


def test_saved_variables_reach_cpython_at_any_exit():
    count = tuning.MANY_EXPORTS + 4
    function = make(
        "def f(a, order):\n {names} = (0.5,) * {count}\n j = 0\n for _ in range(len(a) - 3):",
        "  j += 1; w = a[:3] * v{next}; v{k} += w[1]; a[3] = v{k}; v{k} += int(order[j]) // 2**62",
        " return {names}, w",
        count,
    )
    a, order = np.linspace(0, 0.1, 6), np.ones(3 * count + 1, np.uint64)
    for stop in None, 1, 8, count, 2 * count + 5:
        jitted, numbers = tracejit.jit(function, hot=0), order.copy()
        assert jitted.explain(a, order).kernels[0]._kernel._saved
        if stop is not None:
            numbers[stop] = 2**63 + 1  # No machine integer holds this.
        np.testing.assert_equal(jitted(a.copy(), numbers), function(a.copy(), numbers))
        assert jitted.stats().exits == (stop is not None)
