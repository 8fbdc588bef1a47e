"""Classes, functions and containers, as application code uses them."""

import abc
import bisect
import collections
import collections.abc
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import itertools
import operator
import types
import typing

import numpy as np
import pytest
from frontend.differential import M, X, agree, breaks, compiles, matches, plain
from marks import Raised, attempt

import tracejit


@dataclasses.dataclass
class Body:
    position: np.ndarray
    mass: float = 2.0
    log: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.weight = self.mass * 9.8

    @property
    def energy(self):
        return self.mass * self.position.sum()

    @energy.setter
    def energy(self, value):
        self.mass = value / 2

    @classmethod
    def at_rest(cls, n):
        return cls(np.zeros(n))

    @staticmethod
    def double(x):
        return 2 * x

    @functools.cached_property
    def norm(self):
        return self.position @ self.position

    def __call__(self, x, *, shift=1):
        return x * self.mass + shift


class Heavy(Body):
    def __call__(self, x, **options):
        return super().__call__(x, **options) + 1

    @classmethod
    def at_rest(cls, n):
        return super().at_rest(n + 1)


@dataclasses.dataclass(frozen=True, slots=True)
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor)

    __rmul__ = __mul__

    def __abs__(self):
        return (self.x**2 + self.y**2) ** 0.5

    def __float__(self):
        return 1.0 * self.x

    def __iter__(self):
        yield self.x
        yield self.y


class Point(typing.NamedTuple):
    x: float
    y: float = 1.0

    def area(self):
        return self.x * self.y


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 3


class Stack:
    def __init__(self, *layers):
        self.layers = list(layers)

    def __iter__(self):
        return iter(self.layers)

    def __len__(self):
        return len(self.layers)

    def __getitem__(self, k):
        return self.layers[k]


class Timer:
    def __init__(self):
        self.events = []

    def __enter__(self):
        self.events.append("enter")
        return self

    def __exit__(self, kind, *_):
        self.events.append(kind and kind.__name__)
        return kind is IndexError


@contextlib.contextmanager
def section(log):
    log.append("open")
    try:
        yield 2.0
    finally:
        log.append("close")


@functools.lru_cache
def weights(n):
    return np.ones(n) / n


@compiles(Heavy(X), X)
def test_methods_of_every_kind(body, x):
    body.energy = 3.0
    return body(x, shift=2), body.energy, Body.at_rest(3), body.double(x), type(body).__name__


@compiles(X)
def test_super_in_a_class_method(x):
    return Heavy.at_rest(len(x))


@matches(Body(X))
def test_cached_property(body):
    return body.norm + body.norm


@compiles(Vector(1.0, 2.0), 20)
def test_an_object_replaced_in_each_iteration(v, n):
    p = Vector(0.0, 0.0)
    for _ in range(n):
        p = p + 0.5 * v
    return p


@compiles(Vector(3.0, 4.0))
def test_special_methods(v):
    a, b = v
    return abs(v), float(v), a - b, v == Vector(3.0, 4.0), dataclasses.replace(v, x=1.0)


@compiles(Point(2.0), X)
def test_named_tuples(p, x):
    q = p._replace(y=x.sum())
    return q.area(), q._asdict(), Point(*q), Point._make([1, 2]), p._fields


@compiles(Mode.FAST, Level.HIGH, X, also=[(Mode.EXACT, Level.LOW, X)])
def test_enums(mode, level, x):
    scale = {Mode.FAST: 2, Mode.EXACT: 3}[mode]
    if mode is Mode.FAST or mode in (Mode.EXACT,):
        x = x * mode.value
    return x * scale, mode.name, level > Level.LOW, level + 1


@compiles(Stack(np.tanh, np.exp, lambda v: v + 1), X)
def test_a_container_class(stack, x):
    for layer in stack:
        x = layer(x)
    return stack[0](x) * len(stack)


