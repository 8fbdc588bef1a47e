"""With default options, a function's hot loops run compiled in its first call, and only those."""

import functools
import itertools
import json
import math
import zlib

import numpy as np
import pytest

import tracejit
from tracejit.frontend.effects import contents

N = 60_000


def first_call(function, make_arguments, later_calls=2):
    """Compare with plain Python. Returns the statistics of the first call, which must settle."""
    jitted, found = tracejit.jit(function, cache=False), []
    for _ in range(1 + later_calls):
        given, expected = make_arguments(), make_arguments()
        np.testing.assert_allclose(jitted(*given), function(*expected), rtol=1e-9)
        np.testing.assert_equal(given, expected)
        found.append(jitted.stats())
    assert found[0].compiled_calls == 1 and found[-1].compiled_calls == len(found)
    assert (found[-1].traces, found[-1].kernels) == (found[0].traces, found[0].kernels)
    return found[0]


def compiled_rows(stats):
    return [row for row in stats.rows if row.state == "compiled"]


def lines_of(stats, function):
    """The lines of the compiled loops, counted from the function's first."""
    lines = (row.function.partition("at line ")[2][:-1] for row in compiled_rows(stats))
    return [int(line) - function.__code__.co_firstlineno for line in lines if line]


def test_a_loop_after_a_configuration_is_read():
    def relax(text):
        settings = json.loads(text)
        u = np.linspace(0, 1, settings["size"]) ** 2
        for _ in range(settings["sweeps"]):
            for i in range(1, len(u) - 1):
                u[i] = 0.5 * (u[i - 1] + u[i + 1])
        return u

    stats = first_call(relax, lambda: ('{"size": 300, "sweeps": 300}',))
    assert lines_of(stats, relax) == [3] and stats.kernels == 1
    assert [row.signature for row in compiled_rows(stats)] == ["u=float64[:]"]


def test_the_types_that_a_loop_s_calls_return_cost_no_compile():
    ndimage = pytest.importorskip("scipy.ndimage")

    def smooth(signal):
        for _ in range(20):
            signal = ndimage.uniform_filter1d(np.tanh(signal) + 0.1 * signal**2, 3)
            signal = ndimage.uniform_filter1d(signal / (1 + np.abs(signal).mean()), 5)
        return signal

    stats = first_call(smooth, lambda: (np.linspace(0, 1, 20_000),))
    assert stats.kernels == compiled_rows(stats)[0].kernels == 2


@pytest.mark.exits("the seed needs more than 64 bits")
def test_a_big_integer_before_a_loop():
    def roots(count):
        seed, total = count**9 % 1000, 0.0
        for k in range(count):
            total += math.sqrt(k + seed)
        return total

    assert lines_of(first_call(roots, lambda: (N,)), roots) == [2]


@pytest.mark.exits("some iterations need more than 64 bits")
def test_an_exit_costs_one_iteration():
    def mix(count):
        factor, total = 1, 0.0
        for k in range(count):
            if k % 20_000 == 19_999:
                factor = k**5 % 977
            total += factor
        return total

    jitted = tracejit.jit(mix, cache=False)
    assert jitted(200_000) == mix(200_000)
    (loop,) = (x for x in jitted.stats.__self__.regions.spots if x.header is not None)
    assert jitted.stats().exits == 11 and loop.count < 50


def weigh(values, i):
    total = 0.0
    for j in range(len(values)):
        total += values[j] / (1 + i + j)
    return total


class Model:
    def __init__(self, values):
        self.values = values

    def run(self, *, times):
        import os  # noqa: F401

        return sum([weigh(self.values, i) for i in range(times)])

    __call__ = run


@pytest.mark.any_path("the whole function may run up to the import")
@pytest.mark.parametrize(
    "call",
    [
        lambda model, settings: model.run(times=settings["times"]),
        lambda model, settings: model.run(**settings),
        lambda model, settings: model(**settings),
        lambda model, settings: functools.partial(Model.run, model)(**settings),
    ],
)
def test_a_callee_s_loops_are_found(call):
    def main(values):
        return call(Model(values), json.loads('{"times": 40}'))

    first_call(main, lambda: (np.linspace(0, 1, 3000),))


def test_a_loop_that_stays_in_python_leaves_its_neighbours_and_inner_loops_compiled():
    def program(values):
        sums, seen = [], {}
        for k in range(N):
            seen[zlib.crc32(str(k).encode()) % 50] = k
        for key in sorted(seen):
            sums.append(weigh(values, key))
        return sums

    stats = first_call(program, lambda: (np.linspace(0, 1, 3000),))
    assert 2 not in lines_of(stats, program)


