"""What one run has learnt serves the next: regions, verdicts, replacements, helpers, gradients."""

import contextlib
import marshal
import textwrap

import numpy as np
import pytest
from scripts import python, write_script

import tracejit
from bench.outcome import first_difference, outcome_of
from tracejit.autodiff import dispatch
from tracejit.runtime import driver, policy, program, tracing
from tracejit.runtime.stored import key

HEADER = "import functools, json, tracejit\nimport numpy as np\n"


@pytest.fixture
def made(tmp_path, monkeypatch):
    """Has "trace" for each run of the tracer, and "compile" for each of the optimiser."""
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path / "cache"))
    log, trace_call, optimise = [], tracing.trace_call, program.optimise
    monkeypatch.setattr(tracing, "trace_call", lambda *a: log.append("trace") or trace_call(*a))
    monkeypatch.setattr(program, "optimise", lambda *a: log.append("compile") or optimise(*a))
    return log


def load(source):
    namespace = {"__name__": "program"}
    exec(compile(HEADER + textwrap.dedent(source), "program.py", "exec"), namespace)
    return namespace


def run(source, *calls, **options):
    """Compare a fresh copy of `f` with the plain one, on what `inputs` makes of each call."""
    dispatch._dispatcher.cache_clear()
    plain, copy = load(source), load(source)
    jitted = tracejit.jit(copy["f"], **options)
    for call in calls or [()]:
        outcomes = []
        for function, names in ((plain["f"], plain), (jitted, copy)):
            args = names["inputs"](*call)
            with contextlib.nullcontext() if function is jitted else tracejit.eager():
                outcomes.append(outcome_of(function(*args), args))
        assert first_difference(*outcomes, exact_types=True) is None
    return jitted.stats()


AFTER_JSON = """
    GAIN = 0.5
    def inputs(n=20_000, start=1): return (json.dumps([*range(start, start + n)]),)
    def step(level, x): return level * GAIN + x
    def f(text):
        values, level = np.array(json.loads(text), float), 0.0
        out = np.zeros(len(values))
        for i in range(len(values)):
            out[i] = level = step(level, values[i])
        return out
"""
LEARNS = """
    smooth = functools.lru_cache(0)(lambda n: np.linspace(0, 1, n))
    def inputs(n=50): return np.ones(n), 3000
    def f(u, steps):
        for _ in range(steps):
            u = u * 0.5 + np.sqrt(smooth(len(u)) + u) * np.cos(u)
        return u
"""
HELPER = """
    def inputs(): return (np.linspace(0, 1, 30),)
    def helper(x):
        for step in (np.cos, np.abs, np.sqrt, np.sin) * 6:
            x = step(x) * 0.9 + 1 - x / 2
        return x
    def f(x):
        return [CALLS]
""".replace("CALLS", ", ".join(f"helper(x + {k})" for k in range(24)))


@pytest.mark.parametrize("source", [AFTER_JSON, LEARNS], ids=["loop", "learnt types"])
def test_regions_are_loaded_in_their_last_form(made, source):
    first = run(source)
    assert "compile" in made and any("(loop at" in row.function for row in first.rows)
    made.clear()
    second = run(source)
    assert not made and second.compiled_calls == 1
    assert second.disk_traces == second.traces and second.kernels == first.kernels


@pytest.mark.parametrize("start", ["0", "None"])
def test_a_loop_whose_first_iteration_has_other_types_waits_for_its_stored_trace(made, start):
    source = AFTER_JSON.replace("float), 0.0", f"float), {start}")
    source = source.replace("level * GAIN + x", "x if level is None else level * GAIN + x")
    run(source)
    made.clear()
    assert run(source).compiled_calls == 1 and not made


def test_a_region_is_loaded_for_other_numbers(made):
    run(AFTER_JSON)
    made.clear()
    assert run(AFTER_JSON, (21_000, 700)).compiled_calls == 1
    assert made == ["trace"]  # Of the whole function, whose guard pins the text.


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("GAIN = 0.5", "GAIN = 0.7"),
        ("GAIN = 0.5", "GAIN = np.float32(0.5)"),
        ("GAIN + x", "GAIN - x"),
        ("values[i])", "values[-i])"),
        ("text), float)", "text), int)"),
    ],
)
def test_a_stale_region_is_not_used(made, old, new):
    assert old in AFTER_JSON
    for source in (AFTER_JSON, AFTER_JSON.replace(old, new), AFTER_JSON):
        assert run(source).compiled_calls == 1


