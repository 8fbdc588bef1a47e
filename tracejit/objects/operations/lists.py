"""Operations on whole lists: repeating, searching, and handing them to NumPy."""

from __future__ import annotations

import operator
from typing import Any

from tracejit.ir.originals import np
from tracejit.objects.composites import conversions, lists, reductions
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.narrowing import class_of
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import FLOAT, INT, NP_FLOAT, NP_INT
from tracejit.objects.model.values import NONE, Call, Const, Outcome, Value
from tracejit.objects.native import layout
from tracejit.objects.native.access import Memory, read, write
from tracejit.objects.operations import flows, generic, resizing, sequences

# Their forms for a list of known length are tried before those for any list.
from tracejit.objects.operations import small_reductions, ufuncs, vector_functions  # noqa: F401  # isort: skip
from tracejit.objects.operations.registry import intrinsic
from tracejit.objects.operations.views import view_of

_ORDERED = ({INT}, {FLOAT}, {INT, FLOAT}, {kinds.STR})


def _copying(p: Path, function: Any, items: Value, *args: Value) -> Value:
    """A new list with the items of this one. Making it runs no Python code."""
    ref = boxing.real(p, items)
    (shape := p.shape("result").add(kinds.LIST)).part("item").unify(ref.shape.part("item"))
    return generic.quietly(p, function, [ref, *args], shape)


@intrinsic(operator.mul)
def _repeat(p: Path, left: Value, right: Value) -> Outcome:
    for items, count in ((left, right), (right, left)):
        if class_of(p, items) is list and class_of(p, count) is int:
            return _copying(p, operator.mul, items, count)
    return None


@intrinsic(operator.add)
def _concatenate(p: Path, left: Value, right: Value) -> Outcome:
    if class_of(p, left) is not list or class_of(p, right) is not list:
        return None
    one, other = boxing.real(p, left), boxing.real(p, right)
    one.shape.part("item").unify(other.shape.part("item"))
    return _copying(p, operator.add, one, other)


@intrinsic(list, list.copy)
def _copy(p: Path, items: Value) -> Outcome:
    return _copying(p, list.copy, items) if class_of(p, items) is list else None


@intrinsic(tuple)
def _freeze(p: Path, items: Value) -> Outcome:
    if class_of(p, items) is not list:
        return None
    if (known := sequences.known_items(p, items)) is not None:
        return p.new_tuple(known)
    flows.follow(p, shape := p.shape("result"), tuple, [ref := boxing.real(p, items)])
    return generic.quietly(p, tuple, [ref], shape)


@intrinsic(operator.delitem)
def _delete(p: Path, items: Value, key: Value) -> Outcome:
    return resizing.pop(p, items, key) and NONE if class_of(p, items) is list else None


def _is_compared_natively(p: Path, value: Value) -> bool:
    kind = narrowing.kind_of(p, value)
    if kind is not None and kind.is_instance:
        return p.in_class(kind.cls, "__eq__") is vars(object)["__eq__"]
    return kind is not None and kind.cls in (int, float, bool, str, tuple)


def _register_search(method: Any, composite: Any) -> None:
    @intrinsic(method)
    def search(p: Path, items: Value, sought: Value) -> Outcome:
        is_native = class_of(p, items) is method.__objclass__ and _is_compared_natively(p, sought)
        return Call(Const(composite), [items, sought]) if is_native else None


_register_search(list.remove, lists.remove)
for _cls in (list, tuple):
    _register_search(_cls.index, lists.position_of)
    _register_search(_cls.count, lists.count_of)


@intrinsic(lists.exchange_contents)
def _exchange_contents(p: Path, one: Value, other: Value) -> Outcome:
    if class_of(p, one) is not list or class_of(p, other) is not list:
        return None
    refs = boxing.real(p, one), boxing.real(p, other)
    refs[0].shape.part("item").unify(refs[1].shape.part("item"))
    fields = (layout.LENGTH, "i64"), (layout.LIST_ITEMS, "ptr"), (layout.LIST_ROOM, "i64")
    for offset, elem in fields:
        words = [read(ref.reg, offset, elem, Memory.SIZE) for ref in refs]
        for ref, word in zip(refs, reversed(words), strict=True):
            write(ref.reg, offset, word, Memory.SIZE)
    p.effect()
    return NONE


def _predicted_items(p: Path, items: Value) -> set[kinds.Kind]:
    is_list = class_of(p, items) is list
    return set(boxing.real(p, items).shape.part("item").predicted()) if is_list else set()


@intrinsic(lists.may_be_ordered)
def _may_be_ordered(p: Path, keys: Value) -> Outcome:
    """Numbers, strings, or short tuples with one of the two in each place."""
    columns = [shape := boxing.real(p, keys).shape.part("item")]
    if len(found := shape.predicted()) == 1 and found[0].cls is tuple and found[0].length in (2, 3):
        columns = [shape.part((found[0].length, k)) for k in range(found[0].length)]
    return Const(all(set(x.predicted()) in _ORDERED for x in columns))


def class_of_numbers(p: Path, items: Value) -> Const | None:
    """`int` or `float`, if it is a list that is predicted to hold only those or NumPy's like."""
    found = _predicted_items(p, items)
    if found and found <= {INT, NP_INT} and np.dtype(int) == np.int64:
        return Const(int)
    return Const(float) if found and found <= {FLOAT, NP_FLOAT} else None


def _register_reduction(function: Any, composite: Any) -> None:
    @intrinsic(function)
    def reduce(p: Path, items: Value) -> Outcome:
        cls = class_of_numbers(p, items)
        return cls and Call(Const(composite), [Const(function), items, cls])


@intrinsic(np.array, np.asarray)
def _as_array(p: Path, items: Value) -> Outcome:
    cls = class_of_numbers(p, items)
    return cls and Call(Const(conversions.as_array), [items, cls])


@intrinsic(np.stack, keywords=("axis",))
def _stack(p: Path, rows: Value, axis: Value = Const(0)) -> Outcome:  # noqa: B008
    found = [x.detail for x in _predicted_items(p, rows) if x.cls is np.ndarray and x.detail]
    if len(found) != 1 or found[0][1] != 1 or found[0][0].kind not in "biuf":
        return None
    is_plain = type(axis) is Const and type(axis.value) is int and axis.value in (0, 1, -1)
    return Call(Const(conversions.stacked), [rows, axis, Const(found[0][0])]) if is_plain else None


@intrinsic(operator.getitem)
def _gather(p: Path, array: Value, indices: Value) -> Outcome:
    view = view_of(p, array) if class_of(p, indices) is list else None
    cls = class_of_numbers(p, indices) if view is not None and view.rank == 1 else None
    return Call(Const(conversions.gathered), [array, indices]) if cls and cls.value is int else None


for _function in (np.max, np.min, np.argmax, np.argmin):
    _register_reduction(_function, reductions.extreme)
for _ufunc in (np.exp, np.log, np.sqrt, np.std, np.var):
    _register_reduction(_ufunc, conversions.on_array)
_register_reduction(np.sum, reductions.total)
_register_reduction(np.mean, reductions.total)
