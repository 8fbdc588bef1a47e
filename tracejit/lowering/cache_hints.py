"""Marking the accesses of vectorised loops that prefetch, and the stores that bypass the cache.

    for i in range(n):                          for i in range(n):
        y[i] = f(u[k, i], u[k + 1, i])    ->        prefetch u[k + 1, i + 256], y[i + 256]
                                                    y[i] = f(u[k, i], u[k + 1, i])

A CPU looks only some hundred instructions ahead, and its own prefetcher falls behind a loop with a
long body or many arrays. Of the accesses that go through the same rows, only the leading one
prefetches. A hint never faults, and changes no result.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index, atoms, dot, evaluate, split
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import Value, index_in, is_array


def add_cache_hints(body: Sequence[Node], aliases: Aliases) -> None:
    for job in _jobs(body):
        #: For each array, the likely offsets at which the job prefetches already.
        covered: dict[Value, list[int]] = collections.defaultdict(list)
        for loop, outer in _vector_loops([job], None):
            accesses = [x for x in loop.body if x.op.accesses_element and _goes_on(x, loop, outer)]
            for access in sorted(accesses, key=lambda x: -_likely(_offset(x))):
                place, size = _likely(_offset(access)), _likely(access.array.type.size)
                if all(abs(place - x) * tuning.NEAR_SHARE > size for x in covered[access.array]):
                    covered[access.array].append(place)
                    access.streams = _may_stream(access, loop, body, aliases)
                    access.prefetches = not access.streams


def _jobs(body: Sequence[Node]) -> Iterator[Node]:
    """The outermost loops that are threaded or vectorised. In each, a row is fetched once."""
    for node in body:
        yield from [node] if node.threads or node.lanes else _jobs(node.body)


def _vector_loops(body: Sequence[Node], outer: Node | None) -> Iterator[tuple[Node, Node | None]]:
    for node in body:
        if node.lanes:
            yield node, outer
        else:
            yield from _vector_loops(node.body, node if node.op is Op.LOOP else outer)


def _offset(access: Node) -> Index:
    return dot(access.indices, access.array.type.strides)


def _likely(index: Index) -> int:
    return evaluate(index, lambda x: int(example_of(x.operand) or 0))


def _bytes_in(array: Value) -> int:
    return int((example_of(array.type.size) or 0) * array.type.dtype.itemsize)


def _goes_on(access: Node, loop: Node, outer: Node | None) -> bool:
    """Whether an access goes densely through a large array, into memory that is new to it."""
    kind, offset = access.array.type, _offset(access)
    stride, _ = split(offset, loop.index) or (0, 0)
    if _bytes_in(access.array) < tuning.MIN_PREFETCHED or not isinstance(stride, int):
        return False
    if not 0 < stride * kind.stride_unit <= tuning.CACHE_LINE + kind.dtype.itemsize:
        return False
    if outer is not None and not outer.threads and outer.index not in atoms(offset):
        return False
    # What lies beyond a small part of a row is not wanted.
    trips, row = example_of(index_in(loop.trip_count)), _likely(kind.shape[kind.order[-1]])
    enough = min(row // 2, 2 * tuning.PREFETCH_DISTANCE // kind.stride_unit)
    return trips is None or trips * stride >= enough


def _may_stream(access: Node, loop: Node, body: Sequence[Node], aliases: Aliases) -> bool:
    """Whether a store fills whole lines of an input too large for any cache, which nothing reads.

    A new array is left out: the system has just cleared its page, and so brought it into the cache.
    """
    array = access.array
    is_dense = (split(_offset(access), loop.index) or (0, 0))[0] == 1 and not array.type.is_packed
    if not (access.op.writes and is_dense and _bytes_in(array) >= tuning.MIN_STREAMED):
        return False
    others = (x for node in walk(body) if node is not access for x in node.inputs if is_array(x))
    is_input = aliases.origins(array) == [root_of(array)] and aliases.may_be_input(array)
    return is_input and not any(aliases.may_alias(array, x) for x in others)
