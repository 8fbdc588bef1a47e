"""The cost model for nodes and loops. Its unit, work, and its figures are in `tuning.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit import tuning
from tracejit.ir.elements import cost
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, atoms, interval, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import is_array
from tracejit.numpy_internals import LINALG
from tracejit.openblas import THREADED_FROM

#: Up to this trip count, a loop is about as short as one over a common array.
_MAX_SHORT_TRIPS = 1 << 20


def work_of(node: Node) -> int:
    """The work of a node for one element on one lane. Only maps differ by their `fn`."""
    return cost(node) if node.op is Op.MAP else tuning.MEMORY


def likely_trips(loop: Node) -> int:
    count = loop.trip_count
    return tuning.WHILE_TRIPS if count is None else estimate(count, tuning.UNKNOWN_TRIPS)


def _calls_blas(node: Node) -> bool:
    return node.op is Op.ROUTINE and (node.fn is np.matmul or node.fn in LINALG.values())


def routine_work(node: Node) -> Index:
    """The rough work of a ROUTINE, which spaces the polls of a loop around it."""
    first, result = node.inputs[0].type, node.result.type
    if not _calls_blas(node):
        sizes = (x.type.size for x in (*node.inputs, *node.results) if is_array(x))
        return tuning.ROUTINE_ELEMENT * sum(sizes)
    size: Index = first.size * (result if node.fn is np.matmul else first).shape[-1]
    return size


def is_large_product(node: Node) -> bool:
    """Whether a node is a matrix product, or a LAPACK call, that OpenBLAS would share out."""
    if not _calls_blas(node) and not node.product:
        return False
    first = node.inputs[0].type
    sizes = [*first.shape[-2:], *(node.result.type.shape[-1:] if node.op is Op.ROUTINE else ())]
    return (
        len(sizes) > 1 and first.dtype.char in "fdFD" and estimate(product(sizes)) >= THREADED_FROM
    )


def is_heavy(body: Sequence[Node]) -> bool:
    """Whether running a body is likely to take long, compared with our overheads."""
    return any(
        node.op is Op.LOOP
        or any(is_array(x) and estimate(x.type.size) >= tuning.LARGE_ARRAY for x in node.results)
        for node in walk(body)
    )


def works_on_arrays(node: Node) -> bool:
    """Whether a node is an operation on an array that a kernel could hold."""
    return node.op not in (Op.PYTHON, Op.REQUIRE, Op.JUMP) and any(map(is_array, node.inputs))


def work_of_compiling(body: Sequence[Node]) -> tuple[int, int]:
    """The work of compiling a new trace: for its nodes, and a guess at that for its kernels."""
    nodes = list(walk(body))
    instructions = sum(map(works_on_arrays, nodes)) * tuning.INSTRUCTIONS_PER_ARRAY_OPERATION
    for_nodes = tuning.COMPILED_TRACE + len(nodes) * tuning.COMPILED_NODE
    return for_nodes, instructions * tuning.INSTRUCTION


def is_array_work(node: Node) -> bool:
    """Whether a node takes time in proportion to the size of an array."""
    if node.op is Op.MAP:
        return is_array(node.result)
    return node.op.is_array_work


def is_bounded_by_sizes(count: Index | None) -> bool:
    """Whether this trip count is at most that of a loop over the elements of some arrays."""
    if count is None:
        return False
    return interval(count)[1] <= _MAX_SHORT_TRIPS or all(
        x.is_size or (x.low >= 0 and any(map(is_bounded_by_sizes, x.above))) for x in atoms(count)
    )
