"""Side effects happen once and in order, and whatever they change is seen afterwards."""

import logging
import math
import random
import sys
import time
import types
import warnings
import zlib

import numpy as np
import pytest
from frontend.differential import M, X, agree, breaks, compiles, matches

import tracejit
from tracejit.runtime import budget, policy

pytestmark = pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")
logger = logging.getLogger(__name__)
SCALE = 1.0


def set_scale(value):
    global SCALE
    SCALE = value


def hidden(function):
    """Call `function` where the tracer cannot follow."""
    return eval("function()")


class Loud:
    def __init__(self):
        self.count = 0

    def __str__(self):
        self.count += 1
        return f"call {self.count}"

    def __bool__(self):
        self.count += 1
        return self.count % 2 == 0

    def __add__(self, other):
        self.count += 1
        return NotImplemented


class Box:
    def __init__(self, value):
        self.value = value


@compiles(X)
def test_print_in_a_loop(x):
    for k in range(3):
        x *= 2
        print(k, x[0], f"{x.sum():.3f}", sep="|")
    print("done", file=sys.stdout, flush=True)


@compiles(X)
def test_globals(x):
    set_scale(1.0)
    for _ in range(3):
        set_scale(SCALE * 2)
        x = x + SCALE
    return x, SCALE


@compiles(X)
def test_a_global_written_through_its_module(x):
    set_scale(1.0)
    before = SCALE
    sys.modules[__name__].SCALE = 5.0
    return x * before * SCALE


@compiles(X, [], {})
def test_histories(x, history, latest):
    for k in range(4):
        x = x * 0.5
        history.append(float(x.sum()))
        latest["step"] = k
        if len(history) > 2 and history[-1] > history[-2]:
            break
    return history[-1] + latest["step"]


_box = Box(1.0)
_list = [1.0, 2.0]


@compiles(_box, _box, _list, _list)
def test_aliased_objects(a, b, first, second):
    before = b.value, second[0], len(second)
    a.value += 1
    first[0] += 1
    first.append(0.0)
    second.pop()
    return before, b.value, second[0], len(first)


@compiles(Box(0), X)
def test_an_attribute_that_changes_type(box, x):
    for v in x:
        box.value += v
    return box.value * 2


@compiles(Box(None), X)
def test_lazy_initialisation(box, x):
    for _ in range(3):
        if box.value is None:
            box.value = np.zeros_like(x)
        box.value = 0.9 * box.value + x
    return box.value


@compiles(X, np.random.default_rng(0))
def test_random_streams(x, rng):
    total = 0.0
    for _ in range(3):
        total += rng.normal() + np.random.rand() + random.random() + random.randint(0, 3)
        x = x + rng.standard_normal(x.shape) * np.random.uniform(size=len(x))
    rng.shuffle(x)
    return total, x[rng.integers(0, 6)], rng.choice(x, 2), random.choice([1, 2, 3]) + 1


@compiles(5, 200_000)
def test_a_generator_made_inside(seed, n):
    rng = np.random.default_rng(seed)
    np.random.seed(seed)
    return (rng.random(n) * 2).max() + np.random.randn(100_000).max()


@compiles(X)
def test_results_whose_type_is_learnt(x):
    values, counts = np.unique(np.round(x), return_counts=True)
    best = sorted(x.tolist())[-1]
    return values * counts + best, int(str(len(x))) + 1


@breaks(X)
def test_logging_in_a_loop(x):
    for k in range(3):
        x = x * 2
        logger.debug("step %d: %s", k, x.sum())
    return x


@breaks(X)
def test_clock(x):
    start = time.perf_counter()
    y = x * 2
    return y, time.perf_counter() - start >= 0


@breaks(X, Box(1.0))
def test_a_break_changes_everything(x, box):
    set_scale(1.0)
    local = [1.0]
    count = 0

    def meddle():
        nonlocal count
        count += 1
        set_scale(SCALE + 1)
        box.value += 1
        x[0] += 1
        local.append(2.0)

    total = 0.0
    for _ in range(3):
        before = x * 2
        hidden(meddle)
        total += before[0] + x[0] + SCALE + box.value + len(local) + count
    return total


@breaks(X)
def test_a_break_returns_changing_types(x):
    values = iter([1, 2.5, x, np.float32(2), True])
    total = 0
    for _ in range(5):
        total = total + hidden(lambda: next(values))
    return total


@pytest.mark.exits("CPython runs the exception handler")
@breaks(X, [])
def test_a_break_raises_inside_a_callee(x, log):
    def risky(k):
        try:
            return hidden(lambda: 1 / (k - 2))
        finally:
            log.append(k)

    for k in range(4):
        try:
            x += risky(k)
        except ZeroDivisionError:
            x *= 2
    return x


