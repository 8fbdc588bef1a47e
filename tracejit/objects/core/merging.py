"""Merging the states of the paths that reach one join.

A value that is the same on every path stays as it is. Any other becomes a phi of the least general
form that holds them all: a number, a `Mixed`, a virtual object of merged fields, or else an object,
for which each path boxes what it has.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.objects.composites.registry import DONE
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.path import Path, Stretch
from tracejit.objects.model import kinds
from tracejit.objects.model.shapes import Shape
from tracejit.objects.model.values import (
    NULL,
    Const,
    Form,
    Mixed,
    Num,
    Ref,
    Remains,
    State,
    Thing,
    Value,
    Virtual,
    is_none,
)
from tracejit.objects.native import access
from tracejit.objects.native.arithmetic import extended

#: In `Knowledge.failures` if the program asks `is` of two objects that may have these forms.
TESTS_IDENTITY = "identity"
IMMUTABLE = (Form.TUPLE, Form.CALL, Form.METHOD)


class Unmergeable(Exception):
    """A variable that may yet be read is bound on only some of the paths."""


class _MustBeReal(Exception):
    def __init__(self, column: Sequence[Value]) -> None:
        self.column = column


@dataclass(eq=False)
class Arrival:
    """What one path does on its way into a join."""

    path: Path
    lines: list[str]
    block: str


@dataclass(eq=False)
class Merged:
    state: State
    arrivals: list[Arrival]
    #: Each phi, with its value on each path.
    phis: list[tuple[Reg, list[Reg]]]
    #: Two merges with equal summaries give the code after the join the same state.
    summary: list[Hashable] = field(default_factory=list)


def tidy(p: Path) -> None:
    """Bring a path's state into the form that a join takes: no dead values, and no `known`."""
    state = p.state
    for frame in state.frames:
        frame.locals = without_dead(p, frame.locals, frame.flow.live(frame.index))
        frame.locals = {name: state.latest(x) for name, x in frame.locals.items()}
        frame.stack = [state.latest(x) for x in frame.stack]
        frame.owner = frame.owner and state.latest(frame.owner)
    p.note_dropped(state.roots())
    heap: dict[Virtual, Thing | Ref] = {}
    for value in state.reachable(state.roots()):
        if type(value) is Virtual and (thing := state.thing(value)) is not None:
            fields = {key: state.latest(x) for key, x in thing.fields.items()}
            heap[value] = replace(thing, fields=fields)
    state.heap = heap
    p.release_unused()
    state.known = {}


def without_dead(p: Path, variables: dict[str, Value], live: frozenset[str]) -> dict[str, Value]:
    kept = {}
    for name, value in variables.items():
        if name in live:
            kept[name] = value
        elif type(value) in (Ref, Virtual, Remains):
            found = {x.name: x for x in p.state.reachable([value]) if type(x) is Ref}
            refs = [x for x in found.values() if not (x.is_pinned or p.is_leaf(x))]
            if refs := [x for x in refs if not x.shape.is_inert()]:
                kept[name] = Remains(tuple(refs))
    return kept


def _identity(value: Value) -> Hashable:
    if type(value) is Const:
        is_plain = type(value.value) is int
        return (value.value,) if is_plain else id(value.value)
    return value.name if type(value) is Ref else value


