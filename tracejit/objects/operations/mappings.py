"""Dicts and sets. Searching is native. Adding a key is CPython's, so the order is its own."""

from __future__ import annotations

import collections
import enum
import functools
import operator
from collections.abc import Iterator
from typing import Any

from tracejit.backend.builder import Function, Reg
from tracejit.frontend.classes import ABSENT
from tracejit.objects.composites import protocols
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.narrowing import class_of, loaded
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import BOOL
from tracejit.objects.model.shapes import Shape
from tracejit.objects.model.values import NONE, Call, Const, Form, Mixed, Num, Outcome, Ref, Value
from tracejit.objects.native import access, tables
from tracejit.objects.native.access import held, is_null
from tracejit.objects.operations import attributes, generic, sequences, slots
from tracejit.objects.operations.registry import intrinsic

DICTS = (dict,)
SETS = (set, frozenset)
#: The function that says whether a dict is one that the program's links point into.
IS_NAMESPACE = "is_namespace"

#: How a key is passed: "i64" for an int, "ptr" for an object, "member" for an enum's member and its
#: name, or a tuple of such forms.
_Form = Any


def _is_hashed_plainly(p: Path, kind: kinds.Kind | None) -> bool:
    if kind is None or not kind.is_instance:
        return kind is None or kind in kinds.LEAVES or kind.is_tuple or kind.cls is frozenset
    base = tuple if kind.is_tuple else object
    return all(p.in_class(kind.cls, x) is vars(base)[x] for x in ("__hash__", "__eq__"))


def _is_member(p: Path, key: Value) -> bool:
    """Whether it is an enum's member, which is equal only to itself and has its name's hash."""
    cls = class_of(p, key)
    if cls is None or not issubclass(cls, enum.Enum) or p.failures:
        return False
    return all(p.in_class(cls, x) is getattr(enum.Enum, x) for x in ("__hash__", "__eq__"))


def _has_member(p: Path, key: Value) -> bool:
    """If so, CPython runs Python code to hash it."""
    return any(_is_member(p, x) for x in list(p.state.reachable([key])))


def _hashed_by_python(p: Path, key: Value, *others: Ref) -> Ref:
    has_member, ref = _has_member(p, key), boxing.real(p, key)
    if has_member:
        p.before_other_code(ref, *others)
    return ref


def _is_row_of_ints(p: Path, key: Value) -> bool:
    if type(key) is not Ref or key.kind is None or key.kind.cls is not tuple or p.failures:
        return False
    parts = [key.shape.part((key.kind.length, k)) for k in range(key.kind.length or 0)]
    return bool(parts) and all(part.predicted() == [kinds.INT] for part in parts)


def _items(p: Path, key: Value) -> list[Value]:
    thing = p.state.thing(key)
    return thing.items if thing else sequences.known_items(p, key) or []


def _taken_apart(p: Path, key: Value, leaves: list[Reg]) -> _Form:
    """The key's form, or None if only Python can hash it. Its registers are added to `leaves`."""
    key = p.state.latest(key)
    kind = narrowing.kind_of(p, key)
    if _is_member(p, key):
        name = attributes.load(p, key, Const("_name_"))
        if type(name) is not Ref or name.kind is not kinds.STR:
            return None
        leaves += [boxing.real(p, key).reg, name.reg]
        return "member"
    if not _is_hashed_plainly(p, kind):
        return None
    if p.state.thing(key, Form.TUPLE) is not None or _is_row_of_ints(p, key):
        forms = tuple(_taken_apart(p, x, leaves) for x in _items(p, key))
        return None if None in forms else forms
    number = narrowing.as_number(p, key)
    if number is not None and number.reg.elem == "i64" and not p.failures:
        leaves.append(number.reg)
        return "i64"
    leaves.append(boxing.real(p, key).reg)
    return "ptr"


def _hash(fn: Function, form: _Form, leaves: Iterator[Reg]) -> Reg:
    if type(form) is tuple:
        return tables.hash_of_tuple(fn, [_hash(fn, part, leaves) for part in form])
    leaf = next(leaves)
    leaf = next(leaves) if form == "member" else leaf
    found = tables.hash_of_int(leaf) if form == "i64" else fn.call("py_hash", "i64", leaf)
    is_sure = tables.is_own_hash(leaf) if form == "i64" else fn.icmp("ne", found, tables.NO_HASH)
    with fn.when(~is_sure, rare=True):
        fn.ret(fn.convert("inttoptr", fn.const("i64", tables.UNSURE), "ptr"))
    return found


