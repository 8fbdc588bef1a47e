"""Predictions of what a place holds. They are only guesses, which compiled code checks.

A *shape* is the set of kinds that one place has been seen to hold, with a shape for each of its
parts. Places between which a reference flows are given one shape, as in Steensgaard's analysis:

    rows = [[0.0] * n for _ in range(m)]     # list, whose "item" is list, whose "item" is float
    rows[i][j] = k                           # ... is float or int

Shapes start from samples of the arguments, and grow as the compiler meets stores. When one grows
after it has been read, the program is compiled again.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import types
import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from tracejit import tuning
from tracejit.frontend.classes import ABSENT, in_class
from tracejit.ir.originals import np
from tracejit.objects.model import kinds, peeking
from tracejit.objects.model.kinds import BIG, INT, WORD, Kind, kind_of
from tracejit.objects.native import layout, wrapper_layout

#: A place with more kinds is left to CPython's own dispatch.
MOST_KINDS = 6
#: How many values of one place are looked at, and how far into containers.
_SAMPLES, _DEPTH = 200, 8
_AXIS = "axis"
#: In place of an axis, this stands for all the elements.
_WHOLE = -1
#: What is blamed once a program has met a deque with a `maxlen`.
BOUNDED_DEQUES = "bounded deques"
#: These stand for any length of a small array, and for any other.
SMALL, LONG = tuning.SMALL_ARRAY, tuning.SMALL_ARRAY + 1
_COLLECTIONS = (list, set, frozenset, collections.deque)

#: Where something happens: the code's id and the index of the instruction, for each inlined frame.
Site = tuple[int, ...]


class Shape:
    """A node of a union-find forest. Only a root's fields count."""

    __slots__ = ("_is_flat", "_kinds", "_knowledge", "_parent", "_parts", "_read_in")

    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge, self._parent = knowledge, self
        self._kinds: dict[Kind, None] = {}
        self._parts: dict[Hashable, Shape] = {}
        #: Whether its tuples' items all share the part "item".
        self._is_flat = False
        self._read_in = -1

    @property
    def root(self) -> Shape:
        while self._parent is not self:
            self._parent = self._parent._parent
            self = self._parent
        return self

    def predicted(self) -> list[Kind]:
        """The kinds to compile for. There are none if nothing is known, or too much."""
        self = self.root
        self._read_in = self._knowledge.round
        found = dict(self._kinds)
        if BIG in found or WORD in found:  # These include the narrower ints.
            found.pop(INT, None)
            found.pop(WORD if BIG in found else INT, None)
        lengths = [x for x in found if x.cls is tuple]
        if len(lengths) > 2 or kinds.TUPLE in found:
            self.flatten()
            found = dict.fromkeys(kinds.TUPLE if x in lengths else x for x in found)
        return list(found) if len(found) <= MOST_KINDS else []

    def add(self, kind: Kind) -> Shape:
        self, kind = self.root, kinds.STR if kind is kinds.CHAR else kind
        if kind not in self._kinds:
            self._kinds[kind] = None
            self._knowledge.growth += 1
            self._knowledge.has_changed |= self._read_in == self._knowledge.round
        return self

    def part(self, label: Hashable) -> Shape:
        """The shape of "item", "key", or `(length, position)` in a tuple, among others."""
        self = self.root
        label = "item" if self._is_flat and type(label) is tuple else label
        if label not in self._parts:
            self._parts[label] = Shape(self._knowledge)
        return self._parts[label]

    def flatten(self) -> Shape:
        """The one shape for all the items of its tuples, which are indexed by a variable."""
        self = self.root
        self._is_flat = True
        for label in [x for x in self._parts if type(x) is tuple]:
            if (part := self.root._parts.pop(label, None)) is not None:
                self.part("item").unify(part)
        return self.part("item")

    def unify(self, other: Shape) -> Shape:
        self, other = self.root, other.root
        if self is other:
            return self
        for one, another in ((self, other), (other, self)):
            for kind in list(another._kinds):
                one.add(kind)
        other._parent, self._read_in = self, max(self._read_in, other._read_in)
        # All parts move before any is unified, since a shape may be a part of itself.
        pairs = [(self._parts.setdefault(label, x), x) for label, x in other._parts.items()]
        self._is_flat |= other._is_flat
        for own, part in pairs:
            own.unify(part)
        if self.root._is_flat:
            self.flatten()
        return self.root

    def under(self, key: object) -> Shape:
        """The shape of a dict's item. A *record*, whose items differ in kind, has one for each."""
        found = self.root._parts.get(keyword_part(key)) if type(key) is str else None
        return found or self.part("item")

    def _axis(self, axis: int, rank: int) -> Shape:
        return self.part(f"{_AXIS} {axis} of {rank}").root

    def lengths(self, axis: int = 0, rank: int = 1) -> list[int]:
        """Those of an axis of its arrays, or of its lists. `SMALL` and `LONG` stand for classes."""
        return [x.detail[0] for x in self._axis(axis, rank).predicted()]

    def add_length(self, length: int, axis: int = 0, rank: int = 1) -> None:
        """A long or empty axis only ever spoils a prediction."""
        part = self._axis(axis, rank)
        if not 0 < length <= SMALL:
            length = LONG
        elif length > tuning.LONGEST_VECTOR or part._kinds.keys() - {kinds.kind(range, length)}:
            length = SMALL
        if length == LONG and not part._kinds:
            return
        if part._read_in < 0:  # No code depends on it, so this is no news.
            part._kinds[kinds.kind(range, length)] = None
        else:
            part.add(kinds.kind(range, length))

    def add_axes(self, axes: Sequence[Iterable[int]]) -> None:
        """Note the lengths that each axis of its arrays may have."""
        for axis, lengths in enumerate(axes):
            for length in lengths:
                self.add_length(length, axis, len(axes))

    def add_large_matrix(self) -> None:
        """Each axis of such a matrix may be small, and so may be each of its rows."""
        self._axis(_WHOLE, 2).add(kinds.kind(range, LONG))

    def has_large_matrices(self) -> bool:
        return bool(self.lengths(_WHOLE, 2))

    def axes(self, rank: int) -> list[list[int]]:
        return [self.lengths(axis, rank) for axis in range(rank)]

    def is_inert(self) -> bool:
        """Whether nobody could notice when such a value is freed."""
        knowledge, seen, work = self._knowledge, set(), [self]
        while work:
            if (shape := work.pop().root) in seen:
                continue
            seen.add(shape)
            shape._read_in = knowledge.round
            if not shape._kinds:
                return False
            for kind in shape._kinds:
                if kind.is_instance and kind not in knowledge.watched:
                    work += [x for x in knowledge.fields[kind.cls].values() if x.root._kinds]
                elif not (kind in kinds.LEAVES or kind.cls in _INERT or kind.is_one_object):
                    return False
            work += [x for label, x in shape._parts.items() if not str(label).startswith(_AXIS)]
        return True


