"""Copy propagation, for the copies that autodiff makes before it knows what will be written.

    c = x.copy()
    y = c * c       ->      y = x * x

A copy and its original are interchangeable if they have the same strides and neither is written.
The copy is then dead, and a later pass removes it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tracejit.analysis.dependence import through_views
from tracejit.autodiff.common.escapes import is_opaque
from tracejit.autodiff.common.memory import written_by
from tracejit.ir.nodes import Node, defined_in, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import Operand, is_array


def read_originals(nodes: Sequence[Node], copies: Iterable[Operand], private: bool = False) -> None:
    """Have `nodes` read the originals of these copies, wherever that is the same.

    Unless the originals are `private`, any array from outside may share their memory.
    """
    written, originals = written_by(nodes), {}
    if not private and (not written <= defined_in(nodes) or any(map(is_opaque, walk(nodes)))):
        return
    for copy in filter(is_array, copies):
        if copy.node.op is Op.MAP and copy not in written:
            (original,) = copy.node.inputs
            if root_of(original) not in written and original.type.strides == copy.type.strides:
                originals[copy] = original
    for node in walk(nodes):
        node.inputs = [originals.get(x, x) if is_array(x) else x for x in node.inputs]
        if node.op is Op.VIEW and node.array.node.op is Op.VIEW:  # Fold a view of a view.
            base, indices = through_views(node.array, node.indices)
            node.inputs = [base, *indices]
