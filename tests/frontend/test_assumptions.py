"""Calls that break what a trace might take for granted about objects and numbers."""

import functools
import io
import tempfile
import types
import typing
import warnings

import numpy as np
import pytest
from scenarios import scenario

import tracejit


def _x():
    return np.array([1.0, 2.0, 3.0, 4.0])


def _args(*rows):
    """One maker for each row. Lists in a row become arrays."""
    return [
        lambda row=row: tuple(np.array(x) if type(x) is list else x for x in row) for row in rows
    ]


@scenario
def test_none_after_a_dtype():
    def f(x, dtype):
        return x + 1 if dtype is None else x.astype(dtype) + 1

    def ints():
        return np.arange(4)

    return f, lambda: (ints(), np.dtype(float)), lambda: (ints(), None)


@scenario
def test_name_or_class_after_a_dtype():
    def f(x, dtype):
        return x.astype(dtype) * 2, isinstance(dtype, str), isinstance(dtype, np.dtype)

    return (
        f,
        lambda: (_x(), np.dtype("float32")),
        lambda: (_x(), "float32"),
        lambda: (_x(), np.float32),
    )


@scenario
def test_cached_property_waits_for_earlier_stores():

    class Box:
        def __init__(self, w):
            self.w = w

        @functools.cached_property
        def total(self):
            return float(self.w.sum())

    holder = types.SimpleNamespace()

    def f(x):
        box = holder.box
        box.w[:] = x * 2
        return box.total

    def warm():
        holder.box = Box(np.zeros(4))
        assert holder.box.total == 0
        return (_x(),)

    def cold():
        holder.box = Box(np.zeros(4))
        return (_x(),)

    return f, warm, cold


@scenario
def test_getattr_hook_waits_for_earlier_stores():

    class Settings:
        def __getattr__(self, name):
            if name != "scale":
                raise AttributeError(name)
            return self.base * 2.0

    holder = types.SimpleNamespace()

    def f(x):
        s = holder.s
        s.base = 5.0
        return x * s.scale

    def make(own):
        def make_args():
            holder.s = Settings()
            holder.s.base = 1.0
            if own:
                holder.s.scale = 3.0
            return (_x(),)

        return make_args

    return f, make(True), make(False)


@pytest.mark.exits("a guard fails in mid-call")
@scenario
def test_instance_shadows_a_method_on_an_escaped_object():

    class Layer:
        def __init__(self, act):
            self.act = act

        def act(self, x):
            return x + 100

    kept = []

    def f(x):
        layer = Layer(np.negative)
        kept.append(layer)
        return layer.act(x)

    return f, lambda: (_x(),), lambda: (_x(),)


@pytest.mark.exits("a guard fails in mid-call")
@scenario
def test_instance_shadows_a_method_in_a_long_list():

    class Layer:
        def act(self, v):
            return v + 1.0

    layers = [Layer() for _ in range(70)]
    layers[3].act = lambda v: v * 1000.0

    def f(x):
        for layer in layers:
            x = layer.act(x)
        return x

    return f, lambda: (_x(),), lambda: (_x(),), lambda: (_x(),)


@scenario
def test_instance_shadows_a_static_method():

    class Model:
        @staticmethod
        def act(x):
            return x + 1

    model = Model()

    def f(x):
        return model.act(x)

    def patched():
        model.act = np.negative
        return (_x(),)

    return f, lambda: (_x(),), patched


@scenario
def test_class_gains_an_attribute():

    class Config:
        pass

    def f(x):
        return x * getattr(Config(), "scale", 1.0)

    def patched():
        Config.scale = 3.0
        return (_x(),)

    return f, lambda: (_x(),), patched


@scenario
def test_class_gains_bool():

    class Switch:
        pass

    switch = Switch()

    def f(x):
        return x + 1 if switch else x - 1

    def patched():
        Switch.__bool__ = lambda self: False
        return (_x(),)

    return f, lambda: (_x(),), patched


