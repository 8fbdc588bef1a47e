"""Loops that keep globals, attributes, cells and dict items in variables, and so are one kernel."""

import builtins
import textwrap
import traceback
import types

import numpy as np
import pytest

import tracejit
from tracejit.backend.emit import entry
from tracejit.ir.kernels import driver_nodes
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op
from tracejit.lowering.schedule import Transform
from tracejit.passes import pipeline

PRELUDE = """
import types
import numpy as np
class Box:
    def __init__(self, **fields):
        vars(self).update(fields)
class Slotted:
    __slots__ = ("t", "n")
a = np.arange(1.0, 301.0)
"""


def described(value, seen):
    """All that a program could tell of a value, including which of its parts are one object."""
    if isinstance(value, tuple):
        return [described(item, seen) for item in value]
    if isinstance(value, int | float | complex | str | np.generic | None):
        return type(value).__name__, repr(value)
    if id(value) in seen:
        return seen[id(value)][0]
    seen[id(value)] = len(seen), value
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, list):
        return described(tuple(value), seen)
    if isinstance(value, dict):
        return [(k, described(x, seen)) for k, x in value.items() if k != "__builtins__"]
    if callable(value) or isinstance(value, types.ModuleType):
        return None
    slots = getattr(value, "__slots__", ())
    return described(getattr(value, "__dict__", {x: getattr(value, x, "") for x in slots}), seen)


def outcomes(setup, body, wrap, changes):
    """Run `body` as a module's code, after `setup` and then after each of the `changes`."""
    scope = {"__builtins__": builtins, "__name__": "script"}
    exec(PRELUDE + textwrap.dedent(setup), scope)
    script = wrap(types.FunctionType(compile(textwrap.dedent(body), "script.py", "exec"), scope))
    for change in "", *changes:
        exec(change, scope)
        error = None
        try:
            script()
        except Exception as caught:
            error = repr(caught), traceback.extract_tb(caught.__traceback__)[-1].lineno
        yield described(scope, {}), error


@pytest.fixture
def check(monkeypatch):
    """Compare with plain Python. `in_python` is the number of loops that a driver may have."""
    counts = []

    def count(stage, trace):
        if stage == "connect":
            counts.append(sum(x.op is Op.LOOP for x in driver_nodes(trace.body)))

    def check(setup, body, *changes, in_python=0):
        def jit(function):
            return tracejit.jit(function, hot=0, cache=False)

        wanted = list(outcomes(setup, body, lambda function: function, changes))
        assert list(outcomes(setup, body, jit, changes)) == wanted
        assert in_python is None or counts[0] == in_python

    monkeypatch.setattr(pipeline, "OBSERVERS", [*pipeline.OBSERVERS, count])
    return check


def test_a_total_and_the_target(check):
    check("total = 0", "for x in a:\n    total += x", "", "a = a[:0]; x = 'kept'")


def test_a_loop_of_no_iterations_binds_nothing(check):
    check("n = 0", "for i in range(n):\n    y = i / 2", "n = 3")


def test_arrays_that_are_replaced_and_swapped(check):
    body = """
    for step in range(51):
        lap = u[2:] - 2 * u[1:-1] + u[:-2]
        v[1:-1] = u[1:-1] + 0.25 * lap
        u, v = v, u
        w = halved(w)
    """
    setup = "u, v, w = a * a, a * 0, a + 1\nfirst = u\ndef halved(x): return x / 2"
    check(setup, body, "")


def test_each_way_out_of_a_loop(check):
    body = """
    for i in range(n):
        if a[i] > 40:
            found = i
            break
        if i == stop:
            break
        total += a[i]
    else:
        found = None
    """
    check("n, stop, total = 9, -1, 0.0", body, "n = 90", "stop = 3")


def test_attributes_slots_cells_and_items(check):
    setup = """
    box, slotted, state = Box(t=0.0, u=a), Slotted(), {"m": a * 0, 1: 0, (0, "w"): 1.0}
    slotted.t = 0
    def counter():
        calls = 0
        def tick():
            nonlocal calls
            calls += 1
        return tick, lambda: calls
    tick, ticks = counter()
    """
    body = """
    while box.t < end:
        box.t += 0.5
        box.u = box.u * 0.5 + 1
        slotted.t += box.t
        slotted.n = ticks()
        state["m"] = state["m"] + box.u
        state[1] += 2
        state[0, "w"] *= 1.5
        tick()
    last = ticks(), box.t
    """
    check(setup + "end = 20", body, "end = 30")