class _Merge:
    """One attempt. `real` has, for each path, the virtual objects that it has to allocate."""

    def __init__(
        self,
        stretch: Stretch,
        states: dict[str, State],
        real: list[list[Virtual]],
        names: dict[Any, Reg],
    ) -> None:
        self.fn, self.names, self.arrivals = stretch.fn, names, list[Arrival]()
        self.result = Merged(State([]), self.arrivals, [])
        for (label, state), forced in zip(states.items(), real, strict=True):
            lines = self.fn.piece(label)
            self.arrivals.append(Arrival(Path(stretch, state.copy()), lines, label))
            for virtual in forced:
                boxing.real(self.arrivals[-1].path, virtual)
            self.arrivals[-1].block = self.fn.block
        self.current = len(states) - 1
        self.merged: dict[Hashable, Any] = {}
        self.partners: dict[tuple[int, Virtual], Hashable] = {}
        #: Each object of the result, with what it is on each path.
        self.refs: list[tuple[Ref, list[Ref]]] = []

    def on(self, k: int) -> Path:
        """Have the next instructions go to the way in of path `k`."""
        if self.current != k:
            self.arrivals[self.current].block = self.fn.block
            self.fn.resume(self.arrivals[k].lines, self.arrivals[k].block)
            self.current = k
        return self.arrivals[k].path

    def each(self, column: Sequence[Any]) -> Any:
        return ((self.on(k), value) for k, value in enumerate(column))

    def phi(self, regs: list[Reg]) -> Reg:
        names = (regs[0].elem, *(x.name for x in regs))
        if len(set(names[1:])) == 1:
            self.result.summary.append(names[:2])
            return regs[0]
        if names not in self.merged:
            key = len(self.result.phis), regs[0].elem
            self.merged[names] = self.names.setdefault(key, self.fn.phi_register(key[1]))
            self.result.phis.append((self.merged[names], regs))
        self.result.summary.append(self.merged[names].name)
        return self.merged[names]  # type: ignore[no-any-return]

    def value(self, column: Sequence[Value], place: Hashable) -> Value:
        states = [x.path.state for x in self.arrivals]
        column = [state.latest(x) for state, x in zip(states, column, strict=True)]
        key = tuple(map(_identity, column))
        if type(column[0]) is Const and len(set(key)) == 1:
            self.result.summary.append(key[0])
            return column[0]
        if any(x is NULL for x in column):
            raise Unmergeable
        if any(type(x) is Virtual for x in column):
            return self.virtual(column, key, place)
        if (number := self.number(column)) is not None:
            return number
        refs = [boxing.real(*x) for x in self.each(column)]
        shape = refs[0].shape
        if len(set(key)) > 1:
            shape = self.arrivals[0].path.shape(("join", place))
            for ref in refs:
                boxing.admit(shape, ref)
        return self.ref(refs, shape)

    def ref(self, column: list[Ref], shape: Shape) -> Ref:
        kind = column[0].kind if all(x.kind is column[0].kind for x in column) else None
        is_pinned = all(x.is_pinned for x in column)
        merged = Ref(self.phi([x.reg for x in column]), shape, kind, is_pinned)
        self.refs.append((merged, column))
        self.result.summary.append((kind, is_pinned))
        return merged

    def placeholders(self, column: Sequence[Ref | None], kind: kinds.Kind | None) -> Ref:
        """Merge references that are only kept, and never used. None stands for a missing one."""
        shape = self.arrivals[0].path.knowledge.new_shape()
        none = Ref(self.fn.symbol("python.None"), shape, kind, is_pinned=True)
        return self.ref([replace(x, kind=kind) if x else none for x in column], shape)

    def number(self, column: Sequence[Value]) -> Num | Mixed | None:
        found: list[Any] = [narrowing.as_number(p, x) or x for p, x in self.each(column)]
        options: dict[kinds.Kind, None] = {}
        for x in found:
            if is_none(x) and len(found) > 1:
                options[kinds.NONE] = None
            elif type(x) is Num or type(x) is Mixed:
                options |= dict.fromkeys(x.kinds if isinstance(x, Mixed) else [x.kind])
            else:
                return None
        bits = max((x.bits for x in found if type(x) is Num and x.kind is kinds.INT), default=0)
        if bits > kinds.NARROW and len(options) > 1:
            return None
        origins = frozenset().union(*(getattr(x, "origins", ()) for x in found))
        boxes, box = [getattr(x, "box", None) for x in found], None
        if any(boxes):
            is_sure = all(x is not None and x.kind is not kinds.NONE for x in boxes)
            box = self.placeholders(boxes, kinds.INT if is_sure else kinds.NONE)
        sorted_kinds = tuple(x for x in kinds.TAGS if x in options)
        if len(options) > 1:
            self.result.summary.append((sorted_kinds, origins))
            pairs = [_tagged(*x) for x in self.each(found)]
            tag, word = (self.phi(list(regs)) for regs in zip(*pairs, strict=True))
            return Mixed(sorted_kinds, tag, word, box, origins)
        regs = [x.reg for x in found]
        if len({x.name for x in regs}) > 1 or sorted_kinds[0] is not kinds.INT:
            bits = _widened(bits)
        if sorted_kinds[0] is kinds.INT:
            regs = [extended(x, narrowing.int_type(bits)) for _, x in self.each(regs)]
        self.result.summary.append((sorted_kinds, bits, origins))
        return Num(sorted_kinds[0], self.phi(regs), bits, box, origins)

    def virtual(self, column: Sequence[Value], key: Hashable, place: Hashable) -> Virtual:
        if key in self.merged:
            self.result.summary.append(list(self.merged).index(key))
            return self.merged[key]  # type: ignore[no-any-return]
        things: list[Any] = [
            x.path.state.thing(y) for x, y in zip(self.arrivals, column, strict=True)
        ]
        if not all(x is not None and _are_alike(x, things[0]) for x in things):
            raise _MustBeReal(column)
        first = things[0]
        for k, each in enumerate(column):  # Two names for one object must be so on every path.
            assert type(each) is Virtual
            if self.partners.setdefault((k, each), key) != key and not self.may_copy(first):
                raise _MustBeReal(column)
        self.merged[key] = merged = Virtual()
        self.result.summary.append((first.form, *map(_static_key, first.static)))
        fields = self.table([x.fields for x in things], first.form is Form.GENERATOR, place)
        site = min(x.site for x in things)
        self.result.summary.append(site)
        self.result.state.heap[merged] = Thing(first.form, first.static, fields, site)
        return merged

    def may_copy(self, thing: Thing) -> bool:
        """Whether the program could not tell two equal objects of this form from one."""
        failures = self.arrivals[0].path.knowledge.failures
        return thing.form in IMMUTABLE and TESTS_IDENTITY not in failures

    def table(
        self, tables: list[dict[Any, Value]], are_variables: bool, place: Hashable
    ) -> dict[Any, Value]:
        names = (
            sorted({x for table in tables for x in table}, key=str) if are_variables else tables[0]
        )
        merged: dict[Any, Value] = {}
        for name in names:
            self.result.summary.append(name)
            column: list[Any] = [table.get(name) for table in tables]
            if any(type(x) is Remains for x in column):
                rows = [x.refs if x else () for x in column]
                places = range(max(map(len, rows)))
                kept = ([row[k] if k < len(row) else None for row in rows] for k in places)
                merged[name] = Remains(tuple(self.placeholders(x, None) for x in kept))
            elif not all(column):
                raise Unmergeable
            else:
                merged[name] = self.value(column, (place, name))
        return merged

    def run(self, is_loop: bool) -> Merged:
        states, result = [x.path.state for x in self.arrivals], self.result
        for frames in zip(*(state.frames for state in states), strict=True):
            frame, depth = frames[0].copy(), len(result.state.frames)
            frame.rejoins = any(x.rejoins for x in frames)
            frame.locals = self.table([x.locals for x in frames], True, depth)
            columns = enumerate(zip(*(x.stack for x in frames), strict=True))
            frame.stack = [self.value(column, (depth, k)) for k, column in columns]
            if frame.owner is not None:
                frame.owner = self.value([x.owner or NULL for x in frames], depth)
            result.state.frames.append(frame)
        self.share_out_references()
        result.state.is_fresh = all(state.is_fresh for state in states)
        for name, reg in states[0].values_of.items() if not is_loop else ():
            if all(state.values_of.get(name) is reg for state in states):
                result.state.values_of[name] = reg
        result.summary += [
            result.state.is_fresh,
            *(x.name for x in result.state.values_of.values()),
        ]
        self.arrivals[self.current].block = self.fn.block
        return result

    def share_out_references(self) -> None:
        """Own an object after the join if any path does, and have the other paths follow."""
        owned, wanted = self.result.state.owned, []
        for merged, column in self.refs:
            is_owned = any(
                x.name in y.path.state.owned for x, y in zip(column, self.arrivals, strict=True)
            )
            if is_owned and merged.name not in owned:
                owned[merged.name] = merged
                wanted.append(column)
        for k in range(len(self.arrivals)):
            spare = self.on(k).state.owned
            for column in wanted:
                if spare.pop(column[k].name, None) is None:
                    access.incref(column[k].reg)
            for ref in spare.values():  # These only served to allocate something on the way in.
                access.decref(ref.reg, self.fn.context)
        self.result.summary += owned


