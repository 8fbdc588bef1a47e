"""Reports tell which loops were compiled by themselves, and why the others stay in Python."""

import json
import math

import numpy as np
import pytest

import tracejit

X = np.linspace(1, 9, 3000)
TABLE = {}


def two_loops(x, steps):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = np.i0(x[i])
    total = 0.0
    for j in range(steps):
        total += math.sqrt(j)
    return out.sum() + total


def after_json(text, x):
    steps = json.loads(text)
    return two_loops(x, steps)


def label_of(explanation, code):
    return next(line for line in str(explanation).splitlines() if code in line).partition("|")[0]


def flat(explanation):
    return " ".join(str(explanation).split())


@pytest.mark.no_jit_here("a report runs nothing")
def test_before_a_run_it_says_which_loops_would_compile():
    explanation = tracejit.jit(two_loops).explain(np.tile(X, 10), 1000)
    assert "FALLBACK" in label_of(explanation, "for i in")
    assert "NEEDS PYTHON" in label_of(explanation, "np.i0")
    assert "by itself if hot" in label_of(explanation, "for j in")


@pytest.mark.no_jit_here("a report runs nothing")
def test_before_a_run_it_says_what_it_cannot_know():
    text = flat(tracejit.jit(after_json).explain("5", X))
    assert "Provisional: only a run can show what type comes from json.loads" in text


def test_after_a_run_each_loop_has_its_fate_and_the_call_counts_once():
    jitted, x = tracejit.jit(after_json), np.tile(X, 10)
    assert math.isclose(jitted("200000", x), after_json("200000", x))
    explanation = jitted.explain("200000", x)
    assert explanation.verdict == "runs in Python, with 1 loop compiled by itself"
    assert "compiled by itself" in label_of(explanation, "for j in")
    assert "kernel1" in label_of(explanation, "math.sqrt")
    assert "stays in Python" in label_of(explanation, "for i in")
    assert "NEEDS PYTHON" in label_of(explanation, "np.i0")
    assert "call it outside the loop" in flat(explanation)
    assert "Provisional" not in flat(explanation)
    assert "frames.py" not in flat(explanation)
    assert len(explanation.kernels) == 1

    for stats in (jitted.stats(), tracejit.stats()):
        assert (stats.calls, stats.compiled_calls, stats.region_runs) == (1, 1, 1)
    whole, *loops = jitted.stats().rows
    assert whole.state == "in parts"
    assert sorted(row.state for row in loops) == ["compiled", "fallback"]
    assert "np.i0" in next(row for row in loops if row.state == "fallback").reasons[0]
    assert "range_iterator" not in str(jitted.stats())


@pytest.mark.any_path("whether a callee without a kernel runs its trace is beside the point")
def test_regions_without_kernels_do_not_make_a_call_compiled(traces_only):
    def weight(k):
        if k not in TABLE:
            TABLE[k] = np.i0(k + 1.5)
        return TABLE[k] * 2 + TABLE[k] ** 2 - abs(TABLE[k]) + max(TABLE[k], 1) + min(TABLE[k], 1)

    def total(n):
        found = 0.0
        for i in range(n):
            found += weight(i % 12)
        return found

    jitted = tracejit.jit(total)
    assert jitted(20_000) == total(20_000)
    assert (jitted.stats().kernels, jitted.stats().compiled_calls) == (0, 0)