@compiles(X, {"a": 1, "b": 2.5})
def test_star_arguments(x, options):
    def inner(first, *rest, a=0, **others):
        return first + sum(rest) + a + sum(others.values())

    return inner(x, *[1, 2], *(3,), **options, c=x)


@compiles(X, M)
def test_comprehensions(x, m):
    squares = [v * v for v in (x, x + 1)]
    named = {name: s.sum() for name, s in zip("ab", squares, strict=True)}
    rows = [row.max() for row in m if row[0] > 0]
    return squares, named, rows, {k % 2 for k in range(4)}, [[i * j for i in (1, 2)] for j in (3,)]


@compiles(X)
def test_generator_expressions(x):
    return (
        sum(v * v for v in x),
        max(abs(v) for v in x),
        any(v > 2 for v in x),
        tuple(x * k for k in (1, 2)),
        next((k for k, v in enumerate(x) if v > 1), -1),
        ", ".join(f"{v:.1f}" for v in x),
        dict((k, x * 2) for k in "ab"),  # noqa: C402
    )


@compiles(X)
def test_higher_order_builtins(x):
    doubled = list(map(functools.partial(operator.mul, 2), [x, x]))
    total = functools.reduce(operator.add, doubled)
    pairs = [("a", x[1]), ("b", x[0])]
    return (
        total,
        sum(map(float, x)),
        list(filter(lambda v: v > 1, x)),
        sorted(pairs, key=lambda pair: pair[1]),
        min(pairs, key=operator.itemgetter(1)),
    )


@pytest.mark.usefixtures("traces_only")
@breaks(X)
def test_a_generator_in_a_for_loop(x):
    def windows(values, width):
        for start in range(len(values) - width + 1):
            yield values[start : start + width]

    total = 0.0
    for window in windows(x, 3):
        total += window.sum()
    return total


@compiles(X)
def test_imports_and_f_strings(x):
    import math
    import numpy.linalg as la  # isort: skip
    from numpy import sqrt

    return f"{math.pi:.2f} {sqrt(x)[0]!r:>30} {la.norm(x)=}", "%d of %s" % (len(x), x.dtype)  # noqa: UP031


@compiles(X, "mean", also=[(X, "max"), (X, "other")])
def test_match_on_constants(x, how):
    match how:
        case "mean" | "average":
            return x.mean()
        case "max":
            return x.max()
        case _:
            return None


@pytest.mark.exits("CPython runs the `match`")
@matches(X, (1, 2))
def test_match_on_structure(x, shape):
    match shape:
        case (a, b):
            return x * a + b
    return x


@compiles(types.SimpleNamespace(rate=0.5, steps=0), X)
def test_namespaces(state, x):
    state.steps += 1
    return types.SimpleNamespace(y=x * getattr(state, "rate", 1), has=hasattr(state, "z"))


@compiles({"w": X, "b": M}, {"w": X * 2, "b": M * 2})
def test_dicts_of_arrays(params, grads):
    for name, value in params.items():
        value -= 0.1 * grads[name]
    params.setdefault("w", None)
    merged = {**params, "c": 1} | {"d": 2}
    return {k: params[k] + grads.get(k, 0) for k in sorted(params)}, list(merged)


@compiles(np.array([1, 2, 1, 3]))
def test_counting_in_a_dict(labels):
    counts, seen = {}, set()
    for label in labels:
        counts[int(label)] = counts.get(int(label), 0) + 1
        if label not in seen:
            seen.add(label)
    return counts, len(seen)


@compiles(X)
def test_collections(x):
    groups, recent = collections.defaultdict(list), collections.deque(maxlen=2)
    for k, v in enumerate(x):
        groups[k % 2].append(v)
        recent.append(v)
    return groups, list(recent)