@breaks(M.copy())
def test_a_break_reshapes_an_array(m):
    m = m.copy()
    hidden(lambda: setattr(m, "shape", (4, 3)))
    return m.sum(axis=0), m.shape


@pytest.mark.exits("CPython makes the assignment")
@matches(M.copy())
def test_assigning_the_shape_of_an_argument(m):
    m.shape = m.shape[::-1]
    return m.sum(axis=0)


def _as_numpy_allows(program):
    if np.lib.NumpyVersion(np.__version__) < "2.5.0":
        return compiles(M)(program)
    return pytest.mark.exits("CPython makes the deprecated assignment")(matches(M)(program))


@_as_numpy_allows
def test_assigning_a_shape(m):
    y = m * 2
    alias = y
    y.shape = (2, 6)
    return alias.sum(axis=0)


@pytest.mark.exits("CPython has to run the special methods")
@matches(Loud())
def test_special_methods_inside_containers_run_once(loud):
    items = [loud]
    print(loud, f"{loud}")
    flags = [not loud, bool(loud), any(items), loud and 1]
    try:
        loud + 1
    except TypeError:
        return flags, loud.count


@pytest.mark.exits("CPython has to run the special methods")
@matches([Loud(), Loud()], np.zeros(2))
def test_items_of_an_outside_list_run_their_code_once(items, x):
    texts = list(map(str, items)), any(items), all(items), items[0].count
    return texts, x[items[0].count]


@matches(X)
def test_warnings(x):
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.warn("careful", stacklevel=1)
        y = x * 2
    return y, [(str(w.message), w.lineno) for w in caught]


@matches([1.0, 2.0, 3.0])
def test_a_list_that_grows_while_iterated(values):
    values = values[:3]
    for v in values:
        if len(values) < 6:
            values.append(v * 2)
    return values


@pytest.mark.exits("a guard fails in mid-call")
@matches([1.0, 2.0, 3.0], {"a": 1})
def test_outside_containers_change_while_iterated(values, table):
    total = 0.0
    for v in values:
        values[-1] = v + 1
        total += v
        if len(values) < 5:
            values.append(v)
    for key in table:
        table[key + "x"] = 1
    return total


@matches({"a": 1.0, "b": 2.0})
def test_dict_values_are_read_as_the_loop_reaches_them(table):
    own, total = {"a": 1.0, "b": 2.0}, 0.0
    for value in table.values():
        table["b"] += 1
        total += value
    for _, value in own.items():
        own["b"] += 1
        total += value
    return total


@matches(types.SimpleNamespace(a=1.0))
def test_attributes_written_through_their_dict(state):
    before = state.a
    state.__dict__["a"] = before + 1
    middle = state.a
    state.__dict__.update(a=middle + 1)
    return before, middle, state.a


@pytest.fixture
def no_budget(monkeypatch):
    """From 3.12 on, `sum` has many cases, and is slow to trace over items of unknown type."""
    monkeypatch.setattr(policy, "tracing_allowance", lambda *_: 10 * policy.BUDGET)
    monkeypatch.setattr(budget.Budget, "left", math.inf)


@pytest.mark.usefixtures("no_budget")
@matches(X)
def test_iterators_are_used_up(x):
    pairs = zip(x, x[::-1], strict=True)
    first = sum(a * b for a, b in pairs)
    items = iter([1, 2, 3])
    head = next(items)
    squares = (v * v for v in (1, 2))
    return first, list(pairs), head, list(items), sum(squares), sum(squares)


@matches(X, [])
def test_generators_are_lazy(x, log):
    def produce():
        try:
            for v in x:
                log.append(v)
                yield v
        finally:
            log.append("closed")

    found = any(v > 1 for v in produce())
    lazy = map(log.append, [1, 2])
    log.append(0)
    return found, list(lazy)


@pytest.mark.any_path("the generator runs in Python, or exits, by CPython's version")
@matches(X, [])
def test_an_error_in_the_middle_of_a_comprehension(x, log):
    def note(k):
        log.append(k)
        return x[k]

    return sum(note(k) for k in range(8))


@matches(types.SimpleNamespace(a=1.0))
def test_attributes_read_through_their_dict(state):
    fields = state.__dict__
    before = fields["a"]
    state.a += 1
    return before, fields["a"]


@pytest.mark.exits("CPython runs the exception handler")
@matches(X, [])
def test_a_handler_for_interrupts_sees_the_variables(x, log):
    try:
        for step in range(3):
            x *= 2
            if step == 2:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        log.append(step)
    return x