@pytest.mark.parametrize(
    ("alias", "other"),
    [
        ("q = p", "q.t"),
        ("q.__dict__ = p.__dict__", "q.t"),
        ("d = vars(p)", "d['t']"),
        ("p.__dict__ = globals()", "t"),
    ],
)
def test_one_place_under_two_names(check, alias, other):
    body = f"for x in a:\n    p.t += x\n    {other} = {other} * 0.5 + p.t"
    setup = "p, q, d, t = Box(t=1.0), Box(t=2.0), {'t': 3.0}, 4.0"
    check(setup, body, alias, setup)


def test_a_read_through_another_name_sees_the_store(check):
    body = "for x in a:\n    t += x\n    total += d['t'] + p.t"
    check("t = total = 0.0; d, p = {'t': 1.0}, Box(t=2.0)", body, "d = globals()", "d = vars(p)")


@pytest.mark.any_path("a loop that looks at the keys may stay in Python")
@pytest.mark.parametrize("look", ["len(d)", "('y' in d)", "hasattr(p, 'y')", "d.get('y', 7)"])
def test_a_loop_that_looks_at_a_new_key(check, look):
    body = f"for i in range(300):\n    total += {look}\n    p.y = i"
    check("p = Box(); d = vars(p); total = 0", body, in_python=None)


def test_an_attribute_that_the_class_provides_at_first(check):
    body = "for x in a:\n    if x > limit:\n        p.n += 1"
    check("Box.n = 5; p = Box(); limit = 1000", body, "limit = 100", "")


def test_properties_and_setattr_are_followed(check):
    setup = """
    class Doubling:
        _t = 0.0
        t = property(lambda self: self._t, lambda self, x: setattr(self, "_t", 2 * x))
    class Counting(Box):
        def __setattr__(self, name, value):
            object.__setattr__(self, "sets", self.sets + 1)
            object.__setattr__(self, name, value)
    p, q = Doubling(), Counting(sets=0)
    """
    check(setup, "for x in a:\n    p.t = p.t / 4 + x\n    q.last = x")


def test_new_keys_come_in_the_order_of_their_first_stores(check):
    body = """
    for i in range(200):
        if i > 5:
            late = i
        if i == 3:
            p.second = early = i
        p.first = i
    """
    check("p = Box()", body)


def test_types_that_change(check):
    body = """
    for i in range(n):
        s = s + 1 if i < 50 else s / 2
        best = None if i % 2 else i
        pair = i, 0.5
    """
    check("s, n = 0, 10", body, "n = 101")


def test_a_name_that_is_read_only_once_it_is_bound(check):
    check("s = 0.0", "for x in a:\n    if x > 1:\n        s += x * before\n    before = x")


@pytest.mark.exits("the loops raise, or leave 64 bits")
@pytest.mark.parametrize(
    "body",
    [
        "for i in range(400):\n    s += 1\n    y = a[i]\n    p.t = y",
        "for i in range(400):\n    p.t = i\n    s = s * 3 + 1",
        "for i in range(400):\n    a[i] = s\n    y = a * 2\n    s += 1 // (20 - i)",
        "for i in range(400):\n    if i == 9:\n        s += y\n    if i > 20:\n        y = i",
        "for i in range(9):\n    for j in range(400):\n        y = a[i * j]\n    s = y",
    ],
)
def test_an_exit_makes_the_earlier_stores(check, body):
    check("s = 0; p = Box()", body)


@pytest.mark.any_path("a store that may run a finaliser is made in Python")
def test_an_overwritten_object_is_finalised_on_time(check):
    setup = """
    log = []
    class Noisy:
        def __del__(self):
            log.append(total)
    total, y = 0.0, 0
    """
    body = "for x in a:\n    total += x\n    y = x"
    check(setup, body, "y = Noisy()", "y = [Noisy()]", "y = Noisy()")


def test_inner_loops_are_promoted_where_the_outer_one_runs_python(check):
    setup = "import io\nout, history, s = io.StringIO(), [], a[0]"
    body = """
    for k in range(3):
        for x in a:
            s += x * k
            history.append(s)
        print(s, x, file=out)
    out = out.getvalue()
    """
    check(setup, body, in_python=1)


def test_a_gradient_in_the_loop(check):
    setup = """
    import tracejit
    slope = tracejit.grad(lambda w: (w * w * scale).sum())
    p, scale = Box(w=a), 1.0
    """
    check(setup, "for _ in range(9):\n    scale *= 0.5\n    p.w = p.w - 0.25 * slope(p.w)")