@compiles(6)
def test_a_list_as_a_work_stack(n):
    pending, total = [n], 0
    while pending:
        k = pending.pop()
        total += k
        if k > 1:
            pending.append(k - 1)
            pending.append(k // 2 - 1)
    return total


@compiles(X, 5, exits=True)
def test_lists_indexed_by_data(x, n):
    table = [0.0] * n
    for k in range(1, n):
        table[k] = table[k - 1] + x[k]
    table += [1.0]
    table.sort()
    return table, table[::-1], np.array(table) * 2


@compiles([1.0, 2.0], also=[([1.0] * n,) for n in (0, 1, 3, 40, 100)])
def test_lists_of_numbers(values):
    total = 0.0
    for v in values:
        total += v
    return total, len(values)


@compiles(X, Timer())
def test_with(x, timer):
    with timer as entered, np.errstate(divide="ignore"):
        y = 1 / (x - 0.5)
    return y, entered is timer


@pytest.mark.exits("CPython runs the exception handler")
@compiles(X, 9, Timer(), exits=True)
def test_with_swallows_an_error(x, n, timer):
    with timer:
        for k in range(n):
            x[k] += 1
    return k


@pytest.mark.exits("CPython runs the exception handler")
@matches(X, [])
def test_generator_based_context_manager(x, log):
    with section(log) as scale, contextlib.suppress(IndexError):
        x *= scale
        x[10] = 1
    return x


@compiles(X, 2, [], also=[(X, 7, [])], exits=True)
def test_try_except_else_finally(x, k, log):
    try:
        x += 1
        value = x[k]
    except IndexError as error:
        value = str(error)
    else:
        log.append("else")
    finally:
        log.append("finally")
    return value


@pytest.mark.exits("CPython runs the exception handler")
@matches({"a": 1}, X)
def test_missing_keys_and_attributes(options, x):
    try:
        scale = options["b"]
    except KeyError:
        scale = options["b"] = 3
    try:
        return options.scale
    except AttributeError:
        return x * scale


@breaks(X)
def test_a_cached_function(x):
    return x * weights(len(x))


@compiles(X)
def test_closures_that_escape(x):
    total = 0.0

    def add(v):
        nonlocal total
        total += v

    for v in x:
        add(v)
    scalers = [lambda v, k=k: v * k for k in range(3)]
    return total, [f(x) for f in scalers]


@compiles(X, None, also=[(X, 2), (X, (1, 2)), (X, X)])
def test_type_dispatch(x, option):
    if option is None:
        return x
    if isinstance(option, int | float):
        return x * option
    if isinstance(option, (list, tuple)):
        return x * option[-1]
    return x + option if np.ndim(option) else x


@compiles(X)
def test_shared_lists_stay_shared(x):
    a = [x.sum()]
    b = {"first": a, "second": a}
    b["first"].append(1)
    del a[0]
    return b, b["first"] is b["second"], a.count(1), a.index(1)


@compiles(X, {"k": 1}, types.SimpleNamespace(a=1))
def test_deleting(x, options, state):
    options["tmp"] = state.tmp = x
    del options["tmp"], state.tmp
    return options.pop("other", 2) * x, "tmp" in options


class Remembered(functools.partial):
    pass


@compiles(Remembered(np.multiply, 2), X)
def test_a_subclass_of_partial(double, x):
    return double(x)


@matches(X, [])
def test_a_closure_keeps_its_identity(x, registry):
    def callback(v):
        callback.calls += 1
        return v * 2

    callback.calls = 0
    registry.append(callback)
    y = callback(callback(x))
    registry.remove(callback)
    return y, callback.calls


@matches([[5.0]], X)
def test_copies_share_their_items(outer, x):
    inner = [x[0]]
    joined = [inner] * len(x) + outer * 100
    joined[0].append(1.0)
    least = sorted([inner, [9.0]])[0]
    least.append(2.0)
    return inner


class Settings(collections.abc.Mapping):
    def __iter__(self):
        yield "ab"

    def __len__(self):
        return 1

    def __getitem__(self, key):
        return 2.0


@matches(Settings(), X)
def test_a_mapping_class(settings, x):
    return dict(settings), list(settings), {**settings}, x * settings["ab"]


class Counted:
    made = 0

    def __init__(self):
        Counted.made += 1


@compiles(X)
def test_class_variables(x):
    Counted.made = 0
    first, _ = Counted(), Counted()
    return x * first.made


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@doubled
def shifted(x, /, by=1.0, *, times=(1, 2)):
    return x + by * times[1]


@compiles(X)
def test_decorators_and_defaults(x):
    actions = {"shift": shifted, "negate": operator.neg}
    return shifted(x), shifted(x, times=[0, 3]), [actions[name](x) for name in actions]


class Adam:
    def __init__(self, params):
        self.params, self.t, self.moments = params, 0, {}

    def step(self, grads):
        self.t += 1
        for k, (param, grad) in enumerate(zip(self.params, grads, strict=True)):
            if k not in self.moments:
                self.moments[k] = np.zeros_like(param)
            self.moments[k] = 0.9 * self.moments[k] + 0.1 * grad
            param -= self.moments[k] / (1 - 0.9**self.t)


@compiles(Adam([X, M]), 20)
def test_an_optimiser_with_state(optimiser, steps):
    for _ in range(steps):
        optimiser.step([2 * param for param in optimiser.params])
    return optimiser.t


@compiles([X, M], 20)
def test_an_optimiser_made_inside(params, steps):
    optimiser = Adam([param.copy() for param in params])
    for _ in range(steps):
        optimiser.step([2 * param for param in optimiser.params])
    return optimiser.params


@compiles([Body(X * k) for k in range(80)], 3)
def test_many_objects(bodies, steps):
    for _ in range(steps):
        for body in bodies:
            body.position += body.mass
    return sum(body.energy for body in bodies)


@compiles(X, 30)
def test_a_list_of_records(x, n):
    records = []
    for k in range(n):
        x = x * 0.9
        if k % 10 == 0:
            records.append({"step": k, "norm": float(x @ x), "at": Point(x[0], x[1])})
    best = min(records, key=lambda record: record["norm"])
    return (
        best["step"],
        [record["at"].x for record in records],
        np.mean([r["norm"] for r in records]),
    )


@compiles({0: [1, 2], 1: [2], 2: [3], 3: []})
def test_breadth_first_search(graph):
    distance, queue = np.full(len(graph), -1), collections.deque([0])
    distance[0] = 0
    while queue:
        node = queue.popleft()
        for other in graph[node]:
            if distance[other] < 0:
                distance[other] = distance[node] + 1
                queue.append(other)
    return distance


@compiles("kitten", "sitting", also=[("a" * 300, "ab")])
def test_strings_as_data(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), int)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            same = a[i - 1] == b[j - 1]
            table[i, j] = table[i - 1, j - 1] + 1 if same else max(table[i - 1, j], table[i, j - 1])
    return table[-1, -1]


