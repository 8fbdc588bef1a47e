"""Gathering the nodes that machine code can run into kernels."""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable, Iterator, Sequence

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import (
    ENDINGS,
    VIEWS,
    WRITES,
    Node,
    Op,
    can_redo,
    defined_in,
    driver_nodes,
    escaping,
    has_loop,
    is_array_work,
    polls_in,
    under_views,
    walk,
    watched_by,
)
from tracejit.ir.values import Object, Value, is_array, sizes_in
from tracejit.passes.single_exit import make_single_exit
from tracejit.passes.view_identity import rejoin_twins

_PYTHON_ONLY = (Op.PYTHON, Op.GUARD, Op.RETURN)
_STARTS_NEST = (Op.ASSIGN, Op.STORE, Op.SCATTER, Op.REDUCE, Op.LOOP)
#: LLVM's time grows faster than a function does, so straight-line code is cut about here.
_MAX_NESTS, _MAX_NODES = 64, 2000


def gather_kernels(body: list[Node], is_supported: Callable[[Node], bool]) -> list[Node]:
    """Replace runs of native nodes in `body` by kernels, and return those."""
    kernels: list[Node] = []
    _gather(body, is_supported, kernels)
    for kernel in kernels:
        _copy_views(kernel)
    return kernels


def _is_native(node: Node, is_supported: Callable[[Node], bool]) -> bool:
    return _has_only_native_steps(node, is_supported) and not escaping(node)


def has_draw(node: Node) -> bool:
    return any(inner.op is Op.DRAW for inner in walk([node]))


