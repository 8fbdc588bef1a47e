"""Two choices that the tracer leaves open until all the uses of a value are known.

`choose_between_equals` picks one of two ways to compute a number. `ops.intrinsics.either`
promises that they are equal, so either pick is sound.

    hits = np.flatnonzero(mask)        the count is a by-product of finding the positions
    len(hits), and nothing else  ->    mask.sum(), and no positions are found

`drop_copy_checks` drops the check that a flattening copies, when the program cannot tell.

    check that NumPy would copy
    y = x.T.reshape(-1)          ->    y = copy of x.T
    return y.sum()                     return y.sum()

A copy and a view differ only if one side is written or the result escapes. So the check can go
when the result is read only before the next write or side effect.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.values import Operand, Value, is_array, values_in
from tracejit.passes.dce import live_in_trace


def choose_between_equals(body: list[Node]) -> None:
    """Give each `intrinsics.either` its first operand, if the arrays behind that are live."""
    choices = {node: node.inputs[1:] for node in walk(body) if node.either}
    if not choices:
        return
    for node, (_, alone) in choices.items():
        node.fn, node.inputs = Fn.CAST, [alone]
    live = live_in_trace(body)
    for node, (shared, alone) in choices.items():
        if not live.isdisjoint(_arrays_behind(shared) - _arrays_behind(alone, deep=True)):
            node.inputs = [shared]


def _arrays_behind(operand: object, deep: bool = False) -> set[Value]:
    """The arrays that are nearest behind a scalar, or with `deep` all that it is made from."""
    found: set[Value] = set()
    pending = list(values_in(operand))
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            if value.node is not None and value.node.op.is_pure and (deep or not is_array(value)):
                pending += [x for each in value.node.inputs for x in values_in(each)]
    return set(filter(is_array, found))


def drop_copy_checks(body: list[Node]) -> None:
    nodes = list(walk(body))
    for region in (body, *(node.body for node in nodes)):
        for copy, check in [(x, x.check) for x in region if x.check and x.check in region]:
            later = region[region.index(copy) :]
            soon = set(itertools.takewhile(lambda x: x.op.is_pure or x.op is Op.CHECK, later))
            if not any(
                _is_among(copy.result, x.recalls() if x in soon else (*x.inputs, *x.recalls()))
                for x in nodes
            ):
                region.remove(check)
                copy.check = None


def _is_among(array: Value, operands: Sequence[Operand]) -> bool:
    return any(is_array(x) and root_of(x) is array for x in operands)
