"""Short vectors in registers, small arrays, lists that NumPy is given, and NumPy's random draws."""

import math
import threading

import numpy as np
import pytest
from objects import harness
from objects.cases import NO_JIT, Cases

case = Cases()


def _program(*statements):
    """A function that runs these in a loop, and gives each value of `r`."""
    body = "".join(f"  {x}\n  found.append(r)\n" for x in statements)
    source = f"def f(a, b, x):\n found = []\n for _ in range(2):\n{body} return found"
    exec(compile(source, "<vectors>", "exec"), namespace := {"np": np, "__name__": "tested"})
    return namespace["f"]


def _values(*expressions):
    return _program(*(f"r = {x}" for x in expressions))


@case(lambda: (1.5, 2), lambda: (1.5, 3))
def beyond_the_end_of_a_virtual_vector(x, dimensions):
    items = iter(vector := np.array([x, x]))
    return sum(items) + sum(items) + (vector[2] if dimensions == 3 else 0)


def _maker(a, b, x, dtype=None):
    return lambda: (np.array(a, dtype), np.array(b, dtype), x)


ORDINARY = _maker([1.5, -2.0, 0.25], [4.0, 0.5, -3.0], 2.5)
AWKWARD = [
    _maker([0.0, math.inf, 1e308], [0.0, math.inf, 1e308], -1.5),
    _maker([math.nan, 1.0, 5e-324], [1.0, math.nan, 0.5], 0.0),
    _maker([1.5, 2.0], [3.0, 1.0, 2.0], 1.0),
    _maker([1.5, 2.0, 3.0], [2.0], 1.0),
    _maker(np.arange(1, 41), np.arange(2, 42), 0.5, float),
]
OF_OTHER_TYPES = [
    _maker([3, -7, 2**62], [2, 5, 4], 3),
    _maker([3, -7, 100], [2, 5, 100], 300, np.int8),
    _maker([0.1, 2.0, 3.0], [7.0, 0.3, 1e30], 0.1, np.float32),
    _maker([True, False, True], [True, True, False], 2),
]
EXACT = {
    "operators": ["a + b", "a - x", "x * b", "a / b", "a % x", "a // b", "a**2", "-a", "abs(a)"],
    "comparisons": ["a < b", "a == x", "(a > 0) & (b > 0)", "~(a > b)", "np.array_equal(a, b)"],
    "ufuncs": [
        *("np.sqrt(a * a)", "np.floor(a)", "np.sign(a)", "np.isfinite(a)", "np.maximum(a, b)"),
        *("np.clip(a, -1, x)", "np.where(a > b, a, x)", "np.minimum(x, 1)", "np.clip(x, 3, 1)"),
    ],
    "reductions": [
        *("a.sum()", "np.mean(a)", "a.max()", "np.argmin(b)", "np.prod(b)", "(a > b).any()"),
        *(
            "np.cumsum(a)",
            "np.diff(b)",
            "np.searchsorted(np.cumsum(abs(a)), x)",
            "np.all(a)",
            "np.cross(a, b)",
            "sum(a)",
            "max(b)",
        ),
    ],
    "conversions": [
        *("np.array([x, 1, a[0]])", "np.array((x, 2), dtype=int)", "a.astype(np.float32)"),
        *("np.zeros(2)", "np.ones_like(a)", "tuple(a)", "a.tolist()", "a + [1, 2, x]"),
        *("np.asarray(a) is a", "a.copy()"),
    ],
}


@NO_JIT
@pytest.mark.parametrize("group", EXACT)
def test_operations_are_native(group):
    harness.check(_values(*EXACT[group]), ORDINARY, is_native=True)


@NO_JIT
@pytest.mark.slow
@pytest.mark.parametrize("expression", [x for group in EXACT.values() for x in group])
def test_operations_on_awkward_operands(expression):
    harness.check(_values(expression), ORDINARY, *AWKWARD, compiles=1)
    for make in OF_OTHER_TYPES:
        harness.check(_values(expression), make, compiles=1)


