"""Running a tall matrix product, and the work on its rows, a panel of rows at a time.

    h = np.maximum(x @ w + b, 0)            for rows in panels:
    y = h @ v                       ->          h = np.maximum(x[rows] @ w + b, 0)
                                                y[rows] = h @ v

Scaling, bias and activation then find the product in cache, and it never exists in full. That is
sound for pure nodes, each of which computes a row of its result from that row of the others'. A
total over the rows is combined from those of the panels.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, root_of, under_views, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Array, Value, is_array
from tracejit.passes.blocking.writing import (
    ArrayWriter,
    Rows,
    bytes_in,
    has_parts,
    is_under_try,
    keeps_rows,
)

#: For each array, the nodes that need it or a view of it. None stands for the kernel's caller.
_Users = dict[Value, set[Node | None]]


def run_by_panels(kernel: Node) -> None:
    nodes = list(walk(kernel.body))
    seeds = [x for x in nodes if _is_product(x) and _largest_in(x) >= 2 * tuning.PANEL_BYTES]
    if not seeds or is_under_try(kernel.body):
        return
    for seed in seeds:
        regions = [kernel.body, *(x.body for x in walk(kernel.body))]
        if region := next((x for x in regions if seed in x), None):
            runs = (list(x) for _, x in itertools.groupby(region, lambda x: x.op.is_pure))
            run, users = next(x for x in runs if seed in x), _users(kernel)
            members, later = _group(seed, run, users)
            outputs = [x for x in members if 0 in x.axes or not users[x.result] <= members.keys()]
            if rows := _rows_of_panel(members, outputs, users):
                start = region.index(run[0])
                region[start : start + len(run)] = _rewritten(run, members, outputs, later, rows)


def _is_product(node: Node) -> bool:
    """Whether a node multiplies by a matrix so small that BLAS may as well pack it each time.

    Not `x @ x.T`, though, which NumPy makes exactly symmetric.
    """
    if node.op is not Op.ROUTINE or node.fn is not np.matmul or node.batch or node.strong:
        return False
    left, right = node.inputs
    return root_of(left) is not root_of(right) and 2 * bytes_in(right) <= tuning.PANEL_BYTES


def _largest_in(product: Node) -> int:
    return max(bytes_in(product.result), bytes_in(product.inputs[0]))


def _users(kernel: Node) -> _Users:
    users: _Users = collections.defaultdict(set)
    for value in kernel.results:
        users[root_of(value)].add(None)
    for node in (x for x in walk(kernel.body) if not x.op.is_view):
        for value in filter(is_array, (*node.inputs, *node.recalls(), *node.read_ahead)):
            users[root_of(value)].add(node)
    return users


def _cut_operands(node: Node, product: Node) -> list[Value] | None:
    """The operands of which a node needs only its own rows. None if it cannot go by panels."""
    if node.op not in (Op.MAP, Op.REDUCE) and not _is_product(node):
        return None
    cut = list(filter(is_array, node.inputs[:1] if node.op is Op.ROUTINE else node.inputs))
    if 0 in node.axes:
        has_rows = has_parts(node)
    else:
        has_rows = is_array(node.result) and node.result.type.order[:1] == (0,)
        has_rows = has_rows and node.result.type.shape[0] == product.result.type.shape[0]
    is_alike = all(x.type.shape[:1] == product.result.type.shape[:1] for x in cut)
    return cut if cut and has_rows and is_alike else None


def _group(seed: Node, run: Sequence[Node], users: _Users) -> tuple[dict[Node, None], set[Node]]:
    """The nodes that go by panels, in order, and those that need one of their results in full."""
    members, later = set[Node](), set[Node]()

    def reads_by_rows(node: Node, sources: set[Node]) -> bool:
        if _cut_operands(node, seed) is None:
            return False
        whole = node.inputs[1:] if node.op is Op.ROUTINE else []
        return not any(root_of(x).node in sources for x in whole) and all(
            keeps_rows(x) and 0 not in root_of(x).node.axes
            for x in node.reads()
            if root_of(x).node in sources
        )

    for node in run[run.index(seed) :]:
        # A member's view is copied along with its reader, so look through views.
        sources = {x.node for x in under_views(node.reads())}
        if not sources.isdisjoint(later):
            later.add(node)
        elif (node is seed or not sources.isdisjoint(members)) and not node.op.is_view:
            (members if reads_by_rows(node, members) else later).add(node)
    for node in reversed([x for x in run if x not in members and x not in later and members]):
        readers = users[node.result]
        is_private = readers and readers <= members and 0 not in node.axes
        is_cut = is_private and _cut_operands(node, seed)
        if is_cut and all(x and reads_by_rows(x, {node}) for x in readers):
            members.add(node)
    return dict.fromkeys(x for x in run if x in members), later


def _rows_of_panel(members: dict[Node, None], outputs: Sequence[Node], users: _Users) -> int | None:
    """None unless panels would keep more out of memory than they add to it."""
    products = [x for x in members if x.op is Op.ROUTINE]
    stored = {root_of(x).node for each in products for x in (each.result, each.inputs[0])}
    saved = sum(bytes_in(x.result) for x in stored if x in members and x not in outputs)
    # An expression that is only assigned would have needed no memory, and a product no copy.
    added = sum(
        bytes_in(x.result)
        for x in outputs
        if x.op is Op.ROUTINE or (x.op is Op.MAP and None not in users[x.result])
    )
    if saved < 2 * tuning.PANEL_BYTES or saved <= added:
        return None
    height = estimate(products[0].result.type.shape[0])
    rows = height * tuning.PANEL_BYTES // max(map(_largest_in, products))
    rows = max(rows - rows % tuning.MIN_PANEL_ROWS, tuning.MIN_PANEL_ROWS)
    return rows if height >= 2 * rows else None


def _rewritten(
    run: Sequence[Node], members: dict[Node, None], outputs: Sequence[Node], later: set[Node],
    rows: int,
) -> list[Node]:  # fmt: skip
    views = [x for x in run if x.op.is_view and root_of(x.result).node in members]
    before = [x for x in run if x not in members and x not in later and x not in views]
    writer = ArrayWriter(before, Aliases([]))
    writer.origin = product = next(x for x in members if x.op is Op.ROUTINE)
    height = product.result.type.shape[0]
    panels = writer.count_pieces(height, rows)
    parts = {x: writer.allocate(_stacked(x, panels)) for x in outputs if 0 in x.axes}
    writer.body += (x for x in outputs if x not in parts)
    with writer.each_piece(panels, height, rows) as (number, start, count):
        copier = Rows(writer, members, start, count)
        copies = {node: copier.copy(node) for node in members}
        for node in outputs:
            writer.origin = node
            if node in parts:
                writer.put(parts[node], [number], copies[node])
            else:
                writer.emit(Op.ASSIGN, [writer.rows(node.result, start, count), copies[node]])
    for node in outputs:
        if node in parts:
            node.inputs, node.axes, node.product = [parts[node]], (0,), False
        else:
            node.op, node.fn, node.inputs, node.attrs = Op.ALLOC, None, [], {}
    gone = {x for x in views if root_of(x.result).node not in outputs}
    return before + [x for x in run if (x in later or x in views or x in parts) and x not in gone]


def _stacked(total: Node, panels: Index) -> Array:
    kind = total.result.type
    shape, order = (kind.shape, kind.order) if isinstance(kind, Array) else ((), ())
    return Array.dense(kind.dtype, [panels, *shape], [0, *(axis + 1 for axis in order)])
