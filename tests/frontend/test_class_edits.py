"""A class that changes after tracing is seen to, between calls and in the middle of one."""

import ast
import textwrap
from pathlib import Path

import numpy as np
import pytest
from compiler_faults import no_compiler_faults
from frontend.differential import plain

import tracejit
from tracejit.frontend.model import class_record
from tracejit.runtime import tracing

PROGRAM = """
import abc, dataclasses, enum, random, typing
import numpy as np

log = []

class Meta(type): pass
class Root: pass
class Other:
    k = property(lambda self: 11.0, lambda self, value: None)
    def scale(self): return 13.0
class Setting: pass
class Base(Root):
    def scale(self): return 2.0
class Model(Base, metaclass=Meta):
    rate, setting = 1.5, Setting()
    def __init__(self): self.k = 1.0
    def __add__(self, other): return 3.0
    def __enter__(self): return 1.0
    def __exit__(self, *details): pass
    def twice(self): return 2 * super().scale()
class Bare: k = 1.0
class Indexed:
    def __class_getitem__(cls, key): return 2.0
class Slotted:
    __slots__ = "k"
    def __init__(self): self.k = 1.0
class Sized:
    def __len__(self): return 0
class Shape(abc.ABC):
    def area(self): return 1.0
class Point(typing.NamedTuple):
    x: float
    y: float = 2.0
class Level(enum.IntEnum): LOW, HIGH = 1, 2
class Mode(enum.Enum): FAST, SLOW = 1, 2
@dataclasses.dataclass
class Record:
    a: float = 1.0
    b: float = 2.0

model, sized, point, rng = Model(), Sized(), Point(1.0, 3.0), random.Random(0)

def stored(target):
    target.k = 4.0
    return target.k

def removed(target):
    target.spare = 1.0
    del target.spare
    return 1.0

def entered(target):
    with target as value:
        return value

def grown(total):
    total += 1
    return total

def noting(result):
    return lambda *args: log.append(len(args)) or result

def edit():
    exec(pending.pop() if pending else "", globals())

pending = []
"""
PROPERTY = "property(lambda self: 7.0, lambda self, value: log.append(value))"
DOUBLING = "lambda self, name, value: object.__setattr__(self, name, value * 2)"
EDITS = [
    ("Model().k", f"Model.k = {PROPERTY}"),
    ("Model().k", f"Root.k = {PROPERTY}"),
    ("Model().k", f"Model.__setattr__ = {DOUBLING}"),
    ("Model().k", "Model.__getattribute__ = lambda self, name: 9.0"),
    ("Model().k", "Model.__new__ = lambda cls: Other()"),
    ("Model().k", "Meta.__call__ = lambda cls: Other()"),
    ("Model().k", "Model.__bases__ = (Other, Base)"),
    ("Bare().k", "Bare.__init__ = lambda self: setattr(self, 'k', 5.0)"),
    ("Shape().area()", "Shape.__abstractmethods__ = frozenset({'area'})"),
    ("model.k", "Model.k = property(noting(7.0))"),
    ("model.k", "Model.__getattribute__ = noting(9.0)"),
    ("stored(model)", f"Base.k = {PROPERTY}"),
    ("stored(model)", f"Base.__setattr__ = {DOUBLING}"),
    ("removed(model)", "Model.__delattr__ = lambda self, name: setattr(self, 'k', 8.0)"),
    ("getattr(model, 'extra', 1.0)", "Model.__getattr__ = noting(6.0)"),
    ("hasattr(Model(), 'extra')", "Root.extra = 1"),
    ("Model().setting is Model.setting", "Setting.__get__ = lambda *_: object()"),
    ("Model().rate", "Model.rate = property(lambda self: 4.0)"),
    ("Model.rate", "Meta.rate = property(noting(4.0))"),
    ("model.twice()", "Model.__bases__ = (Other, Base)"),
    ("Model().scale()", "Base.scale = staticmethod(lambda: 5.0)"),
    ("callable(model)", "Root.__call__ = noting(1.0)"),
    ("isinstance(model, Other)", "Base.__bases__ = (Other,)"),
    ("isinstance(model, Root)", "Base.__bases__ = (Other,)"),
    ("isinstance(3, Model)", "Meta.__instancecheck__ = noting(True)"),
    ("isinstance(model, Other)", "Base.__bases__ = (Root, Other)"),
    ("issubclass(Base, Other)", "Base.__bases__ = (Other,)"),
    ("len(str(Bare))", "Bare.__qualname__ = 'Renamed'"),
    ("grown(model)", "Model.__iadd__ = lambda self, other: 8.0"),
    ("model + 1", "del Model.__add__"),
    ("2.0 if model else 3.0", "Root.__len__ = lambda self: 0"),
    ("2.0 if sized else 3.0", "Sized.__bool__ = lambda self: True"),
    ("len(sized)", "Sized.__len__ = staticmethod(lambda: 4)"),
    ("Point(1.0).y", "Point.__new__.__defaults__ = (5.0,)"),
    ("Point(1.0).y", "Point.__new__.__defaults__ = None"),
    ("Point(1.0).y", "Point.__new__ = lambda cls, x: tuple.__new__(cls, (x, 9.0))"),
    ("Point(1.0).y", "Point.y = Point.x"),
    ("point.y", "Point.y = property(lambda self: 6.0)"),
    ("point[0]", "Point.__getitem__ = lambda self, k: 6.0"),
    ("sum(point)", "Point.__iter__ = lambda self: iter([7.0])"),
    ("point._replace(x=2.0).x", "Point._replace = lambda self, x: self"),
    ("Level.HIGH + 1", "Level.__add__ = lambda self, other: 40"),
    ("2 * Level.HIGH", "Level.__rmul__ = lambda self, other: 40"),
    ("Mode.FAST == Mode.SLOW", "Mode.__eq__ = lambda self, other: True"),
    ("Mode.FAST.value", "Mode.value = property(lambda self: 30)"),
    ("2.0 if Mode.FAST else 3.0", "Mode.__bool__ = lambda self: False"),
    ("dataclasses.replace(Record(), a=3.0).b", f"Record.b = {PROPERTY}"),
    ("model.k", "model.__class__ = Other"),
    ("Indexed[0]", "Indexed.__class_getitem__ = noting(3)"),
    ("entered(model)", "Model.__enter__ = noting(5.0)"),
    ("Slotted().k", f"Slotted.k = {PROPERTY}"),
    ("rng.random() < 2", "rng.random = lambda: 3.0"),
]


