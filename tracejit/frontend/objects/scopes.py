"""Reading and writing globals and closure cells."""

from __future__ import annotations

import builtins
import contextlib
import operator
import types
from typing import Any, cast

from tracejit.frontend.effects import opaque, reify
from tracejit.frontend.guards import outside
from tracejit.frontend.model.examples import UNKNOWN, example_for
from tracejit.frontend.model.state import Frame, Tracer, Version
from tracejit.frontend.model.symbolic import UNBOUND, Choice, ConstObject, Ref, Sym
from tracejit.frontend.objects import containers, merging
from tracejit.frontend.objects.assigning import write
from tracejit.ir.originals import BUILTINS
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import CELLS, NAMES, Field
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Value
from tracejit.reasons import ProgramRaises


def load_global(t: Tracer, frame: Frame, name: str) -> Sym:
    def fallback() -> Any:
        return example_for(t.stored[name]) if name in t.stored else UNKNOWN

    if frame.trusted:
        return ConstObject(frame.globals[name] if name in frame.globals else BUILTINS[name])
    own = ConstObject(frame.globals)
    is_stored = name in t.stored or (t.promotion and t.promotion.is_pending(py.GET_ITEM, own, name))
    for scope in frame.globals, frame.globals.get("__builtins__", builtins):
        names = vars(scope) if isinstance(scope, types.ModuleType) else scope
        if name in names or (scope is frame.globals and is_stored):
            find = operator.itemgetter(name)
            with contextlib.suppress(outside.Missing):  # `t.stored` also holds attributes.
                return outside.read(
                    t,
                    ConstObject(names),
                    py.GET_ITEM,
                    name,
                    find=find,
                    name=name,
                    fallback=fallback,
                )
        outside.test(t, ConstObject(names), Basic.LACKS, name)
    raise ProgramRaises(f"the name {name!r} is not defined")


def store_global(t: Tracer, frame: Frame, name: str, value: Sym) -> None:
    write(t, py.SET_ITEM, ConstObject(frame.globals), name, value)


def delete_global(t: Tracer, frame: Frame, name: str) -> None:
    names = ConstObject(frame.globals)
    is_bound = name in frame.globals or name in t.stored
    outside.test(t, names, Basic.CONTAINS if is_bound else Basic.LACKS, name)
    if not is_bound:
        raise ProgramRaises(f"the name {name!r} is not defined")
    opaque.effect(t, Basic.DEL_ITEM, [names, name], [Field(name), NAMES], target=names)


def new_cell(t: Tracer, name: str, value: Sym) -> Sym:
    site = (t.frame.site, name)
    if site not in t.profile.real:
        return t.new(types.CellType, value, site)
    contents = [] if value is UNBOUND else [reify.real(t, value)]
    cell = reify.create(t, types.CellType, py.CALL, types.CellType, *contents)
    if contents:
        t.stored[cell] = value
        version = t.version(CELLS)
        written = version.written | {outside.identity(Basic.GET_CELL, cell): value}
        t.versions[CELLS] = Version(version.guard, written)
    return cell


def load_cell(t: Tracer, cell: Sym, name: str) -> Sym:
    why = f"the variable {name!r} is unbound"
    if type(cell) is Choice:
        return merging.split(t, cell, lambda option: load_cell(t, option, name))
    if type(cell) is Ref:
        return merging.narrowed(t, t.heap[cell], why)
    if type(cell) is not Value:  # A real cell of trusted code, which never changes.
        return ConstObject(cast(types.CellType, cell).cell_contents)
    find, fallback = operator.attrgetter("cell_contents"), lambda: containers.item_example(t, cell)
    try:
        return outside.read(t, cell, Basic.GET_CELL, find=find, name=name, fallback=fallback)
    except outside.Missing:
        raise ProgramRaises(why) from None


def store_cell(t: Tracer, cell: Sym, value: Sym) -> None:
    if type(cell) is Choice:
        merging.split(t, cell, lambda option: store_cell(t, option, value))
    elif type(cell) is Ref:
        t.heap[cell] = value
    elif value is UNBOUND:
        opaque.effect(t, Basic.DEL_CELL, [cell], [CELLS], target=cell)
    else:
        write(t, Basic.SET_CELL, cell, value)
