"""Loop invariance: which values may differ between iterations, or between lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tracejit.ir.nodes import Node, walk
from tracejit.ir.values import Value


def varying_in(
    body: Sequence[Node], seeds: Iterable[Value], always_varies: Callable[[Node], bool]
) -> set[Value]:
    """The `seeds`, such as a loop's index, and all that `body` computes from them.

    Only operands are followed. `always_varies` must pick the nodes whose results may vary for
    another reason, such as a load from memory that the loop writes.
    """
    varying = set(seeds)
    for node in walk(body):
        if always_varies(node):
            varying.update(node.results)
        elif not varying.isdisjoint(node.reads()):
            varying.update(node.defines())
    return varying
