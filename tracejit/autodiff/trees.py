"""Trees: nested tuples, lists, dicts and dataclasses, both real and symbolic."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tracejit.autodiff.errors import GradientError
from tracejit.frontend.classes import in_class
from tracejit.frontend.guards import outside
from tracejit.frontend.model.examples import UNKNOWN
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Fields, Ref, Sym, assemble, class_of
from tracejit.frontend.objects import attributes, container_reads, containers, sequences
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ITEMS, NAMES


class Opened(NamedTuple):
    """One container of a tree."""

    #: `tuple` for any sequence, or else `dict` or the dataclass.
    kind: type
    #: By position, key or field, in the order of the leaves.
    parts: dict[Any, Any]

    def is_like(self, other: Opened) -> bool:
        return self.kind is other.kind and self.parts.keys() == other.parts.keys()

    def describe(self) -> str:
        if self.kind is tuple:
            return f"a sequence of {len(self.parts)}"
        return f"a dict of {list(self.parts)}" if self.kind is dict else f"a {self.kind.__name__}"


def opened(tree: Any) -> Opened | None:
    """The outermost container, or None for a leaf."""
    cls = type(tree)
    if cls in (list, tuple) or (isinstance(tree, tuple) and hasattr(cls, "_fields")):
        return Opened(tuple, dict(enumerate(tree if cls is list else tuple.__iter__(tree))))
    if _is_record(cls):
        return Opened(cls, {x.name: getattr(tree, x.name) for x in dataclasses.fields(cls)})
    return Opened(dict, tree) if cls is dict else None


def traced_opened(t: Tracer, tree: Sym) -> Opened | None:
    """`opened`, at trace time. A container that is too long to open counts as a leaf."""
    cls = class_of(tree)
    if isinstance(tree, tuple):
        return Opened(tuple, dict(enumerate(tree)))
    if cls is list and (items := sequences.unpack(t, tree)) is not None:
        return Opened(tuple, dict(enumerate(items)))
    if cls is dict and (keys := containers.keys(t, tree)) is not None:
        return Opened(dict, {key: container_reads.getitem(t, tree, key) for key in keys})
    if cls is not None and _is_record(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        return Opened(cls, {name: attributes.load(t, tree, name) for name in names})
    return None


def mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """A tree of the same form, with `change(leaf)` for each leaf."""
    cls = type(tree)
    if cls is list:
        return [mapped(item, change) for item in tree]
    if cls is tuple or (isinstance(tree, tuple) and hasattr(cls, "_fields")):
        return tuple.__new__(cls, [mapped(item, change) for item in tuple.__iter__(tree)])
    if cls is dict:
        return {key: mapped(item, change) for key, item in tree.items()}
    if _is_record(cls):
        made = object.__new__(cls)
        for field in dataclasses.fields(cls):
            object.__setattr__(made, field.name, mapped(getattr(tree, field.name), change))
        for name in _extra_names(tree):
            vars(made)[name] = vars(tree)[name]
        return made
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(tree, found.append)
    return found


def _is_record(cls: type | None) -> bool:
    return cls is not None and dataclasses.is_dataclass(cls)


def _extras(cls: Any, names: Iterable[str]) -> list[str]:
    """The attributes of a dataclass instance that are not fields, and so count as constants.

    The value of a `cached_property` is left out, so that it is computed again from the new fields.
    """
    fields = {field.name for field in dataclasses.fields(cls)}
    others = (name for name in names if name not in fields)
    return [x for x in others if not isinstance(in_class(cls, x), functools.cached_property)]


def _extra_names(record: Any) -> list[str]:
    return _extras(type(record), getattr(record, "__dict__", ()))


def _traced_extra_names(t: Tracer, record: Sym) -> list[str]:
    if type(record) is Ref:
        return _extras(record.cls, t.heap[record].keys)
    example = outside.example(record)
    if example is UNKNOWN or not hasattr(example, "__dict__"):
        return []
    has_names = py.EQUAL.of(py.Apply(tuple).of(py.GetAttr("__dict__")))
    outside.test(t, record, has_names, tuple(vars(example)), changed_by=(ITEMS, NAMES))
    return _extra_names(example)


def traced_leaves(t: Tracer, tree: Sym) -> list[Any]:
    found: list[Any] = []
    traced_map(t, tree, found.append)
    return found


def form_of(t: Tracer, tree: Sym) -> Sym:
    """A tree's containers as they are now, since a function may go on to change them."""
    return traced_map(t, tree, lambda _: None)


def filled(t: Tracer, form: Sym, items: Iterable[Sym]) -> Sym:
    """A tree of this form, with these leaves."""
    rest = iter(items)
    return traced_map(t, form, lambda _: next(rest))


def matching(t: Tracer, form: Sym, tree: Sym, role: str) -> list[Sym]:
    """The part of `tree` at each leaf of `form`. None stands for a whole part that is all None."""
    cls, own = class_of(form), class_of(tree)
    if form is None:
        return [tree]
    if tree is None:
        return [None] * len(traced_leaves(t, form))
    pairs: Iterable[tuple[Sym, Sym]] | None = None
    if cls is dict and own is dict:
        keys = containers.keys(t, form) or ()
        if set(keys) == set(containers.keys(t, tree) or ()):
            pairs = (
                (container_reads.getitem(t, form, x), container_reads.getitem(t, tree, x))
                for x in keys
            )
    elif cls is own and cls is not None and _is_record(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        pairs = ((attributes.load(t, form, x), attributes.load(t, tree, x)) for x in names)
    elif all(x is not None and issubclass(x, tuple | list) for x in (cls, own)):
        wanted, given = sequences.unpack(t, form) or (), sequences.unpack(t, tree) or ()
        pairs = zip(wanted, given, strict=True) if len(wanted) == len(given) else None
    if pairs is None:
        raise GradientError(
            f"{role} must have the same containers, of the same lengths and keys, as the values "
            "that they belong to.",
            t.where,
        )
    return [leaf for part, given in pairs for leaf in matching(t, part, given, role)]


def traced_map(
    t: Tracer, tree: Sym, change: Callable[[Sym], Sym], is_leaf: Callable[[Sym], bool] | None = None
) -> Sym:
    """`mapped`, at trace time. `is_leaf` may keep a container from being opened."""
    cls, each = class_of(tree), functools.partial(traced_map, t, change=change, is_leaf=is_leaf)
    if is_leaf is not None and is_leaf(tree):
        return change(tree)
    if isinstance(tree, tuple):
        return assemble(type(tree), [each(item) for item in tree])
    if cls is list and (items := sequences.unpack(t, tree)) is not None:
        return containers.new_list(t, [each(item) for item in items])
    if cls is dict and (keys := containers.keys(t, tree)) is not None:
        return containers.new_dict(
            t, {key: each(container_reads.getitem(t, tree, key)) for key in keys}
        )
    if cls in (list, dict):
        raise GradientError(
            f"this {cls.__name__} is too long to differentiate, or its keys are not strings. "
            "Use an array.",
            t.where,
        )
    if cls is not None and _is_record(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        fields = {name: each(attributes.load(t, tree, name)) for name in names}
        extras = {name: attributes.load(t, tree, name) for name in _traced_extra_names(t, tree)}
        return t.new(cls, Fields.of(fields | extras))
    return change(t.canonical(tree))
