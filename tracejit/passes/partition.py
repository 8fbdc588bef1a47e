"""Partitioning: each run of native nodes becomes a kernel, and the rest is the Python driver.

    t = x * 2                          s = kernel1(x)
    s = t.sum()                 ->     print(s)
    print(s)                           y = kernel2(x, s)
    y = x / s

`gather_kernels` forms the kernels. Nodes keep their order, except that a Python step without side
effects may go ahead of a run that it does not depend on, which saves cutting the run in two.

`connect` later gives each kernel its inputs and results: the values that cross its boundary, on
the way to other nodes or to an exit's snapshot. A view costs nothing in a kernel, so each kernel
makes its own, and the driver makes only those that Python can see.
"""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable, Iterator, Sequence

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.analysis.costs import is_array_work
from tracejit.analysis.fp_flags import doubtful_flags
from tracejit.ir.kernels import can_redo, driver_nodes, polls_in, promoted_loop
from tracejit.ir.nodes import (
    Node,
    defined_in,
    escaping,
    has_loop,
    root_of,
    under_views,
    walk,
    watched_by,
)
from tracejit.ir.ops import Op, Stage
from tracejit.ir.values import Object, Value, is_array, sizes_in
from tracejit.passes.cold_code import ColdCode
from tracejit.passes.single_exit import make_single_exit
from tracejit.passes.view_identity import preserve_view_identity

_NATIVE = frozenset(op for op in Op if Stage.KERNEL in op.stages)
_STARTS_NEST = (Op.ASSIGN, Op.STORE, Op.SCATTER, Op.REDUCE, Op.LOOP)


def _is_bulk_work(node: Node) -> bool:
    return is_array_work(node) or node.op is Op.LOOP


def has_bulk_work(run: Sequence[Node]) -> bool:
    return any(map(_is_bulk_work, walk(run)))


def gather_kernels(
    body: list[Node],
    is_supported: Callable[[Node], bool],
    pays: Callable[[Sequence[Node]], bool] = has_bulk_work,
    cold: ColdCode | None = None,
) -> list[Node]:
    """Replace each run of native nodes in `body` that `pays` by a kernel, and return those."""
    kernels: list[Node] = []
    _gather(body, is_supported, pays, cold, kernels)
    for kernel in kernels:
        _copy_views(kernel)
    return kernels


class _Warnings:
    """Whether a run of nodes can warn exactly.

    The CPU's flags do not say which node raised them. If one that is muted and one that warns share
    a flag, then only CPython can tell, by redoing the kernel. So such a kernel must allow that.
    """

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._has_muted = self._is_final = False

    def add(self, node: Node) -> bool:
        """Extend the run, and say whether it may now lose a warning."""
        self._nodes.append(node)
        self._has_muted |= any(x.muted for x in walk([node]))
        self._is_final |= node.snapshot is None or any(x.visible or x.slots for x in walk([node]))
        return self._has_muted and self._is_final and bool(doubtful_flags(self._nodes))


def _is_native(node: Node, is_supported: Callable[[Node], bool]) -> bool:
    return _has_only_native_steps(node, is_supported) and not escaping(node)


def has_draw(node: Node) -> bool:
    return any(inner.op is Op.DRAW for inner in walk([node]))


def _has_only_native_steps(node: Node, is_supported: Callable[[Node], bool]) -> bool:
    if node.body and _Warnings().add(node):
        return False
    # The driver holds a generator's lock while a kernel runs, which pays only for a whole loop.
    return (has_loop(node) or not has_draw(node)) and all(
        x.op in _NATIVE
        and not any(isinstance(result.type, Object) for result in x.results)
        and is_supported(x)
        for x in walk([node])
    )


def _with_single_exits(
    body: Sequence[Node], is_supported: Callable[[Node], bool]
) -> Iterator[Node]:
    for node in body:
        is_fit = node.op is Op.BLOCK and has_loop(node) and escaping(node)
        after = (
            make_single_exit(node) if is_fit and _has_only_native_steps(node, is_supported) else []
        )
        yield from (node, *after)