def _comparison(form: _Form, leaves: Iterator[Reg]) -> tables.Comparison:
    if type(form) is tuple:
        return functools.partial(
            tables.compare_with_tuple, parts=[_comparison(x, leaves) for x in form]
        )
    leaf = next(leaves)
    if form == "member":
        next(leaves)
    if form == "i64":
        return functools.partial(tables.compare_with_int, value=leaf)
    return lambda key: leaf.fn.call("py_same", "i64", key, leaf)


def _spelt(form: _Form) -> str:
    return f"[{' '.join(map(_spelt, form))}]" if type(form) is tuple else str(form)


def find(p: Path, table: Ref, key: Value) -> Reg | None:
    """The address of a key's value or of a set's member, which is null if there is none."""
    leaves: list[Reg] = []
    if (form := _taken_apart(p, key, leaves)) is None:
        return None
    is_set = class_of(p, table) in SETS
    name = f"search {'set' if is_set else 'dict'} {_spelt(form)}"
    if name not in p.unit.module.functions:
        fn = p.unit.module.function(name, "ptr", ["ptr", *(x.elem for x in leaves)])
        fn.attributes += ["noinline", "willreturn", "memory(read)"]
        container, *parts = fn.parameters
        search = tables.search_set if is_set else tables.search_dict
        search(container, _hash(fn, form, iter(parts)), _comparison(form, iter(parts)))
    found = p.fn.call(name, "ptr", table.reg, *leaves)
    is_sure = p.fn.icmp("ne", p.fn.convert("ptrtoint", found, "i64"), tables.UNSURE)
    p.require(is_sure, "only Python can compare a key")
    return found


def _table(p: Path, value: Value, classes: tuple[type, ...], method: str) -> Ref | None:
    cls = class_of(p, value)
    if cls is None or not (issubclass(cls, dict) if classes is DICTS else cls in classes):
        return None
    base = dict if classes is DICTS else cls
    is_inherited = p.in_class(cls, method) is vars(base).get(method)
    return boxing.real(p, value) if is_inherited else None


def _found(
    p: Path, table: Value, key: Value, classes: tuple[type, ...], method: str
) -> tuple[Ref, Reg] | None:
    ref = _table(p, table, classes, method)
    slot = ref and find(p, ref, key)
    return (ref, slot) if ref and slot else None


def _item_shape(table: Ref, key: Value) -> Shape:
    return table.shape.under(key.value if type(key) is Const else None)


@intrinsic(operator.contains, resolved=1)
def _contains(p: Path, table: Value, key: Value) -> Outcome:
    found = _found(p, table, key, DICTS, "__contains__") or _found(
        p, table, key, SETS, "__contains__"
    )
    return found and Num(BOOL, ~is_null(found[1]))


@intrinsic(operator.getitem, resolved=1)
def _get_item(p: Path, table: Value, key: Value) -> Outcome:
    if (found := _found(p, table, key, DICTS, "__getitem__")) is None:
        return None
    (ref, slot), cls = found, class_of(p, table)
    if (missing := p.in_class(cls or dict, "__missing__")) is ABSENT and p.catcher() is not None:
        p.either(~is_null(slot), Call(Const(protocols.missing), [key]))
    elif missing is ABSENT:
        p.expect(~is_null(slot), "a key is missing")
    elif cls is collections.defaultdict:
        p.either(~is_null(slot), Call(Const(protocols.filled_by_factory), [table, key]))
    elif type(missing) in attributes.METHODS:
        p.either(~is_null(slot), Call(Const(missing), [table, key]))
    else:
        return None
    return loaded(p, held(slot), _item_shape(ref, key))


@intrinsic(dict.get, resolved=1)
def _get(p: Path, table: Value, key: Value, default: Value = NONE) -> Outcome:
    if (found := _found(p, table, key, DICTS, "get")) is None:
        return None
    p.either(~is_null(found[1]), default)
    return loaded(p, held(found[1]), _item_shape(found[0], key))


@intrinsic(dict.setdefault, resolved=1)
def _set_default(p: Path, table: Value, key: Value, default: Value = NONE) -> Outcome:
    stores_plainly = _table(p, table, DICTS, "__setitem__") is not None
    if not stores_plainly or (found := _found(p, table, key, DICTS, "setdefault")) is None:
        return None
    p.either(~is_null(found[1]), Call(Const(protocols.filled_by_default), [table, key, default]))
    return loaded(p, held(found[1]), found[0].shape.part("item"))


def _require_no_namespace(p: Path, table: Ref) -> None:
    is_namespace = p.fn.call(IS_NAMESPACE, "i1", p.fn.pool, table.reg)
    p.require(~is_namespace, "a store goes to a module's globals")


