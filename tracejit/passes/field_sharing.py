"""Field sharing: all of a loop's accesses to one field of some records go through one array.

    for i in range(n):                       x = p["x"]
        if c[i]: p["x"][i] = 0      ->       for i in range(n):
        else: p["x"][i] += 1                     if c[i]: x[i] = 0
                                                 else: x[i] += 1

Dependence analysis compares the indices of two accesses only if they name the same array. A FIELD
reads no memory, so it can move up to wherever its records exist. The program never holds one, but
only views of it, so equal ones can become one.
"""

from __future__ import annotations

from collections.abc import Hashable

from tracejit.analysis.alias import may_be_absent
from tracejit.ir.nodes import Node, defined_in
from tracejit.ir.ops import Fn
from tracejit.ir.substitution import replace_values
from tracejit.ir.values import Value


def share_fields(body: list[Node]) -> None:
    result: list[Node] = []
    fields: dict[Hashable, Value] = {}
    for node in body:
        share_fields(node.body)
        inner = [x for x in node.body if x.fn is Fn.FIELD and not may_be_absent(x.array)]
        made = defined_in([node]) if inner else set()
        equal = {}
        for field in (x for x in inner if made.isdisjoint(x.reads())):
            node.body.remove(field)
            if (first := fields.setdefault(field.key(), field.result)) is not field.result:
                equal[field.result] = first
            else:
                field.serial, field.snapshot = node.serial, node.snapshot
                result.append(field)
        replace_values(node.body, equal)
        if node.fn is Fn.FIELD:
            fields.setdefault(node.key(), node.result)
        result.append(node)
    body[:] = result
