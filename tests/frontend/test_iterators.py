"""The order in which iterators draw their items, and lists and dicts take them."""

import functools
import itertools

import numpy as np
import pytest
from scenarios import scenario


def _x():
    return np.array([1.0, 2.0, 3.0, 4.0])


@scenario
def test_truth_of_a_dict_view():
    def f(x, options):
        return x + 1 if options.keys() else x - 1

    return f, lambda: (_x(), {}), lambda: (_x(), {"a": 1})


@scenario
def test_outside_list_iadd_array():
    def f(acc, x):
        acc += x * 2
        return acc

    return f, lambda: ([1.0, 1.0, 1.0, 1.0], _x())


@scenario
def test_list_iadd_numpy_scalar():
    def f(x):
        acc = [1.0, 2.0]
        acc += x[0]
        return acc

    return f, lambda: (_x(),)


@scenario
def test_list_iadd_object_with_radd():

    class Tail:
        def __radd__(self, other):
            return "radd"

        def __iter__(self):
            return iter((1, 2))

    tail = Tail()

    def f(x):
        acc = [0]
        acc += tail
        return x + 1, acc

    return f, lambda: (_x(),)


@scenario
def test_extend_with_a_generator_that_reads_the_list():
    def f(x):
        seen = []
        seen.extend(k for k in (1, 2, 1, 3, 2) if k not in seen)
        return x * len(seen), seen

    return f, lambda: (_x(),)


@scenario
def test_extend_an_outside_list_with_a_generator():
    def f(x, sums):
        sums.extend(sums[-1] + v for v in x)
        return x * 2

    return f, lambda: (_x(), [0.0]), lambda: (_x(), [0.0])


@scenario
def test_iadd_with_a_map_that_reads_the_list():
    def f(x):
        sums = [0.0]
        sums += (sums[-1] + v for v in (x[0], x[1], x[2]))
        return sums

    return f, lambda: (_x(),)


@scenario
def test_update_with_a_generator_that_reads_the_dict():
    def f(x):
        counts = {}
        counts.update((k, counts.get(k, 0) + 1) for k in "aab")
        return x * counts["a"], counts

    return f, lambda: (_x(),)


@scenario
def test_fromiter_stops_at_its_count():
    def f(x):
        it = iter(range(10))
        head = np.fromiter((k for k in it), float, count=4)
        return x + head, list(it)

    return f, lambda: (_x(),), lambda: (_x(),)


@scenario
def test_dunder_next_of_an_iterator():
    def f(x):
        it = iter(x)
        return it.__next__() + it.__next__()

    return f, lambda: (_x(),), lambda: (_x(),)


@scenario
def test_product_of_enumerate_then_an_exit():
    def f(x, out):
        for (i, v), j in itertools.product(enumerate(x), range(2)):
            out[2 * i + j] = v
        return out

    return f, lambda: (_x(), np.zeros(8)), lambda: (_x(), np.zeros(5))


@scenario
def test_product_of_reversed_is_returned():
    def f(x):
        return x + 1, set(itertools.product(reversed(range(2)), range(2)))

    return f, lambda: (_x(),), lambda: (_x(),)


@scenario
def test_product_of_enumerate_is_copied():
    def f(x):
        for (i, v), _j in itertools.product(enumerate(x), range(3)):
            x[i] = v + 1.0
        return x

    return f, lambda: (_x(),)


@scenario
def test_product_of_dict_values_is_copied():
    def f(x):
        d = {"a": x[0], "b": x[1]}
        total = 0.0
        for u, v in itertools.product(d.values(), repeat=2):
            d["b"] = u + v
            total += u * v
        return total

    return f, lambda: (_x(),)


@scenario
def test_product_of_map():
    def f(x):
        calls = 0

        def g(v):
            nonlocal calls
            calls += 1
            return v * 2

        total = 0.0
        for v, j in itertools.product(map(g, x), range(3)):
            total += v * j
        return total, calls

    return f, lambda: (_x(),)


@pytest.mark.exits("CPython draws the extra item")
@scenario
def test_zip_draws_one_more_from_a_map():
    def f(x, y):
        calls = 0

        def g(v):
            nonlocal calls
            calls += 1
            return v * 2

        total = 0.0
        for a, b in zip(map(g, x), y, strict=False):
            total += a * b
        return total, calls

    return f, lambda: (_x(), np.ones(2))


