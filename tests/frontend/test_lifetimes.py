"""Objects last, and keep their identity, for as long as something holds them."""

import enum
import functools
import os
import tempfile
import weakref

import numpy as np
import pytest
from scenarios import scenario


def _x():
    return np.array([1.0, 2.0, 3.0, 4.0])


def _one():
    return (_x(),)


@scenario
def test_mapped_partial_keeps_its_start_state():
    def run(state, x, k):
        for v in x:
            state = {"v": state["v"] + v * k}
        return state["v"]

    def f(x):
        a, b = map(functools.partial(run, {"v": x[1]}, x), [1, 2])
        return a, b

    return f, *[lambda: (np.arange(40.0),)] * 2


@scenario
def test_state_mapped_twice_is_unchanged():
    def last(s, x):
        for v in x:
            s = {"v": s["v"] + v}
        return s["v"]

    def f(x):
        start = {"v": x[1]}
        return list(map(last, [start, start], [x, x]))

    return f, *[lambda: (np.arange(40.0),)] * 2


@scenario
def test_list_held_by_zip_is_unchanged():
    def last(s, x):
        for v in x:
            s = [s[0] + v]
        return s[0]

    def f(x):
        rows = [[x[1]], [x[2]]]
        return list(zip(rows, map(lambda s: last(s, x), rows)))  # noqa: B905, C417

    return f, *[lambda: (np.arange(40.0),)] * 2


@scenario
def test_iterator_mapped_twice_is_used_up():
    def f(x):
        it = iter([x[0], x[1]])
        return list(map(list, [it, it]))

    return f, _one, _one


@scenario
def test_iterator_in_a_mapped_partial_keeps_its_place():
    def take(it, v):
        return next(it) if v > 1 else 0

    def f(x):
        return list(map(functools.partial(take, iter(range(10, 20))), x))

    return f, _one, _one


@scenario
def test_temporary_file_lives_until_return():
    def f(x):
        file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        path = file.name
        x.tofile(path)
        size = os.path.getsize(path)
        other = tempfile.NamedTemporaryFile()  # noqa: SIM115
        name = other.name
        return size, os.path.exists(name)

    return f, _one, _one, _one


@scenario
def test_weak_parent_lives_until_return():
    class Node:
        def __init__(self, x, parent=None):
            self.x = x
            self.parent = parent and weakref.ref(parent)

    def f(x):
        root = Node(x)
        child = Node(x * 2, root)
        return child.parent().x + child.x

    return f, _one, _one, _one, _one, _one, _one


@scenario
def test_array_lives_while_its_address_is_used():
    import ctypes

    def f(x):
        a = x * 2
        address = a.ctypes.data
        b = np.sort(x + 100)
        c = b.copy()
        c.tolist()
        return np.frombuffer(ctypes.string_at(address, 32)).copy(), b, c

    return f, _one, _one, _one, _one


@pytest.mark.exits("CPython runs the exception handler")
@scenario
def test_del_finalises_after_a_handover():
    class Writer:
        def __init__(self, log):
            self.log = log

        def __del__(self):
            self.log.append("closed")

    def f(x, log):
        w = Writer(log)
        try:  # noqa: SIM105
            x[0] = x[int(x[3])]
        except IndexError:
            pass
        del w
        return len(log)

    return f, *[lambda: (_x(), [])] * 4


@scenario
def test_partial_keeps_its_identity():
    def f(x, hooks):
        hook = functools.partial(np.multiply, 2)
        hooks.append(hook)
        y = hooks[0](x)
        hooks.remove(hook)
        return y, len(hooks)

    return f, lambda: (_x(), []), lambda: (_x(), [])


@scenario
def test_partial_keeps_its_attributes():
    def scale(x, k):
        return x * k

    def f(x):
        p = functools.partial(scale, k=2)
        functools.update_wrapper(p, scale)
        return {p.__name__: p(x)}

    return f, _one, _one


@scenario
def test_partial_keeps_its_keywords():
    def g(x, k):
        return x * k

    def f(x):
        p = functools.partial(g, k=2)
        p.keywords["k"] = 3
        return p(x)

    return f, _one, _one, _one


@scenario
def test_permutation_keeps_the_dicts():
    def f(x):
        jobs = [{"n": 0}, {"n": 1}]
        for job in np.random.default_rng(0).permutation(jobs):
            job["done"] = x[0]
        return jobs

    return f, _one, _one, _one


@scenario
def test_object_array_keeps_its_items():
    def f(x):
        row = {"n": 0}
        held = np.array([row, x], dtype=object, copy=True)
        held[0]["n"] = 1
        return row

    return f, _one, _one, _one


@scenario
def test_dict_keys_keep_their_class():
    class Mode(enum.StrEnum):
        A = "a"

    def f(x, d):
        return [(type(k).__name__, x * v) for k, v in d.items()]

    return (
        f,
        lambda: (_x(), {"a": 1.0}),
        lambda: (_x(), {Mode.A: 1.0}),
        lambda: (_x(), {np.str_("a"): 1.0}),
    )