def test_an_optimiser_that_adds_its_state_on_first_use(check):
    setup = """
    params, moments, config, history = {"w": a, "b": a * 2}, {}, {"rate": 0.5}, []
    def update():
        for name, value in params.items():
            if (0, name) not in moments:
                moments[0, name] = np.zeros_like(value)
            moments[0, name] = config["rate"] * moments[0, name] + value
    """
    body = """
    for step in range(40):
        update()
        history.append(moments[0, "w"][0])
    """
    check(setup, body, "")


@pytest.mark.any_path("a loop that reads the keys of a dict that it adds to stays in Python")
def test_a_dict_whose_keys_are_read_may_be_the_one_that_grows(check):
    body = "for i in range(300):\n    total += len(read)\n    grown['new'] = i"
    check("total, read, grown = 0, {}, {}", body, "read = grown = {}", in_python=None)


def test_a_number_of_varying_type_is_appended(check):
    check("s, history = 0, []", "for x in a:\n    history.append(s)\n    s += x")


def schedule_of(monkeypatch):
    """A list that gains the transforms of each kernel's loops, as it is lowered."""
    found = []

    def note(kernel):
        found.extend(transform for transform, *_ in kernel.schedule)

    monkeypatch.setattr(entry, "OBSERVERS", [*entry.OBSERVERS, note])
    return found


def test_temporaries_do_not_keep_a_loop_from_lanes_and_threads(check, monkeypatch):
    found = schedule_of(monkeypatch)
    body = """
    for i in range(len(grid)):
        for j in range(grid.shape[1]):
            y = grid[i, j] * 1.5
            if y < limit:
                small = y + 1
            grid[i, j] = np.sqrt(y)
    """
    setup = "grid = np.arange(150_000.0).reshape(500, 300); limit = 1000; i = j = y = small = 0"
    check(setup, body, "limit = 0; small = 'kept'", "grid = grid[:7, :5].copy(); limit = 7")
    assert {Transform.VECTORISE, Transform.THREADS} <= set(found)


def test_a_target_does_not_keep_a_loop_from_being_interchanged(check, monkeypatch):
    found = schedule_of(monkeypatch)
    body = "for step in range(3, n):\n    u -= 0.125 * u * u"
    check("u, n = np.linspace(0, 1, 100_000), 9", body, "n = 0")
    assert Transform.INTERCHANGE in found


def test_a_temporary_array_gets_memory_only_when_it_can_be_seen(check, monkeypatch):
    in_each_iteration = []

    def note(kernel):
        (loop,) = (x for x in walk(kernel.body) if x.op is Op.LOOP and not x.nest)
        in_each_iteration.append(sum(x.op is Op.ALLOC for x in loop.body))

    monkeypatch.setattr(entry, "OBSERVERS", [*entry.OBSERVERS, note])
    body = """
    for step in range(n):
        du = same = u * (1 - u)
        u = u + 0.25 * du
        if step == stop:
            break
    """
    check("u, n, stop = a / 400, 30, -1", body, "n = 1", "n, stop = 30, 7")
    assert in_each_iteration[0] == 1


@pytest.mark.exits("the loops raise")
@pytest.mark.parametrize("body", ["y = a[step]\n    du = u * y", "du = u * step\n    y = a[step]"])
def test_a_temporary_array_is_up_to_date_after_an_exception(check, body):
    check("u = a / 400", f"for step in range(400):\n    {body}\n    u = u + du / 2**20")


def test_a_named_tuple_that_is_replaced(check):
    setup = (
        "import collections\nState = collections.namedtuple('State', 'x v')\ns = State(1.0, 0.0)"
    )
    check(setup, "for _ in range(300):\n    s = State(s.x + s.v / 8, s.v - s.x / 8)", "")


@pytest.mark.any_path("a loop may leave these to Python")
@pytest.mark.parametrize("first", ["slice(2)", "Box().__init__", "np.dtype('<U3')", "'text'"])
def test_a_place_that_holds_an_object_at_first(check, first):
    body = "for i in range(300):\n    n += y is None\n    y = None"
    check(f"n, y = 0, {first}", body, in_python=None)


def test_equal_keys_of_two_types(check):
    body = """
    for i in range(9):
        if i % 2:
            table[1] = i
        else:
            table[True] = i
    keys = repr(table)
    """
    check("table = {}", body, in_python=None)