@compiles(X, 4)
def test_a_table_of_lists(x, n):
    table = [[0.0] * n for _ in range(n)]
    for i in range(n):
        for j in range(n):
            table[i][j] = float(x[i] * x[j]) + table[i - 1][j]
    return np.array(table).sum(axis=0)


@compiles(X)
def test_strings_chosen_by_data(x):
    status = "running"
    for v in x:
        if v > 2:
            status = "converged"
            break
    label = "ok" if status == "converged" else f"failed: {status}"
    return {"status": status, "label": label.upper(), "good": status in ("converged", "done")}


@compiles(X, Mode.FAST)
def test_truth_and_membership(x, mode):
    options, shape = {"a": None}, x.shape
    return (
        bool(mode),
        options.get("a") or 2,
        shape == (6,),
        shape < (7,),
        x.dtype == np.float64,
        x.dtype.kind in "fc",
        x.flags.c_contiguous,
        len(x) in range(10),
        x[0] in [0.5, 1.0],
        [*shape, 2][::-1],
        sorted({"b": x[0], "a": x[1]}.items()),
        list(zip(*[(1, x[0]), (2, x[1])], strict=True)),
    )


class Polynomial:
    def eval(self, x):
        return x * x


@compiles(Polynomial(), X, Mode.FAST)
def test_a_method_named_like_a_builtin_and_objects_as_text(polynomial, x, mode):
    print(mode, Vector(1.0, 2.0))
    return polynomial.eval(x), f"{mode} {Point(1.0)}"