def test_two_loops_of_one_function_are_told_apart(made):
    second = "for i in range(len(values)):\n            out[i] = level = level * 0.25 - out[i]\n"
    source = AFTER_JSON.replace("return out", f"json.dumps(1)\n        {second}        return out")
    first = run(source)
    made.clear()
    assert run(source).kernels == first.kernels > 1 and not made


@pytest.mark.slow
def test_a_separate_helper_is_loaded_with_its_caller(made):
    tracejit.stats(reset=True)
    run(HELPER, hot=0)
    assert tracejit.stats().traces > 1
    made.clear()
    run(HELPER, hot=0)
    assert not made
    run(HELPER.replace("x / 2", "x / 4"), hot=0)


def test_a_table_of_constants_is_stored(made):
    source = """
        def inputs(): return (np.ones(9),)
        def f(x):
            for k in (1.5, 2.5, -3.0) * 20:
                x = x * 0.5 + k
            return x
    """
    run(source, hot=0)
    made.clear()
    assert run(source, hot=0).kernels and not made


def test_a_named_tuple_of_the_users_is_stored(made):
    source = """
        import collections
        Pair = collections.namedtuple("Pair", "low high")
        def inputs(): return (np.ones(9),)
        def f(x): return Pair(x * 2 - 1, x * 2 + 1)
    """
    run(source, hot=0)
    made.clear()
    assert run(source, hot=0).kernels and not made


NO_GAIN = """
    def inputs(): return (list(range(3000)),)
    def f(words):
        counts = {}
        for word in words:
            counts[str(word)] = word
        return counts
"""


@pytest.mark.falls_back("the verdict is that compiling would not pay")
def test_a_verdict_is_reached_once(made, traces_only):
    first = run(NO_GAIN, (), ())
    made.clear()
    second = run(NO_GAIN, (), ())
    assert not made and first.rows[0].state == "fallback"
    assert second.rows[0].reasons == first.rows[0].reasons


@pytest.mark.parametrize("value", ["x * 2", "x * json.loads('2.5')"], ids=["cold", "learning"])
def test_a_trace_that_ran_once_is_loaded_and_is_compiled_when_due(made, value):
    source = f"def inputs(): return (np.ones(99),)\ndef f(x): return np.sqrt({value}) + x"
    assert not run(source).kernels
    made.clear()
    assert not run(source).kernels and not made
    assert run(source, (), (), ()).compiled_calls == 2
    made.clear()
    assert run(source).compiled_calls == 1 and not made


def test_compile_does_not_stop_at_a_draft(made):
    source = "def inputs(): return (np.ones(99),)\ndef f(x): return np.sqrt(x * 2) + x"
    run(source)
    jitted = tracejit.jit(load(source)["f"])
    jitted.compile(np.ones(99))
    assert jitted.stats().kernels == 1 and jitted(np.full(99, 2.0))[0] == 4