@intrinsic(operator.setitem, resolved=1)
def set_item(p: Path, table: Value, key: Value, value: Value) -> Outcome:
    if (found := _found(p, table, key, DICTS, "__setitem__")) is None:
        return None
    (ref, slot), fn, value = found, p.fn, p.state.latest(value)
    shape = _item_shape(ref, key)
    _require_no_namespace(p, ref)
    p.either(~is_null(slot), Call(Const(add_item), [ref, key, value]))
    if type(value) in (Num, Mixed) or narrowing.kind_of(p, value) in kinds.LEAVES:
        return slots.store(p, slot, value, shape)
    # CPython has to see any other value, in case the collector must now track the dict.
    p.own(Ref(access.incref(held(slot)), shape))
    boxing.admit(shape, item := boxing.real(p, value))
    name = _hashed_by_python(p, key, ref, item)
    return generic.status_of(p, fn.call("PyDict_SetItem", "i32", ref.reg, name.reg, item.reg))


def add_item(table: dict[Any, Any], key: Any, value: Any) -> None:
    """Stands for a store under a key that a search has just failed to find."""
    table[key] = value


@intrinsic(add_item, resolved=1)
def _add_item(p: Path, table: Value, key: Value, value: Value) -> Outcome:
    ref, item = boxing.real(p, table), boxing.real(p, value)
    name = _hashed_by_python(p, key, ref, item)
    boxing.admit(ref.shape.part("key"), name)
    boxing.admit(_item_shape(ref, key), item)
    return generic.added(
        p, p.fn.call("PyDict_SetItem", "i32", ref.reg, name.reg, item.reg), name, item
    )


def _take(p: Path, table: Value, key: Value, method: str, default: Value | None) -> Outcome:
    if _has_member(p, key) or (found := _found(p, table, key, DICTS, method)) is None:
        return None
    ref, slot = found
    _require_no_namespace(p, ref)
    if default is None:
        p.expect(~is_null(slot), "a key is missing")
    else:
        p.either(~is_null(slot), default)
    item, shape = held(slot), ref.shape.part("item")
    value = loaded(p, item, shape) if method == "pop" else None
    # The dict matches its own key at once. Freeing the two waits for the path's release.
    name = p.own(Ref(access.incref(held(access.at(slot, -8))), ref.shape.part("key")))
    kind = narrowing.kind_of(p, value) if value and type(value) is not Const else None
    p.own(Ref(access.incref(item), shape, kind))
    generic.status_of(p, p.fn.call("PyDict_DelItem", "i32", ref.reg, name.reg))
    return value or NONE


@intrinsic(dict.pop, resolved=1)
def _pop(p: Path, table: Value, key: Value, default: Value | None = None) -> Outcome:
    return _take(p, table, key, "pop", default)


@intrinsic(operator.delitem, resolved=1)
def _delete(p: Path, table: Value, key: Value) -> Outcome:
    return _take(p, table, key, "__delitem__", None)


@intrinsic(set.add, resolved=1)
def add(p: Path, members: Value, key: Value) -> Outcome:
    if (found := _found(p, members, key, (set,), "add")) is None:
        return None
    p.either(is_null(found[1]), NONE)
    boxing.admit(found[0].shape.part("item"), member := _hashed_by_python(p, key, found[0]))
    return generic.added(p, p.fn.call("PySet_Add", "i32", found[0].reg, member.reg), member)


def _register_removal(method: object, is_strict: bool) -> None:
    @intrinsic(method, resolved=1)
    def remove(p: Path, members: Value, key: Value) -> Outcome:
        if _has_member(p, key) or (found := _found(p, members, key, (set,), "discard")) is None:
            return None
        ref, slot = found
        if is_strict:
            p.expect(~is_null(slot), "a key is missing")
        else:
            p.either(~is_null(slot), NONE)
        # A set matches a member with itself at once, and freeing it waits for the path's release.
        member = p.own(Ref(access.incref(held(slot)), ref.shape.part("item")))
        return generic.status_of(p, p.fn.call("PySet_Discard", "i32", ref.reg, member.reg))


_register_removal(set.remove, is_strict=True)
_register_removal(set.discard, is_strict=False)


def new(p: Path, cls: type) -> Ref:
    return p.made(boxing.make(p, cls), kinds.kind(cls))


def _register_empty(cls: type) -> None:
    @intrinsic(cls)
    def empty(p: Path) -> Outcome:
        return new(p, cls)


_register_empty(dict)
_register_empty(set)
_register_empty(collections.deque)