def _has_only_native_steps(node: Node, is_supported: Callable[[Node], bool]) -> bool:
    # The driver holds a generator's lock while a kernel runs, which pays only for a whole loop.
    return (has_loop(node) or not has_draw(node)) and all(
        x.op not in _PYTHON_ONLY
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


def _can_lead(node: Node, run: Sequence[Node], made: set[Value]) -> bool:
    """Whether a node that runs in Python may go before the native nodes that precede it."""
    if node.op not in (Op.PYTHON, Op.GUARD) or node.attrs.get("effect"):
        return False
    if any(x.op is Op.APPEND for x in walk(run)):
        return False
    if "removable" not in node.attrs and any(x.op is Op.POLL for x in walk(run)):
        return False  # What it reads may change at the poll.
    needed = [value for step in walk([node]) for value in step.reads()]
    if node.op is Op.GUARD:  # It spells out the arithmetic that it tests.
        needed = [x for x in needed if x.node is None or x.node.op is not Op.MAP or is_array(x)]
    elif "removable" not in node.attrs and any(map(_must_precede_calls, walk(run))):
        return False
    return made.isdisjoint(needed) and (not node.can_exit or run[0].snapshot is not None)


def _must_precede_calls(node: Node) -> bool:
    """A check may be there to keep bad data from a call."""
    return node.op in WRITES or (node.op in (Op.CHECK, Op.EXIT) and not node.attrs.get("deferred"))


def _enters_or_leaves_try(node: Node, run: Sequence[Node]) -> bool:
    """A kernel ends there, so that an exception which interrupts it has one block to go to."""
    if node.op is not Op.SAFEPOINT:
        return False
    earlier = next((x.snapshot for x in reversed(run) if x.snapshot is not None), None)
    return earlier is None or earlier.handlers != node.snapshot.handlers


def _gather(body: list[Node], is_supported: Callable[[Node], bool], kernels: list[Node]) -> None:
    result: list[Node] = []
    run: list[Node] = []
    made: set[Value] = set()

    nests = 0
    repeated: Node | None = None

    def close() -> None:
        nonlocal nests
        if not any(is_array_work(x) or x.op is Op.LOOP for x in walk(run)):
            result.extend(x for x in run if x is not repeated)  # A kernel would not pay.
        else:
            kernel = Node(Op.KERNEL, name=f"kernel{len(kernels) + 1}")
            kernel.body, kernel.snapshot = list(run), run[0].snapshot
            kernel.where = next(x.where for x in walk(run) if is_array_work(x) or x.op is Op.LOOP)
            kernels.append(kernel)
            leading = [x for x in run[:1] if x.op is Op.SAFEPOINT and x is not repeated]
            last = [x for x in run[1:] if x.op is Op.SAFEPOINT][-1:]
            if run[-1].op in ENDINGS:  # The kernel always exits.
                last = []
            views = (x for x in run if x.op in VIEWS)
            result.extend((*map(copy.copy, leading), kernel, *views, *map(copy.copy, last)))
        run.clear()
        made.clear()
        nests = 0

    for node in _with_single_exits(body, is_supported):
        if node.op is not Op.POLL and _is_native(node, is_supported):
            # A draw cannot be redone, which would cost other work its exact errors and warnings.
            if (stands_alone := has_draw(node)) or _enters_or_leaves_try(node, run):
                close()
            run.append(node)
            made.update(node.results)
            nests += sum(x.op in _STARTS_NEST for x in walk([node]))
            if stands_alone or nests >= _MAX_NESTS or len(run) >= _MAX_NODES:
                close()
            continue
        if run and _can_lead(node, run, made):
            node.snapshot = run[0].snapshot if node.can_exit else None
            # A signal in `node` must not find the old safepoint, nor a guard what that one holds.
            if run[0].op is Op.SAFEPOINT and run[0] is not repeated:
                result.append(copy.copy(repeated := run[0]))
        else:
            close()
        if node.op is not Op.GUARD:
            _gather(node.body, is_supported, kernels)
        result.append(node)
    close()
    body[:] = result


def _copy_views(kernel: Node) -> None:
    """A kernel takes whole arrays and makes its own views, so it sees how they overlap."""
    inside = set(walk(kernel.body))
    views: list[Node] = []

    def need(value: Value) -> None:
        if value.node is not None and value.node.op in VIEWS and value.node not in inside:
            inside.add(value.node)
            need(value.node.inputs[0])
            views.append(value.node)

    for node in walk(kernel.body):
        for value in node.reads():
            need(value)
    kernel.body[:0] = views


def bases_of_shared_views(body: Sequence[Node]) -> list[Value]:
    """One view node may stand in the driver and in several kernels, so none may change its base."""
    places = collections.Counter(node for node in walk(body) if node.op in VIEWS)
    return [node.inputs[0] for node, count in places.items() if count > 1]


def _recalled(kernel: Node) -> list[Value]:
    found = [value for node in walk(kernel.body) for value in node.recalls()]
    if can_redo(kernel):
        found += kernel.snapshot.values()
    return found


def _keep_views(nodes: Sequence[Node], needed: set[Value]) -> None:
    """If the driver has made a view, Python may know that object, so an exit must give it."""
    made: set[Value] = set()
    for node in nodes:
        if node.op in VIEWS and node.result in needed:
            made.add(node.result)
        elif node.op is Op.KERNEL and made and (recalled := _recalled(node)):
            held = Aliases(node.body).views_held()
            views = dict.fromkeys(view for x in recalled for view in held.get(x, [x]))
            node.attrs["keeps"] += [view for view in views if view in made]


def _put_safepoints_before_views(region: list[Node]) -> None:
    """To make a view may take a call, where a signal could find the old safepoint in force."""
    for position, node in enumerate(region):
        start = position
        while node.op is Op.SAFEPOINT and start and region[start - 1].op in VIEWS:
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
        kernel.attrs["watched"] = list(dict.fromkeys(watched))
        kernel.attrs["keeps"] = [x for x in under_views(_recalled(kernel)) if x not in made]
    nodes, needed, unused = driver_nodes(body), set[Value](), set[Node]()
    guarding = {step for node in nodes if node.op is Op.GUARD for step in node.body}
    for node in nodes:
        if node.op not in VIEWS:
            values = (*node.reads(), *node.recalls())
            needed.update(x for x in values if node not in guarding or is_array(x))
    regions = [body, *(node.body for node in nodes if node.op is not Op.KERNEL)]
    for region in regions:
        for kernel in [node for node in region if node.op is Op.KERNEL]:
            rejoin_twins(region, kernel, needed)
    for node in reversed(nodes):
        if node.op in VIEWS:
            if node.result in needed:
                needed.update(node.reads())
            else:
                unused.add(node)
    _keep_views(nodes, needed)
    for region in regions:
        region[:] = [node for node in region if node not in unused]
        _put_safepoints_before_views(region)
    for kernel in kernels:
        made_here = [x for node in kernel.body if node.op not in VIEWS for x in node.results]
        kernel.results = [value for value in made_here if value in needed]