def test_a_verdict_does_not_bind_a_user_who_asks_for_compiled_code(made):
    source = (
        "def inputs(): return (np.ones(9),)\ndef f(x):\n" + " x = x * 2 - 1\n" * 40 + " return x"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(policy, "MAX_COMPILING", 1000)
        assert not run(source, hot=0).compiled_calls
        made.clear()
        assert not run(source, hot=0).compiled_calls and not made
        assert run(source, hot=0, strict=True).compiled_calls
    assert run(source, hot=0).compiled_calls  # The budget has far more room than it had.


def test_a_trace_that_follows_a_loaded_one_knows_the_types(made):
    source = """
        noise = functools.lru_cache(0)(lambda: np.full(100, 0.25))
        def inputs(shape=(5,)): return ([np.ones(shape)],)
        def f(xs): return xs[0] * noise().sum() + 1
    """
    run(source, (), (), hot=0)
    assert made.count("trace") == 2
    made.clear()
    run(source, (), [(2, 3)], [(2, 3)], hot=0)
    assert made.count("trace") == 1


def test_loading_spends_what_the_trace_once_cost(made):
    spent = []
    for _ in range(2):
        names = load(AFTER_JSON)
        jitted = tracejit.jit(names["f"])
        jitted(*names["inputs"]())
        spent.append(jitted.stats.__self__.budget.spent)
    assert spent[0] == spent[1] > 0


LOSS = """
    def inputs(k=1.0): return np.linspace(0.1, 1, 20) * k, np.full(20, 0.5)
    def loss(w, x):
        for _ in range(len(x)):
            w = np.tanh(w * x) + SCALE * w
        return np.sum(w * w)
    SCALE = 0.5
"""
GRADIENTS = {
    "hessian": "f = tracejit.hessian(loss)",
    "pullback": "def f(w, x): return tracejit.vjp(loss, w, x)[1](1.0)",
    "of jit": "f = tracejit.grad(tracejit.jit(loss))",
    "in jit": "def f(w, x): return tracejit.value_and_grad(loss)(w, x)",
    "custom": """
        @tracejit.custom_gradient
        def clipped(x): return x, lambda g: np.clip(g, -0.1, 0.1)
        f = tracejit.grad(lambda w, x: loss(clipped(w), tracejit.stop_gradient(x)))
    """,
    "tape": """
        v = tracejit.Variable(np.ones(20))
        def f(w, x):
            with tracejit.GradientTape() as tape:
                value = np.sum(np.tanh(v * w) * SCALE)
            v.assign_sub(tape.gradient(value, v))
            return v.read_value()
    """,
    "untraced call": """
        weights = functools.lru_cache(0)(lambda n: np.arange(n * 1.0))
        f = tracejit.grad(lambda w, x: loss(w * weights(len(w)), x))
    """,
}


@pytest.mark.parametrize("is_jitted", [False, True])
@pytest.mark.parametrize("name", GRADIENTS)
def test_a_gradient_is_loaded(made, name, is_jitted):
    source = textwrap.dedent(LOSS) + textwrap.dedent(GRADIENTS[name])

    def results(source):
        dispatch._dispatcher.cache_clear()
        names = load(source)
        f = tracejit.jit(names["f"], hot=0) if is_jitted or name == "tape" else names["f"]
        return outcome_of([f(*names["inputs"](k)) for k in (1.0, 2.0, 3.0)], ())

    first = results(source)
    made.clear()
    assert first_difference(first, results(source), exact_types=True) is None
    assert not made
    changed = source.replace("SCALE = 0.5", "SCALE = 0.25").replace("np.tanh", "np.sin")
    found = results(changed)
    with tracejit.eager():
        assert first_difference(results(changed), found, exact_types=True) is None


@pytest.mark.exits("NumPy has to say which operation overflowed")
def test_a_loaded_gradient_raises_floating_point_errors_as_the_first_did(made):
    source, messages = "f = tracejit.grad(tracejit.jit(lambda w: np.exp(w).sum(), hot=0))", []
    for _ in range(2):
        made.clear()
        dispatch._dispatcher.cache_clear()
        f = load(source)["f"]
        f(np.ones(9))
        with np.errstate(over="raise"), pytest.raises(FloatingPointError) as caught:
            f(np.full(9, 1e4))
        messages.append(str(caught.value))
    assert messages == ["overflow encountered in exp"] * 2 and not made


@pytest.mark.no_jit_here("a unit test of the key")
def test_a_key_tells_the_kinds_of_items_in_a_list_but_not_their_values():
    def digest(*args):
        return key.key_of(load, args, {}).digest

    assert digest([1, 2, "a", 900]) == digest([5, "b", 70, "c"]) != digest([1, 2, "a", 9.0])
    assert digest([np.ones(5)]) != digest([np.ones(5000)])
    assert digest([[[list(range(60))] * 60 for _ in range(60)] for _ in range(60)])


@pytest.mark.no_jit_here("it runs in child processes")
def test_a_second_run_of_a_script_imports_no_compiler(tmp_path):
    source = """
        import sys
        from tracejit.runtime.regions import thresholds
        thresholds.COMPILE = 10**6

        def step(u): return np.sqrt(u + 1) * 0.9

        u, total = np.ones(30), 0.0
        for i in range(20_000):
            u = step(u)
            total += u[0]
        parts = "frontend.interpreter.walker", "passes.pipeline", "lowering", "backend.emit"
        stats = tracejit.stats()
        print(round(total, 6), stats.traces - stats.disk_traces, stats.kernels, stats.disk_hits)
        print("numba" in sys.modules, *(f"tracejit.{x}" in sys.modules for x in parts))
    """
    script, cache = write_script(tmp_path, source), str(tmp_path / "cache")
    command = "-m", "tracejit", "run", "--auto", script
    first, second = (python(*command, TRACEJIT_CACHE_DIR=cache).stdout.split() for _ in range(2))
    assert int(first[2]) > 0 and second == [first[0], "0", first[2], first[2], *["False"] * 5]


def test_the_bytecode_of_a_long_driver_is_stored(made, monkeypatch):
    monkeypatch.setattr(driver, "_LONG_TEXT", 0)
    run(LEARNS)
    dumped, dumps = [], marshal.dumps
    monkeypatch.setattr(marshal, "dumps", lambda x: dumped.append(x) or dumps(x))
    assert run(LEARNS).compiled_calls == 1 and not dumped
