"""Which calls and loops reach the object compiler, and what the user is told about them."""

import functools
import itertools
import json
import logging
import os
import pickle
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pytest

import tracejit
from tracejit import TraceError, jit

WORDS = list("abcdef") * 500


def count(words, /, step=1, *more, scale=1, **unused):
    counts = {}
    for word in words:
        counts[word] = counts.get(word, 0) + step * scale
    return counts


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@jit
def paths(n):
    return 1 if n < 2 else paths(n - 1) + paths(n - 2)


def queens(n):
    columns, rising, falling = set(), set(), set()

    def place(row):
        total = int(row == n)
        for k in range(n):
            if k not in columns and row + k not in rising and row - k not in falling:
                columns.add(k), rising.add(row + k), falling.add(row - k)
                total += place(row + 1)
                columns.remove(k), rising.remove(row + k), falling.remove(row - k)
        return total

    return place(0)


def residues(n):
    seen = {}
    for i in range(n**4):
        seen[i % 97] = seen.get(i % 97, 0) + i
    return seen


def buckets(keys, factor):
    load = np.zeros(64, np.int64)
    for i in range(len(keys)):
        load[factor * int(keys[i]) % 2_305_843_009_213_693_951 % 64] += 1
    return load


def labels(words):
    sizes = {}
    for word in words:
        if word == "f":
            word = json.dumps(word)
        sizes[word] = sizes.get(word, 0) + len(word) * 2 + 1
        sizes[word] = (sizes[word] * 31 + 7) % 1009 + (sizes[word] * 17 + 3) % 1013
    return sizes


def states(jitted):
    return [row.state for row in jitted.stats().rows]


def test_a_served_call_is_compiled_and_has_its_own_row(caplog):
    jitted = jit(count)
    with caplog.at_level(logging.INFO, "tracejit"):
        assert jitted(WORDS) == jitted(WORDS) == count(WORDS)
    stats = jitted.stats()
    assert (stats.calls, stats.compiled_calls, stats.fallbacks, stats.exits) == (2, 2, 0, 0)
    assert (stats.hits, stats.misses, stats.traces) == (1, 1, 1)  # The tracer was not tried.
    (row,) = stats.rows
    assert (row.function, row.signature, row.state, row.calls) == ("count", "list", "objects", 2)
    assert row in tracejit.stats().rows
    assert caplog.messages == ["count is compiled for its objects."]

    assert jitted(WORDS, 2, 3, scale=5, words=0) == count(WORDS, 2, scale=5)
    assert jitted.stats().compiled_calls == 3
    with pytest.raises(TypeError, match=r"count\(\) missing 1 required"):
        jitted(words=WORDS)

    jitted.clear_cache()
    assert not states(jitted)
    jitted.compile(WORDS)
    assert states(jitted) == ["objects"]
    assert jitted.verify(WORDS).compiled


def test_a_partial_is_served():
    jitted = jit(functools.partial(count, scale=3))
    assert jitted(WORDS) == count(WORDS, scale=3)
    assert states(jitted) == ["objects"]


def test_recursion_is_served_from_its_first_call():
    assert paths(20) == fibonacci(21)
    assert (paths.stats().calls, states(paths)) == (1, ["objects"])
    assert pickle.loads(pickle.dumps(paths)) is paths
    assert (jitted := jit(fibonacci))(20) == 6765
    assert states(jitted) == ["objects"]