@compiles(X)
def test_the_standard_library(x):
    heap = []
    for k, v in enumerate(copy.deepcopy(x)):
        heapq.heappush(heap, (-v, k))
    _, largest = heapq.heappop(heap)
    squares = np.fromiter((v * v for v in x), float)
    return squares[largest], bisect.bisect([1.0, 2.0], x[2]), np.r_[x, 1.0] * 2


def test_memmap(tmp_path):
    def program(data, out):
        out[:] = np.sqrt(data) + data[0]
        out[1:] *= data[:-1]
        for k in range(len(data)):
            out[k] += data.shape[0]
        return out[::2], data[[0, 1]], data[data > 1], data.sum(), -data, out.mean(keepdims=True)

    results = []
    for k, function in enumerate([program, tracejit.jit(program, hot=0, strict=True)]):
        data, out = (np.memmap(tmp_path / f"{k}{name}", float, "w+", shape=6) for name in "ab")
        data[:] = X
        results.append([plain(function(data, out)) for _ in range(3)])
    assert results[0] == results[1]
    assert function.stats().trace_runs == 3


def test_filter_and_itemgetter_keep_their_types():
    def f(x):
        getter = operator.itemgetter(1)
        return getter((x, x + 1)), getter, type(getter), filter(None, (0, 1, 2))

    jitted = tracejit.jit(f, hot=0, strict=True)
    result, getter, cls, kept = jitted(np.ones(3))
    assert (result.tolist(), type(getter), cls) == ([2, 2, 2], *[operator.itemgetter] * 2)
    assert (type(kept), list(kept), jitted.stats().trace_runs) == (filter, [1, 2], 1)


Span = collections.namedtuple("Span", "low high", defaults=[0])


def span_with(**methods):
    return type("Custom", (Span,), {"__slots__": (), **methods})


@pytest.mark.parametrize(
    ("methods", "use"),
    [
        ({"__bool__": lambda s: s.low > 1}, lambda s: 1 if s else 2),
        ({"__len__": lambda s: 0}, lambda s: (not s, len(s))),
        ({"__contains__": lambda s, x: s.low <= x <= s.high}, lambda s: 5 in s),
        ({"__iter__": lambda s: iter((s.high, s.low))}, lambda s: ([*enumerate(s)], np.array(s))),
        ({"__reversed__": lambda s: iter("ab")}, lambda s: list(reversed(s))),
        ({"__getitem__": lambda s, k: k}, lambda s: (s[1], s.high)),
        ({"__array__": lambda s, dtype=None, copy=None: X}, lambda s: np.sum(s)),
        ({"low": property(lambda s: 7)}, lambda s: s.low),
        ({"__init__": lambda s, *_: print("made")}, lambda s: s.low),
        (
            {"__new__": lambda cls, a, b: Span.__new__(cls, 2 * a, b)},
            lambda s: (s._replace(high=1), s._make([3, 4])),
        ),
        pytest.param(
            {"_make": classmethod(lambda cls, items: next(items))},
            lambda s: s._replace(high=1),
            marks=pytest.mark.exits("CPython raises the exception"),
        ),
    ],
    ids=lambda x: next(iter(x)) if type(x) is dict else "",
)
def test_named_tuples_keep_their_own_methods(methods, use):
    cls = span_with(**methods)
    given = cls(1, 10)
    for program in (lambda n: use(given), lambda n: use(cls(n, 10))):
        agree(program, (1,), strict=False)