@pytest.mark.exits("CPython runs the exception handler")
@matches(X[:0], [1.0])
def test_errors_of_builtins_keep_their_messages(x, items):
    messages = []
    for attempt in (lambda: max(v for v in x), lambda: next(v for v in x), lambda: items.pop(3)):
        try:
            attempt()
        except (ValueError, StopIteration, IndexError) as error:
            messages.append(str(error))
    return messages


@compiles(X, 40)
def test_progress_reports(x, n):
    best, patience = None, 0
    for epoch in range(n):
        x = x * 0.9
        loss = float(x @ x)
        if best is None or loss < best - 1:
            best, patience = loss, 0
        elif (patience := patience + 1) > 3:
            print(f"stopped at {epoch:3d}, best {best:.3e}")
            break
        if epoch % 5 == 0:
            print("epoch {}: {:.2f}".format(epoch, loss), round(loss, 2))  # noqa: UP032
    return best


@compiles(X)
def test_printing_arrays_sees_them_as_they_are_then(x):
    y = x * 2
    view = y[1:]
    print(view)
    y += 1
    print(view, [y], {"y": y})
    return y


@matches([1.0, 2.0, 3.0, 4.0])
def test_an_iterator_with_two_users(values):
    items, others = iter(values), iter(values)
    return list(zip(items, items, strict=True)), set(others), list(others)


@matches([1.0, 2.0, 3.0, 4.0])
def test_a_list_that_shrinks_while_reversed(values):
    own, total = values[:], 0.0
    values += [5.0, 6.0]
    for items in (own, values):
        for v in reversed(items):
            total = total * 2 + v + items.pop()
            if total > 50:
                break
    return total


def with_its_dict(**fields):
    state = Settings()
    vars(state).update(fields)
    return state, vars(state)


class Settings:
    rate = 0.5
    buffer = None


@compiles(*with_its_dict(rate=1.0))
def test_an_attribute_is_read_through_a_dict_from_outside(state, fields):
    before = fields["rate"]
    state.rate *= 0.5
    halved = fields["rate"]
    fields["rate"] = 3.0
    state.rate = before + 1
    return before, halved, fields["rate"], fields.get("rate")


@compiles(*with_its_dict(total=1.0), X)
def test_an_attribute_is_read_through_its_dict_in_a_loop(state, fields, x):
    for value in x:
        state.total = fields["total"] + float(value)
    return fields["total"]


@matches(*with_its_dict(a=1.0))
def test_attributes_come_and_go_in_their_dict(state, fields):
    seen = [(len(fields), list(fields), "b" in fields)]
    state.b = 2.0
    seen.append((len(fields), list(fields), "b" in fields))
    del state.b
    return seen, len(fields), list(fields), "b" in fields


def test_a_global_is_read_through_its_dict():
    def program(scope):
        global SCALE
        SCALE = 1.0
        before = scope["SCALE"]
        SCALE = 2.0
        return before, scope["SCALE"]

    assert tracejit.jit(program, hot=0, strict=True)(globals()) == program(globals())
    set_scale(1.0)


def test_storing_what_the_class_holds_gives_the_object_its_own(monkeypatch):
    def program(state):
        state.rate = state.rate
        state.buffer += 1

    monkeypatch.setattr(Settings, "buffer", np.zeros(2))
    jitted = tracejit.jit(program, hot=0, strict=True)
    for fields in ({"rate": 0.5, "buffer": np.zeros(2)}, {}):
        (expected, _), (found, _) = with_its_dict(**fields), with_its_dict(**fields)
        program(expected)
        jitted(found)
        assert list(vars(found)) == list(vars(expected))
    assert jitted.stats().trace_runs == 2


def test_a_graph_break_takes_computed_arrays_without_an_exit():
    def f(x):
        chosen, steps = x[x > 1], np.arange(1.0, 6.0) / 3
        return zlib.crc32(chosen) + zlib.crc32(steps) + (chosen.sum() * steps).sum()

    stats = agree(f, (X,), (X - 1,), strict=False)
    assert stats.kernels
    assert stats.exits == 0


def test_globals_may_be_a_subclass_of_dict():
    def define():
        scope = type("Scope", (dict,), {})(total=0.0)
        exec("def add(x):\n global total\n total += x.sum()\n return x + total", scope)
        return scope["add"]

    plain, jitted = define(), tracejit.jit(define(), hot=0, strict=True)
    for _ in range(3):
        np.testing.assert_allclose(jitted(X), plain(X))