def _static_key(value: object) -> Hashable:
    return (value,) if type(value) is int else id(value)


def _are_alike(one: Thing, other: Thing) -> bool:
    return (
        one.form is other.form
        and list(map(_static_key, one.static)) == list(map(_static_key, other.static))
        and (one.form is Form.GENERATOR or list(one.fields) == list(other.fields))
    )


def _widened(bits: int) -> int:
    """Few widths, so that a loop's header settles in few rounds."""
    return next(x for x in (kinds.NARROW, kinds.NARROW + 1, 127, narrowing.WIDEST - 1) if bits <= x)


def _tagged(p: Path, value: Num | Mixed | Const) -> tuple[Reg, Reg]:
    if isinstance(value, Mixed):
        return value.tag, value.word
    if isinstance(value, Const):
        return p.word(kinds.TAGS.index(kinds.NONE)), p.word(0)
    return p.word(kinds.TAGS.index(value.kind)), boxing.to_word(value)


def merge(
    stretch: Stretch, states: dict[str, State], names: dict[Any, Reg], is_loop: bool
) -> Merged:
    """`states` are by the label that each has jumped to. `names` keeps the phis between merges."""
    real: list[list[Virtual]] = [[] for _ in states]
    while True:
        try:
            return _Merge(stretch, states, real, names).run(is_loop)
        except _MustBeReal as error:
            for forced, value in zip(real, error.column, strict=True):
                forced += [value] if type(value) is Virtual else []


def version_of(state: State) -> tuple[Any, ...]:
    """What two states must share to be merged: where each frame and each generator stands."""
    places: list[Any] = [(id(x.code), id(x.globals), x.index, not x.owner) for x in state.frames]
    for value in state.reachable(state.roots()) if state.heap else ():
        if (thing := state.thing(value, Form.GENERATOR)) is not None:
            bound = (x for x, y in thing.fields.items() if type(y) is not Remains)
            places.append((thing.site, thing.static[2], frozenset(bound)))
    for frame in state.frames:  # A live variable may be bound on only some paths.
        places += sorted(frame.flow.live(frame.index).difference(frame.locals))
        for k, value in enumerate(frame.stack):  # A method that is about to be called stays known.
            places += [(k, x.site)] if (x := state.thing(value, Form.CAUGHT)) else []
            places += [(k, x.site)] if (x := state.thing(value, Form.HANDLING)) else []
            method = state.thing(value, Form.METHOD)
            places += [(k, method and id(method.static[0]))] if method or value is NULL else []
            # The end of an iterator stays known too, until its loop has seen it.
            places += [(k, DONE)] if type(value) is Const and value.value is DONE else []
    return tuple(places)