@pytest.mark.exits("CPython makes the assignment")
@scenario
def test_class_is_reassigned():

    class Off:
        pass

    class On:
        pass

    holder = types.SimpleNamespace()

    def f(x):
        state = holder.state
        state.__class__ = On
        return x + 1 if isinstance(state, On) else x - 1

    def make_args():
        holder.state = Off()
        return (_x(),)

    return f, make_args, make_args


@scenario
def test_named_tuple_mutable_default():
    shared = []

    class Job(typing.NamedTuple):
        x: object
        flags: list = shared

    def f(x):
        job = Job(x)
        return job.x + 1 if job.flags else job.x - 1

    def grown():
        shared.append(1)
        return (_x(),)

    return f, lambda: (_x(),), grown


@scenario
def test_class_as_a_key():
    sign = [1]

    class Key:
        def __init__(self, v):
            self.v = v * sign[0]

        def __lt__(self, other):
            return self.v < other.v

    def f(x):
        return x * min((1, 2, 3), key=Key)

    def flipped():
        sign[0] = -1
        return (_x(),)

    return f, lambda: (_x(),), flipped


@pytest.mark.exits("CPython makes the assignment")
@scenario
def test_defaults_of_an_inner_function_are_replaced():
    def f(x):
        def g(k=1.0):
            return x * k

        g.__defaults__ = (5.0,)
        return g()

    return f, lambda: (_x(),), lambda: (_x(),)


@pytest.mark.exits("Python code changes the array in mid-call")
@scenario
def test_setflags_then_store():
    def f(x):
        x.setflags(write=False)
        x[0] = 9.0
        return x.sum()

    return f, lambda: (_x(),), lambda: (_x(),)


@pytest.mark.exits("CPython makes the assignment")
@scenario
def test_flags_writeable_then_store():
    def f(x):
        y = x * 2
        y.flags.writeable = False
        try:
            y += 1
        except ValueError:
            return y, "refused"
        return y, "written"

    return f, lambda: (_x(),), lambda: (_x(),), lambda: (_x(),)


@pytest.mark.exits("a guard fails in mid-call")
@scenario
def test_seterr_in_mid_call():
    def f(x, out):
        old = np.seterr(divide="raise")
        try:
            for i in range(len(x)):
                out[i] = 1.0 / x[i]
        except FloatingPointError:
            return "caught"
        finally:
            np.seterr(**old)
        return "passed"

    def make_args():
        return np.array([1.0, 0.0, 2.0, 4.0]), np.zeros(4)

    return f, make_args, make_args, make_args


@pytest.mark.exits("a guard fails in mid-call")
@scenario
def test_error_filter_in_mid_call():
    def f(x, out):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                for i in range(len(x)):
                    out[i] = 1.0 / x[i]
            except RuntimeWarning:
                return "caught"
        return "passed"

    def make_args():
        return np.array([1.0, 0.0, 2.0, 4.0]), np.zeros(4)

    return f, make_args, make_args, make_args, make_args


@scenario
def test_print_to_a_stream_written_in_python():

    class Counter(io.TextIOBase):
        def write(self, text):
            self.size += len(text)
            return len(text)

    stream = Counter()
    stream.size = 0

    def f(x):
        print("hello", file=stream)
        return x * stream.size

    return f, lambda: (_x(),), lambda: (_x(),)


@scenario
def test_hasattr_call_on_a_number():
    def f(x, rate):
        return x * (2.0 if hasattr(rate, "__call__") else rate)  # noqa: B004

    return f, lambda: (_x(), 0.5), lambda: (_x(), _x())


@scenario
def test_getattr_call_on_an_array():
    def f(x):
        return x + 1 if getattr(x, "__call__", None) is None else x - 1  # noqa: B004

    return f, lambda: (_x(),)


@pytest.mark.exits("CPython raises the exception")
@scenario
def test_dict_get_with_a_keyword():
    def f(x, options):
        return x + 1, options.get("scale", default=2.0)

    return f, lambda: (_x(), {"a": 1.0})


@pytest.mark.exits("CPython raises the exception")
@scenario
def test_double_star_of_pairs():
    def f(x):
        pairs = [("a", x + 1)]
        return {**pairs}

    return f, lambda: (_x(),)


