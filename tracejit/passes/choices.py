"""Settling what the tracer left open until all the uses of a value were known."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tracejit.ir.nodes import PURE, Node, Op, root_of, walk
from tracejit.ir.values import Operand, Value, is_array, values_in
from tracejit.passes.dce import live_in_trace


def choose_between_equals(body: list[Node]) -> None:
    """Give each `intrinsics.either` its first operand, if that is paid for anyway."""
    choices = {node: node.inputs[1:] for node in walk(body) if "either" in node.attrs}
    if not choices:
        return
    for node, (_, alone) in choices.items():
        node.fn, node.inputs = "cast", [alone]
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
            if value.node is not None and value.node.op in PURE and (deep or not is_array(value)):
                pending += [x for each in value.node.inputs for x in values_in(each)]
    return set(filter(is_array, found))


def drop_checks_on_unseen_copies(body: list[Node]) -> None:
    """Whether NumPy copies or views does not matter to a vector that is only read, at once."""
    nodes = list(walk(body))
    for region in (body, *(node.body for node in nodes)):
        for copy in [
            node for node in region if "check" in node.attrs and node.attrs["check"] in region
        ]:
            later = region[region.index(copy) :]
            soon = set(itertools.takewhile(lambda x: x.op in PURE or x.op is Op.CHECK, later))
            if not any(
                _is_among(copy.result, x.recalls() if x in soon else (*x.inputs, *x.recalls()))
                for x in nodes
            ):
                region.remove(copy.attrs.pop("check"))


def _is_among(array: Value, operands: Sequence[Operand]) -> bool:
    return any(is_array(x) and root_of(x) is array for x in operands)
