"""Calls of methods that are written in C: those of arrays, numbers, containers and strings."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, cast

from tracejit.frontend.calls import draws, library, operators, wrapped
from tracejit.frontend.calls.lowered import call_primitive, is_valid_call
from tracejit.frontend.classes import is_named_tuple
from tracejit.frontend.effects import contents, graph_breaks, opaque, reify
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model import polyfills
from tracejit.frontend.model.examples import UNKNOWN, Instance
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import (
    Fields,
    Method,
    Ref,
    Sym,
    assemble,
    class_of,
    is_literal,
)
from tracejit.frontend.model.wrapped import Wrapped
from tracejit.frontend.objects import (
    arraylikes,
    container_reads,
    container_writes,
    containers,
    mirrored_lists,
    sequences,
    stacked_lists,
    visits,
)
from tracejit.frontend.objects.arraylikes import as_arrays
from tracejit.frontend.objects.containers import DictView
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING
from tracejit.ir.values import (
    Operand,
    is_array,
    is_dynamic,
    is_numeric,
    next_serial,
    operand_in,
    type_of,
)
from tracejit.ops import numbers
from tracejit.ops.lowerings import COMPOSITES, PRIMITIVES
from tracejit.reasons import Note, ProgramRaises, Reason

_READING = frozenset({"get", "copy", "count", "index", "keys", "values", "items"})
#: Methods that change a container, and need no graph break if their arguments are data.
_MUTATING = frozenset(
    {"append", "insert", "extend", "clear", "reverse", "pop", "add", "setdefault", "update"}
    | {"appendleft", "popleft", "rotate", "remove", "discard", "sort"}
)
#: These compare what the container holds.
_SEARCHING = frozenset({"get", "count", "index", "remove", "discard", "add"})
_ITEM_BY_ITEM: dict[Any, Any] = {
    (list, "extend"): polyfills.extend,
    (collections.deque, "extend"): polyfills.extend,
    (dict, "update"): polyfills.update,
}


def lowered(t: Tracer, key: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Use a table's lowering of a function or method, or return `DECLINED`."""
    is_plain = not wrapped.holds_wrapped(t, [*args, *kwargs.values()])
    result = _for_numbers(t, key, args, kwargs) if is_plain else DECLINED
    return wrapped.call(t, key, args, kwargs) if result is DECLINED else result