@pytest.mark.exits("CPython raises the exception")
@scenario
def test_type_query_of_an_array():
    def f(x):
        return x + 1 if np.issubdtype(x, np.floating) else x - 1

    return f, lambda: (_x(),)


@scenario
def test_numpy_int_in_a_set_of_tuples():
    def f(k):
        return k + 1, k[1] in {(1,), (2,)}

    return f, lambda: (np.arange(4),)


@scenario
def test_merged_closures():
    def scaler(k):
        return lambda v: v * k

    def f(x):
        g = scaler(2.0) if x[0] > 0 else scaler(3.0)
        return g(x)

    return f, lambda: (_x(),), lambda: (-_x(),)


@scenario
def test_attribute_named_like_a_builtin():
    stats = types.SimpleNamespace(max=0.0)

    def f(x):
        if x[0] > 0:
            stats.max = x[0]
            return x[1]
        return max(x[1], x[2])

    return f, lambda: (_x(),), lambda: (-_x(),)


@scenario
def test_table_of_hash_constants():
    def f(keys):
        primes = (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9)
        total = 0
        for k in keys:
            total += primes[k] % 1000
        return total

    return f, *_args(([0, 1, 2, 1],))


@scenario
def test_table_of_huge_ints_is_compared():
    def f(picks, values):
        count = 0
        for i in range(len(picks)):
            if int(values[i]) < (10, 2**64)[picks[i]]:
                count += 1
        return count

    return f, *_args(([0, 1, 1, 0], [5, 50, 500, 5000]))


@pytest.mark.exits("a guard fails in mid-call")
@scenario
def test_seterr_before_a_nested_jitted_call():
    def double(a):
        a *= 2.0

    inner = tracejit.jit(double, hot=0)

    @functools.lru_cache(maxsize=0)
    def be_strict():
        np.seterr(all="raise")
        for _ in range(3):
            inner(np.ones(4))

    def f(x, y):
        before = np.geterr()
        try:
            be_strict()
            x /= y
            x += 1
        finally:
            np.seterr(**before)
        return x

    return f, *_args(*[([1.0, 2.0], [1.0, 0.0])] * 3)


@scenario
def test_zero_step_in_a_list_slice():
    def f(x, step):
        x += 1
        return [x, x, x][::step]

    return f, lambda: (_x(), 0), lambda: (_x(), 1.5), lambda: (_x(), 2)


@scenario
def test_merged_functions_of_other_closures():
    scale = 3.0

    def plain(v):
        return v + 1

    def scaled(v):
        return v * scale

    def f(x, first, second):
        chosen = first if x[0] > 0 else second
        return chosen(x)

    def make(sign):
        return lambda: (sign * _x(), plain, scaled)

    return f, make(1), make(-1), make(-1), make(1), make(-1)


@scenario
def test_tag_test_of_an_unknown_object():

    @functools.lru_cache(maxsize=0)
    def same(value):
        return value

    def f(x):
        other = same(None)
        chosen = other if x[0] > 0 else None
        return chosen is other, x * 2

    return f, *_args(([-1.0],), ([1.0],))


@scenario
def test_signs_of_nan_at_a_merge():
    def f(x):
        mark = float("nan") if x[0] > 0 else -float("nan")
        return np.copysign(x, mark)

    return f, *_args(([1.0, 2.0],), ([-1.0, 2.0],))


@scenario
def test_a_memmap_keeps_its_class_and_takes_a_new_shape():
    def f(table):
        row = table[0]
        row.shape = (2, 2)
        return row.sum(0), np.array(table, subok=True)

    def make():
        with tempfile.TemporaryFile() as file:
            table = np.memmap(file, float, "w+", shape=(3, 4))
        table[:] = _x()
        return (table,)

    return f, make


@scenario
def test_each_plain_view_of_a_memmap_is_a_new_object():
    def f(table):
        first, second = np.asarray(table), np.asarray(table)
        return first is second, first + second

    def make():
        with tempfile.TemporaryFile() as file:
            return (np.memmap(file, float, "w+", shape=4),)

    return f, make, make
