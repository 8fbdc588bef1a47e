"""An object with a finaliser is released when CPython would release it."""

import gc
import os
import types
import weakref

import numpy as np
import pytest
from frontend.differential import observes, same, vector

import tracejit


class Resource:
    def __init__(self, log, name="r"):
        self.log, self.name, self.size = log, name, 2

    def __del__(self):
        self.log.append(self.name)


class Plain:
    pass


def _with_log():
    return vector(), []


def _with_holder():
    log = []
    return vector(), log, types.SimpleNamespace(item=Resource(log))


@observes(_with_log)
def test_a_rebound_local(x, log):
    held = Resource(log)
    before = len(log)
    held = None
    return before, len(log), x * 2, held


@observes(_with_log)
def test_a_local_lasts_past_its_last_use(x, log):
    held = Resource(log)
    y = x * held.size
    if y.sum() > 3:
        y = y + 1
    log.append("work")
    return list(log), y


@observes(_with_log)
def test_the_last_of_two_names(x, log):
    first = second = Resource(log)
    del first
    counts = [len(log)]
    del second
    return *counts, len(log)


def _use(x, log):
    if x[0] > 0:
        first, second = Resource(log, "first"), Resource(log, "second")
        log.append("used")
        return x * second.size * first.size
    return x


@observes(_with_log)
def test_the_locals_of_a_helper_go_in_order(x, log):
    return _use(x, log), _use(-x, log), list(log)


def _consume(resource, log):
    size = resource.size
    log.append("reading")
    del resource
    return size + len(log)


@observes(_with_log)
def test_the_argument_of_a_helper(x, log):
    return x * _consume(Resource(log), log), list(log)


@observes(_with_log)
def test_temporaries(x, log):
    Resource(log)
    first = len(log)
    size = Resource(log).size
    return first, len(log), x * size


@observes(_with_log)
def test_each_iteration_frees_the_last_ones(x, log):
    for k in range(len(x)):
        held = Resource(log)
        x[k] = len(log) * held.size
    log.append("after")
    return x, list(log)


@observes(_with_log)
def test_one_arm_of_a_branch(x, log):
    held = Resource(log)
    if x[1] > 5:
        del held
    counts = [len(log)]
    other = Resource(log)
    if x[1] > 1:
        other = None
    return counts, len(log), other


@observes(_with_log)
def test_containers_that_the_call_makes(x, log):
    items, table, holder = [Resource(log)], {"r": Resource(log)}, Plain()
    holder.item = Resource(log)
    log.append("made")
    items.pop()
    x[0] = len(log)
    del table["r"]
    x[1] = len(log)
    holder.item = None
    x[2] = len(log)
    return x


@observes(_with_log)
def test_a_list_that_grows(x, log):
    items = []
    for _ in range(int(x[2])):
        items.append(Resource(log))
    log.append("made")
    x[0] = len(log)
    items = None
    return x, len(log)


@observes(_with_log)
def test_a_cell(x, log):
    held = Resource(log)

    def drop():
        nonlocal held
        held = None

    before = len(log)
    drop()
    return before, len(log)


@observes(_with_holder)
def test_an_attribute(x, log, holder):
    y = x * holder.item.size + len(log)
    holder.item = 0
    return y + len(log)


@observes(_with_holder)
def test_an_attribute_that_a_local_still_holds(x, log, holder):
    item = holder.item
    y = x * item.size
    holder.item = None
    log.append("dropped")
    item = len(log)
    return y, item, list(log)


@pytest.mark.parametrize(
    "drop",
    [
        lambda table: table.pop(0),
        lambda table: table.clear(),
        lambda table: table.__setitem__(0, 1),
    ],
)
@pytest.mark.parametrize("container", [list, lambda items: dict(enumerate(items))])
def test_an_item(drop, container):
    def f(x, log, table):
        y = x * table[0].size + len(log)
        drop(table)
        return y + len(log)

    same(f, lambda: (vector(), log := [], container([Resource(log)])))


def test_a_place_that_held_nothing_when_it_was_traced():
    def f(x, log, holder):
        before = len(log)
        holder.item = None
        return x + before, len(log)

    jitted = tracejit.jit(f, hot=0)
    assert jitted(vector(), [], types.SimpleNamespace(item=1))[1] == 0
    assert jitted(*_with_holder())[1] == 1
    assert jitted.stats().trace_runs == 2


def _numbers(log):
    try:
        yield from range(5)
    finally:
        log.append("closed")


@observes(_with_log)
def test_a_generator_that_a_loop_leaves(x, log):
    for k in _numbers(log):
        if k == 2:
            break
        x = x + len(log)
    return x, len(log)