def load(body):
    names = {"__name__": "program"}
    exec(compile(PROGRAM + textwrap.dedent(body), "program.py", "exec"), names)
    return names


def outcome(function, names):
    try:
        result = function(np.ones(2))
    except (TypeError, AttributeError) as error:
        result = type(error)
    return plain([result, names["log"], object.__getattribute__(names["model"], "__dict__")])


@pytest.fixture
def interpreted(monkeypatch):
    """Guards are the same without machine code, and the tests far quicker."""
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")


@pytest.mark.parametrize(("use", "change"), EDITS)
@pytest.mark.parametrize("is_mid_call", [False, True], ids=["between calls", "in a call"])
def test_an_edit_is_seen(interpreted, use, change, is_mid_call):
    body = f"def f(x):\n a = x * ({use})\n {'edit()' if is_mid_call else 'pass'}\n"
    seen = []
    for wrap in (lambda f: f, tracejit.jit(hot=0)):
        names = load(f"{body} return a, x * ({use})")
        function = wrap(names["f"])
        with no_compiler_faults():
            seen.append([outcome(function, names) for _ in range(3)])
            compiled = function is names["f"] or function.stats().trace_runs
            names["pending"].append(change)
            if not is_mid_call:
                names["edit"]()
            seen[-1] += [outcome(function, names) for _ in range(2)]
    assert seen[1] == seen[0]
    assert compiled == 3


@pytest.mark.parametrize("has_tags", [True, False])
def test_only_an_edit_that_matters_costs_a_trace(monkeypatch, has_tags):
    assert class_record.has_version_tags()
    monkeypatch.setattr(class_record, "has_version_tags", lambda: has_tags)
    names = load("def f(x):\n Bare.k += 1\n return x * Bare().k * Model().scale()")
    f = tracejit.jit(names["f"], hot=0, strict=True)
    for k in range(2, 5):
        names["Model"].unused = k
        assert f(np.ones(2)).tolist() == [2.0 * k] * 2
    assert f.stats().traces == 1
    names["Model"].scale = lambda self: 0.5
    assert f(np.ones(2)).tolist() == [2.5] * 2
    assert (f.stats().traces, f.stats().trace_runs) == (2, 4)


def test_an_instance_made_before_an_edit_in_the_same_call_is_rebuilt_as_it_was(interpreted):
    seen = []
    for wrap in (lambda f: f, tracejit.jit(hot=0)):
        names = load("def f(x):\n made = Model()\n edit()\n return x * made.k")
        function = wrap(names["f"])
        seen.append([outcome(function, names)])
        names["pending"].append(f"Model.k = {PROPERTY}")
        seen[-1].append(outcome(function, names))
    assert seen[1] == seen[0]


def test_the_text_of_a_constant_follows_the_print_options(interpreted):
    def f(x):
        return x * 2, repr(np.True_), f"{np.dtype(float).type(1) / 3!r}"

    jitted = tracejit.jit(f, hot=0, strict=True)
    for legacy in (False, "1.25"):
        with np.printoptions(legacy=legacy):
            assert plain(jitted(np.ones(2))) == plain(f(np.ones(2)))


def test_a_retrace_names_the_edit(interpreted):
    names = load("def f(x): return x * Model().k")
    f = tracejit.jit(names["f"], hot=0)
    f(np.ones(2))
    exec(f"Root.k = {PROPERTY}", names)
    f(np.ones(2))
    assert f.stats().rows[-1].retraced_because == "Model.k has changed"


def test_a_stored_trace_is_validated_by_the_same_record(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path))
    traced, trace_call = [], tracing.trace_call
    monkeypatch.setattr(tracing, "trace_call", lambda *args: traced.append(1) or trace_call(*args))
    seen = []
    for name in "uuvk":  # The disk cache's key has no such names.
        names = load(f"Root.{name} = {PROPERTY}\ndef f(x): return x * Model().k * Shape().area()")
        seen.append((tracejit.jit(names["f"], hot=0)(np.ones(1))[0], len(traced)))
    assert seen == [(1.0, 1), (1.0, 1), (1.0, 1), (7.0, 2)]


@pytest.mark.no_jit_here("it reads the tracer's source")
def test_the_tracer_has_no_other_way_into_a_class():
    unguarded = {"in_class", "hasattr", "__mro__", "__bases__", "mro", "getattr_static"}
    exempt = {"classes", "class_record", "lookups"}  # the recorder
    exempt |= {"iterators", "resume", "reenter"}  # These run on real objects, after tracing.
    exempt |= {"examples", "finalisers"}  # These look at examples, which `lookups.admit` guards.
    exempt |= {"prospective"}  # It only guesses which unread variables a region should keep.
    found = []
    for path in (Path(tracejit.__file__).parent / "frontend").rglob("*.py"):
        for node in () if path.stem in exempt else ast.walk(ast.parse(path.read_text("utf-8"))):
            is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
            name = node.func.id if is_call else getattr(node, "attr", None)
            found += [f"{path.name}:{node.lineno}"] if name in unguarded else []
    assert not found
