"""`vmap` in a trace: one loop over the examples, which stores each result in its stack.

    ys = vmap(f)(xs)        ->      ys = np.empty((len(xs), ...))
                                    for i in range(len(xs)):
                                        ys[i] = f(xs[i])

No snapshot is taken inside, so an exit redoes the whole call in `plain.py`, which raises any error.
That needs the loop to change nothing older than itself. So an example gets a copy of its part of
each argument, and whatever it stores there is written back after the loop.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tracejit.analysis.alias import are_distinct
from tracejit.autodiff import tracing, trees
from tracejit.autodiff.batching import plain
from tracejit.autodiff.batching.axes import (
    BatchError,
    axis_of_each_leaf,
    counted_from_zero,
    is_shared,
)
from tracejit.autodiff.batching.rewrite import rewrite
from tracejit.autodiff.common import emit, memory
from tracejit.autodiff.common.activity import operands_of
from tracejit.autodiff.context import context
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.reverse.copies import read_originals
from tracejit.declarations import declare
from tracejit.frontend.model import polyfills
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Choice, Mixed, Ref, Sym, class_of, reachable, tag_of
from tracejit.frontend.objects import arraylikes, merging
from tracejit.ir.nodes import Node, defined_in, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, atoms
from tracejit.ir.python import operations as py
from tracejit.ir.values import (
    BOOL,
    Access,
    Array,
    Operand,
    Scalar,
    Value,
    is_array,
    is_dynamic,
    is_numeric,
    operand_in,
    shape_of,
    type_of,
    value_in,
    values_in,
)
from tracejit.ops import facts, numbers, views
from tracejit.ops.recorder import LimitReached
from tracejit.ops.views import AXIS
from tracejit.reasons import Note, ProgramRaises, Reason, Unsupported


class _Mapped(NamedTuple):
    """A leaf of the arguments that has the batch's axis."""

    array: Value
    axis: int


class _Result(NamedTuple):
    """A leaf of the function's result."""

    #: Its stack, or the leaf itself if it is the same for all examples.
    value: Sym
    #: With None in `out_axes`, the type of the one value that its stack must hold.
    common: Array | Scalar | None = None
    #: For a number whose type varies, whether each example's has the stack's dtype.
    has_dtype: Value | None = None


def trace_batch(
    t: Tracer,
    function: Sym,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
    in_axes: Sym,
    out_axes: Sym,
) -> Sym:
    try:
        return _Call(t, function, tuple(args), kwargs, in_axes, out_axes).trace()
    except BatchError as error:
        raise ProgramRaises(str(error)) from None
    except Unsupported as error:
        if t.has_plain_function or isinstance(error, LimitReached):
            raise
        cause = Note(error.reason, error.detail, error.where or t.where)
        raise GradientError(
            f"no derivative passes through this vmap: {cause.cause}.", cause.where
        ) from None


def _declined(what: str) -> Unsupported:
    return Unsupported(Reason.CONSTRUCT, f"a mapped function that {what}")


def _part(t: Tracer, array: Value, axis: int, index: Index) -> Value:
    """One example's part of an array."""
    shape = [size for k, size in enumerate(array.type.shape) if k != axis]
    return views.view(t, array, shape, [*AXIS[:axis], index, *AXIS[axis : len(shape)]])