def _for_numbers(t: Tracer, key: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    if key not in PRIMITIVES and key not in COMPOSITES:
        return DECLINED
    if not t.frame.trusted and not is_valid_call(key, len(args), tuple(kwargs)):
        return DECLINED
    if key in PRIMITIVES:
        return attempt(t, lambda: call_primitive(t, PRIMITIVES[key], args, kwargs))
    if library.is_data(t, [*args, *kwargs.values()]):
        with t.lowering():
            return attempt(t, lambda: t.call(COMPOSITES[key], *args, **kwargs))
    return DECLINED


def _of_number(
    t: Tracer, receiver: Operand, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    if name == "item" and not args and not kwargs:
        return numbers.to_python(t, numbers.element(t, receiver))
    if not is_array(receiver) and type_of(receiver).weak:
        if name == "conjugate" and not args and type_of(receiver).cls is complex:
            return operand_in(t.map(type_of(receiver), np.conjugate, [receiver]))
        return DECLINED
    return lowered(t, (np.ndarray, name), [receiver, *args], kwargs)


def _of_list(t: Tracer, ref: Ref, name: str, args: Sequence[Sym]) -> Sym:
    if stacked_lists.stacked(t, ref):
        return stacked_lists.call_method(t, ref, name, args)
    items, args = list(t.heap[ref]), list(args)
    if name == "copy" and not args:
        return containers.new_list(t, items)
    if name == "extend" and len(args) == 1:
        with t.mid_instruction():
            args = [sequences.unpack(t, args[0])]
        if args[0] is None:
            return DECLINED
    elif name in ("insert", "pop") and args:
        args[0] = containers.fixed_key(t, args[0])
        if type(args[0]) is not int:
            return DECLINED
    elif name not in ("append", "pop", "clear", "reverse") and not (
        name in _MUTATING | _READING and is_literal((*items, *args))
    ):
        return DECLINED
    return _on_copy(t, ref, items, name, args, tuple)


def _of_dict(t: Tracer, ref: Ref, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    items, args = t.heap[ref].as_dict(), list(args)
    if name in ("update", "merge") and len(args) <= 1:
        extra = as_mapping(t, args[0]) if args else {}
        if extra is None:
            return DECLINED
        if name == "merge" and extra.keys() & items.keys():
            raise ProgramRaises("a keyword argument is repeated")
        t.heap[ref] = Fields.of(items | extra | dict(kwargs))
        return None
    if name == "copy" and not args and not kwargs:
        return containers.new_dict(t, items)
    if args:
        args[0] = containers.fixed_key(t, args[0])
    if kwargs or name not in ("get", "pop", "setdefault", "clear", "popitem", "__setitem__"):
        return DECLINED
    if args and not containers.is_key(args[0]):
        return DECLINED
    return _on_copy(t, ref, items, name, args, Fields.of)


def _on_copy(t: Tracer, ref: Ref, items: Any, name: str, args: Sequence[Sym], freeze: Any) -> Sym:
    """Run the real method on a list or dict of the symbolic items, and keep what it leaves."""
    try:
        result: Sym = getattr(items, name)(*args)
    except (LookupError, TypeError, ValueError) as error:
        raise ProgramRaises(repr(error)) from None
    if name not in _READING:
        t.heap[ref] = freeze(items)
    return result


def as_mapping(t: Tracer, value: Sym) -> dict[Any, Sym] | None:
    """The items of a dict or of a sequence of pairs, if the keys are constants."""
    if class_of(value) is dict:
        pairs = container_reads.view_items(t, DictView(value, "items"))
    else:
        with t.mid_instruction():
            pairs = sequences.unpack(t, value)
    if pairs is None or not all(
        type(x) is tuple and len(x) == 2 and containers.is_key(x[0]) for x in pairs
    ):
        return None
    return dict(cast("Sequence[tuple[Any, Sym]]", pairs))


def _of_real(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    cls = class_of(receiver)
    if kwargs and name not in ("update", "sort"):
        return DECLINED
    is_keyed = cls is dict and name in ("get", "pop", "setdefault") and 1 <= len(args) <= 2
    is_keyed = is_keyed and containers.is_plain_lookup(t, receiver, args[0])
    if is_keyed and name == "get":
        present = containers.contains_key(t, receiver, args[0])
        if not is_dynamic(present):
            return container_reads.getitem(t, receiver, args[0]) if present else (*args, None)[1]
    if is_keyed and name == "setdefault" and containers.contains_key(t, receiver, args[0]) is True:
        return container_reads.getitem(t, receiver, args[0])
    if name == "append" and len(args) == 1:
        container_writes.append(t, receiver, args[0])
        return None
    inspected = args[:1] if name != "insert" else ()
    if is_keyed and name == "pop":
        present = containers.contains_key(t, receiver, args[0])
        if present is False and len(args) == 2:
            return args[1]
    if name in _MUTATING | _READING and library.is_data(t, [*inspected, *kwargs.values()]):
        function, operands = getattr(cls, name), [receiver, *args]
        gives_item = name in ("get", "pop", "popleft")
        found = containers.item_example(t, receiver) if gives_item else UNKNOWN
        if name in _SEARCHING:
            runs_code = contents.search_may_run_code(t, receiver, tuple(args[:1]))
        else:
            runs_code = name in ("sort", "update") and contents.may_run_code(t, operands, True)
        # These neither warn nor log, so they need no stub to pose as the user's frame.
        call = py.Call(keywords=tuple(kwargs))
        operands = [function, *(reify.real(t, x) for x in operands), *kwargs.values()]
        if name in _READING:
            return contents.evaluate(t, runs_code, call, operands, found)
        changes = contents.changes(t, args, runs_code or cls is dict)
        is_alone = name == "clear" and ANYTHING not in changes
        with mirrored_lists.changing(t, receiver, name) if is_alone else contextlib.nullcontext():
            return opaque.effect(t, call, operands, changes, found)
    return DECLINED


def _drawn_in_advance(t: Tracer, target: Sym, items: Sym) -> Sym:
    """For `target.extend(items)`: the items as a list, or None if making them may read `target`.

    One `extend` is better than an append for each item, since after each append to a real list a
    check would have no snapshot to exit to.
    """
    if type(target) is Ref:
        return None
    undo, start, reads, since = t.checkpoint(), len(t.body), t.item_reads, next_serial()
    drawn = t.call(list, items)
    calls = [x for x in walk(t.body[start:]) if x.op is Op.PYTHON or x.op.changes_object]
    if t.item_reads == reads and not any(
        (type(py.outermost(x.fn)) is py.Call and x.effect)
        or any(outside.is_object(y) and y.since < since for y in x.inputs)
        for x in calls
    ):
        return drawn
    undo()
    return None


def call(t: Tracer, method: Method, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    receiver, name = method.receiver, method.name
    if visits.is_nditer(t, receiver):
        return visits.call_method(t, receiver, name, [*args, *kwargs.values()])
    if arraylikes.kind_in(receiver):
        found = arraylikes.apply(t, name, [receiver, *args], kwargs)
        if found is not DECLINED:
            return found
    if is_array(receiver) or class_of(receiver) is np.ufunc:
        args = tuple(as_arrays(t, arg) for arg in args)
    result: Sym = DECLINED
    cls, values = class_of(receiver), [receiver, *args, *kwargs.values()]
    if receiver is object and name == "__new__" and len(args) == 1:
        return _new_instance(t, cast(type, args[0]))
    if receiver is tuple and name == "__new__" and len(args) == 2 and not kwargs:
        kind, row = args
        if isinstance(kind, type) and type(row) is tuple and lookups.ask(t, kind, is_named_tuple):
            return assemble(kind, row)
    if name == "__init__" and len(values) == 1 and lookups.find(t, cls, name) is object.__init__:
        return None
    if cls is str and name == "join" and len(args) == 1:
        args = [sequences.drawn(t, args[0])]
        values = [receiver, *args]
        if library.is_data(t, values):
            return opaque.pure(t, py.CallMethod("join"), values, Instance(str))
    if (cls, name) in _ITEM_BY_ITEM and len(args) == 1 and sequences.is_lazy(t, args[0]):
        if not kwargs and not lookups.has(t, class_of(args[0]), "keys"):
            with t.mid_instruction():
                items = sequences.iterate(t, args[0])
            if name == "extend" and (drawn := _drawn_in_advance(t, receiver, items)) is not None:
                return call(t, method, [drawn], {})
            return t.invoke(_ITEM_BY_ITEM[cls, name], [receiver, items], {})
    elif is_numeric(receiver):
        result = _of_number(t, receiver, name, args, kwargs)
    elif isinstance(receiver, Wrapped):
        result = wrapped.call(t, (np.ndarray, name), [receiver, *args], kwargs)
    elif cls is np.ufunc:
        result = lowered(t, (np.ufunc, name), values[: len(args) + 1], kwargs)
        if result is DECLINED and name == "at" and library.is_data(t, values):
            # `ufunc.at` writes even to a read-only array, so a trial call would take it for pure.
            return opaque.effect_call(t, getattr(receiver, name), args, kwargs, keeps=False)
    elif library.generator_class(receiver) and library.is_data(t, values[1:]):
        return draws.draw(t, receiver, name, args, kwargs)
    elif cls is dict and name in ("keys", "values", "items") and len(values) == 1:
        return DictView(receiver, name)
    elif type(receiver) is Ref and cls in (list, dict):
        if cls is dict:
            result = _of_dict(t, receiver, name, args, kwargs)
        elif not kwargs:
            result = _of_list(t, receiver, name, args)
        if result is DECLINED:
            raise t.realise(receiver)
    elif cls in (list, dict, *containers.COLLECTIONS):
        result = _of_real(t, receiver, name, args, kwargs)
    if result is not DECLINED:
        return result
    if all(map(is_literal, values)):
        return operators.fold(t, getattr(receiver, name), args, kwargs)
    immutable = is_numeric(receiver) or cls in (np.ufunc, str, bytes, tuple, int)
    if (
        (immutable or isinstance(receiver, Wrapped))
        and library.is_data(t, values)
        and library.is_pure_name(name)
    ):
        return library.call(t, getattr(cls, name), [receiver, *args], kwargs)
    owner = outside.label(receiver) or getattr(cls, "__name__", "")
    note = Note(Reason.OPAQUE_CALL, f"{owner}.{name}", t.where)
    return graph_breaks.call(t, note, method, args, kwargs)


def _new_instance(t: Tracer, cls: type) -> Sym:
    if t.site in t.profile.real:
        return reify.create(t, cls, py.CallMethod("__new__"), object, cls)
    return t.new(cls, Fields((), ()))
