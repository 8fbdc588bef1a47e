"""Common-subexpression elimination."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import (
    PURE,
    VIEWS,
    WRITES,
    Node,
    Op,
    replace_in,
    root_of,
    walk,
)
from tracejit.ir.values import (
    Operand,
    Value,
    is_array,
    key_of,
)


def eliminate_common_subexpressions(body: list[Node], outputs: Sequence[Value]) -> None:
    """Compute equal expressions once.

    Two arrays merge only if neither is ever written and nobody can see the second.
    """
    aliases, nodes = Aliases(body, inputs_overlap=True), list(walk(body))
    seen = {root_of(x) for x in outputs if is_array(x)} | set(outputs)
    written: set[Value] = set()
    for node in nodes:
        held = node.recalls()
        if node.op in (Op.JUMP, Op.LOOP):
            held = node.reads()
        seen.update(held, (root_of(x) for x in held if is_array(x)))
        if node.op in WRITES:
            written.update(aliases.origins(node.inputs[0]))
    renamed: dict[Value, Operand] = {}

    def forget(known: dict[Any, Node], region: Sequence[Node]) -> None:
        targets = {root_of(node.inputs[0]) for node in walk(region) if node.op in WRITES}
        has_poll = any(node.op is Op.POLL for node in walk(region))
        for key, node in list(known.items()) if targets or has_poll else ():
            read = [x for x in node.inputs if is_array(x) and node.op not in VIEWS]
            is_written = any(aliases.may_alias(x, target) for x in read for target in targets)
            if is_written or (has_poll and any(map(aliases.may_be_input, read))):
                del known[key]

    def visit(region: list[Node], known: dict[Any, Node]) -> None:
        kept = []
        for node in region:
            if renamed:
                replace_in(node, renamed)
            if node.op in PURE and node.op is not Op.ALLOC and node.result not in written:
                key = (
                    node.op,
                    node.fn,
                    node.result.type,
                    str([item for item in node.attrs.items() if item[0] != "backward"]),
                    *map(key_of, node.inputs),
                )
                first = known.setdefault(key, node)
                if first is not node and node.result not in seen:
                    renamed[node.result] = first.result.operand
                    continue
            if node.op is Op.LOOP:
                forget(known, [node])
            if node.body:
                visit(node.body, dict(known))
            if node.op in WRITES or node.op is Op.BLOCK:
                forget(known, [node])
            kept.append(node)
        region[:] = kept

    visit(body, {})