@observes(_with_log)
def test_weak_reference_callbacks(x, log):
    target, array = Plain(), x * 2
    weakref.finalize(target, log.append, "object")
    weakref.finalize(array, log.append, "array")
    log.append("alive")
    del array
    count = len(log)
    del target
    return count, list(log)


@pytest.mark.exits("CPython has to run the special methods")
@observes(lambda: (vector(), weakref.WeakValueDictionary()))
def test_a_weak_container(x, table):
    target = Plain()
    table["key"] = target
    count = len(table)
    del target
    return count, len(table)


@observes(_with_log)
def test_a_tuple_that_one_arm_drops(x, log):
    pair = Resource(log), 1
    before = len(log)
    if x[0] > 0:
        pair = None  # noqa: F841
    return before, len(log)


def _weakly_held():
    holder = types.SimpleNamespace(item=Plain(), array=vector())
    return holder, weakref.ref(holder.item), weakref.ref(holder.array)


@observes(_weakly_held)
def test_what_the_guard_has_read_is_let_go(holder, item, array):
    y = holder.array * (holder.item is not None)
    holder.item = holder.array = None
    return y, item() is None, array() is None


@pytest.mark.exits("CPython runs the exception handler")
@observes(_with_log)
def test_a_variable_lasts_after_an_exit(x, log):
    held = Resource(log)  # noqa: F841
    try:
        x[0] = x[int(x[3])]
    except IndexError:
        log.append("handled")
    return list(log)


@observes(_with_log)
def test_under_a_handler(x, log):
    try:
        next(_numbers(log))
        counts = [len(log)]
        y = _use(x, log)
        return counts, list(log), y
    finally:
        log.append("done")


def test_a_file_is_flushed_when_its_helper_returns(tmp_path):
    def save(path, x):
        if x.sum() > 0:
            out = open(path, "w")  # noqa: SIM115
            out.write("saved")

    def f(x, path):
        save(path, x * 2)
        return os.path.getsize(path)

    with pytest.warns(ResourceWarning):
        same(f, lambda: (vector(), str(tmp_path / "file")))


@pytest.mark.falls_back("it reads its own frame", falls_back=[True])
@pytest.mark.falls_back("the function is still cold", hot=[1])
@pytest.mark.parametrize("hot", [0, 1])
@pytest.mark.parametrize("falls_back", [False, True])
def test_tracing_keeps_no_argument_alive(hot, falls_back):
    def f(x, holder, items):
        return x * holder.item.size + items[0].size

    def g(x, holder, items):
        return len(locals())

    jitted = tracejit.jit(g if falls_back else f, hot=hot)
    gc.disable()
    try:
        x, log, holder = _with_holder()
        array = weakref.ref(x)
        jitted(x, holder, [Resource(log)])
        del x, holder
        assert log == ["r", "r"]
        assert array() is None
    finally:
        gc.enable()
    assert jitted.stats().traces == 1


@observes(_with_log)
def test_a_loop_lets_go_of_an_earlier_object(x, log):
    held = Resource(log)
    for k in range(len(x)):
        if x[k] == 3:
            held = None  # noqa: F841
        x[k] = len(log)
    return x


def test_a_loop_that_reuses_the_name_stays_native():
    def f(x, log):
        item = Resource(log)
        x = x * item.size
        for k in range(len(x)):
            item = np.sqrt(x[k])
            x[k] = item
        return x

    (jitted := tracejit.jit(f, hot=0))(*_with_log())
    assert "loop in Python" not in str(jitted.explain(*_with_log()))


@pytest.mark.no_jit_here("`explain` runs nothing")
def test_a_loop_over_an_object_with_a_finaliser_stays_native():
    def size_of(resource):
        return resource.size

    def f(x, holder):
        size_of(holder.item)
        for k in range(len(x)):
            item = holder.item
            x[k] = np.sqrt(x[k]) * size_of(item)
        return x

    x, _, holder = _with_holder()
    assert "loop in Python" not in str(tracejit.jit(f).explain(x, holder))


@pytest.mark.exits("a callee raises")
def test_an_exception_that_is_caught_lets_go_of_its_frames():
    freed = []

    class Fragile:
        def __init__(self):
            raise ValueError

        def __del__(self):
            freed.append(1)

    def attempt():
        freed.clear()
        try:  # noqa: SIM105
            Fragile()
        except ValueError:
            pass
        return len(freed)

    assert tracejit.jit(attempt, hot=0)() == attempt() == 1
