"""Copy propagation, for the copies that autodiff makes before it knows what will be written.

    c = x.copy()
    y = c * c       ->      y = x * x

A copy and its original are interchangeable if they have the same strides and neither is written.
The copy is then dead, and a later pass removes it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tracejit.analysis.alias import Aliases
from tracejit.analysis.dependence import through_views
from tracejit.autodiff.common.escapes import is_opaque
from tracejit.autodiff.common.memory import written_by
from tracejit.autodiff.common.routines import routine_of
from tracejit.ir.nodes import Node, defined_in, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.values import Operand, is_array


def read_routines_results(nodes: Sequence[Node], outputs: Iterable[object]) -> None:
    """Skip the copies of routines' results, which only a further derivative would need."""
    given = (x for node in walk(nodes) if node.effect for x in node.inputs)
    arrays, names = [x for x in (*outputs, *given) if is_array(x)], Aliases(nodes).names
    exposed = {name for array in arrays for name in names(array)}
    copies = [
        node.result
        for node in walk(nodes)
        if node.fn is Fn.CAST and is_array(source := node.inputs[0]) and routine_of(source.node)
        if node.result.type == source.type and node.result not in exposed
    ]
    if copies:
        read_originals(nodes, copies, private=True)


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
