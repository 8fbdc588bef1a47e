"""Alias analysis: which memory an array may name.

An array gets a second name in two ways. A view names part of its *root* (`ir.nodes.root_of`), at
a place that `ir.nodes.located_by` gives. And the result of a block or a loop names whatever a
jump passes to it:

    a = x * 2                   names(c) == [c, a, x]
    c = a[1:] if flag else x    origins(c) == [a, x]

An *origin* is a new array, which shares memory with nothing older, or an array from outside,
which may.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.ir.nodes import Node, passed, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import math
from tracejit.ir.values import Value, is_array


def is_new(root: Value) -> bool:
    """Whether `root` is freshly allocated. Python or a region may return an existing array."""
    return not root.node.op.may_return_existing


def are_distinct(left: Value, right: Value) -> bool:
    """Whether two arrays certainly share no memory, judged without following any jump.

    This test holds while tracing, when a loop may yet gain jumps. `Aliases` refines it.
    """
    left, right = root_of(left), root_of(right)
    return left is not right and is_new(left if left.since > right.since else right)


def _field_under(array: Value) -> Node | None:
    """The node that cuts a field from records, if `array` is that field or a view of it."""
    node: Node | None = array.node
    while node is not None and node.op.is_view:
        if node.fn is Fn.FIELD:
            return node
        node = node.array.node
    return None


def _end_of(field: Node) -> int:
    kind = field.result.type
    return int(field.offset + kind.dtype.itemsize * math.prod(kind.shape[field.array.type.ndim :]))


def are_other_fields(left: Value, right: Value) -> bool:
    """Whether two arrays are different bytes of the same records, like `p["x"]` and `p["y"]`."""
    one, other = _field_under(left), _field_under(right)
    if one is None or other is None or root_of(left) is not root_of(right):
        return False
    return _end_of(one) <= other.offset or _end_of(other) <= one.offset


class Aliases:
    """Points-to analysis of the nodes in `body`. Their *inputs* are the arrays made elsewhere.

    With `inputs_overlap=False` it assumes that no two inputs share memory. Only code that a
    kernel's entry test protects may rely on that; for anything else it is a guess.
    """

    def __init__(self, body: Sequence[Node], inputs_overlap: bool = True) -> None:
        self.inputs_overlap = inputs_overlap
        #: For each array that a region returns, what each jump passes: an array, or None.
        self.passed: dict[Value, list[Value | None]] = {}
        self._inner: set[Value] = set()
        self._from_python: set[Value] = set()
        self._known: dict[tuple[Value, Value], bool] = {}
        for node in walk(body):
            self._inner.update(node.results)
            if node.op is Op.PYTHON:
                self._from_python.update(node.results)
            for result, operand in passed(node):
                if is_array(result):
                    self.passed.setdefault(result, []).append(operand)

    def add(self, array: Value, passed: Sequence[Value] = ()) -> None:
        """Note an array that a pass has added: a new one, or a name for one of these."""
        self._inner.add(array)
        if passed:
            self.passed[array] = list(passed)

    def _follow(self, start: Value, to_roots: bool) -> list[Value]:
        found, seen = [start], {start}
        for value in found:
            for operand in filter(None, self.passed.get(value, ())):
                if (source := root_of(operand) if to_roots else operand) not in seen:
                    seen.add(source)
                    found.append(source)
        return found

    def names(self, array: Value) -> list[Value]:
        """The root of `array`, and each root that may have been passed on to become it."""
        return self._follow(root_of(array), to_roots=True)

    def origins(self, array: Value) -> list[Value]:
        """The inputs and new arrays whose memory `array` may be."""
        return [value for value in self.names(array) if value not in self.passed]

    def views_held(self) -> dict[Value, list[Value]]:
        """For each result of a region that may be a view, the views that it may be."""
        same = {result: self._follow(result, to_roots=False) for result in self.passed}
        views = {result: [x for x in same[result] if x.node.op.is_view] for result in same}
        return {result: found for result, found in views.items() if found}

    def may_be_input(self, array: Value) -> bool:
        """Whether Python may hold `array`, so that a signal handler or a thread may write to it."""
        return any(x not in self._inner or x in self._from_python for x in self.origins(array))

    def may_alias(self, left: Value, right: Value) -> bool:
        pair = root_of(left), root_of(right)
        if pair not in self._known:
            self._known[pair] = self._search(pair)
        return self._known[pair] and not are_other_fields(left, right)

    def _search(self, first: tuple[Value, Value]) -> bool:
        """Whether two roots may alias. Following both together keeps swapped buffers apart."""
        pending, seen = [first], {first}
        while pending:
            older, newer = sorted(pending.pop(), key=lambda x: (x in self._inner, x.since))
            if older is newer or newer in self._from_python:
                return True
            if self.inputs_overlap and newer not in self._inner:
                return True
            if newer not in self.passed:
                continue
            sources = self.passed[newer]
            together = older in self.passed and older.node is newer.node
            others = self.passed[older] if together else [older] * len(sources)
            for left, right in zip(others, sources, strict=True):
                if left and right and (pair := (root_of(left), root_of(right))) not in seen:
                    seen.add(pair)
                    pending.append(pair)
        return False


def may_be_absent(array: Value) -> bool:
    """Whether `array` stands for None or an unbound variable on some path, in any kernel.

    It has a shape there but no memory, so a read of it must not move ahead of a branch.
    """
    pending = [root_of(array)]
    for value in pending:
        if value.node is not None and value.node.op.is_jump_target:
            aliases = Aliases([value.node])
            if any(None in aliases.passed.get(name, ()) for name in aliases.names(value)):
                return True
            pending += [x for x in aliases.origins(value) if x not in pending]
    return False


def copies_between_strides(body: Sequence[Node]) -> bool:
    """Whether `body` copies one existing vector to another, with strides that may differ.

    If they overlap, NumPy goes element by element and may read what it has written.
    """
    return any(
        node.op is Op.ASSIGN
        and is_array(source := node.value)
        and source.type.ndim == 1
        and not is_new(root_of(source))
        and source.type.strides != node.array.type.strides
        for node in walk(body)
    )