_WAVE = np.sin(np.arange(60.0)).round(2) + 0.005
SMALL = {
    "vector": _maker(_WAVE[:30], _WAVE[30:], 2.5),
    "matrix": _maker(_WAVE[:30].reshape(5, 6), _WAVE[30:].reshape(5, 6), 2.5),
}
IN_LOOPS = [
    *("a * x - b", "np.where(a > b, a, x)", "np.clip(a, 0, x)", "a + b[-1]", "a.astype(int)"),
    *(
        "a.sum()",
        "np.std(a)",
        "b.max()",
        "np.argmin(b)",
        "(a > 0).all()",
        "np.count_nonzero(a > b)",
    ),
    *(
        "np.cumsum(a if a.ndim == 1 else a[0])",
        "x in a",
        "a[1:4].copy()",
        "a[int(x) - 1 : int(x) + 2].mean()",
        "b[-3:]",
        "a[2:][1:3]",
    ),
]
STORES = [
    *(
        "a += b",
        "a[1:] -= a[:-1]",
        "a[:2] = x",
        "a[int(x) : 4] = b[: 4 - int(x)]",
        "a[:] = a[::-1]",
    ),
    *("a[0] = b[1]", "b[1:3] *= a[1]"),
]


@NO_JIT
@pytest.mark.parametrize("shape", SMALL)
def test_small_arrays_are_looped_over(shape):
    harness.check(_values(*IN_LOOPS), SMALL[shape], is_native=True)
    harness.check_exits(_program(*(f"r = 0; {x}" for x in STORES)), SMALL[shape], most=20)


@NO_JIT
@pytest.mark.slow
@pytest.mark.parametrize(
    "statement", [*(f"r = {x}" for x in IN_LOOPS), *(f"r = 0; {x}" for x in STORES)]
)
def test_loops_on_awkward_operands(statement):
    long, empty = _maker(np.ones(300), np.arange(300), 1.0), _maker([], [], 1.0)
    harness.check(_program(statement), SMALL["vector"], *AWKWARD, long, empty, compiles=1)
    others = (
        lambda: (np.ones((6, 5)).T, np.ones((5, 6))[::-1], -2.0),
        _maker(np.eye(2), [[1], [2]], 9),
    )
    harness.check(_program(statement), SMALL["matrix"], *others, compiles=1)
    harness.check(_program(statement), _maker(np.arange(20), np.arange(20) * 9, 2, np.int8))


@NO_JIT
@pytest.mark.parametrize("length", [2, 3, 7, 8, 11, 16, 17, 100])
def test_sums_keep_their_bits_and_products_are_close(length):
    rng = np.random.default_rng(length)
    a, b, x = rng.normal(size=length), rng.normal(size=length), rng.normal(size=(2, length))
    function = _values("a.sum()", "a @ b", "np.linalg.norm(a)", "x[1] @ a", "np.exp(a[0])")
    with harness.unlimited():
        found = (compiled := harness.Compiled(function))(a, b, x)
    assert found[0] == a.sum() and not compiled.exits and not compiled.left_to_python
    for ours, plain in zip(found, function(a, b, x), strict=True):
        assert type(ours) is type(plain)
        np.testing.assert_allclose(ours, plain, rtol=1e-14, atol=1e-14)


@NO_JIT
def test_a_small_matrix_times_a_vector():
    turn = np.array([[0.0, -1.0, 0.5], [1.0, 0.0, 2.0]])
    harness.check(_values("x @ a", "x.dot(b)"), lambda: (*ORDINARY()[:2], turn), is_native=True)


@NO_JIT
def test_a_large_matrix_with_small_axes_is_left_to_numpy_at_once():
    make = _maker(np.ones((32, 32)), np.ones(32), 2.0)
    compiled = harness.check(_values("a * x", "a + b", "a[0] * x"), make)
    assert compiled.compiles == 1 and compiled.left_to_python == {"mul()", "add()"}


class Body:
    def __init__(self, position, velocity):
        self.position, self.velocity = position, velocity


