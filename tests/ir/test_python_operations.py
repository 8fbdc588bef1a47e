"""The source and the effects of Python operations."""

import pickle
import types

import numpy as np
import pytest

from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING, DRAWING, Field, World, overlap
from tracejit.ir.python.expressions import as_function
from tracejit.ir.python.operations import Basic
from tracejit.ir.python.spelling import spell_operation
from tracejit.ir.values import INT, Object, Value

pytestmark = pytest.mark.no_jit_here("it tests operations by themselves")

#: Each operation, with its source for the operands a, b, c and so on.
SOURCES = [
    (py.COPY, 2, "a"),
    (Basic.RELEASE, 1, "a"),
    (py.GET_ITEM, 2, "a[b]"),
    (py.SET_ITEM, 3, "a[b] = c"),
    (Basic.DEL_ITEM, 2, "del a[b]"),
    (Basic.GET_CELL, 1, "a.cell_contents"),
    (Basic.SET_CELL, 2, "a.cell_contents = b"),
    (Basic.DEL_CELL, 1, "del a.cell_contents"),
    (Basic.APPEND.of(py.COPY, py.TUPLE.of_next(2)), 3, "a.append((b, c))"),
    (Basic.CONTAINS, 2, "b in a"),
    (Basic.LACKS.of(py.GetAttr("__dict__")), 2, "b not in a.__dict__"),
    (py.NOT.of(Basic.BETWEEN), 3, "not (b <= a <= c)"),
    (Basic.OR.of(py.NOT, py.CALL), 2, "(not a) or b()"),
    (py.IS, 2, "a is b"),
    (Basic.IS_NOT, 2, "a is not b"),
    (py.EQUAL.of(py.SHAPE, py.TUPLE.of_next(1)), 2, "a.shape == (b,)"),
    (Basic.LESS, 2, "a < b"),
    (Basic.BETWEEN, 3, "b <= a <= c"),
    (Basic.AT_LEAST, 2, "a >= b"),
    (Basic.MULTIPLY.of(py.Apply(list)), 2, "list(a) * b"),
    (Basic.FLOOR_DIVIDE.of(py.GET_ITEM.of(py.GetAttr("strides"))), 3, "a.strides[b] // c"),
    (Basic.SELECT.of(py.TYPE_IS), 4, "c if (type(a) is b) else d"),
    (Basic.RESOLVE_VIEW, 2, "if type(a) is int: a = b[a]"),
    (py.GetAttr("t"), 1, "a.t"),
    (py.SetAttr("t"), 2, "a.t = b"),
    (py.SetAttr("t", is_raw=True), 2, "object.__setattr__(a, 't', b)"),
    (py.DelAttr("t"), 1, "delattr(a, 't')"),
    (py.GetClosureCell(2), 1, "a.__closure__[2]"),
    (py.Call(has_stub=True, keywords=("axis",)), 4, "a(b, c, axis=d)"),
    (py.Apply(np.asarray), 1, "helper(a)"),
    (py.CallMethod("join"), 2, "a.join(b)"),
    (py.Build(dict).of(py.COPY, py.Build(list).of(py.TUPLE.of(), py.COPY)), 2, "{a: [(), b]}"),
    (py.TypeIs(py.HAS_LENGTH), 3, "type(a) is b and len(a) == c"),
    (py.Unpacked(py.SHAPE), 1, "a.shape"),
]
HOSTILE = ["a b", "class", "__debug__", "{0}", "x'); boom('", 'x"\n', "\N{LATIN SMALL LIGATURE FI}"]
OBJECT, TABLE, ROWS, INDEX = map(Value, (Object(), Object(dict), Object(list), INT))
GLOBALS = {"w": 1}


def run(operation, *operands):
    return as_function(operation, len(operands), "<test>")(operands)


@pytest.mark.parametrize(("operation", "count", "text"), SOURCES, ids=[x[2] for x in SOURCES])
def test_an_operation_has_its_source_and_survives_pickling(operation, count, text):
    assert spell_operation(operation, list("abcd")[:count], lambda _: "helper") == text
    assert {operation: text}[pickle.loads(pickle.dumps(operation))] == text


def test_every_basic_operation_is_listed():
    assert {py.outermost(x[0]) for x in SOURCES} | {Basic.HAS_LAYOUT} >= set(Basic)