_INERT = (*_COLLECTIONS, tuple, dict, collections.defaultdict, range, np.ndarray, types.CellType)


def steady_length(lengths: Sequence[int]) -> int | None:
    """The one length that is predicted, if it is a vector's."""
    return lengths[0] if len(lengths) == 1 and lengths[0] <= tuning.LONGEST_VECTOR else None


class Knowledge:
    """All that has been learnt about one function, from samples, compiling and failed checks."""

    def __init__(self) -> None:
        #: Counts the rounds of compiling, and the kinds that shapes have gained.
        self.round = self.growth = 0
        #: Whether something has been learnt that makes this round's code out of date.
        self.has_changed = False
        self._shapes: dict[Hashable, Shape] = {}
        self.fields: dict[type, dict[str, Shape]] = collections.defaultdict(dict)
        #: How many times each site, global or class has been made more general.
        self.failures: collections.Counter[Hashable] = collections.Counter()
        #: The sites that load a number whose box is worth keeping, since it is stored again.
        self.kept_boxes: set[Hashable] = set()
        #: The kinds of instance that have a finaliser, or may have a weak reference.
        self.watched: set[Kind] = set()
        #: The ids of the classes whose attributes the code assigns, each with their names.
        self.written_classes: dict[int, set[str]] = {}
        #: Keeps alive the objects whose ids are in keys.
        self.known: dict[int, object] = {}

    def new_shape(self) -> Shape:
        return Shape(self)

    def shape(self, key: Hashable) -> Shape:
        if key not in self._shapes:
            self._shapes[key] = Shape(self)
        return self._shapes[key]

    def field(self, cls: type, name: str) -> Shape:
        if name not in (fields := self.fields[cls]):
            fields[name] = Shape(self)
        return fields[name]

    def identify(self, value: object) -> int:
        self.known[id(value)] = value
        return id(value)

    def shape_of_constant(self, value: object) -> Shape:
        if (key := ("constant", self.identify(value))) not in self._shapes:
            self.sample(self.shape(key), [value])
        return self._shapes[key]

    def generalise(self, key: Hashable) -> None:
        """Compile a site, a global or a class more generally, from the next round on."""
        self.failures[key] += 1
        self.has_changed = True

    def note_class_store(self, cls: type, name: str) -> None:
        if name not in (names := self.written_classes.setdefault(self.identify(cls), set())):
            names.add(name)
            self.has_changed = True

    def varies(self, cls: type, name: str) -> bool:
        """Whether what a class or its bases hold under this name is known to change."""
        is_written = (name in self.written_classes.get(id(base), ()) for base in cls.__mro__)
        return (id(cls), name) in self.failures or any(is_written)

    def watch(self, kind: Kind) -> None:
        if kind.is_instance and kind not in self.watched:
            self.watched.add(kind)
            self.has_changed = True

    def sample(self, shape: Shape, values: Iterable[Any], with_lengths: bool = True) -> None:
        """Add what these values show. This runs none of the user's code."""
        seen: set[int] = set()
        work = collections.deque([(shape, list(values), 0)])
        while work:
            shape, batch, depth = work.popleft()
            groups = collections.defaultdict(list)
            for value in _spread(batch, _SAMPLES):
                groups[kind_of(value)].append(value)
            for kind, group in groups.items():
                shape.add(kind)
                if with_lengths and kind.cls in (list, np.ndarray):
                    _add_lengths(shape, group)
                if kind.is_instance:
                    group = [x for x in group if id(x) not in seen]
                    seen.update(map(id, group))
                if group and depth < _DEPTH and kind not in kinds.LEAVES:
                    with contextlib.suppress(RuntimeError):  # Another thread changes a container.
                        work += [(*x, depth + 1) for x in self._parts(shape, kind, group)]

    def _parts(self, shape: Shape, kind: Kind, group: list[Any]) -> list[tuple[Shape, list[Any]]]:
        cls, each = kind.cls, max(_SAMPLES // len(group), 4)
        parts = []
        if kind.length is not None:
            columns = zip(*map(tuple.__iter__, group), strict=True)
            parts += [(shape.part((kind.length, k)), list(x)) for k, x in enumerate(columns)]
        elif cls in (list, tuple):
            items = [y for x in group for y in _spread(x, each)]
            parts.append((shape.part("item") if cls is list else shape.flatten(), items))
        elif issubclass(cls, list):
            parts.append((shape.part("item"), _firsts(map(list.__iter__, group), each)))
        elif cls in _COLLECTIONS:
            parts.append((shape.part("item"), _firsts(group, each)))
            is_bounded = cls is collections.deque and any(x.maxlen is not None for x in group)
            if is_bounded and BOUNDED_DEQUES not in self.failures:
                self.generalise(BOUNDED_DEQUES)
        elif issubclass(cls, dict):
            parts.append((shape.part("key"), _firsts(map(dict.keys, group), each)))
            parts.append((shape.part("item"), _firsts(map(dict.values, group), each)))
            parts += _parts_of_records(shape, group)
            if cls is collections.defaultdict:
                parts.append((shape.part("factory"), [x.default_factory for x in group]))
        elif type(cls) is type and cls in peeking.CLASSES:
            parts.append((shape.part("item"), _firsts(map(peeking.items_of, group), each)))
        elif cls is types.CellType:
            parts.append((shape.part("item"), _filled(group, layout.CONTENTS)))
        elif cls is types.FunctionType:
            for name in ("__closure__", "__defaults__"):
                count = min(len(getattr(x, name) or ()) for x in group)
                for k in range(-count, 0):
                    found = [getattr(x, name)[k] for x in group]
                    parts.append((shape.part(function_part(kind.detail[0], name, k)), found))
        elif cls is functools.partial:
            parts += _parts_of_partials(shape, group)
        elif cls is wrapper_layout.CACHE:
            plain = list(filter(wrapper_layout.is_plain_cache, group))
            parts.append((shape.part("__func__"), _filled(plain, wrapper_layout.CACHE_FUNCTION)))
            parts.append((shape.part("cache"), _filled(plain, wrapper_layout.CACHE_TABLE)))
        elif cls is types.MethodType:
            parts += [(shape.part(x), [getattr(y, x) for y in group]) for x in _METHOD_PARTS]
        if kind.is_instance:
            parts += [(self.field(cls, x), found) for x, found in self._attributes(kind, group)]
        return parts

    def _attributes(self, kind: Kind, group: list[Any]) -> Iterable[tuple[str, list[Any]]]:
        cls, found = kind.cls, collections.defaultdict[str, list[Any]](list)
        if in_class(cls, "__del__") is not ABSENT or any(map(weakref.getweakrefcount, group)):
            self.watch(kind)
        for base in cls.__mro__:
            for name, entry in list(vars(base).items()):
                if type(entry) is types.MemberDescriptorType and (at := layout.slot_offset(entry)):
                    found[name] += _filled(group, at)
        shared = layout.shared_names(cls)
        names = [x for x in shared if in_class(type(in_class(cls, x)), "__get__") is ABSENT]
        for instance in group if layout.shared_keys(cls) else ():
            if not layout.has_shared_layout(instance) and not self.failures[kind]:
                self.generalise(kind)
            for name, value in layout.attributes_of(instance, names):
                found[name].append(value)
        return found.items()


_METHOD_PARTS = ("__func__", "__self__")


def function_part(code: types.CodeType, name: str, position: int) -> str:
    """The label of one of the cells or defaults of a function, counting from the end."""
    return f"{id(code)}{name}{position}"


def keyword_part(name: str) -> str:
    """The label of one of the keyword arguments of a partial, or of the items of a record."""
    return f"{name}="


def _add_lengths(shape: Shape, group: list[Any]) -> None:
    for lengths in sorted({(len(x),) if type(x) is list else x.shape for x in group}):
        shape.add_axes([[length] for length in lengths])
        if len(lengths) == 2 and math.prod(lengths) > SMALL:
            shape.add_large_matrix()


def _parts_of_records(shape: Shape, group: list[Any]) -> list[tuple[Shape, list[Any]]]:
    columns = collections.defaultdict(list)
    for table in (x for x in group if dict.__len__(x) <= kinds.LONGEST_RECORD):
        if {*map(type, dict.keys(table))} == {str} and len({*map(type, dict.values(table))}) > 1:
            for name, item in dict.items(table):
                columns[name].append(item)
    return [(shape.part(keyword_part(name)), items) for name, items in columns.items()]


def _parts_of_partials(shape: Shape, group: list[Any]) -> list[tuple[Shape, list[Any]]]:
    """The part "keywords" has a kind for each list of names, which is its detail."""
    parts = [(shape.part("__func__"), [x.func for x in group])]
    parts.append((shape.part("args"), [x.args for x in group]))
    for named in (x.keywords for x in group if all(type(name) is str for name in x.keywords)):
        shape.part("keywords").add(kinds.kind(dict, *named))
        parts += [(shape.part(keyword_part(name)), [value]) for name, value in named.items()]
    return parts


def _spread(values: Sequence[Any], most: int) -> Sequence[Any]:
    """So many of the values. The step is odd, so that it follows no short cycle of theirs."""
    if len(values) <= most:
        return values
    return [*values[:2], *values[:: len(values) // most | 1], values[-1]]


def _firsts(containers: Iterable[Iterable[Any]], each: int) -> list[Any]:
    return [item for container in containers for item in itertools.islice(container, each)]


def _filled(holders: list[Any], offset: int) -> list[Any]:
    found = []
    for holder in holders:
        with contextlib.suppress(ValueError):
            found.append(layout.object_at(id(holder) + offset))
    return found