def _bodies(dtype=float):
    grid = np.arange(6, dtype=dtype).reshape(3, 2)
    shared = np.ones(2, dtype)
    return [Body(grid[0], grid[0][::-1]), Body(grid[:, 1][:2], shared), Body(shared, shared)], grid


def _frozen():
    bodies, grid = _bodies()
    bodies[1].position.flags.writeable = False
    return bodies, grid


@case(_bodies, is_native=True, is_quick=True)
@case(_bodies, lambda: _bodies(int), _frozen)
def updates_in_place_and_through_views(bodies, grid):
    path = []
    for body in bodies:
        before = body.position
        body.position += body.velocity * 0.5
        body.velocity = body.velocity - before
        grid[2] -= body.position
        grid[:, 0] = [1.0, 2.0, len(path)]
        path.append((before is body.position, body.position.copy(), grid[1, :], grid[:, 1]))
    return path


@case(lambda: (3,), lambda: (5,), is_native=True, is_quick=True)
def a_vector_that_is_never_allocated_has_one_identity(count):
    total = other = np.zeros(3)
    for k in range(count):
        total[k] = k + 0.5
        other += total[k - 1]
        x, y, _ = total
        other[:] = other * x - y
    return total, other, total is other


@case(lambda: ([2.5, np.float64(1)] * 12, [3, -1]), lambda: ([1.5, 2], [24]), lambda: ([], []))
def lists_as_arrays_and_indices(numbers, indices):
    found = []
    for _ in range(2):
        array = np.array(numbers[:])
        found.append((array, np.sqrt(numbers), array[indices[::-1]]))
    return found


@case(lambda: ([np.ones(20), np.arange(20.0)],), lambda: ([np.ones(2), np.ones(3)],))
def stacks_of_vectors(rows):
    found = [np.stack(rows, axis=1) for _ in range(2)] + [np.stack(rows)]
    return found, [(x.strides, x.flags.owndata) for x in found]


DRAWS = [
    *(
        "a.random()",
        "a.uniform(x, 3)",
        "a.normal(scale=x, size=3)",
        "a.random(40)",
        "a.exponential(x)",
    ),
    *("a.poisson(x)", "a.choice(4)", "a.choice([1, 5, 9])", "a.choice(b, p=[0.25, 0.0, 0.75])"),
    "a.choice(3, p=b / b.sum())",
]
ONLY = {
    np.random.Generator: ["a.integers(9)", "a.integers(-2, 2, 2)", "a.binomial(7, x)"],
    np.random.RandomState: ["a.randint(2, 9)", "a.rand(2)", "a.randn()"],
}


@NO_JIT
@pytest.mark.parametrize("cls", ONLY, ids=lambda cls: cls.__name__)
def test_draws(cls):
    def maker(x):
        return lambda: (cls(np.random.PCG64(1)), np.array([1.0, 2.0, 5.0]), x)

    is_native = cls is np.random.Generator or np.iinfo("long").bits == 64
    makers = map(maker, [0.5, 0.0, -0.0, -1.0, 7.0, math.nan])
    harness.check(_values(*DRAWS, *ONLY[cls]), *makers, is_native=is_native, compiles=1)


@NO_JIT
def test_a_draw_waits_for_a_thread_that_holds_the_lock():
    function, rng = _values("a.random()"), np.random.default_rng(1)
    is_held = threading.Event()

    def hold():
        with rng.bit_generator.lock:
            is_held.set()
            while not compiled.exits:
                is_held.wait()
            rng.bit_generator.advance(5)

    with harness.unlimited():
        (compiled := harness.Compiled(function))(np.random.default_rng(0), 0, 0)
        (thread := threading.Thread(target=hold, daemon=True)).start()
        is_held.wait()
        found = compiled(rng, 0, 0)
    thread.join()
    assert found == function(np.random.Generator(np.random.PCG64(1).advance(5)), 0, 0)


test_as_in_python, test_with_exits = case.tests()