def _can_precede(node: Node, run: Sequence[Node], made: set[Value]) -> bool:
    """Whether a node that runs in Python may go before the native nodes that precede it."""
    if not node.op.runs_python or node.effect or node.stays:
        return False
    if any(x.op is Op.APPEND for x in walk(run)):
        return False
    if not node.removable and any(x.op is Op.POLL for x in walk(run)):
        return False  # What it reads may change at the poll.
    needed = [value for step in walk([node]) for value in step.reads()]
    if node.op is Op.GUARD:  # A guard computes the scalars that it tests by itself.
        needed = [x for x in needed if x.node is None or x.node.op is not Op.MAP or is_array(x)]
    elif not node.removable and any(map(_is_barrier_to_calls, walk(run))):
        return False
    return made.isdisjoint(needed) and (not node.can_exit or run[0].snapshot is not None)


def _is_barrier_to_calls(node: Node) -> bool:
    """A call may read what a write stores, and a check may be there to keep bad data from it."""
    return node.op.writes or (node.op.is_side_exit and not node.deferred)


def _enters_or_leaves_try(node: Node, run: Sequence[Node]) -> bool:
    """A kernel ends at such a node, so that an interrupt in the kernel has only one handler."""
    if node.op is not Op.SAFEPOINT:
        return False
    earlier = next((x.snapshot for x in reversed(run) if x.snapshot is not None), None)
    return earlier is None or earlier.handlers != node.snapshot.handlers


def _gather(
    body: list[Node],
    is_supported: Callable[[Node], bool],
    pays: Callable[[Sequence[Node]], bool],
    cold: ColdCode | None,
    kernels: list[Node],
) -> None:
    result: list[Node] = []
    run: list[Node] = []
    made: set[Value] = set()

    nests, warnings = 0, _Warnings()
    #: The run's first safepoint, if the driver already has a copy of it.
    repeated: Node | None = None

    def end_run() -> None:
        nonlocal nests, warnings
        start, stop = cold.hot_span(run) if cold else (0, len(run))
        result.extend(run[:start])
        run[:], after = run[start:stop], run[stop:]
        if not run or not pays(run):
            result.extend(x for x in run if x is not repeated)
        else:
            kernel = Node(Op.KERNEL, name=f"kernel{len(kernels) + 1}")
            kernel.body, kernel.snapshot = list(run), run[0].snapshot
            kernel.where = next(filter(_is_bulk_work, walk(run)), run[0]).where
            kernels.append(kernel)
            leading = [x for x in run[:1] if x.op is Op.SAFEPOINT and x is not repeated]
            last = [x for x in run[1:] if x.op is Op.SAFEPOINT][-1:]
            is_endless = run[-1].op is Op.LOOP and run[-1].trip_count is None
            if run[-1].op.ends_region or is_endless:  # The kernel always exits.
                last = []
            views = (x for x in run if x.op.is_view)
            result.extend((*map(copy.copy, leading), kernel, *views, *map(copy.copy, last)))
        result.extend(after)
        run.clear()
        made.clear()
        nests, warnings = 0, _Warnings()

    for node in _with_single_exits(body, is_supported):
        if node.op is not Op.POLL and _is_native(node, is_supported):
            # A draw gets its own kernel, since CPython cannot redo it to report errors exactly.
            if (stands_alone := has_draw(node)) or _enters_or_leaves_try(node, run):
                end_run()
            if warnings.add(node):
                end_run()
                warnings.add(node)
            if not _continues_nest(node, run):
                nests += sum(x.op in _STARTS_NEST for x in walk([node]))
            run.append(node)
            made.update(node.results)
            if (
                stands_alone
                or nests >= tuning.MAX_KERNEL_NESTS
                or len(run) >= tuning.MAX_KERNEL_NODES
            ):
                end_run()
            continue
        if run and _can_precede(node, run, made):
            node.snapshot = run[0].snapshot if node.can_exit else None
            # Copy the run's safepoint ahead of `node`. Otherwise a signal there would exit to an
            # outdated one, and a guard would find the objects that it keeps alive.
            if run[0].op is Op.SAFEPOINT and run[0] is not repeated:
                result.append(copy.copy(repeated := run[0]))
        else:
            end_run()
        if node.op is not Op.GUARD:
            _gather(node.body, is_supported, pays, None if node.op is Op.LOOP else cold, kernels)
        result.append(node)
    end_run()
    body[:] = result


def _continues_nest(node: Node, run: list[Node]) -> bool:
    """Whether a node assigns to the same array as the last nest, as each term of a sum may."""
    last = next((x for x in reversed(run) if x.op in _STARTS_NEST or x.body), node)
    return last is not node and node.op is last.op is Op.ASSIGN and node.array is last.array


