"""`np.vectorize` and the other functions that call the user's code, and `np.nditer`."""

import functools

import numpy as np
import pytest
from ops import comparison
from ops.comparison import faults, operands

import tracejit


def ramp(value, knee=1.0):
    if value < 0:
        return 0.0
    elif value >= 0:
        return min(value, knee) * 2


def longest_run(row, limit=0):
    longest = current = 0
    for value in row:
        current = current + 1 if value > limit else 0
        longest = max(longest, current)
    return longest


def visit(*args, **kwargs):
    """A sum that depends on the order of the elements."""
    total = 0.0
    for cell in np.nditer(*args, **kwargs):
        total = 0.5 * total + cell
    return total


def doubled_in_place(array):
    with np.nditer(array, op_flags=["readwrite"]) as cells:
        for cell in cells:
            cell[...] = 2 * cell
    return array


def located(array):
    found, cells = np.zeros(array.shape), np.nditer(array, flags=["multi_index"])
    for count, cell in enumerate(np.nditer(array)):
        found[0, 0] += count * cell
    for cell in cells:
        row, column = cells.multi_index
        found[row, column] += cell + row
    return found


def stepped(array):
    cells = np.nditer(array, ["multi_index"], ["readwrite"])
    while not cells.finished:
        cells[0] = cells[0] + cells.multi_index[-1] + array[0, 1]
        cells.iternext()
    return array, cells.iternext()


def summed(left, right):
    total = np.zeros(left.shape)
    for a, b, c in np.nditer([left, right, total], [], [["readonly"], ["readonly"], ["writeonly"]]):
        c[...] = a + b
    return total


@pytest.fixture(autouse=True)
def helpers(monkeypatch):
    named = {
        "ramps": np.vectorize(ramp),
        "picks": np.vectorize(lambda k, table: table[k], [np.float32], excluded={"table"}),
    }
    functions = ramp, longest_run, visit, doubled_in_place, located, stepped, summed
    for name, value in (named | {function.__name__: function for function in functions}).items():
        monkeypatch.setitem(comparison.SCOPE, name, value)


LOWERED = {
    "vectorize": [
        "ramps(m.astype(float))", "ramps(v.astype(float), knee=x)", "picks(counts, table=v)",
        "np.vectorize(lambda a, b: a if a > b else b)(m, v)",
        "np.vectorize(lambda a, b: (a + b, a > b))(m, n)",
        "np.vectorize(lambda a: a * x, otypes=[int])(t)", "np.vectorize(math.sin)(m.T)",
        "np.vectorize(ramp)(x)", "np.vectorize(abs, otypes='d')(v[:0])",
        "np.vectorize(lambda a, kind: a + 1 if kind == 'up' else a - 1)(v, 'up')",
        "np.vectorize(lambda a, b: a[::-1] * b, signature='(n),()->(n)')(m, v[:5])",
        "np.vectorize(lambda a: (a.min(), a.max()), signature='(n)->(),()')(t)",
    ],
    "along an axis": [
        "np.apply_along_axis(longest_run, 1, m)", "np.apply_along_axis(longest_run, 0, v, limit=1)",
        "np.apply_along_axis(lambda r, k: r[1:] * k, 1, t, n)",
        "np.apply_along_axis(np.max, -1, t)", "np.apply_along_axis(np.median, 0, m)",
        "np.apply_along_axis(lambda r: [r.min(), r[0]], 0, m)",
        "np.apply_along_axis(lambda r: np.outer(r, r), 0, m)",
    ],
    "pieces and grids": [
        "np.piecewise(v, [v < 0, v > 1], [lambda a: -a, 3, lambda a: a * a])",
        "np.piecewise(m, [grid, m > 0], [lambda a, k: a * k, lambda a, k: a - a.max()], n)",
        "np.piecewise(v, mask, [np.abs])", "np.piecewise(v, [v > 99], [lambda a: a.max(), e])",
        "np.piecewise(x, [x < 0, x > 0.5], [-1, lambda a: a * a])",
        "np.fromfunction(lambda i, j: i * n + j, m.shape)", "np.fromfunction(lambda i: i, [n])",
        "np.fromfunction(lambda i, j, k: i == j + k, (n, 4), dtype=int, k=1)",
    ],
    "nditer": [
        "visit(p.copy('K'))", "visit(m, order='F')", "visit(t.copy().transpose(1, 2, 0))",
        "doubled_in_place(m.copy('K'))", "located(m.copy('K'))", "summed(m.copy(), v.copy())",
        "stepped(m.copy('K'))",
    ],
}  # fmt: skip