def test_a_search_in_a_closure_is_served_within_its_first_call():
    assert (jitted := jit(queens))(7) == 40
    assert jitted.stats().compiled_calls == 1
    assert "objects" in states(jitted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_a_pickled_copy_are_served():
    cloudpickle, jitted = pytest.importorskip("cloudpickle"), jit(lambda words: count(words))
    jitted.compile(WORDS)
    if (child := os.fork()) == 0:
        os._exit(int(jitted(WORDS) != count(WORDS) or jitted.stats().compiled_calls != 1))
    assert os.waitpid(child, 0)[1] == 0
    copy = cloudpickle.loads(cloudpickle.dumps(jitted))
    assert copy(WORDS) == count(WORDS)
    assert states(copy) == ["objects"]


def test_a_loop_is_entered_in_the_middle_of_its_combinations():
    def close(gap):
        found = 0
        for i, j, k in itertools.combinations(range(len(gap)), 3):
            found += int(gap[i, j] + gap[j, k] < gap[k, i])
        return found

    gap, jitted = np.random.default_rng(0).random((60, 60)), jit(close)
    assert jitted(gap) == close(gap)
    assert "objects" in states(jitted)


def test_a_long_loop_with_small_arguments_is_compiled_once():
    jitted = jit(residues)
    assert jitted(14) == jitted(14) == residues(14)
    assert (jitted.stats().compiled_calls, jitted.stats().fallbacks) == (2, 0)
    assert states(jitted).count("objects") == 1


@pytest.mark.any_path("the trace exits until it gives way")
def test_a_trace_that_keeps_overflowing_gives_way():
    keys, jitted = np.arange(2**40, 2**40 + 20_000), jit(buckets)
    expected = buckets(keys, 3**25)
    for _ in range(12):
        np.testing.assert_array_equal(jitted(keys, 3**25), expected)
    assert jitted.stats(reset=True).exits < 200  # Not one for each iteration.
    jitted(keys, 3**25)
    assert (jitted.stats().compiled_calls, jitted.stats().exits) == (1, 0)


class Bead:
    def __init__(self, position):
        self.position = position.copy()


def settle(rows, steps):
    beads = [Bead(row) for row in rows]
    for _ in range(steps):
        for one, other in itertools.pairwise(beads):
            one.position += 0.25 * (other.position - one.position)
    return [bead.position for bead in beads]


@pytest.mark.parametrize(("length", "state"), [(3, "objects"), (4000, "compiled")])
def test_a_trace_gives_way_only_if_its_kernels_are_tiny(length, state):
    rows, jitted = np.random.default_rng(0).random((80, length)), jit(settle)
    for _ in range(2):
        np.testing.assert_array_equal(jitted(rows, 60), settle(rows, 60))
    assert state in states(jitted) and ("objects" in states(jitted)) == (state == "objects")


def reactions(count):
    state, rng = {"a": 500, "b": 5}, np.random.default_rng(0)
    changes = [{"a": -1, "b": 1}, {"b": -1, "a": 1}]
    for _ in range(count):
        rates = np.array([0.1 * state[name] for name in state])
        chosen = np.searchsorted(np.cumsum(rates), rng.random() * rates.sum())
        for name, change in changes[chosen].items():
            state[name] += change
    return state


@pytest.mark.any_path("the first trace ends at the loop over a dict")
def test_a_hot_loop_whose_trace_is_bound_by_python_gives_way():
    jitted = jit(reactions)
    assert jitted(20_000) == jitted(20_000) == reactions(20_000)
    assert "objects" in states(jitted)


def letters(text):
    return sum(len(word) for word in text.split() if word[0] < "c")


@pytest.mark.parametrize(("options", "state"), [({}, "objects"), ({"hot": 0}, "fallback")])
@pytest.mark.any_path("a list of so many words is beyond a trace")
def test_a_long_text_is_not_taken_apart_by_the_tracer(options, state):
    text, jitted = "ab cd " * 20_000, jit(letters, **options)
    assert jitted(text) == letters(text)
    assert states(jitted) == [state]


def depth_of(tree):
    if not tree:
        warnings.warn("a leaf", stacklevel=2)
        return 0
    return 1 + max(depth_of(tree[0]), depth_of(tree[-1]))


@pytest.mark.falls_back("the warning names a line of a recursive caller")
def test_a_warning_in_a_recursion_finds_its_caller():
    tree, found = functools.reduce(lambda inner, _: [inner], range(9), []), []
    for function in (depth_of, jit(depth_of)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found.append((function(tree), [x.lineno for x in caught]))
    assert found[0] == found[1]


def test_short_calls_go_back_to_python():
    jitted = jit(count)
    jitted(WORDS)
    for _ in range(300):
        assert jitted(["a"]) == {"a": 1}
    (row,) = (x for x in jitted.stats().rows if "too little" in "".join(x.reasons))
    assert (row.state, row.calls) == ("fallback", 128)
    assert "not compiled for its objects either" in str(jitted.explain(WORDS))


def test_explain_shows_what_is_native_and_what_calls_cpython():
    jitted = jit(labels)
    before = str(jitted.explain(WORDS))
    assert not jitted.stats().rows
    assert jitted(WORDS) == labels(WORDS)
    for text in before, str(jitted.explain(WORDS)):
        assert text.startswith("labels(list): native on Python's objects, with 1 step in loops")
        line = next(x for x in text.splitlines() if "for word in" in x)
        assert line.startswith("native")
        assert "calls CPython" in text
        assert "Left to CPython: compiled code has no json.dumps" in text
        assert "Number the keys" not in text


@pytest.mark.any_path("one call is served, and one is refused")
def test_strict_accepts_only_loops_that_call_no_python():
    assert (jitted := jit(fibonacci, strict=True))(12) == 144
    assert jitted.stats().compiled_calls == 1
    with pytest.raises(TraceError):
        jit(labels, strict=True)(WORDS)


@pytest.mark.slow
@pytest.mark.no_jit_here("it runs in a child process")
def test_auto_and_the_profile(tmp_path):
    script = tmp_path / "script.py"
    source = """
        def depth(n):
            return 1 if n < 2 else depth(n - 1) + depth(n - 2)

        def count(n):
            seen = {}
            for i in range(n):
                key = i * 7919 % 1009
                seen[key] = seen.get(key, 0) + 1
            return len(seen)

        print(depth(33), count(30_000_000))
    """
    script.write_text(textwrap.dedent(source))
    command = [
        sys.executable,
        "-m",
        "tracejit",
        "run",
        "--auto",
        "--profile",
        "--explain",
        "--json",
    ]
    done = subprocess.run(
        [*command, str(script)], capture_output=True, text=True, check=True, env=os.environ
    )
    assert done.stdout == "5702887 1009\n"
    report = json.loads(done.stderr)
    served = {row["function"] for row in report["rows"] if row["state"] == "objects"}
    assert served == {"depth", "count (loop at line 7)"}
    assert sum("native on Python's objects" in x for x in report["explanations"]) == 2
    lines = report["profile"]["lines"]
    assert any(x["activity"] == "compiled" and x["function"] == "count" for x in lines)