def test_the_layout_test_tells_class_dtype_rank_and_flags():
    x = np.zeros((3, 4))
    tagged = x.astype(np.dtype(float, metadata={"unit": "m"}))
    others = [x.view(np.recarray), x.astype(np.float32), tagged, x[0], x.T, None]
    found = [run(Basic.HAS_LAYOUT, each, x.dtype, 2, 1, 1) for each in (x, *others)]
    assert found == [True] + [False] * len(others)


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_name_stays_text(name):
    owner = types.SimpleNamespace()
    run(py.SetAttr(name), owner, dict)
    assert vars(owner) == {name: dict}
    assert run(py.GetAttr(name), owner) is dict
    assert run(py.CallMethod(name, keywords=(name, "k")), owner, 1, 2) == {name: 1, "k": 2}
    assert run(py.Call(keywords=(name,)), dict, 1) == {name: 1}
    run(py.DelAttr(name), owner)
    assert not vars(owner)


@pytest.mark.parametrize(
    ("store", "load", "may_find"),
    [
        ((py.SetAttr("t"), OBJECT, 1), (py.GetAttr("t"), TABLE), True),
        ((py.SetAttr("t"), OBJECT, 1), (py.GetAttr("total"), OBJECT), False),
        ((py.SetAttr("w"), OBJECT, 1), (py.GET_ITEM, GLOBALS, "w"), True),
        ((py.SetAttr("t"), OBJECT, 1), (py.LEN.of(py.GetAttr("t")), OBJECT), True),
        ((py.SET_ITEM, TABLE, "w", 1), (py.GetAttr("w"), OBJECT), True),
        ((py.SET_ITEM, TABLE, "w", 1), (py.GET_ITEM, TABLE, "v"), False),
        ((py.SET_ITEM, TABLE, "w", 1), (py.GET_ITEM, TABLE, OBJECT), True),
        ((py.SET_ITEM, TABLE, OBJECT, 1), (py.GET_ITEM, TABLE, "w"), True),
        ((py.SET_ITEM, ROWS, INDEX.operand, 1), (py.GET_ITEM, ROWS, 0), True),
        ((Basic.APPEND, ROWS, 1), (py.GET_ITEM, ROWS, -1), True),
        ((Basic.APPEND, ROWS, 1), (py.LEN, ROWS), True),
        ((Basic.APPEND, ROWS, 1), (py.GET_ITEM, TABLE, "w"), False),
        ((Basic.APPEND, ROWS, 1), (py.GET_ITEM, Value(Object(tuple)), 0), False),
        ((Basic.APPEND, ROWS, 1), (py.GetClosureCell(0), OBJECT), False),
        ((Basic.SET_CELL, OBJECT, 1), (Basic.GET_CELL, OBJECT), True),
        ((Basic.SET_CELL, OBJECT, 1), (py.GetAttr("t"), OBJECT), False),
        ((py.CALL, OBJECT), (py.GetAttr("t"), OBJECT), True),
        ((py.Call(declared=DRAWING), OBJECT), (py.GetAttr("t"), OBJECT), False),
    ],
)
def test_a_load_overlaps_the_stores_that_it_may_find(store, load, may_find):
    written, read = store[0].effects(store[1:]).writes, load[0].effects(load[1:]).reads
    assert overlap(written, read) == overlap(read, written) == may_find


def test_a_store_names_the_load_that_reads_it_back():
    assert py.load_for(py.SetAttr("t", is_raw=True)) == py.GetAttr("t")
    assert py.load_for(py.SET_ITEM) is py.GET_ITEM
    assert py.load_for(Basic.APPEND) is None


def test_the_tracers_findings_correct_what_an_operation_declares():
    def writes(op, operation, effect):
        return py.effects_of(Node(op, [TABLE, OBJECT], operation, effect=effect)).writes

    assert writes(Op.PYTHON, py.CALL, False) == ()
    assert writes(Op.PYTHON, py.GET_ITEM, True) == (ANYTHING,)
    assert writes(Op.PYTHON, py.SetAttr("t"), True) == (Field("t"),)
    assert writes(Op.DRAW, np.random.Generator.normal, True) == (World.RNG,)


def test_an_attribute_of_an_integer_literal_parses():
    assert eval(spell_operation(py.GetAttr("numerator"), ["12"], repr)) == 12