class _Call:
    def __init__(
        self,
        t: Tracer,
        function: Sym,
        args: tuple[Sym, ...],
        kwargs: Mapping[str, Sym],
        in_axes: Sym,
        out_axes: Sym,
    ) -> None:
        self.t, self.function, self.out_axes = t, function, out_axes
        self.opened = functools.partial(trees.traced_opened, t)
        self.tree, self.keywords = (*args, *kwargs.values()), tuple(kwargs)
        found = [
            *axis_of_each_leaf(in_axes, args, self.opened, "in_axes", "args"),
            *axis_of_each_leaf(None, self.tree[len(args) :], self.opened, "in_axes", "kwargs"),
        ]
        self.leaves = [self._argument(*each) for each in found]
        self.is_shared = [
            is_shared(in_axes, k, len(args), self.opened) for k in range(len(self.tree))
        ]
        lengths = [x.array.type.shape[x.axis] for x in self.leaves if type(x) is _Mapped]
        if not lengths:
            raise ProgramRaises("vmap has no batch")
        for length in lengths:
            facts.ensure_equal(t, lengths[0], length, "vmap's batches differ in length")
        self.length: Index = t.canonical(lengths[0])

        # What the latest attempt at the loop's body has left.
        self.body: list[Node] | None = None
        self.allocations: list[Node] = []
        self.results: list[_Result] = []
        self.form: Sym = None
        self.form_heap: dict[Ref, Sym] = {}
        #: Each argument that is stored to, the stack of its new parts, and the node that reads it.
        self.updates: list[tuple[Value, Value, Node]] = []

    def _axis(self, axis: Sym) -> int:
        if not is_numeric(axis) or is_array(axis) or type_of(axis).dtype.kind not in "iu":
            raise ProgramRaises("an axis of vmap is not an int")
        return int(facts.constant(self.t, numbers.as_index(self.t, axis), "an axis"))

    def _argument(self, path: str, leaf: Sym, axis: Sym) -> Sym | _Mapped:
        t, leaf = self.t, self.t.canonical(leaf)
        if axis is None or leaf is None:
            return leaf
        if not is_array(array := tracing.as_number(t, arraylikes.plain_array(t, leaf))):
            if is_numeric(array):
                raise ProgramRaises("an argument of vmap is not an array")
            raise _declined("is not given an array of numbers")
        return _Mapped(array, counted_from_zero(self._axis(axis), array.type.ndim, "in_axes", path))

    def trace(self) -> Sym:
        t, body, start = self.t, self.t.body, len(self.t.body)

        def step(_: Any) -> None:
            raise AssertionError("this is only ever traced")

        declare(step, call=lambda _, index: self._example(index))
        context(t).batch_depth += 1
        try:
            t.call(polyfills.each, t.call(range, self.length), step)
        finally:
            context(t).batch_depth -= 1
        if self.body is None:
            raise ProgramRaises("vmap's function raises")
        loop = next((x for x in body[start:] if x.body is self.body), None)
        if loop is None or loop.results:
            raise _declined("changes what its examples share")
        self._allocate_before(loop)
        self._check_updates(loop)
        rewrite(t, loop)
        leaves = [self._delivered(x) for x in self.results]
        for array, stack, _ in self.updates:
            t.write(Op.ASSIGN, [array, stack])
        t.heap.update(self.form_heap)
        result = trees.filled(t, self.form, leaves)
        for ref in self.form_heap:
            del t.heap[ref]
        return result

    def _example(self, index: Index) -> None:
        """Trace the loop's body."""
        t, start = self.t, len(self.t.body)
        self.body, self.allocations, self.updates = None, [], []
        mapped = [x for x in self.leaves if type(x) is _Mapped]
        parts = [_part(t, t.canonical(x.array), x.axis, index) for x in mapped]
        copies = [emit.fresh(t, x) if x.type.ndim else emit.load(t, x) for x in parts]
        own = iter(copies)
        leaves = (next(own) if type(x) is _Mapped else x for x in self.leaves)
        given: Any = trees.traced_map(
            t, self.tree, lambda _: next(leaves), lambda x: self.opened(x) is None
        )
        shared = [x for x, flag in zip(given, self.is_shared, strict=True) if flag]
        contents = {x: t.heap[x] for x in reachable(shared, t.heap) if type(x) is Ref}
        count = len(given) - len(self.keywords)
        named = dict(zip(self.keywords, given[count:], strict=True))
        with t.mid_instruction():
            result = t.invoke(self.function, given[:count], named)
        if any(t.heap.get(ref) is not before for ref, before in contents.items()):
            raise _declined("changes what its examples share")
        found = list(axis_of_each_leaf(self.out_axes, result, self.opened, "out_axes", "result"))
        nodes = t.body[start:]
        written, made = memory.written_by(nodes), defined_in(nodes)
        if any(is_array(x) and root_of(x) in written for x in self.leaves):
            raise ProgramRaises("vmap's function may store to a shared argument")
        if not written <= made or _hands_over(nodes, [*copies, *self.leaves]):
            raise _declined("changes what its examples share")
        self.results = [self._result(index, made, *each) for each in found]
        for source, part, copy in zip(mapped, parts, copies, strict=True):
            if is_array(copy) and copy in written:
                if source.array.type.access != Access.WRITEABLE:
                    raise _declined("stores to an argument that is read-only")
                self.updates.append(
                    (source.array, self._stack(index, copy, source.axis), part.node)
                )
        read_originals(t.body[start:], copies, private=True)
        _drop_unused(t.body, copies)
        self.form = trees.form_of(t, result)
        inside = list(reachable([self.form], t.heap))
        if any(is_dynamic(x) and not made.isdisjoint(values_in(x)) for x in inside):
            raise _declined("returns a dataclass with attributes that are not fields")
        self.form_heap = {
            x: t.heap[x] for x in inside if type(x) is Ref and x.serial > parts[0].serial
        }
        self.body = t.body

    def _result(self, index: Index, made: set[Value], path: str, leaf: Sym, axis: Sym) -> _Result:
        t, has_dtype = self.t, None
        if leaf is None or (axis is None and type(leaf) is str):
            return _Result(leaf)
        if type(leaf) is Choice and all(map(is_array, leaf.options.values())):
            leaf = merging.split(t, leaf, lambda x: views.copy(t, value_in(x), "C"))
        if not is_numeric(number := tracing.as_number(t, leaf)):
            raise _declined("returns other things than numbers and arrays")
        if axis is None:
            if type(leaf) is Mixed or not facts.assumed(t, self.length - 1):
                raise _declined("has None in out_axes")
            if not is_array(number) and made.isdisjoint(values_in(number)):
                return _Result(number)
            return _Result(self._stack(index, number, 0), common=type_of(number))
        if type(leaf) is Mixed:
            dtype = plain.common_dtype(x.cls if x.weak else x.dtype for x in leaf.kinds)
            number = emit.cast(t, number, dtype)
            tests = [
                facts.compare(t, np.equal, leaf.tag, tag_of(x))
                for x in leaf.kinds
                if x.dtype == dtype
            ]
            if t.has_plain_function and len(tests) < len(leaf.kinds):
                flags = [emit.cast(t, x, BOOL.dtype) for x in (False, *tests)]
                either = functools.partial(emit.apply, t, np.logical_or)
                has_dtype = self._stack(index, functools.reduce(either, flags), 0)
        place = counted_from_zero(self._axis(axis), len(shape_of(number)) + 1, "out_axes", path)
        return _Result(self._stack(index, number, place), has_dtype=has_dtype)

    def _stack(self, index: Index, value: Operand, axis: int) -> Value:
        """Store this example's value in a new stack."""
        t, shape, dtype = self.t, shape_of(self.t.canonical(value)), type_of(value).dtype
        self.allocations.append(node := Node(Op.ALLOC))
        node.where = t.where
        stack = node.define(Array.dense(dtype, [*shape[:axis], self.length, *shape[axis:]]))
        emit.write(t, Op.ASSIGN, [_part(t, stack, axis, index), emit.cast(t, value, dtype)])
        return stack

    def _allocate_before(self, loop: Node) -> None:
        """Put the stacks before the loop, with the steps that compute and check their sizes."""
        inside, early = defined_in([loop]), []
        sizes = {atom for x in self.allocations for n in x.result.type.shape for atom in atoms(n)}
        for node in loop.body:
            if inside.isdisjoint(sizes):
                break
            is_scalar_step = node.op in (Op.MAP, Op.CHECK) and not any(map(is_array, node.results))
            if is_scalar_step and inside.isdisjoint(node.reads()):
                early.append(node)
                inside.difference_update(node.results)
        if not inside.isdisjoint(sizes):
            raise _declined("returns an array whose shape depends on data")
        loop.body[:] = [node for node in loop.body if node not in early]
        for node in self.allocations:
            node.snapshot = loop.snapshot
        place = self.t.body.index(loop)
        self.t.body[place:place] = [*early, *self.allocations]

    def _check_updates(self, loop: Node) -> None:
        """Exit if another name could have shown an example the stores to its part."""
        t, inside = self.t, defined_in([loop])
        for array, _, reader in self.updates:
            others = (x for node in walk(loop.body) if node is not reader for x in node.inputs)
            for other in dict.fromkeys(x for x in others if is_array(x) and x not in inside):
                if not are_distinct(array, other):
                    test = emit.python(t, py.CALL, _are_apart, array, other, removable=True)
                    t.check(test.define(BOOL), "an argument that vmap stores to has another name")

    def _delivered(self, result: _Result) -> Sym:
        t = self.t
        stack: Any = result.value
        if result.has_dtype is not None:
            t.check(
                emit.total(t, result.has_dtype, [0], np.logical_or),
                "no example's result has the widest type",
            )
        if result.common is None:
            return result.value
        first = emit.row(t, stack, 0)
        is_equal, is_nan, was_nan = (
            t.call(np.equal, stack, first),
            t.call(np.not_equal, stack, stack),
            t.call(np.not_equal, first, first),
        )
        is_same = t.call(operator.or_, is_equal, t.call(operator.and_, is_nan, was_nan))
        t.check(
            operand_in(t.call(np.all, is_same)),
            "a result with None in out_axes differs among examples",
        )
        if isinstance(result.common, Array):
            return emit.fresh(t, first)
        return numbers.convert(t, emit.load(t, first), result.common)


def _drop_unused(body: list[Node], copies: Sequence[Operand]) -> None:
    used = {x for node in walk(body) for x in operands_of(node) if is_array(x)}
    unused = [x.node for x in copies if is_array(x) and x not in used]
    body[:] = [node for node in body if node not in unused]


def _are_apart(left: Any, right: Any) -> bool:
    return not np.may_share_memory(left, right)


def _hands_over(nodes: Sequence[Node], arguments: Sequence[Any]) -> bool:
    """Whether a side effect may keep or change an argument."""
    effects = [x for x in walk(nodes) if x.effect or x.op is Op.APPEND]
    given = {
        x for x in arguments if type(x) is Value and (is_array(x) or class_of(x) in (list, dict))
    }
    used = (
        root_of(x) for node in effects if not node.quiet for x in node.inputs if type(x) is Value
    )
    return not given.isdisjoint(used)