@pytest.mark.falls_back("the tracer meets the exception")
@scenario
def test_strict_zip_of_a_list_that_grows():
    def f(x):
        left, total = [1.0, 2.0], 0.0
        for a, b in zip(left, (x[0], x[1]), strict=True):
            total += a * b
            if len(left) < 3:
                left.append(3.0)
        return total

    return f, lambda: (_x(),)


@pytest.mark.exits("CPython raises the exception")
@scenario
def test_map_of_none():
    def f(x, g):
        return list(map(g, (x[0], x[1])))

    return f, lambda: (_x(), None)


@scenario
def test_iterator_stays_exhausted():
    def f(x):
        items, total = [x[0], x[1]], 0.0
        it = iter(items)
        for v in it:
            total += v
        items.append(x[2])
        for v in it:
            total += v
        return total

    return f, lambda: (_x(),)


@pytest.mark.falls_back("the tracer meets the exception")
@scenario
def test_generator_with_wrong_arguments():
    def gen(a):
        yield a

    def f(x):
        unused = gen(x, x)  # noqa: F841
        return x + 1

    return f, lambda: (_x(),)


@scenario
def test_dunder_iter_of_a_constant_list():
    def f(x):
        it = [1.0, 2.0, 3.0].__iter__()
        return x * next(it)

    return f, lambda: (_x(),), lambda: (_x(),), lambda: (_x(),)


@scenario
def test_dunder_getitem_of_a_constant_list():
    def f(x):
        part = [1.0, 2.0, 3.0].__getitem__(slice(0, 2))
        part.append(0.0)
        return x + 1, tuple(part)

    return f, lambda: (_x(),), lambda: (_x(),)


@scenario
def test_two_loops_over_one_iterator():
    def f(x):
        items, total = iter((1, 2, 3, 4)), x * 0
        for a in items:
            for b in items:
                total = total + x * a * b
        return total

    return f, lambda: (_x(),)


@scenario
def test_product_of_a_product_is_rebuilt():
    def f(x):
        pairs = itertools.product(itertools.product(range(2), range(2)), repeat=2)
        try:
            y = x[7]
        except IndexError:
            y = 0.0
        return y, list(pairs)

    return f, lambda: (np.arange(9.0),), lambda: (_x(),)


@pytest.mark.exits("an integer outgrows 64 bits")
@scenario
def test_product_of_a_product_exits_in_the_loop():
    def f(x):
        total = 1
        for (a, b), (c, d) in itertools.product(itertools.product(range(3), range(3)), repeat=2):
            x[a + b + c + d] += 1
            total = total * 7 + a
        return total

    return f, lambda: (np.zeros(9),)


@functools.cache
def _up_to_two(value):
    if value > 2:
        raise StopIteration
    return value


@scenario
def test_next_inside_a_map_ends_it():
    def f(x, weights):
        total = 0.0
        for weight in map(lambda _: next(weights), range(5)):  # noqa: C417
            total += (x * weight).sum()
        return total

    return f, *[lambda: (np.ones(3), iter([1.0, 2.0]))] * 2


@scenario
def test_stop_iteration_after_a_store_ends_a_map():
    def f(x, calls):
        def step(value):
            calls[0] += 1
            if value > 2:
                raise StopIteration
            return value

        return sum(map(step, x)), list(map(step, x))

    return f, *[lambda: (np.arange(5.0), np.zeros(1))] * 2


@scenario
def test_stop_iteration_from_an_untraced_call():
    def f(x, kind):
        if kind == "map":
            return x * sum(map(_up_to_two, range(5)))
        if kind == "filter":
            return x * sum(filter(_up_to_two, range(5)))
        return x * sum(_up_to_two(k) for k in range(5))

    kinds = ["map", "filter", "generator"] * 2
    return f, *(lambda kind=kind: (np.ones(3), kind) for kind in kinds)


@scenario
def test_a_generator_that_delegates_is_summed():
    def terms(x):
        yield from (x, 2 * x)
        yield from (x * k for k in range(3))

    def total(x):
        return sum(terms(x))

    return total, lambda: (_x(),)