def _copy_views(kernel: Node) -> None:
    """A kernel takes whole arrays and makes its own views, so it sees how they overlap."""
    inside = set(walk(kernel.body))
    views: list[Node] = []

    def need(value: Value) -> None:
        if value.node is not None and value.node.op.is_view and value.node not in inside:
            inside.add(value.node)
            need(value.node.array)
            views.append(value.node)

    for node in walk(kernel.body):
        for value in node.reads():
            need(value)
    kernel.body[:0] = views


def bases_of_shared_views(body: Sequence[Node]) -> list[Value]:
    """One view node may stand in the driver and in several kernels, so none may change its base."""
    places = collections.Counter(node for node in walk(body) if node.op.is_view)
    return [node.array for node, count in places.items() if count > 1]


def _recalled(kernel: Node) -> list[Value]:
    """The values that CPython needs if the kernel exits, or is redone."""
    found = [value for node in walk(kernel.body) for value in node.recalls()]
    if can_redo(kernel):
        found += kernel.snapshot.values()
    return found


def _stored_at_exits(kernel: Node, made: set[Value]) -> list[Value]:
    """The driver's values with which a kernel makes its pending stores as it leaves."""
    if (loop := promoted_loop(kernel)) is None:
        return []
    snapshots = dict.fromkeys(x.snapshot for x in walk(kernel.body) if x.can_exit)
    read = (value for x in snapshots if (stores := x.stores) for value in stores.reads())
    return [*loop.slots, *(x for x in read if x not in made and root_of(x) is x)]


def _keep_views(nodes: Sequence[Node], needed: set[Value]) -> None:
    """Have a kernel's exits use the driver's view objects, since Python may already hold them."""
    made: set[Value] = set()
    for node in nodes:
        if node.op.is_view and node.result in needed:
            made.add(node.result)
        elif node.op is Op.KERNEL and made and (recalled := _recalled(node)):
            held = Aliases(node.body).views_held()
            views = dict.fromkeys(view for x in recalled for view in held.get(x, [x]))
            node.keeps = [*node.keeps, *(view for view in views if view in made)]


def _put_safepoints_before_views(region: list[Node]) -> None:
    """Making a view may call a function, and a signal there must exit to the new safepoint."""
    for position, node in enumerate(region):
        start = position
        while node.op is Op.SAFEPOINT and start and region[start - 1].op.is_view:
            start -= 1
        if start < position:
            region.insert(start, region.pop(position))


def connect(body: list[Node], kernels: Sequence[Node]) -> None:
    """Give each kernel its inputs and results, and drop the views that only kernels use."""
    for kernel in kernels:
        nodes = list(walk(kernel.body))
        made = defined_in(kernel.body)
        read = [value for node in nodes for value in node.reads()]
        read += [
            size
            for node in nodes
            for x in (*node.reads(), *node.results)
            for size in sizes_in(x.type)
        ]
        kernel.inputs = [x.operand for x in dict.fromkeys(read) if x not in made]
        watched = (value for poll in polls_in(kernel) for value in watched_by(poll))
        published = (x for poll in polls_in(kernel) for x in poll.published if x not in made)
        kernel.watched = list(
            dict.fromkeys([*watched, *published, *_stored_at_exits(kernel, made)])
        )
        kernel.keeps = [x for x in under_views(_recalled(kernel)) if x not in made]
    nodes, needed, unused = driver_nodes(body), set[Value](), set[Node]()
    # A guard computes the scalars that it tests by itself.
    guarding = {step for node in nodes if node.op is Op.GUARD for step in node.body}
    for node in nodes:
        if not node.op.is_view:
            values = (*node.reads(), *node.recalls())
            needed.update(x for x in values if node not in guarding or is_array(x))
    regions = [body, *(node.body for node in nodes if node.op is not Op.KERNEL)]
    for region in regions:
        for kernel in [node for node in region if node.op is Op.KERNEL]:
            preserve_view_identity(region, kernel, needed)
    for node in reversed(nodes):
        if node.op.is_view:
            if node.result in needed:
                needed.update(node.reads())
            else:
                unused.add(node)
    _keep_views(nodes, needed)
    for region in regions:
        region[:] = [node for node in region if node not in unused]
        _put_safepoints_before_views(region)
    for kernel in kernels:
        made_here = [x for node in kernel.body if not node.op.is_view for x in node.results]
        kernel.results = [value for value in made_here if value in needed]