def residues(count):
    total = 0
    for k in range(count // 4):
        total += k * k % 7
    return total


def test_a_callee_whose_first_calls_are_short_is_still_found():
    def add_up(text):
        total = 0
        for count in range(json.loads(text)):
            total += residues(count)
        return total

    first_call(add_up, lambda: ("1500",))


SEQUENCES = {
    "range with a step": lambda x: range(3 * N, 0, -3),
    "array": lambda x: x,
    "list": lambda x: x.tolist(),
    "enumerate": lambda x: enumerate(x.tolist(), 5),
    "zip": lambda x: zip(range(7, N), x, x.tolist(), strict=False),
    "product": lambda x: itertools.product(range(1, 300), range(200)),
    "strict zip": lambda x: zip(range(N), x, x.tolist(), strict=True),
    "reversed array": reversed,
    "map": lambda x: map(math.sqrt, range(N)),
    "reversed list": lambda x: reversed(x.tolist()),
    "count": lambda x: zip(itertools.count(3), x, reversed(x)),
    "flat": lambda x: x.reshape(300, -1).T.flat,
    "ndenumerate": lambda x: np.ndenumerate(x.reshape(300, -1)),
}
TARGETS = {
    **dict.fromkeys(("enumerate", "product"), "a, b"),
    **dict.fromkeys(("zip", "strict zip", "count"), "a, _, b"),
    "ndenumerate": "(b, _), a",
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_loop_is_entered_in_the_middle_of_its_iterator(name):
    target = TARGETS.get(name, "a")
    source = f"""
def add(text, x):
    total, b = 0, json.loads(text)
    for {target} in make(x):
        total += a * 0.5 + b
    return total
"""
    exec(source, scope := {"json": json, "make": SEQUENCES[name]})
    first_call(scope["add"], lambda: ("1.5", np.linspace(0, 1, N)))


@pytest.mark.exits("one iteration needs more than 64 bits")
def test_a_loop_over_an_array_s_elements_is_entered_again_after_an_exit():
    def add(text, x):
        total = json.loads(text)
        for (i, j), value in np.ndenumerate(x):
            total += value * ((i + 99) ** 20 % 7 if i == j == 20 else j)
        return total

    jitted, x = tracejit.jit(add, cache=False), np.ones((300, 200))
    assert jitted("0.5", x) == add("0.5", x)
    (loop,) = jitted.stats.__self__.regions.watch(add.__code__).loops.values()
    assert jitted.stats().exits and loop.count < 5000


def test_a_list_that_grows_under_its_loop():
    def spread(text, u):
        queue, limit = [0], json.loads(text)
        for k in queue:
            u += np.sin(u) * 0.01
            if k < limit:
                queue.append(k + 1)
        return len(queue)

    jitted, u, v = tracejit.jit(spread, cache=False), np.ones(20_000), np.ones(20_000)
    assert jitted("60", u) == spread("60", v) == 61
    np.testing.assert_allclose(u, v)


@pytest.mark.falls_back("nothing in it is worth compiling")
def test_code_that_runs_once_on_small_data_is_not_compiled():
    def report(text):
        table = np.array(json.loads(text))
        return [float(np.sqrt(row).sum()) for row in table]

    jitted = tracejit.jit(report, cache=False)
    assert jitted("[[1, 4], [9, 16]]") == [3.0, 7.0]
    assert jitted.stats().kernels == 0


@pytest.mark.exits("the loop raises")
def test_an_exception_in_a_region_meets_the_frame_s_handlers():
    def search(text, x):
        log, total, k = [json.loads(text)], 0.0, -1
        try:
            for k in range(log[0]):
                total += x[k]
        except IndexError:
            log += k, total
        finally:
            log.append(k)
        return log

    jitted, x = tracejit.jit(search, cache=False), np.ones(N)
    assert jitted(str(2 * N), x) == search(str(2 * N), x) == [2 * N, N, N, N]


@pytest.mark.falls_back("its calls are too short to watch")
def test_a_short_function_stops_being_watched():
    def initials(names):
        found = []
        for name in names:
            found.append(name[0] + str(len(dir(name)) > 0))
        return found

    jitted = tracejit.jit(initials, cache=False)
    for _ in range(300):
        assert jitted(["a b", "cd"]) == ["aTrue", "cTrue"]
    assert jitted.stats.__self__.regions.calls < 40


def test_a_solver_s_loop_whose_temporaries_are_unbound_at_first():
    linalg = pytest.importorskip("scipy.linalg")

    def march(u, bands):
        for _ in range(400):
            source = np.tanh(u) * 0.5 + u * u * 0.01
            rhs = source + np.sqrt(np.abs(source))
            u = linalg.solve_banded((1, 1), bands, rhs)
        return u

    bands = np.array([[-1.0], [4.0], [-1.0]]) * np.ones(500)
    assert first_call(march, lambda: (np.ones(500), bands)).exits == 0


@pytest.mark.any_path("the loops may stay in Python")
def test_a_set_that_a_generator_searches_is_not_scanned_for_each_item(monkeypatch):
    def count_pairs(cells):
        total = 0
        for cell in json.loads(str(sorted(cells))):
            json.dumps(0)
            total += sum(1 for other in (cell - 1, cell + 1) if other in cells)
        return total

    def scan(container, limit, keys_only):
        scanned.append(min(len(container), limit or len(container)))
        return is_inert(container, limit, keys_only)

    scanned, is_inert = [], contents.is_inert
    monkeypatch.setattr(contents, "is_inert", scan)
    cells = set(range(3000))
    jitted = tracejit.jit(count_pairs, cache=False, hot=0)
    assert jitted(cells) == jitted(cells) == count_pairs(cells)
    assert sum(scanned) < 100 * len(cells)


@pytest.mark.any_path("there is nothing to compile")
def test_another_package_s_objects_cost_no_second_trace():
    xarray = pytest.importorskip("xarray")
    jitted, a = tracejit.jit(lambda x: np.sin(x * x) + 1, cache=False), xarray.DataArray([1.0, 2.0])
    for _ in range(3):
        assert jitted(a).identical(np.sin(a * a) + 1)
    assert jitted.stats().traces == 1
