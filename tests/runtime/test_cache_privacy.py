"""The disk cache gives away none of the user's strings and numbers."""

import struct
import textwrap

import numpy as np
import pytest
from frontend.differential import plain

import tracejit
from tracejit.cache import cipher
from tracejit.runtime import tracing
from tracejit.runtime.stored import pickling

SLOW = pytest.mark.slow
TEXT, NUMBER, REAL = "made-up-token", 1_234_577, 123456.789
HEADER = """
import argparse, collections, dataclasses, enum, types
import numpy as np

def sink(*args):
    return globals() and None
"""
#: Each defines `read(argument)`, which gives the value that the test put in `VALUE`.
PLACES = {
    "argument": "def read(argument): return argument",
    "global": "def read(_): return VALUE",
    "attribute": "box = types.SimpleNamespace(v=VALUE)\ndef read(_): return box.v",
    "option": "box = argparse.Namespace(v=VALUE)\ndef read(_): return box.v",
    "slot": "class Box: __slots__ = 'v'\nbox = Box()\nbox.v = VALUE\ndef read(_): return box.v",
    "class": "class Box: v = VALUE\ndef read(_): return Box().v",
    "cell": "read = (lambda v: lambda _: v)(VALUE)",
    "default": "def read(_, v=VALUE): return v",
    "tuple": "pair = (0, (VALUE,))\ndef read(_): return pair[1][0]",
    "field": "P = collections.namedtuple('P', 'v', defaults=[VALUE])\ndef read(_): return P().v",
    "enum": "E = enum.Enum('E', {'A': VALUE})\ndef read(_): return E.A.value",
    "item": "table = {'v': VALUE}\ndef read(_): return table['v']",
}
#: The value, what `f` does with it, and whether that makes it a constant of the trace.
USES = {
    "text": (TEXT, "sink(v); return x * 2, f'<{v}>', v.upper(), v[::-1]", True),
    "bytes": (TEXT.encode(), "return x * 2, v + b'!'", True),
    "float": (REAL, "return x * v + v", False),
    "NumPy's float": (np.float64(REAL), "return x * v + v", False),
    "int": (NUMBER, "return x * v + (v + 1)", False),
    "trips": (NUMBER, "for i in range(v): x[i % 3] += 1\n return x", False),
    "size": (NUMBER, "return np.ones(v).sum() * x", False),
    "int key": (NUMBER, "return x * {v: 2.0}.get(v, 1.0) * [v, v][len({v: 0}) - 1]", None),
    "fixed int": (NUMBER, "d = {}\n d[v] = x\n return d[v] * next(iter(d))", True),
    "fixed float": (REAL, "d = {}\n d[v] = x\n return d[v] * next(iter(d))", True),
}


def forms_of(value):
    """The bytes in which pickle, marshal, text or machine code would hold it."""
    if isinstance(value, str | bytes):
        return [TEXT.encode(), TEXT.upper().encode(), TEXT[::-1].encode()]
    packed = [struct.pack(order + "d", value) for order in "<>"]
    near = range(value - 1, value + 2) if type(value) is int else ()
    return [*packed, *(struct.pack("<i", n) for n in near), str(value).encode()]


def shows(data, value):
    return any(form in data for form in forms_of(value))