UNUSUAL = [
    "ramps(v)",  # A NaN gives None.
    "ramps(v[:0])",
    "np.vectorize(lambda a: (a,))(ordered)",
    "np.vectorize(lambda a, b: a * b, [float])(ordered, np.float16(0.1))",
    "np.vectorize(abs)(np.ma.masked_less(ordered, 0)).mask",
    "np.apply_along_axis(np.sum, 0, np.ma.masked_less(s, 0)).tolist()",
    "ramps([1, 2.5])",
    "np.vectorize(lambda a: a if a > 0 else 0)(np.array([-1.5, 2.5]))",
    "np.vectorize(lambda a: a, otypes=[int])(v)",
    "np.vectorize(lambda a: 1 / a)(counts[:9] + np.arange(9) % 2 - counts[:9] - 1)",
    "np.vectorize(lambda a: a * 100)(np.array([1, 2], np.int8))",
    "np.vectorize(ramp, otypes='y')",
    "np.vectorize(ramp)(m, short)",
    "f = np.vectorize(ramp); f.excluded.add(1); f(ordered, x)",
    "np.apply_along_axis(np.sum, 0, m[:, :0])",
    "np.apply_along_axis(np.sum, 2, m)",
    "np.apply_along_axis(lambda r: r[r > 0], 1, j)",
    "np.apply_along_axis(lambda r: r[0] if r[0] > 99 else 1, 1, m)",
    "np.apply_along_axis(lambda r: r.sort(), 1, m); m",
    "np.piecewise(v, [mask], [1, 2, 3])",
    "np.piecewise(v[:0], [mask[:0]], [lambda a: a.max()])",
    "np.piecewise(v, [mask[1:]], [1])",
    "np.piecewise(x, [x > 0], [v])",
    "np.fromfunction(lambda i: i, n)",
    "np.fromfunction(lambda i: i, (-n,))",
    "visit(v[:0])",
    "visit(v[::-1])",
    "visit(m, ['external_loop'])",
    "doubled_in_place(np.broadcast_to(v, (2, 19)))",
    "c = np.nditer(v); c.iternext(); (c[0] + 0, c.finished, next(c) + 0, c.iterindex)",
    "c = np.nditer(v[:1]); c.iternext(); c[0]",
    "c = np.nditer(v); c.iternext(); c[0] = 1",
    "[cell.fill(0) for cell in np.nditer(v)]",
]


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [
        ("float64", "F"),
        pytest.param("float32", "strided", marks=pytest.mark.slow),
        pytest.param("int16", "C", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", LOWERED)
def test_the_function_is_inlined(name, dtype, layout):
    assert faults(LOWERED[name], functools.partial(operands, dtype, layout)) == []


@pytest.mark.slow
@pytest.mark.any_path("NumPy raises, or has to make the call")
@pytest.mark.parametrize("source", UNUSUAL)
def test_unusual_calls_match_numpy(source):
    make = functools.partial(operands, "float64", edges=True)
    assert faults([source], make, lowered=False) == []


class Counter:
    count = 0


def with_side_effects(kind, values):
    counter, log, tally, seen = Counter(), [], np.zeros(1), 0

    def note(value):
        nonlocal seen
        if kind == "attribute":
            counter.count += 1
        elif kind == "list":
            log.append(value)
        elif kind == "array":
            tally[0] = 2 * tally[0] + value
        else:
            seen = 2 * seen + value
        return value

    return np.vectorize(note)(values) + 1, counter.count, log, tally, seen


@pytest.mark.parametrize("kind", ["attribute", "list", "array", "cell"])
def test_a_function_with_side_effects_is_called_by_numpy(kind):
    values = np.arange(6.0).reshape(2, 3).T
    jitted = tracejit.jit(with_side_effects, hot=0)
    for _ in range(3):
        np.testing.assert_equal(jitted(kind, values), with_side_effects(kind, values))
    assert jitted.stats().breaks


def test_changes_to_a_vectorized_function_are_seen():
    vectorized = np.vectorize(lambda a, b: a * b)

    def apply(values):
        return vectorized(values, 1.5)

    jitted, values = tracejit.jit(apply, hot=0), np.arange(4.0)
    for name, value in (("doc", ""), ("otypes", "l"), ("pyfunc", lambda a, b: a - b)):
        setattr(vectorized, name, value)
        vectorized._ufunc.clear()
        np.testing.assert_array_equal(jitted(values), apply(values), strict=True)
    assert not jitted.stats().breaks


@pytest.mark.exits("an index is out of bounds in mid-loop")
def test_an_exit_rebuilds_the_iterator_and_the_vectorized_function():
    def walk(grid, table, counts):
        twice, cells = np.vectorize(lambda a: 2 * a), np.nditer(grid, ["multi_index"])
        for cell in cells:
            counts[cells.multi_index] += 1
            if table[int(cell)] ** 70 < 0:  # This needs more than 64 bits in the second row.
                break
        return twice(counts)

    grid, table = np.arange(6).reshape(2, 3).T, [0, 1, 1, 1, 2, 1]
    found = [f(grid, table, np.zeros((3, 2))) for f in (tracejit.jit(walk, hot=0), walk)]
    np.testing.assert_array_equal(*found, strict=True)


@pytest.mark.any_path("it reads an explanation")
def test_the_explanation_blames_the_function():
    def noisy(row):
        print(end="")
        return row[0]

    jitted = tracejit.jit(lambda m: np.apply_along_axis(noisy, 0, m) + 1, hot=0)
    jitted(np.ones((2, 3)))
    text = " ".join(str(jitted.explain(np.ones((2, 3)))).split())
    assert "the function given to np.apply_along_axis needs Python" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        "np.vectorize(ramp)(m, 1.5)",
        "np.apply_along_axis(lambda r: r[1:] * r[0], 1, m)",
        "np.piecewise(m, [m < 0], [np.sin, lambda a: a * a])",
    ],
)
def test_gradients_pass_through_the_function(source):
    loss, m = comparison.function_of([f"({source} ** 2).sum()"], ["m"]), operands("float64")["m"]
    step = 1e-6 * np.cos(np.arange(m.size)).reshape(m.shape)
    slope = (tracejit.grad(lambda m: loss(m)[0])(m) * step).sum()
    assert slope == pytest.approx((loss(m + step)[0] - loss(m - step)[0]) / 2, rel=1e-5)


@pytest.mark.exits("an integer outgrows 64 bits in mid-loop")
@pytest.mark.parametrize("at", [2, 5])
def test_an_exit_rebuilds_an_iterator_that_is_stepped(at):
    def walk(grid):
        cells, total = np.nditer(grid, ["multi_index"]), 0
        while not cells.finished:
            grid[cells.multi_index] += 1
            value = int(cells[0])
            cells.iternext()
            total = 2 * total + value**40
        return total

    grid = np.where(np.arange(6) == at, 9, 0).reshape(2, 3).T
    assert tracejit.jit(walk, hot=0)(grid.copy("K")) == walk(grid.copy("K"))


def test_vectorize_warns_of_an_overflow_in_python_floats():
    def function(x):
        return np.vectorize(lambda y: y * 1e308 if y > 0 else -y)(x)

    for run in function, tracejit.jit(function, hot=0, strict=True):
        with pytest.warns(RuntimeWarning, match="overflow"):
            assert run(np.array([-1.0, 5.0])).tolist() == [1, np.inf]