@compiles(Span(1.0, 2.0), X[:2])
def test_named_tuples_are_remade_without_a_break(span, x):
    return span._replace(high=x), Span._make(x), Span._make(v * 2 for v in span)


class Gives:
    def __init__(self, value):
        self.value = value

    def __len__(self):
        print("asked")
        return self.value

    __int__ = __float__ = __iter__ = __len__


@compiles(Gives(np.int8(100)), also=[(Gives(True),), (Gives(0),)])
def test_a_length_is_a_python_int(sized):
    return len(sized), len(sized) * 2


@pytest.mark.parametrize("value", [-1, 2**70, 1.5, np.int8(3), "3", [1]], ids=repr)
@pytest.mark.parametrize("use", [len, bool, int, float, list])
def test_special_methods_that_give_the_wrong_thing(use, value, request):
    if isinstance(attempt(use, Gives(value)), Raised):
        request.applymarker(pytest.mark.exits("CPython raises the exception"))
    agree(lambda x: use(x), (Gives(value),), strict=False)


class ByRank(type):
    def __instancecheck__(cls, value):
        return np.ndim(value) == 1


class Flat(metaclass=ByRank):
    pass


@typing.runtime_checkable
class Steps(typing.Protocol):
    def step(self): ...


class Disguised:
    __class__ = Body


@matches(X, types.SimpleNamespace(step=len), also=[(M, types.SimpleNamespace())])
def test_isinstance_asks_the_metaclass(x, stepper):
    flat = isinstance(x, Flat), isinstance(x, (int, (Flat,))), isinstance(x, Flat | None)
    return flat, isinstance(stepper, Steps), isinstance(Disguised(), Body)


def test_isinstance_sees_a_class_that_is_registered_later():
    base = abc.ABCMeta("Base", (), {})
    jitted = tracejit.jit(lambda x: isinstance(x, base), hot=0, strict=True)
    assert jitted(X) is isinstance(X, base) is False
    base.register(np.ndarray)
    assert jitted(X) is isinstance(X, base) is True


class Forgiving:
    @property
    def size(self):
        return self.items.size

    def __getattr__(self, name):
        if name != "size":
            raise AttributeError(name)
        return 7


@matches(Forgiving())
def test_a_property_falls_back_on_getattr(given):
    return given.size, Forgiving().size


@pytest.mark.any_path("each call raises, some while tracing and some after an exit")
@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: sum([str(a), "b"], ""),
        lambda a, b: sum([], start=b"" if a else 0),
        lambda a, b: max(a, b, default=0),
        lambda a, b: min(key=lambda x: a),
        lambda a, b: list(itertools.product([a, b], repeat=-1)),
        lambda a, b: list(itertools.product([a, b], repeat=a - b)),
        lambda a, b: list(itertools.product([a, b], repeat=2.0)),
        lambda a, b: Span._make([a]),
        lambda a, b: Span(a, b)._replace(middle=a),
    ],
)
def test_bad_calls_raise(call):
    with pytest.raises((TypeError, ValueError)):
        call(1, 2)
    agree(call, (1, 2), strict=False)


@matches(1.0, also=[(float("nan"),)])
def test_containers_compare_nan_by_identity(x):
    n, other = float("nan"), float("nan")
    constant = [n] == [n], [n] != [other], n in [n], n in [other], [(n,)] == [(n,)]
    return constant, [n, x] == [n, x], [n, x] == [other, x], n in (x, n), n in (x, other)


def test_an_operator_that_declines_is_asked_once():
    asked = []

    class Left:
        def __add__(self, other):
            asked.append("left")
            return NotImplemented

    class Right:
        def __radd__(self, other):
            asked.append("right")
            return 2.0

    jitted = tracejit.jit(lambda x, a, b: np.sqrt(x) * (a + b), hot=0)
    np.testing.assert_array_equal(jitted(np.ones(3), Left(), Right()), np.full(3, 2.0))
    assert (asked, jitted.stats().trace_runs) == (["left", "right"], 1)
