"""Readying the Python code in loops and branches for a replay, which does not run it again."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.autodiff import emit
from tracejit.autodiff.leaks import is_effect, is_opaque
from tracejit.ir.nodes import Node, Op, root_of, walk
from tracejit.ir.values import Access, Array, Object, Value, is_array
from tracejit.ops.recorder import Recorder

_UNCHANGING = (str, bytes, int, range, frozenset)


def expose_effects(rec: Recorder, nodes: Sequence[Node], active: set[Value]) -> None:
    effects = list(filter(is_effect, walk(nodes)))
    handed = {x for node in effects for x in node.inputs if type(x) is Value}
    for region in [x for x in walk(nodes) if effects and x.op in (Op.LOOP, Op.BLOCK, Op.IF)]:
        for node, following in zip(region.body[:], region.body[1:], strict=False):
            if is_opaque(node):
                with emit.inserting(rec, region.body, following):
                    for array in filter(is_array, node.inputs):
                        if root_of(array) not in active:
                            _write_back(rec, array)
            elif node.op is Op.PYTHON and node.can_exit and _reads_state(node, handed):
                node.attrs["fleeting"] = True


def _write_back(rec: Recorder, array: Value) -> None:
    """Spell out as a store whatever a call, such as `shuffle`, has done to an array."""
    if array.type.access == Access.WRITEABLE:
        copy = rec.emit(Op.PYTHON, [array], "{}.copy()", effect=True, custom=True)
        copy.snapshot = None
        emit.write(
            rec, Op.ASSIGN, [array, copy.define(Array.dense(array.type.dtype, array.type.shape))]
        )


def _reads_state(node: Node, handed: set[Value]) -> bool:
    """Whether it looks at an object that a side effect can reach."""
    objects = [x for x in node.inputs if type(x) is Value and type(x.type) is Object]
    return any(
        x.type.cls not in _UNCHANGING
        and (x in handed or x.node is None or not x.node.attrs.get("removable"))
        for x in objects
    )