class Cache:
    """A private disk cache, with a view of what is written to it before it is encrypted."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.traces, self.plaintexts = folder, 0, []
        monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(folder))
        trace_call, encrypt = tracing.trace_call, cipher.encrypt

        def counted(*args):
            self.traces += 1
            return trace_call(*args)

        def noted(secret, data):
            self.plaintexts.append(data)
            return encrypt(secret, data)

        monkeypatch.setattr(tracing, "trace_call", counted)
        monkeypatch.setattr(cipher, "encrypt", noted)

    def run(self, source, value):
        """Compare a fresh copy with the plain function. Returns whether it had to be traced."""
        names, before = {"__name__": "program", "VALUE": value}, self.traces
        exec(compile(HEADER + textwrap.dedent(source), "program.py", "exec"), names)
        jitted = tracejit.jit(names["f"], hot=0)
        for _ in range(2):
            assert plain(jitted(np.ones(3), value)) == plain(names["f"](np.ones(3), value))
        assert jitted.stats().trace_runs == 2
        return self.traces > before

    def files(self):
        return b"".join(path.read_bytes() for path in self.folder.glob("*/*"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    return Cache(tmp_path / "cache", monkeypatch)


def check(cache, place, use):
    value, body, is_pinned = USES[use]
    source = f"{PLACES[place]}\ndef f(x, argument):\n v = read(argument)\n {body}"
    assert cache.run(source, value)
    assert not shows(cache.files(), value)
    assert is_pinned is not False or not any(shows(x, value) for x in cache.plaintexts)
    assert not cache.run(source, value)
    if is_pinned is not None:
        other = value[::-1] if isinstance(value, str | bytes) else value + 5
        assert cache.run(source, other) == is_pinned


@pytest.mark.parametrize("use", USES)
def test_no_use_of_a_value_stores_it(cache, use):
    check(cache, "argument", use)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "use", ["fixed int", *(pytest.param(x, marks=SLOW) for x in ("text", "float"))]
)
def test_no_place_of_a_value_stores_it(cache, place, use):
    check(cache, place, use)


@pytest.mark.parametrize("use", ["fixed int", "fixed float"])
def test_a_trace_cannot_be_opened_without_the_values_that_it_pins(cache, monkeypatch, use):
    value, body, _ = USES[use]
    source, opened = f"def f(x, v):\n {body}", []
    cache.run(source, value)
    loads = pickling.loads
    monkeypatch.setattr(pickling, "loads", lambda *args: opened.append(1) or loads(*args))
    cache.run(source, value + 5)
    assert not opened
    cache.run(source, value + 5)
    assert opened


@pytest.mark.parametrize(
    ("value", "source"),
    [
        (TEXT, "table = {VALUE: 2.0}\ndef f(x, _): return [x * v for v in table.values()]"),
        (TEXT, "def g(**k): return k\ndef f(x, v): return x * 2, g(**{v: 1})"),
        (NUMBER, "E = enum.IntEnum('E', {'A': VALUE})\ndef f(x, _): return x * (E.A + 0)"),
        (REAL, "data = np.full(3, VALUE)\ndef f(x, _): return x * data[0] + data"),
        (REAL, "data = [VALUE] * 99\ndef f(x, _): return x * data[int(x[0])]"),
    ],
    ids=["dict key", "keyword", "IntEnum", "array", "table"],
)
def test_other_data_is_not_stored(cache, value, source):
    cache.run(source, value)
    assert not shows(cache.files(), value)
    assert isinstance(value, str | int) or not any(shows(x, value) for x in cache.plaintexts)


@pytest.mark.exits("a guard on the type of a result fails")
def test_results_that_were_learnt_from_are_not_stored(cache):
    source = """
        results = [VALUE, None] * 9
        def draw(): return globals() and results.append(results.pop(0)) or results[0]
        def f(x, _):
            for _ in range(2):
                found = draw()
                x = x * (1.0 if found is None else found)
            return x
        """
    cache.run(source, REAL)
    assert cache.traces > 1
    assert not any(shows(x, REAL) for x in cache.plaintexts)


def test_a_trace_that_pins_a_value_out_of_the_keys_reach_is_not_stored(cache):
    source = "deep = [0] * 99 + [VALUE]\ndef f(x, _): return x * 2, deep[99] + '!'"
    names = {"__name__": "program", "VALUE": TEXT}
    exec(source, names)
    assert tracejit.jit(names["f"], hot=0)(np.ones(3), None)[1] == TEXT + "!"
    assert cache.plaintexts
    assert not any(shows(x, TEXT) for x in cache.plaintexts)


@pytest.mark.no_jit_here("a unit test of the cipher")
def test_only_the_same_secret_opens_what_is_unchanged():
    for data in (b"", b"\0\0a", bytes(range(256)) * 9):
        sealed = cipher.encrypt(b"secret", data)
        assert cipher.decrypt(b"secret", sealed) == data
        assert cipher.decrypt(b"secrets", sealed) is None
        assert cipher.decrypt(b"secret", sealed[:-1] + bytes([sealed[-1] ^ 1])) is None
        assert cipher.encrypt(b"secret", data)[-16:] != sealed[-16:]
